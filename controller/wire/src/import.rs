//! Slurm's ended jobs, as the core keeps its own. Slurm has only totals on record, so those are spread evenly over nodes.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use muster_core::domain::*;
use muster_model::limits::{MAX_IMPORTED_ID, MAX_TASKS};
use muster_model::{Attempt, Gid, Indices, JobId, Memory, Span, StepId, Timestamp, Uid, hostlist};
use muster_proto::pb;
use muster_slurm::job::{MAX_SECONDS, time_limit_of, timestamp_of};

use crate::request::{self, STATES, exit_status};

/// Far more than any job has had, and fewer than the store can tell apart.
const MAX_RESTARTS: u32 = 1 << 20;
/// The nodes of all jobs and steps of one request.
const MAX_ALLOCATIONS: usize = 1 << 20;
/// Of one node, in MiB.
const MAX_MEMORY: u64 = 1 << 43;

/// Slurm may have run on another host.
const CLOCK_TOLERANCE: Span = Span::from_mins(60);

/// The jobs of one request, as far as they could be read.
#[derive(Default)]
pub struct Reading {
    pub batch: ImportBatch,
    pub refusals: Vec<String>,
    pub warnings: Vec<String>,
    positions: HashMap<String, NodeId>,
    allocations: usize,
    latest_end: Timestamp,
}

pub fn read(jobs: Vec<pb::ImportedJob>, now: Timestamp) -> Reading {
    let mut reading = Reading { latest_end: now + CLOCK_TOLERANCE, ..Reading::default() };
    for pb::ImportedJob { spec, info, continues, step_count } in jobs {
        let info = info.unwrap_or_default();
        let id = info.id;
        match reading.job(spec.unwrap_or_default(), info, continues) {
            Ok(job) => reading.batch.jobs.push(ImportedJob { step_count, ..job }),
            Err(cause) if continues => reading.warnings.push(format!("job {id}: steps are left out: {cause}")),
            Err(cause) => reading.refusals.push(format!("job {id}: {cause}")),
        }
    }
    reading
}

impl Reading {
    fn job(&mut self, spec: pb::JobSpec, mut info: pb::JobInfo, continues: bool) -> Result<ImportedJob, String> {
        if !(1..=MAX_IMPORTED_ID).contains(&info.id) || info.restarts > MAX_RESTARTS {
            return Err(format!("an id is from 1 to {MAX_IMPORTED_ID}, and there are at most {MAX_RESTARTS} restarts"));
        }
        let kind = request::kind(spec.kind());
        let JobRequest { mut ask, labels, .. } =
            request::job_request(spec.request.unwrap_or_default()).map_err(|refusal| refusal.message)?;
        // Accounts and QOS are kept in lower case.
        for name in [&mut ask.account, &mut ask.qos].into_iter().flatten() {
            *name = name.to_lowercase().into();
        }
        let owner = Owner { uid: Uid(spec.uid), gid: Gid(spec.gid), name: spec.user_name.into() };
        let shape = Shape::new(owner.clone(), kind, ask.clone()).or_else(|refusal| {
            self.warnings.extend((!continues).then(|| {
                format!(
                    "job {}: its constraint, licences and requested GRES are left out: {}",
                    info.id, refusal.message
                )
            }));
            Shape::new(owner, kind, Ask { constraint: None, licenses: None, gres: None, gpus: None, ..ask })
        });
        let outcome = Outcome {
            exit: exit_status(info.exit),
            by: info.cancelled_by.map(Uid),
            detail: (!info.detail.is_empty()).then(|| info.detail.as_str().into()),
            ..Outcome::new(end_state(info.state)?, timestamp_of(info.end_time.max(info.start_time)))
        };
        if outcome.at > self.latest_end {
            return Err("it ends in the future; check this host's clock".into());
        }
        let steps = info.run.as_mut().map(|run| std::mem::take(&mut run.steps)).unwrap_or_default();
        let run = info.run.as_deref().map(|run| self.run(&info, run)).transpose()?;
        let status = Status {
            submitted: timestamp_of(info.submit_time),
            place: info.id.into(),
            attempt: Attempt(info.restarts),
            imported: Some(ImportRank::of_end(outcome.at)),
            member: member(&info)?,
            gates: Gates {
                eligible: (info.eligible_time > 0).then(|| timestamp_of(info.eligible_time)),
                ..Gates::default()
            },
            life: Life::Ended(run.map(Box::new), Box::new(outcome)),
            ..Status::default()
        };
        let shape = Arc::new(shape.map_err(|refusal| refusal.message)?);
        let steps = steps.into_iter().map(|step| Ok((StepId(step.id), self.step(info.id, step)?)));
        let steps = steps.collect::<Result<_, String>>()?;
        let arrival = if continues { Arrival::MoreSteps } else { Arrival::First };
        let job = Job { id: JobId(info.id), shape, labels: Arc::new(labels), status };
        Ok(ImportedJob { job, steps, step_count: 0, arrival })
    }

