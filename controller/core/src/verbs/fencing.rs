//! A silent node, and when its jobs are known to be dead.
//!
//! Silence alone proves nothing: the node may be well, and the controller the one that is cut off. Its jobs are given up
//! only when enough of its witnesses have not heard from it either, for as long as its lease can last, or when an
//! administrator has declared it down. A reboot and a provider's word are certain too, and are dealt with elsewhere.

use muster_model::{Span, Timestamp, quorum};

use super::clock::has_unconfirmed_start;
use super::provider::mark_for_release;
use super::volatile::Volatile;
use super::witnesses::choose_witnesses_soon;
use crate::domain::*;
use crate::state::{LinkChange, StateWriter};
use crate::{Core, Effect, Notice, Order, State};

const LONGEST_TWO_HEARTBEATS: Span = Span::from_secs(25);
const SHORTEST_ROUND: Span = Span::from_secs(1);
const LONGEST_ROUND: Span = Span::from_secs(10);
/// A witness may have heard from the node a little later than the controller did, so a second round often settles it.
const ROUNDS_BEFORE_NOTICE: u32 = 2;

/// A witness's answer to an inquiry.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Testimony {
    pub about: NodeId,
    pub asked: Timestamp,
    /// For this long it has answered no probe of that node's.
    pub silent_for: Span,
    /// It did answer one then. Otherwise that is only when its own agent started.
    pub has_heard: bool,
}

impl Core {
    /// Why jobs wait for the node, and what settles that.
    pub fn advice_on(&self, node: &Node) -> Option<String> {
        let is_overdue =
            self.state.site.restore.is_some() && node.is_awaited() && self.state.roll_call_until(self.now).is_none();
        let doubt = doubt(&self.state, self.now, node).or(is_overdue.then_some(Doubt::Unreported))?;
        Some(doubt.advice(node.name()))
    }

    pub fn on_heartbeat(&mut self, id: NodeId) {
        let node = self.state.node(id);
        let had_stalled = node.link.connected && !is_answering(&self.state, self.now, node);
        let may_have_started_late = had_stalled && has_unconfirmed_start(&self.state, self.now, node);
        on_heartbeat(&mut self.state, &mut self.volatile, self.now, id);
        if may_have_started_late {
            // Its next hello says when its jobs really started.
            self.state.change_link(id, LinkChange::ToldTime(false));
            self.drop_link(id);
        }
    }

    pub(super) fn check_silence(&mut self, id: NodeId) {
        let node = self.state.node(id);
        let is_powered = node.record.rental.as_ref().map_or(!node.offer.elastic, |rental| rental.power == Power::On);
        let is_expected = node.is_present() && is_powered || !node.occupants.is_empty();
        let Some(heard) = node.link.heard.filter(|_| is_expected) else { return };
        let is_news = (node.link.connected || node.record.down.is_none()) && !node.is_rebooting();
        if !self.volatile.is_due(self.now, heard + silence_timeout(&self.state, node)) {
            return;
        }
        self.drop_link(id);
        if is_news {
            mark_for_release(&mut self.state, &mut self.volatile, self.now, id);
            let downtime = Downtime {
                cause: Cause::Silence,
                reason: "Not responding".into(),
                by: self.state.controller_uid,
                at: self.now,
            };
            self.state.edit_node(id, |record| _ = record.down.get_or_insert(downtime));
            self.outbox.announce(Notice::NodeDown(id, "Not responding".into()));
        }
        if self.state.node(id).occupants.is_empty() {
            self.give_up_node(id);
        } else {
            self.inquire(id);
        }
    }

    /// Asks the node's witnesses about it, round after round.
    fn inquire(&mut self, id: NodeId) {
        let node = self.state.node(id);
        let witnesses = node.record.lease.as_ref().map_or(&[][..], |terms| &terms.witnesses);
        let asked: Vec<NodeId> = witnesses.iter().copied().filter(|&id| self.state.node(id).link.connected).collect();
        let can_settle = asked.len() >= quorum::to_give_up(witnesses.len());
        let round_length = Span(silence_timeout(&self.state, node).0 / 8).clamp(SHORTEST_ROUND, LONGEST_ROUND);
        let mut inquiry = node.link.inquiry.clone().unwrap_or_default();
        let is_round_over = inquiry.rounds == 0 || inquiry.asked + round_length <= self.now;

        let has_had_answers = asked.is_empty() || inquiry.rounds > 1 || inquiry.rounds == 1 && is_round_over;
        if node.record.declared_dead && has_had_answers && !is_seen_alive(&self.state, self.now, node) {
            return self.give_up_node(id);
        }
        if is_round_over {
            if !inquiry.is_announced
                && (!can_settle || inquiry.rounds >= ROUNDS_BEFORE_NOTICE)
                && let Some(doubt) = doubt(&self.state, self.now, node)
            {
                inquiry.is_announced = true;
                self.outbox.announce(Notice::NodeInDoubt(id, doubt));
            }
            inquiry.asked = self.now;
            inquiry.rounds += 1;
            inquiry.agreeing.clear();
            for witness in asked {
                self.outbox.order(&self.state, witness, Order::Inquire { about: id, asked: self.now });
            }
        }
        self.volatile.sweep_by(inquiry.asked + round_length);
        self.state.change_link(id, LinkChange::Inquiry(inquiry));
    }

