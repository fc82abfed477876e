//! `sbatch`: reads a script and its directives, and submits it.

mod directives;
mod foreign;
mod script;

use std::ffi::OsString;
use std::time::{Duration, Instant};

use muster_model::limits::MAX_HET_PARTS;
use muster_proto::pb;
use muster_slurm::job::{JobOptions, Source, id};
use muster_slurm::{Failure, Result, state};
use tonic::Status;

use self::script::Script;
use crate::job_options::{self, PartReader, SBATCH, Scanned, ThisProcess, context};
use crate::rpc::Controller;
use crate::{allocation, output};

pub fn run(args: &[OsString]) -> Result {
    let (parts, script) = prepare(args)?;
    job_options::warn_of_later_container_options(&parts);
    let is_saved_by_each_task =
        |part: &JobOptions| part.container.save.as_ref().is_some_and(|file| !file.contains('%'));
    if parts.iter().any(|part| part.request.array.is_some() && is_saved_by_each_task(part)) {
        output::warn("each task of the array will replace the file of --container-save; put %a in its name");
    }
    // What concerns the whole job has been handed on to its last part.
    let (Some(first), Some(whole)) = (parts.first(), parts.last()) else { return Ok(()) };
    let request = pb::SubmitRequest {
        script: script.text.into(),
        context: Some(context::for_batch(whole, &first.container)?),
        ..allocation::submit_request(&parts, pb::JobKind::Batch)
    };
    let stage = if whole.test_only { "allocation failure" } else { "Batch job submission failed" };
    let controller = Controller::connect().map_err(|failure| failure.within(stage))?;
    let began = Instant::now();
    let reply = controller
        .call(&request, async |mut control, request| {
            control.submit(pb::SubmitRequest { trying_for_millis: began.elapsed().as_millis() as u64, ..request }).await
        })
        .map_err(|status| Failure::from(status).within(stage))?;
    allocation::announce(&request, &reply);
    if whole.test_only {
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
    let (typed, mut operands): (Vec<Scanned>, Vec<_>) = job_options::scan_parts(&SBATCH, args)?.into_iter().unzip();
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
        return Err(job_options::too_many_parts());
    }
    let mut parts = Vec::new();
    for at in 0..count {
        let mut part = reader.start()?;
        for directive in header.get(at).into_iter().flatten() {
            directive.apply(&mut reader, &mut part)?;
        }
        if part.source(id::WRAP) == Some(Source::Directive) {
            return Err(SBATCH.misuse("--wrap cannot stand in a script; write the command itself".into()));
        }
        let mut part = reader.finish(part, typed.get(at).unwrap_or(&Vec::new()))?;
        part.request.labels.name.get_or_insert_with(|| script.job_name().into());
        part.request.labels.command = script.path.as_deref().map(Into::into);
        part.command.clone_from(&command);
        parts.push(part);
    }
    Ok((parts, script))
}

/// What the environment and the command line say by themselves.
fn check_command_line(typed: &[Scanned]) -> Result<JobOptions> {
    let mut options = JobOptions::new(&ThisProcess);
    let environment = SBATCH.scan_environment();
    let ignore_pbs = environment.iter().filter(|found| found.opt.is(id::IGNORE_PBS));
    for found in ignore_pbs.chain(typed.iter().flatten()).filter(|found| !found.opt.reads_file) {
        SBATCH.apply(&mut options, found)?;
    }
    Ok(options)
}

/// Ends with the job's own status, however long the controller is away meanwhile.
fn wait(controller: Controller, job: u32) -> Result {
    let Controller { client, runtime } = controller.with_patience(Duration::MAX);
    let last = runtime.block_on(client.retry(|| async {
        let mut stream = client.control().watch_job(pb::WatchJobRequest { job, attach: false }).await?.into_inner();
        while let Some(news) = stream.message().await? {
            if state::has_ended(news.state()) && news.state() != pb::JobState::Requeued {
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
