//! Jobs that have left memory, as far as a dependency on them needs to know.

use muster_model::{Indices, Timestamp};

use super::{EndState, Status};

/// What history says of a dependency's target that has left memory, wholly or in part.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Past {
    /// For an array or a heterogeneous job, whether all of it did.
    pub completed: bool,
    /// When the last of it started or was cancelled.
    pub started: Timestamp,
    pub completed_tasks: Indices,
    pub failed_tasks: Indices,
    /// It is imported, and more of it may still be in Slurm's queue.
    pub may_go_on: bool,
}

impl Past {
    /// From the last attempt of each of its jobs that has left memory. `None` if none of them has ended.
    pub fn of(jobs: impl IntoIterator<Item = Status>) -> Option<Self> {
        let mut started = None;
        let mut completed = true;
        let mut completed_tasks = Vec::new();
        let mut failed_tasks = Vec::new();
        for job in jobs {
            let Some(outcome) = job.life.ended() else { continue };
            started = started.max(job.life.start());
            completed &= outcome.state == EndState::Completed;
            let tasks = if outcome.state == EndState::Completed { &mut completed_tasks } else { &mut failed_tasks };
            tasks.extend(job.member.indices().iter());
        }
        Some(Self {
            completed,
            started: started?,
            completed_tasks: completed_tasks.into_iter().collect(),
            failed_tasks: failed_tasks.into_iter().collect(),
            may_go_on: false,
        })
    }
}
