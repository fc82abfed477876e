//! When the jobs that have ended may leave memory. They are kept by owner, so that one owner's can be passed over at once.

use std::collections::BTreeSet;

use muster_model::{JobId, Timestamp, Uid};

use crate::state::bugs::Sign;

#[derive(Debug, Default, PartialEq)]
pub struct Expiries {
    all: BTreeSet<(Uid, Timestamp, JobId)>,
    /// Each owner's earliest.
    firsts: BTreeSet<(Timestamp, Uid)>,
}

impl Expiries {
    /// Each with the time of their earliest, in that order.
    pub fn owners(&self) -> impl Iterator<Item = (Timestamp, Uid)> + '_ {
        self.firsts.iter().copied()
    }

    /// In order of time.
    pub fn of(&self, owner: Uid) -> impl Iterator<Item = (Timestamp, JobId)> + '_ {
        let from_first = self.all.range((owner, Timestamp(i64::MIN), JobId(0))..);
        from_first.take_while(move |entry| entry.0 == owner).map(|&(_, at, id)| (at, id))
    }

    pub(super) fn count(&mut self, owner: Uid, at: Timestamp, id: JobId, sign: Sign) {
        let first = |expiries: &Self| expiries.of(owner).next().map(|(at, _)| (at, owner));
        if let Some(earlier) = first(self) {
            self.firsts.remove(&earlier);
        }
        match sign {
            Sign::Plus => self.all.insert((owner, at, id)),
            Sign::Minus => self.all.remove(&(owner, at, id)),
        };
        let now_first = first(self);
        self.firsts.extend(now_first);
    }
}
