//! The keys by which nodes, partitions, reservations and licences are changed, as requests.

use std::collections::HashSet;

use muster_model::{clock, hostlist};
use muster_proto::client;
use muster_proto::pb::{self, Change, NodeAction};
use muster_slurm::keys::{self, Assignment, Key, Operator};
use muster_slurm::moment::Leaning;
use muster_slurm::option::set;
use muster_slurm::{Failure, Result};

use crate::view::{node, select};
use crate::{moment, names};

type N = Key<pb::UpdateNodesRequest>;
type P = Key<Edit<pb::UpdatePartitionRequest>>;
type R = Key<Edit<pb::UpdateReservationRequest>>;
type L = Key<Edit<pb::UpdateLicenseRequest>>;

/// A request, and how things stand now, from which `+=` and `-=` start.
pub struct Edit<T> {
    request: T,
    cluster: pb::Cluster,
}

pub const NODE_KEYS: &[N] = &[
    N::new("NodeName", |r, a| set(&mut r.nodes, &a.value)),
    N::new("State", |r, a| set(&mut r.action, i32::from(node_action(a)?))),
    N::new("Reason", |r, a| set(&mut r.reason, a.text())),
    N::new("Weight", |r, a| set(&mut r.weight, a.number::<u32>()?)),
    N::new("AvailableFeatures ActiveFeatures Features", |r, a| set(&mut r.features, a.text())),
    N::new("Comment", |r, a| set(&mut r.comment, a.text())),
    N::new("ResumeAfter", |r, a| set(&mut r.resume_after, a.number::<i64>()?)),
];

pub const PARTITION_KEYS: &[P] = &[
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

pub const RESERVATION_KEYS: &[R] = &[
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
    R::new("Groups", |e, a| {
        let given = Assignment { value: group_names(a)?, ..a.clone() };
        let groups = edited_members(&given, e.reservation().map_or(&[], |reservation| &reservation.groups))?;
        set(&mut e.request.groups, groups)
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

pub const LICENSE_KEYS: &[L] = &[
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
    const STATES: [(&str, NodeAction); 7] = [
        ("DRAIN DRAINED FAIL", NodeAction::Drain),
        ("DOWN", NodeAction::Down),
        ("RESUME IDLE", NodeAction::Resume),
        ("UNDRAIN", NodeAction::Undrain),
        ("POWER_DOWN POWER_DOWN_ASAP", NodeAction::PowerDown),
        ("POWER_UP", NodeAction::PowerUp),
        ("CANCEL_REBOOT", NodeAction::CancelReboot),
    ];
    let state = keys::find(&STATES, |(names, _)| names, &assignment.value).filter(|_| assignment.value.len() >= 3);
    state
        .map(|(_, action)| *action)
        .ok_or_else(|| assignment.wrong("DRAIN, DOWN, RESUME, UNDRAIN, POWER_UP, POWER_DOWN or CANCEL_REBOOT"))
}

fn seconds(assignment: &Assignment) -> Result<u64> {
    Ok(clock::parse_time_limit(&assignment.value)?.secs_or_zero())
}

/// As opposed to replacing them.
pub fn edits_hosts(assignment: &Assignment) -> bool {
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

/// The controller knows a caller's groups by name. One that is taken off a list need not exist any more.
fn group_names(assignment: &Assignment) -> Result<String> {
    let name = |word: String| {
        if assignment.operator == Operator::Remove || word.starts_with('-') {
            return Ok(word);
        }
        let (sign, group) = word.split_at(usize::from(word.starts_with('+')));
        let name = names::gid_of(group.trim()).map(names::group).ok().filter(|name| name.parse::<u32>().is_err());
        Ok(format!(
            "{sign}{}",
            name.ok_or_else(|| Failure::new(format!("Invalid group id: there is no group {group}")))?
        ))
    };
    Ok(select::words(&assignment.value).into_iter().map(name).collect::<Result<Vec<_>>>()?.join(","))
}

/// `cluster` has what the keys may look up.
fn edit<T: Default>(table: &[Key<Edit<T>>], given: &[Assignment], cluster: pb::Cluster) -> Result<T> {
    let mut edit = Edit { request: T::default(), cluster };
    for assignment in given {
        Key::apply(table, &mut edit, assignment)?;
    }
    Ok(edit.request)
}

pub fn partition(change: Change, given: &[Assignment], cluster: pb::Cluster) -> Result<pb::UpdatePartitionRequest> {
    Ok(pb::UpdatePartitionRequest { change: change.into(), ..edit(PARTITION_KEYS, given, cluster)? })
}

pub fn reservation(change: Change, given: &[Assignment], cluster: pb::Cluster) -> Result<pb::UpdateReservationRequest> {
    let idempotency_key = client::idempotency_key();
    Ok(pb::UpdateReservationRequest {
        change: change.into(),
        idempotency_key,
        ..edit(RESERVATION_KEYS, given, cluster)?
    })
}

pub fn license(given: &[Assignment], cluster: pb::Cluster) -> Result<pb::UpdateLicenseRequest> {
    edit(LICENSE_KEYS, given, cluster)
}

pub fn nodes(given: &[Assignment]) -> Result<pb::UpdateNodesRequest> {
    let mut request = pb::UpdateNodesRequest::default();
    for assignment in given {
        Key::apply(NODE_KEYS, &mut request, assignment)?;
    }
    let takes_out = request.action.is_some() && matches!(request.action(), NodeAction::Drain | NodeAction::Down);
    if takes_out && request.reason().trim().is_empty() {
        return Err(Failure::new("You must specify a reason when DOWNING or DRAINING a node; add Reason=\"...\""));
    }
    Ok(request)
}

fn resumes(request: &pb::UpdateNodesRequest) -> bool {
    request.action.is_some() && matches!(request.action(), NodeAction::Resume | NodeAction::Undrain)
}

/// After an update that may not have done all that was meant, the nodes for [`remark_on_nodes`].
pub fn nodes_to_check(request: &pb::UpdateNodesRequest) -> Result<Option<pb::ClusterFilter>> {
    let has_reason_alone = request.action.is_none() && !request.reason().trim().is_empty();
    if !has_reason_alone && !resumes(request) {
        return Ok(None);
    }
    let list = &request.nodes;
    let nodes = if list.eq_ignore_ascii_case("all") { None } else { pb::Selection::of(hostlist::expand(list)?) };
    Ok(Some(pb::ClusterFilter { nodes, ..pb::ClusterFilter::nothing() }))
}

/// A reason alone only rewords the one that a node has.
pub fn remark_on_nodes(request: &pb::UpdateNodesRequest, nodes: &[pb::NodeInfo]) -> Option<String> {
    let named = |is_meant: fn(&&pb::NodeInfo) -> bool| {
        Some(node::names(nodes.iter().filter(is_meant))).filter(|names| !names.is_empty())
    };
    if resumes(request) {
        let drained = named(|node| node.drain && node.reboot.is_none())?;
        return Some(format!("{drained} stays drained for as long as it is unwell; sinfo -R says why"));
    }
    let in_service = named(|node| !node::is_out_of_service(node))?;
    Some(format!("Reason has no effect on {in_service}, which is in service; add State=DRAIN"))
}
