//! The variables of a job.

use muster_model::{Attempt, Gid, JobId, Span, Timestamp, Uid, counts};

use super::{Variables, container, pairs};
use crate::job::{Ask, Labels, MemoryNeed};

/// They make MPI launchers start their daemons with `srun`, beside the job's other steps.
const FOR_LAUNCHERS: [(&str, &str); 6] = [
    ("OMPI_MCA_plm_slurm_args", "--external-launcher"),
    ("PRTE_MCA_plm_slurm_args", "--external-launcher"),
    ("HYDRA_LAUNCHER_EXTRA_ARGS", "--external-launcher"),
    ("I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS", "--external-launcher"),
    ("HYDRA_BOOTSTRAP", "slurm"),
    ("I_MPI_HYDRA_BOOTSTRAP", "slurm"),
];
/// How long a job with no time limit is said to run.
const YEAR: Span = Span::from_days(365);
/// Room for the variables of most jobs.
const USUAL_BYTES: usize = 1000;

/// An ordinary job that has its nodes, or one part of a heterogeneous one.
pub struct Part<'a> {
    pub id: JobId,
    pub name: &'a str,
    pub partition: &'a str,
    pub ask: &'a Ask,
    pub nodelist: String,
    /// The CPUs on each node.
    pub cpus: Vec<u32>,
    /// The tasks on each node, if the request says how many tasks there are.
    pub tasks: Option<Vec<u32>>,
}

pub struct Job<'a> {
    pub part: Part<'a>,
    /// How many parts a heterogeneous job has, and those that have nodes.
    pub het: Option<(u32, Vec<Part<'a>>)>,
    pub array: Option<ArrayTask>,
    pub labels: &'a Labels,
    pub cluster: &'a str,
    pub user: &'a str,
    pub uid: Uid,
    pub gid: Gid,
    pub attempt: Attempt,
    pub start: Timestamp,
    pub end: Option<Timestamp>,
    pub main_node_address: Option<String>,
    pub aws_batch_variables: bool,
}

#[derive(Clone, Copy)]
pub struct ArrayTask {
    pub array: JobId,
    pub index: u32,
    pub count: u32,
    pub first: u32,
    pub last: u32,
    pub step: u32,
}

impl Part<'_> {
    /// Where no number of tasks was asked for, launchers are told how many would fit.
    pub fn tasks_per_node(&self) -> String {
        match &self.tasks {
            Some(tasks) => counts::compress(tasks.iter().copied()),
            None => counts::compress(self.cpus.iter().map(|cpus| (cpus / self.ask.cpus_per_task.unwrap_or(1)).max(1))),
        }
    }

    fn variables(&self) -> Variables {
        let ask = self.ask;
        let mut variables = Variables(String::with_capacity(USUAL_BYTES));
        variables.both(["SLURM_JOB_ID", "SLURM_JOBID"], self.id);
        variables.set("SLURM_JOB_NAME", self.name);
        variables.set("SLURM_JOB_PARTITION", self.partition);
        variables.both(["SLURM_JOB_NODELIST", "SLURM_NODELIST"], &self.nodelist);
        variables.both(["SLURM_JOB_NUM_NODES", "SLURM_NNODES"], self.cpus.len());
        if let Some(tasks) = &self.tasks {
            variables.both(["SLURM_NTASKS", "SLURM_NPROCS"], tasks.iter().sum::<u32>());
        }
        variables.set("SLURM_TASKS_PER_NODE", self.tasks_per_node());
        variables.set("SLURM_JOB_CPUS_PER_NODE", counts::compress(self.cpus.iter().copied()));
        ask.set_variables(&mut variables);
        variables.if_given("SLURM_TRES_PER_TASK", ask.cpus_per_task.map(|cpus| format!("cpu={cpus}")));
        for (name, value) in ask.distribution.iter().flat_map(|distribution| distribution.variables()) {
            variables.set(name, value);
        }
        if ask.overcommit == Some(true) {
            variables.set("SLURM_OVERCOMMIT", 1);
        }
        match ask.memory {
            Some(MemoryNeed::PerNode(memory)) => variables.set("SLURM_MEM_PER_NODE", memory.0),
            Some(MemoryNeed::PerCpu(memory)) => variables.set("SLURM_MEM_PER_CPU", memory.0),
            Some(MemoryNeed::PerGpu(memory)) => variables.set("SLURM_MEM_PER_GPU", memory.0),
            Some(MemoryNeed::WholeNode) => variables.set("SLURM_MEM_PER_NODE", 0),
            None => {}
        }
        variables
    }
}

