//! One pass: the tickets, and then the queue.

use std::ops::Bound;

use muster_conf::{Policy, Preempt};
use muster_model::{Span, Timestamp};

use super::gang::Gang;
use super::gates::gate;
use super::limits::{gang_obstacle, of_allowed_types};
use super::planner::{Lane, Pass, Planner};
use super::preempt;
use super::promises::Promising;
use super::queue::{Entry, Queue};
use super::search::Reach;
use super::vacancies::is_full;
use super::{Blocker, Plan, Promise};
use crate::domain::LimitScope;

// These bound the time for which a pass holds up requests.
const MAX_NODES_ALLOCATED: usize = 250;
/// Each partition has searches of its own, so that a long queue in one hides no job in another. Once the pass has
/// visited too many nodes, it has only the lesser number.
const MAX_SEARCHES: u32 = 2000;
const MIN_SEARCHES: u32 = 20;
const MAX_VISITS: u64 = 100_000;
/// While jobs come and go quickly on a full cluster, reasons and estimates are renewed only this often.
const THOROUGH_INTERVAL: Span = Span(200);
/// Past usage fades, so a job that waits for its quota is looked at again this often.
const QUOTA_INTERVAL: Span = Span::from_mins(1);

/// How far a pass has got through the queue.
pub struct Walk {
    queue: Queue,
    /// When the last thorough pass was, if that is so recent that this one stops once the cluster is full.
    recent_thorough: Option<Timestamp>,
    /// No job has been left out so far.
    is_complete: bool,
    /// The job whose plan is being carried out.
    paused: Option<(Entry, Resume)>,
}

/// What is left to do for a job after its plan.
enum Resume {
    LeftQueue,
    /// Others have been preempted for it, and it has yet to get its promise.
    Promise(Box<Blocked>),
}

/// A job that cannot start now for want of nodes or licences.
struct Blocked {
    gang: Gang,
    blocker: Blocker,
    kept: Option<Promise>,
}

/// What became of a job, and so of the others of its shape.
enum Verdict {
    /// The same record may stand for more jobs.
    LeftQueue,
    /// The next one may fare differently.
    Waits(Blocker),
    AllWait(Blocker),
    /// It has a plan, which must be carried out before the walk goes on.
    Pause(Plan, Resume),
}

impl Verdict {
    /// What blocks a heterogeneous job may be any of its parts, and says nothing of its first part's shape.
    fn of_shape(gang: &Gang, blocker: Blocker) -> Self {
        if gang.parts.len() == 1 { Self::AllWait(blocker) } else { Self::Waits(blocker) }
    }
}

