//! `scontrol update JobId=...`.

use muster_proto::pb;
use muster_proto::pb::control_jobs_request::Action;
use muster_slurm::job::{JobChange, KEYS};
use muster_slurm::keys::{Assignment, Key};
use muster_slurm::{Failure, Result};

use super::{Session, jobs};
use crate::job_options::{self, ThisProcess};
use crate::moment;
use crate::table::FieldList;
use crate::view::{owners, pages, select};

pub fn keys() -> FieldList {
    FieldList::of_keys("Keys of a job", &KEYS)
}

pub fn run(session: &Session, assignments: &[Assignment]) -> Result {
    let mut change = JobChange::new(&ThisProcess);
    for assignment in assignments {
        Key::apply(&KEYS, &mut change, assignment).map_err(|failure| failure.with_status(1))?;
    }
    if let Some(folder) = change.request.labels.work_dir.as_mut().filter(|folder| !folder.starts_with('/')) {
        if folder.is_empty() {
            return Err(Failure::new("WorkDir is empty; name a directory"));
        }
        *folder = job_options::absolute(folder)?;
    }
    let JobChange { submitter: _, jobs, users, request, time_limit_change, array_throttle, cpus, end_time } = change;
    let mut request = request.encode();
    let mut filter = pb::JobFilter {
        jobs: jobs.as_deref().map(select::jobs).transpose()?.unwrap_or_default(),
        ..Default::default()
    };
    select::add_owners(&mut filter, users.as_deref().unwrap_or_default())?;
    if users.is_some() && filter.uids.is_empty() {
        return Err(Failure::new("UserId is empty; nothing was updated"));
    }
    owners::check(session.controller()?, &filter.user_names)?;
    if filter.jobs.is_empty() {
        filter.names.extend(request.name.take());
    }
    if let Some(end) = end_time {
        request.time_limit = Some(limit_until(session, &filter, end)?);
    }
    let update = pb::JobUpdate { request: Some(request), time_limit_change, array_throttle, cpus };
    if update == (pb::JobUpdate { request: Some(pb::JobRequest::default()), ..Default::default() }) {
        return Err(Failure::new("No changes specified"));
    }
    jobs::send(session, filter, Action::Update(Box::new(update)))
}

fn limit_until(session: &Session, filter: &pb::JobFilter, end: i64) -> Result<u64> {
    let request = pb::ListJobsRequest { filter: Some(filter.clone()), ..Default::default() };
    match &pages::list(session.controller()?, &request)?[..] {
        [job] if job.run().is_some() && end > moment::now() => Ok(job.info.elapsed + end.abs_diff(moment::now())),
        _ => Err(Failure::new("EndTime needs one running job, and a time that is still to come")),
    }
}
