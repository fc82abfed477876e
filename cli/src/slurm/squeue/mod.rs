//! `squeue`: the jobs in the queue, or their steps.

mod fields;

use std::ffi::OsString;
use std::rc::Rc;

use indexmap::IndexMap;
use muster_frontend::json::documents::{JobStates, Jobs, Steps};
use muster_frontend::json::queue;
use muster_model::clock;
use muster_proto::pb::{self, JobState};
use muster_slurm::option::{Opt, satisfied, set};
use muster_slurm::{Failure, Result, state};

use self::fields::{JOB_FIELDS, STEP_FIELDS, Step};
use crate::names;
use crate::output::{self, Out};
use crate::rpc::Controller;
use crate::syntax::Syntax;
use crate::table::FieldList;
use crate::table::listing::{self, Format, Listing, Order, Style};
use crate::view::job::{self, Job};
use crate::view::step_selection::StepSelection;
use crate::view::{owners, pages, select, size};

/// Tools tell by this whether a job has gone or the controller is away.
const LOAD_ERROR: &str = "slurm_load_jobs error";

const USUAL: &str = "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R";
const LONG: &str = "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R";
const START: &str = "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R";
const STEPS: &str = "%.15i %.8j %.9P %.8u %.9M %N";

#[derive(Default)]
pub struct Options {
    filter: pb::JobFilter,
    states: Option<Vec<JobState>>,
    licenses: Vec<String>,
    not_mine: bool,
    /// Seconds.
    running_over: Option<u64>,
    running_under: Option<u64>,
    /// Operands are job ids.
    takes_ids: bool,
    all: bool,
    steps: bool,
    each_task: bool,
    each_partition: bool,
    format: Option<Format>,
    /// The format from the environment, which gives way to `--long` and `--start`.
    usual_format: Option<Format>,
    sort: Option<String>,
    long: bool,
    start: bool,
    only_state: bool,
    expand_patterns: bool,
    no_header: bool,
    style: Style,
}

impl AsMut<Style> for Options {
    fn as_mut(&mut self) -> &mut Style {
        &mut self.style
    }
}

type Row = Opt<Options>;

const OPTIONS: &[Row] = &[
    Row::works("-j, --jobs, --job[=IDS]", "only these jobs", |o, v| {
        o.takes_ids = true;
        select::add(&mut o.filter.jobs, select::jobs(v)?)
    }),
    Row::works("-u, --user, --users=USERS", "only these users' jobs", |o, v| select::set_owners(&mut o.filter, v))
        .env("SQUEUE_USERS"),
    Row::works("--me", "only your own jobs", |o, _| {
        o.filter.user_names.clear();
        set(&mut o.filter.uids, [names::own_uid()])
    }),
    Row::works("--notme", "only other users' jobs", |o, _| set(&mut o.not_mine, true)),
    Row::works("--running-over=TIME", "only jobs that have run for at least this long", |o, v| {
        set(&mut o.running_over, clock::parse_seconds(v)?)
    }),
    Row::works("--running-under=TIME", "only jobs that have started, and run for less", |o, v| {
        set(&mut o.running_under, clock::parse_seconds(v)?)
    }),
    Row::works("-t, --states=STATES", "only jobs in these states, or all", |o, v| {
        set(&mut o.states, state::parse_list(v)?)
    })
    .env("SQUEUE_STATES"),
    Row::works("-p, --partition, --partitions=NAMES", "only jobs in these partitions", |o, v| {
        set(&mut o.filter.partitions, select::words(v))
    })
    .env("SQUEUE_PARTITION"),
    Row::works("-A, --account, --accounts=NAMES", "only these accounts' jobs", |o, v| {
        set(&mut o.filter.accounts, select::lower_words(v))
    })
    .env("SQUEUE_ACCOUNT"),
    Row::works("-q, --qos=NAMES", "only jobs with these QOS", |o, v| set(&mut o.filter.qos, select::lower_words(v)))
        .env("SQUEUE_QOS"),
    Row::works("-n, --name=NAMES", "only jobs with these names", |o, v| set(&mut o.filter.names, select::words(v)))
        .env("SQUEUE_NAMES"),
    Row::works("-w, --nodelist, --nodes=HOSTS", "only jobs on any of these nodes", |o, v| {
        set(&mut o.filter.nodes, select::nodes(v)?)
    }),
    Row::works("-R, --reservation=NAMES", "only jobs in these reservations", |o, v| {
        set(&mut o.filter.reservations, select::words(v))
    }),
    Row::works("-L, --licenses=NAMES", "only jobs that use any of these", |o, v| {
        set(&mut o.licenses, select::words(v))
    })
    .env("SQUEUE_LICENSES"),
    Row::works("-s, --steps[=IDS]", "list steps in place of jobs", |o, v| {
        (o.steps, o.takes_ids) = (true, true);
        select::add(&mut o.filter.jobs, select::jobs(v)?)
    }),
    Row::works("-r, --array", "a line for each task of an array", |o, _| set(&mut o.each_task, true))
        .env("SQUEUE_ARRAY"),
    Row::works("-P, --priority", "a line for each partition of a pending job", |o, _| set(&mut o.each_partition, true))
        .env("SQUEUE_PRIORITY"),
    Row::works("-o, --format=FORMAT", "columns by letter: \"%.10i %j\"", |o, v| {
        set(&mut o.format, Format::Letters(v.into()))
    })
    .env("SQUEUE_FORMAT"),
    Row::works("-O, --Format=FIELDS", "columns by name: JobID:.10,Name", |o, v| {
        set(&mut o.format, Format::Names(v.into()))
    })
    .env("SQUEUE_FORMAT2"),
    Row::works("-S, --sort=KEYS", "sort by these fields; - reverses one", |o, v| set(&mut o.sort, v.to_owned()))
        .env("SQUEUE_SORT"),
    Row::works("-l, --long", "more columns", |o, _| set(&mut o.long, true)),
    Row::works("--start", "when pending jobs are expected to start", |o, _| set(&mut o.start, true)),
    Row::works("--only-job-state", "only ids and states", |o, _| set(&mut o.only_state, true)),
    Row::works("--expand-patterns", "fill in the patterns in StdIn, StdOut and StdErr", |o, _| {
        set(&mut o.expand_patterns, true)
    }),
    Row::works("-h, --noheader", "no header", |o, _| set(&mut o.no_header, true)),
    Row::works("--noconvert", "memory in MiB", |_, _| size::keep_units()),
];

