//! A node fails under a job: it is lost, or the job fails and the node is then found to be sick.

use std::collections::BTreeSet;

use muster_model::{JobId, Span, Timestamp};

use super::drains::measured_drain;
use super::lifecycle::with_retry;
use super::restore::is_of_unknown_fate;
use super::volatile::Volatile;
use crate::domain::*;
use crate::state::{JobChange, StateWriter};
use crate::{Core, State};

/// A job may be what makes its nodes sick, and must not go on until it has drained them all. So after this many
/// attempts in a row that met a sick node within `SUSPICIOUSLY_SOON`, the next failure is its own.
const MAX_SICK_ATTEMPTS: u32 = 3;
const SUSPICIOUSLY_SOON: Span = Span::from_mins(60);
/// A node with more than these is no worse than one with so many.
const MAX_FAILURES_OF_NODE: usize = 16;
/// A job of thousands of nodes may lose them all, and is listed with each cause.
const MAX_CAUSE_CHARS: usize = 160;

impl Core {
    /// The job cannot go on on this node.
    pub(super) fn fail_on(&mut self, id: JobId, node: NodeId, cause: &str) {
        if self.go_on_without(id, node, cause) {
            return;
        }
        let Some(job) = self.state.job(id) else { return };
        let failure = Outcome::new(EndState::NodeFail, self.now).because(self.state.node(node).name().clone());
        let failure = with_retry(&self.state, id, failure);
        // A script that failed because its job had lost this node did not fail of itself.
        let is_consequence = matches!(job.life(), Life::Completing(run, outcome)
            if outcome.state == EndState::Failed && !job.has_lost(node) && (job.is_gang() || run.steps.on(node).next().is_some()));
        if is_consequence {
            self.overrule(id, failure);
        } else {
            self.stop_job(id, failure);
        }
        if self.state.job(id).and_then(|job| job.life().outcome()).is_some_and(|end| end.state == EndState::NodeFail) {
            note_failure(&mut self.state, &mut self.volatile, self.now, id, node, cause, false);
        }
    }

    /// A node checks its health before it says that a failed gang is gone from it.
    pub(super) fn blame_if_sick(&mut self, id: JobId, node: NodeId) {
        let Some(job) = self.state.job(id).filter(|job| job.is_gang() && !job.has_lost(node)) else { return };
        let Life::Completing(run, outcome) = job.life() else { return };
        let has_other_cause = run.ran_out_of_memory || run.interrupted;
        if !matches!(outcome.state, EndState::Failed | EndState::NodeFail) || has_other_cause {
            return;
        }
        let Some((_, problem)) = measured_drain(&self.state, node) else { return };
        if outcome.state == EndState::Failed && !may_make_nodes_sick(&self.state, job) {
            let then = match outcome.then {
                Afterwards::Requeue(hold) => Afterwards::Requeue(hold),
                _ if self.state.may_requeue(job) => Afterwards::Requeue(None),
                _ => Afterwards::Stay,
            };
            let failure = Outcome { state: EndState::NodeFail, then, ..(**outcome).clone() };
            self.overrule(id, failure.because(self.state.node(node).name().clone()));
        }
        note_failure(&mut self.state, &mut self.volatile, self.now, id, node, &problem, true);
    }
}

fn may_make_nodes_sick(state: &State, job: &Job) -> bool {
    let failures = state.parts_of(job).flat_map(|part| &part.status.failures);
    let suspicious = failures.filter(|failure| failure.was_sick && failure.ran_for < SUSPICIOUSLY_SOON);
    let attempts: BTreeSet<u32> = suspicious.map(|failure| failure.attempt.0).collect();
    (1..=MAX_SICK_ATTEMPTS).all(|ago| job.status.attempt.0.checked_sub(ago).is_some_and(|one| attempts.contains(&one)))
}

/// On the job's record and the node's. A launch that fails is not among them.
pub(super) fn note_failure(
    state: &mut StateWriter,
    volatile: &mut Volatile,
    now: Timestamp,
    id: JobId,
    node: NodeId,
    cause: &str,
    was_sick: bool,
) {
    let Some(job) = state.job(id).filter(|job| !job.has_lost(node)) else { return };
    // After a restore the job may simply have ended there. One that goes on must still be without the node.
    let is_doubtful = is_of_unknown_fate(job);
    if is_doubtful && job.life().alive().is_none() {
        return;
    }
    let Some(run) = job.life().active().filter(|run| run.started.is_some() && !run.unlaunched) else { return };
    let is_repeat =
        is_doubtful || state.node(node).record.failures.last().is_some_and(|&last| last > run.allocated || last == now);
    let ran_for = job.life().elapsed(now);
    let cause = cause.chars().take(MAX_CAUSE_CHARS).collect::<String>().into();
    let failure =
        NodeFailure { attempt: job.status.attempt, node, at: now, cause, ran_for, was_sick, is_repeat, dropped: None };
    state.change(id, JobChange::NodeFailed(Box::new(failure)));
    if !is_repeat {
        state.edit_node(node, |record| {
            record.failures.drain(..record.failures.len().saturating_sub(MAX_FAILURES_OF_NODE - 1));
            record.failures.push(now);
        });
        volatile.sweep_by(now + FAILURE_MEMORY);
    }
}

pub(super) fn forget_old_failures(state: &mut StateWriter, volatile: &mut Volatile, now: Timestamp, node: NodeId) {
    let failures = &state.node(node).record.failures;
    let old = failures.iter().take_while(|&&at| volatile.is_due(now, at + FAILURE_MEMORY)).count();
    if old > 0 {
        state.edit_node(node, |record| _ = record.failures.drain(..old));
    }
}
