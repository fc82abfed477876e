//! Commands that wait for a job: `srun`, `salloc` and `sbatch --wait`.

use std::collections::{BTreeMap, BTreeSet};

use muster_core::verbs::{Caller, Right};
use muster_core::{Changes, Core};
use muster_model::JobId;
use muster_proto::pb;
use muster_wire::{jobs, steps};
use tokio::sync::{oneshot, watch};
use tonic::Status;

use crate::Engine;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct WatcherId(JobId, u64);

struct Watcher {
    /// Holds only the latest, so a client that stops reading costs nothing.
    news: watch::Sender<pb::JobNews>,
    is_owner: bool,
    holds_job: bool,
    is_local: bool,
}

#[derive(Default)]
pub struct Watchers {
    watchers: BTreeMap<WatcherId, Watcher>,
    last_serial: u64,
    /// `srun`s that wait for a job's nodes to be prepared.
    waiting: BTreeMap<JobId, Vec<oneshot::Sender<()>>>,
}

fn news(core: &Core, id: JobId, is_owner: bool) -> Option<pb::JobNews> {
    let job = core.state().job(id).filter(|job| is_owner && job.shape.kind != muster_core::domain::JobKind::Batch);
    Some(pb::JobNews { allocation: job.and_then(|job| steps::allocation(core, job)), ..jobs::news(core, id)? })
}

impl Watchers {
    pub fn update(&mut self, core: &Core, changes: &Changes) {
        for id in &changes.jobs {
            for waiter in self.waiting.remove(id).unwrap_or_default() {
                let _ = waiter.send(());
            }
        }
        if self.watchers.is_empty() {
            return;
        }
        let changed = changes.jobs.iter().filter_map(|&id| core.state().job(id));
        for id in changed.flat_map(|job| job.parts().chain([job.family()])).collect::<BTreeSet<_>>() {
            for watcher in self.watchers.range(WatcherId(id, 0)..=WatcherId(id, u64::MAX)).map(|(_, watcher)| watcher) {
                // An allocation that has been told once is not worked out again for each step.
                let is_new = |plain: pb::JobNews| {
                    let told = watcher.news.borrow();
                    plain.state != told.state
                        || plain.idle_warning != told.idle_warning
                        || plain.lost_nodes != told.lost_nodes
                };
                if jobs::news(core, id).is_some_and(is_new) {
                    news(core, id, watcher.is_owner).map(|news| watcher.news.send_replace(news));
                }
            }
        }
    }

    /// Their streams end, and the commands come back.
    pub fn drop_all(&mut self) {
        self.watchers.clear();
        self.waiting.clear();
    }

    /// Fires at the job's next change.
    pub fn next_change(&mut self, job: JobId) -> oneshot::Receiver<()> {
        let (sender, receiver) = oneshot::channel();
        let waiters = self.waiting.entry(job).or_default();
        // Before the list grows, those that have hung up make room.
        if waiters.len() == waiters.capacity() {
            waiters.retain(|waiter| !waiter.is_closed());
        }
        waiters.push(sender);
        receiver
    }
}

impl Engine {
    /// `None` for a job that is not in memory.
    pub(crate) fn watch(
        &mut self,
        caller: &Caller,
        id: JobId,
        attach: bool,
        is_local: bool,
    ) -> Result<Option<(WatcherId, watch::Receiver<pb::JobNews>)>, Status> {
        self.check_caught_up(id)?;
        let job = self.core.state().job(id);
        let is_owner = job.map_or(Ok(false), |job| match self.core.authorize_job(caller, job, Right::Enter) {
            Err(refusal) if attach => Err(muster_wire::status(refusal)),
            may => Ok(may.is_ok()),
        })?;
        let Some(first) = news(&self.core, id, is_owner) else { return Ok(None) };
        let (news, receiver) = watch::channel(first);
        self.watchers.last_serial += 1;
        let watcher = WatcherId(id, self.watchers.last_serial);
        self.watchers.watchers.insert(watcher, Watcher { news, is_owner, holds_job: attach && is_owner, is_local });
        if attach && is_owner {
            self.core.on_client_attached(id);
        }
        Ok(Some((watcher, receiver)))
    }

    pub(crate) fn unwatch(&mut self, id: WatcherId) {
        if let Some(watcher) = self.watchers.watchers.remove(&id).filter(|watcher| watcher.holds_job) {
            self.core.on_client_gone(id.0, watcher.is_local);
        }
    }
}
