//! How a task, which has become the user, gets into its container.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;

use muster_proto::pb;
use muster_slurm::variables::{DEFAULT_PATH, Environment};
use nix::sched::{CloneFlags, setns};
use nix::unistd::geteuid;

use crate::link::{self, Link, Word};
use crate::seccomp;

/// Why a task cannot enter, if it is for this task to say.
pub struct NoEntry(pub Option<String>);

impl From<io::Error> for NoEntry {
    fn from(error: io::Error) -> Self {
        Self(Some(format!("cannot enter the container: {error}")))
    }
}

/// Waits until the container is ready, which may take a pull.
pub fn enter(link: &Link, environment: &mut Environment) -> Result<(), NoEntry> {
    let answer = link.send(Word::Enter, &[io::stderr().as_fd()]).and_then(|()| link.receive());
    let mut descriptors = answer.ok().flatten().into_iter().flat_map(|(_, descriptors)| descriptors);
    // The supervisor reports a keeper that has been killed.
    let gone = || NoEntry(None);
    let entry: pb::ContainerEntry = link::open(descriptors.next().ok_or_else(gone)?)?;
    if let Some(cause) = entry.failure {
        return Err(NoEntry(Some(cause).filter(|cause| !cause.is_empty())));
    }
    for kind in [CloneFlags::CLONE_NEWUSER, CloneFlags::CLONE_NEWNS] {
        setns(descriptors.next().ok_or_else(gone)?, kind).map_err(io::Error::from)?;
    }
    std::env::set_current_dir(&entry.work_dir)?;
    if geteuid().is_root() {
        seccomp::pretend_to_change_ids()?;
    }

    lay_variables(&entry, environment);
    // A PMIx library in an image may be older than the node's, and then goes by these alone.
    for (own, setting) in [("PMIX_SECURITY_MODE", "PMIX_MCA_psec"), ("PMIX_GDS_MODULE", "PMIX_MCA_gds")] {
        if let Some(value) = environment.get(own).map(|value| String::from_utf8_lossy(value).into_owned()) {
            environment.suggest(setting, value);
        }
    }
    Ok(())
}

pub(crate) fn lay_variables(entry: &pb::ContainerEntry, environment: &mut Environment) {
    let own = environment.pairs().filter(|(name, _)| entry.kept.iter().any(|kept| *name == kept.as_str()));
    let kept: Vec<Vec<u8>> = own.map(|(name, value)| [name.as_bytes(), value.as_bytes()].join(&b'=')).collect();
    for name in &entry.unset {
        environment.unset(name);
    }
    for variable in entry.variables.iter().chain(&kept) {
        environment.put(variable);
    }
    if let Some(folder) = &entry.path_suffix {
        let path = environment.get("PATH").unwrap_or(DEFAULT_PATH.as_bytes());
        environment.put(&[b"PATH=", path, b":", folder.as_bytes()].concat());
    }
}

/// Why a program that is on the node may not be found in the container. Call it in there.
pub fn explain_missing() -> String {
    let here = std::env::current_dir().unwrap_or_default();
    format!("the container's working directory is {}; see --container-workdir and --container-mounts", here.display())
}
