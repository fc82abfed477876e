//! One pass over the queue.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::ops::Bound;
use std::sync::Arc;

use muster_conf::Policy;
use muster_model::{JobId, Span, Timestamp};
use rustc_hash::FxHashMap;

use super::fit::{Placement, totals_of};
use super::order::Rank;
use super::pools::Pool;
use super::search::{Gang, Reach, Search, in_order};
use super::timeline::Interval;
use super::{Blocker, Head, Promise, limits};
use crate::domain::{EndState, Job, Name, Node, NodeId, Outcome, Shape};
use crate::state::{Index, QueueKey};
use crate::{Core, Notice};

// These bound the time for which a pass holds up requests.
const MAX_STARTS: u32 = 500;
const MAX_JOBS_TRIED: u32 = 5000;
/// Past this many node visits only each partition's first blocked job is promised a start; past twice as
/// many the pass ends.
const MAX_VISITS: u64 = 150_000;
/// While jobs come and go quickly on a full cluster, reasons and estimates are renewed only this often.
const THOROUGH_INTERVAL: Span = Span(200);

/// The next job of one shape, in one of its partitions.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    rank: Rank,
    key: QueueKey,
    partition: usize,
    class: usize,
}

#[derive(Default, Clone)]
pub(super) struct Lane {
    promised: u32,
    /// A job is waiting for nodes here, so those after it are backfilling.
    pub(super) blocked: bool,
    pub(super) head: Option<JobId>,
}

#[derive(Default)]
pub(super) struct Pass {
    queue: BinaryHeap<Reverse<Entry>>,
    pub(super) lanes: Vec<Lane>,
    /// Promises of the last pass whose jobs have not come up yet.
    kept: BTreeMap<JobId, Promise>,
    backfilling: bool,
    pub(super) visits: Cell<u64>,
    /// For each pool by address, the nodes that had a free CPU when it was first looked at, and their free CPUs.
    /// The pools are held so that the addresses stay theirs.
    vacancies: RefCell<FxHashMap<usize, (Arc<[Pool]>, Vec<NodeId>, u64)>>,
    starts: u32,
    tried: u32,
}

/// What became of a job, and so of the others of its shape.
enum Verdict {
    /// The same record may stand for more jobs.
    Gone,
    /// The next one may fare differently.
    Waits(Blocker),
    AllWait(Blocker),
}

fn free_cpus(node: &Node) -> u32 {
    if node.is_ready() { node.offer.capacity.cpus.saturating_sub(node.used.cpus) } else { 0 }
}

impl Core {
    pub fn needs_pass(&self) -> bool {
        self.watch.roll_call.is_none()
            && (self.plan.stale || self.plan.expires.is_some_and(|expires| expires <= self.now))
    }

    /// Starts what can start and plans for the rest, if anything has changed.
    pub fn schedule(&mut self) {
        if !self.needs_pass() {
            return;
        }
        self.plan.expires = None;
        self.plan.timeline.clear();
        self.plan.fair_shares.refresh(&self.state, self.now);
        let mut pass = Pass { lanes: vec![Lane::default(); self.state.partitions.len()], ..Pass::default() };
        let earlier = (std::mem::take(&mut self.plan.blockers), std::mem::take(&mut self.plan.class_blockers));
        self.serve_tickets(&mut pass);
        self.keep_promises(&mut pass);

        let hurried = self.plan.last_thorough.filter(|&at| self.now - at < THOROUGH_INTERVAL);
        let hurried = hurried.filter(|_| self.state.config.scheduling.preempt == muster_conf::Preempt::Off);
        let finished = self.walk_queue(&mut pass, hurried.is_some());
        self.plan.stale = false;
        match hurried {
            Some(at) if !finished => {
                self.plan.expire_at(at + THOROUGH_INTERVAL);
                self.plan.promises.append(&mut pass.kept);
                self.keep_verdicts(earlier);
            }
            _ => {
                self.plan.last_thorough =
                    Some(self.now).filter(|_| !self.plan.blockers.is_empty() || !self.plan.class_blockers.is_empty());
                self.watch_heads(&pass);
                // What was held for a job that no longer needs it may let another start.
                self.plan.stale |=
                    finished && !pass.kept.is_empty() && self.state.config.scheduling.policy == Policy::Deep;
            }
        }
        self.plan.stale |= pass.starts > 0 && pass.is_spent();
        self.expire_with_windows();
    }

