use std::fs;
use std::sync::Arc;

use muster_core::Core;
use muster_core::domain::{EndState, Hold, Life};
use muster_model::{JobId, Timestamp, Uid};

use super::*;

/// A store of each released format is kept in `fixtures/`, and must open for ever.
fn open_fixture(name: &str) -> (tempfile::TempDir, Store) {
    let folder = tempfile::tempdir().unwrap();
    fs::copy(Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures").join(name), path_in(folder.path())).unwrap();
    let store = Store::open(folder.path()).unwrap();
    (folder, store)
}

#[test]
fn a_store_of_format_1_opens_whole() {
    let (_folder, store) = open_fixture("format-1.db");
    let config = muster_conf::parse(include_str!("../../fixtures/muster.toml"), "the fixture").unwrap().config;
    let core = Core::recover(Arc::new(config), store.load().unwrap().records, Uid::ROOT, Timestamp(0));
    let (state, job) = (core.state(), |id| core.state().job(JobId(id)).unwrap());

    assert_eq!(job(1).life().ended().map(|outcome| (outcome.state, outcome.exit.code)), Some((EndState::Failed, 3)));
    assert!(
        matches!(job(2).life(), Life::Running(run) if run.shares.len() == 2 && run.shares[0].gpus.len() == 1 && run.steps.len() == 2)
    );
    assert_eq!((job(3).to_string(), job(3).status.gates.hold), ("3_[1-99:2]".into(), Some(Hold::User)));
    assert_eq!(job(4).status.gates.dependency.as_ref().unwrap().to_string(), "afterok:2(unfulfilled)");
    assert_eq!((job(6).to_string(), job(7).status.attempt.0), ("5+1".into(), 1));
    assert_eq!(job(8).status.ticket.as_ref().map(|ticket| ticket.nodes.len()), Some(2));
    assert!(store.content(job(4).labels.script.unwrap()).unwrap().unwrap().ends_with(b"echo after\n"));
    assert_eq!(state.node_named("n2").unwrap().record.drain.as_ref().map(|note| &*note.reason), Some("fan"));
    assert!(state.node_named("burst-1").unwrap().record.rental.is_some());
    assert_eq!(state.site.accounts.accounts["physics"].own.limits.len(), 1);
    assert_eq!((state.site.reservations["class"].users.len(), state.counters.last_job), (1, 8));

    let query = Query { earlier_attempts: true, steps: true, ..Query::default() };
    let history = History::open(store.path()).unwrap();
    let rows = history.read(&query, &history.keys(&query).unwrap()).unwrap();
    assert_eq!((rows.len(), rows[0].ended_steps.len()), (9, 2));
}

#[test]
fn a_query_for_one_family_reads_no_other_rows() {
    let (_folder, store) = open_fixture("format-1.db");
    let sql = "EXPLAIN QUERY PLAN SELECT key FROM jobs WHERE family = 1 AND family != key >> 30";
    let plan: String = store.connection.query_row(sql, [], |row| row.get(3)).unwrap();
    assert!(plan.contains("jobs_by_family"), "{plan}");
}
