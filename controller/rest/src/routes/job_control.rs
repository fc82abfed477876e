//! Changing, signalling, cancelling and requeueing jobs.

use muster_frontend::json::Number;
use muster_frontend::objects;
use muster_frontend::view::select;
use muster_model::signal;
use muster_proto::pb::SignalTarget;
use muster_proto::pb::control_jobs_request::Action;
use muster_proto::{client, pb};
use muster_slurm::{Failure, errors, state};
use nix::libc::SIGKILL;

use super::description::{self, Purpose};
use super::history;
use crate::call::Call;
use crate::input::Kind::{Flag, List, Text};
use crate::input::{Field, Given, Table};
use crate::problem::{Problem, Result};

pub const UPDATE: Table = &[description::FIELDS];
pub const SIGNAL: &[Field] = &[Text.at("signal"), List.at("flags")];
pub const KILL_MANY: Table = &[
    SIGNAL,
    &[
        List.at("jobs"),
        Text.at("user_name"),
        Text.at("user_id"),
        Text.at("job_name"),
        List.at("job_state"),
        Text.at("account"),
        Text.at("partition"),
        Text.at("qos"),
        Text.at("reservation"),
        Text.at("wckey"),
        List.at("nodes"),
    ],
];
pub const REQUEUE: Table = &[&[Flag.at("Hold"), Flag.at("SpecialExit")]];
pub const REQUEUE_MANY: Table = &[&[List.at("jobs"), List.at("flags")]];

