//! The state's assertions and checks: that they fail when they should, and that nothing which users, administrators or
//! nodes do makes them fail. The bench checks the state each time that it settles.

use muster_core::domain::*;
use muster_core::state::{Consumer, JobChange};
use muster_core::verbs::*;
use muster_core::{Core, Event, Record, State};
use muster_model::{JobId, Span, StepId, Uid};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use crate::bench::*;

/// Jobs 1 and 2 run on the first node, and array 3 is held. `damage` gets each record on its way back from the store.
fn recovered(damage: impl Fn(&mut Record)) -> State {
    let mut bench = Bench::new(FOUR_NODES);
    bench.submit(Ask::default());
    bench.submit(Ask::default());
    bench.try_submit(1, JobRequest { array: Some("1-4".into()), hold: Some(true), ..JobRequest::default() }).unwrap();
    let mut state = State::default();
    for mut record in bench.core.state().records() {
        damage(&mut record);
        state.apply(Event::Restored(record));
    }
    state.apply(Event::Configured(config(FOUR_NODES)));
    state
}

fn assert_fails(state: &State, words: &str) {
    let problem = state.check().unwrap_err();
    assert!(problem.contains(words), "{problem}");
}

fn edit_allocations(record: &mut Record, edit: impl Fn(&mut Allocation)) {
    if let Record::Job(job) = record
        && let Some(run) = job.status.life.run_mut()
    {
        edit(&mut run.allocations[0]);
    }
}

fn forget_cpus(record: &mut Record) {
    if let Record::Consumption(Consumer::Member(..), consumption) = record {
        consumption.cpus = 0;
    }
}

#[test]
fn the_check_finds_records_that_disagree() {
    assert_eq!(recovered(|_| {}).check(), Ok(()));
    assert_fails(&recovered(forget_cpus), "what the consumers have in use");
    let on_one_core =
        recovered(|record| edit_allocations(record, |allocation| allocation.cores = "0".parse().unwrap()));
    assert_fails(&on_one_core, "a core or a GPU twice");
    let miscounted = recovered(|record| {
        if let Record::Array(array) = record {
            array.ended = 1;
        }
    });
    assert_fails(&miscounted, "4 tasks unended");
}

#[test]
fn a_node_that_has_given_out_more_than_it_offers_is_overbooked() {
    assert!(recovered(|_| {}).overbooked_node().is_none());
    let state = recovered(|record| edit_allocations(record, |allocation| allocation.memory.0 = 5000));
    assert_eq!(state.overbooked_node().map(|node| node.id), Some(NodeId(0)));
}

#[test]
fn the_check_finds_an_index_that_has_drifted() {
    type Drift = fn(&mut State);
    let drifts: [(&str, Drift); 6] = [
        ("the active jobs", |state| state.index.active.clear()),
        ("the timers", |state| _ = state.index.timers.insert((START, JobId(1)))),
        ("the tickets", |state| _ = state.index.tickets.insert(((TicketKind::Gather, 1), JobId(3)))),
        ("the licences", |state| _ = state.index.licenses_used.insert("matlab".into(), 1)),
        ("the arrays' members", |state| state.index.arrays.get_mut(&JobId(3)).unwrap().pending = 3),
        ("the partitions", |state| state.partitions[0].cpus += 1),
    ];
    for (words, drift) in drifts {
        let mut state = recovered(|_| {});
        drift(&mut state);
        assert_fails(&state, words);
    }
}

// In a debug build these three panic. In a release build the check tells of them.

#[test]
#[cfg_attr(debug_assertions, should_panic(expected = "job 1 cannot have the event"))]
fn an_illegal_transition_is_a_bug() {
    let mut state = recovered(|_| {});
    state.apply(Event::Job(JobId(1), JobChange::Life(Transition::Requeue)));
    assert_fails(&state, "job 1 cannot have the event");
}

#[test]
#[cfg_attr(debug_assertions, should_panic(expected = "job 9 is unknown"))]
fn an_event_for_an_unknown_job_is_a_bug() {
    let mut state = recovered(|_| {});
    state.apply(Event::Job(JobId(9), JobChange::Place { place: 1, within_place: -1 }));
    assert_fails(&state, "job 9 is unknown");
}

#[test]
#[cfg_attr(debug_assertions, should_panic(expected = "1 is subtracted from a consumer's CPUs"))]
fn a_subtraction_below_zero_is_a_bug() {
    let mut state = recovered(forget_cpus);
    let outcome = Box::new(Outcome::new(EndState::Cancelled, START));
    state.apply(Event::Job(JobId(1), JobChange::Life(Transition::Stop(outcome))));
    assert_fails(&state, "1 is subtracted from a consumer's CPUs");
}

