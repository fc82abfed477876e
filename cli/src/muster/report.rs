//! `muster report`: the resources that jobs held during a period.

use std::collections::{BTreeMap, HashSet};

use muster_model::clock;
use muster_proto::pb;
use muster_slurm::moment::Leaning;
use muster_slurm::{Failure, Result};
use serde_json::{Value, json};

use crate::output::{self, Out};
use crate::rpc::Controller;
use crate::table::json::pretty;
use crate::view::accounting::waited;
use crate::view::job::Job;
use crate::view::pages::History;
use crate::{moment, table};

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

#[derive(Default)]
struct Totals {
    /// A job that ran twice counts once.
    jobs: HashSet<u32>,
    runs: u64,
    waited: u64,
    cpu_hours: f64,
    gpu_hours: f64,
    memory_gib_hours: f64,
}

impl Totals {
    fn add(&mut self, job: &Job, hours: f64) {
        let held = job.tres();
        let gpus = held.others.iter().find(|other| other.name == "gres/gpu").map_or(0, |gpus| gpus.count);
        self.jobs.insert(job.info.id);
        self.runs += 1;
        self.waited += waited(job);
        self.cpu_hours += hours * held.cpus as f64;
        self.gpu_hours += hours * gpus as f64;
        self.memory_gib_hours += hours * held.memory as f64 / 1024.0;
    }

    fn mean_wait(&self) -> u64 {
        self.waited / self.runs.max(1)
    }
}

type Table = BTreeMap<String, Totals>;

pub fn run(options: &Options) -> Result {
    let from = moment::parse(&options.start, Leaning::Past)?;
    let until = moment::parse(&options.end, Leaning::Past)?;
    if from > until {
        return Err(Failure::new("the period ends before it starts; check --start and --end"));
    }
    let controller = Controller::connect()?;
    let request =
        pb::ListHistoryRequest { filter: Some(Default::default()), from, until, duplicates: true, skip_steps: true };
    let mut history = History::open(&controller, &request)?;
    let mut tables: Vec<(Grouping, Table)> = options.by.iter().map(|&grouping| (grouping, Table::new())).collect();
    for job in history.by_ref().filter(|job| job.run().is_some()) {
        let end = if job.has_ended() { job.info.end_time } else { moment::now() };
        let Ok(seconds) = u64::try_from(end.min(until) - job.info.start_time.max(from)) else { continue };
        for (grouping, table) in &mut tables {
            table.entry(grouping.of(&job).into()).or_default().add(&job, seconds.min(job.info.elapsed) as f64 / 3600.0);
        }
    }
    history.finish()?;
    if options.json {
        let mut document = json!({"start": from, "end": until});
        for (grouping, table) in &tables {
            document[format!("by_{}", grouping.name())] = largest_first(table).into_iter().map(row_json).collect();
        }
        output::say(pretty(&document));
        return Ok(());
    }
    let mut out = Out::default();
    out.line(format_args!("Resources held by jobs from {} to {}", moment::show(from), moment::show(until)));
    for (grouping, table) in &tables {
        out.line("");
        print(&mut out, *grouping, table);
    }
    Ok(())
}

fn largest_first(table: &Table) -> Vec<(&String, &Totals)> {
    let mut rows: Vec<_> = table.iter().collect();
    rows.sort_by(|(_, a), (_, b)| b.cpu_hours.total_cmp(&a.cpu_hours));
    rows
}

fn row_json((name, totals): (&String, &Totals)) -> Value {
    let Totals { cpu_hours, gpu_hours, memory_gib_hours, .. } = totals;
    json!({
        "name": name, "jobs": totals.jobs.len(), "cpu_hours": cpu_hours, "gpu_hours": gpu_hours,
        "memory_gib_hours": memory_gib_hours, "mean_wait_seconds": totals.mean_wait(),
    })
}

fn print(out: &mut Out, grouping: Grouping, table: &Table) {
    let all = table.values().map(|totals| totals.cpu_hours).sum::<f64>().max(f64::MIN_POSITIVE);
    let row = |(name, totals): (&String, &Totals)| {
        vec![
            if name.is_empty() { "(none)".into() } else { name.clone() },
            totals.jobs.len().to_string(),
            format!("{:.2}", totals.cpu_hours),
            format!("{:.1}%", 100.0 * totals.cpu_hours / all),
            format!("{:.2}", totals.gpu_hours),
            format!("{:.2}", totals.memory_gib_hours),
            clock::long(totals.mean_wait()),
        ]
    };
    let titles =
        [&grouping.name().to_uppercase(), "JOBS", "CPU_HOURS", "CPU_SHARE", "GPU_HOURS", "GIB_HOURS", "MEAN_WAIT"];
    table::print_table(out, titles.map(String::from).into(), largest_first(table).into_iter().map(row).collect(), 1);
}
