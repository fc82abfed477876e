//! A cluster on a virtual clock, whose agents obey at once and whose provider grants what it is told to.

use std::collections::BTreeMap;
use std::sync::Arc;

use muster_core::domain::*;
use muster_core::verbs::*;
use muster_core::{Controlled, Core, Effect, Notice, Order, Refusal};
use muster_model::signal::SIGTERM;
use muster_model::{Arch, Gid, JobId, Memory, RunKey, Span, StepId, TimeLimit, Timestamp, Uid};

pub const START: Timestamp = Timestamp::from_secs(1_800_000_000);

const ALWAYS_CHECKED_JOBS: usize = 100;

pub const AUTHORITY: Authority = Authority(1);

pub const FOUR_NODES: &str = r#"
    groups.small = { nodes = "n[1-2]", cpus = 4, memory = "8G", features = ["small"] }
    groups.big = { nodes = "n[3-4]", cpus = 4, memory = "8G", gres = [{ name = "gpu", count = 2 }] }
    partitions.batch = { groups = ["small", "big"], default = true }
    licenses.matlab = { count = 2 }
"#;

pub struct Bench {
    pub core: Core,
    pub notices: Vec<Notice>,
    pub lines: Vec<String>,
    pub signals: Vec<(JobId, i32, SignalTarget)>,
    /// While this is set, nodes put off clearing jobs away.
    pub lingering: Option<Vec<(NodeId, RunKey)>>,
    /// How many more instances the provider has to give.
    pub capacity: usize,
    pub instances: Vec<Instance>,
    /// The provider says that each instance is in a rack of its own.
    pub has_racks: bool,
    /// Of the nodes that boot from now on.
    pub peer_address: Option<std::net::SocketAddr>,
    /// Every job as it last was, those that have left memory included.
    pub stored: BTreeMap<JobId, Job>,
    pub events_checked: usize,
    /// Of the last command that took several turns.
    pub controlled: Option<Controlled>,
    /// The most events that the core has made at one call.
    pub longest_turn: usize,
    /// The controller's prologs, which a test answers itself, and its epilogs.
    pub prologs: Vec<RunKey>,
    pub epilogs: Vec<Job>,
    /// The nodes that have been ordered to reboot.
    pub reboots: Vec<NodeId>,
}

pub fn user(uid: u32) -> Caller {
    Caller {
        user: Owner { uid: Uid(uid), gid: Gid(uid), name: format!("user{uid}").into() },
        groups: Vec::new(),
        launched_node: None,
    }
}

pub fn config(text: &str) -> Arc<muster_conf::Config> {
    Arc::new(toml::from_str(&format!("node_timeout = \"36500d\"\ntrust_declared = true\n{text}")).unwrap())
}

pub fn minutes(count: u64) -> Option<TimeLimit> {
    Some(TimeLimit::Finite(Span::from_mins(count)))
}

/// Whole nodes for so many minutes.
pub fn nodes(count: u32, limit: u64) -> Ask {
    Ask { min_nodes: Some(count), exclusive: Some(Exclusive::Node), time_limit: minutes(limit), ..Ask::default() }
}

pub fn asking(ask: Ask) -> JobRequest {
    JobRequest { ask, ..JobRequest::default() }
}

pub fn whole(id: JobId) -> Selector {
    Selector { id, ..Selector::default() }
}

pub fn naming(selector: Selector) -> JobFilter {
    JobFilter { jobs: vec![selector], ..JobFilter::default() }
}

pub fn tasks(array: JobId, indices: &str) -> Selector {
    Selector { indices: Some(indices.parse().unwrap()), ..whole(array) }
}

impl Bench {
    pub fn new(text: &str) -> Self {
        let mut core = Core::recover(config(text), [], Uid::ROOT, START);
        core.keep_events();
        let mut bench = Self {
            core,
            notices: Vec::new(),
            lines: Vec::new(),
            signals: Vec::new(),
            lingering: None,
            capacity: usize::MAX,
            instances: Vec::new(),
            has_racks: false,
            peer_address: None,
            stored: BTreeMap::new(),
            events_checked: 0,
            controlled: None,
            longest_turn: 0,
            prologs: Vec::new(),
            epilogs: Vec::new(),
            reboots: Vec::new(),
        };
        let fixed: Vec<NodeId> =
            bench.core.state().nodes().iter().filter(|node| !node.offer.elastic).map(|node| node.id).collect();
        for node in fixed {
            bench.boot(node);
        }
        bench.settle();
        bench
    }

    pub fn reload(&mut self, text: &str) {
        self.core.configure(config(text));
        self.settle();
    }

    pub fn edit_accounts(&mut self, edits: Vec<AccountEdit>) {
        self.core.edit_accounts(&user(0), edits).unwrap();
        self.settle();
    }

