//! One job: its state and cause, its request, attempts, steps and use. Fields are picked one by one, so that no command
//! line, path or comment gets onto the page.

use std::collections::VecDeque;
use std::time::Duration;

use muster_frontend::view::accounting::{cpu_micros, step_elapsed};
use muster_frontend::view::select;
use muster_model::StepId;
use muster_proto::client::Control;
use muster_proto::pb::{self, JobState};
use muster_slurm::state::has_ended;
use serde_json::{Value, json};
use tonic::{Code, Status};

use super::array::Tasks;
use super::why;
use crate::jobs::row::{Member, Row};
use crate::jobs::{filter_of, for_each, words};

const STEPS_SHOWN: usize = 100;
const ATTEMPTS_SHOWN: usize = 50;
/// A node that does not say what its steps use must not hold up the page.
const NODES_PATIENCE: Duration = Duration::from_secs(1);

type Job = (pb::JobInfo, pb::JobSpec);

pub async fn read(mut control: Control, selector: pb::JobSelector) -> Result<Value, Status> {
    let request = pb::ListHistoryRequest { filter: filter_of(&selector), skip_steps: true, ..Default::default() };
    let mut first: Option<Job> = None;
    let mut tasks_differ = false;
    let (mut tasks, mut parts, mut count) = (Tasks::default(), Vec::new(), 0);
    for_each(control.list_history(request).await?.into_inner(), |job, spec| {
        let row = Row::new(&job, spec);
        count += row.count();
        match row.member {
            Member::Tasks(..) => tasks.add(row),
            Member::Part(..) => parts.push(row),
            Member::Alone => {}
        }
        let (_, first_spec) = first.get_or_insert_with(|| (job, spec.clone()));
        let limit = |spec: &pb::JobSpec| spec.request.as_ref().map(|request| request.time_limit);
        tasks_differ |= (&spec.requested, limit(spec)) != (&first_spec.requested, limit(first_spec));
        true
    })
    .await?;
    let label = select::label(&selector);
    let (job, spec) =
        first.ok_or_else(|| Status::not_found(format!("There is no job {label}, or its record has been purged.")))?;

    if let Some(array) = job.array.as_ref().filter(|_| count > 1) {
        let why = match tasks.first_waiting() {
            Some(index) => why::read(
                control,
                pb::JobSelector { id: array.id, indices: Some(index.to_string()), ..Default::default() },
            )
            .await
            .ok(),
            None => None,
        };
        let row = Row::new(&job, &spec);
        let document = json!({
            "asked_by": tasks_differ.then_some(&row.label), "name": row.name, "job": Row { label, ..row.clone() }, "request": request_of(&spec),
            "why": why, "tasks": tasks.document(),
        });
        return Ok(document);
    }
    // A heterogeneous job is shown by its first part.
    let own = if parts.len() > 1 { pb::JobSelector { het_offset: Some(0), ..selector } } else { selector };
    let mut document = single(control, own, (job, spec)).await?;
    document["parts"] = json!(if parts.len() > 1 { parts } else { Vec::new() });
    Ok(document)
}

async fn single(mut control: Control, selector: pb::JobSelector, stored: Job) -> Result<Value, Status> {
    let in_memory = if has_ended(stored.0.state()) { None } else { in_memory(&mut control, &selector).await? };
    let (job, spec) = in_memory.unwrap_or(stored);
    // After the job itself, so that one that is shown as ended has no attempt or step that still runs.
    let attempts = attempts(&mut control, &selector).await?;
    let mut steps = Steps::read(&mut control, &selector).await?;
    if matches!(job.state(), JobState::Running | JobState::Suspended)
        && let Ok(Ok(stats)) = tokio::time::timeout(NODES_PATIENCE, control.stat_steps(selector.clone())).await
    {
        steps.add_running(stats.into_inner().steps);
    }
    let row = Row::new(&job, &spec);
    let why = if row.state == JobState::Pending { why::read(control, selector).await.ok() } else { None };
    let run = job.run.as_deref().filter(|_| row.state != JobState::Pending);
    let failure = |failure: &pb::NodeFailure| json!({ "node": failure.node, "time": failure.time, "cause": words::sentence(&failure.cause) });
    Ok(json!({
        "job": row,
        "name": row.name,
        "nodes": row.nodes,
        "node_names": run.map(|run| muster_model::hostlist::expand(&run.nodes).unwrap_or_default()).filter(|names| names.len() <= 64),
        "array": job.array.as_ref().map(|array| array.id),
        "leader": job.het.map(|het| het.leader),
        "request": request_of(&spec),
        "dependency": job.dependency.chars().take(1000).collect::<String>(),
        "advice": words::sentence(&job.advice),
        "why": why,
        "failures": job.failures.iter().map(failure).collect::<Value>(),
        "use": run.map(|run| use_of(run, job.elapsed, &steps)),
        "attempts": attempts,
        "steps": steps.document(row.state),
    }))
}

/// The store lacks why a job waits, and what its GPUs are doing.
async fn in_memory(control: &mut Control, selector: &pb::JobSelector) -> Result<Option<Job>, Status> {
    let pages = match control.list_jobs(pb::ListJobsRequest { filter: filter_of(selector), ..Default::default() }).await
    {
        Err(status) if status.code() == Code::NotFound => return Ok(None),
        pages => pages?.into_inner(),
    };
    let mut found = None;
    for_each(pages, |job, spec| {
        found = Some((job, spec.clone()));
        false
    })
    .await?;
    Ok(found)
}

