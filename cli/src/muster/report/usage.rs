//! A table of what jobs held, were charged, and did with their GPUs.

use std::collections::BTreeMap;

use muster_model::clock;
use serde_json::{Value, json};

use crate::output::Out;
use crate::table;
use crate::view::accounting::waited;
use crate::view::gpu_usage;
use crate::view::job::Job;

/// `by` says which table a row is of.
pub const COLUMNS: [&str; 11] = [
    "by",
    "name",
    "jobs",
    "cpu_hours",
    "gpu_hours",
    "memory_gib_hours",
    "mean_wait_seconds",
    "charged_hours",
    "gpu_utilisation",
    "idle_gpu_hours",
    "gpu_kilowatt_hours",
];

#[derive(Default)]
struct Totals {
    /// A job that ran twice counts once. Its attempts come one after the other.
    jobs: u64,
    last_job: u32,
    runs: u64,
    waited: u64,
    cpu_hours: f64,
    /// Core-hours as fair share counts them, before they fade.
    charged_hours: f64,
    /// Shards count as their part of a GPU.
    gpu_hours: f64,
    memory_gib_hours: f64,
    /// Those of `gpu_hours` whose utilisation is known, and the same weighted by it, and those in which it was 0.
    measured_gpu_hours: f64,
    busy_gpu_hours: f64,
    idle_gpu_hours: f64,
    gpu_kilowatt_hours: Option<f64>,
}

impl Totals {
    /// What a run's GPUs did is known only for the whole run, so it is spread evenly over its time.
    fn add(&mut self, job: &Job, from: i64, seconds: u64) {
        let Some(run) = job.run() else { return };
        let held = job.tres();
        let hours = seconds as f64 / 3600.0;
        self.jobs += u64::from(self.last_job != job.info.id);
        self.last_job = job.info.id;
        self.runs += 1;
        self.waited += waited(job);
        self.cpu_hours += hours * held.cpus as f64;
        self.charged_hours += hours * run.charge.unwrap_or(held.cpus as f64);
        self.gpu_hours += hours * run.gpus;
        self.memory_gib_hours += hours * held.memory as f64 / 1024.0;
        for lost in &job.info.failures {
            let in_period = u64::try_from(lost.time - job.info.start_time.max(from)).unwrap_or(0);
            let hours = in_period.min(lost.held_for).min(seconds) as f64 / 3600.0;
            self.cpu_hours += hours * lost.cpus as f64;
            self.charged_hours += hours * lost.charge;
            self.gpu_hours += hours * lost.gpus;
            self.memory_gib_hours += hours * lost.memory as f64 / 1024.0;
        }
        let Some(usage) = job.gpu_usage() else { return };
        if let Some((utilisation, idleness)) = usage.utilisation().zip(usage.idleness()) {
            self.measured_gpu_hours += hours * run.gpus;
            self.busy_gpu_hours += hours * run.gpus * utilisation;
            self.idle_gpu_hours += hours * run.gpus * idleness;
        }
        if let Some(joules) = usage.joules() {
            let in_period = seconds as f64 / job.info.elapsed.max(1) as f64;
            *self.gpu_kilowatt_hours.get_or_insert(0.0) += gpu_usage::kilowatt_hours(joules) * in_period;
        }
    }

    fn mean_wait(&self) -> u64 {
        self.waited / self.runs.max(1)
    }

    fn gpu_utilisation(&self) -> Option<f64> {
        (self.measured_gpu_hours > 0.0).then(|| self.busy_gpu_hours / self.measured_gpu_hours)
    }
}

#[derive(Default)]
pub struct Table(BTreeMap<String, Totals>);

impl Table {
    /// The job ran for so many seconds of the period that begins at `from`.
    pub fn add(&mut self, name: &str, job: &Job, from: i64, seconds: u64) {
        self.0.entry(name.into()).or_default().add(job, from, seconds);
    }

    fn largest_first(&self) -> Vec<(&String, &Totals)> {
        let mut rows: Vec<_> = self.0.iter().collect();
        rows.sort_by(|(_, a), (_, b)| b.charged_hours.total_cmp(&a.charged_hours));
        rows
    }

    pub fn rows(&self) -> Vec<Value> {
        let row = |(name, totals): (&String, &Totals)| {
            let Totals { cpu_hours, charged_hours, gpu_hours, memory_gib_hours, gpu_kilowatt_hours, .. } = totals;
            let utilisation = totals.gpu_utilisation();
            json!({
                "name": name, "jobs": totals.jobs, "cpu_hours": cpu_hours, "gpu_hours": gpu_hours,
                "memory_gib_hours": memory_gib_hours, "mean_wait_seconds": totals.mean_wait(),
                "charged_hours": charged_hours, "gpu_utilisation": utilisation,
                "idle_gpu_hours": utilisation.map(|_| totals.idle_gpu_hours), "gpu_kilowatt_hours": gpu_kilowatt_hours,
            })
        };
        self.largest_first().into_iter().map(row).collect()
    }

    pub fn print(&self, out: &mut Out, title: &str) {
        let all = self.0.values().map(|totals| totals.cpu_hours).sum::<f64>().max(f64::MIN_POSITIVE);
        let is_measured = |totals: &Totals| totals.gpu_utilisation().or(totals.gpu_kilowatt_hours).is_some();
        let mut titles =
            vec![title, "JOBS", "CPU_HOURS", "CPU_SHARE", "GPU_HOURS", "GIB_HOURS", "MEAN_WAIT", "CHARGED"];
        if self.0.values().any(is_measured) {
            titles.extend(["GPU_USE", "IDLE_GPU_HOURS", "GPU_KWH"]);
        }
        let row = |(name, totals): (&String, &Totals)| {
            let utilisation = totals.gpu_utilisation();
            let mut cells = vec![
                if name.is_empty() { "(none)".into() } else { name.clone() },
                totals.jobs.to_string(),
                format!("{:.2}", totals.cpu_hours),
                format!("{:.1}%", 100.0 * totals.cpu_hours / all),
                format!("{:.2}", totals.gpu_hours),
                format!("{:.2}", totals.memory_gib_hours),
                clock::long(totals.mean_wait()),
                format!("{:.2}", totals.charged_hours),
                utilisation.map_or("-".into(), |mean| format!("{:.0}%", 100.0 * mean)),
                utilisation.map_or("-".into(), |_| format!("{:.2}", totals.idle_gpu_hours)),
                totals.gpu_kilowatt_hours.map_or("-".into(), |energy| format!("{energy:.2}")),
            ];
            cells.truncate(titles.len());
            cells
        };
        let rows = self.largest_first().into_iter().map(row).collect();
        table::print_table(out, titles.iter().map(|&title| title.into()).collect(), rows, 1);
    }
}
