//! Past use of the cluster, which fades with time.

use std::f64::consts::LN_2;

use muster_model::{Span, Timestamp};

use super::State;
use crate::domain::{Job, Membership, Name, ROOT, Run, Shape, Totals};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Consumer {
    Share(Name),
    /// An account, which may be empty, and a user.
    Member(Name, Name),
    /// An account, a user, and a partition for which they have an association.
    PartitionMember(Name, Name, Name),
    Qos(Name),
    /// Only for quotas. It keeps what was spent below it, whatever has since been moved or deleted.
    Account(Name),
}

impl Consumer {
    pub fn member(shape: &Shape) -> Self {
        Self::member_in(shape, None)
    }

    /// Under the association that names this partition, or none.
    pub fn member_in(shape: &Shape, partition: Option<Name>) -> Self {
        let account = shape.ask.account.clone().unwrap_or_default();
        Membership { account, user: shape.owner.name.clone(), partition }.into()
    }

    pub fn membership(&self) -> Option<Membership> {
        match self.clone() {
            Self::Member(account, user) => Some(Membership { account, user, partition: None }),
            Self::PartitionMember(account, user, partition) => {
                Some(Membership { account, user, partition: Some(partition) })
            }
            Self::Share(_) | Self::Qos(_) | Self::Account(_) => None,
        }
    }

    pub fn of(shape: &Shape, run: &Run) -> impl Iterator<Item = Self> + use<> {
        let member = Self::member_in(shape, run.charge.as_ref().and_then(|charge| charge.member_partition.clone()));
        let partition_qos = run.charge.as_ref().and_then(|charge| charge.partition_qos.clone());
        let qos = shape.ask.qos.clone().into_iter().chain(partition_qos).map(Self::Qos);
        [Self::Share(shape.share().clone()), member].into_iter().chain(qos)
    }
}

