//! `scancel`: ends or signals jobs and steps.

use std::ffi::OsString;

use muster_model::signal;
use muster_proto::pb::control_jobs_request::Action;
use muster_proto::pb::{self, SignalTarget};
use muster_slurm::option::{Opt, help, refused, satisfied, set, usage, version};
use muster_slurm::{Failure, Result, state};
use tonic::Code;

use crate::rpc::{self, Controller};
use crate::syntax::Syntax;
use crate::view::step_selection::StepSelection;
use crate::view::{owners, pages, select};
use crate::{names, output};

#[derive(Default)]
pub struct Options {
    filter: pb::JobFilter,
    /// The filter names only states that no job is ever in.
    matches_nothing: bool,
    signal: Option<i32>,
    target: SignalTarget,
    interactive: bool,
    includes_cron: bool,
    verbose: bool,
}

type Row = Opt<Options>;

const OPTIONS: &[Row] = &[
    Row::works("-s, --signal=SIGNAL", "send this signal to the steps instead of ending the job", |o, v| {
        set(&mut o.signal, signal::parse(v).map_err(|_| Failure::new(format!("Unknown job signal: {v}")))?)
    }),
    Row::works("-b, --batch", "signal only the batch shell", |o, _| set(&mut o.target, SignalTarget::Batch))
        .env("SCANCEL_BATCH"),
    Row::works("-f, --full", "signal the batch script and every step", |o, _| set(&mut o.target, SignalTarget::Full))
        .env("SCANCEL_FULL"),
    Row::works("-u, --user=USERS", "only these users' jobs", |o, v| {
        select::set_owners(&mut o.filter, required("user", v)?)
    })
    .env("SCANCEL_USER"),
    Row::works("--me", "only your own jobs", |o, _| {
        o.filter.user_names.clear();
        set(&mut o.filter.uids, [names::own_uid()])
    }),
    Row::works("-n, --name, --jobname=NAME", "only jobs with this name", |o, v| {
        set(&mut o.filter.names, [v.to_owned()])
    })
    .env("SCANCEL_NAME"),
    Row::works("-t, --state=STATES", "only jobs in these states", |o, v| {
        o.filter.states = state::to_wire(&state::parse_list(v)?);
        set(&mut o.matches_nothing, o.filter.states.is_empty())
    })
    .env("SCANCEL_STATE"),
    Row::works("-p, --partition=NAMES", "only jobs in these partitions", |o, v| {
        set(&mut o.filter.partitions, select::words(required("partition", v)?))
    })
    .env("SCANCEL_PARTITION"),
    Row::works("-A, --account=NAMES", "only these accounts' jobs", |o, v| {
        set(&mut o.filter.accounts, select::lower_words(required("account", v)?))
    })
    .env("SCANCEL_ACCOUNT"),
    Row::works("-q, --qos=NAMES", "only jobs with these QOS", |o, v| {
        set(&mut o.filter.qos, select::lower_words(required("qos", v)?))
    })
    .env("SCANCEL_QOS"),
    Row::works("-R, --reservation=NAME", "only jobs in this reservation", |o, v| {
        set(&mut o.filter.reservations, [v.to_owned()])
    }),
    Row::works("--wckey=KEY", "only jobs with this key", |o, v| set(&mut o.filter.wckeys, [v.to_owned()]))
        .env("SCANCEL_WCKEY"),
    Row::works("-w, --nodelist=HOSTS", "only jobs on any of these nodes", |o, v| {
        set(&mut o.filter.nodes, select::nodes(required("nodelist", v)?)?)
    }),
    Row::works("-i, --interactive", "ask about each job", |o, _| set(&mut o.interactive, true))
        .env("SCANCEL_INTERACTIVE"),
    Row::works("-v, --verbose", "also report jobs that are unknown or have ended", |o, _| set(&mut o.verbose, true))
        .env("SCANCEL_VERBOSE"),
    Row::works("-Q, --quiet", "say nothing of jobs that are unknown or have ended", |o, _| set(&mut o.verbose, false)),
    Row::works("-M, --clusters=NAME", "must be this cluster, or all", |_, v| rpc::require_own_cluster(v))
        .env("SLURM_CLUSTERS"),
    satisfied("--ctld", "every request goes to the controller").env("SCANCEL_CTLD"),
    satisfied("-H, --hurry", "there is no burst buffer to wait for").env("SCANCEL_HURRY"),
    Row::works("-c, --cron", "jobs of scrontab too, where the site protects them", |o, _| {
        set(&mut o.includes_cron, true)
    })
    .env("SCANCEL_CRON"),
    refused("--sibling=CLUSTER", "there is one cluster"),
    help("--help"),
    usage(),
    version(),
];

