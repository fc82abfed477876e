//! Copies of the store, taken while it is in use.

use std::fs::{self, File, OpenOptions};
use std::path::Path;

use anyhow::Context;
use muster_model::Timestamp;
use rusqlite::Connection;

use crate::write_set::{Key, Kind, Write, WriteSet};
use crate::{Document, Error, Scratch, StateDir, Store, apply, format_of, open_read_only, path_in, stored};

/// A consistent copy that has no name any more.
pub fn back_up(store: &Path, now: Timestamp) -> Result<File, Error> {
    let copy = Scratch::beside(store)?;
    back_up_to(&open_read_only(store)?, copy.path(), now)?;
    Ok(File::open(copy.path())?)
}

/// Into a database that is empty. The copy is marked, so that whoever opens it knows that it is behind.
pub fn back_up_to(source: &Connection, copy: &Path, now: Timestamp) -> Result<(), Error> {
    source.execute("VACUUM INTO ?", [copy.to_string_lossy()])?;
    mark(&mut Connection::open(copy)?, now)
}

/// For a store that is behind its log. `complete` adds to the copy, and returns the time that it then stands at.
pub fn back_up_and_complete(
    store: &Path,
    complete: impl FnOnce(&mut Store) -> Result<Timestamp, Error>,
) -> Result<Scratch, Error> {
    let file = Scratch::beside(store)?;
    open_read_only(store)?.execute("VACUUM INTO ?", [file.path().to_string_lossy()])?;
    let mut copy = Store::open_copy(file.path())?;
    let taken = complete(&mut copy)?;
    mark(&mut copy.connection, taken)?;
    Ok(file)
}

fn mark(copy: &mut Connection, taken: Timestamp) -> Result<(), Error> {
    let mut marks = WriteSet::new(taken);
    marks.mark_as_backup(taken);
    let (kind, key) = Document::Replica.row();
    marks.writes.push(Write::DeleteRecord(kind, key));
    apply::apply(copy, [&marks])
}

impl WriteSet {
    /// The next engine on the store takes it that whatever happened since `taken` is missing.
    pub fn mark_as_backup(&mut self, taken: Timestamp) {
        self.writes.push(Write::PutRecord(Kind::Backup, Key::Only, stored::encode(&taken)));
    }
}

pub fn restore(backup: &Path, state_dir: &Path) -> anyhow::Result<()> {
    let _lock = StateDir::lock(state_dir)?;
    let store = path_in(state_dir);
    let is_taken = store.exists() || store.with_extension("db-wal").exists();
    anyhow::ensure!(
        !is_taken,
        "{} holds a store already; move the folder aside to restore, or leave out --restore",
        state_dir.display()
    );
    let copy = || {
        let copy = Scratch::beside(&store)?;
        let mut file = OpenOptions::new().write(true).open(copy.path())?;
        std::io::copy(&mut File::open(backup)?, &mut file)?;
        file.sync_all()?;
        let connection = open_read_only(copy.path())?;
        let verdict: String = connection.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
        if format_of(&connection)?.is_none() || verdict != "ok" {
            return Err(Error::Other("it is empty or damaged".into()));
        }
        fs::rename(copy.path(), &store)?;
        Ok(File::open(state_dir)?.sync_all()?)
    };
    copy().with_context(|| format!("cannot restore from {}", backup.display()))
}
