//! What is a job's own, and the array that it may belong to.

use muster_core::domain::{self, Name};
use muster_model::{Attempt, Indices, JobId, Memory, RunKey, Span, Timestamp, Uid};
use serde::{Deserialize, Serialize};

use super::run::{Allocation, ExitStatus, Run};
use super::{Storable, stored_enum, stored_struct};

stored_struct! {
    Status = domain::Status {
        "submitted" => submitted: Timestamp,
        "place" => place: i64,
        "gates" => gates: Gates,
        "life" => life: Life,
    }
    optional {
        "within_place" => within_place: i32,
        "attempt" => attempt: Attempt,
        "retries_used" => retries_used: u32,
        "rerun" => rerun: Rerun,
        "submit_key" => submit_key: u64,
        "last_key" => last_key: u64,
        "session" => session: u32,
        "imported" => imported: Option<u32>,
        "member" => member: Member,
        "ticket" => ticket: Option<Ticket>,
        "failures" => failures: Vec<NodeFailure>,
        "images" => images: Vec<ImagePin>,
    }
}

stored_struct! {
    ImagePin = domain::ImagePin {
        "image" => image: Name,
        "digest" => digest: Name,
    }
}

stored_struct! {
    NodeFailure = domain::NodeFailure {
        "attempt" => attempt: Attempt,
        "node" => node: u32,
        "at" => at: Timestamp,
        "cause" => cause: Name,
        "ran_for" => ran_for: Span,
    } optional {
        "was_sick" => was_sick: bool,
        "is_repeat" => is_repeat: bool,
        "dropped" => dropped: Option<Dropped>,
    }
}

stored_struct! {
    #[derive(Default)]
    Rerun = domain::Rerun {
        "quick_requeues" => quick_requeues: u32,
        "keeps_output" => keeps_output: bool,
        "script_node" => script_node: Option<u32>,
        "is_impossible" => is_impossible: bool,
    }
}

stored_struct! {
    Gates = domain::Gates {}
    optional {
        "hold" => hold: Option<Hold>,
        "begin" => begin: Option<Timestamp>,
        "dependency" => dependency: Option<Dependency>,
        "eligible" => eligible: Option<Timestamp>,
        "failed_launch" => failed_launch: Option<FailedLaunch>,
    }
}

stored_struct! {
    FailedLaunch = domain::FailedLaunch {
        "attempt" => attempt: Attempt,
        "drained" => drained: Option<u32>,
        "cause" => cause: Name,
    }
}

stored_enum! {
    Hold = domain::Hold {
        "User" => User,
        "Admin" => Admin,
        "Requeued" => Requeued,
        "SpecialExit" => SpecialExit,
        "ExitCode" => ExitCode(code: u32),
        "Restored" => Restored,
        "LaunchFailed" => LaunchFailed,
    }
}

stored_enum! {
    #[derive(Default)]
    Member = domain::Member {
        #[default]
        "Alone" => Alone,
        "Waiting" => Waiting { "array" => array: JobId, "indices" => indices: Indices },
        "Task" => Task { "array" => array: JobId, "index" => index: u32 },
        "Part" => Part { "leader" => leader: JobId, "size" => size: u32 },
    }
}

stored_struct! {
    Ticket = domain::Ticket {
        "number" => number: u64,
        "partition" => partition: Name,
        "incremental" => incremental: bool,
        "nodes" => nodes: Vec<u32>,
        "since" => since: Timestamp,
        "resting_until" => resting_until: Option<Timestamp>,
    } optional {
        "kept" => kept: Option<Kept>,
    }
}

stored_struct! {
    Kept = domain::Kept {
        "allocations" => allocations: Vec<Allocation>,
        "nodes" => nodes: u32,
        "cpus" => cpus: u64,
    }
}

stored_struct! {
    Dropped = domain::Dropped {
        "cpus" => cpus: u64,
        "memory" => memory: Memory,
        "milligpus" => milligpus: u64,
        "millicores" => millicores: u64,
    }
}

/// While its job is in memory, the conditions are rows of their own.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Dependency {
    any: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    conditions: Vec<Condition>,
}

impl Storable for domain::Dependency {
    type Stored = Dependency;

    fn to_stored(&self) -> Dependency {
        Dependency { any: self.any, conditions: self.as_written().to_stored() }
    }

    fn from_stored(Dependency { any, conditions }: Dependency) -> Self {
        Self::new(any, conditions.into_iter().map(Storable::from_stored))
    }
}

stored_struct! {
    Condition = domain::Condition {
        "when" => when: When,
        "target" => target: Target,
        "failed" => failed: bool,
    }
}

stored_enum! {
    When = domain::When {
        "Started" => Started(delay: Span),
        "Ended" => Ended,
        "Succeeded" => Succeeded,
        "Failed" => Failed,
        "Corresponding" => Corresponding,
    }
}

stored_enum! {
    Target = domain::Target {
        "Job" => Job(id: JobId),
        "Array" => Array(id: JobId),
        "Task" => Task(array: JobId, index: u32),
        "Namesakes" => Namesakes,
    }
}

stored_enum! {
    Life = domain::Life {
        "Pending" => Pending,
        "Preparing" => Preparing(run: Run),
        "Running" => Running(run: Run),
        "Suspended" => Suspended(run: Run, since: Timestamp),
        "Completing" => Completing(run: Run, outcome: Outcome),
        "Ended" => Ended(run: Option<Run>, outcome: Outcome),
    }
}

stored_struct! {
    Outcome = domain::Outcome {
        "state" => state: EndState,
        "at" => at: Timestamp,
    }
    optional {
        "exit" => exit: ExitStatus,
        "by" => by: Option<Uid>,
        "detail" => detail: Option<Name>,
        "then" => then: Afterwards,
    }
}

stored_enum! {
    EndState = domain::EndState {
        "Completed" => Completed,
        "Failed" => Failed,
        "Cancelled" => Cancelled,
        "Timeout" => Timeout,
        "NodeFail" => NodeFail,
        "Preempted" => Preempted,
        "OutOfMemory" => OutOfMemory,
        "Deadline" => Deadline,
        "Requeued" => Requeued,
    }
}

stored_enum! {
    #[derive(Default)]
    Afterwards = domain::Afterwards {
        #[default]
        "Stay" => Stay,
        "Requeue" => Requeue(hold: Option<Hold>),
        "Retry" => Retry,
    }
}

stored_struct! {
    Array = domain::Array {
        "id" => id: JobId,
        "count" => count: u32,
        "first" => first: u32,
        "last" => last: u32,
        "step" => step: u32,
        "throttle" => throttle: Option<u32>,
        "ended" => ended: u32,
        "failed" => failed: u32,
        "highest_exit" => highest_exit: ExitStatus,
    }
    optional {
        "latest_start" => latest_start: Option<Timestamp>,
        "images" => images: Vec<ImagePin>,
        "lowest_exit" => lowest_exit: Option<ExitStatus>,
        "first_started" => first_started: Option<RunKey>,
        "last_ended" => last_ended: Option<JobId>,
        "has_timed_out" => has_timed_out: bool,
    }
}

impl Storable for domain::ImportRank {
    type Stored = u32;

    fn to_stored(&self) -> u32 {
        self.0
    }

    fn from_stored(stored: u32) -> Self {
        Self(stored)
    }
}
