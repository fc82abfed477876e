//! Fetching jobs, which come in pages.

use muster_frontend::view::pages::Joiner;
use muster_proto::pb;
use muster_slurm::{Failure, Result};

use super::job::Job;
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
        Ok(Self { controller, pages, page: Vec::new().into_iter(), joiner: Joiner::of_history(), outcome: Ok(()) })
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
            if let Some(job) = self.page.next() {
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
