//! People, and their commands, which retry until they have an answer.

use std::collections::{BTreeMap, BTreeSet};

use std::sync::Arc;

use muster_core::domain::{BAD_DEPENDENCY, BAD_TOPOLOGY, Hold, Job, Launcher, Owner};
use muster_core::verbs::{Action, Caller, JobUpdate, StepRequest};
use muster_engine::requests::By;
use muster_engine::requests::jobs::{ControlJobs, Submit};
use muster_engine::requests::lookups::{Looked, WithHistory};
use muster_engine::requests::steps::{CreateStep, StepAnswer};
use muster_model::{Gid, JobId, RunKey, Span, StepId, Uid};
use muster_proto::pb;
use muster_wire::request;
use tonic::{Code, Status};

use crate::configuration::{CORES, LEAF_SIZE, nodes_in};
use crate::host::HostId;
use crate::scenario::Scenario;
use crate::term::TermId;
use crate::truth::Truth;
use crate::world::{TROUBLE, World};

pub const RETRY: Span = Span(1000);
/// No job leaves memory sooner after its submission.
const FIRST_FORGOTTEN: Span = Span::from_secs(120);
/// Of a job that comes when its targets are leaving memory.
const LATE_KEY: u64 = 99;

#[derive(Default)]
pub struct Users {
    /// By idempotency key: the ids that were printed, and how many jobs each stands for.
    pub acknowledged: BTreeMap<u64, (JobId, u32)>,
    pub unanswered: u32,
    /// The arrays of `bulk.rs`.
    pub bulk: Vec<JobId>,
    /// The jobs that somebody has asked to have run again.
    pub requeued: BTreeSet<JobId>,
    /// The keys of submissions that were made after a backup which was then restored.
    lost: BTreeSet<u64>,
}

impl Users {
    pub fn write_off(&mut self, lost: &[Job], backup: &[Job]) {
        let missing = lost.iter().filter(|job| job.id == job.family() && backup.iter().all(|kept| kept.id != job.id));
        for key in missing.map(|job| job.status.submit_key) {
            if self.lost.insert(key) && self.acknowledged.remove(&key).is_none() {
                self.unanswered -= 1;
            }
        }
    }

    /// How long a job's script runs and how it exits, the same at each attempt.
    pub fn script_of(&self, job: JobId, truth: &Truth, scenario: Scenario) -> (Span, u32) {
        let mut dice = muster_sim::dice::Dice::new(
            truth.job(job).map_or(0, |job| job.status.submitted.0.unsigned_abs()) + u64::from(job.0),
        );
        let lengths: &[u64] = if scenario.is_quiet() { &[80_000] } else { &[50, 50, 3000, 3000, 15_000, 40_000] };
        let longest = dice.pick(lengths).unwrap_or(0);
        (Span(dice.below(longest)), dice.between(0, 5).saturating_sub(3))
    }
}

pub fn by_root<T>(request: T) -> By<T> {
    let user = Owner { uid: Uid::ROOT, gid: Gid(0), name: "root".into() };
    By(Arc::new(Caller { user, groups: Vec::new(), launched_node: None }), request)
}

/// Of the submission with this key.
pub fn script_text(key: u64) -> String {
    format!("#!/bin/sh\n# {key}\n")
}

/// Several submissions have the same.
pub fn context_of(key: u64) -> pb::UserContext {
    pb::UserContext { environment: vec![format!("GROUP={}", key % 3).into()], ..Default::default() }
}

impl World {
    pub fn plan_users(&mut self) {
        let (count, period) =
            if self.scenario.is_quiet() { (2, TROUBLE.0 / 8) } else { (self.dice.between(4, 14), TROUBLE.0 * 3 / 4) };
        for key in 1..=count.into() {
            self.users.unanswered += 1;
            self.within(period, move |world| {
                let submission = world.invent(key);
                world.sbatch(submission);
            });
        }
        if self.dice.one_in(10) {
            self.users.unanswered += 1;
            let delay = FIRST_FORGOTTEN + Span(self.dice.below(TROUBLE.0));
            self.after(delay, |world| {
                let submission = world.invent(LATE_KEY);
                world.sbatch(submission);
            });
        }
        for key in 100..self.dice.between(100, 103).into() {
            self.within(TROUBLE.0, move |world| world.scontrol(key));
        }
    }

