//! `scontrol update`, `create` and `delete`, for nodes, partitions, reservations and licences.

use std::collections::HashSet;

use muster_model::limits::MAX_TEXT_BYTES;
use muster_model::{clock, hostlist};
use muster_proto::pb::{self, Change, NodeAction};
use muster_slurm::keys::{self, Assignment, Key, Operator, abbreviates};
use muster_slurm::moment::Leaning;
use muster_slurm::option::set;
use muster_slurm::{Failure, Result};

use super::{Session, update_job};
use crate::table::FieldList;
use crate::view::{node, select};
use crate::{moment, output};

type N = Key<pb::UpdateNodesRequest>;
type P = Key<Edit<pb::UpdatePartitionRequest>>;
type R = Key<Edit<pb::UpdateReservationRequest>>;
type L = Key<Edit<pb::UpdateLicenseRequest>>;

/// A request, and how things stand now, from which `+=` and `-=` start.
struct Edit<T> {
    request: T,
    cluster: pb::Cluster,
}

const NODE_KEYS: &[N] = &[
    N::new("NodeName", |r, a| set(&mut r.nodes, &a.value)),
    N::new("State", |r, a| set(&mut r.action, i32::from(node_action(a)?))),
    N::new("Reason", |r, a| set(&mut r.reason, a.text())),
    N::new("Weight", |r, a| set(&mut r.weight, a.number::<u32>()?)),
    N::new("AvailableFeatures ActiveFeatures Features", |r, a| set(&mut r.features, a.text())),
    N::new("Comment", |r, a| set(&mut r.comment, a.text())),
];

const PARTITION_KEYS: &[P] = &[
    P::new("PartitionName", |e, a| set(&mut e.request.name, &a.value)),
    P::new("State", |e, a| {
        let state = pb::PartitionState::from_str_name(&format!("PARTITION_STATE_{}", a.value.to_uppercase()));
        set(&mut e.request.state, i32::from(state.ok_or_else(|| a.wrong("UP, DOWN, DRAIN or INACTIVE"))?))
    }),
    P::new("Nodes", |e, a| {
        let now = e.partition().map(|partition| node::names(node::members(&e.cluster, partition)));
        set(&mut e.request.nodes, edited_hosts(a, &now.unwrap_or_default())?)
    })
    .relative(),
    P::new("Default", |e, a| set(&mut e.request.default, a.flag()?)),
    P::new("Hidden", |e, a| set(&mut e.request.hidden, a.flag()?)),
    P::new("MaxTime", |e, a| set(&mut e.request.max_time, seconds(a)?)),
    P::new("DefaultTime", |e, a| set(&mut e.request.default_time, seconds(a)?)),
    P::new("MaxNodes", |e, a| {
        let unlimited = ["unlimited", "infinite", "-1"].contains(&a.value.to_lowercase().as_str());
        set(&mut e.request.max_nodes, if unlimited { 0 } else { a.number::<u32>()? })
    }),
    P::new("MinNodes", |e, a| set(&mut e.request.min_nodes, a.number::<u32>()?)),
    P::new("PriorityTier Priority", |e, a| set(&mut e.request.tier, a.number::<u32>()?)),
    P::new("PriorityJobFactor", |e, a| set(&mut e.request.priority_factor, a.number::<u32>()?)),
    P::new("AllowGroups", |e, a| {
        let groups = a.edited(e.partition().map_or(&[], |partition| &partition.allow_groups));
        set(&mut e.request.allow_groups, groups.join(","))
    })
    .relative(),
    P::new("AllowAccounts", |e, a| {
        let accounts = a.edited(e.partition().map_or(&[], |partition| &partition.allow_accounts));
        set(&mut e.request.allow_accounts, accounts.join(","))
    })
    .relative(),
];

