//! What becomes of a request that is beyond a limit. As in Slurm, the job waits for the limit to be raised, unless
//! that is a limit on submissions or the site says otherwise.

use std::sync::Arc;

use muster_model::{JobId, Timestamp};

use super::{Applicant, BAD_TIME, names_of};
use crate::domain::*;
use crate::sched::Blocker;
use crate::sched::limits::{self, Demand, LimitHit, Source};
use crate::{Refusal, State};

const OVER_LIMIT: &str = "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)";

/// `shapes` are those of the job's parts, and each stands for so many `jobs`. The first part loses any
/// partition in which no more jobs may be submitted.
pub fn check_limits(
    state: &State,
    now: Timestamp,
    who: &Applicant,
    leader: JobId,
    shapes: &mut [Arc<Shape>],
    jobs: u32,
    warnings: &mut Vec<String>,
) -> Result<(), Refusal> {
    let mut answers = Vec::new();
    for partition in shapes[0].partitions().filter_map(|name| state.partition(name)) {
        let demands = demands(state, leader, shapes, partition, jobs);
        let hit = limits::first_hit(state, now, &demands, |hit| hit.limit.resource == Limited::Submitted);
        answers.push((partition, hit.map_or(Ok(()), |hit| Err(over_limit(&hit)))));
    }
    let asked_for = answers.len();
    let open = who.keep_open(answers, warnings)?;
    if open.len() < asked_for {
        let ask = Ask { partition: Some(names_of(&open)), ..shapes[0].ask.clone() };
        shapes[0] = Arc::new(Shape::new(who.owner.clone(), who.kind, ask)?);
    }

    let choices: Vec<Vec<Demand>> =
        open.iter().map(|partition| demands(state, leader, shapes, partition, jobs)).collect();
    if let Some(blocker) = in_every(&choices, |parts| limits::partition_bounds(parts)) {
        if state.config.jobs.enforce_partition_limits {
            let phrase = if matches!(blocker, Blocker::PartitionTime(..)) { BAD_TIME } else { BAD_NODE_COUNT };
            return Err(Refusal::invalid(phrase, blocker));
        }
        warnings.push(format!("{blocker}, so the job will wait until that changes"));
    }
    let denies = |name: &str| state.site.accounts.qos(name).is_some_and(|qos| qos.deny_on_limit);
    let is_denied = |hit: &LimitHit| match &hit.source {
        Source::Qos(name) => hit.is_permanent() && denies(name),
        _ => hit.is_permanent() && shapes.iter().any(|shape| denies(shape.qos())),
    };
    if let Some(hit) = in_every(&choices, |parts| limits::first_hit(state, now, parts, is_denied)) {
        return Err(over_limit(&hit));
    }
    if let Some(hit) = in_every(&choices, |parts| limits::first_hit(state, now, parts, LimitHit::is_permanent)) {
        warnings.push(format!("{hit}, so the job will wait until that changes"));
    }
    Ok(())
}

/// With the first part in this partition, and any others each in its own first.
fn demands<'a>(
    state: &'a State,
    leader: JobId,
    shapes: &'a [Arc<Shape>],
    first: &'a Partition,
    jobs: u32,
) -> Vec<Demand<'a>> {
    let mut demands = Vec::with_capacity(shapes.len());
    for (offset, shape) in shapes.iter().enumerate() {
        let own = shape.partitions().next().and_then(|name| state.partition(name));
        let Some(partition) = (if offset == 0 { Some(first) } else { own }) else { continue };
        let job = JobId(leader.0 + offset as u32);
        demands.push(Demand { job, shape, partition, totals: shape.needs.least(), submitting: jobs.into() });
    }
    demands
}

/// More memory than any of its partitions allows on a node is always refused, as in Slurm.
pub(super) fn check_memory(shape: &Shape, partitions: &[&Partition]) -> Result<(), Refusal> {
    match in_every(partitions.iter().copied(), |partition| limits::memory_bound(&shape.needs, partition)) {
        Some(blocker) => Err(Refusal::invalid("Memory specification can not be satisfied", blocker)),
        None => Ok(()),
    }
}

/// What is found in the first of the job's partitions, if something is found in each.
fn in_every<C, T>(choices: impl IntoIterator<Item = C>, find: impl Fn(C) -> Option<T>) -> Option<T> {
    let found: Option<Vec<T>> = choices.into_iter().map(find).collect();
    found?.into_iter().next()
}

fn over_limit(hit: &LimitHit) -> Refusal {
    Refusal::invalid(OVER_LIMIT, format!("{}: {hit}", hit.reason()))
}
