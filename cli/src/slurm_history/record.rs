//! One attempt of a job, whichever form `sacct` printed it in.

use std::collections::{BTreeSet, HashMap};

use muster_frontend::names;
use muster_model::limits::MAX_TEXT_BYTES;
use muster_model::{Gid, StepId, Uid};
use muster_proto::pb::job_request::Memory;
use muster_proto::pb::{self, JobState};

/// Slurm's own limit, outside a federation. A stray number above it must not use up the cluster's ids.
pub const MAX_USUAL_ID: u32 = (1 << 26) - 1;
/// For the owner of a job, where Slurm has neither a name nor a number.
const NAMELESS: &str = "unknown";
/// What `sacct` has for the nodes of a job that never ran.
const NO_NODES: &str = "None assigned";
const LIVE_STATES: [&str; 5] = ["PENDING", "RUNNING", "SUSPENDED", "CONFIGURING", "COMPLETING"];

#[derive(Default)]
pub struct Record {
    /// Its texts alone. What it asked for is in `requested`.
    pub request: pb::JobRequest,
    /// Without its state and its run.
    pub info: pb::JobInfo,
    pub run: pb::RunInfo,
    pub requested: pb::Tres,
    pub memory_per_cpu: Option<u64>,
    /// Slurm's words: a state, and perhaps flags, with commas.
    pub state: String,
    pub user: String,
    pub group: String,
    /// A name or a number.
    pub cancelled_by: String,
}

/// The ids of the names that have been looked up.
#[derive(Default)]
pub struct Owners {
    users: HashMap<String, u32>,
    groups: HashMap<String, u32>,
    /// The owners of jobs whom this host does not know.
    pub without_uid: BTreeSet<String>,
}

impl Owners {
    fn uid(&mut self, name: &str) -> u32 {
        *self.users.entry(name.into()).or_insert_with(|| names::uid_of(name).unwrap_or(Uid::UNKNOWN.0))
    }

    fn gid(&mut self, name: &str) -> u32 {
        *self.groups.entry(name.into()).or_insert_with(|| names::gid_of(name).unwrap_or(Gid::UNKNOWN.0))
    }
}

impl Record {
    pub fn has_ended(&self) -> bool {
        let is_live = |word: &str| LIVE_STATES.iter().any(|live| live.eq_ignore_ascii_case(word));
        self.info.end_time > 0 && !self.state.split(',').all(is_live)
    }

    pub fn has_failed_without_exit_code(&self) -> bool {
        let has_failed = end_state(&self.state).is_some_and(|(state, _)| state == JobState::Failed);
        has_failed && self.info.exit.unwrap_or_default() == Default::default()
    }

    /// With whether a text had to be cut.
    pub fn into_ended(self, owners: &mut Owners) -> Result<(pb::ImportedJob, bool), String> {
        let Self { mut request, mut info, mut run, requested, memory_per_cpu, state, user, group, cancelled_by } = self;
        let (state, detail) = end_state(&state).ok_or_else(|| format!("Muster knows no state {state:?}"))?;
        add_resources(&mut request, &requested, memory_per_cpu);
        request.time_limit = Some(info.time_limit);
        let was_cut = cut_texts(&mut request, &mut run.steps);
        // A step whose end Slurm never heard of went with its job.
        for step in run.steps.iter_mut().filter(|step| step.end_time == 0 || step.state() == JobState::Running) {
            (step.end_time, step.state) = (info.end_time, JobState::Cancelled.into());
        }
        run.steps.iter_mut().filter(|step| step.nodes == NO_NODES).for_each(|step| step.nodes.clear());
        let has_run = info.start_time > 0 && !["", NO_NODES].contains(&run.nodes.as_str());
        let has_script = !has_run || run.steps.is_empty() || run.steps.iter().any(|step| step.id == StepId::BATCH.0);
        run.partition = request.partition().into();
        info.state = state.into();
        info.detail = detail.into();
        let is_cancelled = state == JobState::Cancelled && !cancelled_by.is_empty();
        info.cancelled_by = is_cancelled.then(|| owners.uid(&cancelled_by)).filter(|&uid| uid != Uid::UNKNOWN.0);
        // The store has one step for each id, and a heterogeneous one has a line for each of its parts.
        let step_ids: BTreeSet<u32> = run.steps.iter().filter(|_| has_run).map(|step| step.id).collect();
        info.run = has_run.then(|| Box::new(run));
        let user = if user.is_empty() { NAMELESS.into() } else { user };
        let uid = owners.uid(&user);
        if uid == Uid::UNKNOWN.0 {
            owners.without_uid.insert(user.clone());
        }
        let spec = pb::JobSpec {
            request: Some(request),
            uid,
            gid: owners.gid(&group),
            kind: if has_script { pb::JobKind::Batch } else { pb::JobKind::Attached }.into(),
            user_name: user,
            ..Default::default()
        };
        let step_count = step_ids.len() as u32;
        Ok((pb::ImportedJob { spec: Some(spec), info: Some(info), continues: false, step_count }, was_cut))
    }
}

