//! Who leads. It is a model of what Raft promises, and not of how: any controller that reaches a majority may win.

use muster_model::{Span, Timestamp};
use muster_proto::pb;

use crate::controller::ControllerId;
use crate::term::TermId;
use crate::world::World;

/// In milliseconds.
const LONGEST_BETWEEN_ROUNDS: u64 = 200;
/// A follower that has heard from a leader since then votes for no other.
const LOYALTY: Span = Span(600);
/// A follower stands for election after this much silence.
const PATIENCE: Span = Span(1000);

/// What a controller knows of who leads.
#[derive(Default)]
pub struct Standing {
    term: u64,
    followed: Option<ControllerId>,
    heard: Timestamp,
}

impl Standing {
    pub fn restart(&mut self, now: Timestamp) {
        (self.followed, self.heard) = (None, now);
    }
}

impl World {
    /// Where there are several controllers, this goes on for ever.
    pub fn hold_rounds(&mut self) {
        if self.log.is_none() {
            return;
        }
        if let Some(leader) = self.leader() {
            for id in self.peers_of(leader.controller).into_iter().chain([leader.controller]) {
                self.follow(id, leader);
            }
        }
        let candidate = self.any_controller();
        let is_silent_for = |id: ControllerId, span| self.now - self.controllers[id.0].standing.heard > span;
        let would_vote = |id: ControllerId| is_silent_for(id, LOYALTY);
        if is_silent_for(candidate, PATIENCE) && self.voters_for(candidate).into_iter().any(would_vote) {
            self.elect(candidate);
        }
        self.tell_agents_of_leaders();
        self.within(LONGEST_BETWEEN_ROUNDS, Self::hold_rounds);
    }

    fn follow(&mut self, id: ControllerId, leader: TermId) {
        let standing = Standing { term: leader.number, followed: Some(leader.controller), heard: self.now };
        self.controllers[id.0].standing = standing;
    }

    /// The others with which it can talk.
    fn peers_of(&self, id: ControllerId) -> Vec<ControllerId> {
        let is_awake = |id: ControllerId| self.controllers[id.0].is_awake();
        let answers = |other: ControllerId| is_awake(other) && self.can_talk(id.machine(), other.machine());
        self.controller_ids().filter(|&other| other != id && is_awake(id) && answers(other)).collect()
    }

    /// Of three controllers, any one of these makes a majority with it.
    fn voters_for(&self, id: ControllerId) -> Vec<ControllerId> {
        let can_write = |id: ControllerId| !self.controllers[id.0].has_full_disk;
        self.peers_of(id).into_iter().filter(|&other| can_write(id) && can_write(other)).collect()
    }

    pub fn has_majority(&self, id: TermId) -> bool {
        self.log.is_none() || !self.is_superseded(id) && !self.voters_for(id.controller).is_empty()
    }

    /// Unless it lacks a majority, or still has the engine of an earlier term. The last leader is not told.
    pub fn elect(&mut self, controller: ControllerId) {
        let voters = self.voters_for(controller);
        let is_able = !voters.is_empty() && self.term_of(controller).is_none();
        let Some(log) = self.log.clone().filter(|_| is_able) else { return };
        self.terms += 1;
        self.summary.elections += 1;
        self.note(format!("{controller} leads in term {}", self.terms));
        let leader_has_it = self.dice.one_in(2);
        match (log.settle(leader_has_it), leader_has_it) {
            (true, true) => {
                self.summary.late_commits += 1;
                self.note("a write set of unknown fate is committed".into());
                self.truth.committed(self.disk.attempts().iter());
            }
            (true, false) => self.summary.lost_commits += 1,
            (false, _) => {}
        }
        for id in voters.into_iter().chain([controller]) {
            self.follow(id, TermId { number: self.terms, controller });
        }
        let mandate = (self.term_message(self.terms), log.begin_term(self.terms));
        self.begin_term(controller, self.disk.open_reader(), Some(mandate));
    }

    /// As at `scontrol takeover` or a clean stop: the engine has a last turn, and another controller leads at once.
    pub fn hand_over(&mut self) {
        let Some(leader) = self.leader().filter(|&leader| !self.is_held_up(leader)) else { return };
        let voters = self.voters_for(leader.controller);
        let Some(successor) = self.dice.pick(&voters) else { return };
        self.summary.handovers += 1;
        self.note(format!("{} hands over", leader.controller));
        self.take_turn(leader);
        // One that hangs is left behind.
        if !self.is_held_up(leader) {
            self.end_term(leader.controller);
        }
        self.elect(successor);
    }

    /// A restore begins a history of its own.
    fn term_message(&self, number: u64) -> pb::Term {
        pb::Term { lineage: Some(pb::Lineage { origin: self.summary.restores, ..Default::default() }), number }
    }

    /// What it tells the agents.
    pub fn leadership_of(&self, id: ControllerId) -> pb::Leadership {
        let Standing { term, followed, heard } = self.controllers[id.0].standing;
        let leads = self.term_of(id).is_some_and(|own| own.number == term);
        let leader = followed.filter(|&leader| if leader == id { leads } else { self.now - heard <= PATIENCE });
        pb::Leadership {
            term: Some(self.term_message(term)),
            leader: leader.map(|leader| leader.to_string()).unwrap_or_default(),
            is_sender: leader == Some(id),
            controllers: Vec::new(),
        }
    }
}
