//! A gang that is requeued because of a node gets a ticket, with which it keeps its other nodes.

use muster_model::Timestamp;

use crate::State;
use crate::domain::*;

/// A job that is requeued quickly more often than this waits its turn like any other.
const MAX_QUICK_REQUEUES: u32 = 3;

/// For the first part of a job whose attempt has just ended, with the requeues that it will then have had.
pub(super) fn ticket_to_keep_nodes(state: &State, now: Timestamp, job: &Job, quick_requeues: u32) -> Option<Ticket> {
    let (run, outcome) = job.as_failed_gang()?;
    let config = &state.partition(&run.partition)?.config;
    let since = outcome.at.min(now);
    if !config.keep_nodes || since + config.hold_timeout <= now || quick_requeues > MAX_QUICK_REQUEUES {
        return None;
    }
    let lost: Vec<NodeId> = state.parts_of(job).flat_map(Job::lost_nodes).collect();
    let allocations = state.parts_of(job).filter_map(|part| part.life().run()).flat_map(|run| &run.allocations);
    let is_good =
        |allocation: &&Allocation| state.node(allocation.node).in_service() && !lost.contains(&allocation.node);
    let mut kept: Vec<Allocation> = allocations.filter(is_good).cloned().collect();
    kept.sort_by_key(|allocation| allocation.node);
    let mut nodes: Vec<NodeId> = kept.iter().map(|allocation| allocation.node).collect();
    nodes.dedup();
    Some(Ticket {
        number: state.counters.last_ticket + 1,
        partition: run.partition.clone(),
        incremental: true,
        nodes,
        since,
        resting_until: None,
        kept: Some(kept),
    })
}
