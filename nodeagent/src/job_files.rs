//! The files that a job has in the spool while it is on the node: its script, its host file, its `/etc/hosts`, and
//! which cards it has and what it has done with them.

use std::collections::HashSet;
use std::path::PathBuf;
use std::{fs, io};

use muster_model::{RunKey, counts, hostlist, limits};
use muster_proto::pb;
use prost::Message;

use crate::hardware::Gpus;
use crate::scripts::Scripts;
use crate::spool::parse_key;

const SCRIPT: &str = "script";
const HOSTS: &str = "hosts";
const NEXT_HOSTS: &str = "next-hosts";
const NAMES: &str = "names";
const GPUS: &str = "gpus";
const PRIVATE_FOLDERS: &str = "private-folders";
const METER: &str = "meter";

pub struct JobFiles {
    folder: PathBuf,
    node: String,
    pub scripts: Scripts,
    /// Runs that an earlier agent started. They may use files that are not named after a run.
    inherited: HashSet<RunKey>,
}

impl JobFiles {
    pub fn new(folder: PathBuf, node: String) -> Self {
        Self { folder, node, scripts: Scripts::new(), inherited: HashSet::new() }
    }

    pub fn provide(&mut self, run: RunKey, job: &pb::Prepare, gpus: &Gpus) -> io::Result<()> {
        if let Some(batch) = &job.batch {
            self.scripts.provide(self.script(run), job, &batch.script)?;
        }
        if !job.gpus.is_empty() {
            fs::write(self.path(run, GPUS), serde_json::to_vec(gpus)?)?;
        }
        self.write_host_file(run, job)
    }

    /// Takes on a run from the spool. In a spool of release 0.1, an array's tasks share a script, and jobs a host file.
    pub fn inherit(&mut self, run: RunKey, job: &pb::Prepare) {
        self.inherited.insert(run);
        if let Some(array) = job.batch.as_ref().and_then(|batch| batch.array_job) {
            let _ = fs::hard_link(self.folder.join(format!("{array}.{}.array", job.uid)), self.script(run));
        }
        let _ = self.write_host_file(run, job);
    }

    pub fn remove(&mut self, run: RunKey, job: &pb::Prepare) {
        // The record of an inherited run may be damaged, and then does not say which files the run has.
        let is_inherited = self.inherited.remove(&run);
        if job.batch.is_some() || is_inherited {
            self.scripts.release(self.script(run));
        }
        let others = [(GPUS, !job.gpus.is_empty()), (HOSTS, !self.is_one_task(job)), (NAMES, !job.hosts.is_empty())];
        for (kind, _) in others.into_iter().filter(|(_, exists)| *exists || is_inherited) {
            let _ = fs::remove_file(self.path(run, kind));
        }
        if is_inherited && self.inherited.is_empty() {
            self.sweep(|_| true);
        }
    }

    /// Removes what an earlier agent left, and nothing needs any more.
    pub fn sweep(&self, is_known: impl Fn(RunKey) -> bool) {
        for file in fs::read_dir(&self.folder).into_iter().flatten().flatten().map(|entry| entry.path()) {
            let is_stale = match file.file_stem().and_then(|stem| parse_key(stem.to_str()?)) {
                Some(_) if file.extension().is_some_and(|kind| kind == METER) => false,
                Some(run) => !is_known(run),
                None => self.inherited.is_empty() && file != self.one_task_host_file(),
            };
            if is_stale {
                let _ = fs::remove_file(file);
            }
        }
    }

    pub fn script(&self, run: RunKey) -> PathBuf {
        self.path(run, SCRIPT)
    }

    /// One line for each task, the form that every MPI launcher reads. Jobs of one task, which are most, share theirs.
    pub fn host_file(&self, run: RunKey, job: &pb::Prepare) -> PathBuf {
        if self.is_one_task(job) { self.one_task_host_file() } else { self.path(run, HOSTS) }
    }

    /// Where the job's own `/etc/hosts` goes, if it needs one.
    pub fn names_file(&self, run: RunKey) -> PathBuf {
        self.path(run, NAMES)
    }

    pub fn provided_names_file(&self, run: RunKey, job: &pb::Prepare) -> Option<PathBuf> {
        (!job.hosts.is_empty()).then(|| self.names_file(run)).filter(|file| file.exists())
    }

    /// The record of a run that has them. It is removed with them, after the epilog.
    pub fn private_folders(&self, run: RunKey) -> PathBuf {
        self.path(run, PRIVATE_FOLDERS)
    }

