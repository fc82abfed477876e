//! Steps that an earlier agent left running, and that the spool does not lead to because it was removed or replaced.
//!
//! The controller requeues what a node does not report, so they must be gone before the agent calls it. They are found
//! by a marker: an empty file in the run folder, which each fork server and supervisor has as its standard output.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tracing::warn;

use crate::spool;

const POLL_INTERVAL: Duration = Duration::from_millis(20);

pub struct Marker {
    path: PathBuf,
    file: File,
}

impl Marker {
    pub fn open(run_dir: &Path, node: &str) -> io::Result<Self> {
        let path = run_dir.canonicalize()?.join(format!("{node}.marker"));
        spool::private().create(true).write(true).open(&path)?;
        Ok(Self { file: File::open(&path)?, path })
    }

    pub fn for_output(&self) -> io::Result<File> {
        self.file.try_clone()
    }

    /// For an agent that has found no step through its spool. `own_server` is its own fork server.
    pub async fn end_leftovers(&self, own_server: Option<u32>) -> io::Result<()> {
        let pids = fs::read_dir("/proc")?.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        let holders: Vec<u32> = pids.filter(|&pid| Some(pid) != own_server && self.is_held_by(pid)).collect();
        for &pid in holders.iter().filter(|&&pid| is_supervisor(pid)) {
            warn!("the spool has no record of the supervisor {pid}; killing it, and waiting for its step to go");
            let _ = kill(Pid::from_raw(pid.cast_signed()), Signal::SIGKILL);
        }
        // A fork server kills the processes of a supervisor that dies, and leaves when the last has gone.
        while holders.iter().any(|&pid| self.is_held_by(pid)) {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        Ok(())
    }

    fn is_held_by(&self, pid: u32) -> bool {
        let output = format!("/proc/{pid}/fd/1");
        let identity = |file: fs::Metadata| (file.dev(), file.ino());
        // The name comes first, because examining a file on a dead mount would hang.
        fs::read_link(&output).is_ok_and(|path| path == self.path)
            && fs::metadata(&output).map(identity).ok() == self.file.metadata().map(identity).ok()
    }
}

/// A fork server's standard input is its agent's socket.
fn is_supervisor(pid: u32) -> bool {
    fs::read_link(format!("/proc/{pid}/fd/0")).is_ok_and(|path| path == Path::new("/dev/null"))
}
