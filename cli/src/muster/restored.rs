//! `muster restored`: the jobs that a restore has held.

use muster_proto::pb;
use muster_proto::pb::control_jobs_request::Action;
use muster_slurm::{Failure, Result};

use crate::output::{self, Out};
use crate::rpc::Controller;
use crate::table::print_table;
use crate::view::{job, pages};
use crate::{moment, names};

#[derive(clap::Args)]
#[group(multiple = false)]
pub struct Options {
    /// Let them all run, including any that had run since the backup
    #[arg(long)]
    release: bool,
    /// Drop them all
    #[arg(long)]
    cancel: bool,
}

pub fn run(options: &Options) -> Result {
    let controller = Controller::connect()?;
    let filter = pb::JobFilter { held_by_restore: true, ..Default::default() };
    let (action, done) = match options {
        Options { release: true, .. } => (Action::Release(pb::Empty {}), "Released"),
        Options { cancel: true, .. } => (Action::Cancel(pb::Empty {}), "Cancelled"),
        _ => return list(&controller, filter),
    };
    let reply = controller.control_jobs(filter, action)?;
    // A refusal that names no job is of the whole request.
    if let Some(refusal) = reply.refusals.iter().find(|refusal| refusal.job.is_empty()) {
        return Err(Failure::new(&refusal.message));
    }
    output::say(format_args!("{done}: {}", reply.changed));
    for alike in reply.refusals.chunk_by(|a, b| a.message == b.message) {
        let others = if alike.len() > 1 { " and others" } else { "" };
        output::error(format_args!("job {}{others}: {}", alike[0].job, alike[0].message));
    }
    if reply.refusals.is_empty() { Ok(()) } else { Err(Failure::silent(1)) }
}

fn list(controller: &Controller, filter: pb::JobFilter) -> Result {
    let jobs = pages::list(controller, &pb::ListJobsRequest { filter: Some(filter), ..Default::default() })?;
    if jobs.is_empty() {
        output::say("No job is held by a restore.");
        return Ok(());
    }
    let row = |job: &job::Job| {
        let user = names::user(job.spec.uid).to_string();
        let submitted = moment::show(job.info.submit_time);
        vec![job.label(), user, job.name().into(), submitted, job.request().work_dir().into()]
    };
    let titles = ["JOB", "USER", "NAME", "SUBMITTED", "FOLDER"].map(String::from).to_vec();
    print_table(&mut Out::default(), titles, jobs.iter().map(row).collect(), 5);
    Ok(())
}
