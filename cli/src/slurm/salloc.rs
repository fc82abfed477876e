//! `salloc`: gets nodes, runs a command on this host, and gives the nodes back.

use std::ffi::OsString;
use std::io::{IsTerminal, Write};
use std::os::unix::process::ExitStatusExt;
use std::time::{Duration, Instant};

use muster_proto::pb::{self, JobKind, JobState};
use muster_slurm::job::{JobOptions, id};
use muster_slurm::variables::{Environment, container, step_defaults};
use muster_slurm::{Failure, Result};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::process::Command;

use crate::allocation::job::Job;
use crate::allocation::signals::Signals;
use crate::allocation::{base_name, exit_with};
use crate::job_options::{self, SALLOC};
use crate::output;
use crate::rpc::Controller;

const REFUSED: &str = "Job submit/allocate failed";
const OWN_PROGRAM: &str = "/proc/self/exe";
const BELL_AFTER: Duration = Duration::from_secs(10);

pub fn run(args: &[OsString]) -> Result {
    let parts = job_options::parse(&SALLOC, args)?;
    let Controller { client, runtime } = Controller::connect().map_err(|failure| failure.within(REFUSED))?;
    runtime.block_on(allocate(parts, client))
}

async fn allocate(mut parts: Vec<JobOptions>, client: muster_proto::client::Client) -> Result {
    let Some(mut whole) = parts.last().cloned() else { return Ok(()) };
    job_options::warn_of_later_container_options(&parts);
    if whole.no_shell && parts.iter().any(|part| part.request.labels.has_container()) {
        output::warn("the --container-* options have no effect with --no-shell; give them to srun");
    }
    if parts[0].container.save.is_some() && parts[0].request.labels.container_name.is_none() {
        output::warn(
            "each step starts from the image, and replaces the file of --container-save; add --container-name",
        );
    }
    whole.container = parts[0].container.clone();
    whole.request.labels.container_name = parts[0].request.labels.container_name.clone();
    let default_name = match whole.command.first() {
        _ if whole.no_shell => "no-shell".into(),
        Some(program) => base_name(program),
        None => "interactive".into(),
    };
    let opens_shell = whole.command.is_empty();
    if opens_shell {
        whole
            .command
            .push(std::env::var_os("SHELL").filter(|shell| !shell.is_empty()).unwrap_or_else(|| "/bin/sh".into()));
    }
    for part in &mut parts {
        part.request.labels.name.get_or_insert_with(|| default_name.clone());
        part.request.labels.command =
            whole.command.first().filter(|_| !whole.no_shell).map(|program| program.to_string_lossy().into());
    }
    let note = |text: String| {
        if !whole.quiet {
            output::note(text);
        }
    };
    let mut signals = Signals::catch()?;
    let asked = Instant::now();
    let kind = if whole.no_shell { JobKind::Detached } else { JobKind::Attached };
    let Some(mut job) = Job::submit(&client, &parts, kind).await.map_err(|failure| failure.within(REFUSED))? else {
        return Ok(());
    };
    if job.must_wait().await {
        note(format!("Pending job allocation {}", job.id));
    }
    let allocation = job.granted(&whole, &mut signals).await.map_err(|failure| failure.within(REFUSED))?;
    note(format!("Granted job allocation {}", job.id));
    if whole.bell.unwrap_or(asked.elapsed() > BELL_AFTER) && std::io::stdout().is_terminal() {
        let _ = std::io::stdout().write_all(b"\x07").and_then(|()| std::io::stdout().flush());
    }
    if whole.no_shell {
        return Ok(());
    }
    if opens_shell && allocation.has_interactive_step {
        whole.command = on_first_node(&whole.command);
    }
    let outcome = run_command(&whole, &allocation, &mut job, &mut signals).await;
    if !job.is_over() {
        note(format!("Relinquishing job allocation {}", job.id));
    }
    job.finish(*outcome.as_ref().unwrap_or(&pb::ExitStatus { code: 1, signal: 0 }), false).await;
    exit_with(outcome?)
}

/// As a step that has all of the job's share of the node, and keeps no other step from any of it.
fn on_first_node(shell: &[OsString]) -> Vec<OsString> {
    let options = "srun --job-name=interactive --external-launcher --nodes=1 --ntasks=1 --relative=0 --preserve-env";
    let words = options.split(' ').chain(std::io::stdin().is_terminal().then_some("--pty")).map(OsString::from);
    std::iter::once(OWN_PROGRAM.into()).chain(words).chain(shell.iter().cloned()).collect()
}

async fn run_command(
    options: &JobOptions,
    allocation: &pb::Allocation,
    job: &mut Job,
    signals: &mut Signals,
) -> Result<pb::ExitStatus> {
    let mut environment = Environment::from_pairs(std::env::vars_os());
    environment.leave_job();
    environment.overlay(allocation.environment.iter().map(String::as_str));
    let mut command = Command::new(&options.command[0]);
    command.args(&options.command[1..]).env_clear().envs(environment.pairs()).envs(step_defaults(options));
    // There is no container but those of its steps, so saving, making and removing are theirs too.
    command.envs(container::for_steps(&options.container));
    command.envs(options.request.labels.container_name.as_deref().map(|name| (container::NAME, name)));
    if let Some(folder) = options.request.labels.work_dir.as_deref()
        && options.source(id::CHDIR).is_some()
    {
        command.current_dir(folder);
    }
    let failed = |cause| Failure::new(format!("Unable to exec command {:?}: {cause}", options.command[0]));
    let mut child = command.spawn().map_err(failed)?;
    let pid = child.id().map(|pid| Pid::from_raw(pid.cast_signed()));
    let send = |signal: Signal| pid.map(|pid| kill(pid, signal));
    let mut revoked = false;
    let mut last_warning = String::new();
    loop {
        tokio::select! {
            status = child.wait() => {
                let status = status.map_err(failed)?;
                let [code, signal] = [status.code(), status.signal()].map(|number| number.unwrap_or(0).unsigned_abs());
                return Ok(pb::ExitStatus { code, signal });
            }
            // The terminal gives the other two to the command itself.
            signal = signals.next() => if ![Signal::SIGINT, Signal::SIGQUIT].contains(&signal) {
                send(signal);
            },
            news = job.over_with_warnings(&mut last_warning), if !revoked => {
                revoked = true;
                output::note(match news.state() {
                    JobState::Timeout => format!("Job {} has exceeded its time limit and its allocation has been revoked.", job.id),
                    _ => format!("Job allocation {} has been revoked.", job.id),
                });
                if !last_warning.is_empty() {
                    output::note(format!("job {} has ended: {}", job.id, news.detail));
                }
                if let Some(signal) = options.kill_command.and_then(|number| Signal::try_from(number).ok()) {
                    send(signal);
                }
            }
        }
    }
}
