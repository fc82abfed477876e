//! The `srun` or `salloc` that holds a job, and what becomes of the job when that is gone.

use std::collections::BTreeMap;

use muster_model::{JobId, Span, Timestamp};

use super::{Caller, Right};
use crate::domain::*;
use crate::{Core, Refusal};

/// How long a job outlives its client's connection: time enough for a daemon to restart.
const GRACE: Span = Span::from_secs(20);
const GRACE_AFTER_START: Span = Span::from_secs(60);
/// Work that ended this long before its time limit was not ended by that.
const EARLY_ENOUGH: Span = Span::from_secs(2);

#[derive(Debug, Default)]
pub(super) struct Clients {
    /// How many hold each job.
    attached: BTreeMap<JobId, u32>,
    unattended: BTreeMap<JobId, Unattended>,
}

#[derive(Debug, Clone, Copy)]
struct Unattended {
    until: Timestamp,
    /// The client was on this host, so it is gone and not merely out of reach.
    was_local: bool,
}

impl Clients {
    pub fn next_due(&self) -> Option<Timestamp> {
        self.unattended.values().map(|job| job.until).min()
    }

    pub fn count_from(&mut self, now: Timestamp) {
        for job in self.unattended.values_mut() {
            job.until = now + GRACE_AFTER_START;
        }
    }
}

impl Core {
    pub(super) fn await_clients(&mut self) {
        let leaders = self.state.jobs().filter(|job| job.shape.kind == JobKind::Attached && job.leader() == job.id);
        for id in leaders.map(|job| job.id).collect::<Vec<_>>() {
            self.await_client(id);
        }
        self.watch.clients.count_from(self.now);
    }

    pub(super) fn await_client(&mut self, id: JobId) {
        let is_held = |job: &Job| job.shape.kind == JobKind::Attached && job.life().ended().is_none();
        if self.state.job(id).is_some_and(is_held) && !self.watch.clients.attached.contains_key(&id) {
            self.watch.clients.unattended.insert(id, Unattended { until: self.now + GRACE, was_local: false });
        }
    }

    pub fn on_client_attached(&mut self, id: JobId) {
        *self.watch.clients.attached.entry(id).or_default() += 1;
        self.watch.clients.unattended.remove(&id);
    }

    pub fn on_client_gone(&mut self, id: JobId, was_local: bool) {
        match self.watch.clients.attached.get_mut(&id) {
            Some(clients) if *clients > 1 => *clients -= 1,
            _ => {
                self.watch.clients.attached.remove(&id);
                self.await_client(id);
                self.watch.clients.unattended.entry(id).and_modify(|job| job.was_local = was_local);
            }
        }
    }

    /// An `srun` or `salloc` gives back its nodes. Its work ended `ago`, which is long if the controller was away.
    pub fn finish_job(
        &mut self,
        caller: &Caller,
        id: JobId,
        exit: ExitStatus,
        cancelled: bool,
        ago: Span,
    ) -> Result<(), Refusal> {
        let job = self.state.job(id).ok_or_else(Refusal::no_such_job)?;
        self.authorize(caller, Right::Manage(job.shape.owner.uid))?;
        if job.shape.kind == JobKind::Batch {
            return Err(Refusal::wrong_state("a batch job ends when its script does"));
        }
        let run = job.life().run();
        let at = (self.now - ago).max(run.and_then(|run| run.started).unwrap_or(job.status.submitted));
        let due = run.and_then(Run::due);
        let own = match cancelled {
            true => Outcome { exit, by: Some(caller.user.uid), ..Outcome::new(EndState::Cancelled, at) },
            false => Outcome {
                exit,
                ..Outcome::new(if exit.is_success() { EndState::Completed } else { EndState::Failed }, at)
            },
        };
        let was_in_time = due.is_some_and(|due| at + EARLY_ENOUGH < due);
        match job.life() {
            Life::Running(_) if due.is_some_and(|due| due <= at) => {
                self.overrule(id, Outcome::new(EndState::Timeout, at))
            }
            Life::Running(_) | Life::Suspended(..) => self.overrule(id, own),
            // Its nodes, not knowing that it was done, kept it until its time limit.
            Life::Completing(_, outcome) | Life::Ended(_, outcome)
                if outcome.state == EndState::Timeout && was_in_time =>
            {
                self.correct_outcome(id, own)
            }
            Life::Completing(_, outcome) if outcome.then == Afterwards::Stay => {}
            _ => self.overrule(
                id,
                Outcome { exit, by: Some(caller.user.uid), ..Outcome::new(EndState::Cancelled, self.now) },
            ),
        }
        Ok(())
    }

    pub(super) fn end_unattended_jobs(&mut self) {
        let due = self.watch.clients.unattended.iter().filter(|(_, job)| job.until <= self.now);
        for (id, Unattended { was_local, .. }) in due.map(|(&id, &job)| (id, job)).collect::<Vec<_>>() {
            self.watch.clients.unattended.remove(&id);
            let is_over = |job: &Job| job.life().outcome().is_some_and(|outcome| outcome.then == Afterwards::Stay);
            let Some(job) = self.state.job(id).filter(|job| !is_over(job)) else { continue };
            if was_local || self.is_client_missed(job) {
                self.overrule(id, Outcome::new(EndState::Cancelled, self.now).because("its srun or salloc went away"));
            } else {
                self.await_client(id);
            }
        }
    }

    /// Whether the client's absence is its own doing. Nodes end a step whose `srun` is gone, so one that is still running
    /// shows that it is there; and no client can call while the controller's own link is down.
    fn is_client_missed(&self, job: &Job) -> bool {
        let has_steps =
            self.state.parts_of(job).any(|part| part.life().active().is_some_and(|run| !run.steps.is_empty()));
        let has_remote_nodes = self.state.nodes().iter().any(|node| node.offer.listed && node.is_remote());
        !has_steps && (self.has_been_reachable_for(GRACE) || !has_remote_nodes) && !self.is_catching_up(job.id)
    }
}
