//! Taking Slurm's ended jobs into history.

use std::collections::BTreeMap;

use muster_model::limits::{MAX_HOSTS, MAX_IMPORTED_ID};
use muster_model::{Attempt, JobId, hostlist};

use super::restore::skip_ids_to;
use super::{Caller, Right};
use crate::domain::{BAD_NODE, ImportBatch, ImportedJob, Name, NodeId, StoredAttempt};
use crate::state::Event;
use crate::{Core, Refusal};

#[derive(Debug, Default, PartialEq, Eq)]
pub struct ImportCounts {
    pub added: u32,
    pub known: u32,
    /// Those of `added` that share an id with a job of the cluster's own.
    pub namesakes: u32,
}

impl Core {
    /// `stored` has the attempts that the store has of each job's id and family, and `last_id` is the highest id that Slurm
    /// has given out. An imported job never replaces one of the cluster's own.
    pub fn import_history(
        &mut self,
        caller: &Caller,
        batch: ImportBatch,
        mut stored: BTreeMap<JobId, Vec<StoredAttempt>>,
        last_id: JobId,
    ) -> Result<ImportCounts, Refusal> {
        self.authorize(caller, Right::Administer)?;
        if last_id.0 > MAX_IMPORTED_ID {
            return Err(Refusal::invalid("Invalid job id specified", format!("the most is {MAX_IMPORTED_ID}")));
        }
        let nodes = self.nodes_named(&batch.hosts)?;
        if last_id.0 > self.state.counters.last_job {
            skip_ids_to(&mut self.state, last_id);
        }
        let mut counts = ImportCounts::default();
        for mut imported in batch.jobs {
            imported.renumber_nodes(&nodes);
            let job = &mut imported.job;
            let has_own = |id: JobId| stored.get(&id).is_some_and(|all| all.iter().any(|one| !one.is_imported));
            let is_namesake = has_own(job.id) || has_own(job.family());
            let attempts = stored.entry(job.id).or_default();
            let new = StoredAttempt::of(&job.status);
            if let Some(known) = attempts.iter().find(|one| one.is_same(&new)) {
                job.status.attempt = known.attempt;
                if imported.continues {
                    self.state.emit(Event::Imported(Box::new(imported), self.now));
                } else {
                    counts.known += 1;
                }
                continue;
            }
            job.status.attempt = free_attempt(attempts, new.attempt);
            attempts.push(StoredAttempt::of(&job.status));
            counts.added += 1;
            counts.namesakes += u32::from(is_namesake);
            self.state.emit(Event::Imported(Box::new(ImportedJob { continues: false, ..imported }), self.now));
        }
        if counts.added > 0 {
            self.schedule.mark_stale();
        }
        Ok(counts)
    }

    /// Hosts that the cluster has never had get records, as its own former nodes have.
    fn nodes_named(&mut self, hosts: &[Name]) -> Result<Vec<NodeId>, Refusal> {
        let mut new: Vec<Name> =
            hosts.iter().filter(|name| self.state.node_ever_named(name).is_none()).cloned().collect();
        if !new.is_empty() {
            if self.state.nodes().len() + new.len() > MAX_HOSTS {
                let cause = format!("history can name {MAX_HOSTS} nodes in all; import a shorter period");
                return Err(Refusal::invalid(BAD_NODE, cause));
            }
            new.sort_by(|a, b| hostlist::natural_cmp(a, b));
            self.state.emit(Event::FormerNodesAdded(new));
        }
        Ok(hosts.iter().filter_map(|name| self.state.node_ever_named(name)).collect())
    }
}

/// The one that is wanted, or else the one after the last.
fn free_attempt(stored: &[StoredAttempt], wanted: Attempt) -> Attempt {
    let taken = || stored.iter().filter(|one| one.is_imported).map(|one| one.attempt);
    match taken().max() {
        Some(last) if taken().any(|attempt| attempt == wanted) => Attempt(last.0 + 1),
        _ => wanted,
    }
}
