//! `pam_muster.so`, and what it has in common with the agent that installs it.
//!
//! Only code inside sshd can give a session a job's mount namespace and variables, which `pam_exec` cannot. The module
//! decides nothing but who is an administrator: it asks the agent, and goes where it is told.

pub mod messages;
#[cfg(any(pam_module, clippy))]
mod module;
pub mod policy;

/// The shared library, as `build.rs` has made it.
#[cfg(not(pam_module))]
pub const MODULE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libpam_muster.so"));

/// The argument of the module's second `session` line, which comes after the site's own.
pub const LAST: &str = "last";
