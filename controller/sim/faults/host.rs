//! A node's host: the real logic of the agent and of supervisors. The spool and the supervisors outlive the agent.

use std::collections::BTreeMap;

use muster_agent_logic::supervisor::fake::{FakeStep, FakeTask};
use muster_agent_logic::supervisor::{self, Supervisor};
use muster_agent_logic::{Action, Entry, Found, Input, Launch, Node};
use muster_core::domain::{LaunchToken, Name};
use muster_model::{RunKey, Span, StepId, Timestamp};
use muster_proto::pb::report::Report;
use muster_proto::pb::supervisor_order::Order as SupervisorOrder;
use muster_proto::pb::{self, Ending, FaultKind, StepEnd};
use muster_proto::step::{fault, shell_status, wire_key};

use crate::configuration::{CORES, MEMORY, NODE_TIMEOUT};
use crate::controller::ControllerId;
use crate::network::Stream;
use crate::routes::Route;
use crate::world::World;

/// Each instance of a launched node is a host of its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct HostId(pub u64);

#[derive(Default)]
pub struct Host {
    pub name: Name,
    pub launch: Option<LaunchToken>,
    /// The controller whose machine it shares.
    pub head: Option<ControllerId>,
    pub is_off: bool,
    pub booted: Timestamp,
    pub agent: Option<Agent>,
    pub steps: BTreeMap<(RunKey, StepId), Step>,
    /// Each run's entries, and the boot in which they were written.
    pub spool: BTreeMap<RunKey, (u64, Vec<Entry>)>,
    boot: u64,
    /// A mount is missing, so that it can prepare no job.
    is_sick: bool,
    lease: Option<Timestamp>,
    /// The terms of its lease, as they are in the spool.
    kept: pb::Lease,
}

pub struct Agent {
    pub logic: Node,
    pub route: Route,
    pub stream: Option<Stream>,
    serial: u64,
}

pub struct Step {
    pub cores: Vec<u32>,
    /// Each with how many of its two shards the run has.
    pub gpus: Vec<(u32, u32)>,
    supervisor: Supervisor<FakeStep>,
    next_event: Option<Timestamp>,
}

impl Step {
    fn tell(&mut self, now: Timestamp, order: SupervisorOrder) {
        self.supervisor.io.now = now;
        self.supervisor.handle(supervisor::Input::Order(order));
        self.next_event = Some(now);
    }
}

const KILL_WAIT: Span = Span::from_secs(2);
const SICKNESS: &str = "a mount is missing";

impl Host {
    fn health(&self) -> pb::Health {
        pb::Health { problem: if self.is_sick { SICKNESS.into() } else { String::new() } }
    }

    pub fn next_wake(&self) -> Option<Timestamp> {
        let steps = self.steps.values().filter_map(|step| step.next_event);
        steps.chain(self.agent.as_ref().and_then(|agent| agent.logic.next_wake())).min()
    }
}

impl World {
    pub fn power_on_fixed_hosts(&mut self) {
        for number in 1..=self.scenario.fixed_nodes {
            let id = self.add_host(format!("n{number}").into(), None);
            let head = Some(ControllerId(number as usize - 1)).filter(|head| head.0 < self.scenario.nodes_on_heads);
            self.hosts.entry(id).and_modify(|host| host.head = head);
            self.start_agent(id);
        }
    }

    pub fn add_host(&mut self, name: Name, launch: Option<LaunchToken>) -> HostId {
        self.serial += 1;
        self.note(format!("{name} is host {}", self.serial));
        self.hosts.insert(HostId(self.serial), Host { name, launch, boot: self.serial, ..Host::default() });
        HostId(self.serial)
    }

