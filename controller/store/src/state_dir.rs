//! The controller's folder, which one process has at a time.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use rusqlite::Connection;

use crate::{Error, Store, format_of, ledger_files, local_disk, open_read_only, path_in, unusable};

const SCRATCH_PREFIX: &str = "muster.copy";

/// The lock is held for as long as a clone of this, or a store that it opened, lives.
#[derive(Clone)]
pub struct StateDir {
    path: PathBuf,
    _lock: Arc<File>,
}

impl StateDir {
    pub fn lock(path: &Path) -> anyhow::Result<Self> {
        local_disk::require(path)?;
        let open = || {
            DirBuilder::new().recursive(true).mode(0o700).create(path)?;
            OpenOptions::new().create(true).append(true).mode(0o600).open(path.join("lock"))
        };
        let file = open().map_err(|error| {
            anyhow::anyhow!("cannot use {}: {error}; run as root, or set state_dir", path.display())
        })?;
        // One that has just been killed may take a moment to let go.
        for _ in 0..100 {
            match file.try_lock() {
                Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(10)),
                other => {
                    other?;
                    remove_scratch_files(path);
                    return Ok(Self { path: path.into(), _lock: Arc::new(file) });
                }
            }
        }
        anyhow::bail!("another controller is using {}; stop it first", path.display())
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Makes the store if there is none.
    pub fn open(&self) -> anyhow::Result<Store> {
        let path = path_in(&self.path);
        let open = || -> Result<Store, Error> {
            // SQLite gives its other files the same permissions. Closing a file drops this process's locks on it.
            if !path.exists() {
                OpenOptions::new().create(true).append(true).mode(0o600).open(&path)?;
            }
            // On a connection that cannot write, so that a file that is refused is left exactly as it is.
            format_of(&open_read_only(&path)?)?;
            let connection = Connection::open(&path)?;
            connection.execute_batch(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 16777216",
            )?;
            let store = Store::in_folder(connection, Some(&self.path))?;
            File::open(&self.path)?.sync_all()?;
            ledger_files::remove_taken(&store, &self.path);
            Ok(store)
        };
        let store = open().map_err(|error| unusable(&self.path, &error))?;
        Ok(Store { _state_dir: Some(self.clone()), ..store })
    }
}

/// What a controller that was killed left of the copies that it was making.
fn remove_scratch_files(state_dir: &Path) {
    for file in fs::read_dir(state_dir).into_iter().flatten().flatten() {
        if file.file_name().to_string_lossy().starts_with(SCRATCH_PREFIX) {
            let _ = fs::remove_file(file.path());
        }
    }
}

/// An empty file, which is removed when this is dropped.
pub struct Scratch(PathBuf);

impl Scratch {
    pub fn beside(store: &Path) -> std::io::Result<Self> {
        static NUMBER: AtomicU32 = AtomicU32::new(0);
        let path = store.with_file_name(format!("{SCRATCH_PREFIX}{}", NUMBER.fetch_add(1, Ordering::Relaxed)));
        OpenOptions::new().create(true).write(true).truncate(true).mode(0o600).open(&path)?;
        Ok(Self(path))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}
