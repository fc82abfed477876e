//! Limits, between Slurm's many names for them and the controller's one form.

use std::collections::BTreeSet;

use muster_model::{Memory, clock};
use muster_proto::pb::LimitScope::{self, Account, Group, Job, Minimum, Quota, User};
use muster_proto::pb::account_edit::Edit;
use muster_proto::pb::{self, Limit};
use muster_slurm::Result;
use muster_slurm::keys::{self, Assignment, Operator};

use crate::view::{size, tres};

/// In place of one resource: a list like `cpu=8,gres/gpu=2`.
pub const TRES: &str = "tres";
const NOT_TRES: [&str; 3] = ["jobs", "submitted", "wall"];

pub type Kind = (&'static str, LimitScope, &'static str);

pub const KINDS: &[Kind] = &[
    ("GrpJobs", Group, "jobs"),
    ("GrpSubmitJobs", Group, "submitted"),
    ("GrpTRES", Group, TRES),
    ("GrpCPUs", Group, "cpu"),
    ("GrpTRESMins", Quota, TRES),
    ("GrpCPUMins", Quota, "cpu"),
    ("GrpMemory", Group, "mem"),
    ("GrpNodes", Group, "node"),
    ("MaxJobs MaxJobsPerUser MaxJobsPU", User, "jobs"),
    ("MaxSubmitJobs MaxSubmitJobsPerUser MaxSubmitJobsPU MaxSubmitPU", User, "submitted"),
    ("MaxWallDurationPerJob", Job, "wall"),
    ("MaxTRESPerJob MaxTRES MaxTRESPJ", Job, TRES),
    ("MaxCPUsPerJob", Job, "cpu"),
    ("MaxNodesPerJob", Job, "node"),
    ("MaxTRESPerUser MaxTRESPU", User, TRES),
    ("MaxCPUsPerUser MaxCPUsPU", User, "cpu"),
    ("MaxNodesPerUser MaxNodesPU", User, "node"),
    ("MaxJobsPerAccount MaxJobsPA", Account, "jobs"),
    ("MaxSubmitJobsPerAccount MaxSubmitJobsPA MaxSubmitPA", Account, "submitted"),
    ("MaxTRESPerAccount MaxTRESPA", Account, TRES),
    ("MinTRESPerJob MinTRES MinTRESPJ", Minimum, TRES),
    ("MinCPUsPerJob", Minimum, "cpu"),
];

pub fn kind(key: &str) -> Option<&'static Kind> {
    keys::find(KINDS, |(names, ..)| names, key)
}

/// `-1` takes a limit away.
pub fn assign(limits: &mut Vec<Limit>, &(_, scope, resource): &Kind, given: &Assignment) -> Result {
    let items = match resource {
        TRES if ["", "-1"].contains(&given.value.as_str()) => {
            limits.retain(|limit| limit.scope() != scope || NOT_TRES.contains(&limit.resource.as_str()));
            return Ok(());
        }
        TRES => given.value.split(',').map(|item| item.split_once('=')).collect::<Option<Vec<_>>>(),
        _ => Some(vec![(resource, given.value.as_str())]),
    };
    for (name, text) in items.ok_or_else(|| given.wrong("a list like cpu=8,mem=16G,gres/gpu=2"))? {
        let resource = name.trim().to_lowercase();
        let value = match (resource.as_str(), text) {
            (_, "" | "-1") => None,
            ("wall", _) => clock::parse_time_limit(text)?.finite().map(|span| span.secs()),
            ("mem", _) => Some(text.parse::<Memory>()?.0),
            (known, _)
                if ["jobs", "submitted", "cpu", "node", "billing"].contains(&known) || known.starts_with("gres/") =>
            {
                Some(text.parse().map_err(|_| given.wrong("a whole number, or -1 for no limit"))?)
            }
            _ => return Err(given.wrong("limits on cpu, mem, node, billing or gres/NAME[:TYPE]")),
        };
        let at = limits.iter().position(|limit| limit.scope() == scope && limit.resource == resource);
        let old = at.map_or(0, |at| limits.remove(at).value);
        let value = value.map(|value| match given.operator {
            Operator::Set => value,
            Operator::Add => old.saturating_add(value),
            Operator::Remove => old.saturating_sub(value),
        });
        limits.extend(value.map(|value| Limit { scope: scope.into(), resource, value }));
    }
    limits.sort_by(|a, b| (a.scope, &a.resource).cmp(&(b.scope, &b.resource)));
    Ok(())
}