    pub fn start_agent(&mut self, id: HostId) {
        let Some(host) = self.hosts.get_mut(&id).filter(|host| host.agent.is_none() && !host.is_off) else { return };
        host.booted = self.now;
        let lease = host.lease.filter(|_| !host.steps.is_empty());
        let mut logic = Node::new(self.now, NODE_TIMEOUT, host.kept.clone(), lease);
        let mut actions = vec![Action::Lease(logic.lease())];
        for (&run, (boot, entries)) in &host.spool {
            let live_steps = host.steps.keys().filter(|(own, _)| *own == run).map(|&(_, step)| step).collect();
            logic.recover(
                self.now,
                Found { run, entries: entries.clone(), damaged: false, rebooted: *boot != host.boot, live_steps },
                &mut actions,
            );
        }
        self.serial += 1;
        host.agent = Some(Agent { logic, route: Route::default(), stream: None, serial: self.serial });
        self.act(id, actions);
        self.dial_soon(id);
    }

    pub fn kill_agent(&mut self, id: HostId, downtime: u64) {
        self.hang_up(id);
        if let Some(host) = self.hosts.get_mut(&id) {
            host.agent = None;
        }
        self.within(downtime, move |world| world.start_agent(id));
    }

    /// The spool is not synced, so any of it may be gone.
    pub fn switch_off(&mut self, id: HostId, downtime: Span) {
        let Some(host) = self.hosts.get_mut(&id).filter(|host| !host.is_off) else { return };
        self.serial += 1;
        host.is_off = true;
        host.agent = None;
        host.boot = self.serial;
        host.steps.clear();
        host.spool.retain(|_, (_, entries)| {
            entries.truncate(self.dice.below(2 * entries.len() as u64).saturating_sub(2) as usize);
            !entries.is_empty()
        });
        if self.dice.one_in(2) {
            host.kept = pb::Lease::default();
        }
        let name = host.name.clone();
        self.note(format!("{name} loses power for {downtime}"));
        self.truth.lost_hosts.insert(id);
        self.after(downtime, move |world| {
            world.hosts.entry(id).and_modify(|host| host.is_off = false);
            world.start_agent(id);
        });
    }

    pub fn feed(&mut self, id: HostId, input: Input) {
        let Some(host) = self.hosts.get_mut(&id) else { return };
        let (Some(agent), mut actions) = (&mut host.agent, Vec::new()) else { return };
        agent.logic.handle(self.now, input, &mut actions);
        self.act(id, actions);
    }

    /// An answer for the agent that asked, and for no later one.
    fn answer(&mut self, id: HostId, within: u64, input: impl FnOnce(&mut Self) -> Input + 'static) {
        let serial = |world: &Self, id| Some(world.hosts.get(&id)?.agent.as_ref()?.serial);
        let asker = serial(self, id);
        self.within(within, move |world| {
            if serial(world, id) == asker {
                let input = input(world);
                world.feed(id, input);
            }
        });
    }

    fn act(&mut self, id: HostId, actions: Vec<Action>) {
        for action in actions {
            // Between any two things that it does, and so before and after each record.
            if matches!(action, Action::Record(..) | Action::Launch(_) | Action::Forget(_) | Action::Declare(_))
                && self.goes_wrong(150)
            {
                self.note(format!("the agent of {} dies in the middle of its work", self.hosts[&id].name));
                let downtime = if self.dice.one_in(5) { 40_000 } else { 2000 };
                return self.kill_agent(id, downtime);
            }
            self.carry_out(id, action);
        }
        let reports =
            self.hosts.get_mut(&id).and_then(|host| host.agent.as_mut()).map(|agent| agent.logic.reports(self.now));
        for report in reports.into_iter().flatten() {
            self.send_report(id, Report::Run(report));
        }
    }

