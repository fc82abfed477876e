//! `PMI_process_mapping`: which ranks share a node, as runs of (first node, nodes, ranks on each).

/// What clients make room for.
const MAX_BYTES: usize = 1023;
/// More than these never fit.
const MAX_RUNS: usize = MAX_BYTES / 8;

#[derive(Clone, Copy)]
struct Run {
    first: u32,
    nodes: u32,
    each: usize,
}

/// `None` if it is too long, and MPICH then compares host names.
pub fn process_mapping(node_of_rank: &[u32]) -> Option<String> {
    let mut runs: Vec<Run> = Vec::new();
    for ranks in node_of_rank.chunk_by(|a, b| a == b) {
        match runs.last_mut() {
            Some(run) if run.each == ranks.len() && run.first.checked_add(run.nodes) == Some(ranks[0]) => {
                run.nodes += 1
            }
            _ => runs.push(Run { first: ranks[0], nodes: 1, each: ranks.len() }),
        }
    }
    let text = |runs: &[Run]| {
        let items: String = runs.iter().map(|run| format!(",({},{},{})", run.first, run.nodes, run.each)).collect();
        Some(format!("(vector{items})")).filter(|text| text.len() <= MAX_BYTES)
    };
    // Clients repeat the runs until every rank has a node, so a cyclic layout needs only its first round.
    let repeats = |count: &usize| {
        let period: usize = runs[..*count].iter().map(|run| run.nodes as usize * run.each).sum();
        node_of_rank.iter().zip(&node_of_rank[period..]).all(|(a, b)| a == b)
    };
    text(&runs).or_else(|| text(&runs[..(1..=MAX_RUNS.min(runs.len())).find(repeats)?]))
}
