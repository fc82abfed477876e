//! The names of job states.

use muster_proto::pb::JobState;

use crate::{Failure, Result};

const NAMES: [(JobState, &str, &str); 15] = [
    (JobState::Pending, "PENDING", "PD"),
    (JobState::Configuring, "CONFIGURING", "CF"),
    (JobState::Running, "RUNNING", "R"),
    (JobState::Suspended, "SUSPENDED", "S"),
    (JobState::Completing, "COMPLETING", "CG"),
    (JobState::Completed, "COMPLETED", "CD"),
    (JobState::Failed, "FAILED", "F"),
    (JobState::Cancelled, "CANCELLED", "CA"),
    (JobState::Timeout, "TIMEOUT", "TO"),
    (JobState::NodeFail, "NODE_FAIL", "NF"),
    (JobState::Preempted, "PREEMPTED", "PR"),
    (JobState::OutOfMemory, "OUT_OF_MEMORY", "OOM"),
    (JobState::Deadline, "DEADLINE", "DL"),
    (JobState::Requeued, "REQUEUED", "RQ"),
    (JobState::SpecialExit, "SPECIAL_EXIT", "SE"),
];

/// Slurm's states that no job is ever in here. A filter may name them.
const UNUSED: &str = "BOOT_FAIL BF EXPEDITING LAUNCH_FAILED POWER_UP_NODE RECONFIG_FAIL REQUEUE_FED RF REQUEUE_HOLD RH \
    RESIZING RS RESV_DEL_HOLD RD REVOKED RV SIGNALING SI STAGE_OUT SO STOPPED ST UPDATE_DB";

/// The states of a job that is still in the queue.
pub const ACTIVE: [JobState; 5] =
    [JobState::Pending, JobState::Configuring, JobState::Running, JobState::Suspended, JobState::Completing];

pub fn has_ended(state: JobState) -> bool {
    !ACTIVE.contains(&state) && state != JobState::SpecialExit
}

fn names(state: JobState) -> (&'static str, &'static str) {
    NAMES.iter().find(|(known, ..)| *known == state).map_or(("UNKNOWN", "?"), |&(_, long, short)| (long, short))
}

pub fn name(state: JobState) -> &'static str {
    names(state).0
}

pub fn code(state: JobState) -> &'static str {
    names(state).1
}

/// Names or codes in any case, or `all`. The result is empty if it names only states that are never used.
pub fn parse_list(list: &str) -> Result<Vec<JobState>> {
    let mut states = Vec::new();
    for word in list.split(',').map(str::trim).filter(|word| !word.is_empty()) {
        let is = |name: &str| word.eq_ignore_ascii_case(name);
        let before = states.len();
        states.extend(
            NAMES.iter().filter(|(_, long, short)| is("all") || is(long) || is(short)).map(|(state, ..)| *state),
        );
        if states.len() == before && !UNUSED.split(' ').any(is) {
            let known = NAMES.map(|(_, long, _)| long).join(",");
            return Err(Failure::new(format!("Invalid job state specified: {word}; the states are {known}")));
        }
    }
    Ok(states)
}

pub fn to_wire(states: &[JobState]) -> Vec<i32> {
    states.iter().map(|&state| state.into()).collect()
}
