//! What the passing of time sets off, and when the core next needs to be woken for it.

use std::ops::Bound;

use muster_model::{JobId, Timestamp};

use super::clients::await_clients;
use super::clock::{close_early_gates, is_start_unconfirmed};
use super::dependencies::edit_gates;
use super::fencing::{count_silence_from_now, is_answering};
use crate::domain::*;
use crate::outbox::Outbox;
use crate::state::{JobChange, StateWriter};
use crate::{Core, Notice};

impl Core {
    /// At a start, when nobody has been heard from yet.
    pub(crate) fn start_timeouts(&mut self) {
        self.volatile.started = self.now;
        for id in self.state.node_ids() {
            count_silence_from_now(&mut self.state, &mut self.volatile, self.now, id);
        }
        await_clients(&self.state, &mut self.volatile, self.now);
        self.await_retries();
        close_early_gates(&mut self.state, self.now);
        self.reviews.add_everything(&self.state);
    }

    /// The controller was not listening: nobody's silence counts until they have had their time again.
    pub fn forgive_silence(&mut self) {
        let watched: Vec<NodeId> =
            self.state.nodes().iter().filter(|node| node.link.heard.is_some()).map(|node| node.id).collect();
        for id in watched {
            count_silence_from_now(&mut self.state, &mut self.volatile, self.now, id);
        }
        self.volatile.clients.count_from(self.now);
    }

    /// Does all that is due: timers, a scheduling pass if one is needed, and the sweep of nodes. The sweep comes
    /// last, so that a node is not released from under a job that is waiting for it.
    pub fn advance(&mut self) {
        self.run_timers();
        self.schedule();
        self.run_sweep();
    }

    /// And the next part of the work that goes on over several turns.
    pub fn run_timers(&mut self) {
        // Timers that have to wait are passed over once, and not again for each timer after them.
        let mut from = Bound::Unbounded;
        for _ in 0..self.jobs_per_turn {
            let Some((at, id)) = self.next_timer(from).filter(|&(at, _)| at <= self.now) else { break };
            self.on_timer(id);
            from = Bound::Included((at, id));
        }
        self.end_unattended_jobs();
        self.stop_jobs_over_quota();
        self.continue_control();
        self.run_reviews();
        self.forget_ended_jobs();
        self.prune_usage();
    }

    /// Passes over the timers that are due and have to wait.
    fn next_timer(&self, from: Bound<(Timestamp, JobId)>) -> Option<(Timestamp, JobId)> {
        let has_to_wait = |job: &Job| match job.life() {
            // Its node keeps the time limit meanwhile, and knows better than the controller whether it was reached.
            Life::Running(run) => {
                let is_evicted = run.eviction.as_ref().is_some_and(|eviction| eviction.at <= self.now);
                let node = self.state.node(run.first_node());
                let may_not_have_started =
                    is_start_unconfirmed(run, node) && !is_answering(&self.state, self.now, node);
                !is_evicted && (!node.link.connected || may_not_have_started)
            }
            // After a restore it may be running by now.
            Life::Preparing(run) => run.nodes().any(|node| self.state.node(node).is_awaited()),
            _ => false,
        };
        self.state
            .index
            .timers
            .range((from, Bound::Unbounded))
            .copied()
            .find(|&(at, id)| at > self.now || !self.state.job(id).is_some_and(has_to_wait))
    }

    pub fn run_sweep(&mut self) {
        if self.volatile.next_sweep.take_if(|&mut at| at <= self.now).is_some() {
            self.sweep();
        }
    }

    /// When `advance` next has something to do.
    pub fn next_due(&self) -> Option<Timestamp> {
        let pass = self.schedule.next_pass(&self.state, self.now);
        let timer = self.next_timer(Bound::Unbounded).map(|(at, _)| at);
        let expiry = self.next_expiry();
        let backlog = (!self.controls.is_empty() || self.has_reviews_to_run()).then_some(self.now);
        [
            pass,
            timer,
            expiry,
            backlog,
            self.volatile.next_sweep,
            self.volatile.clients.next_due(),
            self.next_quota_check(),
        ]
        .into_iter()
        .flatten()
        .min()
    }

    /// Each branch moves the job's timer on.
    fn on_timer(&mut self, id: JobId) {
        let Some(job) = self.state.job(id) else { return };
        let now = self.now;
        let eviction = job.life().alive().and_then(|run| run.eviction.clone()).filter(|eviction| eviction.at <= now);
        match (job.life(), eviction) {
            (Life::Pending, _) if job.start_deadline().is_some_and(|last| last <= now) => {
                self.stop_job(id, Outcome::new(EndState::Deadline, now))
            }
            (Life::Pending, _) => edit_gates(&mut self.state, self.now, id, |_| {}),
            (_, Some(eviction)) => self.expel(id, &eviction),
            (Life::Preparing(run), None) => {
                let is_late = |allocation: &&Allocation| allocation.stage == Stage::Ordered;
                let late: Vec<NodeId> =
                    run.allocations.iter().filter(is_late).map(|allocation| allocation.node).collect();
                // A node is not to blame for time that the controller was away.
                let was_watching = run.allocated >= self.volatile.started;
                let first = run.first_node();
                let reason = format!(
                    "Prolog error: job {job} was not prepared within {}",
                    self.state.config.jobs.prepare_timeout
                );
                self.fail_on(id, late.first().copied().unwrap_or(first), &reason);
                for node in late {
                    if was_watching && is_answering(&self.state, self.now, self.state.node(node)) {
                        self.blame_failed_launch(id, node, &reason);
                    }
                }
            }
            (Life::Running(run), None) if run.due().is_some_and(|due| due > now) => {
                remind(&mut self.state, &mut self.outbox, self.now, id)
            }
            _ => self.time_out(id),
        }
    }
}

/// Of several reminders that have fallen due together, only the last is sent.
fn remind(state: &mut StateWriter, outbox: &mut Outbox, now: Timestamp, id: JobId) {
    let due = state.job(id).and_then(|job| job.reminders().take_while(|&(_, at)| at <= now).last());
    if let Some((percent, _)) = due {
        state.change(id, JobChange::Reminded(percent));
        outbox.announce(Notice::TimeUsed { job: id, percent });
    }
}
