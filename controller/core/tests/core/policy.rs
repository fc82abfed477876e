//! Preemption, consumables, reserves, templates and blocked queues.

use muster_core::Notice;
use muster_core::domain::*;
use muster_core::explain::Alternative;
use muster_core::verbs::{JobState, Submission};
use muster_model::Span;

use crate::bench::*;

fn with(more: &str) -> Bench {
    Bench::new(&format!("{FOUR_NODES}\n{more}"))
}

fn in_partition(name: &str, ask: Ask) -> Ask {
    Ask { partition: Some(name.into()), ..ask }
}

#[test]
fn preemption_warns_and_takes_no_more_than_it_needs() {
    let mut bench = with(
        "partitions.urgent = { groups = [\"small\"], tier = 2 }\nscheduling = { preempt = \"partition\", grace_time = \"30s\" }",
    );
    let small: Vec<_> = (0..16).map(|_| bench.submit(Ask::default())).collect();
    let urgent = bench.submit(in_partition("urgent", Ask { cpus_per_task: Some(2), ..Ask::default() }));
    bench.wait(Span::from_secs(29));
    assert_eq!((bench.state(urgent), bench.lines.len()), (JobState::Pending, 2));
    bench.wait(Span::from_secs(1));
    assert_eq!(bench.state(urgent), JobState::Running);
    assert_eq!(small.iter().filter(|&&job| bench.state(job) == JobState::Pending).count(), 2);
}

#[test]
fn a_consumable_that_is_used_up_does_not_come_back_until_it_is_refilled() {
    let mut bench = with("licenses.tokens = { count = 3, used_up = true }");
    let [first, second] = [0; 2].map(|_| bench.submit(Ask { licenses: Some("tokens:2".into()), ..Ask::default() }));
    bench.exit(first, 0);
    assert_eq!(bench.reason(second), "Licenses");
    bench.core.set_license_total(&user(0), "tokens", 2).unwrap();
    bench.settle();
    assert_eq!((bench.state(second), bench.core.state().license_total("tokens")), (JobState::Running, Some(0)));
}

#[test]
fn capacity_is_kept_for_shares_that_are_not_active() {
    let mut bench = with("partitions.shared = { groups = [\"small\", \"big\"], reserve_percent = 50 }");
    for (uid, running) in [(1, 8), (2, 12), (3, 14)] {
        let request = JobRequest {
            ask: in_partition("shared", Ask::default()),
            array: Some("1-20".into()),
            ..JobRequest::default()
        };
        let array = bench.try_submit(uid, request).unwrap();
        assert_eq!(bench.core.state().index.active.len(), running);
        assert_eq!(bench.reason(array), "ShareReserve");
    }
}

#[test]
fn a_template_gives_defaults_and_the_job_has_the_last_word() {
    let mut bench = with("templates.wide = { nodes = 2, cpus_per_task = 4, time = \"7m\" }");
    let request = JobRequest {
        ask: Ask { cpus_per_task: Some(1), ..Ask::default() },
        template: Some("wide".into()),
        ..JobRequest::default()
    };
    let job = bench.try_submit(1, request).unwrap();
    let run = bench.job(job).life().run().unwrap();
    assert_eq!((run.totals().nodes, run.totals().cpus, Some(run.limit)), (2, 2, minutes(7)));
}

#[test]
fn a_job_that_blocks_its_partition_is_reported_and_then_cancelled() {
    let mut bench = with(
        "partitions.strict = { groups = [\"small\"], report_blocked_after = \"10m\", cancel_blocked_after = \"20m\" }",
    );
    bench.submit(nodes(1, 100));
    let wide = bench.submit(in_partition("strict", nodes(2, 5)));
    bench.wait(Span::from_mins(11));
    let reports: Vec<_> = bench
        .notices
        .iter()
        .filter_map(
            |notice| if let Notice::QueueBlocked { job, cause, .. } = notice { Some((*job, cause)) } else { None },
        )
        .collect();
    assert!(
        matches!(reports[..], [(job, cause)] if job == wide && cause.contains("1 is not free of other jobs")),
        "{reports:?}"
    );
    bench.wait(Span::from_mins(10));
    assert_eq!(bench.state(wide), JobState::Ended(EndState::Cancelled));
}

#[test]
fn the_smaller_request_that_is_suggested_does_start() {
    let mut bench = Bench::new(FOUR_NODES);
    bench.submit(nodes(3, 30));
    bench.submit(nodes(4, 30));
    let long = bench.submit(nodes(1, 60));
    bench.wait(Span::from_secs(30));
    let alternatives = bench.core.explain(long).unwrap().alternatives;
    assert_eq!(alternatives, [Alternative::Time(Span::from_mins(29))]);
    let shorter = bench.submit(alternatives[0].applied_to(nodes(1, 60)));
    assert_eq!(bench.state(shorter), JobState::Running);
}

#[test]
fn a_job_with_no_limit_gives_no_estimate_and_does_not_backfill() {
    let mut bench = Bench::new(FOUR_NODES);
    let endless = |count| Ask { time_limit: None, ..nodes(count, 1) };
    bench.submit(endless(3));
    bench.wait(Span::from_secs(1));
    let [wide, another] = [nodes(4, 5), endless(1)].map(|ask| bench.submit(ask));
    assert_eq!((bench.core.expected_start(bench.job(wide)), bench.reason(another)), (None, "Priority"));
}

#[test]
fn thousands_of_blocked_shapes_hide_no_job_in_another_partition() {
    let mut bench = with("partitions.small.groups = [\"small\"]\npartitions.big.groups = [\"big\"]");
    bench.submit(in_partition("small", nodes(2, 10)));
    for limit in 1..=5100 {
        let parts = vec![JobRequest { ask: in_partition("small", nodes(1, limit)), ..JobRequest::default() }];
        let submission = Submission { key: 0, kind: JobKind::Batch, parts, session: 0, history: Default::default() };
        bench.core.submit(&user(1), &submission).unwrap();
    }
    let job = bench.submit(in_partition("big", nodes(1, 10)));
    assert_eq!(bench.state(job), JobState::Running);
}

#[test]
fn jobs_start_in_order_when_passes_follow_each_other_at_once() {
    let mut bench = Bench::new(FOUR_NODES);
    let with_nice = |nice| Ask { nice: Some(nice), ..nodes(4, 10) };
    let mut running = bench.submit(with_nice(0));
    let [fifth, first, second, fourth, dropped] = [50, 10, 20, 40, 15].map(|nice| bench.submit(with_nice(nice)));
    let mut expect_next = |bench: &mut Bench, next| {
        bench.exit(running, 0);
        assert_eq!(bench.state(next), JobState::Running);
        running = next;
    };
    expect_next(&mut bench, first);
    bench.control(dropped, Action::Hold { for_owner: true });
    expect_next(&mut bench, second);
    let third = bench.submit(with_nice(30));
    for next in [third, fourth, fifth] {
        expect_next(&mut bench, next);
    }
}
