//! The migrations that take a store from the format in which a release wrote it to the present one.
//!
//! A change to what is stored adds a migration, unless the last one is still unreleased. A migration works on rows and JSON, and
//! never on the core's types, which go on changing. Each released format has a fixture in `fixtures`.

use std::path::Path;

use rusqlite::{Connection, OptionalExtension, ToSql, Transaction, params};
use serde_json::{Map, Value, json};

use crate::load::load;
use crate::{Error, ledger_files};

/// With the folder that the store is in, if it is in one.
type Migration = fn(&Transaction, Option<&Path>) -> Result<(), Error>;

/// The first takes format 1 to format 2.
const MIGRATIONS: [Migration; 1] = [from_1];

/// `PRAGMA user_version`.
pub const FORMAT: i32 = MIGRATIONS.len() as i32 + 1;

/// All migrations are one transaction, so a crash, a full disk or a result that cannot be loaded leaves the store in its
/// old format, which the last release still opens.
pub fn migrate(connection: &mut Connection, from: i32, state_dir: Option<&Path>) -> Result<(), Error> {
    let transaction = connection.transaction()?;
    for (format, migration) in (1..).zip(MIGRATIONS) {
        if format >= from {
            migration(&transaction, state_dir)?;
        }
    }
    load(&transaction)?;
    transaction.pragma_update(None, "user_version", FORMAT)?;
    transaction.commit()?;
    tracing::info!("the store has been converted from format {from} to format {FORMAT}");
    Ok(())
}

/// Format 2 gives rows of their own to the parts of the site's record, to running steps and to dependencies' conditions,
/// and has the providers' ledgers and the nodes' periods.
fn from_1(transaction: &Transaction, state_dir: Option<&Path>) -> Result<(), Error> {
    transaction.execute_batch(
        "ALTER TABLE steps ADD COLUMN running INTEGER NOT NULL DEFAULT 0;
         CREATE TABLE conditions (
             job INTEGER NOT NULL, condition BLOB NOT NULL, rank INTEGER NOT NULL, failed INTEGER NOT NULL,
             PRIMARY KEY (job, condition, rank)
         ) WITHOUT ROWID;
         CREATE TABLE periods (
             id INTEGER PRIMARY KEY, subject NOT NULL, started INTEGER NOT NULL, ended INTEGER NOT NULL, body BLOB NOT NULL
         );
         CREATE INDEX periods_by_subject ON periods (subject)",
    )?;
    // A full disk could keep format 1 from deleting what it had written to try the disk.
    transaction.execute("DELETE FROM records WHERE kind = 'probe'", [])?;
    split_site(transaction)?;
    if let Some(state_dir) = state_dir {
        ledger_files::take_in(transaction, state_dir)?;
    }
    let sql =
        r#"SELECT key, CAST(status AS BLOB), live FROM jobs WHERE live OR instr(status, CAST('"steps":' AS BLOB))"#;
    let jobs: Vec<(i64, Vec<u8>, bool)> =
        transaction.prepare(sql)?.query_map([], |row| row.try_into())?.collect::<Result<_, _>>()?;
    for (key, status, is_live) in jobs {
        // One that cannot be read is set aside when the store is loaded.
        if let Ok(status) = serde_json::from_slice(&status) {
            split_status(transaction, key, status, is_live)?;
        }
    }
    Ok(())
}

/// Removes a field. What is not there is null.
fn take(object: &mut Value, name: &str) -> Value {
    object.as_object_mut().and_then(|fields| fields.remove(name)).unwrap_or_default()
}

fn entries(object: Value) -> Map<String, Value> {
    if let Value::Object(entries) = object { entries } else { Map::new() }
}

fn items(array: Value) -> Vec<Value> {
    if let Value::Array(items) = array { items } else { Vec::new() }
}

fn split_site(transaction: &Transaction) -> Result<(), Error> {
    let sql = "DELETE FROM records WHERE kind = 'site' RETURNING CAST(body AS BLOB)";
    let Some(body) = transaction.query_row(sql, [], |row| row.get::<_, Vec<u8>>(0)).optional()? else { return Ok(()) };
    let put = |kind: &str, key: &dyn ToSql, body: &Value| {
        transaction.execute("INSERT INTO records VALUES (?, ?, ?)", params![kind, key, body.to_string().as_bytes()])
    };
    let mut site: Value = serde_json::from_slice(&body)?;
    let mut accounts = take(&mut site, "accounts");
    for (name, mut account) in entries(take(&mut accounts, "accounts")) {
        for (user, association) in entries(take(&mut account, "members")) {
            put("association", &json!([name, user]).to_string(), &association)?;
        }
        put("account", &name, &account)?;
    }
    for (position, qos) in items(take(&mut accounts, "qos")).iter().enumerate() {
        put("qos", &position, qos)?;
    }
    let by_name = [
        ("user", take(&mut accounts, "users")),
        ("reservation", take(&mut site, "reservations")),
        ("partition", take(&mut site, "partitions")),
        ("license", take(&mut site, "license_totals")),
    ];
    for (kind, all) in by_name {
        for (name, body) in entries(all) {
            put(kind, &name, &body)?;
        }
    }
    match entries(site).keys().next() {
        Some(field) => Err(Error::Unreadable(format!("the site's record has the unknown field {field}"))),
        None => Ok(()),
    }
}

fn split_status(transaction: &Transaction, key: i64, mut status: Value, is_live: bool) -> Result<(), Error> {
    // A state that has more than its run is a list, with the run first.
    let state = status.get_mut("life").and_then(Value::as_object_mut).and_then(|life| life.values_mut().next());
    let run = state.and_then(|state| if state.is_array() { state.get_mut(0) } else { Some(state) });
    // Nothing runs in history, so a step that is left in a job there counts as ended.
    for (id, step) in entries(run.map(|run| take(run, "steps")).unwrap_or_default()) {
        let sql = "INSERT OR REPLACE INTO steps VALUES (?, CAST(? AS INTEGER), ?, ?)";
        transaction.execute(sql, params![key, id, step.to_string().as_bytes(), is_live])?;
    }
    if is_live && let Some(dependency) = status.pointer_mut("/gates/dependency") {
        for (rank, condition) in items(take(dependency, "conditions")).iter().enumerate() {
            let name = json!([condition["when"], condition["target"]]).to_string();
            let row = params![key >> 30, name.as_bytes(), rank, condition["failed"] == true];
            transaction.execute("INSERT INTO conditions VALUES (?, ?, ?, ?)", row)?;
        }
    }
    transaction.execute("UPDATE jobs SET status = ? WHERE key = ?", params![status.to_string().as_bytes(), key])?;
    Ok(())
}
