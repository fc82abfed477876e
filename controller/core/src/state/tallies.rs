//! How many jobs each user, account, QOS and partition has, and what they hold.

use std::collections::hash_map::Entry;
use std::sync::Arc;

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
    Qos(Name),
    QosUser(Name, Uid),
    QosAccount(Name, Name),
    Partition(Name),
    PartitionUser(Name, Uid),
    PartitionAccount(Name, Name),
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
}

/// What a job that has not ended adds, and to which scopes.
pub(super) struct Standing {
    shape: Arc<Shape>,
    partition: Name,
    tally: Tally,
}

impl Standing {
    pub fn of(job: &Job) -> Option<Self> {
        job.life().ended().is_none().then(|| {
            let partition = job.life().run().map(|run| &run.partition).or(job.shape.ask.partition.as_ref());
            Self { shape: job.shape.clone(), partition: partition.cloned().unwrap_or_default(), tally: Tally::of(job) }
        })
    }

    fn scopes(&self) -> [Scope; 11] {
        let (shape, partition) = (&self.shape, &self.partition);
        let (uid, account) = (shape.owner.uid, shape.ask.account.clone().unwrap_or_default());
        let qos = shape.ask.qos.clone().unwrap_or_default();
        [
            Scope::Cluster,
            Scope::User(uid),
            Scope::Member(account.clone(), uid),
            Scope::QosUser(qos.clone(), uid),
            Scope::QosAccount(qos.clone(), account.clone()),
            Scope::PartitionUser(partition.clone(), uid),
            Scope::PartitionAccount(partition.clone(), account.clone()),
            Scope::PartitionShare(partition.clone(), shape.share().clone()),
            Scope::Account(account),
            Scope::Qos(qos),
            Scope::Partition(partition.clone()),
        ]
    }
}

#[derive(Debug, Default)]
pub(super) struct Tallies(pub FxHashMap<Scope, Tally>);

impl Tallies {
    pub fn change(&mut self, before: Option<Standing>, after: Option<Standing>) {
        match (before, after) {
            // Most changes leave a job in its scopes, and many leave its tally too.
            (Some(before), Some(after))
                if Arc::ptr_eq(&before.shape, &after.shape) && before.partition == after.partition =>
            {
                if before.tally != after.tally {
                    self.shift(&after, after.tally.shifted(before.tally, -1), 1);
                }
            }
            (before, after) => {
                before.inspect(|before| self.shift(before, before.tally, -1));
                after.inspect(|after| self.shift(after, after.tally, 1));
            }
        }
    }

    fn shift(&mut self, standing: &Standing, by: Tally, sign: i64) {
        for scope in standing.scopes() {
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
