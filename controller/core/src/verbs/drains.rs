//! Drains that the controller sets by itself.

use muster_model::Timestamp;

use crate::domain::*;
use crate::outbox::Outbox;
use crate::state::{LinkChange, StateWriter};
use crate::{Core, Notice, Order, State};

/// A node with less than this of its declared memory is broken, not merely rounded.
const MEMORY_TOLERANCE_PERCENT: u64 = 90;

impl Core {
    pub fn on_health(&mut self, id: NodeId, problem: Option<&str>) {
        self.state.change_link(id, LinkChange::Problem(problem.map(Name::from)));
        review_drain(&mut self.state, &mut self.outbox, self.now, id);
    }
}

/// Sets or lifts a drain that lasts until it is lifted. It replaces one that would end by itself, and no other.
pub(super) fn set_drain(
    state: &mut StateWriter,
    outbox: &mut Outbox,
    now: Timestamp,
    id: NodeId,
    cause: Cause,
    reason: Option<&str>,
) {
    let current = state.node(id).record.drain.as_ref();
    let is_in_the_way =
        |downtime: &Downtime| downtime.cause != cause && (reason.is_none() || !downtime.cause.is_measured());
    if current.is_some_and(is_in_the_way) {
        return;
    }
    match reason {
        Some(reason) => put_drain(state, outbox, now, id, Some((cause, reason))),
        None => put_drain(
            state,
            outbox,
            now,
            id,
            measured_drain(state, id).as_ref().map(|(cause, reason)| (*cause, &**reason)),
        ),
    }
}

/// Drains the node for as long as its health or its hardware is wanting, unless it is drained for another cause.
pub(super) fn review_drain(state: &mut StateWriter, outbox: &mut Outbox, now: Timestamp, id: NodeId) {
    let node = state.node(id);
    // After a restart, the node's health is unknown until its hello.
    let may_change = |downtime: &Downtime| {
        downtime.cause == Cause::Hardware || downtime.cause == Cause::Health && node.link.connected
    };
    if node.record.drain.as_ref().is_none_or(may_change) {
        put_drain(
            state,
            outbox,
            now,
            id,
            measured_drain(state, id).as_ref().map(|(cause, reason)| (*cause, &**reason)),
        );
    }
}

/// After an administrator has lifted the node's drain. A node that is unwell stays out, and looks again at once.
pub(super) fn follow_resume(state: &mut StateWriter, outbox: &mut Outbox, now: Timestamp, id: NodeId) {
    review_drain(state, outbox, now, id);
    if state.node(id).link.problem.is_some() {
        outbox.order(state, id, Order::CheckHealth);
    }
}

fn put_drain(state: &mut StateWriter, outbox: &mut Outbox, now: Timestamp, id: NodeId, drain: Option<(Cause, &str)>) {
    if state.node(id).record.drain.as_ref().map(|downtime| (downtime.cause, &*downtime.reason)) == drain {
        return;
    }
    let downtime =
        drain.map(|(cause, reason)| Downtime { cause, reason: reason.into(), by: state.controller_uid, at: now });
    state.edit_node(id, |record| record.drain = downtime);
    outbox.announce(drain.map_or(Notice::NodeUp(id), |(_, reason)| Notice::NodeDrained(id, reason.into())));
}

/// The node's own words come first, since they name the cause of any hardware that is missing.
pub(super) fn measured_drain(state: &State, id: NodeId) -> Option<(Cause, Name)> {
    let node = state.node(id);
    let problem = node.link.problem.clone().filter(|_| !node.is_off());
    match hardware_shortfall(state, node) {
        Some(shortfall) => Some((Cause::Hardware, problem.unwrap_or_else(|| shortfall.into()))),
        None => Some((Cause::Health, problem?)),
    }
}

fn hardware_shortfall(state: &State, node: &Node) -> Option<String> {
    if state.config.trust_declared || node.is_off() {
        return None;
    }
    let found = node.record.hardware.as_ref()?;
    let declared = state.group_of(node).config();
    let is_low = |memory: &muster_model::Memory| {
        found.memory.0.saturating_mul(100) < memory.0.saturating_mul(MEMORY_TOLERANCE_PERCENT)
    };
    if let Some(memory) = declared.memory.filter(is_low) {
        return Some(format!("Low RealMemory: it has {}M, and {}M are declared", found.memory.0, memory.0));
    }
    if let Some(cpus) = declared.cpus.filter(|&cpus| found.cores.len() < cpus as usize) {
        return Some(format!("Low CPUs: it has {} physical cores, and {cpus} are declared", found.cores.len()));
    }
    let gpus: u64 = declared.gres.iter().filter(|gres| gres.name == GPU).map(|gres| gres.count).sum();
    if (found.gpus.len() as u64) < gpus {
        return Some(format!("Low GPUs: it has {}, and {gpus} are declared", found.gpus.len()));
    }
    let arch = declared.arch.filter(|&arch| arch != found.arch)?;
    Some(format!("Wrong architecture: it is {}, and {arch} is declared", found.arch))
}
