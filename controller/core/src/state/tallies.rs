//! How many jobs each user, account, QOS and partition has, and what they hold.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use muster_conf::Config;
use muster_model::{Memory, Uid};
use rustc_hash::FxHashMap;

use crate::domain::*;

/// A set of jobs that a limit can apply to.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Scope {
    Cluster,
    User(Uid),
    /// Without the accounts below it.
    Account(Name),
    Member(Name, Uid),
    /// The jobs that have this QOS, and those in partitions that name it.
    Qos(Name),
    QosUser(Name, Uid),
    QosAccount(Name, Name),
    Partition(Name),
    PartitionUser(Name, Uid),
    PartitionShare(Name, Name),
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Tally {
    /// Jobs that have not ended, counting an array's waiting tasks as one, and singly.
    pub records: u64,
    pub submitted: u64,
    /// Jobs that hold nodes or are gathering them, and what they hold.
    pub jobs: u64,
    pub held: Totals,
}

impl Tally {
    pub fn shifted(self, by: Self, sign: i64) -> Self {
        let shift = |value: u64, by: u64| value.wrapping_add_signed(sign.wrapping_mul(by as i64));
        let held = Totals {
            cpus: shift(self.held.cpus, by.held.cpus),
            memory: Memory(shift(self.held.memory.0, by.held.memory.0)),
            nodes: shift(self.held.nodes, by.held.nodes),
            gpus: shift(self.held.gpus, by.held.gpus),
        };
        let (records, submitted) = (shift(self.records, by.records), shift(self.submitted, by.submitted));
        Self { records, submitted, jobs: shift(self.jobs, by.jobs), held }
    }

    pub fn of(job: &Job) -> Self {
        let gathering = job.is_gathering().then(|| job.shape.needs.least());
        let held = job.life().active().map(Run::totals).or(gathering);
        Self {
            records: 1,
            submitted: job.multiplicity().into(),
            jobs: held.is_some().into(),
            held: held.unwrap_or_default(),
        }
    }

    /// What the job adds to the tally of this scope.
    pub fn within(job: &Job, scope: &Scope, config: &Config) -> Self {
        let standing = Standing::of(job).filter(|standing| standing.scopes(config).contains(scope));
        standing.map(|standing| standing.tally).unwrap_or_default()
    }
}

/// The QOS whose limits apply to all of a partition's jobs. Names of QOS are kept in lower case.
pub fn qos_of(partition: &muster_conf::Partition) -> Option<Name> {
    partition.qos.as_ref().map(|name| name.to_lowercase().into())
}

/// What a job that has not ended adds, and to which scopes.
pub(super) struct Standing {
    shape: Arc<Shape>,
    /// The one in which it holds nodes, or else all that it lists, with commas.
    partitions: Name,
    tally: Tally,
}

impl Standing {
    pub fn of(job: &Job) -> Option<Self> {
        if job.life().ended().is_some() {
            return None;
        }
        let running_in = job.life().run().map(|run| &run.partition);
        let gathering_in = job.status.ticket.as_ref().filter(|_| job.is_gathering()).map(|ticket| &ticket.partition);
        let partitions = running_in.or(gathering_in).or(job.shape.ask.partition.as_ref()).cloned().unwrap_or_default();
        Some(Self { shape: job.shape.clone(), partitions, tally: Tally::of(job) })
    }

    fn scopes(&self, config: &Config) -> Vec<Scope> {
        let shape = &self.shape;
        let uid = shape.owner.uid;
        let account = shape.ask.account.clone().unwrap_or_default();
        let mut scopes = Vec::with_capacity(16);
        scopes.extend([
            Scope::Cluster,
            Scope::User(uid),
            Scope::Member(account.clone(), uid),
            Scope::Account(account.clone()),
        ]);
        let add_qos = |scopes: &mut Vec<Scope>, qos: Name| {
            if !scopes.contains(&Scope::Qos(qos.clone())) {
                scopes.push(Scope::QosUser(qos.clone(), uid));
                scopes.push(Scope::QosAccount(qos.clone(), account.clone()));
                scopes.push(Scope::Qos(qos));
            }
        };
        add_qos(&mut scopes, shape.ask.qos.clone().unwrap_or_default());
        for name in items(&self.partitions) {
            if let Some(qos) = config.partitions.get(name).and_then(qos_of) {
                add_qos(&mut scopes, qos);
            }
            let partition = if name == &*self.partitions { self.partitions.clone() } else { name.into() };
            scopes.push(Scope::PartitionUser(partition.clone(), uid));
            scopes.push(Scope::PartitionShare(partition.clone(), shape.share().clone()));
            scopes.push(Scope::Partition(partition));
        }
        scopes
    }
}

#[derive(Debug, Default)]
pub(super) struct Tallies(pub FxHashMap<Scope, Tally>);

impl Tallies {
    pub fn change(&mut self, before: Option<Standing>, after: Option<Standing>, config: &Config) {
        match (before, after) {
            // Most changes leave a job in its scopes, and many leave its tally too.
            (Some(before), Some(after))
                if Arc::ptr_eq(&before.shape, &after.shape) && before.partitions == after.partitions =>
            {
                if before.tally != after.tally {
                    self.shift(&after, after.tally.shifted(before.tally, -1), 1, config);
                }
            }
            (before, after) => {
                before.inspect(|before| self.shift(before, before.tally, -1, config));
                after.inspect(|after| self.shift(after, after.tally, 1, config));
            }
        }
    }

    fn shift(&mut self, standing: &Standing, by: Tally, sign: i64, config: &Config) {
        for scope in standing.scopes(config) {
            match self.0.entry(scope) {
                Entry::Occupied(entry) if sign < 0 && entry.get().records == 1 => _ = entry.remove(),
                entry => {
                    let sum = entry.or_default();
                    *sum = sum.shifted(by, sign);
                }
            }
        }
    }
}
