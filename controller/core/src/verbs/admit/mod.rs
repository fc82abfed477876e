//! Defaults and validation: from what was asked to a shape that the scheduler can trust.

mod access;
pub(super) mod defaults;
pub(super) mod facts;
pub(super) mod limits;
pub(super) mod rules;
mod topology;

use std::sync::Arc;

use muster_model::{TimeLimit, Timestamp};

use self::access::{check_share, fill_account, fill_qos, is_in_groups, open_partitions};
use self::defaults::fill_defaults;
use self::rules::apply_rules;
use self::topology::settle_topology;
use super::authorize::authorize;
use super::feasible::{check_names, make_feasible};
use super::{Caller, Right};
use crate::domain::*;
use crate::sched::pools::Pools;
use crate::{Refusal, State};

pub(super) const BAD_TIME: &str = "Requested time limit is invalid (missing or exceeds some limit)";
const BAD_RESERVATION: &str = "Requested reservation is invalid";

/// Whose request it is, and who is making it: they differ when an operator updates a job.
pub(super) struct Applicant<'a> {
    pub caller: &'a Caller,
    pub owner: &'a Owner,
    pub kind: JobKind,
    /// What the job was admitted with before, if it is not new. Only what differs from that needs permission.
    pub earlier: Option<&'a Ask>,
}

impl Applicant<'_> {
    /// An operator's update is beyond the site's rules and its hook.
    pub fn makes_exception(&self, state: &State) -> bool {
        self.earlier.is_some() && authorize(state, self.caller, Right::Operate).is_ok()
    }

    /// Of the partitions asked for, those that take the job. A new job goes on without the others.
    fn keep_open<'p>(
        &self,
        answers: Vec<(&'p Partition, Result<(), Refusal>)>,
        warnings: &mut Vec<String>,
    ) -> Result<Vec<&'p Partition>, Refusal> {
        let may_drop = self.earlier.is_none() && answers.iter().any(|(_, answer)| answer.is_ok());
        let mut open = Vec::new();
        for (partition, answer) in answers {
            match answer {
                Ok(()) => open.push(partition),
                Err(refusal) if may_drop => {
                    warnings.push(format!("the job will not use partition {}: {refusal}", partition.name))
                }
                Err(refusal) => return Err(refusal),
            }
        }
        Ok(open)
    }
}

fn names_of(partitions: &[&Partition]) -> Name {
    partitions.iter().map(|partition| &*partition.name).collect::<Vec<_>>().join(",").into()
}

fn listing<'a>(names: impl Iterator<Item = &'a str>) -> String {
    let names: Vec<&str> = names.take(30).collect();
    if names.is_empty() { "there are none".into() } else { format!("there are: {}", names.join(", ")) }
}

/// What only operators may ask for.
pub(super) fn check_favours(state: &State, caller: &Caller, ask: &Ask) -> Result<(), Refusal> {
    let may = authorize(state, caller, Right::Operate);
    if ask.nice.is_some_and(|nice| nice < 0) && may.is_err() {
        return Err(Refusal::invalid("Invalid --nice value", "only an operator may give a negative one"));
    }
    let named = |refusal: Refusal| Refusal::new(refusal.kind, format!("{refusal} (set a job's priority)"));
    if ask.priority.is_some() { may.map_err(named) } else { Ok(()) }
}

/// For one part of a job. [`limits::check_limits`] follows, for all parts together.
pub(super) fn admit(
    state: &State,
    pools: &mut Pools,
    now: Timestamp,
    who: &Applicant,
    ask: Ask,
    labels: &Labels,
    warnings: &mut Vec<String>,
) -> Result<Arc<Shape>, Refusal> {
    let mut ask = apply_rules(state, now, who, ask, warnings)?;
    fill_account(state, who, &mut ask)?;
    fill_qos(state, who, &mut ask)?;
    check_share(state, who.owner, &ask)?;
    let partitions = open_partitions(state, who, &ask, warnings)?;
    ask.partition = Some(names_of(&partitions));
    for partition in &partitions {
        if let Some(qos) = state.missing_qos(partition) {
            warnings.push(format!("partition {} names QOS {qos}, which does not exist", partition.name));
        }
    }
    fill_defaults(state, now, who, &mut ask, &partitions)?;
    settle_topology(state, who, &mut ask, warnings)?;
    let shape = Shape::new(who.owner.clone(), who.kind, ask)?;
    check_names(state, &shape)?;
    if shape.needs.cpus_per_gpu > 0 && shape.needs.shards().is_some() {
        warnings.push("--cpus-per-gpu has no effect on shards; use --cpus-per-task".into());
    }
    check_time(now, &shape)?;
    check_reservation(state, who, &shape)?;
    limits::check_memory(&shape, &partitions)?;
    let position = |name: &str| state.partitions.iter().position(|partition| &*partition.name == name);
    let partitions: Vec<usize> = shape.partitions().filter_map(position).collect();
    let shape = make_feasible(state, pools, shape, labels.submit_arch, &partitions)?;
    Ok(Arc::new(shape))
}

fn check_time(now: Timestamp, shape: &Shape) -> Result<(), Refusal> {
    if shape.ask.time_min.is_some_and(|least| TimeLimit::Finite(least) > shape.time_limit()) {
        return Err(Refusal::invalid(BAD_TIME, "--time-min is above the time limit"));
    }
    let least = shape.least_time().finite().unwrap_or_default();
    match shape.ask.deadline {
        Some(deadline) if now + least > deadline => {
            Err(Refusal::invalid(BAD_TIME, format!("{least} from now is past the deadline")))
        }
        _ => Ok(()),
    }
}

fn check_reservation(state: &State, who: &Applicant, shape: &Shape) -> Result<(), Refusal> {
    let Some(name) = &shape.ask.reservation else { return Ok(()) };
    let all = &state.site.reservations;
    let unknown = || {
        Refusal::invalid(
            BAD_RESERVATION,
            format!("{name:?} is unknown; {}", listing(all.iter().map(|reservation| &*reservation.name))),
        )
    };
    let reservation = all.get(name).ok_or_else(unknown)?;
    if reservation.admits(shape) && is_in_groups(state, who, reservation) {
        return Ok(());
    }
    Err(Refusal::invalid(
        "Access denied to requested reservation",
        format!("{name} is for other users, groups or accounts"),
    ))
}
