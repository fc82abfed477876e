//! How other threads reach the engine.

use std::sync::mpsc::{Receiver, Sender, channel};

use tokio::sync::oneshot;
use tonic::Status;

use super::Engine;

/// Runs once the turn's changes are durable, or with the reason that they are not.
pub type Reply = Box<dyn FnOnce(Result<&mut Engine, Status>) + Send>;

pub type Telling = Box<dyn FnOnce(&mut Engine) + Send>;
type Task = Box<dyn FnOnce(&mut Engine) -> Reply + Send>;

pub enum Work {
    /// Somebody is waiting for it, so it goes before what nobody is.
    Call(Task),
    Tell(Telling),
    /// The sender is dropped when the engine has stopped.
    Stop(oneshot::Sender<()>),
}

/// Its queue has no bound of its own: each user and each agent may have only so much in it.
#[derive(Clone)]
pub struct Handle(Sender<Work>);

impl Handle {
    pub fn new() -> (Self, Receiver<Work>) {
        let (sender, receiver) = channel();
        (Self(sender), receiver)
    }

    /// For what needs no answer.
    pub fn tell(&self, act: impl FnOnce(&mut Engine) + Send + 'static) {
        // The engine is gone only when the process is ending.
        let _ = self.0.send(Work::Tell(Box::new(act)));
    }

    /// `act` may change the state. `answer` runs after the scheduling pass and the commit, and only reads.
    pub async fn call<A: Send + 'static, B: Send + 'static>(
        &self,
        act: impl FnOnce(&mut Engine) -> Result<A, Status> + Send + 'static,
        answer: impl FnOnce(&mut Engine, A) -> Result<B, Status> + Send + 'static,
    ) -> Result<B, Status> {
        let (sender, receiver) = oneshot::channel();
        let task = move |engine: &mut Engine| {
            let acted = act(engine);
            let reply: Reply =
                Box::new(move |engine| drop(sender.send(engine.and_then(|engine| answer(engine, acted?)))));
            reply
        };
        let _ = self.0.send(Work::Call(Box::new(task)));
        receiver.await.unwrap_or_else(|_| Err(Status::unavailable("the controller is stopping")))
    }

    pub async fn read<T: Send + 'static>(
        &self,
        answer: impl FnOnce(&mut Engine) -> Result<T, Status> + Send + 'static,
    ) -> Result<T, Status> {
        self.call(|_| Ok(()), |engine, ()| answer(engine)).await
    }

    pub async fn write<T: Send + 'static>(
        &self,
        act: impl FnOnce(&mut Engine) -> Result<T, Status> + Send + 'static,
    ) -> Result<T, Status> {
        self.call(|engine| engine.check_writable().and_then(|()| act(engine)), |_, acted| Ok(acted)).await
    }

    pub async fn stop(&self) {
        let (sender, receiver) = oneshot::channel();
        let _ = self.0.send(Work::Stop(sender));
        let _ = receiver.await;
    }
}
