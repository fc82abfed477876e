//! Placement by the network.

use std::collections::BTreeMap;

use muster_conf::Acquire;
use muster_core::domain::*;
use muster_core::verbs::*;
use muster_model::{JobId, Span};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use crate::bench::*;

const NODES: &str = r#"
    groups.g = { nodes = "n[1-16]", cpus = 4, memory = "8G" }
    partitions.batch = { groups = ["g"], default = true, hold_timeout = "36500d" }
    jobs.keep_ended = "100d"
"#;
const URGENT: &str = r#"
    partitions.urgent = { groups = ["g"], tier = 2, hold_timeout = "36500d" }
    scheduling.grace_time = "1m"
"#;
const TREE: &str = r#"topology.nodes = { "a.w" = "n[1-4]", "a.x" = "n[5-8]", "b.y" = "n[9-12]", "b.z" = "n[13-16]" }"#;
const ISLANDS: &str = r#"
    topology.islands = true
    topology.nodes = { "a.w" = "n[1-4]", "a.x" = "n[5-8]", "b.y" = "n[9-12]", "b.z" = "n[13-16]" }
"#;
const BLOCKS: &str = r#"
    topology.kind = "block"
    topology.block_sizes = [4, 8]
    topology.nodes = { w = "n[1-4]", x = "n[5-8]", y = "n[9-12]", z = "n[13-16]" }
"#;

fn cluster(topology: &str, busy: &str) -> Bench {
    let mut bench = Bench::new(&format!("{NODES}{topology}"));
    for node in muster_model::hostlist::expand(busy).unwrap() {
        bench.occupy(&node, 60);
    }
    bench
}

fn placed(topology: &str, busy: &str, ask: Ask) -> String {
    let mut bench = cluster(topology, busy);
    let job = bench.submit(ask);
    bench.hosts(job)
}

fn in_segments(count: u32, size: u32) -> Ask {
    Ask { segment: Some(size), ..nodes(count, 10) }
}

#[test]
fn a_gang_gets_the_lowest_switch_that_holds_it_and_the_tightest_of_those() {
    assert_eq!(placed("", "n[1,9-10]", nodes(4, 10)), "n[2-5]");
    assert_eq!(placed(TREE, "n[1,9-10]", nodes(4, 10)), "n[5-8]");
    assert_eq!(placed(TREE, "n[1,9-10]", nodes(3, 10)), "n[2-4]");
    assert_eq!(placed(TREE, "n[1,9-10]", nodes(2, 10)), "n[11-12]");
    assert_eq!(placed(TREE, "n[1,9-10]", nodes(6, 10)), "n[11-16]");
    assert_eq!(placed(TREE, "n[1,9-10]", nodes(10, 10)), "n[5-8,11-16]");
}

#[test]
fn a_job_that_counts_only_its_tasks_or_names_a_node_is_kept_together_too() {
    assert_eq!(placed(TREE, "n[1-2]", Ask { tasks: Some(12), ..Ask::default() }), "n[5-7]");
    assert_eq!(placed(TREE, "n1", Ask { nodelist: Some("n10".into()), ..nodes(3, 10) }), "n[9-11]");
}

#[test]
fn the_parts_of_a_heterogeneous_job_are_near_each_other() {
    let mut bench = cluster(TREE, "n[1,5]");
    let first = bench.submit_parts(1, vec![asking(nodes(4, 10)), asking(nodes(3, 10))]).unwrap().job;
    assert_eq!([first, JobId(first.0 + 1)].map(|part| bench.hosts(part)), ["n[9-12]", "n[13-15]"]);
}

#[test]
fn being_close_launches_no_node() {
    let cloud = r#"groups.c = { max = 4, cpus = 4, memory = "8G", topology = "c", provider = { kind = "local" } }"#;
    let mut bench = Bench::new(&format!("{cloud}\n{}{TREE}", NODES.replace("[\"g\"]", "[\"g\", \"c\"]")));
    bench.occupy("n[1-3,5-7,9-11,13-15]", 60);
    let job = bench.submit(nodes(4, 10));
    assert_eq!((bench.hosts(job), bench.instances.len()), ("n[4,8,12,16]".into(), 0));
}

#[test]
fn switches_is_waited_for_until_its_time_and_the_promise_says_so() {
    let mut bench = cluster(TREE, "n[1,5,9,13]");
    let job = bench.submit(Ask { switches: Some(1), ..nodes(4, 10) });
    assert!(bench.why(job).contains("it waits for one leaf switch"));
    assert_eq!(bench.core.promise(job).unwrap().start, START + Span::from_mins(5));
    bench.wait(Span::from_mins(5));
    assert_eq!(bench.hosts(job), "n[2-4,6]");
}

