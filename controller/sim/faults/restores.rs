//! A lost store, the backup that replaces it, and the administrator who deals with the jobs that come back held.

use muster_core::domain::{Hold, Job, Name, Node};
use muster_core::verbs::{Action, NodeAction};
use muster_model::Span;
use muster_proto::pb;

use crate::world::{TROUBLE, World};

/// Longer than a call that the last controller made to the provider can take to land.
const RESTORING: Span = Span(3100);

impl World {
    pub fn plan_restores(&mut self) {
        for _ in 0..self.scenario.restores {
            self.within(TROUBLE.0 * 3 / 4, Self::back_up);
        }
    }

    fn back_up(&mut self) {
        self.note("a backup is taken".into());
        let source = self.any_controller();
        let backup = self.disk.back_up(self.clock_of(source));
        self.within(TROUBLE.0 / 4, move |world| {
            for id in world.controller_ids() {
                world.kill_controller(id, "loses its disk");
                world.controllers[id.0].down_until = world.now + RESTORING;
            }
            world.note("the backup is restored".into());
            world.summary.restores += 1;
            world.users.write_off(&world.disk.jobs(), &backup.jobs());
            world.truth.lose_store();
            world.use_disk(backup);
            world.after(RESTORING, Self::start_controllers);
        });
    }

    /// A launched node that has not reported by now never will.
    pub fn settle_unreported_nodes(&mut self) {
        let Some(core) = self.core() else { return };
        let is_lost = |node: &&Node| node.offer.elastic && node.is_awaited() && core.advice_on(node).is_some();
        let names: Vec<Name> = core.state().nodes().iter().filter(is_lost).map(|node| node.name().clone()).collect();
        for name in names {
            let instance = self.hosts.iter().find(|(_, host)| host.name == name);
            if let Some((&host, _)) = instance.filter(|(_, host)| host.agent.is_none() && host.steps.is_empty()) {
                self.take_out_of_service(host, name, NodeAction::Down, Span::from_secs(60));
            }
        }
    }

    /// The administrator finds out from each job's output whether it has completed. Nobody else may run it again. A
    /// user's release may have been refused, or lost, because of the restore.
    pub fn settle_held_jobs(&mut self) {
        let Some(core) = self.core().filter(|core| core.state().site.restore.is_none()) else { return };
        let is_held =
            |job: &&Job| job.is_pending() && matches!(job.status.gates.hold, Some(Hold::Restored | Hold::SpecialExit));
        let held: Vec<Job> =
            core.state().jobs().filter(is_held).filter(|job| job.leader() == job.id).cloned().collect();
        for job in held {
            let must_not_run = self.truth.has_any_completed(&job) || !job.shape.may_requeue();
            let action = if must_not_run { Action::Cancel } else { Action::Release };
            self.control_record(&job, action);
            let is_released = self
                .core()
                .and_then(|core| core.state().job(job.id))
                .is_some_and(|job| job.status.gates.hold.is_none());
            if is_released && !must_not_run {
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
            self.control_record(&job, Action::Release);
        }
    }

    fn control_record(&mut self, job: &Job, action: Action) {
        let indices = job.array().map(|_| job.status.member.indices().to_string());
        self.control(pb::JobSelector { id: job.family().0, indices, ..Default::default() }, action, 0);
    }
}
