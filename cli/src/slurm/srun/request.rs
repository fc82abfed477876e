//! What a step asks of its job.
//!
//! Inside a job, `srun` reads the variables that describe the job as if they were options. They give way to any
//! option that they would contradict.

use muster_model::{Span, TimeLimit, hostlist};
use muster_proto::pb;
use muster_slurm::job::{Exclusive, JobOptions, JobRequest, MemoryNeed, Name, Source, id};
use muster_slurm::option::OptionId;
use muster_slurm::variables::container::name_for_steps;
use muster_slurm::{Failure, Result};

use crate::output;

/// One part of a heterogeneous step, or the whole of an ordinary one.
pub struct Part {
    pub options: JobOptions,
    pub allocation: pb::AllocationPart,
    pub request: pb::StepRequest,
}

impl Part {
    fn new(options: JobOptions, allocation: &pb::AllocationPart, shape: pb::StepRequest) -> Self {
        let JobRequest { ask, labels, .. } = &options.request;
        let tasks = shape.tasks.or_else(|| tasks_that_fit(&options, allocation));
        let request = pb::StepRequest {
            tasks,
            job: allocation.job.as_ref().map_or(0, |job| job.id),
            name: text(&labels.name).unwrap_or_default(),
            distribution: ask.distribution.as_ref().map(|layout| layout.text().to_string()).unwrap_or_default(),
            // As in Slurm, a number of CPUs for each task means that many and no more.
            exact: (shape.exact || shape.cpus_per_task.is_some()) && options.source(id::WHOLE).is_none(),
            overlap: options.overlap,
            overcommit: ask.overcommit.unwrap_or(false),
            external_launcher: options.external_launcher,
            submit_line: text(&labels.submit_line).unwrap_or_default(),
            ..shape
        };
        Self { options, allocation: allocation.clone(), request }
    }

    pub fn job(&self) -> u32 {
        self.request.job
    }

    /// `None` if its tasks run on the host.
    pub fn container(&self) -> Option<pb::ContainerOptions> {
        let labels = &self.options.request.labels;
        let is_het = self.allocation.job.as_ref().is_some_and(|job| job.het.is_some());
        // A job of srun's own may have its image from a template, and the variables describe only a job's first part.
        let choose = |option: OptionId, own: &Option<Name>, of_part: Option<&str>| {
            let is_inherited = self.options.job_id.is_none() || is_het && !self.options.is_on_command_line(option);
            of_part.filter(|_| is_inherited).or(own.as_deref()).unwrap_or_default().to_owned()
        };
        let job = self.job_request();
        let image =
            choose(id::CONTAINER_IMAGE, &labels.container_image, job.and_then(|job| job.container_image.as_deref()));
        let parts_name = job.and_then(|job| job.container_name.as_deref()).map(name_for_steps);
        let has_own_image = self.options.job_id.is_none() || self.options.is_on_command_line(id::CONTAINER_IMAGE);
        let name = choose(id::CONTAINER_NAME, &labels.container_name, parts_name.filter(|_| !has_own_image));
        (!image.is_empty() || !name.is_empty()).then(|| pb::ContainerOptions {
            image,
            name,
            ..self.options.container.clone()
        })
    }

    pub fn job_request(&self) -> Option<&pb::JobRequest> {
        self.allocation.spec.as_ref()?.request.as_ref()
    }
}

/// As in Slurm, `--cpus-per-task` with nothing else to say how many tasks there are fills the job's CPUs.
fn tasks_that_fit(options: &JobOptions, allocation: &pb::AllocationPart) -> Option<u32> {
    let ask = &options.request.ask;
    let nodes = allocation.nodes.len() as u32;
    let each = ask.cpus_per_task.filter(|_| options.is_on_command_line(id::CPUS_PER_TASK))?;
    let job = allocation.spec.as_ref()?.request.as_ref()?;
    let counted = ask.tasks.or(ask.tasks_per_node).or(ask.tasks_per_gpu).or(ask.tasks_per_socket).is_some()
        || job.tasks.or(job.tasks_per_node).or(job.tasks_per_gpu).or(job.tasks_per_socket).is_some()
        || ask.gpus_per_task.is_some()
        || job.gpus_per_task.is_some();
    let narrowed = ask.max_nodes.or(ask.min_nodes).is_some_and(|most| most < nodes)
        || options.relative.is_some()
        || options.job_id.is_some() && (ask.nodelist.is_some() || ask.exclude.is_some());
    (!counted && !narrowed && !options.external_launcher && !options.pty)
        .then(|| allocation.nodes.iter().map(|node| (node.cpus / each).max(1)).sum())
}

