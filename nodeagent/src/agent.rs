//! The agent's loop: feeds what happens to the node's state machine, and carries out what that decides.

mod concerns;
mod gpu_usage;

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use muster_agent_logic::{Action, Entry, Found, Input, Launch, Node, outcome};
use muster_conf::{Config, Smt};
use muster_model::{RunKey, Span, Timestamp};
use muster_proto::pb::order::Order;
use muster_proto::pb::report::Report;
use muster_proto::pb::supervisor_order::Order as SupervisorOrder;
use muster_proto::pb::{self, FaultKind, StepEnd};
use muster_proto::step::{fault, run_key};
use muster_spool::clock::monotonic;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::stat::{Mode, umask};
use sysinfo::System;
use tokio::sync::{Notify, mpsc};
use tokio::task::JoinHandle;
use tokio::time::Instant;
use tracing::{info, warn};

use crate::cgroups::Cgroups;
use crate::controllers::Controllers;
use crate::events::{Event, Events, StepKey};
use crate::gpus::{Inventory, Meter, Sampler};
use crate::hardware::{self, Detected, Offer};
use crate::health::{Checks, Concern, Problems};
use crate::job_files::JobFiles;
use crate::jobs::{self, Jobs, Unprepared};
use crate::leftovers::Marker;
use crate::link::{self, Link};
use crate::memory::{self, Budgets};
use crate::names::Names;
use crate::settings::Settings;
use crate::spool::{JOBS, Spool};
use crate::startup::{self, Startup};
use crate::supervisor_memory::SupervisorMemory;
use crate::supervisors::{News, Supervisors};
use crate::usage::Queries;
use crate::users::Users;
use crate::{Options, peers, proxy};

const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);
/// How long the files of runs that are over wait for another run, at most.
const SPARE_FILES_LIFE: Span = Span(500);

pub async fn serve(options: Options) -> Result<()> {
    umask(Mode::from_bits_truncate(0o022));
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most, most)?;
    let mut stop = std::pin::pin!(startup::stop_request(options.trial)?);
    let mut agent = tokio::select! {
        agent = async { Agent::start(Startup::load(options).await?).await } => agent?,
        () = &mut stop => return Ok(()),
    };
    agent.run_until(stop, |_| false).await?;
    if agent.jobs.startup.trial {
        agent.feed(Input::Shutdown);
        agent.run_until(tokio::time::sleep(SHUTDOWN_TIMEOUT), Node::is_idle).await?;
        agent.supervisors.dismiss().await;
    }
    Ok(())
}

struct Agent {
    node: Node,
    events: mpsc::UnboundedReceiver<Event>,
    controllers: Controllers,
    link: Link,
    spool: Spool,
    jobs: Jobs,
    supervisors: Supervisors,
    detected: Detected,
    /// Why the node has no cgroups, if it has none.
    without_cgroups: Option<String>,
    problems: Problems,
    inventory: Inventory,
    /// Offered or not. It then goes on looking at them.
    has_seen_cards: bool,
    /// For each run that has cards, until it is forgotten.
    meters: BTreeMap<RunKey, Meter>,
    sampler: Option<Sampler>,
    queries: Queries,
    budgets: Budgets,
    supervisor_memory: SupervisorMemory,
    /// Runs whose record is incomplete, and which therefore start nothing more.
    unrecorded: HashSet<RunKey>,
    spool_retry: Option<Timestamp>,
    spare_files_expire: Option<Timestamp>,
    checker: Option<(Checks, JoinHandle<()>)>,
    /// Under way while the node has cards or lacks some, and while the user directory is away.
    detector: Option<JoinHandle<()>>,
    directory_wait: Option<JoinHandle<()>>,
    /// Makes the checker and the detector look now.
    check_now: Arc<Notify>,
    /// Hello waits for the first health check, so that a sick node gets no job.
    hello_waits: bool,
    greeted: bool,
    /// The controller has sent the configuration at least once.
    is_configured: bool,
    peer_port: Option<u16>,
    started: i64,
}

