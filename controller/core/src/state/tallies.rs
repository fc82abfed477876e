//! How many jobs each user, account, QOS and partition has, and what they hold.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use muster_conf::Config;
use muster_model::Uid;
use rustc_hash::FxHashMap;

use super::State;
use super::bugs::{Bugs, Sign};
use crate::domain::*;

/// A set of jobs that a limit can apply to.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Scope {
    Cluster,
    User(Uid),
    /// Without the accounts below it.
    Account(Name),
    /// The accounts below it, at any depth. The root has none of this kind.
    Below(Name),
    Member(Name, Uid),
    /// An account, a user and a partition. A job that waits for several partitions counts in the first.
    PartitionMember(Name, Uid, Name),
    /// The jobs that have this QOS, and those in partitions that name it.
    Qos(Name),
    QosUser(Name, Uid),
    QosAccount(Name, Name),
    Partition(Name),
    PartitionUser(Name, Uid),
    PartitionShare(Name, Name),
    Reservation(Name),
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Tally {
    /// Jobs that have not ended, counting an array's waiting tasks as one, and singly.
    pub records: u64,
    pub submitted: u64,
    /// Jobs that hold nodes or are gathering them, and what they hold.
    pub jobs: u64,
    pub held: Totals,
    /// What the running ones count for against quotas if they run to their time limits.
    pub pledged: Totals,
}

impl Tally {
    /// Amounts wrap, so that they can be taken off again: a job that gathers nodes of unknown size may ask for any.
    pub fn plus(&self, other: &Self) -> Self {
        Self {
            records: self.records + other.records,
            submitted: self.submitted + other.submitted,
            jobs: self.jobs + other.jobs,
            held: self.held.combined(&other.held, u64::wrapping_add),
            pledged: self.pledged.combined(&other.pledged, u64::wrapping_add),
        }
    }

    /// `None` if a count would be below zero.
    pub fn minus(&self, other: &Self) -> Option<Self> {
        if self.held.cpus < other.held.cpus || self.held.nodes < other.held.nodes {
            return None;
        }
        Some(Self {
            records: self.records.checked_sub(other.records)?,
            submitted: self.submitted.checked_sub(other.submitted)?,
            jobs: self.jobs.checked_sub(other.jobs)?,
            held: self.held.combined(&other.held, u64::wrapping_sub),
            pledged: self.pledged.combined(&other.pledged, u64::wrapping_sub),
        })
    }

    pub fn of(job: &Job) -> Self {
        let gathering = job.is_gathering().then(|| job.shape.needs.least());
        let held = job.life().active().map(Run::totals).or(gathering);
        let pledged = job.life().alive().and_then(|run| Some(run.used_in(run.limit.finite()?)));
        Self {
            records: 1,
            submitted: job.multiplicity().into(),
            jobs: held.is_some().into(),
            held: held.unwrap_or_default(),
            pledged: pledged.unwrap_or_default(),
        }
    }

    /// What the job adds to the tally of this scope.
    pub fn within(job: &Job, scope: &Scope, state: &State) -> Self {
        let counts =
            |contribution: &Contribution| state.index.tallies.scopes(contribution, &state.config).contains(scope);
        Contribution::of(job).filter(counts).map(|contribution| contribution.tally).unwrap_or_default()
    }
}

/// The QOS whose limits apply to all of a partition's jobs. Names of QOS are kept in lower case.
pub fn qos_of(partition: &muster_conf::Partition) -> Option<Name> {
    partition.qos.as_ref().map(|name| name.to_lowercase().into())
}

/// What a job that has not ended adds, and to which scopes.
pub(super) struct Contribution {
    shape: Arc<Shape>,
    /// The one in which it holds nodes, or else all that it lists, with commas.
    partitions: Name,
    tally: Tally,
}

impl Contribution {
    pub fn of(job: &Job) -> Option<Self> {
        if job.life().ended().is_some() {
            return None;
        }
        let running_in = job.life().run().map(|run| &run.partition);
        let gathering_in = job.status.ticket.as_ref().filter(|_| job.is_gathering()).map(|ticket| &ticket.partition);
        let partitions = running_in.or(gathering_in).or(job.shape.ask.partition.as_ref()).cloned().unwrap_or_default();
        Some(Self { shape: job.shape.clone(), partitions, tally: Tally::of(job) })
    }

