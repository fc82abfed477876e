//! The controller's answers in Slurm's words.

pub mod accounting;
pub mod gpu_usage;
pub mod job;
pub mod node;
pub mod pages;
pub mod select;
pub mod shares;
pub mod size;
pub mod tres;
