//! Clearing nodes for a more important job, and no more of them than it needs.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BTreeSet;

use muster_conf::{Preempt, PreemptMode};
use muster_model::{JobId, Span, Timestamp};

use super::fit::{Placement, nodes_of};
use super::gang::Gang;
use super::limits::place_within_limits;
use super::pools::Pool;
use super::search::{Arrange, Cost, Search, in_order};
use super::spares::{eviction_mode, preemption_terms};
use crate::State;
use crate::domain::{Eviction, Job, Name, Node, NodeId, Partition, TicketKind};

struct Victim {
    job: JobId,
    requeue: bool,
    grace: Span,
    /// The least important is taken first, and among equals the one that has run least.
    worth: (u32, u32, Span),
}

/// Room for a gang, once some jobs are gone.
pub(super) struct Clearance {
    /// Empty if enough jobs are on their way out already.
    pub evictions: Vec<(JobId, Eviction)>,
    pub placements: Vec<Placement>,
}

/// `None` if preemption makes no room for the gang.
pub(super) fn clear_nodes(search: Search, gang: &Gang) -> Option<Clearance> {
    let Search { state, now, .. } = search;
    if state.config.scheduling.preempt == Preempt::Off {
        return None;
    }
    search.count_visits(state.index.active.len());
    // A gang that could be preempted if it ran cannot keep its nodes from this one either.
    let replacing = state.index.tickets.iter().take_while(|((kind, _), _)| *kind == TicketKind::Replace);
    let among = state.index.active.iter().copied().chain(replacing.map(|&(_, id)| id));
    clear(search, gang, among, |job| as_victim(state, now, job, gang))
}

/// For a gang that is replacing failed nodes. `None` if its partitions' spares make no room for it.
pub(super) fn clear_spares(search: Search, gang: &Gang) -> Option<Clearance> {
    let Search { state, now, .. } = search;
    let partitions = gang.parts.iter().filter_map(|part| state.partition(&part.partition));
    let keepers: Vec<&Partition> = partitions.filter(|partition| partition.config.spares.is_some()).collect();
    let nodes = keepers.iter().flat_map(|keeper| keeper.nodes.iter().map(|&id| (&keeper.name, state.node(id))));
    let spares = nodes.filter(|(keeper, node)| node.offer.spare_of.contains(keeper));
    let borrowers: BTreeSet<JobId> =
        spares.flat_map(|(_, node)| &node.occupants).map(|occupant| occupant.job).collect();
    clear(search, gang, borrowers.into_iter(), |job| {
        let partition = state.partition(&job.life().run()?.partition)?;
        let mode = keepers.iter().find_map(|keeper| eviction_mode(state, &job.shape, partition, keeper))?;
        Some(Victim::new(state, now, job, partition, (mode, Span::ZERO)))
    })
}

fn clear(
    search: Search,
    gang: &Gang,
    among: impl Iterator<Item = JobId>,
    as_victim: impl Fn(&Job) -> Option<Victim>,
) -> Option<Clearance> {
    let Search { state, now, .. } = search;
    let mut leaving = Vec::new();
    let mut victims = Vec::new();
    for job in among.filter_map(|id| state.job(id)) {
        if !job.is_pending() && is_leaving(job) {
            leaving.push(job.id);
        // The parts of a heterogeneous job go together, so one that may not be preempted protects the others.
        } else if state.parts_of(job).all(|part| part.id == job.id || as_victim(part).is_some()) {
            victims.extend(as_victim(job));
        }
    }
    victims.sort_unstable_by_key(|victim| victim.job);
    let place = |search: Search, gang: &Gang, victims: &[Victim], arrange: Arrange| {
        let mut without: Vec<JobId> = leaving.iter().copied().chain(victims.iter().map(|victim| victim.job)).collect();
        without.sort_unstable();
        Search { without: &without, ..search }.at(gang, now, arrange)
    };
    if !leaving.is_empty()
        && let Some(placements) = place(search, gang, &[], &in_order)
    {
        return Some(Clearance { evictions: Vec::new(), placements });
    }
    if victims.is_empty() {
        return None;
    }
    // Nobody is preempted for a job that a limit would then keep from starting.
    let cost = |id: NodeId| cost_of_clearing(state.node(id), &victims);
    let cheapest_first = |pool: &Pool| {
        let mut nodes = pool.nodes.clone();
        nodes.sort_by_cached_key(|&id| cost(id));
        nodes
    };
    let without_victims =
        |gang: &Gang| place(Search { cost: &cost, ..search }, gang, &victims, &|pool| Cow::Owned(cheapest_first(pool)));
    let placements = place_within_limits(state, now, gang, without_victims)?.ok()?;

    let nodes = nodes_of(&placements);
    let chosen = |pool: &Pool| nodes.iter().copied().filter(|&id| pool.contains(id)).collect::<Vec<NodeId>>();
    let is_in_the_way = |job: &Job| {
        job.is_pending()
            || !job.shape.needs.licenses.is_empty()
            || job.life().run().is_some_and(|run| nodes.iter().any(|&id| run.allocation(id).is_some()))
    };
    victims.retain(|victim| state.job(victim.job).is_some_and(is_in_the_way));
    victims.sort_by_key(|victim| Reverse(victim.worth));
    let mut at = 0;
    while at < victims.len() {
        let spared = victims.remove(at);
        if place(search, gang, &victims, &|pool| Cow::Owned(chosen(pool))).is_none() {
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
    Some(Clearance { evictions: victims.iter().map(|victim| (victim.job, eviction(victim))).collect(), placements })
}

fn is_leaving(job: &Job) -> bool {
    job.life().alive().is_none_or(|run| run.eviction.as_ref().is_some_and(|eviction| !eviction.by_block))
}

/// By the most important victim on the node, and then by their number. `victims` are in order of id.
fn cost_of_clearing(node: &Node, victims: &[Victim]) -> Cost {
    let mut highest = (0, 0);
    let mut count = 0;
    for occupant in &node.occupants {
        if let Ok(at) = victims.binary_search_by_key(&occupant.job, |victim| victim.job) {
            let (tier, priority, _) = victims[at].worth;
            highest = highest.max((tier, priority));
            count += 1;
        }
    }
    [highest.0, highest.1, count]
}

fn as_victim(state: &State, now: Timestamp, job: &Job, gang: &Gang) -> Option<Victim> {
    let partition = match (job.life().run(), &job.status.ticket) {
        (Some(run), _) => &*run.partition,
        _ if job.leader() == gang.leader => return None,
        (None, Some(ticket)) => &*ticket.partition,
        (None, None) => job.shape.partitions().next()?,
    };
    let partition = state.partition(partition)?;
    let may_preempt = if state.config.scheduling.preempt == Preempt::Qos {
        state.site.accounts.qos(gang.shape().qos())?.preempt.iter().any(|name| &**name == job.shape.qos())
    } else {
        partition.config.tier < state.partition(&gang.parts[0].partition)?.config.tier
    };
    let terms = preemption_terms(state, &job.shape, partition);
    (may_preempt && terms.0 != PreemptMode::Off).then(|| Victim::new(state, now, job, partition, terms))
}

impl Victim {
    fn new(
        state: &State,
        now: Timestamp,
        job: &Job,
        partition: &Partition,
        (mode, grace): (PreemptMode, Span),
    ) -> Self {
        let priority = state.site.accounts.qos(job.shape.qos()).map_or(0, |qos| qos.priority);
        let worth = (partition.config.tier, priority, job.life().elapsed(now));
        Self { job: job.id, requeue: mode == PreemptMode::Requeue, grace, worth }
    }
}
