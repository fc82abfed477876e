//! Heartbeats, and the lease under which jobs run.
//!
//! The controller requeues a node's jobs `node_timeout` after it last heard from it, counted afresh when it starts.
//! So jobs may run for most of that time from the sending of a heartbeat that was answered, or from the start of a
//! probe which showed that there is no controller to hear one.

use std::collections::VecDeque;

use muster_model::{Span, Timestamp};

use crate::{Action, Probe};

const LONGEST_INTERVAL: Span = Span::from_secs(10);
/// The rest of the time-out is for the killing itself, and for peers to find a controller that has just returned.
const LEASE_PERCENT: u64 = 85;

#[derive(Debug, Clone)]
pub(crate) struct Contact {
    timeout: Span,
    pub peers: Vec<String>,
    pub lease: Timestamp,
    stream: Option<Stream>,
    /// When the probe under way began.
    probing: Option<Timestamp>,
    next_probe: Timestamp,
}

#[derive(Debug, Clone)]
struct Stream {
    opened: Timestamp,
    next_heartbeat: Timestamp,
    /// When each unanswered heartbeat was sent.
    unanswered: VecDeque<Timestamp>,
}

impl Contact {
    pub fn new(now: Timestamp, timeout: Span, peers: Vec<String>, lease: Option<Timestamp>) -> Self {
        let mut contact = Self { timeout, peers, lease: now, stream: None, probing: None, next_probe: now };
        contact.lease = lease.unwrap_or(now + contact.term());
        contact
    }

    pub fn is_connected(&self) -> bool {
        self.stream.is_some()
    }

    pub fn has_controller(&self, now: Timestamp) -> bool {
        let timely = |stream: &Stream| stream.unanswered.front().is_none_or(|&sent| now - sent <= self.interval());
        self.stream.as_ref().is_some_and(timely)
    }

    /// Returns whether this opens a stream.
    pub fn configure(&mut self, now: Timestamp, timeout: Span) -> bool {
        self.timeout = timeout;
        let opens = self.stream.is_none();
        self.stream
            .get_or_insert(Stream { opened: now, next_heartbeat: now, unanswered: VecDeque::new() })
            .next_heartbeat = now;
        opens
    }

    pub fn disconnect(&mut self) {
        self.stream = None;
    }

    /// Any order shows that Hello has arrived.
    pub fn ordered(&mut self, out: &mut Vec<Action>) {
        if let Some(opened) = self.stream.as_ref().map(|stream| stream.opened) {
            self.renew(opened, out);
        }
    }

    pub fn heard(&mut self, out: &mut Vec<Action>) {
        let Some(sent) = self.stream.as_mut().and_then(|stream| stream.unanswered.pop_front()) else { return };
        // A reload may have shortened the time-out.
        self.lease = self.lease.min(sent + self.term() - Span(1));
        self.renew(sent, out);
    }

    pub fn probed(&mut self, probe: Probe, out: &mut Vec<Action>) {
        let Some(began) = self.probing.take() else { return };
        let alone = !self.peers.is_empty() && !probe.peer_answered && !probe.controller_host_answered;
        if !probe.peer_has_controller && !alone {
            self.renew(began, out);
        }
    }

    /// A node that is not `busy` has nothing to lose, and asks nobody.
    pub fn tick(&mut self, now: Timestamp, busy: bool, out: &mut Vec<Action>) {
        let interval = self.interval();
        if let Some(stream) = &mut self.stream {
            if stream.unanswered.front().is_some_and(|&sent| now - sent >= Span(3 * interval.0)) {
                self.stream = None;
                out.push(Action::Redial);
            } else if now >= stream.next_heartbeat {
                stream.next_heartbeat = now + interval;
                stream.unanswered.push_back(now);
                out.push(Action::Heartbeat);
            }
        }
        if busy && self.probe_due().is_some_and(|due| now >= due) {
            self.probing = Some(now);
            self.next_probe = now + Span(interval.0 / 2);
            out.push(Action::Probe { peers: self.peers.clone(), within: interval.min(Span::from_secs(3)) });
        }
    }

    pub fn next_wake(&self, busy: bool) -> Option<Timestamp> {
        let heartbeat = self.stream.as_ref().map(|stream| stream.next_heartbeat);
        [heartbeat, self.probe_due().filter(|_| busy)].into_iter().flatten().min()
    }

    fn probe_due(&self) -> Option<Timestamp> {
        let silent = self.lease - self.term() + Span(5 * self.interval().0 / 2);
        self.probing.is_none().then(|| silent.max(self.next_probe))
    }

    fn renew(&mut self, from: Timestamp, out: &mut Vec<Action>) {
        if from + self.term() > self.lease {
            self.lease = from + self.term();
            out.push(Action::Lease(self.lease));
        }
    }

    fn term(&self) -> Span {
        Span(self.timeout.0 / 100 * LEASE_PERCENT)
    }

    fn interval(&self) -> Span {
        Span(self.timeout.0 / 8).clamp(Span(10), LONGEST_INTERVAL)
    }
}