    fn keep_verdicts(&mut self, (jobs, classes): (BTreeMap<JobId, Blocker>, FxHashMap<usize, (Arc<Shape>, Blocker)>)) {
        for (job, blocker) in
            jobs.into_iter().filter(|(job, _)| self.state.job(*job).is_some_and(|job| job.is_pending()))
        {
            self.plan.blockers.entry(job).or_insert(blocker);
        }
        let newer = std::mem::replace(&mut self.plan.class_blockers, classes);
        self.plan.class_blockers.extend(newer);
    }

    /// Under `deep`, the promises of the last pass stand until their jobs come up, and are then only improved. When one
    /// is overdue, because a job is slow to clear away, they all move by that much and so still fit together.
    fn keep_promises(&mut self, pass: &mut Pass) {
        let mut kept = std::mem::take(&mut self.plan.promises);
        let is_queued = |job: &Job| job.is_pending() && job.status.ticket.is_none() && self.gate(job).is_none();
        kept.retain(|&id, _| self.state.job(id).is_some_and(is_queued));
        let delay = kept.values().map(|promise| (self.now + Span(1)) - promise.start).max().unwrap_or_default();
        for (&id, promise) in kept.iter_mut().filter(|_| self.state.config.scheduling.policy == Policy::Deep) {
            (promise.start, promise.end) = (promise.start + delay, promise.end + delay);
            self.plan.timeline.claim(
                &self.state,
                id,
                &promise.gang,
                Interval { start: promise.start, end: promise.end },
            );
        }
        pass.kept = kept;
    }

    /// False if it stopped before the end of the queue.
    fn walk_queue(&mut self, pass: &mut Pass, hurried: bool) -> bool {
        let is_full = |core: &Self| {
            core.state.nodes().iter().all(|node| free_cpus(node) == 0 && (!node.offer.elastic || node.is_ready()))
        };
        if hurried && is_full(self) {
            return self.state.index.queue.is_empty();
        }
        self.fill_queue(pass);
        while let Some(Reverse(entry)) = pass.queue.pop() {
            if pass.is_spent() {
                return false;
            }
            // Its job may have started in another partition, or its share may have been served since.
            let Some(fresh) = self.entry(pass, entry.class, entry.partition, Bound::Included(entry.key)) else {
                continue;
            };
            if fresh > entry {
                pass.queue.push(Reverse(fresh));
                continue;
            }
            pass.tried += 1;
            let shape = self.state.index.queue[&entry.class].shape.clone();
            let next = match self.consider(pass, fresh.key.job, entry.partition) {
                Verdict::Gone if hurried && is_full(self) => return self.state.index.queue.is_empty(),
                Verdict::Gone => Bound::Included(entry.key),
                Verdict::Waits(blocker) => {
                    self.plan.blockers.entry(fresh.key.job).or_insert(blocker);
                    Bound::Excluded(fresh.key)
                }
                Verdict::AllWait(blocker) => {
                    let known = self.plan.class_blockers.entry(entry.class).or_insert((shape, blocker.clone()));
                    // With several partitions, the one in which it is merely waiting its turn says most.
                    if blocker == Blocker::Priority {
                        known.1 = blocker;
                    }
                    Bound::Unbounded
                }
            };
            if next != Bound::Unbounded {
                pass.queue.extend(self.entry(pass, entry.class, entry.partition, next).map(Reverse));
            }
            if !pass.backfilling && pass.lanes[entry.partition].blocked {
                self.begin_backfill(pass);
            }
        }
        true
    }

