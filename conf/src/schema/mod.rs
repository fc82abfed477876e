//! The keys of `muster.toml` and their defaults.

mod billing;
mod bounds;
mod containers;
mod controllers;
mod ec2;
mod group;
mod partition;
mod policy;
mod rest;
mod rules;
mod ssh;
mod topology;

use std::path::PathBuf;

pub use billing::{Billed, Billing, BillingWeights};
pub use bounds::Bounds;
pub use containers::Containers;
pub use controllers::{Controllers, FIRST_CONTROLLER};
pub use ec2::*;
pub use group::*;
use indexmap::IndexMap;
use muster_model::{Memory, Span, TimeLimit};
pub use muster_slurm::job::{Acquire, Template};
pub use partition::*;
pub use policy::*;
pub use rest::Rest;
pub use rules::*;
use serde::{Deserialize, Serialize};
pub use ssh::Ssh;
pub use topology::{Topology, TopologyKind};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub cluster: String,
    pub controller: Controllers,
    /// Controllers that vote and keep a copy of the store, but never schedule.
    pub never_lead: Vec<String>,
    pub port: u16,
    /// The address at which the controller listens; by default, all of its host's.
    pub listen: Option<std::net::IpAddr>,
    /// By default `muster.key`, beside this file.
    pub key_file: Option<PathBuf>,
    /// The controller's store.
    pub state_dir: PathBuf,
    /// Each node's record of its jobs. `%n` is the node's name.
    pub spool_dir: PathBuf,
    /// Local sockets. `%n` is the node's name.
    pub run_dir: PathBuf,
    /// Users who may do all that root may.
    pub admins: Vec<String>,
    /// Believe declared cores, memory and GPUs, whatever a node really has.
    pub trust_declared: bool,
    /// How long a node may be silent before it counts as down.
    pub node_timeout: Span,
    /// How long a launched node may be idle before it is released.
    pub idle_timeout: TimeLimit,
    /// The first and last port at which `srun` listens; by default, any.
    pub srun_ports: Option<(u16, u16)>,
    /// The port at which agents answer each other; by default, any.
    pub peer_port: Option<u16>,
    pub jobs: Jobs,
    pub hooks: Hooks,
    pub scheduling: Scheduling,
    pub accounting: Accounting,
    pub containers: Containers,
    pub ssh: Ssh,
    pub web: Option<Web>,
    pub rest: Option<Rest>,
    pub topology: Topology,
    pub groups: IndexMap<String, Group>,
    pub partitions: IndexMap<String, Partition>,
    /// Counted resources outside the nodes.
    pub licenses: IndexMap<String, License>,
    pub shares: IndexMap<String, Share>,
    pub templates: IndexMap<String, Template>,
    /// In the order in which they are applied.
    pub rules: IndexMap<String, Rule>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            cluster: "muster".into(),
            controller: "localhost".into(),
            never_lead: Vec::new(),
            port: 6827,
            listen: None,
            key_file: None,
            state_dir: "/var/lib/muster".into(),
            spool_dir: "/var/spool/muster".into(),
            run_dir: "/run/muster".into(),
            admins: Vec::new(),
            trust_declared: false,
            node_timeout: Span::from_secs(120),
            idle_timeout: TimeLimit::Finite(Span::from_secs(600)),
            srun_ports: None,
            peer_port: None,
            jobs: Jobs::default(),
            hooks: Hooks::default(),
            scheduling: Scheduling::default(),
            accounting: Accounting::default(),
            containers: Containers::default(),
            ssh: Ssh::default(),
            web: None,
            rest: None,
            topology: Topology::default(),
            groups: IndexMap::new(),
            partitions: IndexMap::new(),
            licenses: IndexMap::new(),
            shares: IndexMap::new(),
            templates: IndexMap::new(),
            rules: IndexMap::new(),
        }
    }
}

