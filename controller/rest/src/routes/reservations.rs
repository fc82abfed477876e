//! Reservations.

use muster_frontend::json::documents::Reservations;
use muster_frontend::json::{Number, reservations};
use muster_frontend::{objects, updates};
use muster_proto::pb;
use muster_slurm::errors;
use muster_slurm::keys::{Assignment, Operator};

use super::{Done, is_unchanged};
use crate::call::Call;
use crate::input::Kind::{Amount, Limit, List, Objects, Text};
use crate::input::{Given, Table};
use crate::problem::{Problem, Result};

pub const PUT: Table = &[&[
    Text.at("name").key("ReservationName"),
    Amount.at("start_time"),
    Amount.at("end_time"),
    Limit.at("duration").key("Duration"),
    List.at("node_list").key("Nodes"),
    Amount.at("node_count").key("NodeCnt"),
    Text.at("partition").key("PartitionName"),
    List.at("users").key("Users"),
    List.at("groups").key("Groups"),
    List.at("accounts").key("Accounts"),
    List.at("flags"),
]];
pub const PUT_MANY: Table = &[&[Objects(PUT).at("reservations")]];

objects! {
    Reserved { reservations: Vec<Description> }
    Description {
        name: String, start_time: Number, end_time: Number, duration: Number, node_list: Vec<String>,
        node_count: Number, partition: String, users: Vec<String>, groups: Vec<String>, accounts: Vec<String>,
        flags: Vec<String>,
    }
}

fn fetch(call: &Call, names: Option<pb::Selection>) -> Result<pb::Cluster> {
    call.cluster(&pb::ClusterFilter { reservations: names, ..pb::ClusterFilter::nothing() })
}

fn described(call: &Call, all: Vec<pb::ReservationInfo>) -> Reservations<'static> {
    let all = if is_unchanged(call) { Vec::new() } else { all };
    let version = call.version();
    Reservations::of(all.into_iter().map(move |info| reservations::reservation(&info, version)))
}

pub fn list(call: &Call) -> Result<Reservations<'static>> {
    Ok(described(call, fetch(call, None)?.reservations))
}

pub fn show(call: &Call) -> Result<Reservations<'static>> {
    let found = fetch(call, pb::Selection::of([&call.name]))?.reservations;
    if found.is_empty() {
        return Err(Problem::refused(errors::INVALID_RESERVATION, format!("there is no reservation {}", call.name)));
    }
    Ok(described(call, found))
}

pub fn put(call: &Call) -> Result<Reserved> {
    put_all(call, std::slice::from_ref(&call.body))
}

pub fn put_many(call: &Call) -> Result<Reserved> {
    put_all(call, call.body.required_objects("reservations")?)
}

/// One that is refused leaves those before it in force.
fn put_all(call: &Call, all: &[Given]) -> Result<Reserved> {
    let each = all.iter().map(|given| put_one(call, given).map_err(|problem| problem.at(&given.path_of(""))));
    let made = fetch(call, pb::Selection::of(each.collect::<Result<Vec<String>>>()?))?.reservations;
    Ok(Reserved { reservations: made.into_iter().map(description).collect() })
}

/// Returns its name, which may have been made up.
fn put_one(call: &Call, given: &Given) -> Result<String> {
    let cluster = fetch(call, pb::Selection::of(given.filled("name")))?;
    let change = if cluster.reservations.is_empty() { pb::Change::Create } else { pb::Change::Update };
    send(call, &updates::reservation(change, &assignments(given), cluster)?)
}

fn assignments(given: &Given) -> Vec<Assignment> {
    let mut assignments = given.assignments();
    // Empty users, groups or accounts take those away, and any other empty field says nothing.
    assignments
        .retain(|given| !given.value.is_empty() || ["Users", "Groups", "Accounts"].contains(&given.key.as_str()));
    for (field, key) in [("start_time", "StartTime"), ("end_time", "EndTime")] {
        let time = given.number(field).filter(|&time| time != 0);
        assignments.extend(time.map(|time| Assignment::new(key, &format!("uts{time}"))));
    }
    let signed =
        |flag: &String| flag.to_ascii_uppercase().strip_prefix("NO_").map_or(flag.clone(), |flag| format!("-{flag}"));
    let flags: Vec<String> = given.words("flags").iter().map(signed).collect();
    if !flags.is_empty() {
        assignments.push(Assignment { operator: Operator::Add, ..Assignment::new("Flags", &flags.join(",")) });
    }
    assignments
}

fn description(info: pb::ReservationInfo) -> Description {
    Description {
        name: info.name,
        start_time: info.start_time.into(),
        end_time: info.end_time.into(),
        duration: Number::minutes(info.end_time.abs_diff(info.start_time)),
        node_list: muster_model::hostlist::expand(&info.nodes).unwrap_or_default(),
        node_count: info.node_count.into(),
        partition: info.partition,
        users: info.users,
        groups: info.groups,
        accounts: info.accounts,
        flags: info.flags,
    }
}

pub fn delete(call: &Call) -> Result<Done> {
    let change = pb::Change::Delete.into();
    send(call, &pb::UpdateReservationRequest { change, name: call.name.clone(), ..Default::default() })?;
    Ok(Done {})
}

fn send(call: &Call, request: &pb::UpdateReservationRequest) -> Result<String> {
    let reply = call.rpc(request, async |mut control, request| control.update_reservation(request).await);
    Ok(reply.map_err(Problem::of_update)?.name)
}
