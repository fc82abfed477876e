//! The pipes and terminals between the tasks and srun.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::fchown;

use muster_proto::pb;
use muster_proto::pb::to_srun::Message as ToSrun;
use muster_proto::step::{INPUT_WINDOW, PIECE_BYTES};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, FdFlag, OFlag, fcntl};
use nix::poll::PollFlags;
use nix::sys::termios::{OutputFlags, SetArg, tcgetattr, tcsetattr};
use nix::unistd;
use rustix::buffer::spare_capacity;

use crate::channel::{Source, Watch};
use crate::process::sys;

/// The most output that is read at once, and what the pipe of a task that fills its own is made to hold.
const READ_BYTES: usize = 256 << 10;
/// Wide pipes count against their maker's allowance, which is small for an agent that is not root.
const MAX_WIDE_PIPES: usize = 8;
/// Enough to empty a terminal, or the largest pipe.
const LAST_READS: usize = 16;
/// Of all tasks together. Beyond this, a line is passed on in pieces.
const MAX_UNFINISHED_BYTES: usize = 8 << 20;

pub struct Streams {
    whole_lines: bool,
    outlets: Vec<Outlet>,
    outlets_of_rank: HashMap<u32, Vec<usize>>,
    /// All outlets before this one have ended.
    first_open: usize,
    wide_pipes: usize,
    /// The outlet after the last that was read. It comes first, so that all get their turn at a slow srun.
    next_outlet: usize,
    /// In the outlets' unfinished lines.
    unfinished_bytes: usize,
    inlets: Vec<Inlet>,
    /// The input that some task has yet to take. An empty piece is its end.
    pieces: VecDeque<Vec<u8>>,
}

struct Outlet {
    rank: u32,
    error: bool,
    /// Absent after its end.
    pipe: Option<OwnedFd>,
    is_wide: bool,
    unfinished_line: Vec<u8>,
}

struct Inlet {
    pipe: OwnedFd,
    is_terminal: bool,
    /// How far it has come: a position in `pieces`, and one in that piece.
    piece: usize,
    offset: usize,
}

impl Streams {
    pub fn new(whole_lines: bool) -> Self {
        Self {
            whole_lines,
            outlets: Vec::new(),
            outlets_of_rank: HashMap::new(),
            first_open: 0,
            wide_pipes: 0,
            next_outlet: 0,
            unfinished_bytes: 0,
            inlets: Vec::new(),
            pieces: VecDeque::new(),
        }
    }

    /// This and the next three return the task's end.
    pub fn input(&mut self, user: &pb::Identity) -> io::Result<OwnedFd> {
        let (theirs, ours) = io::pipe()?;
        self.inlets.push(Inlet { pipe: never_blocking(ours.into())?, is_terminal: false, piece: 0, offset: 0 });
        owned_by(user, theirs.into())
    }

    pub fn output(&mut self, rank: u32, error: bool, user: &pb::Identity) -> io::Result<OwnedFd> {
        let (ours, theirs) = io::pipe()?;
        self.add_outlet(rank, error, ours.into())?;
        owned_by(user, theirs.into())
    }

    /// A terminal that changes no byte.
    pub fn unbuffered_output(&mut self, rank: u32, user: &pb::Identity) -> io::Result<OwnedFd> {
        let (ours, theirs) = open_terminal()?;
        let mut modes = tcgetattr(&theirs)?;
        modes.output_flags.remove(OutputFlags::OPOST);
        tcsetattr(&theirs, SetArg::TCSANOW, &modes)?;
        self.add_outlet(rank, false, ours)?;
        owned_by(user, theirs)
    }

    pub fn terminal(&mut self, rank: u32, size: pb::WindowSize, user: &pb::Identity) -> io::Result<OwnedFd> {
        let (ours, theirs) = open_terminal()?;
        sys::resize_terminal(ours.as_fd(), size);
        self.inlets.push(Inlet { pipe: ours.try_clone()?, is_terminal: true, piece: 0, offset: 0 });
        self.add_outlet(rank, false, ours)?;
        owned_by(user, theirs)
    }

    fn add_outlet(&mut self, rank: u32, error: bool, pipe: OwnedFd) -> io::Result<()> {
        let pipe = Some(never_blocking(pipe)?);
        self.outlets_of_rank.entry(rank).or_default().push(self.outlets.len());
        self.outlets.push(Outlet { rank, error, pipe, is_wide: false, unfinished_line: Vec::new() });
        Ok(())
    }

