//! Jobs that leave their GPUs idle.

use muster_core::Notice;
use muster_core::domain::*;
use muster_core::verbs::{Action, GpuReport, JobState};
use muster_model::{JobId, Span};

use crate::bench::*;

const POLICY: &str = ", idle_gpus = { warn_after = '10m', cancel_after = '30m' }";

fn site(policy: &str) -> String {
    format!(
        r#"groups.g = {{ nodes = "g[1-2]", cpus = 4, memory = "8G", gres = [{{ name = "gpu", count = 2 }}] }}
        partitions.p = {{ groups = ["g"], default = true{policy} }}
        jobs.keep_ended = "9d""#
    )
}

fn on_gpus(count: u32) -> Ask {
    Ask { gres: Some("gpu:1".into()), ..nodes(count, 9000) }
}

/// Each minute, these nodes say for how many minutes their job's cards have been idle.
fn report(bench: &mut Bench, nodes: &[u32], idle_minutes: impl IntoIterator<Item = u64>) {
    for idle in idle_minutes {
        bench.wait(Span::from_mins(1));
        for &node in nodes {
            let job = bench
                .core
                .state()
                .jobs()
                .find(|job| job.life().alive().is_some_and(|run| run.allocation(NodeId(node)).is_some()));
            let Some(run) = job.map(Job::run_key) else { continue };
            bench.core.on_gpu_report(
                NodeId(node),
                run,
                GpuReport { idle_for: Span::from_mins(idle), ..GpuReport::default() },
            );
        }
        bench.settle();
    }
}

fn announcements(bench: &Bench) -> usize {
    bench.notices.iter().filter(|notice| matches!(notice, Notice::GpusIdle { .. })).count()
}

fn is_cancelled(bench: &Bench, job: JobId) -> bool {
    bench.state(job) == JobState::Ended(EndState::Cancelled)
}

#[test]
fn by_default_there_is_one_event_and_nothing_else() {
    let mut bench = Bench::new(&site(""));
    let job = bench.submit(on_gpus(1));
    report(&mut bench, &[0], 1..600);
    assert_eq!((announcements(&bench), bench.lines.len(), bench.state(job)), (1, 0, JobState::Running));
}

#[test]
fn a_job_is_cancelled_only_when_the_cards_of_all_its_nodes_and_parts_are_known_to_be_idle() {
    for parts in [vec![asking(on_gpus(2))], vec![asking(on_gpus(1)); 2]] {
        let mut bench = Bench::new(&site(POLICY));
        let job = bench.submit_parts(1, parts).unwrap().job;
        report(&mut bench, &[0], 1..60);
        assert_eq!(announcements(&bench), 0);
        report(&mut bench, &[0, 1], 60..80);
        assert_eq!((announcements(&bench), is_cancelled(&bench, job)), (1, false));
        report(&mut bench, &[0], [0]);
        report(&mut bench, &[0, 1], 1..30);
        assert_eq!((announcements(&bench), is_cancelled(&bench, job)), (2, false));
        report(&mut bench, &[0, 1], [30]);
        assert!(bench.core.state().jobs().all(|part| is_cancelled(&bench, part.id)));
        assert!(bench.job(job).life().outcome().unwrap().to_string().contains("its GPUs were idle for 30m"));
    }
}

#[test]
fn a_policy_that_comes_with_a_reload_gives_the_whole_notice() {
    let mut bench = Bench::new(&site(""));
    let job = bench.submit(on_gpus(1));
    report(&mut bench, &[0], 1..100);
    bench.reload(&site(POLICY));
    report(&mut bench, &[0], 100..120);
    assert_eq!((bench.lines.len(), is_cancelled(&bench, job)), (1, false));
    report(&mut bench, &[0], [120]);
    assert!(is_cancelled(&bench, job));
}

#[test]
fn a_suspended_job_is_not_idle_and_a_new_attempt_starts_afresh() {
    let mut bench = Bench::new(&site(POLICY));
    let job = bench.submit(on_gpus(1));
    report(&mut bench, &[0], 1..20);
    bench.control(job, Action::Suspend);
    report(&mut bench, &[0], 20..90);
    bench.control(job, Action::Resume);
    bench.control(job, Action::Requeue { hold: false });
    report(&mut bench, &[0, 1], 1..30);
    assert_eq!((announcements(&bench), bench.state(job)), (2, JobState::Running));
}

#[test]
fn work_that_was_never_reported_takes_the_warning_back() {
    let mut bench = Bench::new(&site(POLICY));
    let job = bench.submit(on_gpus(1));
    report(&mut bench, &[0], 1..15);
    bench.wait(Span::from_mins(100));
    report(&mut bench, &[0], 40..60);
    assert_eq!((bench.lines.len(), is_cancelled(&bench, job)), (2, false));
}
