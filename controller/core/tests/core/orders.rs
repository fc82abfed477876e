//! Which nodes are told of a job's start and end, and in what order.

use muster_core::domain::*;
use muster_core::verbs::{JobState, RunPhase, Submission};
use muster_core::{Effect, Order};
use muster_model::{RunKey, StepId};

use crate::bench::*;

/// The nodes that get such an order, of those that are waiting to leave.
fn recipients(bench: &mut Bench, is_meant: fn(&Order) -> bool) -> Vec<u32> {
    let recipient = |effect| match effect {
        Effect::Order(node, order) if is_meant(&order) => Some(node.0),
        _ => None,
    };
    bench.core.take_effects().into_iter().filter_map(recipient).collect()
}

fn prepare_on_three_nodes(bench: &mut Bench) -> RunKey {
    let parts = vec![asking(nodes(3, 10))];
    let submission = Submission { key: 0, kind: JobKind::Batch, parts, session: 0, history: Default::default() };
    let job = bench.core.submit(&user(1), &submission).unwrap().job;
    bench.core.schedule();
    let run = bench.job(job).run_key();
    for node in 0..3 {
        bench.report(NodeId(node), run, RunPhase::Prepared, Vec::new());
    }
    run
}

#[test]
fn the_node_with_the_script_is_started_last() {
    let mut bench = Bench::new(FOUR_NODES);
    prepare_on_three_nodes(&mut bench);
    assert_eq!(recipients(&mut bench, |order| matches!(order, Order::Start(_))), [2, 1, 0]);
}

#[test]
fn a_node_that_says_a_run_is_gone_is_not_told_to_end_it() {
    let mut bench = Bench::new(FOUR_NODES);
    let run = prepare_on_three_nodes(&mut bench);
    bench.report(NodeId(0), run, RunPhase::Gone, vec![(StepId::BATCH, StepResult::default())]);
    assert_eq!(recipients(&mut bench, |order| matches!(order, Order::Terminate { .. })), [1, 2]);
}

#[test]
fn parts_that_start_on_one_node_get_different_cores() {
    let mut bench = Bench::new(FOUR_NODES);
    let part = || asking(Ask { cpus_per_task: Some(2), ..Ask::default() });
    let leader = bench.submit_parts(1, vec![part(), part()]).unwrap().job;
    assert_eq!(bench.state(leader), JobState::Running);
    let held: Vec<(NodeId, String)> = (bench.job(leader).parts())
        .map(|id| &bench.job(id).life().run().unwrap().allocations[0])
        .map(|allocation| (allocation.node, allocation.cores.to_string()))
        .collect();
    assert_eq!(held, [(NodeId(0), "0-1".into()), (NodeId(0), "2-3".into())]);
}
