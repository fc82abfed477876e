//! No way round a limit.

use muster_core::domain::LimitScope::{Group, Job as EachJob, User as EachUser};
use muster_core::domain::*;
use muster_core::verbs::{AccountEdit, Action, JobState};
use muster_model::{JobId, Memory, Span};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::bench::*;

fn with(more: &str) -> Bench {
    Bench::new(&format!("{FOUR_NODES}\n{more}"))
}

fn limit(scope: LimitScope, resource: Limited, value: u64) -> Limit {
    Limit { scope, resource, value }
}

fn put_qos(bench: &mut Bench, name: &str, limits: Vec<Limit>) {
    bench.edit_accounts(vec![AccountEdit::PutQos(Qos { name: name.into(), limits, ..Qos::default() })]);
}

fn join(bench: &mut Bench, name: &str, account: &str) {
    let description = String::new();
    let organization = String::new();
    let put = AccountEdit::PutAccount { name: account.into(), description, organization, parent: None };
    let association = Association::default();
    bench.edit_accounts(vec![
        put,
        AccountEdit::PutAssociation { account: account.into(), user: Some(name.into()), partition: None, association },
    ]);
}

fn in_partition(name: &str) -> Ask {
    Ask { partition: Some(name.into()), ..Ask::default() }
}

fn cpus(count: u32) -> Ask {
    Ask { cpus_per_task: Some(count), ..Ask::default() }
}

fn given(bench: &Bench, id: JobId) -> Totals {
    bench.job(id).life().run().expect("it has not started").totals()
}

fn held(bench: &mut Bench, ask: Ask) -> JobId {
    bench.try_submit(1, JobRequest { hold: Some(true), ..asking(ask) }).unwrap()
}

#[test]
fn time_min_gets_what_the_qos_allows_in_each_part() {
    let mut bench = with("partitions.short = { groups = [\"big\"], max_time = \"7m\" }");
    let flexible = Ask { time_limit: minutes(600), time_min: Some(Span::from_mins(1)), ..Ask::default() };
    let short = Ask { partition: Some("short".into()), ..flexible.clone() };
    let fixed = Ask { time_limit: minutes(60), ..Ask::default() };
    let het = bench.submit_parts(1, vec![asking(short), asking(fixed)]).unwrap().job;
    put_qos(&mut bench, NORMAL_QOS, vec![limit(EachJob, Limited::Wall, 600)]);
    let plain = bench.submit(flexible);
    let limits = [het, plain].map(|id| bench.job(id).life().run().map(|run| run.limit));
    assert_eq!(limits, [minutes(7), minutes(10)]);
}

#[test]
fn the_parts_of_a_heterogeneous_job_count_together() {
    for (limit, reason) in [
        (limit(EachUser, Limited::Cpus, 3), "QOSMaxCpuPerUserLimit"),
        (limit(EachJob, Limited::Cpus, 3), "QOSMaxCpuPerJobLimit"),
        (limit(Group, Limited::Jobs, 1), "QOSGrpJobsLimit"),
    ] {
        let mut bench = with("");
        put_qos(&mut bench, NORMAL_QOS, vec![limit]);
        let accepted = bench.submit_parts(1, vec![asking(cpus(2)); 2]).unwrap();
        assert_eq!((bench.reason(accepted.job), accepted.warnings.len()), (reason, 1));
    }
    let mut bench = with("partitions.narrow = { groups = [\"small\"], max_nodes = 1 }");
    let job = bench.submit_parts(1, vec![asking(in_partition("narrow")); 2]).unwrap().job;
    assert_eq!(bench.reason(job), "PartitionNodeLimit");
    put_qos(&mut bench, NORMAL_QOS, vec![limit(EachUser, Limited::Submitted, 3)]);
    assert!(bench.submit_parts(1, vec![JobRequest::default(); 2]).unwrap_err().message.contains("QOSMaxSubmit"));
}

#[test]
fn a_second_partition_sets_its_own_terms() {
    let per_node = |mib| Some(MemoryNeed::PerNode(Memory(mib)));
    for (terms, memory, expected) in [
        ("max_memory_per_node = \"1G\"", per_node(4096), None),
        ("max_memory_per_node = \"1G\"", Some(MemoryNeed::PerCpu(Memory(4096))), None),
        ("max_memory_per_node = \"1G\"", Some(MemoryNeed::WholeNode), Some((1, 1024))),
        ("max_memory_per_node = \"1G\"", None, Some((1, 1024))),
        ("max_memory_per_cpu = \"1G\"", per_node(3072), Some((3, 3072))),
        ("max_memory_per_cpu = \"1G\"", Some(MemoryNeed::WholeNode), Some((4, 4096))),
        ("exclusive = true", per_node(100), Some((4, 100))),
    ] {
        let mut bench = with(&format!(
            "partitions.open.groups = [\"small\"]\npartitions.other = {{ groups = [\"big\"], {terms} }}"
        ));
        bench.submit(Ask { partition: Some("open".into()), ..nodes(2, 10) });
        let job = bench.submit(Ask { memory, ..in_partition("open,other") });
        let totals = bench.job(job).life().run().map(Run::totals);
        assert_eq!(totals.map(|totals| (totals.cpus, totals.memory.0)), expected, "{terms} {memory:?}");
    }
}

