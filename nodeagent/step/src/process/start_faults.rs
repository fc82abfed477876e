//! How a new task tells its supervisor of a failure that comes before it has its error output.

use std::fs::File;
use std::io::{self, Read, Write};

use muster_proto::pb::{self, FaultKind};
use muster_proto::step::fault;
use nix::fcntl::OFlag;

/// Short enough for a pipe to take whole.
const MAX_TEXT_BYTES: usize = 2000;

/// A pipe. Each fault in it is a letter that says whose it is, the text and a NUL.
pub struct StartFaults {
    reader: File,
    writer: File,
}

impl StartFaults {
    pub fn new() -> io::Result<Self> {
        let (reader, writer) = nix::unistd::pipe2(OFlag::O_CLOEXEC | OFlag::O_NONBLOCK)?;
        Ok(Self { reader: reader.into(), writer: writer.into() })
    }

    pub fn send(&self, fault: &pb::Fault) {
        let letter = if fault.kind() == FaultKind::Node { 'n' } else { 'u' };
        let mut bytes = format!("{letter}{}", fault.message.replace('\0', "?")).into_bytes();
        bytes.truncate(MAX_TEXT_BYTES);
        bytes.push(0);
        let _ = (&self.writer).write_all(&bytes);
    }

    pub fn take(&self) -> Vec<pb::Fault> {
        let mut bytes = Vec::new();
        // It stops with an error when the pipe is empty. A bare file would first be asked for its size and position.
        let _ = (&self.reader).take(u64::MAX).read_to_end(&mut bytes);
        let entries = bytes.split(|&byte| byte == 0).filter_map(<[u8]>::split_first);
        let kind = |letter| if letter == b'n' { FaultKind::Node } else { FaultKind::User };
        entries.map(|(&letter, text)| fault(kind(letter), String::from_utf8_lossy(text))).collect()
    }
}
