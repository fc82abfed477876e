//! What the site's hook is to be shown. Running it is left to the engine's owner.

use std::collections::HashSet;
use std::sync::Arc;

use muster_core::Refusal;
use muster_core::domain::{Labels, Shape};
use muster_core::verbs::{AGAINST_POLICY, JobUpdate, Proposal, Submission};
use muster_wire::request::Filter;
use muster_wire::status;
use tonic::Status;

use super::queue::Scan;
use super::{By, Query};
use crate::Engine;

/// The hook runs once for each.
const MAX_DIFFERENT_JOBS: usize = 64;

pub struct ProposeSubmission(pub Submission);

impl Query for By<ProposeSubmission> {
    type Answer = Vec<Proposal>;

    fn answer(self, engine: &mut Engine) -> Result<Vec<Proposal>, Status> {
        let By(caller, ProposeSubmission(submission)) = self;
        engine.core.propose_submission(&caller, &submission).map_err(status)
    }
}

/// Of the jobs that an update means, one of each request. It is asked again until it is done.
pub struct ProposeUpdate {
    filter: Filter,
    update: JobUpdate,
    scan: Option<Scan>,
    /// Each with whether it was of a running job.
    seen: HashSet<(Arc<Shape>, Arc<Labels>, bool)>,
    pub proposals: Vec<Proposal>,
    pub is_done: bool,
}

impl ProposeUpdate {
    pub fn new(filter: Filter, update: JobUpdate) -> Self {
        Self { filter, update, scan: None, seen: HashSet::new(), proposals: Vec::new(), is_done: false }
    }
}

impl Query for By<ProposeUpdate> {
    type Answer = ProposeUpdate;

    fn answer(self, engine: &mut Engine) -> Result<ProposeUpdate, Status> {
        let By(caller, mut search) = self;
        let core = &engine.core;
        let mut scan = search.scan.take().unwrap_or_else(|| Scan::new(core, search.filter.clone()));
        let next = scan.run(core, |job| {
            let request = (job.shape.clone(), job.labels.clone(), job.life().alive().is_some());
            if job.life().ended().is_none() && search.seen.insert(request) {
                search.proposals.extend(core.propose_update(&caller, job, &search.update));
            }
            search.proposals.len() <= MAX_DIFFERENT_JOBS
        });
        if search.proposals.len() > MAX_DIFFERENT_JOBS {
            let cause =
                format!("one update may reach {MAX_DIFFERENT_JOBS} jobs that ask for different things; name fewer");
            return Err(status(Refusal::invalid(AGAINST_POLICY, cause)));
        }
        search.is_done = next.is_none();
        scan.first = next.unwrap_or(scan.first);
        search.scan = Some(scan);
        Ok(search)
    }
}
