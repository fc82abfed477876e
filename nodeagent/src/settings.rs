//! What the controller's Configure order means for this node.

use muster_conf::{Config, Containers, Hooks};
use muster_model::{Memory, Span};
use muster_proto::pb;

use crate::hardware::Declared;
use crate::health::Checks;

/// Without the rest of the cluster's configuration, which may be large.
#[derive(Debug, Clone)]
pub struct Settings {
    pub node_timeout: Span,
    pub peer_port: u16,
    pub kill_wait: Span,
    pub hook_timeout: Span,
    pub sample_interval: Span,
    pub max_supervisor_memory: Memory,
    pub containers: Containers,
    pub hooks: Hooks,
    pub checks: Checks,
    pub declared: Declared,
}

impl Settings {
    pub fn parse(order: &pb::Configure, trial: bool) -> Result<Self, String> {
        let loaded =
            muster_conf::parse(&order.text, "the controller's muster.toml").map_err(|error| error.to_string())?;
        Ok(Self::new(loaded.config, &order.group, trial))
    }

    pub fn new(mut config: Config, group: &str, trial: bool) -> Self {
        let mut group = config.groups.swap_remove(group).unwrap_or_default();
        if trial {
            config.hooks = Hooks::default();
            config.peer_port = None;
            config.containers.cache_dir = None;
            group.mounts.clear();
            group.health_check = None;
            group.smt = muster_conf::Smt::Idle;
        }
        Self {
            node_timeout: config.node_timeout,
            peer_port: config.peer_port.unwrap_or(0),
            kill_wait: config.jobs.kill_wait,
            hook_timeout: config.jobs.prepare_timeout,
            sample_interval: config.accounting.sample_interval,
            max_supervisor_memory: config.jobs.max_supervisor_memory_per_user,
            containers: config.containers,
            hooks: config.hooks,
            checks: Checks {
                mounts: group.mounts.clone(),
                program: group.health_check.clone(),
                interval: group.health_interval,
            },
            declared: Declared { believed: trial || config.trust_declared, trial, group },
        }
    }
}
