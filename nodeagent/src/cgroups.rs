//! The cgroups of jobs, under the unit that systemd has delegated for them.
//!
//! That unit is not the agent's own, because systemd cannot restart a service that has processes beneath it.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use muster_model::{Indices, Memory, RunKey};
use muster_spool::folders::SESSIONS_CGROUP;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::spool::parse_key;

const JOBS_UNIT: &str = "/sys/fs/cgroup/system.slice/muster-jobs.service";
/// Names another delegated cgroup, where there is no systemd.
const VARIABLE: &str = "MUSTER_CGROUP";
const CONTROLLERS: &str = "+cpuset +memory";

#[derive(Debug, Clone)]
pub struct Cgroups(PathBuf);

impl Cgroups {
    /// The error says why there are none.
    pub fn take_over(node: &str) -> Result<Self, String> {
        let unit = std::env::var_os(VARIABLE).map_or_else(|| JOBS_UNIT.into(), PathBuf::from);
        if !nix::unistd::Uid::effective().is_root() {
            return Err("the agent is not root".into());
        }
        if unit.starts_with("/sys/fs/cgroup") && !Path::new("/sys/fs/cgroup/cgroup.controllers").exists() {
            return Err("the host does not use cgroup v2".into());
        }
        let offered =
            fs::read_to_string(unit.join("cgroup.controllers")).map_err(|_| "muster-jobs.service is not running")?;
        if let Some(missing) =
            ["cpuset", "memory"].iter().find(|name| !offered.split_whitespace().any(|word| word == **name))
        {
            return Err(format!("the {missing} controller is not delegated to {}", unit.display()));
        }
        let cgroups = Self(unit.join(format!("node-{node}")));
        cgroups.lay_out(&unit).map_err(|error| format!("{}: {error}", unit.display()))?;
        Ok(cgroups)
    }

    fn lay_out(&self, unit: &Path) -> io::Result<()> {
        // Only a cgroup without processes can hand controllers down.
        fs::create_dir_all(unit.join("keeper"))?;
        for pid in fs::read_to_string(unit.join("cgroup.procs"))?.lines() {
            write(&unit.join("keeper"), "cgroup.procs", pid)?;
        }
        write(unit, "cgroup.subtree_control", CONTROLLERS)?;
        fs::create_dir_all(self.0.join("supervisors"))?;
        write(&self.0, "cgroup.subtree_control", CONTROLLERS)
    }

    /// Moves the fork server out of the agent's unit, so that supervisors are born outside it.
    pub fn move_out_of_unit(&self, pid: u32) -> io::Result<()> {
        write(&self.0.join("supervisors"), "cgroup.procs", &pid.to_string())
    }

    /// The hardware threads that jobs may be given.
    pub fn threads(&self) -> Option<Indices> {
        fs::read_to_string(self.0.join("cpuset.cpus.effective")).ok()?.trim().parse().ok()
    }

    pub fn of_job(&self, run: RunKey) -> PathBuf {
        self.0.join(format!("job-{run}"))
    }

    pub fn create(&self, run: RunKey, cpus: impl Iterator<Item = u32>, memory: Memory) -> io::Result<()> {
        let job = self.of_job(run);
        fs::create_dir_all(&job)?;
        write(&job, "cpuset.cpus", &cpus.map(|cpu| cpu.to_string()).collect::<Vec<_>>().join(","))?;
        if memory > Memory::ZERO {
            write(&job, "memory.max", &memory.bytes().to_string())?;
            // A kernel that does not account for swap has no such file.
            if job.join("memory.swap.max").exists() {
                write(&job, "memory.swap.max", "0")?;
            }
        }
        write(&job, "cgroup.subtree_control", CONTROLLERS)
    }

    /// Returns whether it is gone. If not, what is in it has been sent SIGKILL.
    pub fn remove(&self, run: RunKey) -> bool {
        let job = self.of_job(run);
        fs::remove_dir(&job).is_ok() || {
            kill_tree(&job);
            remove_tree(&job)
        }
    }

    /// For sessions that have lost their supervisor.
    pub fn kill_sessions(&self, run: RunKey) {
        kill_tree(&self.of_job(run).join(SESSIONS_CGROUP));
    }

    pub fn jobs(&self) -> Vec<RunKey> {
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        entries.filter_map(|entry| parse_key(entry.file_name().to_str()?.strip_prefix("job-")?)).collect()
    }
}

fn children(cgroup: &Path) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(cgroup).into_iter().flatten().flatten().map(|entry| entry.path()).filter(|path| path.is_dir())
}

fn kill_tree(cgroup: &Path) {
    // Kernels before 5.14 have no such file.
    if write(cgroup, "cgroup.kill", "1").is_err() {
        let members = fs::read_to_string(cgroup.join("cgroup.procs")).unwrap_or_default();
        // One in another PID namespace is listed as 0.
        for pid in members.lines().filter_map(|line| line.parse().ok()).filter(|&pid| pid > 0) {
            let _ = kill(Pid::from_raw(pid), Signal::SIGKILL);
        }
        children(cgroup).for_each(|child| kill_tree(&child));
    }
}

fn remove_tree(cgroup: &Path) -> bool {
    for child in children(cgroup) {
        remove_tree(&child);
    }
    fs::remove_dir(cgroup).is_ok() || !cgroup.exists()
}

fn write(cgroup: &Path, file: &str, value: &str) -> io::Result<()> {
    fs::write(cgroup.join(file), value).map_err(|error| io::Error::new(error.kind(), format!("{file}: {error}")))
}
