//! What the controller's Configure order means for this node.

use muster_conf::{Config, Containers, Hooks};
use muster_model::{Memory, Span};
use muster_proto::pb;

use crate::hardware::Declared;
use crate::health::Checks;
use crate::private_folders::Wanted;
use crate::startup::{self, Startup};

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
    pub private_folders: Wanted,
    /// `None` where logins need no job.
    pub ssh: Option<Exempt>,
}

/// Who may log in without a job, besides root.
#[derive(Debug, Clone)]
pub struct Exempt {
    pub users: Vec<String>,
    pub groups: Vec<String>,
}

impl Settings {
    pub fn parse(order: &pb::Configure, startup: &Startup) -> Result<Self, String> {
        let loaded =
            muster_conf::parse(&order.text, "the controller's muster.toml").map_err(|error| error.to_string())?;
        Ok(Self::new(loaded.config, order, startup))
    }

    pub fn new(mut config: Config, order: &pb::Configure, startup: &Startup) -> Self {
        let trial = startup.trial;
        let mut group = config.groups.swap_remove(&order.group).unwrap_or_default();
        if trial {
            config.ssh.require_job = false;
            group.private_tmp = Some(false);
            config.hooks = Hooks::default();
            config.peer_port = None;
            config.containers.cache_dir = None;
            group.mounts.clear();
            group.health_check = None;
            group.smt = muster_conf::Smt::Idle;
        }
        let has_private_tmp = group.has_private_tmp(&config);
        let scratch_dir = group.scratch_dir.take().filter(|_| has_private_tmp);
        group.scratch_dir = scratch_dir.and_then(|pattern| startup::folder(&pattern, &startup.node).ok());
        Self {
            private_folders: Wanted {
                targets: if has_private_tmp { config.jobs.private_dirs } else { Vec::new() },
                scratch_dir: group.scratch_dir.clone(),
            },
            ssh: config.ssh.requires_job_on(&startup.node).then(|| Exempt {
                users: [config.admins, order.administrators.clone()].concat(),
                groups: config.ssh.admin_groups,
            }),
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