    pub fn on_testimony(&mut self, witness: NodeId, testimony: Testimony) {
        let id = testimony.about;
        let Some(terms) = self.state.node(id).record.lease.clone() else { return };
        // The answer took some time to come, so this is if anything too late.
        let last_heard = self.now - testimony.silent_for;
        let Some(mut inquiry) = self.state.node(id).link.inquiry.clone() else { return };
        if inquiry.asked != testimony.asked || !terms.witnesses.contains(&witness) {
            return;
        }
        if last_heard + terms.timeout <= inquiry.asked {
            inquiry.agreeing.insert(witness);
        } else if testimony.has_heard {
            inquiry.seen_alive = inquiry.seen_alive.max(Some(last_heard));
        }
        // In one and the same stretch of time it had neither the controller nor a quorum, so its lease ran out.
        let has_expired = inquiry.agreeing.len() >= quorum::to_give_up(terms.witnesses.len());
        self.state.change_link(id, LinkChange::Inquiry(inquiry));
        if has_expired {
            self.give_up_node(id);
        }
    }

    pub(super) fn drop_link(&mut self, id: NodeId) {
        let Link { connected: was_connected, has_dropped: had_dropped, .. } = self.state.node(id).link;
        self.state.change_link(id, LinkChange::Dropped);
        if was_connected {
            self.outbox.push(Effect::Disconnect(id));
            self.schedule.mark_stale();
        }
        if !had_dropped {
            choose_witnesses_soon(&self.state, &mut self.volatile, self.now);
        }
    }

    /// Nothing runs on the node any more, for certain.
    pub(super) fn give_up_node(&mut self, id: NodeId) {
        self.drop_link(id);
        self.state.change_link(id, LinkChange::GivenUp);
        self.schedule.mark_stale();
        let is_silent = self.state.node(id).record.down.is_some();
        let cause = if is_silent { "it stopped responding" } else { "its provider no longer has it" };
        for job in self.state.jobs_on(id) {
            self.fail_on(job, id, cause);
            self.clear_node(job, id, StepEnd::Lost);
        }
    }
}

/// A reload reaches a node only while it is connected, so the time-out that it has is the least that counts.
fn silence_timeout(state: &State, node: &Node) -> Span {
    let own = node.record.lease.as_ref().map(|terms| terms.timeout);
    own.unwrap_or_default().max(state.config.node_timeout)
}

/// `None` unless the node holds jobs that cannot be given up.
pub(crate) fn doubt(state: &State, now: Timestamp, node: &Node) -> Option<Doubt> {
    if node.link.connected || node.record.down.is_none() || node.occupants.is_empty() {
        None
    } else if is_seen_alive(state, now, node) {
        Some(Doubt::Alive)
    } else {
        (!node.record.declared_dead).then_some(Doubt::Unknown)
    }
}

fn is_seen_alive(state: &State, now: Timestamp, node: &Node) -> bool {
    let seen = node.link.inquiry.as_ref().and_then(|inquiry| inquiry.seen_alive);
    seen.is_some_and(|seen| now - seen < Span(silence_timeout(state, node).0 / 2))
}

/// The node has not missed two heartbeats.
pub(super) fn is_answering(state: &State, now: Timestamp, node: &Node) -> bool {
    let two_heartbeats = Span(silence_timeout(state, node).0 / 4).min(LONGEST_TWO_HEARTBEATS);
    node.link.connected && node.link.heard.is_some_and(|at| now - at < two_heartbeats)
}

/// A node on another host has been answering for this long, so the controller's own link is not the trouble.
pub(super) fn has_been_reachable_for(state: &State, now: Timestamp, span: Span) -> bool {
    let was_heard_in_it = |node: &Node| node.link.heard.is_some_and(|at| now - at < span);
    let shows_it = |node: &Node| {
        node.is_remote()
            && is_answering(state, now, node)
            && was_heard_in_it(node)
            && node.link.answering_since + span <= now
    };
    state.nodes().iter().any(shows_it)
}

/// For `State=DOWN`. Of a node that answers, that says nothing about what is running on it.
pub(super) fn declare_dead_if_silent(state: &mut StateWriter, now: Timestamp, id: NodeId) {
    if !is_answering(state, now, state.node(id)) {
        state.edit_node(id, |record| record.declared_dead = true);
    }
}

pub(super) fn on_heartbeat(state: &mut StateWriter, volatile: &mut Volatile, now: Timestamp, id: NodeId) {
    if !is_answering(state, now, state.node(id)) {
        state.change_link(id, LinkChange::AnsweringAgain(now));
    }
    count_silence_from_now(state, volatile, now, id);
    if state.node(id).record.declared_dead {
        state.edit_node(id, |record| record.declared_dead = false);
    }
}

pub(super) fn count_silence_from_now(state: &mut StateWriter, volatile: &mut Volatile, now: Timestamp, id: NodeId) {
    state.change_link(id, LinkChange::Heard(now));
    volatile.sweep_by(now + state.config.node_timeout);
}
