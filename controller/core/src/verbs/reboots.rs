//! `scontrol reboot`: a node is ordered to reboot once it is empty, and is back when it says hello from another boot.

use muster_model::Span;

use super::Caller;
use super::nodes::{BAD_STATE, NodeAction, NodeUpdate};
use crate::domain::*;
use crate::{Core, Notice, Order, Refusal, State};

/// After so long a node is reported. It is still taken back whenever it comes.
const USUAL_REBOOT: Span = Span::from_mins(20);

impl Core {
    /// `ALL` means those that can be rebooted.
    pub(super) fn request_reboots(&mut self, caller: &Caller, update: &NodeUpdate) -> Result<(), Refusal> {
        if self.state.config.hooks.reboot.is_none() {
            let cause = "set `hooks.reboot` in muster.toml, for example to \"/usr/bin/systemctl reboot\"";
            return Err(Refusal::invalid("Requested operation is presently disabled", cause));
        }
        let is_launched = |node: &Node| node.offer.elastic;
        let nodes = nodes_without(&self.state, update, is_launched, "is launched on demand; use scontrol power down")?;
        let reboot = Reboot {
            by: caller.user.uid,
            asked: self.now,
            reason: update.reason.as_deref().filter(|reason| !reason.trim().is_empty()).map(Name::from),
            drains: update.action == Some(NodeAction::RebootAsap),
            next_state: update.next_state,
            issued: None,
            trouble: None,
        };
        for id in nodes {
            // One that may be going down at this moment must get no job, and is ordered again.
            let issued = self.state.node(id).is_rebooting().then_some(self.now);
            self.state.edit_node(id, |record| record.reboot = Some(Box::new(Reboot { issued, ..reboot.clone() })));
            self.repeat_reboot_order(id);
        }
        self.volatile.sweep_by(self.now);
        Ok(())
    }

    /// `ALL` means those for which it is not too late.
    pub(super) fn cancel_reboots(&mut self, update: &NodeUpdate) -> Result<(), Refusal> {
        let too_late = "has been ordered to reboot already; State=RESUME stops waiting for it";
        for id in nodes_without(&self.state, update, Node::is_rebooting, too_late)? {
            self.state.edit_node(id, |record| record.reboot = None);
        }
        Ok(())
    }

    /// In each sweep.
    pub(super) fn follow_reboot(&mut self, id: NodeId) {
        let node = self.state.node(id);
        let Some(reboot) = &node.record.reboot else { return };
        match reboot.issued {
            None if node.link.connected && is_empty(node) => {
                let now = self.now;
                self.edit_reboot(id, |reboot| reboot.issued = Some(now));
                self.outbox.announce(Notice::NodeRebooting(id));
                self.repeat_reboot_order(id);
                self.volatile.sweep_by(now + USUAL_REBOOT);
            }
            Some(issued) if reboot.trouble.is_none() && self.volatile.is_due(self.now, issued + USUAL_REBOOT) => {
                self.on_reboot_trouble(id, "reboot timed out")
            }
            _ => {}
        }
    }

    /// The node stays out of service, since a program that is killed by the shutdown seems to have failed too.
    pub fn on_reboot_trouble(&mut self, id: NodeId, trouble: &str) {
        if self.state.node(id).is_rebooting() {
            self.edit_reboot(id, |reboot| reboot.trouble = Some(trouble.into()));
            self.outbox.announce(Notice::NodeDown(id, trouble.into()));
        }
    }

    /// At the end of each hello.
    pub(super) fn settle_reboot(&mut self, id: NodeId, has_rebooted: bool) {
        let Some(reboot) = self.state.node(id).record.reboot.clone() else { return };
        self.volatile.sweep_by(self.now);
        if reboot.issued.is_none() || !has_rebooted {
            return self.repeat_reboot_order(id);
        }
        self.state.edit_node(id, |record| record.reboot = None);
        match reboot.next_state {
            Some(NextState::Resume) => self.resume_node(id),
            Some(NextState::Down) => {
                let reason = format!("{} : reboot complete", Reboot { trouble: None, ..*reboot.clone() }.progress());
                let downtime =
                    Downtime { cause: Cause::Admin, reason: reason.as_str().into(), by: reboot.by, at: self.now };
                self.state.edit_node(id, |record| record.down = Some(downtime));
                self.outbox.announce(Notice::NodeDown(id, reason));
            }
            None => {}
        }
    }

    /// After a restore, a node that is on record as rebooting may turn out to have jobs.
    fn repeat_reboot_order(&mut self, id: NodeId) {
        let node = self.state.node(id);
        let Some(issued) = node.record.reboot.as_ref().and_then(|reboot| reboot.issued) else { return };
        if is_empty(node) {
            self.outbox.order(&self.state, id, Order::Reboot(issued));
        } else {
            self.edit_reboot(id, |reboot| reboot.issued = None);
        }
    }

    fn edit_reboot(&mut self, id: NodeId, edit: impl FnOnce(&mut Reboot)) {
        self.state.edit_node(id, |record| _ = record.reboot.as_deref_mut().map(edit));
    }
}

fn is_empty(node: &Node) -> bool {
    node.occupants.is_empty() && node.link.strays.is_empty()
}

/// Refused if a node that is named is unfit, for which `why` follows its name.
fn nodes_without(
    state: &State,
    update: &NodeUpdate,
    is_unfit: fn(&Node) -> bool,
    why: &str,
) -> Result<Vec<NodeId>, Refusal> {
    let (unfit, fit): (Vec<NodeId>, _) =
        state.nodes_in(&update.nodes)?.into_iter().partition(|&id| is_unfit(state.node(id)));
    match unfit.first().filter(|_| !update.nodes.eq_ignore_ascii_case("all")) {
        Some(&id) => Err(Refusal::invalid(BAD_STATE, format!("{} {why}", state.node(id).name()))),
        None => Ok(fit),
    }
}
