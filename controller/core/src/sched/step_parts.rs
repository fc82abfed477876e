//! The parts of a heterogeneous step that are in one job. Each gets nodes of its own.

use super::steps::{StepRequest, busy, place_step};
use crate::domain::{Job, NodeId, Run, StepAllocation};
use crate::{Refusal, State};

const INVALID: &str = "Invalid heterogeneous step";

/// In order of node id. A refusal of kind `Busy` means that other steps hold what they need.
pub fn place_parts(
    state: &State,
    job: &Job,
    run: &Run,
    parts: &[&StepRequest],
) -> Result<Vec<StepAllocation>, Refusal> {
    if let [only] = parts {
        return place_step(state, job, run, only);
    }
    let overlap = parts.iter().all(|part| part.overlaps());
    if !overlap && parts.iter().any(|part| part.overlaps()) {
        return Err(Refusal::invalid(INVALID, "give --overlap to all of its parts in a job, or to none"));
    }
    // Where an earlier part lands depends on other steps, so only an empty job shows that a later one can never fit.
    let unhindered = place_in_turn(state, job, run, parts, true)?;
    if overlap || !run.steps.hold_anything() {
        return Ok(unhindered);
    }
    let allocations = place_in_turn(state, job, run, parts, false).map_err(|_| busy())?;
    // If one part asks for GPUs, the step holds all that it sees.
    let holds_gpus = !parts.iter().all(|part| part.inherits_gpus(job));
    let sees_held_gpus = |allocation: &StepAllocation| {
        parts[usize::from(allocation.part)].inherits_gpus(job)
            && run.steps.held_on(allocation.node).is_some_and(|held| !held.gpus.is_empty() || held.shards > 0)
    };
    if holds_gpus && allocations.iter().any(sees_held_gpus) { Err(busy()) } else { Ok(allocations) }
}

fn place_in_turn(
    state: &State,
    job: &Job,
    run: &Run,
    parts: &[&StepRequest],
    overlap: bool,
) -> Result<Vec<StepAllocation>, Refusal> {
    let listed = parts.iter().map(|part| StepRequest::listed(state, &part.nodelist)).collect::<Result<Vec<_>, _>>()?;
    let mut all: Vec<StepAllocation> = Vec::new();
    for (position, part) in parts.iter().enumerate() {
        let later = listed[position + 1..].iter().flatten().copied();
        let mut shunned: Vec<NodeId> = all.iter().map(|allocation| allocation.node).chain(later).collect();
        if let Some(&twice) = listed[position].iter().find(|node| shunned.contains(node)) {
            return Err(Refusal::invalid(INVALID, format!("two of its parts name {}", state.node(twice).name())));
        }
        shunned.extend(StepRequest::listed(state, &part.exclude)?);
        let request = StepRequest { exclude: state.hostlist(shunned), overlap, ..(*part).clone() };
        let is_open_ended = part.min_nodes.or(part.max_nodes).is_none() && listed[position].is_empty();
        let placed = match is_open_ended && position + 1 < parts.len() {
            true => place_on_fewest_nodes(state, job, run, request),
            false => place_step(state, job, run, &request),
        };
        let explain = |refusal: Refusal| {
            let message = format!("{} (part {position} of the step; its parts do not share nodes)", refusal.message);
            Refusal { message, ..refusal }
        };
        let of_part = |allocation: StepAllocation| StepAllocation { part: position as u16, ..allocation };
        all.extend(placed.map_err(explain)?.into_iter().map(of_part));
    }
    all.sort_by_key(|allocation| allocation.node);
    Ok(all)
}

fn place_on_fewest_nodes(
    state: &State,
    job: &Job,
    run: &Run,
    request: StepRequest,
) -> Result<Vec<StepAllocation>, Refusal> {
    let place = |most: u32| {
        place_step(state, job, run, &StepRequest { min_nodes: Some(1), max_nodes: Some(most), ..request.clone() })
    };
    let counts: Vec<u32> = (1..run.allocations.len() as u32).collect();
    place(counts.partition_point(|&count| place(count).is_err()) as u32 + 1)
}
