//! Drives the real core on a virtual clock: with a workload, or with seeded faults.

pub mod dice;
pub mod faults;
pub mod replay;
