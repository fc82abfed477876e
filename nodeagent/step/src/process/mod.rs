//! A step's processes: starting, confining, measuring and ending them.

mod cgroup;
mod devices;
pub mod family;
mod hooks;
pub mod spawn;
pub mod sys;
pub mod tasks;
