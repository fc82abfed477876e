//! Jobs that wait for other jobs.

use muster_core::domain::*;
use muster_core::verbs::{Action, JobState};
use muster_model::{JobId, Span};

use crate::bench::*;

fn after(bench: &mut Bench, dependency: String, array: Option<&str>) -> JobId {
    let ask = Ask { kill_on_invalid_dependency: Some(true), ..Ask::default() };
    bench
        .try_submit(
            1,
            JobRequest { ask, dependency: Some(dependency), array: array.map(String::from), ..JobRequest::default() },
        )
        .unwrap()
}

#[test]
fn a_cancellation_runs_down_a_long_chain() {
    let mut bench = Bench::new(FOUR_NODES);
    let first = bench.submit(Ask::default());
    let last = (0..5000).fold(first, |job, _| after(&mut bench, format!("afterok:{job}"), None));
    bench.control(first, Action::Cancel);
    assert_eq!(bench.state(last), JobState::Ended(EndState::Cancelled));
}

#[test]
fn a_delay_counts_from_the_start() {
    let mut bench = Bench::new(FOUR_NODES);
    let first = bench.submit(Ask::default());
    let second = after(&mut bench, format!("after:{first}+2"), None);
    bench.wait(Span::from_secs(119));
    assert_eq!(bench.state(second), JobState::Pending);
    bench.wait(Span::from_secs(1));
    assert_eq!(bench.state(second), JobState::Running);
}

#[test]
fn each_task_follows_its_own_counterpart() {
    let mut bench = Bench::new(FOUR_NODES);
    let first = after(&mut bench, String::new(), Some("1-3"));
    let task = |bench: &Bench, array, index| bench.core.state().index.arrays[&array].tasks[&index];
    bench.exit(task(&bench, first, 1), 0);
    let second = after(&mut bench, format!("aftercorr:{first}"), Some("1-3"));
    bench.exit(task(&bench, first, 2), 1);
    assert_eq!(
        [1, 2].map(|index| bench.state(task(&bench, second, index))),
        [JobState::Running, JobState::Ended(EndState::Cancelled)]
    );
    assert_eq!(bench.reason(second), "Dependency");
    bench.exit(task(&bench, first, 3), 0);
    assert_eq!(bench.state(second), JobState::Running);
}

#[test]
fn a_retry_is_not_a_failure_to_those_who_wait() {
    let mut bench = Bench::new(FOUR_NODES);
    let first = bench.submit(Ask { retries: Some(2), retry_exit_codes: Some(vec![75]), ..Ask::default() });
    let second = after(&mut bench, format!("afterok:{first}"), None);
    bench.exit(first, 75);
    assert_eq!(
        (bench.state(first), bench.job(first).status.attempt.0, bench.state(second)),
        (JobState::Running, 1, JobState::Pending)
    );
    bench.exit(first, 1);
    assert_eq!([bench.state(first), bench.state(second)], [EndState::Failed, EndState::Cancelled].map(JobState::Ended));
}

#[test]
fn the_loss_of_any_node_uses_up_a_retry() {
    let mut bench = Bench::new(FOUR_NODES);
    let job = bench.submit(Ask { retries: Some(1), ..nodes(4, 5) });
    for expected in [JobState::Running, JobState::Ended(EndState::NodeFail)] {
        bench.boot(NodeId(2));
        bench.settle();
        assert_eq!(bench.state(job), expected);
    }
}

#[test]
fn a_cancelled_job_that_is_requeued_catches_up_with_its_dependency() {
    let mut bench = Bench::new(FOUR_NODES);
    let first = bench.submit(Ask::default());
    let second = after(&mut bench, format!("afterany:{first}"), None);
    bench.control(second, Action::Cancel);
    bench.exit(first, 0);
    bench.control(second, Action::Requeue { hold: false });
    assert_eq!(bench.state(second), JobState::Running);
}
