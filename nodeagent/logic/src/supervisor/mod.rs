//! What a supervisor decides: when a step's tasks are signalled and killed, and how the step is said to have ended.
//!
//! Unlike the node, a supervisor needs most answers at once, such as whether a task still runs. So it calls a
//! [`StepIo`] instead of returning actions.

mod container;
pub mod fake;
mod io;
pub mod lines;
#[cfg(test)]
mod tests;
mod timers;

use libc::{SIGCONT, SIGKILL, SIGTERM};
use muster_model::{Memory, Span, Timestamp};
use muster_proto::pb::supervisor_notice::Notice;
use muster_proto::pb::supervisor_order::Order;
use muster_proto::pb::to_srun::Message as ToSrun;
use muster_proto::pb::{self, Ending, FaultKind, StepEnd};
use muster_proto::step::{fault, run_key, shell_status};

pub use self::io::{Connection, EndedTask, Input, KeeperEnd, Reaped, SrunRequest, StepIo};
use self::timers::{Timer, Timers};

/// srun answers only once its request for the step has been answered, which may wait for the controller's restart.
const LAUNCH_TIMEOUT: Span = Span::from_secs(120);
/// How long the output of a step that was ended may take to reach srun, and the PMIx server to tidy up.
const LAST_WORDS_TIMEOUT: Span = Span::from_secs(2);
pub const STUCK_AFTER: Span = Span::from_secs(60);
const FIRST_SAMPLE: Span = Span(250);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// srun has yet to say what to run.
    AwaitingLaunch,
    Running,
    /// The tasks are over, and what they started is being killed.
    KillingLeftovers,
    /// The container is being saved and removed, which may take long.
    ClosingContainer,
    /// The rest of the output is on its way to srun.
    Draining,
    /// srun has been told all, and closes the connection when it has read it.
    Closing,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Grace {
    /// SIGTERM, and SIGKILL after `kill_wait`.
    KillWait,
    None,
}

pub struct Supervisor<Io> {
    pub io: Io,
    order: pb::Supervise,
    timers: Timers,
    phase: Phase,
    /// Only the step's first node tells the user why it was ended.
    is_first_node: bool,
    /// Set by the first thing that ends the step early.
    early_end: Option<StepEnd>,
    /// The tasks have had the signal that begins a preemption.
    is_preempted: bool,
    /// Somebody waits for the step to go, so srun's reader is not waited for.
    is_hurried: bool,
    processes_left: bool,
    fault: Option<pb::Fault>,
    exit: pb::ExitStatus,
    began_at: Timestamp,
    ended_at: Option<Timestamp>,
    first_killed_at: Option<Timestamp>,
}

impl<Io: StepIo> Supervisor<Io> {
    pub fn start(order: pb::Supervise, io: Io) -> Self {
        let mut supervisor = Self {
            began_at: io.now(),
            io,
            order,
            timers: Timers::default(),
            phase: Phase::AwaitingLaunch,
            is_first_node: true,
            early_end: None,
            is_preempted: false,
            is_hurried: false,
            processes_left: false,
            fault: None,
            exit: pb::ExitStatus::default(),
            ended_at: None,
            first_killed_at: None,
        };
        supervisor.begin();
        supervisor
    }

    pub fn handle(&mut self, input: Input) {
        match input {
            Input::Order(order) => self.on_order(order),
            Input::Srun(request) => self.on_srun(request),
            Input::ChildEnded => self.reap(),
            Input::Terminated => self.give_up("its supervisor was told to stop"),
        }
    }

    /// To be called after inputs, and at [`Self::next_wake`]. Returns the outcome once the step is over.
    pub fn advance(&mut self) -> Option<pb::StepOutcome> {
        while let Some(timer) = self.timers.take_due(self.io.now()) {
            self.on_timer(timer);
        }
        if self.phase == Phase::AwaitingLaunch && self.early_end.is_some() {
            // srun learns of the end from this node if it answers soon, and otherwise from the controller.
            self.timers.set_once(Timer::LastOutput, self.io.now() + LAST_WORDS_TIMEOUT);
            if self.io.srun_connection() != Connection::Unanswered {
                self.exit.code = 1;
                self.phase = Phase::Running;
            }
        }
        if self.phase == Phase::Running && self.io.tasks_are_over() {
            self.on_tasks_over();
        }
        if matches!(self.phase, Phase::KillingLeftovers | Phase::ClosingContainer) && !self.processes_left {
            self.on_processes_gone();
        }
        if matches!(self.phase, Phase::Draining | Phase::Closing) {
            if self.io.srun_connection() == Connection::Closed {
                return Some(self.outcome());
            }
            self.finish_output();
        }
        None
    }

