//! A limit that a job would exceed, in Slurm's word and in plain ones.

use std::fmt;

use crate::domain::{Limit, LimitScope, Limited, Name};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Source {
    Qos(Name),
    Account(Name),
    /// An account, and the partition that the association is for.
    Member(Name, Option<Name>),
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
    /// The job breaks it even with nothing else running.
    pub fn is_permanent(&self) -> bool {
        self.asked > self.limit.value || self.limit.scope == LimitScope::Minimum
    }

    /// Slurm's word for it.
    pub fn reason(&self) -> &'static str {
        #[rustfmt::skip]
        let words = match (&self.source, self.limit.scope) {
            (Source::Partition(_), _) => ["PartitionMaxJobsPerUser", "", "", "PartitionMaxCpuPerUser", "", "", "PartitionMaxGRESPerUser", ""],
            (_, LimitScope::Minimum) => ["", "", "", "QOSMinCpuNotSatisfied", "QOSMinMemory", "QOSMinNode", "QOSMinGRES", "QOSMinBilling"],
            (Source::Qos(_), LimitScope::Group) => ["QOSGrpJobsLimit", "QOSGrpSubmitJobsLimit", "QOSGrpWallLimit", "QOSGrpCpuLimit", "QOSGrpMemLimit", "QOSGrpNodeLimit", "QOSGrpGRES", "QOSGrpBilling"],
            (Source::Qos(_), LimitScope::Job) => ["", "", "QOSMaxWallDurationPerJobLimit", "QOSMaxCpuPerJobLimit", "QOSMaxMemoryPerJob", "QOSMaxNodePerJobLimit", "QOSMaxGRESPerJob", "QOSMaxBillingPerJob"],
            (Source::Qos(_), LimitScope::User) => ["QOSMaxJobsPerUserLimit", "QOSMaxSubmitJobPerUserLimit", "", "QOSMaxCpuPerUserLimit", "QOSMaxMemoryPerUser", "QOSMaxNodePerUserLimit", "QOSMaxGRESPerUser", "QOSMaxBillingPerUser"],
            (Source::Qos(_), LimitScope::Account) => ["MaxJobsPerAccount", "MaxSubmitJobsPerAccount", "", "MaxCpuPerAccount", "MaxMemoryPerAccount", "MaxNodePerAccount", "MaxGRESPerAccount", "MaxBillingPerAccount"],
            (Source::Qos(_), LimitScope::Quota) => ["", "", "", "QOSGrpCPUMinutesLimit", "QOSGrpMemoryMinutes", "QOSGrpNodeMinutes", "QOSGrpGRESMinutes", "QOSGrpBillingMinutes"],
            (_, LimitScope::Quota) => ["", "", "", "AssocGrpCPUMinutesLimit", "AssocGrpMemMinutes", "AssocGrpNodeMinutes", "AssocGrpGRESMinutes", "AssocGrpBillingMinutes"],
            (_, LimitScope::Group | LimitScope::Account) => ["AssocGrpJobsLimit", "AssocGrpSubmitJobsLimit", "AssocGrpWallLimit", "AssocGrpCpuLimit", "AssocGrpMemLimit", "AssocGrpNodeLimit", "AssocGrpGRES", "AssocGrpBilling"],
            (_, LimitScope::Job | LimitScope::User) => ["AssocMaxJobsLimit", "AssocMaxSubmitJobLimit", "AssocMaxWallDurationPerJobLimit", "AssocMaxCpuPerJobLimit", "AssocMaxMemPerJob", "AssocMaxNodePerJobLimit", "AssocMaxGRESPerJob", "AssocMaxBillingPerJob"],
        };
        let [jobs, submitted, wall, cpus, memory, nodes, gres, billing] = words;
        match self.limit.resource {
            Limited::Jobs => jobs,
            Limited::Submitted => submitted,
            Limited::Wall => wall,
            Limited::Cpus => cpus,
            Limited::Memory => memory,
            Limited::Nodes => nodes,
            Limited::Gpus | Limited::Gres(..) => gres,
            Limited::Billing => billing,
        }
    }
}

impl fmt::Display for LimitHit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.source {
            Source::Qos(name) => write!(f, "QOS {name}")?,
            Source::Account(name) => write!(f, "account {name}")?,
            Source::Member(name, None) => write!(f, "the user's membership of account {name}")?,
            Source::Member(name, Some(partition)) => {
                write!(f, "the user's membership of account {name} in partition {partition}")?
            }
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
            Limited::Billing => "billing units",
            Limited::Gres(..) => &format!("of {}", self.limit.resource),
        };
        let scope = match self.limit.scope {
            LimitScope::Group => "in all",
            LimitScope::Job => "for each job",
            LimitScope::User => "for each user",
            LimitScope::Account => "for each account",
            LimitScope::Quota => return self.write_quota(f),
            LimitScope::Minimum => {
                return write!(
                    f,
                    " takes only jobs of at least {} {unit}; the job asks for {}",
                    self.limit.value, self.asked
                );
            }
        };
        write!(f, " allows {} {unit} {scope}; ", self.limit.value)?;
        match (self.used, self.asked) {
            (_, u64::MAX) => f.write_str("the job has no time limit"),
            (0, asked) => write!(f, "the job needs {asked}"),
            (used, asked) => write!(f, "{used} are in use and the job needs {asked}"),
        }
    }
}

impl LimitHit {
    fn write_quota(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, " has a budget of {} {} minutes; ", self.limit.value, self.limit.resource)?;
        match (self.used, self.asked) {
            (_, u64::MAX) => f.write_str("the job has no time limit"),
            (used, _) if used >= self.limit.value => f.write_str("it is used up"),
            (used, asked) => write!(f, "{used} are used or set aside for running jobs, and the job needs {asked}"),
        }
    }
}
