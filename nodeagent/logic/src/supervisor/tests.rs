use muster_model::StepId;

use super::fake::{FakeStep, FakeTask};
use super::*;

const KILL_WAIT: u64 = 30_000;
const FOREVER: u64 = 1 << 40;

fn script() -> pb::Supervise {
    pb::Supervise {
        step: StepId::BATCH.0,
        node: "n1".into(),
        lease: i64::MAX,
        kill_wait_millis: KILL_WAIT,
        sample_millis: 10_000,
        batch: Some(pb::Batch::default()),
        ..Default::default()
    }
}

fn step() -> pb::Supervise {
    pb::Supervise { step: 0, batch: None, launch: Some(pb::LaunchStep::default()), ..script() }
}

/// Each task is how long it runs and its exit code.
fn tasks(tasks: &[(u64, u32)]) -> FakeStep {
    FakeStep::new(Timestamp(0), tasks.iter().map(|&(millis, code)| FakeTask { runs_for: Span(millis), code }).collect())
}

fn run_until(supervisor: &mut Supervisor<FakeStep>, until: i64) -> Option<pb::StepOutcome> {
    loop {
        let next = supervisor.next_event().unwrap_or(Timestamp(until)).clamp(supervisor.io.now, Timestamp(until));
        let outcome = supervisor.run_at(next);
        if outcome.is_some() || next == Timestamp(until) {
            return outcome;
        }
    }
}

/// How it ended, its status as a shell has it, and when the supervisor was done.
fn finish(supervisor: &mut Supervisor<FakeStep>) -> (StepEnd, u32, i64) {
    let result = run_until(supervisor, 1_000_000).unwrap().result.unwrap();
    (result.end(), shell_status(result.exit.unwrap()), supervisor.io.now.0)
}

fn order(supervisor: &mut Supervisor<FakeStep>, at: i64, order: Order) {
    assert_eq!(run_until(supervisor, at), None);
    supervisor.handle(Input::Order(order));
}

fn first_time(supervisor: &Supervisor<FakeStep>, signal: i32) -> Option<i64> {
    supervisor.io.signals.iter().find(|(_, sent)| *sent == signal).map(|(at, _)| at.0)
}

#[test]
fn a_step_has_the_worst_status_of_its_tasks() {
    let mut supervisor = Supervisor::start(step(), tasks(&[(100, 1), (200, 7), (300, 0)]));
    assert_eq!(finish(&mut supervisor), (StepEnd::Exited, 7, 300));
    assert_eq!(supervisor.io.signals, []);
}

#[test]
fn tasks_killed_for_a_failure_do_not_hide_its_status() {
    let mut supervisor = Supervisor::start(step(), tasks(&[(100, 3), (FOREVER, 0)]));
    run_until(&mut supervisor, 150);
    supervisor.handle(Input::Srun(SrunRequest::Stop(pb::StopStep { failed: true, at_once: true })));
    assert_eq!(finish(&mut supervisor), (StepEnd::Exited, 3, 150));
}

#[test]
fn a_time_limit_gives_sigterm_and_after_kill_wait_sigkill() {
    let clock = pb::RunClock { deadline: Some(60_000), warn_at: Some(50_000), ..Default::default() };
    let order = pb::Supervise { clock: Some(clock), warning_signal: libc::SIGUSR1, ..script() };
    let mut supervisor = Supervisor::start(order, tasks(&[(FOREVER, 0)]));
    supervisor.io.linger_for = Span(FOREVER);
    assert_eq!(finish(&mut supervisor), (StepEnd::TimeLimit, 137, 90_000));
    let times = [libc::SIGUSR1, SIGTERM, SIGKILL].map(|signal| first_time(&supervisor, signal));
    assert_eq!(times, [Some(50_000), Some(60_000), Some(90_000)]);
    assert_eq!(supervisor.io.lines, ["muster-step: error: *** JOB 0 ON n1 CANCELLED AT 60000 DUE TO TIME LIMIT ***"]);
}

#[test]
fn a_suspension_does_not_count_against_a_step_limit() {
    let launch = pb::LaunchStep { time_limit_millis: Some(10_000), ..Default::default() };
    let mut supervisor = Supervisor::start(pb::Supervise { launch: Some(launch), ..step() }, tasks(&[(FOREVER, 0)]));
    order(&mut supervisor, 4_000, Order::Clock(pb::RunClock { suspended: true, ..Default::default() }));
    assert!(supervisor.io.is_suspended);
    order(&mut supervisor, 50_000, Order::Clock(pb::RunClock::default()));
    assert_eq!(finish(&mut supervisor), (StepEnd::TimeLimit, 143, 56_000));
}

#[test]
fn a_lease_that_runs_out_kills_at_once_even_during_kill_wait() {
    let mut supervisor = Supervisor::start(pb::Supervise { lease: 5_000, ..script() }, tasks(&[(FOREVER, 0)]));
    supervisor.io.linger_for = Span(FOREVER);
    order(&mut supervisor, 1_000, Order::Lease(8_000));
    order(&mut supervisor, 6_000, Order::End(run_end(Ending::Cancelled, "")));
    assert_eq!(finish(&mut supervisor), (StepEnd::Cancelled, 137, 8_000));
}