    fn fill_queue(&mut self, pass: &mut Pass) {
        let (ranking, partitions) = (self.ranking(), &self.state.partitions);
        let mut entries = Vec::with_capacity(self.state.index.queue.len());
        let mut homeless = Vec::new();
        for (&class, members) in &self.state.index.queue {
            let (before, Some(&key)) = (entries.len(), members.jobs.first()) else { continue };
            for partition in
                members.shape.partitions().filter_map(|name| partitions.iter().position(|other| &*other.name == name))
            {
                let rank = ranking.rank(&members.shape, &partitions[partition], key, false);
                entries.push(Reverse(Entry { rank, key, partition, class }));
            }
            if entries.len() == before {
                homeless.push((class, (members.shape.clone(), Blocker::PartitionGone)));
            }
        }
        self.plan.class_blockers.extend(homeless);
        pass.queue = entries.into();
    }

    fn entry(&self, pass: &Pass, class: usize, partition: usize, from: Bound<QueueKey>) -> Option<Entry> {
        let members = self.state.index.queue.get(&class)?;
        let key = *members.jobs.range((from, Bound::Unbounded)).next()?;
        let rank = self.ranking().rank(&members.shape, &self.state.partitions[partition], key, pass.backfilling);
        Some(Entry { rank, key, partition, class })
    }

    /// Some policies try the jobs behind a blocked one in another order.
    fn begin_backfill(&self, pass: &mut Pass) {
        pass.backfilling = true;
        if matches!(self.state.config.scheduling.policy, Policy::EasySjbf | Policy::Responsive) {
            let entries = std::mem::take(&mut pass.queue).into_iter();
            let ranked =
                |Reverse(old): Reverse<Entry>| self.entry(pass, old.class, old.partition, Bound::Included(old.key));
            pass.queue = entries.filter_map(ranked).map(Reverse).collect();
        }
    }

    pub(crate) fn search<'a>(&'a self, visits: &'a Cell<u64>, reach: Reach) -> Search<'a> {
        Search { state: &self.state, timeline: &self.plan.timeline, now: self.now, reach, without: &[], visits }
    }

    fn consider(&mut self, pass: &mut Pass, id: JobId, lane: usize) -> Verdict {
        let (Some(job), partition) = (self.state.job(id), &self.state.partitions[lane]) else {
            return Verdict::Waits(Blocker::Unseen);
        };
        if let Some(gate) = self.gate(job) {
            return Verdict::Waits(gate);
        }
        let Some(gang) = Gang::of(&self.state, &mut self.plan.pools, job, partition) else {
            return Verdict::Waits(Blocker::Priority);
        };
        let all_wait = if gang.parts.len() == 1 { Verdict::AllWait } else { Verdict::Waits };
        if let Some(blocker) = self.obstacle(&gang, None) {
            // A limit that only running jobs make it exceed does not block the queue.
            if !matches!(&blocker, Blocker::Limit(hit) if !hit.is_permanent())
                && !matches!(blocker, Blocker::Reservation(_))
            {
                pass.lanes[lane].head.get_or_insert(id);
            }
            return all_wait(blocker);
        }
        let scheduling = &self.state.config.scheduling;
        let is_deep = scheduling.policy == Policy::Deep;
        let depth = if is_deep { scheduling.promises } else { 1 };
        if scheduling.policy == Policy::Fcfs && pass.lanes[lane].blocked {
            return all_wait(Blocker::Priority);
        }
        let may_promise = pass.lanes[lane].promised < depth;
        let hint = pass.kept.remove(&id).map(|promise| promise.start);
        if may_promise && hint.is_none() && is_deep {
            self.outrank_promises(pass, &gang, lane);
        }

        if let Some(placements) = self.place_now(pass, &gang) {
            if let Some(blocker) = self.obstacle(&gang, Some(&placements)) {
                return all_wait(blocker);
            }
            pass.starts += 1;
            self.start(&gang, placements);
            return Verdict::Gone;
        }
        let lacking = self.search(&pass.visits, Reach::Ready).lacking_license(&gang, gang.from(self.now));
        if lacking.is_none() && self.begin_gathering(pass, &gang, lane) {
            return Verdict::Gone;
        }
        pass.lanes[lane].head.get_or_insert(id);
        let is_first = !pass.lanes[lane].blocked;
        let blocker = match lacking {
            Some((name, wanted, free)) => Blocker::Licenses { name, wanted, free },
            None if is_first => Blocker::Resources,
            None => Blocker::Priority,
        };
        let preempting = self.preempt_for(pass, &gang);
        let affordable = pass.lanes[lane].promised == 0 || hint.is_some() || pass.visits.get() < MAX_VISITS;
        if self.plan.promises.contains_key(&id) {
            return Verdict::Waits(blocker);
        } else if !(may_promise && affordable || preempting) {
            self.plan.timeline.unclaim(id);
            return all_wait(blocker);
        }
        let found = self.search(&pass.visits, Reach::Launchable).earliest(&gang, self.now, hint, &in_order);
        let Some((start, placements)) = found else {
            self.plan.timeline.unclaim(id);
            let hopeful =
                matches!(blocker, Blocker::Licenses { .. }) || gang.is_elastic() && self.is_any_group_resting();
            return all_wait(if hopeful { blocker } else { Blocker::Unavailable });
        };
        self.plan.timeline.claim(&self.state, id, &placements, gang.from(start));
        self.plan.promises.insert(id, Promise { start, end: start + gang.length, gang: placements });
        pass.lanes[lane].promised += 1;
        pass.lanes[lane].blocked |= blocker == Blocker::Resources;
        Verdict::Waits(blocker)
    }