impl Agent {
    async fn start(startup: Startup) -> Result<Self> {
        let (sender, events) = mpsc::unbounded_channel();
        let sender = Events(sender);
        let startup = Arc::new(startup);
        let spool = Spool::open(&startup.spool_dir)?;
        let controllers = Controllers::start(&startup, spool.kept("controllers"), sender.clone())?;
        proxy::serve(&startup.socket(), controllers.routes())?;
        let cgroups = if startup.trial { Err("this is a trial".into()) } else { Cgroups::take_over(&startup.node) };
        let without_cgroups = cgroups.clone().err();
        let cgroups = cgroups.ok();
        if let Some(why) = &without_cgroups {
            info!("using no cgroups ({why}): tasks are pinned, followed by a subreaper, and their memory is polled");
        }
        let marker = Marker::open(&startup.run_dir, &startup.node)
            .with_context(|| format!("cannot write to {}", startup.run_dir.display()))?;
        let mut supervisors = Supervisors::new(&spool.path, marker, sender.clone())?;
        supervisors.start_fork_server(cgroups.as_ref()).context("cannot start muster-step")?;
        let detected = Detected::look(cgroups.as_ref()).await?;

        // Supervisors first: one that is gone by now has written its outcome.
        let live = supervisors.adopt().await.context("cannot look for running steps")?;
        let settings = spool.kept("configure").and_then(|order| Settings::parse(&order, startup.trial).ok());
        let settings = settings.unwrap_or_else(|| Settings::new(Config::default(), "", startup.trial));
        let terms = spool.kept("lease").unwrap_or_default();
        let lease = live.iter().map(|(_, lease)| *lease).max().filter(|&lease| lease > monotonic());
        let offer = Offer::new(&startup.node, &detected, &settings.declared, without_cgroups.as_deref());
        let files = JobFiles::new(spool.path.join(JOBS), startup.node.clone());
        let users = Users::new(spool.kept::<pb::IdSet>("users").unwrap_or_default().ids);
        let mut agent = Self {
            node: Node::new(monotonic(), settings.node_timeout, terms, lease),
            events,
            link: Link::dial(controllers.clone()),
            controllers,
            inventory: Inventory(spool.kept("cards").unwrap_or_default()),
            has_seen_cards: false,
            meters: BTreeMap::new(),
            sampler: None,
            spool,
            jobs: Jobs { startup, settings, offer, cgroups, files, users, names: Names::default(), events: sender },
            supervisors,
            detected,
            without_cgroups,
            problems: Problems::default(),
            queries: Queries::default(),
            budgets: Budgets::default(),
            supervisor_memory: SupervisorMemory::default(),
            unrecorded: HashSet::new(),
            spool_retry: None,
            spare_files_expire: None,
            checker: None,
            detector: None,
            directory_wait: None,
            check_now: Arc::default(),
            hello_waits: false,
            greeted: false,
            is_configured: false,
            peer_port: None,
            started: Timestamp::from(SystemTime::now()).secs(),
        };
        // A failure here is found again, and is final, when the controller sends the configuration.
        let _ = agent.listen_for_peers();
        agent.recover(live.into_iter().map(|(step, _)| step).collect());
        Ok(agent)
    }

    fn recover(&mut self, live: Vec<StepKey>) {
        let mut runs = self.spool.runs();
        let mut actions = Vec::new();
        for (run, step) in live {
            match runs.iter_mut().find(|found| found.run == run) {
                Some(found) => found.live_steps.push(step),
                None => runs.push(Found { run, live_steps: vec![step], ..Found::default() }),
            }
        }
        if !runs.is_empty() {
            info!("found {} jobs in the spool", runs.len());
        }
        for found in runs {
            self.take_up_meter(found.run);
            self.node.recover(monotonic(), found, &mut actions);
        }
        for (run, job) in self.node.jobs() {
            self.jobs.files.inherit(run, job);
        }
        for (run, job) in self.node.jobs().map(|(run, job)| (run, job.clone())).collect::<Vec<_>>() {
            self.start_meter(run, &job);
        }
        self.jobs.sweep(&self.node.jobs().map(|(run, _)| run).collect());
        self.jobs.files.sweep_meters(|run| self.meters.contains_key(&run));
        self.carry_out(actions);
    }

