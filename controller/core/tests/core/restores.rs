//! Restores that the fault simulator meets only once in tens of thousands of seeds.

use muster_core::domain::*;
use muster_core::verbs::*;
use muster_core::{Core, Record};
use muster_model::{JobId, Span, Timestamp, Uid};

use crate::bench::*;

const ONE_NODE: &str = "groups.g = { nodes = \"n1\", cpus = 4, memory = \"8G\" }\npartitions.p.groups = [\"g\"]";
const ON_DEMAND: &str =
    "groups.g = { max = 1, cpus = 4, memory = \"8G\", provider.kind = \"local\" }\npartitions.p.groups = [\"g\"]";
const NODE: NodeId = NodeId(0);

struct Backup {
    records: Vec<Record>,
    taken: Timestamp,
}

fn back_up(bench: &Bench) -> Backup {
    Backup { records: bench.core.state().records(), taken: bench.core.now() }
}

fn restore(bench: &mut Bench, site: &str, backup: Backup) {
    bench.core = Core::recover(config(site), backup.records, Uid::ROOT, bench.core.now());
    bench.core.keep_events();
    bench.core.catch_up_from_backup(backup.taken);
    bench.settle();
}

/// What the node would say of its jobs to a controller that knows none of them.
fn hello(bench: &Bench, phase: RunPhase, may_be_stale: bool) -> Hello {
    let state = bench.core.state();
    let record = &state.node(NODE).record;
    let mut runs = Vec::new();
    let mut receipts = std::collections::BTreeMap::new();
    for job in state.jobs() {
        let Some(run) = job.life().alive() else { continue };
        let clock = RunClock { age: Span(0), time_left: None, is_suspended: false };
        let clock = (phase == RunPhase::Started).then_some(clock);
        runs.push(RunReport { clock, ..RunReport::new(job.run_key(), phase) });
        let array = job.array().and_then(|array| state.array(array)).cloned();
        let receipt = Receipt { parts: state.part_receipts(job), array, allocation: run.allocations[0].clone() };
        let kept = Receipts { job: receipt, steps: Vec::new(), next_step: 0, may_be_stale, ended_in_history: None };
        receipts.insert(job.run_key(), kept);
    }
    Hello {
        incarnation: record.incarnation.clone(),
        hardware: record.hardware.clone().unwrap(),
        address: None,
        peer_address: None,
        problem: None,
        runs,
        receipts,
    }
}

fn held(bench: &mut Bench, array: Option<&str>) -> JobId {
    let request = JobRequest { array: array.map(Into::into), hold: Some(true), ..asking(nodes(1, 60)) };
    bench.try_submit(1, request).unwrap()
}

/// The id of the record that has this task of the only array.
fn task(bench: &Bench, index: u32) -> JobId {
    bench.core.state().jobs().find(|job| job.status.member.indices().contains(index)).unwrap().id
}

#[test]
fn a_script_does_not_start_from_a_spool_that_has_outlived_its_lease() {
    for (may_be_stale, expected) in [(false, JobState::Running), (true, JobState::Pending)] {
        let mut bench = Bench::new(ONE_NODE);
        let job = held(&mut bench, None);
        let backup = back_up(&bench);
        bench.control(job, Action::Release);
        let hello = hello(&bench, RunPhase::Prepared, may_be_stale);
        restore(&mut bench, ONE_NODE, backup);
        bench.core.on_hello(NODE, hello);
        bench.settle();
        assert_eq!(bench.state(job), expected);
        assert_eq!(bench.job(job).status.gates.hold, may_be_stale.then_some(Hold::Restored));
    }
}

#[test]
fn a_task_gets_its_id_back_although_a_command_has_split_its_array_since() {
    let mut bench = Bench::new(ONE_NODE);
    let array = held(&mut bench, Some("1-2"));
    let backup = back_up(&bench);
    bench.control(array, Action::Release);
    let first = task(&bench, 1);
    bench.exit(first, 0);
    // The last task to start has the array's own id.
    assert_eq!(task(&bench, 2), array);
    let hello = hello(&bench, RunPhase::Started, false);

    restore(&mut bench, ONE_NODE, backup);
    let comment = Labels { comment: Some("split".into()), ..Labels::default() };
    bench.update(0, tasks(array, "2"), JobRequest { labels: comment, ..JobRequest::default() }).unwrap();
    assert_eq!(task(&bench, 1), array);
    bench.core.on_hello(NODE, hello);
    bench.settle();
    assert_eq!((task(&bench, 2), bench.state(task(&bench, 2))), (array, JobState::Running));
    assert_eq!(bench.state(task(&bench, 1)), JobState::Pending);
}

#[test]
fn the_jobs_of_a_lost_node_that_a_backup_has_as_booting_are_given_up() {
    let mut bench = Bench::new(ON_DEMAND);
    let job = bench.submit(nodes(1, 60));
    let mut backup = back_up(&bench);
    for record in &mut backup.records {
        if let Record::Node(_, node) = record {
            node.rental.as_mut().unwrap().power = Power::Booting;
        }
    }
    bench.wait(Span::from_mins(1));
    bench.instances.clear();
    restore(&mut bench, ON_DEMAND, backup);
    bench.wait(Span::from_mins(1));
    assert_eq!((bench.state(job), bench.job(job).status.gates.hold), (JobState::Pending, Some(Hold::Restored)));
    assert_eq!(bench.core.state().groups()[0].record.boot_failures, 0);
}

#[test]
fn a_node_with_jobs_has_no_boot_deadline_although_the_store_has_it_as_booting() {
    let mut bench = Bench::new(ON_DEMAND);
    let job = bench.submit(nodes(1, 600));
    let mut records = bench.core.state().records();
    for record in &mut records {
        if let Record::Node(_, node) = record {
            node.rental.as_mut().unwrap().power = Power::Booting;
        }
    }
    // The next controller starts after the deadline, and the agent has yet to call it.
    bench.core = Core::recover(config(ON_DEMAND), records, Uid::ROOT, bench.core.now() + Span::from_mins(60));
    bench.wait(Span::from_mins(1));
    assert_eq!((bench.state(job), bench.job(job).status.attempt.0), (JobState::Running, 0));
}