    fn own_scopes(&self, config: &Config) -> Vec<Scope> {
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
        scopes.extend(shape.ask.reservation.clone().map(Scope::Reservation));
        let add_qos = |scopes: &mut Vec<Scope>, qos: Name| {
            if !scopes.contains(&Scope::Qos(qos.clone())) {
                scopes.push(Scope::QosUser(qos.clone(), uid));
                scopes.push(Scope::QosAccount(qos.clone(), account.clone()));
                scopes.push(Scope::Qos(qos));
            }
        };
        add_qos(&mut scopes, shape.ask.qos.clone().unwrap_or_default());
        for (position, name) in items(&self.partitions).enumerate() {
            if let Some(qos) = config.partitions.get(name).and_then(qos_of) {
                add_qos(&mut scopes, qos);
            }
            let partition = if name == &*self.partitions { self.partitions.clone() } else { name.into() };
            if position == 0 && !account.is_empty() {
                scopes.push(Scope::PartitionMember(account.clone(), uid, partition.clone()));
            }
            scopes.push(Scope::PartitionUser(partition.clone(), uid));
            scopes.push(Scope::PartitionShare(partition.clone(), shape.share().clone()));
            scopes.push(Scope::Partition(partition));
        }
        scopes
    }
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct Tallies {
    pub of_scope: FxHashMap<Scope, Tally>,
    /// How many shares have a job running in each partition.
    pub active_shares: FxHashMap<Name, u32>,
    /// Of each account that is not directly below the root.
    parents: FxHashMap<Name, Name>,
}

impl Tallies {
    pub fn new(accounts: &Accounts) -> Self {
        let parent = |(name, account): (&Name, &Account)| Some((name.clone(), account.parent.clone()?));
        let parents = accounts.all_accounts().filter_map(parent).filter(|(_, parent)| &**parent != ROOT).collect();
        Self { parents, ..Self::default() }
    }

    fn scopes_above(&self, account: &str) -> impl Iterator<Item = Scope> {
        let above = std::iter::successors(self.parents.get(account), |&account| self.parents.get(account));
        // The bound matters only if a damaged store has a loop.
        above.take(self.parents.len()).cloned().map(Scope::Below)
    }

    fn scopes(&self, contribution: &Contribution, config: &Config) -> Vec<Scope> {
        let mut scopes = contribution.own_scopes(config);
        scopes.extend(self.scopes_above(contribution.shape.account()));
        scopes
    }

    /// Its jobs, and those of the accounts below it, go with it.
    pub fn move_account(&mut self, account: &Name, parent: Option<&Name>, bugs: &mut Bugs) {
        let tally = |scope: Scope| self.of_scope.get(&scope).cloned().unwrap_or_default();
        let moved = tally(Scope::Account(account.clone())).plus(&tally(Scope::Below(account.clone())));
        self.replace(self.scopes_above(account).collect(), &moved, &Tally::default(), bugs);
        match parent.filter(|parent| &***parent != ROOT) {
            Some(parent) => self.parents.insert(account.clone(), parent.clone()),
            None => self.parents.remove(account),
        };
        self.replace(self.scopes_above(account).collect(), &Tally::default(), &moved, bugs);
    }

    pub fn change(
        &mut self,
        before: Option<Contribution>,
        after: Option<Contribution>,
        config: &Config,
        bugs: &mut Bugs,
    ) {
        // Most changes leave a job in its scopes, and many leave its tally too.
        if let (Some(before), Some(after)) = (&before, &after)
            && before.shape == after.shape
            && before.partitions == after.partitions
        {
            if before.tally != after.tally {
                self.replace(self.scopes(after, config), &before.tally, &after.tally, bugs);
            }
            return;
        }
        if let Some(before) = before {
            self.replace(self.scopes(&before, config), &before.tally, &Tally::default(), bugs);
        }
        if let Some(after) = after {
            self.replace(self.scopes(&after, config), &Tally::default(), &after.tally, bugs);
        }
    }

    /// A scope without jobs has no entry.
    fn replace(&mut self, scopes: Vec<Scope>, old: &Tally, new: &Tally, bugs: &mut Bugs) {
        for scope in scopes {
            let mut entry = match self.of_scope.entry(scope) {
                Entry::Occupied(entry) => entry,
                vacant => vacant.insert_entry(Tally::default()),
            };
            let was_active = entry.get().jobs > 0;
            match entry.get().minus(old) {
                Some(rest) => *entry.get_mut() = rest.plus(new),
                None => bugs.report(format_args!("{old:?} is subtracted from {entry:?}")),
            }
            if let Scope::PartitionShare(partition, _) = entry.key()
                && was_active != (entry.get().jobs > 0)
            {
                let count = self.active_shares.entry(partition.clone()).or_default();
                bugs.count("a partition's active shares", count, if was_active { Sign::Minus } else { Sign::Plus }, 1);
                if *count == 0 {
                    self.active_shares.remove(partition);
                }
            }
            if entry.get().records == 0 {
                entry.remove();
            }
        }
    }
}
