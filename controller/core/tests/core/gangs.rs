//! A gang that loses a node keeps its others, and spares.

use muster_core::Core;
use muster_core::domain::*;
use muster_core::verbs::*;
use muster_model::{JobId, Span, Uid};

use crate::bench::*;

/// With more keys for the partition `batch`, and more lines.
fn site(keys: &str, more: &str) -> String {
    format!(
        r#"
        groups.g = {{ nodes = "n[1-5]", cpus = 4, memory = "8G" }}
        partitions.batch = {{ groups = ["g"], default = true, tier = 2, hold_timeout = "30m"{keys} }}
        partitions.urgent = {{ groups = ["g"], tier = 3 }}
        partitions.low = {{ groups = ["g"], tier = 1 }}
        {more}"#
    )
}

fn urgent(count: u32, limit: u64) -> Ask {
    Ask { partition: Some("urgent".into()), ..nodes(count, limit) }
}

/// A gang on n[1-3] has lost n2, another job has the rest for 20 minutes, and an urgent job wants two nodes.
fn stricken(keys: &str) -> (Bench, [JobId; 3]) {
    let mut bench = Bench::new(&site(keys, ""));
    let jobs = [bench.submit(nodes(3, 600)), bench.occupy("n[4-5]", 20), bench.submit(urgent(2, 60))];
    bench.order_nodes("n2", NodeAction::Down);
    (bench, jobs)
}

#[test]
fn a_gang_keeps_its_other_nodes_and_takes_the_next_free_one() {
    let (mut bench, [gang, other, rival]) = stricken("");
    assert_eq!((bench.reason(gang), bench.state(rival)), ("ReplacingNode", JobState::Pending));
    let why = bench.why(gang);
    assert!(why.contains("it holds 2 of 3 nodes") && why.contains("node n2 failed: it was set down: broken"), "{why}");
    bench.exit(other, 0);
    assert_eq!((bench.hosts(gang), bench.state(rival)), ("n[1,3-4]".into(), JobState::Pending));
}

#[test]
fn a_partition_may_have_its_gangs_give_their_nodes_up() {
    let (bench, [gang, _, rival]) = stricken(", keep_nodes = false");
    assert_eq!((bench.state(gang), bench.hosts(rival)), (JobState::Pending, "n[1,3]".into()));
}

#[test]
fn only_a_short_job_uses_the_nodes_meanwhile() {
    let (mut bench, _) = stricken("");
    let [long, short] = [15, 5].map(|limit| bench.submit(nodes(1, limit)));
    assert_eq!((bench.state(long), bench.hosts(short)), (JobState::Pending, "n1".into()));
}

#[test]
fn the_nodes_are_given_up_after_the_hold_timeout() {
    let mut bench = Bench::new(&site("", ""));
    let [gang, rival] = [nodes(5, 600), urgent(2, 60)].map(|ask| bench.submit(ask));
    bench.order_nodes("n2", NodeAction::Down);
    bench.wait(Span::from_mins(29));
    assert_eq!(bench.state(rival), JobState::Pending);
    bench.wait(Span::from_mins(2));
    assert_eq!((bench.state(rival), bench.reason(gang)), (JobState::Running, "ReqNodeNotAvail"));
}

#[test]
fn a_hold_or_a_cancel_frees_the_nodes_at_once() {
    for action in [Action::Cancel, Action::Hold { for_owner: true }] {
        let (mut bench, [gang, _, rival]) = stricken("");
        bench.control(gang, action);
        assert_eq!(bench.hosts(rival), "n[1,3]");
    }
}

#[test]
fn a_gang_that_is_made_smaller_starts_on_what_it_has() {
    let (mut bench, [gang, ..]) = stricken("");
    bench.update(1, whole(gang), asking(Ask { min_nodes: Some(2), max_nodes: Some(2), ..Ask::default() })).unwrap();
    assert_eq!(bench.hosts(gang), "n[1,3]");
}

#[test]
fn the_nodes_stay_kept_through_a_reload_and_a_restart() {
    let (mut bench, [gang, other, rival]) = stricken("");
    bench.reload(&site("", "jobs.keep_ended = \"1h\""));
    let (records, now) = (bench.core.state().records(), bench.core.now());
    bench.core = Core::recover(config(&site("", "")), records, Uid::ROOT, now);
    bench.boot(NodeId(0));
    bench.boot(NodeId(2));
    assert_eq!((bench.reason(gang), bench.state(rival)), ("ReplacingNode", JobState::Pending));
    assert_eq!(bench.state(other), JobState::Running);
}

