//! A job as accounting sees it.

use muster_proto::pb::{self, JobState};
use muster_slurm::moment::Leaning;
use muster_slurm::{Failure, Result, state};

use super::job::Job;
use crate::moment;

/// The `from` and `until` of a request for history, with Slurm's defaults.
pub fn window(filter: &pb::JobFilter, start: Option<i64>, end: Option<i64>) -> Result<(i64, i64)> {
    let by_state = !filter.states.is_empty();
    let from = match start {
        Some(from) => from,
        None if !filter.jobs.is_empty() => 0,
        None if by_state => moment::now(),
        None => moment::parse("today", Leaning::Past)?,
    };
    let until = end.or(start.filter(|_| by_state)).unwrap_or(0);
    if until != 0 && from > until {
        let [from, until] = [from, until].map(|time| moment::local(time).datetime());
        return Err(Failure::new(format!("Start time ({from}) requested is after end time ({until}).")));
    }
    Ok((from, until))
}

/// In accounting, a job runs from the moment it has nodes until it has given them back.
pub fn state_name(state: JobState) -> &'static str {
    state::name(if matches!(state, JobState::Configuring | JobState::Completing) { JobState::Running } else { state })
}

pub fn node_list(job: &Job) -> &str {
    if job.nodes().is_empty() { "None assigned" } else { job.nodes() }
}

pub fn end_time(job: &Job) -> i64 {
    if job.has_ended() { job.info.end_time } else { 0 }
}

pub fn step_elapsed(step: &pb::StepInfo) -> u64 {
    let end = if step.end_time == 0 { moment::now() } else { step.end_time };
    if step.start_time == 0 { 0 } else { (end - step.start_time).max(0) as u64 }
}

pub fn cpu_micros(usage: &pb::Usage) -> u64 {
    usage.user_micros.saturating_add(usage.system_micros)
}

/// Adds up a figure over a job's steps.
pub fn total(job: &Job, figure: fn(&pb::Usage) -> u64) -> u64 {
    job.steps().iter().filter_map(|step| step.usage.as_ref()).map(figure).fold(0, u64::saturating_add)
}

/// The seconds between being eligible and starting.
pub fn waited(job: &Job) -> u64 {
    let until = match job.run() {
        Some(_) => job.info.start_time,
        None if job.has_ended() => job.info.end_time,
        None => moment::now(),
    };
    if job.info.eligible_time == 0 { 0 } else { (until - job.info.eligible_time).max(0) as u64 }
}
