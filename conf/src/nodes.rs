//! The names of nodes, and of their switches.

use indexmap::IndexSet;
use muster_model::hostlist;
use muster_model::limits::MAX_HOSTS;

use crate::{Config, Group};

impl Group {
    pub fn has_private_tmp(&self, config: &Config) -> bool {
        self.private_tmp.unwrap_or(config.jobs.private_tmp)
    }

    /// Every name that the file gives this group. With a provider, the first `min` are always on.
    pub fn node_names(&self, group: &str) -> Vec<String> {
        let most = self.max.map_or(MAX_HOSTS, |max| MAX_HOSTS.min(max as usize));
        match (&self.nodes, self.max) {
            (Some(list), _) => hostlist::expand(list).unwrap_or_default().into_iter().take(most).collect(),
            (None, Some(_)) => (1..=most).map(|number| format!("{group}-{number}")).collect(),
            (None, None) => Vec::new(),
        }
    }

    /// How many names there are: `max`, or else the length of `nodes`.
    pub fn size(&self) -> u32 {
        self.max.unwrap_or_else(|| u32::try_from(self.node_names("").len()).unwrap_or(u32::MAX))
    }
}

impl Config {
    /// The paths of those that the file names, in its order.
    pub fn leaf_switches(&self) -> IndexSet<&str> {
        let of_groups = self.groups.values().filter_map(|group| group.topology.as_deref());
        self.topology.nodes.keys().map(String::as_str).chain(of_groups).collect()
    }

    /// The group that names this node.
    pub fn group_of(&self, node: &str) -> Option<(&str, &Group)> {
        let mut groups = self.groups.iter().map(|(name, group)| (name.as_str(), group));
        groups.find(|(name, group)| group.node_names(name).iter().any(|member| member == node))
    }
}
