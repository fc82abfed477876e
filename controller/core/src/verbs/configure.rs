//! Taking on a configuration, at the start and at each reload. Running jobs are left alone.

use std::sync::Arc;

use muster_conf::Config;
use muster_model::Uid;

use crate::domain::{Cause, Eviction, Note, Partition};
use crate::state::{Event, JobChange};
use crate::{Core, Notice};

impl Core {
    pub fn configure(&mut self, config: Arc<Config>) {
        let earlier = self.state.groups_so_far();
        self.emit(Event::Configured(config));
        self.plan.withdraw_promises();
        self.watch.sweep_by(self.now);
        self.choose_witnesses_soon();

        for id in self.state.nodes().iter().map(|node| node.id).collect::<Vec<_>>() {
            let before = earlier.config_of(id);
            let reason = self.state.group_of(self.state.node(id)).config().drain.clone();
            if before.and_then(|group| group.drain.as_ref()) != reason.as_ref() {
                self.set_drain(id, Cause::Configuration, reason.as_deref());
            }
            if before.is_none() {
                self.state.link_mut(id).heard = Some(self.now);
            }
            self.review_drain(id);
        }
        self.follow_blocks();
        self.report_missing_qos();
    }

    /// Not an error, because a QOS is added through a running controller.
    fn report_missing_qos(&mut self) {
        let missing = |partition: &Partition| {
            Some(Notice::MissingQos { qos: self.state.missing_qos(partition)?, partition: partition.name.clone() })
        };
        for notice in self.state.partitions.iter().filter_map(missing).collect::<Vec<_>>() {
            self.announce(notice);
        }
    }

    /// A job that was warned of its block's end is reprieved if that has moved.
    fn follow_blocks(&mut self) {
        for id in self.state.index.active.clone() {
            let Some(run) = self.state.job(id).and_then(|job| job.life().alive()) else { continue };
            let Some(eviction) = run.eviction.clone().filter(|eviction| eviction.by_block) else { continue };
            let blocks =
                run.nodes().filter_map(|node| self.state.group_of(self.state.node(node)).config().block.as_ref());
            let reclaim = blocks.filter(|block| block.warn_at() <= self.now).map(|block| block.reclaim_at()).min();
            self.change(id, JobChange::Eviction(reclaim.map(|at| Eviction { at, ..eviction })));
        }
    }

    pub(super) fn note(&self, cause: Cause, reason: &str, by: Uid) -> Note {
        Note { cause, reason: reason.into(), by, at: self.now }
    }
}
