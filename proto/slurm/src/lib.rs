//! Slurm's words: job options, their values, a job's variables and error numbers. No I/O.

pub mod container;
pub mod cron;
pub mod errors;
mod failure;
pub mod job;
pub mod keys;
pub mod moment;
pub mod option;
pub mod rlimits;
pub mod state;
pub mod variables;

pub use failure::{Failure, Result};

/// The names under which the program `muster` is one of Slurm's commands.
pub const COMMANDS: [&str; 18] = [
    "sbatch", "srun", "salloc", "squeue", "sinfo", "scancel", "scontrol", "sacct", "sstat", "seff", "sacctmgr",
    "sprio", "sshare", "scrontab", "sreport", "sdiag", "sbcast", "sattach",
];

/// Property tests try the same cases in every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
