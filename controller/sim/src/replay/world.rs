//! The loop that stands in for users and nodes.

use std::collections::BTreeMap;

use muster_core::domain::{
    GPU, Gpu, GroupId, Hardware, Instance, JobKind, JobRequest, Life, Name, NodeId, Place, StepResult,
};
use muster_core::verbs::{Hello, NodeAction, NodeUpdate, RunPhase, RunReport, Submission};
use muster_core::{Core, Effect, Notice, Order};
use muster_model::{Arch, JobId, RunKey, Span, StepId, Timestamp};

use super::failures::Failures;
use super::leaves::Leaves;
use super::outcome::{Execution, Load, Replay};
use super::site::{Site, caller, root};
use super::workload::Workload;
use crate::dice::Dice;

/// When nothing has run for this long and nothing more will come, the jobs that are left will never start.
const GIVE_UP_AFTER: Span = Span::from_days(2);

/// Of passes at one moment, beyond one for each job.
const MAX_TURNS: usize = 10_000;

pub(super) enum Happening {
    Exit(RunKey),
    Boot(NodeId, Name),
    Failure(NodeId),
    Repair(NodeId),
}

#[derive(Default)]
pub(super) struct Queued {
    pub share: Name,
    pub submitted: Timestamp,
    pub runs_for: Span,
    /// While it runs, which has no end yet.
    pub running: Option<Execution>,
    /// As in [`Execution`].
    pub earlier: Span,
    pub saved: Span,
    /// When a node failed under it, until it starts again.
    pub lost_node: Option<Timestamp>,
    /// In a row, that a failure ended before their first checkpoint.
    pub fruitless_runs: u32,
}

pub(super) struct World {
    pub core: Core,
    /// In order of time, and then of being put here.
    agenda: BTreeMap<(Timestamp, u64), Happening>,
    serial: u64,
    pub jobs: BTreeMap<JobId, Queued>,
    pub checkpoint_interval: Option<Span>,
    failures: Option<Failures>,
    dice: BTreeMap<NodeId, Dice>,
    pub leaves: Option<Leaves>,
    /// For each launched node, its instance and when that was launched.
    pub instances: BTreeMap<NodeId, (Instance, Timestamp)>,
    pub load: Load,
    pub rented: BTreeMap<GroupId, Span>,
    pub last_progress: Timestamp,
    pub result: Replay,
}

/// `progress` is called once for each job, when it is done with.
pub fn replay(site: &Site, workload: &Workload, progress: &dyn Fn()) -> Result<Replay, String> {
    let mut arrivals: Vec<_> = workload.arrivals.iter().collect();
    arrivals.sort_by_key(|arrival| arrival.at);
    let Some(start) = arrivals.first().map(|first| first.at) else { return Ok(Replay::default()) };
    let mut world = World::new(site, workload, start)?;
    let mut arrivals = arrivals.into_iter().peekable();
    let mut turns = 0;
    while let Some(now) = world.next_moment(arrivals.peek().map(|arrival| arrival.at)) {
        turns = if now == world.core.now() { turns + 1 } else { 0 };
        if turns > MAX_TURNS + workload.len() {
            return Err(format!("the scheduler does not come to rest, {} into the replay", now - start));
        }
        world.core.set_time(now);
        while let Some(entry) = world.agenda.first_entry().filter(|entry| entry.key().0 <= now) {
            let happening = entry.remove();
            world.happen(happening);
            world.obey(progress);
        }
        while let Some(arrival) = arrivals.next_if(|arrival| arrival.at <= now) {
            let ask = site.adapt(&arrival.ask, &arrival.user.0, &world.core.state().site.accounts);
            let request = JobRequest { ask, ..JobRequest::default() };
            let share = request.ask.share.clone().unwrap_or_else(|| arrival.user.0.clone());
            let submission =
                Submission { key: 0, kind: JobKind::Batch, parts: vec![request], session: 0, history: BTreeMap::new() };
            match world.core.submit(&caller(&arrival.user), &submission) {
                Ok(accepted) => {
                    let job = Queued { share, submitted: now, runs_for: arrival.runs_for, ..Queued::default() };
                    world.enqueue(accepted.job, job);
                }
                Err(refusal) => {
                    let message = refusal.to_string();
                    *world.result.refusals.entry(message.split(": ").next().unwrap_or_default().into()).or_default() +=
                        1;
                    progress();
                }
            }
        }
        world.core.advance();
        world.obey(progress);
        drop(world.core.take_changes());
        if world.result.loads.last().is_none_or(|(_, last)| *last != world.load) {
            world.result.loads.push((now, world.load));
        }
    }
    Ok(world.finish(start))
}

