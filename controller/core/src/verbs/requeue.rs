//! Queueing a job again: on request, or after its attempt was lost, preempted or is to be retried.

use std::collections::BTreeMap;
use std::sync::Arc;

use muster_model::{JobId, Span, Timestamp};

use super::Caller;
use super::admit::Applicant;
use super::admit::limits::check_limits;
use super::dependencies::{edit_gates, tell_dependents};
use super::keep_nodes::ticket_to_keep_nodes;
use super::restore::{check_restored, is_of_unknown_fate, lift_hold_of_restore};
use super::schedule::put_ticket;
use crate::domain::*;
use crate::state::JobChange;
use crate::{Core, Notice, Refusal, State};

const DISABLED: &str = "Requested operation is presently disabled";

impl Core {
    /// `scontrol requeue` and `requeuehold`.
    pub(super) fn requeue(&mut self, caller: &Caller, id: JobId, hold: Option<Hold>) -> Result<(), Refusal> {
        let job = self.state.job(id).ok_or_else(Refusal::no_such_job)?;
        if job.shape.kind != JobKind::Batch {
            return Err(Refusal::wrong_state("Only batch jobs are accepted or processed"));
        }
        if !self.state.may_requeue(job) {
            return Err(Refusal::wrong_state(format!("{DISABLED}: the job may not be requeued")));
        }
        match job.life() {
            Life::Pending if hold.is_none() => return Err(Refusal::wrong_state("Job is pending execution")),
            Life::Pending => {
                for id in self.state.part_ids(id) {
                    edit_gates(&mut self.state, self.now, id, |gates| gates.hold = stronger(gates.hold, hold));
                }
            }
            Life::Ended(..) => {
                check_restored(&self.state, job)?;
                check_return(&self.state, self.now, caller, job)?;
                for id in self.state.part_ids(id) {
                    lift_hold_of_restore(&mut self.state, self.now, id);
                    self.requeue_ended(id, hold);
                }
            }
            Life::Completing(run, _) if run.cancelled => {
                let cause = "the job has been cancelled, and can be requeued only once it has ended";
                return Err(Refusal::wrong_state(format!("{DISABLED}: {cause}")));
            }
            Life::Completing(_, outcome) => {
                // A dying script's own requeue undoes neither a hold nor the count of its retries.
                let then = match (outcome.then, hold) {
                    (Afterwards::Requeue(earlier), _) => Afterwards::Requeue(stronger(earlier, hold)),
                    (Afterwards::Retry, None) => Afterwards::Retry,
                    _ => Afterwards::Requeue(hold),
                };
                self.overrule(id, Outcome { then, ..(**outcome).clone() });
            }
            Life::Preparing(_) | Life::Running(_) | Life::Suspended(..) => {
                let then = Afterwards::Requeue(hold);
                self.stop_job(id, Outcome { then, ..Outcome::new(EndState::Requeued, self.now) });
            }
        }
        Ok(())
    }

    pub(super) fn requeue_ended(&mut self, id: JobId, hold: Option<Hold>) {
        let Some(job) = self.state.job(id) else { return };
        let Some(outcome) = job.life().ended() else { return };
        let cause = outcome.to_string();
        let request = JobChange::Request(next_shape(job), job.labels.clone());
        let mut rerun = job.status.rerun;
        rerun.script_node = job.life().run().filter(|_| outcome.is_imposed()).map(|run| run.first_node());
        let mut delay = Span::ZERO;
        if let Some(run) = job.life().run() {
            let is_quick = self.now - run.allocated < MAX_REQUEUE_DELAY;
            rerun.quick_requeues = if is_quick { rerun.quick_requeues.saturating_add(1) } else { 1 };
            delay = delay_after(rerun.quick_requeues);
            // An attempt that never opened its files leaves them to the next as it found them.
            if is_of_unknown_fate(job) {
                rerun.keeps_output = true;
            } else if run.started.is_some() && !run.unlaunched {
                rerun.keeps_output = is_unasked(run, outcome);
            }
        }
        let ticket =
            ticket_to_keep_nodes(&self.state, self.now, job, rerun.quick_requeues).filter(|_| job.leader() == id);
        // The first part has been requeued before the others.
        let keeps_nodes =
            ticket.is_some() || self.state.job(job.leader()).is_some_and(|first| first.status.ticket.is_some());
        let begin = (delay > Span::ZERO && !keeps_nodes).then_some(self.now + delay);

        self.outbox.announce(Notice::JobRequeued { job: id, cause, ran_for: job.life().elapsed(self.now) });
        self.state.change(id, JobChange::Life(Transition::Requeue));
        self.state.change(id, JobChange::Rerun(rerun));
        self.state.change(id, request);
        edit_gates(&mut self.state, self.now, id, |gates| {
            gates.hold = stronger(gates.hold, hold);
            gates.begin = gates.begin.max(begin);
        });
        if let Some(ticket) = ticket {
            put_ticket(&mut self.state, &mut self.volatile, self.now, id, ticket);
        }
        // Only when the last part is back, since one part's hopeless dependency ends them all.
        let parts = self.state.part_ids(id);
        if parts.last() == Some(&id) {
            for part in parts {
                self.review_dependency(part, &BTreeMap::new());
            }
        }
        tell_dependents(&self.state, &mut self.reviews, id);
    }
}

