//! Holding the scheduler's placements to the limits.

use std::collections::BTreeSet;

use muster_model::{TimeLimit, Timestamp};

use super::demand::Demand;
use super::{quotas, rules_with_parts};
use crate::State;
use crate::domain::{GPU, Gres, LimitScope, Limited, Name};
use crate::sched::Blocker;
use crate::sched::fit::{Placement, largest, totals_of};
use crate::sched::gang::Gang;

/// `None` if a part's partition is gone.
fn demands<'a>(state: &'a State, gang: &'a Gang, placements: Option<&[Placement]>) -> Option<Vec<Demand<'a>>> {
    let mut demands = Vec::with_capacity(gang.parts.len());
    for (at, part) in gang.parts.iter().enumerate() {
        let partition = state.partition(&part.partition)?;
        let totals = match placements {
            Some(placements) => totals_of(state, &placements[at].portions),
            None => part.shape.needs.least(),
        };
        demands.push(Demand { job: part.job, shape: &part.shape, partition, totals, submitting: 0 });
    }
    Some(demands)
}

/// Before a placement is known, by the least that the job needs.
pub fn gang_obstacle(state: &State, now: Timestamp, gang: &Gang, placements: Option<&[Placement]>) -> Option<Blocker> {
    demands(state, gang, placements).map_or(Some(Blocker::PartitionGone), |parts| super::obstacle(state, &parts, now))
}

pub fn time_within_quotas(state: &State, now: Timestamp, gang: &Gang, placements: &[Placement]) -> TimeLimit {
    let parts = demands(state, gang, Some(placements)).unwrap_or_default();
    let rules = rules_with_parts(state, &parts);
    let own = rules.iter().filter(|(rule, _)| rule.limit.scope == LimitScope::Quota);
    own.map(|(rule, parts)| quotas::longest_time(state, now, rule, parts)).min().unwrap_or(TimeLimit::Unlimited)
}

/// `None` if `place` finds no room. A job that would take any type of GPU gets one that its limits allow, and of a range
/// of nodes as many as they allow.
pub fn place_within_limits(
    state: &State,
    now: Timestamp,
    gang: &Gang,
    place: impl Fn(&Gang) -> Option<Vec<Placement>>,
) -> Option<Result<Vec<Placement>, Blocker>> {
    let widest = place(gang)?;
    let Some(blocker) = gang_obstacle(state, now, gang, Some(&widest)) else { return Some(Ok(widest)) };
    let is_allowed = |placements: &Vec<Placement>| gang_obstacle(state, now, gang, Some(placements)).is_none();
    let mut typed = of_allowed_types(state, now, gang, &blocker);
    if let Some(placements) = typed.find_map(|typed| place(&typed).filter(is_allowed)) {
        return Some(Ok(placements));
    }
    if !gang.parts.iter().any(|part| part.shape.needs.most_nodes) {
        return Some(Err(blocker));
    }
    let too_many = widest.iter().map(|placement| placement.portions.len() as u32).max()?;
    // Too few nodes for its tasks is no reason to try fewer.
    let nodes = largest(1, too_many, |nodes| place(&gang.narrowed(nodes)).as_ref().is_none_or(is_allowed));
    Some(place(&gang.narrowed(nodes)).filter(is_allowed).ok_or(blocker))
}

/// The gang with each type of GPU that its nodes have enough of and its limits allow, if its type is what blocks it.
pub fn of_allowed_types<'a>(
    state: &'a State,
    now: Timestamp,
    gang: &'a Gang,
    blocker: &Blocker,
) -> impl Iterator<Item = Gang> + use<'a> {
    let name: Option<Name> = match blocker {
        Blocker::Limit(hit) => match &hit.limit.resource {
            Limited::Gres(name, Some(_)) => Some(name.clone()),
            Limited::Billing => Some(GPU.into()),
            _ => None,
        },
        _ => None,
    };
    let kinds = name.as_ref().map(|name| open_types(state, gang, name)).unwrap_or_default();
    let typed = kinds.into_iter().filter_map(move |kind| Some(gang.of_type(name.as_ref()?, kind)));
    typed.filter(move |typed| gang_obstacle(state, now, typed, None).is_none())
}

/// The types that a part which names none could get.
fn open_types<'a>(state: &'a State, gang: &Gang, name: &str) -> BTreeSet<&'a Name> {
    let mut kinds = BTreeSet::new();
    for part in &gang.parts {
        let least = part.shape.needs.least();
        let is_open = |gres: &&Gres| gres.name.eq_ignore_ascii_case(name) && gres.kind.is_none();
        let Some(need) = least.gres.iter().find(is_open) else { continue };
        let on_each = need.count / u64::from(part.shape.needs.max_nodes.max(1));
        let offered = part.pools.iter().flat_map(|pool| &pool.nodes).flat_map(|&id| &state.node(id).offer.gres);
        kinds.extend(
            offered
                .filter(|gres| gres.name == need.name && gres.count >= on_each)
                .filter_map(|gres| gres.kind.as_ref()),
        );
    }
    kinds
}
