//! The files that batch scripts are run from. The tasks of an array share one.

use std::collections::{HashMap, HashSet};
use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use bytes::Bytes;
use muster_model::{JobId, RunKey, Uid};
use muster_proto::pb;

pub const SHARED_EXTENSION: &str = "array";
static OWN_UID: LazyLock<nix::unistd::Uid> = LazyLock::new(nix::unistd::geteuid);

pub struct Scripts {
    folder: PathBuf,
    shared: HashMap<(JobId, Uid), Shared>,
}

#[derive(Default)]
struct Shared {
    /// `None` if an earlier agent wrote the file.
    text: Option<Bytes>,
    runs: HashSet<RunKey>,
}

/// Not for the user who owns the folder, whose tasks could remove the script from under each other.
fn array_of(job: &pb::Prepare) -> Option<(JobId, Uid)> {
    let array = JobId(job.batch.as_ref()?.array_job?);
    (job.uid != OWN_UID.as_raw()).then_some((array, Uid(job.uid)))
}

fn shared_path(folder: &Path, (array, uid): (JobId, Uid)) -> PathBuf {
    folder.join(format!("{array}.{uid}.{SHARED_EXTENSION}"))
}

impl Scripts {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, shared: HashMap::new() }
    }

    pub fn path(&self, run: RunKey, job: &pb::Prepare) -> PathBuf {
        array_of(job).map_or_else(|| self.own_path(run), |array| shared_path(&self.folder, array))
    }

    fn own_path(&self, run: RunKey) -> PathBuf {
        self.folder.join(format!("{run}.script"))
    }

    pub fn provide(&mut self, run: RunKey, job: &pb::Prepare) -> io::Result<()> {
        let Some(batch) = &job.batch else { return Ok(()) };
        let Some(array) = array_of(job) else { return write(&self.own_path(run), &batch.script, job) };
        if self.shared.get(&array).is_none_or(|shared| shared.text.as_ref() != Some(&batch.script)) {
            // In one step, since tasks may be reading the one that is there.
            let fresh = self.own_path(run);
            write(&fresh, &batch.script, job)
                .and_then(|()| fs::rename(&fresh, shared_path(&self.folder, array)))
                .inspect_err(|_| drop(fs::remove_file(&fresh)))?;
            self.shared.entry(array).or_default().text = Some(batch.script.clone());
        }
        self.note(run, job);
        Ok(())
    }

    /// The run needs its script.
    pub fn note(&mut self, run: RunKey, job: &pb::Prepare) {
        if let Some(array) = array_of(job) {
            self.shared.entry(array).or_default().runs.insert(run);
        }
    }

    pub fn release(&mut self, run: RunKey, job: &pb::Prepare) {
        match array_of(job) {
            Some(array) => drop(self.shared.entry(array).or_default().runs.remove(&run)),
            None if job.batch.is_some() => drop(fs::remove_file(self.own_path(run))),
            None => {}
        }
    }

    /// Removes the scripts that were kept for the next task of their arrays.
    pub fn remove_unused(&mut self) {
        for (array, _) in self.shared.extract_if(|_, shared| shared.runs.is_empty()) {
            let _ = fs::remove_file(shared_path(&self.folder, array));
        }
    }

    pub fn is_shared(&self, file: &Path) -> bool {
        self.shared.keys().any(|&array| shared_path(&self.folder, array) == file)
    }
}

fn write(path: &Path, text: &[u8], job: &pb::Prepare) -> io::Result<()> {
    let mut script = OpenOptions::new().write(true).create_new(true).mode(0o500).open(path)?;
    script.write_all(text)?;
    if OWN_UID.is_root() {
        fchown(&script, Some(job.uid), Some(job.gid))?;
    }
    Ok(())
}