impl World {
    fn new(site: &Site, workload: &Workload, now: Timestamp) -> Result<Self, String> {
        let (agenda, jobs, dice, instances, load, rented, result) = Default::default();
        let mut world = Self {
            core: site.start(now)?,
            agenda,
            serial: 0,
            jobs,
            checkpoint_interval: workload.checkpoint_interval.filter(|&every| every > Span::ZERO),
            failures: site.failures,
            dice,
            leaves: site.leaves(),
            instances,
            load,
            rented,
            last_progress: now,
            result,
        };
        let own = world.core.state().nodes().iter().filter(|node| !node.offer.elastic);
        for id in own.map(|node| node.id).collect::<Vec<_>>() {
            world.load.cpus += world.cpus_of(id);
            world.say_hello(id, "own");
        }
        for id in (0..world.core.state().nodes().len() as u32).map(NodeId) {
            world.plan_failure(id);
        }
        Ok(world)
    }

    pub fn cpus_of(&self, node: NodeId) -> u64 {
        self.core.state().node(node).offer.capacity.cpus.into()
    }

    fn next_moment(&self, next_arrival: Option<Timestamp>) -> Option<Timestamp> {
        let groups = self.core.state().groups();
        if next_arrival.is_none() && self.load.busy_cpus == 0 {
            // Launched nodes cost until they are given back.
            let kept: u32 =
                groups.iter().filter(|group| group.config().provider.is_some()).map(|group| group.config().min).sum();
            let openings = groups.iter().map(|group| group.window().0).filter(|_| !self.jobs.is_empty());
            let patience = GIVE_UP_AFTER + self.failures.map_or(Span::ZERO, |failures| failures.repair_time);
            let is_hopeless = self.core.now() > openings.fold(self.last_progress, Timestamp::max) + patience;
            if is_hopeless || (self.jobs.is_empty() && self.instances.len() <= kept as usize) {
                return None;
            }
        }
        let next_happening = self.agenda.first_key_value().map(|((at, _), _)| *at);
        [next_arrival, next_happening, self.core.next_due()]
            .into_iter()
            .flatten()
            .min()
            .map(|at| at.max(self.core.now()))
    }

    pub fn plan(&mut self, after: Span, happening: Happening) {
        self.serial += 1;
        self.agenda.insert((self.core.now() + after, self.serial), happening);
    }

    fn enqueue(&mut self, id: JobId, job: Queued) {
        self.jobs.insert(id, job);
        self.load.waiting_jobs += 1;
        self.last_progress = self.core.now();
    }

    fn say_hello(&mut self, id: NodeId, incarnation: &str) {
        let offer = &self.core.state().node(id).offer;
        let gpus = offer.gres.iter().filter(|gres| &*gres.name == GPU);
        let hardware = Hardware {
            arch: offer.arch.unwrap_or(Arch::NATIVE),
            cores: vec![Place::default(); offer.capacity.cpus as usize],
            gpus: gpus
                .flat_map(|gres| vec![Gpu { kind: gres.kind.clone(), numa: None }; gres.count as usize])
                .collect(),
            memory: offer.capacity.memory,
            tmp_disk: offer.tmp_disk,
        };
        self.core.on_hello(
            id,
            Hello {
                incarnation: incarnation.into(),
                hardware,
                address: None,
                peer_address: None,
                problem: None,
                runs: Vec::new(),
                receipts: Default::default(),
            },
        );
    }

    fn report(&mut self, node: NodeId, run: RunKey, phase: RunPhase, ended_steps: Vec<(StepId, StepResult)>) {
        self.core.on_report(node, &RunReport { ended_steps, ..RunReport::new(run, phase) });
    }

