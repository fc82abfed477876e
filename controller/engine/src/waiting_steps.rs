//! `srun`s that wait for what other steps of their job hold.
//!
//! They are tried again whenever the job has changed. Those that ask for the same are one class, and where the first
//! of a class cannot start, the others are not tried.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound::{Excluded, Unbounded};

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
    /// The same each time that its `srun` asks; 0 is none.
    key: u64,
}

struct Class<T> {
    /// Without the names and time limits, which have no bearing on where a step fits.
    needs: Vec<StepRequest>,
    waiters: VecDeque<Waiter<T>>,
    /// Its first waiter has been tried in this round, and has to go on waiting.
    is_blocked: bool,
}

pub struct WaitingSteps<T> {
    /// By the first part of the job.
    classes: BTreeMap<JobId, Vec<Class<T>>>,
    /// The jobs whose classes are being tried, each with whether it has changed again and so needs another round.
    changed: BTreeMap<JobId, bool>,
    /// Those jobs take turns.
    last_served: JobId,
    last_serial: u64,
}

impl<T> Default for WaitingSteps<T> {
    fn default() -> Self {
        Self { classes: BTreeMap::new(), changed: BTreeMap::new(), last_served: JobId(0), last_serial: 0 }
    }
}

impl<T> WaitingSteps<T> {
    pub fn add(&mut self, leader: JobId, parts: &[StepRequest], key: u64, request: T) -> oneshot::Receiver<StepReply> {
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
        match waiters.iter_mut().find(|waiter| key != 0 && waiter.key == key) {
            // Its earlier connection may be dead without our knowing.
            Some(earlier) => earlier.reply = reply,
            None => waiters.push_back(Waiter { request, reply, serial: self.last_serial, key }),
        }
        receiver
    }

    pub fn update(&mut self, state: &State, changes: &Changes) {
        if self.classes.is_empty() {
            return;
        }
        let changed = changes.jobs.iter().chain(changes.running_steps.iter().map(|(job, _)| job));
        let leaders = changed.filter_map(|&id| state.job(id)).map(|job| job.leader());
        for leader in leaders.chain(changes.forgotten.iter().map(|run| run.job)) {
            if let Some(needs_another_round) = self.changed.get_mut(&leader) {
                *needs_another_round = true;
            } else {
                self.begin_round(leader);
            }
        }
    }

    fn begin_round(&mut self, leader: JobId) {
        let Some(classes) = self.classes.get_mut(&leader) else { return };
        for class in classes {
            class.is_blocked = false;
        }
        self.changed.insert(leader, false);
    }

    pub fn has_any_to_try(&self) -> bool {
        !self.changed.is_empty()
    }

    /// Has `attempt` try the waiter that has waited longest, of a job that has changed. It gives `None` for one that has
    /// to go on waiting. Any other is taken out, and returned with its result.
    pub fn try_next<R>(&mut self, attempt: impl FnOnce(&T) -> Option<R>) -> Option<(Waiter<T>, R)> {
        let later = self.changed.range((Excluded(self.last_served), Unbounded));
        let (&leader, _) = later.chain(&self.changed).next()?;
        self.last_served = leader;
        let classes = self.classes.entry(leader).or_default();
        let open = classes.iter_mut().filter(|class| !class.is_blocked && !class.waiters.is_empty());
        let Some(class) = open.min_by_key(|class| class.waiters[0].serial) else {
            classes.retain(|class| !class.waiters.is_empty());
            if classes.is_empty() {
                self.classes.remove(&leader);
            }
            if self.changed.remove(&leader) == Some(true) {
                self.begin_round(leader);
            }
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

#[cfg(test)]
mod tests {
    use super::*;

    fn tasks(count: u32) -> [StepRequest; 1] {
        [StepRequest { tasks: Some(count), ..StepRequest::default() }]
    }

    #[test]
    fn only_the_first_of_a_class_is_tried_and_jobs_take_turns() {
        let mut steps = WaitingSteps::default();
        let waiters = [(1, 1, "a"), (1, 1, "b"), (1, 2, "c"), (2, 1, "d")];
        let _replies = waiters.map(|(job, count, name)| steps.add(JobId(job), &tasks(count), 0, name));
        steps.begin_round(JobId(1));
        steps.begin_round(JobId(2));
        let mut tried = String::new();
        while steps.has_any_to_try() {
            steps.try_next(|name| {
                tried.push_str(name);
                None::<()>
            });
        }
        assert_eq!(tried, "adc");
    }

    #[test]
    fn a_request_that_is_repeated_keeps_its_place() {
        let mut steps = WaitingSteps::default();
        let [_dead, _other, mut repeat] = [7, 8, 7].map(|key| steps.add(JobId(1), &tasks(1), key, ()));
        steps.begin_round(JobId(1));
        let (waiter, ()) = steps.try_next(|()| Some(())).unwrap();
        waiter.reply.send(Ok(Default::default())).unwrap();
        assert!(repeat.try_recv().is_ok());
    }
}
