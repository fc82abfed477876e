//! Why a job waits, or why it ended: typed answers from the same code that decides.

mod words;

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use muster_model::{JobId, Memory, Span, TimeLimit, Timestamp};

use crate::domain::EndState;
use crate::domain::*;
pub use crate::sched::fit::Lack;
use crate::sched::fit::largest;
use crate::sched::gang::{Gang, Part};
use crate::sched::limits::gang_obstacle;
pub use crate::sched::locality::Closeness;
use crate::sched::order::Ranking;
pub use crate::sched::search::Unfit;
use crate::sched::search::{Reach, Search, TopologyUse, in_order};
use crate::sched::{Blocker, Holding, Promise, Schedule};
use crate::verbs::{JobState, doubt, state_of};
use crate::{Core, State};

const MAX_JOBS_NAMED: usize = 10;
const MAX_FAILURES_NAMED: usize = 20;

#[derive(Debug, Clone, PartialEq)]
pub struct Explanation {
    /// The main one first. Never empty.
    pub causes: Vec<Finding>,
    pub expected_start: Option<Timestamp>,
    /// Each alone would let it start now.
    pub alternatives: Vec<Alternative>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Finding {
    Blocked(Blocker),
    Condition(Condition, Option<JobState>),
    QuickRequeues(u32),
    FailedLaunch(Name),
    /// They have been promised nodes that it would use.
    JobsAhead(Vec<JobId>),
    /// They have been told to make room for it.
    Preempting(Vec<JobId>),
    /// How the partition's nodes stand for it at this moment.
    Nodes {
        partition: Name,
        needed: u32,
        fit: u32,
        ruled_out: u32,
        unfit: BTreeMap<Unfit, u32>,
    },
    /// Enough nodes are free, and they are too far apart.
    Scattered(Closeness),
    /// Whether the failure is the job's own is not yet settled.
    CheckingNodes,
    /// With the node's name.
    NodeFailed(Name, NodeFailure),
    Gathering(Holding),
    Provider {
        group: Name,
        error: Name,
        next_try: Option<Timestamp>,
    },
    Block {
        group: Name,
        start: Timestamp,
        reclaim: Timestamp,
    },
    /// It holds these nodes, which are silent and may still be running it.
    InDoubt(String, Doubt),
    /// It is not waiting.
    Underway(JobState, String),
    Ended(Outcome),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Alternative {
    Time(Span),
    Nodes(u32),
    Tasks(u32),
    CpusPerTask(u32),
    Memory(Memory),
}

impl Core {
    /// `None` unless the job is pending.
    pub fn blocker(&self, job: &Job) -> Option<Blocker> {
        self.schedule.blocker(&self.state, self.now, job)
    }

    /// When a pending job is expected to start.
    pub fn expected_start(&self, job: &Job) -> Option<Timestamp> {
        self.schedule.expected_start(&self.state, self.now, job)
    }

    pub fn promise(&self, job: JobId) -> Option<&Promise> {
        self.schedule.promises.get(&job)
    }

    pub fn holding(&self, job: JobId) -> Option<&Holding> {
        self.schedule.holdings.get(&job)
    }

    pub fn holdings(&self) -> impl Iterator<Item = (JobId, &Holding)> {
        self.schedule.holdings.iter().map(|(&job, holding)| (job, holding))
    }

    pub fn ranking(&self) -> Ranking<'_> {
        self.schedule.ranking(&self.state, self.now)
    }

    pub fn explain(&mut self, id: JobId) -> Option<Explanation> {
        let mut explanation = explain(&self.state, &mut self.schedule, self.now, id)?;
        let job = self.state.job(id)?;
        if job.as_failed_gang().is_some_and(|(_, outcome)| outcome.state == EndState::Failed) {
            explanation.causes.push(Finding::CheckingNodes);
        }
        explanation.causes.extend(self.failures_under(self.state.parts_of(job)));
        Some(explanation)
    }

    /// For a job that has left memory.
    pub fn explain_ended(&self, parts: &[Job]) -> Option<Explanation> {
        let mut causes = vec![Finding::Ended(parts.first()?.life().ended()?.clone())];
        causes.extend(self.failures_under(parts.iter()));
        Some(Explanation { causes, expected_start: None, alternatives: Vec::new() })
    }

    /// The last nodes that have failed under these parts of a job, in order of time.
    fn failures_under<'a>(&self, parts: impl Iterator<Item = &'a Job>) -> Vec<Finding> {
        let mut failures: Vec<&NodeFailure> = parts.flat_map(|part| &part.status.failures).collect();
        failures.sort_by_key(|failure| (failure.attempt, failure.at, failure.node));
        // Parts may share a node.
        failures.dedup_by_key(|failure| (failure.attempt, failure.node));
        let last = &failures[failures.len().saturating_sub(MAX_FAILURES_NAMED)..];
        last.iter()
            .map(|&failure| Finding::NodeFailed(self.state.node(failure.node).name().clone(), failure.clone()))
            .collect()
    }

