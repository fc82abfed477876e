//! Who is next.

use std::cmp::Ordering;

use muster_conf::{Order, Policy, Preempt};
use muster_model::{Span, Timestamp};

use super::fair_tree;
use crate::State;
use crate::domain::{Job, Partition, Shape};
use crate::state::{Consumer, QueueKey, UNLIMITED};

/// A share is charged this much in advance for all that it holds, so that one pass does not hand a whole
/// idle cluster to the share that is slightly ahead.
const ADVANCE: Span = Span::from_mins(10);

/// Under `responsive`, waiting shrinks a job's expected length, to nothing after this long: from then on it goes
/// before all that came later.
const PATIENCE: Span = Span::from_days(2);
/// The power of that shrinking. At first it halves a length in about eight hours.
const AGEING: i32 = 4;
/// Shorter runs than this, in seconds, say no more about a user's next job.
const SHORTEST_RUN: f64 = 10.0;

/// The order within a share. The lesser goes first.
#[derive(Debug, Clone, Copy, Default)]
pub struct Rank {
    /// Among those that may backfill; zero until a job has been blocked.
    pub backfill: f64,
    /// Negated, like `priority`.
    tier: (i64, i64),
    priority: i64,
    urgency: f64,
    place: (i64, i32, u32),
}

impl Ord for Rank {
    fn cmp(&self, other: &Self) -> Ordering {
        (self.tier.cmp(&other.tier))
            .then(self.backfill.total_cmp(&other.backfill))
            .then(self.priority.cmp(&other.priority))
            .then(self.urgency.total_cmp(&other.urgency))
            .then(self.place.cmp(&other.place))
    }
}

impl PartialOrd for Rank {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Rank {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Rank {}

/// Which share goes first: by the tier of its first job, then by what it has used. The bits of a number that is not
/// negative sort as the number does.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ShareRank((i64, i64), u64);

/// Each from 0 to 1.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Factors {
    pub age: f64,
    pub fair_share: f64,
    pub size: f64,
    pub partition: f64,
    pub qos: f64,
}

#[derive(Clone, Copy)]
pub struct Ranking<'a> {
    pub(super) state: &'a State,
    fair_shares: &'a fair_tree::Cache,
    now: Timestamp,
    order: Order,
}

impl<'a> Ranking<'a> {
    pub(super) fn new(state: &'a State, fair_shares: &'a fair_tree::Cache, now: Timestamp) -> Self {
        let unset = if state.config.shares.is_empty() { Order::Arrival } else { Order::Shares };
        Self { state, fair_shares, now, order: state.config.scheduling.order.unwrap_or(unset) }
    }

    pub fn factors(&self, shape: &Shape, partition: &Partition, eligible: Timestamp) -> Factors {
        let state = self.state;
        let scheduling = &self.state.config.scheduling;
        if self.order != Order::Multifactor {
            return Factors::default();
        }
        let part = |value: f64, whole: f64| if whole > 0.0 { (value / whole).min(1.0) } else { 0.0 };
        let weighted = |weight: u32, factor: &dyn Fn() -> f64| if weight > 0 { factor() } else { 0.0 };
        let weights = scheduling.weights;
        Factors {
            age: part((self.now - eligible).secs_f64(), scheduling.max_age.secs_f64()),
            fair_share: weighted(weights.fair_share, &|| {
                self.fair_shares.factor(&Consumer::member_in(shape, state.member_partition(shape, &partition.name)))
            }),
            size: weighted(weights.size, &|| {
                let size = part(shape.needs.least().cpus as f64, partition.cpus as f64);
                if scheduling.favor_small { 1.0 - size } else { size }
            }),
            partition: weighted(weights.partition, &|| {
                let highest = state.partitions.iter().map(|other| other.config.priority_factor).max();
                part(partition.config.priority_factor.into(), highest.unwrap_or(0).into())
            }),
            qos: weighted(weights.qos, &|| {
                let own = state.site.accounts.qos(shape.qos()).map_or(0, |qos| qos.priority);
                part(own.into(), state.site.accounts.highest_qos_priority().into())
            }),
        }
    }

