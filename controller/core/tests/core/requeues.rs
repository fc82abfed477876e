//! Jobs that run again, and what may happen while an attempt ends.

use muster_core::domain::*;
use muster_core::explain::Finding;
use muster_core::verbs::*;
use muster_core::{Core, Record};
use muster_model::signal::{SIGCONT, SIGTERM};
use muster_model::{JobId, Span, Uid};

use crate::bench::*;

const REQUEUE: Action = Action::Requeue { hold: false };
const CANCELLED: JobState = JobState::Ended(EndState::Cancelled);
const SIGUSR1: i32 = 10;

fn lingering() -> Bench {
    Bench { lingering: Some(Vec::new()), ..Bench::new(FOUR_NODES) }
}

fn attempt(bench: &Bench, id: JobId) -> u32 {
    bench.job(id).status.attempt.0
}

fn seconds_until_it_runs(bench: &mut Bench, id: JobId) -> u64 {
    let since = bench.core.now();
    while bench.state(id) != JobState::Running {
        bench.wait(Span::from_secs(1));
    }
    (bench.core.now() - since).secs()
}

/// Starts a step, which ends so.
fn run_step(bench: &mut Bench, id: JobId, end: StepEnd, exit: ExitStatus) {
    let launcher = Launcher { host: None, port: 1, key: 0, submit_line: "srun".into() };
    let request = [StepRequest { job: id, ..StepRequest::default() }];
    let (run, step) = bench.core.create_step(&user(1), &request, &launcher).unwrap()[0];
    let node = bench.job(id).life().run().unwrap().first_node();
    let result = StepResult { end, exit, at: bench.core.now(), ..StepResult::default() };
    bench.report(node, run, RunPhase::Started, vec![(step, result)]);
}

#[test]
fn quick_requeues_and_retries_back_off_until_an_attempt_lasts() {
    let mut bench = Bench::new(FOUR_NODES);
    let job = bench.submit(Ask { retries: Some(100), ..Ask::default() });
    let mut delays = Vec::new();
    for round in 0..10 {
        match round % 3 {
            0 => drop(bench.control(job, REQUEUE)),
            1 => bench.exit(job, 1),
            _ => bench.boot(bench.job(job).life().run().unwrap().first_node()),
        }
        bench.settle();
        if round == 9 {
            assert_eq!(bench.core.explain(job).unwrap().causes[1], Finding::QuickRequeues(10));
        }
        delays.push(seconds_until_it_runs(&mut bench, job));
    }
    assert_eq!(delays, [0, 1, 2, 4, 8, 16, 32, 64, 120, 120]);
    bench.wait(Span::from_mins(2));
    bench.control(job, REQUEUE);
    assert_eq!((attempt(&bench, job), bench.state(job)), (11, JobState::Running));
}

#[test]
fn a_cancellation_beats_a_requeue_in_either_order() {
    for actions in [[Action::Cancel, REQUEUE], [REQUEUE, Action::Cancel]] {
        let mut bench = lingering();
        let job = bench.submit(Ask::default());
        for action in actions.into_iter().chain([REQUEUE]) {
            bench.control(job, action);
        }
        bench.stop_lingering();
        assert_eq!(bench.state(job), CANCELLED);
        bench.control(job, REQUEUE);
        assert_eq!(bench.state(job), JobState::Running);
    }
}

#[test]
fn a_job_that_is_cancelled_as_it_times_out_cannot_requeue_itself() {
    let mut bench = lingering();
    let job = bench.submit(nodes(1, 1));
    bench.wait(Span::from_mins(1));
    bench.control(job, Action::Cancel);
    assert_eq!(bench.control(job, REQUEUE).refusals.len(), 1);
    bench.stop_lingering();
    assert_eq!(bench.state(job), JobState::Ended(EndState::Timeout));
}

#[test]
fn cancelling_an_array_reaches_the_tasks_that_are_being_requeued() {
    let mut bench = lingering();
    let array = bench.try_submit(1, JobRequest { array: Some("1-2".into()), ..JobRequest::default() }).unwrap();
    bench.try_control(1, tasks(array, "1"), REQUEUE).unwrap();
    bench.control(array, Action::Cancel);
    bench.stop_lingering();
    assert_eq!(bench.core.state().jobs().map(|job| bench.state(job.id)).collect::<Vec<_>>(), [CANCELLED; 2]);
}

#[test]
fn a_job_is_held_and_changed_while_its_attempt_ends() {
    let mut bench = lingering();
    let job = bench.submit(Ask { account: Some("old".into()), ..nodes(1, 10) });
    bench.control(job, REQUEUE);
    bench.try_control(1, whole(job), Action::Hold { for_owner: true }).unwrap();
    bench.update(1, whole(job), asking(Ask { account: Some("new".into()), ..Ask::default() })).unwrap();
    bench.update(1, whole(job), asking(nodes(2, 20))).unwrap();
    assert_eq!(bench.job(job).shape.account(), "old");
    bench.stop_lingering();
    assert_eq!(bench.reason(job), "JobHeldUser");
    bench.control(job, Action::Release);
    let run = bench.job(job).life().run().unwrap();
    assert_eq!((bench.job(job).shape.account(), run.allocations.len(), Some(run.limit)), ("new", 2, minutes(20)));
}

