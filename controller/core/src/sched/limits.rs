//! Whether a job may run, whatever is free: its partition, its QOS and its accounts.

use std::fmt;

use muster_conf::PartitionState;
use muster_model::{TimeLimit, Timestamp};

use super::Blocker;
use crate::State;
use crate::domain::{Limit, LimitScope, Limited, Name, Partition, Qos, Shape, Totals};
use crate::state::{Scope, Tally};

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

/// What a job would add to each tally.
#[derive(Debug, Clone, Copy)]
pub struct Demand {
    pub totals: Totals,
    /// Jobs being submitted; 0 when the question is whether one may start.
    pub submitting: u64,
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

/// The partition's own bounds on time and nodes.
pub fn partition_bounds(shape: &Shape, partition: &Partition) -> Option<Blocker> {
    let (config, name, needs) = (&partition.config, &partition.name, &shape.needs);
    if shape.least_time() > config.max_time {
        return Some(Blocker::PartitionTime(name.clone(), config.max_time));
    }
    let max = config.max_nodes.unwrap_or(u32::MAX).min(partition.nodes.len() as u32);
    (needs.min_nodes > max || needs.min_nodes < config.min_nodes).then(|| Blocker::PartitionNodes {
        partition: name.clone(),
        min: config.min_nodes,
        max,
    })
}

/// Why a job of this shape may not take these totals in this partition now.
pub fn obstacle(
    state: &State,
    shape: &Shape,
    partition: &Partition,
    totals: Totals,
    now: Timestamp,
) -> Option<Blocker> {
    if matches!(partition.config.state, PartitionState::Down | PartitionState::Inactive) {
        return Some(Blocker::PartitionClosed(partition.name.clone(), partition.config.state));
    }
    let reservation = shape
        .ask
        .reservation
        .as_ref()
        .filter(|name| !state.site.reservations.get(*name).is_some_and(|found| found.is_active(now)));
    partition_bounds(shape, partition)
        .or_else(|| reservation.cloned().map(Blocker::Reservation))
        .or_else(|| {
            first_hit(state, shape, partition, Demand { totals, submitting: 0 }, |_| true)
                .map(|hit| Blocker::Limit(Box::new(hit)))
        })
        .or_else(|| share_reserve(state, shape, partition, totals))
}

fn share_reserve(state: &State, shape: &Shape, partition: &Partition, totals: Totals) -> Option<Blocker> {
    let percent = partition.config.reserve_percent;
    if percent == 0 {
        return None;
    }
    let in_partition = |scope: &Scope| matches!(scope, Scope::PartitionShare(name, share) if *name == partition.name && share != shape.share());
    let active = 1 + state.index.count_running(in_partition);
    let reserved = partition.cpus as f64 * (f64::from(percent) / 100.0).powi(active as i32);
    let allowed_cpus = partition.cpus.saturating_sub(reserved.ceil() as u64);
    let used = state.index.tally(&Scope::Partition(partition.name.clone())).held.cpus;
    (used + totals.cpus > allowed_cpus).then_some(Blocker::ShareReserve { allowed_cpus })
}

/// The first limit that the demand would exceed, among those that `matter`.
pub fn first_hit(
    state: &State,
    shape: &Shape,
    partition: &Partition,
    demand: Demand,
    matter: impl Fn(&LimitHit) -> bool,
) -> Option<LimitHit> {
    let (accounts, uid, index) = (&state.site.accounts, shape.owner.uid, &state.index);
    let account = || shape.ask.account.clone().unwrap_or_default();
    let check = |source: &dyn Fn() -> Source, limit: &Limit, tally: &dyn Fn() -> Tally| {
        let tally = if limit.scope == LimitScope::Job { Tally::default() } else { tally() };
        let (used, asked) = measure(limit.resource, tally, demand, shape.least_time());
        (asked > 0 && used.saturating_add(asked) > limit.value)
            .then(|| LimitHit { source: source(), limit: *limit, used, asked })
            .filter(&matter)
    };
    let of_qos = |qos: &Qos, of_partition: bool| {
        qos.limits.iter().find_map(|limit| {
            let scope = || match (limit.scope, of_partition) {
                (LimitScope::User, false) => Scope::QosUser(qos.name.clone(), uid),
                (LimitScope::Account, false) => Scope::QosAccount(qos.name.clone(), account()),
                (_, false) => Scope::Qos(qos.name.clone()),
                (LimitScope::User, true) => Scope::PartitionUser(partition.name.clone(), uid),
                (LimitScope::Account, true) => Scope::PartitionAccount(partition.name.clone(), account()),
                (_, true) => Scope::Partition(partition.name.clone()),
            };
            check(&|| Source::Qos(qos.name.clone()), limit, &|| index.tally(&scope()))
        })
    };
    let of_partition = || {
        let config = &partition.config;
        let keys = [
            (Limited::Jobs, config.max_jobs_per_user),
            (Limited::Cpus, config.max_cpus_per_user),
            (Limited::Gpus, config.max_gpus_per_user),
        ];
        keys.into_iter().find_map(|(resource, value)| {
            let limit = Limit { scope: LimitScope::User, resource, value: value?.into() };
            check(&|| Source::Partition(partition.name.clone()), &limit, &|| {
                index.tally(&Scope::PartitionUser(partition.name.clone(), uid))
            })
        })
    };
    let of_member = || {
        let member = accounts.member(shape.account(), &shape.owner.name).map_or(&[][..], |member| &member.limits);
        let own_group = member.iter().filter(|limit| limit.scope == LimitScope::Group);
        own_group.chain(inherited(state, shape)).find_map(|limit| {
            check(&|| Source::Member(account()), limit, &|| index.tally(&Scope::Member(account(), uid)))
        })
    };
    let of_accounts = || {
        accounts.lineage(shape.account()).find_map(|(name, level)| {
            let below =
                || accounts.accounts.keys().filter(|other| accounts.lineage(other).any(|(above, _)| above == name));
            let tally = || {
                below().fold(Tally::default(), |sum, other| sum.shifted(index.tally(&Scope::Account(other.clone())), 1))
            };
            let mut limits = level.own.limits.iter().filter(|limit| limit.scope == LimitScope::Group);
            limits.find_map(|limit| check(&|| Source::Account(name.clone()), limit, &tally))
        })
    };
    (partition.config.qos.as_deref().and_then(|name| of_qos(accounts.qos(name)?, true)))
        .or_else(|| of_qos(accounts.qos(shape.qos())?, false))
        .or_else(of_partition)
        .or_else(of_member)
        .or_else(of_accounts)
}

/// The limits on each job and each user, from the nearest association that sets them.
pub fn inherited<'a>(state: &'a State, shape: &'a Shape) -> Vec<&'a Limit> {
    let mut nearest: Vec<&Limit> = Vec::new();
    for limit in state.site.accounts.inheritance(shape.account(), &shape.owner.name).flat_map(|level| &level.limits) {
        if limit.scope != LimitScope::Group
            && !nearest.iter().any(|near| (near.scope, near.resource) == (limit.scope, limit.resource))
        {
            nearest.push(limit);
        }
    }
    nearest
}

fn measure(resource: Limited, tally: Tally, Demand { totals, submitting }: Demand, time: TimeLimit) -> (u64, u64) {
    match resource {
        Limited::Jobs => (tally.jobs, 1),
        Limited::Submitted => (tally.submitted, submitting),
        Limited::Wall => (0, time.finite().map_or(u64::MAX, |span| span.secs())),
        Limited::Cpus => (tally.held.cpus, totals.cpus),
        Limited::Memory => (tally.held.memory.0, totals.memory.0),
        Limited::Nodes => (tally.held.nodes, totals.nodes),
        Limited::Gpus => (tally.held.gpus, totals.gpus),
    }
}
