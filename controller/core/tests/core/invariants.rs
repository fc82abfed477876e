//! What must hold whatever users do and whichever nodes fail.

use std::collections::{BTreeMap, BTreeSet};

use muster_core::domain::*;
use muster_core::sched::Blocker;
use muster_core::verbs::{Action, JobState};
use muster_core::{Core, Event, State};
use muster_model::{JobId, Memory, Span, Timestamp, Uid};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use crate::bench::*;

/// The GPUs of n3 have two shards and four, and those of n4 have three each.
const WITH_SHARDS: &str = r#"
    groups.small = { nodes = "n[1-2]", cpus = 4, memory = "8G", features = ["small"] }
    groups.uneven = { nodes = "n3", cpus = 4, memory = "8G", gres = [
        { name = "gpu", count = 2 }, { name = "shard", count = 2, gpus = [0] }, { name = "shard", count = 4 },
    ] }
    groups.even = { nodes = "n4", cpus = 4, memory = "8G", gres = [{ name = "gpu", count = 2 }, { name = "shard", count = 6 }] }
    partitions.batch = { groups = ["small", "uneven", "even"], default = true }
    licenses.matlab = { count = 2 }
"#;

#[derive(Debug, Clone)]
enum Move {
    Submit(Box<Ask>, Option<Index>, bool),
    Exit(Index, u32),
    Control(Index, Action),
    Reboot(u32),
    Wait(u64),
}

fn ask() -> impl Strategy<Value = Ask> {
    let rarely = |strategy| proptest::option::weighted(0.25, strategy);
    let size = (1..=4u32, proptest::option::of(1..=3u32), 1..=3u32, proptest::option::of(1..9000u64));
    let extras = (
        rarely(select(&["gpu:1", "gpu:2"][..])),
        rarely(select(&["matlab", "matlab:2"][..])),
        rarely(select(&["small"][..])),
    );
    (size, extras, proptest::bool::weighted(0.2), 1..60u64).prop_map(
        |((nodes, tasks, cpus, memory), (gres, licenses, feature), whole, limit)| Ask {
            min_nodes: Some(nodes),
            tasks_per_node: tasks,
            cpus_per_task: Some(cpus),
            memory: memory.map(|mib| MemoryNeed::PerNode(Memory(mib))),
            gres: gres.map(Name::from),
            licenses: licenses.map(Name::from),
            constraint: feature.map(Name::from),
            exclusive: whole.then_some(Exclusive::Node),
            time_limit: minutes(limit),
            ..Ask::default()
        },
    )
}

/// Jobs come, and end early or at their limit.
fn workload() -> impl Strategy<Value = Move> {
    prop_oneof![
        6 => ask().prop_map(|ask| Move::Submit(Box::new(ask), None, false)),
        2 => (any::<Index>(), 0..2u32).prop_map(|(job, code)| Move::Exit(job, code)),
        2 => (1..1200u64).prop_map(Move::Wait),
    ]
}

/// The same moves, by small jobs that all want GPUs or shards.
fn on_gpus(moves: impl Strategy<Value = Move>) -> impl Strategy<Value = Move> {
    let gres = select(&["gpu:1", "gpu:2", "shard:1", "shard:1", "shard:2", "shard:2", "shard:3", "shard:4"][..]);
    (moves, gres, select(&[1, 1, 1, 2][..])).prop_map(|(step, gres, nodes)| match step {
        Move::Submit(ask, after, array) => {
            let memory = Some(MemoryNeed::PerNode(Memory(100)));
            let exclusive = ask.exclusive.filter(|_| ask.cpus_per_task == Some(1));
            let ask = Ask {
                min_nodes: Some(nodes),
                gres: Some(gres.into()),
                memory,
                exclusive,
                time_limit: ask.time_limit,
                ..Ask::default()
            };
            Move::Submit(Box::new(ask), after, array)
        }
        other => other,
    })
}

fn site_and_moves<S: Strategy<Value = Move> + 'static>(
    moves: fn() -> S,
    most: usize,
) -> impl Strategy<Value = (&'static str, Vec<Move>)> {
    prop_oneof![
        (Just(FOUR_NODES), proptest::collection::vec(moves(), 1..most)),
        (Just(WITH_SHARDS), proptest::collection::vec(on_gpus(moves()), 1..most)),
    ]
}