    async fn run_until(&mut self, stop: impl Future<Output = ()>, done: fn(&Node) -> bool) -> Result<()> {
        let mut stop = std::pin::pin!(stop);
        let mut alarm = std::pin::pin!(tokio::time::sleep(Duration::ZERO));
        let mut alarm_at = Timestamp(0);
        while !done(&self.node) {
            // An alarm that is early costs little, and one that is moved for every job costs more.
            let wake = [self.node.next_wake(), self.supervisors.next_wake(), self.spool_retry, self.spare_files_expire]
                .into_iter()
                .flatten()
                .min();
            if let Some(wake) = wake.filter(|&wake| wake < alarm_at) {
                alarm_at = wake;
                alarm.as_mut().reset(Instant::now() + (wake - monotonic()).min(Span::from_days(1)).into());
            }
            tokio::select! {
                () = &mut stop => break,
                Some(event) = self.events.recv() => self.on_event(event),
                Some(news) = self.link.next() => match news {
                    link::News::Order(order) => self.receive(order).await?,
                    link::News::Broken => self.disconnect(),
                },
                () = &mut alarm, if alarm_at < Timestamp::NEVER => {
                    alarm_at = Timestamp::NEVER;
                    self.tick();
                }
            }
            for report in self.node.reports(monotonic()) {
                let report = self.with_gpu_usage(report);
                self.link.send(Report::Run(report));
            }
            for reply in self.queries.complete() {
                self.link.send(Report::Usage(reply));
            }
        }
        self.remove_spare_files();
        Ok(())
    }

    fn tick(&mut self) {
        let now = monotonic();
        self.supervisors.tick(now, self.jobs.cgroups.as_ref());
        if self.spare_files_expire.take_if(|expiry| *expiry <= now).is_some() {
            self.remove_spare_files();
        }
        if self.spool_retry.take_if(|retry| *retry <= now).is_some() {
            match self.spool.check_room() {
                Ok(()) => self.concern(Concern::Spool, None),
                Err(error) => drop(self.spool_failed(&error)),
            }
        }
        self.feed(Input::Tick);
    }

    fn note_spare_file(&mut self) {
        self.spare_files_expire.get_or_insert_with(|| monotonic() + SPARE_FILES_LIFE);
    }

    fn remove_spare_files(&mut self) {
        self.spool.records.remove_spare();
        self.jobs.files.scripts.remove_spare();
    }

    fn disconnect(&mut self) {
        self.hello_waits = false;
        self.greeted = false;
        self.feed(Input::Disconnected);
    }

    fn redial(&mut self) {
        self.link = Link::dial(self.controllers.clone());
        self.disconnect();
    }

    async fn receive(&mut self, order: Order) -> Result<()> {
        match order {
            Order::Configure(order) => return self.configure(order).await,
            Order::Usage(query) => {
                let steps: Vec<StepKey> =
                    self.supervisors.steps().filter(|(run, _)| *run == run_key(query.run)).collect();
                for &step in &steps {
                    self.supervisors.tell(step, SupervisorOrder::Measure(pb::Empty {}));
                }
                self.queries.open(query.query, steps);
            }
            Order::CheckHealth(_) => {
                // Whoever resumes the node accepts the cards that it has.
                self.forget_cards();
                self.check_now.notify_waiters();
                self.stop_awaiting_directory();
            }
            Order::Acknowledge(steps) => {
                self.forget_step_meters(&steps);
                self.feed(Input::Order(Order::Acknowledge(steps)));
            }
            order => self.feed(Input::Order(order)),
        }
        Ok(())
    }