#[test]
fn only_a_release_lifts_the_hold_of_a_requeue() {
    for (then, expected) in [(REQUEUE, JobState::Pending), (Action::Release, JobState::Running)] {
        let mut bench = lingering();
        let job = bench.submit(Ask::default());
        bench.control(job, Action::Requeue { hold: true });
        bench.try_control(1, whole(job), then).unwrap();
        bench.stop_lingering();
        assert_eq!(bench.state(job), expected);
    }
}

#[test]
fn an_owner_cannot_requeue_their_way_out_of_an_operators_hold() {
    let mut bench = Bench::new(FOUR_NODES);
    let job = bench.submit(Ask::default());
    bench.control(job, Action::Hold { for_owner: false });
    for _ in 0..2 {
        bench.try_control(1, whole(job), Action::SpecialExit).unwrap();
        assert!(bench.try_control(1, whole(job), Action::Release).is_err());
    }
}

#[test]
fn requeueing_some_cancelled_tasks_leaves_the_others() {
    let mut bench = Bench::new(FOUR_NODES);
    let request = JobRequest { hold: Some(true), array: Some("1-5".into()), ..JobRequest::default() };
    let array = bench.try_submit(1, request).unwrap();
    bench.control(array, Action::Cancel);
    bench.try_control(1, tasks(array, "2,4"), REQUEUE).unwrap();
    let jobs: Vec<_> = bench.core.state().jobs().map(|job| (job.to_string(), bench.state(job.id))).collect();
    assert_eq!(jobs, [("1_[1-5:2]".into(), CANCELLED), ("1_[2,4]".into(), JobState::Pending)]);
    assert_eq!(bench.core.state().array(array).map(|array| (array.ended, array.failed)), Some((3, 3)));
}

#[test]
fn a_requeue_is_held_to_the_limits_on_submissions() {
    let mut bench = Bench::new(FOUR_NODES);
    let limits = vec![Limit { scope: LimitScope::User, resource: Limited::Submitted, value: 1 }];
    let qos = Qos { name: NORMAL_QOS.into(), limits, ..Qos::default() };
    bench.core.edit_accounts(&user(0), vec![AccountEdit::PutQos(qos)]).unwrap();
    let first = bench.submit(Ask::default());
    bench.control(first, Action::Cancel);
    let second = bench.submit(Ask::default());
    assert!(bench.try_control(1, whole(first), REQUEUE).is_err());
    assert_eq!(bench.try_control(1, whole(second), REQUEUE), Ok(()));
}

#[test]
fn output_is_kept_when_muster_runs_a_job_again() {
    type Ending = fn(&mut Bench, JobId);
    let lose_node: Ending = |bench, _| bench.boot(NodeId(0));
    let fail: Ending = |bench, job| bench.exit(job, 1);
    let requeue: Ending = |bench, job| drop(bench.control(job, REQUEUE));
    let never_launch: Ending = |bench, job| {
        let fault = Some(Fault { kind: FaultKind::Node, message: "no spool".into() });
        let run = bench.job(job).run_key();
        let node = bench.job(job).life().run().unwrap().first_node();

        bench.core.on_report(node, &RunReport { fault, ..RunReport::new(run, RunPhase::Gone) });
    };
    for (append, endings, expected) in [
        (None, vec![lose_node], true),
        (None, vec![fail], true),
        (Some(false), vec![lose_node], false),
        (None, vec![fail, requeue], false),
        (None, vec![never_launch], false),
        (None, vec![fail, never_launch], true),
    ] {
        let mut bench = Bench::new(FOUR_NODES);
        let labels = Labels { append, ..Labels::default() };
        let job =
            bench.try_submit(1, JobRequest { labels, ..asking(Ask { retries: Some(5), ..Ask::default() }) }).unwrap();
        for end in &endings {
            end(&mut bench, job);
            bench.settle();
            seconds_until_it_runs(&mut bench, job);
        }
        assert_eq!((attempt(&bench, job), bench.job(job).appends()), (endings.len() as u32, expected));
    }
}

