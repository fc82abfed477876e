//! What follows from the jobs, kept up to date so that no question needs a walk over all of them.
//!
//! A job is taken out before it changes and put back afterwards. The hash maps are only looked into,
//! or walked where the order has no effect.

mod dependents;
mod expiries;
mod sizes;
mod spans;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use muster_conf::Config;
use muster_model::{JobId, Span, Timestamp, Uid};
use rustc_hash::FxHashMap;

pub use self::dependents::{Awaited, Dependents, Wait};
use self::expiries::Expiries;
use self::sizes::Sizes;
use self::spans::Spans;
use super::bugs::{Bugs, Sign, compare};
use super::interner::{InternId, InternedJob};
use super::tallies::{Contribution, Scope, Tallies, Tally, qos_of};
use crate::domain::TicketKind;
use crate::domain::*;

/// An ended job stays this long after its submission at least, so that a retry of that finds it.
pub const RETRY_WINDOW: Span = Span::from_secs(120);

#[derive(Debug, Default)]
pub struct Index {
    /// The jobs that could start, by shape.
    pub queue: FxHashMap<InternId, Class>,
    /// How often a job has been put in the queue.
    pub enqueued: u64,
    /// In the order in which they are served.
    pub tickets: BTreeSet<((TicketKind, u64), JobId)>,
    /// Those that are completing, and may keep their nodes.
    pub failed_gangs: BTreeSet<JobId>,
    /// The jobs that hold nodes.
    pub active: BTreeSet<JobId>,
    pub timers: BTreeSet<(Timestamp, JobId)>,
    pub expiries: Expiries,
    pub dependents: Dependents,
    /// The jobs that have not ended, by owner, name and family.
    pub namesakes: BTreeSet<Namesake>,
    pub submissions: FxHashMap<(Uid, u64), JobId>,
    pub arrays: BTreeMap<JobId, ArrayMembers>,
    pub licenses_used: BTreeMap<Name, u32>,
    numbers: FxHashMap<Name, u64>,
    last_number: u64,
    pub(super) tallies: Tallies,
    sizes: Sizes,
    /// `None` until it has been made.
    settings: Option<Settings>,
}

type Namesake = ((Uid, Name), JobId, JobId);

/// All of the configuration that the index depends on.
#[derive(Debug, PartialEq)]
struct Settings {
    prepare_timeout: Span,
    keep_ended: Span,
    qos_of_partitions: BTreeMap<String, Name>,
}

impl Settings {
    fn of(config: &Config) -> Self {
        let qos = config.partitions.iter().filter_map(|(name, partition)| Some((name.clone(), qos_of(partition)?)));
        let jobs = &config.jobs;
        Self { prepare_timeout: jobs.prepare_timeout, keep_ended: jobs.keep_ended, qos_of_partitions: qos.collect() }
    }
}

#[derive(Debug)]
pub struct Class {
    pub shape: Arc<Shape>,
    pub jobs: BTreeSet<QueueKey>,
    // A pass reads these of every class, so they are here and not behind a pointer.
    pub first: QueueKey,
    /// Numbers that stand for its share's name and for its list of partitions.
    pub share: u64,
    pub partitions: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct QueueKey {
    pub place: i64,
    pub within_place: i32,
    /// Its lowest array index.
    pub index: u32,
    pub job: JobId,
    pub eligible: Timestamp,
}

impl QueueKey {
    pub fn of(job: &Job) -> Self {
        let index = match &job.status.member {
            Member::Waiting { indices, .. } => indices.first().unwrap_or(0),
            Member::Task { index, .. } => *index,
            Member::Alone | Member::Part { .. } => 0,
        };
        let eligible = job.status.gates.eligible.unwrap_or(job.status.submitted);
        Self { place: job.status.place, within_place: job.status.within_place, index, job: job.id, eligible }
    }
}

#[derive(Debug, Default, PartialEq)]
pub struct ArrayMembers {
    pub tasks: BTreeMap<u32, JobId>,
    pub waiting: BTreeSet<JobId>,
    pub spans: Spans,
    /// How many tasks all these records stand for.
    pub in_memory: u32,
    /// Tasks that hold nodes or are gathering them, and tasks that have not started.
    pub running: u32,
    pub pending: u32,
    /// Of those that hold nodes, those whose nodes are not ready yet.
    pub preparing: u32,
}

impl ArrayMembers {
    pub fn jobs(&self) -> impl Iterator<Item = JobId> + '_ {
        self.tasks.values().chain(&self.waiting).copied()
    }
}

