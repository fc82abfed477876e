//! Which of a listed job's steps the ids on a command line name. The controller has chosen the jobs.

use std::collections::{BTreeMap, BTreeSet};

use muster_model::Indices;
use muster_proto::pb;

use super::job::Job;

/// The selectors by id and, for those of a single task, by its index. There may be as many as there are jobs.
pub struct StepSelection {
    selectors: BTreeMap<(u32, Option<u32>), Vec<Selector>>,
    names_steps: bool,
}

struct Selector {
    id: u32,
    indices: Option<Indices>,
    offset: Option<u32>,
    step: Option<u32>,
}

impl Selector {
    fn names(&self, job: &Job) -> bool {
        match (&job.info.array, &job.info.het) {
            (Some(array), _) if array.id == self.id => {
                array.index.zip(self.indices.as_ref()).is_none_or(|(index, indices)| indices.contains(index))
            }
            (_, Some(het)) if het.leader == self.id => self.offset.is_none_or(|offset| offset == het.offset),
            _ => job.info.id == self.id,
        }
    }
}

impl StepSelection {
    pub fn of(given: &[pb::JobSelector]) -> Self {
        let mut selectors: BTreeMap<_, Vec<Selector>> = BTreeMap::new();
        for &pb::JobSelector { id, ref indices, het_offset: offset, step } in given {
            let indices: Option<Indices> = indices.as_ref().and_then(|list| list.parse().ok());
            let task = indices.as_ref().filter(|indices| indices.len() == 1).and_then(Indices::first);
            selectors.entry((id, task)).or_default().push(Selector { id, indices, offset, step });
        }
        Self { selectors, names_steps: given.iter().any(|selector| selector.step.is_some()) }
    }

    /// `None` if the job itself is meant, with all its steps.
    pub fn named_steps(&self, job: &Job) -> Option<BTreeSet<u32>> {
        if !self.names_steps {
            return None;
        }
        let mut groups: Vec<&Vec<Selector>> = self.selectors.get(&(job.info.id, None)).into_iter().collect();
        if let Some(het) = &job.info.het {
            groups.extend(self.selectors.get(&(het.leader, None)));
        }
        if let Some(array) = &job.info.array {
            let tasks = (array.id, array.index.or(Some(0)))..=(array.id, array.index.or(Some(u32::MAX)));
            groups.extend(self.selectors.get(&(array.id, None)));
            groups.extend(self.selectors.range(tasks).map(|(_, group)| group));
        }
        groups.into_iter().flatten().filter(|selector| selector.names(job)).map(|selector| selector.step).collect()
    }

    pub fn steps_of<'a>(&self, job: &'a Job) -> impl Iterator<Item = &'a pb::StepInfo> + use<'a> {
        let named = self.named_steps(job);
        job.steps().iter().filter(move |step| named.as_ref().is_none_or(|named| named.contains(&step.id)))
    }
}
