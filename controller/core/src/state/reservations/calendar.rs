//! The reservations of some nodes, in order of time.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use muster_model::{Span, Timestamp};

use crate::domain::{Name, Reservation};

#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Calendar {
    tracks: BTreeMap<Rhythm, Track>,
}

/// What the reservations of a track have in common.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rhythm {
    period: Option<Span>,
    /// None lasts longer, and each lasts more than half as long. So those that reach into a time began shortly before.
    longest: Span,
}

/// By start, or for those that repeat by the start's place in the period.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Track {
    rhythm: Rhythm,
    reservations: BTreeMap<(i64, Name), Arc<Reservation>>,
}

impl Rhythm {
    fn of(reservation: &Reservation) -> Self {
        let longest = Span((reservation.end - reservation.start).0.next_power_of_two());
        Self { period: reservation.period, longest }
    }

    fn place(self, time: Timestamp) -> i64 {
        self.period.and_then(|period| time.0.checked_rem_euclid(period.0 as i64)).unwrap_or(time.0)
    }
}

impl Calendar {
    pub fn insert(&mut self, reservation: &Arc<Reservation>) {
        let rhythm = Rhythm::of(reservation);
        let track = self.tracks.entry(rhythm).or_insert_with(|| Track { rhythm, reservations: BTreeMap::new() });
        track.reservations.insert((rhythm.place(reservation.start), reservation.name.clone()), reservation.clone());
    }

    pub fn remove(&mut self, reservation: &Reservation) {
        let rhythm = Rhythm::of(reservation);
        let Some(track) = self.tracks.get_mut(&rhythm) else { return };
        track.reservations.remove(&(rhythm.place(reservation.start), reservation.name.clone()));
        if track.reservations.is_empty() {
            self.tracks.remove(&rhythm);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.tracks.is_empty()
    }

    pub fn tracks(&self) -> impl Iterator<Item = &Track> {
        self.tracks.values()
    }
}

impl Track {
    pub fn all(&self) -> impl Iterator<Item = &Reservation> {
        self.reservations.values().map(Arc::as_ref)
    }

    fn between(&self, places: Range<i64>) -> impl DoubleEndedIterator<Item = &Reservation> {
        let keys = (places.start, Name::default())..(places.end.max(places.start), Name::default());
        self.reservations.range(keys).map(|(_, reservation)| &**reservation)
    }

    /// Those with an occurrence that overlaps the interval. If they do not repeat, the last to start comes first.
    pub fn overlapping(&self, during: Range<Timestamp>) -> impl Iterator<Item = &Reservation> {
        let from = during.start - self.rhythm.longest;
        let length = (during.end - from).0 as i64;
        let (places, wrapped) = match self.rhythm.period.map(|period| period.0 as i64) {
            None => (from.0..during.end.0, None),
            Some(period) if length >= period => (i64::MIN..i64::MAX, None),
            Some(period) => {
                let first = self.rhythm.place(from);
                (first..first + length, Some(0..first + length - period))
            }
        };
        let near = self.between(places).rev().chain(wrapped.into_iter().flat_map(|places| self.between(places)));
        near.filter(move |reservation| reservation.overlaps(&during))
    }

    /// Among these is the one whose occurrence is the next to start.
    pub fn next_from(&self, time: Timestamp) -> impl Iterator<Item = &Reservation> {
        let (from, count) = if self.rhythm.period.is_some() { (i64::MIN, usize::MAX) } else { (time.0, 1) };
        self.between(from..i64::MAX).take(count)
    }
}
