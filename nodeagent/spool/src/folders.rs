//! Folders in which root makes things for users.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::unistd::geteuid;

/// Inside a job's cgroup, that of its SSH sessions.
pub const SESSIONS_CGROUP: &str = "sessions";

/// Whether no other user can change what is in it.
pub fn is_agents_own(folder: &Path) -> bool {
    folder.metadata().is_ok_and(|found| found.uid() == geteuid().as_raw() && found.mode() & 0o022 == 0)
}
