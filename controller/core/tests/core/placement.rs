//! Which nodes a job gets, and what is refused.

use muster_core::domain::*;
use muster_core::verbs::JobState;
use muster_model::{Arch, Memory};

use crate::bench::*;

const MIXED: &str = r#"
    groups.x = { nodes = "x[1-2]", cpus = 4, memory = "8G", arch = "x86_64" }
    groups.a = { nodes = "a[1-3]", cpus = 4, memory = "8G", arch = "aarch64" }
    partitions.batch = { groups = ["a", "x"] }
"#;

fn from_x86(ask: Ask) -> JobRequest {
    JobRequest { ask, labels: Labels { submit_arch: Some(Arch::X86_64), ..Labels::default() }, ..JobRequest::default() }
}

#[test]
fn a_job_gets_the_architecture_of_its_host_unless_only_another_will_do() {
    let mut bench = Bench::new(MIXED);
    let [native, wide] = [1, 3].map(|count| bench.try_submit(1, from_x86(nodes(count, 5))).unwrap());
    assert_eq!([bench.hosts(native), bench.hosts(wide)], ["x1", "a[1-3]"]);
}

#[test]
fn a_job_never_mixes_architectures() {
    let refusal =
        Bench::new(MIXED).try_submit(1, from_x86(Ask { arch: Some(ArchChoice::Any), ..nodes(4, 5) })).unwrap_err();
    assert!(
        refusal.message.contains("4 or more nodes") && refusal.message.contains("on 3 suitable nodes"),
        "{refusal}"
    );
}

#[test]
fn a_refusal_names_the_resource_and_both_amounts() {
    let mut bench = Bench::new(FOUR_NODES);
    let mut refusal = |ask| bench.try_submit(1, JobRequest { ask, ..JobRequest::default() }).unwrap_err().message;
    for (ask, asked, most) in [
        (Ask { memory: Some(MemoryNeed::PerNode(Memory(9000))), ..Ask::default() }, "9000M of memory", "8G"),
        (Ask { cpus_per_task: Some(5), ..Ask::default() }, "5 CPUs", "4"),
        (Ask { gres: Some("gpu:3".into()), ..Ask::default() }, "3 gpu", "2"),
    ] {
        let message = refusal(ask);
        assert!(
            message.starts_with("Requested node configuration is not available")
                && message.contains(asked)
                && message.ends_with(most),
            "{message}"
        );
    }
}

#[test]
fn tasks_that_fit_on_one_node_are_not_split() {
    let mut bench = Bench::new(FOUR_NODES);
    bench.submit(Ask::default());
    let job = bench.submit(Ask { tasks: Some(4), ..Ask::default() });
    assert_eq!(bench.hosts(job), "n2");
}

#[test]
fn a_job_that_names_no_memory_gets_the_share_of_its_cores() {
    let mut bench = Bench::new(FOUR_NODES);
    let job = bench.submit(Ask { cpus_per_task: Some(3), ..Ask::default() });
    assert_eq!(bench.job(job).life().run().unwrap().totals().memory, Memory(6144));
}

#[test]
fn contiguous_nodes_are_neighbours() {
    let mut bench = Bench::new(FOUR_NODES);
    bench.submit(Ask { nodelist: Some("n2".into()), ..nodes(1, 5) });
    let job = bench.submit(Ask { contiguous: Some(true), ..nodes(2, 5) });
    assert_eq!(bench.hosts(job), "n[3-4]");
}

#[test]
fn groups_are_tried_by_order_fit_or_price() {
    for (choose, expected) in [("order", "first"), ("best-fit", "tight"), ("price", "cheap")] {
        let mut bench = Bench::new(&format!(
            r#"groups.a = {{ nodes = "first", cpus = 8, memory = "8G", price = 3 }}
               groups.b = {{ nodes = "tight", cpus = 2, memory = "8G", price = 2 }}
               groups.c = {{ nodes = "cheap", cpus = 4, memory = "8G", price = 1 }}
               partitions.p = {{ groups = ["a", "b", "c"], choose = "{choose}" }}"#
        ));
        let job = bench.submit(Ask { cpus_per_task: Some(2), ..Ask::default() });
        assert_eq!(bench.hosts(job), expected);
    }
}

#[test]
fn large_counts_are_exact_and_what_is_not_consumed_is_shared() {
    let mut bench = Bench::new(
        r#"partitions.p = { groups = ["a"] }
           [groups.a]
           nodes = "n1"
           cpus = 4
           memory = "8G"
           gres = [{ name = "scratch", count = "800G" }, { name = "lustre", count = 2, no_consume = true }]"#,
    );
    let ask = |gres: &str| Ask { gres: Some(gres.into()), ..Ask::default() };
    let jobs = ["scratch:500G,lustre:2", "scratch:307200M,lustre:2", "scratch:1"].map(|gres| bench.submit(ask(gres)));
    assert_eq!(jobs.map(|job| bench.state(job)), [JobState::Running, JobState::Running, JobState::Pending]);

    for (gres, cause) in [
        ("scratch:801G", "needs 801G scratch"),
        ("lustre:3", "needs 3 lustre"),
        ("scratch:99999P", "too large"),
        ("gpu:4G", "no cluster has 4G GPUs"),
    ] {
        let refusal = bench.try_submit(1, JobRequest { ask: ask(gres), ..JobRequest::default() }).unwrap_err();
        assert!(refusal.message.contains(cause), "{refusal}");
    }
}
