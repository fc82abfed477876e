//! Taking nodes out of service and back.

use super::drains::follow_resume;
use super::fencing::declare_dead_if_silent;
use super::provider::mark_for_release;
use super::{Caller, Right};
use crate::domain::*;
use crate::state::LinkChange;
use crate::{Core, Notice, Refusal};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NodeAction {
    Drain,
    Down,
    Resume,
    Undrain,
    PowerUp,
    PowerDown,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct NodeUpdate {
    pub nodes: String,
    pub action: Option<NodeAction>,
    pub reason: Option<String>,
    pub weight: Option<u32>,
    pub features: Option<String>,
    pub comment: Option<String>,
}

impl Core {
    /// A host list or `ALL`, in order of id.
    pub fn nodes_in(&self, list: &str) -> Result<Vec<NodeId>, Refusal> {
        self.state.nodes_in(list)
    }

    pub fn update_nodes(&mut self, caller: &Caller, update: &NodeUpdate) -> Result<(), Refusal> {
        // A launched node's health check or boot script may change that node.
        let is_own = |own: NodeId| self.nodes_in(&update.nodes).is_ok_and(|nodes| nodes == [own]);
        if !caller.root_of().is_some_and(is_own) {
            self.authorize(caller, Right::Administer)?;
        }
        let nodes = self.nodes_in(&update.nodes)?;
        let downtime = update.reason.as_deref().filter(|reason| !reason.trim().is_empty()).map(|reason| Downtime {
            cause: Cause::Admin,
            reason: reason.into(),
            by: caller.user.uid,
            at: self.now,
        });
        match update.action {
            Some(NodeAction::Drain | NodeAction::Down) if downtime.is_none() => {
                return Err(Refusal::invalid(
                    "You must specify a reason when DOWNING or DRAINING a node",
                    "add Reason=...",
                ));
            }
            Some(NodeAction::PowerUp | NodeAction::PowerDown)
                if nodes.iter().any(|&id| !self.state.node(id).offer.elastic) =>
            {
                return Err(Refusal::invalid(
                    "Invalid node state specified",
                    "only nodes of a group with a provider can be powered",
                ));
            }
            _ => {}
        }
        for id in nodes {
            let group = self.state.group_of(self.state.node(id)).config().clone();
            self.state.edit_node(id, |record| {
                record.weight = update.weight.or(record.weight);
                if let Some(list) = &update.features {
                    record.features = Some(items(list).map(Name::from).collect());
                }
                record.yield_to_file(&group, &group);
                if let Some(comment) = &update.comment {
                    record.comment = Some(comment.as_str().into());
                }
                match update.action {
                    Some(NodeAction::Drain) => record.drain = downtime.clone(),
                    Some(NodeAction::Down) => record.down = downtime.clone(),
                    Some(NodeAction::Resume) => {
                        record.drain = None;
                        record.down = None;
                    }
                    Some(NodeAction::Undrain) => record.drain = None,
                    // A reason alone rewords the one that the node has.
                    _ => {
                        if let Some(downtime) = &downtime {
                            for old in record.drain.iter_mut().chain(&mut record.down) {
                                *old = downtime.clone();
                            }
                        }
                    }
                }
            });
            self.follow_up(id, update);
        }
        self.volatile.sweep_by(self.now);
        Ok(())
    }

    fn follow_up(&mut self, id: NodeId, update: &NodeUpdate) {
        let reason = update.reason.clone().unwrap_or_default();
        let group = self.state.node(id).record.group;
        match update.action {
            Some(NodeAction::Drain) => self.outbox.announce(Notice::NodeDrained(id, reason)),
            Some(NodeAction::Down) => {
                let cause = format!("it was set down: {reason}");
                self.outbox.announce(Notice::NodeDown(id, reason));
                declare_dead_if_silent(&mut self.state, self.now, id);
                // They keep the node until it confirms their end, or has been silent for as long as its lease lasts.
                for job in self.state.jobs_on(id) {
                    self.fail_on(job, id, &cause);
                }
                mark_for_release(&mut self.state, &mut self.volatile, self.now, id);
            }
            Some(NodeAction::Resume) => {
                self.state.edit_group(group, |record| {
                    record.backoff = None;
                    record.shortfalls = 0;
                    record.boot_failures = 0;
                });
                if self.state.node(id).link.heard.is_none() {
                    self.state.change_link(id, LinkChange::Heard(self.now));
                }
                follow_resume(&mut self.state, &mut self.outbox, self.now, id);
            }
            Some(NodeAction::Undrain) => follow_resume(&mut self.state, &mut self.outbox, self.now, id),
            Some(NodeAction::PowerUp) if self.state.node(id).is_off() => self.launch(group, vec![id], 1, None),
            Some(NodeAction::PowerDown) => mark_for_release(&mut self.state, &mut self.volatile, self.now, id),
            _ => {}
        }
    }
}
