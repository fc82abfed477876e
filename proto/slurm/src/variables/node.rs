//! The variables that a node's agent adds to a job's, for its tasks and for the site's prolog and epilog.

use std::path::{Path, PathBuf};

use muster_proto::client::SOCKET_VARIABLE;
use muster_proto::pb;

use super::{Variables, get, gpus, joined};

/// Commands look here unless they are told otherwise.
const USUAL_SOCKET: &str = "/run/muster/agent.sock";
/// Room for what most nodes add.
const ADDED_BYTES: usize = 300;

/// A job on one of its nodes.
pub struct OnNode<'a> {
    pub job: &'a pb::Prepare,
    pub node: &'a str,
    pub host_file: PathBuf,
    pub socket: PathBuf,
    /// Other nodes are on the same host.
    pub is_trial: bool,
}

impl OnNode<'_> {
    pub fn for_script(&self) -> Variables {
        self.added_to(&self.job.environment)
    }

    /// Without the job's own variables: srun sends those, with the step's laid over them.
    pub fn for_step(&self) -> Variables {
        self.added_to("")
    }

    /// `cards` are all of the node's.
    pub fn for_prolog(&self, cards: &[pb::StepGpu]) -> Variables {
        self.for_hook("prolog_slurmd", cards)
    }

    pub fn for_epilog(&self, cards: &[pb::StepGpu], exit: Option<pb::ExitStatus>) -> Variables {
        let mut variables = self.for_hook("epilog_slurmd", cards);
        if let Some(pb::ExitStatus { code, signal }) = exit {
            // The first is a status as `wait` gives it.
            variables.set("SLURM_JOB_EXIT_CODE", code << 8 | signal);
            variables.set("SLURM_JOB_EXIT_CODE2", format_args!("{code}:{signal}"));
        }
        variables
    }

    fn for_hook(&self, context: &str, cards: &[pb::StepGpu]) -> Variables {
        let mut variables = self.for_script();
        variables.0.push_str(&self.job.hook_environment);
        variables.set("SLURM_SCRIPT_CONTEXT", context);
        let granted = gpus::granted(cards);
        if !granted.is_empty() {
            variables.set("SLURM_JOB_GPUS", joined(&granted));
            for (name, value) in gpus::variables(cards, &granted, false) {
                variables.if_given(name, value);
            }
        }
        variables
    }

    fn added_to(&self, earlier: &str) -> Variables {
        let job = self.job;
        let mut variables = Variables(String::with_capacity(earlier.len() + ADDED_BYTES) + earlier);
        variables.set("SLURMD_NODENAME", self.node);
        variables.set("SLURM_JOB_UID", job.uid);
        variables.set("SLURM_JOB_GID", job.gid);
        variables.set("MUSTER_NODE_INDEX", job.node_index);
        variables.set("MUSTER_HOSTFILE", self.host_file.display());
        if !job.topology_address.is_empty() {
            variables.set("SLURM_TOPOLOGY_ADDR", &job.topology_address);
            variables.set("SLURM_TOPOLOGY_ADDR_PATTERN", &job.topology_pattern);
        }
        if self.socket != Path::new(USUAL_SOCKET) {
            variables.set(SOCKET_VARIABLE, self.socket.display());
        }
        if self.is_trial && (job.nodes != self.node || get(&job.environment, "SLURM_HET_SIZE").is_some()) {
            // Open MPI names its shared memory after the host, so ranks of two nodes on one host would take the same.
            variables.set("OMPI_MCA_btl", "^vader,sm");
        }
        if get(&job.environment, "AWS_BATCH_JOB_ID").is_some() {
            variables.set("AWS_BATCH_JOB_NODE_INDEX", job.node_index);
            let main = get(&job.environment, "MUSTER_MAIN_NODE_ADDR").filter(|_| job.node_index > 0);
            variables.if_given("AWS_BATCH_JOB_MAIN_NODE_PRIVATE_IPV4_ADDRESS", main);
        }
        variables
    }
}
