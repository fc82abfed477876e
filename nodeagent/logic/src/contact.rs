//! Heartbeats to the controller and probes of other nodes, which renew the [`Lease`].

use std::collections::VecDeque;

use muster_model::{Span, Timestamp};
use muster_proto::pb;

use crate::Action;
use crate::lease::Lease;

const LONGEST_PROBE: Span = Span::from_secs(3);

#[derive(Debug, Clone)]
pub(crate) struct Contact {
    pub lease: Lease,
    stream: Option<Stream>,
    probe: Option<Probe>,
    next_probe: Timestamp,
}

#[derive(Debug, Clone)]
struct Stream {
    opened: Timestamp,
    next_heartbeat: Timestamp,
    /// When each unanswered heartbeat was sent.
    unanswered: VecDeque<Timestamp>,
    /// The peers that the controller offers as witnesses. Only those that answer become so, or a firewall between
    /// nodes would kill their jobs at the controller's first outage.
    candidates: Vec<pb::Peer>,
    next_review: Option<Timestamp>,
}

#[derive(Debug, Clone, Copy)]
struct Probe {
    began: Timestamp,
    /// It includes the present candidates.
    is_review: bool,
}

impl Contact {
    pub fn new(now: Timestamp, lease: Lease) -> Self {
        Self { lease, stream: None, probe: None, next_probe: now }
    }

    pub fn is_connected(&self) -> bool {
        self.stream.is_some()
    }

    pub fn connect(&mut self, now: Timestamp) {
        self.stream = Some(Stream {
            opened: now,
            next_heartbeat: now,
            unanswered: VecDeque::new(),
            candidates: Vec::new(),
            next_review: None,
        });
    }

    pub fn disconnect(&mut self) {
        self.stream = None;
    }

    pub fn set_timeout(&mut self, now: Timestamp, timeout: Span, out: &mut Vec<Action>) {
        self.lease.want_timeout(timeout, now, out);
        if let Some(stream) = &mut self.stream {
            stream.next_heartbeat = now;
        }
    }

    pub fn offer(&mut self, now: Timestamp, candidates: Vec<pb::Peer>) {
        if let Some(stream) = &mut self.stream {
            stream.candidates = candidates;
            stream.next_review = Some(now);
        }
        if let Some(probe) = &mut self.probe {
            probe.is_review = false;
        }
    }

    /// Any order shows that Hello has arrived.
    pub fn ordered(&mut self, out: &mut Vec<Action>) {
        if let Some(stream) = &self.stream {
            self.lease.renew(stream.opened, out);
        }
    }

    pub fn heard(&mut self, out: &mut Vec<Action>) {
        if let Some(sent) = self.stream.as_mut().and_then(|stream| stream.unanswered.pop_front()) {
            self.lease.renew(sent, out);
        }
    }

    /// After a lapse of the lease, what is still on its way may be about attempts that have been given up since.
    pub fn drop_stale_stream(&mut self, now: Timestamp, out: &mut Vec<Action>) {
        if self.stream.take_if(|stream| stream.opened + self.lease.term() <= now).is_some() {
            out.push(Action::Redial);
        }
    }

    pub fn probed(&mut self, now: Timestamp, answered: &[pb::Peer], out: &mut Vec<Action>) {
        let Some(probe) = self.probe.take() else { return };
        if self.lease.has_quorum(answered) {
            self.lease.renew(probe.began, out);
        }
        // A stream that was opened since the probe began has had no offer yet.
        let Some(stream) = self.stream.as_mut().filter(|stream| probe.is_review && stream.next_review.is_some()) else {
            return;
        };
        let reached: Vec<pb::Peer> = stream.candidates.iter().filter(|peer| answered.contains(peer)).cloned().collect();
        let has_all = reached.len() == stream.candidates.len();
        stream.next_review = Some(now + if has_all { self.lease.timeout() } else { self.lease.interval() });
        self.lease.want_witnesses(reached, now, out);
    }

    /// An idle node probes too. Taken for dead, it would lose the results that it holds and the jobs on their way to it.
    pub fn tick(&mut self, now: Timestamp, out: &mut Vec<Action>) {
        let interval = self.lease.interval();
        if let Some(stream) = &mut self.stream {
            if stream.unanswered.front().is_some_and(|&sent| now - sent >= Span(3 * interval.0)) {
                self.stream = None;
                out.push(Action::Redial);
            } else if now >= stream.next_heartbeat {
                stream.next_heartbeat = now + interval;
                stream.unanswered.push_back(now);
                out.push(Action::Heartbeat);
                if self.lease.is_unconfirmed() {
                    self.lease.declare(out);
                }
            }
        }
        if self.probe_due().is_some_and(|due| now >= due) {
            self.start_probe(now, out);
        }
    }

    fn start_probe(&mut self, now: Timestamp, out: &mut Vec<Action>) {
        let review = self.stream.as_ref().filter(|stream| stream.next_review.is_some_and(|due| due <= now));
        let mut peers = review.map(|stream| stream.candidates.clone()).unwrap_or_default();
        for witness in self.lease.witnesses() {
            if !peers.contains(witness) {
                peers.push(witness.clone());
            }
        }
        let interval = self.lease.interval();
        self.probe = Some(Probe { began: now, is_review: review.is_some() });
        self.next_probe = now + Span(interval.0 / 2);
        out.push(Action::Probe { peers, within: interval.min(LONGEST_PROBE) });
    }

    pub fn next_wake(&self) -> Option<Timestamp> {
        let heartbeat = self.stream.as_ref().map(|stream| stream.next_heartbeat);
        heartbeat.into_iter().chain(self.probe_due()).min()
    }

    fn probe_due(&self) -> Option<Timestamp> {
        if self.probe.is_some() {
            return None;
        }
        let renewed = self.lease.until() - self.lease.term();
        let two_heartbeats_missed = renewed + Span(5 * self.lease.interval().0 / 2);
        let renewal = two_heartbeats_missed.max(self.next_probe);
        let review = self.stream.as_ref().and_then(|stream| stream.next_review);
        Some(review.map_or(renewal, |review| review.min(renewal)))
    }
}
