//! A lost store, the backup that replaces it, and the administrator who deals with the jobs that come back held.

use muster_core::domain::{Hold, Job};
use muster_core::verbs::{Action, JobFilter, Selector};
use muster_model::JobId;

use super::users::root;
use super::{TROUBLE, World};

impl World {
    pub fn plan_restores(&mut self) {
        for _ in 0..self.scenario.restores {
            self.within(TROUBLE.0 * 3 / 4, Self::back_up);
        }
    }

    fn back_up(&mut self) {
        self.note("a backup is taken".into());
        let mut backup = self.controller.disk.clone();
        backup.backup_taken = Some(self.controller.clock(self.now));
        self.within(TROUBLE.0 / 4, move |world| {
            world.kill_controller("loses its disk");
            world.note("the backup is restored".into());
            world.summary.restores += 1;
            world.users.write_off(&world.controller.disk, &backup);
            world.controller.disk = backup;
        });
    }

    /// The administrator finds out from each job's output whether it has completed. Nobody else may run it again.
    pub fn settle_held_jobs(&mut self) {
        let Some(core) = self.core() else { return };
        let is_held = |job: &&Job| job.is_pending() && job.status.gates.hold == Some(Hold::Restored);
        let held: Vec<Job> =
            core.state().jobs().filter(is_held).filter(|job| job.leader() == job.id).cloned().collect();
        for job in held {
            let must_not_run = self.truth.has_any_completed(&job) || !job.shape.may_requeue();
            let action = if must_not_run { Action::Cancel } else { Action::Release };
            if self.control(job.id, &job, &action) && !must_not_run {
                self.note(format!("{job} is released"));
                self.check_release(&job);
            }
        }
    }

    /// The prologs failed by chance, so trying again is right.
    pub fn release_unlaunched_jobs(&mut self) {
        let Some(core) = self.core() else { return };
        let is_held = |job: &&Job| job.is_pending() && job.status.gates.hold == Some(Hold::LaunchFailed);
        let held: Vec<Job> = core.state().jobs().filter(is_held).cloned().collect();
        for job in held {
            self.control(job.leader(), &job, &Action::Release);
        }
    }

    fn control(&mut self, id: JobId, job: &Job, action: &Action) -> bool {
        let selector = match job.array() {
            Some(array) => Selector { id: array, indices: Some(job.status.member.indices()), ..Selector::default() },
            None => Selector { id, ..Selector::default() },
        };
        let filter = JobFilter { jobs: vec![selector], ..JobFilter::default() };
        self.with_core(|core| core.control(&root(), &filter, action, 0)).is_some_and(|result| result.changed > 0)
    }
}
