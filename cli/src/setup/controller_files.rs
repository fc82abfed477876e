//! The files in a controller's state folder by which musterctld decides whether it has a cluster's history.

use std::fs::{DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use muster_conf::FIRST_CONTROLLER;

const STORE: &str = "muster.db";

/// A file that would make musterctld go by a history of its own.
pub fn own_history(state_dir: &Path) -> Option<PathBuf> {
    [STORE, FIRST_CONTROLLER].into_iter().map(|name| state_dir.join(name)).find(|path| path.exists())
}

/// Returns the file, unless the folder has a store: musterctld would never remove it then.
pub fn mark_as_first(state_dir: &Path) -> anyhow::Result<Option<PathBuf>> {
    if state_dir.join(STORE).exists() {
        return Ok(None);
    }
    let path = state_dir.join(FIRST_CONTROLLER);
    let made = DirBuilder::new().recursive(true).mode(0o700).create(state_dir).and_then(|()| File::create(&path));
    made.with_context(|| format!("cannot write {}; run this as root", path.display()))?;
    Ok(Some(path))
}
