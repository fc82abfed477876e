//! Each job's own `/tmp` and `/dev/shm`: makes the folders that supervisors mount there, and removes them.
//!
//! They are `muster-jobs.NODE/RUN.MARK.INDEX`, in the node's own `/tmp` and `/dev/shm` or in `scratch_dir`. Only root can
//! enter the first part. The mark is one agent's, so that a sweep never takes what is just being made. It begins with
//! a sum of the spool's path, so that neither does it take what another cluster has under the same node's name.

use std::collections::{HashMap, HashSet};
use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex, PoisonError};

use muster_model::RunKey;
use muster_proto::pb::{self, PrivateFolder};
use muster_proto::step::seal;
use nix::unistd::geteuid;
use prost::Message;
use tracing::warn;

use crate::spool::parse_key;

/// Programs count on its being in memory, so it never goes to `scratch_dir`.
const SHARED_MEMORY: &str = "/dev/shm";
const STICKY: u32 = 0o1000;
const SPOOL_DIGITS: usize = 8;
/// A user can take the name of the jobs' folder before the agent does, and try again each time that it is freed.
const MAX_TRIES: usize = 100;

/// What the configuration asks for on this node. Without `targets`, nothing.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Wanted {
    pub targets: Vec<PathBuf>,
    pub scratch_dir: Option<PathBuf>,
}

/// systemd-tmpfiles leaves a locked folder alone, and would otherwise remove the old files of long jobs.
#[derive(Clone, Default)]
struct Locks(Arc<Mutex<HashMap<PathBuf, File>>>);

pub struct PrivateFolders {
    node: String,
    mark: String,
    locks: Locks,
    runs: HashMap<RunKey, OfRun>,
    swept: Wanted,
}

/// One run's folders. Its methods may wait for a disk.
#[derive(Clone)]
pub struct OfRun {
    folders: Vec<PrivateFolder>,
    /// In the spool, for each step and for the next agent.
    record: PathBuf,
    locks: Locks,
}

impl PrivateFolders {
    pub fn new(node: &str, spool_dir: &Path) -> io::Result<Self> {
        let mark = new_mark(spool_dir)?;
        Ok(Self { node: node.into(), mark, locks: Locks::default(), runs: HashMap::new(), swept: Wanted::default() })
    }

    /// Touches no file.
    pub fn plan(&mut self, run: RunKey, wanted: &Wanted, record: impl FnOnce() -> PathBuf) -> Option<OfRun> {
        if wanted.targets.is_empty() {
            return None;
        }
        let folder = |(index, target): (usize, &PathBuf)| PrivateFolder {
            target: target.to_string_lossy().into(),
            source: self.parent(wanted, target).join(format!("{run}.{}.{index}", self.mark)).to_string_lossy().into(),
            kept: Vec::new(),
        };
        let folders = wanted.targets.iter().enumerate().map(folder).collect();
        let own = OfRun { folders, record: record(), locks: self.locks.clone() };
        self.runs.insert(run, own.clone());
        Some(own)
    }

    /// Takes on a run from the spool, which keeps what it began with.
    pub fn inherit(&mut self, run: RunKey, record: PathBuf) {
        if !record.exists() {
            return;
        }
        let own = OfRun { folders: read(&record).unwrap_or_default(), record, locks: self.locks.clone() };
        self.runs.insert(run, own.clone());
        tokio::task::spawn_blocking(move || own.parents().try_for_each(|parent| own.locks.hold(parent)));
    }

    /// For a supervisor.
    pub fn of(&self, run: RunKey) -> io::Result<Vec<PrivateFolder>> {
        self.runs.get(&run).map_or(Ok(Vec::new()), |own| read(&own.record))
    }

    pub fn take(&mut self, run: RunKey) -> Option<OfRun> {
        self.runs.remove(&run)
    }

    /// Removes, in the background, what earlier agents left of runs that are no longer on record.
    pub fn sweep(&mut self, wanted: &Wanted) {
        if std::mem::replace(&mut self.swept, wanted.clone()) == *wanted {
            return;
        }
        let parents: HashSet<PathBuf> = wanted.targets.iter().map(|target| self.parent(wanted, target)).collect();
        let known: HashSet<RunKey> = self.runs.keys().copied().collect();
        let mark = self.mark.clone();
        let is_stale = move |name: &str| match name.split('.').collect::<Vec<_>>()[..] {
            [run, maker, _] => {
                maker != mark
                    && maker.starts_with(&mark[..SPOOL_DIGITS])
                    && parse_key(run).is_some_and(|run| !known.contains(&run))
            }
            _ => false,
        };
        tokio::task::spawn_blocking(move || {
            for parent in parents.iter().filter(|parent| check_base(parent).is_ok() && is_closed_to_users(parent)) {
                let entries = fs::read_dir(parent).into_iter().flatten().flatten();
                for entry in entries.filter(|entry| entry.file_name().to_str().is_some_and(&is_stale)) {
                    remove_tree(&entry.path()).unwrap_or_else(|cause| warn!("{cause}"));
                }
            }
        });
    }

    fn parent(&self, wanted: &Wanted, target: &Path) -> PathBuf {
        let base = wanted.scratch_dir.as_deref().filter(|_| target != Path::new(SHARED_MEMORY)).unwrap_or(target);
        base.join(format!("muster-jobs.{}", self.node))
    }
}

