use std::fs;
use std::sync::Arc;

use muster_core::domain::*;
use muster_core::state::{Consumer, Consumption, Counters, Site};
use muster_core::{Changes, Core, Record, State};
use muster_model::{Attempt, JobId, Timestamp, Uid};
use muster_proto::pb;
use muster_proto::step::journal;
use prost::Message;
use serde::Serialize;
use serde_json::Value;

use super::*;

/// What each release stored is kept in `fixtures/`, and must open for ever.
fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures").join(name)
}

fn open_fixture(name: &str) -> (tempfile::TempDir, Store) {
    let folder = tempfile::tempdir().unwrap();
    fs::copy(fixture(name), path_in(folder.path())).unwrap();
    let store = Store::open(folder.path()).unwrap();
    (folder, store)
}

#[test]
fn a_store_of_format_1_opens_whole() {
    let (_folder, store) = open_fixture("format-1/cluster.db");
    let config = muster_conf::parse(include_str!("../../fixtures/format-1/muster.toml"), "the fixture").unwrap().config;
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

/// Every value of `stored` is in `kept`, at the same place.
fn assert_kept(stored: &Value, kept: &Value, place: &str) {
    match stored {
        Value::Object(fields) => {
            for (name, value) in fields {
                assert_kept(value, &kept[name], &format!("{place}.{name}"));
            }
        }
        Value::Array(items) => {
            assert_eq!(Some(items.len()), kept.as_array().map(Vec::len), "{place}");
            for (at, item) in items.iter().enumerate() {
                assert_kept(item, &kept[at], &format!("{place}[{at}]"));
            }
        }
        _ => assert_eq!(stored, kept, "{place}"),
    }
}

/// Reads the bodies that `query` selects from the migrated store as a `T`, and compares them with the fixture's.
fn assert_read_whole<T: DeserializeOwned + Serialize>(fixture: &Connection, store: &Store, query: &str) {
    let bodies = |connection: &Connection| -> Vec<Vec<u8>> {
        let mut statement = connection.prepare(query).unwrap();
        statement.query_map([], |row| Ok(row.get_ref(0)?.as_bytes()?.to_vec())).unwrap().map(Result::unwrap).collect()
    };
    let (stored, migrated) = (bodies(fixture), bodies(&store.connection));
    assert!(!stored.is_empty() && stored.len() == migrated.len(), "{query}");
    for (stored, migrated) in stored.iter().zip(&migrated) {
        let kept = serde_json::to_value(decode::<T>(migrated).unwrap()).unwrap();
        assert_kept(&serde_json::from_slice(stored).unwrap(), &kept, std::any::type_name::<T>());
    }
}

#[test]
fn every_field_and_variant_of_format_1_is_read_back() {
    let backup = fixture("format-1/every-field.backup");
    let folder = tempfile::tempdir().unwrap();
    restore(&backup, folder.path()).unwrap();
    let store = Store::open(folder.path()).unwrap();
    assert_eq!(format_of(&store.connection).unwrap(), Some(FORMAT));

    let old = open_read_only(&backup).unwrap();
    let of_kind = |kind: &str| format!("SELECT body FROM records WHERE kind = '{kind}' ORDER BY key");
    let shared = |column: &str| format!("SELECT body FROM jobs JOIN contents ON digest = {column} ORDER BY key");
    assert_read_whole::<Counters>(&old, &store, &of_kind("counters"));
    assert_read_whole::<Site>(&old, &store, &of_kind("site"));
    assert_read_whole::<GroupRecord>(&old, &store, &of_kind("group"));
    assert_read_whole::<NodeRecord>(&old, &store, &of_kind("node"));
    assert_read_whole::<Array>(&old, &store, &of_kind("array"));
    assert_read_whole::<Consumption>(&old, &store, &of_kind("usage"));
    assert_read_whole::<Consumer>(&old, &store, "SELECT key FROM records WHERE kind = 'usage' ORDER BY key");
    assert_read_whole::<Shape>(&old, &store, &shared("shape"));
    assert_read_whole::<Labels>(&old, &store, &shared("labels"));
    assert_read_whole::<Status>(&old, &store, "SELECT status FROM jobs ORDER BY key");
    assert_read_whole::<Step>(&old, &store, "SELECT body FROM steps ORDER BY job, step");

    let loaded = store.load().unwrap();
    assert_eq!(loaded.backup_taken, Some(Timestamp(1_800_000_101_007)));
    let jobs: Vec<_> = loaded
        .records
        .iter()
        .filter_map(|record| if let Record::Job(job) = record { Some(job) } else { None })
        .collect();
    assert_eq!((loaded.records.len(), jobs.len()), (36, 19));
    assert_eq!(store.content(jobs[0].labels.script.unwrap()).unwrap().unwrap(), "#!/bin/sh\necho every field\n");
    let context = store.content(jobs[0].labels.context.unwrap()).unwrap().unwrap();
    assert_eq!(pb::UserContext::decode(context.clone()).unwrap().encode_to_vec(), context);

    let query = Query { earlier_attempts: true, steps: true, ..Query::default() };
    let history = History::open(store.path()).unwrap();
    let rows = history.read(&query, &history.keys(&query).unwrap()).unwrap();
    assert_eq!((rows.len(), rows.iter().map(|row| row.ended_steps.len()).sum()), (21, 5));
}

/// A message that lost a field, or gave it another number or type, would be written back differently.
#[test]
fn every_field_of_a_spool_and_an_enrolment_of_format_1_is_read_back() {
    let read = |name: &str| fs::read(fixture("format-1").join(name)).unwrap();
    let (entries, is_whole) = journal::decode(&read("spool-run"));
    assert_eq!((entries.len(), is_whole), (18, true));
    let mut written = Vec::new();
    for entry in entries {
        journal::encode(entry, &mut written);
    }
    assert_eq!(written, read("spool-run"));

    let configure = pb::Configure::decode(&read("spool-configure")[..]).unwrap();
    assert_eq!((configure.encode_to_vec(), &*configure.group), (read("spool-configure"), "cpu"));
    let enrolment = pb::SavedEnrolment::decode(&read("enrolment")[..]).unwrap();
    assert_eq!((enrolment.encode_to_vec(), &*enrolment.node), (read("enrolment"), "n1"));
}

#[test]
fn a_field_that_the_types_lack_is_an_error() {
    let error = decode::<Status>(br#"{"gates": {"renamed": 1}}"#).unwrap_err();
    assert!(error.to_string().contains("gates.renamed"), "{error}");
}

#[test]
fn a_query_for_one_family_reads_no_other_rows() {
    let (_folder, store) = open_fixture("format-1/cluster.db");
    let sql = "EXPLAIN QUERY PLAN SELECT key FROM jobs WHERE family = 1 AND family != key >> 30";
    let plan: String = store.connection.query_row(sql, [], |row| row.get(3)).unwrap();
    assert!(plan.contains("jobs_by_family"), "{plan}");
}

#[test]
fn the_past_of_a_task_is_its_own_last_attempt() {
    let (_folder, mut store) = open_fixture("format-1/cluster.db");
    let records = store.load().unwrap().records;
    let model = records.iter().find_map(|record| if let Record::Job(job) = record { Some(job) } else { None }).unwrap();
    let array = JobId(500);
    let row = |id: u32, attempt: u32, member: Member, state: EndState| {
        let life = Life::Ended(None, Box::new(Outcome::new(state, Timestamp(1))));
        let status = Status { attempt: Attempt(attempt), member, life, ..Status::default() };
        Job { id: JobId(id), status, ..Job::clone(model) }
    };
    // All were cancelled and requeued. Then tasks 1 and 2 ran, and the others were cancelled again.
    let past_attempts = vec![
        row(500, 0, Member::Waiting { array, indices: "1-4".parse().unwrap() }, EndState::Cancelled),
        row(501, 1, Member::Task { array, index: 1 }, EndState::Completed),
        row(502, 1, Member::Task { array, index: 2 }, EndState::Failed),
        row(500, 1, Member::Waiting { array, indices: "3-4".parse().unwrap() }, EndState::Cancelled),
    ];
    store.commit(&State::default(), &Changes { past_attempts, ..Changes::default() }, &[], Timestamp(1)).unwrap();

    let completed = |target| store.past(target).unwrap().map(|past| past.completed);
    let tasks = [1, 2, 3, 5].map(|index| completed(Target::Task(array, index)));
    assert_eq!(tasks, [Some(true), Some(false), Some(false), None]);
    assert_eq!((completed(Target::Job(JobId(501))), completed(Target::Task(JobId(501), 1))), (Some(true), None));
    let whole = store.past(Target::Job(array)).unwrap().unwrap();
    assert_eq!((whole.completed_tasks.to_string(), whole.failed_tasks.to_string()), ("1".into(), "2-4".into()));
}