impl Job {
    /// The next time at which something is due for it.
    fn next_timer(&self, config: &Config) -> Option<Timestamp> {
        let status = &self.status;
        let earlier = |a: Option<Timestamp>, b: Option<Timestamp>| a.into_iter().chain(b).min();
        let eviction = |run: &Run| run.eviction.as_ref().map(|eviction| eviction.at);
        match &status.life {
            Life::Pending => {
                let gates = &status.gates;
                let only_begin = gates.eligible.is_none() && gates.hold.is_none() && gates.dependency.is_none();
                earlier(gates.begin.filter(|_| only_begin), self.start_deadline())
            }
            // The prolog has its own limit, which does not count its wait for a turn.
            Life::Preparing(run)
                if run.awaits_prolog && run.allocations.iter().all(|own| own.stage == Stage::Prepared) =>
            {
                eviction(run)
            }
            Life::Preparing(run) => earlier(Some(run.allocated + config.jobs.prepare_timeout), eviction(run)),
            Life::Running(run) => {
                let reminder = self.reminders().next().map(|(_, at)| at);
                earlier(reminder.or(run.due()), eviction(run))
            }
            Life::Suspended(run, _) => eviction(run),
            Life::Completing(..) => None,
            Life::Ended(_, outcome) if self.recurs() => Some(outcome.at),
            Life::Ended(_, outcome) => Some((outcome.at + config.jobs.keep_ended).max(status.submitted + RETRY_WINDOW)),
        }
    }
}

impl Index {
    pub fn tally(&self, scope: &Scope) -> Tally {
        self.tallies.of_scope.get(scope).cloned().unwrap_or_default()
    }

    /// Those that have jobs, in no order.
    pub fn all_tallies(&self) -> impl Iterator<Item = (&Scope, &Tally)> {
        self.tallies.of_scope.iter()
    }

    /// What the long texts and lists of the user's jobs take, those that have ended included.
    pub fn bytes_of(&self, uid: Uid) -> usize {
        self.sizes.of(uid)
    }

    /// How many shares have a job running in the partition.
    pub fn active_shares(&self, partition: &str) -> u32 {
        self.tallies.active_shares.get(partition).copied().unwrap_or(0)
    }

    /// Whether it stays right under this configuration. Making it again takes a second for a million jobs.
    pub(super) fn holds_under(&self, config: &Config) -> bool {
        self.settings == Some(Settings::of(config))
    }

