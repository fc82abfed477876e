//! Keeps the users' caches of images from filling their disk together. Each is trimmed by a process of its owner's.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use muster_model::Span;
use muster_proto::step::EVICT_IMAGES_MODE;
use muster_spool::folders::is_agents_own;
use nix::sys::statvfs::statvfs;
use nix::unistd::geteuid;
use tokio::process::Command;

use crate::containers::beside_agent;

const LOOK_INTERVAL: Duration = Duration::from_secs(60);
const LEAST_FREE_PERCENT: u64 = 15;
/// Tried in turn until there is room.
const UNUSED_FOR: [Span; 3] = [Span::from_days(7), Span::from_days(1), Span::from_secs(3600)];
/// Its user can stop the process.
const EVICTION_TIMEOUT: Duration = Duration::from_secs(600);

pub async fn keep_room(folder: PathBuf) {
    loop {
        for unused_for in UNUSED_FOR {
            let looking = tokio::task::spawn_blocking({
                let folder = folder.clone();
                move || caches_if_short_of_room(&folder)
            });
            for (cache, owner) in looking.await.unwrap_or_default() {
                evict(&cache, &owner, unused_for).await;
            }
        }
        tokio::time::sleep(LOOK_INTERVAL).await;
    }
}

fn caches_if_short_of_room(folder: &Path) -> Vec<(PathBuf, fs::Metadata)> {
    if !is_agents_own(folder)
        || !statvfs(folder).is_ok_and(|disk| disk.blocks_available() * 100 < disk.blocks() * LEAST_FREE_PERCENT)
    {
        return Vec::new();
    }
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let is_cache = |(path, found): &(PathBuf, fs::Metadata)| path.ends_with(format!("{}-{}", found.uid(), found.gid()));
    entries.filter_map(|entry| Some((entry.path(), entry.metadata().ok()?))).filter(is_cache).collect()
}

async fn evict(cache: &Path, owner: &fs::Metadata, unused_for: Span) {
    let mut command = Command::new(beside_agent("muster-step"));
    if geteuid().is_root() {
        command.uid(owner.uid()).gid(owner.gid());
    }
    command.arg(EVICT_IMAGES_MODE).arg(cache).arg(unused_for.secs().to_string()).env_clear().current_dir("/");
    let evicting = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true).status();
    let _ = tokio::time::timeout(EVICTION_TIMEOUT, evicting).await;
}
