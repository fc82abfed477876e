//! Planning a purge, which reads much of the store and writes to an archive that may hang.

use std::path::PathBuf;

use muster_engine::{Input, PurgeId};
use muster_store::{History, PurgeOrder};

use super::Handle;

/// On a thread of its own, since the runtime would wait for one of its threads at its end.
pub fn plan(engine: &Handle, store: PathBuf, id: PurgeId, order: PurgeOrder) {
    let handle = engine.clone();
    let started = std::thread::Builder::new().name("purge".into()).spawn(move || {
        let planned = History::open(&store).and_then(|history| history.plan_purge(&order));
        handle.tell(Input::PurgePlanned(id, planned.map_err(|error| error.to_string())), ());
    });
    if let Err(error) = started {
        engine.tell(Input::PurgePlanned(id, Err(error.to_string())), ());
    }
}
