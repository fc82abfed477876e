//! How other threads reach the engine.

use std::any::Any;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};

use muster_engine::requests::listing::Ping;
use muster_engine::requests::{Command, Query};
use muster_engine::{Engine, Input, MAX_CONFIRMATION_AGE};
use tokio::sync::oneshot;
use tonic::Status;

/// Whatever is kept until the engine has come to a piece of work: a permit, or a charge on an allowance.
pub type Guard = Box<dyn Any + Send>;

pub enum Work {
    /// Hands the engine a query or a command. Somebody is waiting for it, so it goes before the inputs.
    Request(Box<dyn FnOnce(&mut Engine) + Send>),
    /// Without an input, it only keeps the guard until what is ahead of it has been taken.
    Input(Option<Input>, Guard),
    Stop,
}

/// Its queue has no bound of its own: each user and each agent may have only so much in it.
#[derive(Clone)]
pub struct Handle(Sender<Work>);

/// Tells the engine its input when it is dropped, however that comes about.
pub struct OnDrop(Handle, Option<Input>);

impl Drop for OnDrop {
    fn drop(&mut self) {
        self.0.send(Work::Input(self.1.take(), Box::new(())));
    }
}

impl Handle {
    pub fn new() -> (Self, Receiver<Work>) {
        let (sender, receiver) = channel();
        (Self(sender), receiver)
    }

    fn send(&self, work: Work) {
        // The engine is gone only when its term has ended.
        let _ = self.0.send(work);
    }

    pub fn tell(&self, input: Input, guard: impl Any + Send) {
        self.send(Work::Input(Some(input), Box::new(guard)));
    }

    pub fn tell_on_drop(&self, input: Input) -> OnDrop {
        OnDrop(self.clone(), Some(input))
    }

    /// Keeps `guard` until the engine has done all that it has been handed so far.
    pub fn keep_in_queue(&self, guard: impl Any + Send) {
        self.send(Work::Input(None, Box::new(guard)));
    }

    pub async fn query<Q: Query>(&self, query: Q) -> Result<Q::Answer, Status> {
        self.query_and_wrap(query, |answer| answer).await
    }

    pub async fn command<C: Command>(&self, command: C) -> Result<C::Answer, Status> {
        self.command_and_wrap(command, |answer| answer).await
    }

    /// `wrap` gets the answer even if the caller has gone by then, so it can make an [`OnDrop`].
    pub async fn query_and_wrap<Q: Query, T: Send + 'static>(
        &self,
        query: Q,
        wrap: impl FnOnce(Q::Answer) -> T + Send + 'static,
    ) -> Result<T, Status> {
        let (sender, receiver) = oneshot::channel();
        self.send(Work::Request(Box::new(|engine| engine.query(query, |answer| _ = sender.send(answer.map(wrap))))));
        answer_from(receiver).await
    }

    pub async fn command_and_wrap<C: Command, T: Send + 'static>(
        &self,
        command: C,
        wrap: impl FnOnce(C::Answer) -> T + Send + 'static,
    ) -> Result<T, Status> {
        let (sender, receiver) = oneshot::channel();
        self.send(Work::Request(Box::new(|engine| {
            engine.command(command, |answer| _ = sender.send(answer.map(wrap)))
        })));
        answer_from(receiver).await
    }

    /// Whether this controller still leads, as of after the call. Nothing is started on the strength of an older answer.
    pub async fn still_leads(&self) -> bool {
        loop {
            let asked = Instant::now();
            let (sender, receiver) = oneshot::channel();
            self.send(Work::Request(Box::new(|engine| engine.query(Ping, |pong| _ = sender.send(pong.is_ok())))));
            match receiver.await {
                Ok(true) if asked.elapsed() <= Duration::from(MAX_CONFIRMATION_AGE) => return true,
                // This host was frozen meanwhile, or the turn's commit failed. The next turn shows what came of that.
                Ok(_) => {}
                Err(_) => return false,
            }
        }
    }

    /// After the turn that is under way.
    pub fn stop(&self) {
        self.send(Work::Stop);
    }
}

async fn answer_from<T>(receiver: oneshot::Receiver<Result<T, Status>>) -> Result<T, Status> {
    receiver.await.unwrap_or_else(|_| Err(Status::unavailable("the controller is stopping, or no longer leads")))
}
