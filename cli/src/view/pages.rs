//! Jobs, from the pages in which the controller sends them.

use std::rc::Rc;

use muster_proto::pb;
use muster_slurm::{Failure, Result};

use super::job::{Job, Spec};
use crate::rpc::Controller;

/// The jobs that the controller has in memory.
pub fn list(controller: &Controller, request: &pb::ListJobsRequest) -> Result<Vec<Job>> {
    let pages = controller.collect(request, async |mut control, request| control.list_jobs(request).await)?;
    let mut jobs = Vec::with_capacity(pages.iter().map(|page| page.jobs.len()).sum());
    let mut joiner = Joiner::default();
    for page in pages {
        jobs.append(&mut joiner.whole_jobs(page));
    }
    Ok(jobs)
}

/// Past jobs, read a page at a time, since there may be millions.
pub struct History<'a> {
    controller: &'a Controller,
    pages: tonic::Streaming<pb::JobPage>,
    page: std::vec::IntoIter<Job>,
    joiner: Joiner,
    outcome: Result,
}

impl<'a> History<'a> {
    pub fn open(controller: &'a Controller, request: &pb::ListHistoryRequest) -> Result<Self> {
        let pages = controller.call(request, async |mut control, request| control.list_history(request).await)?;
        Ok(Self { controller, pages, page: Vec::new().into_iter(), joiner: Joiner::default(), outcome: Ok(()) })
    }

    /// Fails if the list broke off before its end.
    pub fn finish(self) -> Result {
        self.outcome
    }
}

impl Iterator for History<'_> {
    type Item = Job;

    fn next(&mut self) -> Option<Job> {
        loop {
            if let Some(mut job) = self.page.next() {
                if let Some(run) = &mut job.info.run {
                    // The batch step comes first.
                    run.steps.sort_by_key(|step| step.id.wrapping_add(1));
                }
                return Some(job);
            }
            match self.controller.runtime.block_on(self.pages.message()) {
                Ok(page) => self.page = self.joiner.whole_jobs(page?).into_iter(),
                Err(status) => {
                    self.outcome = Err(Failure::from(status).within("the list of jobs is not complete"));
                    return None;
                }
            }
        }
    }
}

/// Puts together a job whose steps fill more than one page.
#[derive(Default)]
struct Joiner {
    unfinished: Option<Job>,
}

impl Joiner {
    fn whole_jobs(&mut self, page: pb::JobPage) -> Vec<Job> {
        let last_job_continues = page.last_job_continues;
        let mut jobs: Vec<Job> = unpack(page).collect();
        if let Some(earlier) = self.unfinished.take() {
            let is_same = |job: &&mut Job| job.info.id == earlier.info.id && job.info.restarts == earlier.info.restarts;
            match jobs.first_mut().filter(is_same).and_then(|job| job.info.run.as_mut()) {
                Some(run) => {
                    let mut steps = earlier.info.run.map(|run| run.steps).unwrap_or_default();
                    steps.append(&mut run.steps);
                    run.steps = steps;
                }
                None => jobs.insert(0, earlier),
            }
        }
        if last_job_continues {
            self.unfinished = jobs.pop();
        }
        jobs
    }
}

fn unpack(page: pb::JobPage) -> impl Iterator<Item = Job> {
    let share = |spec: pb::JobSpec| {
        let kind = spec.kind();
        let pb::JobSpec { request, uid, gid, requested, tasks, .. } = spec;
        let request = request.unwrap_or_default();
        Rc::new(Spec { request, uid, gid, kind, requested: requested.unwrap_or_default(), tasks })
    };
    let specs: Vec<_> = page.specs.into_iter().map(share).collect();
    page.jobs.into_iter().filter_map(move |info| Some(Job { spec: specs.get(info.spec as usize)?.clone(), info }))
}
