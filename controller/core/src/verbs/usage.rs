//! Resetting usage, and dropping the records of it that no longer count for anything.

use std::ops::Bound;

use muster_model::{Span, Timestamp};

use crate::domain::{Membership, Name, Totals};
use crate::state::{Consumer, Consumption, Event};
use crate::{Core, State};

const INTERVAL: Span = Span::from_days(1);
/// An association that is deleted and added again within this time has its usage back.
const KEPT: Span = Span::from_days(30);

/// Whose usage `sacctmgr` sets to 0.
#[derive(Debug, Clone, PartialEq)]
pub enum UsageOf {
    /// With the accounts below it.
    Account(Name),
    Member(Membership),
    Qos(Name),
}

impl Core {
    /// A user's own share is reset with any of their associations.
    pub(super) fn reset_usage(&mut self, whose: UsageOf) {
        let state = &self.state;
        let (consumers, above): (Vec<Consumer>, Vec<Consumer>) = match whose {
            UsageOf::Account(name) => (state.consumers_below(&name), state.accounts_from(&name).skip(1).collect()),
            UsageOf::Member(membership) => {
                let above = state.accounts_from(&membership.account).collect();
                (vec![membership.into()], above)
            }
            UsageOf::Qos(name) => (vec![Consumer::Qos(name)], Vec::new()),
        };
        let forgiven = state.spent_by(&consumers[0], self.now);
        for consumer in above {
            let Some(earlier) = self.state.consumption.get(&consumer) else { continue };
            let spent = self.state.spent_by(&consumer, self.now).combined(&forgiven, u64::saturating_sub);
            let lessened = Consumption { spent, at: self.now, ..earlier.clone() };
            self.state.emit(Event::UsagePut(consumer, Some(lessened)));
        }
        let own_share = |consumer: &Consumer| Some(Consumer::Share(consumer.membership()?.user));
        for consumer in consumers.iter().filter_map(own_share).chain(consumers.iter().cloned()) {
            // An account has no record until a job below it has stopped.
            let fresh = matches!(consumer, Consumer::Account(_)).then(Consumption::default);
            let Some(earlier) = self.state.consumption.get(&consumer).cloned().or(fresh) else { continue };
            let reset =
                Consumption { used: 0, spent: Totals::default(), reset_at: Some(self.now), at: self.now, ..earlier };
            self.state.emit(Event::UsagePut(consumer, Some(reset)));
        }
        self.schedule.mark_stale();
    }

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
        Consumer::Member(account, _) | Consumer::PartitionMember(account, ..) => {
            !account.is_empty() && consumer.membership().is_some_and(|key| state.site.accounts.member(&key).is_none())
        }
        Consumer::Qos(name) => state.site.accounts.qos(name).is_none(),
        Consumer::Account(name) => state.site.accounts.account(name).is_none(),
        Consumer::Share(_) => false,
    };
    let has_faded =
        used.core_seconds(now, state.half_life_of(consumer)) < 1.0 && state.spent_by(consumer, now).cpus < 1000;
    used.cpus == 0 && (is_gone || has_faded)
}
