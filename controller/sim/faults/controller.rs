//! The controller's process: the real engine, which can die at any point of a turn.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};

use muster_conf::{Config, Group, License, Partition, Policy, Preempt, Provider};
use muster_core::Core;
use muster_core::Record;
use muster_engine::requests::{Command, Query};
use muster_engine::{Commit, Engine, Input, Output, Setup};
use muster_model::{Memory, Span, TimeLimit, Timestamp, Uid};
use muster_proto::tls::ClusterKey;
use muster_sim::dice::Dice;
use tonic::Status;

use crate::disk::Disk;
use crate::format_1;
use crate::host::HostId;
use crate::network::{Link, Orders};
use crate::scenario::Scenario;
use crate::world::{Deed, NODE_TIMEOUT, World};

/// After this long, an idle connection finds out that its other end is gone.
const TCP_KEEPALIVE: Span = Span::from_secs(30);
pub const CORES: u32 = 2;
pub const MEMORY: Memory = Memory(1000);
pub const MAX_LAUNCHED: u32 = 4;

/// Where in its next commit the controller dies.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CrashPoint {
    BeforeCommit,
    AfterCommit,
}

pub struct Controller {
    pub config: Arc<Config>,
    pub disk: Disk,
    pub process: Option<Process>,
    /// Its host is down, and refuses no connection.
    pub is_dark: bool,
    pub down_until: Timestamp,
    pub crash_point: Option<CrashPoint>,
    /// How many milliseconds its clock is ahead.
    pub skew: i64,
    /// How many processes there have been.
    pub starts: u64,
    pub commits: u64,
}

pub struct Process {
    pub engine: Engine,
    pub links: BTreeMap<Link, Orders>,
    /// What the answers of the engine set off, in their order.
    answers: (Sender<Answered>, Receiver<Answered>),
    /// What waits for the next commit to succeed.
    after_commit: Vec<Deed>,
    next_turn: Option<Timestamp>,
}

type Then<T> = Box<dyn FnOnce(&mut World, Result<T, Status>) + Send>;
type Answered = Box<dyn FnOnce(&mut World) + Send>;

/// Tells its caller that the controller has gone, unless it is used first.
struct Reply<T: Send + 'static> {
    then: Option<Then<T>>,
    answers: Sender<Answered>,
}

impl<T: Send + 'static> Reply<T> {
    fn send(&mut self, answer: Result<T, Status>) {
        if let Some(then) = self.then.take() {
            let _ = self.answers.send(Box::new(|world| then(world, answer)));
        }
    }
}

impl<T: Send + 'static> Drop for Reply<T> {
    fn drop(&mut self) {
        self.send(Err(gone()));
    }
}

fn gone() -> Status {
    Status::unavailable("the controller is not there")
}

impl Controller {
    pub fn new(scenario: Scenario, dice: &mut Dice) -> Self {
        let hardware = Group { cpus: Some(CORES), memory: Some(MEMORY), ..Group::default() };
        let max_per_request = dice.pick(&[None, Some(1), Some(2)]).flatten();
        let provider = Provider::Command {
            program: "provider".into(),
            args: Vec::new(),
            max_per_request,
            timeout: None,
            shared_tokens: dice.one_in(2),
        };
        let burst = Group {
            min: u32::from(scenario.has_cloud && dice.one_in(4)),
            max: Some(MAX_LAUNCHED),
            provider: Some(provider),
            idle_timeout: Some(TimeLimit::Finite(Span::from_secs(dice.below(6)))),
            boot_timeout: Span::from_secs(15),
            backoff: Span(300),
            ..hardware.clone()
        };
        let partition = |groups: &[&str], tier| Partition {
            groups: groups.iter().map(|&name| name.into()).collect(),
            tier,
            hold_timeout: Span::from_secs(40),
            ..Partition::default()
        };
        let mut config = Config { node_timeout: NODE_TIMEOUT, ..Config::default() };
        config.groups.extend([
            ("fixed".into(), Group { nodes: Some(format!("n[1-{}]", scenario.fixed_nodes)), ..hardware }),
            ("burst".into(), burst),
        ]);
        let (both, burst): (&[&str], &[&str]) =
            if scenario.has_cloud { (&["fixed", "burst"], &["burst"]) } else { (&["fixed"], &["fixed"]) };
        config.partitions.extend(
            [("both", both, 1), ("burst", burst, 1), ("urgent", &["fixed"], 2)]
                .map(|(name, groups, tier)| (name.into(), partition(groups, tier))),
        );
        config.licenses.insert("tool".into(), License { count: 1, used_up: false });
        config.hooks.prolog = dice.one_in(3).then(|| "prolog".into());
        (config.jobs.keep_ended, config.jobs.prepare_timeout) = (Span::from_secs(5), Span::from_secs(15));
        config.scheduling.policy = dice
            .pick(&[Policy::Deep, Policy::Deep, Policy::Easy, Policy::Fcfs, Policy::Responsive])
            .unwrap_or(Policy::Deep);
        config.scheduling.preempt = if dice.one_in(2) { Preempt::Partition } else { Preempt::Off };
        config.scheduling.grace_time = Span::from_secs(dice.below(2));
        Self {
            config: Arc::new(config),
            disk: Disk::new(),
            process: None,
            is_dark: false,
            down_until: Timestamp(0),
            crash_point: None,
            skew: 0,
            starts: 0,
            commits: 0,
        }
    }

