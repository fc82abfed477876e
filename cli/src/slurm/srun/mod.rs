//! `srun`: runs tasks as a step, in the job that it is called from or in one of its own.
//!
//! The controller only lays the step out. Each node's supervisor then calls `srun`, and all else passes over those
//! connections, so a running step does not depend on any daemon.

mod attached;
mod bcast;
mod binding;
mod event;
mod exits;
mod fences;
mod fetches;
mod input;
mod multiprog;
mod nodes;
mod output;
mod pairs;
mod plan;
mod request;
mod routes;
mod step;
mod waiting;

use std::ffi::OsString;
use std::sync::Arc;
use std::time::Duration;

use muster_model::text::shortened;
use muster_proto::client::{self, Client};
use muster_proto::limits;
use muster_proto::pb::{self, JobKind};
use muster_slurm::job::{JobOptions, id};
use muster_slurm::{Failure, Result};
use tonic::Code;

use self::plan::{Plan, Protocols};
use self::step::Outcome;
use crate::allocation::job::Job;
use crate::allocation::signals::Signals;
use crate::allocation::{base_name, exit_with};
use crate::job_options::{self, SRUN, context};
use crate::output::{note, say};
use crate::rpc::Controller;
use crate::steps::link;

const NO_RESOURCES: &str = "Unable to allocate resources";
/// How long a step waits for busy cores before that is worth a line.
const SILENT_WAIT: Duration = Duration::from_secs(1);
/// How far the news of a job's end may be behind a refusal that it has caused.
const NEWS_DELAY: Duration = Duration::from_millis(200);

pub fn run(args: &[OsString]) -> Result {
    let mut parts = job_options::parse(&SRUN, args)?;
    let Some(whole) = parts.last().cloned() else { return Ok(()) };
    if whole.mpi.as_deref() == Some("list") {
        say("MPI plugin types are...\n\tauto\n\tnone\n\tpmi2\n\tpmix");
        return Ok(());
    }
    for part in &mut parts {
        check(part)?;
    }
    let Controller { client, runtime } = Controller::connect().map_err(|failure| failure.within(NO_RESOURCES))?;
    runtime.block_on(launch(parts, whole, client))
}

/// Finds the mistakes that need no controller, before anything is queued.
fn check(part: &mut JobOptions) -> Result {
    let Some(program) = part.command.first() else {
        return if part.test_only { Ok(()) } else { Err(Failure::new("No command given to execute.")) };
    };
    if part.bcast.is_some() {
        if part.multi_prog {
            return Err(Failure::new("--bcast copies one program, and --multi-prog has several; use sbcast for each"));
        }
        bcast::open(program)?;
    }
    part.request.labels.name.get_or_insert_with(|| base_name(program));
    part.request.labels.command = Some(shortened(&program.to_string_lossy()).into());
    if part.request.labels.has_container() && part.is_on_command_line(id::CHDIR) && !part.has_typed_container_work_dir()
    {
        crate::output::warn("--chdir has no effect inside the container; use --container-workdir");
    }
    limits::check(&part.request.encode()).map_err(Failure::new)?;
    let launch = pb::TaskLaunch {
        context: Some(pb::UserContext { arguments: plan::arguments(part), ..context::for_size_check(part)? }),
        task_prolog: part.task_prolog.clone().unwrap_or_default(),
        task_epilog: part.task_epilog.clone().unwrap_or_default(),
        placement: Some(binding::placement(part, None)?),
        ..Default::default()
    };
    limits::check(&launch).map_err(Failure::new)?;
    Protocols::choose(part, "auto").map(drop)
}

async fn launch(parts: Vec<JobOptions>, whole: JobOptions, client: Client) -> Result {
    let mut signals = Signals::catch()?;
    if let Some(selector) = parts.first().and_then(|part| part.job_id.clone()) {
        if whole.test_only {
            return Err(Failure::new("--test-only forecasts a new job, and this would be a step of a running one"));
        }
        let refused =
            |failure: Failure| failure.within(format_args!("Unable to confirm allocation for job {}", selector.id));
        let patient = for_a_step(&client, &whole);
        let asking = patient.call(&selector, async |mut control, selector| control.get_allocation(selector).await);
        let allocation = tokio::select! {
            found = asking => found.map_err(|status| refused(status.into()))?,
            signal = signals.interruption() => return Err(refused(Failure::new(format!("cancelled by {signal}")))),
        };
        let parts = request::within_job(parts, &allocation, &selector)?;
        let mut job = Job::visit(&client, parts.first().map_or(selector.id, request::Part::job));
        return exit_with(run_step(parts, &whole, &allocation, &client, &mut job, &mut signals).await?.exit);
    }
    let submitted = Job::submit(&client, &parts, JobKind::Attached).await;
    let Some(mut job) = submitted.map_err(|failure| failure.within(NO_RESOURCES))? else { return Ok(()) };
    job.must_wait().await;
    let allocation = job.granted(&whole, &mut signals).await.map_err(|failure| failure.within(NO_RESOURCES))?;
    let outcome =
        run_step(request::as_whole_job(parts, &allocation), &whole, &allocation, &client, &mut job, &mut signals).await;
    let Outcome { exit, cancelled } =
        *outcome.as_ref().unwrap_or(&Outcome { exit: pb::ExitStatus { code: 1, signal: 0 }, cancelled: false });
    job.finish(exit, cancelled).await;
    exit_with(outcome?.exit)
}

