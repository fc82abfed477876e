//! Finding a job's whole node set on the timeline: at one time, or at the earliest.

use std::borrow::Cow;
use std::cell::Cell;
use std::sync::Arc;

use muster_model::{JobId, Span, Timestamp};

use super::fit::{Candidate, Fit, Lack, PartitionRules, Placement};
use super::gaps::Gaps;
use super::pools::{Pool, Pools};
use super::timeline::{Interval, Timeline, Viewpoint};
use crate::State;
use crate::domain::{Cause, GPU, Job, Name, Needs, Node, NodeId, Partition, Resources, Shape};
use crate::state::UNLIMITED;

/// Up to this many node visits, every time on the timeline is tried. Beyond it they are bisected.
const EXHAUSTIVE_VISITS: usize = 4096;

/// What must start at once: a job, or all parts of a heterogeneous one.
pub struct Gang {
    pub leader: JobId,
    pub parts: Vec<Part>,
    /// The least time that it must have.
    pub length: Span,
}

#[derive(Clone)]
pub struct Part {
    pub job: JobId,
    pub shape: Arc<Shape>,
    pub partition: Name,
    pub rules: PartitionRules,
    pub pools: Arc<[Pool]>,
}

impl Part {
    pub fn new(state: &State, pools: &mut Pools, job: JobId, shape: &Arc<Shape>, partition: &Partition) -> Self {
        Self { pools: pools.get(state, &shape.needs.filter, partition), ..Self::without_pools(job, shape, partition) }
    }

    fn without_pools(job: JobId, shape: &Arc<Shape>, partition: &Partition) -> Self {
        Self {
            job,
            shape: shape.clone(),
            partition: partition.name.clone(),
            rules: PartitionRules::of(partition),
            pools: Arc::default(),
        }
    }
}

impl Gang {
    pub fn new(parts: Vec<Part>) -> Self {
        let length = parts.iter().map(|part| part.shape.least_time().finite().unwrap_or(UNLIMITED)).max();
        Self { leader: parts[0].job, length: length.unwrap_or(UNLIMITED), parts }
    }

    /// The leader in this partition, and any other parts each in its first.
    pub fn of(state: &State, pools: &mut Pools, leader: &Job, partition: &Partition) -> Option<Self> {
        Self::without_pools(state, leader, partition)?.with_pools(state, pools)
    }

    /// That is enough to hold it to its limits, and costs nothing for each node.
    pub(super) fn without_pools(state: &State, leader: &Job, partition: &Partition) -> Option<Self> {
        let part = |job: &Job| {
            let own = if job.id == leader.id { partition } else { state.partition(job.shape.partitions().next()?)? };
            job.is_pending().then(|| Part::without_pools(job.id, &job.shape, own))
        };
        Some(Self::new(state.parts_of(leader).map(part).collect::<Option<_>>()?))
    }

    pub(super) fn with_pools(mut self, state: &State, pools: &mut Pools) -> Option<Self> {
        for part in &mut self.parts {
            part.pools = pools.get(state, &part.shape.needs.filter, state.partition(&part.partition)?);
        }
        Some(self)
    }

    /// With each part on at most so many nodes, or on its least if that is more.
    pub fn narrowed(&self, nodes: u32) -> Self {
        self.with_needs(|needs| needs.max_nodes = nodes.min(needs.max_nodes).max(needs.min_nodes))
    }

    /// With this type of a generic resource wherever it would take any.
    pub fn of_type(&self, name: &str, kind: &Name) -> Self {
        self.with_needs(|needs| {
            let others = needs.gres.iter_mut().map(|need| (&*need.name, &mut need.kind));
            for (own_name, own_kind) in others.chain([(GPU, &mut needs.gpus.kind)]) {
                if own_name.eq_ignore_ascii_case(name) {
                    own_kind.get_or_insert_with(|| kind.clone());
                }
            }
        })
    }

    fn with_needs(&self, edit: impl Fn(&mut Needs)) -> Self {
        let edited = |part: &Part| {
            let mut shape = Shape::clone(&part.shape);
            edit(&mut shape.needs);
            Part { shape: Arc::new(shape), ..part.clone() }
        };
        Self { parts: self.parts.iter().map(edited).collect(), ..*self }
    }

    pub fn shape(&self) -> &Arc<Shape> {
        &self.parts[0].shape
    }

    pub fn is_elastic(&self) -> bool {
        self.parts.iter().flat_map(|part| part.pools.iter()).any(|pool| pool.elastic)
    }

    pub fn from(&self, start: Timestamp) -> Interval {
        Interval { start, end: start + self.length }
    }
}

/// Which nodes count.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    /// Those that are up.
    Ready,
    /// And those that are booting or could be launched.
    Launchable,
    /// And those that could be launched once their group's back-off is over.
    Patient,
}

/// Why a node cannot take its part of a job.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unfit {
    OutOfService,
    NotUp,
    PassedOver,
    OutsideBlock,
    Reserved,
    NotShared,
    Lacks(Lack),
}

