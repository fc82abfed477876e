//! The real engine, from its start to its end, and how requests reach it. A controller that runs alone has one term for
//! each start. Of several, a leader that has been superseded keeps its engine until a commit tells it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};

use muster_core::{Core, Record};
use muster_engine::requests::{Command, Query};
use muster_engine::{Engine, Input, Setup, SharedLog};
use muster_model::{Arch, Span, Timestamp, Uid};
use muster_proto::pb;
use muster_proto::tls::ClusterKey;
use muster_store::{Error, Store};
use tonic::Status;

use crate::controller::ControllerId;
use crate::network::{Link, Orders};
use crate::turn::Stage;
use crate::world::{Deed, World};
use crate::{configuration, format_1};

/// After this long, an idle connection finds out that its other end is gone.
const TCP_KEEPALIVE: Span = Span::from_secs(30);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct TermId {
    pub number: u64,
    pub controller: ControllerId,
}

pub struct Term {
    pub id: TermId,
    pub engine: Engine,
    pub links: BTreeMap<Link, Orders>,
    /// What the answers of the engine set off, in their order.
    pub answers: (Sender<Answered>, Receiver<Answered>),
    /// What waits for the next commit to succeed.
    pub after_commit: Vec<Deed>,
    /// What has arrived while the engine was held up.
    pub inbox: Vec<Deed>,
    pub stage: Stage,
    pub next_turn: Option<Timestamp>,
    /// Its controller's skew when the engine was last told the time.
    pub skew: i64,
    /// Before this, it was not there or could not hear any node.
    pub listening_since: Timestamp,
}

type Then<T> = Box<dyn FnOnce(&mut World, Result<T, Status>) + Send>;
pub type Answered = Box<dyn FnOnce(&mut World) + Send>;

/// Tells its caller that the controller has gone, unless it is used first.
struct Reply<T: Send + 'static> {
    then: Option<Then<T>>,
    answers: Sender<Answered>,
}

impl<T: Send + 'static> Reply<T> {
    fn send(&mut self, answer: Result<T, Status>) {
        if let Some(then) = self.then.take() {
            let _ = self.answers.send(Box::new(|world| {
                if answer.is_ok() {
                    world.check_may_leave("an answer");
                }
                then(world, answer);
            }));
        }
    }
}

impl<T: Send + 'static> Drop for Reply<T> {
    fn drop(&mut self) {
        self.send(Err(gone()));
    }
}

fn gone() -> Status {
    Status::unavailable("the controller is not there")
}

impl World {
    pub fn term(&self, id: TermId) -> Option<&Term> {
        self.controllers[id.controller.0].term.as_ref().filter(|term| term.id == id)
    }

    pub fn term_mut(&mut self, id: TermId) -> Option<&mut Term> {
        self.controllers[id.controller.0].term.as_mut().filter(|term| term.id == id)
    }

    pub fn term_of(&self, id: ControllerId) -> Option<TermId> {
        self.controllers[id.0].term.as_ref().map(|term| term.id)
    }

    /// The latest term, unless that has ended.
    pub fn leader(&self) -> Option<TermId> {
        self.controller_ids().filter_map(|id| self.term_of(id)).find(|&term| !self.is_superseded(term))
    }

    pub fn is_superseded(&self, id: TermId) -> bool {
        id.number < self.terms
    }

    /// Where a user's command goes. Its host may not have heard of a change of leader.
    pub fn supposed_leader(&mut self) -> Option<TermId> {
        let any = self.any_controller();
        self.term_of(any).or(self.leader())
    }

    pub fn core_of(&self, id: TermId) -> Option<&Core> {
        self.term(id).map(|term| term.engine.core())
    }

    /// The leader's, if a command would act on it at once.
    pub fn core(&self) -> Option<&Core> {
        self.core_of(self.leader().filter(|&leader| !self.is_held_up(leader))?)
    }

    pub fn begin_alone(&mut self, controller: ControllerId) {
        let is_upgrade = self.terms > 0 && !self.disk.is_full() && self.dice.one_in(2);
        // Format 1 had no commands under way.
        let fits = |records: &Vec<Record>| !records.iter().any(|record| matches!(record, Record::Control(..)));
        let before_upgrade = is_upgrade.then(|| self.disk.records().unwrap_or_default()).filter(fits);
        if before_upgrade.is_some() {
            format_1::downgrade(&self.disk.connection).unwrap();
        }
        self.terms += 1;
        self.begin_term(controller, self.disk.open_store(), None);
        if let Some(before) = before_upgrade {
            self.summary.migrations += 1;
            self.note("the store is migrated from format 1".into());
            self.check_store_has(&before);
        }
    }

