//! A store that follows a log which is synced already, and is copied whole to controllers that are far behind.

use std::fs::File;
use std::io::ErrorKind;
use std::path::Path;

use rusqlite::Connection;
use rusqlite::backup::{Backup, StepResult};

use crate::{Error, FORMAT, Store, format_of, open_read_only};

impl Store {
    /// It cannot write, and sees what another connection commits.
    pub fn open_reader(path: &Path) -> Result<Self, Error> {
        Ok(Self { connection: open_read_only(path)?, _state_dir: None })
    }

    /// A reader that goes on seeing the store as it is now.
    pub fn open_frozen(path: &Path) -> Result<Self, Error> {
        let store = Self::open_reader(path)?;
        store.connection.execute_batch("BEGIN")?;
        store.is_empty()?;
        Ok(store)
    }

    /// What [`Self::copy_to`] wrote on another host.
    pub fn open_copy(path: &Path) -> Result<Self, Error> {
        let connection = Connection::open(path)?;
        if format_of(&connection)? != Some(FORMAT) {
            return Err(Error::Other("the copy is not a store of this release".into()));
        }
        Ok(Self { connection, _state_dir: None })
    }

    /// No controller has run on it.
    pub fn is_empty(&self) -> Result<bool, Error> {
        Ok(self.connection.query_row("SELECT NOT EXISTS (SELECT 1 FROM records)", [], |row| row.get(0))?)
    }

    /// From now on a power cut may take back the last transactions, each of them whole, unless [`Self::sync`] followed.
    pub fn defer_syncs(&self) -> Result<(), Error> {
        Ok(self.connection.execute_batch("PRAGMA synchronous = NORMAL")?)
    }

    /// Makes what has been committed to the store at `path` durable. SQLite syncs the main file whenever it writes that.
    pub fn sync(path: &Path) -> Result<(), Error> {
        match File::open(path.with_extension("db-wal")) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            write_ahead_log => Ok(write_ahead_log?.sync_all()?),
        }
    }

    /// Into a file that is empty. The copy is not synced.
    pub fn copy_to(&self, path: &Path) -> Result<(), Error> {
        let mut copy = Connection::open(path)?;
        copy.execute_batch("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")?;
        copy_pages(&self.connection, &mut copy)
    }

    /// In one transaction, so a crash leaves the one or the other.
    pub fn replace_with(&mut self, source: &Self) -> Result<(), Error> {
        copy_pages(&source.connection, &mut self.connection)?;
        // The write-ahead log is now as large as the store.
        Ok(self.connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()))?)
    }
}

fn copy_pages(source: &Connection, target: &mut Connection) -> Result<(), Error> {
    match Backup::new(source, target)?.step(-1)? {
        StepResult::Done => Ok(()),
        _ => Err(Error::Other("the store is busy".into())),
    }
}