/// The nodes of a pool that are worth trying, best first.
pub type Arrange<'a> = &'a dyn for<'p> Fn(&'p Pool) -> Cow<'p, [NodeId]>;

pub fn in_order(pool: &Pool) -> Cow<'_, [NodeId]> {
    Cow::Borrowed(&pool.nodes)
}

#[derive(Clone, Copy)]
pub struct Search<'a> {
    pub state: &'a State,
    pub timeline: &'a Timeline,
    pub now: Timestamp,
    pub reach: Reach,
    /// Running jobs to think away, in order of id.
    pub without: &'a [JobId],
    /// Unless others' reservations are thought away too.
    pub heeds_reservations: bool,
    /// Counts the nodes looked at, which bounds a pass.
    pub visits: &'a Cell<u64>,
}

impl<'a> Search<'a> {
    pub fn count_visits(&self, nodes: usize) {
        self.visits.set(self.visits.get() + nodes as u64);
    }

    fn viewpoint(&self, gang: &Gang, part: &'a Part) -> Viewpoint<'a> {
        Viewpoint { now: self.now, job: gang.leader, shape: &part.shape, without: self.without }
    }

    fn within_reach(&self, node: &Node, start: Timestamp, nodes_wanted: u32) -> Result<(), Unfit> {
        let group = self.state.group_of(node);
        let silent = node.record.drain.is_none()
            && node.record.down.as_ref().is_none_or(|downtime| downtime.cause == Cause::Silence);
        match self.reach {
            _ if node.is_ready() => Ok(()),
            // The hosts of a block that has not begun need not exist yet.
            Reach::Launchable | Reach::Patient if silent && group.window().0 > self.now => Ok(()),
            _ if !node.in_service() => Err(Unfit::OutOfService),
            Reach::Ready => Err(Unfit::NotUp),
            _ if node.is_off() => {
                let at = if self.reach == Reach::Patient { start } else { self.now };
                group.passed_over(nodes_wanted, at).map_or(Ok(()), |_| Err(Unfit::PassedOver))
            }
            _ if node.record.rental.as_ref().is_some_and(|rental| rental.is_coming()) => Ok(()),
            _ => Err(Unfit::NotUp),
        }
    }

    /// What the timeline leaves of a node, whatever state that is in.
    pub fn room(&self, gang: &Gang, part: &Part, node: &Node, during: Interval) -> Result<Resources, Unfit> {
        if self.heeds_reservations && Timeline::is_reserved(self.state, node.id, during, &part.shape) {
            return Err(Unfit::Reserved);
        }
        self.timeline.room(node, during, self.viewpoint(gang, part)).ok_or(Unfit::NotShared)
    }

    /// `earlier` are the gang's parts that have been placed already.
    pub fn assess(
        &self,
        gang: &Gang,
        part: &Part,
        node: &Node,
        during: Interval,
        earlier: &[Placement],
    ) -> Result<Candidate, Unfit> {
        self.count_visits(1);
        let needs = &part.shape.needs;
        let (opens, closes) = self.state.group_of(node).window();
        if during.start < opens || during.end > closes {
            return Err(Unfit::OutsideBlock);
        }
        self.within_reach(node, during.start, needs.min_nodes)?;
        let mut room = self.room(gang, part, node, during)?;
        for portions in earlier.iter().map(|placement| &placement.portions) {
            if let Ok(at) = portions.binary_search_by_key(&node.id, |portion| portion.node) {
                room = room - portions[at].resources;
            }
        }
        Fit { state: self.state, needs, rules: part.rules }.candidate(node, room).map_err(Unfit::Lacks)
    }

    /// A licence of which too few are free, with how many are wanted and how many are free.
    pub fn lacking_license(&self, gang: &Gang, during: Interval) -> Option<(Name, u32, u32)> {
        let all = || gang.parts.iter().flat_map(|part| &part.shape.needs.licenses);
        all().find_map(|(name, _)| {
            let wanted = all().filter(|(other, _)| other == name).fold(0, |sum, (_, count)| count.saturating_add(sum));
            let free = self.timeline.free_licenses(self.state, name, during, self.viewpoint(gang, &gang.parts[0]));
            (wanted > free).then(|| (name.clone(), wanted, free))
        })
    }

    pub fn is_within_reservation(&self, part: &Part, during: Interval) -> bool {
        part.shape.ask.reservation.as_ref().is_none_or(|name| {
            let occurrence =
                self.state.site.reservations.get(name).and_then(|found| found.occurrence_after(during.start));
            occurrence.is_some_and(|(start, end)| start <= during.start && during.end <= end)
        })
    }

    pub fn at(&self, gang: &Gang, start: Timestamp, arrange: Arrange) -> Option<Vec<Placement>> {
        let during = gang.from(start);
        if !gang.parts.iter().all(|part| self.is_within_reservation(part, during))
            || self.lacking_license(gang, during).is_some()
        {
            return None;
        }
        let mut placed: Vec<Placement> = Vec::with_capacity(gang.parts.len());
        for part in &gang.parts {
            let needs = &part.shape.needs;
            let assess = |node: &Node| self.assess(gang, part, node, during, &placed).ok();
            let portions = part.pools.iter().find_map(|pool| {
                let named =
                    |(name, _): &(Name, _)| assess(self.state.node_named(name).filter(|node| pool.contains(node.id))?);
                let required = needs.required.iter().map(named).collect::<Option<Vec<_>>>()?;
                let is_required =
                    |node: &Node| needs.required.binary_search_by(|(name, _)| name.cmp(node.name())).is_ok();
                let nodes = arrange(pool);
                let others =
                    nodes.iter().map(|&id| self.state.node(id)).filter(|node| !is_required(node)).filter_map(assess);
                Fit { state: self.state, needs, rules: part.rules }.choose(required, others, self.reach == Reach::Ready)
            })?;
            placed.push(Placement { job: part.job, partition: part.partition.clone(), portions });
        }
        Some(placed)
    }

    /// The first start after now and not before `from`. It is never later than a `hint` that still holds.
    pub fn earliest(
        &self,
        gang: &Gang,
        from: Timestamp,
        hint: Option<Timestamp>,
        arrange: Arrange,
    ) -> Option<(Timestamp, Vec<Placement>)> {
        let reservations = &self.state.site.reservations;
        let outside = || gang.parts.iter().filter(|part| part.shape.ask.reservation.is_none());
        if reservations.is_empty() || outside().next().is_none() {
            return self.earliest_turning_point(gang, from, hint.as_slice(), arrange);
        }
        // Only the reservations from the time when all else is out of the way matter. That does not hold for several
        // parts, as a reservation may keep the first off the nodes that the second needs.
        let mut after = self.now.max(from - Span(1));
        let unreserved = Self { heeds_reservations: false, ..*self };
        if gang.parts.len() == 1 && unreserved.at(gang, self.now.max(from), arrange).is_none() {
            after = unreserved.earliest_turning_point(gang, from, hint.as_slice(), arrange)?.0;
            if let Some(placements) = self.at(gang, after, arrange) {
                return Some((after, placements));
            }
        }
        let nodes = outside().flat_map(|part| part.pools.iter()).flat_map(|pool| pool.nodes.iter().copied());
        let gap =
            Gaps::after(after, reservations, nodes, gang.length).find(|&time| self.at(gang, time, arrange).is_some());
        let hints: Vec<Timestamp> = hint.into_iter().chain(gap).collect();
        self.earliest_turning_point(gang, from, &hints, arrange)
    }

    /// Of the ends of others' reservations it tries only those that are among the hints.
    fn earliest_turning_point(
        &self,
        gang: &Gang,
        from: Timestamp,
        hints: &[Timestamp],
        arrange: Arrange,
    ) -> Option<(Timestamp, Vec<Placement>)> {
        let (mut anchors, mut times, nodes) = self.turning_points(gang);
        anchors.extend(hints);
        anchors.extend(times.iter().max());
        anchors.retain(|&time| time > self.now && time >= from);
        anchors.sort_unstable();
        times.retain(|&time| time > self.now && time >= from);
        times.extend(&anchors);
        times.sort_unstable();
        times.dedup();
        let attempt = |&time: &Timestamp| Some((time, self.at(gang, time, arrange)?));
        if times.len() * nodes <= EXHAUSTIVE_VISITS {
            return times.iter().find_map(attempt);
        }
        // Exact where only running jobs are in the way. Among other claims it may miss a gap, but what it finds holds.
        let mut best = anchors.iter().find_map(attempt)?;
        let mut low = 0;
        let mut high = times.partition_point(|&time| time < best.0);
        while low < high {
            let middle = (low + high) / 2;
            match attempt(&times[middle]) {
                Some(found) => {
                    best = found;
                    high = middle;
                }
                None => low = middle + 1,
            }
        }
        Some(best)
    }

    /// The times at which a window opens, those at which something falls free, and the number of nodes.
    fn turning_points(&self, gang: &Gang) -> (Vec<Timestamp>, Vec<Timestamp>, usize) {
        let mut openings = Vec::new();
        let mut releases = Vec::new();
        let mut nodes = 0;
        for group in self.state.groups() {
            openings.push(group.window().0);
            openings.extend(group.record.backoff.map(|backoff| backoff.until));
        }
        let named = gang.parts.iter().filter_map(|part| part.shape.ask.reservation.as_ref());
        for reservation in named.filter_map(|name| self.state.site.reservations.get(name)) {
            openings.push(reservation.start);
            openings.extend(reservation.occurrence_after(reservation.end).map(|(start, _)| start));
        }
        for part in &gang.parts {
            let from = self.viewpoint(gang, part);
            for &node in part.pools.iter().flat_map(|pool| &pool.nodes) {
                releases.extend(self.timeline.releases(self.state.node(node), from));
                nodes += 1;
            }
            for (name, _) in &part.shape.needs.licenses {
                releases.extend(self.timeline.license_releases(self.state, name, from));
            }
        }
        self.count_visits(releases.len());
        (openings, releases, nodes)
    }
}
