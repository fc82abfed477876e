//! The jobs that have not ended: counted in full, and listed up to a limit.

use std::collections::{BTreeMap, HashMap};

use muster_model::{Indices, hostlist};
use muster_proto::client::Control;
use muster_proto::pb::{self, JobState};
use nix::unistd::{Uid, User};
use serde::Serialize;
use tonic::Status;

/// Of waiting jobs, and of the others.
const MAX_ROWS: usize = 20_000;
const MAX_NAME_CHARS: usize = 120;
pub const STATES: [(JobState, &str); 5] = [
    (JobState::Pending, "pending"),
    (JobState::Configuring, "configuring"),
    (JobState::Running, "running"),
    (JobState::Suspended, "suspended"),
    (JobState::Completing, "completing"),
];

#[derive(Serialize)]
pub struct Row {
    pub id: u32,
    /// As squeue writes the id.
    pub label: String,
    pub name: String,
    pub user: String,
    pub partition: String,
    pub state: &'static str,
    pub reason: String,
    pub node_count: u64,
    pub cpus: u64,
    /// Those that it has, or is promised.
    pub nodes: String,
    /// Nodes held and needed, while it gathers them.
    pub gathered: Option<(u32, u32)>,
    pub submitted: i64,
    /// For a waiting job, the promised start or 0.
    pub start: i64,
    /// Seconds; 0 is unlimited.
    pub limit: u64,
    pub elapsed: u64,
    #[serde(skip)]
    pub priority: u32,
}

#[derive(Default)]
pub struct Queue {
    /// In the order in which they would start.
    pub waiting: Vec<Row>,
    pub started: Vec<Row>,
    /// By partition and state. Each task of an array counts.
    pub counts: BTreeMap<(String, &'static str), u64>,
    /// By partition: since when its longest-waiting job could have run.
    pub oldest: BTreeMap<String, i64>,
    pub gpu_jobs: Vec<GpuJob>,
    users: HashMap<u32, String>,
}

/// A job that holds GPUs whose use is measured.
pub struct GpuJob {
    pub id: u32,
    pub user: String,
    pub partition: String,
    pub usage: pb::GpuUsage,
    pub idle_seconds: u64,
}

impl Queue {
    fn user_name(&mut self, uid: u32) -> String {
        let look_up =
            || User::from_uid(Uid::from_raw(uid)).ok().flatten().map_or_else(|| uid.to_string(), |user| user.name);
        self.users.entry(uid).or_insert_with(look_up).clone()
    }

    pub async fn read(control: &mut Control, cluster: &pb::Cluster) -> Result<Self, Status> {
        let mut queue = Self::default();
        for partition in &cluster.partitions {
            queue.counts.extend(STATES.map(|(_, state)| ((partition.name.clone(), state), 0)));
        }
        let filter = pb::JobFilter { states: STATES.map(|(state, _)| state.into()).into(), ..Default::default() };
        let mut pages =
            control.list_jobs(pb::ListJobsRequest { filter: Some(filter), ..Default::default() }).await?.into_inner();
        while let Some(page) = pages.message().await? {
            for job in page.jobs {
                if let Some(spec) = page.specs.get(job.spec as usize) {
                    queue.add(job, spec);
                }
            }
            if queue.waiting.len() > 2 * MAX_ROWS {
                queue.keep_the_first();
            }
        }
        queue.keep_the_first();
        Ok(queue)
    }

    fn keep_the_first(&mut self) {
        self.waiting.sort_by_key(|row| (row.nodes.is_empty(), std::cmp::Reverse(row.priority), row.id));
        self.waiting.truncate(MAX_ROWS);
    }

    fn add(&mut self, job: pb::JobInfo, spec: &pb::JobSpec) {
        let own = if job.state() == JobState::SpecialExit { JobState::Pending } else { job.state() };
        let Some((_, state)) = STATES.into_iter().find(|(state, _)| *state == own) else { return };
        let request = spec.request.as_ref();
        let waiting = own == JobState::Pending;
        let run = job.run.as_ref().filter(|_| !waiting);
        let partition =
            run.map(|run| run.partition.as_str()).or(request.map(pb::JobRequest::partition)).unwrap_or_default();
        // A job that names several partitions counts in its first, so that the labels stay few.
        let first = partition.split(',').next().unwrap_or_default();
        let tasks = job
            .array
            .as_ref()
            .and_then(|array| array.waiting.parse::<Indices>().ok())
            .map_or(1, |tasks| tasks.len().max(1));
        *self.counts.entry((first.into(), state)).or_default() += u64::from(tasks);
        if waiting && job.eligible_time > 0 {
            let oldest = self.oldest.entry(first.into()).or_insert(i64::MAX);
            *oldest = job.eligible_time.min(*oldest);
        }
        if let Some((run, usage)) = run.and_then(|run| Some((run, **run.gpu_usage.as_ref()?))) {
            let user = self.user_name(spec.uid);
            self.gpu_jobs.push(GpuJob {
                id: job.id,
                user,
                partition: first.into(),
                usage,
                idle_seconds: run.gpus_idle_for,
            });
        }
        if !waiting && self.started.len() >= MAX_ROWS {
            return;
        }

        let size = run.and_then(|run| run.allocated.as_ref()).or(spec.requested.as_ref());
        let user = self.user_name(spec.uid);
        let row = Row {
            id: job.id,
            label: label(&job),
            name: request.map(pb::JobRequest::name).unwrap_or_default().chars().take(MAX_NAME_CHARS).collect(),
            user,
            partition: partition.into(),
            state,
            node_count: size.map_or(0, |size| size.nodes),
            cpus: size.map_or(0, |size| size.cpus),
            nodes: run.map_or(job.planned_nodes, |run| run.nodes.clone()),
            gathered: job.acquisition.filter(|own| own.held > 0).map(|own| (own.held, own.needed)),
            submitted: job.submit_time,
            start: job.start_time,
            limit: job.time_limit,
            elapsed: job.elapsed,
            priority: job.priority,
            reason: job.reason,
        };
        if waiting { &mut self.waiting } else { &mut self.started }.push(row);
    }
}

impl Row {
    /// `word` is in lower case.
    pub fn mentions(&self, word: &str) -> bool {
        let on_node = || {
            hostlist::expand(&self.nodes).is_ok_and(|nodes| nodes.iter().any(|node| node.eq_ignore_ascii_case(word)))
        };
        [&self.label, &self.name, &self.user, &self.partition, &self.reason]
            .iter()
            .any(|text| text.to_lowercase().contains(word))
            || on_node()
    }
}

fn label(job: &pb::JobInfo) -> String {
    match (&job.array, &job.het) {
        (Some(pb::ArrayInfo { id, index: Some(index), .. }), _) => format!("{id}_{index}"),
        (Some(array), _) if array.waiting.len() > 24 => format!("{}_[…]", array.id),
        (Some(array), _) => format!("{}_[{}]", array.id, array.waiting),
        (None, Some(het)) => format!("{}+{}", het.leader, het.offset),
        (None, None) => job.id.to_string(),
    }
}
