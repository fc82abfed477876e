use std::collections::BTreeMap;
use std::fs;
use std::sync::Arc;

use muster_core::domain::*;
use muster_core::verbs::{Action, Caller, Hello, JobFilter, Receipts, RunPhase, RunReport, Selector, Submission};
use muster_core::{Changes, Core, Record, State};
use muster_model::{Attempt, JobId, RunKey, StepId, Timestamp, Uid};
use muster_proto::pb;
use muster_spool::journal;
use prost::Message;
use serde_json::{Value, json};

use super::*;
use crate::stored::{Storable, decode};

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
    let (folder, store) = open_fixture("format-1/cluster.db");
    let config = muster_conf::parse(include_str!("../fixtures/format-1/muster.toml"), "the fixture").unwrap().config;
    let core = Core::recover(Arc::new(config), store.load().unwrap().records, Uid::ROOT, Timestamp(0));
    let state = core.state();
    let job = |id| core.state().job(JobId(id)).unwrap();

    assert_eq!(job(1).life().ended().map(|outcome| (outcome.state, outcome.exit.code)), Some((EndState::Failed, 3)));
    assert!(
        matches!(job(2).life(), Life::Running(run) if run.allocations.len() == 2 && run.allocations[0].gpus.len() == 1 && run.steps.len() == 2)
    );
    assert_eq!((job(3).to_string(), job(3).status.gates.hold), ("3_[1-99:2]".into(), Some(Hold::User)));
    assert_eq!(job(4).status.gates.dependency.as_ref().unwrap().to_string(), "afterok:2(unfulfilled)");
    assert_eq!((job(6).to_string(), job(7).status.attempt.0), ("5+1".into(), 1));
    assert_eq!(job(8).status.ticket.as_ref().map(|ticket| ticket.nodes.len()), Some(2));
    assert!(store.content(job(4).labels.script.unwrap()).unwrap().unwrap().ends_with(b"echo after\n"));
    assert_eq!(state.node_named("n2").unwrap().record.drain.as_ref().map(|note| &*note.reason), Some("fan"));
    assert!(state.node_named("burst-1").unwrap().record.rental.is_some());
    assert_eq!(state.site.accounts.account("physics").unwrap().own.limits.len(), 1);
    assert_eq!((state.site.reservations.get("class").unwrap().users.len(), state.counters.last_job), (1, 8));

    let query = Query { earlier_attempts: true, steps: true, ..Query::default() };
    let history = History::open(&path_in(folder.path())).unwrap();
    let rows = history.read(&query, &history.keys(&query).unwrap()).unwrap();
    assert_eq!((rows.len(), rows[0].ended_steps.len()), (9, 2));
}