    fn run(&mut self, info: &pb::JobInfo, run: &pb::RunInfo) -> Result<Run, String> {
        let nodes = self.nodes(&run.nodes)?;
        if nodes.is_empty() {
            return Err("it has run, but on no node".into());
        }
        let held = run.allocated.clone().unwrap_or_default();
        let gres = gres_of(&held);
        let mut allocations = Vec::new();
        for (part, node) in parts(nodes) {
            let cores = first_indices(part.of(held.cpus))?;
            let own = gres.iter().map(|gres| Gres { count: part.of(gres.count), ..gres.clone() });
            let own: Vec<Gres> = own.filter(|gres| gres.count > 0).collect();
            let gpus =
                own.iter().filter(|gres| &*gres.name == GPU).fold(0, |sum: u64, gres| sum.saturating_add(gres.count));
            allocations.push(Allocation {
                node,
                tasks: cores.len(),
                cores,
                memory: Memory(part.of(held.memory).min(MAX_MEMORY)),
                gpus: first_indices(gpus)?,
                shards: None,
                gres: own,
                stage: Stage::Cleared,
            });
        }
        let started = timestamp_of(info.start_time);
        let length = timestamp_of(info.end_time) - started;
        Ok(Run {
            partition: run.partition.as_str().into(),
            allocations,
            limit: time_limit_of(info.time_limit),
            allocated: started,
            started: Some(started),
            suspended_for: Span::from_secs(run.suspended_for.min(MAX_SECONDS)).min(length),
            derived_exit: exit_status(run.derived_exit),
            charge: held.billing.map(|billing| Box::new(Charge { billing, ..Charge::for_cpus(0) })),
            ..Run::default()
        })
    }

    fn step_allocations(&mut self, step: &pb::StepInfo) -> Result<Vec<StepAllocation>, String> {
        let held = step.allocated.clone().unwrap_or_default();
        let totals = Totals { gres: gres_of(&held), ..Totals::default() };
        let mut allocations = Vec::new();
        for (part, node) in parts(self.nodes(&step.nodes)?) {
            allocations.push(StepAllocation {
                node,
                part: 0,
                tasks: part.of(step.tasks.into()) as u32,
                cores: first_indices(part.of(held.cpus))?,
                gpus: first_indices(part.of(totals.gpus()))?,
                shards: part.of(totals.count_of(SHARD, None)).try_into().map_err(|_| "it has too many shards")?,
                memory: Memory(part.of(held.memory).min(MAX_MEMORY)),
                done: true,
            });
        }
        Ok(allocations)
    }

    fn step(&mut self, job: u32, step: pb::StepInfo) -> Result<Step, String> {
        let peak_node = step.usage.as_ref().map_or("", |used| &used.max_rss_node);
        let placement = self.step_allocations(&step).and_then(|all| Ok((all, self.nodes(peak_node)?.first().copied())));
        let (allocations, max_rss_node) = placement.unwrap_or_else(|cause| {
            self.warnings.push(format!("job {job}: the nodes of step {} are left out: {cause}", StepId(step.id)));
            (Vec::new(), None)
        });
        let end = match end_state(step.state)? {
            EndState::Completed => StepEnd::Exited,
            EndState::Failed => StepEnd::Failed,
            EndState::Cancelled | EndState::Requeued => StepEnd::Cancelled,
            EndState::Timeout | EndState::Deadline => StepEnd::TimeLimit,
            EndState::Preempted => StepEnd::Preempted,
            EndState::OutOfMemory => StepEnd::OutOfMemory,
            EndState::NodeFail => StepEnd::Lost,
        };
        let used = step.usage.unwrap_or_default();
        let usage = Usage {
            user_micros: used.user_micros,
            system_micros: used.system_micros,
            max_rss_bytes: used.max_rss_bytes,
            max_rss_task: used.max_rss_task,
            max_rss_node,
            total_rss_bytes: used.total_rss_bytes,
            read_bytes: used.read_bytes,
            written_bytes: used.written_bytes,
            gpus: None,
        };
        let launcher = |line: String| Launcher { host: None, port: 0, key: 0, submit_line: line.into() };
        Ok(Step {
            name: step.name.into(),
            allocations,
            started: timestamp_of(step.start_time),
            launcher: Some(step.submit_line).filter(|line| !line.is_empty()).map(launcher),
            limit: time_limit_of(step.time_limit).finite(),
            result: StepResult { exit: exit_status(step.exit), end, usage, at: timestamp_of(step.end_time) },
            ..Step::default()
        })
    }

