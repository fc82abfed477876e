//! Slurm's words: job options, their values, a job's variables and the JSON of its commands. No I/O.

mod failure;
pub mod job;
pub mod json;
pub mod keys;
pub mod moment;
pub mod option;
pub mod rlimits;
pub mod state;
pub mod variables;

pub use failure::{Failure, Result};

/// Property tests try the same cases in every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
