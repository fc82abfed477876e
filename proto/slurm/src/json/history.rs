//! A job as `sacct` shows it.

use super::{AssociationId, ExitCode, Flags, Number, Tres};

objects! {
    /// `Steps` is a list of [`Step`].
    Job<Steps> {
        account: String, allocation_nodes: u64, array: Array, association: AssociationId, cluster: String,
        comment: Comment, constraints: String, derived_exit_code: ExitCode, exit_code: ExitCode, failed_node: String,
        flags: Flags, group: String, het: Het, hold: bool, job_id: u32, kill_request_user: String, licenses: String,
        name: String, nodes: String, partition: String, priority: Number, qos: String, required: Required,
        reservation: Reservation, restart_cnt: u32, segment_size: u32, state: State, stderr: String,
        stderr_expanded: String, stdin: String, stdin_expanded: String, stdout: String, stdout_expanded: String,
        steps: Steps, submit_line: String, time: JobTimes, tres: JobTres, user: String, wckey: Wckey, working_directory: String,
    }
    Array { job_id: u32, limits: ArrayLimits, task_id: Number, task: String }
    ArrayLimits { max: ArrayMaximums }
    ArrayMaximums { running: Running }
    Running { tasks: u32 }
    Comment { administrator: String, job: String, system: String }
    Het { job_id: u32, job_offset: Number }
    Required { #[serde(rename = "CPUs")] cpus: u64, memory_per_cpu: Number, memory_per_node: Number }
    Reservation { id: u32, name: String }
    State { current: Flags, reason: String }
    JobTimes {
        elapsed: u64, eligible: i64, end: i64, limit: Number, planned: Number, start: i64, submission: i64,
        suspended: u64, system: Duration, total: Duration, user: Duration,
    }
    JobTres { allocated: Vec<Tres>, requested: Vec<Tres> }
    Wckey { wckey: String, flags: Flags }

    Step {
        exit_code: ExitCode, nodes: StepNodes, state: Flags, step: StepName, submit_line: String, tasks: Tasks,
        time: StepTimes, tres: StepTres,
    }
    StepNodes { count: usize, range: String, list: Vec<String> }
    StepName { id: String, name: String }
    Tasks { count: u32 }
    StepTimes { elapsed: u64, end: Number, limit: Number, start: Number, system: Duration, total: Duration, user: Duration }
    StepTres { allocated: Vec<Tres>, consumed: Consumed, requested: Requested }
    Consumed { total: Vec<Tres> }
    Requested { average: Vec<Tres>, max: Vec<Tres>, total: Vec<Tres> }

    Duration { seconds: u64, microseconds: u64 }
}

impl Duration {
    pub fn from_micros(micros: u64) -> Self {
        Self { seconds: micros / 1_000_000, microseconds: micros % 1_000_000 }
    }
}

impl ArrayLimits {
    /// 0 is no throttle.
    pub fn throttle(tasks: u32) -> Self {
        Self { max: ArrayMaximums { running: Running { tasks } } }
    }
}