#[test]
fn memory_for_each_cpu_is_spread_to_stay_within_the_limit_for_a_node() {
    let mut bench = with("partitions.capped = { groups = [\"small\"], max_memory_per_node = \"2G\" }");
    let ask = Ask { tasks: Some(4), memory: Some(MemoryNeed::PerCpu(Memory(1024))), ..in_partition("capped") };
    let job = bench.submit(ask.clone());
    assert_eq!(given(&bench, job).nodes, 2);
    let refusal = bench.try_submit(1, asking(Ask { min_nodes: Some(1), ..ask })).unwrap_err();
    assert!(refusal.message.ends_with("4G of memory on one node, and partition capped allows 2G"), "{refusal}");
}

#[test]
fn a_qos_counts_the_jobs_of_all_partitions_that_name_it() {
    let mut bench = with(
        "partitions.a = { groups = [\"small\"], qos = \"Both\" }\npartitions.b = { groups = [\"big\"], qos = \"both\" }",
    );
    let warnings = bench.submit_parts(1, vec![asking(in_partition("a"))]).unwrap().warnings;
    assert_eq!(warnings, ["partition a names QOS both, which does not exist"]);
    put_qos(&mut bench, "both", vec![limit(EachUser, Limited::Jobs, 1), limit(EachUser, Limited::Submitted, 2)]);
    let second = bench.submit(in_partition("b,a"));
    assert_eq!(bench.reason(second), "QOSMaxJobsPerUserLimit");
    assert!(bench.try_submit(1, asking(in_partition("a,b"))).is_err());
    let third = bench.submit_parts(1, vec![asking(in_partition("a,batch"))]).unwrap();
    assert_eq!(bench.job(third.job).shape.ask.partition.as_deref(), Some("batch"));
    assert!(third.warnings[0].starts_with("the job will not use partition a: "), "{third:?}");
}

#[test]
fn an_update_is_held_to_the_limits_on_submissions() {
    let mut bench = with("");
    put_qos(&mut bench, "few", vec![limit(EachUser, Limited::Submitted, 1)]);
    let few = || Ask { qos: Some("few".into()), ..Ask::default() };
    let first = held(&mut bench, few());
    let second = held(&mut bench, Ask::default());
    assert!(bench.update(1, whole(second), asking(few())).unwrap_err().message.contains("QOSMaxSubmit"));
    assert_eq!(bench.update(1, whole(first), asking(cpus(2))), Ok(()));
}

#[test]
fn an_owner_raises_a_pending_limit_up_to_the_partitions() {
    let mut bench = with("partitions.hour = { groups = [\"small\"], max_time = \"1h\" }");
    let job = held(&mut bench, Ask { time_limit: minutes(5), ..in_partition("hour") });
    let limit = |count| asking(Ask { time_limit: minutes(count), ..Ask::default() });
    assert!(bench.update(1, whole(job), limit(61)).is_err());
    assert_eq!(bench.update(1, whole(job), limit(30)), Ok(()));
    bench.control(job, Action::Release);
    assert!(bench.update(1, whole(job), limit(31)).is_err());
    assert_eq!(bench.job(job).life().run().map(|run| run.limit), minutes(30));
}

#[test]
fn a_member_uses_only_their_own_accounts_and_qos() {
    let mut bench = with("partitions.closed = { groups = [\"small\"], deny_accounts = [\"Lab\"] }");
    join(&mut bench, "user1", "lab");
    put_qos(&mut bench, "vip", Vec::new());
    let job = held(&mut bench, Ask::default());
    let vip = Ask { qos: Some("vip".into()), ..Ask::default() };
    let in_account = |name: &str| Ask { account: Some(name.into()), ..Ask::default() };
    for ask in [in_account("typo"), in_account(ROOT), vip.clone(), in_partition("closed")] {
        assert!(bench.try_submit(1, asking(ask.clone())).is_err(), "{ask:?}");
        assert!(bench.update(1, whole(job), asking(ask.clone())).is_err(), "{ask:?}");
        assert!(bench.try_submit(2, asking(ask.clone())).is_ok(), "{ask:?}");
    }
    assert_eq!(bench.update(0, whole(job), asking(vip)), Ok(()));
    assert_eq!(bench.update(1, whole(job), asking(cpus(2))), Ok(()));
    assert_eq!(bench.job(job).shape.qos(), "vip");
}

