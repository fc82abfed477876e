//! The times at which a gap between a node's reservations begins that is long enough for a job.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use muster_model::{Span, Timestamp};

use crate::domain::{NodeId, Reservation};
use crate::state::Reservations;

/// Reservations may repeat for ever, so only this many of their later occurrences are looked at on one node, and in all.
const MAX_REPEATS_ON_A_NODE: u32 = 200;
const MAX_REPEATS: u32 = 2000;

/// In order of time. It does no work for the times that are not asked for.
pub struct Gaps<'a> {
    reservations: &'a Reservations,
    length: Span,
    /// For each node, when a gap may begin next, and how many repeats it has had.
    ends: BinaryHeap<Reverse<(End, NodeId, u32)>>,
    repeats_left: u32,
    last_looked_at: Timestamp,
    last_found: Timestamp,
}

/// Of an occurrence.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct End {
    at: Timestamp,
    is_repeat: bool,
}

impl<'a> Gaps<'a> {
    pub fn after(
        time: Timestamp,
        reservations: &'a Reservations,
        nodes: impl Iterator<Item = NodeId>,
        length: Span,
    ) -> Self {
        let mut gaps = Self {
            reservations,
            length,
            ends: BinaryHeap::new(),
            repeats_left: MAX_REPEATS,
            last_looked_at: time,
            last_found: time,
        };
        // One node stands for all that have the same reservations.
        let unlike: BTreeMap<_, _> = nodes.filter_map(|node| Some((reservations.smallest_span(node)?, node))).collect();
        for node in unlike.into_values() {
            gaps.look_at(node, time, 0);
        }
        gaps
    }

    /// Whether the job fits at this time. Either way, notes when to look at the node again.
    fn look_at(&mut self, node: NodeId, time: Timestamp, repeats: u32) -> bool {
        let may_repeat = repeats < MAX_REPEATS_ON_A_NODE && self.repeats_left > 0;
        let occurrence = |reservation: &Reservation| {
            let (start, end) = reservation.occurrence_after(time)?;
            let leaves_room = reservation.period.is_none_or(|period| period - (end - start) >= self.length);
            let at = if leaves_room { end } else { Timestamp::NEVER };
            let is_repeat = end != reservation.end;
            (may_repeat || !is_repeat).then_some((start, End { at, is_repeat }))
        };
        let in_the_way = self.reservations.last_overlapping(node, time..time + self.length);
        let blocked_until = in_the_way.filter_map(occurrence).map(|(_, end)| end).max();
        let end_of_next = || Some(self.reservations.next_from(node, time).filter_map(occurrence).min()?.1);
        if let Some(end) = blocked_until.or_else(end_of_next).filter(|end| time < end.at && end.at < Timestamp::NEVER) {
            self.ends.push(Reverse((end, node, repeats)));
        }
        blocked_until.is_none()
    }
}

impl Iterator for Gaps<'_> {
    type Item = Timestamp;

    fn next(&mut self) -> Option<Timestamp> {
        loop {
            let Reverse((end, node, repeats)) = self.ends.pop()?;
            if end.is_repeat && end.at > self.last_looked_at {
                self.repeats_left = self.repeats_left.saturating_sub(1);
            }
            self.last_looked_at = end.at;
            if self.look_at(node, end.at, repeats + u32::from(end.is_repeat)) && end.at > self.last_found {
                self.last_found = end.at;
                return Some(end.at);
            }
        }
    }
}