    /// `None` unless the job, with all its parts, holds nodes that are in doubt.
    pub fn doubt_about(&self, job: &Job) -> Option<Finding> {
        doubt_about(&self.state, self.now, job)
    }

    /// The last error of a group that could serve the job, and when that is next tried.
    pub fn provider_trouble(&self, job: &Job) -> Option<(&Name, Option<Timestamp>)> {
        let serves = |group: &&Group| {
            job.shape
                .partitions()
                .filter_map(|name| self.state.partition(name))
                .any(|partition| partition.config.groups.iter().any(|name| **name == *group.record.name))
        };
        let troubled = self
            .state
            .groups()
            .iter()
            .filter(|group| group.record.shortfalls > 0 || group.record.boot_failures > 0)
            .filter(serves);
        troubled
            .filter_map(|group| Some((group.record.last_error.as_ref()?, group.passed_over(u32::MAX, self.now))))
            .min_by_key(|(_, next_try)| *next_try)
    }
}

fn explain(state: &State, schedule: &mut Schedule, now: Timestamp, id: JobId) -> Option<Explanation> {
    let job = state.job(state.job(id)?.leader())?;
    let only = |finding| Some(Explanation { causes: vec![finding], expected_start: None, alternatives: Vec::new() });
    let Some(blocker) = schedule.blocker(state, now, job) else {
        if let Some(doubt) = doubt_about(state, now, job) {
            return only(doubt);
        }
        let nodes = job.life().run().map(|run| state.hostlist(run.all_nodes()));
        return only(match job.life().outcome() {
            Some(outcome) => Finding::Ended(outcome.clone()),
            None => Finding::Underway(state_of(schedule, job), nodes.unwrap_or_default()),
        });
    };
    let mut causes = vec![Finding::Blocked(blocker.clone())];
    if let Some(failure) = &job.status.gates.failed_launch
        && job.status.attempt.0 == failure.attempt.0.saturating_add(1)
    {
        causes.push(Finding::FailedLaunch(failure.cause.clone()));
    }
    let requeues = job.status.rerun.quick_requeues;
    if matches!(blocker, Blocker::Begin(_)) && requeues > 1 {
        causes.push(Finding::QuickRequeues(requeues));
    }
    let target_state = |condition: &Condition| match condition.target {
        Target::Job(id) => state.job(id).map(|target| state_of(schedule, target)),
        _ => None,
    };
    let mut conditions: Vec<Condition> = Vec::new();
    for condition in state.parts_of(job).filter_map(Job::dependency).flat_map(Dependency::as_written) {
        if conditions.len() < MAX_JOBS_NAMED && !conditions.contains(&condition) {
            conditions.push(condition);
        }
    }
    causes.extend(conditions.iter().map(|condition| Finding::Condition(*condition, target_state(condition))));
    causes.extend(schedule.holdings.get(&job.id).cloned().map(Finding::Gathering));
    causes.extend(preempted_for(state, schedule, job.id).map(Finding::Preempting));
    let expected_start = schedule.expected_start(state, now, job);
    let mut alternatives = Vec::new();
    if matches!(
        blocker,
        Blocker::Resources
            | Blocker::Priority
            | Blocker::Unavailable
            | Blocker::Maintenance(_)
            | Blocker::Acquiring
            | Blocker::Replacing(_)
            | Blocker::PartitionTime(..)
            | Blocker::PartitionNodes { .. }
    ) {
        let partitions = job.shape.partitions().filter_map(|name| state.partition(name));
        let gangs: Vec<Gang> =
            partitions.filter_map(|partition| Gang::of(state, &mut schedule.pools, job, partition)).collect();
        for gang in &gangs {
            survey(state, schedule, now, gang, &mut causes);
        }
        if let Some(gang) = gangs.first()
            && gang.parts.len() == 1
        {
            alternatives = find_alternatives(state, schedule, now, gang);
        }
    }
    Some(Explanation { causes, expected_start, alternatives })
}

