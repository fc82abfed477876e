//! Which jobs a command means, and the state under which users know each.

use muster_model::{Indices, JobId};

use crate::domain::{Hold, Job, JobFilter, JobState, Life, Selection, Selector};
use crate::sched::Schedule;
use crate::{Core, State};

/// Finding one of an array's tasks costs as much as stepping over so many.
const STEPS_PER_LOOKUP: usize = 16;

impl Core {
    /// A job whose whole set is booting is configuring, though it has not been allocated.
    pub fn state_of(&self, job: &Job) -> JobState {
        state_of(&self.schedule, job)
    }

    /// As listings have it. As in Slurm, a job is running during its prolog: sites' epilogs ask for a user's running
    /// jobs before they clear away that user's processes and files.
    pub fn listed_state(&self, job: &Job) -> JobState {
        match job.life() {
            Life::Preparing(_) if self.state.config.hooks.prolog.is_some() => JobState::Running,
            Life::Pending if matches!(job.status.gates.hold, Some(Hold::SpecialExit | Hold::ExitCode(_))) => {
                JobState::SpecialExit
            }
            _ => self.state_of(job),
        }
    }

    /// Ended jobs drop out of sight after `keep_ended`, even if they stay in memory a little longer.
    pub fn is_visible(&self, job: &Job) -> bool {
        job.life().ended().is_none_or(|outcome| outcome.at + self.state.config.jobs.keep_ended > self.now)
    }

    /// All but the job ids.
    pub fn passes(&self, filter: &JobFilter, job: &Job) -> bool {
        let is_in = |wanted: &JobState| match self.listed_state(job) {
            JobState::SpecialExit => matches!(wanted, JobState::SpecialExit | JobState::Pending),
            state => state == *wanted,
        };
        self.is_visible(job) && (filter.states.is_empty() || filter.states.iter().any(is_in)) && filter.describes(job)
    }

    /// The records that hold any of the jobs meant.
    pub fn select(&self, selector: &Selector) -> impl Iterator<Item = &Job> {
        let jobs = candidates(&self.state, selector).into_iter().filter_map(|id| self.state.job(id));
        jobs.filter(|job| selector.matches(job) && self.is_visible(job))
    }

    /// The one job meant; for an array's id, the task that has that id.
    pub fn select_one(&self, selector: &Selector) -> Option<&Job> {
        let is_plain = selector.indices.is_none() && selector.offset.is_none();
        let plain = self.state.job(selector.id).filter(|_| is_plain);
        plain.or_else(|| self.state.job(self.select(selector).next()?.id))
    }

    /// The records that may hold jobs that it names, in order of id.
    pub fn candidates(&self, selection: &Selection) -> Vec<JobId> {
        let mut ids: Vec<JobId> = selection.ids().flat_map(|(id, tasks)| records_of(&self.state, id, tasks)).collect();
        ids.sort();
        ids.dedup();
        ids
    }
}

/// The records that may hold jobs that it means.
pub(super) fn candidates(state: &State, selector: &Selector) -> Vec<JobId> {
    if selector.offset.is_some() && selector.indices.is_none() {
        return state.part_ids(selector.id);
    }
    records_of(state, selector.id, selector.indices.as_ref())
}

/// A job's parts; or an array's tasks by index, and then those that wait together.
fn records_of(state: &State, id: JobId, indices: Option<&Indices>) -> Vec<JobId> {
    let Some(members) = state.index.arrays.get(&id) else { return state.part_ids(id) };
    let Some(indices) = indices else { return members.jobs().collect() };
    let Some((first, last)) = indices.first().zip(indices.last()) else { return Vec::new() };
    let mut ids: Vec<JobId> = if (indices.len() as usize) < members.tasks.len() / STEPS_PER_LOOKUP {
        indices.iter().filter_map(|index| members.tasks.get(&index)).copied().collect()
    } else {
        members.tasks.range(first..=last).filter(|&(&index, _)| indices.contains(index)).map(|(_, &id)| id).collect()
    };
    ids.extend(members.spans.overlapping(first, last));
    ids
}

pub(crate) fn state_of(schedule: &Schedule, job: &Job) -> JobState {
    let is_booting = job.is_pending() && schedule.holdings.get(&job.leader()).is_some_and(|holding| holding.booting);
    if is_booting { JobState::Configuring } else { JobState::of(job.life()) }
}
