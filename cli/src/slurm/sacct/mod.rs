//! `sacct`: past and present jobs, with their steps.

use std::ffi::OsString;
use std::ops::RangeInclusive;
use std::rc::Rc;

use muster_frontend::json::documents::PastJobs;
use muster_frontend::json::history;
use muster_frontend::view::accounting;
use muster_model::clock;
use muster_proto::pb;
use muster_slurm::job::values;
use muster_slurm::moment::Leaning;
use muster_slurm::option::{Opt, help, no_effect, refused, satisfied, set, usage, version};
use muster_slurm::{Failure, Result, state};

use crate::output::{self, Out};
use crate::rpc::{self, Controller};
use crate::syntax::Syntax;
use crate::table::FieldList;
use crate::table::columns::{Columns, Parsable, Style};
use crate::table::json::Notation;
use crate::view::accounting::{FIELDS, Record, print_field_names};
use crate::view::job::Job;
use crate::view::pages::History;
use crate::view::step_selection::StepSelection;
use crate::view::{owners, select, size};
use crate::{moment, names};

const USUAL: &str = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode";
const BRIEF: &str = "JobID,State,ExitCode";
const LONG: &str = "JobID,JobIDRaw,JobName,Partition,MaxVMSize,MaxVMSizeNode,MaxVMSizeTask,AveVMSize,MaxRSS,MaxRSSNode,\
    MaxRSSTask,AveRSS,MaxPages,MaxPagesNode,MaxPagesTask,AvePages,MinCPU,MinCPUNode,MinCPUTask,AveCPU,NTasks,AllocCPUS,\
    Elapsed,State,ExitCode,AveCPUFreq,ReqCPUFreqMin,ReqCPUFreqMax,ReqCPUFreqGov,ReqMem,ConsumedEnergy,MaxDiskRead,\
    MaxDiskReadNode,MaxDiskReadTask,AveDiskRead,MaxDiskWrite,MaxDiskWriteNode,MaxDiskWriteTask,AveDiskWrite,ReqTRES,\
    AllocTRES,TRESUsageInAve,TRESUsageInMax,TRESUsageInMaxNode,TRESUsageInMaxTask,TRESUsageInMin,TRESUsageInMinNode,\
    TRESUsageInMinTask,TRESUsageInTot,TRESUsageOutMax,TRESUsageOutMaxNode,TRESUsageOutMaxTask,TRESUsageOutAve,\
    TRESUsageOutTot";

/// A filter that the controller does not apply.
type Test = Box<dyn Fn(&Job) -> bool>;

#[derive(Default)]
pub struct Options {
    filter: pb::JobFilter,
    tests: Vec<Test>,
    all_users: bool,
    from: Option<i64>,
    until: Option<i64>,
    truncate: bool,
    duplicates: bool,
    jobs_only: bool,
    each_task: bool,
    scripts: bool,
    expand_patterns: bool,
    format: Vec<String>,
    style: Style,
    notation: Option<Notation>,
}

type Row = Opt<Options>;