    fn carry_out(&mut self, id: HostId, action: Action) {
        let now = self.now;
        let Some(peer_port) = self.hosts.contains_key(&id).then(|| self.address_of(id).port()) else { return };
        let Some(host) = self.hosts.get_mut(&id) else { return };
        match action {
            Action::Hello(runs) => {
                let hardware = pb::Hardware {
                    cores: vec![pb::Core::default(); CORES as usize],
                    memory: MEMORY.0,
                    gpus: vec![pb::Gpu::default(); if self.scenario.has_gpus { 2 } else { 0 }],
                    ..Default::default()
                };
                let hello = pb::Hello {
                    runs_containers: true,
                    incarnation: host.boot.to_string(),
                    hardware: Some(hardware),
                    runs,
                    peer_port: peer_port.into(),
                    health: Some(host.health()),
                    ..Default::default()
                };
                self.send_report(id, Report::Hello(Box::new(hello)));
            }
            Action::Heartbeat => self.send_report(id, Report::Heartbeat(pb::Heartbeat::default())),
            Action::Redial => {
                self.hang_up(id);
                self.dial_soon(id);
            }
            Action::Probe { peers, within } => {
                let answered = self.probe(id, peers);
                let lag = if answered.is_err() || self.goes_wrong(10) { within.0 } else { 10 };
                self.answer(id, lag, move |_| Input::Probed(answered.unwrap_or_else(|some| some)));
            }
            Action::Declare(lease) => {
                host.kept = lease.clone();
                self.send_report(id, Report::Lease(lease));
            }
            Action::Testify(testimony) => self.send_report(id, Report::Testimony(testimony)),
            Action::Lease(lease) => {
                host.lease = Some(lease);
                for step in host.steps.values_mut() {
                    step.tell(now, SupervisorOrder::Lease(lease.0));
                }
            }
            Action::Record(run, entry) => host.spool.entry(run).or_insert((host.boot, Vec::new())).1.push(entry),
            Action::Forget(run) => drop(host.spool.remove(&run)),
            Action::Prepare(run, _) => self.answer(id, 50, move |world| {
                let failed = world.trouble_in_preparing(id);
                failed.is_none().then(|| world.truth.prepared.entry(run).or_default().insert(id));
                Input::Prepared(run, failed.map_or(Ok(pb::Identity::default()), Err))
            }),
            Action::Clear(run, _) => self.answer(id, 50, move |_| Input::Cleared(run, None)),
            Action::CheckHealth(run) => self.answer(id, 300, move |world| {
                world.fall_sick(id, 4);
                Input::HealthChecked(run)
            }),
            Action::Launch(launch) => self.launch(id, &launch),
            Action::Tell(run, step, order) => self.tell_supervisor(id, run, step, order),
        }
    }

    fn tell_supervisor(&mut self, id: HostId, run: RunKey, step: StepId, order: SupervisorOrder) {
        let Some(step) = self.hosts.get_mut(&id).and_then(|host| host.steps.get_mut(&(run, step))) else { return };
        let is_undisturbed = !step.supervisor.io.was_told_to_end();
        step.tell(self.now, order.clone());
        match order {
            SupervisorOrder::Signal(signal) if signal.preempts && is_undisturbed => {
                self.truth.scripts.entry(run).and_modify(|script| script.is_interrupted = true);
            }
            SupervisorOrder::End(end) if matches!(end.ending(), Ending::Stale | Ending::NodeFailure) => {
                self.check_kill(id, run);
            }
            _ => {}
        }
    }

    fn fall_sick(&mut self, id: HostId, one_in: u64) {
        if !self.hosts[&id].is_sick && self.goes_wrong(one_in) {
            self.set_sick(id, true);
            self.within(20_000, move |world| world.set_sick(id, false));
        }
    }

    fn trouble_in_preparing(&mut self, id: HostId) -> Option<pb::Fault> {
        self.fall_sick(id, 200);
        if self.hosts[&id].is_sick {
            Some(fault(FaultKind::Unwell, SICKNESS))
        } else if self.goes_wrong(60) {
            Some(fault(FaultKind::Node, "the prolog failed"))
        } else {
            self.goes_wrong(200).then(|| fault(FaultKind::Account, "the user has no account"))
        }
    }

    fn set_sick(&mut self, id: HostId, is_sick: bool) {
        let Some(host) = self.hosts.get_mut(&id) else { return };
        host.is_sick = is_sick;
        let health = host.health();
        self.note(format!("{} is {}", self.hosts[&id].name, if is_sick { "sick" } else { "well again" }));
        self.send_report(id, Report::Health(health));
    }

