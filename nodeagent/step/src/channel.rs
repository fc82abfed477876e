//! A buffered socket that never blocks, and the wait for several of them.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use muster_model::Span;
use muster_proto::step::frame::{self, Inbox};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{MsgFlags, recv, send};
use prost::Message;

pub struct Channel {
    socket: OwnedFd,
    pub inbox: Inbox,
    pub outbox: Vec<u8>,
}

impl Channel {
    pub fn new(socket: impl Into<OwnedFd>) -> Self {
        Self { socket: socket.into(), inbox: Inbox::default(), outbox: Vec::new() }
    }

    /// Reads what has arrived. The peer's closing is an error.
    pub fn fill(&mut self) -> io::Result<()> {
        let mut piece = [0; 16 << 10];
        match recv(self.socket.as_raw_fd(), &mut piece, MsgFlags::MSG_DONTWAIT) {
            Ok(0) => return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the connection was closed")),
            Ok(count) => self.inbox.buffer().extend(&piece[..count]),
            Err(Errno::EAGAIN | Errno::EINTR) => {}
            Err(errno) => return Err(errno.into()),
        }
        Ok(())
    }

    /// Writes as much as the socket takes.
    pub fn flush(&mut self) -> io::Result<()> {
        if !self.outbox.is_empty() {
            match send(self.socket.as_raw_fd(), &self.outbox, MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL) {
                Ok(count) => drop(self.outbox.drain(..count)),
                Err(Errno::EAGAIN | Errno::EINTR) => {}
                Err(errno) => return Err(errno.into()),
            }
            if self.outbox.is_empty() {
                self.outbox.shrink_to(frame::KEPT_BYTES);
            }
        }
        Ok(())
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

    /// Those that are ready, in the order in which they were added.
    pub fn wait(mut self, longest: Option<Span>) -> Vec<Source> {
        let timeout = longest.map(|span| PollTimeout::try_from(span.0).unwrap_or(PollTimeout::MAX));
        let _ = poll(&mut self.descriptors, timeout);
        let ready = self.descriptors.iter().map(|descriptor| descriptor.any() != Some(false));
        self.sources.into_iter().zip(ready).filter_map(|(source, ready)| ready.then_some(source)).collect()
    }
}
