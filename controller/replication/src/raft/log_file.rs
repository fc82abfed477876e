//! The log on disk: an SQLite file beside the store. Each change is synced before its call returns.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use muster_proto::pb;
use prost::Message;
use rusqlite::{Connection, OpenFlags, OptionalExtension, Row, params};

const FILE: &str = "log.db";
const SCHEMA: &str = "
    PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
    PRAGMA journal_size_limit = 8388608;
    CREATE TABLE IF NOT EXISTS head (only INTEGER PRIMARY KEY, body BLOB NOT NULL);
    CREATE TABLE IF NOT EXISTS entries (position INTEGER PRIMARY KEY, body BLOB NOT NULL)";

pub struct LogFile {
    connection: Connection,
    path: PathBuf,
}

fn decode<M: Message + Default>(row: &Row) -> rusqlite::Result<M> {
    let body = Bytes::from(row.get::<_, Vec<u8>>(0)?);
    M::decode(body)
        .map_err(|error| rusqlite::Error::FromSqlConversionFailure(0, rusqlite::types::Type::Blob, error.into()))
}

/// SQLite's integers have a sign.
fn position(index: u64) -> i64 {
    i64::try_from(index).unwrap_or(i64::MAX)
}

impl LogFile {
    /// A log that is new gets a random id, so the other controllers never take it for one that they have known.
    pub fn open(state_dir: &Path, name: &str) -> io::Result<Self> {
        let path = state_dir.join(FILE);
        // Closing a file drops this process's locks on it.
        if !path.exists() {
            OpenOptions::new().create(true).append(true).mode(0o600).open(&path)?;
        }
        let connection = Connection::open(&path).map_err(|error| describe(&path, &error))?;
        let mut file = Self { connection, path };
        file.with(|connection| connection.execute_batch(SCHEMA))?;
        let head = file.head()?;
        if head.id == 0 || !name.is_empty() && head.name != name {
            let id = if head.id == 0 { muster_proto::client::idempotency_key() } else { head.id };
            file.put_head(&pb::LogHead { id, name: name.into(), ..head })?;
        }
        File::open(state_dir)?.sync_all()?;
        Ok(file)
    }

    /// The main file goes last, since a new one must not meet an old write-ahead log.
    pub fn remove(state_dir: &Path) -> io::Result<()> {
        for suffix in ["-wal", "-shm", ""] {
            match fs::remove_file(state_dir.join(format!("{FILE}{suffix}"))) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                removed => removed?,
            }
        }
        Ok(())
    }

    pub fn open_reader(state_dir: &Path) -> io::Result<Self> {
        let path = state_dir.join(FILE);
        let connection = Connection::open_with_flags(&path, OpenFlags::SQLITE_OPEN_READ_ONLY);
        Ok(Self { connection: connection.map_err(|error| describe(&path, &error))?, path })
    }

    pub fn reader(&self) -> io::Result<Self> {
        Self::open_reader(&self.path.with_file_name(""))
    }

    fn with<T>(&mut self, work: impl FnOnce(&mut Connection) -> rusqlite::Result<T>) -> io::Result<T> {
        work(&mut self.connection).map_err(|error| describe(&self.path, &error))
    }

    pub fn head(&mut self) -> io::Result<pb::LogHead> {
        self.with(|connection| {
            Ok(connection.query_row("SELECT body FROM head", [], decode).optional()?.unwrap_or_default())
        })
    }

    pub fn put_head(&mut self, head: &pb::LogHead) -> io::Result<()> {
        self.with(|connection| put_head(connection, head))
    }

    pub fn last(&mut self) -> io::Result<Option<pb::LogId>> {
        let sql = "SELECT body FROM entries ORDER BY position DESC LIMIT 1";
        let last = self.with(|connection| connection.query_row(sql, [], decode::<pb::LogEntry>).optional())?;
        Ok(last.and_then(|entry| entry.id))
    }

    /// Stops after the entry that takes it past `most_bytes`.
    pub fn read(&mut self, indices: Range<u64>, most_bytes: usize) -> io::Result<Vec<pb::LogEntry>> {
        self.with(|connection| {
            let sql = "SELECT body FROM entries WHERE position >= ? AND position < ? ORDER BY position";
            let mut statement = connection.prepare_cached(sql)?;
            let mut rows = statement.query([position(indices.start), position(indices.end)])?;
            let mut entries = Vec::new();
            let mut bytes = 0;
            while bytes < most_bytes
                && let Some(row) = rows.next()?
            {
                let entry: pb::LogEntry = decode(row)?;
                bytes += entry.encoded_len();
                entries.push(entry);
            }
            Ok(entries)
        })
    }

    pub fn append(&mut self, entries: &[pb::LogEntry]) -> io::Result<()> {
        self.with(|connection| {
            let transaction = connection.transaction()?;
            for entry in entries {
                let row = params![position(entry.id.unwrap_or_default().index), entry.encode_to_vec()];
                transaction.prepare_cached("INSERT OR REPLACE INTO entries VALUES (?, ?)")?.execute(row)?;
            }
            transaction.commit()
        })
    }

    pub fn delete_from(&mut self, index: u64) -> io::Result<()> {
        self.with(|connection| {
            connection.execute("DELETE FROM entries WHERE position >= ?", [position(index)]).map(drop)
        })
    }

    /// Deletes the entries up to the head's `purged`, and gives their room back.
    pub fn purge(&mut self, head: &pb::LogHead) -> io::Result<()> {
        self.with(|connection| {
            let transaction = connection.transaction()?;
            put_head(&transaction, head)?;
            let last = position(head.purged.unwrap_or_default().index);
            transaction.execute("DELETE FROM entries WHERE position <= ?", [last])?;
            transaction.pragma_query(None, "incremental_vacuum", |_| Ok(()))?;
            transaction.commit()
        })
    }
}

fn put_head(connection: &Connection, head: &pb::LogHead) -> rusqlite::Result<()> {
    connection.execute("INSERT OR REPLACE INTO head VALUES (0, ?)", [head.encode_to_vec()]).map(drop)
}

fn describe(path: &Path, error: &rusqlite::Error) -> io::Error {
    io::Error::other(format!("{}: {error}", path.display()))
}
