//! The task that writes a file of `sbcast`'s on a node, as the job's user. The file appears whole or not at all.

use std::ffi::OsStr;
use std::fs::{FileTimes, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use muster_proto::pb;
use muster_proto::step::frame;
use nix::sys::signal::{SigSet, Signal};

use crate::process::sys::describe;

pub const RECEIVE_MODE: &str = "--receive";

pub fn receive() -> ExitCode {
    // Neither may end it before it has removed the part that has come.
    let _ = SigSet::from_iter([Signal::SIGTERM, Signal::SIGXFSZ]).thread_block();
    let mut input = io::stdin().lock();
    let outcome = frame::read(&mut input).map_err(|error| describe(&error)).and_then(|header: pb::FileHeader| {
        let path = destination(&header);
        write(&header, &path, input).map_err(|error| match error.kind() {
            ErrorKind::AlreadyExists => format!("{} exists; --force replaces it", path.display()),
            _ => format!("cannot write {}: {}", path.display(), describe(&error)),
        })
    });
    outcome.map_or_else(
        |cause| {
            let _ = io::stderr().write_all(cause.as_bytes());
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn destination(header: &pb::FileHeader) -> PathBuf {
    let path = Path::new(OsStr::from_bytes(&header.path));
    let is_folder = header.path.ends_with(b"/") || path.is_dir();
    if is_folder && !header.name.is_empty() { path.join(OsStr::from_bytes(&header.name)) } else { path.into() }
}

fn write(header: &pb::FileHeader, path: &Path, input: impl Read) -> io::Result<()> {
    match path.symlink_metadata() {
        Ok(_) if !header.replaces => return Err(ErrorKind::AlreadyExists.into()),
        Ok(found) if !found.is_file() && !found.is_symlink() => {
            return Err(io::Error::other("it is not a regular file"));
        }
        _ => {}
    }
    let folder = path.parent().unwrap_or(path);
    // The error of the next call would have the temporary name in it.
    nix::unistd::access(folder, nix::unistd::AccessFlags::W_OK)?;
    let mut partial = tempfile::Builder::new().prefix(".sbcast").tempfile_in(folder)?;
    remove_when_stopped(partial.path().into())?;
    let file = partial.as_file_mut();
    if io::copy(&mut input.take(header.size), file)? < header.size {
        return Err(io::Error::other("the sender has stopped"));
    }
    file.set_permissions(Permissions::from_mode(header.mode))?;
    if let Some(times) = header.times {
        file.set_times(FileTimes::new().set_accessed(moment(times.accessed)).set_modified(moment(times.modified)))?;
    }
    // A network file system may say only now that it is full.
    file.sync_data()?;
    let persisted = if header.replaces { partial.persist(path) } else { partial.persist_noclobber(path) };
    persisted.map(drop).map_err(|failure| failure.error)
}

fn remove_when_stopped(partial: PathBuf) -> io::Result<()> {
    let waiter = std::thread::Builder::new().spawn(move || {
        let _ = SigSet::from(Signal::SIGTERM).wait();
        let _ = std::fs::remove_file(partial);
        std::process::exit(1);
    });
    waiter.map(drop)
}

fn moment(nanos: i64) -> SystemTime {
    let since = Duration::from_nanos(nanos.unsigned_abs());
    if nanos < 0 { SystemTime::UNIX_EPOCH - since } else { SystemTime::UNIX_EPOCH + since }
}
