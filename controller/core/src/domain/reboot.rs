//! A reboot that an administrator has asked of a node.

use muster_model::{Timestamp, Uid};

use super::Name;

#[derive(Debug, Clone, PartialEq)]
pub struct Reboot {
    pub by: Uid,
    pub asked: Timestamp,
    pub reason: Option<Name>,
    /// The node takes no new job while it waits for its last to end.
    pub drains: bool,
    pub next_state: Option<NextState>,
    /// When the node was ordered to. It then takes no job until it is back.
    pub issued: Option<Timestamp>,
    /// Why it may not come back.
    pub trouble: Option<Name>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NextState {
    /// Also lifts what had taken the node out of service before.
    Resume,
    Down,
}

impl Reboot {
    pub fn keeps_jobs_away(&self) -> bool {
        self.drains || self.issued.is_some()
    }

    /// The node's reason, in Slurm's words. Empty for a node that goes on as usual, if none was given.
    pub fn progress(&self) -> String {
        let reason = self.reason.as_deref().or(self.drains.then_some("Reboot ASAP"));
        let stages = [reason, self.issued.map(|_| "reboot issued"), self.trouble.as_deref()];
        stages.into_iter().flatten().collect::<Vec<_>>().join(" : ")
    }
}
