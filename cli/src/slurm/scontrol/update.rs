//! `scontrol update`, `create` and `delete`, for nodes, partitions, reservations and licences.

use muster_frontend::updates::{self, LICENSE_KEYS, NODE_KEYS, PARTITION_KEYS, RESERVATION_KEYS, edits_hosts};
use muster_model::limits::MAX_TEXT_BYTES;
use muster_proto::pb::{self, Change};
use muster_slurm::keys::{Assignment, abbreviates};
use muster_slurm::{Failure, Result};

use super::{Session, update_job};
use crate::output;
use crate::table::FieldList;

pub fn keys() -> [FieldList; 4] {
    [
        FieldList::of_keys("Keys of a node", NODE_KEYS),
        FieldList::of_keys("Keys of a partition", PARTITION_KEYS),
        FieldList::of_keys("Keys of a reservation", RESERVATION_KEYS),
        FieldList::of_keys("Keys of a licence", LICENSE_KEYS),
    ]
}

/// Reads `job 12` as `job=12`, and a bare `reservation` or `nice` as a key with no value.
fn assignments(words: &[String]) -> Vec<Assignment> {
    let mut words = words.iter().peekable();
    let mut assignments = Vec::new();
    while let Some(word) = words.next() {
        let bare = || Assignment::new(word, words.next_if(|next| !next.contains('=')).map_or("", String::as_str));
        assignments.push(Assignment::parse(word).unwrap_or_else(bare));
    }
    assignments
}

pub fn run(session: &Session, change: Change, words: &[String]) -> Result {
    let mut given = assignments(words);
    // The first of these that is named is what the command is about.
    let subjects = [
        ("JobId", 3),
        ("ReservationName", 3),
        ("NodeName", 3),
        ("PartitionName", 3),
        ("LicenseName", 3),
        ("JobName", 4),
        ("Name", 4),
    ];
    let subject = subjects.iter().find(|(name, least)| given.iter().any(|given| abbreviates(&given.key, name, *least)));
    let Some(&(subject, least)) = subject else {
        return Err(Failure::new(
            "No valid entity: name a JobId, NodeName, PartitionName, ReservationName or LicenseName",
        ));
    };
    // The name comes first, since `+=` looks the thing up.
    given.sort_by_key(|given| (!abbreviates(&given.key, subject, least), !given.value.is_empty()));
    match (subject, change) {
        (_, Change::Update) if given.len() < 2 => Err(Failure::new("No changes specified")),
        ("PartitionName", _) => partition(session, change, &given),
        ("ReservationName", _) => reservation(session, change, &given),
        ("NodeName", Change::Delete) => delete_nodes(session, &given),
        ("NodeName", Change::Create) => Err(Failure::new("to add a node, run muster join on it, or edit muster.toml")),
        (_, Change::Create | Change::Delete) => Err(Failure::new(
            "only partitions and reservations can be created, and those and nodes deleted; edit muster.toml for the rest",
        )),
        ("NodeName", _) => nodes(session, &given),
        ("LicenseName", _) => {
            let filter = pb::ClusterFilter { licenses: named_in(&given), ..pb::ClusterFilter::nothing() };
            let request = updates::license(&given, session.controller()?.part_of_cluster(&filter)?)?;
            Ok(session
                .controller()?
                .call(&request, async |mut control, request| control.update_license(request).await)
                .map(drop)?)
        }
        _ => update_job::run(session, &given),
    }
}

/// Any value may be the name of what the command is about.
fn named_in(given: &[Assignment]) -> Option<pb::Selection> {
    pb::Selection::of(given.iter().map(|given| &given.value).filter(|value| value.len() <= MAX_TEXT_BYTES))
}

fn nodes(session: &Session, given: &[Assignment]) -> Result {
    let request = updates::nodes(given)?;
    let reply = session.controller()?.call(&request, async |mut control, request| control.update_nodes(request).await);
    reply.map_err(|status| Failure::from(status).of_call("slurm_update error"))?;
    if let Some(filter) = updates::nodes_to_check(&request)?
        && let Some(remark) = updates::remark_on_nodes(&request, &session.controller()?.part_of_cluster(&filter)?.nodes)
    {
        output::warn(remark);
    }
    Ok(())
}

fn delete_nodes(session: &Session, given: &[Assignment]) -> Result {
    let [nodes] = given else { return Err(Failure::new("delete takes NodeName=NODES, and nothing else")) };
    let request = pb::Name { name: nodes.value.clone() };
    Ok(session
        .controller()?
        .call(&request, async |mut control, request| control.delete_nodes(request).await)
        .map(drop)?)
}

pub fn power(session: &Session, words: &[String]) -> Result {
    let words: Vec<&str> = words.iter().map(String::as_str).filter(|word| !word.eq_ignore_ascii_case("asap")).collect();
    let [direction, list, rest @ ..] = &words[..] else {
        return Err(Failure::new("power takes up or down, and a list of nodes"));
    };
    let mut given = vec![Assignment::new("NodeName", list), Assignment::new("State", &format!("POWER_{direction}"))];
    given.extend(assignments(&rest.iter().map(|&word| word.into()).collect::<Vec<_>>()));
    nodes(session, &given)
}

fn partition(session: &Session, change: Change, given: &[Assignment]) -> Result {
    let mut filter = pb::ClusterFilter { partitions: named_in(given), ..pb::ClusterFilter::nothing() };
    if given.iter().any(|given| abbreviates(&given.key, "Nodes", 1) && edits_hosts(given)) {
        filter.nodes = None;
    }
    let request = updates::partition(change, given, session.controller()?.part_of_cluster(&filter)?)?;
    let reply =
        session.controller()?.call(&request, async |mut control, request| control.update_partition(request).await);
    reply.map(drop).map_err(|status| Failure::from(status).of_call("slurm_update error"))
}

fn reservation(session: &Session, change: Change, given: &[Assignment]) -> Result {
    let filter = pb::ClusterFilter { reservations: named_in(given), ..pb::ClusterFilter::nothing() };
    let request = updates::reservation(change, given, session.controller()?.part_of_cluster(&filter)?)?;
    let reply =
        session.controller()?.call(&request, async |mut control, request| control.update_reservation(request).await)?;
    match change {
        Change::Create if !session.quiet => {
            output::say(format_args!("Reservation created: {}", output::clean(&reply.name)))
        }
        Change::Update if !session.quiet => output::say("Reservation updated."),
        _ => {}
    }
    Ok(())
}
