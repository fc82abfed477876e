//! Taking a store from running alone to being replicated, and back. These work on the files, while openraft is stopped.
//!
//! A replicated cluster always begins as one controller, its *founder*, with a log whose start is purged. The others are
//! therefore sent its store, and never replay a membership in which they were not yet members.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::time::SystemTime;

use muster_conf::FIRST_CONTROLLER;
use muster_model::Timestamp;
use muster_proto::pb;
use muster_proto::pb::log_entry::Payload;
use muster_store::{Document, Scratch, StateDir, Store, WriteSet};
use prost::Message;

use crate::raft::{self, LogFile, replica_state};

const BATCH_BYTES: usize = 16 << 20;

pub enum Stored {
    Nothing,
    /// Nothing, but it has been marked as a new cluster's first.
    First,
    /// With the lineage that it has if it was once replicated.
    Alone(Option<pb::Lineage>),
    Replicated,
}

/// A log is stale unless the store is replicated.
pub fn examine_and_remove_stale_log(state_dir: &StateDir, store: &Store) -> anyhow::Result<Stored> {
    let unusable = |error| muster_store::unusable(state_dir.path(), &error);
    let state = replica_state(store).map_err(|error| unusable(error.into()))?;
    if state.applied.is_some() {
        return Ok(Stored::Replicated);
    }
    LogFile::remove(state_dir.path())?;
    Ok(match (store.is_empty().map_err(unusable)?, state_dir.path().join(FIRST_CONTROLLER).exists()) {
        (false, _) => Stored::Alone(state.lineage),
        (true, true) => Stored::First,
        (true, false) => Stored::Nothing,
    })
}

pub fn unmark_as_first(state_dir: &StateDir) {
    let _ = fs::remove_file(state_dir.path().join(FIRST_CONTROLLER));
}

/// Makes this controller the only member. `text` becomes the cluster's configuration.
pub fn become_founder(state_dir: &StateDir, name: &str, text: &str, is_forming: bool) -> anyhow::Result<()> {
    let mut store = state_dir.open()?;
    let earlier = replica_state(&store)?.lineage;
    LogFile::remove(state_dir.path())?;
    let mut log = LogFile::open(state_dir.path(), name)?;
    let head = log.head()?;
    let id = head.id;
    let first = Some(pb::LogId { term: 1, index: 1 });
    log.put_head(&pb::LogHead {
        vote: Some(pb::Vote { term: 1, candidate: id, is_granted: false }),
        purged: first,
        ..head
    })?;

    let origin = earlier.map_or_else(muster_proto::client::idempotency_key, |earlier| earlier.origin);
    let generation = earlier.map_or(1, |earlier| earlier.generation + 1);
    let state = pb::ReplicaState {
        lineage: Some(pb::Lineage { origin, generation, founder: id }),
        applied: first,
        membership: Some(pb::Membership {
            members: vec![pb::Member { id, name: name.into() }],
            voters: vec![pb::Voters { ids: vec![id] }],
        }),
        membership_entry: first,
        last_change_millis: Timestamp::from(SystemTime::now()).0,
        is_forming,
    };
    let mut write_set = WriteSet::new(Timestamp::from(SystemTime::now()));
    write_set.put(&Document::Configuration, text.to_owned().into());
    write_set.put(&Document::Replica, state.encode_to_vec().into());
    store.apply(&write_set)?;
    unmark_as_first(state_dir);
    Ok(())
}

/// Makes the store one that runs alone, with all that the log has, since any entry there may have been acknowledged.
/// One that `may_be_behind` is then treated as a backup. Returns its configuration.
pub fn leave(state_dir: &StateDir, may_be_behind: bool) -> anyhow::Result<String> {
    let mut store = state_dir.open()?;
    let mut state = replica_state(&store)?;
    let mut log = LogFile::open(state_dir.path(), "")?;
    apply_rest(&mut store, &mut state, &mut log)?;
    let earlier = state.lineage.unwrap_or_default();
    let lineage = pb::Lineage { generation: earlier.generation + 1, founder: log.head()?.id, ..earlier };
    let mut write_set = WriteSet::new(Timestamp::from(SystemTime::now()));
    write_set.put(
        &Document::Replica,
        pb::ReplicaState { lineage: Some(lineage), ..Default::default() }.encode_to_vec().into(),
    );
    if may_be_behind && !state.is_forming {
        write_set.mark_as_backup(Timestamp(state.last_change_millis));
    }
    store.apply(&write_set)?;
    drop(log);
    LogFile::remove(state_dir.path())?;
    Ok(store.configuration()?.unwrap_or_default())
}

fn apply_rest(store: &mut Store, state: &mut pb::ReplicaState, log: &mut LogFile) -> io::Result<()> {
    loop {
        let next = state.applied.unwrap_or_default().index + 1;
        let entries = log.read(next..u64::MAX, BATCH_BYTES)?;
        match entries.first().and_then(|first| first.id) {
            None => return Ok(()),
            Some(first) if first.index != next => return Err(io::Error::other("the log has moved on; try again")),
            Some(_) => raft::apply(store, state, &entries)?,
        };
    }
}

/// With all that the log has, since without a leader the store does not catch up with that. openraft may be running.
pub fn back_up(state_dir: &StateDir) -> Result<Scratch, muster_store::Error> {
    muster_store::back_up_and_complete(&muster_store::path_in(state_dir.path()), |copy| {
        let mut state = replica_state(copy)?;
        apply_rest(copy, &mut state, &mut LogFile::open_reader(state_dir.path())?)?;
        Ok(Timestamp(state.last_change_millis))
    })
}

/// When the last change in the store or the log was made. openraft may be running.
pub fn last_change(state_dir: &StateDir, state: &pb::ReplicaState) -> anyhow::Result<Timestamp> {
    let mut log = LogFile::open_reader(state_dir.path())?;
    for index in (state.applied.unwrap_or_default().index + 1..=log.last()?.unwrap_or_default().index).rev() {
        if let Some(Payload::WriteSet(bytes)) = log.read(index..index + 1, 1)?.pop().and_then(|entry| entry.payload) {
            let write_set = WriteSet::decode(&bytes)?;
            if !write_set.is_empty() {
                return Ok(write_set.at());
            }
        }
    }
    Ok(Timestamp(state.last_change_millis))
}

/// The cluster has gone on without this store. It is kept, since it may have jobs that the cluster has lost.
pub fn set_aside(state_dir: &StateDir) -> anyhow::Result<()> {
    let store = muster_store::path_in(state_dir.path());
    let copy = state_dir.path().join(format!("superseded-{}.backup", Timestamp::from(SystemTime::now()).secs()));
    let backup = back_up(state_dir)?;
    File::open(backup.path())?.sync_all()?;
    fs::rename(backup.path(), &copy)?;
    File::open(state_dir.path())?.sync_all()?;
    // The main file goes first: without its write-ahead log it would be an earlier store that looks whole.
    for extension in ["db", "db-wal", "db-shm"] {
        match fs::remove_file(store.with_extension(extension)) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            removed => removed?,
        }
    }
    File::open(state_dir.path())?.sync_all()?;
    tracing::warn!("the cluster has gone on without this store, which is now {}; catching up afresh", copy.display());
    Ok(())
}
