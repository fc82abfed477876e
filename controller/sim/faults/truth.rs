//! What really happened, whatever the controller believes and whichever store it has.

use std::collections::{BTreeMap, BTreeSet};

use muster_core::domain::{EndState, Job, Life, Name};
use muster_model::{Attempt, JobId, RunKey, StepId, Timestamp};
use muster_proto::pb::StepEnd;

use crate::host::HostId;

/// A job, or one task of an array. That may get another id after a restore, and is still the same work.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Work {
    pub family: JobId,
    pub index: Option<u32>,
}

impl Work {
    fn is_of(self, job: &Job) -> bool {
        self.family == job.family() && self.index.is_none_or(|index| job.status.member.indices().contains(index))
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Script {
    pub work: Work,
    pub started: Timestamp,
    pub end: Option<(StepEnd, u32)>,
    /// A preemption cut its step short, so it has not done its work, however it exits.
    pub is_interrupted: bool,
}

impl Script {
    pub fn has_completed(&self) -> bool {
        self.end == Some((StepEnd::Exited, 0)) && !self.is_interrupted
    }
}

#[derive(Default)]
pub struct Truth {
    /// Each as it was last committed, with the highest attempt that ever was.
    pub jobs: BTreeMap<JobId, (Job, Attempt)>,
    pub prepared: BTreeMap<RunKey, BTreeSet<HostId>>,
    pub passed_controller_prolog: BTreeSet<RunKey>,
    pub launched: BTreeSet<(RunKey, StepId, Name)>,
    pub scripts: BTreeMap<RunKey, Script>,
    /// A controller was told that it had completed, before it had started it again.
    pub known_complete: BTreeSet<Work>,
    /// The families whose owners allow them to be requeued.
    pub requeueable: BTreeSet<JobId>,
    /// By the key of the submission.
    pub dependencies: BTreeMap<u64, String>,
    /// Each end that was committed, with whether it was a completion. A heterogeneous job's is its first part's.
    pub ends: BTreeSet<(Work, bool)>,
    /// Those that have lost power, or have been cut off with their controller from the nodes that are their witnesses.
    pub lost_hosts: BTreeSet<HostId>,
    /// Each id that `sbatch` has printed, with the key of its submission.
    pub printed: BTreeMap<JobId, u64>,
    /// The runs that a lost store had begun to stop. Some of their nodes may have been told, and the rest have to follow.
    pub stopped_before_restore: BTreeSet<RunKey>,
    /// The first that any attempt or task of a family was told for its image.
    pub digests: BTreeMap<JobId, Option<String>>,
    pub has_clock_leapt: bool,
}

impl Truth {
    pub fn committed<'a>(&mut self, jobs: impl Iterator<Item = &'a Job>) {
        for job in jobs {
            self.requeueable.extend(job.shape.may_requeue().then(|| job.family()));
            if let Some(outcome) = job.life().ended().filter(|_| job.leader() == job.id) {
                let indices = job.status.member.indices();
                let indices = indices.iter().map(Some).chain(job.array().is_none().then_some(None));
                let completed = outcome.state == EndState::Completed;
                self.ends.extend(indices.map(|index| (Work { family: job.family(), index }, completed)));
            }
            let highest =
                self.jobs.get(&job.id).map_or(job.status.attempt, |(_, before)| job.status.attempt.max(*before));
            self.jobs.insert(job.id, (job.clone(), highest));
        }
    }

    pub fn lose_store(&mut self) {
        let stopping = self.jobs.values().map(|(job, _)| job).filter(|job| matches!(job.life(), Life::Completing(..)));
        self.stopped_before_restore.extend(stopping.map(Job::run_key));
    }

    pub fn job(&self, id: JobId) -> Option<&Job> {
        self.jobs.get(&id).map(|(job, _)| job)
    }

    pub fn has_any_completed(&self, job: &Job) -> bool {
        self.scripts.values().any(|script| script.work.is_of(job) && script.has_completed())
    }

    /// The jobs that have, or have had, any of this record's work.
    pub fn ids_of(&self, job: &Job) -> BTreeSet<JobId> {
        let ran = self.scripts.iter().filter(|(_, script)| script.work.is_of(job));
        ran.map(|(run, _)| run.job).chain(job.parts()).collect()
    }

    /// A job that is released after a restore uses the numbers of its lost attempts again.
    pub fn forget_attempts(&mut self, jobs: &BTreeSet<JobId>) {
        self.prepared.retain(|run, _| !jobs.contains(&run.job));
        self.launched.retain(|(run, ..)| !jobs.contains(&run.job));
        self.scripts.retain(|run, _| !jobs.contains(&run.job));
        self.stopped_before_restore.retain(|run| !jobs.contains(&run.job));
    }
}
