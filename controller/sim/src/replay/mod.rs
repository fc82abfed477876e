//! Replays a workload through the real core, on a virtual clock.
//!
//! Nodes, providers and users are stand-ins that answer at once: a job starts the moment it is placed, and runs for
//! the time that the workload gives it. All that happens at one moment is told to the core before it schedules.

mod cloud;
mod failures;
mod figures;
mod leaves;
mod outcome;
mod runs;
mod site;
pub mod swf;
#[cfg(test)]
mod tests;
mod workload;
mod world;

pub use failures::Failures;
pub use figures::{Figures, GroupFigures, ShareFigures};
pub use outcome::{Execution, Load, Replay};
pub use site::Site;
pub use workload::Workload;
pub use world::replay;