    pub fn next_wake(&self) -> Option<Timestamp> {
        self.timers.next()
    }

    fn is_script(&self) -> bool {
        self.order.launch.is_none()
    }

    fn is_working(&self) -> bool {
        self.phase == Phase::AwaitingLaunch || self.io.any_task_is_running()
    }

    /// A step whose tasks have all ended keeps its outcome, and so does one that is being ended already.
    fn can_be_ended(&self) -> bool {
        self.early_end.is_none() && self.is_working()
    }

    fn runs_undisturbed(&self) -> bool {
        self.phase == Phase::Running && self.early_end.is_none()
    }

    fn begin(&mut self) {
        let now = self.began_at;
        let lease = Timestamp(self.order.lease);
        self.timers.set(Timer::Lease, lease);
        if now >= lease {
            return;
        }
        if let Some(batch) = self.order.batch.take() {
            if let Err(fault) = self.io.start_script(&self.order, &batch) {
                self.fault = Some(fault);
                self.exit.code = 1;
            }
            self.on_started();
        } else {
            let launch = self.order.launch.clone().unwrap_or_default();
            self.timers.set(Timer::Launch, now + LAUNCH_TIMEOUT);
            self.timers.change(Timer::StepLimit, launch.time_limit_millis.map(|limit| now + Span(limit)));
            if let Err(cause) = self.io.connect_to_srun(&self.order, &launch) {
                self.on_srun_vanished(&cause);
            }
        }
        let clock = self.order.clock.unwrap_or_default();
        // A warning that was given before this step began is not for it.
        self.timers.change(Timer::Warning, clock.warn_at.map(Timestamp).filter(|&at| at >= now));
        self.set_clock(clock);
    }

    fn on_started(&mut self) {
        self.phase = Phase::Running;
        self.processes_left = self.io.any_task_is_running();
        self.timers.cancel(Timer::Launch);
        self.timers.set(Timer::Sample, self.io.now() + FIRST_SAMPLE);
        self.io.suspend(self.order.clock.is_some_and(|clock| clock.suspended));
    }

    fn set_clock(&mut self, clock: pb::RunClock) {
        let before = self.order.clock.replace(clock).unwrap_or_default();
        self.timers.change(Timer::JobLimit, clock.deadline.map(Timestamp));
        if clock.warn_at != before.warn_at {
            self.timers.change(Timer::Warning, clock.warn_at.map(Timestamp));
        }
        self.timers.pause(Timer::StepLimit, clock.suspended, self.io.now());
        if self.runs_undisturbed() {
            self.io.suspend(clock.suspended);
        }
    }

    fn on_order(&mut self, order: Order) {
        match order {
            Order::Clock(clock) => self.set_clock(clock),
            Order::Signal(order) if order.signal == SIGKILL && !order.tasks_only => {
                self.end_from_outside(run_end(Ending::Cancelled, ""), Grace::None);
            }
            Order::Signal(order) => {
                self.is_preempted |= order.preempts && self.runs_undisturbed();
                self.io.signal(order.signal, order.tasks_only);
            }
            Order::End(end) => self.end_from_outside(end, Grace::KillWait),
            Order::Notify(line) => self.tell_user(line),
            Order::Measure(_) => {
                self.io.sample_memory();
                let processes = pb::StepProcesses { step: self.order.step, processes: self.io.processes() };
                self.io.tell_agent(Notice::Processes(processes));
                self.io.tell_agent(Notice::Usage(self.io.usage(&self.order.node)));
            }
            Order::Weigh(_) => self.io.tell_agent(Notice::Weight(self.io.exact_memory())),
            Order::OutOfMemory(job_limit) if self.is_working() => {
                // For the line that names the limit.
                self.order.memory = job_limit;
                self.end_for_memory();
            }
            Order::OverFootprint(limit) => {
                self.io.ignore_srun();
                self.tell_user(lines::over_footprint(&self.order, Memory(limit)));
                self.stop(StepEnd::OutOfMemory, Grace::None);
            }
            Order::Lease(until) => self.timers.set(Timer::Lease, Timestamp(until)),
            Order::OutOfMemory(_) | Order::Supervise(_) | Order::Release(_) | Order::Admit(_) => {}
        }
    }

    fn on_srun(&mut self, request: SrunRequest) {
        match request {
            SrunRequest::Launch(launch) => self.launch(*launch),
            SrunRequest::Signal(signal) => self.io.signal(signal, false),
            SrunRequest::Stop(stop) => {
                let end = if stop.failed { StepEnd::Exited } else { StepEnd::Cancelled };
                self.stop(end, if stop.at_once { Grace::None } else { Grace::KillWait });
            }
            SrunRequest::Invalid(cause) if self.is_working() => self.fail(&cause),
            SrunRequest::Vanished(cause) if self.phase != Phase::Closing => self.on_srun_vanished(&cause),
            SrunRequest::Invalid(_) | SrunRequest::Vanished(_) => {}
        }
    }

