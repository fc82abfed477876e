//! `srun`s that wait for what other steps of their job hold.
//!
//! They are tried again whenever the job has changed. Those that ask for the same are one class, and where the first
//! of a class cannot start, the others are not tried.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use muster_core::verbs::StepRequest;
use muster_core::{Changes, State};
use muster_model::JobId;
use muster_proto::pb;
use tokio::sync::oneshot;
use tonic::Status;

pub type StepReply = Result<pb::CreateStepReply, Status>;

pub struct Waiter<T> {
    pub request: T,
    pub reply: oneshot::Sender<StepReply>,
    /// In order of arrival.
    serial: u64,
}

struct Class<T> {
    /// Without the names and time limits, which have no bearing on where a step fits.
    needs: Vec<StepRequest>,
    waiters: VecDeque<Waiter<T>>,
    /// Its first has been tried since the job last changed.
    is_blocked: bool,
}

pub struct WaitingSteps<T> {
    /// By the first part of the job.
    classes: BTreeMap<JobId, Vec<Class<T>>>,
    changed: BTreeSet<JobId>,
    last_serial: u64,
}

impl<T> Default for WaitingSteps<T> {
    fn default() -> Self {
        Self { classes: BTreeMap::new(), changed: BTreeSet::new(), last_serial: 0 }
    }
}

impl<T> WaitingSteps<T> {
    pub fn add(&mut self, leader: JobId, parts: &[StepRequest], request: T) -> oneshot::Receiver<StepReply> {
        let needs: Vec<StepRequest> =
            parts.iter().map(|part| StepRequest { name: "".into(), limit: None, ..part.clone() }).collect();
        let classes = self.classes.entry(leader).or_default();
        // Before a list grows, those that have hung up make room.
        if classes.len() == classes.capacity() {
            classes.retain(|class| class.waiters.iter().any(|waiter| !waiter.reply.is_closed()));
        }
        let at = classes.iter().position(|class| class.needs == needs).unwrap_or_else(|| {
            classes.push(Class { needs, waiters: VecDeque::new(), is_blocked: true });
            classes.len() - 1
        });
        let waiters = &mut classes[at].waiters;
        if waiters.len() == waiters.capacity() {
            waiters.retain(|waiter| !waiter.reply.is_closed());
        }
        let (reply, receiver) = oneshot::channel();
        self.last_serial += 1;
        waiters.push_back(Waiter { request, reply, serial: self.last_serial });
        receiver
    }

    pub fn update(&mut self, state: &State, changes: &Changes) {
        if self.classes.is_empty() {
            return;
        }
        let leaders = changes.jobs.iter().filter_map(|&id| state.job(id)).map(|job| job.leader());
        for leader in leaders.chain(changes.forgotten.iter().map(|run| run.job)) {
            for class in self.classes.get_mut(&leader).into_iter().flatten() {
                class.is_blocked = false;
                self.changed.insert(leader);
            }
        }
    }

    pub fn has_any_to_try(&self) -> bool {
        !self.changed.is_empty()
    }

    /// Has `attempt` try the waiter that has waited longest, of a job that has changed. It gives `None` for one that has
    /// to go on waiting. Any other is taken out, and returned with its result.
    pub fn try_next<R>(&mut self, attempt: impl FnOnce(&T) -> Option<R>) -> Option<(Waiter<T>, R)> {
        let &leader = self.changed.first()?;
        let classes = self.classes.entry(leader).or_default();
        let open = classes.iter_mut().filter(|class| !class.is_blocked && !class.waiters.is_empty());
        let Some(class) = open.min_by_key(|class| class.waiters[0].serial) else {
            classes.retain(|class| !class.waiters.is_empty());
            if classes.is_empty() {
                self.classes.remove(&leader);
            }
            self.changed.remove(&leader);
            return None;
        };
        if class.waiters[0].reply.is_closed() {
            class.waiters.pop_front();
            return None;
        }
        let result = attempt(&class.waiters[0].request);
        class.is_blocked = result.is_none();
        result.and_then(|result| Some((class.waiters.pop_front()?, result)))
    }
}
