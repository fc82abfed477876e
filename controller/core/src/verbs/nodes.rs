//! Taking nodes out of service and back.

use muster_model::TimeLimit;

use super::drains::follow_resume;
use super::fencing::declare_dead_if_silent;
use super::provider::mark_for_release;
use super::{Caller, Right};
use crate::domain::*;
use crate::state::LinkChange;
use crate::{Core, Notice, Refusal};

pub(super) const BAD_STATE: &str = "Invalid node state specified";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NodeAction {
    Drain,
    Down,
    Resume,
    Undrain,
    PowerUp,
    PowerDown,
    Reboot,
    RebootAsap,
    CancelReboot,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct NodeUpdate {
    pub nodes: String,
    pub action: Option<NodeAction>,
    pub reason: Option<String>,
    pub weight: Option<u32>,
    pub features: Option<String>,
    pub comment: Option<String>,
    /// For a reboot.
    pub next_state: Option<NextState>,
    /// `Unlimited` takes an earlier one back.
    pub resume_after: Option<TimeLimit>,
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
        let is_reboot = matches!(update.action, Some(NodeAction::Reboot | NodeAction::RebootAsap));
        let is_about_reboot = is_reboot || update.action == Some(NodeAction::CancelReboot);
        let sets_more = update.weight.is_some()
            || update.features.is_some()
            || update.comment.is_some()
            || update.resume_after.is_some();
        if is_about_reboot && sets_more || !is_reboot && update.next_state.is_some() {
            return Err(Refusal::invalid(
                BAD_STATE,
                "a reboot goes with a reason and a next state, and with nothing else",
            ));
        }
        if is_reboot {
            return self.request_reboots(caller, update);
        } else if is_about_reboot {
            return self.cancel_reboots(update);
        }
        let takes_out = matches!(update.action, Some(NodeAction::Drain | NodeAction::Down));
        let resume_at = update.resume_after.and_then(TimeLimit::finite).map(|span| self.now + span);
        if resume_at.is_some() && !takes_out {
            return Err(Refusal::invalid(BAD_STATE, "ResumeAfter goes with State=DOWN or State=DRAIN"));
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
                return Err(Refusal::invalid(BAD_STATE, "only nodes of a group with a provider can be powered"));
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
                if update.action.is_some() || update.resume_after.is_some() {
                    record.resume_at = resume_at;
                }
                match update.action {
                    Some(NodeAction::Drain) => record.drain = downtime.clone(),
                    Some(NodeAction::Down) => record.down = downtime.clone(),
                    Some(NodeAction::Resume) => _ = record.reboot.take_if(|reboot| reboot.issued.is_some()),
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

    pub(super) fn resume_node(&mut self, id: NodeId) {
        self.state.edit_node(id, |record| {
            record.drain = None;
            record.down = None;
            record.resume_at = None;
        });
        self.state.edit_group(self.state.node(id).record.group, |record| {
            record.backoff = None;
            record.shortfalls = 0;
            record.boot_failures = 0;
        });
        if self.state.node(id).link.heard.is_none() {
            self.state.change_link(id, LinkChange::Heard(self.now));
        }
        self.volatile.sweep_by(self.now);
        follow_resume(&mut self.state, &mut self.outbox, self.now, id);
    }

    /// In each sweep. A fault that has been found since the administrator's order outlasts it.
    pub(super) fn resume_if_due(&mut self, id: NodeId) {
        let record = &self.state.node(id).record;
        if record.resume_at.is_some_and(|at| self.volatile.is_due(self.now, at)) {
            let fault = record.drain.clone().filter(|drain| matches!(drain.cause, Cause::Fault | Cause::Configuration));
            self.resume_node(id);
            if fault.is_some() {
                self.state.edit_node(id, |record| record.drain = fault);
            }
        }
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
            Some(NodeAction::Resume) => self.resume_node(id),
            Some(NodeAction::Undrain) => follow_resume(&mut self.state, &mut self.outbox, self.now, id),
            Some(NodeAction::PowerUp) if self.state.node(id).is_off() => self.launch(group, vec![id], 1, None),
            Some(NodeAction::PowerDown) => mark_for_release(&mut self.state, &mut self.volatile, self.now, id),
            _ => {}
        }
    }
}
