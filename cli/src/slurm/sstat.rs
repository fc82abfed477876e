//! `sstat`: what running steps have used so far.

use std::ffi::OsString;
use std::rc::Rc;

use muster_model::StepId;
use muster_proto::pb;
use muster_slurm::option::{Opt, help, no_effect, set, usage, version};
use muster_slurm::{Failure, Result};

use crate::output;
use crate::rpc::Controller;
use crate::syntax::Syntax;
use crate::table::Field;
use crate::table::columns::{Columns, Parsable, Style};
use crate::view::accounting::{FIELDS, Record, print_field_names};
use crate::view::{pages, processes, select, size};

const USUAL: &str = "JobID,MaxVMSize,MaxVMSizeNode,MaxVMSizeTask,AveVMSize,MaxRSS,MaxRSSNode,MaxRSSTask,AveRSS,MaxPages,\
    MaxPagesNode,MaxPagesTask,AvePages,MinCPU,MinCPUNode,MinCPUTask,AveCPU,NTasks,AveCPUFreq,ReqCPUFreqMin,ReqCPUFreqMax,\
    ReqCPUFreqGov,ConsumedEnergy,MaxDiskRead,MaxDiskReadNode,MaxDiskReadTask,AveDiskRead,MaxDiskWrite,MaxDiskWriteNode,\
    MaxDiskWriteTask,AveDiskWrite,TRESUsageInAve,TRESUsageInMax,TRESUsageInMaxNode,TRESUsageInMaxTask,TRESUsageInMin,\
    TRESUsageInMinNode,TRESUsageInMinTask,TRESUsageInTot,TRESUsageOutAve,TRESUsageOutMax,TRESUsageOutMaxNode,\
    TRESUsageOutMaxTask,TRESUsageOutMin,TRESUsageOutMinNode,TRESUsageOutMinTask,TRESUsageOutTot";

/// One step on one node.
struct Pids {
    step: String,
    node: String,
    pids: String,
}

const PID_FIELDS: &[Field<Pids>] = &[
    Field::column("JobID", -12, |row| row.step.as_str().into()),
    Field::column("Nodelist", 20, |row| row.node.as_str().into()),
    Field::column("Pids", 20, |row| row.pids.as_str().into()),
];

#[derive(Default)]
pub struct Options {
    jobs: Vec<pb::JobSelector>,
    all_steps: bool,
    pids: bool,
    format: Vec<String>,
    style: Style,
}

type Row = Opt<Options>;

const OPTIONS: &[Row] = &[
    Row::works("-j, --jobs=IDS", "these steps, or the first running step of these jobs", |o, v| {
        select::add(&mut o.jobs, select::jobs(v)?)
    }),
    Row::works("-a, --allsteps", "every running step", |o, _| set(&mut o.all_steps, true)),
    Row::works("-o, --format, --fields=FIELDS", "columns, as for sacct", |o, v| {
        select::add(&mut o.format, vec![v.into()])
    }),
    Row::works("-i, --pidformat", "each step's process ids, with a line for each node", |o, _| set(&mut o.pids, true)),
    Row::works("-e, --helpformat", "list the fields", |_, _| print_field_names()),
    Row::works("-n, --noheader", "no header", |o, _| set(&mut o.style.no_header, true)),
    Row::works("-p, --parsable", "a | after each field", |o, _| set(&mut o.style.parsable, Parsable::Terminated)),
    Row::works("-P, --parsable2", "a | between fields", |o, _| set(&mut o.style.parsable, Parsable::Separated)),
    Row::works("--noconvert", "sizes in bytes", |_, _| size::keep_units()),
    no_effect("-v, --verbose", "there is nothing more to say"),
    help("-h, --help"),
    usage(),
    version(),
];

pub static SYNTAX: Syntax<Options> =
    Syntax::new("sstat", "[JOB[.STEP]...]", "Show what running steps have used.", &[OPTIONS]);

pub fn run(args: &[OsString]) -> Result {
    let mut options = Options::default();
    for operand in SYNTAX.parse(&mut options, args)? {
        options.jobs.extend(select::jobs(&operand)?);
    }
    let format = |usual: &str| if options.format.is_empty() { usual.into() } else { options.format.join(",") };
    if options.pids {
        let mut columns = Columns::parse(PID_FIELDS, &format("JobID,Nodelist,Pids"), &options.style)
            .map_err(|failure| failure.within("-i has the fields JobID, Nodelist and Pids"))?;
        let controller = Controller::connect()?;
        let rows = pids(&controller, &records(&controller, &options)?)?;
        // A list that is cut short would name other processes.
        columns.widen_to_fit(&rows, 0, |field| field.is_called("Pids"));
        columns.print(rows);
        return Ok(());
    }
    let columns = Columns::parse(FIELDS, &format(USUAL), &options.style)?;
    let controller = Controller::connect()?;
    if columns.fields().any(|field| field.is_called("Cluster")) {
        controller.cluster_name()?;
    }
    columns.print(records(&controller, &options)?);
    Ok(())
}

fn records(controller: &Controller, options: &Options) -> Result<Vec<Record>> {
    if options.jobs.is_empty() {
        return Err(Failure::new("You didn't give me any jobs to stat; name them with -j"));
    }
    let mut records = Vec::new();
    for selector in &options.jobs {
        let found = measure(controller, selector, options.all_steps)?;
        if found.is_empty() {
            output::error(format_args!("no steps running for job {}", select::label(selector)));
        }
        records.extend(found);
    }
    Ok(records)
}

fn pids(controller: &Controller, records: &[Record]) -> Result<Vec<Pids>> {
    let mut rows = Vec::new();
    for of_job in records.chunk_by(|a, b| a.job.info.id == b.job.info.id) {
        let job = &of_job[0].job;
        let nodes = processes::list(controller, job.info.id, "")?;
        for step in of_job.iter().filter_map(|record| record.step.as_ref()) {
            for node in &nodes {
                let Some(found) = node.steps.iter().find(|found| found.step == step.id) else { continue };
                let pids: Vec<String> = found.processes.iter().map(|process| process.pid.to_string()).collect();
                rows.push(Pids { step: job.step_label(step), node: node.node.clone(), pids: pids.join(",") });
            }
        }
    }
    Ok(rows)
}

fn measure(controller: &Controller, selector: &pb::JobSelector, all_steps: bool) -> Result<Vec<Record>> {
    let filter = pb::JobFilter { jobs: vec![pb::JobSelector { step: None, ..selector.clone() }], ..Default::default() };
    let jobs = pages::list(controller, &pb::ListJobsRequest { filter: Some(filter), ..Default::default() })?;
    let mut records = Vec::new();
    for job in jobs.into_iter().filter(|job| job.run().is_some() && !job.has_ended()).map(Rc::new) {
        let own = select::job(&job.label())?;
        let mut steps = controller.call(&own, async |mut control, request| control.stat_steps(request).await)?.steps;
        steps.sort_by_key(|step| (step.id != StepId::BATCH.0, step.id));
        // The batch step is shown when it is named, or when the job has no other.
        let first = selector.step.or_else(|| steps.iter().map(|step| step.id).min());
        steps.retain(|step| Some(step.id) == first || (all_steps && selector.step.is_none()));
        records.extend(steps.into_iter().map(|step| Record {
            job: job.clone(),
            step: Some(step),
            expand_patterns: true,
        }));
    }
    Ok(records)
}