/// The step that fills a job which `srun` has asked for itself.
pub fn as_whole_job(parts: Vec<JobOptions>, allocation: &pb::Allocation) -> Vec<Part> {
    let whole = |(options, allocation): (JobOptions, &pb::AllocationPart)| {
        let ask = &options.request.ask;
        let job = allocation.spec.as_ref().and_then(|spec| spec.request.clone()).unwrap_or_default();
        // The site's rules, or an update while it waited, may have made the job smaller.
        let granted = |own: Option<u32>, of_job: Option<u32>| Some(own?.min(of_job.unwrap_or(u32::MAX)));
        let shape = pb::StepRequest {
            tasks: granted(ask.tasks, job.tasks),
            tasks_per_node: granted(ask.tasks_per_node, job.tasks_per_node),
            cpus_per_task: granted(ask.cpus_per_task, job.cpus_per_task),
            nodelist: text(&ask.nodelist).filter(|_| ask.has_arbitrary_distribution()).unwrap_or_default(),
            exact: options.exact,
            gpus_per_task: text(&ask.gpus_per_task),
            tasks_per_gpu: ask.tasks_per_gpu,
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
    let named = allocation.parts.iter().position(is_named).unwrap_or(0);
    let ordinary = parts.len() == 1;
    let mut step = Vec::new();
    for (position, options) in parts.into_iter().enumerate() {
        for given in &options.given {
            if given.opt.job_only && given.source == Source::CommandLine {
                let name = given.opt.name();
                output::warn(format_args!("--{name} has no effect on a step of a job that is already running"));
            }
        }
        let groups: Vec<usize> = match &options.het_groups[..] {
            [] if ordinary || allocation.parts.len() == 1 => vec![named],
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
            let inherits = ordinary && allocation.parts.len() == 1 && !options.external_launcher;
            let options = without_outdated_counts(options.clone(), part);
            let shape = shape(&options, part, inherits);
            step.push(Part::new(options, part, shape));
        }
    }
    Ok(step)
}

/// A script's variables still count the nodes that its job has gone on without.
fn without_outdated_counts(mut options: JobOptions, allocation: &pb::AllocationPart) -> JobOptions {
    if allocation.job.as_ref().is_none_or(|job| job.failures.is_empty()) {
        return options;
    }
    if !options.is_on_command_line(id::NODES) && options.request.ask.min_nodes > Some(allocation.nodes.len() as u32) {
        (options.request.ask.min_nodes, options.request.ask.max_nodes) = (None, None);
    }
    let tasks_left = allocation.nodes.iter().map(|node| node.tasks).sum();
    if !options.is_on_command_line(id::NTASKS) && options.request.ask.tasks > Some(tasks_left) {
        options.request.ask.tasks = None;
        // Beside a count of tasks it was only a maximum.
        if !options.is_on_command_line(id::NTASKS_PER_NODE) {
            options.request.ask.tasks_per_node = None;
        }
    }
    options
}

fn shape(options: &JobOptions, allocation: &pb::AllocationPart, inherits: bool) -> pb::StepRequest {
    let ask = &options.request.ask;
    let typed = |option: OptionId| options.is_on_command_line(option);
    let any_typed = |options: &[OptionId]| options.iter().copied().any(typed);
    let listed =
        ask.nodelist.as_deref().and_then(|list| hostlist::expand(list).ok()).map_or(0, |hosts| hosts.len() as u32);

    let nodes_stand =
        typed(id::NODES) || inherits && !any_typed(&[id::EXCLUDE, id::RELATIVE]) && ask.min_nodes > Some(listed);
    let min_nodes = ask.min_nodes.filter(|_| nodes_stand);
    let tasks_per_node = ask.tasks_per_node.filter(|_| typed(id::NTASKS_PER_NODE) || inherits && !typed(id::NTASKS));
    let counted_otherwise =
        any_typed(&[id::NTASKS_PER_NODE, id::NTASKS_PER_GPU]) || typed(id::NODES) && tasks_per_node.is_some();
    let tasks = ask.tasks.filter(|_| typed(id::NTASKS) || inherits && !counted_otherwise);
    let nodes = min_nodes.or((listed > 0).then_some(listed)).unwrap_or(allocation.nodes.len() as u32);
    let fixed =
        ask.max_nodes.is_none_or(|most| most == nodes) && !any_typed(&[id::EXCLUDE, id::RELATIVE]) || typed(id::NODES);

    let gpus_typed = any_typed(&[id::GRES, id::GPUS, id::GPUS_PER_NODE, id::GPUS_PER_TASK, id::TRES_PER_TASK]);
    let gpus_per_task = text(&ask.gpus_per_task)
        .filter(|_| any_typed(&[id::GPUS_PER_TASK, id::TRES_PER_TASK]) || inherits && !gpus_typed);
    let cpus_typed = any_typed(&[id::CPUS_PER_TASK, id::TRES_PER_TASK]);
    let cpus_for_gpus = ask.cpus_per_gpu.filter(|_| typed(id::CPUS_PER_GPU)).and_then(|each| {
        let gpus = gpus_per_task.as_deref().map(gpu_count);
        if gpus.is_none() {
            output::warn("--cpus-per-gpu has no effect on a step without --gpus-per-task");
        }
        Some(each.saturating_mul(gpus?))
    });
    let memory = ask.memory.filter(|_| any_typed(&[id::MEM, id::MEM_PER_CPU]));
    let exclusive =
        typed(id::EXCLUSIVE) && ask.exclusive.unwrap_or_default() != Exclusive::No && !options.exclusive_job_only;
    pb::StepRequest {
        min_nodes,
        max_nodes: ask.max_nodes.filter(|_| nodes_stand),
        tasks: tasks.or(tasks_per_node.filter(|_| fixed && counted_otherwise).map(|each| each.saturating_mul(nodes))),
        tasks_per_node,
        cpus_per_task: cpus_for_gpus.or(ask.cpus_per_task.filter(|_| cpus_typed || inherits)),
        nodelist: text(&ask.nodelist).unwrap_or_default(),
        exclude: text(&ask.exclude).unwrap_or_default(),
        relative: options.relative,
        exact: options.exact || exclusive,
        gres: text(&ask.gres).filter(|_| typed(id::GRES) || !gpus_typed),
        gpus: text(&ask.gpus).filter(|_| typed(id::GPUS)),
        gpus_per_node: text(&ask.gpus_per_node).filter(|_| typed(id::GPUS_PER_NODE)),
        gpus_per_task,
        tasks_per_gpu: ask.tasks_per_gpu.filter(|_| typed(id::NTASKS_PER_GPU) || inherits),
        memory_per_node: if let Some(MemoryNeed::PerNode(size)) = memory { Some(size.0) } else { None },
        memory_per_cpu: if let Some(MemoryNeed::PerCpu(size)) = memory { Some(size.0) } else { None },
        time_limit: ask.time_limit.and_then(TimeLimit::finite).map(Span::secs),
        ..Default::default()
    }
}

fn text(name: &Option<Name>) -> Option<String> {
    name.as_deref().map(String::from)
}

/// The number of GPUs in `2`, `a100:2` or `a100:1,t4:1`.
pub fn gpu_count(text: &str) -> u32 {
    let count = |item: &str| item.rsplit(':').next().and_then(|count| count.parse().ok()).unwrap_or(1);
    text.split(',').map(count).fold(0, u32::saturating_add)
}