    async fn configure(&mut self, order: pb::Configure) -> Result<()> {
        let startup = self.jobs.startup.clone();
        match Settings::parse(&order, startup.trial) {
            Ok(settings) => {
                self.jobs.settings = settings;
                self.concern(Concern::Configuration, None);
                let _ = self.spool.keep("configure", &order).map_err(|error| self.spool_failed(&error));
            }
            Err(error) => self
                .concern(Concern::Configuration, Some(format!("{error}; is this musterd older than the controller?"))),
        }
        let settings = self.jobs.settings.clone();
        if settings.declared.group.smt == Smt::Off && self.detected.has_siblings() {
            if self.node.is_idle() {
                hardware::switch_smt_off();
                self.detected = Detected::look(self.jobs.cgroups.as_ref()).await?;
            } else {
                warn!("SMT stays on, with its siblings idle, until the agent is restarted on a node with no jobs");
            }
        }
        let changed = self.renew_offer();
        self.review_sampler();
        if let Some(warning) = self.jobs.offer.warning.as_ref().filter(|_| changed || !self.is_configured) {
            warn!("{warning}");
        }
        self.is_configured = true;
        let moved = self.listen_for_peers()?;
        if self.checker.as_ref().map(|(checks, _)| checks) != Some(&settings.checks) {
            if let Some((_, task)) = self.checker.take() {
                task.abort();
            }
            if settings.checks.is_empty() {
                self.concern(Concern::Checks, None);
            } else {
                let events = self.jobs.events.clone();
                let task =
                    tokio::spawn(settings.checks.clone().repeat(startup.node.clone(), events, self.check_now.clone()));
                self.checker = Some((settings.checks, task));
                self.hello_waits = self.node.is_idle() && !self.greeted;
            }
        }
        if self.greeted && (changed || moved) {
            self.redial();
        } else if !self.hello_waits {
            self.feed(Input::Configured { node_timeout: settings.node_timeout });
        }
        Ok(())
    }

    /// Returns whether the port has changed. Any free one will do, but the last is tried first: while the controller is
    /// away, nobody can tell the peers of another.
    fn listen_for_peers(&mut self) -> Result<bool> {
        let fixed = self.jobs.settings.peer_port;
        if self.peer_port.is_some_and(|port| fixed == 0 || port == fixed) {
            return Ok(false);
        }
        let serve = |port| peers::serve(&self.jobs.startup, port, self.jobs.events.clone());
        let last = self.spool.kept::<u32>("port").and_then(|port| u16::try_from(port).ok());
        let port = match last.filter(|_| fixed == 0).map(serve) {
            Some(Ok(port)) => port,
            _ => serve(fixed).with_context(|| format!("cannot listen at peer_port {fixed}"))?,
        };
        self.peer_port = Some(port);
        let _ = self.spool.keep("port", &u32::from(port)).map_err(|error| self.spool_failed(&error));
        Ok(true)
    }

    fn on_event(&mut self, event: Event) {
        match event {
            Event::Input(input) => {
                if let Input::Prepared(_, Ok(user)) = &input
                    && self.jobs.users.remember(user)
                {
                    let known = pb::IdSet { ids: self.jobs.users.known.clone() };
                    let _ = self.spool.keep("users", &known).map_err(|error| self.spool_failed(&error));
                }
                self.feed(input);
            }
            Event::Supervisor(id, notice) => {
                if let Some(news) = self.supervisors.hear(id, notice, monotonic()) {
                    self.on_supervisor_news(news);
                }
            }
            Event::Checked(problem) => {
                self.concern(Concern::Checks, problem);
                if std::mem::take(&mut self.hello_waits) {
                    self.feed(Input::Configured { node_timeout: self.jobs.settings.node_timeout });
                }
            }
            Event::Detected(detected) => {
                self.detector = None;
                self.detected.take_gpus(detected);
                if self.renew_offer() && self.greeted {
                    self.redial();
                }
            }
            Event::GpusRead(readings) => self.on_readings(&readings),
            Event::DirectoryAway(lookup, problem) => self.await_directory(lookup, problem),
            Event::DirectoryAwaited(missed) => {
                if let Some(uid) = missed {
                    self.jobs.users.give_up_on(uid);
                }
                self.stop_awaiting_directory();
            }
            Event::Controllers(known) => {
                let _ = self.spool.keep("controllers", &known).map_err(|error| self.spool_failed(&error));
            }
            Event::SpoolFailed(error) => _ = self.spool_failed(&error),
            Event::Unkillable(step, stuck) => self.unkillable(step, stuck),
            Event::PeerProbes(peer, noted) => {
                self.node.answer_probe(monotonic(), peer);
                let _ = noted.send(());
            }
        }
    }

