//! Reboots, drains that end by themselves, and waiting for maintenance.

use muster_core::Notice;
use muster_core::domain::*;
use muster_core::verbs::*;
use muster_model::{Span, TimeLimit};

use crate::bench::*;

const N1: NodeId = NodeId(0);

fn site() -> Bench {
    Bench::new(&format!("{FOUR_NODES}hooks.reboot = \"/sbin/reboot\""))
}

fn order(bench: &mut Bench, action: NodeAction, update: NodeUpdate) -> Result<(), String> {
    let update = NodeUpdate { nodes: "n1".into(), action: Some(action), ..update };
    let result = bench.core.update_nodes(&user(0), &update).map_err(|refusal| refusal.message);
    bench.settle();
    result
}

/// As a new agent does, with its spool lost.
fn greet_from_same_boot(bench: &mut Bench) {
    let record = bench.core.state().node(N1).record.clone();
    let hello = Hello {
        incarnation: format!("{}/new", record.incarnation),
        hardware: record.hardware.unwrap(),
        address: None,
        peer_address: None,
        problem: None,
        runs: Vec::new(),
        receipts: Default::default(),
    };
    bench.core.on_hello(N1, hello);
    bench.settle();
}

#[test]
fn a_node_is_ordered_to_reboot_when_it_is_empty_and_takes_no_job_until_it_has() {
    let mut bench = site();
    let running = bench.occupy("n1", 5);
    let next = bench.submit(Ask { nodelist: Some("n1".into()), ..nodes(1, 5) });
    order(&mut bench, NodeAction::RebootAsap, NodeUpdate::default()).unwrap();
    assert_eq!(bench.reboots, []);
    bench.exit(running, 0);
    greet_from_same_boot(&mut bench);
    assert_eq!((&bench.reboots[..], bench.state(next)), (&[N1, N1][..], JobState::Pending));
    assert!(order(&mut bench, NodeAction::CancelReboot, NodeUpdate::default()).unwrap_err().contains("already"));

    bench.core.on_disconnect(N1);
    bench.wait(Span::from_mins(21));
    assert!(bench.notices.contains(&Notice::NodeDown(N1, "reboot timed out".into())));
    bench.boot(N1);
    bench.settle();
    assert_eq!((bench.reboots.len(), bench.state(next)), (2, JobState::Running));
}

#[test]
fn a_drain_outlasts_a_reboot_unless_the_next_state_is_resume() {
    let mut bench = site();
    bench.order_nodes("n1", NodeAction::Drain);
    for (next_state, is_ready) in [(None, false), (Some(NextState::Resume), true), (Some(NextState::Down), false)] {
        order(&mut bench, NodeAction::Reboot, NodeUpdate { next_state, ..NodeUpdate::default() }).unwrap();
        bench.boot(N1);
        bench.settle();
        assert_eq!(bench.core.state().node(N1).is_ready(), is_ready, "{next_state:?}");
    }
}

#[test]
fn a_reboot_needs_the_sites_program() {
    let refusal = order(&mut Bench::new(FOUR_NODES), NodeAction::Reboot, NodeUpdate::default());
    assert!(refusal.unwrap_err().contains("hooks.reboot"));
}

#[test]
fn a_drain_ends_after_its_time_unless_a_later_one_has_none() {
    let mut bench = site();
    let drain = |resume_after| NodeUpdate { reason: Some("why".into()), resume_after, ..NodeUpdate::default() };
    let minute = Some(TimeLimit::Finite(Span::from_mins(1)));
    order(&mut bench, NodeAction::Drain, drain(minute)).unwrap();
    bench.wait(Span::from_secs(59));
    assert!(!bench.core.state().node(N1).is_ready());
    bench.wait(Span::from_secs(1));
    assert!(bench.core.state().node(N1).is_ready());
    order(&mut bench, NodeAction::Drain, drain(minute)).unwrap();
    order(&mut bench, NodeAction::Drain, drain(None)).unwrap();
    bench.wait(Span::from_mins(2));
    assert!(!bench.core.state().node(N1).is_ready());
    assert!(order(&mut bench, NodeAction::Undrain, drain(minute)).is_err());
}

#[test]
fn only_a_job_that_would_run_into_maintenance_is_said_to_wait_for_it() {
    let mut bench = site();
    let maintenance = ReservationUpdate {
        name: "m".into(),
        start: Some(START + Span::from_mins(30)),
        duration: Some(Span::from_mins(60)),
        nodes: Some("n[1-3]".into()),
        users: Some("root".into()),
        flags: Some("MAINT".into()),
        ..ReservationUpdate::default()
    };
    bench.core.update_reservation(&user(0), Change::Create, &maintenance).unwrap();
    bench.occupy("n4", 10);
    let [long, narrow, short] = [nodes(2, 60), nodes(1, 60), nodes(4, 10)].map(|ask| bench.submit(ask));
    assert_eq!(bench.reason(long), "ReqNodeNotAvail, Reserved for maintenance");
    assert!(bench.why(long).contains("maintenance of reservation m"));
    assert_eq!([narrow, short].map(|job| bench.reason(job)), ["Priority"; 2]);
}

#[test]
fn a_job_that_is_preempting_says_whom() {
    let urgent = r#"
        partitions.urgent = { groups = ["small"], tier = 2 }
        scheduling = { preempt = "partition", grace_time = "1m" }
    "#;
    let mut bench = Bench::new(&format!("{FOUR_NODES}{urgent}"));
    let victim = bench.occupy("n[1-2]", 60);
    let job = bench.submit(Ask { partition: Some("urgent".into()), ..nodes(1, 5) });
    assert!(
        bench.why(job).contains(&format!("it is preempting other jobs, and starts when they have gone: {victim}\n"))
    );
}
