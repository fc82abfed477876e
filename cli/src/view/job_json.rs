//! A job as `squeue --json` and `scontrol --json show job` give it.

use muster_model::{hostlist, signal};
use muster_proto::pb;
use muster_proto::pb::job_request::Memory;
use serde_json::{Value, json};

use super::job::{Job, Stream, tidy_hosts};
use super::{select, state, tres};
use crate::object;
use crate::table::json::{minutes, number, set};

pub fn exit_code(exit: Option<pb::ExitStatus>) -> Value {
    let pb::ExitStatus { code, signal } = exit.unwrap_or_default();
    let signalled = signal > 0;
    json!({
        "status": [if signalled { "SIGNALED" } else if code > 0 { "ERROR" } else { "SUCCESS" }],
        "return_code": number((!signalled).then_some(code)),
        "signal": {"id": number(signalled.then_some(signal)), "name": signal::name(signal as i32).unwrap_or_default()},
    })
}

pub fn job(job: &Job, cluster: &str) -> Value {
    let (info, request) = (&job.info, job.request());
    let (array, het) = (info.array.as_ref(), info.het.as_ref());
    let per_cpu = matches!(request.memory, Some(Memory::MemoryPerCpu(_)));
    let per_node = matches!(request.memory, Some(Memory::MemoryPerNode(_)));
    let pattern = |stream| job.pattern(stream).map(|pattern| job.in_work_dir(pattern)).unwrap_or_default();
    object! {
        "account": request.account(),
        "accrue_time": set(info.eligible_time),
        "allocating_node": request.submit_host(),
        "array_job_id": set(array.map_or(0, |array| array.id)),
        "array_max_tasks": set(array.map_or(0, |array| array.throttle)),
        "array_task_id": number(array.and_then(|array| array.index)),
        "array_task_string": job.waiting_indices(),
        "batch_flag": job.is_batch(),
        "batch_host": job.run().map_or("", |run| &run.batch_host),
        "cluster": cluster,
        "command": request.command(),
        "comment": request.comment(),
        "contiguous": request.contiguous(),
        "cores_per_socket": number(request.cores_per_socket),
        "cpus": set(job.tres().cpus),
        "cpus_per_task": set(job.cpus_per_task()),
        "cpus_per_tres": job.cpus_per_tres().unwrap_or_default(),
        "current_working_directory": request.work_dir(),
        "deadline": set(request.deadline()),
        "dependency": info.dependency,
        "derived_exit_code": exit_code(job.run().and_then(|run| run.derived_exit)),
        "eligible_time": set(info.eligible_time),
        "end_time": set(info.end_time),
        "excluded_nodes": tidy_hosts(request.exclude()),
        "exit_code": exit_code(info.exit),
        "features": request.constraint(),
        "flags": json!([]),
        "gres_detail": job.run().iter().flat_map(|run| &run.shares).map(|share| &share.gres).filter(|gres| !gres.is_empty()).collect::<Vec<_>>(),
        "group_id": job.spec.gid,
        "group_name": job.group(),
        "het_job_id": set(het.map_or(0, |het| het.leader)),
        "het_job_id_set": job.het_ids().unwrap_or_default(),
        "het_job_offset": set(het.map_or(0, |het| het.offset)),
        "hold": job.reason().starts_with("JobHeld"),
        "job_id": info.id,
        "job_resources": job.run().map_or_else(|| json!({}), resources),
        "job_state": [state::name(job.state())],
        "licenses": request.licenses(),
        "mail_type": select::words(request.mail_type()),
        "mail_user": request.mail_user.as_deref().unwrap_or(job.user()),
        "max_nodes": set(request.max_nodes()),
        "memory_per_cpu": number(per_cpu.then(|| job.min_memory())),
        "memory_per_node": number(per_node.then(|| job.min_memory())),
        "memory_per_tres": job.memory_per_tres().unwrap_or_default(),
        "minimum_cpus_per_node": set(job.min_cpus_per_node()),
        "minimum_tmp_disk_per_node": set(request.tmp_disk()),
        "name": job.name(),
        "nice": request.nice(),
        "node_count": set(job.tres().nodes),
        "nodes": job.nodes(),
        "partition": job.partition(),
        "prefer": request.prefer(),
        "priority": set(info.priority),
        "qos": request.qos(),
        "requeue": request.requeue(),
        "required_nodes": tidy_hosts(request.nodelist()),
        "restart_cnt": info.restarts,
        "resv_name": request.reservation(),
        "scheduled_nodes": info.planned_nodes,
        "shared": match request.exclusive() {
            pb::Exclusive::No => json!([]),
            pb::Exclusive::Node => json!(["none"]),
            pb::Exclusive::User => json!(["user"]),
        },
        "sockets_per_node": number(request.sockets_per_node),
        "standard_error": pattern(Stream::Error),
        "standard_input": pattern(Stream::Input),
        "standard_output": pattern(Stream::Output),
        "start_time": set(info.start_time),
        "state_description": info.detail,
        "state_reason": job.reason(),
        "stderr_expanded": job.path(Stream::Error).unwrap_or_default(),
        "stdin_expanded": job.path(Stream::Input).unwrap_or_default(),
        "stdout_expanded": job.path(Stream::Output).unwrap_or_default(),
        "submit_line": request.submit_line(),
        "submit_time": set(info.submit_time),
        "suspend_time": set(job.run().map_or(0, |run| run.suspend_time)),
        "tasks": set(job.tasks()),
        "tasks_per_node": set(request.tasks_per_node()),
        "tasks_per_socket": number(request.tasks_per_socket),
        "time_limit": minutes(info.time_limit),
        "time_minimum": set(request.time_min() / 60),
        "tres_alloc_str": job.allocated().map(tres::text).unwrap_or_default(),
        "tres_per_job": job.tres_per_job().unwrap_or_default(),
        "tres_per_node": job.tres_per_node().unwrap_or_default(),
        "tres_per_task": job.tres_per_task().unwrap_or_default(),
        "tres_req_str": tres::text(&job.spec.requested),
        "user_id": job.spec.uid,
        "user_name": job.user(),
        "wckey": request.wckey(),
    }
}

fn resources(run: &pb::RunInfo) -> Value {
    let share = |(index, share): (usize, &pb::NodeShare)| {
        json!({
            "index": index,
            "name": share.node,
            "cpus": {"count": share.cores.len(), "used": 0},
            "memory": {"allocated": share.memory, "used": 0},
        })
    };
    json!({
        "cpus": run.allocated.as_ref().map_or(0, |tres| tres.cpus),
        "threads_per_core": set(1),
        "nodes": {
            "count": hostlist::expand(&run.nodes).map_or(0, |names| names.len()),
            "list": run.nodes,
            "allocation": run.shares.iter().enumerate().map(share).collect::<Vec<_>>(),
        },
    })
}

pub fn step(job: &Job, step: &pb::StepInfo) -> Value {
    json!({
        "id": job.step_label(step),
        "name": step.name,
        "nodes": step.nodes,
        "number_cpus": step.allocated.as_ref().map_or(0, |tres| tres.cpus),
        "number_tasks": step.tasks,
        "partition": job.partition(),
        "start_time": set(step.start_time),
        "state": [state::name(step.state())],
        "submit_line": step.submit_line,
        "time_limit": minutes(step.time_limit),
        "user_id": job.spec.uid,
        "user_name": job.user(),
    })
}