    fn is_any_group_resting(&self) -> bool {
        self.state.groups().iter().any(|group| group.passed_over(u32::MAX, self.now).is_some())
    }

    /// Before a placement is known, by the least that the job needs.
    pub(crate) fn obstacle(&self, gang: &Gang, placements: Option<&[Placement]>) -> Option<Blocker> {
        gang.parts.iter().enumerate().find_map(|(at, part)| {
            let Some(partition) = self.state.partition(&part.partition) else { return Some(Blocker::PartitionGone) };
            let totals = placements.map_or_else(
                || part.shape.needs.least(),
                |placements| totals_of(&self.state, &placements[at].portions),
            );
            let most = partition.config.max_nodes.filter(|&most| totals.nodes > most.into());
            let too_wide = most.map(|max| Blocker::PartitionNodes {
                partition: partition.name.clone(),
                min: partition.config.min_nodes,
                max,
            });
            limits::obstacle(&self.state, &part.shape, partition, totals, self.now).or(too_wide)
        })
    }

    /// A job that has come ahead of promised ones is not bound by theirs.
    fn outrank_promises(&mut self, pass: &mut Pass, gang: &Gang, lane: usize) {
        let own = &self.state.partitions[lane];
        let is_behind = |promise: &Promise| {
            let theirs = self.state.partition(&promise.gang[0].partition);
            let is_later = self
                .state
                .job(promise.gang[0].job)
                .zip(self.state.job(gang.leader))
                .is_none_or(|(a, b)| a.status.place > b.status.place);
            theirs.is_none_or(|theirs| {
                theirs.name == own.name
                    || theirs.config.tier < own.config.tier
                    || is_later && theirs.config.tier == own.config.tier
            })
        };
        let behind: Vec<JobId> =
            pass.kept.iter().filter(|(_, promise)| is_behind(promise)).map(|(&id, _)| id).collect();
        let search = self.search(&pass.visits, Reach::Launchable);
        if behind.is_empty()
            || search.at(gang, self.now, &in_order).is_none()
                && search.earliest(gang, self.now, None, &in_order).is_none()
        {
            return;
        }
        for id in behind {
            pass.kept.remove(&id);
            self.plan.timeline.unclaim(id);
        }
    }

