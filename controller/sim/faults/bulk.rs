//! A user with more jobs than one turn may change: two held arrays joined by `aftercorr`. Each task of the first is given
//! a record of its own, and then that array is cancelled, which the second follows.

use muster_core::Changes;
use muster_core::domain::Job;
use muster_core::verbs::Action;
use muster_engine::requests::jobs::{ControlJobs, Submit};
use muster_engine::requests::lookups::WithHistory;
use muster_model::{JobId, Span};
use muster_proto::pb;
use tokio::sync::oneshot::error::TryRecvError;

use crate::users::by_root;
use crate::world::{TROUBLE, World};

const TASKS: u32 = 30;
const FIRST_KEY: u64 = 1000;
const RETRY: Span = Span(1000);

impl World {
    /// Not where a restore could bring the arrays back after their user has gone.
    pub fn plan_bulk_work(&mut self) {
        if self.scenario.restores == 0 && self.dice.one_in(4) {
            self.users.unanswered += 1;
            self.within(TROUBLE.0, Self::submit_bulk_array);
        }
    }

    fn submit_bulk_array(&mut self) {
        let part = pb::JobRequest {
            partition: Some("both".into()),
            array: Some(format!("1-{TASKS}")),
            hold: Some(true),
            dependency: self.users.bulk.first().map(|first| format!("aftercorr:{first}")),
            kill_on_invalid_dependency: Some(true),
            ..Default::default()
        };
        let idempotency_key = FIRST_KEY + self.users.bulk.len() as u64;
        let request =
            pb::SubmitRequest { idempotency_key, parts: vec![part], script: "#!/bin/sh".into(), ..Default::default() };
        let to = self.supposed_leader();
        self.submit(to, WithHistory::new(Submit::new(request).unwrap()), |world, answer| {
            world.users.bulk.extend(answer.map(|reply| JobId(reply.job)));
            if world.users.bulk.len() < 2 {
                return world.after(RETRY, Self::submit_bulk_array);
            }
            let each_task = (1..=TASKS).map(|index| Some(index.to_string())).collect();
            world.control_bulk(each_task, Action::Hold { for_owner: true }, |world| {
                world.control_bulk(vec![None], Action::Cancel, Self::check_bulk_is_cancelled);
            });
        });
    }

    /// On the first array, again and again until there is a reply. A cancellation that has begun needs no retry.
    fn control_bulk(&mut self, tasks: Vec<Option<String>>, action: Action, then: fn(&mut Self)) {
        let id = self.users.bulk[0].0;
        let jobs = tasks.iter().cloned().map(|indices| pb::JobSelector { id, indices, ..Default::default() }).collect();
        let filter = muster_wire::request::filter(pb::JobFilter { jobs, ..Default::default() }).unwrap();
        let request = ControlJobs { filter, action: action.clone(), key: 0 };
        let gives_up = action == Action::Cancel && self.dice.one_in(2);
        let again = move |world: &mut Self| world.after(RETRY, move |world| world.control_bulk(tasks, action, then));
        self.command(by_root(request), move |world, answer| {
            let Ok(mut later) = answer else { return again(world) };
            match later.try_recv() {
                Ok(_) => then(world),
                Err(TryRecvError::Closed) => again(world),
                Err(TryRecvError::Empty) => {
                    world.summary.long_commands += 1;
                    world.await_reply(later, move |world, reply| match reply {
                        Some(_) => {
                            world.check_may_leave("the end of a long command");
                            then(world);
                        }
                        None if gives_up => world.await_bulk_cancelled(),
                        None => again(world),
                    });
                }
            }
        });
    }

    fn bulk_task_left(&self) -> Option<Job> {
        let first = self.users.bulk[0];
        self.disk.jobs().into_iter().find(|job| job.family() == first && job.life().ended().is_none())
    }

    fn await_bulk_cancelled(&mut self) {
        match self.bulk_task_left() {
            Some(_) => self.after(RETRY, Self::await_bulk_cancelled),
            None => self.users.unanswered -= 1,
        }
    }

    fn check_bulk_is_cancelled(&mut self) {
        self.users.unanswered -= 1;
        let left = self.bulk_task_left();
        self.require(left.is_none(), || format!("scancel has returned, and the store has {left:?}"));
    }

    /// A turn has room for a command's first part and its next, for reviews, and for timers. Each may begin one job
    /// beyond its budget, and change the record from which it splits tasks.
    pub fn check_bulk_turn(&mut self, changes: &Changes) {
        let is_bulk = |id: &JobId| self.truth.job(*id).is_some_and(|job| self.users.bulk.contains(&job.family()));
        let changed =
            changes.jobs.iter().copied().chain(changes.forgotten.iter().map(|run| run.job)).filter(is_bulk).count();
        let most = 4 * (self.scenario.jobs_per_turn + 2);
        self.require(changed <= most, || {
            format!("one turn has changed {changed} of a user's jobs, and may change {most}")
        });
    }
}
