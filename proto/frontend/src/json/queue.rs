//! A job and a step that the controller has in memory.

use muster_model::hostlist;
use muster_proto::pb;
use muster_proto::pb::job_request::Memory as MemoryAsked;
use muster_slurm::job::MailTypes;
use muster_slurm::state;

use super::{ExitCode, Flags, InVersion, Number, Version, flags};
use crate::view::job::{self as view, Stream, tidy_hosts};
use crate::view::tres;

objects! {
    Job {
        account: String, accrue_time: Number, admin_comment: String, allocating_node: String, array_job_id: Number,
        array_max_tasks: Number, array_task_id: Number, array_task_string: String, association_id: u32,
        batch_features: String, batch_flag: bool, batch_host: String, billable_tres: Number<f64>, burst_buffer: String,
        burst_buffer_state: String, cluster: String, cluster_features: String, command: String, comment: String,
        container: String, container_id: String, container_type: String, contiguous: bool, core_spec: u32,
        cores_per_socket: Number, cpu_frequency_governor: Number, cpu_frequency_maximum: Number,
        cpu_frequency_minimum: Number, cpus: Number, cpus_per_task: Number, cpus_per_tres: String, cron: String,
        current_working_directory: String, deadline: Number, delay_boot: Number, dependency: String,
        derived_exit_code: ExitCode, eligible_time: Number, end_time: Number, excluded_nodes: String,
        exit_code: ExitCode, extra: String, failed_node: String, features: String, federation_origin: String,
        federation_siblings_active: String, federation_siblings_viable: String, flags: Flags, gres_detail: Vec<String>,
        group_id: u32, group_name: String, het_job_id: Number, het_job_id_set: String, het_job_offset: Number,
        hold: bool, job_id: u32, job_resources: Option<Resources>, job_size_str: Vec<String>, job_state: Flags,
        last_sched_evaluation: Number, licenses: String, licenses_allocated: String, mail_type: Flags,
        mail_user: String, max_cpus: Number, max_nodes: Number, maximum_switch_wait_time: u64, mcs_label: String,
        memory_per_cpu: Number, memory_per_node: Number, memory_per_tres: String, memory_update_delay: u32,
        memory_update_margin: u32, minimum_cpus_per_node: Number, minimum_tmp_disk_per_node: Number, name: String,
        network: String, nice: i32, node_count: Number, nodes: String, partition: String, power: Power, pre_sus_time: Number,
        preempt_time: Number, preemptable_time: Number, prefer: String, priority: Number,
        priority_by_partition: Vec<PartitionPriority>, profile: Flags, qos: String, reboot: bool, requeue: bool,
        required_nodes: String, required_switches: u32, resize_time: Number, restart_cnt: u32, resv_name: String,
        scheduled_nodes: String, segment_size: u32, selinux_context: String, shared: Flags, sockets_per_board: u32,
        sockets_per_node: Number, standard_error: String, standard_input: String, standard_output: String,
        start_time: Number, state_description: String, state_reason: String, stderr_expanded: String,
        stdin_expanded: String, stdout_expanded: String, step_id: StepId, submit_line: String, submit_time: Number,
        suspend_time: Number, system_comment: String, tasks: Number, tasks_per_board: Number, tasks_per_core: Number,
        tasks_per_node: Number, tasks_per_socket: Number, tasks_per_tres: Number, thread_spec: u32,
        threads_per_core: Number, time_limit: Number, time_minimum: Number, tres_alloc_str: String, tres_bind: String,
        tres_freq: String, tres_per_job: String, tres_per_node: String, tres_per_socket: String, tres_per_task: String,
        tres_req_str: String, user_id: u32, user_name: String, wckey: String,
    }
    Power { flags: Flags }
    PartitionPriority { partition: String, priority: u32 }
    StepId { sluid: String, job_id: Number, step_het_component: Number, step_id: String }

    Resources { select_type: Flags, cpus: u64, threads_per_core: Number, nodes: Nodes }
    Nodes { count: usize, select_type: Flags, list: String, whole: bool, allocation: Vec<NodeShare> }
    NodeShare { index: usize, name: String, cpus: Cpus, memory: Memory, sockets: Vec<Socket> }
    Cpus { count: usize, used: usize }
    Memory { allocated: u64, used: u64 }
    Socket { index: u32, cores: Vec<Core> }
    Core { index: u32, status: Flags }

    /// Of a job, or of one task of an array.
    JobState { job_id: String, state: Flags }

    Step {
        id: String, name: String, nodes: String, number_cpus: u64, number_tasks: u32, partition: String,
        start_time: Number, state: Flags, submit_line: String, time_limit: Number, user: String,
    }
}

