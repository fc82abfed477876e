//! How an attempt ended, and what follows that.

use muster_model::{Timestamp, Uid};

use super::Name;

#[derive(Debug, Clone, PartialEq)]
pub struct Outcome {
    pub state: EndState,
    pub at: Timestamp,
    pub exit: ExitStatus,
    /// Who cancelled it.
    pub by: Option<Uid>,
    pub detail: Option<Name>,
    pub then: Afterwards,
}

impl Outcome {
    pub fn new(state: EndState, at: Timestamp) -> Self {
        Self { state, at, exit: ExitStatus::default(), by: None, detail: None, then: Afterwards::Stay }
    }

    pub fn because(self, detail: impl Into<Name>) -> Self {
        Self { detail: Some(detail.into()), ..self }
    }

    /// The controller ended the job without knowing whether its script had completed by then.
    pub fn is_imposed(&self) -> bool {
        matches!(self.state, EndState::NodeFail | EndState::Timeout | EndState::Preempted)
    }

    /// What its nodes are told.
    pub fn stop(&self) -> Stop {
        match self.state {
            EndState::Completed | EndState::Failed | EndState::OutOfMemory => Stop::Finished,
            EndState::Cancelled | EndState::Deadline => Stop::Cancelled,
            EndState::Timeout => Stop::TimeLimit,
            EndState::NodeFail => Stop::NodeFailure(self.detail.clone().unwrap_or_default()),
            EndState::Preempted => Stop::Preempted,
            EndState::Requeued => Stop::Requeued,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EndState {
    Completed,
    Failed,
    Cancelled,
    Timeout,
    NodeFail,
    Preempted,
    OutOfMemory,
    Deadline,
    Requeued,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Afterwards {
    #[default]
    Stay,
    Requeue(Option<Hold>),
    /// A requeue that uses up one of its retries.
    Retry,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Hold {
    User,
    Admin,
    /// By `scontrol requeuehold`.
    Requeued,
    /// By `scontrol requeuehold State=SpecialExit`.
    SpecialExit,
    /// Its script has exited with this one of `jobs.requeue_hold_exit_codes`.
    ExitCode(u32),
    /// It may have run since the backup from which the store was restored.
    Restored,
    /// Nodes could not start it, and are not to blame.
    LaunchFailed,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Stop {
    Finished,
    Cancelled,
    TimeLimit,
    NodeFailure(Name),
    Preempted,
    Requeued,
    /// An attempt that has been given up.
    Stale,
}

/// Ordered as `srun` ranks them: any signal above any code.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ExitStatus {
    pub signal: u32,
    pub code: u32,
}

impl ExitStatus {
    pub fn is_success(self) -> bool {
        self == Self::default()
    }
}