const OPTIONS: &[Row] = &[
    Row::works("-j, --jobs=IDS", "only these jobs or steps, whenever they ran", |o, v| {
        select::add(&mut o.filter.jobs, select::jobs(v)?)
    }),
    Row::works("-S, --starttime=WHEN", "only jobs that existed after this time (midnight)", |o, v| {
        set(&mut o.from, time(v)?)
    }),
    Row::works("-E, --endtime=WHEN", "only jobs that existed before this time", |o, v| set(&mut o.until, time(v)?)),
    Row::works("-T, --truncate", "cut start and end times to that window", |o, _| set(&mut o.truncate, true)),
    Row::works("-s, --state=STATES", "only jobs that were in these states in that window", |o, v| {
        let states = state::parse_list(v)?;
        o.filter.states.extend(state::to_wire(&states));
        if states.is_empty() { o.require(|_| false) } else { Ok(()) }
    }),
    Row::works("-u, --user, --uid=USERS", "only these users' jobs (your own)", |o, v| {
        if v == "-1" { set(&mut o.all_users, true) } else { select::add_owners(&mut o.filter, v) }
    }),
    Row::works("-a, --allusers", "everyone's jobs", |o, _| set(&mut o.all_users, true)),
    Row::works("-g, --group, --gid=GROUPS", "only these groups' jobs", |o, v| {
        let gids = select::words(v).iter().map(|group| names::gid_of(group)).collect::<Result<Vec<_>>>()?;
        o.require(move |job| gids.contains(&job.spec.gid))
    }),
    Row::works("-A, --accounts=NAMES", "only these accounts' jobs", |o, v| {
        select::add(&mut o.filter.accounts, select::lower_words(v))
    }),
    Row::works("-r, --partition=NAMES", "only jobs in these partitions", |o, v| {
        select::add(&mut o.filter.partitions, select::words(v))
    }),
    Row::works("-q, --qos=NAMES", "only jobs with these QOS", |o, v| {
        select::add(&mut o.filter.qos, select::lower_words(v))
    }),
    Row::works("--name=NAMES", "only jobs with these names", |o, v| select::add(&mut o.filter.names, select::words(v))),
    Row::works("-W, --wckeys=KEYS", "only jobs with these keys", |o, v| {
        select::add(&mut o.filter.wckeys, select::words(v))
    }),
    Row::works("-N, --nodelist=HOSTS", "only jobs that ran on any of these nodes", |o, v| {
        set(&mut o.filter.nodes, select::nodes(v)?)
    }),
    Row::works("-C, --constraints=FEATURES", "only jobs that asked for all of these", |o, v| {
        let wanted = select::words(v);
        o.require(move |job| wanted.iter().all(|feature| job.request().constraint().contains(feature)))
    }),
    Row::works("-R, --reason=REASONS", "only jobs whose last reason is one of these", |o, v| {
        let wanted = select::words(v);
        o.require(move |job| wanted.iter().any(|reason| reason.eq_ignore_ascii_case(job.reason())))
    }),
    Row::works("-i, --nnodes=MIN[-MAX]", "only jobs with so many nodes", |o, v| {
        let range = range("nnodes", v)?;
        o.require(move |job| range.contains(&job.tres().nodes))
    }),
    Row::works("-I, --ncpus=MIN[-MAX]", "only jobs with so many CPUs", |o, v| {
        let range = range("ncpus", v)?;
        o.require(move |job| range.contains(&job.tres().cpus))
    }),
    Row::works("-k, --timelimit-min=TIME", "only jobs with at least this limit", |o, v| {
        let least = clock::parse_time_limit(v)?;
        o.require(move |job| job.time_limit() >= least)
    }),
    Row::works("-K, --timelimit-max=TIME", "only jobs with at most this limit", |o, v| {
        let most = clock::parse_time_limit(v)?;
        o.require(move |job| job.time_limit() <= most)
    }),
    Row::works("-X, --allocations", "no steps", |o, _| set(&mut o.jobs_only, true)),
    Row::works("-D, --duplicates", "each attempt of a job, not only its last", |o, _| set(&mut o.duplicates, true)),
    Row::works("--array", "a line for each waiting task of an array", |o, _| set(&mut o.each_task, true)),
    Row::works("-B, --batch-script", "print the jobs' scripts", |o, _| set(&mut o.scripts, true)),
    Row::works("-o, --format, --fields=FIELDS", "columns: JobID,State%20", |o, v| {
        select::add(&mut o.format, vec![v.into()])
    }),
    Row::works("-b, --brief", "fewer columns", |o, _| select::add(&mut o.format, vec![BRIEF.into()])),
    Row::works("-l, --long", "more columns", |o, _| select::add(&mut o.format, vec![LONG.into()])),
    Row::works("-e, --helpformat", "list the fields", |_, _| print_field_names()),
    Row::works("--expand-patterns", "fill in the patterns in StdIn, StdOut and StdErr", |o, _| {
        set(&mut o.expand_patterns, true)
    }),
    Row::works("-n, --noheader", "no header", |o, _| set(&mut o.style.no_header, true)),
    Row::works("-p, --parsable", "a | after each field", |o, _| set(&mut o.style.parsable, Parsable::Terminated)),
    Row::works("-P, --parsable2", "a | between fields", |o, _| set(&mut o.style.parsable, Parsable::Separated)),
    Row::works("--delimiter=TEXT", "what --parsable puts between fields", |o, v| {
        set(&mut o.style.delimiter, v.to_owned())
    }),
    Row::works("--units=K|M|G|T|P", "the unit of sizes", |_, v| size::choose_unit(v)),
    Row::works("--noconvert", "sizes in the unit in which they are kept", |_, _| size::keep_units()),
    Row::works("--json[=PARSER]", "print JSON", |o, v| set(&mut o.notation, Notation::JSON.with_parser(v)?)),
    Row::works("--yaml[=PARSER]", "print YAML", |o, v| set(&mut o.notation, Notation::YAML.with_parser(v)?)),
    Row::works("-M, --clusters=NAME", "must be this cluster, or all", |_, v| rpc::require_own_cluster(v))
        .env("SLURM_CLUSTERS"),
    satisfied("-L, --allclusters", "there is one cluster"),
    satisfied("--local", "only this cluster is ever listed").env("SACCT_LOCAL"),
    satisfied("--use-local-uid", "names always come from this host"),
    no_effect("--federation", "there is one cluster").env("SACCT_FEDERATION"),
    no_effect("-c, --completion", "there is one record of jobs"),
    no_effect("--whole-hetjob[=yes|no]", "the first part's id names all parts, and ID+N one"),
    no_effect("-v, --verbose", "there is nothing more to say"),
    refused("-f, --file=FILE", "jobs are read only from the controller"),
    refused("-F, --flags=FLAGS", "how a job came to start is not kept"),
    refused("-x, --associations=IDS", "associations have no ids; use --accounts and --user"),
    refused("--env-vars", "a job's environment is shown to nobody"),
    help("-h, --help"),
    usage(),
    version(),
];

