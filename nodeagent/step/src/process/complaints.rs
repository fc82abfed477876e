//! How a new task tells its supervisor of a failure that comes before it has its error output.

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};

use muster_proto::pb::{self, FaultKind};
use muster_proto::step::fault;
use nix::fcntl::OFlag;

use super::heapless;

/// A pipe. Each complaint is a letter that says whose fault it is, the text and a NUL.
pub struct Complaints {
    heard: File,
    told: OwnedFd,
}

#[derive(Clone, Copy)]
pub struct Complainer(RawFd);

impl Complaints {
    pub fn new() -> io::Result<Self> {
        let (heard, told) = nix::unistd::pipe2(OFlag::O_CLOEXEC | OFlag::O_NONBLOCK)?;
        Ok(Self { heard: heard.into(), told })
    }

    pub fn complainer(&self) -> Complainer {
        Complainer(self.told.as_raw_fd())
    }

    pub fn take(&self) -> Vec<pb::Fault> {
        let mut bytes = Vec::new();
        // It stops with an error when the pipe is empty.
        let _ = (&self.heard).read_to_end(&mut bytes);
        let complaints = bytes.split(|&byte| byte == 0).filter_map(<[u8]>::split_first);
        let kind = |letter| if letter == b'n' { FaultKind::Node } else { FaultKind::User };
        complaints.map(|(&letter, text)| fault(kind(letter), String::from_utf8_lossy(text))).collect()
    }
}

impl Complainer {
    pub fn of_node(self, text: fmt::Arguments<'_>) {
        heapless::say(self.0, format_args!("n{text}"), 0);
    }

    pub fn of_user(self, text: fmt::Arguments<'_>) {
        heapless::say(self.0, format_args!("u{text}"), 0);
    }
}
