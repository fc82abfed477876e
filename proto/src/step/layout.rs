//! Which node each rank of a step is on, in a form whose size does not grow with the step, since every node is sent it.

use muster_model::limits::MAX_TASKS;

use crate::pb::RankRun;

/// Block, cyclic and plane layouts of equal nodes each take a few runs.
pub fn compress(node_of_rank: &[u32]) -> Vec<RankRun> {
    let mut rounds: Vec<RankRun> = Vec::new();
    for ranks in node_of_rank.chunk_by(|a, b| a == b) {
        let node = ranks[0];
        let each = ranks.len() as u32;
        match rounds.last_mut() {
            Some(run) if run.each == each && run.first_node.checked_add(run.nodes) == Some(node) => run.nodes += 1,
            _ => rounds.push(RankRun { first_node: node, nodes: 1, each, rounds: 1 }),
        }
    }
    rounds.chunk_by(|a, b| a == b).map(|same| RankRun { rounds: same.len() as u32, ..same[0] }).collect()
}

/// The number of ranks. `None` if a run is empty or there are too many, and then the layout must not be expanded.
pub fn size(layout: &[RankRun]) -> Option<u32> {
    layout.iter().try_fold(0u32, |sum, run| {
        run.first_node.checked_add(run.nodes)?;
        let ranks = run.nodes.checked_mul(run.each)?.checked_mul(run.rounds).filter(|&ranks| ranks > 0)?;
        sum.checked_add(ranks).filter(|&sum| sum <= MAX_TASKS)
    })
}

/// Each rank's node in turn.
pub fn expand(layout: &[RankRun]) -> impl Iterator<Item = u32> {
    let round = |run: RankRun| {
        (run.first_node..).take(run.nodes as usize).flat_map(move |node| std::iter::repeat_n(node, run.each as usize))
    };
    layout.iter().flat_map(|&run| std::iter::repeat_n(run, run.rounds as usize)).flat_map(round)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_layouts_of_a_large_step_take_a_few_runs() {
        let ranks = 0..2048 * 96 - 5;
        let layouts: [fn(u32) -> u32; 3] = [|rank| rank / 96, |rank| rank % 2048, |rank| rank / 4 % 2048];
        for place in layouts {
            let nodes: Vec<u32> = ranks.clone().map(place).collect();
            let layout = compress(&nodes);
            assert!(layout.len() <= 3, "{layout:?}");
            assert_eq!(size(&layout), Some(ranks.end));
            assert!(expand(&layout).eq(nodes));
        }
    }

    #[test]
    fn every_small_layout_reads_back() {
        for digits in 0..3u32.pow(8) {
            let nodes: Vec<u32> = (0..8).map(|place| digits / 3u32.pow(place) % 3).collect();
            assert!(expand(&compress(&nodes)).eq(nodes));
        }
    }

    #[test]
    fn a_layout_that_would_take_long_to_expand_has_no_size() {
        let run = RankRun { first_node: 0, nodes: 1, each: 1, rounds: 1 };
        for wrong in [
            RankRun { nodes: 0, rounds: u32::MAX, ..run },
            RankRun { rounds: MAX_TASKS, ..run },
            RankRun { nodes: 1 << 16, each: 1 << 16, ..run },
            RankRun { first_node: u32::MAX, ..run },
        ] {
            assert_eq!(size(&[run, wrong]), None);
        }
    }
}
