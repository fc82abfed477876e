//! Supervises a job's SSH sessions on this node, so that they are suspended and ended with it, even while the agent is
//! away. sshd starts their processes, which join by themselves where the `Entrance` says.

mod members;

use std::collections::HashSet;
use std::fs::OpenOptions;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use muster_agent_logic::outcome;
use muster_agent_logic::supervisor::{STUCK_AFTER, lines};
use muster_model::StepId;
use muster_model::{Memory, Span, Timestamp};
use muster_proto::pb::supervisor_notice::Notice;
use muster_proto::pb::supervisor_order::Order;
use muster_proto::pb::{self, Ending, FaultKind, StepEnd};
use muster_proto::step::fault;
use muster_slurm::variables::{Environment, TaskEnvironment, describe_node, gpus};
use muster_spool::clock::monotonic;
use nix::poll::PollFlags;
use nix::sys::signalfd::SignalFd;
use nix::unistd::Pid;

use self::members::Members;
use crate::agent::Agent;
use crate::channel::{Source, Watch};
use crate::launch::host_name;
use crate::process::spawn::as_user;
use crate::process::{family, sys};

/// The processes are not the supervisor's children, so it is not told when they exit.
const POLL_INTERVAL: Span = Span(50);
/// For sshd to pass the last line on.
const LAST_LINE_PAUSE: Duration = Duration::from_millis(300);
/// A session is neither a script nor a task.
const NOT_FOR_SESSIONS: [&str; 6] =
    ["ENVIRONMENT", "HOSTNAME", "SLURM_GTIDS", "SLURM_LOCALID", "SLURM_PRIO_PROCESS", "SLURM_PROCID"];

struct Sessions<'a> {
    order: pb::Supervise,
    agent: &'a mut Agent,
    members: Members,
    /// Only without cgroups.
    next_sample: Option<Timestamp>,
    /// Set when they begin to end.
    kill_at: Option<Timestamp>,
    is_stuck: bool,
}

pub fn supervise(mut order: pb::Supervise, agent: &mut Agent, signals: &SignalFd) -> pb::StepOutcome {
    // They get the variables of a script, not those of a step.
    order.launch = None;
    let members = match Members::new(&order) {
        Ok(members) => members,
        Err(cause) => {
            return outcome(StepId::SESSIONS, StepEnd::Exited, Some(fault(FaultKind::User, cause)), monotonic());
        }
    };
    let next_sample = order.cgroup.is_empty().then(monotonic);
    let mut sessions = Sessions { order, agent, members, next_sample, kill_at: None, is_stuck: false };
    loop {
        while let Some(order) = sessions.agent.next_order() {
            sessions.on_order(order);
        }
        if sessions.advance() {
            return outcome(StepId::SESSIONS, StepEnd::Exited, None, monotonic());
        }
        let mut watch = Watch::default();
        watch.add(Source::Signals, signals, PollFlags::POLLIN);
        sessions.agent.watch(&mut watch);
        for source in watch.wait(Some(sessions.next_wake() - monotonic())) {
            if source != Source::Signals {
                sessions.agent.on_ready();
            } else if signals
                .read_signal()
                .ok()
                .flatten()
                .is_some_and(|got| got.ssi_signo == libc::SIGTERM.unsigned_abs())
            {
                sessions.end(Ending::Stale);
            }
        }
    }
}

