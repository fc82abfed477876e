//! `POST job/submit`.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::path::Path;

use muster_frontend::{names, objects, script};
use muster_model::limits::MAX_HET_PARTS;
use muster_proto::{client, pb};
use muster_slurm::errors;
use muster_slurm::job::JobOptions;
use muster_slurm::rlimits::LIMITS;
use muster_slurm::variables::{container, step_defaults};
use nix::unistd::{Gid, getgrouplist};

use super::description::{self, Purpose};
use crate::call::{Call, Caller};
use crate::input::Kind::{Flag, Limit, List, Object, Objects, Script, Text, Variables};
use crate::input::{Field, Given, Table};
use crate::problem::{Problem, Result};

/// As in Slurm. A request cannot choose it, and its script can.
const UMASK: u32 = 0o022;

const AT_SUBMISSION: &[Field] = &[
    Script.at("script"),
    List.at("argv"),
    Variables.at("environment"),
    Text.at("array").option("array"),
    Text.at("clusters"),
    Text.at("user_id"),
    Text.at("group_id"),
    Text.at("tres_bind").option("tres-bind"),
    Flag.at("wait_all_nodes").option("wait-all-nodes"),
    Limit.at("rlimits/as"),
    Limit.at("rlimits/core"),
    Limit.at("rlimits/cpu"),
    Limit.at("rlimits/data"),
    Limit.at("rlimits/fsize"),
    Limit.at("rlimits/memlock"),
    Limit.at("rlimits/nofile"),
    Limit.at("rlimits/nproc"),
    Limit.at("rlimits/rss"),
    Limit.at("rlimits/stack"),
    // Muster's own.
    Text.at("template").option("template"),
    Text.at("container_image").option("container-image"),
    List.at("container_mounts").option("container-mounts"),
    Text.at("container_workdir").option("container-workdir"),
];
pub const JOB: Table = &[description::FIELDS, AT_SUBMISSION];
pub const BODY: Table = &[&[Script.at("script"), Object(JOB).at("job"), Objects(JOB).at("jobs")]];

