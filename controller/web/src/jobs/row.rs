//! One line of a list of jobs.

use muster_frontend::names;
use muster_model::Indices;
use muster_proto::pb::{self, JobState};
use muster_slurm::state::has_ended;
use serde::{Serialize, Serializer};

use super::words;

/// The job's own page has the whole of a name or a list.
const MAX_TEXT_CHARS: usize = 200;
const MAX_LABEL_INDICES: usize = 24;

#[derive(Serialize, Clone)]
pub struct Row {
    pub id: u32,
    pub attempt: u32,
    /// As squeue writes the id.
    pub label: String,
    /// What its own page is called.
    pub address: String,
    #[serde(serialize_with = "shortened")]
    pub name: String,
    pub user: &'static str,
    pub partition: String,
    #[serde(serialize_with = "state_word")]
    pub state: JobState,
    /// Why it waits, or how it has ended.
    #[serde(serialize_with = "shortened")]
    pub cause: String,
    pub node_count: u64,
    pub cpus: u64,
    /// Those that it has, or is promised.
    #[serde(serialize_with = "shortened")]
    pub nodes: String,
    /// Nodes held and needed, while it gathers them.
    pub gathered: Option<(u32, u32)>,
    pub submitted: i64,
    /// For a waiting job, the promised start or 0.
    pub start: i64,
    /// For a job that has not ended, when its limit falls due, or 0.
    pub end: i64,
    /// Seconds; 0 is unlimited.
    pub limit: u64,
    pub elapsed: u64,
    #[serde(skip)]
    pub account: String,
    #[serde(skip)]
    pub member: Member,
    #[serde(skip)]
    pub priority: u32,
    #[serde(skip)]
    pub is_exclusive: bool,
}

#[derive(Clone)]
pub enum Member {
    Alone,
    /// One task, or those that wait together.
    Tasks(u32, Indices),
    Part(u32, u32),
}

fn shortened<S: Serializer>(text: &str, out: S) -> Result<S::Ok, S::Error> {
    match text.char_indices().nth(MAX_TEXT_CHARS) {
        Some((end, _)) => out.collect_str(&format_args!("{}…", &text[..end])),
        None => out.serialize_str(text),
    }
}

fn state_word<S: Serializer>(state: &JobState, out: S) -> Result<S::Ok, S::Error> {
    out.serialize_str(words::state(*state))
}

impl Row {
    pub fn new(job: &pb::JobInfo, spec: &pb::JobSpec) -> Self {
        let state = words::plain_state(job.state());
        let is_waiting = state == JobState::Pending;
        let run = job.run.as_ref().filter(|_| !is_waiting);
        let text = |field: fn(&pb::JobRequest) -> &str| spec.request.as_ref().map_or("", field).to_owned();
        let size = run.and_then(|run| run.allocated.as_ref()).or(spec.requested.as_ref());
        let (member, label, address) = identity(job);
        Self {
            id: job.id,
            attempt: job.restarts,
            label,
            address,
            name: text(pb::JobRequest::name),
            user: names::user_or(spec.uid, &spec.user_name),
            partition: run.map_or_else(|| text(pb::JobRequest::partition), |run| run.partition.clone()),
            state,
            cause: match state {
                _ if has_ended(state) => words::ending(job),
                _ if is_waiting || job.reason == "NodeNotResponding" => words::reason(&job.reason).into(),
                _ => String::new(),
            },
            node_count: size.map_or(0, |size| size.nodes),
            cpus: size.map_or(0, |size| size.cpus),
            nodes: run.map_or(&job.planned_nodes, |run| &run.nodes).clone(),
            gathered: job.acquisition.as_ref().filter(|own| own.held > 0).map(|own| (own.held, own.needed)),
            submitted: job.submit_time,
            start: job.start_time,
            end: job.end_time,
            limit: job.time_limit,
            elapsed: job.elapsed,
            account: text(pb::JobRequest::account),
            member,
            priority: job.priority,
            is_exclusive: spec.request.as_ref().is_some_and(|request| request.exclusive() == pb::Exclusive::Node),
        }
    }

    /// How many jobs it stands for.
    pub fn count(&self) -> u32 {
        if let Member::Tasks(_, indices) = &self.member { indices.len().max(1) } else { 1 }
    }
}

/// With its label and its address. Tasks that wait together have their array's page.
fn identity(job: &pb::JobInfo) -> (Member, String, String) {
    let twice = |member: Member, label: String| (member, label.clone(), label);
    match (&job.array, job.het) {
        (Some(pb::ArrayInfo { id, index: Some(index), .. }), _) => {
            twice(Member::Tasks(*id, [*index].into_iter().collect()), format!("{id}_{index}"))
        }
        (Some(pb::ArrayInfo { id, waiting, .. }), _) => {
            let shown = if waiting.len() > MAX_LABEL_INDICES { "…" } else { waiting };
            (Member::Tasks(*id, waiting.parse().unwrap_or_default()), format!("{id}_[{shown}]"), id.to_string())
        }
        (None, Some(het)) => twice(Member::Part(het.leader, het.offset), format!("{}+{}", het.leader, het.offset)),
        (None, None) => twice(Member::Alone, job.id.to_string()),
    }
}
