//! The files of a node's spool that the agent and its supervisors both use.

pub mod clock;
pub mod folders;
pub mod journal;
pub mod marker;