/// The outcome of a script that has exited with a code for which the site runs a job again, if it has and may.
pub(super) fn requeue_for_exit_code(state: &State, job: &Job, result: &StepResult) -> Option<Outcome> {
    let jobs = &state.config.jobs;
    let code = u8::try_from(result.exit.code).ok().filter(|_| result.exit.signal == 0 && state.may_requeue(job))?;
    let hold = jobs.requeue_hold_exit_codes.contains(&code).then_some(Hold::ExitCode(code.into()));
    if hold.is_none() && !jobs.requeue_exit_codes.contains(&code) {
        return None;
    }
    let outcome = Outcome::new(EndState::Requeued, result.at).because(format!("it exited with code {code}"));
    Some(Outcome { exit: result.exit, then: Afterwards::Requeue(hold), ..outcome })
}

/// A job that has ended counts against the limits on submissions again.
fn check_return(state: &State, now: Timestamp, caller: &Caller, job: &Job) -> Result<(), Refusal> {
    let shape = &job.shape;
    let who = Applicant { caller, owner: &shape.owner, kind: shape.kind, earlier: Some(&shape.ask) };
    let mut shapes: Vec<Arc<Shape>> = state.parts_of(job).map(next_shape).collect();
    check_limits(state, now, &who, job.leader(), &mut shapes, job.multiplicity(), &mut Vec::new())
}

/// What the job's next attempt will ask for.
pub(super) fn next_shape(job: &Job) -> Arc<Shape> {
    let ask = job.life().run().and_then(|run| run.next_ask.as_deref());
    let changed = ask.and_then(|ask| Shape::new(job.shape.owner.clone(), job.shape.kind, ask.clone()).ok());
    changed.map_or_else(|| job.shape.clone(), Arc::new)
}

/// None after the first requeue, and then 1, 2, 4, ... seconds.
fn delay_after(quick_requeues: u32) -> Span {
    match quick_requeues.checked_sub(2) {
        Some(doublings) => Span::from_secs(1 << doublings.min(16)).min(MAX_REQUEUE_DELAY),
        None => Span::ZERO,
    }
}

/// Whether it is Muster that runs the job again. A script that answers an eviction by requeueing itself had no choice.
fn is_unasked(run: &Run, outcome: &Outcome) -> bool {
    match outcome.then {
        Afterwards::Stay => false,
        Afterwards::Retry => true,
        Afterwards::Requeue(_) => {
            let is_for_exit_code = outcome.state == EndState::Requeued && !outcome.exit.is_success();
            matches!(outcome.state, EndState::NodeFail | EndState::Preempted)
                || run.eviction.is_some()
                || is_for_exit_code
        }
    }
}

/// The holds that not everyone may lift at any time give way to no other.
fn stronger(earlier: Option<Hold>, later: Option<Hold>) -> Option<Hold> {
    if matches!(earlier, Some(Hold::Admin | Hold::Restored)) { earlier } else { later.or(earlier) }
}
