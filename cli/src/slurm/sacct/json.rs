//! A job as `sacct --json` gives it.

use std::rc::Rc;

use muster_proto::pb;
use muster_proto::pb::job_request::Memory;
use muster_slurm::json::history::{self as json, Duration};
use muster_slurm::json::{AssociationId, Lazy, Number, Tres};

use crate::view::accounting::{cpu_micros, end_time, node_list, state_name, step_elapsed, total, waited};
use crate::view::gpu_usage;
use crate::view::job::{Job, Stream};
use crate::view::tres;
use crate::{names, rpc};

fn amounts(held: Option<&pb::Tres>) -> Vec<Tres> {
    Tres::list(held.map(tres::amounts).unwrap_or_default())
}

pub fn job(job: &Rc<Job>) -> json::Job<Lazy<impl Iterator<Item = json::Step> + use<>>> {
    let owner = job.clone();
    let steps = (0..job.steps().len()).map(move |at| step(&owner, &owner.steps()[at]));
    let info = &job.info;
    let request = job.request();
    let array = info.array.as_ref();
    let cluster = rpc::known_cluster_name();
    let per_cpu = matches!(request.memory, Some(Memory::MemoryPerCpu(_)));
    let pattern = |stream| job.pattern(stream).unwrap_or_default().into();
    json::Job {
        account: request.account().into(),
        allocation_nodes: job.allocated().map_or(0, |tres| tres.nodes),
        array: json::Array {
            job_id: array.map_or(0, |array| array.id),
            limits: json::ArrayLimits::throttle(array.map_or(0, |array| array.throttle)),
            task_id: array.and_then(|array| array.index).into(),
            task: job.waiting_indices(),
        },
        association: AssociationId::new(cluster, request.account(), job.user()),
        cluster: cluster.into(),
        comment: json::Comment {
            administrator: String::new(),
            job: request.comment().into(),
            system: info.detail.clone(),
        },
        constraints: request.constraint().into(),
        derived_exit_code: job.run().and_then(|run| run.derived_exit).into(),
        exit_code: info.exit.into(),
        failed_node: job.failed_nodes(),
        flags: Vec::new(),
        group: job.group().into(),
        het: json::Het {
            job_id: info.het.map_or(0, |het| het.leader),
            job_offset: info.het.map(|het| het.offset).into(),
        },
        hold: job.reason().starts_with("JobHeld"),
        job_id: info.id,
        kill_request_user: info.cancelled_by.map_or("", names::user).into(),
        licenses: request.licenses().into(),
        name: job.name().into(),
        nodes: node_list(job).into(),
        partition: job.partition().into(),
        priority: info.priority.into(),
        qos: request.qos().into(),
        required: json::Required {
            cpus: job.spec.requested.cpus,
            memory_per_cpu: per_cpu.then(|| job.min_memory()).into(),
            memory_per_node: (!per_cpu).then(|| job.min_memory()).into(),
        },
        reservation: json::Reservation { id: 0, name: request.reservation().into() },
        restart_cnt: info.restarts,
        segment_size: request.segment(),
        state: json::State { current: vec![state_name(job.state())], reason: job.reason().into() },
        stderr: pattern(Stream::Error),
        stderr_expanded: job.path(Stream::Error).unwrap_or_default(),
        stdin: pattern(Stream::Input),
        stdin_expanded: job.path(Stream::Input).unwrap_or_default(),
        stdout: pattern(Stream::Output),
        stdout_expanded: job.path(Stream::Output).unwrap_or_default(),
        steps: Lazy::new(steps),
        submit_line: request.submit_line().into(),
        time: json::JobTimes {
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
        tres: json::JobTres { allocated: amounts(job.allocated()), requested: amounts(Some(&job.spec.requested)) },
        user: job.user().into(),
        wckey: json::Wckey { wckey: request.wckey().into(), flags: Vec::new() },
        working_directory: request.work_dir().into(),
    }
}

fn step(job: &Job, info: &pb::StepInfo) -> json::Step {
    let usage = info.usage.clone().unwrap_or_default();
    let hosts = muster_model::hostlist::expand(&info.nodes).unwrap_or_default();
    let used = |tasks: u64| {
        let always = [
            ("cpu", cpu_micros(&usage) / 1000 / tasks),
            ("mem", usage.total_rss_bytes / tasks),
            ("fs/disk", usage.read_bytes / tasks),
        ];
        let energy = usage.gpus.as_ref().and_then(|gpus| gpus.joules()).map(|joules| ("energy", joules / tasks));
        Tres::list(always.into_iter().chain(energy).chain(gpu_usage::means(&usage, tasks)))
    };
    json::Step {
        exit_code: info.exit.into(),
        nodes: json::StepNodes { count: hosts.len(), range: info.nodes.clone(), list: hosts },
        state: vec![state_name(info.state())],
        step: json::StepName { id: job.step_label(info), name: info.name.clone() },
        submit_line: info.submit_line.clone(),
        tasks: json::Tasks { count: info.tasks },
        time: json::StepTimes {
            elapsed: step_elapsed(info),
            end: info.end_time.into(),
            limit: Number::minutes(info.time_limit),
            start: info.start_time.into(),
            system: Duration::from_micros(usage.system_micros),
            total: Duration::from_micros(cpu_micros(&usage)),
            user: Duration::from_micros(usage.user_micros),
        },
        tres: json::StepTres {
            allocated: amounts(info.allocated.as_ref()),
            consumed: json::Consumed { total: vec![Tres::new("fs/disk", usage.written_bytes)] },
            requested: json::Requested {
                average: used(info.tasks.max(1).into()),
                max: Tres::list([("mem", usage.max_rss_bytes)].into_iter().chain(gpu_usage::peaks(&usage))),
                total: used(1),
            },
        },
    }
}
