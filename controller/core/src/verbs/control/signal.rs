//! `scancel` with a signal, or of a step.

use muster_model::{JobId, RunKey, StepId};

use crate::domain::{SignalTarget, Stop};
use crate::outbox::Outbox;
use crate::{Order, Refusal, State};

pub fn signal(
    state: &State,
    outbox: &mut Outbox,
    id: JobId,
    step: Option<StepId>,
    signal: i32,
    target: SignalTarget,
) -> Result<(), Refusal> {
    let order = |run| Order::Signal { run, signal, target, step };
    if let Some(step) = step {
        return order_step(state, outbox, id, step, order);
    }
    state.running(id)?;
    outbox.order_all(state, id, order);
    Ok(())
}

pub fn cancel_step(state: &State, outbox: &mut Outbox, id: JobId, step: StepId) -> Result<(), Refusal> {
    order_step(state, outbox, id, step, |run| Order::Terminate { run, step: Some(step), stop: Stop::Cancelled })
}

fn order_step(
    state: &State,
    outbox: &mut Outbox,
    id: JobId,
    step: StepId,
    order: impl Fn(RunKey) -> Order,
) -> Result<(), Refusal> {
    let (job, run) = state.running(id)?;
    let step = run.steps.get(&step).ok_or_else(Refusal::no_such_job)?;
    for allocation in step.allocations.iter().filter(|allocation| !allocation.done) {
        outbox.order(state, allocation.node, order(job.run_key()));
    }
    Ok(())
}
