//! Users' tables of recurring jobs. The core has the jobs, and the text is a document of the store's.

use std::collections::BTreeSet;

use muster_core::Refusal;
use muster_core::verbs::{Right, TableRefusal};
use muster_model::{JobId, Uid};
use muster_proto::pb;
use muster_store::Document;
use muster_wire::status;
use prost::Message;
use tonic::Status;

use super::jobs::Submit;
use super::{By, Command, Query};
use crate::Engine;

impl Engine {
    /// Empty for a user who has none.
    fn crontab(&self, owner: Uid) -> Result<pb::StoredCrontab, Status> {
        let document = Document::Crontab(owner);
        let body = match self.unsaved_documents.iter().rfind(|(unsaved, _)| *unsaved == document) {
            Some((_, body)) => Some(body.clone()),
            None => self.store.document(&document).map_err(|error| Status::internal(error.to_string()))?,
        };
        pb::StoredCrontab::decode(body.unwrap_or_default()).map_err(|error| Status::internal(error.to_string()))
    }
}

pub struct SetCrontab {
    pub owner: Uid,
    pub text: String,
    /// Each with its lines.
    pub entries: Vec<(Vec<u32>, Submit)>,
}

/// A message about the entry on these lines.
pub fn at_entry(lines: &[u32], message: &str) -> String {
    format!("{message} (line {})", lines.last().unwrap_or(&0))
}

impl Command for By<SetCrontab> {
    /// The warnings.
    type Answer = Vec<String>;

    fn act(self, engine: &mut Engine) -> Result<Vec<String>, Status> {
        let By(caller, SetCrontab { owner, text, entries }) = self;
        engine.check_writable()?;
        let old: Vec<JobId> = engine.crontab(owner)?.entries.iter().map(|entry| JobId(entry.job)).collect();
        let new: Vec<_> = entries.iter().map(|(_, submit)| submit.submission.clone()).collect();
        let placed = |TableRefusal { entry, refusal }| match entry {
            Some(at) => status(Refusal::new(refusal.kind, at_entry(&entries[at].0, &refusal.message))),
            None => status(refusal),
        };
        let accepted = engine.core.replace_crontab(&caller, owner, &old, &new).map_err(placed)?;

        let mut stored = pb::StoredCrontab { text, entries: Vec::new() };
        let mut warnings = Vec::new();
        for ((lines, submit), accepted) in entries.into_iter().zip(accepted) {
            for (digest, body) in submit.contents {
                engine.contents.add(digest, body);
            }
            warnings.extend(accepted.warnings.iter().map(|warning| at_entry(&lines, warning)));
            stored.entries.push(pb::StoredCronEntry { lines, job: accepted.job.0 });
        }
        engine.unsaved_documents.push((Document::Crontab(owner), stored.encode_to_vec().into()));
        Ok(warnings)
    }
}

impl Query for By<pb::GetCrontabRequest> {
    /// With the entries that have been cancelled commented out.
    type Answer = String;

    fn answer(self, engine: &mut Engine) -> Result<String, Status> {
        let By(caller, request) = self;
        let owner = Uid(request.uid);
        engine.core.authorize(&caller, Right::Enter(owner)).map_err(status)?;
        let pb::StoredCrontab { text, entries } = engine.crontab(owner)?;
        let cancelled = entries.into_iter().filter(|entry| !engine.core.is_cron_job_of(owner, JobId(entry.job)));
        let disabled: BTreeSet<u32> = cancelled.flat_map(|entry| entry.lines).collect();
        let mark = |number: u32| if disabled.contains(&number) { "#DISABLED: " } else { "" };
        Ok((1..).zip(text.lines()).map(|(number, line)| format!("{}{line}\n", mark(number))).collect())
    }
}
