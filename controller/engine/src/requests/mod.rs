//! What can be asked of the engine. Each request is a type, and every answer waits for its turn's commit.

pub mod admin;
pub mod crontab;
pub mod hosts;
pub mod import;
pub mod jobs;
pub mod ledgers;
pub mod listing;
pub mod lookups;
pub mod proposals;
pub mod queue;
pub mod running;
pub mod site;
pub mod steps;
pub mod tokens;

use std::sync::Arc;

use muster_core::verbs::Caller;
use tonic::Status;

use crate::Engine;

/// It changes nothing that is stored, and sees only what is durable.
pub trait Query: Send + 'static {
    type Answer: Send + 'static;

    fn answer(self, engine: &mut Engine) -> Result<Self::Answer, Status>;
}

pub trait Command: Send + 'static {
    type Answer: Send + 'static;

    /// Before the turn's scheduling pass.
    fn act(self, engine: &mut Engine) -> Result<Self::Answer, Status>;

    /// After the commit, for an answer that depends on the rest of the turn.
    fn complete(answer: Self::Answer, _engine: &Engine) -> Result<Self::Answer, Status> {
        Ok(answer)
    }
}

/// A request that is made by a user.
pub struct By<T>(pub Arc<Caller>, pub T);

/// Runs once the turn's changes are durable, or with the reason that they are not.
pub(crate) type Reply = Box<dyn FnOnce(Result<&mut Engine, Status>) + Send>;

impl Engine {
    pub fn query<Q: Query>(&mut self, query: Q, reply: impl FnOnce(Result<Q::Answer, Status>) + Send + 'static) {
        self.replies.push(Box::new(|engine| reply(engine.and_then(|engine| query.answer(engine)))));
    }

    pub fn command<C: Command>(&mut self, command: C, reply: impl FnOnce(Result<C::Answer, Status>) + Send + 'static) {
        let acted = command.act(self);
        self.replies.push(Box::new(|engine| reply(engine.and_then(|engine| C::complete(acted?, engine)))));
    }
}