/// The last ones, in their order.
async fn attempts(control: &mut Control, selector: &pb::JobSelector) -> Result<VecDeque<Row>, Status> {
    let request = pb::ListHistoryRequest {
        filter: filter_of(selector),
        duplicates: true,
        skip_steps: true,
        ..Default::default()
    };
    let mut rows = VecDeque::new();
    for_each(control.list_history(request).await?.into_inner(), |job, spec| {
        rows.push_back(Row::new(&job, spec));
        rows.drain(..rows.len().saturating_sub(ATTEMPTS_SHOWN));
        true
    })
    .await?;
    Ok(rows)
}

fn request_of(spec: &pb::JobSpec) -> Value {
    let request = spec.request.clone().unwrap_or_default();
    let asked = spec.requested.clone().unwrap_or_default();
    let short = |text: &str| text.chars().take(1000).collect::<String>();
    json!({
        "account": request.account(), "qos": request.qos(), "partition": request.partition(), "reservation": request.reservation(),
        "nodes": asked.nodes, "tasks": spec.tasks, "cpus": asked.cpus, "memory": asked.memory,
        "others": asked.others.iter().map(|amount| (&amount.name, amount.count)).collect::<Vec<_>>(),
        "limit": request.time_limit(), "constraint": request.constraint(), "exclusive": request.exclusive() == pb::Exclusive::Node,
        "nodelist": short(request.nodelist()), "exclude": short(request.exclude()),
    })
}

fn use_of(run: &pb::RunInfo, elapsed: u64, steps: &Steps) -> Value {
    let held = run.allocated.clone().unwrap_or_default();
    let gpus = run.gpu_usage.as_deref();
    json!({
        "cpus": held.cpus,
        "cpu_seconds": steps.is_measured.then_some(steps.cpu_micros as f64 / 1e6),
        "core_seconds": elapsed.saturating_mul(held.cpus),
        "memory": held.memory,
        "peak_memory": Some(steps.peak_bytes()).filter(|&bytes| bytes > 0).map(|bytes| bytes as f64 / f64::from(1 << 20)),
        "gpus": run.gpus,
        "gpu_utilisation": gpus.and_then(pb::GpuUsage::utilisation),
        "gpu_memory": gpus.filter(|gpus| gpus.peak_memory_bytes.is_some()).map(|gpus| [gpus.total_memory_bytes >> 20, gpus.held_memory_bytes >> 20]),
        "gpus_idle_for": run.gpus_idle_for,
    })
}

/// Of the last attempt: all are added up, and the script and the latest are kept.
#[derive(Default)]
struct Steps {
    count: usize,
    shown: VecDeque<pb::StepInfo>,
    is_measured: bool,
    cpu_micros: u64,
    /// At each step's start and end: the second, whether it is a start, and the step's peak.
    memory_changes: Vec<(i64, bool, u64)>,
}

impl Steps {
    async fn read(control: &mut Control, selector: &pb::JobSelector) -> Result<Self, Status> {
        let request = pb::ListHistoryRequest { filter: filter_of(selector), ..Default::default() };
        let mut steps = Self::default();
        for_each(control.list_history(request).await?.into_inner(), |job, _| {
            for step in job.run.into_iter().flat_map(|run| run.steps) {
                steps.count += 1;
                steps.add_usage(&step);
                // The store has the script last.
                steps.shown.push_back(step);
                steps.shown.drain(..steps.shown.len().saturating_sub(STEPS_SHOWN));
            }
            true
        })
        .await?;
        steps.shown.make_contiguous().sort_by_key(|step| (step.id < StepId::INTERACTIVE.0, step.id));
        Ok(steps)
    }

    fn add_usage(&mut self, step: &pb::StepInfo) {
        if let Some(usage) = &step.usage {
            self.is_measured = true;
            self.cpu_micros = self.cpu_micros.saturating_add(cpu_micros(usage));
            // In half seconds, so that a step within one second comes between those that end and those that begin in it.
            let end = if step.end_time == 0 { i64::MAX } else { (2 * step.end_time).max(2 * step.start_time + 1) };
            let start = 2 * step.start_time + i64::from(end > 2 * step.start_time + 1);
            self.memory_changes.extend([(start, true, usage.total_rss_bytes), (end, false, usage.total_rss_bytes)]);
        }
    }

    /// The most that steps which ran together can have had. Each has only its own peak on record.
    fn peak_bytes(&self) -> u64 {
        let mut changes = self.memory_changes.clone();
        changes.sort_unstable();
        let held = changes.into_iter().scan(0u64, |held, (_, is_start, bytes)| {
            *held = if is_start { held.saturating_add(bytes) } else { held.saturating_sub(bytes) };
            Some(*held)
        });
        held.max().unwrap_or(0)
    }

    fn add_running(&mut self, running: Vec<pb::StepInfo>) {
        for step in running {
            self.add_usage(&step);
            if let Some(own) = self.shown.iter_mut().find(|own| own.id == step.id) {
                own.usage = step.usage;
            }
        }
    }

    fn document(&self, job: JobState) -> Value {
        let step = |step: &pb::StepInfo| {
            let exit = step.exit.filter(|_| has_ended(step.state()));
            json!({
                "id": StepId(step.id).to_string(),
                "name": step.name.chars().take(200).collect::<String>(),
                "state": words::state(if exit.is_none() && job == JobState::Suspended { job } else { step.state() }),
                "exit": exit.map(|exit| [exit.code, exit.signal]),
                "nodes": step.nodes.chars().take(200).collect::<String>(),
                "tasks": step.tasks,
                "elapsed": step_elapsed(step),
                "cpu_seconds": step.usage.as_ref().map(|usage| cpu_micros(usage) as f64 / 1e6),
                "peak_memory": step.usage.as_ref().map(|usage| usage.total_rss_bytes as f64 / f64::from(1 << 20)),
            })
        };
        json!({ "found": self.count, "rows": self.shown.iter().map(step).collect::<Value>() })
    }
}