#[test]
fn nothing_starts_on_a_node_that_the_gang_has_left_before_its_others() {
    let mut bench = Bench::new(&site("", ""));
    let [gang, rival] = [nodes(5, 600), urgent(1, 60)].map(|ask| bench.submit(ask));
    bench.lingering = Some(Vec::new());
    bench.order_nodes("n2", NodeAction::Down);
    bench.report(NodeId(0), bench.job(gang).run_key(), RunPhase::Gone, Vec::new());
    bench.wait(Span::from_secs(5));
    assert_eq!(bench.state(rival), JobState::Pending);
}

#[test]
fn an_arrays_task_keeps_its_nodes_from_the_next_task() {
    let mut bench = Bench::new(&site("", ""));
    let other = bench.occupy("n5", 20);
    let array = bench.try_submit(1, JobRequest { array: Some("1-3".into()), ..asking(nodes(2, 600)) }).unwrap();
    let task = |bench: &Bench, index| bench.core.select(&tasks(array, index)).next().unwrap().id;
    bench.order_nodes("n2", NodeAction::Down);
    bench.exit(other, 0);
    assert_eq!((bench.hosts(task(&bench, "1")), bench.state(task(&bench, "3"))), ("n[1,5]".into(), JobState::Pending));
}

#[test]
fn every_part_of_a_heterogeneous_job_keeps_its_nodes() {
    let mut bench = Bench::new(&site("", ""));
    let first = bench.submit_parts(1, vec![asking(nodes(2, 600)), asking(nodes(1, 600))]).unwrap().job;
    let [other, rival] = [bench.occupy("n[4-5]", 20), bench.submit(urgent(2, 60))];
    bench.order_nodes("n3", NodeAction::Down);
    assert_eq!((bench.reason(first), bench.state(rival)), ("ReplacingNode", JobState::Pending));
    bench.exit(other, 0);
    assert_eq!([first, JobId(first.0 + 1)].map(|part| bench.hosts(part)), ["n[1-2]", "n4"]);
}

#[test]
fn a_job_of_several_partitions_is_replaced_in_the_one_that_it_ran_in() {
    let mut bench = Bench::new(&site("", ""));
    let gang = bench.submit(Ask { partition: Some("low,batch".into()), ..nodes(4, 600) });
    bench.order_nodes("n2", NodeAction::Down);
    assert_eq!((bench.hosts(gang), &*bench.job(gang).life().run().unwrap().partition), ("n[1,3-5]".into(), "batch"));
}

#[test]
fn a_provider_launches_the_replacement() {
    let cloud = "groups.c = { max = 2, cpus = 4, memory = \"8G\", provider = { kind = \"local\" } }";
    let mut bench = Bench::new(&site("", cloud).replacen("[\"g\"]", "[\"g\", \"c\"]", 1));
    let gang = bench.submit(nodes(5, 600));
    bench.order_nodes("n2", NodeAction::Down);
    bench.wait(Span::from_secs(1));
    assert_eq!((bench.state(gang), bench.instances.len()), (JobState::Running, 1));
}

#[test]
fn two_gangs_that_each_lack_a_node_do_not_wait_for_each_other() {
    let mut bench = Bench::new(&site("", ""));
    let gangs = [3, 2].map(|count| bench.submit(nodes(count, 600)));
    bench.order_nodes("n2", NodeAction::Down);
    bench.order_nodes("n5", NodeAction::Down);
    assert_eq!((bench.hosts(gangs[0]), bench.state(gangs[1])), ("n[1,3-4]".into(), JobState::Pending));
}

#[test]
fn a_gang_and_a_job_that_preempts_do_not_wait_for_each_other() {
    let mut bench = Bench::new(&site("", "scheduling = { preempt = \"partition\", grace_time = \"5m\" }"));
    let gang = bench.submit(nodes(3, 600));
    bench.submit(Ask { partition: Some("low".into()), ..nodes(1, 600) });
    let preemptor = bench.submit(nodes(2, 60));
    bench.order_nodes("n2", NodeAction::Down);
    bench.wait(Span::from_secs(1));
    assert_eq!((bench.hosts(gang), bench.state(preemptor)), ("n[1,3,5]".into(), JobState::Pending));
}

#[test]
fn a_job_that_could_preempt_the_gang_takes_the_nodes_that_it_keeps() {
    let mut bench = Bench::new(&site("", "scheduling.preempt = \"partition\""));
    let gang = bench.submit(nodes(5, 600));
    bench.order_nodes("n2", NodeAction::Down);
    let [equal, preemptor] = [nodes(1, 60), urgent(1, 60)].map(|ask| bench.submit(ask));
    bench.wait(Span::from_secs(1));
    assert_eq!([preemptor, equal].map(|job| bench.hosts(job)), ["n1", "n3"]);
    assert_eq!(bench.reason(gang), "ReqNodeNotAvail");
}

