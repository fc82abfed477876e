//! The controllers' log, as an engine meets it. One store stands for what a majority has, since a controller leads only
//! when it has applied all of that.

use std::sync::{Arc, Mutex, MutexGuard};

use muster_engine::{Deposed, SharedLog};
use muster_store::{Store, WriteSet};

/// A fault that is put in on purpose, to show that the checks find it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Plant {
    /// A turn that writes nothing, such as one that answers a heartbeat, does not ask whether its controller still leads.
    UnconfirmedReads,
}

#[derive(Clone)]
pub struct Log(Arc<Mutex<Shared>>);

struct Shared {
    store: Store,
    /// The latest.
    term: u64,
    /// For the commit that is about to be made.
    has_majority: bool,
    /// Some controllers may have it. The next election settles its fate.
    in_doubt: Option<Vec<u8>>,
    plant: Option<Plant>,
}

impl Shared {
    fn apply(&mut self, entry: &[u8]) {
        self.store.apply(&WriteSet::decode(entry).unwrap()).unwrap();
    }
}

impl Log {
    pub fn new(store: Store, plant: Option<Plant>) -> Self {
        Self(Arc::new(Mutex::new(Shared { store, term: 0, has_majority: false, in_doubt: None, plant })))
    }

    fn shared(&self) -> MutexGuard<'_, Shared> {
        self.0.lock().unwrap()
    }

    pub fn configuration(&self) -> Option<String> {
        self.shared().store.configuration().unwrap()
    }

    pub fn confirms_reads(&self) -> bool {
        self.shared().plant != Some(Plant::UnconfirmedReads)
    }

    pub fn set_majority(&self, has_majority: bool) {
        self.shared().has_majority = has_majority;
    }

    /// A new leader's first commit carries an entry in doubt with it, if that leader has it, and otherwise overwrites it.
    /// Returns whether there was one.
    pub fn settle(&self, leader_has_it: bool) -> bool {
        let mut shared = self.shared();
        let entry = shared.in_doubt.take();
        if let Some(entry) = entry.as_ref().filter(|_| leader_has_it) {
            shared.apply(entry);
        }
        entry.is_some()
    }

    pub fn begin_term(&self, number: u64) -> Box<dyn SharedLog> {
        self.shared().term = number;
        Box::new(Mandate { log: self.clone(), number })
    }
}

struct Mandate {
    log: Log,
    number: u64,
}

impl SharedLog for Mandate {
    fn commit(&mut self, write_set: &WriteSet) -> Result<(), Deposed> {
        if write_set.is_empty() && !self.log.confirms_reads() {
            return Ok(());
        }
        let mut shared = self.log.shared();
        if shared.term != self.number {
            return Err(Deposed);
        }
        let entry = (!write_set.is_empty()).then(|| write_set.encode().unwrap().to_vec());
        if !shared.has_majority {
            shared.in_doubt = entry;
            return Err(Deposed);
        }
        if let Some(entry) = entry {
            shared.apply(&entry);
        }
        Ok(())
    }
}
