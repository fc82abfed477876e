//! The variables that describe a job, in Slurm's old and new spellings. The node adds those that depend on it.

use muster_core::State;
use muster_core::domain::*;
use muster_model::{Timestamp, counts};
use muster_proto::step::variables::{Variables, pairs};

/// They make MPI launchers start their daemons with `srun`, beside the job's other steps.
const FOR_LAUNCHERS: [(&str, &str); 6] = [
    ("OMPI_MCA_plm_slurm_args", "--external-launcher"),
    ("PRTE_MCA_plm_slurm_args", "--external-launcher"),
    ("HYDRA_LAUNCHER_EXTRA_ARGS", "--external-launcher"),
    ("I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS", "--external-launcher"),
    ("HYDRA_BOOTSTRAP", "slurm"),
    ("I_MPI_HYDRA_BOOTSTRAP", "slurm"),
];
const YEAR: muster_model::Span = muster_model::Span::from_days(365);
/// Enough for most jobs.
const USUAL_BYTES: usize = 1000;

/// For a heterogeneous job, this part's under the plain names and every part's under its own.
pub fn of(state: &State, job: &Job) -> Variables {
    let Some(run) = job.life().run() else { return Variables::default() };
    let mut variables = of_part(state, job, run);
    of_whole(state, job, run, &mut variables);
    if let Member::Part { size, .. } = job.status.member {
        variables.set("SLURM_HET_SIZE", size);
        for (offset, (part, run)) in state.parts_of(job).filter_map(|part| Some((part, part.life().run()?))).enumerate()
        {
            for (name, value) in pairs(&of_part(state, part, run).0) {
                variables.set(&format!("{name}_HET_GROUP_{offset}"), value);
            }
        }
    }
    variables
}

/// What a prolog and an epilog are told beyond the job's own variables.
pub fn for_hooks(job: &Job) -> Variables {
    let mut variables = Variables::default();
    variables.set("SLURM_JOB_RESTART_COUNT", job.status.attempt.0);
    variables.if_given("SLURM_JOB_COMMENT", job.labels.comment.as_ref());
    variables.if_given("SLURM_JOB_WORK_DIR", job.labels.work_dir.as_ref());
    variables.if_given("SLURM_JOB_STDIN", job.labels.stdin.as_ref());
    variables.if_given("SLURM_JOB_STDOUT", job.labels.stdout.as_ref());
    variables.if_given("SLURM_JOB_STDERR", job.labels.stderr.as_ref());
    variables
}

/// Where no number of tasks was asked for, launchers are told how many would fit.
pub fn tasks_per_node(job: &Job, run: &Run) -> String {
    let needs = &job.shape.needs;
    let is_given = needs.tasks.is_some() || needs.tasks_per_node.is_some();
    counts::compress(
        run.shares
            .iter()
            .map(|share| if is_given { share.tasks } else { (share.cores.len() / needs.cpus_per_task).max(1) }),
    )
}

fn of_part(state: &State, job: &Job, run: &Run) -> Variables {
    let (ask, needs, mut variables) = (&job.shape.ask, &job.shape.needs, Variables(String::with_capacity(USUAL_BYTES)));
    variables.both(["SLURM_JOB_ID", "SLURM_JOBID"], job.id);
    variables.set("SLURM_JOB_NAME", job.name());
    variables.set("SLURM_JOB_PARTITION", &run.partition);
    variables.both(["SLURM_JOB_NODELIST", "SLURM_NODELIST"], state.hostlist(run.shares.iter().map(|share| share.node)));
    variables.both(["SLURM_JOB_NUM_NODES", "SLURM_NNODES"], run.shares.len());
    if needs.tasks.is_some() || needs.tasks_per_node.is_some() {
        variables.both(["SLURM_NTASKS", "SLURM_NPROCS"], run.shares.iter().map(|share| share.tasks).sum::<u32>());
    }
    variables.set("SLURM_TASKS_PER_NODE", tasks_per_node(job, run));
    variables.set("SLURM_JOB_CPUS_PER_NODE", counts::compress(run.shares.iter().map(|share| share.cores.len())));
    variables.if_given("SLURM_CPUS_PER_TASK", ask.cpus_per_task);
    variables.if_given("SLURM_TRES_PER_TASK", ask.cpus_per_task.map(|cpus| format!("cpu={cpus}")));
    variables.if_given("SLURM_NTASKS_PER_NODE", ask.tasks_per_node);
    variables.if_given("SLURM_NTASKS_PER_SOCKET", ask.tasks_per_socket);
    variables.if_given("SLURM_NTASKS_PER_GPU", ask.tasks_per_gpu);
    variables.if_given("SLURM_CPUS_PER_GPU", ask.cpus_per_gpu);
    variables.if_given("SLURM_GPUS", ask.gpus.as_ref());
    variables.if_given("SLURM_GPUS_PER_NODE", ask.gpus_per_node.as_ref());
    variables.if_given("SLURM_GPUS_PER_TASK", ask.gpus_per_task.as_ref());
    let layout = ask.distribution.as_deref().filter(|text| !text.starts_with("arbitrary"));
    let plane = layout.and_then(|text| text.strip_prefix("plane=")?.parse::<u32>().ok());
    variables.if_given("SLURM_DISTRIBUTION", plane.map(|_| "plane").or(layout));
    variables.if_given("SLURM_DIST_PLANESIZE", plane);
    variables.if_given("SLURM_OVERCOMMIT", needs.overcommit.then_some(1));
    variables.if_given("SLURM_JOB_ACCOUNT", ask.account.as_ref());
    variables.if_given("SLURM_JOB_QOS", ask.qos.as_ref());
    variables.if_given("SLURM_JOB_RESERVATION", ask.reservation.as_ref());
    variables.if_given("SLURM_JOB_LICENSES", ask.licenses.as_ref());
    variables.if_given("SLURM_JOB_CONSTRAINTS", ask.constraint.as_ref());
    match ask.memory {
        Some(MemoryNeed::PerNode(memory)) => variables.set("SLURM_MEM_PER_NODE", memory.0),
        Some(MemoryNeed::PerCpu(memory)) => variables.set("SLURM_MEM_PER_CPU", memory.0),
        Some(MemoryNeed::PerGpu(memory)) => variables.set("SLURM_MEM_PER_GPU", memory.0),
        Some(MemoryNeed::WholeNode) => variables.set("SLURM_MEM_PER_NODE", 0),
        None => {}
    }
    variables
}