#[test]
fn nothing_starts_after_the_lease() {
    let mut supervisor = Supervisor::start(pb::Supervise { lease: 0, ..script() }, tasks(&[(100, 0)]));
    assert!(!supervisor.io.any_task_is_running());
    let outcome = run_until(&mut supervisor, 1).unwrap();
    assert_eq!(outcome.result.unwrap().end(), StepEnd::Lost);
    assert_eq!(outcome.fault.unwrap().kind(), FaultKind::Lost);
}

#[test]
fn a_step_whose_tasks_have_ended_keeps_its_outcome_and_does_not_wait_for_its_reader() {
    let mut supervisor = Supervisor::start(step(), tasks(&[(100, 4)]));
    run_until(&mut supervisor, 50);
    supervisor.io.srun_hangs = true;
    order(&mut supervisor, 500_000, Order::End(run_end(Ending::Cancelled, "")));
    assert_eq!(supervisor.advance(), None);
    assert_eq!(finish(&mut supervisor), (StepEnd::Exited, 4, 502_000));
}

#[test]
fn an_srun_that_cannot_be_reached_is_given_up() {
    let mut supervisor = Supervisor::start(step(), tasks(&[(100, 0)]));
    supervisor.io.srun_hangs = true;
    assert_eq!(finish(&mut supervisor), (StepEnd::Cancelled, 1, 120_000));
}

#[test]
fn a_task_that_exits_at_the_signal_of_a_preemption_was_preempted() {
    let mut supervisor = Supervisor::start(script(), tasks(&[(2_000, 0)]));
    supervisor.io.linger_for = Span(FOREVER);
    let signal = pb::StepSignal { signal: SIGTERM, preempts: true, ..Default::default() };
    order(&mut supervisor, 1_000, Order::Signal(signal));
    assert_eq!(finish(&mut supervisor), (StepEnd::Preempted, 0, 2_000));
}

#[test]
fn without_a_cgroup_shared_pages_count_once_against_the_limit() {
    let mut supervisor = Supervisor::start(pb::Supervise { memory: 100, ..script() }, tasks(&[(FOREVER, 0)]));
    supervisor.io.resident_bytes = Memory(300).bytes();
    supervisor.io.exact_bytes = Memory(100).bytes();
    assert_eq!(run_until(&mut supervisor, 100_000), None);
    supervisor.io.exact_bytes += 1;
    assert_eq!(finish(&mut supervisor).0, StepEnd::OutOfMemory);
}

#[test]
fn tasks_that_sigkill_does_not_end_are_reported_as_stuck() {
    let mut supervisor = Supervisor::start(script(), tasks(&[(FOREVER, 0)]));
    supervisor.io.is_unkillable = true;
    supervisor.handle(Input::Terminated);
    let is_stuck = |supervisor: &Supervisor<FakeStep>| supervisor.io.notices.contains(&Notice::Stuck(pb::Empty {}));
    assert_eq!(run_until(&mut supervisor, 59_999), None);
    assert!(!is_stuck(&supervisor));
    assert_eq!(run_until(&mut supervisor, 60_000), None);
    assert!(is_stuck(&supervisor));
}

fn in_container(runs_for: u64, closing_takes: u64) -> Supervisor<FakeStep> {
    let mut io = tasks(&[(runs_for, 0)]);
    io.closing_takes = Some(Span(closing_takes));
    Supervisor::start(script(), io)
}

#[test]
fn saving_a_container_may_take_long_and_is_not_taken_for_a_stuck_process() {
    let mut supervisor = in_container(100, 600_000);
    assert_eq!(finish(&mut supervisor), (StepEnd::Exited, 0, 600_100));
    assert_eq!(supervisor.io.saves, Some(true));
    assert!(!supervisor.io.notices.contains(&Notice::Stuck(pb::Empty {})));
}

#[test]
fn a_step_whose_saving_is_cut_short_has_failed() {
    let mut supervisor = in_container(100, FOREVER);
    order(&mut supervisor, 5000, Order::End(run_end(Ending::Cancelled, "")));
    assert_eq!(finish(&mut supervisor), (StepEnd::Exited, 1, 5000 + KILL_WAIT as i64));
    assert_eq!(supervisor.io.lines, [lines::keeper_killed(&script())]);
}

#[test]
fn of_the_steps_that_are_ended_only_one_at_its_time_limit_is_saved() {
    for (ending, saves, at) in
        [(Ending::TimeLimit, true, 31_000), (Ending::Cancelled, false, 31_000), (Ending::Stale, false, 3000)]
    {
        let mut supervisor = in_container(FOREVER, FOREVER);
        order(&mut supervisor, 1000, Order::End(run_end(ending, "")));
        assert_eq!((finish(&mut supervisor).2, supervisor.io.saves), (at, Some(saves)));
    }
}