/// A job on every node, in its grace time.
fn preempted(parts: Vec<Ask>) -> (Bench, JobId) {
    let mut bench = Bench::new(&format!(
        "{FOUR_NODES}
         partitions.urgent = {{ groups = [\"big\"], tier = 2 }}
         scheduling = {{ preempt = \"partition\", grace_time = \"30s\" }}"
    ));
    let job = bench.submit_parts(1, parts.into_iter().map(asking).collect()).unwrap().job;
    bench.submit(Ask { partition: Some("urgent".into()), ..nodes(1, 10) });
    bench.signals.dedup();
    (bench, job)
}

#[test]
fn the_grace_time_begins_with_sigterm_or_the_jobs_own_warning_in_every_part() {
    let warning = Some(WarningSignal { signal: SIGUSR1, before: Span::from_secs(60), batch: true });
    let (bench, job) = preempted(vec![Ask { signal: warning, ..nodes(2, 10) }, nodes(2, 10)]);
    let second = JobId(job.0 + 1);
    let steps = SignalTarget::Steps;
    assert_eq!(
        bench.signals,
        [(job, SIGUSR1, SignalTarget::Batch), (second, SIGCONT, steps), (second, SIGTERM, steps)]
    );
}

#[test]
fn a_job_that_its_warning_cut_short_is_preempted_whatever_its_exit_status() {
    let killed = ExitStatus { signal: SIGTERM as u32, code: 0 };
    let completed = JobState::Ended(EndState::Completed);
    for (requeue, end, exit, code, expected) in [
        (true, StepEnd::Exited, killed, 143, JobState::Pending),
        (true, StepEnd::Preempted, ExitStatus::default(), 0, JobState::Pending),
        (false, StepEnd::Preempted, ExitStatus::default(), 0, JobState::Ended(EndState::Preempted)),
        (true, StepEnd::Exited, ExitStatus::default(), 0, completed),
    ] {
        let (mut bench, job) = preempted(vec![Ask { requeue: Some(requeue), ..nodes(4, 10) }]);
        run_step(&mut bench, job, end, exit);
        bench.exit(job, code);
        assert_eq!((bench.state(job), bench.job(job).appends()), (expected, expected == JobState::Pending));
    }
}

#[test]
fn a_part_that_may_not_be_preempted_protects_the_whole_job() {
    let urgent = Ask { partition: Some("urgent".into()), ..nodes(1, 10) };
    let (mut bench, job) = preempted(vec![urgent, nodes(3, 10)]);
    bench.wait(Span::from_mins(1));
    assert_eq!((attempt(&bench, job), bench.signals.len()), (0, 0));
}

#[test]
fn a_script_may_recover_from_a_step_that_ran_out_of_memory() {
    for (code, expected) in [(0, EndState::Completed), (1, EndState::OutOfMemory)] {
        let mut bench = Bench::new(FOUR_NODES);
        let job = bench.submit(Ask::default());
        run_step(&mut bench, job, StepEnd::OutOfMemory, ExitStatus { signal: 9, code: 0 });
        bench.exit(job, code);
        assert_eq!(bench.state(job), JobState::Ended(expected));
    }
}

#[test]
fn no_other_hold_replaces_that_of_a_restore() {
    let mut bench = Bench::new(FOUR_NODES);
    let job = bench.try_submit(1, JobRequest { hold: Some(true), ..JobRequest::default() }).unwrap();
    let mut records = bench.core.state().records();
    for record in &mut records {
        if let Record::Job(job) = record {
            job.status.gates.hold = Some(Hold::Restored);
        }
    }
    bench.core = Core::recover(config(FOUR_NODES), records, Uid::ROOT, START);
    for action in [Action::Hold { for_owner: true }, Action::Requeue { hold: true }] {
        bench.control(job, action);
        assert_eq!(bench.job(job).status.gates.hold, Some(Hold::Restored));
    }
}

#[test]
fn no_series_of_an_owners_commands_lifts_an_administrators_hold() {
    let release =
        || JobUpdate { request: JobRequest { hold: Some(false), ..Default::default() }, ..Default::default() };
    let actions = [
        Action::Cancel,
        Action::Hold { for_owner: true },
        Action::Release,
        Action::Requeue { hold: false },
        Action::Requeue { hold: true },
        Action::SpecialExit,
        Action::Update(Box::new(release())),
    ];
    let array = JobRequest { array: Some("1-2".into()), ..asking(nodes(1, 5)) };
    for parts in [vec![asking(nodes(1, 5))], vec![array], vec![asking(nodes(1, 5)); 2]] {
        for is_running in [false, true] {
            for series in 0..actions.len().pow(3) {
                let mut bench = Bench::new(FOUR_NODES);
                let mut parts = parts.clone();
                parts[0].hold = Some(!is_running);
                let job = bench.submit_parts(1, parts).unwrap().job;
                bench.control(job, Action::Hold { for_owner: false });
                for place in 0..3 {
                    let action = &actions[series / actions.len().pow(place) % actions.len()];
                    let _ = bench.try_control(1, whole(job), action.clone());
                }
                let _ = bench.try_control(1, whole(job), Action::Release);
                for record in bench.core.state().jobs() {
                    assert_eq!(record.status.gates.hold, Some(Hold::Admin), "{record} in series {series}");
                }
            }
        }
    }
}
