//! PMI-1 and PMI-2, on a socket that each task inherits.

mod mapping;
mod server;
#[cfg(test)]
mod tests;
mod wire;

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use muster_proto::pb::to_srun::Message as Up;
use muster_proto::pb::{self, RankStage};
use muster_proto::step::environment::Environment;
use muster_proto::step::frame::MAX_FRAME_BYTES;
use nix::poll::PollFlags;

use self::server::Server;
use crate::channel::{Channel, Source, Watch};
use crate::process::spawn::PMI_FD;

pub struct Service {
    server: Server,
    /// For each task that has started, until it closes its end or breaks the protocol.
    sockets: Vec<Option<Channel>>,
    fenced_bytes: usize,
}

impl Service {
    pub fn new(world: &pb::World, ranks: &[u32]) -> Self {
        Self { server: Server::new(world, ranks), sockets: Vec::new(), fenced_bytes: 0 }
    }

    /// Returns the next task's end of its socket.
    pub fn connect(&mut self, environment: &mut Environment) -> io::Result<OwnedFd> {
        let (ours, theirs) = UnixStream::pair()?;
        environment.set("PMI_FD", PMI_FD);
        environment.set("PMI_RANK", self.server.rank(self.sockets.len()));
        environment.set("PMI_SIZE", self.server.size());
        environment.set("PMI_JOBID", &self.server.name);
        self.sockets.push(Some(Channel::new(ours)));
        Ok(theirs.into())
    }

    pub fn watch<'a>(&'a self, watch: &mut Watch<'a>) {
        for (task, socket) in self.sockets.iter().enumerate() {
            if let Some(socket) = socket {
                // A task that does not read its answers is not heard.
                let interest = if socket.outbox.is_empty() { PollFlags::POLLIN } else { PollFlags::POLLOUT };
                watch.add(Source::Pmi(task), socket, interest);
            }
        }
    }

    pub fn ready(&mut self, task: usize, news: &mut Vec<Up>) {
        let Some(Some(socket)) = self.sockets.get_mut(task) else { return };
        let open = match socket.outbox.is_empty() {
            true => socket.fill().is_ok() && self.server.receive(task, socket.inbox.buffer(), news),
            false => socket.flush().is_ok(),
        };
        if !open {
            self.sockets[task] = None;
        }
        self.answer();
    }

    pub fn fence_done(&mut self, data: &[u8]) -> io::Result<()> {
        self.fenced_bytes += data.len();
        if self.fenced_bytes > MAX_FRAME_BYTES {
            return Err(io::Error::other("it sent more PMI data than a step may have"));
        }
        self.server.fence_done(data);
        self.answer();
        Ok(())
    }

    /// Of a task that has ended, which may have sent its abort just before.
    pub fn last_stage(&mut self, task: usize, news: &mut Vec<Up>) -> RankStage {
        self.ready(task, news);
        self.server.stage(task)
    }

    fn answer(&mut self) {
        for (task, answer) in self.server.answers.drain(..) {
            if let Some(Some(socket)) = self.sockets.get_mut(task) {
                socket.outbox.extend(answer);
                let _ = socket.flush();
            }
        }
    }
}

/// The exit status and the explanation for a call of `MPI_Abort`.
pub fn aborted(code: i64, message: &[u8]) -> (u32, String) {
    // Only eight bits reach a shell, and a failure must not turn into 0.
    let status = if code == 0 { 0 } else { u32::from(code as u8).max(1) };
    let words = if message.is_empty() { String::new() } else { format!(": {}", wire::quoted(message)) };
    (status, format!("called MPI_Abort with code {code}{words}"))
}