const LATER_OPTIONS: &[Row] = &[
    Row::works("-a, --all", "jobs in hidden partitions too", |o, _| set(&mut o.all, true)).env("SQUEUE_ALL"),
    Row::works("--hide", "no jobs in hidden partitions, unless you are root or name them", |o, _| {
        set(&mut o.all, false)
    }),
    satisfied("--array-unique", "an array's waiting tasks are always one line"),
];

pub static SYNTAX: Syntax<Options> = Syntax {
    notes: || field_lists().iter().map(FieldList::summary).collect(),
    ..Syntax::new(
        "squeue",
        "",
        "List the jobs in the queue.",
        &[
            OPTIONS,
            &Style::options(),
            LATER_OPTIONS,
            &listing::federation_options("SQUEUE_LOCAL", "SQUEUE_FEDERATION", "SQUEUE_SIBLING"),
            &listing::last_options(),
        ],
    )
};

pub fn field_lists() -> Vec<FieldList> {
    vec![FieldList::of("Fields of jobs", JOB_FIELDS), FieldList::of("Fields of steps", STEP_FIELDS)]
}

pub fn run(args: &[OsString]) -> Result {
    let mut options = Options::default();
    let (given, operands) = SYNTAX.scan(args)?;
    for found in SYNTAX.scan_environment() {
        SYNTAX.apply(&mut options, &found)?;
    }
    options.usual_format = options.format.take();
    for found in &given {
        SYNTAX.apply(&mut options, found)?;
    }
    for operand in operands.iter().map(|operand| operand.to_string_lossy()) {
        if !options.takes_ids {
            return Err(Failure::new(format!("Unrecognized option: {operand}; to list one job, write -j {operand}")));
        }
        options.filter.jobs.extend(select::jobs(&operand)?);
    }
    fields::set_expand_patterns(options.expand_patterns);
    let controller = Controller::connect().map_err(|failure| failure.of_call(LOAD_ERROR))?;
    listing::repeat(options.style.interval, || {
        if options.steps { show_steps(&controller, &options) } else { show_jobs(&controller, &options) }
    })
}

fn fetch(controller: &Controller, options: &Options) -> Result<Vec<Job>> {
    let states = match &options.states {
        Some(states) if states.is_empty() => return Ok(Vec::new()),
        Some(states) => states.as_slice(),
        None if options.start => &[JobState::Pending],
        None => &state::ACTIVE,
    };
    let mut filter = pb::JobFilter { states: state::to_wire(states), ..options.filter.clone() };
    for selector in &mut filter.jobs {
        selector.step = None;
    }
    let is_named = !filter.jobs.is_empty() || !filter.partitions.is_empty();
    let request = pb::ListJobsRequest {
        filter: Some(filter),
        steps: options.steps,
        details: options.style.notation.is_some(),
        skip_hidden: !(options.all || is_named || names::own_uid() == 0),
    };
    let mut jobs = pages::list(controller, &request).map_err(|failure| failure.of_call(LOAD_ERROR))?;
    let is_unseen = |name: &&String| !jobs.iter().any(|job| job.spec.user_name == **name);
    owners::check(controller, options.filter.user_names.iter().filter(is_unseen))?;
    if options.not_mine {
        let own = names::own_uid();
        jobs.retain(|job| job.spec.uid != own);
    }
    if options.running_over.is_some() || options.running_under.is_some() {
        let wanted = options.running_over.unwrap_or(0)..options.running_under.unwrap_or(u64::MAX);
        jobs.retain(|job| job.run().is_some() && wanted.contains(&job.info.elapsed));
    }
    if !options.licenses.is_empty() {
        let wanted = |item: &str| options.licenses.iter().any(|name| item.split([':', '*']).next() == Some(name));
        jobs.retain(|job| job.request().licenses().split([',', '|']).any(wanted));
    }
    if options.each_task {
        jobs = jobs.into_iter().flat_map(Job::into_tasks).collect();
    }
    if options.each_partition {
        jobs = jobs.into_iter().flat_map(|job| for_each_partition(job, &options.filter.partitions)).collect();
    }
    Ok(jobs)
}

