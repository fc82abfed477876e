//! `seff`: the CPU time, memory and GPUs that a job used, against what it was given.

use std::ffi::OsString;

use muster_model::{Memory, clock};
use muster_proto::pb;
use muster_slurm::option::{Opt, help, no_effect, version};
use muster_slurm::{Failure, Result};

use crate::output::Out;
use crate::rpc::Controller;
use crate::syntax::Syntax;
use crate::view::accounting::{cpu_micros, state_name, total};
use crate::view::job::Job;
use crate::view::pages::History;
use crate::view::{gpu_usage, select};

const OPTIONS: &[Opt<()>] = &[no_effect("-d, --debug", "use sacct --long"), help("-h, --help"), version()];

pub static SYNTAX: Syntax<()> =
    Syntax::new("seff", "JOB...", "Show how much of its CPUs, memory and GPUs a job used.", &[OPTIONS]);

pub fn run(args: &[OsString]) -> Result {
    let ids = SYNTAX.parse(&mut (), args)?.join(",");
    let filter = pb::JobFilter { jobs: select::jobs(&ids)?, ..Default::default() };
    if filter.jobs.is_empty() {
        return Err(Failure::new("name a job: seff JOB"));
    }
    let controller = Controller::connect()?;
    let cluster = controller.cluster_name()?;
    let request = pb::ListHistoryRequest { filter: Some(filter), ..Default::default() };
    let mut history = History::open(&controller, &request)?;
    let mut out = Out::default();
    let mut found = false;
    for job in history.by_ref() {
        if std::mem::replace(&mut found, true) {
            out.line("");
        }
        describe(&mut out, &job, cluster);
    }
    history.finish()?;
    if found { Ok(()) } else { Err(Failure::new(format!("Job not found: {ids}")).with_status(2)) }
}

fn describe(out: &mut Out, job: &Job, cluster: &str) {
    let pb::Tres { cpus, nodes, memory, .. } = *job.tres();
    out.line(format_args!("Job ID: {}", job.info.id));
    if job.info.array.is_some() {
        out.line(format_args!("Array Job ID: {}", job.label()));
    }
    out.line(format_args!("Cluster: {cluster}\nUser/Group: {}/{}", job.user(), job.group()));
    let code = job.has_ended().then(|| format!(" (exit code {})", job.info.exit.unwrap_or_default().code));
    out.line(format_args!("State: {}{}", state_name(job.state()), code.unwrap_or_default()));
    out.line(if cpus == 1 {
        "Cores: 1".into()
    } else {
        format!("Nodes: {nodes}\nCores per node: {}", cpus / nodes.max(1))
    });
    if job.run().is_none() {
        return out.line("Efficiency not available for jobs that have not run.");
    }
    let used = total(job, cpu_micros) as f64 / 1e6;
    let available = job.info.elapsed * cpus;
    out.line(format_args!("CPU Utilized: {}", clock::long(used.round() as u64)));
    out.line(format_args!(
        "CPU Efficiency: {:.2}% of {} core-walltime",
        percent(used, available),
        clock::long(available)
    ));
    out.line(format_args!("Job Wall-clock time: {}", clock::long(job.info.elapsed)));
    let peak = job.steps().iter().filter_map(|step| Some(step.usage.as_ref()?.total_rss_bytes)).max().unwrap_or(0);
    let given = Memory(memory).bytes();
    out.line(format_args!("Memory Utilized: {}", bytes(peak)));
    let share = percent(peak as f64, given);
    out.line(format_args!("Memory Efficiency: {share:.2}% of {} ({}/node)", bytes(given), bytes(given / nodes.max(1))));
    if let Some(run) = job.run().filter(|run| run.gpus > 0.0) {
        describe_gpus(out, run, job.has_ended());
    }
    if !job.has_ended() {
        out.line(
            "WARNING: The job is still running, and only steps that have ended are counted. Use sstat for the rest.",
        );
    }
}

fn describe_gpus(out: &mut Out, run: &pb::RunInfo, has_ended: bool) {
    let usage = run.gpu_usage.as_deref().copied().unwrap_or_default();
    out.line(format_args!("GPUs: {}", (run.gpus * 100.0).round() / 100.0));
    match usage.utilisation() {
        Some(mean) => out.line(format_args!(
            "GPU Efficiency: {:.2}% of {} GPU-walltime",
            100.0 * mean,
            clock::long(usage.sampled_millis / 1000)
        )),
        None if has_ended => out.line("GPU Efficiency: not measured"),
        None => out.line("GPU Efficiency: not on record until the job ends; see sstat"),
    }
    if usage.peak_memory_bytes.is_some() {
        let pb::GpuUsage { total_memory_bytes: used, held_memory_bytes: held, .. } = usage;
        out.line(format_args!("GPU Memory Utilized: {}", bytes(used)));
        out.line(format_args!("GPU Memory Efficiency: {:.2}% of {}", percent(used as f64, held), bytes(held)));
    }
    if let Some(joules) = usage.joules() {
        out.line(format_args!("GPU Energy: {:.3} kWh", gpu_usage::kilowatt_hours(joules)));
    }
}

fn percent(part: f64, whole: u64) -> f64 {
    if whole == 0 { 0.0 } else { 100.0 * part / whole as f64 }
}

fn bytes(count: u64) -> String {
    let (shift, unit) =
        [(40, "TB"), (30, "GB")].into_iter().find(|(shift, _)| count >> shift > 0).unwrap_or((20, "MB"));
    format!("{:.2} {unit}", count as f64 / (1u64 << shift) as f64)
}