#[test]
fn a_job_takes_no_more_blocks_than_it_needs() {
    let mut bench = cluster(BLOCKS, "n[1,5,9,13]");
    let job = bench.submit(nodes(4, 10));
    assert!(bench.why(job).contains("a job takes no more blocks than it needs"));
    assert_eq!(bench.core.promise(job).unwrap().start.secs(), (START + Span::from_mins(60)).secs());
    // The free blocks are in different aggregates.
    assert_eq!(placed(BLOCKS, "n[1,13]", nodes(8, 10)), "");
}

#[test]
fn segments_may_be_packed_spread_or_consolidated() {
    assert_eq!(placed(BLOCKS, "n16", in_segments(4, 2)), "n[1-4]");
    assert_eq!(placed(BLOCKS, "n16", Ask { spread_segments: Some(true), ..in_segments(4, 2) }), "n[9-10,13-14]");
    let busy = "n[1,5,9,13]";
    assert_eq!(placed(BLOCKS, busy, in_segments(4, 2)), "n[2-3,6-7]");
    assert_eq!(placed(BLOCKS, busy, Ask { consolidate_segments: Some(true), ..in_segments(4, 2) }), "");
}

#[test]
fn what_the_topology_could_never_hold_is_refused() {
    for (topology, ask) in [(ISLANDS, nodes(9, 10)), (BLOCKS, in_segments(5, 5)), (TREE, in_segments(3, 2))] {
        let refusal = cluster(topology, "n1").try_submit(1, asking(ask)).unwrap_err().to_string();
        assert!(refusal.starts_with(BAD_TOPOLOGY), "{refusal}");
    }
}

#[test]
fn being_close_does_not_keep_a_later_part_from_its_nodes() {
    let mut bench = cluster(TREE, "n[1-3,5-7,9-11,13-14]");
    let last = Ask { exclude: Some("n[1-12]".into()), ..nodes(2, 10) };
    let first = bench.submit_parts(1, vec![asking(nodes(2, 10)), asking(last)]).unwrap().job;
    assert_eq!([first, JobId(first.0 + 1)].map(|part| bench.hosts(part)), ["n[4,8]", "n[15-16]"]);
}

#[test]
fn a_range_of_nodes_gets_the_most_that_the_blocks_allow() {
    let mut bench =
        Bench::new(&format!("{NODES}partitions.batch2 = {{ groups = ['g'], spares = 'n[4,8,12,16]' }}\n{BLOCKS}"));
    let refusal = bench.try_submit(1, asking(nodes(4, 10))).unwrap_err().to_string();
    assert!(refusal.contains("would need a spare"), "{refusal}");
    let job = bench.submit(Ask { max_nodes: Some(8), ..nodes(4, 10) });
    assert_eq!(bench.hosts(job), "n[1-3,5-7]");
}

#[test]
fn a_providers_word_never_refuses_the_set_that_was_launched() {
    let site = r#"
        groups.c = { max = 8, cpus = 4, memory = "8G", provider = { kind = "local" } }
        partitions.p = { groups = ["c"], default = true }
    "#;
    for ask in [in_segments(2, 2), Ask { switches: Some(1), ..nodes(2, 10) }] {
        let mut bench = Bench { has_racks: true, ..Bench::new(site) };
        let job = bench.submit(ask);
        bench.wait(Span::from_secs(1));
        assert_eq!((bench.state(job), bench.instances.len()), (JobState::Running, 2));
        assert_eq!(bench.core.state().leaf_switches().len(), 2);
    }
}

#[test]
fn a_replacement_comes_from_the_gangs_own_leaf() {
    let mut bench = cluster(TREE, "n[1-2]");
    let gang = bench.submit(nodes(3, 10));
    bench.order_nodes("n6", NodeAction::Down);
    assert_eq!(bench.hosts(gang), "n[5,7-8]");
}

#[test]
fn a_gang_that_has_lost_a_node_of_its_block_moves_to_a_whole_one() {
    let mut bench = cluster(BLOCKS, "n[5,9]");
    let gang = bench.submit(nodes(4, 10));
    bench.order_nodes("n2", NodeAction::Down);
    assert_eq!(bench.hosts(gang), "n[13-16]");
}

#[test]
fn a_reload_that_declares_a_topology_places_the_next_job_by_it() {
    let mut bench = cluster("", "n1");
    bench.reload(&format!("{NODES}{TREE}"));
    let job = bench.submit(nodes(4, 10));
    assert_eq!(bench.hosts(job), "n[5-8]");
}