    fn on_timer(&mut self, timer: Timer) {
        match timer {
            Timer::Lease => self.give_up("the node lost touch with the controller"),
            Timer::JobLimit | Timer::StepLimit => {
                self.end_from_outside(run_end(Ending::TimeLimit, ""), Grace::KillWait);
            }
            Timer::Warning if self.order.warning_signal != 0 => {
                self.io.signal(self.order.warning_signal, self.is_script());
            }
            Timer::Warning => {}
            // It may be copying the program, or running its prolog. Its end would close the connection.
            Timer::Launch if self.io.has_reached_srun() => {}
            Timer::Launch => self.on_srun_vanished("timed out"),
            Timer::Sample => self.sample_memory(),
            Timer::Kill => {
                self.kill();
                self.reap();
            }
            Timer::PmixServer => {
                self.io.stop_sparing_pmix();
                self.kill();
            }
            Timer::Stuck => self.io.tell_agent(Notice::Stuck(pb::Empty {})),
            Timer::LastOutput => self.io.disconnect_srun(),
        }
    }

    fn launch(&mut self, launch: pb::TaskLaunch) {
        if self.phase != Phase::AwaitingLaunch || self.early_end.is_some() {
            return;
        }
        self.is_first_node = launch.node_index == 0;
        let result = self.io.start_tasks(&self.order, launch);
        self.on_started();
        if let Err(fault) = result {
            self.fail(&fault.message);
        }
    }

    fn sample_memory(&mut self) {
        let resident = self.io.sample_memory();
        if !self.io.has_cgroup() && self.first_killed_at.is_none() {
            let limit = Memory(self.order.memory).bytes();
            if limit > 0 && resident > limit && self.io.exact_memory() > limit {
                return self.end_for_memory();
            }
            self.io.tell_agent(Notice::Resident(resident));
        }
        // Often at first, so that a short step is measured too.
        let now = self.io.now();
        let interval = (now - self.began_at).min(Span(self.order.sample_millis)).max(FIRST_SAMPLE);
        self.timers.set(Timer::Sample, now + interval);
    }

    fn reap(&mut self) {
        let reaped = self.io.reap();
        self.processes_left = reaped.processes_left;
        for mut task in reaped.tasks {
            let status = task.exit.status.unwrap_or_default();
            if status != pb::ExitStatus::default() {
                self.explain_failure();
            }
            task.exit.out_of_memory = self.early_end == Some(StepEnd::OutOfMemory) && status.signal != 0;
            // Tasks that were killed for another's failure do not hide its status.
            let is_bystander =
                self.early_end == Some(StepEnd::Exited) && [SIGTERM, SIGKILL].contains(&(status.signal as i32));
            if !is_bystander && shell_status(status) > shell_status(self.exit) {
                self.exit = status;
            }
            self.io.tell_srun_of_exit(task);
        }
        if let Some(end) = reaped.keeper {
            self.on_keeper_ended(end);
        }
    }

    fn explain_failure(&mut self) {
        for fault in self.io.take_start_faults() {
            if self.is_script() {
                self.fault = Some(fault);
            } else {
                self.tell_user(lines::error(fault.message));
            }
        }
        self.end_if_out_of_memory();
    }

    fn fail(&mut self, cause: &str) {
        self.tell_user(lines::error(format_args!("{}: {cause}", self.order.node)));
        self.exit.code = 1;
        self.stop(StepEnd::Exited, Grace::None);
    }

    fn on_srun_vanished(&mut self, cause: &str) {
        if self.phase == Phase::AwaitingLaunch
            && let Some(launch) = &self.order.launch
        {
            let job = run_key(self.order.run).job;
            self.io.log(format!("step {job}.{} cannot reach its srun at {}: {cause}", self.order.step, launch.srun));
            self.io.disconnect_srun();
        }
        self.stop(StepEnd::Cancelled, Grace::KillWait);
    }

    fn end_if_out_of_memory(&mut self) {
        if self.early_end.is_none() && self.io.ran_out_of_memory() {
            self.end_for_memory();
        }
    }

    fn end_for_memory(&mut self) {
        if self.early_end.is_none() {
            self.early_end = Some(StepEnd::OutOfMemory);
            self.kill();
            self.tell_user(lines::out_of_memory(&self.order));
        }
    }