    /// As positions among the batch's hosts, each once.
    fn nodes(&mut self, list: &str) -> Result<BTreeSet<NodeId>, String> {
        if list.is_empty() {
            return Ok(BTreeSet::new());
        } else if self.allocations > MAX_ALLOCATIONS {
            return Err(format!("the jobs and steps of one request have at most {MAX_ALLOCATIONS} nodes"));
        }
        let names = hostlist::expand(list).map_err(|error| error.to_string())?;
        self.allocations += names.len();
        let hosts = &mut self.batch.hosts;
        let position = |name: String| {
            *self.positions.entry(name).or_insert_with_key(|name| {
                hosts.push(name.as_str().into());
                NodeId(hosts.len() as u32 - 1)
            })
        };
        Ok(names.into_iter().map(position).collect())
    }
}

/// One node's part of a total.
#[derive(Clone, Copy)]
struct Part {
    position: u64,
    nodes: u64,
}

impl Part {
    fn of(self, total: u64) -> u64 {
        total / self.nodes + u64::from(self.position < total % self.nodes)
    }
}

fn parts(nodes: BTreeSet<NodeId>) -> impl Iterator<Item = (Part, NodeId)> {
    let count = nodes.len() as u64;
    (0..).map(move |position| Part { position, nodes: count }).zip(nodes)
}

fn first_indices(count: u64) -> Result<Indices, String> {
    let count = u32::try_from(count).ok().filter(|&count| count <= MAX_TASKS);
    count.map(Indices::below).ok_or_else(|| format!("no node has more than {MAX_TASKS} CPUs or GPUs"))
}

/// Slurm counts `gres/gpu:a100` within `gres/gpu` too.
fn gres_of(held: &pb::Tres) -> Vec<Gres> {
    let named = || held.others.iter().filter_map(|amount| Some((amount.name.strip_prefix("gres/")?, amount.count)));
    let mut totals = Totals::default();
    for (name, count) in named() {
        if let Some((name, kind)) = name.split_once(':') {
            totals.add_gres(&name.into(), Some(&kind.into()), count);
        }
    }
    for (name, count) in named().filter(|(name, _)| !name.contains(':')) {
        totals.add_gres(&name.into(), None, count.saturating_sub(totals.count_of(name, None)));
    }
    totals.gres
}

fn end_state(number: i32) -> Result<EndState, String> {
    match STATES.iter().find(|(_, wire)| *wire as i32 == number) {
        Some(&(JobState::Ended(state), _)) => Ok(state),
        _ => Err("it has not ended".into()),
    }
}

fn member(info: &pb::JobInfo) -> Result<Member, String> {
    Ok(match (&info.array, info.het) {
        (Some(pb::ArrayInfo { id, index: Some(index), .. }), _) => {
            // The parser knows the highest index that there can be.
            index.to_string().parse::<Indices>().map_err(|error| error.to_string())?;
            Member::Task { array: JobId(*id), index: *index }
        }
        (Some(array), _) => {
            let indices = array.waiting.parse().map_err(|_| "it is of an array, and has no tasks that can be read")?;
            Member::Waiting { array: JobId(array.id), indices }
        }
        // How many parts there were is not on record.
        (None, Some(het)) if het.leader <= info.id => {
            Member::Part { leader: JobId(het.leader), size: info.id - het.leader + 1 }
        }
        _ => Member::Alone,
    })
}