    /// The node's GPUs as they were numbered when the job was given its own.
    pub fn gpus(&self, run: RunKey, job: &pb::Prepare) -> Option<Gpus> {
        if job.gpus.is_empty() {
            return None;
        }
        serde_json::from_slice(&fs::read(self.path(run, GPUS)).ok()?).ok()
    }

    /// It outlasts the run's other files, until the controller has its figures.
    pub fn meter(&self, run: RunKey) -> Option<pb::GpuMeter> {
        Some(pb::GpuMeter::decode(&fs::read(self.path(run, METER)).ok()?[..]).unwrap_or_default())
    }

    pub fn remove_meter(&self, run: RunKey) {
        let _ = fs::remove_file(self.path(run, METER));
    }

    pub fn sweep_meters(&self, is_known: impl Fn(RunKey) -> bool) {
        let files = fs::read_dir(&self.folder).into_iter().flatten().flatten().map(|entry| entry.path());
        for run in files.filter_map(|file| parse_key(file.file_stem()?.to_str()?)).filter(|&run| !is_known(run)) {
            self.remove_meter(run);
        }
    }

    /// For the next agent. If that fails, only figures are lost, and only should this agent be restarted.
    pub fn keep_meter(&self, run: RunKey, meter: &pb::GpuMeter) {
        let _ = fs::write(self.path(run, METER), meter.encode_to_vec());
    }

    fn write_host_file(&self, run: RunKey, job: &pb::Prepare) -> io::Result<()> {
        let host_file = self.host_file(run, job);
        if host_file.exists() {
            return Ok(());
        }
        fs::write(&host_file, task_lines(&hosts_of(job))).inspect_err(|_| drop(fs::remove_file(&host_file)))
    }

    /// Takes the lost nodes out of the job's host file, and returns this node's position among the others.
    pub fn drop_nodes(&self, run: RunKey, job: &pb::Prepare, lost: &str) -> io::Result<usize> {
        let lost: HashSet<String> = hostlist::expand(lost).into_iter().flatten().collect();
        let mut hosts = hosts_of(job);
        hosts.retain(|(node, _)| !lost.contains(node));
        // An earlier step may be reading it.
        let next = self.path(run, NEXT_HOSTS);
        fs::write(&next, task_lines(&hosts)).and_then(|()| fs::rename(&next, self.host_file(run, job)))?;
        Ok(hosts.iter().take_while(|(node, _)| *node != self.node).count())
    }

    fn is_one_task(&self, job: &pb::Prepare) -> bool {
        job.nodes == self.node && job.tasks_per_node == "1"
    }

    fn one_task_host_file(&self) -> PathBuf {
        self.folder.join(format!("{}x1.{HOSTS}", self.node))
    }

    fn path(&self, run: RunKey, kind: &str) -> PathBuf {
        self.folder.join(format!("{run}.{kind}"))
    }
}

/// In the order of ranks, each with its tasks.
fn hosts_of(job: &pb::Prepare) -> Vec<(String, u32)> {
    let tasks = counts::expand(&job.tasks_per_node).unwrap_or_default().into_iter().chain(std::iter::repeat(1));
    hostlist::expand(&job.nodes).unwrap_or_default().into_iter().zip(tasks).collect()
}

fn task_lines(hosts: &[(String, u32)]) -> String {
    let lines = hosts.iter().flat_map(|(node, tasks)| std::iter::repeat_n([node, "\n"], (*tasks).max(1) as usize));
    lines.take(limits::MAX_TASKS as usize).flatten().collect()
}

#[cfg(test)]
mod tests {
    use muster_model::{Attempt, JobId};

    use super::*;

    #[test]
    fn shared_files_of_an_older_spool_last_as_long_as_their_jobs() {
        let folder = tempfile::tempdir().unwrap();
        for name in ["7.4001.array", "n1x4.hosts"] {
            fs::write(folder.path().join(name), name).unwrap();
        }
        let mut files = JobFiles::new(folder.path().into(), "n1".into());
        let run = RunKey { job: JobId(8), attempt: Attempt(0) };
        let batch = Some(pb::Batch { array_job: Some(7), ..Default::default() });
        let job =
            pb::Prepare { uid: 4001, nodes: "n1".into(), tasks_per_node: "4".into(), batch, ..Default::default() };
        files.inherit(run, &job);
        files.sweep(|known| known == run);
        assert_eq!(fs::read_to_string(files.script(run)).unwrap(), "7.4001.array");
        assert_eq!(fs::read_to_string(files.host_file(run, &job)).unwrap(), "n1\n".repeat(4));
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 4);
        files.remove(run, &job);
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
    }
}
