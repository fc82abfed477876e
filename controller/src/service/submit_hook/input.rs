//! The JSON that the hook reads. Sites' programs rely on its keys, which `docs/site-rules.md` lists.

use muster_core::domain::{Ask, Exclusive, JobKind, JobRequest, MemoryNeed};
use muster_core::verbs::{Caller, Facts, Proposal};
use muster_model::{Span, TimeLimit};
use serde_json::{Value, json};

pub fn describe(caller: &Caller, proposal: &Proposal, request: &JobRequest, script: &[u8]) -> Value {
    let Proposal { job, is_running, owner, kind, labels, facts } = proposal;
    let Facts { given, with_defaults, accounts: _, nodes, cpus, gpus, memory_per_node } = facts;
    let groups: Vec<&str> = caller.groups.iter().map(|group| &**group).collect();
    json!({
        "action": if job.is_some() { "update" } else { "submit" },
        "job_id": job.map(|id| id.0),
        "running": is_running,
        "user": &*owner.name,
        "uid": owner.uid.0,
        "groups": (caller.user.uid == owner.uid).then_some(groups),
        "interactive": *kind != JobKind::Batch,
        "name": labels.name.as_deref(),
        "comment": labels.comment.as_deref(),
        "wckey": labels.wckey.as_deref(),
        "work_dir": labels.work_dir.as_deref(),
        "container_image": labels.container_image.as_deref(),
        "array": request.array,
        "dependency": request.dependency,
        "script": (!script.is_empty()).then(|| String::from_utf8_lossy(script)),
        "partition": with_defaults.partition.as_deref(),
        "account": with_defaults.account.as_deref(),
        "qos": with_defaults.qos.as_deref(),
        "time_seconds": seconds(with_defaults),
        "nodes": nodes,
        "cpus": cpus,
        "gpus": gpus,
        "mem_mib": memory_per_node.0,
        "given": options(given),
    })
}

/// Under the names of `sbatch`'s options.
fn options(ask: &Ask) -> Value {
    let (mem, mem_per_cpu, mem_per_gpu) = match ask.memory {
        Some(MemoryNeed::PerNode(memory)) => (Some(memory.0), None, None),
        Some(MemoryNeed::WholeNode) => (Some(0), None, None),
        Some(MemoryNeed::PerCpu(memory)) => (None, Some(memory.0), None),
        Some(MemoryNeed::PerGpu(memory)) => (None, None, Some(memory.0)),
        None => (None, None, None),
    };
    json!({
        "partition": ask.partition.as_deref(),
        "account": ask.account.as_deref(),
        "qos": ask.qos.as_deref(),
        "reservation": ask.reservation.as_deref(),
        "time_seconds": seconds(ask),
        "nodes": ask.min_nodes,
        "max_nodes": ask.max_nodes,
        "ntasks": ask.tasks,
        "ntasks_per_node": ask.tasks_per_node,
        "cpus_per_task": ask.cpus_per_task,
        "mem_mib": mem,
        "mem_per_cpu_mib": mem_per_cpu,
        "mem_per_gpu_mib": mem_per_gpu,
        "gres": ask.gres.as_deref(),
        "gpus": ask.gpus.as_deref(),
        "gpus_per_node": ask.gpus_per_node.as_deref(),
        "gpus_per_task": ask.gpus_per_task.as_deref(),
        "licenses": ask.licenses.as_deref(),
        "constraint": ask.constraint.as_deref(),
        "nodelist": ask.nodelist.as_deref(),
        "exclude": ask.exclude.as_deref(),
        "exclusive": ask.exclusive.is_some_and(|exclusive| exclusive != Exclusive::No),
    })
}

fn seconds(ask: &Ask) -> Option<u64> {
    ask.time_limit.and_then(TimeLimit::finite).map(Span::secs)
}