impl Job<'_> {
    /// A heterogeneous job has this part's variables under the plain names and every part's under its own.
    pub fn variables(&self) -> Variables {
        let mut variables = self.part.variables();
        variables.set("SLURM_CLUSTER_NAME", self.cluster);
        variables.set("SLURM_JOB_UID", self.uid);
        variables.set("SLURM_JOB_GID", self.gid);
        variables.set("SLURM_JOB_USER", self.user);
        variables.set("SLURM_JOB_START_TIME", self.start.secs());
        variables.set("SLURM_JOB_END_TIME", self.end.unwrap_or(self.start + YEAR).secs());
        variables.if_given("SLURM_SUBMIT_DIR", self.labels.submit_dir.as_ref());
        variables.if_given("SLURM_SUBMIT_HOST", self.labels.submit_host.as_ref());
        variables.if_given(container::IMAGE, self.labels.container_image.as_ref());
        variables.if_given(container::NAME, self.labels.container_name.as_deref().map(container::name_for_steps));
        if self.attempt.0 > 0 {
            variables.set("SLURM_RESTART_COUNT", self.attempt.0);
        }
        if let Some(task) = self.array {
            variables.set("SLURM_ARRAY_JOB_ID", task.array);
            variables.set("SLURM_ARRAY_TASK_ID", task.index);
            variables.set("SLURM_ARRAY_TASK_COUNT", task.count);
            variables.set("SLURM_ARRAY_TASK_MIN", task.first);
            variables.set("SLURM_ARRAY_TASK_MAX", task.last);
            variables.set("SLURM_ARRAY_TASK_STEP", task.step);
        }
        for (name, value) in FOR_LAUNCHERS {
            variables.set(name, value);
        }
        variables.set("MUSTER_NUM_NODES", self.part.cpus.len());
        variables.if_given("MUSTER_MAIN_NODE_ADDR", self.main_node_address.as_ref());
        if self.aws_batch_variables {
            self.set_aws_batch_variables(&mut variables);
        }
        if let Some((size, parts)) = &self.het {
            variables.set("SLURM_HET_SIZE", size);
            for (offset, part) in parts.iter().enumerate() {
                for (name, value) in pairs(&part.variables().0) {
                    variables.set(&format!("{name}_HET_GROUP_{offset}"), value);
                }
            }
        }
        variables
    }

    fn set_aws_batch_variables(&self, variables: &mut Variables) {
        match self.array {
            Some(task) => variables.set("AWS_BATCH_JOB_ID", format_args!("{}:{}", task.array, task.index)),
            None => variables.set("AWS_BATCH_JOB_ID", self.part.id),
        }
        variables.set("AWS_BATCH_JOB_ATTEMPT", self.attempt.0 + 1);
        variables.if_given("AWS_BATCH_JOB_ARRAY_INDEX", self.array.map(|task| task.index));
        variables.set("AWS_BATCH_JOB_NUM_NODES", self.part.cpus.len());
        variables.set("AWS_BATCH_JOB_MAIN_NODE_INDEX", 0);
    }
}

/// What a prolog and an epilog are told beyond the job's own variables.
pub fn for_hooks(labels: &Labels, attempt: Attempt) -> Variables {
    let mut variables = Variables::default();
    variables.set("SLURM_JOB_RESTART_COUNT", attempt.0);
    variables.if_given("SLURM_JOB_COMMENT", labels.comment.as_ref());
    variables.if_given("SLURM_JOB_WORK_DIR", labels.work_dir.as_ref());
    variables.if_given("SLURM_JOB_STDIN", labels.stdin.as_ref());
    variables.if_given("SLURM_JOB_STDOUT", labels.stdout.as_ref());
    variables.if_given("SLURM_JOB_STDERR", labels.stderr.as_ref());
    variables
}
