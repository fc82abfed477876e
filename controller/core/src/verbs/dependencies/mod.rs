//! The gates before the queue: holds, begin times, and above all dependencies.

pub(super) mod admit;
mod progress;
pub(super) mod queue;
mod review;

use muster_model::{JobId, Timestamp};

pub(super) use self::queue::tell_dependents;
use crate::domain::Gates;
use crate::state::{JobChange, StateWriter};

/// Notes whether anything still keeps the job out of the queue.
pub(super) fn with_eligibility(now: Timestamp, gates: Gates) -> Gates {
    let is_open = gates.hold.is_none() && gates.dependency.is_none() && gates.begin.is_none_or(|begin| begin <= now);
    Gates { eligible: is_open.then(|| gates.eligible.unwrap_or(now)), ..gates }
}

pub(super) fn edit_gates(state: &mut StateWriter, now: Timestamp, id: JobId, edit: impl FnOnce(&mut Gates)) {
    let Some(job) = state.job(id) else { return };
    let mut gates = job.status.gates.clone();
    edit(&mut gates);
    let gates = with_eligibility(now, gates);
    if gates != job.status.gates {
        state.change(id, JobChange::Gates(gates));
    }
}
