//! Capacity blocks: their phases, and what their end means for the jobs in them.

use muster_model::{JobId, Span, TimeLimit, Timestamp};

use crate::domain::*;
use crate::outbox::Outbox;
use crate::state::{JobChange, StateWriter};
use crate::{Core, Notice, Order, State};

impl Core {
    pub(super) fn follow_block(&mut self, id: GroupId) {
        let group = self.state.group(id);
        let Some(block) = group.block else { return };
        let before = group.record.block_phase;
        let phases =
            [(block.start, BlockPhase::Open), (block.warn, BlockPhase::Closing), (block.reclaim, BlockPhase::Closed)];
        let phase = phases
            .into_iter()
            .filter(|&(from, _)| self.volatile.is_due(self.now, from))
            .map(|(_, phase)| phase)
            .max()
            .unwrap_or_default();
        self.state.edit_group(id, |record| record.block_phase = phase);
        match phase {
            _ if phase == before => {}
            BlockPhase::Ahead => {}
            BlockPhase::Open => self.outbox.announce(Notice::BlockOpened(id)),
            BlockPhase::Closing => self.outbox.announce(Notice::BlockClosing(id)),
            BlockPhase::Closed => self.outbox.announce(Notice::BlockClosed(id)),
        }
        if phase >= BlockPhase::Closing {
            let group = self.state.group(id);
            let cause: Name = format!("the capacity block of group {} is ending", group.record.name).into();
            for job in group.nodes.iter().flat_map(|&node| self.state.jobs_on(node)).collect::<Vec<_>>() {
                self.evict(job, Eviction { at: block.reclaim, requeue: true, cause: cause.clone(), by_block: true });
            }
        }
    }
}

/// After a reload: a job whose block has been extended is reprieved, and gets back the time that it gave up.
pub(super) fn follow_moved_blocks(state: &mut StateWriter, outbox: &mut Outbox, now: Timestamp) {
    for id in state.index.active.clone() {
        let Some(job) = state.job(id) else { continue };
        let Some(run) = job.life().alive() else { continue };
        let longer = longer_limit(state, now, job, run);
        if let Some(eviction) = run.eviction.clone().filter(|eviction| eviction.by_block) {
            let closing = blocks_of(state, job).filter(|block| block.warn <= now);
            let reclaim = closing.map(|block| block.reclaim).min();
            state.change(id, JobChange::Eviction(reclaim.map(|at| Eviction { at, ..eviction })));
        }
        if let Some(limit) = longer {
            state.change(id, JobChange::Limit(limit));
            outbox.order_all(state, id, Order::Adjust);
        }
    }
}

/// For a job with `--time-min` whose clock has not started.
pub(super) fn shorten_to_block(state: &mut StateWriter, now: Timestamp, leader: JobId) {
    for id in state.part_ids(leader) {
        let Some(job) = state.job(id) else { continue };
        let Some(run) = job.life().alive().filter(|run| run.limit_without_block.is_some()) else { continue };
        let fitting = fitting_limit(state, now, job, run);
        if fitting < run.limit {
            state.change(id, JobChange::Limit(fitting));
        }
    }
}

/// The limit of a job that was shortened to its block, if there is room for more now.
fn longer_limit(state: &State, now: Timestamp, job: &Job, run: &Run) -> Option<TimeLimit> {
    // `scontrol update` may have lowered what it asks for.
    let most = run.limit_without_block?.min(job.shape.time_limit());
    Some(fitting_limit(state, now, job, run).min(most)).filter(|&limit| limit > run.limit)
}

/// The whole minutes from the job's start to the reclaim, but no less than its `--time-min`.
fn fitting_limit(state: &State, now: Timestamp, job: &Job, run: &Run) -> TimeLimit {
    let Some(reclaim) = blocks_of(state, job).map(|block| block.reclaim).min() else { return TimeLimit::Unlimited };
    let room = reclaim - (run.started.unwrap_or(now) + run.suspended_for);
    TimeLimit::Finite(Span::from_mins(room.secs() / 60)).max(job.shape.least_time())
}

/// Those of all parts of a heterogeneous job, which end together.
fn blocks_of<'a>(state: &'a State, job: &Job) -> impl Iterator<Item = muster_conf::BlockTimes> + use<'a> {
    let nodes = state.parts_of(job).filter_map(|part| part.life().alive()).flat_map(|run| run.nodes());
    nodes.filter_map(|node| state.group_of(state.node(node)).block)
}
