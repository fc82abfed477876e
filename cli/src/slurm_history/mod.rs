//! Slurm's ended jobs, from what its `sacct` prints to the controller's history.

pub mod json;
mod json_reader;
pub mod loader;
pub mod parsable;
mod record;
#[cfg(test)]
mod tests;

pub use record::Record;
