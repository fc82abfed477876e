//! What a supervisor's decisions act on. `muster-step` has real processes and sockets behind it, and tests have fakes.

use muster_model::Timestamp;
use muster_proto::pb;

pub trait StepIo {
    /// On a clock that never jumps.
    fn now(&self) -> Timestamp;
    /// The time of day, for a line that the user reads.
    fn local_time(&self) -> String;
    fn log(&mut self, line: String);
    fn tell_agent(&mut self, notice: pb::supervisor_notice::Notice);

    fn start_script(&mut self, order: &pb::Supervise, batch: &pb::Batch) -> Result<(), pb::Fault>;
    fn start_tasks(&mut self, order: &pb::Supervise, launch: pb::TaskLaunch) -> Result<(), pb::Fault>;
    fn any_task_is_running(&self) -> bool;
    /// Every task has ended, and so have its epilogs.
    fn tasks_are_over(&self) -> bool;
    fn signal(&mut self, signal: i32, tasks_only: bool);
    fn suspend(&mut self, suspended: bool);
    /// SIGKILL to every process of the step but the PMIx server and the container's keeper.
    fn kill(&mut self);
    fn reap(&mut self) -> Reaped;
    /// Why tasks failed before they had an error output to say so.
    fn take_start_faults(&mut self) -> Vec<pb::Fault>;
    /// Returns whether a process was started for it, which must be reaped.
    fn append_to_error_file(&mut self, line: String) -> bool;

    fn has_cgroup(&self) -> bool;
    fn ran_out_of_memory(&self) -> bool;
    /// Notes each task's memory, and returns the resident bytes added up. That counts shared pages many times.
    fn sample_memory(&mut self) -> u64;
    /// The bytes that all the processes hold, with each shared page counted once. Slow.
    fn exact_memory(&self) -> u64;
    fn usage(&self, node: &str) -> pb::Usage;
    fn processes(&self) -> Vec<pb::Process>;

    fn connect_to_srun(&mut self, order: &pb::Supervise, launch: &pb::LaunchStep) -> Result<(), String>;
    fn srun_connection(&self) -> Connection;
    /// Its host has taken the call, whether or not srun has answered.
    fn has_reached_srun(&self) -> bool;
    fn tell_srun(&mut self, message: pb::to_srun::Message);
    /// The task's last output goes first.
    fn tell_srun_of_exit(&mut self, task: EndedTask);
    /// With no process left: sends more of the output, and returns whether that was the last.
    fn drain_output(&mut self) -> bool;
    /// Lets go of what srun has sent and the ranks have put, and of all that follows.
    fn ignore_srun(&mut self);
    fn disconnect_srun(&mut self);

    /// The status with which a rank on this node called `MPI_Abort`.
    fn abort_code(&self) -> Option<u32>;
    /// Asks the PMIx server to leave, and returns whether there is one.
    fn close_pmix(&mut self) -> bool;
    /// From now on, `kill` reaches the PMIx server too.
    fn stop_sparing_pmix(&mut self);
    /// Returns whether a process was started for it, which must be reaped.
    fn remove_pmix_files(&mut self) -> bool;

    /// Has the container's keeper save it, if that was asked for, and tidy up. Returns whether it does so now. Until then
    /// it is spared, and not among the processes that are left; from then on it is like any other.
    fn close_container(&mut self, saves: bool) -> bool;
}

pub struct Reaped {
    pub tasks: Vec<EndedTask>,
    pub processes_left: bool,
    /// The container's keeper has ended.
    pub keeper: Option<KeeperEnd>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum KeeperEnd {
    Done,
    /// It has told the user why.
    Failed,
    Killed,
}

pub struct EndedTask {
    /// Its position among the node's tasks.
    pub index: usize,
    pub exit: pb::TaskExit,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Connection {
    /// A batch script has no srun, and a step's may have gone.
    #[default]
    Closed,
    Unanswered,
    Open,
}

pub enum Input {
    Order(pb::supervisor_order::Order),
    Srun(SrunRequest),
    ChildEnded,
    /// The supervisor itself has had SIGTERM.
    Terminated,
}

/// What srun wants of the step as a whole.
pub enum SrunRequest {
    Launch(Box<pb::TaskLaunch>),
    Signal(i32),
    Stop(pb::StopStep),
    /// It sent what is past a limit, or makes no sense.
    Invalid(String),
    Vanished(String),
}
