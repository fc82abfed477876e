//! `muster report`: the resources that jobs held during a period and those that there were, the jobs that left their GPUs
//! idle, and the nodes that were down or failed.

mod capacity;
mod csv;
mod failures;
mod idle;
mod usage;

use std::collections::HashMap;

use muster_proto::pb;
use muster_slurm::moment::Leaning;
use muster_slurm::{Failure, Result};
use serde_json::json;

use self::capacity::{CAPACITY_COLUMNS, Capacity, DOWN_COLUMNS, DownNodes};
use self::failures::FailedNodes;
use self::idle::IdleJobs;
use self::usage::Table;
use crate::moment;
use crate::output::{self, Out};
use crate::rpc::Controller;
use crate::table::json::pretty;
use crate::view::job::Job;
use crate::view::pages::{self, History};

#[derive(clap::Args)]
pub struct Options {
    /// The start of the period, as for sacct: 2030-01-31, today, now-7days
    #[arg(short = 'S', long, default_value = "now-30days", value_name = "WHEN")]
    start: String,
    /// Its end
    #[arg(short = 'E', long, default_value = "now", value_name = "WHEN")]
    end: String,
    /// A table for each of these
    #[arg(long, value_delimiter = ',', default_value = "user,account,partition", ignore_case = true)]
    by: Vec<Grouping>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print one table as CSV
    #[arg(long, value_name = "TABLE", num_args = 0..=1, default_missing_value = "usage", conflicts_with = "json")]
    csv: Option<CsvTable>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum CsvTable {
    Usage,
    Capacity,
    Down,
}

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
enum Grouping {
    User,
    Account,
    Partition,
    Qos,
}

impl Grouping {
    fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    fn of(self, job: &Job) -> &str {
        match self {
            Self::User => job.user(),
            Self::Account => job.request().account(),
            Self::Partition => job.partition(),
            Self::Qos => job.request().qos(),
        }
    }
}

pub fn run(options: &Options) -> Result {
    let from = moment::parse(&options.start, Leaning::Past)?;
    let until = moment::parse(&options.end, Leaning::Past)?;
    if from > until {
        return Err(Failure::new("the period ends before it starts; check --start and --end"));
    }
    let controller = Controller::connect()?;
    match options.csv {
        Some(CsvTable::Capacity) => csv::print(&CAPACITY_COLUMNS, Capacity::fetch(&controller, from, until)?.rows()),
        Some(CsvTable::Down) => csv::print(&DOWN_COLUMNS, DownNodes::fetch(&controller, from, until)?.rows()),
        Some(CsvTable::Usage) | None => report_jobs(&controller, options, from, until)?,
    }
    Ok(())
}

fn report_jobs(controller: &Controller, options: &Options, from: i64, until: i64) -> Result {
    let filter = Some(Default::default());
    let request = pb::ListHistoryRequest {
        filter,
        from,
        until,
        duplicates: true,
        skip_steps: true,
        by_own_id: true,
        latest_first: false,
    };
    let mut running = running_with_gpus(controller)?;
    let mut history = History::open(controller, &request)?;
    let mut tables: Vec<(Grouping, Table)> = options.by.iter().map(|&grouping| (grouping, Table::default())).collect();
    let mut idle = IdleJobs::default();
    let mut failed = FailedNodes::default();
    for job in history.by_ref().filter(|job| job.run().is_some()) {
        let job = running.remove(&(job.info.id, job.info.restarts)).filter(|_| !job.has_ended()).unwrap_or(job);
        failed.consider(&job, from..=until);
        let end = if job.has_ended() { job.info.end_time } else { moment::now() };
        let Ok(seconds) = u64::try_from(end.min(until) - job.info.start_time.max(from)) else { continue };
        for (grouping, table) in &mut tables {
            table.add(grouping.of(&job), &job, from, seconds.min(job.info.elapsed));
        }
        idle.consider(&job);
    }
    history.finish()?;
    if options.csv.is_some() {
        let rows = tables.iter().flat_map(|(grouping, table)| {
            table.rows().into_iter().map(|mut row| {
                row["by"] = grouping.name().into();
                row
            })
        });
        csv::print(&usage::COLUMNS, rows);
        return Ok(());
    }
    let capacity = Capacity::fetch(controller, from, until)?;
    let down = DownNodes::fetch(controller, from, until)?;
    if options.json {
        let mut document = json!({"start": from, "end": until});
        for (grouping, table) in &tables {
            document[format!("by_{}", grouping.name())] = table.rows().into();
        }
        document["capacity"] = capacity.rows().collect();
        document["down_nodes"] = down.rows().collect();
        document["idle_gpus"] = idle.into_json();
        document["failed_nodes"] = failed.into_json();
        output::say(pretty(&document));
        return Ok(());
    }
    let mut out = Out::default();
    out.line(format_args!("Resources held by jobs from {} to {}", moment::show(from), moment::show(until)));
    for (grouping, table) in &tables {
        out.line("");
        table.print(&mut out, &grouping.name().to_uppercase());
    }
    capacity.print(&mut out);
    down.print(&mut out);
    idle.print(&mut out);
    failed.print(&mut out);
    Ok(())
}

/// By id and attempt. History learns what a job has done with its GPUs only when the job leaves them.
fn running_with_gpus(controller: &Controller) -> Result<HashMap<(u32, u32), Job>> {
    let states = [pb::JobState::Running, pb::JobState::Suspended].map(Into::into).into();
    let request =
        pb::ListJobsRequest { filter: Some(pb::JobFilter { states, ..Default::default() }), ..Default::default() };
    let measured = pages::list(controller, &request)?.into_iter().filter(|job| job.gpu_usage().is_some());
    Ok(measured.map(|job| ((job.info.id, job.info.restarts), job)).collect())
}