    fn happen(&mut self, happening: Happening) {
        match happening {
            Happening::Exit(run) => {
                let first = self.core.state().attempt(run).and_then(|job| job.life().alive()?.nodes().next());
                let exit = StepResult { at: self.core.now(), ..StepResult::default() };
                if let Some(node) = first {
                    self.report(node, run, RunPhase::Gone, vec![(StepId::BATCH, exit)]);
                }
            }
            Happening::Boot(node, instance) => {
                if self.instances.get(&node).is_some_and(|(current, _)| current.id == instance) {
                    self.say_hello(node, &instance);
                }
            }
            Happening::Failure(node) => self.break_node(node),
            Happening::Repair(node) => {
                self.update_node(node, NodeAction::Resume);
                self.plan_failure(node);
            }
        }
    }

    /// Carries out the core's effects, and those that follow from them.
    fn obey(&mut self, progress: &dyn Fn()) {
        let mut effects = self.core.take_effects();
        while !effects.is_empty() {
            for effect in effects {
                match effect {
                    Effect::Order(node, order) => self.carry_out(node, order),
                    Effect::Notice(Notice::JobStarted { job, .. }) => self.started(job),
                    Effect::Notice(Notice::JobRequeued { job, .. }) => self.requeued(job),
                    Effect::Notice(Notice::JobEnded(job)) => {
                        self.ended(job);
                        progress();
                    }
                    Effect::ControllerProlog(run) => self.core.on_prolog(run, Ok(())),
                    Effect::Notice(_) | Effect::Controlled(..) | Effect::ControllerEpilog(_) => {}
                    Effect::Disconnect(node) => self.core.on_disconnect(node),
                    Effect::Launch(call) => self.launch(&call),
                    Effect::Release(group, instances) => self.release(group, &instances),
                    Effect::List(listing) => {
                        let instances = self.instances_of(listing.group).cloned().collect();
                        self.core.on_listed(&listing, Ok(instances));
                    }
                }
            }
            effects = self.core.take_effects();
        }
    }

    fn carry_out(&mut self, node: NodeId, order: Order) {
        match order {
            Order::Prepare(run)
                if self.core.state().attempt(run).is_some_and(|job| matches!(job.life(), Life::Preparing(_))) =>
            {
                self.report(node, run, RunPhase::Prepared, Vec::new());
            }
            Order::Terminate { run, step: None, .. } => self.report(node, run, RunPhase::Gone, Vec::new()),
            _ => {}
        }
    }

    /// The controller knows at once that the node is dead. One that is not launched at the time is passed over.
    fn break_node(&mut self, id: NodeId) {
        let Some(failures) = self.failures else { return };
        if !self.core.state().node(id).is_off() {
            self.result.node_failures += 1;
            for occupant in &self.core.state().node(id).occupants {
                self.jobs.entry(occupant.job).and_modify(|job| job.lost_node = Some(self.core.now()));
            }
            self.update_node(id, NodeAction::Down);
        }
        self.plan(failures.repair_time, Happening::Repair(id));
    }

    fn plan_failure(&mut self, id: NodeId) {
        let Some(failures) = self.failures else { return };
        let dice = self.dice.entry(id).or_insert_with(|| failures.dice_of(self.core.state().node(id)));
        let after = failures.time_to_next(dice);
        self.plan(after, Happening::Failure(id));
    }

    fn update_node(&mut self, id: NodeId, action: NodeAction) {
        let nodes = self.core.state().node(id).name().to_string();
        let reason = (action == NodeAction::Down).then(|| "broken".into());
        let updated =
            self.core.update_nodes(&root(), &NodeUpdate { nodes, action: Some(action), reason, ..Default::default() });
        debug_assert_eq!(updated, Ok(()));
    }

    /// The job will not run, or not again.
    pub fn write_off(&mut self, job: &Queued) {
        *if job.lost_node.is_some() { &mut self.result.unfinished } else { &mut self.result.never_started } += 1;
    }

    fn finish(mut self, start: Timestamp) -> Replay {
        for (node, (_, since)) in std::mem::take(&mut self.instances) {
            self.charge(self.core.state().node(node).record.group, since);
        }
        let end = self.result.executions.last().map_or(start, |last| last.ended);
        for group in self.core.state().groups() {
            let own = group.nodes.iter().filter(|&&id| !self.core.state().node(id).offer.elastic).count() as u64;
            let time =
                Span((end - start).0.saturating_mul(own)) + self.rented.get(&group.id).copied().unwrap_or_default();
            self.result.node_time.push((group.record.name.clone(), time, group.config().provider.is_some()));
        }
        for job in std::mem::take(&mut self.jobs).values() {
            self.write_off(job);
        }
        self.result
    }
}
