//! Importing Slurm's history, a batch in each turn.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use muster_model::JobId;
use muster_proto::pb;
use muster_wire::import::Reading;
use muster_wire::status;
use tonic::Status;

use super::{By, Command};
use crate::Engine;

pub struct ImportHistory {
    pub jobs: Reading,
    pub last_id: JobId,
}

impl Command for By<ImportHistory> {
    type Answer = pb::ImportHistoryReply;

    fn act(self, engine: &mut Engine) -> Result<pb::ImportHistoryReply, Status> {
        let By(caller, ImportHistory { jobs: Reading { batch, refusals, warnings, .. }, last_id }) = self;
        engine.check_writable()?;
        // Only the store says which jobs have come before.
        if engine.core.state().has_unsaved_imports() {
            return Err(Status::unavailable("another import has this turn"));
        }
        let mut stored = BTreeMap::new();
        for id in batch.jobs.iter().flat_map(|imported| [imported.job.id, imported.job.family()]) {
            if let Entry::Vacant(entry) = stored.entry(id) {
                entry.insert(engine.store.attempts_of(id).map_err(|error| Status::internal(error.to_string()))?);
            }
        }
        let counts = engine.core.import_history(&caller, batch, stored, last_id).map_err(status)?;
        Ok(pb::ImportHistoryReply {
            added: counts.added,
            known: counts.known,
            corrected: counts.corrected,
            own: counts.own,
            too_old: counts.too_old,
            namesakes: counts.namesakes,
            last_taken: counts.last_taken.map_or(0, |id| id.0),
            refusals,
            warnings,
            next_id: engine.core.state().next_job_id().0,
        })
    }
}
