//! One SQLite file for the live state and the history. `schema.sql` and the types in `stored` are its format.
//!
//! A turn's changes become a [`WriteSet`], and [`Store::apply`] writes that. Nothing else does, but for migrations.

mod apply;
mod backup;
mod changes;
mod documents;
mod follower;
mod history;
mod jobs;
mod ledger_files;
mod load;
mod local_disk;
mod migrate;
mod periods;
mod purge;
pub mod receipts;
mod state_dir;
mod stored;
#[cfg(test)]
mod tests;
mod usage;
mod write_set;

use std::path::{Path, PathBuf};

pub use backup::{back_up, back_up_and_complete, back_up_to, restore};
use bytes::Bytes;
pub use documents::Document;
pub use history::{History, Progress, Query, Scan, StoredJob};
pub use load::Loaded;
pub use migrate::FORMAT;
use muster_core::domain::{Digest, ImportRank, Job};
use muster_model::{JobId, RunKey};
pub use periods::NodePeriod;
pub use purge::{Purge, PurgeOrder};
use rusqlite::{Connection, OpenFlags, OptionalExtension};
pub use state_dir::{Scratch, StateDir};
pub use usage::{Chart, Resource, Timeline, UsageReading, Utilisation};
pub use write_set::WriteSet;

use self::write_set::{ContentKey, RowKey};

const FILE: &str = "muster.db";
/// `PRAGMA application_id`: "Mstr".
const APPLICATION: i32 = 0x4d73_7472;
/// The `ended` of a job that has not ended.
const NOT_ENDED: i64 = i64::MAX;
/// The `position` of the record of an array's waiting tasks.
const WAITING_TASKS: u32 = u32::MAX;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Sql(#[from] rusqlite::Error),
    #[error("{0}")]
    Io(#[from] std::io::Error),
    #[error("a record cannot be read: {0}")]
    Unreadable(String),
    #[error("{0}")]
    Other(String),
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::Unreadable(error.to_string())
    }
}

pub struct Store {
    connection: Connection,
    _state_dir: Option<StateDir>,
}

pub fn path_in(state_dir: &Path) -> PathBuf {
    state_dir.join(FILE)
}

pub fn digest(content: &[u8]) -> Digest {
    let hash = ring::digest::digest(&ring::digest::SHA256, content);
    let word = |at: usize| hash.as_ref()[at..at + 8].iter().fold(0, |word, &byte| word << 8 | u64::from(byte));
    Digest([word(0), word(8)])
}

fn content_key(Digest([high, low]): Digest) -> ContentKey {
    (u128::from(high) << 64 | u128::from(low)).to_be_bytes()
}

/// In a row's key, it keeps an imported job apart from one of the cluster's own that has the same id.
const IMPORTED: RowKey = 1 << ImportRank::BITS;

/// Of one of the cluster's own jobs.
fn row_key(run: RunKey) -> RowKey {
    i64::from(run.job.0) << 30 | i64::from(run.attempt.0) & (IMPORTED - 1)
}

fn imported_key(id: JobId, rank: ImportRank) -> RowKey {
    i64::from(id.0) << 30 | IMPORTED | i64::from(rank.0)
}

fn job_key(job: &Job) -> RowKey {
    job.status.imported.map_or(row_key(job.run_key()), |rank| imported_key(job.id, rank))
}

fn content(connection: &Connection, key: ContentKey) -> Result<Option<Bytes>, Error> {
    let mut statement = connection.prepare_cached("SELECT CAST(body AS BLOB) FROM contents WHERE digest = ?")?;
    Ok(statement.query_row([key], |row| row.get::<_, Vec<u8>>(0)).optional()?.map(Bytes::from))
}

fn open_read_only(path: &Path) -> Result<Connection, Error> {
    Ok(Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX)?)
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

impl Store {
    pub fn open(state_dir: &Path) -> anyhow::Result<Self> {
        StateDir::lock(state_dir)?.open()
    }

    /// On any database, such as one in memory. An empty one gets the tables, and one of an older format is converted.
    pub fn on(connection: Connection) -> Result<Self, Error> {
        Self::in_folder(connection, None)
    }

    fn in_folder(mut connection: Connection, state_dir: Option<&Path>) -> Result<Self, Error> {
        connection.set_prepared_statement_cache_capacity(56);
        match format_of(&connection)? {
            Some(FORMAT) => {}
            Some(older) => migrate::migrate(&mut connection, older, state_dir)?,
            None => {
                let schema = include_str!("schema.sql");
                connection.execute_batch(&format!(
                    "BEGIN; {schema} PRAGMA application_id = {APPLICATION}; PRAGMA user_version = {FORMAT}; COMMIT"
                ))?;
            }
        }
        Ok(Self { connection, _state_dir: None })
    }

    /// When this returns, the writes will survive a power cut.
    pub fn apply(&mut self, write_set: &WriteSet) -> Result<(), Error> {
        apply::apply(&mut self.connection, [write_set])
    }

    /// In one transaction.
    pub fn apply_all(&mut self, write_sets: &[WriteSet]) -> Result<(), Error> {
        apply::apply(&mut self.connection, write_sets)
    }

    pub fn content(&self, digest: Digest) -> Result<Option<Bytes>, Error> {
        content(&self.connection, content_key(digest))
    }
}

pub fn unusable(state_dir: &Path, error: &Error) -> anyhow::Error {
    anyhow::anyhow!(
        "cannot open the store {}: {error}. It has not been changed. If it is damaged, move the folder aside and start with --restore BACKUP, or, as one of several controllers, without",
        path_in(state_dir).display()
    )
}
