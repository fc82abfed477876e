//! Dropping the records of usage that no longer count for anything.

use std::ops::Bound;

use muster_model::{Span, Timestamp};

use crate::state::{Consumer, Consumption, Event};
use crate::{Core, State};

const INTERVAL: Span = Span::from_days(1);
/// An association that is deleted and added again within this time has its usage back.
const KEPT: Span = Span::from_days(30);

impl Core {
    /// It asks for no turn of its own, since records only pile up while there are turns.
    pub(super) fn prune_usage(&mut self) {
        let walk = &mut self.volatile.usage_walk;
        if self.now < walk.due {
            return;
        }
        let from = walk.last.take().map_or(Bound::Unbounded, Bound::Excluded);
        let mut part = self.state.consumption.range((from, Bound::Unbounded));
        let mut events = Vec::new();
        for (consumer, used) in part.by_ref().take(self.jobs_per_turn) {
            walk.last = Some(consumer.clone());
            let next = match (used.obsolete_since, is_obsolete(&self.state, self.now, consumer, used)) {
                (Some(since), true) if self.now - since >= KEPT => None,
                (None, true) => Some(Consumption { obsolete_since: Some(self.now), ..used.clone() }),
                (Some(_), false) => Some(Consumption { obsolete_since: None, ..used.clone() }),
                (Some(_), true) | (None, false) => continue,
            };
            events.push(Event::UsagePut(consumer.clone(), next));
        }
        if part.next().is_none() {
            walk.last = None;
            walk.due = self.now + INTERVAL;
        }
        for event in events {
            self.state.emit(event);
        }
    }
}

/// Nothing of it runs, and it has faded away or is of an association that does not exist.
fn is_obsolete(state: &State, now: Timestamp, consumer: &Consumer, used: &Consumption) -> bool {
    let is_gone = match consumer {
        Consumer::Member(account, user) => !account.is_empty() && state.site.accounts.member(account, user).is_none(),
        Consumer::Share(_) => false,
    };
    used.cpus == 0 && (is_gone || used.core_seconds(now, state.config.scheduling.half_life) < 1.0)
}
