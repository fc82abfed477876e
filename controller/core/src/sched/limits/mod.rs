//! Whether a job may run, whatever is free: its partition, its QOS and its accounts.
//!
//! Every limit is checked here, for all parts of a job together. A submission, an update and a requeue ask with the
//! least that the job could take. A start asks with what the job would really get.

mod demand;
mod hit;
mod placement;
mod quotas;
mod rules;

pub use demand::Demand;
pub use hit::{LimitHit, Source};
use muster_conf::PartitionState;
use muster_model::{Span, TimeLimit, Timestamp, Uid};
pub(crate) use placement::{gang_obstacle, of_allowed_types, place_within_limits, time_within_quotas};
pub use quotas::{QuotaUsage, jobs_over_quota, quota_usage};
use rules::{Rule, rules};

use super::Blocker;
use crate::State;
use crate::domain::{Ask, Job, LimitScope, Limited, MemoryNeed, Needs, Owner, Partition};
use crate::state::{Scope, Tally};

/// Why the job may not start now.
pub fn obstacle(state: &State, parts: &[Demand], now: Timestamp) -> Option<Blocker> {
    for part in parts {
        let partition = part.partition;
        if matches!(partition.config.state, PartitionState::Down | PartitionState::Inactive) {
            return Some(Blocker::PartitionClosed(partition.name.clone(), partition.config.state));
        }
    }
    if let Some(blocker) = parts.iter().find_map(|part| foreign_account(state, part)) {
        return Some(blocker);
    }
    if let Some(blocker) = partition_bounds(parts) {
        return Some(blocker);
    }
    for name in parts.iter().filter_map(|part| part.shape.ask.reservation.as_ref()) {
        if !state.site.reservations.get(name).is_some_and(|reservation| reservation.is_active(now)) {
            return Some(Blocker::Reservation(name.clone()));
        }
    }
    if let Some(hit) = first_hit(state, now, parts, |_| true) {
        return Some(Blocker::Limit(Box::new(hit)));
    }
    parts.iter().find_map(|part| share_reserve(state, part, parts))
}

/// Whether the user may name only their own accounts and QOS. Every cluster has root's association from the start, so
/// that one says nothing about what the site wants.
pub fn is_bound_to_associations(state: &State, owner: &Owner) -> bool {
    state.config.accounting.require_account || owner.uid != Uid::ROOT && state.site.accounts.user(&owner.name).is_some()
}

/// The owner's associations may have changed since the submission. Outside them, the job would escape their limits.
fn foreign_account(state: &State, Demand { shape, partition, .. }: &Demand) -> Option<Blocker> {
    let account = shape.ask.account.as_ref()?;
    let is_own = state.site.accounts.member_in(account, &shape.owner.name, &partition.name).is_some();
    (!is_own && is_bound_to_associations(state, &shape.owner)).then(|| Blocker::ForeignAccount(account.clone()))
}

/// The partitions' own bounds on time, nodes and memory.
pub fn partition_bounds(parts: &[Demand]) -> Option<Blocker> {
    for part in parts {
        let name = &part.partition.name;
        let config = &part.partition.config;
        let needs = &part.shape.needs;
        if let Some(blocker) = memory_bound(needs, part.partition) {
            return Some(blocker);
        }
        if part.shape.least_time() > config.max_time {
            return Some(Blocker::PartitionTime(name.clone(), config.max_time));
        }
        let allowed = config.max_nodes.unwrap_or(u32::MAX);
        let max = allowed.min(part.partition.nodes.len() as u32);
        let together: u64 = beside(part, parts).map(|other| other.totals.nodes).sum();
        if needs.min_nodes > max || needs.min_nodes < config.min_nodes || together > allowed.into() {
            return Some(Blocker::PartitionNodes { partition: name.clone(), min: config.min_nodes, max });
        }
    }
    None
}

/// For a job that needs more memory on a node than the partition allows, however it is spread. Placement keeps any
/// other job within that bound.
pub fn memory_bound(needs: &Needs, partition: &Partition) -> Option<Blocker> {
    let allowed = partition.config.max_memory_per_node?;
    let asked = match needs.memory? {
        MemoryNeed::PerNode(memory) => memory,
        MemoryNeed::PerCpu(each) => each.times(needs.cpus_per_task.max(needs.min_cpus_per_node)),
        MemoryNeed::PerGpu(each) => each.times(needs.gpus.least_on_node(1)),
        MemoryNeed::WholeNode => return None,
    };
    (asked > allowed).then(|| Blocker::PartitionMemory { partition: partition.name.clone(), asked, allowed })
}

/// The longest time limit that the partition, the QOS and the associations allow.
pub fn longest_time(state: &State, owner: &Owner, ask: &Ask, partition: &Partition) -> TimeLimit {
    let mut longest = partition.config.max_time;
    for rule in rules(state, owner, ask, partition) {
        if rule.limit.resource == Limited::Wall {
            longest = longest.min(TimeLimit::Finite(Span::from_secs(rule.limit.value)));
        }
    }
    longest
}

