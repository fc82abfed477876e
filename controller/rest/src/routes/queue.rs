//! The jobs that the controller has in memory.

use muster_frontend::json::documents::{JobStates, Jobs};
use muster_frontend::json::{List, queue};
use muster_frontend::view::job::Job;
use muster_frontend::view::pages::Joiner;
use muster_frontend::view::select;
use muster_proto::pb;
use muster_slurm::errors;

use super::{is_unchanged, wants_hidden, warn_of_listing_flags};
use crate::call::{Call, Pages};
use crate::input::{Kind, Table};
use crate::problem::{Problem, Result};

pub const STATES: Table = &[&[Kind::List.at("job_id")]];

fn list(call: &Call, jobs: Vec<pb::JobSelector>, options: pb::ListJobsRequest) -> Result<Pages> {
    let jobs = jobs.into_iter().map(|selector| pb::JobSelector { step: None, ..selector }).collect();
    let request = pb::ListJobsRequest { filter: Some(pb::JobFilter { jobs, ..Default::default() }), ..options };
    call.jobs(&request, Joiner::default(), async |mut control, request| control.list_jobs(request).await)
}

fn described(call: &Call, jobs: impl Iterator<Item = muster_slurm::Result<Job>> + 'static) -> Jobs<'static> {
    if is_unchanged(call) {
        return Jobs::default();
    }
    let (cluster, version) = (call.cluster_name().to_owned(), call.version());
    List::fallible(jobs.map(move |job| Ok(queue::job(&job?, &cluster, version)))).into()
}

pub fn jobs(call: &Call) -> Result<Jobs<'static>> {
    let options = pb::ListJobsRequest { details: true, skip_hidden: !wants_hidden(call), ..Default::default() };
    Ok(described(call, list(call, Vec::new(), options)?))
}

pub fn job(call: &Call) -> Result<Jobs<'static>> {
    warn_of_listing_flags(call);
    let options = pb::ListJobsRequest { details: true, ..Default::default() };
    let mut jobs = list(call, vec![select::job(&call.name)?], options)?.peekable();
    if jobs.peek().is_none() {
        return Err(Problem::refused(errors::INVALID_JOB_ID, "Invalid job id specified"));
    }
    Ok(described(call, jobs))
}

pub fn states(call: &Call) -> Result<JobStates<'static>> {
    let named = select::jobs(&call.query.text("job_id").unwrap_or_default())?;
    let jobs = match list(call, named, pb::ListJobsRequest::default()) {
        Err(problem) if problem.number == errors::INVALID_JOB_ID => return Ok(JobStates::default()),
        listed => listed?,
    };
    let each = jobs.flat_map(|job| {
        let failure = job.as_ref().err().cloned().map(Err);
        job.into_iter().flat_map(queue::job_states).map(Ok).chain(failure)
    });
    Ok(List::fallible(each).into())
}
