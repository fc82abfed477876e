//! Counts that are stored beside the jobs, made to agree with the jobs that a start has found. They differ only where a
//! job's record has been set aside or deleted, or can be read again.

use std::collections::BTreeMap;

use muster_model::JobId;

use super::{Consumer, Consumption, State};

impl State {
    pub(super) fn recount(&mut self) {
        self.recount_arrays();
        self.recount_consumption();
        self.find_latest_starts();
    }

    /// Format 1 did not keep them.
    fn find_latest_starts(&mut self) {
        for job in self.jobs.values() {
            if let Some(array) = job.array().and_then(|array| self.arrays.get_mut(&array))
                && array.note_start_of(job)
            {
                self.changes.arrays.insert(array.id);
            }
        }
    }

    /// A task that is missing counts as failed, so that its array can end.
    fn recount_arrays(&mut self) {
        let mut unended: BTreeMap<JobId, u32> = BTreeMap::new();
        for job in self.jobs() {
            if let Some(array) = job.array() {
                *unended.entry(array).or_default() += if job.life().ended().is_none() { job.multiplicity() } else { 0 };
            }
        }
        for id in self.arrays.keys().copied().collect::<Vec<_>>() {
            let Some(&unended) = unended.get(&id) else {
                self.arrays.remove(&id);
                self.changes.arrays.insert(id);
                continue;
            };
            if let Some(array) = self.arrays.get_mut(&id)
                && let Some(ended) = array.count.checked_sub(unended)
                && ended != array.ended
            {
                array.failed = array.failed.saturating_add(ended).saturating_sub(array.ended);
                array.ended = ended;
                self.changes.arrays.insert(id);
            }
        }
    }

    fn recount_consumption(&mut self) {
        let mut in_use: BTreeMap<Consumer, u64> = BTreeMap::new();
        for job in self.jobs.values() {
            let Some(run) = job.life().alive() else { continue };
            for consumer in Consumer::of(&job.shape) {
                let fresh = || Consumption { at: run.allocated, ..Consumption::default() };
                self.consumption.entry(consumer.clone()).or_insert_with(fresh);
                *in_use.entry(consumer).or_default() += run.totals().cpus;
            }
        }
        for (consumer, consumption) in &mut self.consumption {
            let cpus = in_use.get(consumer).copied().unwrap_or(0);
            if consumption.cpus != cpus {
                consumption.cpus = cpus;
                self.changes.consumers.insert(consumer.clone());
            }
        }
    }
}
