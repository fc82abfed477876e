//! Checks of `[ssh]`.

use std::collections::HashSet;

use muster_model::hostlist;

use super::{Finding, Outcome, Scope};
use crate::{Config, Ssh};

pub(super) fn check(config: &Config, warnings: &mut Vec<Finding>) -> Outcome {
    let ssh = &config.ssh;
    let scope = Scope("ssh.".into());
    let open_nodes = ssh.open_nodes.as_deref().map(hostlist::expand).transpose();
    let open_nodes = open_nodes.map_err(|error| scope.finding("open_nodes", error.to_string()))?.unwrap_or_default();
    for group in &ssh.admin_groups {
        let is_name =
            !group.is_empty() && group.trim() == group && !group.contains(|c: char| c == ',' || c.is_control());
        let message = format!("{group:?} is not a group's name; write them like [\"sudo\", \"wheel\"]");
        scope.require(is_name, "admin_groups", message)?;
    }
    if !ssh.require_job {
        let changed = [
            ("open_nodes", ssh.open_nodes.is_some()),
            ("admin_groups", ssh.admin_groups != Ssh::default().admin_groups),
        ];
        for (key, _) in changed.into_iter().filter(|(_, is_changed)| *is_changed) {
            warnings.push(scope.finding(key, "has no effect; add require_job = true"));
        }
        return Ok(());
    }

    let nodes: HashSet<String> = config.groups.iter().flat_map(|(name, group)| group.node_names(name)).collect();
    let has_open_group = config.groups.values().any(|group| group.open);
    if let Some(unknown) = open_nodes.iter().find(|name| !has_open_group && !nodes.contains(*name)) {
        warnings.push(scope.finding("open_nodes", format!("{unknown} is in no group, so listing it has no effect")));
    }
    // Users often submit from the head node.
    let mut heads = config.controller.0.iter().filter_map(|name| name.split('.').next());
    if let Some(head) = heads.find(|head| ssh.open_nodes.is_none() && nodes.contains(*head)) {
        let message = format!(
            "also shuts users out of {head}, which is a node; if they submit there, add open_nodes = \"{head}\""
        );
        warnings.push(scope.finding("require_job", message));
    }
    Ok(())
}
