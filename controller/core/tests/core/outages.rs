//! What takes minutes to show: late reports, clients and nodes that cannot reach the controller, and clocks that leap.

use muster_core::domain::*;
use muster_core::verbs::*;
use muster_core::{Core, Effect, Notice};
use muster_model::{JobId, Span, StepId, Uid};

use crate::bench::*;

#[test]
fn a_job_stays_in_memory_until_its_end_has_been_published() {
    let mut bench = Bench::new(FOUR_NODES);
    let job = bench.submit(Ask::default());
    let ended = bench.core.now() + Span::from_secs(5);
    bench.wait(Span::from_mins(60));
    let run = bench.job(job).run_key();
    let node = NodeId(0);
    bench.report(node, run, RunPhase::Gone, vec![(StepId::BATCH, StepResult { at: ended, ..StepResult::default() })]);
    bench.core.advance();
    assert_eq!(bench.state(job), JobState::Ended(EndState::Completed));
    assert!(bench.core.take_effects().contains(&Effect::Notice(Notice::JobEnded(job))));
    bench.settle();
    assert!(bench.core.state().job(job).is_none());
}

/// An `salloc` that is attached, on nodes that are on other hosts than the controller.
fn allocation(limit: u64) -> (Bench, JobId) {
    let mut bench = Bench::new(FOUR_NODES);
    bench.peer_address = "198.18.0.1:1".parse().ok();
    bench.boot(NodeId(0));
    let parts = vec![asking(nodes(1, limit))];
    let submission = Submission { key: 0, kind: JobKind::Attached, parts, session: 0, history: Default::default() };
    let job = bench.core.submit(&user(1), &submission).unwrap().job;
    bench.core.on_client_attached(job);
    bench.settle();
    (bench, job)
}

/// The first node says hello again, with the job running.
fn return_with(bench: &mut Bench, job: JobId, clock: Option<RunClock>) {
    let run = bench.job(job).run_key();
    let phase = RunPhase::Started;
    let record = &bench.core.state().node(NodeId(0)).record;
    let hello = Hello {
        incarnation: record.incarnation.clone(),
        hardware: record.hardware.clone().unwrap(),
        address: None,
        peer_address: bench.peer_address,
        problem: None,
        runs: vec![RunReport { clock, ..RunReport::new(run, phase) }],
        receipts: Default::default(),
    };
    bench.core.on_hello(NodeId(0), hello);
    bench.settle();
}

fn wait_with_heartbeats(bench: &mut Bench, seconds: u64) {
    for _ in 0..seconds {
        bench.core.on_heartbeat(NodeId(0));
        bench.wait(Span::from_secs(1));
    }
}

#[test]
fn a_client_on_another_host_is_not_missed_while_the_controller_hears_nobody() {
    let (mut bench, job) = allocation(600);
    bench.core.on_client_gone(job, false);
    bench.wait(Span::from_mins(60));
    wait_with_heartbeats(&mut bench, 19);
    assert_eq!(bench.state(job), JobState::Running);
    wait_with_heartbeats(&mut bench, 21);
    assert_eq!(bench.state(job), JobState::Ended(EndState::Cancelled));
}

#[test]
fn where_only_the_head_computes_a_client_is_missed_only_while_login_hosts_are_heard() {
    let (mut bench, job) = allocation(600);
    bench.peer_address = "127.0.0.1:1".parse().ok();
    return_with(&mut bench, job, None);
    let wait_with_calls = |bench: &mut Bench, seconds: u64| {
        for _ in 0..seconds / 5 {
            bench.core.on_login_host_call();
            bench.wait(Span::from_secs(5));
        }
    };
    wait_with_calls(&mut bench, 60);
    bench.core.on_client_gone(job, false);
    bench.wait(Span::from_mins(60));
    wait_with_calls(&mut bench, 20);
    assert_eq!(bench.state(job), JobState::Running);
    wait_with_calls(&mut bench, 25);
    assert_eq!(bench.state(job), JobState::Ended(EndState::Cancelled));
}

#[test]
fn a_client_on_the_controllers_host_is_missed_all_the_same() {
    let (mut bench, job) = allocation(600);
    bench.core.on_client_gone(job, true);
    bench.wait(Span::from_secs(20));
    assert_eq!(bench.state(job), JobState::Ended(EndState::Cancelled));
}

#[test]
fn a_client_is_not_missed_while_its_step_runs() {
    let (mut bench, job) = allocation(600);
    let launcher = Launcher { host: None, port: 1, key: 1, submit_line: "srun".into() };
    bench.core.create_step(&user(1), &[StepRequest { job, ..StepRequest::default() }], &launcher).unwrap();
    bench.core.on_client_gone(job, false);
    wait_with_heartbeats(&mut bench, 100);
    assert_eq!(bench.state(job), JobState::Running);
}

#[test]
fn work_that_ended_in_time_is_no_time_out_however_late_it_is_reported() {
    for (ago, state) in [(100, EndState::Completed), (30, EndState::Timeout)] {
        let (mut bench, job) = allocation(1);
        bench.wait(Span::from_secs(110));
        assert_eq!(bench.state(job), JobState::Ended(EndState::Timeout));
        bench.core.finish_job(&user(1), job, ExitStatus::default(), false, Span::from_secs(ago)).unwrap();
        assert_eq!(bench.state(job), JobState::Ended(state));
    }
}