fn for_each_partition(job: Job, wanted: &[String]) -> Vec<Job> {
    if !job.partition().contains(',') {
        return vec![job];
    }
    let only = |partition: String| {
        let request = pb::JobRequest { partition: Some(partition), ..job.request().clone() };
        Job {
            info: job.info.clone(),
            spec: Rc::new(job::Spec {
                request,
                requested: job.spec.requested.clone(),
                user_name: job.spec.user_name.clone(),
                ..*job.spec
            }),
        }
    };
    select::words(job.partition())
        .into_iter()
        .filter(|name| wanted.is_empty() || wanted.contains(name))
        .map(only)
        .collect()
}

impl Options {
    fn start_output(&self, cluster: &str) -> Out {
        let mut out = Out::default();
        if !self.no_header {
            listing::heading(
                &mut out,
                self.long || self.style.interval.is_some(),
                self.style.names_cluster.then_some(cluster),
            );
        }
        out
    }

    /// Empty where the output has no need of it, which saves a call.
    fn cluster_name<R>(&self, controller: &Controller, listing: &Listing<R>) -> Result<&'static str> {
        let is_shown = listing.fields().any(|field| field.is_called("Cluster"));
        if !(is_shown || self.style.names_cluster || self.style.notation.is_some()) {
            return Ok("");
        }
        controller.cluster_name().map_err(|failure| failure.of_call(LOAD_ERROR))
    }
}

fn show_jobs(controller: &Controller, options: &Options) -> Result {
    let preset = [(options.only_state, "%.18i %.2t"), (options.start, START), (options.long, LONG)];
    let preset = preset.iter().find(|(chosen, _)| *chosen).map(|(_, format)| Format::Letters((*format).into()));
    let format = options.format.clone().or(preset).or_else(|| options.usual_format.clone());
    let listing = Listing::parse(JOB_FIELDS, "job", &format.unwrap_or_else(|| Format::Letters(USUAL.into())))?;
    let keys = options.sort.as_deref().unwrap_or(if options.start { "S" } else { "P,t,-p" });
    let order = Order::parse(JOB_FIELDS, keys)?;
    let mut jobs = fetch(controller, options)?;
    if !jobs.is_sorted_by_key(Job::rank) {
        jobs.sort_by_cached_key(Job::rank);
    }
    let cluster = options.cluster_name(controller, &listing)?;
    let sorted = order.sorted(&jobs);
    match options.style.notation {
        Some(notation) if options.only_state => {
            notation.print(cluster, JobStates::of(sorted.into_iter().cloned().flat_map(queue::job_states)))
        }
        Some(notation) => {
            notation.print(cluster, Jobs::of(sorted.into_iter().map(|job| queue::job(job, cluster, notation.version))))
        }
        None => listing.print(&mut options.start_output(cluster), !options.no_header, &sorted),
    }
    // Programs choose their own columns, and some take any error output for a failure.
    if options.format.is_none() && options.style.notation.is_none() && !options.no_header {
        give_advice(&jobs);
    }
    Ok(())
}

/// Says once what each group of jobs waits for that only an administrator can settle.
fn give_advice(jobs: &[Job]) {
    let mut waiting: IndexMap<&str, Vec<&Job>> = IndexMap::new();
    for job in jobs.iter().filter(|job| !job.info.advice.is_empty()) {
        waiting.entry(&job.info.advice).or_default().push(job);
    }
    for (advice, jobs) in waiting {
        let others = if jobs.len() > 1 { format!(" and {} more", jobs.len() - 1) } else { String::new() };
        output::note(format_args!("job {}{others}: {advice}", jobs[0].label()));
    }
}

fn show_steps(controller: &Controller, options: &Options) -> Result {
    let format = options.format.clone().unwrap_or_else(|| Format::Letters(STEPS.into()));
    let listing = Listing::parse(STEP_FIELDS, "job step", &format)?;
    let order = Order::parse(STEP_FIELDS, options.sort.as_deref().unwrap_or("P,i"))?;
    let selection = StepSelection::of(&options.filter.jobs);
    let mut steps = Vec::new();
    for job in fetch(controller, options)?.into_iter().map(Rc::new) {
        steps.extend(selection.steps_of(&job).map(|step| Step { job: job.clone(), info: step.clone() }));
    }
    let cluster = options.cluster_name(controller, &listing)?;
    let sorted = order.sorted(&steps);
    match options.style.notation {
        Some(notation) => {
            notation.print(cluster, Steps::of(sorted.into_iter().map(|step| queue::step(&step.job, &step.info))))
        }
        None => listing.print(&mut options.start_output(cluster), !options.no_header, &sorted),
    }
    Ok(())
}
