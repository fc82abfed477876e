//! What `srun` and `salloc` ask for and are given.

use muster_conf::Mpi;
use muster_core::domain::*;
use muster_core::verbs::{Selection, StepRequest};
use muster_core::{Core, Refusal, State};
use muster_model::{JobId, Memory, RunKey, StepId};
use muster_proto::pb;
use muster_slurm::job::time_limit_of;
use muster_slurm::variables::entries;

use crate::environment;
use crate::jobs::{Detail, Page};

pub fn request(request: &pb::StepRequest) -> Result<StepRequest, Refusal> {
    let texts = [&request.gres, &request.gpus, &request.gpus_per_node, &request.gpus_per_task].map(Option::as_deref);
    let (gpus, others) = Gpus::parse(texts)?;
    // A step that names only other resources still sees the job's GPUs.
    let speaks_of_gpus = gpus.wanted() || texts.iter().any(Option::is_some) && others.is_empty();
    let per_node = request.memory_per_node.map(|mib| MemoryNeed::PerNode(Memory(mib)));
    Ok(StepRequest {
        job: JobId(request.job),
        name: request.name.as_str().into(),
        min_nodes: request.min_nodes,
        max_nodes: request.max_nodes,
        tasks: request.tasks,
        tasks_per_node: request.tasks_per_node,
        cpus_per_task: request.cpus_per_task,
        nodelist: request.nodelist.clone(),
        exclude: request.exclude.clone(),
        relative: request.relative,
        distribution: request.distribution.as_str().into(),
        exact: request.exact,
        overlap: request.overlap,
        overcommit: request.overcommit,
        external_launcher: request.external_launcher,
        gpus: speaks_of_gpus.then_some(gpus),
        shards: others.iter().find(|need| &*need.name == SHARD).map(|need| need.count).or(speaks_of_gpus.then_some(0)),
        shard_type: others.iter().find(|need| &*need.name == SHARD).and_then(|need| need.kind.clone()),
        tasks_per_gpu: request.tasks_per_gpu,
        memory: per_node.or(request.memory_per_cpu.map(|mib| MemoryNeed::PerCpu(Memory(mib)))),
        limit: request.time_limit.and_then(|seconds| time_limit_of(seconds).finite()),
    })
}

pub fn port(number: u32) -> Result<u16, Refusal> {
    u16::try_from(number).map_err(|_| Refusal::invalid("Invalid request", format!("{number} is not a port")))
}

pub fn launcher(request: &pb::CreateStepRequest, host: Option<std::net::IpAddr>) -> Result<Launcher, Refusal> {
    let port = port(request.port)?;
    let submit_line = request.parts.first().map_or("", |part| &part.submit_line).into();
    Ok(Launcher { host, port, key: request.idempotency_key, submit_line })
}

fn node(state: &State, run: &Run, id: NodeId, cpus: u32, tasks: u32) -> pb::AllocatedNode {
    pb::AllocatedNode {
        name: state.node(id).name().to_string(),
        address: environment::address(state, run, id),
        cpus,
        tasks,
    }
}

/// Of the part at this position among the requests.
pub fn layout(
    state: &State,
    parts: &[StepRequest],
    position: usize,
    key: RunKey,
    id: StepId,
) -> Option<pb::StepLayout> {
    let run = state.attempt(key)?.life().run()?;
    let request = parts.get(position)?;
    let in_job = parts[..position].iter().filter(|earlier| earlier.job == request.job).count();
    let allocations = &run.steps.get(&id)?.allocations;
    // An MPI library's launcher takes its daemon's SLURM_NODEID for a position in the list of nodes that it gave.
    let mut ranked: Vec<&StepAllocation> = if request.external_launcher {
        allocations.iter().collect()
    } else {
        state.in_rank_order(allocations, |allocation| allocation.node)
    };
    ranked.retain(|allocation| usize::from(allocation.part) == in_job);
    let nodes = ranked
        .iter()
        .map(|allocation| node(state, run, allocation.node, allocation.cores.len(), allocation.tasks))
        .collect();
    Some(pb::StepLayout {
        job: key.job.0,
        attempt: key.attempt.0,
        step: id.0,
        nodes,
        node_of_rank: request.ranks(state, &ranked),
    })
}

/// `None` unless the job has started and has not been told to stop.
pub fn allocation(core: &Core, job: &Job) -> Option<pb::Allocation> {
    let state = core.state();
    let config = &core.state().config;
    let name = |node: NodeId| state.node(node).name().clone();
    let part = |part: &Job| {
        let run = part.life().alive().filter(|run| run.started.is_some())?;
        let mut page = Page::new(config, &name, core.now(), Detail::default());
        page.add_live(core, part, &Selection::default());
        let mut page = page.finish();
        // The files of `srun` are kept when the script's are.
        if let Some(request) = page.specs.last_mut().and_then(|spec| spec.request.as_mut()).filter(|_| part.appends()) {
            request.append = Some(true);
        }
        let nodes = run
            .allocations
            .iter()
            .filter(|allocation| !part.has_lost(allocation.node))
            .map(|allocation| node(state, run, allocation.node, allocation.cores.len(), allocation.tasks))
            .collect();
        Some(pb::AllocationPart {
            job: page.jobs.pop(),
            spec: page.specs.pop(),
            nodes,
            environment: entries(&environment::of(state, part).0).map(String::from).collect(),
        })
    };
    let parts: Vec<pb::AllocationPart> = state.parts_of(job).map(part).collect::<Option<_>>()?;
    let (first_port, last_port) = config.srun_ports.unwrap_or_default();
    let default_mpi = match config.jobs.default_mpi {
        Mpi::Auto => "auto",
        Mpi::None => "none",
        Mpi::Pmi2 => "pmi2",
        Mpi::Pmix => "pmix",
    };
    Some(pb::Allocation {
        environment: parts.first()?.environment.clone(),
        parts,
        first_port: first_port.into(),
        last_port: last_port.into(),
        default_mpi: default_mpi.into(),
        kill_wait: config.jobs.kill_wait.secs(),
        has_interactive_step: config.jobs.interactive_step,
    })
}
