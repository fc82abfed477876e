//! The jobs that have not ended: counted in full, and listed up to a limit.

use std::collections::{BTreeMap, HashSet};

use muster_proto::client::Control;
use muster_proto::pb::{self, JobState};
use muster_slurm::state::ACTIVE;
use tonic::Status;

use super::row::Row;
use super::words;

/// Of waiting jobs, and of the others.
const MAX_ROWS: usize = 20_000;

#[derive(Default)]
pub struct Queue {
    /// In the order in which they would start.
    pub waiting: Vec<Row>,
    pub started: Vec<Row>,
    /// The rows beyond the limit.
    pub unlisted: usize,
    /// By partition and state. Each task of an array counts.
    pub counts: BTreeMap<(String, &'static str), u64>,
    /// By partition: since when its longest-waiting job could have run.
    pub oldest: BTreeMap<String, i64>,
    pub gpu_jobs: Vec<GpuJob>,
    pub users: HashSet<&'static str>,
}

/// A job that holds GPUs whose use is measured.
pub struct GpuJob {
    pub id: u32,
    pub address: String,
    pub user: &'static str,
    pub partition: String,
    pub gpus: f64,
    pub usage: pb::GpuUsage,
    pub idle_seconds: u64,
}

impl Queue {
    pub async fn read(control: &mut Control, cluster: &pb::Cluster) -> Result<Self, Status> {
        let mut queue = Self::default();
        for partition in &cluster.partitions {
            queue.counts.extend(ACTIVE.map(|state| ((partition.name.clone(), words::state(state)), 0)));
        }
        let filter = pb::JobFilter { states: ACTIVE.map(Into::into).into(), ..Default::default() };
        let pages = control.list_jobs(pb::ListJobsRequest { filter: Some(filter), ..Default::default() }).await?;
        super::for_each(pages.into_inner(), |job, spec| {
            queue.add(&job, Row::new(&job, spec));
            true
        })
        .await?;
        queue.keep_the_first();
        Ok(queue)
    }

    fn keep_the_first(&mut self) {
        self.waiting.sort_by_key(|row| (row.nodes.is_empty(), std::cmp::Reverse(row.priority), row.id));
        self.unlisted += self.waiting.len().saturating_sub(MAX_ROWS);
        self.waiting.truncate(MAX_ROWS);
    }

    fn add(&mut self, job: &pb::JobInfo, row: Row) {
        let is_waiting = row.state == JobState::Pending;
        // A job that names several partitions counts in its first, so that the labels stay few.
        let first = row.partition.split(',').next().unwrap_or_default();
        *self.counts.entry((first.into(), words::state(row.state))).or_default() += u64::from(row.count());
        self.users.insert(row.user);
        if is_waiting && job.eligible_time > 0 {
            let oldest = self.oldest.entry(first.into()).or_insert(i64::MAX);
            *oldest = job.eligible_time.min(*oldest);
        }
        if let Some(run) = job.run.as_ref().filter(|_| !is_waiting)
            && let Some(usage) = &run.gpu_usage
        {
            self.gpu_jobs.push(GpuJob {
                id: row.id,
                address: row.address.clone(),
                user: row.user,
                partition: first.into(),
                gpus: run.gpus,
                usage: **usage,
                idle_seconds: run.gpus_idle_for,
            });
        }
        if is_waiting {
            self.waiting.push(row);
            if self.waiting.len() > 2 * MAX_ROWS {
                self.keep_the_first();
            }
        } else if self.started.len() < MAX_ROWS {
            self.started.push(row);
        } else {
            self.unlisted += 1;
        }
    }
}