    pub fn clock(&self, now: Timestamp) -> Timestamp {
        Timestamp(now.0 + self.skew)
    }

    pub fn nodes_in(&self, partition: &str) -> u32 {
        let size = |name: &String| {
            let group = &self.config.groups[name];
            if group.provider.is_some() { MAX_LAUNCHED } else { group.node_names(name).len() as u32 }
        };
        self.config.partitions[partition].groups.iter().map(size).sum()
    }

    /// All that the simulated agents read of the configuration.
    pub fn config_text(&self) -> String {
        self.config.node_timeout.to_string()
    }

    pub fn next_wake(&self) -> Option<Timestamp> {
        let process = self.process.as_ref()?;
        process.next_turn.or(Some(Timestamp(process.engine.next_due().0.saturating_sub(self.skew))))
    }
}

impl World {
    pub fn core(&self) -> Option<&Core> {
        self.controller.process.as_ref().map(|process| process.engine.core())
    }

    pub fn start_controller(&mut self) {
        let controller = &self.controller;
        if controller.process.is_some() || controller.is_dark || controller.down_until > self.now {
            return;
        }
        let is_upgrade = controller.starts > 0 && !controller.disk.is_full() && self.dice.one_in(4);
        // Format 1 had no commands under way.
        let fits = |records: &Vec<Record>| !records.iter().any(|record| matches!(record, Record::Control(..)));
        let before_upgrade = is_upgrade.then(|| controller.disk.records().unwrap_or_default()).filter(fits);
        if before_upgrade.is_some() {
            format_1::downgrade(&controller.disk.connection).unwrap();
        }
        let key = Arc::new(ClusterKey::from_secret(b"the simulator's"));
        let setup = Setup {
            config: controller.config.clone(),
            text: controller.config_text(),
            key,
            own_uid: Uid::ROOT,
            host: "head".into(),
            term: None,
            log: None,
            jobs_per_turn: self.scenario.jobs_per_turn,
        };
        let engine = match controller
            .disk
            .open_store()
            .and_then(|store| Engine::new(store, setup, controller.clock(self.now)))
        {
            Ok(engine) => engine,
            Err(error) => return self.require(false, || format!("the store does not open: {error}")),
        };
        if let Some(before) = before_upgrade {
            self.summary.migrations += 1;
            self.note("the store is migrated from format 1".into());
            self.check_store_has(&before);
        }
        self.controller.process = Some(Process {
            engine,
            links: BTreeMap::new(),
            answers: channel(),
            after_commit: Vec::new(),
            next_turn: Some(self.now),
        });
        self.controller.starts += 1;
        self.note("the controller starts".into());
    }

    pub fn cut_power_of_head(&mut self, downtime: Span) {
        if std::mem::replace(&mut self.controller.is_dark, true) {
            return;
        }
        self.kill_controller("loses power");
        let on_head: Vec<HostId> = self.hosts.iter().filter(|(_, host)| host.is_on_head).map(|(&id, _)| id).collect();
        self.after(downtime, |world| {
            world.controller.is_dark = false;
            world.start_controller();
        });
        for host in on_head {
            self.switch_off(host, downtime);
        }
    }

    pub fn kill_controller(&mut self, how: &str) {
        self.check_assertions();
        let Some(Process { engine, links, answers, .. }) = self.controller.process.take() else { return };
        drop(engine);
        self.summary.crashes += 1;
        self.note(format!("the controller {how}"));
        for link in links.into_keys() {
            if self.controller.is_dark {
                self.after(TCP_KEEPALIVE, move |world| world.reset(link));
            } else {
                self.reset(link);
            }
        }
        for answered in answers.1.try_iter() {
            answered(self);
        }
        self.wake_waiters();
        let outage = self.dice.pick(&[100, 3000, 25_000]).unwrap_or(0);
        self.within(outage, Self::start_controller);
    }

