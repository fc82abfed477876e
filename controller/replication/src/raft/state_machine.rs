//! The store, as what the log's entries are applied to. A snapshot is the store itself.
//!
//! The log is synced, so the store need not be until entries leave the log.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use muster_model::Timestamp;
use muster_proto::pb;
use muster_proto::pb::log_entry::Payload;
use muster_store::{Document, StateDir, Store, WriteSet};
use openraft::RaftSnapshotBuilder;
use openraft::storage::{EntryResponder, RaftStateMachine};
use prost::Message;
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio_stream::{Stream, StreamExt};

use super::types::*;
use crate::Roster;

#[derive(Clone)]
pub struct StateMachine {
    /// `None` once it is closed.
    store: Arc<Mutex<Option<Store>>>,
    path: PathBuf,
    state: watch::Sender<pb::ReplicaState>,
    /// From the configuration in the store.
    roster: watch::Sender<Option<Roster>>,
}

pub fn replica_state(store: &Store) -> io::Result<pb::ReplicaState> {
    let body = store.document(&Document::Replica).map_err(io::Error::other)?;
    pb::ReplicaState::decode(body.unwrap_or_default()).map_err(io::Error::other)
}

/// The entries and the new state are one transaction. Returns whether the configuration is among them.
pub fn apply(store: &mut Store, state: &mut pb::ReplicaState, entries: &[pb::LogEntry]) -> io::Result<bool> {
    let mut write_sets = Vec::new();
    for entry in entries {
        state.applied = entry.id;
        match &entry.payload {
            None => {}
            Some(Payload::WriteSet(bytes)) => write_sets.push(WriteSet::decode(bytes).map_err(io::Error::other)?),
            Some(Payload::Membership(membership)) => {
                state.is_forming &= membership.voters.iter().all(|voters| voters.ids.len() == 1);
                state.membership = Some(membership.clone());
                state.membership_entry = entry.id;
            }
        }
    }
    if let Some(last) = write_sets.iter().rfind(|write_set| !write_set.is_empty()) {
        state.last_change_millis = last.at().0;
    }
    let mut progress = WriteSet::new(Timestamp(state.last_change_millis));
    progress.put(&Document::Replica, state.encode_to_vec().into());
    write_sets.push(progress);
    store.apply_all(&write_sets).map_err(|error| io::Error::other(format!("cannot write the store: {error}")))?;
    Ok(write_sets.iter().any(WriteSet::has_configuration))
}

impl StateMachine {
    pub fn open(state_dir: &StateDir) -> anyhow::Result<Self> {
        let store = state_dir.open()?;
        let path = muster_store::path_in(state_dir.path());
        // openraft takes all that the store has at the start for a snapshot.
        Store::sync(&path)?;
        store.defer_syncs()?;
        let state = watch::Sender::new(replica_state(&store)?);
        let roster = watch::Sender::new(Roster::stored(&store)?);
        Ok(Self { store: Arc::new(Mutex::new(Some(store))), path, state, roster })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn state(&self) -> pb::ReplicaState {
        self.state.borrow().clone()
    }

    pub fn roster(&self) -> Option<Roster> {
        self.roster.borrow().clone()
    }

    pub async fn close(&self) {
        let store = self.store.clone();
        let _ = spawn_blocking(move || drop(store.lock().unwrap_or_else(PoisonError::into_inner).take())).await;
    }

    async fn write(&self, work: impl FnOnce(&Self, &mut Store) -> io::Result<()> + Send + 'static) -> io::Result<()> {
        let machine = self.clone();
        spawn_blocking(move || match &mut *machine.store.lock().unwrap_or_else(PoisonError::into_inner) {
            Some(store) => work(&machine, store),
            None => Err(io::Error::other("the store is closed")),
        })
        .await?
    }

    async fn freeze(&self) -> io::Result<Snapshot> {
        let path = self.path.clone();
        spawn_blocking(move || {
            let store = Store::open_frozen(&path).map_err(io::Error::other)?;
            let meta = snapshot_meta(&replica_state(&store)?)?;
            Ok(Snapshot { meta, snapshot: SnapshotData { store, _file: None } })
        })
        .await?
    }
}

impl RaftSnapshotBuilder<Types> for StateMachine {
    type SnapshotData = SnapshotData;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        let snapshot = self.freeze().await?;
        let path = self.path.clone();
        spawn_blocking(move || Store::sync(&path)).await?.map_err(io::Error::other)?;
        Ok(snapshot)
    }
}

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotData = SnapshotData;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembership)> {
        let SnapshotMeta { last_log_id, last_membership } = snapshot_meta(&self.state())?;
        Ok((last_log_id, last_membership))
    }

    async fn apply<S>(&mut self, mut committed: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let mut entries = Vec::new();
        let mut responders = Vec::new();
        while let Some((entry, responder)) = committed.try_next().await? {
            entries.push(entry_message(entry));
            responders.extend(responder);
        }
        self.write(move |machine, store| {
            let mut state = machine.state();
            if apply(store, &mut state, &entries)? {
                machine.roster.send_replace(Roster::stored(store)?);
            }
            machine.state.send_replace(state);
            Ok(())
        })
        .await?;
        for responder in responders {
            responder.send(());
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(&mut self, _: &SnapshotMeta, snapshot: SnapshotData) -> io::Result<()> {
        self.write(move |machine, store| {
            // The store's connection goes before its file.
            let snapshot = snapshot;
            let replaced = store.replace_with(&snapshot.store).and_then(|()| Store::sync(&machine.path));
            replaced.map_err(|error| io::Error::other(format!("cannot write the store: {error}")))?;
            machine.roster.send_replace(Roster::stored(store)?);
            machine.state.send_replace(replica_state(store)?);
            Ok(())
        })
        .await
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        Ok(Some(self.freeze().await?).filter(|snapshot| snapshot.meta.last_log_id.is_some()))
    }
}