pub static SYNTAX: Syntax<Options> =
    Syntax::new("scancel", "[JOB[_INDICES][.STEP]...]", "End or signal jobs and steps.", &[OPTIONS]);

/// An unset shell variable must not widen the choice of jobs.
fn required<'a>(option: &str, value: &'a str) -> Result<&'a str> {
    let blank = value.chars().all(|c| ", '\"".contains(c));
    if blank { Err(Failure::new(format!("--{option} is empty; nothing was cancelled"))) } else { Ok(value) }
}

pub fn run(args: &[OsString]) -> Result {
    let mut options = Options::default();
    for operand in SYNTAX.parse(&mut options, args)? {
        let jobs = select::jobs(&operand)?;
        if jobs.is_empty() {
            return Err(Failure::new(format!("Invalid job id {operand:?}")));
        }
        options.filter.jobs.extend(jobs);
    }
    if options.matches_nothing {
        return Ok(());
    }
    if options.filter == pb::JobFilter::default() {
        return Err(Failure::new("No job identification provided"));
    }
    let controller = Controller::connect()?;
    owners::check(&controller, &options.filter.user_names)?;
    if options.interactive {
        options.filter.jobs = ask(&controller, &options)?;
        if options.filter.jobs.is_empty() {
            return Ok(());
        }
    }
    for job in options.filter.jobs.iter().filter(|_| options.verbose).map(select::label) {
        output::note(
            options
                .signal
                .map_or_else(|| format!("Terminating job {job}"), |signal| format!("Signal {signal} to job {job}")),
        );
    }
    let action = match (options.signal, options.target) {
        (None, _) | (Some(nix::libc::SIGKILL), SignalTarget::Steps) => Action::Cancel(pb::Empty {}),
        (Some(signal), target) => Action::Signal(pb::SignalAction { signal, target: target.into() }),
    };
    options.filter.includes_cron = options.includes_cron;
    // A job that is gone needs no cancelling, but a signal for it has been lost.
    let ends_jobs = matches!(action, Action::Cancel(_));
    let mut failed = false;
    for refusal in controller.control_jobs(options.filter, action)?.refusals {
        let harmless = ends_jobs && matches!(Code::from(refusal.code), Code::NotFound | Code::Aborted);
        if !harmless || options.verbose {
            output::error(format_args!("Kill job error on job id {}: {}", refusal.job, refusal.message));
        }
        failed |= !harmless;
    }
    if failed { Err(Failure::silent(1)) } else { Ok(()) }
}

/// The jobs and steps to which the user says yes.
fn ask(controller: &Controller, options: &Options) -> Result<Vec<pb::JobSelector>> {
    let verb = if options.signal.is_some() { "Signal" } else { "Cancel" };
    let request = pb::ListJobsRequest { filter: Some(options.filter.clone()), ..Default::default() };
    let selection = StepSelection::of(&options.filter.jobs);
    let mut chosen = Vec::new();
    for job in pages::list(controller, &request)?.iter().filter(|job| !job.has_ended()) {
        let name = output::clean(job.name());
        let steps = selection.named_steps(job).map_or(vec![None], |steps| steps.into_iter().map(Some).collect());
        for step in steps {
            let selector = pb::JobSelector { step, ..select::job(&job.label())? };
            let label = select::label(&selector);
            if output::confirm(&format!("{verb} job_id={label} name={name} partition={} [y/n]? ", job.partition())) {
                chosen.push(selector);
            }
        }
    }
    Ok(chosen)
}