    fn invent(&mut self, key: u64) -> pb::SubmitRequest {
        let earlier: Vec<JobId> = self.users.acknowledged.values().map(|&(job, _)| job).collect();
        let provider = self.config.groups["burst"].provider.as_ref();
        let is_limited = provider.is_some_and(|provider| provider.max_per_request().is_some());
        let dice = &mut self.dice;
        let partition = dice.pick(&["both", "both", "both", "burst", "urgent"]).unwrap_or_default();
        let nodes = dice.pick(&[1, 1, 1, 2, 2, 3, 4]).unwrap_or(1).min(nodes_in(&self.config, partition));
        // A job that insists on one request, where one request cannot do, rightly waits for ever.
        let modes = ["auto", "incremental", if is_limited { "auto" } else { "all" }];
        let retries = dice.one_in(6).then_some(1);
        let interruptible = dice.one_in(6);
        let has_topology = self.scenario.topology.is_some();
        let counts_tasks = dice.one_in(4);
        let kind = dice
            .pick(&["afterany", "afterany", "afterok", "afternotok", "after", "aftercorr", "aftercorr"])
            .unwrap_or_default();
        let targets: Vec<String> =
            (0..dice.between(1, 3)).filter_map(|_| dice.pick(&earlier)).map(|job| job.to_string()).collect();
        let singleton = if dice.one_in(8) { ",singleton" } else { "" };
        let dependency = (!targets.is_empty()).then(|| format!("{kind}:{}{singleton}", targets.join(":")));
        let first = pb::JobRequest {
            partition: Some(partition.into()),
            account: dice.one_in(3).then(|| "a".into()),
            min_nodes: (!counts_tasks).then_some(nodes),
            tasks: counts_tasks.then_some(nodes),
            cpus_per_task: Some(dice.between(1, CORES)),
            memory: dice.one_in(3).then(|| pb::job_request::Memory::MemoryPerNode(dice.between(1, 1000).into())),
            time_limit: dice.pick(&[Some(5), Some(20), Some(20), None]).flatten().filter(|_| !self.scenario.is_quiet()),
            gres: dice
                .pick(&["gpu:1", "gpu:2", "shard:1", "shard:1", "shard:2"])
                .filter(|_| self.scenario.has_gpus)
                .map(String::from),
            acquire: dice.pick(&modes).map(String::from),
            requeue: Some(retries.is_some() || interruptible || !dice.one_in(4)),
            interruptible: interruptible.then_some(true),
            no_kill: dice.one_in(4).then_some(true),
            switches: dice.one_in(4).then_some(1).filter(|_| has_topology),
            segment: dice
                .one_in(3)
                .then_some(LEAF_SIZE)
                .filter(|&size| has_topology && !counts_tasks && nodes.is_multiple_of(size)),
            retries,
            dependency: dependency.clone().filter(|_| key == LATE_KEY || dice.one_in(3)),
            kill_on_invalid_dependency: Some(true),
            container_image: key.is_multiple_of(4).then(|| "ubuntu".into()),
            ..Default::default()
        };
        let mut parts = vec![first.clone()];
        match dice.below(if key == LATE_KEY { 2 } else { 8 }) {
            0 => parts[0].array = Some(format!("1-3%{}", dice.below(3))),
            1 if nodes < nodes_in(&self.config, partition).min(3) => {
                let dependency = dependency.filter(|_| dice.one_in(2));
                parts.push(pb::JobRequest { min_nodes: Some(1), tasks: None, segment: None, dependency, ..first });
            }
            _ => {}
        }
        let script = script_text(key).into();
        pb::SubmitRequest { idempotency_key: key, parts, script, context: Some(context_of(key)), ..Default::default() }
    }

    fn sbatch(&mut self, mut submission: pb::SubmitRequest) {
        let key = submission.idempotency_key;
        if self.users.lost.contains(&key) {
            return;
        }
        let is_heard = !self.goes_wrong(8);
        self.truth.dependencies.insert(key, submission.parts[0].dependency.clone().unwrap_or_default());
        let to = self.supposed_leader();
        self.submit(to, WithHistory::new(Submit::new(submission.clone()).unwrap()), move |world, answer| {
            match answer {
                Ok(reply) if is_heard => {
                    let jobs = if submission.parts[0].array.is_some() { 3 } else { submission.parts.len() as u32 };
                    return world.print_id(key, JobId(reply.job), jobs);
                }
                Ok(_) => {}
                Err(status) if matches!(status.code(), Code::Unavailable | Code::ResourceExhausted) => {}
                // The job that it was to wait for went with the store.
                Err(status) if world.summary.restores > 0 && status.message().starts_with(BAD_DEPENDENCY) => {
                    for part in &mut submission.parts {
                        part.dependency = None;
                    }
                }
                // The spare, or an odd node, leaves too few whole leaves.
                Err(status) if submission.parts[0].segment.is_some() && status.message().starts_with(BAD_TOPOLOGY) => {
                    submission.parts[0].segment = None;
                }
                Err(status) => world.require(false, || format!("a job that could run was refused: {status}")),
            }
            world.after(RETRY, |world| world.sbatch(submission));
        });
    }

    /// Jobs may leave memory while their history is read.
    pub fn submit(
        &mut self,
        to: Option<TermId>,
        request: WithHistory<Submit>,
        then: impl FnOnce(&mut Self, Result<pb::SubmitReply, Status>) + Send + 'static,
    ) {
        self.command_to(to, by_root(request), move |world, answer| match answer {
            Ok(Looked::NeedsHistory(mut request)) => {
                world.summary.lookups += 1;
                request.read(&world.disk.history()).unwrap();
                world.within(3000, move |world| world.submit(to, *request, then));
            }
            Ok(Looked::Done(reply)) => then(world, Ok(reply)),
            Err(status) => then(world, Err(status)),
        });
    }

