//! Partitions.

use muster_frontend::json::documents::Partitions;
use muster_frontend::json::partitions;
use muster_frontend::updates;
use muster_proto::pb;
use muster_slurm::errors;
use muster_slurm::keys::Assignment;

use super::{Done, is_unchanged, wants_hidden, warn_of_listing_flags};
use crate::call::Call;
use crate::input::Kind::{Limit, List, Objects, Text, Whole};
use crate::input::{Given, Table};
use crate::problem::{Problem, Result};

const PARTITION: Table = &[&[
    Text.at("name").key("PartitionName"),
    Text.at("nodes/configured").key("Nodes"),
    List.at("partition/state").key("State"),
    List.at("flags"),
    Limit.at("maximums/time").key("MaxTime"),
    Limit.at("maximums/nodes").key("MaxNodes"),
    Limit.at("defaults/time").key("DefaultTime"),
    Whole.at("minimums/nodes").key("MinNodes"),
    Whole.at("priority/tier").key("PriorityTier"),
    Whole.at("priority/job_factor").key("PriorityJobFactor"),
    Text.at("groups/allowed").key("AllowGroups"),
    Text.at("accounts/allowed").key("AllowAccounts"),
]];
pub const PUT: Table = &[&[Objects(PARTITION).at("partitions")]];

fn fetch(call: &Call, names: Option<pb::Selection>) -> Result<pb::Cluster> {
    call.cluster(&pb::ClusterFilter { nodes: None, partitions: names, ..pb::ClusterFilter::nothing() })
}

fn described(call: &Call, mut cluster: pb::Cluster) -> Partitions<'static> {
    let version = call.version();
    let all = if is_unchanged(call) { Vec::new() } else { std::mem::take(&mut cluster.partitions) };
    Partitions::of(all.into_iter().map(move |info| partitions::partition(&cluster, &info, version)))
}

pub fn list(call: &Call) -> Result<Partitions<'static>> {
    let mut cluster = fetch(call, None)?;
    if !wants_hidden(call) {
        cluster.partitions.retain(|partition| !partition.hidden);
    }
    Ok(described(call, cluster))
}

pub fn show(call: &Call) -> Result<Partitions<'static>> {
    warn_of_listing_flags(call);
    let cluster = fetch(call, pb::Selection::of([&call.name]))?;
    if cluster.partitions.is_empty() {
        return Err(Problem::refused(errors::INVALID_PARTITION, format!("there is no partition {}", call.name)));
    }
    Ok(described(call, cluster))
}

/// One that is refused leaves those before it in force.
pub fn put(call: &Call) -> Result<Done> {
    for given in call.body.required_objects("partitions")? {
        put_one(call, given).map_err(|problem| problem.at(&given.path_of("")))?;
    }
    Ok(Done {})
}

fn put_one(call: &Call, given: &Given) -> Result<Done> {
    let cluster = fetch(call, pb::Selection::of([given.required("name")?]))?;
    let change = if cluster.partitions.is_empty() { pb::Change::Create } else { pb::Change::Update };
    send(call, &updates::partition(change, &assignments(call, given), cluster)?)
}

fn assignments(call: &Call, given: &Given) -> Vec<Assignment> {
    let mut assignments = given.assignments();
    for flag in given.words("flags") {
        match flag.to_ascii_uppercase().as_str() {
            "DEFAULT" | "HIDDEN" => assignments.push(Assignment::new(&flag, "yes")),
            flag @ ("DEFAULT_CLEAR" | "HIDDEN_CLEAR") => {
                assignments.push(Assignment::new(flag.trim_end_matches("_CLEAR"), "no"));
            }
            _ => call.warn(&given.path_of("flags"), format_args!("the flag {flag} has no effect")),
        }
    }
    assignments
}

pub fn delete(call: &Call) -> Result<Done> {
    let change = pb::Change::Delete.into();
    send(call, &pb::UpdatePartitionRequest { change, name: call.name.clone(), ..Default::default() })
}

fn send(call: &Call, request: &pb::UpdatePartitionRequest) -> Result<Done> {
    call.rpc(request, async |mut control, request| control.update_partition(request).await)
        .map_err(Problem::of_update)?;
    Ok(Done {})
}