/// The jobs that are being taken off the nodes which this one is promised.
fn preempted_for(state: &State, schedule: &Schedule, id: JobId) -> Option<Vec<JobId>> {
    let promise = schedule.promises.get(&id).filter(|promise| promise.preempts)?;
    let is_preempted = |job: &&Job| {
        job.life().run().is_some_and(|run| run.eviction.is_some())
            || job.life().outcome().is_some_and(|outcome| outcome.state == EndState::Preempted)
    };
    let occupants = promise.nodes().into_iter().flat_map(|node| state.jobs_on(node));
    let jobs: BTreeSet<JobId> =
        occupants.filter_map(|id| state.job(id)).filter(is_preempted).map(Job::leader).collect();
    (!jobs.is_empty()).then(|| jobs.into_iter().take(MAX_JOBS_NAMED).collect())
}

/// The gang is first in its partition, and waits for nodes.
fn is_first(schedule: &Schedule, gang: &Gang) -> bool {
    schedule.blockers.of_job.get(&gang.leader) == Some(&Blocker::Resources)
}

fn doubt_about(state: &State, now: Timestamp, job: &Job) -> Option<Finding> {
    let held = state.parts_of(job).filter_map(|part| part.life().active()).flat_map(Run::nodes);
    let doubts: BTreeMap<NodeId, Doubt> =
        held.filter_map(|id| Some((id, doubt(state, now, state.node(id))?))).collect();
    let least = doubts.values().copied().min()?;
    Some(Finding::InDoubt(state.hostlist(doubts.into_keys()), least))
}

/// One line, for the report of a blocked queue.
pub(super) fn main_cause(state: &State, schedule: &mut Schedule, now: Timestamp, id: JobId) -> String {
    let causes = explain(state, schedule, now, id).map(|explanation| explanation.causes).unwrap_or_default();
    causes.iter().map(Finding::to_string).collect::<Vec<_>>().join("; ")
}

fn survey(state: &State, schedule: &Schedule, now: Timestamp, gang: &Gang, causes: &mut Vec<Finding>) {
    let visits = Cell::new(0);
    let during = gang.from(now);
    let search = schedule.search(state, now, &visits, Reach::Launchable);
    let mut ahead = BTreeSet::new();
    let mut groups = BTreeSet::new();
    for part in &gang.parts {
        let required = &part.shape.needs.required;
        let is_meant = |node: &&Node| {
            required.len() < part.shape.needs.min_nodes as usize
                || required.is_empty()
                || required.iter().any(|(name, _)| name == node.name())
        };
        let nodes: BTreeSet<NodeId> = part.pools.iter().flat_map(|pool| &pool.nodes).copied().collect();
        let mut fit = 0;
        let mut unfit = BTreeMap::new();
        for node in nodes.iter().map(|&id| state.node(id)).filter(is_meant) {
            match search.assess(gang, part, node, during, &[]) {
                Ok(_) => fit += 1,
                Err(why) => *unfit.entry(why).or_default() += 1,
            }
            ahead.extend(schedule.timeline.claimants(node.id, during).filter(|&job| job != gang.leader));
            groups.insert(node.record.group);
        }
        let all = state.partition(&part.partition).map_or(0, |partition| partition.nodes.len() as u32);
        let ruled_out = all.saturating_sub(fit + unfit.values().sum::<u32>());
        causes.push(Finding::Nodes {
            partition: part.partition.clone(),
            needed: part.shape.needs.min_nodes,
            fit,
            ruled_out,
            unfit,
        });
    }
    causes.extend(why_scattered(search, gang).map(Finding::Scattered));
    let is_promised_first = schedule.promises.contains_key(&gang.leader) && is_first(schedule, gang);
    if !ahead.is_empty() && !is_promised_first {
        causes.push(Finding::JobsAhead(ahead.into_iter().take(MAX_JOBS_NAMED).collect()));
    }
    for group in groups.into_iter().map(|id| state.group(id)) {
        let name = group.record.name.clone();
        let next_try = group.passed_over(u32::MAX, now);
        let is_failing = next_try.is_some() || group.record.shortfalls > 0 || group.record.boot_failures > 0;
        if let Some(error) = group.record.last_error.clone().filter(|_| is_failing) {
            causes.push(Finding::Provider { group: name.clone(), error, next_try });
        }
        causes.extend(group.block.map(|block| Finding::Block {
            group: name,
            start: block.start,
            reclaim: block.reclaim,
        }));
    }
}

