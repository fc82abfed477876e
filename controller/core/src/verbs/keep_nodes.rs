//! A gang that is requeued because of a node gets a ticket, with which it keeps its other nodes.

use std::collections::BTreeSet;

use muster_model::Timestamp;

use crate::State;
use crate::domain::*;
use crate::domain::{Kept, Run};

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
    let lost: BTreeSet<NodeId> = state.parts_of(job).flat_map(Job::lost_nodes).collect();
    let runs = || state.parts_of(job).filter_map(|part| part.life().run());
    let is_good = |node: NodeId| state.node(node).in_service() && !lost.contains(&node);
    let all = runs().flat_map(|run| &run.allocations);
    let mut allocations: Vec<Allocation> = all.filter(|allocation| is_good(allocation.node)).cloned().collect();
    allocations.sort_by_key(|allocation| allocation.node);
    // A job with `--no-kill` may have gone on without some nodes, and needs them all again.
    let nodes: BTreeSet<NodeId> = runs().flat_map(Run::all_nodes).chain(lost.iter().copied()).collect();
    let dropped = state.parts_of(job).flat_map(Job::present_failures).filter_map(|failure| failure.dropped);
    let cpus = runs().map(Run::cpus).chain(dropped.map(|dropped| dropped.cpus)).sum();
    Some(Ticket {
        number: state.counters.last_ticket + 1,
        partition: run.partition.clone(),
        incremental: true,
        nodes: nodes.iter().copied().filter(|&node| is_good(node)).collect(),
        since,
        resting_until: None,
        kept: Some(Kept { allocations, nodes: nodes.len() as u32, cpus }),
    })
}
