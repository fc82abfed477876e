//! A command on jobs: `scancel`, or one of `scontrol`'s.

use std::collections::BTreeMap;

use muster_model::JobId;

use super::{Caller, JobFilter, JobRequest, Past, SignalTarget, Target};
use crate::Refusal;

/// Of a command that takes more than one turn.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ControlId(pub u32);

#[derive(Debug, Clone, PartialEq)]
pub struct ControlRequest {
    pub caller: Caller,
    pub filter: JobFilter,
    pub action: Action,
    /// The same in each retry; 0 is none.
    pub key: u64,
    /// The highest id when the command was given. What is submitted later is not meant.
    pub last_job: JobId,
}

/// Where a start takes a command up again. That may be before jobs that it has been done to. It has not been answered
/// yet, so it then counts as having come after whatever else was done to them.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct ControlProgress {
    pub selectors_done: u32,
    /// Within the next selector, or within a filter that has none.
    pub cursor: Option<Cursor>,
    pub changed: u32,
    /// The first of each kind, with its job.
    pub refusals: Vec<(String, Refusal)>,
}

/// The next record of a search that is too long to be listed at once.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Cursor {
    Job(JobId),
    /// Among the tasks that had records of their own when the search began, which have no ids above `last_id`.
    Task {
        index: u32,
        last_id: JobId,
    },
}

#[derive(Debug, Clone, PartialEq)]
pub enum Action {
    Cancel,
    Signal(i32, SignalTarget),
    /// With `for_owner`, the owner may release it even if an operator held it.
    Hold {
        for_owner: bool,
    },
    Release,
    Requeue {
        hold: bool,
    },
    /// A requeue, with a hold that is shown as a state of its own.
    SpecialExit,
    Suspend,
    Resume,
    Update(Box<JobUpdate>),
    Notify(String),
    Top,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct JobUpdate {
    pub request: JobRequest,
    /// Seconds to add to the time limit.
    pub time_change: Option<i64>,
    /// 0 lifts it.
    pub throttle: Option<u32>,
    /// In all.
    pub cpus: Option<u32>,
    /// As in a submission.
    pub history: BTreeMap<Target, Past>,
}