impl OfRun {
    /// Where the node has what the job sees as `/tmp`.
    pub fn tmp(&self) -> Option<&str> {
        let tmp = self.folders.iter().find(|folder| Path::new(&folder.target) == Path::new("/tmp"))?;
        Some(&tmp.source)
    }

    pub fn create(&self) -> Result<(), String> {
        for (PrivateFolder { target, source, .. }, parent) in self.folders.iter().zip(self.parents()) {
            let make = || {
                fs::read_dir(target)?;
                provide_parent(parent)?;
                self.locks.hold(parent)?;
                fs::create_dir(source)?;
                fs::set_permissions(source, Permissions::from_mode(STICKY | 0o777))
            };
            make().map_err(|error| format!("cannot make the job's own {target} in {}: {error}", parent.display()))?;
        }
        Ok(())
    }

    /// Settles which of the node's folders the job sees all the same: those that lead to one of the `needed` paths.
    pub fn record(mut self, needed: &[PathBuf]) -> io::Result<()> {
        for folder in &mut self.folders {
            let target = Path::new(&folder.target);
            let first_name = |path: &PathBuf| match path.strip_prefix(target).ok()?.components().next()? {
                Component::Normal(name) => name.to_str().map(String::from),
                _ => None,
            };
            let is_folder = |name: &String| target.join(name).symlink_metadata().is_ok_and(|found| found.is_dir());
            folder.kept = needed.iter().filter_map(first_name).filter(is_folder).collect();
            folder.kept.sort();
            folder.kept.dedup();
        }
        fs::write(&self.record, pb::PrivateFolders { folders: self.folders }.encode_to_vec())
    }

    /// Once the job has no process left.
    pub fn remove(self) -> Result<(), String> {
        let own = self.folders.iter().zip(self.parents()).filter(|(_, parent)| is_closed_to_users(parent));
        let results: Vec<_> = own.map(|(folder, _)| remove_tree(Path::new(&folder.source))).collect();
        let _ = fs::remove_file(&self.record);
        results.into_iter().collect()
    }

    fn parents(&self) -> impl Iterator<Item = &Path> {
        self.folders.iter().map(|folder| Path::new(&folder.source).parent().unwrap_or(Path::new("/")))
    }
}

impl Locks {
    fn hold(&self, folder: &Path) -> io::Result<()> {
        if is_closed_to_users(folder) {
            let file = File::open(folder)?;
            // Some file systems have no locks.
            let _ = file.try_lock_shared();
            self.0.lock().unwrap_or_else(PoisonError::into_inner).insert(folder.into(), file);
        }
        Ok(())
    }
}

fn new_mark(spool_dir: &Path) -> io::Result<String> {
    let spool = crc32fast::hash(spool_dir.as_os_str().as_encoded_bytes());
    Ok(format!("{spool:0SPOOL_DIGITS$x}{:08x}", u128::from_le_bytes(seal::nonce()?) as u32))
}

fn read(record: &Path) -> io::Result<Vec<PrivateFolder>> {
    Ok(pb::PrivateFolders::decode(&fs::read(record)?[..])?.folders)
}

fn is_closed_to_users(folder: &Path) -> bool {
    let found = folder.symlink_metadata();
    found.is_ok_and(|found| found.is_dir() && found.uid() == geteuid().as_raw() && found.mode() & 0o077 == 0)
}

/// No user may be able to put something else in the place of `parent`.
fn check_base(parent: &Path) -> io::Result<()> {
    let base = parent.parent().unwrap_or(parent).metadata()?;
    let is_owner_trusted = [0, geteuid().as_raw()].contains(&base.uid());
    if is_owner_trusted && (base.mode() & 0o022 == 0 || base.mode() & STICKY != 0) {
        return Ok(());
    }
    Err(io::Error::other("users could replace that folder; make the one above it root's, with mode 755 or 1777"))
}

fn provide_parent(parent: &Path) -> io::Result<()> {
    fs::create_dir_all(parent.parent().unwrap_or(parent))?;
    check_base(parent)?;
    for _ in 0..MAX_TRIES {
        match DirBuilder::new().mode(0o700).create(parent) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            made => return made,
        }
        let Ok(found) = parent.symlink_metadata() else { continue };
        if found.is_dir() && found.uid() == geteuid().as_raw() {
            return fs::set_permissions(parent, Permissions::from_mode(0o700));
        }
        let aside = format!("{}.not-roots.{}", parent.display(), new_mark(parent)?);
        warn!("uid {} has taken the name {}; moving that to {aside}", found.uid(), parent.display());
        let _ = fs::rename(parent, aside);
    }
    Err(io::Error::other("a user keeps taking that name; set scratch_dir to a folder that only root can write to"))
}

/// By `rm`, because the standard library's removal recurses, and a job can nest folders deeply enough to end the agent.
fn remove_tree(folder: &Path) -> Result<(), String> {
    if fs::remove_dir(folder).is_ok() || !folder.exists() {
        return Ok(());
    }
    let mut rm = Command::new("rm");
    rm.args(["-rf", "--one-file-system", "--"]).arg(folder).stdin(Stdio::null()).stderr(Stdio::null());
    match rm.status() {
        Ok(status) if status.success() => Ok(()),
        Ok(_) => Err(format!("cannot remove all of {}", folder.display())),
        Err(error) => Err(format!("cannot remove {}: rm: {error}", folder.display())),
    }
}
