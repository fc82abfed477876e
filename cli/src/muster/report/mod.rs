//! `muster report`: the resources that jobs held during a period, the jobs that left their GPUs idle, and the
//! nodes that failed.

mod failures;
mod idle;
mod usage;

use std::collections::HashMap;

use muster_proto::pb;
use muster_slurm::moment::Leaning;
use muster_slurm::{Failure, Result};
use serde_json::json;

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
    let request =
        pb::ListHistoryRequest { filter: Some(Default::default()), from, until, duplicates: true, skip_steps: true };
    let mut running = running_with_gpus(&controller)?;
    let mut history = History::open(&controller, &request)?;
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
    if options.json {
        let mut document = json!({"start": from, "end": until});
        for (grouping, table) in &tables {
            document[format!("by_{}", grouping.name())] = table.to_json();
        }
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
