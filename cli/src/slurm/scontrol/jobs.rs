//! The verbs of `scontrol` that act on jobs.

use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;

use muster_proto::pb::control_jobs_request::Action;
use muster_proto::pb::{self, JobState};
use muster_slurm::keys::{Assignment, abbreviates};
use muster_slurm::{Failure, Result, state};
use tonic::Status;

use super::Session;
use crate::moment;
use crate::output::{self, Out};
use crate::view::{pages, select};

/// Takes ids, `JobId=IDS` and `JobName=NAME`.
pub fn act(session: &Session, words: &[String], action: Action) -> Result {
    let mut filter = pb::JobFilter::default();
    for word in words.iter().filter(|word| !word.eq_ignore_ascii_case("job")) {
        match Assignment::parse(word) {
            Some(given) if abbreviates(&given.key, "JobId", 1) => filter.jobs.extend(select::jobs(&given.value)?),
            Some(given) if abbreviates(&given.key, "JobName", 4) || abbreviates(&given.key, "Name", 1) => {
                filter.names.push(given.value)
            }
            Some(_) => return Err(Failure::new(format!("{word} is not supported; give job ids, or JobName=NAME"))),
            None => filter.jobs.extend(select::jobs(word)?),
        }
    }
    if matches!(action, Action::Requeue(_) | Action::SpecialExit(_)) {
        for selector in &mut filter.jobs {
            narrow_to_own_task(selector);
        }
    }
    send(session, filter, action)
}

/// One task of an array has the array's id as its `SLURM_JOB_ID`. By requeueing that id it means itself, and must not
/// restart the tasks that run, or bring back those that have completed or were cancelled.
fn narrow_to_own_task(selector: &mut pb::JobSelector) {
    let is_id_of = |variable| std::env::var(variable).is_ok_and(|id| id == selector.id.to_string());
    if selector.indices.is_none() && is_id_of("SLURM_JOB_ID") && is_id_of("SLURM_ARRAY_JOB_ID") {
        selector.indices = std::env::var("SLURM_ARRAY_TASK_ID").ok();
    }
}

pub fn requeue_held(session: &Session, words: &[String]) -> Result {
    let mut action = Action::Requeue(true);
    let mut jobs = Vec::new();
    for word in words {
        match Assignment::parse(word).filter(|given| given.key.eq_ignore_ascii_case("State")) {
            Some(given) if ["specialexit", "se"].contains(&given.value.to_lowercase().as_str()) => {
                action = Action::SpecialExit(pb::Empty {})
            }
            Some(_) => return Err(Failure::new(format!("{word} is not supported; the only state is SpecialExit"))),
            None => jobs.push(word.clone()),
        }
    }
    act(session, &jobs, action)
}

pub fn send(session: &Session, filter: pb::JobFilter, action: Action) -> Result {
    if filter.jobs.is_empty() && filter.names.is_empty() {
        return Err(Failure::new("too few arguments: no job was named"));
    }
    let reply = session.controller()?.control_jobs(filter.clone(), action)?;
    for warning in &reply.warnings {
        output::warn(warning);
    }
    for pb::JobRefusal { job, message, .. } in &reply.refusals {
        let (phrase, cause) = message.split_at(message.find(": ").unwrap_or(message.len()));
        output::error(format_args!("{phrase} for job {job}{cause}"));
    }
    if let Some(name) = filter.names.first().filter(|_| reply.changed == 0 && reply.refusals.is_empty()) {
        output::warn(format_args!("no job of yours is named {name}"));
    }
    if reply.refusals.is_empty() { Ok(()) } else { Err(Failure::silent(1)) }
}

pub fn notify(session: &Session, words: &[String]) -> Result {
    match words {
        [_, _, ..] => act(session, &words[..1], Action::Notify(words[1..].join(" "))),
        _ => Err(Failure::new("too few arguments for keyword:notify; give a job and a message")),
    }
}

pub fn wait(session: &Session, words: &[String]) -> Result {
    let [word] = words else { return Err(Failure::new("wait_job takes one job id")) };
    let request = pb::WatchJobRequest { job: select::job(word)?.id, attach: false };
    let controller = session.controller()?;
    let reached = controller.runtime.block_on(controller.client.retry(|| async {
        let mut stream = controller.client.control().watch_job(request).await?.into_inner();
        while let Some(news) = stream.message().await? {
            if !matches!(news.state(), JobState::Pending | JobState::Configuring) {
                return Ok(news.state());
            }
        }
        Err(Status::unavailable("the controller stopped"))
    }))?;
    if reached == JobState::Running {
        Ok(())
    } else {
        Err(Failure::new(format!("Job {word} no longer running: it is {}", state::name(reached))))
    }
}

pub fn write_script(session: &Session, words: &[String]) -> Result {
    let (job, file) = match words {
        [what, job, file @ ..] if abbreviates(what, "batch_script", 5) && file.len() < 2 => (job, file.first()),
        [what, ..] if abbreviates(what, "config", 3) => {
            return Err(Failure::new("write config is not supported: the configuration is muster.toml"));
        }
        _ => return Err(Failure::new("write takes batch_script JOB [FILE]")),
    };
    let script = session
        .controller()?
        .call(&select::job(job)?, async |mut control, request| control.get_script(request).await)
        .map_err(|status| Failure::from(status).within("job script retrieval failed"))?;
    let path = file.cloned().unwrap_or_else(|| format!("slurm-{job}.sh"));
    if path == "-" {
        output::write_bytes(&script.text);
        return Ok(());
    }
    // A script may hold secrets.
    let opened = std::fs::OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&path);
    opened
        .and_then(|mut file| file.write_all(&script.text))
        .map_err(|cause| Failure::new(format!("cannot write {path}: {cause}")))?;
    if !session.quiet {
        output::say(format_args!("batch script for job {job} written to {path}"));
    }
    Ok(())
}

pub fn completing(session: &Session, _: &[String]) -> Result {
    let filter = pb::JobFilter { states: vec![JobState::Completing.into()], ..Default::default() };
    let mut out = Out::default();
    for job in pages::list(session.controller()?, &pb::ListJobsRequest { filter: Some(filter), ..Default::default() })?
    {
        out.line(format_args!(
            "JobId={} EndTime={} Nodes(COMPLETING)={}",
            job.info.id,
            moment::show(job.info.end_time),
            job.nodes()
        ));
    }
    Ok(())
}