    pub fn watch<'a>(&'a self, watch: &mut Watch<'a>, room_for_output: bool) {
        for index in (self.next_outlet..self.outlets.len()).chain(0..self.next_outlet).filter(|_| room_for_output) {
            if let Some(pipe) = &self.outlets[index].pipe {
                watch.add(Source::Output(index), pipe, PollFlags::POLLIN);
            }
        }
        for inlet in self.inlets.iter().filter(|inlet| inlet.piece < self.pieces.len()) {
            watch.add(Source::Input, &inlet.pipe, PollFlags::POLLOUT);
        }
    }

    /// Returns whether there may be more to read at once.
    pub fn read(&mut self, index: usize, messages: &mut Vec<ToSrun>) -> bool {
        self.next_outlet = index + 1;
        self.unfinished_bytes -= self.outlets[index].unfinished_line.len();
        let may_be_more = self.read_piece(index, messages);
        self.unfinished_bytes += self.outlets[index].unfinished_line.len();
        may_be_more
    }

    fn read_piece(&mut self, index: usize, messages: &mut Vec<ToSrun>) -> bool {
        let outlet = &mut self.outlets[index];
        let Some(pipe) = &outlet.pipe else { return false };
        let held = outlet.unfinished_line.len();
        let mut text = Vec::with_capacity(held + READ_BYTES);
        text.extend(&outlet.unfinished_line);
        let count = match rustix::io::read(pipe, spare_capacity(&mut text)) {
            Err(rustix::io::Errno::AGAIN | rustix::io::Errno::INTR) => return false,
            // A terminal ends with an error.
            Ok(0) | Err(_) => {
                outlet.close(messages);
                return false;
            }
            Ok(count) => count,
        };
        if count >= PIECE_BYTES && !outlet.is_wide && self.wide_pipes < MAX_WIDE_PIPES {
            // Then the task and its supervisor wake each other less often.
            if fcntl(pipe, FcntlArg::F_GETPIPE_SZ).is_ok_and(|size| size < READ_BYTES as i32) {
                let _ = fcntl(pipe, FcntlArg::F_SETPIPE_SZ(READ_BYTES as i32));
            }
            outlet.is_wide = true;
            self.wide_pipes += 1;
        }
        let may_hold = self.whole_lines && self.unfinished_bytes + text.len() <= MAX_UNFINISHED_BYTES;
        let lines_end = || memchr::memrchr(b'\n', &text[held..]).map_or(0, |last| held + last + 1);
        let complete = may_hold.then(lines_end).filter(|end| text.len() - end <= PIECE_BYTES).unwrap_or(text.len());
        outlet.unfinished_line = text[complete..].into();
        if complete > 0 {
            text.truncate(complete);
            messages.push(outlet.output(text));
        }
        true
    }

    /// What a task that has ended left in its pipes. Its children may go on writing, so there is a bound.
    pub fn read_last_output(&mut self, rank: u32, messages: &mut Vec<ToSrun>) {
        for index in self.outlets_of_rank.remove(&rank).unwrap_or_default() {
            for _ in 0..LAST_READS {
                if !self.read(index, messages) {
                    break;
                }
            }
        }
    }

    /// With no process left: reads one piece, and returns whether there may be more.
    pub fn drain(&mut self, messages: &mut Vec<ToSrun>) -> bool {
        let open = (self.first_open..self.outlets.len()).find(|&index| self.outlets[index].pipe.is_some());
        let Some(index) = open else { return false };
        self.first_open = index;
        if !self.read(index, messages) {
            self.unfinished_bytes -= self.outlets[index].unfinished_line.len();
            self.outlets[index].close(messages);
        }
        true
    }

    pub fn have_ended(&self) -> bool {
        self.outlets[self.first_open..].iter().all(|outlet| outlet.pipe.is_none())
    }

    pub fn feed(&mut self, piece: Vec<u8>, messages: &mut Vec<ToSrun>) -> io::Result<()> {
        if self.pieces.len() > INPUT_WINDOW || piece.len() > PIECE_BYTES {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "there is more input than a node buffers"));
        }
        self.pieces.push_back(piece);
        self.write(messages);
        Ok(())
    }

    pub fn write(&mut self, messages: &mut Vec<ToSrun>) {
        self.inlets.retain_mut(|inlet| inlet.write(&self.pieces));
        let passed = self.inlets.iter().map(|inlet| inlet.piece).min().unwrap_or(self.pieces.len());
        for inlet in &mut self.inlets {
            inlet.piece -= passed;
        }
        messages.extend(self.pieces.drain(..passed).map(|_| ToSrun::InputTaken(pb::Empty {})));
    }

    pub fn resize(&self, size: pb::WindowSize) {
        if let Some(terminal) = self.inlets.iter().find(|inlet| inlet.is_terminal) {
            sys::resize_terminal(terminal.pipe.as_fd(), size);
        }
    }
}

impl Outlet {
    fn output(&self, data: Vec<u8>) -> ToSrun {
        ToSrun::Output(pb::TaskOutput { rank: self.rank, error: self.error, data: data.into() })
    }

    fn close(&mut self, messages: &mut Vec<ToSrun>) {
        self.pipe = None;
        if !self.unfinished_line.is_empty() {
            let line = std::mem::take(&mut self.unfinished_line);
            messages.push(self.output(line));
        }
    }
}

impl Inlet {
    /// Returns whether it is still open.
    fn write(&mut self, pieces: &VecDeque<Vec<u8>>) -> bool {
        while let Some(piece) = pieces.get(self.piece) {
            if piece.is_empty() {
                if self.is_terminal {
                    let _ = unistd::write(&self.pipe, b"\x04");
                }
                return false;
            }
            match unistd::write(&self.pipe, &piece[self.offset..]) {
                Ok(count) if self.offset + count == piece.len() => (self.piece, self.offset) = (self.piece + 1, 0),
                Ok(count) => self.offset += count,
                Err(errno) => return errno == Errno::EAGAIN,
            }
        }
        true
    }
}

fn never_blocking(descriptor: OwnedFd) -> io::Result<OwnedFd> {
    fcntl(&descriptor, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    Ok(descriptor)
}

/// Without this, a task could not open `/dev/stdout`.
fn owned_by(user: &pb::Identity, descriptor: OwnedFd) -> io::Result<OwnedFd> {
    fchown(&descriptor, Some(user.uid), None)?;
    Ok(descriptor)
}

fn open_terminal() -> io::Result<(OwnedFd, OwnedFd)> {
    let ends = nix::pty::openpty(None, None)?;
    for end in [&ends.master, &ends.slave] {
        fcntl(end, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
    }
    Ok((ends.master, ends.slave))
}
