//! How an engine commits where there are several controllers.

use muster_model::Span;
use muster_store::{self as store, WriteSet};

use crate::Engine;

/// A provider or hook is called only on a confirmation of the lead that was asked for at most this long ago. A controller may
/// have been frozen since an older one, and its successor waits only so long for a launch to land late.
pub const MAX_CONFIRMATION_AGE: Span = Span::from_secs(5);

/// The log of write sets, for one term of one leader.
pub trait SharedLog: Send {
    /// Returns when a majority has synced the write set, and the engine's store has it. For an empty one, it returns when
    /// a majority has confirmed that no other controller had begun to lead at the time of the call.
    fn commit(&mut self, write_set: &WriteSet) -> Result<(), Deposed>;
}

/// The engine may no longer be the leader's. Whether its write set will be committed is unknown.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Deposed;

pub(crate) enum WriteError {
    Store(store::Error),
    Deposed,
}

impl Engine {
    /// A turn that writes nothing asks the other controllers all the same. Or a deposed leader would answer from a stale
    /// core, and its answers to heartbeats would keep alive the jobs that its successor has requeued.
    pub(crate) fn write(&mut self, write_set: &WriteSet) -> Result<(), WriteError> {
        match &mut self.setup.log {
            Some(log) => log.commit(write_set).map_err(|Deposed| WriteError::Deposed),
            None if write_set.is_empty() => Ok(()),
            None => self.store.apply(write_set).map_err(WriteError::Store),
        }
    }
}