objects! {
    Submitted { job_id: u32, step_id: &'static str, job_submit_user_msg: String }
}

/// What concerns the whole of a heterogeneous job is its first part's.
pub fn submit(call: &Call) -> Result<Submitted> {
    let described = match (call.body.objects("job"), call.body.objects("jobs")) {
        (parts, []) | ([], parts) if (1..=MAX_HET_PARTS).contains(&parts.len()) => parts,
        _ => {
            let cause = format!("give either job, or jobs with the 1 to {MAX_HET_PARTS} parts of a heterogeneous job");
            return Err(Problem::refused(errors::NO_JOB_DESCRIPTION, cause));
        }
    };
    let first = &described[0];
    let caller = caller_for(call, described)?;
    let mut parts: Vec<JobOptions> =
        described.iter().map(|given| description::read(call, given, Purpose::Submission)).collect::<Result<_>>()?;
    let context = context(call, first, &parts[0])?;
    let script = script(call, first)?;
    complete_labels(call, first, &mut parts)?;
    warn_of_later_parts(call, described);

    let request = pb::SubmitRequest {
        idempotency_key: client::idempotency_key(),
        kind: pb::JobKind::Batch.into(),
        parts: parts.iter().map(|part| part.request.encode()).collect(),
        script: script.into(),
        context: Some(context),
        test_only: parts.iter().any(|part| part.test_only),
        ..Default::default()
    };
    let reply = call.rpc_as(&caller, &request, async |mut control, request| control.submit(request).await)?;
    for warning in &reply.warnings {
        call.warn("", warning);
    }
    if let Some(pb::Forecast { start_time, nodes, .. }) = reply.forecast.filter(|_| request.test_only) {
        let job_submit_user_msg = format!("No job was submitted. It would start at {start_time} on the nodes {nodes}.");
        return Ok(Submitted { job_id: 0, step_id: "", job_submit_user_msg });
    }
    Ok(Submitted { job_id: reply.job, step_id: "batch", job_submit_user_msg: String::new() })
}

/// The token's user, in whichever of their own groups the job names.
fn caller_for(call: &Call, described: &[Given]) -> Result<Caller> {
    let mut caller = call.caller.clone();
    let user = &call.caller.user;
    for given in described {
        let refused = |field, number, cause: String| Err(Problem::refused(number, cause).at(&given.path_of(field)));
        if let Some(named) =
            given.filled("user_id").filter(|named| names::uid_of(named).ok() != Some(user.uid.as_raw()))
        {
            let fix = "an administrator can name another user in X-SLURM-USER-NAME";
            return refused(
                "user_id",
                errors::INVALID_USER,
                format!("the request is {}'s, not {named}'s; {fix}", user.name),
            );
        }
        if let Some(named) = given.filled("group_id") {
            if described[0].filled("group_id").as_ref() != Some(&named) {
                return refused("group_id", errors::INVALID_GROUP, "all parts of a job have the first's group".into());
            }
            let own = CString::new(user.name.as_str()).ok().and_then(|name| getgrouplist(&name, user.gid).ok());
            match names::gid_of(&named).ok().map(Gid::from_raw).filter(|gid| own.unwrap_or_default().contains(gid)) {
                Some(gid) => caller.user.gid = gid,
                None => {
                    return refused(
                        "group_id",
                        errors::INVALID_GROUP,
                        format!("{} is not in the group {named}", user.name),
                    );
                }
            }
        }
        let is_other = |name: &&String| ![call.cluster_name(), "all"].iter().any(|own| own.eq_ignore_ascii_case(name));
        if let Some(other) = given.words("clusters").iter().find(is_other) {
            let cause = format!("this cluster is {}, and does not reach {other}", call.cluster_name());
            return refused("clusters", errors::NOT_SUPPORTED, cause);
        }
    }
    Ok(caller)
}

fn script(call: &Call, job: &Given) -> Result<Vec<u8>> {
    let (beside, within) = (call.body.filled("script"), job.filled("script"));
    if beside.is_some() && within.is_some() && beside != within {
        call.warn(&job.path_of("script"), "this script has no effect, since there is another beside the job");
    }
    let text =
        beside.or(within).ok_or_else(|| Problem::refused(errors::NO_SCRIPT, "the job has no script").at("script"))?;
    if text.lines().any(|line| line.trim_start().starts_with("#SBATCH")) {
        call.warn("script", "#SBATCH lines have no effect here, as in Slurm; give the job's fields instead");
    }
    let cleaned = script::cleaned(text.into(), |warning| call.warn("script", warning));
    cleaned.map_err(|failure| Problem::refused(errors::NO_SCRIPT, failure.message).at("script"))
}

fn context(call: &Call, job: &Given, options: &JobOptions) -> Result<pb::UserContext> {
    let source = job.path_of("environment");
    let listed = job.list("environment").filter(|variables| !variables.is_empty()).ok_or_else(|| {
        Problem::refused(errors::NO_ENVIRONMENT, "the job has no environment; give at least its PATH").at(&source)
    })?;
    let mut variables = BTreeMap::new();
    for (at, variable) in listed.iter().enumerate().filter(|(_, variable)| !variable.is_empty()) {
        match variable.split_once('=').filter(|(name, _)| !name.is_empty()) {
            Some((name, value)) => _ = variables.insert(name, value.to_owned()),
            None => call.warn(&source, format_args!("item {at} of the environment has no effect; write NAME=value")),
        }
    }
    let for_steps = step_defaults(options).map(|(name, value)| (name, value.into()));
    for (name, value) in for_steps.chain(container::for_inner_steps(&options.container)) {
        variables.insert(name, value);
    }
    let arguments = job.list("argv").unwrap_or_default();
    if listed.iter().chain(arguments).any(|text| text.contains('\0')) {
        return Err(Problem::refused(errors::WRONG_TYPE, "a variable or an argument has a NUL character"));
    }
    let limit = |name: &&str| {
        let value = job.number(&format!("rlimits/{}", name.to_lowercase()))?;
        Some(pb::SoftLimit { name: (*name).into(), value: value.try_into().unwrap_or(u64::MAX) })
    };
    Ok(pb::UserContext {
        environment: variables.into_iter().map(|(name, value)| format!("{name}={value}").into()).collect(),
        umask: UMASK,
        limits: LIMITS.iter().map(|(name, _)| name).filter_map(limit).collect(),
        arguments: arguments.iter().skip(1).map(|argument| argument.clone().into_bytes()).collect(),
        container: (options.container != Default::default()).then(|| options.container.clone().into()),
        login_environment: false,
    })
}

/// The later parts are named as the first, and work where it does, unless they say otherwise.
fn complete_labels(call: &Call, first: &Given, parts: &mut [JobOptions]) -> Result<()> {
    let source = first.path_of("current_working_directory");
    let refused = |cause| Problem::refused(errors::NO_WORKING_DIRECTORY, cause).at(&source);
    let whole = parts[0].request.labels.clone();
    let command = first.list("argv").and_then(<[String]>::first).filter(|command| !command.is_empty());
    let script_name = command.and_then(|command| command.rsplit('/').next()).filter(|name| !name.is_empty());
    for part in parts {
        let labels = &mut part.request.labels;
        let work_dir = labels.work_dir.clone().or(whole.work_dir.clone());
        let work_dir = work_dir.ok_or_else(|| refused("the job has no current_working_directory"))?;
        if Path::new(&*work_dir).is_relative() {
            return Err(refused("current_working_directory must start with /"));
        }
        labels.name = labels.name.take().or(whole.name.clone()).or(Some(script_name.unwrap_or("sbatch").into()));
        labels.command = command.map(|command| command.as_str().into());
        labels.submit_dir = Some(work_dir.clone());
        labels.submit_host = Some(call.controllers().seen_from.into());
        labels.work_dir = Some(work_dir);
    }
    Ok(())
}

/// Slurm wants an environment in every part, so a copy of the first's is no mistake.
fn warn_of_later_parts(call: &Call, described: &[Given]) {
    let is_of_whole = |path: &str| {
        ["script", "argv", "environment", "container_mounts", "container_workdir"].contains(&path)
            || path.starts_with("rlimits/")
    };
    for part in &described[1..] {
        for (Field { path, .. }, text) in part.texts().filter(|(field, _)| is_of_whole(field.path)) {
            if !text.is_empty() && described[0].text(path) != Some(text) {
                call.warn(
                    &part.path_of(path),
                    format_args!("{path} has no effect in a later part; the first's counts"),
                );
            }
        }
    }
}
