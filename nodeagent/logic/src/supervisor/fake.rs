//! Make-believe tasks and srun, for the supervisor's tests and the fault simulator.

use libc::{SIGKILL, SIGTERM};
use muster_model::{Span, Timestamp};
use muster_proto::pb;
use muster_proto::pb::supervisor_notice::Notice;
use muster_proto::pb::to_srun::Message as ToSrun;

use super::{Connection, EndedTask, Input, KeeperEnd, Reaped, SrunRequest, StepIo, Supervisor};

#[derive(Debug, Clone, Copy, Default)]
pub struct FakeTask {
    pub runs_for: Span,
    pub code: u32,
}

#[derive(Default)]
pub struct FakeStep {
    pub now: Timestamp,
    pub tasks: Vec<FakeTask>,
    /// How long the tasks outlive a SIGTERM.
    pub linger_for: Span,
    /// srun neither answers nor reads.
    pub srun_hangs: bool,
    /// No signal ends the tasks, as when they wait for a dead file server.
    pub is_unkillable: bool,
    pub resident_bytes: u64,
    pub exact_bytes: u64,
    /// It has a container, whose keeper takes so long once it is told to close it.
    pub closing_takes: Option<Span>,
    /// Whether the keeper was told to save.
    pub saves: Option<bool>,
    pub is_suspended: bool,
    pub signals: Vec<(Timestamp, i32)>,
    /// What the user has been told.
    pub lines: Vec<String>,
    pub notices: Vec<Notice>,
    /// When and how each running task will end.
    exits: Vec<(Timestamp, pb::ExitStatus)>,
    keeper_exit: Option<(Timestamp, KeeperEnd)>,
    srun: Connection,
}

impl FakeStep {
    pub fn new(now: Timestamp, tasks: Vec<FakeTask>) -> Self {
        Self { now, tasks, ..Self::default() }
    }

    pub fn was_told_to_end(&self) -> bool {
        self.signals.iter().any(|(_, signal)| [SIGTERM, SIGKILL].contains(signal))
    }

    fn start(&mut self) {
        let exit = |task: &FakeTask| (self.now + task.runs_for, pb::ExitStatus { code: task.code, signal: 0 });
        self.exits = self.tasks.iter().map(exit).collect();
    }

    fn next_exit(&self) -> Option<Timestamp> {
        self.exits.iter().map(|(at, _)| *at).chain(self.keeper_exit.map(|(at, _)| at)).min()
    }
}

impl Supervisor<FakeStep> {
    pub fn next_event(&self) -> Option<Timestamp> {
        let answer = (self.io.srun == Connection::Unanswered && !self.io.srun_hangs).then_some(self.io.now);
        [answer, self.io.next_exit(), self.next_wake()].into_iter().flatten().min()
    }

    /// Lets happen what is due at `now`, and returns the outcome if the step is then over.
    pub fn run_at(&mut self, now: Timestamp) -> Option<pb::StepOutcome> {
        self.io.now = now;
        if self.io.srun == Connection::Unanswered && !self.io.srun_hangs {
            self.io.srun = Connection::Open;
            self.handle(Input::Srun(SrunRequest::Launch(Box::default())));
        }
        if self.io.next_exit().is_some_and(|at| at <= now) {
            self.handle(Input::ChildEnded);
        }
        // Twice, because srun may close the connection at the last message of the first.
        self.advance().or_else(|| self.advance())
    }
}

impl StepIo for FakeStep {
    fn now(&self) -> Timestamp {
        self.now
    }

    fn local_time(&self) -> String {
        self.now.0.to_string()
    }

    fn log(&mut self, _: String) {}

    fn tell_agent(&mut self, notice: Notice) {
        self.notices.push(notice);
    }

    fn start_script(&mut self, _: &pb::Supervise, _: &pb::Batch) -> Result<(), pb::Fault> {
        self.start();
        Ok(())
    }

    fn start_tasks(&mut self, _: &pb::Supervise, _: pb::TaskLaunch) -> Result<(), pb::Fault> {
        self.start();
        Ok(())
    }

    fn any_task_is_running(&self) -> bool {
        !self.exits.is_empty()
    }

    fn tasks_are_over(&self) -> bool {
        self.exits.is_empty()
    }

    fn signal(&mut self, signal: i32, _: bool) {
        self.signals.push((self.now, signal));
        let delay = match signal {
            _ if self.is_unkillable => return,
            SIGKILL => Span::ZERO,
            SIGTERM => self.linger_for,
            _ => return,
        };
        for exit in &mut self.exits {
            if self.now + delay < exit.0 {
                *exit = (self.now + delay, pb::ExitStatus { code: 0, signal: signal.unsigned_abs() });
            }
        }
    }

    fn suspend(&mut self, suspended: bool) {
        self.is_suspended = suspended;
    }

    fn kill(&mut self) {
        self.signal(SIGKILL, false);
        if let Some(exit) = self.keeper_exit.as_mut().filter(|(at, _)| *at > self.now) {
            *exit = (self.now, KeeperEnd::Killed);
        }
    }

    fn reap(&mut self) -> Reaped {
        let ended = self.exits.extract_if(.., |(at, _)| *at <= self.now);
        let exits = ended.map(|(_, status)| pb::TaskExit { status: Some(status), ..Default::default() });
        let tasks = exits.map(|exit| EndedTask { index: 0, exit }).collect();
        let keeper = self.keeper_exit.take_if(|(at, _)| *at <= self.now).map(|(_, end)| end);
        Reaped { tasks, processes_left: self.next_exit().is_some(), keeper }
    }

    fn take_start_faults(&mut self) -> Vec<pb::Fault> {
        Vec::new()
    }

    fn append_to_error_file(&mut self, line: String) -> bool {
        self.lines.push(line);
        false
    }

    fn has_cgroup(&self) -> bool {
        false
    }

    fn ran_out_of_memory(&self) -> bool {
        false
    }

    fn sample_memory(&mut self) -> u64 {
        self.resident_bytes
    }

    fn exact_memory(&self) -> u64 {
        self.exact_bytes
    }

    fn usage(&self, _: &str) -> pb::Usage {
        pb::Usage::default()
    }

    fn processes(&self) -> Vec<pb::Process> {
        Vec::new()
    }

    fn connect_to_srun(&mut self, _: &pb::Supervise, _: &pb::LaunchStep) -> Result<(), String> {
        self.srun = Connection::Unanswered;
        Ok(())
    }

    fn has_reached_srun(&self) -> bool {
        self.srun == Connection::Open
    }

    fn srun_connection(&self) -> Connection {
        self.srun
    }

    fn tell_srun(&mut self, message: ToSrun) {
        match message {
            ToSrun::Line(line) => self.lines.push(line),
            ToSrun::Done(_) if !self.srun_hangs => self.srun = Connection::Closed,
            _ => {}
        }
    }

    fn tell_srun_of_exit(&mut self, _: EndedTask) {}

    fn drain_output(&mut self) -> bool {
        !self.srun_hangs
    }

    fn ignore_srun(&mut self) {}

    fn disconnect_srun(&mut self) {
        self.srun = Connection::Closed;
    }

    fn abort_code(&self) -> Option<u32> {
        None
    }

    fn close_pmix(&mut self) -> bool {
        false
    }

    fn stop_sparing_pmix(&mut self) {}

    fn close_container(&mut self, saves: bool) -> bool {
        let Some(takes) = self.closing_takes.take() else { return false };
        self.saves = Some(saves);
        self.keeper_exit = Some((self.now + takes, KeeperEnd::Done));
        true
    }

    fn remove_pmix_files(&mut self) -> bool {
        false
    }
}
