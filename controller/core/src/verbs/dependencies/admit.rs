//! Taking on a dependency, whose targets may have left memory.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use muster_model::{JobId, Timestamp};

use super::progress::{Progress, revision};
use crate::domain::*;
use crate::state::Awaited;
use crate::{Core, Refusal, State};

/// A circle is looked for among so many conditions, and no more.
const MAX_FOLLOWED: usize = 100_000;

impl Core {
    /// What has to be looked up in history before this dependency can be admitted.
    pub fn forgotten_targets(&self, text: &str) -> BTreeSet<Target> {
        let conditions = text.parse::<Dependency>().map(|dependency| dependency.as_written()).unwrap_or_default();
        let is_needed = |condition: &Condition| match (condition.when, condition.target) {
            (_, target) if !is_in_memory(&self.state, target) => true,
            (When::Corresponding, Target::Job(id) | Target::Array(id)) => self.state.has_forgotten_tasks(id),
            _ => false,
        };
        conditions.into_iter().filter(is_needed).map(|condition| in_history(condition.target)).collect()
    }
}

/// The gates that the request's dependency and begin time make. `history` answers for
/// [`Core::forgotten_targets`].
pub fn admit_gates(
    state: &State,
    now: Timestamp,
    request: &JobRequest,
    history: &BTreeMap<Target, Past>,
) -> Result<Gates, Refusal> {
    let text = request.dependency.as_deref().filter(|&text| text != "0").unwrap_or_default();
    let written: Dependency = text.parse()?;
    let mut conditions = written.as_written();
    for condition in &mut conditions {
        let past = history.get(&in_history(condition.target));
        if !is_in_memory(state, condition.target) && past.is_none_or(|past| past.may_go_on) {
            let named = condition.to_string().replace("(unfulfilled)", "");
            let cause = match past {
                None => format!("there is no such job as in {named}"),
                Some(_) => format!("the job in {named} is Slurm's, where more of it may still run; leave it out"),
            };
            return Err(Refusal::invalid(BAD_DEPENDENCY, cause));
        }
        if let Target::Job(id) | Target::Array(id) = condition.target {
            condition.target = if state.array(id).is_some() { Target::Array(id) } else { Target::Job(id) };
        }
    }
    let mut dependency = Dependency::new(written.any, conditions);
    let (revision, from) = revision(&dependency, dependency.conditions(), |condition| {
        let past = history.get(&condition.target).filter(|_| !is_in_memory(state, condition.target))?;
        Some(Progress::of_past(condition.when, past))
    });
    let is_fulfilled = dependency.is_fulfilled_by(&revision);
    dependency.revise(&revision);
    let dependency = (!is_fulfilled).then(|| Box::new(dependency));
    let begin = request.begin.max(from.filter(|&from| from > now));
    Ok(Gates { dependency, begin, ..Gates::default() })
}

fn is_in_memory(state: &State, target: Target) -> bool {
    match target {
        Target::Job(id) | Target::Array(id) => state.job(id).is_some() || state.array(id).is_some(),
        Target::Task(array, index) => state.task(array, index).is_some(),
        Target::Namesakes => true,
    }
}

/// Following the dependency must not lead back to the job. Returns how many conditions that took.
pub fn check_for_circle(state: &State, job: &Job, dependency: &Dependency) -> Result<usize, Refusal> {
    let is_own = |id: JobId| id == job.family() || job.parts().any(|part| part == id);
    let may_lead_back = has_dependents(state, job);
    let mut frontier: VecDeque<JobId> = dependency.conditions().filter_map(|condition| condition.target.id()).collect();
    let mut followed = 0;
    let mut seen = BTreeSet::new();
    while let Some(id) = frontier.pop_front() {
        if is_own(id) {
            return Err(Refusal::invalid("Circular job dependency", "the job would wait for itself"));
        }
        let Some(target) = state.job(id).filter(|_| may_lead_back && seen.insert(id)) else { continue };
        for condition in state.parts_of(target).flat_map(Job::conditions) {
            followed += 1;
            frontier.extend(condition.target.id());
        }
        if followed > MAX_FOLLOWED {
            let cause = format!(
                "other jobs wait for this one, and those that it would wait for have over {MAX_FOLLOWED} conditions, \
                 which is too many to rule out a circle; submit it again with the dependency"
            );
            return Err(Refusal::invalid(BAD_DEPENDENCY, cause));
        }
    }
    Ok(followed)
}

/// What [`check_for_circle`] costs, in conditions.
pub fn cost_of_check(state: &State, job: &Job, text: &str) -> usize {
    text.parse().map_or(0, |dependency| check_for_circle(state, job, &dependency).unwrap_or(MAX_FOLLOWED))
}

/// Some job waits for this one, or for another of its array or its parts.
fn has_dependents(state: &State, job: &Job) -> bool {
    let family = job.family();
    let own = job.parts().chain([family]).map(|id| Awaited::Job(id).waits());
    let of_array = [
        Awaited::Task(family, 0).waits_until(Awaited::Task(family, u32::MAX)),
        Awaited::ArrayStart(family).waits(),
        Awaited::ArrayEnd(family).waits(),
    ];
    own.chain(of_array).any(|waits| state.index.dependents.first_in(&waits).is_some())
}

/// History has one entry for `12` and `12_*`.
fn in_history(target: Target) -> Target {
    if let Target::Array(id) = target { Target::Job(id) } else { target }
}
