//! A buffered socket that never blocks, and the wait for several of them.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use muster_model::Span;
use muster_proto::step::frame::{self, Inbox};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use prost::Message;
use rustix::buffer::spare_capacity;
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, recv, send};

/// The least room that a read has. A large frame makes more, as its buffer doubles.
const READ_BYTES: usize = 4 << 10;

pub struct Channel {
    socket: OwnedFd,
    pub inbox: Inbox,
    /// Empty when all is sent.
    pub outbox: Vec<u8>,
    /// Of the outbox. They stay there until they are half of it, so that a large frame is not moved at every write.
    sent_bytes: usize,
}

impl Channel {
    pub fn new(socket: impl Into<OwnedFd>) -> Self {
        Self { socket: socket.into(), inbox: Inbox::default(), outbox: Vec::new(), sent_bytes: 0 }
    }

    /// Reads what has arrived. The peer's closing is an error.
    pub fn fill(&mut self) -> io::Result<()> {
        let buffer = self.inbox.buffer();
        buffer.reserve(READ_BYTES);
        match recv(&self.socket, spare_capacity(buffer), RecvFlags::DONTWAIT) {
            Ok((0, _)) => Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the connection was closed")),
            Ok(_) | Err(Errno::AGAIN | Errno::INTR) => Ok(()),
            Err(errno) => Err(errno.into()),
        }
    }

    /// Writes as much as the socket takes.
    pub fn flush(&mut self) -> io::Result<()> {
        if self.outbox.is_empty() {
            return Ok(());
        }
        match send(&self.socket, &self.outbox[self.sent_bytes..], SendFlags::DONTWAIT | SendFlags::NOSIGNAL) {
            Ok(count) => self.sent_bytes += count,
            Err(Errno::AGAIN | Errno::INTR) => {}
            Err(errno) => return Err(errno.into()),
        }
        if self.sent_bytes >= self.unsent_bytes() {
            self.outbox.drain(..std::mem::take(&mut self.sent_bytes));
        }
        if self.outbox.is_empty() {
            self.outbox.shrink_to(frame::KEPT_BYTES);
        }
        Ok(())
    }

    pub fn unsent_bytes(&self) -> usize {
        self.outbox.len() - self.sent_bytes
    }

    /// A peer that has gone shows at the next read, after all that it sent.
    pub fn send(&mut self, message: &impl Message) {
        frame::encode(message, &mut self.outbox);
        let _ = self.flush();
    }

    pub fn interest(&self) -> PollFlags {
        if self.outbox.is_empty() { PollFlags::POLLIN } else { PollFlags::POLLIN | PollFlags::POLLOUT }
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// What a supervisor can be woken by. The numbers are positions among the node's tasks, or among their outputs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Source {
    Signals,
    Agent,
    NewAgent,
    Srun,
    Output(usize),
    Input,
    /// The number is the connection's own.
    Pmi(usize),
    PmiPort(usize),
    Pmix,
}

#[derive(Default)]
pub struct Watch<'a> {
    descriptors: Vec<PollFd<'a>>,
    sources: Vec<Source>,
}

impl<'a> Watch<'a> {
    pub fn add(&mut self, source: Source, descriptor: &'a impl AsFd, interest: PollFlags) {
        self.descriptors.push(PollFd::new(descriptor.as_fd(), interest));
        self.sources.push(source);
    }

    /// Those that are ready, in the order in which they were added. Neighbours with one source count as one.
    pub fn wait(mut self, longest: Option<Span>) -> Vec<Source> {
        let timeout = longest.map(|span| PollTimeout::try_from(span.0).unwrap_or(PollTimeout::MAX));
        let _ = poll(&mut self.descriptors, timeout);
        let ready = self.descriptors.iter().map(|descriptor| descriptor.any() != Some(false));
        let mut sources: Vec<Source> =
            self.sources.into_iter().zip(ready).filter_map(|(source, ready)| ready.then_some(source)).collect();
        sources.dedup();
        sources
    }
}
