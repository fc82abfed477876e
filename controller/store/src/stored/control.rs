//! A command on many jobs, which is kept until it is done.

use std::collections::BTreeMap;

use muster_core::domain::{self, Name};
use muster_model::{Indices, JobId, StepId, Timestamp, Uid};

use super::job::{EndState, Target};
use super::request::{Ask, Labels, Owner};
use super::{Storable, stored_as_inner, stored_enum, stored_struct};

stored_struct! {
    ControlRequest = domain::ControlRequest {
        "caller" => caller: Caller,
        "filter" => filter: JobFilter,
        "action" => action: Action,
        "key" => key: u64,
        "last_job" => last_job: JobId,
    }
}

stored_struct! {
    ControlProgress = domain::ControlProgress {}
    optional {
        "selectors_done" => selectors_done: u32,
        "cursor" => cursor: Option<Cursor>,
        "changed" => changed: u32,
        "refusals" => refusals: Vec<(String, Refusal)>,
    }
}

stored_enum! {
    Cursor = domain::Cursor {
        "Job" => Job(id: JobId),
        "Task" => Task { "index" => index: u32, "last_id" => last_id: JobId },
    }
}

stored_struct! {
    Refusal = muster_core::Refusal {
        "kind" => kind: RefusalKind,
        "message" => message: String,
    }
}

stored_enum! {
    RefusalKind = muster_core::RefusalKind {
        "Invalid" => Invalid,
        "NotFound" => NotFound,
        "Denied" => Denied,
        "WrongState" => WrongState,
        "Ended" => Ended,
        "Busy" => Busy,
    }
}

stored_struct! {
    Caller = domain::Caller {
        "user" => user: Owner,
        "groups" => groups: Vec<Name>,
        "launched_node" => launched_node: Option<u32>,
    }
}

stored_struct! {
    JobFilter = domain::JobFilter {}
    optional {
        "jobs" => jobs: Vec<Selector>,
        "uids" => uids: Vec<Uid>,
        "user_names" => user_names: Vec<String>,
        "states" => states: Vec<JobState>,
        "names" => names: Vec<String>,
        "partitions" => partitions: Vec<String>,
        "accounts" => accounts: Vec<String>,
        "qos" => qos: Vec<String>,
        "reservations" => reservations: Vec<String>,
        "wckeys" => wckeys: Vec<String>,
        "nodes" => nodes: Option<Vec<u32>>,
        "held_by_restore" => held_by_restore: bool,
        "includes_cron" => includes_cron: bool,
    }
}

stored_struct! {
    Selector = domain::Selector {
        "id" => id: JobId,
    }
    optional {
        "indices" => indices: Option<Indices>,
        "offset" => offset: Option<u32>,
        "step" => step: Option<u32>,
    }
}

stored_as_inner! {
    StepId: u32,
}

stored_enum! {
    JobState = domain::JobState {
        "Pending" => Pending,
        "SpecialExit" => SpecialExit,
        "Configuring" => Configuring,
        "Running" => Running,
        "Suspended" => Suspended,
        "Completing" => Completing,
        "Ended" => Ended(state: EndState),
    }
}

stored_enum! {
    #[allow(clippy::large_enum_variant)]
    Action = domain::Action {
        "Cancel" => Cancel,
        "Signal" => Signal(signal: i32, target: SignalTarget),
        "Hold" => Hold { "for_owner" => for_owner: bool },
        "Release" => Release,
        "Requeue" => Requeue { "hold" => hold: bool },
        "SpecialExit" => SpecialExit,
        "Suspend" => Suspend,
        "Resume" => Resume,
        "Update" => Update(update: JobUpdate),
        "Notify" => Notify(line: String),
        "Top" => Top,
    }
}

stored_enum! {
    SignalTarget = domain::SignalTarget {
        "Steps" => Steps,
        "Batch" => Batch,
        "Full" => Full,
    }
}

stored_struct! {
    JobUpdate = domain::JobUpdate {
        "request" => request: JobRequest,
    }
    optional {
        "time_change" => time_change: Option<i64>,
        "throttle" => throttle: Option<u32>,
        "cpus" => cpus: Option<u32>,
        "history" => history: Vec<(Target, Past)>,
    }
}

stored_struct! {
    JobRequest = domain::JobRequest {
        "ask" => ask: Ask,
        "labels" => labels: Labels,
    }
    optional {
        "template" => template: Option<Name>,
        "begin" => begin: Option<Timestamp>,
        "dependency" => dependency: Option<String>,
        "array" => array: Option<String>,
        "hold" => hold: Option<bool>,
    }
}

stored_struct! {
    Past = domain::Past {
        "completed" => completed: bool,
        "started" => started: Timestamp,
        "completed_tasks" => completed_tasks: Indices,
        "failed_tasks" => failed_tasks: Indices,
    }
    optional {
        "may_go_on" => may_go_on: bool,
    }
}

impl Storable for BTreeMap<domain::Target, domain::Past> {
    type Stored = Vec<(Target, Past)>;

    fn to_stored(&self) -> Self::Stored {
        self.iter().map(|(target, past)| (target.to_stored(), past.to_stored())).collect()
    }

    fn from_stored(stored: Self::Stored) -> Self {
        stored.into_iter().map(Storable::from_stored).collect()
    }
}
