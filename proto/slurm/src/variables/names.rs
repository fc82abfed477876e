//! Which variables belong to a job or to a step, and so must not pass to another that is started from within it.

/// What describes a job, after `SLURM_`. A `*` stands for any ending.
const OF_A_JOB: &[&str] = &[
    "JOB_*",
    "JOBID*",
    "ARRAY_*",
    "HET_*",
    "NODE*",
    "NNODES*",
    "NTASKS*",
    "NPROCS*",
    "TASKS_PER_NODE*",
    "CPUS_*",
    "MEM_PER_*",
    "GPUS*",
    "TRES_*",
    "SUBMIT_*",
    "RESTART_COUNT",
    "CLUSTER_NAME*",
    "OVERCOMMIT*",
    "DISTRIBUTION*",
    "DIST_*",
    "CONTAINER_*",
];
/// What describes a step or a task, after `SLURM_`.
const OF_A_STEP: &[&str] = &[
    "STEP*",
    "PROCID",
    "LOCALID",
    "NODEID",
    "GTIDS",
    "TASK_PID",
    "LAUNCH_NODE_IPADDR",
    "SRUN_COMM_*",
    "PTY_*",
    "CPU_BIND_*",
    "MEM_BIND_*",
    "GPUS_ON_NODE",
    "SHARDS_ON_NODE",
];
/// What connects a rank to its launcher.
const OF_A_RANK: &[&str] = &[
    "PMI_FD",
    "PMI_PORT",
    "PMI_ID",
    "PMI_RANK",
    "PMI_SIZE",
    "PMI_JOBID",
    "PMIX_NAMESPACE",
    "PMIX_RANK",
    "PMIX_SERVER_*",
    "PMIX_SECURITY_MODE",
    "PMIX_GDS_MODULE",
    "PMIX_BFROP_BUFFER_TYPE",
    "PMIX_HOSTNAME",
    "PMIX_SYSTEM_TMPDIR",
    "PMIX_VERSION",
];
const OF_A_JOB_UNPREFIXED: &[&str] = &[
    "SLURMD_NODENAME",
    "MUSTER_MAIN_NODE_ADDR",
    "MUSTER_NODE_INDEX",
    "MUSTER_NUM_NODES",
    "MUSTER_HOSTFILE",
    "AWS_BATCH_JOB_*",
    "CUDA_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
];
/// The options that place a job's tasks, after `SLURM_`.
const BINDINGS: &[&str] = &["CPU_BIND", "MEM_BIND", "GPU_BIND"];
/// Advice to MPI launchers, which gives way to the user's own.
const ADVICE: &[&str] = &["OMPI_*", "PRTE_*", "HYDRA_*", "I_MPI_*"];

/// A job's variables include its steps'.
pub fn is_of_job(name: &[u8]) -> bool {
    is_of_step(name) || matches(OF_A_JOB_UNPREFIXED, name) || matches_slurm(OF_A_JOB, name)
}

pub(super) fn is_of_step(name: &[u8]) -> bool {
    matches(OF_A_RANK, name) || matches_slurm(OF_A_STEP, name)
}

pub(super) fn is_of_container(name: &[u8]) -> bool {
    matches_slurm(&["CONTAINER_*"], name)
}

pub(super) fn is_binding(name: &[u8]) -> bool {
    matches_slurm(BINDINGS, name)
}

pub(super) fn is_advice(name: &[u8]) -> bool {
    matches(ADVICE, name)
}

fn matches(patterns: &[&str], name: &[u8]) -> bool {
    patterns.iter().any(|pattern| match pattern.strip_suffix('*') {
        Some(start) => name.starts_with(start.as_bytes()),
        None => name == pattern.as_bytes(),
    })
}

fn matches_slurm(patterns: &[&str], name: &[u8]) -> bool {
    name.strip_prefix(b"SLURM_").is_some_and(|rest| matches(patterns, rest))
}

#[cfg(test)]
mod tests {
    use muster_model::{Attempt, Gid, JobId, Memory, Timestamp, Uid};

    use super::*;
    use crate::job::{Ask, Labels, MemoryNeed};
    use crate::variables::{ArrayTask, Job, Part, pairs};

    #[test]
    fn each_variable_that_a_job_is_given_belongs_to_it() {
        let ask = Ask {
            account: Some("a".into()),
            cpus_per_task: Some(1),
            tasks_per_node: Some(1),
            gpus: Some("1".into()),
            memory: Some(MemoryNeed::PerCpu(Memory(1))),
            overcommit: Some(true),
            distribution: Some("plane=2".into()),
            ..Ask::default()
        };
        let nodelist = || "n1".into();
        let part = || Part {
            id: JobId(1),
            name: "j",
            partition: "p",
            ask: &ask,
            nodelist: nodelist(),
            cpus: vec![1],
            tasks: Some(vec![1]),
        };
        let job = Job {
            part: part(),
            het: Some((1, vec![part()])),
            array: Some(ArrayTask { array: JobId(1), index: 0, count: 1, first: 0, last: 0, step: 1 }),
            labels: &Labels { submit_dir: Some("/".into()), container_image: Some("i".into()), ..Labels::default() },
            cluster: "c",
            user: "u",
            uid: Uid(1),
            gid: Gid(1),
            attempt: Attempt(1),
            start: Timestamp(0),
            end: None,
            main_node_address: Some("::1".into()),
            aws_batch_variables: true,
        };
        for (name, _) in pairs(&job.variables().0) {
            assert!(is_of_job(name.as_bytes()) || is_advice(name.as_bytes()), "{name}");
        }
    }
}
