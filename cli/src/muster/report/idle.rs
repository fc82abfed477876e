//! The jobs whose GPUs sit idle, or did for most of their run.

use muster_model::clock;
use serde_json::{Value, json};

use crate::output::Out;
use crate::table;
use crate::view::accounting::state_name;
use crate::view::job::Job;

const MAX_JOBS: usize = 50;
/// A job that has worked for days is named when its GPUs have been idle for this many seconds.
const LONG_IDLE: u64 = 600;

struct IdleJob {
    label: String,
    user: &'static str,
    partition: String,
    state: &'static str,
    gpus: f64,
    utilisation: f64,
    idle_gpu_hours: f64,
    /// Up to now.
    idle_seconds: u64,
}

#[derive(Default)]
pub struct IdleJobs {
    worst: Vec<IdleJob>,
    count: u64,
}

impl IdleJobs {
    pub fn consider(&mut self, job: &Job) {
        let Some((run, usage)) = job.run().zip(job.gpu_usage()) else { return };
        let Some((utilisation, idleness)) = usage.utilisation().zip(usage.idleness()) else { return };
        if idleness <= 0.5 && run.gpus_idle_for < LONG_IDLE {
            return;
        }
        self.count += 1;
        self.worst.push(IdleJob {
            label: job.label(),
            user: job.user(),
            partition: job.partition().into(),
            state: state_name(job.state()),
            gpus: run.gpus,
            utilisation,
            idle_gpu_hours: job.info.elapsed as f64 / 3600.0 * run.gpus * idleness,
            idle_seconds: run.gpus_idle_for,
        });
        if self.worst.len() >= 2 * MAX_JOBS {
            self.keep_worst();
        }
    }

    /// Those that are idle now come first, since something can still be done about them.
    fn keep_worst(&mut self) {
        let is_idle_now = |job: &IdleJob| job.idle_seconds > 0;
        self.worst
            .sort_by(|a, b| is_idle_now(b).cmp(&is_idle_now(a)).then(b.idle_gpu_hours.total_cmp(&a.idle_gpu_hours)));
        self.worst.truncate(MAX_JOBS);
    }

    pub fn into_json(mut self) -> Value {
        self.keep_worst();
        let row = |job: &IdleJob| {
            json!({
                "job": job.label, "user": job.user, "partition": job.partition, "state": job.state, "gpus": job.gpus,
                "gpu_utilisation": job.utilisation, "idle_gpu_hours": job.idle_gpu_hours, "idle_seconds": job.idle_seconds,
            })
        };
        json!({"count": self.count, "jobs": self.worst.iter().map(row).collect::<Value>()})
    }

    pub fn print(mut self, out: &mut Out) {
        self.keep_worst();
        if self.worst.is_empty() {
            return;
        }
        out.line("");
        match self.worst.len() as u64 {
            shown if shown < self.count => out.line(format_args!("Jobs with idle GPUs, {shown} of {}", self.count)),
            _ => out.line("Jobs with idle GPUs"),
        }
        let row = |job: &IdleJob| {
            vec![
                job.label.clone(),
                job.user.into(),
                job.partition.clone(),
                job.state.into(),
                ((job.gpus * 100.0).round() / 100.0).to_string(),
                format!("{:.0}%", 100.0 * job.utilisation),
                format!("{:.2}", job.idle_gpu_hours),
                if job.idle_seconds > 0 { clock::long(job.idle_seconds) } else { "-".into() },
            ]
        };
        let titles = ["JOBID", "USER", "PARTITION", "STATE", "GPUS", "GPU_USE", "IDLE_GPU_HOURS", "IDLE_FOR"];
        table::print_table(out, titles.map(String::from).into(), self.worst.iter().map(row).collect(), 4);
    }
}
