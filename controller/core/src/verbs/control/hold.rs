//! `scontrol hold` and `uhold`.

use muster_model::{JobId, Timestamp};

use crate::Refusal;
use crate::domain::{Hold, Job};
use crate::state::StateWriter;
use crate::verbs::authorize::authorize;
use crate::verbs::dependencies::edit_gates;
use crate::verbs::{Caller, Right};

/// On a running job, a hold takes effect if it is requeued.
pub fn hold(
    state: &mut StateWriter,
    now: Timestamp,
    caller: &Caller,
    id: JobId,
    for_owner: bool,
) -> Result<(), Refusal> {
    let job = state.unfinished(id)?;
    check_hold(job)?;
    let is_operator = authorize(state, caller, Right::Operate).is_ok();
    let hold = match job.status.gates.hold {
        Some(Hold::Admin) if !is_operator => Hold::Admin,
        _ if for_owner || job.shape.owner.uid == caller.user.uid => Hold::User,
        _ => Hold::Admin,
    };
    for id in state.part_ids(id) {
        edit_gates(state, now, id, |gates| gates.hold = Some(hold));
    }
    Ok(())
}

/// Another hold would take the place of the one that says that the job's fate is unknown.
pub fn check_hold(job: &Job) -> Result<(), Refusal> {
    if job.status.gates.hold == Some(Hold::Restored) {
        return Err(Refusal::wrong_state("Job is already held: a restore has left its fate unknown"));
    }
    Ok(())
}