impl Sessions<'_> {
    fn on_order(&mut self, order: Order) {
        match order {
            Order::Admit(_) if self.kill_at.is_none() => self.agent.tell(Notice::Entrance(self.entrance())),
            Order::Clock(clock) if self.kill_at.is_none() => {
                self.order.clock = Some(clock);
                self.members.suspend(clock.suspended);
            }
            Order::Lease(until) => self.order.lease = until,
            Order::End(end) => self.end(end.ending()),
            Order::Measure(_) => {
                let describe = |pid: Pid| pb::Process { pid: pid.as_raw().unsigned_abs(), ..Default::default() };
                let processes = self.members.processes().into_iter().map(describe).collect();
                self.agent.tell(Notice::Processes(pb::StepProcesses { step: self.order.step, processes }));
                self.agent.tell(Notice::Usage(pb::Usage::default()));
            }
            Order::Weigh(_) => self.agent.tell(Notice::Weight(self.members.exact_memory())),
            Order::OutOfMemory(_) => self.members.kill(),
            _ => {}
        }
    }

    fn entrance(&self) -> pb::Entrance {
        let order = &self.order;
        let mut shared = Environment::default();
        describe_node(&mut shared, order, &host_name(), 0, &[0]);
        let index = shared.get("MUSTER_NODE_INDEX").map(|index| String::from_utf8_lossy(index).into_owned());
        shared.set("SLURM_NODEID", index.unwrap_or_default());
        let mut environment = TaskEnvironment::over(Rc::new(shared));
        environment.describe_task(order, 0, 0, &gpus::granted(&order.gpus), false);
        let mut environment = environment.merged();
        for name in NOT_FOR_SESSIONS {
            environment.unset(name);
        }
        pb::Entrance {
            cpus: order.cores.iter().map(|core| core.cpu).collect(),
            variables: environment.entries().map(|entry| String::from_utf8_lossy(entry).into()).collect(),
            ..self.members.entrance()
        }
    }

    fn deadline(&self) -> Option<Timestamp> {
        self.order.clock?.deadline.map(Timestamp)
    }

    fn next_wake(&self) -> Timestamp {
        if self.kill_at.is_some() {
            return monotonic() + POLL_INTERVAL;
        }
        self.deadline().into_iter().chain(self.next_sample).fold(Timestamp(self.order.lease), Timestamp::min)
    }

    /// Returns whether no process is left, and none can come.
    fn advance(&mut self) -> bool {
        let now = monotonic();
        if now >= Timestamp(self.order.lease) {
            self.end(Ending::Stale);
        } else if self.deadline().is_some_and(|deadline| now >= deadline) {
            self.end(Ending::TimeLimit);
        }
        let Some(kill_at) = self.kill_at else {
            if self.next_sample.is_some_and(|due| now >= due) {
                self.sample_memory();
                self.next_sample = Some(now + Span(self.order.sample_millis));
            }
            return false;
        };
        if now >= kill_at {
            self.members.kill();
            family::kill_descendants(Pid::this(), &|_| false);
        }
        if now >= kill_at + STUCK_AFTER && !std::mem::replace(&mut self.is_stuck, true) {
            self.agent.tell(Notice::Stuck(pb::Empty {}));
        }
        // The child that hangs up.
        matches!(sys::reap(), sys::Waited::NoChildren) && self.members.are_gone()
    }

    fn sample_memory(&mut self) {
        let resident = self.members.resident_memory();
        let limit = Memory(self.order.memory).bytes();
        if limit > 0 && resident > limit && self.members.exact_memory() > limit {
            return self.members.kill();
        }
        self.agent.tell(Notice::Resident(resident));
    }

    /// The first cause stands, but a later one can hasten the end.
    fn end(&mut self, ending: Ending) {
        let grace = if ending == Ending::Stale { Span::ZERO } else { Span(self.order.kill_wait_millis) };
        let kill_at = monotonic() + grace;
        if self.kill_at.is_none() {
            self.members.close();
            self.members.suspend(false);
            if grace > Span::ZERO {
                self.hang_up(ending);
            }
        }
        self.kill_at = Some(self.kill_at.map_or(kill_at, |earlier| earlier.min(kill_at)));
    }

    /// As the user, which spares sshd's own process: that then closes the session with PAM, as at a logout.
    fn hang_up(&self, ending: Ending) {
        let processes = self.members.processes();
        if processes.is_empty() {
            return;
        }
        let inputs = processes.iter().filter_map(|pid| std::fs::read_link(format!("/proc/{pid}/fd/0")).ok());
        let terminals: HashSet<PathBuf> = inputs.filter(|input| input.starts_with("/dev/pts")).collect();
        let line = format!("\r\n{}\r\n", lines::sessions_ended(&self.order, ending));
        as_user(&self.order.user.clone().unwrap_or_default(), Span::ZERO, || {
            for terminal in &terminals {
                let file =
                    OpenOptions::new().write(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(terminal);
                let _ = file.and_then(|mut file| file.write_all(line.as_bytes()));
            }
            if !terminals.is_empty() {
                std::thread::sleep(LAST_LINE_PAUSE);
            }
            for pid in processes {
                for signal in [libc::SIGTERM, libc::SIGHUP, libc::SIGCONT] {
                    sys::kill(pid, signal);
                }
            }
        });
    }
}
