//! Mail at parts of the time limit.

use muster_core::domain::*;
use muster_core::verbs::{Action, Hello, JobState, RunPhase, RunReport};
use muster_core::{Core, Notice};
use muster_model::{JobId, Span, StepId, Uid};

use crate::bench::*;

fn submit(bench: &mut Bench, types: &str) -> JobId {
    let labels = Labels { mail_type: Some(MailTypes::parse(types).unwrap()), ..Labels::default() };
    bench.try_submit(1, JobRequest { ask: nodes(1, 100), labels, ..JobRequest::default() }).unwrap()
}

/// The percentages that are announced within so many minutes.
fn after(bench: &mut Bench, minutes: u64) -> Vec<u32> {
    bench.wait(Span::from_mins(minutes));
    let percent = |notice| if let Notice::TimeUsed { percent, .. } = notice { Some(percent) } else { None };
    bench.notices.drain(..).filter_map(percent).collect()
}

#[test]
fn each_reminder_that_was_asked_for_comes_once_and_on_time() {
    let mut bench = Bench::new(FOUR_NODES);
    let job = submit(&mut bench, "TIME_LIMIT_50,TIME_LIMIT_90");
    submit(&mut bench, "ALL,TIME_LIMIT");
    assert_eq!(
        [49, 1, 39, 1, 9].map(|minutes| after(&mut bench, minutes)),
        [vec![], vec![50], vec![], vec![90], vec![]]
    );
    assert_eq!(bench.state(job), JobState::Running);
    bench.wait(Span::from_mins(1));
    assert_eq!(bench.state(job), JobState::Ended(EndState::Timeout));
}

#[test]
fn time_that_is_spent_suspended_does_not_count_and_a_new_attempt_starts_afresh() {
    let mut bench = Bench::new(FOUR_NODES);
    let job = submit(&mut bench, "TIME_LIMIT_50");
    bench.control(job, Action::Suspend);
    assert_eq!(after(&mut bench, 200), []);
    bench.control(job, Action::Resume);
    assert_eq!([49, 1].map(|minutes| after(&mut bench, minutes)), [vec![], vec![50]]);
    bench.control(job, Action::Requeue { hold: false });
    assert_eq!([49, 5].map(|minutes| after(&mut bench, minutes)), [vec![], vec![50]]);
}

fn reconnect_node_of(bench: &mut Bench, job: JobId) {
    let node = bench.job(job).life().run().unwrap().first_node();
    let record = bench.core.state().node(node).record.clone();
    let report =
        RunReport { running_steps: vec![StepId::BATCH], ..RunReport::new(bench.job(job).run_key(), RunPhase::Started) };
    let hello = Hello {
        incarnation: record.incarnation,
        hardware: record.hardware.unwrap(),
        address: None,
        peer_address: None,
        problem: None,
        runs: vec![report],
        receipts: Default::default(),
    };
    bench.core.on_hello(node, hello);
}

#[test]
fn a_restart_repeats_none_and_sends_only_the_latest_that_it_missed() {
    let mut bench = Bench::new(FOUR_NODES);
    let job = submit(&mut bench, "TIME_LIMIT_50,TIME_LIMIT_80,TIME_LIMIT_90");
    assert_eq!(after(&mut bench, 51), [50]);
    for (away, expected) in [(1, vec![]), (40, vec![90])] {
        let now = bench.core.now() + Span::from_mins(away);
        bench.core = Core::recover(config(FOUR_NODES), bench.core.state().records(), Uid::ROOT, now);
        reconnect_node_of(&mut bench, job);
        assert_eq!(after(&mut bench, 1), expected);
    }
}
