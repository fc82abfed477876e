//! A job as `sacct --json` gives it.

use muster_proto::pb;
use muster_proto::pb::job_request::Memory;
use serde_json::{Value, json};

use super::fields::{cpu_micros, end_time, node_list, state_name, step_elapsed, total, waited};
use crate::object;
use crate::shared::{names, rpc};
use crate::table::json::{minutes, number, set};
use crate::view::job::{Job, Stream};
use crate::view::job_json::exit_code;
use crate::view::tres;

fn duration(micros: u64) -> Value {
    json!({"seconds": micros / 1_000_000, "microseconds": micros % 1_000_000})
}

fn amounts(held: Option<&pb::Tres>) -> Value {
    tres::json(held.map(tres::amounts).unwrap_or_default())
}

pub fn job(job: &Job) -> Value {
    let (info, request) = (&job.info, job.request());
    let (array, cluster) = (info.array.as_ref(), rpc::known_cluster_name());
    let per_cpu = matches!(request.memory, Some(Memory::MemoryPerCpu(_)));
    let pattern = |stream| job.pattern(stream).unwrap_or_default();
    object! {
        "account": request.account(),
        "allocation_nodes": job.allocated().map_or(0, |tres| tres.nodes),
        "array": json!({
            "job_id": array.map_or(0, |array| array.id),
            "limits": {"max": {"running": {"tasks": array.map_or(0, |array| array.throttle)}}},
            "task_id": number(array.and_then(|array| array.index)),
            "task": job.waiting_indices(),
        }),
        "association": json!({"account": request.account(), "cluster": cluster, "partition": "", "user": job.user()}),
        "cluster": cluster,
        "comment": json!({"administrator": "", "job": request.comment(), "system": info.detail}),
        "constraints": request.constraint(),
        "derived_exit_code": exit_code(job.run().and_then(|run| run.derived_exit)),
        "exit_code": exit_code(info.exit),
        "flags": json!([]),
        "group": job.group(),
        "het": json!({"job_id": info.het.map_or(0, |het| het.leader), "job_offset": number(info.het.map(|het| het.offset))}),
        "hold": job.reason().starts_with("JobHeld"),
        "job_id": info.id,
        "kill_request_user": info.cancelled_by.map_or("", names::user),
        "licenses": request.licenses(),
        "name": job.name(),
        "nodes": node_list(job),
        "partition": job.partition(),
        "priority": set(info.priority),
        "qos": request.qos(),
        "required": json!({
            "CPUs": job.spec.requested.cpus,
            "memory_per_cpu": number(per_cpu.then(|| job.min_memory())),
            "memory_per_node": number((!per_cpu).then(|| job.min_memory())),
        }),
        "reservation": json!({"id": 0, "name": request.reservation()}),
        "restart_cnt": info.restarts,
        "state": json!({"current": [state_name(job.state())], "reason": job.reason()}),
        "stderr": pattern(Stream::Error),
        "stderr_expanded": job.path(Stream::Error).unwrap_or_default(),
        "stdin": pattern(Stream::Input),
        "stdin_expanded": job.path(Stream::Input).unwrap_or_default(),
        "stdout": pattern(Stream::Output),
        "stdout_expanded": job.path(Stream::Output).unwrap_or_default(),
        "steps": job.steps().iter().map(|info| step(job, info)).collect::<Vec<_>>(),
        "submit_line": request.submit_line(),
        "time": json!({
            "elapsed": info.elapsed,
            "eligible": info.eligible_time,
            "end": end_time(job),
            "limit": minutes(info.time_limit),
            "planned": set(waited(job)),
            "start": job.run().map_or(0, |_| info.start_time),
            "submission": info.submit_time,
            "suspended": job.run().map_or(0, |run| run.suspended_for),
            "system": duration(total(job, |usage| usage.system_micros)),
            "total": duration(total(job, cpu_micros)),
            "user": duration(total(job, |usage| usage.user_micros)),
        }),
        "tres": json!({"allocated": amounts(job.allocated()), "requested": amounts(Some(&job.spec.requested))}),
        "user": job.user(),
        "wckey": json!({"wckey": request.wckey(), "flags": []}),
        "working_directory": request.work_dir(),
    }
}

fn step(job: &Job, info: &pb::StepInfo) -> Value {
    let usage = info.usage.clone().unwrap_or_default();
    let hosts = muster_model::hostlist::expand(&info.nodes).unwrap_or_default();
    let used = |tasks: u64| {
        tres::json([
            ("cpu", cpu_micros(&usage) / 1000 / tasks),
            ("mem", usage.total_rss_bytes / tasks),
            ("fs/disk", usage.read_bytes / tasks),
        ])
    };
    json!({
        "exit_code": exit_code(info.exit),
        "nodes": {"count": hosts.len(), "range": info.nodes, "list": hosts},
        "state": [state_name(info.state())],
        "step": {"id": job.step_label(info), "name": info.name},
        "submit_line": info.submit_line,
        "tasks": {"count": info.tasks},
        "time": {
            "elapsed": step_elapsed(info),
            "end": set(info.end_time),
            "limit": minutes(info.time_limit),
            "start": set(info.start_time),
            "system": duration(usage.system_micros),
            "total": duration(cpu_micros(&usage)),
            "user": duration(usage.user_micros),
        },
        "tres": {
            "allocated": amounts(info.allocated.as_ref()),
            "consumed": {"total": tres::json([("fs/disk", usage.written_bytes)])},
            "requested": {"average": used(info.tasks.max(1).into()), "max": tres::json([("mem", usage.max_rss_bytes)]), "total": used(1)},
        },
    })
}
