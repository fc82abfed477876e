//! `--dependency`: what must have happened to other jobs before this one may start.

use std::fmt;
use std::str::FromStr;

use muster_model::limits::MAX_DEPENDENCIES;
use muster_model::{JobId, Span};

use crate::Refusal;

pub const BAD_DEPENDENCY: &str = "Job dependency problem";

/// The conditions that are not met yet.
#[derive(Debug, Clone)]
pub struct Dependency {
    /// One is enough (`?`), instead of all (`,`).
    pub any: bool,
    /// In order of target, so that those about one job are found at once.
    conditions: Vec<Ranked>,
    failed: usize,
}

/// A condition, with its place in the dependency as that was written.
#[derive(Debug, Clone, Copy)]
struct Ranked {
    condition: Condition,
    rank: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Condition {
    pub when: When,
    pub target: Target,
    /// It can never be met.
    pub failed: bool,
}

/// What has become of some of a dependency's conditions. Both lists are in order of target.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Revision {
    pub met: Vec<Condition>,
    /// These have failed, or are open again, as their `failed` says.
    pub marked: Vec<Condition>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum When {
    /// This long after it has started or been cancelled.
    Started(Span),
    Ended,
    Succeeded,
    Failed,
    /// The task with the same index has succeeded.
    Corresponding,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Target {
    Job(JobId),
    Array(JobId),
    Task(JobId, u32),
    /// The owner's earlier jobs of the same name.
    Namesakes,
}

impl Target {
    pub fn id(self) -> Option<JobId> {
        match self {
            Self::Job(id) | Self::Array(id) | Self::Task(id, _) => Some(id),
            Self::Namesakes => None,
        }
    }
}

impl Condition {
    fn key(&self) -> (Target, When) {
        (self.target, self.when)
    }
}

impl Dependency {
    /// A condition that is named again counts once.
    pub fn new(any: bool, conditions: impl IntoIterator<Item = Condition>) -> Self {
        let mut conditions: Vec<Ranked> =
            (0..).zip(conditions).map(|(rank, condition)| Ranked { condition, rank }).collect();
        conditions.sort_by_key(|ranked| ranked.condition.key());
        conditions.dedup_by_key(|ranked| ranked.condition.key());
        let failed = conditions.iter().filter(|ranked| ranked.condition.failed).count();
        Self { any, conditions, failed }
    }

    pub fn len(&self) -> usize {
        self.conditions.len()
    }

    pub fn is_empty(&self) -> bool {
        self.conditions.is_empty()
    }

    /// In order of target.
    pub fn conditions(&self) -> impl Iterator<Item = Condition> + '_ {
        self.conditions.iter().map(|ranked| ranked.condition)
    }

    pub fn as_written(&self) -> Vec<Condition> {
        let mut conditions = self.conditions.clone();
        conditions.sort_unstable_by_key(|ranked| ranked.rank);
        conditions.into_iter().map(|ranked| ranked.condition).collect()
    }

    pub fn conditions_on(&self, target: Target) -> impl Iterator<Item = Condition> + '_ {
        let first = self.conditions.partition_point(|ranked| ranked.condition.target < target);
        self.conditions[first..].iter().map(|ranked| ranked.condition).take_while(move |own| own.target == target)
    }

    pub fn is_hopeless(&self) -> bool {
        if self.any { self.failed == self.len() } else { self.failed > 0 }
    }

    /// Whether nothing is left to wait for after it.
    pub fn is_fulfilled_by(&self, revision: &Revision) -> bool {
        revision.met.len() == self.len() || self.any && !revision.met.is_empty()
    }

    pub fn revise(&mut self, revision: &Revision) {
        for marked in &revision.marked {
            if let Some(at) = self.position(marked) {
                let own = &mut self.conditions[at].condition;
                self.failed = self.failed + usize::from(marked.failed) - usize::from(own.failed);
                own.failed = marked.failed;
            }
        }
        let ends = revision.met.first().zip(revision.met.last());
        if let Some((first, last)) = ends.and_then(|(first, last)| self.position(first).zip(self.position(last))) {
            let is_met =
                |own: &mut Ranked| revision.met.binary_search_by_key(&own.condition.key(), Condition::key).is_ok();
            self.failed -= self.conditions.extract_if(first..=last, is_met).filter(|own| own.condition.failed).count();
        }
    }

