//! Filling in what a request leaves open, from its template, its partition and the configuration.

use muster_model::{Memory, Span, TimeLimit, Timestamp};

use super::{Applicant, listing};
use crate::domain::*;
use crate::sched::fit::PartitionRules;
use crate::sched::limits;
use crate::{Refusal, State};

pub fn with_template(state: &State, request: &JobRequest) -> Result<(Ask, Labels), Refusal> {
    let over = |ask: Ask, labels: Labels| (ask.patched(&request.ask), labels.patched(&request.labels));
    let templates = &state.config.templates;
    let Some(name) = &request.template else { return Ok(over(Ask::default(), Labels::default())) };
    let template = templates.get(&**name).ok_or_else(|| {
        Refusal::invalid(
            "Invalid template specified",
            format!("{name:?} is unknown; {}", listing(templates.keys().map(String::as_str))),
        )
    })?;
    Ok(over(template.ask(), template.labels()))
}

/// The defaults are those of the first partition.
pub(super) fn fill_defaults(
    state: &State,
    now: Timestamp,
    who: &Applicant,
    ask: &mut Ask,
    partitions: &[&Partition],
) -> Result<(), Refusal> {
    let partition = partitions[0];
    let config = &partition.config;
    let jobs = &state.config.jobs;
    let retries = ask.retries.unwrap_or(0) > 0;
    if retries && (ask.requeue == Some(false) || who.kind != JobKind::Batch) {
        return Err(Refusal::invalid(
            "Invalid --retries specification",
            "only a batch job that may be requeued can be retried",
        ));
    }
    ask.requeue.get_or_insert(jobs.requeue || retries);
    if partitions.iter().all(|partition| partition.config.exclusive) {
        ask.exclusive = Some(Exclusive::Node);
    }
    if config.min_nodes > 1 && ask.min_nodes.is_none() && ask.tasks.is_none() {
        ask.min_nodes = Some(config.min_nodes);
    }
    let gpus = [&ask.gres, &ask.gpus, &ask.gpus_per_node, &ask.gpus_per_task].map(Option::as_deref);
    let has_gpus = Gpus::parse(gpus)?.0.wanted() || ask.tasks_per_gpu.is_some();
    if has_gpus && ask.cpus_per_task.is_none() {
        ask.cpus_per_gpu = ask.cpus_per_gpu.or(config.default_cpus_per_gpu);
    }
    if matches!(ask.memory, Some(MemoryNeed::PerGpu(_))) && !has_gpus {
        return Err(Refusal::invalid(BAD_GRES, "--mem-per-gpu needs a request for GPUs"));
    }
    let default = |per_cpu: Option<Memory>, per_node: Option<Memory>| {
        per_cpu.map(MemoryNeed::PerCpu).or(per_node.map(MemoryNeed::PerNode))
    };
    ask.memory = (ask.memory.or(config.default_memory_per_gpu.filter(|_| has_gpus).map(MemoryNeed::PerGpu)))
        .or(default(config.default_memory_per_cpu, config.default_memory_per_node))
        .or(default(jobs.default_memory_per_cpu, jobs.default_memory_per_node))
        .map(|need| {
            if matches!(need, MemoryNeed::PerNode(Memory(0)) | MemoryNeed::PerCpu(Memory(0))) {
                MemoryNeed::WholeNode
            } else {
                need
            }
        });
    if partitions.len() == 1 {
        bound_memory(ask, partition);
    }
    if ask.time_limit.is_none() {
        ask.time_limit = Some(default_time(state, now, who, ask, partition));
    }
    Ok(())
}

/// The partition's, unless a limit, a reservation or a deadline would never let that start.
fn default_time(state: &State, now: Timestamp, who: &Applicant, ask: &Ask, partition: &Partition) -> TimeLimit {
    // A minute short, so that it still fits when it has waited a moment.
    let until = |start: Timestamp, end: Timestamp| {
        let minutes = (end - now.max(start)).secs() / 60;
        TimeLimit::Finite(Span::from_mins(minutes.saturating_sub(1).max(1)))
    };
    let mut limit = limits::longest_time(state, who.owner, ask, partition);
    if let Some(default) = partition.config.default_time {
        limit = limit.min(default);
    }
    if let Some(reservation) = ask.reservation.as_ref().and_then(|name| state.site.reservations.get(name)) {
        limit = limit.min(until(reservation.start, reservation.end));
    }
    if let Some(deadline) = ask.deadline.filter(|_| ask.time_min.is_none()) {
        limit = limit.min(until(now, deadline));
    }
    limit
}

/// Shows in the request what its only partition will make of it: more memory for each CPU than that allows takes
/// more CPUs. A job with several partitions keeps its request, and placement does the same in each.
fn bound_memory(ask: &mut Ask, partition: &Partition) {
    let config = &partition.config;
    if let (Some(MemoryNeed::WholeNode), Some(most)) = (ask.memory, config.max_memory_per_node) {
        ask.memory = Some(MemoryNeed::PerNode(most));
        return;
    }
    let Some(most) = config.max_memory_per_cpu else { return };
    let cpus_for = |memory: Memory| PartitionRules::of(partition).cpus_for(memory).min(1 << 20);
    match ask.memory {
        Some(MemoryNeed::PerCpu(each)) if each > most => {
            let factor = cpus_for(each);
            ask.cpus_per_task = Some(ask.cpus_per_task.unwrap_or(1).saturating_mul(factor));
            ask.memory = Some(MemoryNeed::PerCpu(Memory(each.0.div_ceil(factor.into()))));
        }
        Some(MemoryNeed::PerNode(memory)) if memory > most => {
            ask.min_cpus_per_node = ask.min_cpus_per_node.max(Some(cpus_for(memory)));
        }
        _ => {}
    }
}