impl Planner<'_> {
    /// The tickets are served next.
    pub fn begin(&mut self) {
        self.pass.earlier_holdings = std::mem::take(&mut self.schedule.holdings);
        self.pass.earlier_blockers = self.schedule.begin_pass(self.state, self.now);
        self.pass.lanes = vec![Lane::default(); self.state.partitions.len()];
        self.schedule.pools.begin_pass();
        self.keep_promises();
        self.claim_nodes_of_failed_gangs();
    }

    /// Or a gathering job would take the nodes that are being cleared, and be preempted in its turn, for ever. A gang
    /// that is replacing nodes goes first even so, or its claim and a preemptor's could each keep the other waiting.
    pub fn claim_nodes_being_cleared(&mut self) {
        self.claim_kept_promises(|promise| promise.preempts);
    }

    pub fn begin_walk(&mut self) -> Walk {
        let scheduling = &self.state.config.scheduling;
        self.claim_kept_promises(|promise| scheduling.policy == Policy::Deep && !promise.preempts);
        let may_hurry = scheduling.preempt == Preempt::Off;
        let recent_thorough = self.schedule.last_thorough.filter(|&at| may_hurry && self.now - at < THOROUGH_INTERVAL);
        if recent_thorough.is_some() && is_full(self.state) {
            let is_complete = self.state.index.queue.is_empty();
            return Walk { queue: Queue::default(), recent_thorough, is_complete, paused: None };
        }
        let queue = self.schedule.queue(self.state, self.now, recent_thorough);
        for &partition in &queue.partitions {
            self.pass.lanes[partition].has_jobs = true;
        }
        for &class in &queue.without_partition {
            self.schedule.blockers.of_class.insert(class, Blocker::PartitionGone);
        }
        Walk { queue, recent_thorough, is_complete: true, paused: None }
    }

    /// Goes on through the queue as far as the next job that has a plan. `None` ends the walk.
    pub fn next_plan(&mut self, walk: &mut Walk) -> Option<Plan> {
        loop {
            let (entry, verdict) = match walk.paused.take() {
                Some((entry, Resume::LeftQueue)) => (entry, Verdict::LeftQueue),
                Some((entry, Resume::Promise(blocked))) => (entry, self.wait(*blocked, entry.partition, true)),
                None => {
                    let entry = self.next_entry(walk)?;
                    (entry, self.consider(entry))
                }
            };
            let next_of_shape = match verdict {
                Verdict::Pause(plan, resume) => {
                    walk.paused = Some((entry, resume));
                    return Some(plan);
                }
                Verdict::LeftQueue if walk.recent_thorough.is_some() && is_full(self.state) => {
                    walk.is_complete = self.state.index.queue.is_empty();
                    return None;
                }
                Verdict::LeftQueue => Some(Bound::Included(entry.key)),
                Verdict::Waits(blocker) => {
                    self.schedule.blockers.of_job.entry(entry.key.job).or_insert(blocker);
                    Some(Bound::Excluded(entry.key))
                }
                Verdict::AllWait(blocker) => {
                    let known = self.schedule.blockers.of_class.entry(entry.class).or_insert(blocker.clone());
                    // With several partitions, the one in which it is merely waiting its turn says most.
                    if blocker == Blocker::Priority {
                        *known = blocker;
                    }
                    None
                }
            };
            let ranking = self.schedule.ranking(self.state, self.now);
            if let Some(from) = next_of_shape {
                walk.queue.follow(ranking, entry, from);
            }
            if self.pass.lanes[entry.partition].blocked {
                // Under `fcfs` nothing overtakes, so once every partition is blocked the rest simply wait their turn.
                let are_all_blocked = self.pass.lanes.iter().all(|lane| !lane.has_jobs || lane.blocked);
                if are_all_blocked && self.state.config.scheduling.policy == Policy::Fcfs {
                    return None;
                }
                walk.queue.begin_backfill(ranking);
            }
        }
    }

    /// Passes over the partitions that have used up their searches.
    fn next_entry(&self, walk: &mut Walk) -> Option<Entry> {
        let pass = &*self.pass;
        loop {
            let entry = walk.queue.pop(self.schedule.ranking(self.state, self.now))?;
            let is_over = pass.nodes_allocated >= MAX_NODES_ALLOCATED
                || pass.lanes.iter().all(|lane| !lane.has_jobs || pass.is_spent(lane));
            if !is_over && !pass.is_spent(&pass.lanes[entry.partition]) {
                return Some(entry);
            }
            walk.is_complete = false;
            if is_over {
                return None;
            }
        }
    }

    fn consider(&mut self, entry: Entry) -> Verdict {
        let id = entry.key.job;
        let lane = entry.partition;
        let is_backfill = self.pass.lanes[lane].blocked;
        self.pass.counts.considered += 1;
        self.pass.counts.backfill_considered += u64::from(is_backfill);
        let Some(job) = self.state.job(id) else { return Verdict::Waits(Blocker::Unseen) };
        if let Some(gate) = gate(self.state, self.now, job) {
            return Verdict::Waits(gate);
        }
        let Some(gang) = Gang::without_pools(self.state, job, &self.state.partitions[lane]) else {
            return Verdict::Waits(Blocker::Priority);
        };
        if let Some(blocker) = gang_obstacle(self.state, self.now, &gang, None) {
            // A limit that only running jobs make it exceed does not block the queue.
            let is_passing = matches!(&blocker, Blocker::Limit(hit) if !hit.is_permanent());
            if !is_passing && !matches!(blocker, Blocker::Reservation(_)) {
                self.pass.lanes[lane].head.get_or_insert(id);
            }
            return self.held_back(&gang, blocker);
        }
        if self.state.config.scheduling.policy == Policy::Fcfs && self.pass.lanes[lane].blocked {
            return Verdict::of_shape(&gang, Blocker::Priority);
        }
        let Some(gang) = gang.with_pools(self.state, &mut self.schedule.pools) else {
            return Verdict::Waits(Blocker::PartitionGone);
        };
        self.count_new_pools();
        self.pass.lanes[lane].searches += 1;
        self.pass.counts.backfill_searched += u64::from(is_backfill);
        let kept = self.take_kept_promise(&gang, lane);

        let gang = match self.place_now(&gang) {
            Some(Ok(placements)) => {
                self.pass.nodes_allocated += placements.iter().map(|placement| placement.portions.len()).sum::<usize>();
                if is_backfill {
                    self.pass.counts.count_backfilled(&gang);
                }
                return Verdict::Pause(self.start(&gang, placements), Resume::LeftQueue);
            }
            // It waits for a type of GPU that it may have, like a job that has named it.
            Some(Err(blocker)) => match of_allowed_types(self.state, self.now, &gang, &blocker).next() {
                Some(typed) => typed,
                None => return self.held_back(&gang, blocker),
            },
            None => gang,
        };
        self.expire_with_switch_waits(&gang);
        let lacking = self.search(Reach::Ready).lacking_license(&gang, gang.from(self.now));
        if lacking.is_none()
            && let Some(plan) = self.begin_gathering(&gang, lane)
        {
            return Verdict::Pause(plan, Resume::LeftQueue);
        }
        self.pass.lanes[lane].head.get_or_insert(id);
        let blocker = match lacking {
            Some((name, wanted, free)) => Blocker::Licenses { name, wanted, free },
            None if self.pass.lanes[lane].blocked => Blocker::Priority,
            None => Blocker::Resources,
        };
        let evictions = preempt::clear_nodes(self.search(Reach::Ready), &gang).map(|clearance| clearance.evictions);
        let blocked = Blocked { gang, blocker, kept };
        match evictions {
            Some(evictions) => Verdict::Pause(Plan::Preempt(evictions), Resume::Promise(Box::new(blocked))),
            None => self.wait(blocked, lane, false),
        }
    }

    fn held_back(&mut self, gang: &Gang, blocker: Blocker) -> Verdict {
        if matches!(&blocker, Blocker::Limit(hit) if hit.limit.scope == LimitScope::Quota && !hit.is_permanent()) {
            self.schedule.expire_at(self.now + QUOTA_INTERVAL);
        }
        Verdict::of_shape(gang, blocker)
    }

    fn count_new_pools(&mut self) {
        let visits = self.schedule.pools.take_visits();
        if visits > 0 {
            self.search(Reach::Ready).count_visits(visits as usize);
            self.pass.has_made_pools = true;
        }
    }

    fn wait(&mut self, Blocked { gang, blocker, kept }: Blocked, lane: usize, preempting: bool) -> Verdict {
        let blocker = match self.make_promise(&gang, lane, kept, preempting) {
            Promising::Done => {
                self.pass.lanes[lane].blocked |= blocker == Blocker::Resources;
                return Verdict::Waits(if preempting { blocker } else { self.or_maintenance(&gang, blocker) });
            }
            Promising::NotDue => self.or_maintenance(&gang, blocker),
            Promising::Impossible if gang.is_elastic() && self.is_any_group_backing_off() => blocker,
            Promising::Impossible if matches!(blocker, Blocker::Licenses { .. }) => blocker,
            Promising::Impossible => Blocker::Unavailable,
        };
        // Another job of its shape may have waited longer for its switches.
        if gang.ends_of_switch_waits(self.now).next().is_some() {
            return Verdict::Waits(blocker);
        }
        Verdict::of_shape(&gang, blocker)
    }

    fn or_maintenance(&self, gang: &Gang, blocker: Blocker) -> Blocker {
        super::maintenance::in_the_way(self.search(Reach::Ready), gang).map_or(blocker, Blocker::Maintenance)
    }

    fn is_any_group_backing_off(&self) -> bool {
        self.state.groups().iter().any(|group| group.passed_over(u32::MAX, self.now).is_some())
    }

    /// Returns the plans for jobs that have blocked their partitions for too long.
    pub fn finish(&mut self, walk: Walk) -> Vec<Plan> {
        self.schedule.version = Some(self.state.version);
        let mut plans = Vec::new();
        if let Some(last_thorough) = walk.recent_thorough
            && !walk.is_complete
        {
            self.schedule.expire_at(last_thorough + THOROUGH_INTERVAL);
            self.schedule.promises.append(&mut self.pass.kept);
            self.keep_earlier_blockers();
        } else {
            let blockers = &self.schedule.blockers;
            let is_any_blocked = !blockers.of_job.is_empty() || !blockers.of_class.is_empty();
            self.schedule.last_thorough = is_any_blocked.then_some(self.now);
            plans = self.replace_heads();
            // What was held for a job that no longer needs it may let another start.
            let is_deep = self.state.config.scheduling.policy == Policy::Deep;
            if walk.is_complete && self.pass.kept.values().any(|promise| is_deep || promise.preempts) {
                self.schedule.mark_stale();
            }
        }
        let pass = &*self.pass;
        let was_cut_short =
            pass.nodes_allocated >= MAX_NODES_ALLOCATED || pass.lanes.iter().any(|lane| pass.is_spent(lane));
        let gets_further = pass.nodes_allocated > 0 || pass.has_made_pools && !self.schedule.pools.has_dropped_any();
        if gets_further && was_cut_short && !is_full(self.state) {
            self.schedule.mark_stale();
        }
        self.expire_with_windows();
        self.schedule.blockers.of_class.retain(|class, _| self.state.index.queue.contains_key(class));
        plans
    }

    /// For the jobs that this pass did not get to.
    fn keep_earlier_blockers(&mut self) {
        let earlier = std::mem::take(&mut self.pass.earlier_blockers);
        let blockers = &mut self.schedule.blockers;
        for (id, blocker) in earlier.of_job {
            if self.state.job(id).is_some_and(|job| job.is_pending()) {
                blockers.of_job.entry(id).or_insert(blocker);
            }
        }
        let newer = std::mem::replace(&mut blockers.of_class, earlier.of_class);
        blockers.of_class.extend(newer);
    }

    fn replace_heads(&mut self) -> Vec<Plan> {
        let lanes = self.state.partitions.iter().zip(&self.pass.lanes);
        let heads = lanes.filter_map(|(partition, lane)| Some((partition, lane.head?)));
        let (plans, next_due) = self.schedule.heads.replace(heads, self.now);
        if let Some(due) = next_due {
            self.schedule.expire_at(due);
        }
        plans
    }

    /// There is a pass whenever a back-off ends, a block opens, or a reservation begins or ends.
    fn expire_with_windows(&mut self) {
        let groups = self.state.groups().iter();
        let backoffs = groups.clone().filter_map(|group| Some(group.record.backoff?.until));
        let openings = groups.map(|group| group.window().0);
        let reservations = self.state.site.reservations.next_change(self.now);
        if let Some(next) = backoffs.chain(openings).chain(reservations).filter(|&time| time > self.now).min() {
            self.schedule.expire_at(next);
        }
    }
}

impl Pass {
    fn is_spent(&self, lane: &Lane) -> bool {
        lane.searches >= if self.visits.get() >= MAX_VISITS { MIN_SEARCHES } else { MAX_SEARCHES }
    }
}
