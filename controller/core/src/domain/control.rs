//! A command on jobs: `scancel`, or one of `scontrol`'s.

use std::collections::BTreeMap;

use muster_model::JobId;

use super::{Caller, JobFilter, JobRequest, Past, SignalTarget, Target};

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
    /// As in a submission.
    pub history: BTreeMap<Target, Past>,
}
