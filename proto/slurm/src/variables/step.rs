//! The variables of a step.

use muster_proto::pb::ContainerOptions;

use super::{Environment, container};
use crate::job::{JobOptions, id};

/// One part of a step, with the nodes and tasks of all its parts.
pub struct Step<'a> {
    pub id: u32,
    pub options: &'a JobOptions,
    pub nodelist: String,
    /// The tasks on each node.
    pub tasks: Vec<u32>,
    pub cpus_per_task: Option<u32>,
    /// For a heterogeneous step, the job of its first node.
    pub het_job: Option<u32>,
    pub container: Option<&'a ContainerOptions>,
}

impl Step<'_> {
    /// Lays the step's variables over the job's.
    pub fn describe(&self, environment: &mut Environment) {
        let request = &self.options.request;
        let nodes = self.tasks.len();
        let tasks: u32 = self.tasks.iter().sum();
        let tasks_per_node = muster_model::counts::compress(self.tasks.iter().copied());
        environment.set("SLURM_STEP_ID", self.id);
        environment.set("SLURM_STEPID", self.id);
        environment.set("SLURM_STEP_NODELIST", &self.nodelist);
        environment.set("SLURM_STEP_NUM_NODES", nodes);
        environment.set("SLURM_STEP_NUM_TASKS", tasks);
        environment.set("SLURM_STEP_TASKS_PER_NODE", &tasks_per_node);
        // The tasks of a heterogeneous step see one job, so that they agree on its id and its first node.
        if let Some(job) = self.het_job {
            environment.set("SLURM_JOB_ID", job);
            environment.set("SLURM_JOBID", job);
            environment.set("SLURM_JOB_NODELIST", &self.nodelist);
            environment.set("SLURM_NODELIST", &self.nodelist);
            environment.set("SLURM_JOB_NUM_NODES", nodes);
        }
        if self.options.is_on_command_line(id::JOB_NAME) && !self.options.preserve_env {
            environment.set("SLURM_JOB_NAME", request.labels.name.as_deref().unwrap_or_default());
        }
        if !self.options.preserve_env {
            environment.set("SLURM_NNODES", nodes);
            environment.set("SLURM_NTASKS", tasks);
            environment.set("SLURM_NPROCS", tasks);
            environment.set("SLURM_TASKS_PER_NODE", &tasks_per_node);
        }
        for (name, value) in request.ask.distribution.iter().flat_map(|distribution| distribution.variables()) {
            environment.set(name, value);
        }
        if let Some(cpus) = self.cpus_per_task {
            environment.set("SLURM_CPUS_PER_TASK", cpus);
        }
        self.describe_container(environment);
    }

    fn describe_container(&self, environment: &mut Environment) {
        environment.leave_container();
        let Some(options) = self.container else { return };
        environment.unset(container::USERS_SAVE);
        environment.set(container::IMAGE, &options.image);
        environment.set(container::NAME, container::name_for_steps(&options.name));
        for (name, value) in container::for_inner_steps(options) {
            environment.set(name, value);
        }
    }
}

/// The variables through which options of `sbatch` and `salloc` reach the job's `srun`.
pub fn step_defaults(options: &JobOptions) -> impl Iterator<Item = (&'static str, &str)> {
    let as_typed = |option| options.find(option).map(|given| given.text.as_str());
    let values = [
        ("SLURM_EXPORT_ENV", options.export.as_deref()),
        ("SLURM_OPEN_MODE", options.request.labels.append.map(|append| if append { "a" } else { "t" })),
        ("SLURM_GPU_BIND", options.gpu_bind.as_deref()),
        ("SLURM_MEM_BIND", options.mem_bind.as_deref()),
        ("SLURM_THREADS_PER_CORE", as_typed(id::THREADS_PER_CORE)),
        ("SLURM_NTASKS_PER_CORE", as_typed(id::NTASKS_PER_CORE)),
        ("SLURM_JOB_DEPENDENCY", options.request.dependency.as_deref()),
    ];
    values.into_iter().filter_map(|(name, value)| Some((name, value?)))
}