#[test]
fn the_ledgers_of_format_1_are_taken_in_with_the_migration_and_only_then() {
    let folder = tempfile::tempdir().unwrap();
    fs::copy(fixture("format-1/cluster.db"), path_in(folder.path())).unwrap();
    let file = |name: &str| folder.path().join("providers").join(name);
    let put = |name: &str, body: &str| {
        fs::create_dir_all(file(name).parent().unwrap()).unwrap();
        fs::write(file(name), body).unwrap();
    };
    let ledger = |store: &Store, name: &str| store.document(&Document::Ledger(name.into())).unwrap();
    let rack = r#"{"instances":[{"node":"r1","id":"r1/7","token":"7","interrupted":false}],"tokens":["7"]}"#;
    let others = ["local/a-1.log", "local/a.new", "power/rack.json"];
    for name in others.into_iter().chain(["local/a.json"]) {
        put(name, "{}");
    }

    // A start that fails in the middle leaves all as the last release had it.
    put("slurm-power/rack.1.json", &rack[..9]);
    let refusal = Store::open(folder.path()).err().unwrap().to_string();
    assert!(refusal.contains("slurm-power/rack.1.json cannot be read"), "{refusal}");
    assert_eq!(format_of(&open_read_only(&path_in(folder.path())).unwrap()).unwrap(), Some(1));
    assert!(file("local/a.json").exists());

    put("slurm-power/rack.1.json", rack);
    let mut store = Store::open(folder.path()).unwrap();
    let taken = ["slurm-power/rack.1", "local/a", "power/rack"].map(|name| ledger(&store, name));
    assert_eq!(taken, [Some(rack.into()), Some("{}".into()), None]);
    assert!(others.iter().all(|name| file(name).exists()) && !file("local/a.json").exists());

    // A crash after the migration can leave a file, which the store has since overtaken.
    let mut later = WriteSet::new(Timestamp(0));
    later.put(&Document::Ledger("slurm-power/rack.1".into()), "[]".into());
    store.apply(&later).unwrap();
    drop(store);
    put("slurm-power/rack.1.json", rack);
    let store = Store::open(folder.path()).unwrap();
    assert_eq!(ledger(&store, "slurm-power/rack.1"), Some("[]".into()));
    assert!(!file("slurm-power/rack.1.json").exists());

    let backup = folder.path().join("backup");
    back_up_to(&store.connection, &backup, Timestamp(0)).unwrap();
    assert_eq!(ledger(&Store::open_reader(&backup).unwrap(), "slurm-power/rack.1"), Some("[]".into()));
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

/// The bodies that `query` selects from the fixture, against what has been read from the migrated store.
fn assert_read_whole(fixture: &Connection, query: &str, read: impl IntoIterator<Item = Value>) {
    let mut statement = fixture.prepare(query).unwrap();
    let parse = |row: &rusqlite::Row| Ok(serde_json::from_slice(row.get_ref(0)?.as_bytes()?).unwrap());
    let stored: Vec<Value> = statement.query_map([], parse).unwrap().map(Result::unwrap).collect();
    let read: Vec<Value> = read.into_iter().collect();
    assert!(!stored.is_empty() && stored.len() == read.len(), "{query}");
    for (stored, read) in stored.iter().zip(&read) {
        assert_kept(stored, read, query);
    }
}

fn form<T: Storable>(value: &T) -> Value {
    json!(value.to_stored())
}

fn forms<'a, T: Storable + 'a>(values: impl IntoIterator<Item = (&'a Name, &'a T)>) -> Value {
    values.into_iter().map(|(name, value)| (name.to_string(), form(value))).collect()
}

/// Format 1 had the site in one record.
fn site_in_format_1(site: &muster_core::state::Site) -> Value {
    let mut accounts = forms(site.accounts.all_accounts());
    for (name, _) in site.accounts.all_accounts() {
        accounts[&**name]["members"] =
            site.accounts.members_of(name).map(|(key, own)| (key.user.to_string(), form(own))).collect();
    }
    let qos: Value = site.accounts.all_qos().map(form).collect();
    json!({
        "accounts": { "accounts": accounts, "users": forms(site.accounts.all_users()), "qos": qos },
        "reservations": forms(site.reservations.iter().map(|reservation| (&reservation.name, reservation))),
        "partitions": forms(&site.partitions),
        "license_totals": forms(&site.license_totals),
    })
}

/// Format 1 had a job's running steps in its status.
fn status_in_format_1(job: &Job) -> Value {
    let mut status = form(&job.status);
    for (id, step) in job.life().run().into_iter().flat_map(|run| run.steps.iter()) {
        let state = status["life"].as_object_mut().unwrap().values_mut().next().unwrap();
        let run = if state.is_array() { &mut state[0] } else { state };
        run["steps"][id.0.to_string()] = form(step);
    }
    status
}

#[test]
fn every_field_and_variant_of_format_1_is_read_back() {
    let backup = fixture("format-1/every-field.backup");
    let folder = tempfile::tempdir().unwrap();
    restore(&backup, folder.path()).unwrap();
    let store = Store::open(folder.path()).unwrap();
    assert_eq!(format_of(&store.connection).unwrap(), Some(FORMAT));

    let loaded = store.load().unwrap();
    let query = Query { earlier_attempts: true, steps: true, ..Query::default() };
    let history = History::open(&path_in(folder.path())).unwrap();
    let mut rows = history.read(&query, &history.keys(&query).unwrap()).unwrap();
    rows.sort_by_key(|row| row.job.run_key());

    let old = open_read_only(&backup).unwrap();
    // A job in history has no running steps. Where the fixture gives it one, that has become one of its ended steps.
    for row in &mut rows {
        let key = row_key(row.job.run_key());
        let mut had_ended = old.prepare("SELECT 1 FROM steps WHERE job = ? AND step = ?").unwrap();
        for (id, step) in row.ended_steps.extract_if(.., |(id, _)| !had_ended.exists([key, id.0.into()]).unwrap()) {
            row.job.status.life.run_mut().unwrap().steps.insert(id, step);
        }
    }
    let of_kind = |kind: &str, read: fn(&Record) -> Option<Value>| {
        let query = format!("SELECT body FROM records WHERE kind = '{kind}' ORDER BY key");
        assert_read_whole(&old, &query, loaded.records.iter().filter_map(read));
    };
    of_kind("counters", |record| if let Record::Counters(counters) = record { Some(form(counters)) } else { None });
    of_kind("site", |record| if let Record::Site(site) = record { Some(site_in_format_1(site)) } else { None });
    of_kind("group", |record| if let Record::Group(_, group) = record { Some(form(group)) } else { None });
    of_kind("node", |record| if let Record::Node(_, node) = record { Some(form(node)) } else { None });
    of_kind("array", |record| if let Record::Array(array) = record { Some(form(array)) } else { None });
    let usage = |record: &Record| {
        if let Record::Consumption(who, used) = record { Some(json!([form(who), form(used)])) } else { None }
    };
    let mut usage: Vec<Value> = loaded.records.iter().filter_map(usage).collect();
    usage.sort_by_key(Value::to_string);
    assert_read_whole(
        &old,
        "SELECT '[' || key || ',' || body || ']' FROM records WHERE kind = 'usage' ORDER BY key",
        usage,
    );
    let shared = |column: &str| format!("SELECT body FROM jobs JOIN contents ON digest = {column} ORDER BY key");
    assert_read_whole(&old, &shared("shape"), rows.iter().map(|row| json!(stored::request::Shape::of(&row.job.shape))));
    assert_read_whole(&old, &shared("labels"), rows.iter().map(|row| form(&row.job.labels)));
    assert_read_whole(
        &old,
        "SELECT status FROM jobs ORDER BY key",
        rows.iter().map(|row| status_in_format_1(&row.job)),
    );
    let steps = rows.iter().flat_map(|row| &row.ended_steps).map(|(_, step)| form(step));
    assert_read_whole(&old, "SELECT body FROM steps ORDER BY job, step", steps);

    assert_eq!(loaded.set_aside, [""; 0]);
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
    assert_eq!((rows.len(), rows.iter().map(|row| row.ended_steps.len()).sum()), (21, 5));
}

/// A message that lost a field, or gave it another number or type, would be written back differently.
#[test]
fn every_field_of_a_spool_and_an_enrolment_of_format_1_is_read_back() {
    let read = |name: &str| fs::read(fixture("format-1").join(name)).unwrap();
    let (entries, is_whole) = journal::read(&read("spool-run")[..]);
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
    assert!(error.to_string().contains("unknown field `renamed`"), "{error}");
}

fn cluster(store: &Store) -> Core {
    let config = muster_conf::parse(include_str!("../fixtures/format-1/muster.toml"), "the fixture").unwrap().config;
    Core::recover(Arc::new(config), store.load().unwrap().records, Uid::ROOT, Timestamp(0))
}

#[test]
fn what_cannot_be_read_is_set_aside_with_what_needs_it() {
    let (folder, store) = open_fixture("format-1/cluster.db");
    let spoil = "UPDATE jobs SET status = x'7b' WHERE key >> 30 IN (2, 6);
                 UPDATE records SET body = x'7b' WHERE kind IN ('array', 'reservation')";
    store.connection.execute_batch(spoil).unwrap();
    let what = |line: &String| line.split(':').next().unwrap().to_owned();
    let set_aside: Vec<String> = store.load().unwrap().set_aside.iter().map(what).collect();
    for expected in ["array 3", "reservation class", "job 2", "job 6", "job 3", "job 5"] {
        assert!(set_aside.contains(&expected.into()), "{expected} in {set_aside:?}");
    }
    let core = cluster(&store);
    assert_eq!(core.state().jobs().map(|job| job.id.0).collect::<Vec<_>>(), [1, 4, 7, 8]);
    assert!(core.state().consumption.values().all(|used| used.cpus == 0));
    let history = History::open(&path_in(folder.path())).unwrap();
    assert_eq!(history.read(&Query::default(), &history.keys(&Query::default()).unwrap()).unwrap().len(), 5);

    store.connection.execute_batch("UPDATE records SET body = x'7b' WHERE kind = 'account'").unwrap();
    assert!(store.load().is_err(), "its limits would be gone");
}

#[test]
fn a_missing_task_counts_as_failed_until_it_can_be_read_again() {
    let (_folder, mut store) = open_fixture("format-1/cluster.db");
    let mut core = cluster(&store);
    let owner = core.state().job(JobId(3)).unwrap().shape.owner.clone();
    let task = Selector { id: JobId(3), indices: "1".parse().ok(), ..Selector::default() };
    let filter = JobFilter { jobs: vec![task], ..JobFilter::default() };
    core.control(
        &Caller { user: owner, groups: Vec::new(), launched_node: None },
        filter,
        Action::Hold { for_owner: true },
        0,
    );
    commit(&mut store, &mut core);
    for (edit, missing) in [("'?' || status", 1), ("substr(status, 2)", 0)] {
        store
            .connection
            .execute(&format!("UPDATE jobs SET status = {edit} WHERE family = 3 AND position = 1"), [])
            .unwrap();
        let mut core = cluster(&store);
        let array = core.state().array(JobId(3)).unwrap();
        assert_eq!((array.ended, array.failed), (missing, missing));
        commit(&mut store, &mut core);
    }
}

const LATE: Timestamp = Timestamp::from_secs(4_000_000_000);

fn plan_purge(folder: &tempfile::TempDir) -> Purge {
    let order = PurgeOrder { before: LATE, archive_dir: None, node_names: Vec::new() };
    History::open(&path_in(folder.path())).unwrap().plan_purge(&order).unwrap()
}

/// Returns the number of transactions.
fn carry_out(store: &mut Store, mut purge: Purge) -> usize {
    std::iter::from_fn(|| purge.next_write_set(LATE)).map(|write_set| store.apply(&write_set).unwrap()).count()
}

fn count(store: &Store, rows: &str) -> u32 {
    store.connection.query_row(&format!("SELECT count(*) FROM {rows}"), [], |row| row.get(0)).unwrap()
}

#[test]
fn purging_keeps_all_of_a_job_that_cannot_be_read() {
    let (folder, mut store) = open_fixture("format-1/cluster.db");
    let spoil = "UPDATE jobs SET live = 0, ended = 1; UPDATE jobs SET status = x'7b' WHERE key >> 30 = 1";
    store.connection.execute_batch(spoil).unwrap();
    while carry_out(&mut store, plan_purge(&folder)) > 0 {}
    assert_eq!(count(&store, "jobs"), 1);
    assert_eq!(count(&store, "contents, jobs WHERE digest IN (shape, labels, script)"), 3);
}

#[test]
fn a_purge_deletes_many_steps_in_parts_and_spares_a_script_that_is_submitted_again_meanwhile() {
    let (folder, mut store) = open_fixture("format-1/cluster.db");
    let age = "UPDATE jobs SET live = 0, ended = 1;
               WITH RECURSIVE n(i) AS (SELECT 10 UNION ALL SELECT i + 1 FROM n WHERE i < 2000)
               INSERT INTO steps SELECT 1 << 30, i, x'', 0 FROM n";
    store.connection.execute_batch(age).unwrap();
    let script = Bytes::from("#!/bin/sh\n");
    let submit = |store: &mut Store, at| {
        let contents = vec![(digest(&script), script.clone())];
        store.apply(&WriteSet::of(&State::default(), &Changes::default(), contents, at)).unwrap();
    };
    submit(&mut store, Timestamp(1));
    assert!(carry_out(&mut store, plan_purge(&folder)) >= 4);
    let contents = plan_purge(&folder);
    submit(&mut store, LATE);
    carry_out(&mut store, contents);
    assert_eq!(["jobs", "steps", "contents"].map(|table| count(&store, table)), [0, 0, 1]);
}

#[test]
fn half_a_line_at_the_end_of_the_archive_is_written_again_whole() {
    let (folder, store) = open_fixture("format-1/cluster.db");
    store.connection.execute_batch("UPDATE jobs SET live = 0, ended = 1").unwrap();
    let archive = folder.path().join("jobs.jsonl");
    fs::write(&archive, format!("{{}}\n{{\"id\": \"{}", "x".repeat(10_000))).unwrap();
    let order = PurgeOrder { before: LATE, archive_dir: Some(folder.path().into()), node_names: Vec::new() };
    History::open(&path_in(folder.path())).unwrap().plan_purge(&order).unwrap();
    let lines = fs::read_to_string(archive).unwrap();
    let lines: Vec<Value> = lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(lines.len() as u32, 1 + count(&store, "jobs"));
}

fn format_1_with(statement: &str) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::copy(fixture("format-1/cluster.db"), path_in(folder.path())).unwrap();
    Connection::open(path_in(folder.path())).unwrap().execute(statement, []).unwrap();
    folder
}

