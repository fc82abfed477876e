//! An engine's turn, in which it can be held up, frozen or killed at any stage.

use muster_engine::{Commit, Input, Output};
use muster_model::{Span, Timestamp};

use crate::controller::{Controller, ControllerId};
use crate::term::{Answered, TermId};
use crate::world::World;

/// In milliseconds. A leader soon finds that no majority answers, unless it is its own disk that hangs.
const LONGEST_WAITS: [u64; 4] = [600, 600, 1500, 10_000];

/// What befalls the leader at its next commit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ambush {
    DeathBefore,
    DeathAfter,
    FreezeAfter(Span),
}

pub enum Stage {
    Idle,
    /// It has decided, and waits for the other controllers.
    Committing {
        since: Timestamp,
        until: Timestamp,
    },
    /// It was frozen before it could let anything out.
    Releasing {
        since: Timestamp,
        commit: Commit,
        is_deposed: bool,
    },
}

impl Controller {
    pub fn next_wake(&self) -> Option<(Timestamp, TermId)> {
        let term = self.term.as_ref().filter(|_| self.is_awake())?;
        let at = match term.stage {
            Stage::Idle => term.next_turn.unwrap_or(Timestamp(term.engine.next_due().0.saturating_sub(term.skew))),
            Stage::Committing { until, .. } => until,
            Stage::Releasing { since, .. } => since,
        };
        Some((at, term.id))
    }
}

impl World {
    pub fn is_held_up(&self, id: TermId) -> bool {
        let is_in_turn = self.term(id).is_some_and(|term| !matches!(term.stage, Stage::Idle));
        is_in_turn || !self.controllers[id.controller.0].is_awake()
    }

    /// [`Controller::next_wake`] has come.
    pub fn wake_engine(&mut self, id: TermId) {
        let Some(term) = self.term_mut(id) else { return };
        let since = match std::mem::replace(&mut term.stage, Stage::Idle) {
            Stage::Idle => return self.take_turn(id),
            Stage::Committing { since, .. } => {
                self.commit(id, since);
                since
            }
            Stage::Releasing { since, commit, is_deposed } => {
                self.release(id, commit, is_deposed);
                since
            }
        };
        // The daemon takes off the pause that it meant to make after the turn.
        let pause = self.controllers[id.controller.0].next_wake().map_or(Span::ZERO, |(at, _)| at - self.now);
        self.catch_up(id, self.now - pause - since);
    }

    pub fn resume_after_freeze(&mut self, controller: ControllerId, length: Span) {
        let Some((due, id)) = self.controllers[controller.0].next_wake() else { return };
        let timeout = self.core_of(id).map_or(Span::ZERO, |core| core.state().config.node_timeout);
        let (now, is_in_turn) = (self.now, self.is_held_up(id));
        if is_in_turn {
            self.wake_engine(id);
        }
        if let Some(term) = self.term_mut(id).filter(|_| length.0 > timeout.0 / 2) {
            term.listening_since = now;
        }
        if !is_in_turn {
            self.catch_up(id, now - due);
        }
    }

    fn catch_up(&mut self, id: TermId, late_by: Span) {
        if self.is_held_up(id) {
            return;
        }
        let Some(engine) = self.engine(id) else { return };
        engine.note_lateness(late_by);
        // Its timers may come before what waits in its sockets.
        if self.dice.one_in(2) {
            self.take_turn(id);
        }
        for deed in self.term_mut(id).map(|term| std::mem::take(&mut term.inbox)).unwrap_or_default() {
            deed(self);
        }
    }

    pub fn take_turn(&mut self, id: TermId) {
        if self.is_held_up(id) {
            return;
        }
        let Some(engine) = self.engine(id) else { return };
        engine.run_timers();
        engine.run_pass();
        engine.run_sweep();
        let has_changes = engine.core().state().has_changes();
        if has_changes && self.ambush.take_if(|ambush| *ambush == Ambush::DeathBefore).is_some() {
            return self.kill_controller(id.controller, "dies before a commit");
        }
        self.check_assertions(id);
        let asks_others = self.log.as_ref().is_some_and(|log| has_changes || log.confirms_reads());
        if !asks_others || self.has_majority(id) && !self.goes_wrong(200) {
            return self.commit(id, self.now);
        }
        let longest = self.dice.pick(&LONGEST_WAITS).unwrap_or(0);
        let stage = Stage::Committing { since: self.now, until: self.now + Span(self.dice.below(longest)) };
        if let Some(term) = self.term_mut(id) {
            term.stage = stage;
        }
    }

