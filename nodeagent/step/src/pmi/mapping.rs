//! `PMI_process_mapping`: which ranks share a node, as runs of (first node, nodes, ranks on each).

use muster_proto::pb::RankRun;
use muster_proto::step::layout::expand;

/// What clients make room for.
const MAX_BYTES: usize = 1023;
/// More than these never fit.
const MAX_RUNS: usize = MAX_BYTES / 8;

/// `None` if it is too long, and MPICH then compares host names.
pub fn process_mapping(layout: &[RankRun]) -> Option<String> {
    let rounds = layout.iter().flat_map(|&run| std::iter::repeat_n(RankRun { rounds: 1, ..run }, run.rounds as usize));
    let runs: Vec<RankRun> = rounds.take(MAX_RUNS + 1).collect();
    let text = |runs: &[RankRun]| {
        let items: String =
            runs.iter().map(|run| format!(",({},{},{})", run.first_node, run.nodes, run.each)).collect();
        Some(format!("(vector{items})")).filter(|text| text.len() <= MAX_BYTES)
    };
    // Clients repeat the runs until every rank has a node, so a cyclic layout needs only its first round.
    let repeats = |count: &usize| {
        let period: usize = runs[..*count].iter().map(|run| run.nodes as usize * run.each as usize).sum();
        expand(layout).zip(expand(layout).skip(period)).all(|(a, b)| a == b)
    };
    text(&runs).or_else(|| text(&runs[..(1..=MAX_RUNS.min(runs.len())).find(repeats)?]))
}