/// The second drops a node and shrinks the others, and has a prolog, a partition that preempts and no licences.
const SITES: [&str; 2] = [
    r#"
    groups.all = { nodes = "n[1-4]", cpus = 4, memory = "8G" }
    partitions.batch = { groups = ["all"], default = true }
    partitions.urgent = { groups = ["all"], acquire = "incremental", qos = "normal" }
    licenses.matlab = { count = 2 }
    jobs.keep_ended = "3m"
    "#,
    r#"
    groups.all = { nodes = "n[1-3]", cpus = 2, memory = "4G" }
    partitions.batch = { groups = ["all"], default = true, choose = "best-fit" }
    partitions.urgent = { groups = ["all"], tier = 2 }
    scheduling = { preempt = "partition", grace_time = "30s" }
    hooks.prolog = "/prolog"
    "#,
];

#[derive(Debug, Clone)]
enum Move {
    Submit(Vec<JobRequest>),
    /// With the lowest of its tasks alone, or all of it.
    Control(Index, bool, Action),
    Depend(Index, &'static str, Index),
    /// Of the job's present attempt, whether or not the node has it.
    Report(Index, u32, RunPhase, Option<FaultKind>, Option<(StepId, StepEnd, u32)>),
    Step(Index),
    Node(u32, NodeAction),
    Reboot(u32),
    Linger(bool),
    Reload(&'static str),
    Restart,
    Leap(i64),
    Wait(u64),
}

fn request() -> impl Strategy<Value = JobRequest> {
    let rarely = |text: &'static str| proptest::option::weighted(0.25, Just(Name::from(text)));
    let partition = select(&["batch", "urgent", "batch,urgent"][..]);
    let retries = proptest::option::weighted(0.2, Just(1));
    (1..=2u32, 1..=3u32, 1..10u64, partition, (rarely("matlab"), rarely("other"), rarely("twin")), retries).prop_map(
        |(nodes, cpus, limit, partition, (licenses, account, name), retries)| JobRequest {
            ask: Ask {
                min_nodes: Some(nodes),
                cpus_per_task: Some(cpus),
                time_limit: minutes(limit),
                partition: Some(partition.into()),
                licenses,
                account,
                retries,
                ..Ask::default()
            },
            dependency: name.as_ref().map(|_| "singleton".into()),
            labels: Labels { name, ..Labels::default() },
            ..JobRequest::default()
        },
    )
}

fn updating(request: JobRequest) -> Action {
    Action::Update(Box::new(JobUpdate { request, ..JobUpdate::default() }))
}

fn action() -> impl Strategy<Value = Action> {
    let plain = vec![
        Action::Cancel,
        Action::Hold { for_owner: true },
        Action::Release,
        Action::Requeue { hold: false },
        Action::Requeue { hold: true },
        Action::Suspend,
        Action::Resume,
        Action::Top,
        updating(asking(Ask { time_limit: minutes(20), ..Ask::default() })),
        updating(JobRequest {
            labels: Labels { name: Some("twin".into()), ..Labels::default() },
            ..JobRequest::default()
        }),
        updating(JobRequest {
            labels: Labels { comment: Some("x".repeat(2000).into()), ..Labels::default() },
            ..JobRequest::default()
        }),
    ];
    prop_oneof![6 => select(plain), 1 => request().prop_map(updating)]
}

fn report() -> impl Strategy<Value = Move> {
    use FaultKind::*;
    let phase = select(&[RunPhase::Prepared, RunPhase::Started, RunPhase::Ending, RunPhase::Gone, RunPhase::Gone][..]);
    let fault = proptest::option::weighted(0.3, select(&[Node, User, Lost, TimeLimit, Broken, Unwell, Account][..]));
    let ends =
        [StepEnd::Exited, StepEnd::Exited, StepEnd::Preempted, StepEnd::Cancelled, StepEnd::OutOfMemory, StepEnd::Lost];
    let step = proptest::option::weighted(
        0.7,
        (select(&[StepId::BATCH, StepId::BATCH, StepId(0)][..]), select(ends.to_vec()), 0..2u32),
    );
    (any::<Index>(), 0..4u32, phase, fault, step)
        .prop_map(|(job, node, phase, fault, step)| Move::Report(job, node, phase, fault, step))
}

fn any_move() -> impl Strategy<Value = Move> {
    let kinds = select(&["after", "afterok", "afternotok", "aftercorr"][..]);
    let node_action = select(&[NodeAction::Drain, NodeAction::Down, NodeAction::Resume, NodeAction::Resume][..]);
    prop_oneof![
        4 => proptest::collection::vec(request(), 1..=2).prop_map(Move::Submit),
        2 => request().prop_map(|request| Move::Submit(vec![JobRequest { array: Some("1-4%2".into()), ..request }])),
        8 => (any::<Index>(), any::<bool>(), action()).prop_map(|(job, one, action)| Move::Control(job, one, action)),
        2 => (any::<Index>(), kinds, any::<Index>()).prop_map(|(job, kind, target)| Move::Depend(job, kind, target)),
        8 => report(),
        1 => any::<Index>().prop_map(Move::Step),
        2 => (0..4u32, node_action).prop_map(|(node, action)| Move::Node(node, action)),
        2 => (0..4u32).prop_map(Move::Reboot),
        2 => any::<bool>().prop_map(Move::Linger),
        1 => select(&SITES[..]).prop_map(Move::Reload),
        1 => prop_oneof![Just(Move::Restart), (-900..900i64).prop_map(Move::Leap)],
        3 => (1..400u64).prop_map(Move::Wait),
    ]
}

/// Many of the moves are refused.
fn play(bench: &mut Bench, step: Move) {
    let jobs: Vec<Job> = bench.core.state().jobs().cloned().collect();
    let now = bench.core.now();
    match step {
        Move::Submit(parts) => _ = bench.submit_parts(1, parts),
        Move::Control(..) | Move::Depend(..) | Move::Report(..) | Move::Step(_) if jobs.is_empty() => {}
        Move::Control(job, is_one_task, action) => {
            let job = job.get(&jobs);
            let selector = match job.status.member.indices().first() {
                Some(index) if is_one_task => tasks(job.family(), &index.to_string()),
                _ => whole(job.id),
            };
            _ = bench.try_control(0, selector, action);
        }
        Move::Depend(job, kind, target) => {
            let dependency = Some(format!("{kind}:{}", target.get(&jobs).family()));
            _ = bench.update(0, whole(job.get(&jobs).id), JobRequest { dependency, ..JobRequest::default() });
        }
        Move::Report(job, node, phase, fault, step) => {
            let job = job.get(&jobs);
            let own = job.life().run().and_then(|run| run.allocations.get(node as usize % 2));
            let mut report = RunReport::new(job.run_key(), phase);
            report.fault = fault.map(|kind| Fault { kind, message: "it went wrong".into() });
            if let Some((step, end, code)) = step {
                let exit = ExitStatus { code, signal: 0 };
                report.ended_steps.push((step, StepResult { exit, end, at: now, ..StepResult::default() }));
            }
            bench.core.on_report(own.map_or(NodeId(node), |own| own.node), &report);
        }
        Move::Step(job) => {
            let launcher = Launcher { host: None, port: 1, key: 0, submit_line: "srun".into() };
            let request = StepRequest { job: job.get(&jobs).id, ..StepRequest::default() };
            _ = bench.core.create_step(&user(1), &[request], &launcher);
        }
        Move::Node(node, action) => {
            let nodes = format!("n{}", node + 1);
            let update =
                NodeUpdate { nodes, action: Some(action), reason: Some("why".into()), ..NodeUpdate::default() };
            _ = bench.core.update_nodes(&user(0), &update);
        }
        Move::Reboot(node) => bench.boot(NodeId(node)),
        Move::Linger(true) => _ = bench.lingering.get_or_insert_default(),
        Move::Linger(false) => bench.stop_lingering(),
        Move::Reload(site) => bench.core.configure(config(site)),
        Move::Restart => {
            let state = bench.core.state();
            bench.core = Core::recover(state.config.clone(), state.records(), Uid::ROOT, now);
            bench.core.keep_events();
        }
        Move::Leap(seconds) => bench.core.on_clock_leap(now, muster_model::Timestamp(now.0 + seconds * 1000)),
        Move::Wait(seconds) => bench.wait(Span::from_secs(seconds)),
    }
    bench.settle();
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_command_or_report_makes_the_state_inconsistent(moves in proptest::collection::vec(any_move(), 1..60)) {
        let mut bench = Bench::new(SITES[0]);
        for step in moves {
            play(&mut bench, step);
            prop_assert_eq!(bench.core.state().check(), Ok(()));
        }
    }
}
