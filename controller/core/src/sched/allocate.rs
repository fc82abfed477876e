//! Turning a placement into an allocation.

use muster_model::{Indices, Span, TimeLimit};

use super::cores::{CoreWish, numa_of_gpu, pick_cores};
use super::fit::{Placement, Portion, largest};
use super::gang::{Gang, Part};
use super::limits;
use super::search::Search;
use super::timeline::Interval;
use crate::State;
use crate::domain::{Allocation, GPU, Gres, Needs, Run, Shards, Stage};
use crate::state::UNLIMITED;

/// One for each part of the gang.
pub fn runs(search: Search, gang: &Gang, placements: Vec<Placement>) -> Vec<Run> {
    let state = search.state;
    let longest = longest_limit(search, gang, &placements);
    let is_in_block = |portion: &Portion| state.group_of(state.node(portion.node)).block.is_some();
    let follows_block = gang.parts.iter().any(|part| part.shape.ask.time_min.is_some())
        && placements.iter().flat_map(|placement| &placement.portions).any(is_in_block);
    let mut runs = Vec::with_capacity(placements.len());
    for (part, placement) in gang.parts.iter().zip(placements) {
        let limit = longest.min(allowed_time(state, part));
        let run = Run {
            allocations: placement
                .portions
                .iter()
                .map(|portion| allocation_for(state, &part.shape.needs, portion, &runs))
                .collect(),
            partition: placement.partition,
            limit,
            limit_without_block: follows_block.then_some(limit),
            allocated: search.now,
            ..Run::default()
        };
        runs.push(run);
    }
    runs
}

/// The limit that it asked for, which with `--time-min` may be more than it is allowed.
fn allowed_time(state: &State, part: &Part) -> TimeLimit {
    let shape = &part.shape;
    match state.partition(&part.partition) {
        Some(partition) if shape.ask.time_min.is_some() => {
            shape.time_limit().min(limits::longest_time(state, &shape.owner, &shape.ask, partition))
        }
        _ => shape.time_limit(),
    }
}

/// With `--time-min`, as much more as its limits, its deadline and the claims on its nodes allow.
fn longest_limit(search: Search, gang: &Gang, placements: &[Placement]) -> TimeLimit {
    let Search { state, now, .. } = search;
    let full = gang.parts.iter().map(|part| allowed_time(state, part)).max().unwrap_or_default();
    if gang.parts.iter().all(|part| part.shape.ask.time_min.is_none()) {
        return full;
    }
    let deadlines =
        gang.parts.iter().filter_map(|part| part.shape.ask.deadline).map(|deadline| TimeLimit::Finite(deadline - now));
    let most = deadlines.fold(full, TimeLimit::min).min(limits::time_within_quotas(state, now, gang, placements));
    let holds = |length: Span| {
        let during = Interval { start: now, end: now + length };
        search.lacking_license(gang, during).is_none()
            && gang.parts.iter().zip(placements).all(|(part, placement)| {
                let fits = |portion: &Portion| {
                    let room = search.room(gang, part, state.node(portion.node), during);
                    room.is_ok_and(|room| room.least(portion.resources) == portion.resources)
                };
                search.is_within_reservation(part, during) && placement.portions.iter().all(fits)
            })
    };
    let longest = most.finite().unwrap_or(UNLIMITED);
    if holds(longest) {
        return most.max(TimeLimit::Finite(gang.length));
    }
    let minutes = largest(0, (longest.secs() / 60) as u32, |minutes| holds(Span::from_mins(minutes.into())));
    TimeLimit::Finite(Span::from_mins(minutes.into()).max(gang.length))
}

/// `earlier` are the runs of the gang's other parts, which the state does not have yet.
fn allocation_for(state: &State, needs: &Needs, portion: &Portion, earlier: &[Run]) -> Allocation {
    let node = state.node(portion.node);
    let held = node.occupants.iter().filter_map(|occupant| state.job(occupant.job)?.life().active());
    let mut busy_cores = vec![false; node.offer.capacity.cpus as usize];
    let mut busy_gpus = Vec::new();
    for allocation in held.chain(earlier).filter_map(|run| run.allocation(node.id)) {
        for core in allocation.cores.iter().filter(|&core| core < node.offer.capacity.cpus) {
            busy_cores[core as usize] = true;
        }
        busy_gpus.extend(allocation.gpus.iter().chain(allocation.shards.map(|shards| shards.gpu)));
    }
    let free_gpus = |slot: usize| {
        node.offer.gpu_numbers(slot).filter(|gpu| !busy_gpus.contains(gpu)).take(portion.resources.gres[slot] as usize)
    };
    let mut chosen = (0..).zip(portion.resources.gpu_units).filter(|&(_, units)| units > 0);
    let shards = needs.shards().and_then(|_| chosen.next());
    let shards = shards.map(|(gpu, count)| Shards { gpu, count, of: node.offer.shards[gpu as usize] });
    let gpus: Indices = if node.offer.shards.is_empty() {
        node.offer.slots(GPU, None).flat_map(free_gpus).collect()
    } else {
        chosen.map(|(gpu, _)| gpu).collect()
    };
    let wish = CoreWish {
        count: portion.resources.cpus,
        per_task: needs.cpus_per_task,
        most_per_socket: needs.tasks_per_socket.map(|tasks| tasks.saturating_mul(needs.cpus_per_task)),
        near: gpus.first().or(shards.map(|shards| shards.gpu)).and_then(|gpu| numa_of_gpu(node, gpu)),
    };
    let cores = pick_cores(node, (0..node.offer.capacity.cpus).filter(|&core| !busy_cores[core as usize]), wish);
    let counted = node.offer.gres.iter().zip(portion.resources.gres).filter(|(_, count)| *count > 0);
    let gres = counted.map(|(offered, count)| Gres { count, ..offered.clone() }).collect();
    Allocation {
        node: node.id,
        tasks: portion.tasks,
        cores,
        memory: portion.resources.memory,
        gpus,
        shards,
        gres,
        stage: Stage::Ordered,
    }
}
