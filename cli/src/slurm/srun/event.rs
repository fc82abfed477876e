//! What the connections, the input and the output of a step tell its loop.

use std::io;

use muster_proto::pb::to_srun::Message as Up;
use muster_proto::pb::{self, StepEnd};
use tokio::net::TcpStream;
use tokio::sync::{mpsc, oneshot};

pub enum Event {
    Knocked(pb::Knock, TcpStream),
    Heard(usize, Up),
    Closed(usize, io::Result<StepEnd>),
    Input(Vec<u8>),
    InputFailed(io::Error),
    /// From an `sattach`, which sends more when it is told that this has been passed on.
    Typed(Vec<u8>, oneshot::Sender<()>),
    Resized(pb::WindowSize),
    OutputFailed(io::Error),
    Flushed,
}

#[derive(Clone)]
pub struct Events(pub mpsc::UnboundedSender<Event>);

impl Events {
    pub fn send(&self, event: Event) {
        let _ = self.0.send(event);
    }
}
