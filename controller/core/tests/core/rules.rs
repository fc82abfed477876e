//! The site's rules, at submission and in updates.

use muster_core::domain::*;
use muster_model::{JobId, Memory};

use crate::bench::*;

fn site(rules: &str) -> Bench {
    let more = r#"
        partitions.gpu = { groups = ["big"] }
        partitions.long = { groups = ["small"], default_time = "2d" }
    "#;
    Bench::new(&format!("{FOUR_NODES}{more}{rules}"))
}

fn held(ask: Ask) -> JobRequest {
    JobRequest { hold: Some(true), ..asking(ask) }
}

/// What the job has become and what its owner was told, or else the refusal.
fn submit(bench: &mut Bench, ask: Ask) -> Result<(Ask, String), String> {
    let accepted = bench.submit_parts(1, vec![held(ask)]).map_err(|refusal| refusal.message)?;
    Ok((bench.job(accepted.job).shape.ask.clone(), accepted.warnings.join("; ")))
}

fn in_partition(names: &str) -> Ask {
    Ask { partition: Some(names.into()), ..Ask::default() }
}

fn for_minutes(count: u64) -> Ask {
    Ask { time_limit: minutes(count), ..Ask::default() }
}

fn ask_of(bench: &Bench, id: JobId) -> &Ask {
    &bench.job(id).shape.ask
}

#[test]
fn a_cap_holds_for_the_default_of_the_partition_that_a_later_rule_chooses() {
    let mut bench = site(
        r#"rules.short = { cap = { time = "4h" }, message = "See the wiki." }
           rules.route = { when = { cpus = ">1" }, set = { partition = "long" } }"#,
    );
    let (ask, told) = submit(&mut bench, Ask { cpus_per_task: Some(2), ..Ask::default() }).unwrap();
    assert_eq!((ask.partition.as_deref(), ask.time_limit), (Some("long"), minutes(240)));
    assert_eq!(
        told,
        "the site's rule route has set partition=long; \
         the site's rule short has lowered the time limit from 2d to 4h; See the wiki."
    );
    assert_eq!(submit(&mut bench, for_minutes(240)).unwrap().1, "");
}

#[test]
fn neither_a_cap_nor_no_limit_counts_as_giving_a_time_and_a_default_does() {
    let mut bench = site(
        r#"rules.say = { when = { missing = "time" }, refuse = "Give --time." }
           rules.short = { cap = { time = "4h" } }
           rules.gpu = { when = { partition = "gpu" }, default = { time = "1h" } }"#,
    );
    let refused = Err("Job violates site policy: Give --time.".into());
    assert_eq!(submit(&mut bench, Ask::default()), refused);
    assert_eq!(submit(&mut bench, Ask { time_limit: Some(Default::default()), ..Ask::default() }), refused);
    assert_eq!(submit(&mut bench, in_partition("gpu")).unwrap().0.time_limit, minutes(60));
    assert_eq!(submit(&mut bench, in_partition("gpu").or(&for_minutes(5))).unwrap().0.time_limit, minutes(5));
    let parts = vec![held(for_minutes(5)), held(Ask::default())];
    assert!(bench.submit_parts(1, parts).is_ok(), "a later part has the time of the first");
}

#[test]
fn a_second_partition_or_a_range_of_nodes_is_no_way_round_a_refusal() {
    let mut bench = site(
        r#"rules.gpus = { when = { gpus = ">0" }, unless = { partition = "gpu" }, refuse = "Use -p gpu." }
           rules.wide = { when = { nodes = ">2" }, unless = { user = ["user2"] }, refuse = "Too wide." }"#,
    );
    let gpu = Ask { gres: Some("gpu".into()), ..Ask::default() };
    assert!(submit(&mut bench, gpu.or(&in_partition("gpu"))).is_ok());
    assert!(submit(&mut bench, gpu.or(&in_partition("gpu,batch"))).unwrap_err().ends_with("Use -p gpu."));
    assert!(submit(&mut bench, gpu).unwrap_err().ends_with("Use -p gpu."));
    let wide = Ask { min_nodes: Some(1), max_nodes: Some(3), ..Ask::default() };
    assert!(submit(&mut bench, wide.clone()).unwrap_err().ends_with("Too wide."));
    assert!(bench.try_submit(2, held(wide)).is_ok());
}

#[test]
fn a_cap_on_memory_holds_in_each_way_of_asking_for_it() {
    let mut bench = site(r#"rules.memory = { cap = { mem = "2G" } }"#);
    let mut capped = |memory, tasks, cpus| {
        let ask = Ask { memory: Some(memory), tasks: Some(tasks), cpus_per_task: Some(cpus), ..Ask::default() };
        submit(&mut bench, ask).unwrap().0.memory.unwrap()
    };
    assert_eq!(capped(MemoryNeed::PerNode(Memory(4096)), 1, 1), MemoryNeed::PerNode(Memory(2048)));
    assert_eq!(capped(MemoryNeed::PerNode(Memory(0)), 1, 1), MemoryNeed::PerNode(Memory(2048)));
    assert_eq!(capped(MemoryNeed::PerCpu(Memory(1024)), 1, 4), MemoryNeed::PerCpu(Memory(512)));
    assert_eq!(capped(MemoryNeed::PerCpu(Memory(1024)), 4, 1), MemoryNeed::PerCpu(Memory(1024)));
}

#[test]
fn an_update_is_held_to_the_rules_and_an_operators_exception_outlasts_other_changes() {
    let mut bench = site(
        r#"rules.short = { cap = { time = "1h" } }
           rules.gpu = { when = { gpus = ">0" }, set = { partition = "gpu" } }"#,
    );
    let job = bench.try_submit(1, held(for_minutes(10))).unwrap();
    let update = Action::Update(Box::new(JobUpdate { request: asking(for_minutes(90)), ..JobUpdate::default() }));
    let told = bench.control_all(1, naming(whole(job)), update).warnings;
    assert_eq!(told, ["the site's rule short has lowered the time limit from 1h30m to 1h"]);

    bench.update(0, whole(job), asking(for_minutes(600))).unwrap();
    bench.update(1, whole(job), asking(Ask { gres: Some("gpu".into()), ..Ask::default() })).unwrap();
    assert_eq!((ask_of(&bench, job).partition.as_deref(), ask_of(&bench, job).time_limit), (Some("gpu"), minutes(600)));
    bench.update(1, whole(job), asking(in_partition("batch").or(&for_minutes(601)))).unwrap();
    assert_eq!((ask_of(&bench, job).partition.as_deref(), ask_of(&bench, job).time_limit), (Some("gpu"), minutes(60)));
}

#[test]
fn a_count_of_cpus_changes_those_of_each_task_or_else_the_tasks() {
    let mut bench = site("");
    let job = bench.try_submit(1, held(Ask { tasks: Some(4), ..Ask::default() })).unwrap();
    let mut with = |cpus| {
        let update = Action::Update(Box::new(JobUpdate { cpus: Some(cpus), ..JobUpdate::default() }));
        let needs = |bench: &Bench| (bench.job(job).shape.needs.tasks, bench.job(job).shape.needs.cpus_per_task);
        bench.try_control(1, whole(job), update).ok().map(|()| needs(&bench))
    };
    assert_eq!([8, 6, 7, 0].map(&mut with), [Some((Some(4), 2)), Some((Some(3), 2)), None, None]);
}
