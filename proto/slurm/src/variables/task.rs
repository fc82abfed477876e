//! The variables that a supervisor adds: those that its tasks have in common, and each task's own.

use std::ffi::OsStr;
use std::net::SocketAddr;
use std::rc::Rc;

use muster_proto::pb;

use super::{Environment, entries, gpus, joined};

/// Lays the agent's variables over the user's, and then those of the step or script on this node.
pub fn describe_node(
    environment: &mut Environment,
    order: &pb::Supervise,
    host_name: &OsStr,
    node_index: u32,
    ranks: &[u32],
) {
    let is_script = order.launch.is_none();
    environment.unset("AWS_BATCH_JOB_MAIN_NODE_PRIVATE_IPV4_ADDRESS");
    environment.unset("SLURM_SHARDS_ON_NODE");
    // The agent has others for a node whose place is known.
    environment.set("SLURM_TOPOLOGY_ADDR", &order.node);
    environment.set("SLURM_TOPOLOGY_ADDR_PATTERN", "node");
    environment.overlay(entries(&order.environment));
    environment.set("SLURM_NODEID", node_index);
    environment.set("SLURM_GTIDS", joined(ranks));
    environment.set("SLURM_CPUS_ON_NODE", order.cores.len());
    environment.set("SLURM_PRIO_PROCESS", 0);
    if is_script || environment.get("HOSTNAME").is_some() {
        environment.set("HOSTNAME", host_name.display());
    }
    if let Some(srun) = order.launch.as_ref().and_then(|launch| launch.srun.parse::<SocketAddr>().ok()) {
        let address = srun.ip().to_canonical();
        environment.set("SLURM_LAUNCH_NODE_IPADDR", address);
        environment.set("SLURM_SRUN_COMM_HOST", address);
        environment.set("SLURM_SRUN_COMM_PORT", srun.port());
        environment.set("SLURM_STEP_LAUNCHER_PORT", srun.port());
    }
    let granted = gpus::granted(&order.gpus);
    if !granted.is_empty() {
        environment.set("SLURM_GPUS_ON_NODE", granted.len());
        environment.set(if is_script { "SLURM_JOB_GPUS" } else { "SLURM_STEP_GPUS" }, joined(&granted));
    }
    if is_script {
        environment.set("ENVIRONMENT", "BATCH");
    }
}

/// A task's environment, as its differences from the step's, which is held once however many tasks there are.
#[derive(Clone, Default)]
pub struct TaskEnvironment {
    shared: Rc<Environment>,
    pub own: Environment,
    unset: Vec<&'static str>,
}

impl TaskEnvironment {
    pub fn over(shared: Rc<Environment>) -> Self {
        Self { shared, ..Self::default() }
    }

    /// `index` is the task's position on the node, and `own_gpus` are positions among the node's cards. With
    /// `hides_gpus`, it has no device files of the cards that its step lacks.
    pub fn describe_task(
        &mut self,
        order: &pb::Supervise,
        rank: u32,
        index: usize,
        own_gpus: &[usize],
        hides_gpus: bool,
    ) {
        self.own.set("SLURM_PROCID", rank);
        self.own.set("SLURM_LOCALID", index);
        for (name, value) in gpus::variables(&order.gpus, own_gpus, hides_gpus || !order.cgroup.is_empty()) {
            match value {
                Some(value) => self.own.set(name, value),
                None => self.unset.push(name),
            }
        }
    }

    pub fn merged(self) -> Environment {
        let mut environment = Rc::unwrap_or_clone(self.shared);
        for name in self.unset {
            environment.unset(name);
        }
        for entry in self.own.entries() {
            environment.put(entry);
        }
        environment
    }
}