const RESERVATION_KEYS: &[R] = &[
    R::new("ReservationName Name", |e, a| set(&mut e.request.name, &a.value)),
    R::new("StartTime", |e, a| set(&mut e.request.start_time, moment::parse(&a.value, Leaning::Future)?)),
    R::new("EndTime", |e, a| set(&mut e.request.end_time, moment::parse(&a.value, Leaning::Future)?)),
    R::new("Duration", |e, a| {
        let now = e.reservation().map_or(0, |reservation| reservation.end_time.abs_diff(reservation.start_time));
        let duration = match a.operator {
            Operator::Set => seconds(a)?,
            Operator::Add => now + seconds(a)?,
            Operator::Remove => {
                now.checked_sub(seconds(a)?).filter(|&left| left > 0).ok_or_else(|| a.wrong("less than it has"))?
            }
        };
        set(&mut e.request.duration, duration)
    })
    .relative(),
    R::new("Nodes", |e, a| {
        let nodes = edited_hosts(a, e.reservation().map_or("", |reservation| &reservation.nodes))?;
        set(&mut e.request.nodes, nodes)
    })
    .relative(),
    R::new("NodeCnt NodeCount", |e, a| set(&mut e.request.node_count, a.number::<u32>()?)),
    R::new("PartitionName", |e, a| set(&mut e.request.partition, a.text())),
    R::new("Users", |e, a| {
        let users = edited_members(a, e.reservation().map_or(&[], |reservation| &reservation.users))?;
        select::uids(&users)?;
        set(&mut e.request.users, users)
    })
    .relative(),
    R::new("Accounts", |e, a| {
        let accounts = edited_members(a, e.reservation().map_or(&[], |reservation| &reservation.accounts))?;
        set(&mut e.request.accounts, accounts)
    })
    .relative(),
    R::new("Flags", |e, a| {
        // As in Slurm, `Flags=` adds to those that are set.
        let operator = if a.operator == Operator::Set { Operator::Add } else { a.operator };
        let flags =
            Assignment { operator, ..a.clone() }.edited(e.reservation().map_or(&[], |reservation| &reservation.flags));
        set(&mut e.request.flags, flags.join(",").to_uppercase())
    })
    .relative(),
];

const LICENSE_KEYS: &[L] = &[
    L::new("LicenseName", |e, a| set(&mut e.request.name, &a.value)),
    L::new("Total Count", |e, a| {
        let now =
            e.cluster.licenses.iter().find(|license| license.name == e.request.name).map_or(0, |license| license.total);
        let total = match a.operator {
            Operator::Set => a.number()?,
            Operator::Add => now.saturating_add(a.number()?),
            Operator::Remove => now.saturating_sub(a.number()?),
        };
        set(&mut e.request.total, total)
    })
    .relative(),
];

pub fn keys() -> [FieldList; 4] {
    [
        FieldList::of_keys("Keys of a node", NODE_KEYS),
        FieldList::of_keys("Keys of a partition", PARTITION_KEYS),
        FieldList::of_keys("Keys of a reservation", RESERVATION_KEYS),
        FieldList::of_keys("Keys of a licence", LICENSE_KEYS),
    ]
}

impl Edit<pb::UpdatePartitionRequest> {
    fn partition(&self) -> Option<&pb::PartitionInfo> {
        self.cluster.partitions.iter().find(|partition| partition.name == self.request.name)
    }
}

impl Edit<pb::UpdateReservationRequest> {
    fn reservation(&self) -> Option<&pb::ReservationInfo> {
        self.cluster.reservations.iter().find(|reservation| reservation.name == self.request.name)
    }
}

fn node_action(assignment: &Assignment) -> Result<NodeAction> {
    const STATES: [(&str, NodeAction); 6] = [
        ("DRAIN DRAINED FAIL", NodeAction::Drain),
        ("DOWN", NodeAction::Down),
        ("RESUME IDLE", NodeAction::Resume),
        ("UNDRAIN", NodeAction::Undrain),
        ("POWER_DOWN POWER_DOWN_ASAP", NodeAction::PowerDown),
        ("POWER_UP", NodeAction::PowerUp),
    ];
    let state = keys::find(&STATES, |(names, _)| names, &assignment.value).filter(|_| assignment.value.len() >= 3);
    state
        .map(|(_, action)| *action)
        .ok_or_else(|| assignment.wrong("DRAIN, DOWN, RESUME, UNDRAIN, POWER_UP or POWER_DOWN"))
}

fn seconds(assignment: &Assignment) -> Result<u64> {
    Ok(clock::parse_time_limit(&assignment.value)?.secs_or_zero())
}

/// As opposed to replacing them.
fn edits_hosts(assignment: &Assignment) -> bool {
    assignment.operator != Operator::Set || assignment.value.starts_with(['+', '-'])
}

