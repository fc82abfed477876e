//! Taking Slurm's ended jobs into history.

use std::collections::{BTreeMap, BTreeSet};

use muster_model::limits::{MAX_HOSTS, MAX_IMPORTED_ID};
use muster_model::{Attempt, JobId, hostlist};

use super::restore::skip_ids_to;
use super::{Caller, Right};
use crate::domain::{Arrival, BAD_NODE, ImportBatch, ImportRank, Name, NodeId, Status, StoredAttempt};
use crate::state::Event;
use crate::{Core, Refusal};

#[derive(Debug, Default, PartialEq, Eq)]
pub struct ImportCounts {
    pub added: u32,
    pub known: u32,
    /// Those of `known` that have replaced their earlier records.
    pub corrected: u32,
    /// They are the cluster's own.
    pub own: u32,
    /// They ended longer ago than history is kept.
    pub too_old: u32,
    /// Those of `added` that share an id with a job of the cluster's own.
    pub namesakes: u32,
    /// The batch's last job, if it was added or corrected. The rest of its steps are wanted only then.
    pub last_taken: Option<JobId>,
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
        let kept_from = self.state.config.accounting.keep_history.finite().map(|kept| self.now - kept);
        for mut imported in batch.jobs {
            imported.renumber_nodes(&nodes);
            let (id, family, new) = (imported.job.id, imported.job.family(), imported.attempt());
            let has_own = |id: JobId| stored.get(&id).is_some_and(|all| all.iter().any(|one| one.imported.is_none()));
            let is_namesake = has_own(id) || has_own(family);
            let attempts = stored.entry(id).or_default();
            let is_own = attempts.iter().any(|one| one.is_source_of(&new));
            let known = attempts.iter_mut().find(|one| one.is_same(&new));
            counts.last_taken = None;
            if let Some(known) = known {
                imported.job.status.imported = known.imported;
                if imported.arrival == Arrival::First {
                    counts.known += 1;
                    if !new.corrects(known) {
                        continue;
                    }
                    *known = imported.attempt();
                    counts.corrected += 1;
                    imported.arrival = Arrival::Correction;
                }
            } else if imported.arrival == Arrival::MoreSteps {
                continue;
            } else if is_own {
                counts.own += 1;
                continue;
            } else if imported.job.life().ended().map(|outcome| outcome.at) < kept_from {
                // Once it had been purged again, the next import would count its usage a second time.
                counts.too_old += 1;
                continue;
            } else {
                imported.job.status.imported = rank_among(&new, attempts);
                attempts.push(imported.attempt());
                counts.added += 1;
                counts.namesakes += u32::from(is_namesake);
            }
            counts.last_taken = Some(id);
            number_among(&mut imported.job.status, attempts);
            self.state.emit(Event::Imported(Box::new(imported), self.now));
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
                let cause = format!("history can name {MAX_HOSTS} nodes in all; import fewer jobs");
                return Err(Refusal::invalid(BAD_NODE, cause));
            }
            new.sort_by(|a, b| hostlist::natural_cmp(a, b));
            self.state.emit(Event::FormerNodesAdded(new));
        }
        Ok(hosts.iter().filter_map(|name| self.state.node_ever_named(name)).collect())
    }
}

fn rank_among(new: &StoredAttempt, stored: &[StoredAttempt]) -> Option<ImportRank> {
    let ranks = |are_earlier: bool| -> BTreeSet<ImportRank> {
        stored.iter().filter(|one| one.precedes(new) == are_earlier).filter_map(|one| one.imported).collect()
    };
    new.imported?.between(&ranks(true), &ranks(false))
}

/// Where Slurm has not numbered it, the requeues that led up to it are counted. An id may also have been used again.
fn number_among(status: &mut Status, stored: &[StoredAttempt]) {
    if status.attempt == Attempt(0) {
        let earlier = || stored.iter().filter(|one| one.imported.is_some() && one.imported < status.imported);
        let last_end = earlier().filter(|one| !one.may_be_requeued).map(|one| one.imported).max().flatten();
        status.attempt = Attempt(earlier().filter(|one| one.imported > last_end).count() as u32);
    }
}
