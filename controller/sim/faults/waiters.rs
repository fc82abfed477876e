//! `sbatch --wait`, waiting `srun`s and long commands: commands that the engine must wake.

use muster_core::verbs::Selector;
use muster_engine::requests::jobs::{WatchJob, ending_of};
use muster_engine::{Input, WatcherId};
use muster_model::{JobId, Span};
use muster_proto::pb;
use muster_wire::jobs::has_ended;
use tokio::sync::oneshot::error::TryRecvError;
use tokio::sync::{oneshot, watch};
use tonic::Code;

use crate::term::TermId;
use crate::users::by_root;
use crate::world::World;

const RETRY: Span = Span(1000);

type Poll = Box<dyn FnMut(&mut World) -> bool>;

#[derive(Default)]
pub struct Waiters {
    /// The jobs whose waiters have yet to hear of an end.
    pub untold: Vec<JobId>,
    watching: Vec<(JobId, TermId, WatcherId, watch::Receiver<pb::JobNews>)>,
    /// Each takes its reply and returns true, if that has come or never will.
    replies: Vec<Poll>,
}

impl World {
    pub fn wait_for_end(&mut self, job: JobId) {
        self.waiters.untold.push(job);
        self.watch(job);
    }

    fn watch(&mut self, job: JobId) {
        let Some(to) = self.supposed_leader() else { return self.after(RETRY, move |world| world.watch(job)) };
        self.query_to(Some(to), by_root(WatchJob { job, attach: false, is_local: true }), move |world, answer| {
            match answer {
                Ok(Some((watcher, news))) => world.waiters.watching.push((job, to, watcher, news)),
                Ok(None) => world.look_in_history(job),
                Err(status) if status.code() == Code::Unavailable => world.after(RETRY, move |world| world.watch(job)),
                Err(status) => world.require(false, || format!("job {job} cannot be watched: {status}")),
            }
        });
    }

    fn look_in_history(&mut self, job: JobId) {
        let found = self.disk.history().jobs_of(Selector { id: job, ..Selector::default() }).unwrap();
        let is_lost = self.users.acknowledged.values().all(|&(id, _)| id != job);
        self.require(ending_of(&found).is_ok() || is_lost, || format!("job {job} is neither in memory nor in history"));
        self.waiters.untold.retain(|&untold| untold != job);
    }

    /// `then` gets `None` if the controller has dropped the request.
    pub fn await_reply<T: 'static>(
        &mut self,
        mut receiver: oneshot::Receiver<T>,
        then: impl FnOnce(&mut Self, Option<T>) + 'static,
    ) {
        let mut then = Some(then);
        self.waiters.replies.push(Box::new(move |world| {
            let reply = match receiver.try_recv() {
                Err(TryRecvError::Empty) => return false,
                reply => reply.ok(),
            };
            if let Some(then) = then.take() {
                then(world, reply);
            }
            true
        }));
    }

    /// After each turn, and when a term has ended.
    pub fn wake_waiters(&mut self) {
        for (job, to, watcher, mut news) in std::mem::take(&mut self.waiters.watching) {
            let is_closed = news.has_changed().is_err();
            if news.borrow().has_changed() {
                self.check_may_leave("news of a job");
            }
            if has_ended(&news.borrow_and_update()) {
                self.check_told_of_end(job);
                self.waiters.untold.retain(|&untold| untold != job);
                self.tell(to, Input::Unwatched(watcher));
            } else if is_closed {
                self.after(RETRY, move |world| world.watch(job));
            } else {
                self.waiters.watching.push((job, to, watcher, news));
            }
        }
        for mut poll in std::mem::take(&mut self.waiters.replies) {
            if !poll(self) {
                self.waiters.replies.push(poll);
            }
        }
    }

    pub fn awaits_replies(&self) -> bool {
        !self.waiters.replies.is_empty()
    }
}
