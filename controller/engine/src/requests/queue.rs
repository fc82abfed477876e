//! Listings of the jobs in memory. Each page takes a turn.

use std::collections::BTreeSet;

use muster_core::domain::{Job, NodeId};
use muster_core::verbs::{JobFilter, Selection};
use muster_core::{Core, Refusal};
use muster_model::{JobId, StepId};
use muster_proto::pb;
use muster_wire::jobs::{CommandLines, Detail, Page};
use muster_wire::request::Filter;
use muster_wire::{priorities, status};
use tonic::Status;

use super::{By, Query};
use crate::Engine;

/// How many jobs the engine looks at for one page, whether or not they match.
const MAX_SCANNED: usize = 50_000;
const PRIORITIES_PER_PAGE: usize = 4000;

/// A page, and the request for the next if there is one.
pub type Paged<P, Next> = (P, Option<Next>);

/// A walk over the jobs that a filter means, in order of id.
pub(super) struct Scan {
    filter: JobFilter,
    selection: Selection,
    /// The records that the filter's ids may name, if it has any.
    candidates: Option<Vec<JobId>>,
    pub first: JobId,
}

impl Scan {
    pub fn new(core: &Core, filter: Filter) -> Self {
        let (filter, selection) = filter.resolve(core.state());
        let candidates = (!selection.is_everything()).then(|| core.candidates(&selection));
        Self { filter, selection, candidates, first: JobId(0) }
    }

    /// Goes on while `take` returns true. The job for which it does not is the first of the next page, and is returned.
    pub fn run(&self, core: &Core, mut take: impl FnMut(&Job) -> bool) -> Option<JobId> {
        let jobs: Box<dyn Iterator<Item = &Job>> = match &self.candidates {
            Some(ids) => {
                let rest = &ids[ids.partition_point(|&id| id < self.first)..];
                Box::new(rest.iter().filter_map(|&id| core.state().job(id)))
            }
            None => Box::new(core.state().jobs_from(self.first)),
        };
        for (scanned, job) in jobs.enumerate() {
            if scanned == MAX_SCANNED || self.selection.matches(job) && core.passes(&self.filter, job) && !take(job) {
                return Some(job.id);
            }
        }
        None
    }
}

#[derive(Clone)]
pub struct ListJobs {
    pub filter: Filter,
    pub has_steps: bool,
    pub has_allocations: bool,
    pub skips_hidden: bool,
}

pub struct NextJobs {
    scan: Scan,
    detail: Detail,
    has_steps: bool,
    skips_hidden: bool,
    /// Where the last page ended within a job.
    next_step: Option<(JobId, StepId)>,
}

impl Query for By<ListJobs> {
    type Answer = Paged<pb::JobPage, NextJobs>;

    fn answer(self, engine: &mut Engine) -> Result<Self::Answer, Status> {
        let By(caller, ListJobs { filter, has_steps, has_allocations, skips_hidden }) = self;
        let core = &engine.core;
        let scan = Scan::new(core, filter);
        if let [only] = &scan.filter.jobs[..]
            && core.select(only).next().is_none()
        {
            return Err(status(Refusal::no_such_job()));
        }
        let detail = Detail { allocations: has_allocations, command_lines: CommandLines::for_caller(core, &caller) };
        NextJobs { scan, detail, has_steps, skips_hidden, next_step: None }.answer(engine)
    }
}

impl Query for NextJobs {
    type Answer = Paged<pb::JobPage, Self>;

    fn answer(self, engine: &mut Engine) -> Result<Self::Answer, Status> {
        let core = &engine.core;
        let name = |node: NodeId| core.state().node(node).name().clone();
        let mut page = Page::new(&core.state().config, &name, core.now(), self.detail);
        let partitions = core.state().partitions.iter();
        let skipped: BTreeSet<&str> = partitions
            .filter(|partition| self.skips_hidden && partition.config.hidden)
            .map(|partition| &*partition.name)
            .collect();
        let mut next_step = None;
        let next = self.scan.run(core, |job| {
            if !skipped.is_empty() && is_only_in(job, &skipped) {
                return true;
            }
            if page.is_full() {
                return false;
            }
            page.add_live(core, job, &self.scan.selection);
            if self.has_steps {
                let first = self.next_step.filter(|&(id, _)| id == job.id).map_or(StepId(0), |(_, step)| step);
                next_step = add_steps(&mut page, job, first).map(|step| (job.id, step));
            }
            next_step.is_none()
        });
        let page = pb::JobPage { last_job_continues: next_step.is_some(), ..page.finish() };
        Ok((page, next.map(|first| Self { scan: Scan { first, ..self.scan }, next_step, ..self })))
    }
}

fn is_only_in(job: &Job, partitions: &BTreeSet<&str>) -> bool {
    match job.life().run() {
        Some(run) => partitions.contains(&*run.partition),
        None => job.shape.partitions().all(|name| partitions.contains(name)),
    }
}

/// At least one, from `first` on. Returns the first that the page has no room for.
fn add_steps(page: &mut Page, job: &Job, first: StepId) -> Option<StepId> {
    let mut steps = job.life().run()?.steps.range(first..);
    for (&id, step) in steps.by_ref() {
        page.add_step(job, id, step, false);
        if page.is_full() {
            break;
        }
    }
    steps.next().map(|(&id, _)| id)
}

pub struct GetPriorities(pub Filter);

pub struct NextPriorities(Scan);

impl Query for GetPriorities {
    type Answer = Paged<pb::Priorities, NextPriorities>;

    fn answer(self, engine: &mut Engine) -> Result<Self::Answer, Status> {
        NextPriorities(Scan::new(&engine.core, self.0)).answer(engine)
    }
}

impl Query for NextPriorities {
    type Answer = Paged<pb::Priorities, Self>;

    fn answer(self, engine: &mut Engine) -> Result<Self::Answer, Status> {
        let core = &engine.core;
        let mut jobs = Vec::new();
        let next = self.0.run(core, |job| {
            let has_room = jobs.len() < PRIORITIES_PER_PAGE;
            if has_room {
                jobs.extend(priorities::of_job(core, job));
            }
            has_room
        });
        let page = pb::Priorities { weights: Some(priorities::weights(core)), jobs };
        Ok((page, next.map(|first| Self(Scan { first, ..self.0 }))))
    }
}