objects! {
    Updated { results: Vec<Outcome> }
    Requeued { status: Vec<Outcome> }
    ManyRequeued { status: Vec<Vec<Outcome>> }
    Outcome { job_id: u32, step_id: String, error: &'static str, error_code: i32, why: String }

    /// Only the jobs that could not be signalled are listed.
    Killed { status: Vec<NotKilled> }
    NotKilled { error: KillError, step_id: String, job_id: Number, federation: Federation }
    KillError { string: &'static str, code: i32, message: String }
    Federation { sibling: String }
}

fn control(call: &Call, filter: pb::JobFilter, action: Action) -> Result<pb::ControlJobsReply> {
    let idempotency_key = client::idempotency_key();
    let request = pb::ControlJobsRequest { filter: Some(filter), action: Some(action), idempotency_key };
    call.rpc(&request, async |mut control, request| control.control_jobs(request).await)
}

fn only(job: pb::JobSelector) -> pb::JobFilter {
    pb::JobFilter { jobs: vec![job], ..Default::default() }
}

fn id_in(label: &str) -> u32 {
    label.split(|c: char| !c.is_ascii_digit()).next().and_then(|digits| digits.parse().ok()).unwrap_or(0)
}

fn problem_of(refusal: &pb::JobRefusal) -> Problem {
    Failure::new(&refusal.message).into()
}

fn outcome(label: String, problem: Option<Problem>) -> Outcome {
    let (error_code, why) = problem.map(|problem| (problem.number, problem.description)).unwrap_or_default();
    Outcome {
        job_id: id_in(&label),
        step_id: label,
        error: errors::phrase(error_code).unwrap_or_default(),
        error_code,
        why,
    }
}

/// Refused if nothing could be done. If only some of an array's tasks could be changed, the others are listed.
fn act_on_one(call: &Call, action: Action) -> Result<Vec<Outcome>> {
    let reply = control(call, only(select::job(&call.name)?), action)?;
    for warning in &reply.warnings {
        call.warn("", warning);
    }
    match reply.refusals.first().map(|refusal| problem_of(refusal).of_update()) {
        None => return Ok(vec![outcome(call.name.clone(), None)]),
        Some(problem) if reply.changed == 0 => return Err(problem),
        Some(problem) => call.report(problem),
    }
    Ok(reply
        .refusals
        .iter()
        .map(|refusal| outcome(refusal.job.clone(), Some(problem_of(refusal).of_update())))
        .collect())
}

pub fn update(call: &Call) -> Result<Updated> {
    let options = description::read(call, &call.body, Purpose::Update)?;
    let request = options.request.encode();
    if request.work_dir.as_ref().is_some_and(|folder| !folder.starts_with('/')) {
        let field = "current_working_directory";
        return Err(Problem::refused(errors::NO_WORKING_DIRECTORY, format!("{field} must start with /")).at(field));
    }
    if options.test_only {
        return Err(
            Problem::refused(errors::NOT_SUPPORTED, "the flag TEST_NOW_ONLY is only for a submission").at("flags")
        );
    }
    if request == pb::JobRequest::default() {
        return Err(Problem::refused(
            errors::INVALID_QUERY,
            "the body changes nothing; it has a job's fields at its top, and `warnings` says what was not read",
        ));
    }
    let update = pb::JobUpdate { request: Some(request), ..Default::default() };
    Ok(Updated { results: act_on_one(call, Action::Update(Box::new(update)))? })
}

fn signalling(call: &Call, given: &Given) -> Result<Action> {
    let mut target = SignalTarget::Steps;
    for flag in given.words("flags") {
        match flag.to_ascii_uppercase().as_str() {
            "BATCH_JOB" => target = SignalTarget::Batch,
            "FULL_JOB" => target = SignalTarget::Full,
            // These say what is done anyway.
            "ARRAY_TASK" | "VERBOSE" => {}
            // It is for the filter.
            "CRON_JOBS" => {}
            "HURRY" | "NO_SIBLING_JOBS" | "FEDERATION_REQUEUE" => {
                call.warn("flags", format_args!("the flag {flag} has no effect"))
            }
            _ => {
                let cause = format!("the flag {flag} is not supported; there are BATCH_JOB, FULL_JOB and CRON_JOBS");
                return Err(Problem::refused(errors::NOT_SUPPORTED, cause).at("flags"));
            }
        }
    }
    let signal = given.filled("signal").map(|name| signal::parse(&name)).transpose();
    Ok(match (signal.map_err(|cause| Problem::from(cause).at("signal"))?, target) {
        (None, _) | (Some(SIGKILL), SignalTarget::Steps) => Action::Cancel(pb::Empty {}),
        (Some(signal), target) => Action::Signal(pb::SignalAction { signal, target: target.into() }),
    })
}

fn killed(reply: pb::ControlJobsReply) -> Killed {
    let describe = |refusal: pb::JobRefusal| {
        let Problem { number, description, .. } = problem_of(&refusal);
        NotKilled {
            error: KillError { string: errors::phrase(number).unwrap_or_default(), code: number, message: description },
            job_id: id_in(&refusal.job).into(),
            step_id: refusal.job,
            federation: Federation::default(),
        }
    };
    Killed { status: reply.refusals.into_iter().map(describe).collect() }
}

fn end_or_signal(call: &Call, filter: pb::JobFilter, given: &Given) -> Result<Killed> {
    let includes_cron = given.words("flags").iter().any(|flag| flag.eq_ignore_ascii_case("CRON_JOBS"));
    control(call, pb::JobFilter { includes_cron, ..filter }, signalling(call, given)?).map(killed)
}

pub fn kill(call: &Call) -> Result<Killed> {
    end_or_signal(call, only(select::job(&call.name)?), &call.query)
}

/// A filter of owners alone. `None` if the names and the ids are of different users.
fn owners(call: &Call, names: &str, ids: &str) -> Result<Option<pb::JobFilter>> {
    let mut filter = pb::JobFilter { uids: select::uids(ids)?, ..Default::default() };
    if filter.uids.is_empty() {
        select::add_owners(&mut filter, names)?;
        filter.user_names.iter().try_for_each(|name| history::check_owner(call, name))?;
        return Ok(Some(filter));
    }
    let named = select::uids(names)?;
    Ok((named.is_empty() || named == filter.uids).then_some(filter))
}

pub fn kill_many(call: &Call) -> Result<Killed> {
    let body = &call.body;
    // A portal with nothing selected may send an empty list, which must not stand for all.
    let is_empty = |text: &str| text.chars().all(|c| c.is_whitespace() || ",'\"".contains(c));
    if let Some((field, _)) =
        body.texts().find(|(field, text)| is_empty(text) && !["signal", "flags"].contains(&field.path))
    {
        return Err(Problem::refused(errors::INVALID_QUERY, format!("{} is empty; nothing was cancelled", field.path))
            .at(field.path));
    }
    let text = |name| body.text(name).unwrap_or_default();
    let states = state::parse_list(&text("job_state"))?;
    let Some(owners) = owners(call, &text("user_name"), &text("user_id"))? else { return Ok(Killed::default()) };
    if states.is_empty() && !body.words("job_state").is_empty() {
        return Ok(Killed::default());
    }
    let filter = pb::JobFilter {
        jobs: select::jobs(&text("jobs"))?,
        states: state::to_wire(&states),
        names: body.filled("job_name").into_iter().collect(),
        partitions: body.words("partition"),
        accounts: select::lower_words(&text("account")),
        qos: select::lower_words(&text("qos")),
        reservations: body.words("reservation"),
        wckeys: body.words("wckey"),
        nodes: text("nodes"),
        ..owners
    };
    if filter == pb::JobFilter::default() {
        return Err(Problem::refused(
            errors::INVALID_QUERY,
            "no jobs are chosen; give jobs, user_name or another condition",
        ));
    }
    end_or_signal(call, filter, body)
}

fn requeueing(is_held: bool, is_special_exit: bool) -> Action {
    if is_special_exit { Action::SpecialExit(pb::Empty {}) } else { Action::Requeue(is_held) }
}

pub fn requeue(call: &Call) -> Result<Requeued> {
    let is_set = |name| call.query.flag(name).unwrap_or(false);
    Ok(Requeued { status: act_on_one(call, requeueing(is_set("Hold"), is_set("SpecialExit")))? })
}

pub fn requeue_many(call: &Call) -> Result<ManyRequeued> {
    let mut flags = call.body.words("flags");
    let mut take = |name: &str| flags.extract_if(.., |flag| flag.eq_ignore_ascii_case(name)).count() > 0;
    let action = requeueing(take("Hold"), take("SpecialExit"));
    for flag in flags {
        call.warn("flags", format_args!("the flag {flag} has no effect"));
    }
    let jobs = select::jobs(&call.body.required("jobs")?)?;
    if jobs.is_empty() {
        return Ok(ManyRequeued::default());
    }
    let reply = control(call, pb::JobFilter { jobs: jobs.clone(), ..Default::default() }, action)?;
    if let Some(refusal) = reply.refusals.first() {
        call.report(problem_of(refusal).of_update());
    }
    let mut refused: std::collections::HashMap<u32, Vec<Outcome>> = Default::default();
    for refusal in &reply.refusals {
        let outcome = outcome(refusal.job.clone(), Some(problem_of(refusal).of_update()));
        refused.entry(outcome.job_id).or_default().push(outcome);
    }
    let of_job =
        |job: &pb::JobSelector| refused.remove(&job.id).unwrap_or_else(|| vec![outcome(select::label(job), None)]);
    Ok(ManyRequeued { status: jobs.iter().map(of_job).collect() })
}
