//! The controller's prolog and epilog, and the exit codes for which a site runs a job again.

use muster_core::domain::*;
use muster_model::Span;

use crate::bench::*;

fn site() -> Bench {
    Bench::new(&format!("{FOUR_NODES}hooks = {{ controller_prolog = \"/p\", controller_epilog = \"/e\" }}"))
}

fn answer(bench: &mut Bench, result: Result<(), &str>) {
    let run = bench.prologs.remove(0);
    bench.core.on_prolog(run, result.map_err(String::from));
    bench.settle();
}

#[test]
fn a_job_starts_when_the_prolog_of_each_part_has_succeeded_and_each_gets_an_epilog() {
    let mut bench = site();
    let job = bench.submit_parts(1, vec![asking(nodes(1, 5)), asking(nodes(1, 5))]).unwrap().job;
    answer(&mut bench, Ok(()));
    assert_eq!(bench.state(job), JobState::Configuring);
    answer(&mut bench, Ok(()));
    bench.exit(job, 3);
    let ended: Vec<_> =
        bench.epilogs.iter().map(|part| (part.id.0 - job.0, part.life().ended().unwrap().exit.code)).collect();
    assert_eq!(ended, [(0, 3), (1, 3)]);
}

#[test]
fn a_prolog_may_wait_long_for_its_turn_and_one_that_fails_drains_no_node_and_in_the_end_holds_the_job() {
    let mut bench = site();
    let job = bench.submit(Ask { requeue: Some(false), ..nodes(1, 5) });
    bench.wait(Span::from_mins(60));
    assert_eq!((bench.state(job), bench.job(job).status.attempt.0), (JobState::Configuring, 0));
    let given_up = bench.prologs[0];
    answer(&mut bench, Err("took too long"));
    // The answer for the attempt that was given up does not start the next.
    bench.core.on_prolog(given_up, Ok(()));
    bench.settle();
    assert_eq!((bench.state(job), bench.job(job).status.attempt.0), (JobState::Configuring, 1));
    while !bench.prologs.is_empty() {
        answer(&mut bench, Err("failed"));
        bench.wait(Span::from_secs(40));
    }
    assert_eq!(bench.reason(job), "launch failed requeued held");
    assert!(bench.why(job).contains("could not be started: the controller's prolog failed"));
    assert!(bench.core.state().nodes().iter().all(Node::is_ready));
    assert_eq!(bench.epilogs.len(), bench.job(job).status.attempt.0 as usize);
}

#[test]
fn listed_exit_codes_requeue_or_hold_a_job_that_may_run_again() {
    let mut bench =
        Bench::new(&format!("{FOUR_NODES}jobs = {{ requeue_exit_codes = [75], requeue_hold_exit_codes = [99] }}"));
    let job = bench.submit(Ask { retries: Some(1), ..nodes(2, 5) });
    bench.exit(job, 75);
    let status = &bench.job(job).status;
    assert_eq!((status.attempt.0, status.retries_used, bench.job(job).appends()), (1, 0, true));
    bench.exit(job, 99);
    assert_eq!(bench.core.listed_state(bench.job(job)), JobState::SpecialExit);
    assert!(bench.why(job).starts_with("it has exited with code 99"));

    let once = bench.submit(Ask { requeue: Some(false), ..nodes(1, 5) });
    bench.exit(once, 75);
    assert_eq!(bench.state(once), JobState::Ended(EndState::Failed));
}
