//! Whatever a request holds, it is taken or refused, and the controller lives.

use muster_core::domain::*;
use muster_core::verbs::{Action, JobUpdate, StepRequest};
use muster_model::{Memory, Span, TimeLimit, Timestamp};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::bench::*;

fn rarely<T: Clone + std::fmt::Debug + 'static>(values: &[T]) -> impl Strategy<Value = Option<T>> + use<T> {
    proptest::option::weighted(0.12, select(values.to_vec()))
}

fn count() -> impl Strategy<Value = Option<u32>> {
    rarely(&[0, 1, 2, 3, 5, 4_000_000, u32::MAX])
}

fn text(values: &[&str]) -> impl Strategy<Value = Option<Name>> + use<> {
    rarely(&values.iter().chain(&["", ",", ":", "é"]).map(|&value| Name::from(value)).collect::<Vec<_>>())
}

const HOSTS: [&str; 4] = ["n1", "n[1-4]", "n3,n1,n3", "n[4-1]"];
const GPUS: [&str; 5] = ["0", "1", "4", "a:1", "4294967295"];
const DISTRIBUTIONS: [&str; 5] = ["arbitrary", "cyclic", "plane=0", "plane=3", "block,pack"];

fn ask() -> impl Strategy<Value = Ask> {
    let memories = [MemoryNeed::PerNode, MemoryNeed::PerCpu, MemoryNeed::PerGpu]
        .map(|need| [0, 1, 1 << 43].map(|mib| need(Memory(mib))));
    let constraints = ["small", "[small|small]", "[small*2]", "small*4294967295", "small*0", "((small", "[]"];
    let texts = (
        text(&HOSTS),
        text(&HOSTS),
        text(&DISTRIBUTIONS).prop_map(|text| text.as_deref().map(Into::into)),
        text(&constraints),
        text(&constraints),
        text(&["matlab:0", "matlab:4294967295,matlab"]),
    );
    let gpus = (text(&["gpu", "gpu:0", "gpu:4g", "none"]), text(&GPUS), text(&GPUS), text(&GPUS));
    let times = (
        rarely(&[TimeLimit::Unlimited, TimeLimit::from_secs(1)]),
        rarely(&[Span(1), Span::from_days(36_500)]),
        rarely(&[Timestamp(0), Timestamp::NEVER]),
    );
    let flags = std::array::from_fn::<_, 4, _>(|_| rarely(&[true]));
    (std::array::from_fn::<_, 9, _>(|_| count()), rarely(memories.as_flattened()), texts, gpus, times, flags).prop_map(
        |(counts, memory, texts, gpus, times, flags)| {
            let [
                min_nodes,
                max_nodes,
                tasks,
                tasks_per_node,
                tasks_per_socket,
                tasks_per_gpu,
                cpus_per_task,
                cpus_per_gpu,
                min_cpus_per_node,
            ] = counts;
            let mut ask = Ask {
                min_nodes,
                max_nodes,
                tasks,
                tasks_per_node,
                tasks_per_socket,
                tasks_per_gpu,
                cpus_per_task,
                cpus_per_gpu,
                min_cpus_per_node,
                memory,
                ..Ask::default()
            };
            (ask.nodelist, ask.exclude, ask.distribution, ask.constraint, ask.prefer, ask.licenses) = texts;
            (ask.gres, ask.gpus, ask.gpus_per_node, ask.gpus_per_task) = gpus;
            (ask.time_limit, ask.time_min, ask.deadline) = times;
            ask.overcommit = flags[0];
            ask.contiguous = flags[1];
            ask.spread = flags[2];
            ask.exclusive = flags[3].map(|_| Exclusive::Node);
            ask
        },
    )
}

fn step_like(ask: &Ask) -> StepRequest {
    let text = |name: &Option<Name>| name.as_deref().unwrap_or_default().to_string();
    let gpus = Gpus::parse([&ask.gres, &ask.gpus, &ask.gpus_per_node, &ask.gpus_per_task].map(Option::as_deref));
    StepRequest {
        min_nodes: ask.min_nodes,
        max_nodes: ask.max_nodes,
        tasks: ask.tasks,
        tasks_per_node: ask.tasks_per_node,
        tasks_per_gpu: ask.tasks_per_gpu,
        cpus_per_task: ask.cpus_per_task,
        relative: ask.tasks_per_socket,
        nodelist: text(&ask.nodelist),
        exclude: text(&ask.exclude),
        distribution: ask.distribution.clone().unwrap_or_default(),
        exact: ask.spread.is_none(),
        overcommit: ask.overcommit.is_some(),
        gpus: gpus.ok().map(|(gpus, _)| gpus).filter(Gpus::wanted),
        memory: ask.memory,
        ..StepRequest::default()
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 400, rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_request_brings_the_core_down(asks in proptest::collection::vec(ask(), 1..12)) {
        let mut bench = Bench::new(FOUR_NODES);
        let host = bench.submit(Ask { min_nodes: Some(2), tasks: Some(4), gres: Some("gpu:1".into()), ..Ask::default() });
        let mut last = host;
        for ask in asks {
            let step = [StepRequest { job: host, ..step_like(&ask) }];
            if let Ok(made) = bench.core.create_step(&user(1), &step, &Launcher { host: None, port: 1, key: 0, submit_line: "srun".into() }) {
                let own = &bench.job(host).life().run().unwrap().steps[&made[0].1];
                let tasks: u32 = own.allocations.iter().map(|allocation| allocation.tasks).sum();
                prop_assert!(tasks > 100 || step[0].ranks(bench.core.state(), &own.allocations.iter().collect::<Vec<_>>()).len() == tasks as usize);
            }
            let request = JobRequest { ask, ..JobRequest::default() };
            bench.control(last, Action::Update(Box::new(JobUpdate { request: request.clone(), ..JobUpdate::default() })));
            last = bench.try_submit(1, request).unwrap_or(last);
            prop_assert!(bench.core.explain(last).is_some_and(|explanation| !explanation.causes.is_empty()));
        }
    }
}

#[test]
fn an_arbitrary_distribution_over_no_node_is_refused() {
    let ask = Ask { nodelist: Some(",".into()), distribution: Some("arbitrary".into()), ..Ask::default() };
    let refusal = Bench::new(FOUR_NODES).try_submit(1, JobRequest { ask, ..JobRequest::default() }).unwrap_err();
    assert!(refusal.message.starts_with("Invalid node name specified"), "{refusal}");
}