    /// Those that answer; as an error if some do not. A peer may hear a probe whose answer is then lost.
    fn probe(&mut self, id: HostId, peers: Vec<pb::Peer>) -> Result<Vec<pb::Peer>, Vec<pb::Peer>> {
        let asker = self.hosts[&id].name.to_string();
        let asked = peers.len();
        let mut answered = Vec::new();
        for peer in peers {
            let Some(other) = self.host_at(&peer.address).filter(|&other| self.reaches(id, other)) else { continue };
            let Some(agent) = self.hosts.get_mut(&other).and_then(|host| host.agent.as_mut()) else { continue };
            agent.logic.answer_probe(self.now, asker.clone());
            if self.reaches(other, id) {
                answered.push(peer);
            }
        }
        if answered.len() == asked { Ok(answered) } else { Err(answered) }
    }

    fn launch(&mut self, id: HostId, launch: &Launch) {
        let run = launch.run;
        let step = launch.step_id();
        let (length, code) = self.users.script_of(run.job, &self.truth, self.scenario);
        let length = if step == StepId::BATCH { length } else { Span(length.0 * 3 / 4) };
        self.check_launch(id, launch);
        self.check_controller_prolog(run);
        let Some(host) = self.hosts.get_mut(&id) else { return };
        let order = pb::Supervise {
            run: wire_key(run),
            step: step.0,
            clock: Some(launch.clock),
            lease: host.agent.as_ref().map_or(self.now, |agent| agent.logic.lease()).0,
            kill_wait_millis: KILL_WAIT.0,
            sample_millis: u64::MAX,
            batch: launch.step.is_none().then(pb::Batch::default),
            launch: launch.step.clone(),
            ..Default::default()
        };
        let mut processes = FakeStep::new(self.now, vec![FakeTask { runs_for: length, code }]);
        processes.linger_for = Span(self.dice.below(2 * KILL_WAIT.0));
        let supervisor = Supervisor::start(order, processes);
        host.steps.insert(
            (run, step),
            Step {
                cores: launch.job.cores.clone(),
                gpus: shards_of(&launch.job),
                supervisor,
                next_event: Some(self.now),
            },
        );
        if step == StepId::BATCH {
            self.within(20, move |world| world.start_steps(id, run));
        }
    }

    pub fn wake_host(&mut self, id: HostId) {
        let now = self.now;
        let Some(host) = self.hosts.get_mut(&id) else { return };
        let is_due = |step: &Step| step.next_event.is_some_and(|at| at <= now);
        let Some((&(run, step), due)) = host.steps.iter_mut().find(|(_, step)| is_due(step)) else {
            return self.feed(id, Input::Tick);
        };
        let outcome = due.supervisor.run_at(now);
        due.next_event = due.supervisor.next_event();
        let Some(outcome) = outcome else { return };
        host.steps.remove(&(run, step));
        host.spool.entry(run).and_modify(|(_, entries)| entries.push(Entry::StepEnded(outcome.clone().into())));
        let result = outcome.result.clone().unwrap_or_default();
        let end = result.end();
        let code = shell_status(result.exit.unwrap_or_default());
        if outcome.fault.is_some() {
            self.summary.fenced_steps += 1;
            self.check_kill(id, run);
        }
        if step == StepId::BATCH {
            self.truth.scripts.entry(run).and_modify(|script| script.end = Some((end, code)));
            if end == StepEnd::TimeLimit {
                self.check_time_limit(run);
            }
            self.note(format!("the script of {run} ends on {}: {end:?}", self.hosts[&id].name));
        }
        self.feed(id, Input::StepEnded(run, outcome));
    }
}

pub fn shards_of(job: &pb::Prepare) -> Vec<(u32, u32)> {
    job.gpus.iter().map(|&gpu| (gpu, job.shards.map_or(2, |shards| shards.count))).collect()
}
