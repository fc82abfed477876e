//! For `muster check`: the nodes, groups and partitions that a reload would take from under jobs.

use std::collections::{BTreeMap, BTreeSet};

use muster_conf::Config;
use muster_model::hostlist;
use muster_proto::pb;
use muster_slurm::{Result, state};

use crate::rpc::Controller;
use crate::view::job::Job;
use crate::view::pages;

const JOBS_NAMED: usize = 5;

pub fn warnings(controller: &Controller, old: &Config, new: &Config) -> Result<Vec<String>> {
    let cluster = controller.cluster()?;
    let nodes = removed_nodes(&cluster, old, new);
    let partitions: Vec<&String> = old.partitions.keys().filter(|name| !new.partitions.contains_key(*name)).collect();
    if nodes.is_empty() && partitions.is_empty() {
        return Ok(Vec::new());
    }
    let filter = pb::JobFilter { states: state::to_wire(&state::ACTIVE), ..Default::default() };
    let jobs = pages::list(controller, &pb::ListJobsRequest { filter: Some(filter), ..Default::default() })?;

    let mut warnings = Vec::new();
    for name in partitions {
        let affected: Vec<&Job> = jobs.iter().filter(|job| job.partition().split(',').any(|own| own == name)).collect();
        if !affected.is_empty() {
            warnings.push(format!(
                "a reload would remove partition {name}, which has jobs ({}). Those that run go on; give those that \
                 wait another with `scontrol update JobId=ID Partition=NAME`",
                labels(&affected)
            ));
        }
    }
    for (group, (names, affected)) in jobs_by_group(&jobs, &nodes) {
        let names = hostlist::compress_sorted(names);
        let what = if new.groups.contains_key(group) {
            format!("{names} from group {group}")
        } else {
            format!("group {group}, with {names}")
        };
        warnings.push(format!(
            "a reload would remove {what}, where jobs run or have asked to ({}). Those that run go on; those that \
             wait cannot start there",
            labels(&affected)
        ));
    }
    Ok(warnings)
}

/// Each node that would leave its group and have no other, with the name of that group.
fn removed_nodes<'a>(cluster: &'a pb::Cluster, old: &Config, new: &Config) -> BTreeMap<&'a str, &'a str> {
    let was_named = groups_by_node(old);
    let is_named = groups_by_node(new);
    let has_open_group = new.groups.values().any(|group| group.open);
    let mut removed = BTreeMap::new();
    for node in &cluster.nodes {
        let has_joined = !was_named.contains_key(&node.name);
        let stays = match is_named.get(&node.name) {
            // An instance goes back to its provider before its name can move.
            Some(group) => node.instance.is_empty() || **group == node.group,
            None => has_joined && has_open_group,
        };
        if !stays {
            removed.insert(node.name.as_str(), node.group.as_str());
        }
    }
    removed
}

fn groups_by_node(config: &Config) -> BTreeMap<String, &str> {
    let mut groups = BTreeMap::new();
    for (name, group) in &config.groups {
        groups.extend(group.node_names(name).into_iter().map(|node| (node, name.as_str())));
    }
    groups
}

/// For each group, those of its `removed` nodes that jobs have or ask for, and those jobs.
fn jobs_by_group<'a>(
    jobs: &'a [Job],
    removed: &BTreeMap<&'a str, &'a str>,
) -> BTreeMap<&'a str, (BTreeSet<&'a str>, Vec<&'a Job>)> {
    let mut groups: BTreeMap<&str, (BTreeSet<&str>, Vec<&Job>)> = BTreeMap::new();
    for job in jobs {
        let list = if job.is_pending() { job.request().nodelist() } else { job.nodes() };
        for name in hostlist::expand(list).unwrap_or_default() {
            let Some((node, group)) = removed.get_key_value(name.as_str()) else { continue };
            let (nodes, affected) = groups.entry(group).or_default();
            nodes.insert(node);
            if affected.last().is_none_or(|last| last.info.id != job.info.id) {
                affected.push(job);
            }
        }
    }
    groups
}

fn labels(jobs: &[&Job]) -> String {
    let named: Vec<String> = jobs.iter().take(JOBS_NAMED).map(|job| job.label()).collect();
    match jobs.len() - named.len() {
        0 => named.join(", "),
        more => format!("{}, and {more} more", named.join(", ")),
    }
}
