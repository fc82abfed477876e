//! Administrators' changes to nodes, partitions and reservations.

use muster_core::domain::{NextState, PartitionEdits, items};
use muster_core::verbs::{Change, NodeAction, NodeUpdate, ReservationUpdate};
use muster_core::{Core, Refusal};
use muster_model::{Span, TimeLimit};
use muster_proto::pb;
use muster_slurm::job::{time_limit_of, timestamp_of};

use crate::cluster::PARTITION_STATES;

pub fn change(change: pb::Change) -> Change {
    match change {
        pb::Change::Update => Change::Update,
        pb::Change::Create => Change::Create,
        pb::Change::Delete => Change::Delete,
    }
}

pub fn node_update(request: pb::UpdateNodesRequest) -> NodeUpdate {
    let action = request.action.map(|_| match request.action() {
        pb::NodeAction::Drain => NodeAction::Drain,
        pb::NodeAction::Down => NodeAction::Down,
        pb::NodeAction::Resume => NodeAction::Resume,
        pb::NodeAction::Undrain => NodeAction::Undrain,
        pb::NodeAction::PowerUp => NodeAction::PowerUp,
        pb::NodeAction::PowerDown => NodeAction::PowerDown,
        pb::NodeAction::Reboot => NodeAction::Reboot,
        pb::NodeAction::RebootAsap => NodeAction::RebootAsap,
        pb::NodeAction::CancelReboot => NodeAction::CancelReboot,
    });
    let next_state = request.next_state.map(|_| match request.next_state() {
        pb::NextState::Resume => NextState::Resume,
        pb::NextState::Down => NextState::Down,
    });
    let after = |seconds: i64| {
        u64::try_from(seconds).map_or(TimeLimit::Unlimited, |seconds| TimeLimit::Finite(Span::from_secs(seconds)))
    };
    NodeUpdate {
        next_state,
        resume_after: request.resume_after.map(after),
        nodes: request.nodes,
        action,
        reason: request.reason,
        weight: request.weight,
        features: request.features,
        comment: request.comment,
    }
}

pub fn partition_edits(core: &Core, request: &pb::UpdatePartitionRequest) -> Result<PartitionEdits, Refusal> {
    let list = |text: &String| items(text).filter(|item| !item.eq_ignore_ascii_case("all")).map(String::from).collect();
    Ok(PartitionEdits {
        created: false,
        state: PARTITION_STATES.iter().find(|&&(_, wire)| Some(wire.into()) == request.state).map(|&(own, _)| own),
        nodes: request
            .nodes
            .as_deref()
            .map(|list| if list.is_empty() { Ok(Vec::new()) } else { core.nodes_in(list) })
            .transpose()?,
        default: request.default,
        hidden: request.hidden,
        max_time: request.max_time.map(time_limit_of),
        default_time: request.default_time.map(time_limit_of),
        max_nodes: request.max_nodes,
        min_nodes: request.min_nodes,
        tier: request.tier,
        priority_factor: request.priority_factor,
        allow_groups: request.allow_groups.as_ref().map(list),
        allow_accounts: request.allow_accounts.as_ref().map(list),
    })
}

pub fn reservation_update(request: pb::UpdateReservationRequest) -> ReservationUpdate {
    ReservationUpdate {
        name: request.name,
        start: request.start_time.map(timestamp_of),
        end: request.end_time.map(timestamp_of),
        duration: request.duration.map(|seconds| time_limit_of(seconds).finite().unwrap_or(Span::from_days(365))),
        nodes: request.nodes,
        node_count: request.node_count,
        partition: request.partition,
        users: request.users,
        groups: request.groups,
        accounts: request.accounts,
        flags: request.flags,
        key: request.idempotency_key,
    }
}
