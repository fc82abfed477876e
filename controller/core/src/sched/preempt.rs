//! Clearing nodes for a more important job, and no more of them than it needs.

use std::borrow::Cow;
use std::cmp::Reverse;

use muster_conf::{Preempt, PreemptMode};
use muster_model::{JobId, Span, Timestamp};

use super::fit::nodes_of;
use super::limits::place_within_limits;
use super::pools::Pool;
use super::search::{Arrange, Gang, Search, in_order};
use crate::State;
use crate::domain::{Eviction, Job, Name, NodeId};

struct Victim {
    job: JobId,
    requeue: bool,
    grace: Span,
    /// The least important is taken first, and among equals the one that has run least.
    worth: (u32, u32, Span),
}

/// `None` if preemption makes no room for the gang, and empty if enough jobs are on their way out already.
pub fn evictions_for(search: Search, gang: &Gang) -> Option<Vec<(JobId, Eviction)>> {
    let Search { state, now, .. } = search;
    if state.config.scheduling.preempt == Preempt::Off {
        return None;
    }
    search.count_visits(state.index.active.len());
    let mut leaving = Vec::new();
    let mut victims = Vec::new();
    for job in state.index.active.iter().filter_map(|&id| state.job(id)) {
        if is_leaving(job) {
            leaving.push(job.id);
        // The parts of a heterogeneous job go together, so one that may not be preempted protects the others.
        } else if state.parts_of(job).all(|part| part.id == job.id || as_victim(state, now, part, gang).is_some()) {
            victims.extend(as_victim(state, now, job, gang));
        }
    }

    let place = |gang: &Gang, victims: &[Victim], arrange: Arrange| {
        let mut without: Vec<JobId> = leaving.iter().copied().chain(victims.iter().map(|victim| victim.job)).collect();
        without.sort_unstable();
        Search { without: &without, ..search }.at(gang, now, arrange)
    };
    if !leaving.is_empty() && place(gang, &[], &in_order).is_some() {
        return Some(Vec::new());
    }
    if victims.is_empty() {
        return None;
    }
    // Nobody is preempted for a job that a limit would then keep from starting.
    let without_victims =
        |gang: &Gang| place(gang, &victims, &|pool| Cow::Owned(cheapest_first(state, pool, &victims)));
    let placements = place_within_limits(state, now, gang, without_victims)?.ok()?;

    let nodes = nodes_of(&placements);
    let chosen = |pool: &Pool| nodes.iter().copied().filter(|&id| pool.contains(id)).collect::<Vec<NodeId>>();
    let is_in_the_way = |job: &Job| {
        !job.shape.needs.licenses.is_empty()
            || job.life().run().is_some_and(|run| nodes.iter().any(|&id| run.allocation(id).is_some()))
    };
    victims.retain(|victim| state.job(victim.job).is_some_and(is_in_the_way));
    victims.sort_by_key(|victim| Reverse(victim.worth));
    let mut at = 0;
    while at < victims.len() {
        let spared = victims.remove(at);
        if place(gang, &victims, &|pool| Cow::Owned(chosen(pool))).is_none() {
            victims.insert(at, spared);
            at += 1;
        }
    }
    let cause: Name = format!("preempted by job {}", gang.leader).into();
    let eviction = |victim: &Victim| Eviction {
        at: now + victim.grace,
        requeue: victim.requeue,
        cause: cause.clone(),
        by_block: false,
    };
    Some(victims.iter().map(|victim| (victim.job, eviction(victim))).collect())
}

fn is_leaving(job: &Job) -> bool {
    job.life().alive().is_none_or(|run| run.eviction.as_ref().is_some_and(|eviction| !eviction.by_block))
}

/// By the most important victim on each node, and then by their number. `victims` are in order of id.
fn cheapest_first(state: &State, pool: &Pool, victims: &[Victim]) -> Vec<NodeId> {
    let mut nodes = pool.nodes.clone();
    nodes.sort_by_cached_key(|&id| {
        let mut highest = None;
        let mut count = 0;
        for occupant in &state.node(id).occupants {
            if let Ok(at) = victims.binary_search_by_key(&occupant.job, |victim| victim.job) {
                let (tier, priority, _) = victims[at].worth;
                highest = highest.max(Some((tier, priority)));
                count += 1;
            }
        }
        (highest, count)
    });
    nodes
}

fn as_victim(state: &State, now: Timestamp, job: &Job, gang: &Gang) -> Option<Victim> {
    let scheduling = &state.config.scheduling;
    let accounts = &state.site.accounts;
    let partition = &state.partition(&job.life().run()?.partition)?.config;
    let qos = accounts.qos(job.shape.qos());
    let (may_preempt, mode, grace) = if scheduling.preempt == Preempt::Qos {
        let is_listed = accounts.qos(gang.shape().qos())?.preempt.iter().any(|name| &**name == job.shape.qos());
        let grace = qos.map(|qos| qos.grace_time).filter(|&grace| grace > Span::ZERO);
        (is_listed, qos.and_then(|qos| qos.preempt_mode), grace)
    } else {
        let is_lower = partition.tier < state.partition(&gang.parts[0].partition)?.config.tier;
        (is_lower, partition.preempt_mode, partition.grace_time)
    };
    let mode = mode.unwrap_or(scheduling.preempt_mode);
    if !may_preempt || mode == PreemptMode::Off {
        return None;
    }
    Some(Victim {
        job: job.id,
        requeue: mode == PreemptMode::Requeue,
        grace: grace.unwrap_or(scheduling.grace_time),
        worth: (partition.tier, qos.map_or(0, |qos| qos.priority), job.life().elapsed(now)),
    })
}
