//! What falls due for nodes and groups: silence, boot deadlines, idleness and the life of capacity blocks.

use super::boot::{has_booted, switch_on_whole_launches};
use super::node_failures::forget_old_failures;
use super::provider::{held_by_tickets, mark_for_release};
use super::reconcile::fail_boot;
use super::restore::{follow_restore, may_have_unknown_jobs};
use super::witnesses::{choose_witnesses, needed_witnesses};
use crate::Core;
use crate::domain::*;

impl Core {
    pub(super) fn sweep(&mut self) {
        self.expire_reservations();
        if self.volatile.witnesses_due.is_some_and(|due| self.volatile.is_due(self.now, due)) {
            self.volatile.witnesses_due = None;
            choose_witnesses(&mut self.state, &mut self.outbox);
        }
        let mut held = held_by_tickets(&self.state, None);
        let failed_gangs = self.state.index.failed_gangs.iter().filter_map(|&id| self.state.job(id)?.life().run());
        held.extend(failed_gangs.flat_map(Run::all_nodes));
        let witnesses = needed_witnesses(&self.state);
        // The witnesses of disconnected nodes cannot be let go for now, so they may as well stay in use.
        held.extend(&witnesses.by_disconnected);
        for group in self.state.groups().iter().map(|group| group.id).collect::<Vec<_>>() {
            self.follow_block(group);
            let nodes = self.state.group(group).nodes.clone();
            for &id in &nodes {
                self.check_silence(id);
                self.resume_if_due(id);
                self.follow_reboot(id);
                forget_old_failures(&mut self.state, &mut self.volatile, self.now, id);
            }
            if self.state.group(group).config().provider.is_some() {
                let mut done = Vec::new();
                for id in nodes {
                    if !self.is_done_with(id, held.contains(&id)) {
                        continue;
                    }
                    if witnesses.includes(id) {
                        mark_for_release(&mut self.state, &mut self.volatile, self.now, id)
                    } else {
                        done.push(id)
                    }
                }
                self.release_nodes(group, &done);
                switch_on_whole_launches(&mut self.state, &mut self.volatile, self.now, group);
                self.keep_minimum(group);
                self.list_if_due(group);
            }
        }
        follow_restore(&mut self.state, &mut self.volatile, self.now);
    }

    /// Whether a launched node should go back now.
    fn is_done_with(&mut self, id: NodeId, is_held: bool) -> bool {
        let node = self.state.node(id);
        let Some(rental) = &node.record.rental else { return false };
        let config = self.state.group_of(node).config();
        let is_open = self.now < self.state.group_of(node).window().1;
        // One that is at fault is replaced; one that an administrator has drained is theirs to look at.
        let is_faulty =
            node.record.drain.as_ref().is_some_and(|downtime| matches!(downtime.cause, Cause::Fault | Cause::Hardware));
        match rental.power {
            Power::Launching | Power::Releasing => false,
            // After a restore, even a node that is on record as booting may have jobs.
            _ if !node.occupants.is_empty() || may_have_unknown_jobs(&self.state, self.now, node) => false,
            _ if rental.leaving || !node.offer.listed || !is_open => true,
            // It waits for the rest of its launch, which has the same deadline.
            Power::Booting if has_booted(&self.state, id) => false,
            Power::Booting => {
                let timeout = config.boot_timeout;
                let is_late = self.volatile.is_due(self.now, rental.since + timeout);
                if is_late {
                    fail_boot(
                        &mut self.state,
                        &mut self.volatile,
                        self.now,
                        id,
                        &format!("did not join within {timeout}"),
                    );
                }
                is_late
            }
            Power::On if is_faulty => {
                let how =
                    format!("was drained: {}", node.record.drain.as_ref().map_or("", |downtime| &downtime.reason));
                fail_boot(&mut self.state, &mut self.volatile, self.now, id, &how);
                let group = self.state.node(id).record.group;
                let error = format!("node {} {how}", self.state.node(id).name());
                self.fall_short(group, None, error, 1);
                true
            }
            Power::On if is_held || node.offer.always_on => false,
            Power::On => {
                let due = config
                    .idle_timeout
                    .unwrap_or(self.state.config.idle_timeout)
                    .finite()
                    .map(|timeout| rental.idle_since + timeout);
                due.is_some_and(|due| self.volatile.is_due(self.now, due))
            }
        }
    }

    fn keep_minimum(&mut self, id: GroupId) {
        let group = self.state.group(id);
        let (opens, closes) = group.window();
        let nodes = || group.nodes.iter().map(|&id| self.state.node(id)).filter(|node| node.offer.always_on);
        let is_asking = nodes().any(|node| node.power() == Some(Power::Launching));
        let missing = nodes().filter(|node| node.is_off() && node.in_service()).map(|node| node.id);
        let missing: Vec<NodeId> = missing.take(group.max_per_request() as usize).collect();
        let from = group.passed_over(1, self.now).map_or(opens, |until| until.max(opens));
        if !missing.is_empty() && !is_asking && self.now < closes && self.volatile.is_due(self.now, from) {
            self.launch(id, missing, 1, None);
        }
    }
}
