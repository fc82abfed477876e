//! The variables that describe a job and a step, in Slurm's old and new spellings.
//!
//! The controller sets those in `job`, srun those in `step`, the agent those in `node` and a supervisor those in `task`.

pub mod container;
mod environment;
pub mod gpus;
mod job;
mod list;
mod names;
mod node;
mod step;
mod task;

pub use environment::Environment;
pub use job::{ArrayTask, Job, Part, for_hooks};
pub use list::{Variables, entries, get, pairs};
pub use names::is_of_job;
pub use node::OnNode;
pub use step::{Step, step_defaults};
pub use task::{TaskEnvironment, describe_node};

/// The `PATH` of a task that has no other.
pub const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

fn joined(numbers: &[impl ToString]) -> String {
    numbers.iter().map(ToString::to_string).collect::<Vec<_>>().join(",")
}