async fn run_step(
    mut parts: Vec<request::Part>,
    whole: &JobOptions,
    allocation: &pb::Allocation,
    client: &Client,
    job: &mut Job,
    signals: &mut Signals,
) -> Result<Outcome> {
    let protocols = Protocols::choose(whole, &allocation.default_mpi)?;
    // Before the limit on open files is raised for srun's own sake.
    let contexts = parts.iter().map(|part| context::for_step(&part.options)).collect::<Result<Vec<_>>>()?;
    let (listener, port) = link::listen(allocation)?;
    let request = pb::CreateStepRequest {
        idempotency_key: client::idempotency_key(),
        parts: parts.iter().map(|part| part.request.clone()).collect(),
        port: port.into(),
        immediate: false,
    };
    let id = job.id;
    let refused = |failure: Failure| failure.within(format_args!("Unable to create step for job {id}"));
    let reply = tokio::select! {
        reply = create(client, request, whole, id) => reply,
        signal = signals.interruption() => return Err(refused(Failure::new(format!("cancelled by {signal}")))),
    };
    let reply = match reply {
        Ok(reply) => reply,
        Err(failure) if whole.job_id.is_some() => return Err(refused(failure)),
        // A job of srun's own may have failed on its node meanwhile, which says more than the refusal.
        Err(failure) => match tokio::time::timeout(NEWS_DELAY, job.over()).await {
            Ok(news) if !news.detail.is_empty() => return Err(refused(Failure::new(news.detail))),
            _ => return Err(refused(failure)),
        },
    };
    // From here a failure closes the listener, and the nodes that find it closed end the step.
    for (part, layout) in parts.iter_mut().zip(&reply.parts).filter(|(part, _)| part.options.bcast.is_some()) {
        waiting::interruptibly(bcast::copy_program(part, layout, allocation, &for_a_step(client, whole)), job, signals)
            .await?;
    }
    let reads_file = parts.iter().any(|part| part.options.multi_prog);
    let make_plan = move || Plan::new(parts, contexts, reply, protocols).map(Arc::new);
    let plan = match reads_file {
        true => waiting::interruptibly(waiting::on_a_thread(make_plan), job, signals).await?,
        false => make_plan()?,
    };
    link::check_open_files(plan.supervisors.len()).map_err(refused)?;
    let prolog = run_hook(whole.prolog.as_deref(), &plan, whole, "prolog_srun");
    waiting::interruptibly(
        async {
            prolog.await;
            Ok(())
        },
        job,
        signals,
    )
    .await?;
    let outcome = step::run(&plan, whole, listener, Duration::from_secs(allocation.kill_wait), job, signals).await;
    tokio::select! {
        biased;
        () = run_hook(whole.epilog.as_deref(), &plan, whole, "epilog_srun") => {}
        _ = signals.interruption() => {}
    }
    outcome
}

/// A job must not fail because the controller is away when a step is due, even one that was typed at a terminal.
fn for_a_step(client: &Client, options: &JobOptions) -> Client {
    let is_bounded = options.immediate.is_some() || std::env::var_os(client::PATIENCE_VARIABLE).is_some();
    if is_bounded { client.clone() } else { client.clone().with_patience(Duration::MAX) }
}

async fn create(
    client: &Client,
    mut request: pb::CreateStepRequest,
    options: &JobOptions,
    job: u32,
) -> Result<pb::CreateStepReply> {
    let client = for_a_step(client, options);
    let call = async |request: pb::CreateStepRequest| {
        client.call(&request, async |mut control, request| control.create_step(request).await).await
    };
    if let Some(patience) = options.immediate {
        request.immediate = true;
        let began = tokio::time::Instant::now();
        loop {
            match call(request.clone()).await {
                Err(status) if status.code() == Code::ResourceExhausted && began.elapsed() < patience => {
                    tokio::time::sleep(SILENT_WAIT / 5).await
                }
                result => return Ok(result?),
            }
        }
    }
    let mut reply = std::pin::pin!(call(request));
    if let Ok(reply) = tokio::time::timeout(SILENT_WAIT, &mut reply).await {
        return Ok(reply?);
    }
    let tell = |text: String| (!options.quiet).then(|| note(text));
    tell(format!("Job {job} step creation temporarily disabled, retrying (Requested nodes are busy)"));
    let reply = reply.await?;
    tell(format!("Step created for job {job}"));
    Ok(reply)
}

/// `--prolog` and `--epilog` get the step's command as their arguments.
async fn run_hook(program: Option<&str>, plan: &Plan, options: &JobOptions, context: &str) {
    let Some(program) = program.filter(|program| !program.eq_ignore_ascii_case("none")) else { return };
    let mut command = tokio::process::Command::new(program);
    command.args(&options.command).envs(plan.environment().pairs()).env("SLURM_SCRIPT_CONTEXT", context);
    match command.kill_on_drop(true).status().await {
        Ok(status) if status.success() => {}
        Ok(status) => crate::output::error(format_args!("{program} failed ({status})")),
        Err(cause) => crate::output::error(format_args!("cannot run {program}: {cause}")),
    }
}
