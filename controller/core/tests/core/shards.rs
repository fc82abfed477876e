//! Shards where they meet preemption, limits and reloads. `invariants` has what must hold for any workload.

use muster_core::domain::*;
use muster_core::verbs::{AccountEdit, JobState};
use muster_model::{JobId, Memory};

use crate::bench::*;

fn site(shards: u32, more: &str) -> String {
    let shards = if shards > 0 { format!("{{ name = 'shard', count = {shards} }}") } else { String::new() };
    format!(
        r#"groups.g = {{ nodes = "g1", cpus = 4, memory = "8G", gres = [
            {{ name = "gpu", type = "a100", count = 1 }}, {{ name = "gpu", type = "t4", count = 1 }}, {shards}
        ] }}
        partitions.p = {{ groups = ["g"], default = true }}
        partitions.urgent = {{ groups = ["g"], tier = 2 }}
        {more}"#
    )
}

fn gres(text: &str) -> Ask {
    Ask {
        gres: Some(text.into()),
        memory: Some(MemoryNeed::PerNode(Memory(100))),
        time_limit: minutes(60),
        ..Ask::default()
    }
}

/// Whole or shared.
fn gpu_of(bench: &Bench, id: JobId) -> Option<u32> {
    let allocation = &bench.job(id).life().alive()?.allocations[0];
    allocation.gpus.first().or(allocation.shards.map(|shards| shards.gpu))
}

#[test]
fn shards_fill_one_gpu_before_they_break_into_another() {
    let mut bench = Bench::new(&site(8, ""));
    let jobs = ["shard:t4:1", "shard:2", "gpu:1", "shard:2"].map(|text| bench.submit(gres(text)));
    assert_eq!(jobs.map(|id| gpu_of(&bench, id)), [Some(1), Some(1), Some(0), None]);
    let why = bench.core.explain(jobs[3]).unwrap().causes.iter().map(ToString::to_string).collect::<String>();
    assert!(why.contains("short of shards on any one GPU"), "{why}");
}

#[test]
fn preemption_takes_only_the_shards_that_are_in_the_way() {
    let mut bench = Bench::new(&site(8, "scheduling.preempt = 'partition'"));
    let low = ["shard:a100:2", "shard:a100:2", "shard:t4:3"].map(|text| bench.submit(gres(text)));
    let urgent = bench.submit(Ask { partition: Some("urgent".into()), ..gres("gpu:a100:1") });
    bench.wait(muster_model::Span(1000));
    assert_eq!(gpu_of(&bench, urgent), Some(0));
    assert_eq!(low.map(|id| bench.state(id)), [JobState::Pending, JobState::Pending, JobState::Running]);
}

#[test]
fn a_running_job_keeps_its_part_of_the_gpu_through_a_reload() {
    for (shards, wanted, gpu) in [
        (16, "shard:a100:4", Some(0)),
        (16, "shard:a100:5", None),
        (4, "shard:a100:2", None),
        (4, "shard:a100:1", Some(0)),
        (0, "gpu:a100:1", None),
        (0, "gpu:1", Some(1)),
    ] {
        let mut bench = Bench::new(&site(8, ""));
        bench.submit(gres("shard:a100:2"));
        bench.reload(&site(shards, ""));
        let job = bench.submit(gres(wanted));
        assert_eq!(gpu_of(&bench, job), gpu, "{wanted} of {shards}");
    }
}

#[test]
fn a_limit_on_a_type_holds_for_a_job_that_would_take_any() {
    for shards in [0, 8] {
        let mut bench = Bench::new(&site(shards, ""));
        let limits =
            vec![Limit { scope: LimitScope::User, resource: Limited::named("gres/gpu:a100").unwrap(), value: 0 }];
        bench.edit_accounts(vec![AccountEdit::PutQos(Qos { name: NORMAL_QOS.into(), limits, ..Qos::default() })]);
        let [first, second] = [(); 2].map(|()| bench.submit(gres("gpu:1")));
        assert_eq!((gpu_of(&bench, first), bench.reason(second)), (Some(1), "Resources"));
        assert!(bench.core.promise(second).is_some());
        let named = bench.submit(gres("gpu:a100:1"));
        assert_eq!(bench.reason(named), "QOSMaxGRESPerUser");
        bench.exit(first, 0);
        assert_eq!(gpu_of(&bench, second), Some(1));
    }
}

#[test]
fn a_job_that_would_take_any_type_gets_one_that_its_billing_allows() {
    let text =
        site(0, "").replace("default = true", "default = true, billing_weights = 'GRES/gpu:a100=20,GRES/gpu:t4=2'");
    let mut bench = Bench::new(&text);
    let limits = vec![Limit { scope: LimitScope::Job, resource: Limited::Billing, value: 10 }];
    bench.edit_accounts(vec![AccountEdit::PutQos(Qos { name: NORMAL_QOS.into(), limits, ..Qos::default() })]);
    let job = bench.submit(gres("gpu:1"));
    assert_eq!(gpu_of(&bench, job), Some(1));
}
