//! What `scontrol` has set over the configuration gives way when the file changes the same setting: the later wins.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use muster_conf::{Config, Group as GroupConfig, Partition as PartitionConfig};

use super::{LastConfigured, SiteKey, State, differing};
use crate::domain::{GroupId, Name, NodeId, PartitionEdits};

impl LastConfigured {
    fn of(config: &Config) -> Self {
        Self {
            partitions: config.partitions.clone().into_iter().collect(),
            licenses: config.licenses.clone().into_iter().collect(),
        }
    }

    fn default_partition(&self) -> Option<&String> {
        self.partitions.iter().find(|(_, partition)| partition.default).map(|(name, _)| name)
    }
}

/// The groups and their members, from before a new configuration is laid out.
pub(crate) struct EarlierGroups {
    configs: Vec<GroupConfig>,
    of_node: Vec<GroupId>,
}

impl EarlierGroups {
    /// `None` for a node that is new.
    pub(crate) fn config_of(&self, node: NodeId) -> Option<&GroupConfig> {
        self.of_node.get(node.0 as usize).map(|group| &self.configs[group.0 as usize])
    }
}

impl State {
    pub(crate) fn groups_so_far(&self) -> EarlierGroups {
        EarlierGroups {
            configs: self.groups.iter().map(|group| group.config().clone()).collect(),
            of_node: self.nodes.iter().map(|node| node.record.group).collect(),
        }
    }

    pub(super) fn yield_nodes_to_file(&mut self, earlier: &EarlierGroups) {
        for node in &mut self.nodes {
            let record = &mut node.record;
            let Some(before) = earlier.config_of(node.id) else { continue };
            let had = (record.weight.is_some(), record.features.is_some());
            if had == (false, false) {
                continue;
            }
            record.yield_to_file(before, self.groups[record.group.0 as usize].config());
            if had != (record.weight.is_some(), record.features.is_some()) {
                self.changes.nodes.insert(node.id);
            }
        }
    }

    pub(super) fn yield_site_to_file(&mut self, earlier: &EarlierGroups) {
        let now = Arc::new(LastConfigured::of(&self.config));
        let before = self.site.last_configured.clone().unwrap_or_else(|| now.clone());
        let mut license_totals = self.site.license_totals.clone();
        license_totals.retain(|name, _| {
            let license = now.licenses.get(&**name);
            license.is_some() && license == before.licenses.get(&**name)
        });
        let mut partitions = self.site.partitions.clone();
        partitions.retain(|name, edits| {
            if before.default_partition() != now.default_partition() {
                edits.default = None;
            }
            match (before.partitions.get(&**name), now.partitions.get(&**name)) {
                (Some(before), Some(now)) => {
                    edits.created = false;
                    edits.yield_to_file(before, now);
                    self.yield_members_to_file(edits, before, now, earlier);
                    *edits != PartitionEdits::default()
                }
                (None, None) => edits.created,
                // The file has taken the partition over, or removed it.
                _ => false,
            }
        });
        restore_default_partition(&self.site.partitions, &mut partitions);
        let changed = &mut self.changes.site;
        changed.extend(differing(&self.site.license_totals, &license_totals).cloned().map(SiteKey::LicenseTotal));
        changed.extend(differing(&self.site.partitions, &partitions).cloned().map(SiteKey::Partition));
        if self.site.last_configured.as_ref() != Some(&now) {
            changed.insert(SiteKey::LastConfigured);
        }
        self.site.license_totals = license_totals;
        self.site.partitions = partitions;
        self.site.last_configured = Some(now);
    }

    /// A new list of groups replaces a `Nodes=`. Nodes that only come into or leave the same groups do so in it too.
    fn yield_members_to_file(
        &self,
        edits: &mut PartitionEdits,
        before: &PartitionConfig,
        now: &PartitionConfig,
        earlier: &EarlierGroups,
    ) {
        let Some(nodes) = edits.nodes.take() else { return };
        let mut members: BTreeSet<NodeId> = nodes.into_iter().collect();
        let lists = |partition: &PartitionConfig, group: GroupId| {
            partition.groups.iter().any(|name| **name == *self.group(group).record.name)
        };
        for node in self.nodes.iter().filter(|node| node.offer.listed) {
            let was_member = earlier.of_node.get(node.id.0 as usize).is_some_and(|&group| lists(before, group));
            let is_member = lists(now, node.record.group);
            if was_member == is_member {
                continue;
            }
            if before.groups != now.groups {
                return;
            }
            if is_member {
                members.insert(node.id);
            } else {
                members.remove(&node.id);
            }
        }
        edits.nodes = Some(members.into_iter().collect());
    }

    /// The nodes that the file gives a partition, in order of id.
    pub fn configured_members(&self, partition: &Name) -> Vec<NodeId> {
        let Some(config) = self.config.partitions.get(&**partition) else { return Vec::new() };
        let groups = self.groups.iter().filter(|group| config.groups.iter().any(|name| **name == *group.record.name));
        let mut nodes: Vec<NodeId> = groups.flat_map(|group| group.nodes.iter().copied()).collect();
        nodes.retain(|&id| self.node(id).offer.listed);
        nodes.sort_unstable();
        nodes
    }
}

/// Once the partition that `scontrol` made the default has gone, the file's own is the default again.
pub(crate) fn restore_default_partition(
    before: &BTreeMap<Name, PartitionEdits>,
    now: &mut BTreeMap<Name, PartitionEdits>,
) {
    let names_default = |all: &BTreeMap<Name, PartitionEdits>| all.values().any(|edits| edits.default == Some(true));
    if names_default(before) && !names_default(now) {
        for edits in now.values_mut() {
            edits.default = None;
        }
        now.retain(|_, edits| *edits != PartitionEdits::default());
    }
}