    fn position(&self, condition: &Condition) -> Option<usize> {
        self.conditions.binary_search_by_key(&condition.key(), |ranked| ranked.condition.key()).ok()
    }
}

/// Only the order of the ranks counts, since the store numbers them afresh.
impl PartialEq for Dependency {
    fn eq(&self, other: &Self) -> bool {
        self.any == other.any && self.len() == other.len() && self.as_written() == other.as_written()
    }
}

impl FromStr for Dependency {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        let any = text.contains('?');
        if any && text.contains(',') {
            return Err(Refusal::invalid(BAD_DEPENDENCY, "join the conditions with either ',' or '?', not both"));
        }
        let mut conditions = Vec::new();
        let mut when = When::Ended;
        for clause in text.split([',', '?']).map(str::trim).filter(|clause| !clause.is_empty()) {
            let wrong =
                || Refusal::invalid(BAD_DEPENDENCY, format!("{clause:?} is not like afterok:12:13 or singleton"));
            if clause.eq_ignore_ascii_case("singleton") {
                conditions.push(Condition { when: When::Ended, target: Target::Namesakes, failed: false });
                continue;
            }
            // A bare id goes with the kind before it.
            let mut ids = clause;
            if !clause.starts_with(|c: char| c.is_ascii_digit()) {
                let (kind, rest) = clause.split_once(':').ok_or_else(wrong)?;
                when = parse_kind(kind).ok_or_else(wrong)?;
                ids = rest;
            }
            for id in ids.split(':') {
                conditions.push(parse_condition(when, id).ok_or_else(wrong)?);
                if conditions.len() > MAX_DEPENDENCIES {
                    return Err(Refusal::invalid(BAD_DEPENDENCY, format!("the most conditions is {MAX_DEPENDENCIES}")));
                }
            }
        }
        Ok(Self::new(any, conditions))
    }
}

fn parse_kind(kind: &str) -> Option<When> {
    Some(match kind.to_ascii_lowercase().as_str() {
        "after" => When::Started(Span::ZERO),
        // There are no burst buffers to wait for.
        "afterany" | "afterburstbuffer" => When::Ended,
        "afterok" => When::Succeeded,
        "afternotok" => When::Failed,
        "aftercorr" => When::Corresponding,
        _ => return None,
    })
}

fn parse_condition(when: When, text: &str) -> Option<Condition> {
    // What squeue prints is accepted back.
    let text = text.trim_end_matches("(unfulfilled)").trim_end_matches("(failed)");
    let (job, when) = match (text.split_once('+'), when) {
        (Some((job, minutes)), When::Started(_)) => (job, When::Started(Span::from_mins(minutes.parse().ok()?))),
        (Some(_), _) => return None,
        (None, _) => (text, when),
    };
    let target = match job.split_once('_') {
        None => Target::Job(JobId(job.parse().ok()?)),
        Some((array, "*")) => Target::Array(JobId(array.parse().ok()?)),
        Some((array, index)) => Target::Task(JobId(array.parse().ok()?), index.parse().ok()?),
    };
    Some(Condition { when, target, failed: false })
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self.when {
            When::Started(_) => "after",
            When::Ended => "afterany",
            When::Succeeded => "afterok",
            When::Failed => "afternotok",
            When::Corresponding => "aftercorr",
        };
        match self.target {
            Target::Job(id) => write!(f, "{kind}:{id}")?,
            Target::Array(id) => write!(f, "{kind}:{id}_*")?,
            Target::Task(id, index) => write!(f, "{kind}:{id}_{index}")?,
            Target::Namesakes => f.write_str("singleton")?,
        }
        if let When::Started(delay @ Span(1..)) = self.when {
            write!(f, "+{}", delay.secs() / 60)?;
        }
        f.write_str(if self.failed { "(failed)" } else { "(unfulfilled)" })
    }
}

impl fmt::Display for Dependency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let conditions: Vec<String> = self.as_written().iter().map(Condition::to_string).collect();
        f.write_str(&conditions.join(if self.any { "?" } else { "," }))
    }
}
