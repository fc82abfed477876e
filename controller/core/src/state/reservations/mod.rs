//! The reservations, by name, time and node. A question costs only as much as those that it meets.

mod calendar;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Bound, Range};
use std::sync::Arc;

use muster_model::{Span, Timestamp};
use rustc_hash::FxHashMap;

use self::calendar::{Calendar, Track};
use super::bugs::compare;
use crate::domain::{Name, NodeId, Reservation};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Reservations {
    by_name: BTreeMap<Name, Arc<Reservation>>,
    by_key: FxHashMap<u64, Name>,
    starts: BTreeSet<(Timestamp, Name)>,
    ends: BTreeSet<(Timestamp, Name)>,
    /// By the level and the number of their span. A reservation is in the fewest spans that make up its nodes, so one of
    /// the whole cluster takes little room.
    calendars: Vec<FxHashMap<u32, Calendar>>,
}

/// The nodes whose ids, without their last `level` bits, are `number`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct NodeSpan {
    level: usize,
    number: u32,
}

impl Reservations {
    pub fn get(&self, name: &str) -> Option<&Reservation> {
        self.by_name.get(name).map(Arc::as_ref)
    }

    pub fn created_with(&self, key: u64) -> Option<&Name> {
        self.by_key.get(&key)
    }

    pub fn is_empty(&self) -> bool {
        self.by_name.is_empty()
    }

    /// In order of name.
    pub fn iter(&self) -> impl Iterator<Item = &Reservation> {
        self.by_name.values().map(Arc::as_ref)
    }

    /// Those with later names, in order.
    pub fn after(&self, name: &str) -> impl Iterator<Item = &Reservation> + use<'_> {
        self.by_name.range::<str, _>((Bound::Excluded(name), Bound::Unbounded)).map(|(_, reservation)| &**reservation)
    }

    pub fn first_to_end(&self) -> Option<&Reservation> {
        self.get(&self.ends.first()?.1)
    }

    /// When one next starts or ends.
    pub fn next_change(&self, now: Timestamp) -> Option<Timestamp> {
        let next =
            |times: &BTreeSet<(Timestamp, Name)>| Some(times.range((now + Span(1), Name::default())..).next()?.0);
        next(&self.starts).into_iter().chain(next(&self.ends)).min()
    }

    fn calendars_of(&self, node: NodeId) -> impl Iterator<Item = (NodeSpan, &Calendar)> {
        self.calendars.iter().enumerate().filter_map(move |(level, calendars)| {
            let number = node.0 >> level;
            Some((NodeSpan { level, number }, calendars.get(&number)?))
        })
    }

    fn tracks_of(&self, node: NodeId) -> impl Iterator<Item = &Track> {
        self.calendars_of(node).flat_map(|(_, calendar)| calendar.tracks())
    }

    /// Nodes with the same answer have the same reservations, and with `None` they have none.
    pub fn smallest_span(&self, node: NodeId) -> Option<NodeSpan> {
        self.calendars_of(node).next().map(|(span, _)| span)
    }

    pub fn on(&self, node: NodeId) -> impl Iterator<Item = &Reservation> {
        self.tracks_of(node).flat_map(Track::all)
    }

    /// Those of a node that have an occurrence in the interval.
    pub fn overlapping(&self, node: NodeId, during: Range<Timestamp>) -> impl Iterator<Item = &Reservation> {
        self.tracks_of(node).flat_map(move |track| track.overlapping(during.clone()))
    }

    /// A few of those, and none only if there are none. Of the ones that do not repeat it has the last to start.
    pub fn last_overlapping(&self, node: NodeId, during: Range<Timestamp>) -> impl Iterator<Item = &Reservation> {
        self.tracks_of(node).filter_map(move |track| track.overlapping(during.clone()).next())
    }

    /// All of a node's that repeat, and a few others, of which one is the next to start.
    pub fn next_from(&self, node: NodeId, time: Timestamp) -> impl Iterator<Item = &Reservation> {
        self.tracks_of(node).flat_map(move |track| track.next_from(time))
    }

    pub fn insert(&mut self, reservation: Reservation) {
        self.remove(&reservation.name);
        let reservation = Arc::new(reservation);
        if reservation.key != 0 {
            self.by_key.insert(reservation.key, reservation.name.clone());
        }
        self.starts.insert((reservation.start, reservation.name.clone()));
        self.ends.insert((reservation.end, reservation.name.clone()));
        for NodeSpan { level, number } in spans_of(&reservation.nodes) {
            self.calendars.resize_with(self.calendars.len().max(level + 1), FxHashMap::default);
            self.calendars[level].entry(number).or_default().insert(&reservation);
        }
        self.by_name.insert(reservation.name.clone(), reservation);
    }

    pub(super) fn remove(&mut self, name: &str) {
        let Some(reservation) = self.by_name.remove(name) else { return };
        self.by_key.remove(&reservation.key);
        self.starts.remove(&(reservation.start, reservation.name.clone()));
        self.ends.remove(&(reservation.end, reservation.name.clone()));
        for NodeSpan { level, number } in spans_of(&reservation.nodes) {
            let Some(calendar) = self.calendars[level].get_mut(&number) else { continue };
            calendar.remove(&reservation);
            if calendar.is_empty() {
                self.calendars[level].remove(&number);
            }
        }
        while self.calendars.last().is_some_and(FxHashMap::is_empty) {
            self.calendars.pop();
        }
    }

    pub(super) fn check(&self) -> Result<(), String> {
        let mut fresh = Self::default();
        for reservation in self.iter() {
            fresh.insert(reservation.clone());
        }
        compare("the reservations", self, &fresh)
    }
}

/// The nodes are in order of id.
fn spans_of(nodes: &[NodeId]) -> Vec<NodeSpan> {
    let mut spans = Vec::new();
    for run in nodes.chunk_by(|a, b| a.0.checked_add(1) == Some(b.0)) {
        let mut rest = run;
        while let Some(first) = rest.first() {
            let level = first.0.trailing_zeros().min(rest.len().ilog2()) as usize;
            spans.push(NodeSpan { level, number: first.0 >> level });
            rest = &rest[1 << level..];
        }
    }
    spans
}