#[test]
fn a_probe_that_a_full_disk_left_in_format_1_is_dropped() {
    let folder = format_1_with("INSERT INTO records VALUES ('probe', 0, randomblob(100))");
    assert_eq!(cluster(&Store::open(folder.path()).unwrap()).state().jobs().count(), 8);
}

#[test]
fn a_store_that_cannot_be_loaded_keeps_its_format() {
    let folder = format_1_with("UPDATE records SET body = x'7b' WHERE kind = 'node'");
    assert!(Store::open(folder.path()).is_err());
    assert_eq!(format_of(&open_read_only(&path_in(folder.path())).unwrap()).unwrap(), Some(1));
}

fn commit(store: &mut Store, core: &mut Core) -> WriteSet {
    let changes = core.take_changes();
    let write_set = WriteSet::of(core.state(), &changes, Vec::new(), core.now());
    // As another controller would get it.
    store.apply(&serde_json::from_value(json!(write_set)).unwrap()).unwrap();
    assert_eq!(store.load().unwrap().records, core.state().records());
    write_set
}

#[test]
fn a_dependencys_progress_writes_only_what_has_changed() {
    let (_folder, mut store) = open_fixture("format-1/cluster.db");
    let mut core = cluster(&store);
    let root = Caller {
        user: core.state().job(JobId(1)).unwrap().shape.owner.clone(),
        groups: Vec::new(),
        launched_node: None,
    };
    let mut submit = |dependency| {
        let parts = vec![JobRequest { dependency, hold: Some(true), ..JobRequest::default() }];
        core.submit(&root, &Submission { key: 0, kind: JobKind::Batch, parts, session: 0, history: BTreeMap::new() })
            .unwrap()
            .job
    };
    let targets: Vec<JobId> = (0..500).map(|_| submit(None)).collect();
    let list: Vec<String> = targets.iter().rev().map(JobId::to_string).collect();
    submit(Some(format!("afterany:{}?afterok:{}", targets[499], list.join(":"))));
    submit(Some(format!("afterany:{}", list.join(":"))));
    commit(&mut store, &mut core);

    let filter = JobFilter { jobs: vec![Selector { id: targets[7], ..Selector::default() }], ..JobFilter::default() };
    core.control(&root, filter, Action::Cancel, 0);
    let writes = commit(&mut store, &mut core).writes;
    assert!(writes.len() <= 6 && json!(writes).to_string().len() < 4000, "{writes:?}");
}

