//! Requests from `srun` and `sstat`.

use std::collections::BTreeMap;
use std::sync::Arc;

use muster_core::domain::{Job, Launcher, Life, NodeId, Usage};
use muster_core::verbs::{Caller, Right, Selector, StepRequest};
use muster_core::{Core, Refusal, RefusalKind};
use muster_model::{Attempt, JobId, RunKey, StepId, Uid};
use muster_proto::pb;
use muster_proto::tls::ClusterKey;
use muster_wire::jobs::{CommandLines, Detail, Page};
use muster_wire::{status, steps};
use tokio::sync::oneshot;
use tonic::Status;

use super::{By, Command, Query};
use crate::Engine;
use crate::effects::step_credential;
use crate::links::UsageSender;
pub use crate::waiting_steps::StepReply;

pub enum Try<T> {
    Done(T),
    /// The job is being prepared, at least until this fires or closes.
    Later(oneshot::Receiver<()>),
}

pub(super) fn permitted<'a>(
    core: &'a Core,
    caller: &Caller,
    selector: &Selector,
    right: fn(Uid) -> Right,
) -> Result<&'a Job, Status> {
    let job = core.select_one(selector).ok_or_else(|| status(Refusal::no_such_job()))?;
    core.authorize_job(caller, job, right).map_err(status)?;
    Ok(job)
}

#[derive(Clone)]
pub struct GetAllocation(pub Selector);

impl Query for By<GetAllocation> {
    type Answer = Try<pb::Allocation>;

    fn answer(self, engine: &mut Engine) -> Result<Self::Answer, Status> {
        let By(caller, GetAllocation(selector)) = self;
        engine.check_caught_up(selector.id)?;
        let job = permitted(&engine.core, &caller, &selector, Right::Enter)?;
        let why_not = match job.life() {
            // It is listed as running during its prolog.
            Life::Preparing(_) => return Ok(Try::Later(engine.watchers.next_change(job.id))),
            Life::Completing(..) | Life::Ended(..) => "Job/step already completing or completed",
            _ => "Job is pending execution",
        };
        steps::allocation(&engine.core, job).map(Try::Done).ok_or_else(|| Status::failed_precondition(why_not))
    }
}

#[derive(Clone)]
pub struct CreateStep {
    /// More than one makes a heterogeneous step.
    pub parts: Arc<[StepRequest]>,
    pub launcher: Launcher,
    /// Fail instead of waiting for CPUs.
    pub is_immediate: bool,
}

pub enum StepAnswer {
    Made(pb::CreateStepReply),
    /// Other steps hold what it needs. If this closes without a reply, the request has to be repeated.
    Waiting(oneshot::Receiver<StepReply>),
}

impl Command for By<CreateStep> {
    type Answer = StepAnswer;

    fn act(self, engine: &mut Engine) -> Result<StepAnswer, Status> {
        let first = self.1.parts.first().ok_or_else(|| Status::invalid_argument("a step has at least one part"))?.job;
        engine.check_ready_for(first)?;
        if let Some(reply) = create_step(&mut engine.core, &engine.setup.key, &self) {
            return reply.map(StepAnswer::Made);
        }
        let leader = engine.core.state().job(first).map_or(first, Job::leader);
        Ok(StepAnswer::Waiting(engine.waiting_steps.add(leader, &self.1.parts.clone(), self.1.launcher.key, self)))
    }

    fn complete(answer: StepAnswer, engine: &Engine) -> Result<StepAnswer, Status> {
        match answer {
            StepAnswer::Made(reply) => if_still_running(reply, &engine.core).map(StepAnswer::Made),
            waiting => Ok(waiting),
        }
    }
}