fn edited_hosts(assignment: &Assignment, now: &str) -> Result<String> {
    if !edits_hosts(assignment) {
        return Ok(assignment.value.clone());
    }
    let mut hosts: HashSet<String> = hostlist::expand(now)?.into_iter().collect();
    for host in hostlist::expand(&assignment.value)? {
        let name = host.trim_start_matches(['+', '-']);
        if assignment.operator == Operator::Remove || host.starts_with('-') {
            hosts.remove(name)
        } else {
            hosts.insert(name.into())
        };
    }
    Ok(hostlist::compress_sorted(hosts))
}

/// In Slurm, `Users=-ann` means everyone but Ann.
fn edited_members(assignment: &Assignment, now: &[String]) -> Result<String> {
    if assignment.value.split(',').any(|name| name.starts_with('-')) {
        return Err(assignment.wrong("those who may use it; a list of those who may not is not supported"));
    }
    Ok(assignment.edited(now).join(","))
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
            let request = edit(session, LICENSE_KEYS, &given, filter)?;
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

/// `filter` is for what the keys may look up.
fn edit<T: Default>(
    session: &Session,
    table: &[Key<Edit<T>>],
    given: &[Assignment],
    filter: pb::ClusterFilter,
) -> Result<T> {
    let mut edit = Edit { request: T::default(), cluster: node::part_of_cluster(session.controller()?, &filter)? };
    for assignment in given {
        Key::apply(table, &mut edit, assignment)?;
    }
    Ok(edit.request)
}

fn nodes(session: &Session, given: &[Assignment]) -> Result {
    let mut request = pb::UpdateNodesRequest::default();
    for assignment in given {
        Key::apply(NODE_KEYS, &mut request, assignment)?;
    }
    let takes_out = request.action.is_some() && matches!(request.action(), NodeAction::Drain | NodeAction::Down);
    if takes_out && request.reason().trim().is_empty() {
        return Err(Failure::new("You must specify a reason when DOWNING or DRAINING a node; add Reason=\"...\""));
    }
    let reply = session.controller()?.call(&request, async |mut control, request| control.update_nodes(request).await);
    reply.map_err(|status| Failure::from(status).of_call("slurm_update error"))?;
    if request.action.is_none() && !request.reason().trim().is_empty() {
        warn_of_unused_reason(session, &request.nodes)?;
    }
    if request.action.is_some() && matches!(request.action(), NodeAction::Resume | NodeAction::Undrain) {
        warn_of_sick_nodes(session, &request.nodes)?;
    }
    Ok(())
}

fn nodes_named(session: &Session, list: &str) -> Result<Vec<pb::NodeInfo>> {
    let nodes = if list.eq_ignore_ascii_case("all") { None } else { pb::Selection::of(hostlist::expand(list)?) };
    let filter = pb::ClusterFilter { nodes, ..pb::ClusterFilter::nothing() };
    Ok(node::part_of_cluster(session.controller()?, &filter)?.nodes)
}

fn warn_of_sick_nodes(session: &Session, list: &str) -> Result {
    let drained = node::names(nodes_named(session, list)?.iter().filter(|node| node.drain));
    if !drained.is_empty() {
        output::warn(format_args!("{drained} stays drained for as long as it is unwell; sinfo -R says why"));
    }
    Ok(())
}

/// A reason alone only rewords the one that a node has.
fn warn_of_unused_reason(session: &Session, list: &str) -> Result {
    let in_service = node::names(nodes_named(session, list)?.iter().filter(|node| !node::is_out_of_service(node)));
    if !in_service.is_empty() {
        output::warn(format_args!("Reason has no effect on {in_service}, which is in service; add State=DRAIN"));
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
    let request = pb::UpdatePartitionRequest { change: change.into(), ..edit(session, PARTITION_KEYS, given, filter)? };
    let reply =
        session.controller()?.call(&request, async |mut control, request| control.update_partition(request).await);
    reply.map(drop).map_err(|status| Failure::from(status).of_call("slurm_update error"))
}

fn reservation(session: &Session, change: Change, given: &[Assignment]) -> Result {
    let filter = pb::ClusterFilter { reservations: named_in(given), ..pb::ClusterFilter::nothing() };
    let request = pb::UpdateReservationRequest {
        change: change.into(),
        idempotency_key: muster_proto::client::idempotency_key(),
        ..edit(session, RESERVATION_KEYS, given, filter)?
    };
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