#[test]
fn a_job_that_its_nodes_timed_out_long_ago_stays_until_its_client_has_had_time_to_call() {
    for calls in [true, false] {
        let (mut bench, job) = allocation(1);
        let run = bench.job(job).run_key();
        bench.core.on_disconnect(NodeId(0));
        bench.core.on_client_gone(job, false);
        bench.wait(Span::from_mins(60));
        let fault = Fault { kind: FaultKind::TimeLimit, message: String::new() };
        bench.report_fault(NodeId(0), run, RunPhase::Gone, Some(fault));
        bench.boot(NodeId(0));
        wait_with_heartbeats(&mut bench, 19);
        if calls {
            let ago = bench.core.now() - (START + Span::from_secs(10));
            bench.core.finish_job(&user(1), job, ExitStatus::default(), false, ago).unwrap();
            assert_eq!(bench.state(job), JobState::Ended(EndState::Completed));
        }
        wait_with_heartbeats(&mut bench, 25);
        assert!(bench.core.state().job(job).is_none());
    }
}

#[test]
fn an_absurd_age_from_a_node_only_times_its_job_out() {
    let mut bench = Bench::new(FOUR_NODES);
    let job = bench.submit(nodes(1, 10));
    let now = bench.core.now();
    bench.core.on_clock_leap(now, now);
    let clock = Some(RunClock { age: Span(u64::MAX), time_left: Some(Span(u64::MAX)), is_suspended: false });
    return_with(&mut bench, job, clock);
    assert!(bench.notices.contains(&Notice::JobEnded(job)));
}

#[test]
fn a_requeues_delay_stays_as_long_when_the_clock_is_set_back() {
    let mut bench = Bench::new(FOUR_NODES);
    let job = bench.submit(Ask::default());
    bench.control(job, Action::Requeue { hold: false });
    bench.control(job, Action::Requeue { hold: false });
    assert_eq!(bench.reason(job), "BeginTime");
    let expected = bench.core.now();
    bench.core.on_clock_leap(expected, expected - Span::from_days(1));
    bench.boot(NodeId(0));
    bench.wait(Span::from_secs(1));
    assert_eq!(bench.state(job), JobState::Running);
}

#[test]
fn a_clock_that_leaps_in_a_jobs_grace_time_leaves_its_time_limit_to_its_node() {
    let mut bench = Bench::new(&format!(
        "{FOUR_NODES}partitions.urgent = {{ groups = [\"small\"], tier = 2 }}\n\
         scheduling = {{ preempt = \"partition\", grace_time = \"1h\" }}"
    ));
    let job = bench.submit(nodes(4, 10));
    bench.submit(Ask { partition: Some("urgent".into()), ..nodes(1, 10) });
    assert!(bench.job(job).life().run().unwrap().eviction.is_some());
    let now = bench.core.now();
    bench.core.on_clock_leap(now, now + Span::from_mins(20));
    bench.wait(Span::from_secs(1));
    assert_eq!(bench.state(job), JobState::Running);
}

#[test]
fn an_idle_node_is_kept_while_a_silent_one_may_have_taken_it_as_its_witness() {
    let mut bench = Bench::new(
        "groups.g = { max = 2, cpus = 4, memory = \"8G\", provider.kind = \"local\", idle_timeout = \"1m\" }\n\
         partitions.p.groups = [\"g\"]",
    );
    bench.peer_address = "198.18.0.1:1".parse().ok();
    let [long, short] = [(); 2].map(|()| bench.submit(nodes(1, 600)));
    let busy = bench.job(long).life().run().unwrap().first_node();
    let terms = LeaseTerms { timeout: Span::from_mins(60), witnesses: Vec::new(), former_witnesses: Vec::new() };
    bench.core.on_lease_terms(busy, 1, Some(terms));
    bench.exit(short, 0);
    bench.core.on_disconnect(busy);
    bench.wait(Span::from_mins(5));
    assert_eq!(bench.instances.len(), 2);
}

#[test]
fn a_job_whose_order_was_held_up_on_a_stalled_link_loses_none_of_its_time() {
    let mut bench = Bench::new(FOUR_NODES);
    let parts = vec![asking(nodes(1, 1))];
    let submission = Submission { key: 0, kind: JobKind::Batch, parts, session: 0, history: Default::default() };
    let job = bench.core.submit(&user(1), &submission).unwrap().job;
    bench.core.advance();
    bench.core.take_effects();
    bench.wait(Span::from_secs(90));
    bench.core.on_heartbeat(NodeId(0));
    assert!(bench.core.take_effects().contains(&Effect::Disconnect(NodeId(0))));
    let time_left = Some(Span::from_mins(1));
    return_with(&mut bench, job, Some(RunClock { age: Span(0), time_left, is_suspended: false }));
    wait_with_heartbeats(&mut bench, 59);
    assert_eq!(bench.state(job), JobState::Running);
    wait_with_heartbeats(&mut bench, 1);
    assert_eq!(bench.state(job), JobState::Ended(EndState::Timeout));
}

#[test]
fn a_retry_finds_its_job_after_a_long_outage_and_at_a_leader_whose_clock_is_far_ahead() {
    for (controllers, has_ended) in [("'a'", false), ("['a', 'b', 'c']", true)] {
        let site = format!("controller = {controllers}\n{FOUR_NODES}\njobs.keep_ended = '1s'");
        let mut bench = Bench::new(&site);
        let parts = vec![JobRequest { hold: Some(true), ..JobRequest::default() }];
        let submission = Submission { key: 7, kind: JobKind::Batch, parts, session: 0, history: Default::default() };
        let job = bench.core.submit(&user(1), &submission).unwrap().job;
        if has_ended {
            bench.control(job, Action::Cancel);
        }
        let later = bench.core.now() + Span::from_mins(60);
        bench.core = Core::recover(config(&site), bench.core.state().records(), Uid::ROOT, later);
        bench.control(job, Action::Cancel);
        bench.wait(Span::from_secs(119));
        assert_eq!(bench.core.submit(&user(1), &submission).unwrap().job, job);
        bench.wait(Span::from_secs(2));
        assert!(bench.core.state().job(job).is_none());
    }
}
