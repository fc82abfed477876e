//! Whether the node is fit for jobs: its mounts, check program, spool, GPUs, user directory and processes.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use muster_model::Span;
use muster_slurm::variables::Variables;
use tokio::sync::{Mutex as AsyncMutex, Notify};

use crate::events::{Event, Events, StepKey};
use crate::hooks;

const MOUNT_TIMEOUT: Duration = Duration::from_secs(10);
const CHECK_TIMEOUT: Span = Span::from_secs(60);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Concern {
    Configuration,
    Spool,
    Checks,
    Gpus,
    MissingGpus,
    /// A running job's GPU numbers have come to mean other cards.
    Renumbered,
    Directory,
    Unkillable(StepKey),
}

/// Each goes away by itself when its cause does.
#[derive(Default)]
pub struct Problems(BTreeMap<Concern, String>);

impl Problems {
    /// Returns whether that is a change.
    pub fn set(&mut self, concern: Concern, problem: Option<String>) -> bool {
        let before = match problem.clone() {
            Some(problem) => self.0.insert(concern, problem),
            None => self.0.remove(&concern),
        };
        before != problem
    }

    pub fn reason(&self) -> String {
        self.0.values().map(String::as_str).collect::<BTreeSet<_>>().into_iter().collect::<Vec<_>>().join("; ")
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Checks {
    pub mounts: Vec<PathBuf>,
    pub program: Option<PathBuf>,
    pub interval: Span,
}

impl Checks {
    pub fn is_empty(&self) -> bool {
        self.mounts.is_empty() && self.program.is_none()
    }

    /// `check_now` cuts the wait for the next check short.
    pub async fn repeat(self, node: String, events: Events, check_now: Arc<Notify>) {
        loop {
            events.send(Event::Checked(self.find_problem(&node).await));
            let _ = tokio::time::timeout(self.interval.max(Span(100)).into(), check_now.notified()).await;
        }
    }

    pub async fn find_problem(&self, node: &str) -> Option<String> {
        /// A site's check may take a second copy of itself for a fault.
        static TURN: AsyncMutex<()> = AsyncMutex::const_new(());
        let _turn = TURN.lock().await;
        if let Err(problem) = check_mounts(&self.mounts).await {
            return Some(problem);
        }
        let mut variables = Variables::default();
        variables.set("SLURMD_NODENAME", node);
        let how = hooks::run(self.program.as_ref()?, &variables, CHECK_TIMEOUT).await.err()?;
        Some(format!("the health check {how}"))
    }
}

pub async fn check_mounts(mounts: &[PathBuf]) -> Result<(), String> {
    /// A hung mount keeps its turn, and so never holds more than one thread.
    static TURNS: Mutex<BTreeMap<PathBuf, Arc<AsyncMutex<()>>>> = Mutex::new(BTreeMap::new());
    for mount in mounts {
        let turn = TURNS.lock().unwrap_or_else(PoisonError::into_inner).entry(mount.clone()).or_default().clone();
        let path = mount.clone();
        let check = async move {
            let turn = turn.lock_owned().await;
            tokio::task::spawn_blocking(move || (check_mount(&path), turn).0).await
        };
        match tokio::time::timeout(MOUNT_TIMEOUT, check).await {
            Ok(Ok(result)) => result.map_err(|how| format!("the mount {} {how}", mount.display()))?,
            _ => return Err(format!("the mount {} is hung", mount.display())),
        }
    }
    Ok(())
}

fn check_mount(path: &Path) -> Result<(), String> {
    // Unlike stat, this is never answered from a cache, and it sets off an automount.
    match nix::sys::statvfs::statvfs(path) {
        Ok(_) => {}
        Err(nix::Error::ENOENT) => return Err("is missing".into()),
        Err(errno) => return Err(format!("is failing: {}", errno.desc())),
    }
    let real = path.canonicalize().unwrap_or_else(|_| path.into());
    let escape =
        |&byte: &u8| if b" \t\n\\".contains(&byte) { format!("\\{byte:03o}").into_bytes() } else { vec![byte] };
    let wanted: Vec<u8> = real.as_os_str().as_bytes().iter().flat_map(escape).collect();
    let table = std::fs::read("/proc/self/mounts").unwrap_or_default();
    let mounted =
        table.split(|&byte| byte == b'\n').any(|line| line.split(|&byte| byte == b' ').nth(1) == Some(&wanted));
    mounted.then_some(()).ok_or_else(|| "is missing".into())
}
