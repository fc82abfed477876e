//! What each view of the page is drawn from, as JSON. Each is bounded in size, however many jobs there are.

mod array;
pub mod controllers;
pub mod job;
pub mod node;
pub mod overview;
mod plan;
pub mod usage;
pub mod why;
