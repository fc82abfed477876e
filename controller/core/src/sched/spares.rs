//! Nodes that a partition keeps for replacing failed ones. Meanwhile they run only jobs that can be preempted at once.

use muster_conf::{Preempt, PreemptMode};
use muster_model::Span;

use crate::State;
use crate::domain::{Node, Partition, Shape};

/// What becomes of a job of this shape and partition if it is preempted, and after how long.
pub(super) fn preemption_terms(state: &State, shape: &Shape, partition: &Partition) -> (PreemptMode, Span) {
    let scheduling = &state.config.scheduling;
    let (mode, grace) = if scheduling.preempt == Preempt::Qos {
        let qos = state.site.accounts.qos(shape.qos());
        (qos.and_then(|qos| qos.preempt_mode), qos.map(|qos| qos.grace_time).filter(|&grace| grace > Span::ZERO))
    } else {
        (partition.config.preempt_mode, partition.config.grace_time)
    };
    (mode.unwrap_or(scheduling.preempt_mode), grace.unwrap_or(scheduling.grace_time))
}

/// How such a job makes way on a spare of `keeper`. `None` if it would not do so at once.
pub(super) fn eviction_mode(
    state: &State,
    shape: &Shape,
    partition: &Partition,
    keeper: &Partition,
) -> Option<PreemptMode> {
    if shape.needs.filter.interruptible {
        return Some(PreemptMode::Requeue);
    }
    let is_lower = match state.config.scheduling.preempt {
        Preempt::Off => false,
        Preempt::Partition => partition.config.tier < keeper.config.tier,
        Preempt::Qos => state.site.accounts.all_qos().flat_map(|qos| &qos.preempt).any(|name| &**name == shape.qos()),
    };
    let (mode, grace) = preemption_terms(state, shape, partition);
    (is_lower && mode != PreemptMode::Off && grace == Span::ZERO).then_some(mode)
}

/// For a job that replaces no node. True if the node is no spare.
pub fn may_borrow(state: &State, shape: &Shape, partition: &Partition, node: &Node) -> bool {
    let mut keepers = node.offer.spare_of.iter().filter_map(|name| state.partition(name));
    keepers.all(|keeper| eviction_mode(state, shape, partition, keeper).is_some())
}