    /// With nothing of what it had before.
    pub fn boot(&mut self, node: NodeId) {
        let arch = self.core.state().node(node).offer.arch.unwrap_or(Arch::NATIVE);
        let hardware = Hardware {
            arch,
            cores: vec![Place::default(); 4],
            gpus: Vec::new(),
            memory: Memory(8192),
            tmp_disk: Memory(0),
        };
        let incarnation = format!("{}", self.core.events().len());
        self.core.on_hello(
            node,
            Hello {
                incarnation,
                hardware,
                address: None,
                peer_address: self.peer_address,
                problem: None,
                runs: Vec::new(),
                receipts: Default::default(),
            },
        );
    }

    /// As a host with a new key does, by a token that is kept private.
    pub fn enrol(&mut self, name: &str) -> Result<Certificate, Refusal> {
        let token = JoinToken { id: "private".into(), expires: Timestamp::NEVER, is_exposed: false };
        let keys = OfferedKeys { new: HostKey(format!("key {}", self.core.events().len()).into()), held: None };
        self.core.enrol_host(name, &token, &keys, AUTHORITY)
    }

    fn take_turn<T>(&mut self, turn: impl FnOnce(&mut Core) -> T) -> T {
        let before = self.core.events().len();
        let result = turn(&mut self.core);
        self.longest_turn = self.longest_turn.max(self.core.events().len() - before);
        result
    }

    pub fn settle(&mut self) {
        loop {
            self.take_turn(Core::advance);
            self.check();
            for id in self.core.take_changes().jobs {
                self.stored.extend(self.core.state().job(id).map(|job| (id, job.clone())));
            }
            let effects = self.core.take_effects();
            if effects.is_empty() && self.core.next_due().is_none_or(|due| due > self.core.now()) {
                return;
            }
            for effect in effects {
                self.carry_out(effect);
            }
        }
    }

    /// A large state is checked only after as many events as it has jobs, or a test of it would take quadratic time.
    fn check(&mut self) {
        let events = self.core.events().len();
        let unchecked = events.abs_diff(self.events_checked);
        if unchecked > 0 && self.core.state().jobs().nth(ALWAYS_CHECKED_JOBS + unchecked).is_none() {
            self.core.state().check().unwrap();
            self.events_checked = events;
        }
    }

    pub fn carry_out(&mut self, effect: Effect) {
        match effect {
            Effect::Order(node, Order::Prepare(run)) => self.report(node, run, RunPhase::Prepared, Vec::new()),
            Effect::Order(node, Order::Terminate { run, step: None, .. }) => match &mut self.lingering {
                Some(runs) => runs.push((node, run)),
                None => self.report(node, run, RunPhase::Gone, Vec::new()),
            },
            Effect::Order(_, Order::Signal { run, signal, target, .. }) => self.signals.push((run.job, signal, target)),
            Effect::Order(_, Order::Interrupt(run)) => self.signals.push((run.job, SIGTERM, SignalTarget::Steps)),
            Effect::Order(_, Order::Notify(_, line)) => self.lines.push(line),
            Effect::Launch(call) => {
                let granted = &call.nodes
                    [..if self.capacity < call.min as usize { 0 } else { self.capacity.min(call.nodes.len()) }];
                let name = |&node| self.core.state().node(node).name().clone();
                let instances: Vec<Instance> = granted
                    .iter()
                    .map(name)
                    .map(|node| Instance {
                        id: node.clone(),
                        switch: self.has_racks.then(|| node.clone()),
                        node,
                        interrupted: false,
                    })
                    .collect();
                self.capacity -= granted.len();
                self.instances.extend(instances.clone());
                self.core.on_launched(&call, Ok(instances));
                for &node in granted.iter() {
                    self.boot(node);
                }
            }
            Effect::Release(group, instances) => {
                self.capacity += instances.len();
                self.instances.retain(|own| !instances.iter().any(|gone| gone.id == own.id));
                self.core.on_released(group, &instances, Ok(()));
            }
            Effect::List(listing) => self.core.on_listed(&listing, Ok(self.instances.clone())),
            Effect::Notice(notice) => self.notices.push(notice),
            Effect::Controlled(_, result) => self.controlled = Some(result),
            Effect::ControllerProlog(run) => self.prologs.push(run),
            Effect::ControllerEpilog(job) => self.epilogs.push(*job),
            Effect::Order(node, Order::Reboot(_)) => self.reboots.push(node),
            Effect::Order(..) | Effect::Disconnect(_) => {}
        }
    }

    pub fn report(&mut self, node: NodeId, run: RunKey, phase: RunPhase, ended_steps: Vec<(StepId, StepResult)>) {
        self.core.on_report(node, &RunReport { ended_steps, ..RunReport::new(run, phase) });
    }

    pub fn report_fault(&mut self, node: NodeId, run: RunKey, phase: RunPhase, fault: Option<Fault>) {
        let report = RunReport { fault, ..RunReport::new(run, phase) };
        self.core.on_report(node, &report);
    }

    pub fn stop_lingering(&mut self) {
        for (node, run) in self.lingering.take().unwrap_or_default() {
            self.report(node, run, RunPhase::Gone, Vec::new());
        }
        self.settle();
    }

