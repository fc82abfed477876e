//! What the agent's tasks tell its loop.

use muster_agent_logic::Input;
use muster_model::{RunKey, StepId};
use muster_pam::messages::{Answer, Request};
use muster_proto::pb;
use muster_proto::pb::supervisor_notice::Notice;
use tokio::sync::{mpsc, oneshot};

use crate::hardware::{Card, Detected, Reading};
use crate::users::Lookup;

pub type StepKey = (RunKey, StepId);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct SupervisorId(pub u64);

pub enum Event {
    Input(Input),
    Supervisor(SupervisorId, Option<Notice>),
    /// What the health checks found wrong.
    Checked(Option<String>),
    CheckedUp(Box<Checkup>),
    /// The GPUs have been looked at again.
    Detected(anyhow::Result<Detected>),
    /// Without the cards that could not be read.
    GpusRead(Vec<(Card, Reading)>),
    DirectoryAway(Lookup, String),
    /// The wait for the directory is over: the uid that was missed, if it still is.
    DirectoryAwaited(Option<u32>),
    /// To be kept for the next agent.
    Controllers(pb::KnownControllers),
    RebootFailed(String),
    SpoolFailed(std::io::Error),
    Unkillable(StepKey, bool),
    Login(Request, oneshot::Sender<Answer>),
    /// The peer is answered once this has been.
    PeerProbes(String, oneshot::Sender<()>),
}

/// What has been found after a gang's failure.
pub struct Checkup {
    pub problem: Option<String>,
    pub gpus: Option<anyhow::Result<Detected>>,
}

#[derive(Clone)]
pub struct Events(pub mpsc::UnboundedSender<Event>);

impl Events {
    pub fn send(&self, event: Event) {
        let _ = self.0.send(event);
    }

    pub fn when_done(&self, work: impl Future<Output = Input> + Send + 'static) {
        let events = self.clone();
        tokio::spawn(async move { events.send(Event::Input(work.await)) });
    }
}
