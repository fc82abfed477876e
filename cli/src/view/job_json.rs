//! A job as `squeue --json` and `scontrol --json show job` give it.

use muster_model::hostlist;
use muster_proto::pb;
use muster_proto::pb::job_request::Memory;
use muster_slurm::json::Number;
use muster_slurm::json::queue::{self, Resources};
use muster_slurm::state;

use super::job::{Job, Stream, tidy_hosts};
use super::{select, tres};

pub fn job(job: &Job, cluster: &str) -> queue::Job {
    let info = &job.info;
    let request = job.request();
    let array = info.array.as_ref();
    let het = info.het.as_ref();
    let shares = job.run().into_iter().flat_map(|run| &run.shares);
    let per_cpu = matches!(request.memory, Some(Memory::MemoryPerCpu(_)));
    let per_node = matches!(request.memory, Some(Memory::MemoryPerNode(_)));
    let pattern = |stream| job.pattern(stream).map(|pattern| job.in_work_dir(pattern)).unwrap_or_default();
    queue::Job {
        account: request.account().into(),
        accrue_time: info.eligible_time.into(),
        allocating_node: request.submit_host().into(),
        array_job_id: array.map_or(0, |array| array.id).into(),
        array_max_tasks: array.map_or(0, |array| array.throttle).into(),
        array_task_id: array.and_then(|array| array.index).into(),
        array_task_string: job.waiting_indices(),
        batch_flag: job.is_batch(),
        batch_host: job.run().map_or("", |run| &run.batch_host).into(),
        cluster: cluster.into(),
        command: request.command().into(),
        comment: request.comment().into(),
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
        flags: Vec::new(),
        gres_detail: shares.map(|share| &share.gres).filter(|gres| !gres.is_empty()).cloned().collect(),
        group_id: job.spec.gid,
        group_name: job.group().into(),
        het_job_id: het.map_or(0, |het| het.leader).into(),
        het_job_id_set: job.het_ids().unwrap_or_default(),
        het_job_offset: het.map_or(0, |het| het.offset).into(),
        hold: job.reason().starts_with("JobHeld"),
        job_id: info.id,
        job_resources: Resources { run: job.run().map(resources) },
        job_state: vec![state::name(job.state())],
        licenses: request.licenses().into(),
        mail_type: select::words(request.mail_type()),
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
        submit_line: request.submit_line().into(),
        submit_time: info.submit_time.into(),
        suspend_time: job.run().map_or(0, |run| run.suspend_time).into(),
        tasks: job.tasks().into(),
        tasks_per_node: request.tasks_per_node().into(),
        tasks_per_socket: request.tasks_per_socket.into(),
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
    }
}

fn resources(run: &pb::RunInfo) -> queue::Run {
    let share = |(index, share): (usize, &pb::NodeShare)| queue::NodeShare {
        index,
        name: share.node.clone(),
        cpus: queue::Cpus { count: share.cores.len(), used: 0 },
        memory: queue::Memory { allocated: share.memory, used: 0 },
    };
    queue::Run {
        cpus: run.allocated.as_ref().map_or(0, |tres| tres.cpus),
        threads_per_core: Number::Whole(1),
        nodes: queue::Nodes {
            count: hostlist::expand(&run.nodes).map_or(0, |names| names.len()),
            list: run.nodes.clone(),
            allocation: run.shares.iter().enumerate().map(share).collect(),
        },
    }
}

pub fn step(job: &Job, step: &pb::StepInfo) -> queue::Step {
    queue::Step {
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
        user_id: job.spec.uid,
        user_name: job.user().into(),
    }
}
