//! What a job asks of its limits.

use muster_model::JobId;

use crate::State;
use crate::domain::{Limited, Partition, Shape, Totals};
use crate::state::billing;

/// What a job, or one part of a heterogeneous job, would take in one partition.
#[derive(Debug, Clone)]
pub struct Demand<'a> {
    /// What this job already counts for is not counted twice.
    pub job: JobId,
    pub shape: &'a Shape,
    pub partition: &'a Partition,
    pub totals: Totals,
    /// How many jobs it stands for in the queue; 0 when the question is whether one may start.
    pub submitting: u64,
}

impl Demand<'_> {
    pub(super) fn amount(&self, state: &State, resource: &Limited) -> u64 {
        match resource {
            Limited::Jobs => 1,
            Limited::Submitted => self.submitting,
            Limited::Wall => self.shape.least_time().finite().map_or(u64::MAX, |span| span.secs()),
            Limited::Billing => billing(&state.config, &self.partition.name, &self.totals, &self.shape.needs.licenses),
            _ => self.totals.amount(resource),
        }
    }
}