#[test]
fn a_task_that_is_adopted_under_another_id_leaves_no_row_under_the_first() {
    let (_folder, mut store) = open_fixture("format-1/cluster.db");
    let mut core = cluster(&store);
    let model = core.state().job(JobId(2)).unwrap().clone();
    let owner = Caller { user: model.shape.owner.clone(), groups: Vec::new(), launched_node: None };
    let parts = vec![JobRequest { array: Some("7".into()), hold: Some(true), ..JobRequest::default() }];
    let submission = Submission { key: 0, kind: JobKind::Batch, parts, session: 0, history: BTreeMap::new() };
    let array = core.submit(&owner, &submission).unwrap().job;
    core.catch_up_from_backup(Timestamp(0));
    commit(&mut store, &mut core);

    let allocation = model.life().run().unwrap().allocations[0].clone();
    let node = allocation.node;
    let run = RunKey { job: JobId(500), attempt: Attempt(0) };
    let mut parts = core.state().part_receipts(&model).to_vec();
    parts[0].id = run.job;
    parts[0].status =
        Status { member: Member::Task { array, index: 7 }, ..core.state().job(array).unwrap().status.clone() };
    let job = Receipt { parts: parts.into(), array: core.state().array(array).cloned(), allocation };
    let receipts = Receipts { job, steps: Vec::new(), next_step: 0, may_be_stale: false, ended_in_history: None };
    let hello = Hello {
        incarnation: "later".into(),
        hardware: core.state().node(node).record.hardware.clone().unwrap(),
        address: None,
        peer_address: None,
        problem: None,
        runs: vec![RunReport::new(run, RunPhase::Started)],
        receipts: [(run, receipts)].into(),
    };
    core.on_hello(node, hello);
    assert!(core.state().attempt(run).is_some() && core.state().job(array).is_none());
    commit(&mut store, &mut core);
}