impl Config {
    /// The cluster's settings from this one, and from `own` those that each controller takes from its own file.
    pub fn with_host_keys_of(self, own: &Self) -> Self {
        Self {
            port: own.port,
            listen: own.listen,
            key_file: own.key_file.clone(),
            state_dir: own.state_dir.clone(),
            run_dir: own.run_dir.clone(),
            web: own.web.clone(),
            rest: own.rest.clone(),
            ..self
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Jobs {
    pub first_id: u32,
    /// One above the highest array index.
    pub max_array_size: u32,
    /// The most jobs that may be queued or running. An array's waiting tasks count as one.
    pub max_count: u32,
    /// The same, for one user.
    pub max_count_per_user: u32,
    /// What the texts and lists of one user's jobs may take of the controller's memory.
    pub max_queue_memory_per_user: Memory,
    /// What the supervisors of one user's steps may take of a node's memory, together.
    pub max_supervisor_memory_per_user: Memory,
    /// How long an ended job stays known to `squeue` and `scontrol`.
    pub keep_ended: Span,
    /// The time from SIGTERM to SIGKILL.
    pub kill_wait: Span,
    /// How long a node may take to prepare a job, its prolog included.
    pub prepare_timeout: Span,
    /// How long `hooks.submit` may take over one command.
    pub submit_hook_timeout: Span,
    /// Without it, memory is neither counted nor enforced.
    pub schedule_memory: bool,
    /// With neither default, a job that names no memory gets its cores' share of the node.
    pub default_memory_per_cpu: Option<Memory>,
    pub default_memory_per_node: Option<Memory>,
    /// Whether a batch job may be requeued unless it says otherwise.
    pub requeue: bool,
    /// A script that exits with one of these runs again; with one of the second, once it has been released.
    pub requeue_exit_codes: Vec<u8>,
    pub requeue_hold_exit_codes: Vec<u8>,
    /// Cancel jobs whose dependency can never be met.
    pub kill_invalid_dependents: bool,
    /// Refuse a job that exceeds its partition's limits, instead of leaving it pending.
    pub enforce_partition_limits: bool,
    /// What `srun` offers without `--mpi`: "auto", "none", "pmi2" or "pmix".
    pub default_mpi: Mpi,
    /// `salloc` without a command opens its shell on the job's first node.
    pub interactive_step: bool,
    pub scrontab: Scrontab,
    /// Each job has empty folders of its own in place of `private_dirs`.
    pub private_tmp: bool,
    pub private_dirs: Vec<PathBuf>,
}

impl Default for Jobs {
    fn default() -> Self {
        Self {
            first_id: 1,
            max_array_size: 1_000_001,
            max_count: 2_000_000,
            max_count_per_user: 1_000_000,
            max_queue_memory_per_user: Memory(1024),
            max_supervisor_memory_per_user: Memory(1024),
            keep_ended: Span::from_secs(300),
            kill_wait: Span::from_secs(30),
            prepare_timeout: Span::from_secs(300),
            submit_hook_timeout: Span::from_secs(10),
            schedule_memory: true,
            default_memory_per_cpu: None,
            default_memory_per_node: None,
            requeue: true,
            requeue_exit_codes: Vec::new(),
            requeue_hold_exit_codes: Vec::new(),
            kill_invalid_dependents: false,
            enforce_partition_limits: false,
            default_mpi: Mpi::Auto,
            interactive_step: false,
            scrontab: Scrontab::Off,
            private_tmp: false,
            private_dirs: vec!["/tmp".into(), "/dev/shm".into()],
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mpi {
    Auto,
    None,
    Pmi2,
    Pmix,
}

/// Whether users may have recurring jobs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Scrontab {
    Off,
    On,
    /// `scancel` spares them unless it is given `--cron`.
    Protected,
}

/// The site's programs.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Hooks {
    /// Run as root on each of a job's nodes, before and after it.
    pub prolog: Option<PathBuf>,
    pub epilog: Option<PathBuf>,
    /// Run as the user, before and after each task.
    pub task_prolog: Option<PathBuf>,
    pub task_epilog: Option<PathBuf>,
    /// On the controller, as `PROGRAM -s SUBJECT ADDRESS`.
    pub mail: Option<PathBuf>,
    /// On the controller, with events on its standard input, one line of JSON each.
    pub events: Option<PathBuf>,
    /// On the controller, with a job's request on its standard input. It may change the request, or refuse it.
    pub submit: Option<PathBuf>,
    /// On the controller, before and after each attempt of a job.
    pub controller_prolog: Option<PathBuf>,
    pub controller_epilog: Option<PathBuf>,
    /// Run as root on a node for `scontrol reboot`: a program, and any arguments after spaces.
    pub reboot: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Accounting {
    /// Only users who belong to an account may submit, and only to their own accounts.
    pub require_account: bool,
    /// Jobs start while a tenth is left of their `GrpTRESMins`, and are stopped when it is used up.
    pub stop_jobs_over_budget: bool,
    /// How often GPUs are sampled, and memory where there are no cgroups.
    pub sample_interval: Span,
    /// How long ended jobs stay in the store.
    pub keep_history: TimeLimit,
    /// Jobs that leave the store are first written here, one line of JSON each.
    pub archive_dir: Option<PathBuf>,
}

impl Default for Accounting {
    fn default() -> Self {
        Self {
            require_account: false,
            stop_jobs_over_budget: false,
            sample_interval: Span::from_secs(5),
            keep_history: TimeLimit::Unlimited,
            archive_dir: None,
        }
    }
}

/// The status page and `/metrics`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Web {
    pub listen: std::net::SocketAddr,
    /// The names to which it answers beside the host's own, such as a reverse proxy's.
    pub hosts: Vec<String>,
}

impl Default for Web {
    fn default() -> Self {
        Self { listen: ([127, 0, 0, 1], 6828).into(), hosts: Vec::new() }
    }
}