    pub(super) fn of<'a>(
        jobs: impl Iterator<Item = &'a InternedJob>,
        config: &Config,
        accounts: &Accounts,
        bugs: &mut Bugs,
    ) -> Self {
        let mut index =
            Self { settings: Some(Settings::of(config)), tallies: Tallies::new(accounts), ..Self::default() };
        for job in jobs {
            index.insert(job, config, bugs);
            index.dependents.add(job);
        }
        index
    }

    pub(super) fn insert(&mut self, job: &InternedJob, config: &Config, bugs: &mut Bugs) {
        self.count(job, config, Sign::Plus, bugs);
        self.sizes.count_interned(job, Sign::Plus, bugs);
        self.list_namesake(job, job.life().ended().is_none());
        self.tallies.change(None, Contribution::of(job), config, bugs);
    }

    pub(super) fn remove(&mut self, job: &InternedJob, config: &Config, bugs: &mut Bugs) {
        self.count(job, config, Sign::Minus, bugs);
        self.sizes.count_interned(job, Sign::Minus, bugs);
        self.list_namesake(job, false);
        self.tallies.change(Contribution::of(job), None, config, bugs);
    }

    /// The edit must keep the job's shape, labels and family.
    pub(super) fn edit(
        &mut self,
        job: &mut InternedJob,
        config: &Config,
        bugs: &mut Bugs,
        edit: impl FnOnce(&mut Status),
    ) {
        let before = Contribution::of(job);
        let had_ended = job.life().ended().is_some();
        self.count(job, config, Sign::Minus, bugs);
        edit(&mut job.job.status);
        if had_ended != job.life().ended().is_some() {
            self.list_namesake(job, had_ended);
        }
        self.count(job, config, Sign::Plus, bugs);
        self.tallies.change(before, Contribution::of(job), config, bugs);
    }

    fn list_namesake(&mut self, job: &Job, is_listed: bool) {
        let sign = if is_listed { Sign::Plus } else { Sign::Minus };
        toggle(&mut self.namesakes, (job.namesake_key(), job.family(), job.id), sign);
    }

    fn count(&mut self, job: &InternedJob, config: &Config, sign: Sign, bugs: &mut Bugs) {
        let id = job.id;
        let status = &job.status;
        match job.next_timer(config) {
            Some(at) if job.life().ended().is_some() => self.expiries.count(job.shape.owner.uid, at, id, sign),
            Some(at) => toggle(&mut self.timers, (at, id), sign),
            None => {}
        }
        if status.submit_key != 0 {
            let key = (job.shape.owner.uid, status.submit_key);
            match sign {
                Sign::Plus => self.submissions.insert(key, id),
                Sign::Minus => self.submissions.remove(&key),
            };
        }
        self.count_array_member(job, sign, bugs);
        self.sizes.count_own(job, sign, bugs);
        if job.life().ended().is_some() {
            return;
        }
        if job.life().active().is_some() {
            toggle(&mut self.active, id, sign);
            if job.as_failed_gang().is_some() {
                toggle(&mut self.failed_gangs, id, sign);
            }
            for (name, count) in &job.shape.needs.licenses {
                let used = self.licenses_used.entry(name.clone()).or_default();
                bugs.count("the licences in use", used, sign, *count);
                if *used == 0 {
                    self.licenses_used.remove(name);
                }
            }
        } else if let Some(ticket) = &status.ticket {
            toggle(&mut self.tickets, ((ticket.kind(), ticket.number), id), sign);
        } else if status.gates.eligible.is_some() && job.leader() == id {
            self.count_in_queue(job, sign);
        }
    }

    fn count_in_queue(&mut self, job: &InternedJob, sign: Sign) {
        let key = QueueKey::of(job);
        self.enqueued += u64::from(matches!(sign, Sign::Plus));
        self.drop_unused_numbers();
        let mut number = |name: Name| {
            self.last_number += 1;
            *self.numbers.entry(name).or_insert(self.last_number)
        };
        let class = self.queue.entry(job.shape_id).or_insert_with(|| Class {
            share: number(job.shape.share().clone()),
            partitions: number(job.shape.ask.partition.clone().unwrap_or_default()),
            shape: job.shape.clone(),
            jobs: BTreeSet::new(),
            first: key,
        });
        toggle(&mut class.jobs, key, sign);
        if let Some(&first) = class.jobs.first() {
            class.first = first;
        } else {
            self.queue.remove(&job.shape_id);
        }
    }

    /// Users can think up any number of shares. Each class has two numbers, so at least half of these go.
    fn drop_unused_numbers(&mut self) {
        if self.numbers.len() > 4 * self.queue.len() + 1000 {
            let used: BTreeSet<u64> = self.queue.values().flat_map(|class| [class.share, class.partitions]).collect();
            self.numbers.retain(|_, number| used.contains(number));
        }
    }

    fn count_array_member(&mut self, job: &Job, sign: Sign, bugs: &mut Bugs) {
        let Some(array) = job.array() else { return };
        let members = self.arrays.entry(array).or_default();
        match (&job.status.member, sign) {
            (&Member::Task { index, .. }, Sign::Plus) => _ = members.tasks.insert(index, job.id),
            (Member::Task { index, .. }, Sign::Minus) => _ = members.tasks.remove(index),
            (Member::Waiting { indices, .. }, _) => {
                toggle(&mut members.waiting, job.id, sign);
                members.spans.count(job.id, indices, sign);
            }
            (Member::Alone | Member::Part { .. }, _) => {}
        }
        bugs.count("an array's tasks in memory", &mut members.in_memory, sign, job.multiplicity());
        if job.life().active().is_some() || job.is_gathering() {
            bugs.count("an array's running tasks", &mut members.running, sign, 1);
        }
        if matches!(job.life(), Life::Preparing(_)) {
            bugs.count("an array's preparing tasks", &mut members.preparing, sign, 1);
        }
        if job.is_pending() {
            bugs.count("an array's pending tasks", &mut members.pending, sign, job.multiplicity());
        }
    }

    /// Compares it with an index that has just been made of the same jobs.
    pub(super) fn check(&self, fresh: &Self) -> Result<(), String> {
        compare("the dependents", &self.dependents, &fresh.dependents)?;
        compare("the expiries", &self.expiries, &fresh.expiries)?;
        compare("the namesakes", &self.namesakes, &fresh.namesakes)?;
        compare("the tickets", &self.tickets, &fresh.tickets)?;
        compare("the failed gangs", &self.failed_gangs, &fresh.failed_gangs)?;
        compare("the active jobs", &self.active, &fresh.active)?;
        compare("the timers", &self.timers, &fresh.timers)?;
        compare("the submissions", &self.submissions, &fresh.submissions)?;
        compare("the arrays' members", &self.arrays, &fresh.arrays)?;
        compare("the licences in use", &self.licenses_used, &fresh.licenses_used)?;
        compare("the tallies", &self.tallies, &fresh.tallies)?;
        compare("the sizes", &self.sizes, &fresh.sizes)?;
        compare("the number of classes", &self.queue.len(), &fresh.queue.len())?;
        for (id, expected) in &fresh.queue {
            let shape = &expected.shape;
            let number = |name: &str| self.numbers.get(name).copied();
            let partitions = shape.ask.partition.as_deref().unwrap_or_default();
            let found = self
                .queue
                .get(id)
                .map(|class| (&class.shape, &class.jobs, class.first, Some(class.share), Some(class.partitions)));
            compare(
                "a class",
                &found,
                &Some((shape, &expected.jobs, expected.first, number(shape.share()), number(partitions))),
            )?;
        }
        Ok(())
    }
}

fn toggle<T: Ord>(set: &mut BTreeSet<T>, value: T, sign: Sign) {
    match sign {
        Sign::Plus => set.insert(value),
        Sign::Minus => set.remove(&value),
    };
}
