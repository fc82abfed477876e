//! The processes of a job's SSH sessions: those in their cgroup, or without cgroups those in their mount namespace.

use std::collections::HashSet;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;

use muster_proto::pb;
use nix::unistd::Pid;

use crate::launch;
use crate::process::cgroup::Cgroup;
use crate::process::mounts::Namespace;
use crate::process::sys::describe;
use crate::process::{family, sys};

pub struct Members {
    home: Home,
    /// Until no more sessions are admitted.
    namespace: Option<Namespace>,
    is_suspended: bool,
}

/// What tells them from the node's other processes.
enum Home {
    Cgroup(Cgroup),
    Namespace(File),
}

impl Members {
    pub fn new(order: &pb::Supervise) -> Result<Self, String> {
        let mut namespace = launch::namespace(order)?;
        let home = if order.cgroup.is_empty() {
            let own = namespace.take().map_or_else(|| Namespace::create(&[]), Ok);
            let file = own.and_then(|own| namespace.insert(own).file());
            Home::Namespace(file.map_err(|error| format!("no cgroups and no mount namespace: {}", describe(&error)))?)
        } else {
            Home::Cgroup(Cgroup::for_sessions(order).map_err(|error| format!("no cgroup: {}", describe(&error)))?)
        };
        Ok(Self { home, namespace, is_suspended: false })
    }

    /// With only its paths.
    pub fn entrance(&self) -> pb::Entrance {
        let [namespace, root] = self.namespace.as_ref().map(Namespace::paths).unwrap_or_default();
        let cgroup = match &self.home {
            Home::Cgroup(cgroup) => cgroup.of_task(0).to_string_lossy().into(),
            Home::Namespace(_) => String::new(),
        };
        pb::Entrance { cgroup, namespace, root, ..Default::default() }
    }

    /// A session that is still on its way in finds the namespace's path gone.
    pub fn close(&mut self) {
        self.namespace = None;
    }

    pub fn processes(&self) -> Vec<Pid> {
        match &self.home {
            Home::Cgroup(cgroup) => cgroup.processes(),
            Home::Namespace(namespace) => with_descendants(inside(namespace)),
        }
    }

    pub fn are_gone(&self) -> bool {
        match &self.home {
            Home::Cgroup(cgroup) => cgroup.remove_if_empty(),
            Home::Namespace(namespace) => inside(namespace).is_empty(),
        }
    }

    pub fn kill(&self) {
        if let Home::Cgroup(cgroup) = &self.home {
            cgroup.kill();
        }
        self.signal(libc::SIGKILL);
    }

    pub fn suspend(&mut self, suspended: bool) {
        if std::mem::replace(&mut self.is_suspended, suspended) == suspended {
            return;
        }
        match &self.home {
            Home::Cgroup(cgroup) if cgroup.freeze(suspended).is_ok() => {}
            _ => self.signal(if suspended { libc::SIGSTOP } else { libc::SIGCONT }),
        }
    }

    pub fn resident_memory(&self) -> u64 {
        self.processes().into_iter().map(|pid| family::resident(pid).held_bytes).sum()
    }

    pub fn exact_memory(&self) -> u64 {
        self.processes().into_iter().map(family::own_bytes).sum()
    }

    fn signal(&self, signal: i32) {
        for pid in self.processes() {
            sys::kill(pid, signal);
        }
    }
}

fn inside(namespace: &File) -> Vec<Pid> {
    let Ok(own) = namespace.metadata() else { return Vec::new() };
    let is_inside = |pid: &Pid| fs::metadata(format!("/proc/{pid}/ns/mnt")).is_ok_and(|found| found.ino() == own.ino());
    family::all().filter(is_inside).collect()
}

/// Some of those may have made a namespace of their own.
fn with_descendants(mut found: Vec<Pid>) -> Vec<Pid> {
    let mut seen: HashSet<Pid> = found.iter().copied().collect();
    let mut next = 0;
    while let Some(&parent) = found.get(next) {
        found.extend(family::children(parent).into_iter().filter(|&child| seen.insert(child)));
        next += 1;
    }
    found
}