fn of_whole(state: &State, job: &Job, run: &Run, variables: &mut Variables) {
    let (owner, start): (_, Timestamp) = (&job.shape.owner, run.started.unwrap_or(run.allocated));
    variables.set("SLURM_CLUSTER_NAME", &state.config.cluster);
    variables.set("SLURM_JOB_UID", owner.uid);
    variables.set("SLURM_JOB_GID", owner.gid);
    variables.set("SLURM_JOB_USER", &owner.name);
    variables.set("SLURM_JOB_START_TIME", start.secs());
    variables.set("SLURM_JOB_END_TIME", run.due().unwrap_or(start + YEAR).secs());
    variables.if_given("SLURM_SUBMIT_DIR", job.labels.submit_dir.as_ref());
    variables.if_given("SLURM_SUBMIT_HOST", job.labels.submit_host.as_ref());
    variables.if_given("SLURM_RESTART_COUNT", Some(job.status.attempt.0).filter(|&restarts| restarts > 0));
    let index = if let Member::Task { index, .. } = job.status.member { Some(index) } else { None };
    if let Some((array, index)) = job.array().and_then(|array| state.array(array)).zip(index) {
        variables.set("SLURM_ARRAY_JOB_ID", array.id);
        variables.set("SLURM_ARRAY_TASK_ID", index);
        variables.set("SLURM_ARRAY_TASK_COUNT", array.count);
        variables.set("SLURM_ARRAY_TASK_MIN", array.first);
        variables.set("SLURM_ARRAY_TASK_MAX", array.last);
        variables.set("SLURM_ARRAY_TASK_STEP", array.step);
    }
    FOR_LAUNCHERS.into_iter().for_each(|(name, value)| variables.set(name, value));
    variables.set("MUSTER_NUM_NODES", run.shares.len());
    variables.if_given("MUSTER_MAIN_NODE_ADDR", run.shares.first().map(|share| address(state, run, share.node)));
    if state.partition(&run.partition).is_some_and(|partition| partition.config.aws_batch_variables) {
        variables
            .set("AWS_BATCH_JOB_ID", index.map_or(job.id.to_string(), |index| format!("{}:{index}", job.family())));
        variables.set("AWS_BATCH_JOB_ATTEMPT", job.status.attempt.0 + 1);
        variables.if_given("AWS_BATCH_JOB_ARRAY_INDEX", index);
        variables.set("AWS_BATCH_JOB_NUM_NODES", run.shares.len());
        variables.set("AWS_BATCH_JOB_MAIN_NODE_INDEX", 0);
    }
}

/// At which the job's other nodes reach this one. A node on the controller's own host may be known by loopback alone.
pub fn address(state: &State, run: &Run, node: NodeId) -> String {
    let is_local = |node: NodeId| state.node(node).record.address.is_some_and(|address| address.is_loopback());
    match state.node(node).record.address {
        Some(_) if is_local(node) && !run.shares.iter().all(|share| is_local(share.node)) => {
            state.config.controller.clone()
        }
        Some(address) => address.to_string(),
        None => state.node(node).name().to_string(),
    }
}
