//! Finding a job's whole node set on the timeline: at one time, or at the earliest.

use std::borrow::Cow;
use std::cell::Cell;

use muster_model::{JobId, Span, Timestamp};

use super::fit::{Candidate, Fit, Lack, Placement, Portion};
use super::gang::{Gang, Part};
use super::gaps::Gaps;
use super::locality::Locality;
use super::pools::{Pool, node_rank};
use super::spares::may_borrow;
use super::timeline::{Interval, Timeline, Viewpoint};
use crate::State;
use crate::domain::{Cause, Name, Node, NodeId, Resources};

/// Up to this many node visits, every time on the timeline is tried. Beyond it they are bisected.
const EXHAUSTIVE_VISITS: usize = 4096;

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

/// How much the network counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TopologyUse {
    Ignored,
    /// Only for a part that blocks, islands, `--switches` or `--segment` bind, and any set that keeps to them will do.
    WhereBinding,
    Always,
}

/// Why a node cannot take its part of a job.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unfit {
    OutOfService,
    NotUp,
    PassedOver,
    OutsideBlock,
    Reserved,
    Spare,
    NotShared,
    Lacks(Lack),
}

/// The nodes of a pool that are worth trying, best first.
pub type Arrange<'a> = &'a dyn for<'p> Fn(&'p Pool) -> Cow<'p, [NodeId]>;

/// What it takes to get a node, by three measures of the search's own, the weightiest first. The lesser is better.
pub type Cost = [u32; 3];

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
    pub topology: TopologyUse,
    /// Where nodes are arranged by more than their pool's order. A dearer node is not taken just to be closer.
    pub cost: &'a dyn Fn(NodeId) -> Cost,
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

    fn may_use_spare(&self, gang: &Gang, node: &Node) -> bool {
        let is_kept_for_it = gang.parts.iter().any(|part| node.offer.spare_of.contains(&part.partition));
        let borrows = |part: &Part| {
            self.state.partition(&part.partition).is_some_and(|own| may_borrow(self.state, &part.shape, own, node))
        };
        gang.kept.is_some() && is_kept_for_it || gang.parts.iter().all(borrows)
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
        if node.is_spare() && !self.may_use_spare(gang, node) {
            return Err(Unfit::Spare);
        }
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
            let portions = part.pools.iter().find_map(|pool| self.in_pool(gang, part, pool, during, &placed, arrange));
            let Some(portions) = portions else {
                // To be close together, an earlier part may have taken what this one needs.
                let may_help = self.seeks_closeness(gang) && !placed.is_empty();
                return may_help
                    .then(|| Self { topology: TopologyUse::WhereBinding, ..*self }.at(gang, start, arrange))?;
            };
            placed.push(Placement { job: part.job, partition: part.partition.clone(), portions });
        }
        Some(placed)
    }

    fn seeks_closeness(&self, gang: &Gang) -> bool {
        self.topology == TopologyUse::Always && gang.parts[0].pools.iter().any(|pool| pool.networks.known.is_some())
    }

    fn in_pool(
        &self,
        gang: &Gang,
        part: &Part,
        pool: &Pool,
        during: Interval,
        earlier: &[Placement],
        arrange: Arrange,
    ) -> Option<Vec<Portion>> {
        let needs = &part.shape.needs;
        let from = self.viewpoint(gang, part);
        let assess = |node: &Node| {
            if Timeline::is_full(node, during.start, from) {
                self.count_visits(1);
                return None;
            }
            self.assess(gang, part, node, during, earlier).ok()
        };
        let named = |(name, _): &(Name, _)| assess(self.state.node_named(name).filter(|node| pool.contains(node.id))?);
        let required = needs.required.iter().map(named).collect::<Option<Vec<_>>>()?;
        let is_required = |node: &Node| needs.required.binary_search_by(|(name, _)| name.cmp(node.name())).is_ok();
        let mut nodes = arrange(pool);
        if gang.kept.is_some() {
            nodes.to_mut().sort_by_key(|&id| !gang.keeps(id));
        }
        let others =
            || nodes.iter().map(|&id| self.state.node(id)).filter(|node| !is_required(node)).filter_map(assess);
        let fit = Fit { state: self.state, needs, rules: part.rules };
        let eager = self.reach == Reach::Ready;
        let scattered = fit.choose(required.clone(), others(), eager)?;
        let most_leaves = gang.switches_wanted(part, during.start).map(|(count, _)| count);
        let is_bound = most_leaves.is_some() || needs.segments.is_some() || self.state.config.topology.is_binding();
        let network = match self.topology {
            TopologyUse::WhereBinding | TopologyUse::Always if is_bound => pool.networks.declared.as_deref(),
            TopologyUse::Always => pool.networks.known.as_deref(),
            _ => None,
        };
        let Some(network) = network.filter(|_| scattered.len() > 1) else { return Some(scattered) };
        let cost = |id: NodeId| {
            let node = self.state.node(id);
            // To the gang that it is kept for, a spare is as good as any node.
            let is_borrowed = node.is_spare() && gang.kept.is_none();
            (!gang.keeps(id), (self.cost)(id), is_borrowed, node_rank(self.state, part.rules.choose, node))
        };
        let near = earlier.first().and_then(|placement| Some(placement.portions.first()?.node));
        let locality = Locality { network, fit: &fit, eager, most_leaves, near };
        if self.topology == TopologyUse::WhereBinding {
            return locality.place_anywhere(&scattered, &required, others(), cost);
        }
        let mut candidates = Vec::with_capacity(nodes.len());
        candidates.extend(others());
        locality.place(&scattered, &required, &candidates, cost)
    }

    /// The first start after now and not before `from`. It is never later than a `hint` that still holds.
    pub fn earliest(
        &self,
        gang: &Gang,
        from: Timestamp,
        hint: Option<Timestamp>,
        arrange: Arrange,
    ) -> Option<(Timestamp, Vec<Placement>)> {
        // The closest set takes a look at every node, so it is chosen only once the time is known.
        if self.seeks_closeness(gang) {
            let (start, any) =
                Self { topology: TopologyUse::WhereBinding, ..*self }.earliest(gang, from, hint, arrange)?;
            return Some((start, self.at(gang, start, arrange).unwrap_or(any)));
        }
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
        // A hint is mostly still the earliest, and then the time before it settles that.
        let mut before_hint = high.checked_sub(1).filter(|_| hints.contains(&best.0));
        while low < high {
            let middle = before_hint.take().unwrap_or((low + high) / 2);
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
        let mut openings: Vec<Timestamp> = gang.ends_of_switch_waits(self.now).collect();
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
