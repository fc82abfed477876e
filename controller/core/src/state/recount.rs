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

    /// For each consumer that has jobs running: their CPUs, and what they are charged.
    pub(super) fn in_use(&self) -> BTreeMap<Consumer, (u64, u64)> {
        let mut in_use: BTreeMap<Consumer, (u64, u64)> = BTreeMap::new();
        for (shape, run) in self.jobs.values().filter_map(|job| Some((&job.shape, job.life().alive()?))) {
            for consumer in Consumer::of(shape, run) {
                let (cpus, millicores) = in_use.entry(consumer).or_default();
                *cpus += run.cpus();
                *millicores += run.charge().millicores;
            }
        }
        in_use
    }

    fn recount_consumption(&mut self) {
        for (shape, run) in self.jobs.values().filter_map(|job| Some((&job.shape, job.life().alive()?))) {
            for consumer in Consumer::of(shape, run) {
                self.consumption.entry(consumer).or_insert(Consumption { at: run.allocated, ..Consumption::default() });
            }
        }
        let in_use = self.in_use();
        for (consumer, consumption) in &mut self.consumption {
            let found = in_use.get(consumer).copied().unwrap_or_default();
            if (consumption.cpus, consumption.millicores) != found {
                (consumption.cpus, consumption.millicores) = found;
                self.changes.consumers.insert(consumer.clone());
            }
        }
    }
}
