//! A step's processes: starting, confining, measuring and ending them.

pub mod cgroup;
mod child;
mod devices;
pub mod family;
mod hooks;
mod interpreter;
mod keeper;
pub mod limits;
pub mod mounts;
mod peak;
pub mod program;
pub mod spawn;
pub mod spec;
pub mod start_faults;
pub mod sys;
pub mod tasks;
mod unforked;
