//! `scontrol suspend`, and `resume`, which undoes it. A suspended job keeps all that it holds.

use muster_model::JobId;

use crate::domain::Transition;
use crate::outbox::Outbox;
use crate::state::{JobChange, StateWriter};
use crate::verbs::authorize::authorize;
use crate::verbs::{Caller, Right};
use crate::{Order, Refusal};

pub fn suspend_or_resume(
    state: &mut StateWriter,
    outbox: &mut Outbox,
    caller: &Caller,
    id: JobId,
    transition: Transition,
) -> Result<(), Refusal> {
    authorize(state, caller, Right::Operate)?;
    let (job, _) = state.running(id)?;
    if !job.life().allows(&transition) {
        let is_suspending = matches!(transition, Transition::Suspend(_));
        return Err(Refusal::wrong_state(if is_suspending { "Job is not running" } else { "Job is not suspended" }));
    }
    for part in job.parts() {
        state.change(part, JobChange::Life(transition.clone()));
        outbox.order_all(state, part, Order::Adjust);
    }
    Ok(())
}
