//! `[ssh]`: who may log in to the nodes.

use muster_model::hostlist;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Ssh {
    /// A user needs a job on the node, and their session becomes part of it.
    pub require_job: bool,
    /// A host list of the nodes that are left as they are.
    pub open_nodes: Option<String>,
    /// Unix groups whose members log in as the cluster's administrators do.
    pub admin_groups: Vec<String>,
}

impl Default for Ssh {
    fn default() -> Self {
        Self { require_job: false, open_nodes: None, admin_groups: vec!["sudo".into(), "wheel".into()] }
    }
}

impl Ssh {
    pub fn requires_job_on(&self, node: &str) -> bool {
        let mut open_nodes = self.open_nodes.iter().flat_map(|list| hostlist::expand(list).unwrap_or_default());
        self.require_job && open_nodes.all(|open| open != node)
    }
}