/// `None` unless the topology alone keeps the gang from the nodes that it could have now.
fn why_scattered(search: Search, gang: &Gang) -> Option<Closeness> {
    let Search { state, now, .. } = search;
    let fits = |search: Search, gang: &Gang| search.at(gang, now, &in_order).is_some();
    if fits(search, gang) || !fits(Search { topology: TopologyUse::Ignored, ..search }, gang) {
        return None;
    }
    let wish = gang.parts.iter().find_map(|part| gang.switches_wanted(part, now));
    let after_its_wait = Gang { kept: gang.kept.clone(), ..Gang::new(gang.parts.clone(), Timestamp(0)) };
    if let Some((count, until)) = wish.filter(|_| fits(search, &after_its_wait)) {
        return Some(Closeness::Switches { count, until });
    }
    let in_segments = gang.parts.iter().find(|part| part.shape.needs.segments.is_some());
    Some(Closeness::of(state, &in_segments.unwrap_or(&gang.parts[0]).shape.needs))
}

fn find_alternatives(state: &State, schedule: &Schedule, now: Timestamp, gang: &Gang) -> Vec<Alternative> {
    let part = &gang.parts[0];
    let visits = Cell::new(0);
    let ask = &part.shape.ask;
    let needs = &part.shape.needs;
    let starts = |alternative: Alternative| {
        let shape = Shape::new(part.shape.owner.clone(), part.shape.kind, alternative.applied_to(ask.clone()));
        shape.is_ok_and(|shape| {
            let smaller = Gang::new(vec![Part { shape: Arc::new(shape), ..part.clone() }], now);
            gang_obstacle(state, now, &smaller, None).is_none()
                && schedule.search(state, now, &visits, Reach::Ready).at(&smaller, now, &in_order).is_some()
        })
    };
    // The most of one thing, below what was asked for, with which it would start.
    let most = |asked: u32, make: &dyn Fn(u32) -> Alternative| {
        (asked > 1 && starts(make(1))).then(|| make(largest(1, asked - 1, |amount| starts(make(amount)))))
    };
    let memory =
        if let Some(MemoryNeed::PerNode(memory)) = needs.memory { memory.0.min(u32::MAX.into()) as u32 } else { 0 };
    let is_fcfs_behind = state.config.scheduling.policy == muster_conf::Policy::Fcfs && !is_first(schedule, gang);
    let found = [
        most((gang.length.secs() / 60) as u32, &|minutes| Alternative::Time(Span::from_mins(minutes.into()))),
        most(ask.min_nodes.unwrap_or(0), &Alternative::Nodes),
        most(ask.tasks.unwrap_or(0), &Alternative::Tasks),
        most(needs.cpus_per_task, &Alternative::CpusPerTask),
        most(memory, &|mib| Alternative::Memory(Memory(mib.into()))),
    ];
    found.into_iter().flatten().filter(|_| !is_fcfs_behind).collect()
}

impl Alternative {
    pub fn applied_to(self, ask: Ask) -> Ask {
        match self {
            Self::Time(limit) => Ask { time_limit: Some(TimeLimit::Finite(limit)), time_min: None, ..ask },
            Self::Nodes(nodes) => Ask { min_nodes: Some(nodes), max_nodes: None, ..ask },
            Self::Tasks(tasks) => Ask { tasks: Some(tasks), ..ask },
            Self::CpusPerTask(cpus) => Ask { cpus_per_task: Some(cpus), ..ask },
            Self::Memory(memory) => Ask { memory: Some(MemoryNeed::PerNode(memory)), ..ask },
        }
    }
}
