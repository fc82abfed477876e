//! What providers note of their launches. It is in the store, so that the next leader has it.

use bytes::Bytes;
use muster_store::Document;
use tonic::Status;

use super::{Command, Query};
use crate::Engine;

/// By its name.
pub struct ReadLedger(pub String);

impl Query for ReadLedger {
    type Answer = Option<Bytes>;

    fn answer(self, engine: &mut Engine) -> Result<Option<Bytes>, Status> {
        engine.store.document(&Document::Ledger(self.0)).map_err(|error| Status::internal(error.to_string()))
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