#[test]
fn a_queued_job_waits_while_its_account_is_not_its_owners() {
    let in_account = |name: &str| Ask { account: Some(name.into()), ..Ask::default() };
    let mut bench = with("");
    let without_account = held(&mut bench, Ask::default());
    let made_up = held(&mut bench, in_account("typo"));
    join(&mut bench, "user1", "lab");
    join(&mut bench, "user1", "former");
    let in_former = held(&mut bench, in_account("former"));
    bench.edit_accounts(vec![AccountEdit::DeleteAssociation(Membership {
        account: "former".into(),
        user: "user1".into(),
        partition: None,
    })]);
    for job in [without_account, made_up, in_former] {
        bench.control(job, Action::Release);
    }
    assert_eq!(bench.state(without_account), JobState::Running);
    assert_eq!([bench.reason(made_up), bench.reason(in_former)], ["InvalidAccount"; 2]);

    bench.update(1, whole(made_up), asking(in_account("lab"))).unwrap();
    join(&mut bench, "user1", "former");
    assert_eq!([bench.state(made_up), bench.state(in_former)], [JobState::Running; 2]);
}

#[test]
fn the_root_accounts_limits_hold_for_any_account() {
    let mut bench = with("");
    let limits = vec![limit(EachUser, Limited::Jobs, 1), limit(Group, Limited::Cpus, 2)];
    let association = Association { limits, ..Association::default() };
    bench.edit_accounts(vec![AccountEdit::PutAssociation {
        account: ROOT.into(),
        user: None,
        partition: None,
        association,
    }]);
    bench.submit(Ask::default());
    let made_up = bench.submit(Ask { account: Some("typo".into()), ..Ask::default() });
    let others = bench.try_submit(2, asking(cpus(2))).unwrap();
    assert_eq!([bench.reason(made_up), bench.reason(others)], ["AssocMaxJobsLimit", "AssocGrpCpuLimit"]);
}

#[test]
fn a_range_of_nodes_gets_as_many_as_the_limits_allow() {
    let mut bench = with("");
    put_qos(&mut bench, NORMAL_QOS, vec![limit(EachUser, Limited::Nodes, 3)]);
    let job = bench.submit(Ask { min_nodes: Some(1), max_nodes: Some(4), tasks: Some(8), ..Ask::default() });
    assert_eq!(given(&bench, job).nodes, 3);
}

#[test]
fn nobody_is_preempted_for_a_job_that_a_limit_stops() {
    let mut bench = with(
        "partitions.urgent = { groups = [\"small\"], tier = 2, max_cpus_per_user = 2 }\nscheduling.preempt = \"partition\"",
    );
    let victim = bench.submit(nodes(4, 10));
    let urgent = bench.submit(Ask { partition: Some("urgent".into()), ..nodes(1, 10) });
    assert_eq!((bench.job(victim).status.attempt.0, bench.state(urgent)), (0, JobState::Pending));
}

#[test]
fn a_gathering_job_starts_only_within_its_limits() {
    let mut bench = with("partitions.gather = { groups = [\"small\"], acquire = \"incremental\" }");
    let ahead = bench.try_submit(2, asking(Ask { partition: Some("gather".into()), ..nodes(1, 10) })).unwrap();
    let job = bench.submit(Ask { partition: Some("gather".into()), ..nodes(2, 10) });
    assert!(bench.job(job).is_gathering());
    put_qos(&mut bench, NORMAL_QOS, vec![limit(EachUser, Limited::Cpus, 7)]);
    bench.exit(ahead, 0);
    assert_eq!(bench.reason(job), "QOSMaxCpuPerUserLimit");
}

fn part() -> impl Strategy<Value = Ask> {
    let partitions = proptest::sample::select(&["a", "b", "a,b", "b,a"][..]);
    (partitions, 1..=2u32, 0..=2u32, 1..=3u32, any::<bool>(), any::<bool>()).prop_map(
        |(partition, nodes, more, cpus, whole, gathers)| Ask {
            min_nodes: Some(nodes),
            max_nodes: (more > 0).then_some(nodes + more),
            cpus_per_task: Some(cpus),
            exclusive: whole.then_some(Exclusive::Node),
            acquire: gathers.then_some(muster_conf::Acquire::Incremental),
            time_limit: minutes(60),
            time_min: Some(Span::from_mins(1)),
            ..in_partition(partition)
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn what_runs_is_within_the_limits(jobs in proptest::collection::vec((proptest::collection::vec(part(), 1..3), 0..200u64), 1..20)) {
        let mut bench = with(
            "partitions.a = { groups = [\"small\"], qos = \"shared\" }
             partitions.b = { groups = [\"small\", \"big\"], qos = \"shared\", max_memory_per_node = \"3G\" }",
        );
        put_qos(&mut bench, "shared", vec![limit(EachUser, Limited::Cpus, 7), limit(EachJob, Limited::Wall, 300)]);
        for (parts, seconds) in jobs {
            bench.submit_parts(1, parts.into_iter().map(asking).collect()).unwrap();
            bench.wait(Span::from_secs(seconds));
            let runs: Vec<&Run> = bench.core.state().jobs().filter_map(|job| job.life().active()).collect();
            prop_assert!(runs.iter().map(|run| run.totals().cpus).sum::<u64>() <= 7);
            for run in runs {
                prop_assert!(Some(run.limit) <= minutes(5));
                prop_assert!(&*run.partition == "a" || run.allocations.iter().all(|allocation| allocation.memory <= Memory(3072)));
            }
        }
    }
}
