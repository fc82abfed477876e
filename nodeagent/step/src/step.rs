//! The real processes and sockets of one step, as the supervisor's logic sees them.

use std::fs::OpenOptions;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use muster_agent_logic::supervisor::{Connection, EndedTask, Reaped, StepIo};
use muster_model::{Span, Timestamp};
use muster_proto::pb;
use muster_spool::clock::monotonic;

use crate::agent::Agent;
use crate::launch;
use crate::process::spawn::as_user;
use crate::process::sys;
use crate::process::tasks::Tasks;
use crate::srun::Session;

/// How long a line may take to reach a script's error file.
const APPEND_TIMEOUT: Span = Span(500);

pub struct Step<'a> {
    pub agent: &'a mut Agent,
    pub tasks: Tasks<'a>,
    /// A step of srun's has a session, and a batch script an error file.
    pub session: Option<Session>,
    error_file: Option<PathBuf>,
}

impl<'a> Step<'a> {
    pub fn new(agent: &'a mut Agent, tasks: Tasks<'a>) -> Self {
        Self { agent, tasks, session: None, error_file: None }
    }
}

impl StepIo for Step<'_> {
    fn now(&self) -> Timestamp {
        monotonic()
    }

    fn local_time(&self) -> String {
        sys::local_time()
    }

    fn log(&mut self, line: String) {
        crate::log(line);
    }

    fn tell_agent(&mut self, notice: pb::supervisor_notice::Notice) {
        self.agent.tell(notice);
    }

    fn start_script(&mut self, order: &pb::Supervise, batch: &pb::Batch) -> Result<(), pb::Fault> {
        self.error_file = Some(launch::batch::start(order, batch, &mut self.tasks)?);
        Ok(())
    }

    fn start_tasks(&mut self, order: &pb::Supervise, launch: pb::TaskLaunch) -> Result<(), pb::Fault> {
        let Some(session) = &mut self.session else { return Ok(()) };
        launch::step::start(order, launch, session, &mut self.tasks)
    }

    fn any_task_is_running(&self) -> bool {
        self.tasks.any_running()
    }

    fn tasks_are_over(&self) -> bool {
        self.tasks.are_over()
    }

    fn signal(&mut self, signal: i32, tasks_only: bool) {
        self.tasks.signal(signal, tasks_only);
    }

    fn suspend(&mut self, suspended: bool) {
        self.tasks.suspend(suspended);
    }

    fn kill(&mut self) {
        self.tasks.kill();
    }

    fn reap(&mut self) -> Reaped {
        self.tasks.reap()
    }

    fn take_start_faults(&mut self) -> Vec<pb::Fault> {
        self.tasks.start_faults.take()
    }

    fn append_to_error_file(&mut self, line: String) -> bool {
        let Some(path) = &self.error_file else { return false };
        as_user(&self.tasks.setup.user, APPEND_TIMEOUT, || {
            let file = OpenOptions::new().append(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path);
            let _ = file.and_then(|mut file| file.write_all((line + "\n").as_bytes()));
        });
        true
    }

    fn has_cgroup(&self) -> bool {
        self.tasks.has_cgroup()
    }

    fn ran_out_of_memory(&self) -> bool {
        self.tasks.ran_out_of_memory()
    }

    fn sample_memory(&mut self) -> u64 {
        self.tasks.sample_memory()
    }

    fn exact_memory(&self) -> u64 {
        self.tasks.exact_memory()
    }

    fn usage(&self, node: &str) -> pb::Usage {
        self.tasks.usage(node)
    }

    fn processes(&self) -> Vec<pb::Process> {
        self.tasks.processes()
    }

    fn connect_to_srun(&mut self, order: &pb::Supervise, launch: &pb::LaunchStep) -> Result<(), String> {
        self.session = Some(Session::dial(order, launch).map_err(|error| error.to_string())?);
        Ok(())
    }

    fn srun_connection(&self) -> Connection {
        self.session.as_ref().map_or(Connection::Closed, Session::connection)
    }

    fn has_reached_srun(&self) -> bool {
        self.session.as_ref().is_some_and(Session::is_connected)
    }

    fn tell_srun(&mut self, message: pb::to_srun::Message) {
        if let Some(session) = &mut self.session {
            session.tell(message);
        }
    }

    fn tell_srun_of_exit(&mut self, task: EndedTask) {
        if let Some(session) = &mut self.session {
            session.task_ended(task);
        }
    }

    fn drain_output(&mut self) -> bool {
        self.session.as_mut().is_none_or(Session::drain)
    }

    fn ignore_srun(&mut self) {
        if let Some(session) = &mut self.session {
            session.stop_listening();
        }
    }

    fn disconnect_srun(&mut self) {
        self.session = None;
    }

    fn abort_code(&self) -> Option<u32> {
        self.session.as_ref()?.abort_code
    }

    fn close_pmix(&mut self) -> bool {
        self.session.as_mut().and_then(|session| session.pmix.as_mut()).is_some_and(|pmix| pmix.close())
    }

    fn stop_sparing_pmix(&mut self) {
        self.tasks.spared = None;
    }

    fn close_container(&mut self, saves: bool) -> bool {
        self.tasks.close_container(saves)
    }

    fn remove_pmix_files(&mut self) -> bool {
        let pmix = self.session.as_mut().and_then(|session| session.pmix.take());
        pmix.is_some_and(|pmix| pmix.remove_files(&self.tasks.setup))
    }
}
