//! The loop that stands in for users, nodes and providers.

use std::collections::BTreeMap;

use muster_conf::Provider;
use muster_core::domain::{
    GPU, Gpu, GroupId, Hardware, Instance, JobKind, JobRequest, Life, Name, NodeId, Place, StepResult,
};
use muster_core::verbs::{Hello, LaunchError, RunPhase, RunReport, Submission};
use muster_core::{Core, Effect, LaunchCall, Notice, Order};
use muster_model::{Arch, JobId, RunKey, Span, StepId, Timestamp};

use super::site::{Site, caller};
use super::workload::Workload;

/// For a provider that does not say.
const BOOT_TIME: Span = Span::from_mins(2);
/// When nothing has run for this long and nothing more will come, the jobs that are left will never start.
const GIVE_UP_AFTER: Span = Span::from_days(2);

/// Of passes at one moment, beyond one for each job.
const MAX_TURNS: usize = 10_000;

/// A job's last run.
#[derive(Debug, Clone, PartialEq)]
pub struct Execution {
    pub share: Name,
    pub submitted: Timestamp,
    pub started: Timestamp,
    pub ended: Timestamp,
    pub cpus: u64,
    /// With shards as fractions.
    pub gpus: f64,
    /// The cores that fair share counted it as.
    pub charge: f64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Load {
    /// Of the nodes that are on or booting.
    pub cpus: u64,
    pub busy_cpus: u64,
    pub waiting_jobs: u64,
}

/// What came of a workload.
#[derive(Debug, Default)]
pub struct Replay {
    /// In order of ending.
    pub executions: Vec<Execution>,
    /// For each reason, how many jobs were refused at submission.
    pub refusals: BTreeMap<String, u64>,
    pub never_started: u64,
    /// Each change of the load, in order.
    pub loads: Vec<(Timestamp, Load)>,
    /// For each group, the time for which its nodes were on, and whether it has a provider.
    pub node_time: Vec<(Name, Span, bool)>,
}

enum Happening {
    Exit(RunKey),
    Boot(NodeId, Name),
}

struct Queued {
    share: Name,
    submitted: Timestamp,
    runs_for: Span,
    /// While it runs, which has no end yet.
    running: Option<Execution>,
}

struct World {
    core: Core,
    /// In order of time, and then of being put here.
    agenda: BTreeMap<(Timestamp, u64), Happening>,
    serial: u64,
    jobs: BTreeMap<JobId, Queued>,
    /// For each launched node, its instance and when that was launched.
    instances: BTreeMap<NodeId, (Instance, Timestamp)>,
    load: Load,
    rented: BTreeMap<GroupId, Span>,
    last_progress: Timestamp,
    result: Replay,
}

/// `progress` is called once for each job, when it is done with.
pub fn replay(site: &Site, workload: &Workload, progress: &dyn Fn()) -> Result<Replay, String> {
    let mut arrivals: Vec<_> = workload.arrivals.iter().collect();
    arrivals.sort_by_key(|arrival| arrival.at);
    let Some(start) = arrivals.first().map(|first| first.at) else { return Ok(Replay::default()) };
    let mut world = World::new(site.start(start)?);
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
            let request = JobRequest { ask: site.adapt(&arrival.ask), ..JobRequest::default() };
            let share = request.ask.share.clone().unwrap_or_else(|| arrival.user.0.clone());
            let submission =
                Submission { key: 0, kind: JobKind::Batch, parts: vec![request], session: 0, history: BTreeMap::new() };
            match world.core.submit(&caller(&arrival.user), &submission) {
                Ok(accepted) => world
                    .enqueue(accepted.job, Queued { share, submitted: now, runs_for: arrival.runs_for, running: None }),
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
    fn new(core: Core) -> Self {
        let (agenda, jobs, instances, load, rented, result) = Default::default();
        let mut world =
            Self { last_progress: core.now(), core, agenda, serial: 0, jobs, instances, load, rented, result };
        let own = world.core.state().nodes().iter().filter(|node| !node.offer.elastic);
        for id in own.map(|node| node.id).collect::<Vec<_>>() {
            world.load.cpus += world.cpus_of(id);
            world.say_hello(id, "own");
        }
        world
    }

    fn cpus_of(&self, node: NodeId) -> u64 {
        self.core.state().node(node).offer.capacity.cpus.into()
    }

    fn next_moment(&self, next_arrival: Option<Timestamp>) -> Option<Timestamp> {
        let groups = self.core.state().groups();
        if next_arrival.is_none() && self.load.busy_cpus == 0 {
            // Launched nodes cost until they are given back.
            let kept: u32 =
                groups.iter().filter(|group| group.config().provider.is_some()).map(|group| group.config().min).sum();
            let openings = groups.iter().map(|group| group.window().0).filter(|_| !self.jobs.is_empty());
            let is_hopeless = self.core.now() > openings.fold(self.last_progress, Timestamp::max) + GIVE_UP_AFTER;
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

    fn plan(&mut self, after: Span, happening: Happening) {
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
                    Effect::Notice(Notice::JobRequeued { job, .. }) => drop(self.stopped(job)),
                    Effect::Notice(Notice::JobEnded(job)) => {
                        self.ended(job);
                        progress();
                    }
                    Effect::Notice(_) | Effect::Controlled(..) => {}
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

    fn started(&mut self, id: JobId) {
        let now = self.core.now();
        let run = self.core.state().job(id).and_then(|job| Some((job.run_key(), job.life().run()?)));
        let (Some((key, run)), Some(job)) = (run, self.jobs.get_mut(&id)) else { return };
        let cpus = run.cpus();
        job.running = Some(Execution {
            share: job.share.clone(),
            submitted: job.submitted,
            started: now,
            ended: now,
            cpus,
            gpus: run.allocations.iter().fold(0.0, |sum, allocation| sum + allocation.gpus_held()),
            charge: run.charge().millicores as f64 / 1000.0,
        });
        let runs_for = job.runs_for;
        self.load.busy_cpus += cpus;
        self.load.waiting_jobs -= 1;
        self.plan(runs_for, Happening::Exit(key));
    }

    /// The job is waiting again. Returns the run that it had, if any.
    fn stopped(&mut self, id: JobId) -> Option<Execution> {
        let run = self.jobs.get_mut(&id)?.running.take()?;
        self.load.busy_cpus -= run.cpus;
        self.load.waiting_jobs += 1;
        self.last_progress = self.core.now();
        Some(Execution { ended: self.core.now(), ..run })
    }

    fn ended(&mut self, id: JobId) {
        let run = self.stopped(id);
        if self.jobs.remove(&id).is_none() {
            return;
        }
        self.load.waiting_jobs -= 1;
        match run {
            Some(run) => self.result.executions.push(run),
            None => self.result.never_started += 1,
        }
    }

    fn instances_of(&self, group: GroupId) -> impl Iterator<Item = &Instance> {
        let is_its = move |node: NodeId| self.core.state().node(node).record.group == group;
        self.instances.iter().filter(move |(node, _)| is_its(**node)).map(|(_, (instance, _))| instance)
    }

    /// Only a `local` provider's capacity is known; any other is taken to give what it is asked for.
    fn launch(&mut self, call: &LaunchCall) {
        let (capacity, boot_time) = match self.core.state().group(call.group).config().provider {
            Some(Provider::Local { capacity, boot_time, .. }) => (capacity, boot_time.unwrap_or_default()),
            _ => (None, BOOT_TIME),
        };
        let room = capacity
            .map_or(usize::MAX, |capacity| (capacity as usize).saturating_sub(self.instances_of(call.group).count()));
        if room < call.min as usize {
            return self
                .core
                .on_launched(call, Err(LaunchError::Shortfall(format!("there is capacity for {room} more"))));
        }
        let mut given = Vec::new();
        for &node in call.nodes.iter().take(room) {
            let name = self.core.state().node(node).name().clone();
            let instance = Instance { id: format!("{name}-{}", call.token).into(), node: name, interrupted: false };
            self.plan(boot_time, Happening::Boot(node, instance.id.clone()));
            self.instances.insert(node, (instance.clone(), self.core.now()));
            self.load.cpus += self.cpus_of(node);
            given.push(instance);
        }
        self.core.on_launched(call, Ok(given));
    }

    fn release(&mut self, group: GroupId, instances: &[Instance]) {
        for instance in instances {
            let Some(node) = self.core.state().node_named(&instance.node).map(|node| node.id) else { continue };
            if let Some((_, since)) = self.instances.remove(&node) {
                self.load.cpus -= self.cpus_of(node);
                self.charge(group, since);
            }
        }
        self.core.on_released(group, instances, Ok(()));
    }

    fn charge(&mut self, group: GroupId, since: Timestamp) {
        let rented = self.rented.entry(group).or_default();
        *rented = *rented + (self.core.now() - since);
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
        Replay { never_started: self.result.never_started + self.jobs.len() as u64, ..self.result }
    }
}