    /// Nobody may be left to end the step, and its job may soon run elsewhere.
    fn give_up(&mut self, why: &str) {
        if self.can_be_ended() {
            self.fault = Some(fault(FaultKind::Lost, why));
        }
        self.end_from_outside(run_end(Ending::Stale, why), Grace::None);
    }

    fn end_from_outside(&mut self, end: pb::RunEnd, grace: Grace) {
        let is_stale = end.ending() == Ending::Stale;
        let is_news = self.can_be_ended();
        // The user's line comes before whatever the job says to SIGTERM, but must not delay a SIGKILL.
        if is_stale {
            self.stop(StepEnd::Lost, Grace::None);
        }
        if is_news && self.is_first_node && !(is_stale && end.detail.is_empty()) {
            self.tell_user(lines::ended(&self.order, &end, &self.io.local_time()));
        }
        self.stop(if end.ending() == Ending::TimeLimit { StepEnd::TimeLimit } else { StepEnd::Cancelled }, grace);
        if is_news {
            self.io.tell_srun(ToSrun::Ending(end));
        }
    }

    fn stop(&mut self, end: StepEnd, grace: Grace) {
        if self.can_be_ended() {
            self.early_end = Some(end);
            self.io.suspend(false);
            if grace == Grace::KillWait {
                self.io.signal(SIGCONT, false);
                self.io.signal(SIGTERM, false);
            }
        }
        if grace == Grace::None {
            self.kill();
        } else if self.first_killed_at.is_none() {
            self.timers.set_once(Timer::Kill, self.io.now() + Span(self.order.kill_wait_millis));
        }
        self.is_hurried = true;
    }

    /// Again and again, ever more slowly, until no process is left.
    fn kill(&mut self) {
        let now = self.io.now();
        if self.first_killed_at.is_none() {
            self.timers.set(Timer::Stuck, now + STUCK_AFTER);
        }
        let since_first = now - *self.first_killed_at.get_or_insert(now);
        self.io.kill();
        self.timers.set(Timer::Kill, now + since_first.clamp(Span(5), Span::from_secs(1)));
    }

    fn tell_user(&mut self, line: String) {
        if self.is_script() {
            self.processes_left |= self.io.append_to_error_file(line);
        } else {
            self.io.tell_srun(ToSrun::Line(line));
        }
    }

    fn on_tasks_over(&mut self) {
        self.phase = Phase::KillingLeftovers;
        self.ended_at = Some(self.io.now());
        self.end_if_out_of_memory();
        if let Some(code) = self.io.abort_code() {
            self.exit = pb::ExitStatus { code, signal: 0 };
        }
        if self.io.close_pmix() {
            self.timers.set(Timer::PmixServer, self.io.now() + LAST_WORDS_TIMEOUT);
        }
        // After SIGTERM, the tasks' children keep the time that they were promised.
        if self.processes_left && self.early_end.is_none() {
            self.kill();
        }
    }

    fn on_processes_gone(&mut self) {
        if self.io.remove_pmix_files() {
            self.processes_left = true;
            self.timers.set(Timer::Kill, self.io.now() + LAST_WORDS_TIMEOUT);
            return;
        }
        self.phase = Phase::Draining;
        for timer in [Timer::Kill, Timer::Stuck, Timer::PmixServer, Timer::Sample] {
            self.timers.cancel(timer);
        }
        self.close_container();
    }

    fn finish_output(&mut self) {
        if self.is_hurried {
            self.timers.set_once(Timer::LastOutput, self.io.now() + LAST_WORDS_TIMEOUT);
        }
        if self.phase == Phase::Draining && self.io.drain_output() {
            self.io.tell_srun(ToSrun::Done(self.early_end.unwrap_or(StepEnd::Exited).into()));
            self.phase = Phase::Closing;
        }
    }

    fn outcome(&self) -> pb::StepOutcome {
        let end = match self.early_end {
            None | Some(StepEnd::Exited) if self.is_preempted => StepEnd::Preempted,
            end => end.unwrap_or(StepEnd::Exited),
        };
        let result = pb::StepResult {
            step: self.order.step,
            exit: Some(self.exit),
            end: end.into(),
            usage: Some(self.io.usage(&self.order.node)),
            ended_ago_millis: 0,
        };
        let ended_at = self.ended_at.unwrap_or(self.io.now());
        pb::StepOutcome { result: Some(result), ended_at: ended_at.0, fault: self.fault.clone() }
    }
}

fn run_end(ending: Ending, detail: &str) -> pb::RunEnd {
    pb::RunEnd { ending: ending.into(), detail: detail.into(), ..Default::default() }
}
