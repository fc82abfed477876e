//! The lease under which jobs run, and the terms on which it is renewed.
//!
//! The controller may give up a node's jobs once neither it nor enough of the node's witnesses have heard from the node
//! for the terms' time-out. So jobs may run for most of that time from the sending of a heartbeat that was answered, or
//! from the start of a probe that enough witnesses answered.
//!
//! The controller relies on the last terms that reached it. Until it confirms new ones, the node keeps to both.

use muster_model::{Span, Timestamp, quorum};
use muster_proto::pb;

use crate::Action;

const LONGEST_INTERVAL: Span = Span::from_secs(10);
/// The rest of the time-out is for the killing itself.
const TERM_PERCENT: u64 = 85;

#[derive(Debug, Clone)]
pub(crate) struct Lease {
    until: Timestamp,
    serial: u64,
    terms: pb::LeaseTerms,
    former: Option<pb::LeaseTerms>,
    /// What the terms will be, once the controller has confirmed the present ones.
    wanted: pb::LeaseTerms,
}

impl Lease {
    pub fn new(now: Timestamp, timeout: Span, kept: pb::Lease, until: Option<Timestamp>) -> Self {
        let terms = kept.terms.unwrap_or(pb::LeaseTerms { timeout_millis: timeout.0, witnesses: Vec::new() });
        let mut lease = Self { until: now, serial: kept.serial, wanted: terms.clone(), terms, former: kept.former };
        let longest = now + lease.term();
        lease.until = until.map_or(longest, |until| until.min(longest));
        lease
    }

    pub fn until(&self) -> Timestamp {
        self.until
    }

    /// How long one renewal lasts.
    pub fn term(&self) -> Span {
        Span(self.timeout().0 / 100 * TERM_PERCENT)
    }

    /// Between heartbeats.
    pub fn interval(&self) -> Span {
        Span(self.timeout().0 / 8).clamp(Span(10), LONGEST_INTERVAL)
    }

    pub fn timeout(&self) -> Span {
        Span(self.in_force().map(|terms| terms.timeout_millis).fold(u64::MAX, u64::min))
    }

    fn in_force(&self) -> impl Iterator<Item = &pb::LeaseTerms> {
        std::iter::once(&self.terms).chain(&self.former)
    }

    pub fn witnesses(&self) -> impl Iterator<Item = &pb::Peer> {
        self.in_force().flat_map(|terms| &terms.witnesses)
    }

    pub fn has_quorum(&self, answered: &[pb::Peer]) -> bool {
        let has_answered = |witness: &&pb::Peer| answered.iter().any(|peer| peer.node == witness.node);
        self.in_force().all(|terms| {
            terms.witnesses.iter().filter(has_answered).count() >= quorum::to_carry_on(terms.witnesses.len())
        })
    }

    pub fn renew(&mut self, from: Timestamp, out: &mut Vec<Action>) {
        if from + self.term() > self.until {
            self.until = from + self.term();
            out.push(Action::Lease(self.until));
        }
    }

    pub fn want_timeout(&mut self, timeout: Span, now: Timestamp, out: &mut Vec<Action>) {
        self.wanted.timeout_millis = timeout.0;
        self.change_terms(now, out);
    }

    pub fn want_witnesses(&mut self, witnesses: Vec<pb::Peer>, now: Timestamp, out: &mut Vec<Action>) {
        self.wanted.witnesses = witnesses;
        self.change_terms(now, out);
    }

    /// The controller has stored the terms with this number.
    pub fn confirmed(&mut self, serial: u64, now: Timestamp, out: &mut Vec<Action>) {
        if serial == self.serial && self.former.take().is_some() {
            self.declare(out);
            self.change_terms(now, out);
        }
    }

    pub fn is_unconfirmed(&self) -> bool {
        self.former.is_some()
    }

    fn change_terms(&mut self, now: Timestamp, out: &mut Vec<Action>) {
        if self.is_unconfirmed() || self.wanted == self.terms {
            return;
        }
        self.former = Some(std::mem::replace(&mut self.terms, self.wanted.clone()));
        self.serial += 1;
        // A shorter time-out counts from the controller's hearing of it, which is after now.
        if self.until > now + self.term() {
            self.until = now + self.term();
            out.push(Action::Lease(self.until));
        }
        self.declare(out);
    }

    pub fn declare(&self, out: &mut Vec<Action>) {
        let terms = Some(self.terms.clone());
        out.push(Action::Declare(pb::Lease { serial: self.serial, terms, former: self.former.clone() }));
    }
}