    pub(super) fn place_now(&self, pass: &Pass, gang: &Gang) -> Option<Vec<Placement>> {
        let address = |pool: &Pool| std::ptr::from_ref(pool).addr();
        let mut vacancies = pass.vacancies.borrow_mut();
        for part in &gang.parts {
            let free_in = |pool: &Pool| {
                let vacant = vacancies.entry(address(pool)).or_insert_with(|| {
                    pass.visits.set(pass.visits.get() + pool.nodes.len() as u64 / 4);
                    let nodes: Vec<NodeId> =
                        pool.nodes.iter().copied().filter(|&id| free_cpus(self.state.node(id)) > 0).collect();
                    let cpus = nodes.iter().map(|&id| u64::from(free_cpus(self.state.node(id)))).sum();
                    (part.pools.clone(), nodes, cpus)
                });
                let filled = vacant.1.iter().take_while(|&&id| free_cpus(self.state.node(id)) == 0).count();
                vacant.1.drain(..filled);
                (vacant.1.len() as u64, vacant.2)
            };
            let least = part.shape.needs.least();
            let enough = part
                .pools
                .iter()
                .map(free_in)
                .filter(|&(nodes, cpus)| nodes >= least.nodes && cpus >= least.cpus)
                .count();
            if enough == 0 {
                return None;
            }
        }
        self.search(&pass.visits, Reach::Ready)
            .at(gang, self.now, &|pool| Cow::Owned(vacancies[&address(pool)].1.clone()))
    }

    /// Reports, and in the end cancels, a job that has headed its partition for too long.
    fn watch_heads(&mut self, pass: &Pass) {
        let earlier = std::mem::take(&mut self.plan.heads);
        let heads = pass.lanes.iter().zip(&self.state.partitions).filter_map(|(lane, partition)| {
            Some((
                lane.head?,
                partition.name.clone(),
                partition.config.report_blocked_after,
                partition.config.cancel_blocked_after,
            ))
        });
        for (job, partition, report_after, cancel_after) in heads.collect::<Vec<(_, Name, _, _)>>() {
            let mut head = earlier.get(&partition).copied().filter(|head| head.job == job).unwrap_or(Head {
                job,
                since: self.now,
                reported: false,
            });
            let due =
                |after: muster_model::TimeLimit| after.finite().map_or(Timestamp::NEVER, |after| head.since + after);
            let (report_at, cancel_at) = (due(report_after), due(cancel_after));
            if !head.reported && report_at.min(cancel_at) <= self.now {
                head.reported = true;
                let cause = self.main_cause(job);
                self.announce(Notice::QueueBlocked { partition: partition.clone(), job, cause });
            }
            if cancel_at <= self.now {
                let detail = format!("it blocked partition {partition} for {cancel_after}: {}", self.main_cause(job));
                self.stop_job(job, Outcome::new(EndState::Cancelled, self.now).because(detail));
            }
            [report_at, cancel_at]
                .into_iter()
                .filter(|&at| at > self.now && at != Timestamp::NEVER)
                .for_each(|at| self.plan.expire_at(at));
            self.plan.heads.insert(partition, head);
        }
    }

    fn expire_with_windows(&mut self) {
        let groups = self.state.groups().iter();
        let openings = groups
            .flat_map(|group| group.record.backoff.map(|backoff| backoff.until).into_iter().chain([group.window().0]));
        let reservations =
            self.state.site.reservations.values().flat_map(|reservation| [reservation.start, reservation.end]);
        if let Some(next) = openings.chain(reservations).filter(|&time| time > self.now).min() {
            self.plan.expire_at(next);
        }
        self.plan.class_blockers.retain(|_, (shape, _)| self.state.index.queue.contains_key(&Index::class_key(shape)));
    }
}

impl Pass {
    fn is_spent(&self) -> bool {
        self.starts >= MAX_STARTS || self.tried >= MAX_JOBS_TRIED || self.visits.get() >= 2 * MAX_VISITS
    }
}