#[test]
fn a_preemptor_takes_the_gangs_licence_too_unless_a_part_is_protected() {
    let more = r#"
        scheduling.preempt = "partition"
        licenses.tool.count = 1
        partitions.safe = { groups = ["g"], preempt_mode = "off" }
    "#;
    for (partition, expected) in [("batch", JobState::Running), ("safe", JobState::Pending)] {
        let mut bench = Bench::new(&site("", more));
        let first = Ask { licenses: Some("tool".into()), ..nodes(1, 600) };
        let second = Ask { partition: Some(partition.into()), ..nodes(4, 600) };
        bench.submit_parts(1, vec![asking(first), asking(second)]).unwrap();
        bench.order_nodes("n3", NodeAction::Down);
        let preemptor = bench.submit(Ask { licenses: Some("tool".into()), ..urgent(1, 60) });
        bench.wait(Span::from_secs(1));
        assert_eq!(bench.state(preemptor), expected, "{partition}");
    }
}

#[test]
fn a_gang_that_is_made_larger_waits_its_turn() {
    let (mut bench, [gang, _, rival]) = stricken("");
    bench.update(1, whole(gang), asking(Ask { min_nodes: Some(4), ..Ask::default() })).unwrap();
    assert_eq!(bench.hosts(rival), "n[1,3]");
}

#[test]
fn a_failed_gangs_licence_counts_once() {
    let mut bench = Bench::new(&site("", "licenses.tool.count = 2"));
    let licensed = |count| Ask { licenses: Some("tool".into()), ..nodes(count, 60) };
    let gang = bench.submit(licensed(2));
    bench.lingering = Some(Vec::new());
    bench.exit(gang, 1);
    let other = bench.submit(licensed(1));
    assert_eq!(bench.state(other), JobState::Running);
}

#[test]
fn a_heterogeneous_job_says_how_many_nodes_it_lacks() {
    let mut bench = Bench::new(&site("", ""));
    let first = bench.submit_parts(1, vec![asking(nodes(2, 600)), asking(nodes(3, 600))]).unwrap().job;
    bench.order_nodes("n3", NodeAction::Down);
    assert!(bench.why(first).contains("it holds 4 of 5 nodes"), "{}", bench.why(first));
}

#[test]
fn a_range_of_nodes_takes_only_the_spares_that_it_has_lost() {
    let mut bench = Bench::new(&site(", spares = \"n[3-5]\"", ""));
    let gang = bench.submit(Ask { max_nodes: Some(5), ..nodes(2, 600) });
    bench.order_nodes("n2", NodeAction::Down);
    assert_eq!(bench.hosts(gang), "n[1,3]");
}

const SPARE: &str = ", spares = \"n5\"";

#[test]
fn a_spare_waits_for_a_failure() {
    let mut bench = Bench::new(&site(SPARE, ""));
    let [gang, small] = [4, 1].map(|count| bench.submit(nodes(count, 600)));
    assert!(bench.why(small).contains("1 is kept for replacing failed nodes"), "{}", bench.why(small));
    let refusal = bench.try_submit(1, asking(nodes(5, 60))).unwrap_err().to_string();
    assert!(refusal.contains("the job would need a spare node"), "{refusal}");
    bench.order_nodes("n2", NodeAction::Down);
    assert_eq!(bench.hosts(gang), "n[1,3-5]");
}

#[test]
fn a_spare_runs_only_what_can_be_preempted_at_once() {
    let interruptible = Ask { interruptible: Some(true), ..nodes(1, 600) };
    let low = Ask { partition: Some("low".into()), ..nodes(1, 600) };
    let preempt = |grace: &str| format!("scheduling = {{ preempt = \"partition\", grace_time = \"{grace}\" }}");
    for (ask, more, borrows) in [
        (&interruptible, String::new(), true),
        (&low, preempt("0s"), true),
        (&low, preempt("1m"), false),
        (&low, String::new(), false),
    ] {
        let mut bench = Bench::new(&site(SPARE, &more));
        let [gang, guest] = [nodes(4, 600), ask.clone()].map(|ask| bench.submit(ask));
        assert_eq!(bench.state(guest) == JobState::Running, borrows, "{more}");
        bench.order_nodes("n2", NodeAction::Down);
        bench.wait(Span(200));
        assert_eq!((bench.hosts(gang), bench.state(guest)), ("n[1,3-5]".into(), JobState::Pending), "{more}");
    }
}

#[test]
fn a_free_node_goes_before_a_spare() {
    let mut bench = Bench::new(&site(", spares = \"n1\"", ""));
    let gang = bench.submit(nodes(3, 600));
    bench.order_nodes("n2", NodeAction::Down);
    assert_eq!(bench.hosts(gang), "n[3-5]");
}