impl From<Membership> for Consumer {
    fn from(Membership { account, user, partition }: Membership) -> Self {
        match partition {
            Some(partition) => Self::PartitionMember(account, user, partition),
            None => Self::Member(account, user),
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Consumption {
    /// Whole core-milliseconds as charged, so that they come back from the store exactly, as of `at`.
    pub used: u64,
    /// What its runs that have stopped count for against quotas, as of `at`.
    pub spent: Totals,
    /// What ran before this does not count in `spent`.
    pub reset_at: Option<Timestamp>,
    pub at: Timestamp,
    /// The CPUs in use since `at`, and what their runs are charged.
    pub cpus: u64,
    pub millicores: u64,
    /// How long its last jobs ran, newest first.
    pub recent_runs: Vec<Span>,
    /// When the record was found to count for nothing, if it has not been used since.
    pub obsolete_since: Option<Timestamp>,
}

impl Consumption {
    const RUNS_REMEMBERED: usize = 3;

    /// What the running jobs are charged as.
    pub fn cores(&self) -> f64 {
        self.millicores as f64 / 1000.0
    }

    /// The part that has gone since `at`. A half-life of zero means that nothing fades.
    fn faded(&self, now: Timestamp, half_life: Span) -> f64 {
        if half_life == Span::ZERO {
            0.0
        } else {
            -(-LN_2 * (now - self.at).secs_f64() / half_life.secs_f64()).exp_m1()
        }
    }

    /// Running jobs included.
    pub fn core_seconds(&self, now: Timestamp, half_life: Span) -> f64 {
        let faded = self.faded(now, half_life);
        let seconds =
            if half_life == Span::ZERO { (now - self.at).secs_f64() } else { half_life.secs_f64() / LN_2 * faded };
        self.used as f64 / 1000.0 * (1.0 - faded) + self.cores() * seconds
    }

    /// Before what is in use changes.
    pub(super) fn advance(&mut self, now: Timestamp, half_life: Span) {
        self.used = (self.core_seconds(now, half_life) * 1000.0).round() as u64;
        self.spent = self.spent.times(1.0 - self.faded(now, half_life));
        self.at = self.at.max(now);
        self.obsolete_since = None;
    }

    pub(super) fn follow_leap(&mut self, from: Timestamp, to: Timestamp, half_life: Span) {
        self.advance(from, half_life);
        self.reset_at = self.reset_at.map(|reset| Timestamp(to.0.saturating_sub_unsigned((from - reset).0)));
        self.at = to;
    }

    pub(super) fn remember_run(&mut self, length: Span) {
        self.recent_runs.insert(0, length);
        self.recent_runs.truncate(Self::RUNS_REMEMBERED);
    }
}

impl State {
    pub fn half_life_of(&self, consumer: &Consumer) -> Span {
        match consumer {
            Consumer::Qos(name) if self.site.accounts.qos(name).is_some_and(|qos| qos.no_decay) => Span::ZERO,
            _ => self.config.scheduling.half_life,
        }
    }

    /// The partition of the association under which a job of this shape would run in this one.
    pub(crate) fn member_partition(&self, shape: &Shape, partition: &str) -> Option<Name> {
        self.site.accounts.member_in(shape.account(), &shape.owner.name, partition)?.0.clone()
    }

    pub fn spent_by(&self, consumer: &Consumer, now: Timestamp) -> Totals {
        let left = |used: &Consumption| used.spent.times(1.0 - used.faded(now, self.half_life_of(consumer)));
        self.consumption.get(consumer).map(left).unwrap_or_default()
    }

    /// It and those above it. A name that is no account's is under the root.
    pub fn accounts_from(&self, account: &str) -> impl Iterator<Item = Consumer> + use<'_> {
        let accounts = &self.site.accounts;
        let known = if accounts.account(account).is_some() { account } else { ROOT };
        accounts.lineage(known).map(|(name, _)| Consumer::Account(name.clone()))
    }

    /// What the job's run has used until this time, for each consumer whose quotas count it.
    pub fn spending_of(&self, job: &Job, now: Timestamp) -> Vec<(Consumer, Totals)> {
        let Some(run) = job.life().alive() else { return Vec::new() };
        let elapsed = job.life().elapsed(now);
        let whole = run.used_in(elapsed);
        let spent = |consumer: Consumer| match self.consumption.get(&consumer).and_then(|used| used.reset_at) {
            Some(reset) if now - reset < elapsed => (consumer, run.used_in(now - reset)),
            _ => (consumer, whole.clone()),
        };
        let own = Consumer::of(&job.shape, run).filter(|consumer| !matches!(consumer, Consumer::Share(_)));
        own.chain(self.accounts_from(job.shape.ask.account.as_deref().unwrap_or_default())).map(spent).collect()
    }

    /// An account, those below it, and their members that have a record. The root has all members.
    pub fn consumers_below(&self, account: &Name) -> Vec<Consumer> {
        let members_from = |account: &Name| {
            self.consumption.range(Consumer::Member(account.clone(), Name::default())..).map(|(key, _)| key)
        };
        let mut consumers = Vec::new();
        let mut accounts = vec![account];
        while let Some(account) = accounts.pop() {
            let is_its = |consumer: &&Consumer| matches!(consumer, Consumer::Member(own, _) if own == account);
            consumers.push(Consumer::Account(account.clone()));
            consumers.extend(members_from(account).take_while(is_its).cloned());
            let by_partition =
                self.consumption.range(Consumer::PartitionMember(account.clone(), Name::default(), Name::default())..);
            let is_its =
                |consumer: &&Consumer| matches!(consumer, Consumer::PartitionMember(own, ..) if own == account);
            consumers.extend(by_partition.map(|(key, _)| key).take_while(is_its).cloned());
            accounts.extend(self.site.accounts.children_of(account));
        }
        if &**account == ROOT {
            let has_no_account = |consumer: &&Consumer| matches!(consumer, Consumer::Member(own, _) if self.site.accounts.account(own).is_none());
            consumers.extend(members_from(&Name::default()).filter(has_no_account).cloned());
        }
        consumers
    }
}
