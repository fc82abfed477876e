//! Taking nodes out of service and back.

use muster_model::hostlist;

use super::{Caller, Right};
use crate::domain::*;
use crate::{Core, Notice, Refusal, State};

/// A node with less than this of its declared memory is broken, not merely rounded.
const MEMORY_TOLERANCE_PERCENT: u64 = 90;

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

/// In the order of the host list.
pub(super) fn nodes_named(state: &State, list: &str) -> Result<Vec<NodeId>, Refusal> {
    let names = hostlist::expand(list).map_err(|error| Refusal::invalid(BAD_NODE, error))?;
    let unknown = |name| Refusal::invalid(BAD_NODE, format!("there is no node {name:?}; sinfo lists them"));
    names.iter().map(|name| state.node_named(name).map(|node| node.id).ok_or_else(|| unknown(name))).collect()
}

impl Core {
    /// A host list or `ALL`, in order of id.
    pub fn nodes_in(&self, list: &str) -> Result<Vec<NodeId>, Refusal> {
        if list.eq_ignore_ascii_case("all") {
            return Ok(self.state.nodes().iter().filter(|node| node.offer.listed).map(|node| node.id).collect());
        }
        let mut nodes = nodes_named(&self.state, list)?;
        nodes.sort_unstable();
        nodes.dedup();
        Ok(nodes)
    }

    pub fn update_nodes(&mut self, caller: &Caller, update: &NodeUpdate) -> Result<(), Refusal> {
        self.authorize(caller, Right::Administer)?;
        let nodes = self.nodes_in(&update.nodes)?;
        let note = update
            .reason
            .as_deref()
            .filter(|reason| !reason.trim().is_empty())
            .map(|reason| self.note(Cause::Admin, reason, caller.user.uid));
        match update.action {
            Some(NodeAction::Drain | NodeAction::Down) if note.is_none() => {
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
            self.edit_node(id, |record| {
                record.weight = update.weight.or(record.weight);
                record.features = update
                    .features
                    .as_deref()
                    .map(|list| items(list).map(Name::from).collect())
                    .or(record.features.take());
                record.yield_to_file(&group, &group);
                record.comment = update.comment.as_deref().map(Name::from).or(record.comment.take());
                match update.action {
                    Some(NodeAction::Drain) => record.drain = note.clone(),
                    Some(NodeAction::Down) => record.down = note.clone(),
                    Some(NodeAction::Resume) => (record.drain, record.down) = (None, None),
                    Some(NodeAction::Undrain) => record.drain = None,
                    // A reason alone rewords the one that the node has.
                    _ => record
                        .drain
                        .iter_mut()
                        .chain(&mut record.down)
                        .for_each(|old| *old = note.clone().unwrap_or(old.clone())),
                }
            });
            self.follow_up(id, update);
        }
        self.watch.sweep_by(self.now);
        Ok(())
    }

    fn follow_up(&mut self, id: NodeId, update: &NodeUpdate) {
        let (reason, group) = (update.reason.clone().unwrap_or_default(), self.state.node(id).record.group);
        match update.action {
            Some(NodeAction::Drain) => self.announce(Notice::NodeDrained(id, reason)),
            Some(NodeAction::Down) => {
                self.announce(Notice::NodeDown(id, reason));
                self.declare_dead_if_silent(id);
                // They keep the node until it confirms their end, or has been silent for as long as its lease lasts.
                self.jobs_on(id).into_iter().for_each(|job| self.fail_on(job, id));
                self.dismiss(id);
            }
            Some(NodeAction::Resume) => {
                self.edit_group(group, |record| {
                    (record.backoff, record.shortfalls, record.boot_failures) = (None, 0, 0)
                });
                let now = self.now;
                self.state.link_mut(id).heard.get_or_insert(now);
            }
            Some(NodeAction::PowerUp) if self.state.node(id).is_off() => self.launch(group, vec![id], 1, None),
            Some(NodeAction::PowerDown) => self.dismiss(id),
            _ => {}
        }
    }

    pub(super) fn jobs_on(&self, id: NodeId) -> Vec<muster_model::JobId> {
        self.state.node(id).occupants.iter().map(|occupant| occupant.job).collect()
    }

    /// Sets or lifts a drain for one cause, and leaves a drain for another as it is.
    pub(super) fn set_drain(&mut self, id: NodeId, cause: Cause, reason: Option<&str>) {
        let current = self.state.node(id).record.drain.as_ref();
        if current.is_some_and(|note| note.cause != cause) || current.map(|note| &*note.reason) == reason {
            return;
        }
        let note = reason.map(|reason| self.note(cause, reason, self.operator));
        self.edit_node(id, |record| record.drain = note);
        self.announce(reason.map_or(Notice::NodeUp(id), |reason| Notice::NodeDrained(id, reason.into())));
    }

    pub(super) fn check_hardware(&mut self, id: NodeId) {
        let node = self.state.node(id);
        let declared = self.state.group_of(node).config();
        let gpus: u64 = declared.gres.iter().filter(|gres| gres.name == GPU).map(|gres| gres.count).sum();
        let problem =
            node.record.hardware.as_ref().filter(|_| !self.state.config.trust_declared && !node.is_off()).and_then(
                |found| {
                    let memory = declared.memory.filter(|memory| {
                        found.memory.0.saturating_mul(100) < memory.0.saturating_mul(MEMORY_TOLERANCE_PERCENT)
                    });
                    let cpus = declared.cpus.filter(|&cpus| found.cores.len() < cpus as usize);
                    (memory.map(|memory| {
                        format!("Low RealMemory: it has {}M, and {}M are declared", found.memory.0, memory.0)
                    }))
                    .or(cpus.map(|cpus| {
                        format!("Low CPUs: it has {} physical cores, and {cpus} are declared", found.cores.len())
                    }))
                    .or(((found.gpus.len() as u64) < gpus)
                        .then(|| format!("Low GPUs: it has {}, and {gpus} are declared", found.gpus.len())))
                    .or(declared
                        .arch
                        .filter(|&arch| arch != found.arch)
                        .map(|arch| format!("Wrong architecture: it is {}, and {arch} is declared", found.arch)))
                },
            );
        self.set_drain(id, Cause::Hardware, problem.as_deref());
    }
}