/// As JSON names each, and as `--mail-type` does.
pub const MAIL_TYPES: [(&str, &str); 11] = [
    ("BEGIN", "BEGIN"),
    ("END", "END"),
    ("FAIL", "FAIL"),
    ("REQUEUE", "REQUEUE"),
    ("TIME=100%", "TIME_LIMIT"),
    ("TIME=90%", "TIME_LIMIT_90"),
    ("TIME=80%", "TIME_LIMIT_80"),
    ("TIME=50%", "TIME_LIMIT_50"),
    ("STAGE_OUT", "STAGE_OUT"),
    ("ARRAY_TASKS", "ARRAY_TASKS"),
    ("INVALID_DEPENDENCY", "INVALID_DEPEND"),
];

pub fn job(job: &view::Job, cluster: &str, version: Version) -> InVersion<Job> {
    let info = &job.info;
    let request = job.request();
    let array = info.array.as_ref();
    let het = info.het.as_ref();
    let shares = job.run().into_iter().flat_map(|run| &run.shares);
    let per_cpu = matches!(request.memory, Some(MemoryAsked::MemoryPerCpu(_)));
    let per_node = matches!(request.memory, Some(MemoryAsked::MemoryPerNode(_)));
    let pattern = |stream| job.pattern(stream).map(|pattern| job.in_work_dir(pattern)).unwrap_or_default();
    version.of(Job {
        account: request.account().into(),
        accrue_time: info.eligible_time.into(),
        admin_comment: request.admin_comment().into(),
        allocating_node: request.submit_host().into(),
        array_job_id: array.map_or(0, |array| array.id).into(),
        array_max_tasks: array.map_or(0, |array| array.throttle).into(),
        array_task_id: array.and_then(|array| array.index).into(),
        array_task_string: job.waiting_indices(),
        batch_flag: job.is_batch(),
        batch_host: job.run().map_or("", |run| &run.batch_host).into(),
        billable_tres: (job.tres().billing.unwrap_or(job.tres().cpus) as f64).into(),
        cluster: cluster.into(),
        command: request.command().into(),
        comment: request.comment().into(),
        cron: request.cron_times().into(),
        container: job.images(),
        contiguous: request.contiguous(),
        cores_per_socket: request.cores_per_socket.into(),
        cpus: job.tres().cpus.into(),
        cpus_per_task: job.cpus_per_task().into(),
        cpus_per_tres: job.cpus_per_tres().unwrap_or_default(),
        current_working_directory: request.work_dir().into(),
        deadline: request.deadline().into(),
        dependency: info.dependency.clone(),
        derived_exit_code: job.run().and_then(|run| run.derived_exit).into(),
        eligible_time: info.eligible_time.into(),
        end_time: info.end_time.into(),
        excluded_nodes: tidy_hosts(request.exclude()),
        exit_code: info.exit.into(),
        failed_node: job.failed_nodes(),
        features: request.constraint().into(),
        flags: flags([
            (request.kill_on_invalid_dependency == Some(true), "KILL_INVALID_DEPENDENCY"),
            (request.kill_on_invalid_dependency == Some(false), "NO_KILL_INVALID_DEPENDENCY"),
            (request.spread(), "SPREAD_JOB"),
            (request.use_min_nodes(), "PREFER_MINIMUM_NODE_COUNT"),
            (het.is_some(), "HETEROGENEOUS_JOB"),
        ]),
        gres_detail: shares.map(|share| &share.gres).filter(|gres| !gres.is_empty()).cloned().collect(),
        group_id: job.spec.gid,
        group_name: job.group().into(),
        het_job_id: het.map_or(0, |het| het.leader).into(),
        het_job_id_set: job.het_ids().unwrap_or_default(),
        het_job_offset: het.map_or(0, |het| het.offset).into(),
        hold: job.is_held(),
        job_id: info.id,
        job_resources: job.run().map(|run| resources(run, request.exclusive())),
        job_state: states(info),
        licenses: request.licenses().into(),
        licenses_allocated: job.run().map_or("", |_| request.licenses()).into(),
        mail_type: mail_types(request.mail_type()),
        mail_user: request.mail_user.as_deref().unwrap_or(job.user()).into(),
        max_nodes: request.max_nodes().into(),
        maximum_switch_wait_time: request.switch_wait(),
        memory_per_cpu: per_cpu.then(|| job.min_memory()).into(),
        memory_per_node: per_node.then(|| job.min_memory()).into(),
        memory_per_tres: job.memory_per_tres().unwrap_or_default(),
        minimum_cpus_per_node: job.min_cpus_per_node().into(),
        minimum_tmp_disk_per_node: request.tmp_disk().into(),
        name: job.name().into(),
        nice: request.nice(),
        node_count: job.tres().nodes.into(),
        nodes: job.nodes().into(),
        partition: job.partition().into(),
        prefer: request.prefer().into(),
        priority: info.priority.into(),
        qos: request.qos().into(),
        requeue: request.requeue(),
        required_nodes: tidy_hosts(request.nodelist()),
        required_switches: request.switches(),
        restart_cnt: info.restarts,
        resv_name: request.reservation().into(),
        scheduled_nodes: info.planned_nodes.clone(),
        segment_size: request.segment(),
        shared: match request.exclusive() {
            pb::Exclusive::No => Vec::new(),
            pb::Exclusive::Node => vec!["none"],
            pb::Exclusive::User => vec!["user"],
        },
        sockets_per_node: request.sockets_per_node.into(),
        standard_error: pattern(Stream::Error),
        standard_input: pattern(Stream::Input),
        standard_output: pattern(Stream::Output),
        start_time: info.start_time.into(),
        state_description: info.detail.clone(),
        state_reason: job.reason().into(),
        stderr_expanded: job.path(Stream::Error).unwrap_or_default(),
        stdin_expanded: job.path(Stream::Input).unwrap_or_default(),
        stdout_expanded: job.path(Stream::Output).unwrap_or_default(),
        step_id: StepId { job_id: info.id.into(), ..StepId::default() },
        submit_line: request.submit_line().into(),
        submit_time: info.submit_time.into(),
        suspend_time: job.run().map_or(0, |run| run.suspend_time).into(),
        system_comment: info.detail.clone(),
        tasks: job.tasks().into(),
        tasks_per_node: request.tasks_per_node().into(),
        tasks_per_socket: request.tasks_per_socket.into(),
        tasks_per_tres: request.tasks_per_gpu.into(),
        time_limit: Number::minutes(info.time_limit),
        time_minimum: (request.time_min() / 60).into(),
        tres_alloc_str: job.allocated().map(tres::text).unwrap_or_default(),
        tres_per_job: job.tres_per_job().unwrap_or_default(),
        tres_per_node: job.tres_per_node().unwrap_or_default(),
        tres_per_task: job.tres_per_task().unwrap_or_default(),
        tres_req_str: tres::text(&job.spec.requested),
        user_id: job.spec.uid,
        user_name: job.user().into(),
        wckey: request.wckey().into(),
        ..Job::default()
    })
}