    /// The engine, told the time, if the controller is up. What it is handed close together shares a commit.
    pub fn engine(&mut self) -> Option<&mut Engine> {
        let clock = self.controller.clock(self.now);
        let process = self.controller.process.as_mut()?;
        process.engine.set_time(clock);
        process.next_turn.get_or_insert(self.now + Span(self.dice.below(3)));
        Some(&mut process.engine)
    }

    pub fn tell(&mut self, input: Input) {
        if let Some(engine) = self.engine() {
            engine.take(input);
        }
    }

    /// `then` is always called in the end, if only to say that the controller is not there.
    pub fn command<C: Command>(
        &mut self,
        command: C,
        then: impl FnOnce(&mut Self, Result<C::Answer, Status>) + Send + 'static,
    ) {
        if let Some(mut reply) = self.reply_to(then)
            && let Some(engine) = self.engine()
        {
            engine.command(command, move |answer| reply.send(answer));
        }
    }

    pub fn query<Q: Query>(
        &mut self,
        query: Q,
        then: impl FnOnce(&mut Self, Result<Q::Answer, Status>) + Send + 'static,
    ) {
        if let Some(mut reply) = self.reply_to(then)
            && let Some(engine) = self.engine()
        {
            engine.query(query, move |answer| reply.send(answer));
        }
    }

    fn reply_to<T: Send>(
        &mut self,
        then: impl FnOnce(&mut Self, Result<T, Status>) + Send + 'static,
    ) -> Option<Reply<T>> {
        let Some(process) = &self.controller.process else {
            then(self, Err(gone()));
            return None;
        };
        Some(Reply { then: Some(Box::new(then)), answers: process.answers.0.clone() })
    }

    pub fn once_committed(&mut self, deed: impl FnOnce(&mut Self) + 'static) {
        if let Some(process) = &mut self.controller.process {
            process.after_commit.push(Box::new(deed));
        }
    }

    pub fn controller_turn(&mut self) {
        let crash_point = self.controller.crash_point;
        let Some(engine) = self.engine() else { return };
        engine.run_timers();
        engine.run_pass();
        engine.run_sweep();
        if crash_point == Some(CrashPoint::BeforeCommit) && engine.core().state().has_changes() {
            self.controller.crash_point = None;
            return self.kill_controller("dies before a commit");
        }
        self.check_assertions();
        let Some(process) = &mut self.controller.process else { return };
        let commit = process.engine.commit();
        let is_durable = matches!(commit, Commit::Done(_));
        match &commit {
            Commit::Done(changes) if !changes.is_empty() => {
                self.check_commit(changes);
                if self.controller.crash_point.take().is_some() {
                    return self.kill_controller("dies after a commit");
                }
            }
            Commit::Failed(_) => {
                self.summary.failed_commits += 1;
                self.note("a commit fails".into());
            }
            Commit::Done(_) | Commit::Skipped | Commit::Deposed => {}
        }
        self.release(commit, is_durable);
    }

    fn release(&mut self, commit: Commit, is_durable: bool) {
        let Some(process) = &mut self.controller.process else { return };
        process.next_turn = None;
        let outputs = match process.engine.release(commit) {
            Ok(outputs) => outputs,
            Err(error) => return self.require(false, || format!("the store cannot be read again: {error}")),
        };
        let after_commit = std::mem::take(&mut process.after_commit);
        let answers: Vec<Answered> = process.answers.1.try_iter().collect();
        for output in outputs {
            self.carry_out_output(output);
        }
        for deed in after_commit.into_iter().filter(|_| is_durable) {
            deed(self);
        }
        for answered in answers {
            answered(self);
        }
        self.wake_waiters();
        match self.controller.process.as_mut().map(|process| process.engine.tidy()) {
            Some(Ok(Some(output))) => self.carry_out_output(output),
            Some(Err(error)) => self.require(false, || format!("the store cannot be read again: {error}")),
            Some(Ok(None)) | None => {}
        }
        self.send_orders();
    }

    fn carry_out_output(&mut self, output: Output) {
        match output {
            Output::Launch(call) => self.ask_launch(call),
            Output::Release(group, instances) => self.ask_release(group, instances),
            Output::List(listing) => self.ask_list(listing),
            Output::Event(event) if ["job.submitted", "node.up"].contains(&event.kind.as_str()) => {}
            Output::Event(event) => {
                self.summary.doubts += u64::from(event.kind == "node.in_doubt");
                self.note(format!("{} {} {}", event.kind, event.subject, event.detail));
            }
            Output::PlanPurge(id, order) => {
                let planned = self.controller.disk.history().plan_purge(&order);
                self.tell(Input::PurgePlanned(id, planned.map_err(|error| error.to_string())));
            }
            Output::Mail(_) | Output::Waited { .. } => {}
        }
    }
}
