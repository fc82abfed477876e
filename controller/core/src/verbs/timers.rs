//! What the passing of time sets off, and when the core next needs to be woken for it.

use std::collections::{BTreeMap, BTreeSet};

use muster_model::{JobId, Span, Timestamp};

use super::reconcile::Schedule;
use super::restore::RollCall;
use crate::Core;
use crate::domain::*;
use crate::state::Event;

/// How long the job of an `srun` or `salloc` outlives its connection: time enough for a daemon to restart.
const CLIENT_GRACE: Span = Span::from_secs(20);
const CLIENT_GRACE_AFTER_START: Span = Span::from_secs(60);
/// Bounds the time for which timers hold up requests.
const MAX_TIMERS_AT_ONCE: usize = 2000;

/// What the core watches without storing it. After a restart all of it counts afresh.
#[derive(Debug, Default)]
pub struct Watch {
    started: Timestamp,
    next_sweep: Option<Timestamp>,
    pub(super) witnesses_due: Option<Timestamp>,
    /// For each attached job, how many clients hold it; and for those that none does, when they are lost.
    clients: BTreeMap<JobId, u32>,
    unattended: BTreeMap<JobId, Timestamp>,
    /// Nodes about which a provider has yet to answer.
    pub(super) calls: BTreeSet<NodeId>,
    pub(super) listings: BTreeMap<GroupId, Schedule>,
    /// Jobs whose dependents have yet to hear of them.
    pub(super) news: Vec<JobId>,
    pub(super) is_telling: bool,
    pub(crate) roll_call: Option<RollCall>,
}

impl Watch {
    pub(crate) fn sweep_by(&mut self, time: Timestamp) {
        self.next_sweep = Some(self.next_sweep.map_or(time, |next| next.min(time)));
    }
}

impl Core {
    pub(crate) fn start_watching(&mut self) {
        self.watch.started = self.now;
        for id in self.state.nodes().iter().map(|node| node.id).collect::<Vec<_>>() {
            self.count_silence_from_now(id);
        }
        let attached = self.state.jobs().filter(|job| {
            job.shape.kind == JobKind::Attached && job.leader() == job.id && job.life().ended().is_none()
        });
        self.watch.unattended = attached.map(|job| (job.id, self.now + CLIENT_GRACE_AFTER_START)).collect();
    }

    /// The clock has leapt, or the controller was stopped: nobody's silence counts until they have had their time again.
    pub fn forgive_silence(&mut self) {
        let watched: Vec<NodeId> =
            self.state.nodes().iter().filter(|node| node.link.heard.is_some()).map(|node| node.id).collect();
        watched.into_iter().for_each(|id| self.count_silence_from_now(id));
        self.watch.unattended.values_mut().for_each(|lost| *lost = self.now + CLIENT_GRACE);
    }

    pub(super) fn await_client(&mut self, id: JobId) {
        if self.state.job(id).is_some_and(|job| job.shape.kind == JobKind::Attached && job.life().ended().is_none()) {
            self.watch.unattended.insert(id, self.now + CLIENT_GRACE);
        }
    }

    pub fn on_client_attached(&mut self, id: JobId) {
        *self.watch.clients.entry(id).or_default() += 1;
        self.watch.unattended.remove(&id);
    }

    pub fn on_client_gone(&mut self, id: JobId) {
        match self.watch.clients.get_mut(&id) {
            Some(clients) if *clients > 1 => *clients -= 1,
            _ => {
                self.watch.clients.remove(&id);
                self.await_client(id);
            }
        }
    }

    /// Does all that is due: timers, a scheduling pass if one is needed, and the sweep of nodes. The sweep comes
    /// last, so that a node is not released from under a job that is waiting for it.
    pub fn advance(&mut self) {
        self.run_timers();
        self.schedule();
        self.run_sweep();
    }

    pub fn run_timers(&mut self) {
        self.end_roll_call_if_complete();
        for _ in 0..MAX_TIMERS_AT_ONCE {
            let Some(&(_, id)) = self.state.index.timers.first().filter(|&&(at, _)| at <= self.now) else { break };
            self.on_timer(id);
        }
        let lost: Vec<JobId> =
            self.watch.unattended.iter().filter(|&(_, &at)| at <= self.now).map(|(&id, _)| id).collect();
        for id in lost {
            self.watch.unattended.remove(&id);
            if self
                .state
                .job(id)
                .is_some_and(|job| job.life().outcome().is_none_or(|outcome| outcome.then != Afterwards::Stay))
            {
                self.overrule(id, Outcome::new(EndState::Cancelled, self.now).because("its srun or salloc went away"));
            }
        }
    }

    pub fn run_sweep(&mut self) {
        if self.watch.next_sweep.take_if(|&mut at| at <= self.now).is_some() {
            self.sweep();
        }
    }

    /// When `advance` next has something to do.
    pub fn next_due(&self) -> Option<Timestamp> {
        let pass = if self.plan.stale { Some(self.now) } else { self.plan.expires };
        let pass = self.watch.roll_call.as_ref().map(|call| call.until).or(pass);
        let timer = self.state.index.timers.first().map(|&(at, _)| at);
        [pass, timer, self.watch.next_sweep, self.watch.unattended.values().min().copied()].into_iter().flatten().min()
    }

    /// Each branch moves the job's timer on.
    fn on_timer(&mut self, id: JobId) {
        let (Some(job), now) = (self.state.job(id), self.now) else { return };
        let eviction = job.life().alive().and_then(|run| run.eviction.clone()).filter(|eviction| eviction.at <= now);
        match (job.life(), eviction) {
            (Life::Ended(..), _) => self.emit(Event::Forgotten(id)),
            (Life::Pending, _) if job.last_start().is_some_and(|last| last <= now) => {
                self.stop_job(id, Outcome::new(EndState::Deadline, now))
            }
            (Life::Pending, _) => self.edit_gates(id, |_| {}),
            (_, Some(eviction)) => self.expel(id, &eviction),
            (Life::Preparing(run), None) => {
                let is_late = |share: &&Share| share.stage == Stage::Ordered;
                let late: Vec<NodeId> = run.shares.iter().filter(is_late).map(|share| share.node).collect();
                // A node is not to blame for time that the controller was away.
                let (was_watching, first) = (run.allocated >= self.watch.started, run.shares[0].node);
                let reason = format!(
                    "Prolog error: job {job} was not prepared within {}",
                    self.state.config.jobs.prepare_timeout
                );
                for &node in late
                    .iter()
                    .filter(|&&node| was_watching && self.is_answering(self.state.node(node)))
                    .collect::<Vec<_>>()
                {
                    self.set_drain(node, Cause::Fault, Some(&reason));
                }
                self.fail_on(id, late.first().copied().unwrap_or(first));
            }
            _ => self.time_out(id),
        }
    }
}