pub static SYNTAX: Syntax<Options> = Syntax {
    notes: || {
        field_lists().iter().map(FieldList::summary).collect::<String>() + "SACCT_FORMAT gives the usual columns."
    },
    ..Syntax::new("sacct", "", "List past and present jobs and their steps.", &[OPTIONS])
};

pub fn field_lists() -> Vec<FieldList> {
    vec![FieldList::of("Fields", FIELDS)]
}

fn time(text: &str) -> Result<i64> {
    // 0 would leave the window open.
    Ok(moment::parse(text, Leaning::Past)
        .map_err(|cause| Failure::from(cause).within("Invalid time specification"))?
        .max(1))
}

fn range(option: &str, text: &str) -> Result<RangeInclusive<u64>> {
    let (least, most) = text.split_once('-').unwrap_or((text, text));
    Ok(values::parse_number(option, least)?.into()..=values::parse_number(option, most)?.into())
}

impl Options {
    fn require(&mut self, test: impl Fn(&Job) -> bool + 'static) -> Result {
        self.tests.push(Box::new(test));
        Ok(())
    }

    /// The request, with Slurm's defaults for whose jobs and which times.
    fn request(&self, skip_steps: bool) -> Result<pb::ListHistoryRequest> {
        let mut filter = self.filter.clone();
        for selector in &mut filter.jobs {
            selector.step = None;
        }
        if self.all_users {
            filter.uids.clear();
            filter.user_names.clear();
        } else if filter.uids.is_empty() && filter.jobs.is_empty() && names::own_uid() != 0 {
            filter.uids.push(names::own_uid());
        }
        let (from, until) = accounting::window(&filter, self.from, self.until)?;
        Ok(pb::ListHistoryRequest {
            filter: Some(filter),
            from,
            until,
            duplicates: self.duplicates,
            skip_steps,
            ..Default::default()
        })
    }
}