    fn commit(&mut self, id: TermId, since: Timestamp) {
        // A commit that has been slow may be given up, though a majority could have had it.
        let has_majority = self.has_majority(id) && !(since < self.now && self.goes_wrong(4));
        if let Some(log) = &self.log {
            log.set_majority(has_majority);
        }
        let Some(commit) = self.term_mut(id).map(|term| term.engine.commit()) else { return };
        let is_deposed = self.is_superseded(id) || matches!(commit, Commit::Deposed);
        self.summary.superseded_turns += u64::from(self.is_superseded(id));
        match &commit {
            Commit::Done(changes) if !changes.is_empty() => {
                self.check_commit(id, changes);
                match self.ambush.take() {
                    Some(Ambush::FreezeAfter(length)) => self.freeze(id.controller, length),
                    Some(_) => return self.kill_controller(id.controller, "dies after a commit"),
                    None => {}
                }
            }
            Commit::Failed(_) => {
                self.summary.failed_commits += 1;
                self.note("a commit fails".into());
            }
            Commit::Done(_) | Commit::Skipped | Commit::Deposed => {}
        }
        if !self.is_held_up(id) {
            self.release(id, commit, is_deposed);
        } else if let Some(term) = self.term_mut(id) {
            term.stage = Stage::Releasing { since, commit, is_deposed };
        }
    }

    /// `is_deposed` is the truth at the time of the commit, whatever the log has told the engine.
    fn release(&mut self, id: TermId, commit: Commit, is_deposed: bool) {
        let is_over = matches!(commit, Commit::Deposed);
        self.speaking_for(id, is_deposed, |world| world.let_out(id, commit));
        if is_over {
            self.note(format!("{} finds that it no longer leads", id.controller));
            self.speaking_for(id, true, |world| world.end_term(id.controller));
        }
    }

    fn let_out(&mut self, id: TermId, commit: Commit) {
        let (is_durable, is_over) = (matches!(commit, Commit::Done(_)), matches!(commit, Commit::Deposed));
        let Some(term) = self.term_mut(id) else { return };
        term.next_turn = None;
        let outputs = match term.engine.release(commit) {
            Ok(outputs) => outputs,
            Err(error) => return self.require(false, || format!("the store cannot be read again: {error}")),
        };
        let after_commit = std::mem::take(&mut term.after_commit);
        let answers: Vec<Answered> = term.answers.1.try_iter().collect();
        for output in outputs {
            self.carry_out_output(id, output);
        }
        for deed in after_commit.into_iter().filter(|_| is_durable) {
            deed(self);
        }
        for answered in answers {
            answered(self);
        }
        self.wake_waiters();
        match self.term_mut(id).filter(|_| !is_over).map(|term| term.engine.tidy()) {
            Some(Ok(Some(output))) => self.carry_out_output(id, output),
            Some(Err(error)) => self.require(false, || format!("the store cannot be read again: {error}")),
            Some(Ok(None)) | None => {}
        }
        self.send_orders(id);
    }

    fn carry_out_output(&mut self, id: TermId, output: Output) {
        self.check_may_leave("an event, mail or a call to a provider");
        match output {
            Output::Launch(call) => self.ask_launch(id, call),
            Output::Release(group, instances) => self.ask_release(id, group, instances),
            Output::List(listing) => self.ask_list(id, listing),
            Output::Event(event) if ["job.submitted", "node.up"].contains(&event.kind.as_str()) => {}
            Output::Event(event) => {
                self.summary.doubts += u64::from(event.kind == "node.in_doubt");
                self.note(format!("{} {} {}", event.kind, event.subject, event.detail));
                if event.kind == "node.down" && event.detail == "Not responding" {
                    self.check_silence_was_seen(id, &event.subject);
                }
            }
            Output::PlanPurge(order_id, order) => {
                let planned = self.disk.history().plan_purge(&order);
                self.tell(id, Input::PurgePlanned(order_id, planned.map_err(|error| error.to_string())));
            }
            Output::Prolog(hook) => self.run_controller_prolog(id, hook.run),
            Output::Mail(_) | Output::Epilog(_) | Output::Waited { .. } => {}
        }
    }
}
