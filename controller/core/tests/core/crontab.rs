//! Recurring jobs.

use muster_core::domain::*;
use muster_core::verbs::*;
use muster_model::{JobId, Span, Uid};

use crate::bench::*;

const HOUR: Span = Span::from_mins(60);

fn site() -> Bench {
    Bench::new(&format!("{FOUR_NODES}jobs = {{ scrontab = \"on\", keep_ended = \"0\" }}"))
}

fn install(bench: &mut Bench, old: &[JobId], entries: &[(&str, Ask)]) -> Result<Vec<JobId>, TableRefusal> {
    let submission = |(times, ask): &(&str, Ask)| {
        let labels = Labels { cron_times: Some((*times).into()), ..Labels::default() };
        let parts = vec![JobRequest { labels, ..asking(ask.clone()) }];
        Submission { key: 0, kind: JobKind::Batch, parts, session: 0, history: Default::default() }
    };
    let new: Vec<Submission> = entries.iter().map(submission).collect();
    let accepted = bench.core.replace_crontab(&user(1), Uid(1), old, &new);
    bench.settle();
    Ok(accepted?.iter().map(|accepted| accepted.job).collect())
}

#[test]
fn an_entry_runs_at_each_time_with_its_retries_renewed_and_skips_those_that_it_overruns() {
    let mut bench = site();
    let job = install(&mut bench, &[], &[("@hourly", Ask { retries: Some(1), ..nodes(1, 600) })]).unwrap()[0];
    for _ in 0..2 {
        assert_eq!(bench.reason(job), "BeginTime");
        bench.wait(HOUR);
        bench.exit(job, 1);
        assert_eq!(bench.state(job), JobState::Running);
        bench.exit(job, 1);
    }
    bench.wait(Span(3 * HOUR.0));
    bench.exit(job, 0);
    assert_eq!(bench.job(job).status.gates.begin, Some(START + Span(6 * HOUR.0)));
    let ends = bench.notices.iter().filter(|notice| **notice == muster_core::Notice::JobEnded(job));
    assert_eq!(ends.count(), 3);
}

#[test]
fn a_clock_that_goes_back_does_not_bring_a_time_again() {
    let mut bench = site();
    let job = install(&mut bench, &[], &[("@hourly", nodes(1, 5))]).unwrap()[0];
    bench.wait(HOUR);
    bench.core.on_clock_leap(bench.core.now(), bench.core.now() - Span::from_secs(30));
    // The leap has dropped the nodes' links.
    bench.settle();
    bench.exit(job, 0);
    bench.wait(Span::from_secs(60));
    assert_eq!(bench.job(job).status.gates.begin, Some(START + Span(2 * HOUR.0)));
}

#[test]
fn a_new_table_takes_effect_whole_or_not_at_all_and_lets_a_running_job_finish() {
    let mut bench = site();
    let old = install(&mut bench, &[], &[("@hourly", nodes(1, 5)), ("@yearly", nodes(1, 5))]).unwrap();
    bench.wait(HOUR);
    let refusal = install(&mut bench, &old, &[("@daily", nodes(1, 5)), ("@daily", nodes(9, 5))]).unwrap_err();
    assert_eq!((refusal.entry, bench.core.state().jobs().filter(|job| job.recurs()).count()), (Some(1), 2));

    install(&mut bench, &old, &[]).unwrap();
    assert_eq!(bench.state(old[0]), JobState::Running);
    bench.exit(old[0], 0);
    bench.wait(HOUR);
    assert_eq!(bench.core.state().jobs().count(), 0);
}

#[test]
fn only_a_table_makes_a_job_recur() {
    let labels = Labels { cron_times: Some("@daily".into()), ..Labels::default() };
    assert!(site().try_submit(1, JobRequest { labels, ..JobRequest::default() }).is_err());
    assert!(install(&mut Bench::new(FOUR_NODES), &[], &[("@daily", Ask::default())]).is_err());
}