    pub fn wait(&mut self, span: Span) {
        let until = self.core.now() + span;
        while self.core.now() < until {
            self.core.set_time(self.core.next_due().map_or(until, |due| due.min(until)));
            self.settle();
        }
    }

    pub fn try_submit(&mut self, uid: u32, request: JobRequest) -> Result<JobId, Refusal> {
        self.submit_parts(uid, vec![request]).map(|accepted| accepted.job)
    }

    pub fn submit_parts(&mut self, uid: u32, parts: Vec<JobRequest>) -> Result<Accepted, Refusal> {
        let history = self.history(&parts);
        let submission = Submission { key: 0, kind: JobKind::Batch, parts, session: 0, history };
        let accepted = self.core.submit(&user(uid), &submission);
        self.settle();
        accepted
    }

    /// As the store would answer.
    fn history(&self, requests: &[JobRequest]) -> BTreeMap<Target, Past> {
        let dependencies = requests.iter().filter_map(|request| request.dependency.as_deref());
        let mut history = BTreeMap::new();
        for target in dependencies.flat_map(|text| self.core.forgotten_targets(text)) {
            let is_meant = |job: &&Job| match target {
                Target::Task(array, index) => job.family() == array && job.status.member.indices().contains(index),
                _ => target.id() == Some(job.id) || target.id() == Some(job.family()),
            };
            let has_left = |job: &&Job| self.core.state().job(job.id).is_none();
            let jobs: Vec<Status> =
                self.stored.values().filter(is_meant).filter(has_left).map(|job| job.status.clone()).collect();
            history.extend(Past::of(jobs).map(|past| (target, past)));
        }
        history
    }

    pub fn submit(&mut self, ask: Ask) -> JobId {
        self.try_submit(1, JobRequest { ask, ..JobRequest::default() }).unwrap()
    }

    pub fn exit(&mut self, id: JobId, code: u32) {
        self.end_script(id, code);
        self.settle();
    }

    /// And nothing follows from that until the next turn.
    pub fn end_script(&mut self, id: JobId, code: u32) {
        let run = self.job(id).run_key();
        let node = self.job(id).life().alive().expect("it is not running").first_node();
        let result = StepResult { exit: ExitStatus { code, signal: 0 }, at: self.core.now(), ..StepResult::default() };
        self.report(node, run, RunPhase::Gone, vec![(StepId::BATCH, result)]);
    }

    pub fn control_all(&mut self, uid: u32, filter: JobFilter, action: Action) -> Controlled {
        let controlling = self.take_turn(|core| core.control(&user(uid), filter, action, 0));
        self.settle();
        match controlling {
            Controlling::Done(result) => result,
            Controlling::Ongoing(_) => self.controlled.take().unwrap(),
        }
    }

    pub fn control(&mut self, id: JobId, action: Action) -> Controlled {
        self.control_all(0, naming(whole(id)), action)
    }

    /// As this user, and on the jobs that the selector means.
    pub fn try_control(&mut self, uid: u32, selector: Selector, action: Action) -> Result<(), Refusal> {
        let result = self.control_all(uid, naming(selector), action);
        result.refusals.into_iter().next().map_or(Ok(()), |(_, refusal)| Err(refusal))
    }

    pub fn update(&mut self, uid: u32, selector: Selector, request: JobRequest) -> Result<(), Refusal> {
        self.try_control(uid, selector, Action::Update(Box::new(JobUpdate { request, ..JobUpdate::default() })))
    }

    pub fn order_nodes(&mut self, nodes: &str, action: NodeAction) {
        let reason = (action != NodeAction::Resume).then(|| "broken".into());
        let update = NodeUpdate { nodes: nodes.into(), action: Some(action), reason, ..NodeUpdate::default() };
        self.core.update_nodes(&user(0), &update).unwrap();
        self.settle();
    }

    /// A job that keeps these nodes for so many minutes.
    pub fn occupy(&mut self, list: &str, limit: u64) -> JobId {
        let job = self.submit(Ask { min_nodes: None, nodelist: Some(list.into()), ..nodes(1, limit) });
        assert_eq!(self.state(job), JobState::Running);
        job
    }

    /// What `muster why` says.
    pub fn why(&mut self, id: JobId) -> String {
        self.wait(Span(200));
        self.core.explain(id).unwrap().causes.iter().map(|cause| format!("{cause}\n")).collect()
    }

    pub fn job(&self, id: JobId) -> &Job {
        self.core.state().job(id).unwrap()
    }

    pub fn state(&self, id: JobId) -> JobState {
        self.core.state_of(self.job(id))
    }

    pub fn reason(&mut self, id: JobId) -> &'static str {
        self.wait(Span(200));
        self.core.blocker(self.job(id)).map_or("not pending", |blocker| blocker.reason())
    }

    /// The host list of a job that has started.
    pub fn hosts(&self, id: JobId) -> String {
        self.core.state().hostlist(self.job(id).life().run().into_iter().flat_map(Run::all_nodes))
    }
}