#[test]
fn contents_are_marked_without_a_scan() {
    let (_folder, store) = open_fixture("format-1/cluster.db");
    let mut statement = store.connection.prepare(&format!("EXPLAIN QUERY PLAN {}", apply::MARK_CONTENTS)).unwrap();
    let plan: Vec<String> = statement.query_map([0, 0], |row| row.get(3)).unwrap().map(Result::unwrap).collect();
    assert!(plan.iter().all(|step| step.starts_with("SEARCH")), "{plan:?}");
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
    let (folder, mut store) = open_fixture("format-1/cluster.db");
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
    let changes = Changes { past_attempts, ..Changes::default() };
    store.apply(&WriteSet::of(&State::default(), &changes, Vec::new(), Timestamp(1))).unwrap();

    let history = History::open(&path_in(folder.path())).unwrap();
    let completed = |target| history.past(target).unwrap().map(|past| past.completed);
    let tasks = [1, 2, 3, 5].map(|index| completed(Target::Task(array, index)));
    assert_eq!(tasks, [Some(true), Some(false), Some(false), None]);
    assert_eq!((completed(Target::Job(JobId(501))), completed(Target::Task(JobId(501), 1))), (Some(true), None));
    let whole = history.past(Target::Job(array)).unwrap().unwrap();
    assert_eq!((whole.completed_tasks.to_string(), whole.failed_tasks.to_string()), ("1".into(), "2-4".into()));
}

