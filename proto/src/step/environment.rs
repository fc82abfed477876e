//! The environment of a task, and which of its variables belong to a job, a step or a task.

use std::ffi::OsStr;
use std::fmt::Display;
use std::os::unix::ffi::OsStrExt;

/// What describes a job, after `SLURM_`. A `*` stands for any ending.
const OF_A_JOB: &[&str] = &[
    "JOB_*",
    "JOBID",
    "ARRAY_*",
    "HET_*",
    "NODELIST*",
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
    "OVERCOMMIT",
    "DISTRIBUTION*",
    "DIST_PLANESIZE",
];
/// What describes a step or a task, after `SLURM_`.
const OF_A_STEP: &[&str] = &[
    "STEP_*",
    "STEPID",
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
];
/// What connects a rank to its launcher.
const OF_A_RANK: &[&str] = &[
    "PMI_FD",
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
/// Advice to MPI launchers, which gives way to the user's own.
const ADVICE: &[&str] = &["OMPI_*", "PRTE_*", "HYDRA_*", "I_MPI_*"];

/// `NAME=value` entries, in the order in which they were first set.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Environment(pub Vec<Vec<u8>>);

impl Environment {
    pub fn of_this_process() -> Self {
        Self(std::env::vars_os().map(|(name, value)| [name.as_bytes(), b"=", value.as_bytes()].concat()).collect())
    }

    pub fn get(&self, name: &str) -> Option<&[u8]> {
        self.position(name.as_bytes()).map(|at| &self.0[at][name.len() + 1..])
    }

    pub fn set(&mut self, name: &str, value: impl Display) {
        self.put(format!("{name}={value}").into_bytes());
    }

    /// Sets the variable unless it has a value already.
    pub fn suggest(&mut self, name: &str, value: impl Display) {
        if self.get(name).is_none() {
            self.set(name, value);
        }
    }

    pub fn put(&mut self, entry: Vec<u8>) {
        match self.position(name_of(&entry)) {
            Some(at) => self.0[at] = entry,
            None => self.0.push(entry),
        }
    }

    pub fn unset(&mut self, name: &str) {
        self.0.retain(|entry| name_of(entry) != name.as_bytes());
    }

    /// Lays a job's variables over the user's.
    pub fn overlay(&mut self, entries: &[String]) {
        for entry in entries {
            let name = name_of(entry.as_bytes());
            match self.position(name) {
                Some(_) if matches(ADVICE, name) => {}
                Some(at) => self.0[at] = entry.clone().into_bytes(),
                None => self.0.push(entry.clone().into_bytes()),
            }
        }
    }

    /// Removes what an enclosing step has set, so that it does not pass for a new step's.
    pub fn leave_step(&mut self) {
        self.0.retain(|entry| !matches(OF_A_RANK, name_of(entry)) && !matches_slurm(OF_A_STEP, name_of(entry)));
    }

    /// Removes what an enclosing job has set, if there is one.
    pub fn leave_job(&mut self) {
        if ["SLURM_JOB_ID", "SLURM_JOBID", "SLURMD_NODENAME"].iter().any(|name| self.get(name).is_some()) {
            self.leave_step();
            self.0.retain(|entry| {
                !matches(OF_A_JOB_UNPREFIXED, name_of(entry)) && !matches_slurm(OF_A_JOB, name_of(entry))
            });
        }
    }

    pub fn pairs(&self) -> impl Iterator<Item = (&OsStr, &OsStr)> {
        self.0.iter().filter_map(|entry| {
            let name = name_of(entry);
            Some((OsStr::from_bytes(name), OsStr::from_bytes(entry.get(name.len() + 1..)?)))
        })
    }

    fn position(&self, name: &[u8]) -> Option<usize> {
        self.0.iter().position(|entry| entry.get(name.len()) == Some(&b'=') && entry.starts_with(name))
    }
}

fn name_of(entry: &[u8]) -> &[u8] {
    entry.split(|&byte| byte == b'=').next().unwrap_or(entry)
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
    use super::*;

    fn of(entries: &[&str]) -> Environment {
        Environment(entries.iter().map(|entry| entry.as_bytes().to_vec()).collect())
    }

    #[test]
    fn a_new_job_inherits_the_users_settings_and_not_the_old_jobs() {
        let kept = ["SLURM_CONF=x", "SLURM_EXPORT_ENV=ALL", "PMIX_MCA_gds=hash", "MUSTER_CONF=y"];
        let stale = ["SLURM_JOB_ID=1", "SLURM_NTASKS=4", "SLURM_ARRAY_TASK_ID=2", "SLURM_STEP_ID=0", "PMI_FD=3"];
        let mut environment = of(&[&stale[..], &kept].concat());
        environment.leave_job();
        assert_eq!(environment, of(&kept));
    }

    #[test]
    fn the_users_choice_of_launcher_stands() {
        let mut environment = of(&["HYDRA_BOOTSTRAP=ssh", "SLURM_NNODES=9"]);
        environment.overlay(&["HYDRA_BOOTSTRAP=slurm".into(), "SLURM_NNODES=2".into(), "SLURM_N=1".into()]);
        assert_eq!(environment, of(&["HYDRA_BOOTSTRAP=ssh", "SLURM_NNODES=2", "SLURM_N=1"]));
    }
}