    /// Below 1 for a job that is nicer than its factors are high, so that nice always counts.
    fn signed_priority(&self, shape: &Shape, partition: &Partition, eligible: Timestamp) -> i64 {
        let factors = self.factors(shape, partition, eligible);
        let weights = self.state.config.scheduling.weights;
        let sum = factors.age * f64::from(weights.age)
            + factors.fair_share * f64::from(weights.fair_share)
            + factors.size * f64::from(weights.size)
            + factors.partition * f64::from(weights.partition)
            + factors.qos * f64::from(weights.qos);
        shape.ask.priority.map_or((sum.round() as i64).max(1) - i64::from(shape.ask.nice.unwrap_or(0)), i64::from)
    }

    /// As commands show it: 0 for a job that is held.
    pub fn priority(&self, job: &Job, partition: Option<&Partition>) -> u32 {
        let eligible = job.status.gates.eligible.filter(|_| job.is_pending()).unwrap_or(self.now);
        let priority = partition.map_or(1, |partition| self.signed_priority(&job.shape, partition, eligible));
        if job.status.gates.hold.is_some() { 0 } else { priority.clamp(1, u32::MAX.into()) as u32 }
    }

    pub fn rank(&self, shape: &Shape, partition: &Partition, key: QueueKey, backfilling: bool) -> Rank {
        let scheduling = &self.state.config.scheduling;
        // Or a job that was preempted would start again ahead of the one that it made room for.
        let preemptor = || self.state.site.accounts.qos(shape.qos()).filter(|qos| !qos.preempt.is_empty());
        let preemptor = (scheduling.preempt == Preempt::Qos).then(preemptor).flatten();
        let (urgency, backfill) = match scheduling.policy {
            Policy::Responsive => self.responsiveness(shape, key),
            Policy::EasySjbf => (0.0, shape.time_limit().finite().unwrap_or(UNLIMITED).secs_f64()),
            Policy::Fcfs | Policy::Easy | Policy::Deep => (0.0, 0.0),
        };
        Rank {
            backfill: if backfilling { backfill } else { 0.0 },
            tier: (-i64::from(partition.config.tier), preemptor.map_or(0, |qos| -1 - i64::from(qos.priority))),
            priority: -self.signed_priority(shape, partition, key.eligible),
            urgency,
            place: (key.place, key.within_place, key.index),
        }
    }

    pub fn has_shares(&self) -> bool {
        self.order == Order::Shares
    }

    pub fn reorders_backfill(&self) -> bool {
        matches!(self.state.config.scheduling.policy, Policy::EasySjbf | Policy::Responsive)
    }

    pub fn share_rank(&self, shape: &Shape, first: Rank) -> ShareRank {
        ShareRank(first.tier, if self.has_shares() { self.share_usage(shape).to_bits() } else { 0 })
    }

    fn share_usage(&self, shape: &Shape) -> f64 {
        let config = &self.state.config;
        let used = self.state.consumption.get(&Consumer::Share(shape.share().clone()));
        let used = used.map_or(0.0, |used| {
            used.core_seconds(self.now, config.scheduling.half_life) + used.cores() * ADVANCE.secs_f64()
        });
        used / config.shares.get(&**shape.share()).map_or(1.0, |share| share.weight)
    }

    /// The order of the queue, and the order of backfill.
    fn responsiveness(&self, shape: &Shape, key: QueueKey) -> (f64, f64) {
        let requested = shape.time_limit().finite().unwrap_or(UNLIMITED).secs_f64();
        let recent = self.state.consumption.get(&Consumer::member(shape)).map_or(&[][..], |used| &used.recent_runs);
        // Geometric means, because run times spread over orders of magnitude.
        let runs = recent.iter().map(|run| run.secs_f64().max(SHORTEST_RUN));
        let usual = if recent.is_empty() { requested } else { runs.product::<f64>().powf(1.0 / recent.len() as f64) };
        let expected = (usual.min(requested) * requested).sqrt();
        let patience_left = 1.0 - ((self.now - key.eligible).secs_f64() / PATIENCE.secs_f64()).min(1.0);
        (expected * patience_left.powi(AGEING), expected)
    }
}
