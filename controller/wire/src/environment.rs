//! What `muster_slurm::variables` needs to know of a job.

use muster_conf::TopologyKind;
use muster_core::State;
use muster_core::domain::Allocation;
use muster_core::domain::*;
use muster_slurm::variables::{self, ArrayTask, Variables};

/// Empty for a job that has no nodes.
pub fn of(state: &State, job: &Job) -> Variables {
    let Some(run) = job.life().run() else { return Variables::default() };
    let mut het = None;
    let mut array = None;
    match job.status.member {
        Member::Part { size, .. } => {
            let parts = state.parts_of(job).filter_map(|other| Some(listed_part(state, other, other.life().run()?)));
            het = Some((size, parts.collect()));
        }
        Member::Task { index, .. } => {
            array = job.array().and_then(|id| state.array(id)).map(|array| ArrayTask {
                array: array.id,
                index,
                count: array.count,
                first: array.first,
                last: array.last,
                step: array.step,
            });
        }
        _ => {}
    }
    let owner = &job.shape.owner;
    let described = variables::Job {
        part: listed_part(state, job, run),
        het,
        array,
        labels: &job.labels,
        cluster: &state.config.cluster,
        user: &owner.name,
        uid: owner.uid,
        gid: owner.gid,
        attempt: job.status.attempt,
        start: run.started.unwrap_or(run.allocated),
        end: run.due(),
        main_node_address: run.allocations.first().map(|allocation| address(state, run, allocation.node)),
        aws_batch_variables: state
            .partition(&run.partition)
            .is_some_and(|partition| partition.config.aws_batch_variables),
    };
    described.variables()
}

/// With its nodes as `squeue` lists them.
fn listed_part<'a>(state: &State, job: &'a Job, run: &'a Run) -> variables::Part<'a> {
    part(state, job, run, &run.allocations.iter().collect::<Vec<_>>())
}

/// `allocations` are the run's, in some order.
pub fn part<'a>(state: &State, job: &'a Job, run: &'a Run, allocations: &[&Allocation]) -> variables::Part<'a> {
    let needs = &job.shape.needs;
    let counts_tasks = needs.tasks.is_some() || needs.tasks_per_node.is_some();
    variables::Part {
        id: job.id,
        name: job.name(),
        partition: &run.partition,
        ask: &job.shape.ask,
        nodelist: state.hostlist(allocations.iter().map(|allocation| allocation.node)),
        cpus: allocations.iter().map(|allocation| allocation.cores.len()).collect(),
        tasks: counts_tasks.then(|| allocations.iter().map(|allocation| allocation.tasks).collect()),
    }
}

/// At which the job's other nodes reach this one. A node on the controller's own host may be known by loopback alone.
pub fn address(state: &State, run: &Run, node: NodeId) -> String {
    let is_local = |node: NodeId| state.node(node).record.address.is_some_and(|address| address.is_loopback());
    match state.node(node).record.address {
        Some(_) if is_local(node) && !run.allocations.iter().all(|allocation| is_local(allocation.node)) => {
            state.config.controller[0].clone()
        }
        Some(address) => address.to_string(),
        None => state.node(node).name().to_string(),
    }
}

/// `SLURM_TOPOLOGY_ADDR` and its pattern. `None` if the node's place is unknown.
pub fn topology_address(state: &State, node: NodeId) -> Option<(String, String)> {
    let node = state.node(node);
    let path = node.offer.switch.as_ref()?;
    let level = if state.config.topology.kind == TopologyKind::Block { "block." } else { "switch." };
    Some((format!("{path}.{}", node.name()), level.repeat(path.split('.').count()) + "node"))
}
