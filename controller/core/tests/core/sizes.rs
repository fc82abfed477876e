//! What one user's jobs may take of the controller's memory.

use muster_core::domain::*;
use muster_core::verbs::{Action, JobFilter};
use muster_model::{JobId, Span, Uid};

use crate::bench::*;

const KEY: &str = "jobs.max_queue_memory_per_user";

fn bench() -> Bench {
    Bench::new(&format!("{FOUR_NODES}\njobs = {{ max_queue_memory_per_user = \"1M\", max_count_per_user = 2000 }}"))
}

fn held(comment: String) -> JobRequest {
    let labels = Labels { comment: Some(comment.into()), ..Labels::default() };
    JobRequest { labels, hold: Some(true), ..JobRequest::default() }
}

fn array(bench: &mut Bench, dependency: Option<String>) -> JobId {
    let request = JobRequest { array: Some("0-99999".into()), dependency, ..held(String::new()) };
    bench.submit_parts(1, vec![request]).unwrap().job
}

/// Acts on one task after another. Returns how many were changed, and the first refusal.
fn one_by_one(bench: &mut Bench, array: JobId, action: Action) -> (u32, String) {
    let jobs = (0..8000).map(|index| tasks(array, &index.to_string())).collect();
    let result = bench.control_all(1, JobFilter { jobs, ..JobFilter::default() }, action);
    assert_eq!(result.refusals.len(), 1000);
    (result.changed, result.refusals[0].1.message.clone())
}

#[test]
fn long_texts_count_once_each_for_their_owner_until_their_jobs_leave_memory() {
    let mut bench = bench();
    for _ in 0..300 {
        bench.submit_parts(1, vec![held("x".repeat(4096))]).unwrap();
    }
    let mut results = (0..300).map(|number| bench.submit_parts(1, vec![held(format!("{number:4096}"))]));
    assert_eq!(results.position(|result| result.is_err_and(|refusal| refusal.message.contains(KEY))), Some(255));
    assert!(bench.update(1, whole(JobId(1)), held("other".into())).unwrap_err().message.contains(KEY));
    bench.submit_parts(2, vec![held("x".repeat(4096))]).unwrap();

    let before = bench.core.state().index.bytes_of(Uid(1));
    bench.core.configure(bench.core.state().config.clone());
    assert_eq!(bench.core.state().index.bytes_of(Uid(1)), before);

    bench.control_all(1, JobFilter::default(), Action::Cancel);
    bench.wait(Span::from_mins(10));
    assert_eq!(bench.core.state().index.bytes_of(Uid(1)), 0);
}

#[test]
fn taking_an_array_apart_gets_round_no_limit() {
    let hold = Action::Hold { for_owner: true };
    let mut plain = bench();
    let id = array(&mut plain, None);
    let (changed, refusal) = one_by_one(&mut plain, id, hold.clone());
    assert!(changed == 1999 && refusal.contains("jobs.max_count_per_user"), "{changed} {refusal}");

    let mut cancelled = bench();
    let id = array(&mut cancelled, None);
    assert!(one_by_one(&mut cancelled, id, Action::Cancel).1.contains(KEY));
    cancelled.try_control(1, whole(id), Action::Cancel).unwrap();

    let mut dependent = bench();
    let first = array(&mut dependent, None);
    let conditions: String = (0..1000).map(|index| format!(":{first}_{index}")).collect();
    let id = array(&mut dependent, Some(format!("afterok{conditions}")));
    let (changed, refusal) = one_by_one(&mut dependent, id, hold);
    assert!(changed < 20 && refusal.contains(KEY), "{changed} {refusal}");
}

#[test]
fn a_user_who_is_at_a_limit_does_not_tie_an_administrators_hands() {
    let mut bench = bench();
    let id = array(&mut bench, None);
    one_by_one(&mut bench, id, Action::Hold { for_owner: true });
    let jobs = (10_000..20_000).map(|index| tasks(id, &index.to_string())).collect();
    bench.control_all(1, JobFilter { jobs, ..JobFilter::default() }, Action::Cancel);
    let actions = [Action::Hold { for_owner: false }, Action::Cancel];
    for (index, action) in ["90000", "90001"].into_iter().zip(actions) {
        bench.try_control(1, tasks(id, index), action.clone()).unwrap_err();
        bench.try_control(0, tasks(id, index), action).unwrap();
    }
    bench.update(1, tasks(id, "0"), held("why".into())).unwrap_err();
    bench.update(0, tasks(id, "0"), held("why".into())).unwrap();
}