#[test]
fn a_command_that_is_under_way_is_read_back_whole() {
    let filter = JobFilter {
        jobs: vec![Selector { id: JobId(3), indices: "1-9:2".parse().ok(), offset: Some(1), step: Some(StepId(2)) }],
        uids: [Uid(7)].into(),
        states: vec![JobState::Pending, JobState::Ended(EndState::Failed)],
        names: ["a".into()].into(),
        nodes: Some([NodeId(1)].into()),
        ..JobFilter::default()
    };
    let update = JobUpdate {
        request: JobRequest { dependency: Some("afterok:1".into()), hold: Some(false), ..JobRequest::default() },
        time_change: Some(-60),
        throttle: Some(0),
        cpus: Some(2),
        history: [(Target::Job(JobId(1)), Past { failed_tasks: "4".parse().unwrap(), ..Past::default() })].into(),
    };
    let user = Owner { uid: Uid(7), gid: muster_model::Gid(8), name: "user1".into() };
    let caller = Caller { user, groups: vec!["lab".into()], launched_node: Some(NodeId(0)) };
    let request =
        ControlRequest { caller, filter, action: Action::Update(Box::new(update)), key: 9, last_job: JobId(5) };
    assert_eq!(crate::stored::decode::<ControlRequest>(&crate::stored::encode(&request)).unwrap(), request);
}