    fn on_supervisor_news(&mut self, news: News) {
        let (run, ended) = match news {
            News::Measured(step, mut usage) => {
                self.add_gpu_usage(step, &mut usage);
                return self.queries.answer(step, Some(&usage));
            }
            News::Stuck(step) => return self.unkillable(step, true),
            News::Resident(step, bytes) => {
                let limit = jobs::enforced(self.node.job(step.0).map_or(0, |job| job.memory));
                let orders = self.budgets.sampled(step, bytes, limit, self.jobs.settings.sample_interval, monotonic());
                return self.enforce(orders);
            }
            News::Weight(step, bytes) => {
                let orders = self.budgets.weighed(step, bytes, monotonic());
                return self.enforce(orders);
            }
            News::Footprint(step, footprint) => {
                let orders = self.supervisor_memory.reported(step, footprint, self.jobs.settings.max_supervisor_memory);
                return self.enforce(orders);
            }
            News::Died((run, step), cause) => {
                self.spool.records.distrust(run);
                (run, self.fail_step((run, step), cause))
            }
            News::Ended(run, ended) => {
                if !ended.spool_error.is_empty() {
                    self.spool.records.distrust(run);
                    self.spool_failed(&ended.spool_error);
                }
                (run, ended.outcome.unwrap_or_default())
            }
        };
        let step = (run, muster_model::StepId(ended.result.as_ref().map_or(0, |result| result.step)));
        self.queries.answer(step, None);
        self.unkillable(step, false);
        self.supervisor_memory.ended(step);
        let orders = self.budgets.ended(step, monotonic());
        self.enforce(orders);
        self.feed(Input::StepEnded(run, ended));
    }

    fn enforce(&self, orders: memory::Orders) {
        for (step, order) in orders {
            self.supervisors.tell(step, order);
        }
    }

    fn fail_step(&mut self, (run, step): StepKey, cause: pb::Fault) -> pb::StepOutcome {
        warn!("step {}.{step}: {}", run.job, cause.message);
        let lost = outcome(step, StepEnd::Lost, Some(cause), monotonic());
        self.record(run, Entry::StepEnded(lost.clone().into()));
        lost
    }

    fn feed(&mut self, input: Input) {
        let mut actions = Vec::new();
        self.node.handle(monotonic(), input, &mut actions);
        self.carry_out(actions);
    }

    fn carry_out(&mut self, actions: Vec<Action>) {
        let mut actions = VecDeque::from(actions);
        while let Some(action) = actions.pop_front() {
            if let Some(input) = self.act(action) {
                let mut more = Vec::new();
                self.node.handle(monotonic(), input, &mut more);
                actions.extend(more);
            }
        }
        // Orders to supervisors and reports leave on other tasks, which run only after this.
        self.write_records();
    }

    /// Returns the action's answer, if that is known at once.
    fn act(&mut self, action: Action) -> Option<Input> {
        match action {
            Action::Hello(runs) => self.say_hello(runs),
            Action::Heartbeat => {
                let beat = pb::Heartbeat { load: System::load_average().one as f32, free_memory: hardware::memory().1 };
                self.link.send(Report::Heartbeat(beat));
            }
            Action::Redial => {
                warn!("the controller has stopped answering");
                self.redial();
            }
            Action::Probe { peers, within } => {
                let probe = peers::probe(self.jobs.startup.clone(), peers, within.into());
                self.jobs.events.when_done(async { Input::Probed(probe.await) });
            }
            Action::Declare(lease) => match self.spool.keep("lease", &lease) {
                Ok(()) => self.link.send(Report::Lease(lease)),
                Err(error) => drop(self.spool_failed(&error)),
            },
            Action::Testify(testimony) => self.link.send(Report::Testimony(testimony)),
            Action::Lease(until) => {
                for step in self.supervisors.steps() {
                    self.supervisors.tell(step, SupervisorOrder::Lease(until.0));
                }
            }
            Action::Record(run, entry) => self.record(run, entry),
            Action::Prepare(run, job) => {
                return self.prepare(run, &job).transpose().map(|result| Input::Prepared(run, result));
            }
            Action::Launch(launch) => {
                let step = (launch.run, launch.step_id());
                return self.launch(launch).err().map(|cause| Input::StepEnded(step.0, self.fail_step(step, cause)));
            }
            Action::Tell(run, step, supervisor_order) => self.supervisors.tell((run, step), supervisor_order),
            Action::Clear(run, job) => {
                let is_gone = self.jobs.clear(run, &job, self.node.exit_of(run));
                self.note_spare_file();
                if !job.gpus.is_empty() {
                    self.check_gpu_numbers();
                    self.keep_meter(run);
                    self.review_sampler();
                }
                return is_gone.then_some(Input::Cleared(run, None));
            }
            Action::Forget(run) => {
                self.write_records();
                self.spool.records.forget(run);
                self.note_spare_file();
                self.supervisors.release(run);
                self.unrecorded.remove(&run);
                if self.meters.remove(&run).is_some() {
                    self.jobs.files.remove_meter(run);
                }
            }
        }
        None
    }

