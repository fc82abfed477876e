//! Nodes, and what the cluster has to give: licences and trackable resources.

use muster_frontend::json::documents::{Licenses, Nodes, TresList};
use muster_frontend::json::{Tres, nodes};
use muster_frontend::updates;
use muster_frontend::view::node;
use muster_proto::pb;
use muster_slurm::errors;
use muster_slurm::keys::Assignment;

use super::{Done, is_unchanged, warn_of_listing_flags};
use crate::call::Call;
use crate::input::Kind::{Amount, List, Text};
use crate::input::{Field, Table};
use crate::problem::{Problem, Result};

pub const UPDATE: &[Field] = &[
    List.at("state"),
    Text.at("reason").key("Reason"),
    Text.at("comment").key("Comment"),
    List.at("features_act").key("ActiveFeatures"),
    List.at("features").key("AvailableFeatures"),
    Amount.at("weight").key("Weight"),
];
pub const UPDATE_MANY: Table = &[&[List.at("name")], UPDATE];

fn described(call: &Call, names: Option<pb::Selection>) -> Result<(usize, Nodes<'static>)> {
    warn_of_listing_flags(call);
    let cluster =
        call.cluster(&pb::ClusterFilter { nodes: names, partitions: None, ..pb::ClusterFilter::nothing() })?;
    let count = cluster.nodes.len();
    let homes = node::partitions_of_each(&cluster);
    let version = call.version();
    let each = cluster
        .nodes
        .into_iter()
        .zip(homes)
        .map(move |(info, homes)| nodes::node(&info, homes, &cluster.name, version));
    Ok((count, if is_unchanged(call) { Nodes::default() } else { Nodes::of(each) }))
}

pub fn list(call: &Call) -> Result<Nodes<'static>> {
    Ok(described(call, None)?.1)
}

pub fn show(call: &Call) -> Result<Nodes<'static>> {
    let (count, nodes) = described(call, pb::Selection::of([&call.name]))?;
    if count == 0 {
        // Clients match on this text, and expect the status 200.
        call.report(Problem::refused(errors::INVALID_NODE, format!("Failure to query node {}", call.name)));
    }
    Ok(nodes)
}

pub fn update(call: &Call) -> Result<Done> {
    change(call, &call.name)
}

pub fn update_many(call: &Call) -> Result<Done> {
    change(call, &call.body.required("name")?)
}

fn change(call: &Call, names: &str) -> Result<Done> {
    if call.body.has("features")
        && call.body.has("features_act")
        && call.body.words("features") != call.body.words("features_act")
    {
        return Err(Problem::refused(errors::NOT_SUPPORTED, "all of a node's features are active").at("features_act"));
    }
    let mut given = call.body.assignments();
    let mut states = call.body.words("state");
    // A drained node's state reads IDLE and DRAIN, and may be sent back so.
    if states.len() > 1 {
        states.retain(|state| !["IDLE", "MIXED", "ALLOCATED"].contains(&state.to_ascii_uppercase().as_str()));
    }
    match &states[..] {
        [] if given.is_empty() => return Err(Problem::refused(errors::INVALID_QUERY, "the body changes nothing")),
        [] => {}
        [state] => given.push(Assignment::new("State", state)),
        _ => return Err(Problem::refused(errors::INVALID_NODE_STATE, "give one state at a time").at("state")),
    }
    given.push(Assignment::new("NodeName", names));
    let request = updates::nodes(&given)?;
    call.rpc(&request, async |mut control, request| control.update_nodes(request).await).map_err(Problem::of_update)?;
    if let Some(filter) = updates::nodes_to_check(&request)?
        && let Some(remark) = updates::remark_on_nodes(&request, &call.cluster(&filter)?.nodes)
    {
        call.warn("", remark);
    }
    Ok(Done {})
}

pub fn delete(call: &Call) -> Result<Done> {
    let request = pb::Name { name: call.name.clone() };
    call.rpc(&request, async |mut control, request| control.delete_nodes(request).await).map_err(Problem::of_update)?;
    Ok(Done {})
}

pub fn licenses(call: &Call) -> Result<Licenses<'static>> {
    let cluster = call.cluster(&pb::ClusterFilter { licenses: None, ..pb::ClusterFilter::nothing() })?;
    let version = call.version();
    Ok(Licenses::of(cluster.licenses.into_iter().map(move |info| nodes::license(&info, version))))
}

pub fn tres(call: &Call) -> Result<TresList<'static>> {
    let cluster = call.cluster(&pb::ClusterFilter { nodes: None, ..pb::ClusterFilter::nothing() })?;
    let all: Vec<Tres> = node::known_tres(&cluster).iter().map(|name| Tres::new(name, 0)).collect();
    Ok(TresList::of(all))
}
