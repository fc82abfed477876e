//! What the agent tells a step about containers, and `muster doctor` about whether they can run.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use muster_conf::Containers;
use muster_proto::pb;
use muster_proto::step::CHECK_CONTAINERS_MODE;
use muster_spool::folders::is_agents_own;
use nix::sys::statfs::{
    FUSE_SUPER_MAGIC, NFS_SUPER_MAGIC, OVERLAYFS_SUPER_MAGIC, PROC_SUPER_MAGIC, SMB_SUPER_MAGIC, statfs,
};
use nix::unistd::geteuid;
use tokio::process::Command;

use crate::startup::{self, Startup};

/// The user `nobody`.
const NOBODY: u32 = 65_534;

pub fn settings(containers: &Containers, startup: &Startup) -> pb::ContainerSettings {
    let text = |path: PathBuf| path.to_string_lossy().into();
    let mirror = |(registry, mirror): (&String, &String)| pb::RegistryMirror {
        registry: registry.clone(),
        mirror: mirror.clone(),
    };
    pb::ContainerSettings {
        cache_dir: text(cache_dir(containers.cache_dir.as_deref(), &startup.node, &startup.spool_dir)),
        cache_bytes: containers.cache_size.bytes(),
        max_image_bytes: containers.max_image_size.bytes(),
        max_image_files: containers.max_image_files.into(),
        mirrors: containers.mirrors.iter().map(mirror).collect(),
        proxy: containers.proxy.clone().unwrap_or_default(),
        no_proxy: containers.no_proxy.clone().unwrap_or_default(),
        socket: text(startup.socket()),
        commands: text(beside_agent("muster")),
    }
}

pub fn cache_dir(configured: Option<&Path>, node: &str, spool_dir: &Path) -> PathBuf {
    configured.and_then(|pattern| startup::folder(pattern, node).ok()).unwrap_or_else(|| spool_dir.join("containers"))
}

/// Why an ordinary user cannot start one, with the fix. Empty if one can, or if that could not be found out.
pub async fn problem(cache_dir: PathBuf, patience: Duration) -> String {
    let looking = tokio::task::spawn_blocking(move || cache_problem(&cache_dir));
    if let Ok(Ok(Some(problem))) = tokio::time::timeout(patience, looking).await {
        return problem;
    }
    let mut check = Command::new(beside_agent("muster-step"));
    if geteuid().is_root() {
        check.uid(NOBODY).gid(NOBODY);
    }
    let checking =
        check.arg(CHECK_CONTAINERS_MODE).env_clear().current_dir("/").stdin(Stdio::null()).kill_on_drop(true).output();
    match tokio::time::timeout(patience, checking).await {
        Ok(Ok(output)) => String::from_utf8_lossy(&output.stdout).trim().into(),
        _ => String::new(),
    }
}

fn cache_problem(folder: &Path) -> Option<String> {
    let shown = folder.display();
    if folder.exists() && !is_agents_own(folder) {
        return Some(format!("other users could change {shown}; make it the agent's user's own, with mode 711"));
    }
    let kind = folder.ancestors().find_map(|folder| statfs(folder).ok())?.filesystem_type();
    let is_unfit =
        [NFS_SUPER_MAGIC, SMB_SUPER_MAGIC, FUSE_SUPER_MAGIC, OVERLAYFS_SUPER_MAGIC, PROC_SUPER_MAGIC].contains(&kind);
    is_unfit.then(|| format!("{shown} is on a file system that cannot hold an overlay's changes; set containers.cache_dir to a folder on a local disk"))
}

pub fn beside_agent(program: &str) -> PathBuf {
    std::env::current_exe().unwrap_or_default().with_file_name(program)
}