impl Engine {
    pub(crate) fn try_waiting_steps(&mut self) {
        for _ in 0..self.setup.jobs_per_turn {
            if !self.waiting_steps.has_any_to_try() {
                return;
            }
            let Some((waiter, reply)) =
                self.waiting_steps.try_next(|request| create_step(&mut self.core, &self.setup.key, request))
            else {
                continue;
            };
            self.replies.push(Box::new(|engine| {
                let _ = waiter.reply.send(engine.and_then(|engine| if_still_running(reply?, &engine.core)));
            }));
        }
    }
}

/// `None` if it has to wait.
fn create_step(core: &mut Core, key: &ClusterKey, request: &By<CreateStep>) -> Option<StepReply> {
    let By(caller, CreateStep { parts, launcher, is_immediate }) = request;
    let made = match core.create_step(caller, parts, launcher) {
        Ok(made) => made,
        Err(refusal) if refusal.kind == RefusalKind::Busy && !is_immediate => return None,
        Err(refusal) => return Some(Err(status(refusal))),
    };
    let state = core.state();
    let reply = || {
        let layouts = made.iter().enumerate().map(|(at, &(run, step))| steps::layout(state, parts, at, run, step));
        let &(run, step) = made.first()?;
        let leader = RunKey { job: state.job(run.job)?.leader(), ..run };
        let credential = step_credential(key, leader, step, launcher);
        Some(pb::CreateStepReply { credential, parts: layouts.collect::<Option<_>>()? })
    };
    Some(reply().ok_or_else(|| status(Refusal::ended())))
}

/// Its job may have ended later in the turn.
fn if_still_running(reply: pb::CreateStepReply, core: &Core) -> StepReply {
    let is_running = |part: &pb::StepLayout| {
        let job = core.state().attempt(RunKey { job: JobId(part.job), attempt: Attempt(part.attempt) });
        job.and_then(|job| job.life().run()).is_some_and(|run| run.steps.contains_key(&StepId(part.step)))
    };
    if reply.parts.iter().all(is_running) { Ok(reply) } else { Err(status(Refusal::ended())) }
}

/// Asks a job's nodes what its steps have used. They answer on `answers`.
pub struct AskUsage {
    pub job: Selector,
    pub answers: UsageSender,
}

impl Query for By<AskUsage> {
    /// The attempt, and how many nodes were asked.
    type Answer = (RunKey, usize);

    fn answer(self, engine: &mut Engine) -> Result<Self::Answer, Status> {
        let By(caller, AskUsage { job, answers }) = self;
        let job = permitted(&engine.core, &caller, &job, Right::Manage)?;
        let nodes: Vec<NodeId> = job.life().active().into_iter().flat_map(|run| run.nodes()).collect();
        Ok((job.run_key(), engine.links.ask_usage(job.run_key(), &nodes, false, answers)))
    }
}

/// An attempt's running steps, with what the nodes said that they have used.
pub struct DescribeSteps {
    pub run: RunKey,
    pub only: Option<StepId>,
    pub usage: BTreeMap<StepId, Usage>,
}

impl Query for By<DescribeSteps> {
    type Answer = pb::StepStats;

    fn answer(self, engine: &mut Engine) -> Result<pb::StepStats, Status> {
        let By(caller, DescribeSteps { run, only, usage }) = self;
        let state = engine.core.state();
        let name = |node: NodeId| state.node(node).name().clone();
        let detail = Detail { command_lines: CommandLines::for_caller(&engine.core, &caller), ..Detail::default() };
        let page = Page::new(&engine.core.state().config, &name, engine.core.now(), detail);
        let mut stats = pb::StepStats { job: run.job.0, steps: Vec::new() };
        let Some(job) = state.attempt(run) else { return Ok(stats) };
        for (&id, step) in job.life().active().into_iter().flat_map(|run| run.steps.iter()) {
            if only.is_none_or(|only| only == id) {
                let usage = Some(page.usage(&usage.get(&id).copied().unwrap_or_default()));
                stats.steps.push(pb::StepInfo { usage, ..page.step(job, id, step, false) });
            }
        }
        Ok(stats)
    }
}
