//! A step's cgroup, inside its job's, with a leaf for each task when there are several.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use muster_model::{Memory, StepId};
use muster_proto::pb;
use muster_slurm::variables::gpus;
use muster_spool::folders::SESSIONS_CGROUP;
use nix::unistd::Pid;

use super::devices;

pub struct Cgroup {
    path: PathBuf,
    leaves: Vec<PathBuf>,
    /// The device files of the GPUs that the step does not have.
    denied: Vec<String>,
}

impl Cgroup {
    /// `tasks` holds each task's CPUs.
    pub fn create(order: &pb::Supervise, tasks: &[&[u32]]) -> io::Result<Self> {
        let path = Path::new(&order.cgroup).join(format!("step-{}", StepId(order.step)));
        let mut cgroup = Self::denying(path, gpus::withheld_files(&order.gpus))?;
        let path = &cgroup.path;
        if order.memory > 0 {
            write(path, "memory.max", &Memory(order.memory).bytes().to_string())?;
        }
        write(path, "memory.oom.group", "1")?;
        if tasks.len() > 1 {
            write(path, "cgroup.subtree_control", "+cpuset +memory")?;
            for index in 0..tasks.len() {
                let leaf = path.join(format!("task-{index}"));
                fs::create_dir(&leaf)?;
                cgroup.leaves.push(leaf);
            }
        }
        for (index, cpus) in tasks.iter().enumerate() {
            let list: Vec<String> = cpus.iter().map(u32::to_string).collect();
            write(cgroup.of_task(index), "cpuset.cpus", &list.join(","))?;
        }
        Ok(cgroup)
    }

    /// With all of the job's cores, memory and GPUs. One process that runs out of memory takes no other with it.
    pub fn for_sessions(order: &pb::Supervise) -> io::Result<Self> {
        let path = Path::new(&order.cgroup).join(SESSIONS_CGROUP);
        // A supervisor that was killed has left its own.
        let _ = fs::remove_dir(&path);
        Self::denying(path, gpus::withheld_files(&order.gpus))
    }

    pub fn processes(&self) -> Vec<Pid> {
        let list = fs::read_to_string(self.path.join("cgroup.procs")).unwrap_or_default();
        list.lines().filter_map(|pid| pid.parse().ok()).filter(|&pid| pid > 0).map(Pid::from_raw).collect()
    }

    /// Returns whether it is gone, after which no process can enter it.
    pub fn remove_if_empty(&self) -> bool {
        fs::remove_dir(&self.path).is_ok() || !self.path.exists()
    }

    /// Within the job's cores and memory and the step's GPUs, but neither killed nor frozen with the tasks.
    pub fn for_helper(&self) -> io::Result<Self> {
        Self::denying(self.path.with_extension("helper"), self.denied.clone())
    }

    fn denying(path: PathBuf, denied: Vec<String>) -> io::Result<Self> {
        fs::create_dir(&path)?;
        let cgroup = Self { path, leaves: Vec::new(), denied };
        devices::deny(&cgroup.path, cgroup.denied.iter())?;
        Ok(cgroup)
    }

    pub fn of_task(&self, index: usize) -> &Path {
        self.leaves.get(index).unwrap_or(&self.path)
    }

    pub fn freeze(&self, frozen: bool) -> io::Result<()> {
        write(&self.path, "cgroup.freeze", if frozen { "1" } else { "0" })
    }

    /// Kernels before 5.14 cannot, and the caller's own search then has to do.
    pub fn kill(&self) {
        let _ = write(&self.path, "cgroup.kill", "1");
    }

    pub fn ran_out_of_memory(&self) -> bool {
        read(&self.path, "memory.events", "oom_kill ").is_some_and(|kills| kills > 0)
    }

    /// User and system time.
    pub fn micros(&self) -> Option<(u64, u64)> {
        read(&self.path, "cpu.stat", "user_usec ").zip(read(&self.path, "cpu.stat", "system_usec "))
    }

    /// Anonymous and shared memory, which includes files in `/dev/shm`.
    pub fn held_bytes(&self, task: usize) -> Option<u64> {
        let cgroup = self.of_task(task);
        Some(read(cgroup, "memory.stat", "anon ")? + read(cgroup, "memory.stat", "shmem ")?)
    }

    /// With the page cache. Kernels before 5.19 do not keep it.
    pub fn peak_bytes(&self, task: usize) -> Option<u64> {
        read(self.of_task(task), "memory.peak", "")
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        for path in self.leaves.iter().chain([&self.path]) {
            let _ = fs::remove_dir(path);
        }
    }
}

fn write(cgroup: &Path, file: &str, value: &str) -> io::Result<()> {
    fs::write(cgroup.join(file), value).map_err(|error| io::Error::new(error.kind(), format!("{file}: {error}")))
}

fn read(cgroup: &Path, file: &str, key: &str) -> Option<u64> {
    fs::read_to_string(cgroup.join(file)).ok()?.lines().find_map(|line| line.strip_prefix(key)?.parse().ok())
}
