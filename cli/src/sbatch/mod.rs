//! `sbatch`: reads a script and its directives, and submits it.

mod directives;
mod foreign;
mod script;

use std::ffi::OsString;
use std::time::{Duration, Instant};

use muster_model::limits::MAX_HET_PARTS;
use muster_proto::{client, pb};
use tonic::Status;

use self::script::Script;
use crate::options::{self, Given, JobOptions, PartReader, SBATCH, Source};
use crate::shared::failure::{Failure, Result};
use crate::shared::rpc::Controller;
use crate::shared::{moment, output};

pub fn run(args: &[OsString]) -> Result {
    let (parts, script) = prepare(args)?;
    // What concerns the whole job has been handed on to its last part.
    let Some(whole) = parts.last() else { return Ok(()) };
    let request = pb::SubmitRequest {
        idempotency_key: client::idempotency_key(),
        kind: pb::JobKind::Batch.into(),
        parts: parts.iter().map(|part| part.request.clone()).collect(),
        script: script.text.into(),
        context: Some(whole.batch_context()?),
        session: nix::unistd::getsid(None).map_or(0, |session| session.as_raw().unsigned_abs()),
        test_only: whole.test_only,
        trying_for_millis: 0,
    };
    let stage = if whole.test_only { "allocation failure" } else { "Batch job submission failed" };
    let controller = Controller::connect().map_err(|failure| failure.within(stage))?;
    let began = Instant::now();
    let reply = controller
        .call(&request, async |mut control, request| {
            control.submit(pb::SubmitRequest { trying_for_millis: began.elapsed().as_millis() as u64, ..request }).await
        })
        .map_err(|status| Failure::from(status).within(stage))?;
    reply.warnings.iter().for_each(output::warn);
    if whole.test_only {
        announce_forecast(&reply);
        return Ok(());
    }
    match (whole.parsable, whole.clusters.is_some()) {
        (true, false) => output::say(reply.job),
        (true, true) => output::say(format_args!("{};{}", reply.job, reply.cluster)),
        _ if whole.quiet => {}
        (false, false) => output::say(format_args!("Submitted batch job {}", reply.job)),
        (false, true) => output::say(format_args!("Submitted batch job {} on cluster {}", reply.job, reply.cluster)),
    }
    if whole.wait_for_end { wait(controller, reply.job) } else { Ok(()) }
}

/// The job's parts, from all their sources, and its script.
fn prepare(args: &[OsString]) -> Result<(Vec<JobOptions>, Script)> {
    let (typed, mut operands): (Vec<Given>, Vec<_>) = options::scan_parts(&SBATCH, args)?.into_iter().unzip();
    let command = operands.pop().unwrap_or_default();
    let mut reader = PartReader::new(&SBATCH);
    // A mistake on the command line is reported before any wait for a script on standard input.
    let early = check_command_line(&typed)?;
    let script = match (&early.wrap, command.first()) {
        (Some(_), Some(_)) => return Err(Failure::new("Script arguments not permitted with --wrap option")),
        (Some(wrapped), None) => Script::wrapping(wrapped),
        (None, Some(path)) => Script::from_file(path)?,
        (None, None) => Script::from_stdin()?,
    };
    let header = if early.wrap.is_some() {
        Vec::new()
    } else {
        directives::read(&script.text, early.ignore_foreign_directives)?
    };
    let count = typed.len().max(header.len());
    if count > MAX_HET_PARTS {
        return Err(options::too_many_parts());
    }
    let mut parts = Vec::new();
    for at in 0..count {
        let mut part = reader.start()?;
        for directive in header.get(at).into_iter().flatten() {
            directive.apply(&mut reader, &mut part)?;
        }
        if part.source("wrap") == Some(Source::Directive) {
            return Err(SBATCH.misuse("--wrap cannot stand in a script; write the command itself".into()));
        }
        let mut part = reader.finish(part, typed.get(at).unwrap_or(&Vec::new()))?;
        part.request.name.get_or_insert_with(|| script.job_name());
        part.request.command.clone_from(&script.path);
        part.command.clone_from(&command);
        parts.push(part);
    }
    Ok((parts, script))
}

/// What the environment and the command line say by themselves.
fn check_command_line(typed: &[Given]) -> Result<JobOptions> {
    let mut options = JobOptions::default();
    let environment = SBATCH.scan_environment().into_iter().filter(|found| found.opt.name() == "ignore-pbs");
    // Reading a file twice would empty a pipe.
    let reads_file = |name| ["nodefile", "nodelist", "exclude"].contains(&name);
    for found in environment.chain(typed.iter().flatten().filter(|found| !reads_file(found.opt.name())).cloned()) {
        SBATCH.apply(&mut options, &found)?;
    }
    Ok(options)
}

/// The line of `--test-only`.
pub fn announce_forecast(reply: &pb::SubmitReply) {
    let pb::Forecast { start_time, cpus, nodes, partition } = reply.forecast.clone().unwrap_or_default();
    output::note(format_args!(
        "Job {} to start at {} using {cpus} processors on nodes {nodes} in partition {partition}",
        reply.job,
        moment::show(start_time)
    ));
}

/// Ends with the job's own status, however long the controller is away meanwhile.
fn wait(controller: Controller, job: u32) -> Result {
    let Controller { client, runtime } = controller.with_patience(Duration::MAX);
    let last = runtime.block_on(client.retry(|| async {
        let mut stream = client.control().watch_job(pb::WatchJobRequest { job, attach: false }).await?.into_inner();
        while let Some(news) = stream.message().await? {
            if news.state() >= pb::JobState::Completed && news.state() != pb::JobState::Requeued {
                return Ok(news);
            }
        }
        Err(Status::unavailable("the controller stopped before the job did"))
    }))?;
    match last.exit.unwrap_or_default().code {
        0 if last.state() == pb::JobState::Completed => Ok(()),
        code => Err(Failure::silent(u8::try_from(code).unwrap_or(u8::MAX).max(1))),
    }
}
