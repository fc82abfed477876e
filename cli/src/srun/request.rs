//! What a step asks of its job.
//!
//! Inside a job, `srun` reads the variables that describe the job as if they were options. They give way to any
//! option that they would contradict.

use muster_model::hostlist;
use muster_proto::pb::job_request::Memory;
use muster_proto::pb::{self, Exclusive};

use crate::options::{JobOptions, Source};
use crate::shared::failure::{Failure, Result};
use crate::shared::output;

/// Options that choose or describe a job, and can mean nothing for a step.
const FOR_JOBS_ONLY: &str = "account acquire arch begin comment constraint contiguous cores-per-socket deadline dependency \
    hold interruptible licenses mail-type mail-user mem-per-gpu mincpus nice one-group partition prefer priority qos \
    reservation share-id signal sockets-per-node spread-job template time-min tmp use-min-nodes wckey";

/// One part of a heterogeneous step, or the whole of an ordinary one.
pub struct Part {
    pub options: JobOptions,
    pub allocation: pb::AllocationPart,
    pub request: pb::StepRequest,
}

impl Part {
    fn new(options: JobOptions, allocation: &pb::AllocationPart, shape: pb::StepRequest) -> Self {
        let asked = &options.request;
        let tasks = shape.tasks.or_else(|| tasks_that_fit(&options, allocation));
        let request = pb::StepRequest {
            tasks,
            job: allocation.job.as_ref().map_or(0, |job| job.id),
            name: asked.name.clone().unwrap_or_default(),
            distribution: asked.distribution.clone().unwrap_or_default(),
            // As in Slurm, a number of CPUs for each task means that many and no more.
            exact: (shape.exact || shape.cpus_per_task.is_some()) && options.source("whole").is_none(),
            overlap: options.overlap,
            overcommit: asked.overcommit.unwrap_or(false),
            external_launcher: options.external_launcher,
            submit_line: asked.submit_line.clone().unwrap_or_default(),
            ..shape
        };
        Self { options, allocation: allocation.clone(), request }
    }

    pub fn job(&self) -> u32 {
        self.request.job
    }

    pub fn job_request(&self) -> Option<&pb::JobRequest> {
        self.allocation.spec.as_ref()?.request.as_ref()
    }
}

/// As in Slurm, `--cpus-per-task` with nothing else to say how many tasks there are fills the job's CPUs.
fn tasks_that_fit(options: &JobOptions, allocation: &pb::AllocationPart) -> Option<u32> {
    let (asked, nodes) = (&options.request, allocation.nodes.len() as u32);
    let each = asked.cpus_per_task.filter(|_| options.source("cpus-per-task") == Some(Source::CommandLine))?;
    let job = allocation.spec.as_ref()?.request.as_ref()?;
    let counted = [asked, job].iter().any(|request| {
        request.tasks.or(request.tasks_per_node).or(request.tasks_per_gpu).or(request.tasks_per_socket).is_some()
            || request.gpus_per_task.is_some()
    });
    let narrowed = asked.max_nodes.or(asked.min_nodes).is_some_and(|most| most < nodes)
        || options.relative.is_some()
        || options.job_id.is_some() && (asked.nodelist.is_some() || asked.exclude.is_some());
    (!counted && !narrowed && !options.external_launcher && !options.pty)
        .then(|| allocation.nodes.iter().map(|node| (node.cpus / each).max(1)).sum())
}

/// For a job that `srun` has asked for itself.
pub fn as_whole_job(parts: Vec<JobOptions>, allocation: &pb::Allocation) -> Vec<Part> {
    let whole = |(options, allocation): (JobOptions, &pb::AllocationPart)| {
        let asked = &options.request;
        let arbitrary = asked.distribution.as_ref().is_some_and(|layout| layout.starts_with("arbitrary"));
        let shape = pb::StepRequest {
            tasks: asked.tasks,
            tasks_per_node: asked.tasks_per_node,
            cpus_per_task: asked.cpus_per_task,
            nodelist: asked.nodelist.clone().filter(|_| arbitrary).unwrap_or_default(),
            exact: options.exact,
            gpus_per_task: asked.gpus_per_task.clone(),
            tasks_per_gpu: asked.tasks_per_gpu,
            ..Default::default()
        };
        Part::new(options, allocation, shape)
    };
    parts.into_iter().zip(&allocation.parts).map(whole).collect()
}

