//! How an engine commits where there are several controllers.

use muster_store::WriteSet;

/// The log of write sets, for one term of one leader.
pub trait SharedLog: Send {
    /// Returns when a majority has synced the write set, and the engine's store has it. For an empty one, it returns when
    /// a majority has confirmed that no other controller had begun to lead at the time of the call.
    fn commit(&mut self, write_set: &WriteSet) -> Result<(), Deposed>;
}

/// The engine may no longer be the leader's. Whether its write set will be committed is unknown.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Deposed;