fn anything() -> impl Strategy<Value = Move> {
    let actions = [
        Action::Cancel,
        Action::Hold { for_owner: true },
        Action::Release,
        Action::Requeue { hold: false },
        Action::Suspend,
        Action::Resume,
    ];
    prop_oneof![
        8 => workload(),
        2 => (ask(), proptest::option::of(any::<Index>()), any::<bool>()).prop_map(|(ask, after, array)| Move::Submit(Box::new(ask), after, array)),
        3 => (any::<Index>(), select(actions.to_vec())).prop_map(|(job, action)| Move::Control(job, action)),
        1 => (0..4u32).prop_map(Move::Reboot),
    ]
}

fn play(bench: &mut Bench, step: Move) {
    let pick = |bench: &Bench, index: Index, among: fn(&Job) -> bool| {
        let jobs: Vec<JobId> = bench.core.state().jobs().filter(|job| among(job)).map(|job| job.id).collect();
        (!jobs.is_empty()).then(|| *index.get(&jobs))
    };
    match step {
        Move::Submit(ask, after, array) => {
            let dependency = after.and_then(|index| pick(bench, index, |_| true)).map(|job| format!("afterok:{job}"));
            // Some can never run, and are refused.
            let _ = bench.try_submit(
                1,
                JobRequest { ask: *ask, dependency, array: array.then(|| "1-4%2".into()), ..JobRequest::default() },
            );
        }
        Move::Exit(index, code) => {
            if let Some(job) = pick(bench, index, |job| job.life().alive().is_some()) {
                bench.exit(job, code);
            }
        }
        Move::Control(index, action) => drop(pick(bench, index, |_| true).map(|job| bench.control(job, action))),
        Move::Reboot(node) => bench.boot(NodeId(node)),
        Move::Wait(seconds) => bench.wait(Span::from_secs(seconds)),
    }
    bench.settle();
}

fn check_books(state: &State) {
    let runs = || state.jobs().filter_map(|job| Some((job, job.life().active()?)));
    for node in state.nodes() {
        let allocations = || runs().filter_map(|(_, run)| run.allocation(node.id));
        for (numbers, offered) in [
            (allocations().flat_map(|allocation| allocation.cores.iter()).collect::<Vec<_>>(), 4),
            (
                allocations().flat_map(|allocation| allocation.gpus.iter()).collect(),
                node.offer.count_of(GPU, None) as u32,
            ),
        ] {
            assert_eq!(
                numbers.iter().filter(|&&number| number < offered).collect::<BTreeSet<_>>().len(),
                numbers.len(),
                "{numbers:?} on {}",
                node.name()
            );
        }
        for (gpu, offered) in (0..).zip(if &**node.name() == "n3" { [2, 4] } else { [3, 3] }) {
            let given: u16 =
                allocations().filter_map(|own| own.shards).filter(|own| own.gpu == gpu).map(|own| own.count).sum();
            let is_given_whole = allocations().any(|allocation| allocation.gpus.contains(gpu));
            assert!(
                given <= if is_given_whole { 0 } else { offered },
                "{given} shards of GPU {gpu} on {}",
                node.name()
            );
        }
        assert!(
            allocations().map(|allocation| allocation.memory.0).sum::<u64>() <= 8192,
            "too much memory on {}",
            node.name()
        );
    }
    assert!(runs().flat_map(|(job, _)| &job.shape.needs.licenses).map(|(_, count)| count).sum::<u32>() <= 2);
    for (job, run) in runs() {
        let needs = &job.shape.needs;
        assert_eq!(run.nodes().count(), needs.min_nodes as usize, "job {job} has part of its nodes");
        assert!(
            run.allocations.iter().all(|allocation| allocation.cores.len() >= allocation.tasks * needs.cpus_per_task
                && allocation.gpus.len() >= needs.gpus.per_node
                && u64::from(allocation.shard_count()) == needs.shards().map_or(0, |need| need.count))
        );
    }
}