    fn print_id(&mut self, key: u64, job: JobId, jobs: u32) {
        self.check_id_is_new(key, job);
        self.users.acknowledged.insert(key, (job, jobs));
        self.users.unanswered -= 1;
        self.note(format!("sbatch prints {job}"));
        if self.dice.one_in(2) {
            self.wait_for_end(job);
        }
    }

    /// One command, or several that follow each other before the job's attempt has ended.
    fn scontrol(&mut self, key: u64) {
        let jobs: Vec<(JobId, u32)> = self.users.acknowledged.values().copied().collect();
        let Some((id, count)) = self.dice.pick(&jobs) else { return };
        let requeue = Action::Requeue { hold: false };
        let begin = Some((self.now + Span(self.dice.below(5000))).secs());
        let postponed =
            request::job_request(pb::JobRequest { time_limit: Some(20), begin, ..Default::default() }).unwrap();
        let actions = match self.dice.below(7) {
            0 | 1 => vec![Action::Cancel],
            2 | 3 => vec![requeue],
            4 => vec![Action::Cancel, requeue],
            5 => vec![Action::SpecialExit, requeue, Action::Release],
            _ => vec![requeue, Action::Update(Box::new(JobUpdate { request: postponed, ..JobUpdate::default() }))],
        };
        let is_one_task = count == 3 && self.dice.one_in(2);
        let indices = is_one_task.then(|| self.dice.between(1, 3).to_string());
        let named = pb::JobSelector { id: id.0, indices, ..Default::default() };
        let selector = request::selector(&named).unwrap();
        self.note(format!("{actions:?} of {selector}"));
        if actions != [Action::Cancel] {
            self.users.requeued.insert(id);
        }
        let mut revived: Vec<Job> = Vec::new();
        for (key, action) in (key * 10..).zip(actions) {
            let Some(selected) = self.core().map(|core| core.select(&selector).collect::<Vec<_>>()) else { return };
            // A hold from a restore is for the administrator to lift.
            if action == Action::Release && selected.iter().any(|job| job.status.gates.hold == Some(Hold::Restored)) {
                continue;
            }
            let ended: Vec<JobId> =
                selected.iter().filter(|job| job.life().ended().is_some()).map(|job| job.id).collect();
            self.control(named.clone(), action, key);
            let after = ended.iter().filter_map(|&id| self.core()?.state().job(id));
            revived.extend(after.filter(|job| job.is_pending()).cloned());
        }
        // To cancel a job that a restore holds and then requeue it is to release it.
        for job in revived {
            let is_lost_attempt = |run: &RunKey| run.job == job.id && run.attempt >= job.status.attempt;
            if self.summary.restores > 0 && self.truth.prepared.keys().any(is_lost_attempt) {
                self.check_release(&job);
            }
        }
    }

    pub fn control(&mut self, job: pb::JobSelector, action: Action, key: u64) {
        let filter = pb::JobFilter { jobs: vec![job], ..Default::default() };
        self.command(
            by_root(ControlJobs { filter: muster_wire::request::filter(filter).unwrap(), action, key }),
            |_, _| {},
        );
    }

    /// A script starts a step on all of its job's nodes, and sometimes a second that must wait for the first. Each keeps
    /// asking while the script lives.
    pub fn start_steps(&mut self, host: HostId, run: RunKey) {
        self.pin_image(host, run);
        for key in 1..=1 + u64::from(self.dice.one_in(4)) {
            self.srun(host, run, key);
        }
    }

    fn srun(&mut self, host: HostId, run: RunKey, key: u64) {
        if self.hosts.get(&host).is_none_or(|own| !own.steps.contains_key(&(run, StepId::BATCH))) {
            return;
        }
        let again = move |world: &mut Self| world.srun(host, run, key);
        // Where the agent is dead, the request stands for one that it had passed on.
        let any = self.any_controller();
        let controller = self.route_of(host).map_or(any, |route| route.controller);
        if !self.can_talk(host, controller.machine()) {
            return self.after(RETRY, again);
        }
        let launcher = Launcher { host: None, port: 1, key, submit_line: "srun".into() };
        // The second step of every other job is heterogeneous, which a job of one node refuses.
        let count = if key == 2 && run.job.0.is_multiple_of(2) { 2 } else { 1 };
        let parts = vec![StepRequest { job: run.job, ..StepRequest::default() }; count].into();
        let request = by_root(CreateStep { parts, launcher, is_immediate: false });
        self.command_to(self.term_of(controller), request, move |world, answer| match answer {
            Ok(StepAnswer::Waiting(later)) => world.await_reply(later, move |world, reply| {
                if matches!(reply, Some(Ok(_))) {
                    world.check_may_leave("a step that had waited");
                }
                if reply.is_none_or(|reply| reply.is_err_and(|status| status.code() == Code::Unavailable)) {
                    world.after(Span(1), again);
                }
            }),
            Err(status) if status.code() == Code::Unavailable => world.after(RETRY, again),
            Ok(StepAnswer::Made(_)) | Err(_) => {}
        });
    }
}
