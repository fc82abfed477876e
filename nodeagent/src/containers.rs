//! What the agent tells a step about containers, and `muster doctor` about whether they can run.

use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use muster_conf::Containers;
use muster_proto::pb;
use muster_proto::step::CHECK_CONTAINERS_MODE;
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
        cache_dir: text(cache_dir(containers, startup)),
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

pub fn cache_dir(containers: &Containers, startup: &Startup) -> PathBuf {
    let configured = containers.cache_dir.as_ref().and_then(|pattern| startup::folder(pattern, &startup.node).ok());
    configured.unwrap_or_else(|| startup.spool_dir.join("containers"))
}

/// Why an ordinary user cannot start one, with the fix. Empty if one can, or if that could not be found out.
pub async fn problem(patience: Duration) -> String {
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

pub fn beside_agent(program: &str) -> PathBuf {
    std::env::current_exe().unwrap_or_default().with_file_name(program)
}