pub fn value(limits: &[Limit], scope: LimitScope, resource: &str) -> Option<u64> {
    limits.iter().find(|limit| limit.scope() == scope && limit.resource == resource).map(|limit| limit.value)
}

pub fn amounts(limits: &[Limit], scope: LimitScope) -> Vec<(&str, u64)> {
    let mine = limits.iter().filter(|limit| limit.scope() == scope && !NOT_TRES.contains(&limit.resource.as_str()));
    let mut amounts: Vec<_> = mine.map(|limit| (limit.resource.as_str(), limit.value)).collect();
    amounts.sort_unstable();
    amounts
}

/// Empty where there is no limit.
pub fn text(limits: &[Limit], scope: LimitScope, resource: &str) -> String {
    match (resource, value(limits, scope, resource)) {
        (TRES, _) => tres::write(amounts(limits, scope)),
        (_, None) => String::new(),
        ("wall", Some(seconds)) => clock::long(seconds),
        ("mem", Some(amount)) => size::mib(amount),
        (_, Some(count)) => count.to_string(),
    }
}

fn named_resources(edits: &[Edit]) -> BTreeSet<&str> {
    let limits = edits.iter().flat_map(|edit| match edit {
        Edit::PutAssociation(association) => &association.limits[..],
        Edit::PutQos(qos) => &qos.limits,
        _ => &[],
    });
    limits.filter_map(|limit| limit.resource.strip_prefix("gres/")).filter(|&name| name != "gpu").collect()
}

fn named_partitions(edits: &[Edit]) -> BTreeSet<&str> {
    let associations =
        edits.iter().filter_map(|edit| if let Edit::PutAssociation(one) = edit { Some(one) } else { None });
    associations.map(|one| one.partition.as_str()).filter(|name| !name.is_empty()).collect()
}

/// Whether there may be [`warnings`].
pub fn names_resources(edits: &[Edit]) -> bool {
    !named_resources(edits).is_empty() || !named_partitions(edits).is_empty()
}

/// Nodes that have it may yet come, so a limit on what no node has is kept. So is an association for a partition that
/// there is not.
pub fn warnings(edits: &[Edit], cluster: &pb::Cluster) -> Vec<String> {
    let names =
        |gres: &pb::GresInfo| [gres.name.to_lowercase(), format!("{}:{}", gres.name, gres.r#type).to_lowercase()];
    let offered: BTreeSet<String> = cluster.nodes.iter().flat_map(|node| &node.gres).flat_map(names).collect();
    let unknown = named_resources(edits).into_iter().filter(|&name| !offered.contains(name));
    let of_limits = unknown.map(|name| {
        let is_minimum = |edit: &Edit| {
            let Edit::PutQos(qos) = edit else { return false };
            value(&qos.limits, Minimum, &format!("gres/{name}")).is_some()
        };
        let effect = if edits.iter().any(is_minimum) {
            "no job can meet a minimum of it"
        } else {
            "a limit on it has no effect"
        };
        format!("no node has {name}, so {effect}; sinfo -o %G lists what they have")
    });
    let is_known = |name: &&str| cluster.partitions.iter().any(|partition| partition.name.eq_ignore_ascii_case(name));
    let missing = named_partitions(edits).into_iter().filter(|name| !is_known(name));
    of_limits
        .chain(missing.map(|name| format!("there is no partition {name}, so no job can use an association for it")))
        .collect()
}
