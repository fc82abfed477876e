//! The variables that describe a job and a step, in Slurm's old and new spellings. The node adds those that depend on
//! it.

mod environment;
pub mod gpus;
mod job;
mod list;
mod names;
mod step;

pub use environment::Environment;
pub use job::{ArrayTask, Job, Part, for_hooks};
pub use list::{Variables, entries, get, pairs};
pub use step::{Step, step_defaults};

/// The `PATH` of a task that has no other.
pub const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
