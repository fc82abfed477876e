//! Paths and messages for a new task, which must not allocate: they are built on its stack.

use std::ffi::{CStr, OsStr};
use std::fmt::{self, Display, Write};
use std::os::fd::RawFd;
use std::os::unix::ffi::OsStrExt;

use nix::errno::Errno;

use super::raw::{self, Result};

const PATH_BYTES: usize = libc::PATH_MAX as usize;
/// Short enough for a pipe to take whole.
const LINE_BYTES: usize = 2000;

pub fn with_path<T>(pieces: &[&[u8]], work: impl FnOnce(&CStr) -> Result<T>) -> Result<T> {
    // Most paths are short, and each page of stack that is touched has a price.
    match pieces.iter().map(|piece| piece.len()).sum() {
        ..256 => join_in::<256, T>(pieces, work),
        256..PATH_BYTES => join_in::<PATH_BYTES, T>(pieces, work),
        _ => Err(Errno::ENAMETOOLONG),
    }
}

#[inline(never)]
fn join_in<const ROOM: usize, T>(pieces: &[&[u8]], work: impl FnOnce(&CStr) -> Result<T>) -> Result<T> {
    let (mut room, mut length) = ([0; ROOM], 0);
    for piece in pieces {
        room[length..length + piece.len()].copy_from_slice(piece);
        length += piece.len();
    }
    work(CStr::from_bytes_with_nul(&room[..=length]).map_err(|_| Errno::EINVAL)?)
}

/// As `mkdir -p`.
pub fn make_folders(path: &[u8]) -> Result {
    for end in (1..=path.len()).filter(|&end| path.get(end).is_none_or(|&byte| byte == b'/')) {
        with_path(&[&path[..end]], |folder| match raw::make_folder(folder) {
            // A folder that is there may also be reported as read-only or forbidden.
            Err(_) if raw::access(folder, libc::F_OK).is_ok() => Ok(()),
            result => result,
        })?;
    }
    Ok(())
}

/// Always appending, so that the lines of several writers do not overwrite each other.
pub fn open_output(path: &[u8], truncate: bool) -> Result<RawFd> {
    let flags = libc::O_WRONLY | libc::O_CREAT | libc::O_APPEND | if truncate { libc::O_TRUNC } else { 0 };
    let open = || with_path(&[path], |path| raw::open(path, flags));
    match (open(), path.iter().rposition(|&byte| byte == b'/')) {
        (Err(Errno::ENOENT), Some(slash)) => make_folders(&path[..slash]).and_then(|()| open()),
        (result, _) => result,
    }
}

pub fn shown(bytes: &[u8]) -> impl Display {
    OsStr::from_bytes(bytes).display()
}

/// Writes the text and then `end`, in one piece. Too long a text is cut short.
#[inline(never)]
pub fn say(to: RawFd, text: fmt::Arguments<'_>, end: u8) {
    let mut line = Line { bytes: [0; LINE_BYTES + 1], length: 0 };
    let _ = line.write_fmt(text);
    line.bytes[line.length] = end;
    let _ = raw::write(to, &line.bytes[..=line.length]);
}

struct Line {
    bytes: [u8; LINE_BYTES + 1],
    length: usize,
}

impl Write for Line {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for (place, byte) in self.bytes[self.length..LINE_BYTES].iter_mut().zip(text.bytes()) {
            *place = if byte == 0 { b'?' } else { byte };
            self.length += 1;
        }
        Ok(())
    }
}