/// Whether what is said to block a job is really so.
fn stands(core: &Core, job: &Job, blocker: &Blocker) -> bool {
    let state = core.state();
    match blocker {
        Blocker::Held(_) => job.status.gates.hold.is_some(),
        Blocker::Dependency { .. } => job.conditions().all(|condition| {
            let completed = |job: &Job| job.life().ended().is_some_and(|outcome| outcome.state == EndState::Completed);
            condition.failed
                || !state
                    .jobs()
                    .filter(|other| {
                        Some(other.family()) == condition.target.id() || Some(other.id) == condition.target.id()
                    })
                    .all(completed)
        }),
        Blocker::ArrayThrottle(most) => {
            state.jobs().filter(|other| other.array() == job.array() && other.life().active().is_some()).count()
                >= *most as usize
        }
        Blocker::Begin(begin) => job.status.rerun.quick_requeues > 1 && *begin > core.now(),
        Blocker::Licenses { wanted, free, .. } => wanted > free,
        Blocker::Resources | Blocker::Priority => state.jobs().any(|other| other.life().active().is_some()),
        _ => false,
    }
}

fn settings() -> ProptestConfig {
    ProptestConfig { cases: 192, rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..ProptestConfig::default() }
}

proptest! {
    #![proptest_config(settings())]

    #[test]
    fn nothing_is_given_out_twice_and_events_replay((site, moves) in site_and_moves(anything, 60)) {
        let mut bench = Bench::new(site);
        for step in moves {
            play(&mut bench, step);
            check_books(bench.core.state());
        }
        let mut replayed = State::default();
        replayed.apply(Event::Configured(config(site)));
        for event in bench.core.events() {
            replayed.apply(event.clone());
        }
        prop_assert_eq!(replayed.records(), bench.core.state().records());

        let recovered = Core::recover(config(site), bench.core.state().records(), Uid::ROOT, bench.core.now());
        prop_assert_eq!(recovered.state().records(), bench.core.state().records());
        prop_assert!(recovered.state().nodes().iter().zip(bench.core.state().nodes()).all(|(a, b)| a.used == b.used));
    }

    #[test]
    fn every_pending_job_has_a_true_explanation((site, moves) in site_and_moves(anything, 40)) {
        let mut bench = Bench::new(site);
        for step in moves {
            let gated = |job: &&Job| matches!(bench.core.blocker(job), Some(Blocker::Held(_) | Blocker::Dependency { .. }));
            let gated: Vec<JobId> = bench.core.state().jobs().filter(gated).map(|job| job.id).collect();
            play(&mut bench, step);
            bench.wait(Span(200));
            for job in gated.iter().filter_map(|&id| bench.core.state().job(id)).filter(|job| job.life().run().is_some()) {
                prop_assert!(job.status.gates.hold.is_none() && job.dependency().is_none(), "job {} started while it was blocked", job);
            }
            for id in bench.core.state().jobs().filter(|job| job.is_pending()).map(|job| job.id).collect::<Vec<_>>() {
                let explanation = bench.core.explain(id).unwrap();
                let blocker = bench.core.blocker(bench.job(id)).unwrap();
                prop_assert_eq!(&explanation.causes[0], &muster_core::explain::Finding::Blocked(blocker.clone()));
                prop_assert!(stands(&bench.core, bench.job(id), &blocker), "job {} is not blocked by {:?}", id, blocker);
            }
        }
    }

    #[test]
    fn a_promised_start_is_never_made_later(policy in select(&["deep", "easy", "easy-sjbf"][..]), (site, moves) in site_and_moves(workload, 50)) {
        let mut bench = Bench::new(&format!("{site}\nscheduling.policy = \"{policy}\"\njobs.keep_ended = \"100d\""));
        let mut promised: BTreeMap<JobId, i64> = BTreeMap::new();
        for step in moves.into_iter().chain([Move::Wait(200_000)]) {
            play(&mut bench, step);
            for job in bench.core.state().jobs() {
                let start = job.life().run().and_then(|run| run.started).or(bench.core.promise(job.id).map(|promise| promise.start));
                // In seconds, as it is shown: a job that is being cleared away counts as there for another millisecond.
                let start = start.map(Timestamp::secs);
                if let Some(earlier) = promised.get(&job.id) {
                    prop_assert!(start.is_some_and(|start| start <= *earlier), "job {} was promised {:?} and has {:?}", job, earlier, start);
                }
                promised.extend(start.map(|start| (job.id, start)));
            }
        }
        prop_assert!(bench.core.state().jobs().all(|job| matches!(bench.core.state_of(job), JobState::Ended(_))));
    }
}