pub fn run(args: &[OsString]) -> Result {
    let mut options = Options::default();
    let operands = SYNTAX.parse(&mut options, args)?;
    if !operands.is_empty() {
        return Err(Failure::new(format!("Unknown arguments: {}", operands.join(" "))));
    }
    if options.format.is_empty() {
        options.format.push(
            std::env::var("SACCT_FORMAT").ok().filter(|format| !format.is_empty()).unwrap_or_else(|| USUAL.into()),
        );
    }
    let columns = Columns::parse(FIELDS, &options.format.join(","), &options.style)?;
    if options.scripts && options.filter.jobs.is_empty() {
        return Err(Failure::new("Option --batch-script requires -j"));
    }
    let adds_up_steps = columns.fields().any(|field| ["TotalCPU", "UserCPU", "SystemCPU"].contains(&field.name()));
    let request = options.request(options.jobs_only && !adds_up_steps)?;
    let controller = Controller::connect()?;
    if options.notation.is_some() || columns.fields().any(|field| field.is_called("Cluster")) {
        controller.cluster_name()?;
    }
    let mut history = History::open(&controller, &request)?;
    let mut unseen_owners = request.filter.as_ref().map(|filter| filter.user_names.clone()).unwrap_or_default();
    let jobs = history.by_ref().inspect(|job| unseen_owners.retain(|name| *name != job.spec.user_name));
    let jobs = jobs.filter(|job| options.tests.iter().all(|test| test(job)));
    let jobs = jobs.map(|job| if options.truncate { truncated(job, request.from, request.until) } else { job });
    let jobs: Box<dyn Iterator<Item = Job>> =
        if options.each_task { Box::new(jobs.flat_map(Job::into_tasks)) } else { Box::new(jobs) };
    match options.notation {
        _ if options.scripts => {
            for job in jobs.filter(Job::is_batch) {
                print_script(&controller, &job)?;
            }
        }
        Some(notation) => {
            let cluster = rpc::known_cluster_name();
            notation.print(cluster, PastJobs::of(jobs.map(|job| history::job(job, cluster, notation.version))));
        }
        None => {
            let selection = StepSelection::of(&options.filter.jobs);
            columns.print(jobs.flat_map(|job| records(Rc::new(job), &selection, &options)));
        }
    }
    history.finish()?;
    owners::check(&controller, &unseen_owners)
}

fn records(job: Rc<Job>, selection: &StepSelection, options: &Options) -> Vec<Record> {
    let steps = selection.steps_of(&job).filter(|_| !options.jobs_only).cloned().map(Some);
    let record = |step| Record { job: job.clone(), step, expand_patterns: options.expand_patterns };
    let itself = options.jobs_only || selection.named_steps(&job).is_none();
    itself.then_some(None).into_iter().chain(steps).map(record).collect()
}

/// Cuts the times of a job as if it had run only inside the window.
fn truncated(mut job: Job, from: i64, until: i64) -> Job {
    let until = if until == 0 { moment::now() } else { until }.max(from);
    let cut = |start: &mut i64, end: &mut i64| {
        *start = (*start).clamp(from, until);
        *end = if *end == 0 { until } else { (*end).clamp(*start, until) };
    };
    if job.run().is_some() {
        let info = &mut job.info;
        cut(&mut info.start_time, &mut info.end_time);
        info.elapsed = info.elapsed.min(info.end_time.abs_diff(info.start_time));
        for step in info.run.iter_mut().flat_map(|run| &mut run.steps) {
            cut(&mut step.start_time, &mut step.end_time);
        }
    }
    job
}

fn print_script(controller: &Controller, job: &Job) -> Result {
    let selector = pb::JobSelector { id: job.info.id, ..Default::default() };
    let script = controller.call(&selector, async |mut control, request| control.get_script(request).await)?;
    Out::default().line(format_args!("Batch Script for {}\n{}", job.label(), "-".repeat(80)));
    output::write_bytes(&script.text);
    output::say("");
    Ok(())
}
