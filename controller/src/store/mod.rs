//! One SQLite file for the live state and the history. `schema.sql` is its format.

mod backup;
mod commit;
mod history;
mod load;
mod local_disk;
mod migrate;
mod purge;
#[cfg(test)]
mod tests;

use std::fs::{DirBuilder, File, OpenOptions, TryLockError};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

pub use backup::{back_up, restore};
use bytes::Bytes;
pub use history::{History, Query};
use muster_core::domain::Digest;
use muster_model::RunKey;
use rusqlite::{Connection, OpenFlags, OptionalExtension};
use serde::de::DeserializeOwned;

use self::migrate::FORMAT;

const FILE: &str = "muster.db";
/// `PRAGMA application_id`: "Mstr".
const APPLICATION: i32 = 0x4d73_7472;
/// The `ended` of a job that has not.
const NOT_ENDED: i64 = i64::MAX;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Sql(#[from] rusqlite::Error),
    #[error("{0}")]
    Io(#[from] std::io::Error),
    #[error("a record cannot be read: {0}")]
    Record(#[from] serde_json::Error),
    #[error("{0}")]
    Other(String),
}

pub struct Store {
    connection: Connection,
    path: PathBuf,
    written: commit::Written,
    /// Held for as long as the process lives.
    _lock: File,
}

pub fn path_in(state_dir: &Path) -> PathBuf {
    state_dir.join(FILE)
}

pub fn digest(content: &[u8]) -> Digest {
    let hash = ring::digest::digest(&ring::digest::SHA256, content);
    let word = |at: usize| hash.as_ref()[at..at + 8].iter().fold(0, |word, &byte| word << 8 | u64::from(byte));
    Digest([word(0), word(8)])
}

fn digest_bytes(Digest([high, low]): Digest) -> [u8; 16] {
    (u128::from(high) << 64 | u128::from(low)).to_be_bytes()
}

/// The key of an attempt's row.
fn row_key(run: RunKey) -> i64 {
    i64::from(run.job.0) << 30 | i64::from(run.attempt.0 & 0x3fff_ffff)
}

fn content(connection: &Connection, digest: &[u8]) -> Result<Option<Vec<u8>>, Error> {
    Ok(connection
        .prepare_cached("SELECT body FROM contents WHERE digest = ?")?
        .query_row([digest], |row| row.get(0))
        .optional()?)
}

fn open_read_only(path: &Path) -> Result<Connection, Error> {
    Ok(Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX)?)
}

/// Reads a stored body. A field that the type lacks is an error, because the next write would drop it.
fn decode<T: DeserializeOwned>(body: &[u8]) -> Result<T, Error> {
    let mut unknown = None;
    let mut json = serde_json::Deserializer::from_slice(body);
    let value = serde_ignored::deserialize(&mut json, |path| unknown = Some(path.to_string()))?;
    json.end()?;
    match unknown {
        Some(field) => Err(Error::Other(format!("a record has the field {field}, which this release does not know"))),
        None => Ok(value),
    }
}

/// `None` for a file with nothing in it yet.
fn format_of(connection: &Connection) -> Result<Option<i32>, Error> {
    let number = |pragma: &str| connection.pragma_query_value(None, pragma, |row| row.get::<_, i32>(0));
    let tables: i64 = connection.query_row("SELECT count(*) FROM sqlite_schema", [], |row| row.get(0))?;
    match (number("application_id")?, number("user_version")?) {
        (0, 0) if tables == 0 => Ok(None),
        (APPLICATION, format @ 1..=FORMAT) => Ok(Some(format)),
        (APPLICATION, newer) if newer > FORMAT => Err(Error::Other(format!(
            "a newer release of Muster wrote it (format {newer}; this one reads {FORMAT}), so run that release"
        ))),
        _ => Err(Error::Other("it is not a Muster store".into())),
    }
}

fn lock(state_dir: &Path) -> anyhow::Result<File> {
    local_disk::require(state_dir)?;
    let open = || {
        DirBuilder::new().recursive(true).mode(0o700).create(state_dir)?;
        OpenOptions::new().create(true).append(true).mode(0o600).open(state_dir.join("lock"))
    };
    let file = open().map_err(|error| {
        anyhow::anyhow!("cannot use {}: {error}; run as root, or set state_dir", state_dir.display())
    })?;
    // One that has just been killed may take a moment to let go.
    for _ in 0..100 {
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => std::thread::sleep(std::time::Duration::from_millis(10)),
            other => return Ok(other.map(|()| file)?),
        }
    }
    anyhow::bail!("another controller is using {}; stop it first", state_dir.display())
}

impl Store {
    pub fn open(state_dir: &Path) -> anyhow::Result<Self> {
        let (lock, path) = (lock(state_dir)?, path_in(state_dir));
        let open = || {
            // SQLite gives its other files the same permissions.
            OpenOptions::new().create(true).append(true).mode(0o600).open(&path)?;
            // On a connection that cannot write, so that a file that is refused is left exactly as it is.
            let format = format_of(&open_read_only(&path)?)?;
            let mut connection = Connection::open(&path)?;
            connection.set_prepared_statement_cache_capacity(32);
            connection.execute_batch(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 16777216",
            )?;
            match format {
                Some(FORMAT) => {}
                Some(older) => migrate::migrate(&mut connection, older)?,
                None => {
                    let schema = include_str!("schema.sql");
                    connection.execute_batch(&format!(
                        "BEGIN; {schema} PRAGMA application_id = {APPLICATION}; PRAGMA user_version = {FORMAT}; COMMIT"
                    ))?;
                    File::open(state_dir)?.sync_all()?;
                }
            }
            Ok(connection)
        };
        let connection = open().map_err(|error| unusable(&path, &error))?;
        Ok(Self { connection, path, written: Default::default(), _lock: lock })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn content(&self, digest: Digest) -> Result<Option<Bytes>, Error> {
        Ok(content(&self.connection, &digest_bytes(digest))?.map(Bytes::from))
    }
}

pub fn unusable(path: &Path, error: &Error) -> anyhow::Error {
    anyhow::anyhow!(
        "cannot open the store {}: {error}. It has not been changed. If it is damaged, move the folder aside and start with --restore BACKUP",
        path.display()
    )
}
