//! SSH into jobs: putting the PAM module into sshd's way, and answering it.

mod choice;
pub mod setup;
mod socket;

pub use self::choice::{Candidate, choose};
pub use self::socket::serve;