    fn say_hello(&mut self, runs: Vec<pb::RunReport>) {
        let runs = runs.into_iter().map(|report| self.with_gpu_usage(report)).collect();
        let hardware = self.jobs.offer.hardware.clone();
        info!(
            "offering {} cores, {} MiB and {} GPUs as {}",
            hardware.cores.len(),
            hardware.memory,
            hardware.gpus.len(),
            self.jobs.startup.node
        );
        self.greeted = true;
        self.link.send(Report::Hello(Box::new(pb::Hello {
            incarnation: self.spool.incarnation.clone(),
            hardware: Some(hardware),
            runs,
            health: Some(pb::Health { problem: self.problems.reason() }),
            version: env!("CARGO_PKG_VERSION").into(),
            os: System::kernel_long_version(),
            peer_port: self.peer_port.unwrap_or(0).into(),
            boot_time: System::boot_time().cast_signed(),
            agent_start_time: self.started,
            time_millis: Timestamp::from(SystemTime::now()).0,
            host_name: System::host_name().unwrap_or_default(),
            own_address: self.link.own_address.map(|address| address.to_string()).unwrap_or_default(),
        })));
    }

    fn prepare(&mut self, run: RunKey, job: &pb::Prepare) -> Result<Option<pb::Identity>, pb::Fault> {
        // A script that starts at once needs no record before its launch.
        if job.batch.is_none() || job.start.is_none() {
            self.require_record(run)?;
        }
        let prepared = self.jobs.prepare(run, job);
        self.start_meter(run, job);
        prepared.map_err(|failure| match failure {
            Unprepared::Spool(error) => self.spool_failed(&error),
            Unprepared::Fault(fault) => fault,
        })
    }

    fn launch(&mut self, launch: Launch) -> Result<(), pb::Fault> {
        self.require_record(launch.run)?;
        if let Some(meter) = self.meters.get_mut(&launch.run) {
            meter.add_step(launch.step_id(), launch.step.as_ref().map_or(&launch.job.gpus, |step| &step.gpus));
        }
        let order = self.jobs.supervise(launch, self.node.lease())?;
        let started = self.supervisors.start(order, monotonic(), self.jobs.cgroups.as_ref());
        started.map_err(|error| fault(FaultKind::Node, format!("cannot start a supervisor: {error}")))
    }

    fn record(&mut self, run: RunKey, entry: Entry) {
        if let Entry::Ending(pb::RunEnd { fault: Some(fault), .. })
        | Entry::Gone(pb::RunEnd { epilog_fault: Some(fault), .. }) = &entry
            && !fault.message.is_empty()
        {
            warn!("job {}: {}", run.job, fault.message);
        }
        self.spool.records.add(run, entry);
    }

    fn write_records(&mut self) {
        for failure in self.spool.records.write() {
            self.spool_failed(&failure.error);
            if failure.permits_a_start {
                self.unrecorded.insert(failure.run);
            }
        }
    }

    fn require_record(&mut self, run: RunKey) -> Result<(), pb::Fault> {
        self.write_records();
        if self.unrecorded.contains(&run) { Err(fault(FaultKind::Unwell, self.problems.reason())) } else { Ok(()) }
    }
}
