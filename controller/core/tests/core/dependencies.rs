//! Jobs that wait for other jobs.

use muster_core::domain::*;
use muster_core::verbs::{Action, JobState, Selector};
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
fn a_delay_counts_from_the_start_of_an_arrays_last_task() {
    let mut bench = Bench::new(FOUR_NODES);
    let array = after(&mut bench, String::new(), Some("1-2%1"));
    bench.wait(Span::from_mins(1));
    bench.exit(task(&bench, array, 1), 0);
    bench.wait(Span::from_mins(1));
    let job = after(&mut bench, format!("after:{array}+2"), None);
    bench.wait(Span::from_secs(59));
    assert_eq!(bench.state(job), JobState::Pending);
    bench.wait(Span::from_secs(1));
    assert_eq!(bench.state(job), JobState::Running);
}

#[test]
fn each_task_follows_its_own_counterpart() {
    let mut bench = Bench::new(FOUR_NODES);
    let first = after(&mut bench, String::new(), Some("1-3"));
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

fn waiting(bench: &mut Bench, dependency: String, array: Option<&str>) -> JobId {
    let request = JobRequest { dependency: Some(dependency), array: array.map(String::from), ..JobRequest::default() };
    bench.try_submit(1, request).unwrap()
}

fn task(bench: &Bench, array: JobId, index: u32) -> JobId {
    bench.core.select_one(&tasks(array, &index.to_string())).unwrap().id
}

fn reasons<const N: usize>(bench: &mut Bench, array: JobId, indices: [u32; N]) -> [&'static str; N] {
    indices.map(|index| {
        let id = task(bench, array, index);
        bench.reason(id)
    })
}

const STARTED: &str = "not pending";
const NEVER: &str = "DependencyNeverSatisfied";

/// Tasks 0 and 1 have completed, 2 has failed, and all three have left memory. Task 3 has too, or still runs.
fn forgotten_array(is_over: bool) -> (Bench, JobId) {
    let mut bench = Bench::new(FOUR_NODES);
    let array = waiting(&mut bench, String::new(), Some("0-3"));
    for (index, code) in [(0, 0), (1, 0), (2, 1), (3, 0)].into_iter().take(if is_over { 4 } else { 3 }) {
        bench.exit(task(&bench, array, index), code);
    }
    bench.wait(Span::from_mins(10));
    assert_eq!(bench.core.state().jobs().count(), usize::from(!is_over));
    (bench, array)
}

#[test]
fn a_task_that_has_left_memory_answers_for_itself() {
    for is_over in [false, true] {
        let (mut bench, array) = forgotten_array(is_over);
        let jobs = ["afterok:A_0", "afternotok:A_0", "afterok:A_2", "afternotok:A_2"]
            .map(|text| waiting(&mut bench, text.replace('A', &array.to_string()), None));
        if !is_over {
            bench.exit(task(&bench, array, 3), 1);
        }
        assert_eq!(jobs.map(|job| bench.reason(job)), [STARTED, NEVER, NEVER, STARTED]);
        let unknown = JobRequest { dependency: Some(format!("afterany:{array}_9")), ..JobRequest::default() };
        assert!(bench.try_submit(1, unknown).is_err());
    }
}

#[test]
fn aftercorr_follows_counterparts_that_have_left_memory() {
    for (is_over, third) in [(false, "Dependency"), (true, STARTED)] {
        let (mut bench, array) = forgotten_array(is_over);
        let second = waiting(&mut bench, format!("aftercorr:{array}"), Some("0-3"));
        assert_eq!(reasons(&mut bench, second, [0, 1, 2, 3]), [STARTED, STARTED, NEVER, third]);
    }
}

#[test]
fn a_failed_condition_stays_failed_when_its_task_leaves_memory() {
    let mut bench = Bench::new(FOUR_NODES);
    let array = waiting(&mut bench, String::new(), Some("0-1"));
    let job = waiting(&mut bench, format!("afternotok:{array}_0,afterany:{array}"), None);
    bench.exit(task(&bench, array, 0), 0);
    bench.wait(Span::from_mins(10));
    bench.exit(task(&bench, array, 1), 1);
    assert_eq!(bench.reason(job), NEVER);
}

#[test]
fn aftercorr_with_other_conditions_and_with_tasks_that_have_no_counterpart() {
    let mut bench = Bench::new(FOUR_NODES);
    let done = bench.submit(Ask::default());
    bench.exit(done, 0);
    let first = waiting(&mut bench, String::new(), Some("0-1"));
    bench.exit(task(&bench, first, 0), 0);
    let second = waiting(&mut bench, format!("aftercorr:{first},afterok:{done}"), Some("0-3"));
    let renamed = JobRequest { dependency: Some(format!("aftercorr:{first}")), ..JobRequest::default() };
    bench.update(1, tasks(second, "3"), renamed).unwrap();
    assert_eq!(reasons(&mut bench, second, [0, 1, 2, 3]), [STARTED, "Dependency", "Dependency", "Dependency"]);
    bench.exit(task(&bench, first, 1), 0);
    assert_eq!(reasons(&mut bench, second, [1, 2, 3]), [STARTED; 3]);
}

#[test]
fn aftercorr_fails_for_the_waiting_tasks_that_are_cancelled() {
    let mut bench = Bench::new(FOUR_NODES);
    let held = JobRequest { hold: Some(true), array: Some("0-3".into()), ..JobRequest::default() };
    let first = bench.try_submit(1, held).unwrap();
    let second = waiting(&mut bench, format!("aftercorr:{first}"), Some("0-3"));
    bench.try_control(1, tasks(first, "1-2"), Action::Cancel).unwrap();
    assert_eq!(reasons(&mut bench, second, [0, 1, 2, 3]), ["Dependency", NEVER, NEVER, "Dependency"]);
}

#[test]
fn a_delay_counts_from_the_start_of_a_job_that_has_left_memory() {
    let (mut bench, array) = forgotten_array(true);
    let job = waiting(&mut bench, format!("after:{array}_0+15"), None);
    bench.wait(Span::from_secs(299));
    assert_eq!(bench.state(job), JobState::Pending);
    bench.wait(Span::from_secs(1));
    assert_eq!(bench.state(job), JobState::Running);
}

#[test]
fn a_heterogeneous_job_waits_for_the_gates_of_every_part() {
    let mut bench = Bench::new(FOUR_NODES);
    let first = bench.submit(Ask::default());
    let dependent = JobRequest { dependency: Some(format!("afterok:{first}")), ..JobRequest::default() };
    let late = JobRequest { begin: Some(START + Span::from_mins(5)), ..JobRequest::default() };
    let job = bench.submit_parts(1, vec![JobRequest::default(), dependent, late]).unwrap().job;
    assert_eq!(bench.reason(job), "Dependency");
    bench.exit(first, 0);
    assert_eq!(bench.reason(job), "BeginTime");
    let later = JobRequest { begin: Some(START + Span::from_mins(9)), ..JobRequest::default() };
    bench.update(1, Selector { offset: Some(1), ..whole(job) }, later).unwrap();
    bench.wait(Span::from_mins(8));
    assert_eq!(bench.reason(job), "BeginTime");
    bench.wait(Span::from_mins(1));
    assert_eq!(bench.state(job), JobState::Running);
}

#[test]
fn a_requeued_heterogeneous_job_whose_dependency_has_failed_ends_whole() {
    let mut bench = Bench::new(FOUR_NODES);
    let first = bench.submit(Ask::default());
    let ask = Ask { kill_on_invalid_dependency: Some(true), ..Ask::default() };
    let dependent = JobRequest { dependency: Some(format!("afterok:{first}")), ..asking(ask) };
    let job = bench.submit_parts(1, vec![dependent, JobRequest::default()]).unwrap().job;
    bench.exit(first, 1);
    bench.control(job, Action::Requeue { hold: false });
    assert_eq!([job, JobId(job.0 + 1)].map(|part| bench.state(part)), [JobState::Ended(EndState::Cancelled); 2]);
}

#[test]
fn what_any_part_says_about_requeueing_holds_for_all() {
    let mut bench = Bench::new(FOUR_NODES);
    let part = |requeue| asking(Ask { requeue, ..Ask::default() });
    assert!(bench.submit_parts(1, vec![part(Some(true)), part(Some(false))]).is_err());
    let job = bench.submit_parts(1, vec![part(None), part(Some(false))]).unwrap().job;
    bench.boot(NodeId(0));
    bench.settle();
    assert_eq!(bench.state(job), JobState::Ended(EndState::NodeFail));
}
