//! A real store, in memory, which outlives the controllers and can be full.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use muster_core::Record;
use muster_core::domain::Job;
use muster_model::Timestamp;
use muster_store::{Error, History, Query, Store};
use rusqlite::Connection;

pub struct Disk {
    uri: String,
    /// The database lasts for as long as this does.
    pub connection: Connection,
    is_full: Arc<AtomicBool>,
}

impl Disk {
    pub fn new() -> Self {
        static NUMBER: AtomicU64 = AtomicU64::new(0);
        let uri = format!("file:/disk-{}?vfs=memdb", NUMBER.fetch_add(1, Relaxed));
        Self { connection: Connection::open(&uri).unwrap(), uri, is_full: Arc::default() }
    }

    fn connect(&self) -> Connection {
        Connection::open(&self.uri).unwrap()
    }

    /// While the disk is full, SQLite rolls back each of the store's commits.
    pub fn open_store(&self) -> Result<Store, Error> {
        let connection = self.connect();
        let is_full = self.is_full.clone();
        connection.commit_hook(Some(move || is_full.load(Relaxed)));
        Store::on(connection)
    }

    /// For a leader's engine, which writes only through the log.
    pub fn open_reader(&self) -> Result<Store, Error> {
        let connection = self.connect();
        connection.pragma_update(None, "query_only", true)?;
        Store::on(connection)
    }

    pub fn is_full(&self) -> bool {
        self.is_full.load(Relaxed)
    }

    pub fn set_full(&self, is_full: bool) {
        self.is_full.store(is_full, Relaxed);
    }

    pub fn back_up(&self, now: Timestamp) -> Self {
        let backup = Self::new();
        muster_store::back_up_to(&self.connection, Path::new(&backup.uri), now).unwrap();
        backup
    }

    /// The live state, as a controller would read it.
    pub fn records(&self) -> Result<Vec<Record>, String> {
        let loaded = Store::on(self.connect()).and_then(|store| store.load()).map_err(|error| error.to_string())?;
        if loaded.set_aside.is_empty() { Ok(loaded.records) } else { Err(loaded.set_aside.join("; ")) }
    }

    pub fn history(&self) -> History {
        History::on(self.connect())
    }

    /// The last attempt of each job that there has been.
    pub fn jobs(&self) -> Vec<Job> {
        self.find(&Query::default())
    }

    pub fn attempts(&self) -> Vec<Job> {
        let mut attempts = self.find(&Query { earlier_attempts: true, ..Query::default() });
        attempts.sort_by_key(Job::run_key);
        attempts
    }

    fn find(&self, query: &Query) -> Vec<Job> {
        let history = self.history();
        history
            .read(query, &history.keys(query).unwrap())
            .unwrap()
            .into_iter()
            .map(|stored| stored.job)
            .filter(|job| job.status.imported.is_none())
            .collect()
    }
}
