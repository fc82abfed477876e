//! Going on from a backup, which knows nothing of what happened after it was taken.
//!
//! Nothing starts until every node has said what it runs, or has had its time to. Runs that the backup does not have
//! are then adopted from what their nodes were ordered to do.

use std::collections::BTreeMap;
use std::sync::Arc;

use muster_model::{Indices, JobId, Memory, RunKey, Timestamp};

use super::RunReport;
use crate::Core;
use crate::domain::*;
use crate::state::{Counters, Event, JobChange};

/// Ids are skipped as if this many jobs had come each second since, within these bounds.
const IDS_PER_SECOND: u64 = 2000;
const SKIPPED_IDS: (u64, u64) = (100_000, 10_000_000);
const SKIPPED_STEPS: u32 = 1_000_000;

/// One node's knowledge of a run.
#[derive(Debug, Clone, PartialEq)]
pub struct Foundling {
    pub run: RunKey,
    pub owner: Owner,
    pub ask: Ask,
    pub labels: Labels,
    /// Its array and its index there.
    pub task: Option<(JobId, u32)>,
    pub has_script: bool,
    pub started: Timestamp,
    pub tasks: u32,
    pub cores: Indices,
    pub gpus: Indices,
    pub memory: Memory,
}

#[derive(Debug, Default)]
pub struct RollCall {
    pub until: Timestamp,
    found: BTreeMap<RunKey, BTreeMap<NodeId, Foundling>>,
    /// The latest report of each run that is not on record.
    reports: BTreeMap<(RunKey, NodeId), RunReport>,
}

impl RollCall {
    pub(super) fn hold(&mut self, node: NodeId, report: &RunReport) {
        self.reports.insert((report.run, node), report.clone());
    }
}

impl Core {
    pub fn catch_up_from_backup(&mut self, taken: Timestamp) {
        let skipped = ((self.now - taken).secs() * IDS_PER_SECOND).clamp(SKIPPED_IDS.0, SKIPPED_IDS.1) as u32;
        self.skip_ids_to(JobId(
            self.state.counters.last_job.max(self.state.config.jobs.first_id).saturating_add(skipped),
        ));
        // A run that a node does not report may have come and gone, so it must not be taken for one that never arrived.
        for id in self.state.nodes().iter().map(|node| node.id).collect::<Vec<_>>() {
            self.edit_node(id, |record| record.incarnation.clear());
        }
        let active = self.state.index.active.iter().filter_map(|&id| self.state.job(id));
        let active: Vec<_> =
            active.map(|job| (job.run_key(), job.life().run().map_or(0, |run| run.next_step))).collect();
        for (run, next_step) in active {
            self.change(run.job, JobChange::CaughtUp(run.attempt, next_step.saturating_add(SKIPPED_STEPS)));
        }
        self.watch.roll_call =
            Some(RollCall { until: self.now + self.state.config.node_timeout, ..RollCall::default() });
    }

    pub(super) fn skip_ids_to(&mut self, last: JobId) {
        self.emit(Event::Counted(Counters {
            last_job: last.0.max(self.state.counters.last_job),
            ..self.state.counters
        }));
    }

    /// Before the node's hello. It counts only after a restore.
    pub fn offer_for_adoption(&mut self, node: NodeId, foundling: Foundling) {
        if let Some(call) = &mut self.watch.roll_call {
            call.found.entry(foundling.run).or_default().insert(node, foundling);
        }
    }

    pub(super) fn end_roll_call_if_complete(&mut self) {
        let is_awaited =
            |node: &Node| node.offer.listed && !node.link.connected && !node.is_off() && node.record.down.is_none();
        let Some(call) =
            self.watch.roll_call.take_if(|call| call.until <= self.now || !self.state.nodes().iter().any(is_awaited))
        else {
            return;
        };
        let mut allocated = Vec::new();
        // Later ids first: an array's other tasks must leave its record before its last task takes that.
        for (run, nodes) in call.found.iter().rev() {
            allocated.extend(self.allocate_foundling(*run, nodes));
        }
        for (id, started) in allocated {
            let is_whole = self
                .state
                .job(id)
                .is_some_and(|job| self.state.parts_of(job).all(|part| matches!(part.life(), Life::Preparing(_))));
            if is_whole {
                self.begin_at(id, started);
            }
        }
        // What could not be adopted is a stray like any other.
        call.reports.iter().for_each(|((_, node), report)| self.on_report(*node, report));
        self.plan.stale = true;
    }

    fn allocate_foundling(&mut self, run: RunKey, nodes: &BTreeMap<NodeId, Foundling>) -> Option<(JobId, Timestamp)> {
        let first = nodes.values().next().filter(|first| first.ask.min_nodes == Some(nodes.len() as u32))?;
        let waiting = first
            .task
            .and_then(|(array, index)| Some((self.task(array, index).filter(|job| job.is_pending())?.id, index)));
        if let Some((from, index)) = waiting.filter(|&(from, _)| {
            self.state.job(run.job).is_none() && self.state.job(from).is_some_and(|job| job.multiplicity() > 1)
        }) {
            self.emit(Event::Split { from, indices: [index].into_iter().collect(), id: run.job });
        }
        if self.state.job(run.job).is_none() {
            // Its script is on its node alone, so it cannot be requeued.
            let kind = if first.has_script { JobKind::Batch } else { JobKind::Attached };
            let shape = Arc::new(Shape::new(first.owner.clone(), kind, first.ask.clone()).ok()?);
            let status = Status { submitted: first.started, place: run.job.0.into(), ..Status::default() };
            self.emit(Event::Submitted(Box::new(Job {
                id: run.job,
                shape,
                labels: Arc::new(first.labels.clone()),
                status,
            })));
            self.await_client(run.job);
        }
        // The last task of an array has the array's id. Any others that are left have ended, and will run again.
        if let (Some(Member::Waiting { indices, .. }), Some((_, index))) =
            (self.state.job(run.job).map(|job| &job.status.member), first.task)
        {
            let others: Indices = indices.iter().filter(|&other| other != index).collect();
            if !others.is_empty() {
                self.split(run.job, others);
            }
            self.split(run.job, [index].into_iter().collect());
        }
        self.state.job(run.job).filter(|job| {
            job.is_pending() && job.status.attempt <= run.attempt && job.shape.owner.uid == first.owner.uid
        })?;

        let share = |(&node, found): (&NodeId, &Foundling)| {
            let gres = (!found.gpus.is_empty())
                .then(|| Gres { name: GPU.into(), kind: None, count: found.gpus.len().into() })
                .into_iter()
                .collect();
            Share {
                node,
                tasks: found.tasks,
                cores: found.cores.clone(),
                memory: found.memory,
                gpus: found.gpus.clone(),
                gres,
                stage: Stage::Prepared,
            }
        };
        let (partition, limit) = (first.ask.partition.clone()?, first.ask.time_limit?);
        let adopted =
            Run { partition, shares: nodes.iter().map(share).collect(), limit, allocated: self.now, ..Run::default() };
        self.change(run.job, JobChange::Life(Transition::Allocate(Box::new(adopted))));
        self.change(run.job, JobChange::CaughtUp(run.attempt, SKIPPED_STEPS));
        Some((run.job, first.started))
    }
}
