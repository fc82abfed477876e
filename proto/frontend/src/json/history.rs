//! A job as accounting has it.

use muster_model::StepId;
use muster_proto::pb;
use muster_proto::pb::job_request::Memory;

use super::{AssociationId, ExitCode, Flags, InVersion, List, Number, Tres, Version};
use crate::names;
use crate::view::accounting::{cpu_micros, end_time, node_list, state_name, step_elapsed, total, waited};
use crate::view::job::{self as view, Stream};
use crate::view::{gpu_usage, tres};

objects! {
    JobWithSteps { #[serde(flatten)] job: InVersion<Job>, steps: List<'static, InVersion<Step>> }
    Job {
        account: String, allocation_nodes: u64, array: Array, association: AssociationId, block: String,
        cluster: String, comment: Comment, constraints: String, container: String, derived_exit_code: ExitCode,
        exclusive: String, exit_code: ExitCode, extra: String, failed_node: String, flags: Flags, group: String,
        het: Het, hold: bool, job_id: u32, kill_request_user: String, licenses: String, mcs: Mcs, name: String,
        nodes: String, original_sluid: String, oversubscribe: String, partition: String, priority: Number, qos: String,
        qosreq: String, required: Required, reservation: Reservation, restart_cnt: u32, script: String,
        segment_size: u32, sluid: String, state: State, stderr: String, stderr_expanded: String, stdin: String,
        stdin_expanded: String, stdout: String, stdout_expanded: String, submit_line: String, time: JobTimes,
        tres: JobTres, used_gres: String, user: String, wckey: Wckey, working_directory: String,
    }
    Array { job_id: u32, limits: ArrayLimits, task_id: Number, task: String }
    ArrayLimits { max: ArrayMaximums }
    ArrayMaximums { running: Running }
    Running { tasks: u32 }
    Comment { administrator: String, job: String, system: String }
    Het { job_id: u32, job_offset: Number }
    Mcs { label: String }
    Required { #[serde(rename = "CPUs")] cpus: u64, memory_per_cpu: Number, memory_per_node: Number }
    Reservation { id: u32, name: String, requested: String }
    State { current: Flags, reason: String }
    JobTimes {
        elapsed: u64, eligible: i64, end: i64, limit: Number, planned: Number, start: i64, submission: i64,
        suspended: u64, system: Duration, total: Duration, user: Duration,
    }
    JobTres { allocated: Vec<Tres>, requested: Vec<Tres> }
    Wckey { wckey: String, flags: Flags }

    Step {
        #[serde(rename = "CPU")] cpu: Cpu, exit_code: ExitCode, kill_request_user: String, nodes: StepNodes, pid: String,
        state: Flags, statistics: Statistics, step: StepName, submit_line: String, task: Task, tasks: Tasks,
        time: StepTimes, tres: StepTres,
    }
    Cpu { requested_frequency: Frequencies, governor: String }
    Frequencies { min: Number, max: Number }
    StepNodes { count: usize, range: String, list: Vec<String> }
    Statistics { #[serde(rename = "CPU")] cpu: ActualCpu, energy: Energy }
    ActualCpu { actual_frequency: u64 }
    Energy { consumed: Number }
    StepName {
        id: String, name: String, stderr: String, stderr_expanded: String, stdin: String, stdin_expanded: String,
        stdout: String, stdout_expanded: String,
    }
    Task { distribution: String }
    Tasks { count: u32 }
    StepTimes {
        elapsed: u64, end: Number, limit: Number, start: Number, suspended: u64, system: Duration, total: Duration,
        user: Duration,
    }
    StepTres { allocated: Vec<Tres>, consumed: Usage, requested: Usage }
    Usage { average: Vec<Tres>, max: Vec<Tres>, min: Vec<Tres>, total: Vec<Tres> }

    Duration { seconds: u64, microseconds: u64 }
}

impl Duration {
    fn from_micros(micros: u64) -> Self {
        Self { seconds: micros / 1_000_000, microseconds: micros % 1_000_000 }
    }
}

impl ArrayLimits {
    /// 0 is no throttle.
    fn throttle(tasks: u32) -> Self {
        Self { max: ArrayMaximums { running: Running { tasks } } }
    }
}

fn amounts(held: Option<&pb::Tres>) -> Vec<Tres> {
    Tres::list(held.map(tres::amounts).unwrap_or_default())
}

pub fn job(job: view::Job, cluster: &str, version: Version) -> JobWithSteps {
    let itself = version.of(without_steps(&job, cluster));
    let steps = (0..job.steps().len()).map(move |at| version.of(step(&job, &job.steps()[at])));
    JobWithSteps { job: itself, steps: List::new(steps) }
}

fn without_steps(job: &view::Job, cluster: &str) -> Job {
    let info = &job.info;
    let request = job.request();
    let array = info.array.as_ref();
    let per_cpu = matches!(request.memory, Some(Memory::MemoryPerCpu(_)));
    let pattern = |stream| job.pattern(stream).unwrap_or_default().into();
    Job {
        account: request.account().into(),
        allocation_nodes: job.allocated().map_or(0, |tres| tres.nodes),
        array: Array {
            job_id: array.map_or(0, |array| array.id),
            limits: ArrayLimits::throttle(array.map_or(0, |array| array.throttle)),
            task_id: array.and_then(|array| array.index).into(),
            task: job.waiting_indices(),
        },
        association: AssociationId::new(cluster, request.account(), job.user()),
        cluster: cluster.into(),
        comment: Comment {
            administrator: request.admin_comment().into(),
            job: request.comment().into(),
            system: info.detail.clone(),
        },
        constraints: request.constraint().into(),
        container: job.images(),
        derived_exit_code: job.run().and_then(|run| run.derived_exit).into(),
        exclusive: job.exclusivity().into(),
        exit_code: info.exit.into(),
        failed_node: job.failed_nodes(),
        group: job.group().into(),
        het: Het { job_id: info.het.map_or(0, |het| het.leader), job_offset: info.het.map(|het| het.offset).into() },
        hold: job.is_held(),
        job_id: info.id,
        kill_request_user: info.cancelled_by.map_or("", names::user).into(),
        licenses: request.licenses().into(),
        name: job.name().into(),
        nodes: node_list(job).into(),
        oversubscribe: job.sharing().into(),
        partition: job.partition().into(),
        priority: info.priority.into(),
        qos: request.qos().into(),
        required: Required {
            cpus: job.spec.requested.cpus,
            memory_per_cpu: per_cpu.then(|| job.min_memory()).into(),
            memory_per_node: (!per_cpu).then(|| job.min_memory()).into(),
        },
        reservation: Reservation { id: 0, name: request.reservation().into(), requested: request.reservation().into() },
        restart_cnt: info.restarts,
        segment_size: request.segment(),
        state: State { current: vec![state_name(job.state())], reason: job.reason().into() },
        stderr: pattern(Stream::Error),
        stderr_expanded: job.path(Stream::Error).unwrap_or_default(),
        stdin: pattern(Stream::Input),
        stdin_expanded: job.path(Stream::Input).unwrap_or_default(),
        stdout: pattern(Stream::Output),
        stdout_expanded: job.path(Stream::Output).unwrap_or_default(),
        submit_line: request.submit_line().into(),
        time: JobTimes {
            elapsed: info.elapsed,
            eligible: info.eligible_time,
            end: end_time(job),
            limit: Number::minutes(info.time_limit),
            planned: waited(job).into(),
            start: job.run().map_or(0, |_| info.start_time),
            submission: info.submit_time,
            suspended: job.run().map_or(0, |run| run.suspended_for),
            system: Duration::from_micros(total(job, |usage| usage.system_micros)),
            total: Duration::from_micros(total(job, cpu_micros)),
            user: Duration::from_micros(total(job, |usage| usage.user_micros)),
        },
        tres: JobTres { allocated: amounts(job.allocated()), requested: amounts(Some(&job.spec.requested)) },
        user: job.user().into(),
        wckey: Wckey { wckey: request.wckey().into(), flags: Vec::new() },
        working_directory: request.work_dir().into(),
        ..Job::default()
    }
}

fn step(job: &view::Job, info: &pb::StepInfo) -> Step {
    let usage = info.usage.clone().unwrap_or_default();
    let hosts = muster_model::hostlist::expand(&info.nodes).unwrap_or_default();
    let tasks = u64::from(info.tasks.max(1));
    let joules = usage.gpus.as_ref().and_then(|gpus| gpus.joules());
    let used = |tasks: u64| {
        let always = [
            ("cpu", cpu_micros(&usage) / 1000 / tasks),
            ("mem", usage.total_rss_bytes / tasks),
            ("fs/disk", usage.read_bytes / tasks),
        ];
        let energy = joules.map(|joules| ("energy", joules / tasks));
        Tres::list(always.into_iter().chain(energy).chain(gpu_usage::means(&usage, tasks)))
    };
    Step {
        exit_code: info.exit.into(),
        nodes: StepNodes { count: hosts.len(), range: info.nodes.clone(), list: hosts },
        state: vec![state_name(info.state())],
        statistics: Statistics { energy: Energy { consumed: joules.into() }, ..Statistics::default() },
        step: step_name(job, info),
        submit_line: info.submit_line.clone(),
        tasks: Tasks { count: info.tasks },
        time: StepTimes {
            elapsed: step_elapsed(info),
            end: info.end_time.into(),
            limit: Number::minutes(info.time_limit),
            start: info.start_time.into(),
            suspended: 0,
            system: Duration::from_micros(usage.system_micros),
            total: Duration::from_micros(cpu_micros(&usage)),
            user: Duration::from_micros(usage.user_micros),
        },
        tres: StepTres {
            allocated: amounts(info.allocated.as_ref()),
            consumed: Usage {
                average: vec![Tres::new("fs/disk", usage.written_bytes / tasks)],
                total: vec![Tres::new("fs/disk", usage.written_bytes)],
                ..Usage::default()
            },
            requested: Usage {
                average: used(tasks),
                max: Tres::list([("mem", usage.max_rss_bytes)].into_iter().chain(gpu_usage::peaks(&usage))),
                min: Vec::new(),
                total: used(1),
            },
        },
        ..Step::default()
    }
}

/// Only the batch script's files are on record.
fn step_name(job: &view::Job, info: &pb::StepInfo) -> StepName {
    let name = StepName { id: job.step_label(info), name: info.name.clone(), ..StepName::default() };
    if info.id != StepId::BATCH.0 {
        return name;
    }
    let streams = [Stream::Input, Stream::Output, Stream::Error];
    let [stdin, stdout, stderr] = streams.map(|stream| job.pattern(stream).unwrap_or_default().into());
    let [stdin_expanded, stdout_expanded, stderr_expanded] = streams.map(|stream| job.path(stream).unwrap_or_default());
    StepName { stdin, stdout, stderr, stdin_expanded, stdout_expanded, stderr_expanded, ..name }
}
