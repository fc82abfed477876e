//! Taking on a configuration, at the start and at each reload. Running jobs are left alone.

use std::sync::Arc;

use muster_conf::Config;
use muster_model::Arch;

use super::blocks::follow_moved_blocks;
use super::drains::{review_drain, set_drain};
use super::witnesses::choose_witnesses_soon;
use crate::domain::{Cause, Partition};
use crate::outbox::Outbox;
use crate::state::{Event, LinkChange, SiteChange};
use crate::{Core, Notice, State};

impl Core {
    /// The cluster takes this controller's architecture, unless it has one.
    pub fn settle_arch(&mut self, own: Arch) {
        if self.state.site.arch.is_none() {
            self.state.change_site(SiteChange::Arch(own));
        }
    }

    pub fn configure(&mut self, config: Arc<Config>) {
        let earlier = self.state.groups_so_far();
        self.state.emit(Event::Configured(config));
        self.schedule.withdraw_promises();
        self.volatile.sweep_by(self.now);
        choose_witnesses_soon(&self.state, &mut self.volatile, self.now);

        for id in self.state.node_ids() {
            let before = earlier.config_of(id);
            let reason = self.state.group_of(self.state.node(id)).config().drain.clone();
            if before.and_then(|group| group.drain.as_ref()) != reason.as_ref() {
                set_drain(&mut self.state, &mut self.outbox, self.now, id, Cause::Configuration, reason.as_deref());
            }
            if before.is_none() {
                self.state.change_link(id, LinkChange::Heard(self.now));
            }
            review_drain(&mut self.state, &mut self.outbox, self.now, id);
        }
        follow_moved_blocks(&mut self.state, &mut self.outbox, self.now);
        report_missing_qos(&self.state, &mut self.outbox);
    }
}

/// Not an error, because a QOS is added through a running controller.
fn report_missing_qos(state: &State, outbox: &mut Outbox) {
    let missing = |partition: &Partition| {
        Some(Notice::MissingQos { qos: state.missing_qos(partition)?, partition: partition.name.clone() })
    };
    for notice in state.partitions.iter().filter_map(missing).collect::<Vec<_>>() {
        outbox.announce(notice);
    }
}