#[test]
fn ranks_follow_the_switches() {
    let bench = cluster(r#"topology.nodes = { odd = "n[1,3,5]", even = "n[2,4]" }"#, "n16");
    let ids = [0, 1, 2, 3, 4].map(NodeId);
    let ranked = bench.core.state().in_rank_order(&ids, |&id| id);
    assert_eq!(ranked.iter().map(|id| id.0 + 1).collect::<Vec<_>>(), [1, 3, 5, 2, 4]);
}

/// How many nodes the job has on each leaf.
fn leaves_of(bench: &Bench, job: JobId) -> BTreeMap<u32, u32> {
    let mut leaves = BTreeMap::new();
    for node in bench.job(job).life().run().into_iter().flat_map(Run::all_nodes) {
        *leaves.entry(node.0 / 4).or_default() += 1;
    }
    leaves
}

#[derive(Debug, Clone)]
enum Move {
    Submit(u32, Option<u32>, bool, u64),
    Exit(Index),
    Fail(u32, u64),
}

fn moves() -> impl Strategy<Value = Vec<Move>> {
    let submit = (1..=8u32, select(&[None, None, Some(1), Some(2)][..]), any::<bool>(), 1..90u64);
    let one = prop_oneof![
        3 => submit.prop_map(|(count, segment, gathers, limit)| Move::Submit(count, segment, gathers, limit)),
        1 => any::<Index>().prop_map(Move::Exit),
        2 => (1..=16u32, 0..600u64).prop_map(|(node, seconds)| Move::Fail(node, seconds)),
    ];
    proptest::collection::vec(one, 1..30)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 96, rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_gang_spans_no_more_than_it_must(busy in proptest::collection::btree_set(0..16u32, 1..12), count in 2..=5u32) {
        let names: Vec<String> = busy.iter().map(|id| format!("n{}", id + 1)).collect();
        let mut bench = cluster(TREE, &names.join(","));
        let job = bench.submit(nodes(count, 10));
        let free = [0, 1, 2, 3].map(|leaf| 4 - busy.iter().filter(|&id| id / 4 == leaf).count() as u32);
        let leaves: Vec<u32> = leaves_of(&bench, job).into_keys().collect();
        if let Some(tightest) = free.into_iter().filter(|&free| free >= count).min() {
            prop_assert!(matches!(leaves[..], [leaf] if free[leaf as usize] == tightest));
        } else if free.chunks(2).any(|spine| spine[0] + spine[1] >= count) {
            prop_assert!(leaves == [0, 1] || leaves == [2, 3]);
        } else {
            let holds = |set: &u32| (0..4).filter(|leaf| set >> leaf & 1 == 1).map(|leaf| free[leaf]).sum::<u32>() >= count;
            prop_assert_eq!(Some(leaves.len() as u32), (0..16).filter(holds).map(u32::count_ones).min());
        }
    }

    /// No hold times out here, so a deadlock would last.
    #[test]
    fn gathering_and_replacing_keep_the_rules_and_never_deadlock(topology in select(&["", TREE, ISLANDS, BLOCKS][..]), preempt in select(&["off", "partition"][..]), moves in moves()) {
        let mut bench = Bench::new(&format!("{NODES}{URGENT}scheduling.preempt = \"{preempt}\"\n{topology}"));
        for step in moves {
            match step {
                Move::Submit(count, segment, gathers, limit) => {
                    let segment = segment.filter(|size| count % size == 0);
                    let partition = (limit % 4 == 0).then(|| "urgent".into());
                    bench.submit(Ask { partition, segment, acquire: gathers.then_some(Acquire::Incremental), ..nodes(count, limit) });
                }
                Move::Exit(index) => {
                    let running: Vec<JobId> = bench.core.state().index.active.iter().copied().collect();
                    if !running.is_empty() {
                        bench.exit(*index.get(&running), 0);
                    }
                }
                Move::Fail(node, seconds) => {
                    bench.order_nodes(&format!("n{node}"), NodeAction::Down);
                    bench.wait(Span::from_secs(seconds));
                }
            }
        }
        bench.order_nodes("ALL", NodeAction::Resume);
        bench.wait(Span::from_days(3));
        for job in bench.core.state().jobs() {
            prop_assert!(job.life().ended().is_some(), "job {} waits: {:?}", job, bench.core.blocker(job));
            let leaves = leaves_of(&bench, job.id);
            let keeps_to_it = match job.shape.ask.segment {
                _ if topology.is_empty() => true,
                Some(size) => leaves.values().all(|count| count % size == 0),
                None => topology != BLOCKS || leaves.len() as u32 == job.shape.needs.min_nodes.div_ceil(4),
            };
            let spans_islands = leaves.keys().any(|&leaf| leaf < 2) && leaves.keys().any(|&leaf| leaf >= 2);
            prop_assert!(keeps_to_it && !(topology == ISLANDS && spans_islands), "job {} is on {:?}", job, leaves);
        }
    }
}
