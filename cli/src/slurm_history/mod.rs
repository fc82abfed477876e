//! Slurm's ended jobs, from what its `sacct` prints to the controller's history.

pub mod json;
mod json_reader;
pub mod loader;
pub mod parsable;
mod record;
#[cfg(test)]
mod tests;

pub use record::Record;

/// For `sacct --state`. Without it, `sacct` leaves out the jobs that have no eligible time.
pub const END_STATES: &str = "BF,CA,CD,DL,F,NF,OOM,PR,RQ,RS,RV,TO";
