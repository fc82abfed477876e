//! Nodes set aside for some users for a time.

use std::ops::Range;

use muster_model::{Span, Timestamp};

use super::{Name, NodeId, Shape};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Reservation {
    pub name: Name,
    pub start: Timestamp,
    pub end: Timestamp,
    /// In order of id.
    pub nodes: Vec<NodeId>,
    /// A name with a leading `-` is kept out, and then all others are let in.
    pub users: Vec<String>,
    /// Unix groups, in place of users.
    pub groups: Vec<String>,
    pub accounts: Vec<String>,
    pub partition: Option<Name>,
    pub maintenance: bool,
    pub ignore_jobs: bool,
    pub overlap: bool,
    /// It comes again after this long.
    pub period: Option<Span>,
    /// The idempotency key of the request that created it, or 0.
    pub key: u64,
}

impl Reservation {
    pub fn is_active(&self, now: Timestamp) -> bool {
        self.start <= now && now < self.end
    }

    pub fn covers(&self, node: NodeId) -> bool {
        self.nodes.binary_search(&node).is_ok()
    }

    /// The first of its occurrences that ends after `time`.
    pub fn occurrence_after(&self, time: Timestamp) -> Option<(Timestamp, Timestamp)> {
        if self.end > time {
            return Some((self.start, self.end));
        }
        let period = self.period?;
        let shift = Span(((time - self.end).0 / period.0 + 1).saturating_mul(period.0));
        Some((self.start + shift, self.end + shift))
    }

    pub fn overlaps(&self, during: &Range<Timestamp>) -> bool {
        self.occurrence_after(during.start).is_some_and(|(start, _)| start < during.end)
    }

    /// Whether the two ever have an occurrence at the same time.
    pub fn ever_meets(&self, other: &Self) -> bool {
        // Each period is a multiple of the shorter ones. So once both have begun, each occurrence of the one that comes
        // more seldom meets the same.
        let is_rarer = other.period.is_some_and(|theirs| self.period.is_none_or(|own| own > theirs));
        let (rare, frequent) = if is_rarer { (self, other) } else { (other, self) };
        let first = rare.occurrence_after(frequent.start);
        let second = first.and_then(|(_, end)| rare.occurrence_after(end));
        first.into_iter().chain(second).any(|(start, end)| frequent.overlaps(&(start..end)))
    }

    /// By its users and accounts.
    pub fn admits(&self, shape: &Shape) -> bool {
        let admits = |list: &[String], name: &str| {
            let barred = list.iter().any(|entry| entry.strip_prefix('-') == Some(name));
            !barred && (list.iter().all(|entry| entry.starts_with('-')) || list.iter().any(|entry| entry == name))
        };
        admits(&self.users, &shape.owner.name) && admits(&self.accounts, shape.account())
    }
}
