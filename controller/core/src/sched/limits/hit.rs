//! A limit that a job would exceed, in Slurm's word and in plain ones.

use std::fmt;

use crate::domain::{Limit, LimitScope, Limited, Name};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Source {
    Qos(Name),
    Account(Name),
    Member(Name),
    Partition(Name),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LimitHit {
    pub source: Source,
    pub limit: Limit,
    pub used: u64,
    pub asked: u64,
}

impl LimitHit {
    /// The job exceeds it even with nothing else running.
    pub fn is_permanent(&self) -> bool {
        self.asked > self.limit.value
    }

    /// Slurm's word for it.
    pub fn reason(&self) -> &'static str {
        // In the order of `Limited`: jobs, submitted, wall, CPUs, memory, nodes, GPUs.
        #[rustfmt::skip]
        let words = match (&self.source, self.limit.scope) {
            (Source::Partition(_), _) => ["PartitionMaxJobsPerUser", "", "", "PartitionMaxCpuPerUser", "", "", "PartitionMaxGRESPerUser"],
            (Source::Qos(_), LimitScope::Group) => ["QOSGrpJobsLimit", "QOSGrpSubmitJobsLimit", "QOSGrpWallLimit", "QOSGrpCpuLimit", "QOSGrpMemLimit", "QOSGrpNodeLimit", "QOSGrpGRES"],
            (Source::Qos(_), LimitScope::Job) => ["", "", "QOSMaxWallDurationPerJobLimit", "QOSMaxCpuPerJobLimit", "QOSMaxMemoryPerJob", "QOSMaxNodePerJobLimit", "QOSMaxGRESPerJob"],
            (Source::Qos(_), LimitScope::User) => ["QOSMaxJobsPerUserLimit", "QOSMaxSubmitJobPerUserLimit", "", "QOSMaxCpuPerUserLimit", "QOSMaxMemoryPerUser", "QOSMaxNodePerUserLimit", "QOSMaxGRESPerUser"],
            (Source::Qos(_), LimitScope::Account) => ["MaxJobsPerAccount", "MaxSubmitJobsPerAccount", "", "MaxCpuPerAccount", "MaxMemoryPerAccount", "MaxNodePerAccount", "MaxGRESPerAccount"],
            (_, LimitScope::Group | LimitScope::Account) => ["AssocGrpJobsLimit", "AssocGrpSubmitJobsLimit", "AssocGrpWallLimit", "AssocGrpCpuLimit", "AssocGrpMemLimit", "AssocGrpNodeLimit", "AssocGrpGRES"],
            (_, LimitScope::Job | LimitScope::User) => ["AssocMaxJobsLimit", "AssocMaxSubmitJobLimit", "AssocMaxWallDurationPerJobLimit", "AssocMaxCpuPerJobLimit", "AssocMaxMemPerJob", "AssocMaxNodePerJobLimit", "AssocMaxGRESPerJob"],
        };
        words[self.limit.resource as usize]
    }
}

impl fmt::Display for LimitHit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.source {
            Source::Qos(name) => write!(f, "QOS {name}")?,
            Source::Account(name) => write!(f, "account {name}")?,
            Source::Member(name) => write!(f, "the user's membership of account {name}")?,
            Source::Partition(name) => write!(f, "partition {name}")?,
        }
        let unit = match self.limit.resource {
            Limited::Jobs => "running jobs",
            Limited::Submitted => "submitted jobs",
            Limited::Wall => "seconds",
            Limited::Cpus => "CPUs",
            Limited::Memory => "MiB",
            Limited::Nodes => "nodes",
            Limited::Gpus => "GPUs",
        };
        let scope = match self.limit.scope {
            LimitScope::Group => "in all",
            LimitScope::Job => "for each job",
            LimitScope::User => "for each user",
            LimitScope::Account => "for each account",
        };
        write!(f, " allows {} {unit} {scope}; ", self.limit.value)?;
        match (self.used, self.asked) {
            (_, u64::MAX) => f.write_str("the job has no time limit"),
            (0, asked) => write!(f, "the job needs {asked}"),
            (used, asked) => write!(f, "{used} are in use and the job needs {asked}"),
        }
    }
}
