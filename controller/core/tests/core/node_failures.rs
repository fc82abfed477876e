//! Whose fault a failure is, what is remembered of it, and `--no-kill`.

use muster_core::Notice;
use muster_core::domain::*;
use muster_core::verbs::*;
use muster_model::{JobId, Span};

use crate::bench::*;

const EIGHT_NODES: &str = r#"
    groups.g = { nodes = "n[1-8]", cpus = 4, memory = "8G" }
    partitions.batch = { groups = ["g"], default = true }
"#;
const FAILED: JobState = JobState::Ended(EndState::Failed);

/// The script fails, and the job's last node then says how it is.
fn fail(bench: &mut Bench, job: JobId, problem: Option<&str>) {
    let last = bench.job(job).life().run().unwrap().nodes().last().unwrap();
    bench.lingering = Some(Vec::new());
    bench.exit(job, 1);
    bench.core.on_health(last, problem);
    bench.stop_lingering();
    bench.wait(Span::from_secs(10));
}

fn attempt(bench: &Bench, job: JobId) -> u32 {
    bench.job(job).status.attempt.0
}

#[test]
fn a_sick_node_makes_the_failure_the_nodes_and_costs_no_retry() {
    let mut bench = Bench::new(EIGHT_NODES);
    let job = bench.submit(Ask { retries: Some(1), ..nodes(3, 60) });
    fail(&mut bench, job, Some("GPU 0 is gone"));
    assert_eq!(bench.hosts(job), "n[1-2,4]");
    assert!(bench.why(job).contains("node n3 was found sick when the job had failed: GPU 0 is gone"));
    fail(&mut bench, job, None);
    assert_eq!((bench.state(job), attempt(&bench, job)), (JobState::Running, 2));
    fail(&mut bench, job, None);
    assert_eq!(bench.state(job), FAILED);
}

#[test]
fn nobody_hears_of_a_failure_until_the_nodes_have_been_checked() {
    for (problem, is_told) in [(Some("sick"), false), (None, true)] {
        let mut bench = Bench::new(EIGHT_NODES);
        let job = bench.submit(nodes(2, 60));
        let after = JobRequest { dependency: Some(format!("afternotok:{job}")), ..asking(nodes(1, 60)) };
        let after = bench.try_submit(1, after).unwrap();
        let heard = |bench: &Bench| (bench.notices.contains(&Notice::JobEnded(job)), !bench.job(after).is_pending());
        bench.lingering = Some(Vec::new());
        bench.exit(job, 1);
        assert_eq!(heard(&bench), (false, false));
        assert!(bench.why(job).contains("its nodes are checking their health"));
        bench.core.on_health(NodeId(1), problem);
        bench.stop_lingering();
        assert_eq!(heard(&bench), (is_told, is_told));
    }
}

#[test]
fn a_job_that_may_not_run_again_ends_as_node_fail() {
    let mut bench = Bench::new(EIGHT_NODES);
    let job = bench.submit(Ask { requeue: Some(false), ..nodes(2, 60) });
    fail(&mut bench, job, Some("sick"));
    assert_eq!(bench.state(job), JobState::Ended(EndState::NodeFail));
}

#[test]
fn a_job_that_makes_its_nodes_sick_is_stopped() {
    let mut bench = Bench::new(EIGHT_NODES);
    let job = bench.submit(nodes(2, 60));
    for _ in 0..4 {
        fail(&mut bench, job, Some("the disk is full"));
    }
    assert_eq!((bench.state(job), attempt(&bench, job)), (FAILED, 3));
}

#[test]
fn a_node_that_has_failed_is_used_last_for_a_week() {
    let mut bench = Bench::new(EIGHT_NODES);
    let sharers = [(); 2].map(|()| bench.submit(Ask { time_limit: minutes(1), ..Ask::default() }));
    bench.order_nodes("n1", NodeAction::Down);
    bench.order_nodes("n1", NodeAction::Resume);
    assert_eq!(sharers.map(|job| bench.job(job).status.failures.len()), [1, 1]);
    assert_eq!(bench.core.state().node(NodeId(0)).record.failures.len(), 1);
    for (days, expected) in [(1, "n[2-8]"), (7, "n[1-7]")] {
        bench.wait(Span::from_days(days));
        let job = bench.submit(nodes(7, 1));
        assert_eq!(bench.hosts(job), expected);
    }
}

fn undying(count: u32) -> Ask {
    Ask { no_kill: Some(true), ..nodes(count, 60) }
}

#[test]
fn no_kill_goes_on_without_a_node_which_is_then_free_for_others() {
    let mut bench = Bench::new(EIGHT_NODES);
    let job = bench.submit(undying(3));
    bench.boot(NodeId(1));
    bench.settle();
    assert_eq!((bench.hosts(job), attempt(&bench, job)), ("n[1,3]".into(), 0));
    assert_eq!(bench.job(job).status.failures[0].dropped.map(|held| (held.cpus, held.millicores)), Some((4, 4000)));
    bench.occupy("n2", 10);
    bench.exit(job, 0);
    assert_eq!(bench.state(job), JobState::Ended(EndState::Completed));
}

#[test]
fn no_kill_does_not_outlive_the_node_of_its_script() {
    let mut bench = Bench::new(EIGHT_NODES);
    let job = bench.submit(undying(3));
    bench.order_nodes("n1", NodeAction::Down);
    assert_eq!((bench.hosts(job), attempt(&bench, job)), ("n[2-4]".into(), 1));
}

#[test]
fn no_kill_keeps_a_node_until_nothing_of_the_job_is_left_there_and_starts_no_step_on_it() {
    let mut bench = Bench::new(EIGHT_NODES);
    let job = bench.submit(undying(3));
    bench.lingering = Some(Vec::new());
    bench.order_nodes("n2", NodeAction::Down);
    assert_eq!(bench.core.state().node(NodeId(1)).occupants.len(), 1);
    let launcher = Launcher { host: None, port: 1, key: 0, submit_line: "srun".into() };
    let (_, step) =
        bench.core.create_step(&user(1), &[StepRequest { job, ..Default::default() }], &launcher).unwrap()[0];
    assert!(!bench.job(job).life().run().unwrap().steps[&step].runs_on(NodeId(1)));
    bench.stop_lingering();
    assert_eq!(bench.core.state().node(NodeId(1)).occupants.len(), 0);
}

#[test]
fn a_failure_after_no_kill_has_dropped_a_node_is_the_jobs_own() {
    let mut bench = Bench::new(EIGHT_NODES);
    let job = bench.submit(undying(3));
    bench.order_nodes("n2", NodeAction::Down);
    fail(&mut bench, job, None);
    assert_eq!(bench.state(job), FAILED);
}