/// With Slurm's word where Muster has no such state. Flags go before states, as they do in `sacct`.
fn end_state(words: &str) -> Option<(JobState, &'static str)> {
    const STATES: [(&str, JobState, &str); 16] = [
        ("REQUEUED", JobState::Requeued, ""),
        ("REQUEUE_HOLD", JobState::Requeued, ""),
        ("REQUEUE_FED", JobState::Requeued, ""),
        ("SPECIAL_EXIT", JobState::Requeued, ""),
        ("RESIZING", JobState::Requeued, "RESIZING in Slurm"),
        ("REVOKED", JobState::Cancelled, "REVOKED in Slurm"),
        ("BOOT_FAIL", JobState::NodeFail, ""),
        ("COMPLETED", JobState::Completed, ""),
        ("FAILED", JobState::Failed, ""),
        ("CANCELLED", JobState::Cancelled, ""),
        ("LAUNCH_FAILED", JobState::Failed, ""),
        ("TIMEOUT", JobState::Timeout, ""),
        ("NODE_FAIL", JobState::NodeFail, ""),
        ("PREEMPTED", JobState::Preempted, ""),
        ("OUT_OF_MEMORY", JobState::OutOfMemory, ""),
        ("DEADLINE", JobState::Deadline, ""),
    ];
    let has = |name: &str| words.split(',').any(|word| word.eq_ignore_ascii_case(name));
    STATES.into_iter().find(|(name, ..)| has(name)).map(|(_, state, detail)| (state, detail))
}

pub fn step_state(words: &str) -> i32 {
    end_state(words).map_or(JobState::Running, |(state, _)| state).into()
}

/// `batch`, `3` or `3+1`, with or without its job and a dot in front. `None` for a step that never got an id.
pub fn step_id(text: &str) -> Option<u32> {
    match text.rsplit('.').next()?.split('+').next()? {
        "batch" => Some(StepId::BATCH.0),
        "extern" => Some(StepId::SESSIONS.0),
        "interactive" => Some(StepId::INTERACTIVE.0),
        number => number.parse().ok().filter(|&number| number < StepId::COPIES.start),
    }
}

/// The tasks of an array that were cancelled together before they ran: `5-9%2`, or a mask like `0x3E0`.
pub fn waiting_tasks(text: &str) -> String {
    let Some(mask) = text.strip_prefix("0x") else { return text.split('%').next().unwrap_or_default().into() };
    let digits = (0..).zip(mask.chars().rev().map(|digit| digit.to_digit(16).unwrap_or(0)));
    let indices =
        digits.flat_map(|(at, digit)| (0..4).filter(move |bit| digit >> bit & 1 == 1).map(move |bit| 4 * at + bit));
    indices.collect::<muster_model::Indices>().to_string()
}

/// `name` is as in `cpu` or `gres/gpu:a100`.
pub fn add_amount(tres: &mut pb::Tres, name: &str, count: u64) {
    match name {
        "cpu" => tres.cpus = count,
        "mem" => tres.memory = count,
        "node" => tres.nodes = count,
        "billing" => tres.billing = Some(count),
        _ if name.starts_with("gres/") || name.starts_with("license/") => {
            tres.others.push(pb::Amount { name: name.into(), count });
        }
        _ => {}
    }
}

pub fn text(text: String) -> Option<String> {
    Some(text).filter(|text| !text.is_empty())
}

/// A request that comes to these totals. Slurm has no more than those on record.
fn add_resources(request: &mut pb::JobRequest, totals: &pb::Tres, memory_per_cpu: Option<u64>) {
    let nodes = totals.nodes.max(1);
    let cpus = totals.cpus.max(nodes);
    request.min_nodes = nodes.try_into().ok();
    request.max_nodes = request.min_nodes;
    request.tasks = cpus.try_into().ok();
    request.memory = match (memory_per_cpu.filter(|&each| each > 0), totals.memory) {
        (Some(each), _) => Some(Memory::MemoryPerCpu(each)),
        (None, 0) => None,
        (None, all) if !all.is_multiple_of(nodes) && all.is_multiple_of(cpus) => Some(Memory::MemoryPerCpu(all / cpus)),
        (None, all) => Some(Memory::MemoryPerNode(all.div_ceil(nodes))),
    };
    let named = |prefix: &'static str| {
        totals.others.iter().filter_map(move |amount| Some((amount.name.strip_prefix(prefix)?, amount.count)))
    };
    // A request has GPUs of one type, and Slurm may count that type alone.
    request.gpus = match named("gres/gpu").find(|(rest, _)| rest.is_empty()) {
        Some((_, count)) => Some(count.to_string()),
        None => named("gres/gpu:").next().map(|(kind, count)| format!("{kind}:{count}")),
    };
    let others = named("gres/").filter(|(name, _)| !name.contains(':') && *name != "gpu");
    let others: Vec<String> = others.map(|(name, count)| format!("{name}:{}", count.div_ceil(nodes))).collect();
    request.gres = text(others.join(","));
    let licenses: Vec<String> = named("license/").map(|(name, count)| format!("{name}:{count}")).collect();
    request.licenses = request.licenses.take().or(text(licenses.join(",")));
}

/// Says whether any was longer than the controller keeps.
fn cut_texts(request: &mut pb::JobRequest, steps: &mut [pb::StepInfo]) -> bool {
    let pb::JobRequest { name, comment, admin_comment, submit_line, work_dir, constraint, .. } = request;
    let own = [name, comment, admin_comment, submit_line, work_dir, constraint].into_iter().flatten();
    let of_steps = steps.iter_mut().flat_map(|step| [&mut step.name, &mut step.submit_line]);
    let mut was_cut = false;
    for text in own.chain(of_steps).filter(|text| text.len() > MAX_TEXT_BYTES) {
        text.truncate((0..=MAX_TEXT_BYTES).rfind(|&at| text.is_char_boundary(at)).unwrap_or(0));
        was_cut = true;
    }
    was_cut
}
