//! What providers note of their launches. It is in the store, so that the next leader has it.

use bytes::Bytes;
use muster_conf::Provider;
use muster_core::State;
use muster_store::Document;
use tonic::Status;

use super::{Command, Query};
use crate::Engine;

/// Empty documents for the ledgers of `slurm-power`, which read as no ledger. A node in one may have been switched off
/// since the backup.
pub(crate) fn outdated_by_restore(state: &State) -> impl Iterator<Item = (Document, Bytes)> {
    let groups =
        state.groups().iter().filter(|group| matches!(group.config().provider, Some(Provider::SlurmPower { .. })));
    groups.map(|group| (Document::Ledger(format!("slurm-power/{}", group.record.name)), Bytes::new()))
}

/// By its name.
pub struct ReadLedger(pub String);

impl Query for ReadLedger {
    type Answer = Option<Bytes>;

    fn answer(self, engine: &mut Engine) -> Result<Option<Bytes>, Status> {
        let body =
            engine.store.document(&Document::Ledger(self.0)).map_err(|error| Status::internal(error.to_string()))?;
        Ok(body.filter(|body| !body.is_empty()))
    }
}

pub struct WriteLedger {
    pub name: String,
    pub body: Bytes,
}

impl Command for WriteLedger {
    type Answer = ();

    fn act(self, engine: &mut Engine) -> Result<(), Status> {
        engine.check_writable()?;
        engine.unsaved_documents.push((Document::Ledger(self.name), self.body));
        Ok(())
    }
}