/// The state proper, and then what Slurm keeps as a flag on it.
fn states(info: &pb::JobInfo) -> Flags {
    let beneath = match info.state() {
        pb::JobState::Configuring => pb::JobState::Running,
        pb::JobState::SpecialExit => pb::JobState::Pending,
        pb::JobState::Completing => info.next_state(),
        plain => return vec![state::name(plain)],
    };
    vec![state::name(beneath), state::name(info.state())]
}

fn mail_types(list: &str) -> Flags {
    let list = MailTypes::parse(list).unwrap_or_default().expanded().to_string();
    MAIL_TYPES.iter().filter(|(_, word)| list.split(',').any(|own| own == *word)).map(|(name, _)| *name).collect()
}

fn resources(run: &pb::RunInfo, exclusive: pb::Exclusive) -> Resources {
    let share = |(index, share): (usize, &pb::NodeShare)| NodeShare {
        index,
        name: share.node.clone(),
        cpus: Cpus { count: share.cores.len(), used: 0 },
        memory: Memory { allocated: share.memory, used: 0 },
        sockets: sockets(share),
    };
    let whole = exclusive == pb::Exclusive::Node;
    Resources {
        select_type: vec!["CR_CORE"],
        cpus: run.allocated.as_ref().map_or(0, |tres| tres.cpus),
        threads_per_core: 1u32.into(),
        nodes: Nodes {
            count: hostlist::expand(&run.nodes).map_or(0, |names| names.len()),
            select_type: vec![if whole { "RESERVED" } else { "ONE_ROW" }],
            list: run.nodes.clone(),
            whole,
            allocation: run.shares.iter().enumerate().map(share).collect(),
        },
    }
}

/// Every core of the node. One that has gone, or has shrunk since, is shown with at least the job's.
fn sockets(share: &pb::NodeShare) -> Vec<Socket> {
    let cores = share.node_cores.max(share.cores.last().map_or(0, |last| last + 1));
    let per_socket = cores.div_ceil(share.node_sockets.max(1)).max(1);
    let core = |number: u32| Core {
        index: number % per_socket,
        status: vec![if share.cores.binary_search(&number).is_ok() { "ALLOCATED" } else { "UNALLOCATED" }],
    };
    let socket = |index: u32| Socket {
        index,
        cores: (index * per_socket..cores.min((index + 1) * per_socket)).map(core).collect(),
    };
    (0..cores.div_ceil(per_socket)).map(socket).collect()
}

/// One for each waiting task of an array.
pub fn job_states(job: view::Job) -> impl Iterator<Item = JobState> {
    job.into_tasks().map(|task| JobState { job_id: task.label(), state: states(&task.info) })
}

pub fn step(job: &view::Job, step: &pb::StepInfo) -> Step {
    Step {
        id: job.step_label(step),
        name: step.name.clone(),
        nodes: step.nodes.clone(),
        number_cpus: step.allocated.as_ref().map_or(0, |tres| tres.cpus),
        number_tasks: step.tasks,
        partition: job.partition().into(),
        start_time: step.start_time.into(),
        state: vec![state::name(step.state())],
        submit_line: step.submit_line.clone(),
        time_limit: Number::minutes(step.time_limit),
        user: job.user().into(),
    }
}
