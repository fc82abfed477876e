//! `muster-step`: confines and watches the tasks of one step, and owns their input, output and PMI.
//!
//! The agent starts one copy, the fork server, and each supervisor is forked from that. There is one thread and no
//! runtime, which keeps a supervisor small and makes it safe to fork.

mod agent;
mod channel;
mod forkserver;
mod launch;
mod modes;
mod pmi;
mod pmix;
mod process;
mod receive;
mod sessions;
mod srun;
mod step;
mod supervisor;

use std::io::Write;

pub use self::modes::main;
// For the benchmark of large steps, whose nodes have these and no processes.
pub use self::pmi::{Member, Programs};
pub use self::srun::Link;

/// To the log of the agent that started the fork server.
fn log(message: impl std::fmt::Display) {
    let _ = std::io::stderr().write_all(format!("muster-step: {message}\n").as_bytes());
}
