//! Taking on a configuration, at the start and at each reload. Running jobs are left alone.

use std::sync::Arc;

use muster_conf::Config;
use muster_model::Uid;

use crate::Core;
use crate::domain::{Cause, Eviction, Note};
use crate::state::{Event, JobChange};

impl Core {
    pub fn configure(&mut self, config: Arc<Config>) {
        let known_nodes = self.state.nodes().len();
        let drains: Vec<Option<String>> =
            self.state.groups().iter().map(|group| group.config().drain.clone()).collect();
        let earlier = self.state.config.clone();
        self.emit(Event::Configured(config.clone()));
        self.plan.withdraw_promises();
        self.watch.sweep_by(self.now);

        // A count that the file has changed beats one that a command has.
        let is_recounted =
            |name: &str| earlier.licenses.get(name).is_some_and(|old| config.licenses.get(name) != Some(old));
        self.edit_site(|site| site.license_totals.retain(|name, _| !is_recounted(name)));

        for id in self.state.nodes().iter().map(|node| node.id).collect::<Vec<_>>() {
            let group = self.state.group_of(self.state.node(id));
            let (reason, is_new) = (group.config().drain.clone(), id.0 as usize >= known_nodes);
            if is_new || drains.get(group.id.0 as usize) != Some(&reason) {
                self.set_drain(id, Cause::Configuration, reason.as_deref());
            }
            if is_new {
                self.state.link_mut(id).heard = Some(self.now);
            }
            self.check_hardware(id);
        }
        self.follow_blocks();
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
