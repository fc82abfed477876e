//! Slurm's `GrpTRESMins`: limits on all that an association or a QOS uses over time.
//!
//! A job starts only if it can run to its time limit within them, unless the site has jobs stopped instead.

use std::collections::BTreeMap;

use muster_model::{JobId, Span, TimeLimit, Timestamp};

use super::demand::Demand;
use super::hit::{LimitHit, Source};
use super::rules::{Rule, rules};
use crate::State;
use crate::domain::{Limit, LimitScope, Shape, Totals};
use crate::state::Consumer;

const MINUTE: u64 = Span::from_mins(1).0;
/// Where jobs are stopped, one that cannot end in time starts only with at least this part of the quota left. Otherwise
/// every minute that fades would let the queue start, only to be stopped.
const LEAST_PART_LEFT: u64 = 10;

/// As amounts times milliseconds.
#[derive(Debug, Clone, Default)]
pub struct QuotaUsage {
    pub so_far: Totals,
    /// Of running jobs, up to their time limits.
    pub ahead: Totals,
}

/// Of all that have any.
pub fn quota_usage(state: &State, now: Timestamp) -> BTreeMap<Consumer, QuotaUsage> {
    let mut all = running_usage(state, now);
    for consumer in state.consumption.keys().filter(|consumer| !matches!(consumer, Consumer::Share(_))) {
        let usage = all.entry(consumer.clone()).or_default();
        usage.so_far = usage.so_far.plus(&state.spent_by(consumer, now));
    }
    all
}

fn running_usage(state: &State, now: Timestamp) -> BTreeMap<Consumer, QuotaUsage> {
    let mut all: BTreeMap<Consumer, QuotaUsage> = BTreeMap::new();
    for job in state.index.active.iter().filter_map(|&id| state.job(id)) {
        let Some(run) = job.life().alive() else { continue };
        let ahead = run.used_in(job.life().time_left(now).unwrap_or_default());
        for (consumer, so_far) in state.spending_of(job, now) {
            let usage = all.entry(consumer).or_default();
            usage.so_far = usage.so_far.plus(&so_far);
            usage.ahead = usage.ahead.plus(&ahead);
        }
    }
    all
}

/// Whose usage counts against a quota that applies to this shape.
fn consumer(source: &Source, shape: &Shape) -> Option<Consumer> {
    match source {
        Source::Qos(name) => Some(Consumer::Qos(name.clone())),
        Source::Member(_, partition) => Some(Consumer::member_in(shape, partition.clone())),
        Source::Account(name) => Some(Consumer::Account(name.clone())),
        Source::Partition(_) => None,
    }
}

/// By the runs that have stopped.
fn spent(state: &State, now: Timestamp, rule: &Rule, shape: &Shape) -> u64 {
    consumer(&rule.source, shape).map_or(0, |consumer| state.spent_by(&consumer, now).amount(&rule.limit.resource))
}

/// With all that the running jobs may come to use.
fn taken(state: &State, now: Timestamp, rule: &Rule, shape: &Shape) -> u64 {
    let pledged = rule.scopes.iter().map(|scope| state.index.tally(scope).pledged.amount(&rule.limit.resource));
    pledged.fold(spent(state, now, rule, shape), u64::saturating_add)
}

/// How fast the part would use the resource up.
fn rate(state: &State, limit: &Limit, part: &Demand) -> f64 {
    part.amount(state, &limit.resource) as f64 * state.usage_factor(part.shape).get()
}

pub(super) fn check(state: &State, now: Timestamp, rule: Rule, parts: &[&Demand]) -> Option<LimitHit> {
    let minutes = |part: &&Demand| match (rate(state, &rule.limit, part), part.shape.least_time()) {
        (0.0, _) => 0,
        (rate, TimeLimit::Finite(length)) => (rate * length.secs_f64() / 60.0).ceil() as u64,
        (_, TimeLimit::Unlimited) => u64::MAX,
    };
    let asked = parts.iter().map(minutes).fold(0, u64::saturating_add);
    if asked == 0 {
        return None;
    }
    let shape = parts.first()?.shape;
    let exceeds = |(used, asked): &(u64, u64)| used.saturating_add(*asked) > rule.limit.value;
    let mut shortage = Some((taken(state, now, &rule, shape) / MINUTE, asked)).filter(exceeds)?;
    if state.config.accounting.stop_jobs_over_budget {
        let least_left = (rule.limit.value / LEAST_PART_LEFT).max(1);
        shortage = Some((spent(state, now, &rule, shape) / MINUTE, least_left)).filter(exceeds)?;
    }
    let (used, asked) = shortage;
    Some(LimitHit { source: rule.source, limit: rule.limit, used, asked })
}

/// For how long the parts may run under this quota.
pub(super) fn longest_time(state: &State, now: Timestamp, rule: &Rule, parts: &[&Demand]) -> TimeLimit {
    let rate: f64 = parts.iter().map(|part| rate(state, &rule.limit, part)).sum();
    if rate == 0.0 || state.config.accounting.stop_jobs_over_budget {
        return TimeLimit::Unlimited;
    }
    let left = rule.limit.value.saturating_sub(taken(state, now, rule, parts[0].shape) / MINUTE);
    TimeLimit::Finite(Span::from_mins((left as f64 / rate).min(u32::MAX.into()) as u64))
}

/// The running jobs that draw on a quota which is used up.
pub fn jobs_over_quota(state: &State, now: Timestamp) -> Vec<(JobId, LimitHit)> {
    let running = running_usage(state, now);
    let mut found = Vec::new();
    for job in state.index.active.iter().filter_map(|&id| state.job(id)) {
        let Some((run, partition)) = job.life().alive().and_then(|run| Some((run, state.partition(&run.partition)?)))
        else {
            continue;
        };
        for rule in rules(state, &job.shape.owner, &job.shape.ask, partition) {
            let resource = &rule.limit.resource;
            if rule.limit.scope != LimitScope::Quota || run.used_in(Span(MINUTE)).amount(resource) == 0 {
                continue;
            }
            let so_far = consumer(&rule.source, &job.shape)
                .and_then(|own| running.get(&own))
                .map_or(0, |usage| usage.so_far.amount(resource));
            let used = so_far.saturating_add(spent(state, now, &rule, &job.shape)) / MINUTE;
            let Rule { source, limit, .. } = rule;
            if used >= limit.value {
                found.push((job.id, LimitHit { source, limit, used, asked: 0 }));
                break;
            }
        }
    }
    found
}