pub fn within_job(
    parts: Vec<JobOptions>,
    allocation: &pb::Allocation,
    selector: &pb::JobSelector,
) -> Result<Vec<Part>> {
    let is_named = |part: &pb::AllocationPart| {
        part.job.as_ref().is_some_and(|job| match selector.het_offset {
            Some(offset) => job.het.is_some_and(|het| het.offset == offset),
            None => job.id == selector.id,
        })
    };
    let (named, ordinary) = (allocation.parts.iter().position(is_named).unwrap_or(0), parts.len() == 1);
    let mut step = Vec::new();
    for (position, options) in parts.into_iter().enumerate() {
        for name in FOR_JOBS_ONLY.split_whitespace().filter(|name| options.source(name) == Some(Source::CommandLine)) {
            output::warn(format_args!("--{name} has no effect on a step of a job that is already running"));
        }
        let groups: Vec<usize> = match &options.het_groups[..] {
            [] if ordinary => vec![named],
            [] => vec![position],
            groups => groups.iter().map(|&group| group as usize).collect(),
        };
        for group in groups {
            let missing = || {
                Failure::new(format!(
                    "job {} has no het group {group}: it has {} parts",
                    selector.id,
                    allocation.parts.len()
                ))
            };
            let part = allocation.parts.get(group).ok_or_else(missing)?;
            // The variables describe the first part, whichever the step is for.
            let inherits = allocation.parts.len() == 1 && !options.external_launcher;
            step.push(Part::new(options.clone(), part, shape(&options, part, inherits)));
        }
    }
    Ok(step)
}

fn shape(options: &JobOptions, allocation: &pb::AllocationPart, inherits: bool) -> pb::StepRequest {
    let asked = &options.request;
    let typed = |name: &str| options.source(name) == Some(Source::CommandLine);
    let any_typed = |names: &[&str]| names.iter().any(|name| typed(name));
    let counts = |name: &str| typed(name) || inherits;
    let listed =
        asked.nodelist.as_deref().and_then(|list| hostlist::expand(list).ok()).map_or(0, |hosts| hosts.len() as u32);

    let nodes_stand =
        typed("nodes") || inherits && !any_typed(&["exclude", "relative"]) && asked.min_nodes > Some(listed);
    let min_nodes = asked.min_nodes.filter(|_| nodes_stand);
    let tasks_per_node = asked.tasks_per_node.filter(|_| typed("ntasks-per-node") || inherits && !typed("ntasks"));
    let counted_otherwise =
        any_typed(&["ntasks-per-node", "ntasks-per-gpu"]) || typed("nodes") && tasks_per_node.is_some();
    let tasks = asked.tasks.filter(|_| typed("ntasks") || inherits && !counted_otherwise);
    let nodes = min_nodes.or((listed > 0).then_some(listed)).unwrap_or(allocation.nodes.len() as u32);
    let fixed =
        asked.max_nodes.is_none_or(|most| most == nodes) && !any_typed(&["exclude", "relative"]) || typed("nodes");

    let gpus_typed = any_typed(&["gres", "gpus", "gpus-per-node", "gpus-per-task", "tres-per-task"]);
    let gpus_per_task = asked
        .gpus_per_task
        .clone()
        .filter(|_| any_typed(&["gpus-per-task", "tres-per-task"]) || inherits && !gpus_typed);
    let cpus_typed = any_typed(&["cpus-per-task", "tres-per-task"]);
    let cpus_for_gpus = asked.cpus_per_gpu.filter(|_| typed("cpus-per-gpu")).and_then(|each| {
        let gpus = gpus_per_task.as_deref().map(super::binding::gpu_count);
        gpus.is_none().then(|| output::warn("--cpus-per-gpu has no effect on a step without --gpus-per-task"));
        Some(each.saturating_mul(gpus?))
    });
    let memory = asked.memory.filter(|_| any_typed(&["mem", "mem-per-cpu"]));
    let exclusive = typed("exclusive") && asked.exclusive() != Exclusive::No && !options.exclusive_job_only;
    pb::StepRequest {
        min_nodes,
        max_nodes: asked.max_nodes.filter(|_| nodes_stand),
        tasks: tasks.or(tasks_per_node.filter(|_| fixed && counted_otherwise).map(|each| each.saturating_mul(nodes))),
        tasks_per_node,
        cpus_per_task: cpus_for_gpus.or(asked.cpus_per_task.filter(|_| cpus_typed || inherits)),
        nodelist: asked.nodelist.clone().unwrap_or_default(),
        exclude: asked.exclude.clone().unwrap_or_default(),
        relative: options.relative,
        exact: options.exact || exclusive,
        gres: asked.gres.clone().filter(|_| typed("gres") || !gpus_typed),
        gpus: asked.gpus.clone().filter(|_| typed("gpus")),
        gpus_per_node: asked.gpus_per_node.clone().filter(|_| typed("gpus-per-node")),
        gpus_per_task,
        tasks_per_gpu: asked.tasks_per_gpu.filter(|_| counts("ntasks-per-gpu")),
        memory_per_node: if let Some(Memory::MemoryPerNode(size)) = memory { Some(size) } else { None },
        memory_per_cpu: if let Some(Memory::MemoryPerCpu(size)) = memory { Some(size) } else { None },
        time_limit: asked.time_limit.filter(|&limit| limit > 0),
        ..Default::default()
    }
}