    /// Its number is `self.terms`.
    pub fn begin_term(
        &mut self,
        controller: ControllerId,
        store: Result<Store, Error>,
        mandate: Option<(pb::Term, Box<dyn SharedLog>)>,
    ) {
        let config = self.config_at_start();
        let (term, log) = mandate.unzip();
        let setup = Setup {
            text: configuration::text_of(&config),
            config,
            key: Arc::new(ClusterKey::from_secret(b"the simulator's")),
            own_uid: Uid::ROOT,
            own_arch: Arch::ALL[controller.0 % Arch::ALL.len()],
            host: controller.to_string(),
            time_zone: muster_engine::TimeZone::UTC,
            term,
            log,
            jobs_per_turn: self.scenario.jobs_per_turn,
        };
        let engine = match store.and_then(|store| Engine::new(store, setup, self.clock_of(controller))) {
            Ok(engine) => engine,
            Err(error) => return self.require(false, || format!("the store does not open: {error}")),
        };
        let own = &mut self.controllers[controller.0];
        own.term = Some(Term {
            id: TermId { number: self.terms, controller },
            engine,
            links: BTreeMap::new(),
            answers: channel(),
            after_commit: Vec::new(),
            inbox: Vec::new(),
            stage: Stage::Idle,
            next_turn: Some(self.now),
            skew: own.skew,
            listening_since: self.now,
        });
        self.check_acknowledged_are_kept();
    }

    /// The engine is dropped, with all that waits for it.
    pub fn end_term(&mut self, controller: ControllerId) {
        let Some(id) = self.term_of(controller) else { return };
        self.check_assertions(id);
        let own = &mut self.controllers[controller.0];
        let Some(Term { engine, links, answers, inbox, .. }) = own.term.take() else { return };
        let is_dark = own.is_dark;
        drop((engine, inbox));
        for link in links.into_keys() {
            if is_dark {
                self.after(TCP_KEEPALIVE, move |world| world.reset(link));
            } else {
                self.reset(link);
            }
        }
        for answered in answers.1.try_iter() {
            answered(self);
        }
        self.wake_waiters();
    }

    /// The engine, told the time. What it is handed close together shares a commit.
    pub fn engine(&mut self, id: TermId) -> Option<&mut Engine> {
        let clock = self.clock_of(id.controller);
        let controller = &mut self.controllers[id.controller.0];
        let term = controller.term.as_mut().filter(|term| term.id == id)?;
        let expected = Timestamp(self.now.0 + std::mem::replace(&mut term.skew, controller.skew));
        term.engine.set_time(expected);
        if clock != expected {
            term.engine.follow_leap(expected, clock);
        }
        term.next_turn.get_or_insert(self.now + Span(self.dice.below(3)));
        Some(&mut term.engine)
    }

    /// Never, if the term ends first.
    pub fn when_free(&mut self, id: TermId, deed: impl FnOnce(&mut Self) + 'static) {
        let is_held_up = self.is_held_up(id);
        match self.term_mut(id) {
            Some(term) if is_held_up => term.inbox.push(Box::new(move |world| world.when_free(id, deed))),
            Some(_) => deed(self),
            None => {}
        }
    }

    fn hand(&mut self, to: TermId, work: impl FnOnce(&mut Engine) + 'static) {
        self.when_free(to, move |world| _ = world.engine(to).map(work));
    }

    pub fn tell(&mut self, to: TermId, input: Input) {
        self.hand(to, |engine| engine.take(input));
    }

    /// To the leader.
    pub fn command<C: Command>(
        &mut self,
        command: C,
        then: impl FnOnce(&mut Self, Result<C::Answer, Status>) + Send + 'static,
    ) {
        self.command_to(self.leader(), command, then);
    }

    /// `then` is always called in the end, if only to say that the controller is not there.
    pub fn command_to<C: Command>(
        &mut self,
        to: Option<TermId>,
        command: C,
        then: impl FnOnce(&mut Self, Result<C::Answer, Status>) + Send + 'static,
    ) {
        if let Some((to, mut reply)) = self.reply_from(to, then) {
            self.hand(to, |engine| engine.command(command, move |answer| reply.send(answer)));
        }
    }

    pub fn query_to<Q: Query>(
        &mut self,
        to: Option<TermId>,
        query: Q,
        then: impl FnOnce(&mut Self, Result<Q::Answer, Status>) + Send + 'static,
    ) {
        if let Some((to, mut reply)) = self.reply_from(to, then) {
            self.hand(to, |engine| engine.query(query, move |answer| reply.send(answer)));
        }
    }

    fn reply_from<T: Send>(
        &mut self,
        id: Option<TermId>,
        then: impl FnOnce(&mut Self, Result<T, Status>) + Send + 'static,
    ) -> Option<(TermId, Reply<T>)> {
        let Some(term) = id.and_then(|id| self.term(id)) else {
            then(self, Err(gone()));
            return None;
        };
        Some((term.id, Reply { then: Some(Box::new(then)), answers: term.answers.0.clone() }))
    }

    pub fn once_committed(&mut self, id: TermId, deed: impl FnOnce(&mut Self) + 'static) {
        if let Some(term) = self.term_mut(id) {
            term.after_commit.push(Box::new(deed));
        }
    }
}