/// The first limit that the parts together would exceed, among those that `matter`.
pub fn first_hit(
    state: &State,
    now: Timestamp,
    parts: &[Demand],
    matter: impl Fn(&LimitHit) -> bool,
) -> Option<LimitHit> {
    let hit = |(rule, parts): (Rule, Vec<&Demand>)| match rule.limit.scope {
        LimitScope::Quota => quotas::check(state, now, rule, &parts),
        LimitScope::Minimum => check_minimum(state, rule, &parts),
        _ => check(state, rule, &parts),
    };
    rules_with_parts(state, parts).into_iter().filter_map(hit).find(matter)
}

/// Each rule that applies, with the parts that it applies to.
fn rules_with_parts<'a>(state: &State, parts: &'a [Demand<'a>]) -> Vec<(Rule, Vec<&'a Demand<'a>>)> {
    let mut bound: Vec<(Rule, Vec<&Demand>)> = Vec::new();
    for part in parts {
        for rule in rules(state, &part.shape.owner, &part.shape.ask, part.partition) {
            match bound.iter_mut().find(|(known, _)| *known == rule) {
                Some((_, others)) => others.push(part),
                None => bound.push((rule, vec![part])),
            }
        }
    }
    bound
}

fn check(state: &State, rule: Rule, parts: &[&Demand]) -> Option<LimitHit> {
    let resource = &rule.limit.resource;
    let mut all = Tally::default();
    let mut own = Tally::default();
    for scope in &rule.scopes {
        all = all.plus(&state.index.tally(scope));
        for part in parts {
            own = own.plus(&counted_already(state, part, scope));
        }
    }
    let amounts = parts.iter().map(|part| part.amount(state, resource));
    let asked = if *resource == Limited::Wall { amounts.max()? } else { amounts.fold(0, u64::saturating_add) };
    // A job that is in the queue may stay there, even if the limit has been lowered since.
    if asked == 0 || *resource == Limited::Submitted && asked <= own.submitted {
        return None;
    }
    let used = amount_used(resource, &all.minus(&own).unwrap_or_default());
    let is_over = used.saturating_add(asked) > rule.limit.value;
    is_over.then_some(LimitHit { source: rule.source, limit: rule.limit, used, asked })
}

fn check_minimum(state: &State, rule: Rule, parts: &[&Demand]) -> Option<LimitHit> {
    let takes_all_memory = |part: &&Demand| part.shape.needs.memory == Some(MemoryNeed::WholeNode);
    if rule.limit.resource == Limited::Memory && parts.iter().any(takes_all_memory) {
        return None;
    }
    let asked = parts.iter().map(|part| part.amount(state, &rule.limit.resource)).fold(0, u64::saturating_add);
    (asked < rule.limit.value).then_some(LimitHit { source: rule.source, limit: rule.limit, used: 0, asked })
}

/// A pending job counts as submitted, and as running while it gathers nodes.
fn counted_already(state: &State, part: &Demand, scope: &Scope) -> Tally {
    let matters = |job: &&Job| part.submitting > 0 || job.is_gathering();
    state.job(part.job).filter(matters).map(|job| Tally::within(job, scope, state)).unwrap_or_default()
}

fn amount_used(resource: &Limited, tally: &Tally) -> u64 {
    match resource {
        Limited::Jobs => tally.jobs,
        Limited::Submitted => tally.submitted,
        _ => tally.held.amount(resource),
    }
}

/// The parts that are in this one's partition, itself included.
fn beside<'a>(part: &'a Demand, parts: &'a [Demand]) -> impl Iterator<Item = &'a Demand<'a>> {
    parts.iter().filter(|other| other.partition.name == part.partition.name)
}

fn share_reserve(state: &State, part: &Demand, parts: &[Demand]) -> Option<Blocker> {
    let partition = part.partition;
    let percent = partition.config.reserve_percent;
    if percent == 0 {
        return None;
    }
    let own = Scope::PartitionShare(partition.name.clone(), part.shape.share().clone());
    let active = state.index.active_shares(&partition.name) + u32::from(state.index.tally(&own).jobs == 0);
    let reserved = partition.cpus as f64 * (f64::from(percent) / 100.0).powi(active as i32);
    let allowed_cpus = partition.cpus.saturating_sub(reserved.ceil() as u64);
    let scope = Scope::Partition(partition.name.clone());
    let mut cpus = state.index.tally(&scope).held.cpus;
    for other in beside(part, parts) {
        cpus = cpus - counted_already(state, other, &scope).held.cpus + other.totals.cpus;
    }
    (cpus > allowed_cpus).then_some(Blocker::ShareReserve { allowed_cpus })
}
