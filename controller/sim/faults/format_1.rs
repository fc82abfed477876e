//! Lays a store out as format 1 did, so that the next controller has to migrate it. Fields that format 1 lacked stay.

use rusqlite::{Connection, params};
use serde_json::{Value, json};

pub fn downgrade(connection: &Connection) -> rusqlite::Result<()> {
    join_site(connection)?;
    let live: Vec<(i64, Vec<u8>)> = rows(connection, "SELECT key, status FROM jobs WHERE live")?;
    for (key, status) in live {
        let status = join_status(connection, key, parse(&status))?;
        connection.execute("UPDATE jobs SET status = ? WHERE key = ?", params![status.to_string().as_bytes(), key])?;
    }
    connection.execute_batch(
        "DELETE FROM steps WHERE running; ALTER TABLE steps DROP COLUMN running; DROP TABLE conditions; DROP TABLE periods;
         PRAGMA user_version = 1",
    )
}

fn rows<T: for<'a> TryFrom<&'a rusqlite::Row<'a>, Error = rusqlite::Error>>(
    connection: &Connection,
    sql: &str,
) -> rusqlite::Result<Vec<T>> {
    connection.prepare(sql)?.query_map([], |row| row.try_into())?.collect()
}

fn parse(body: &[u8]) -> Value {
    serde_json::from_slice(body).unwrap()
}

fn join_site(connection: &Connection) -> rusqlite::Result<()> {
    // An association for one partition has no place in that record, and keeps its row.
    let kinds = "kind IN ('account', 'association', 'user', 'qos', 'reservation', 'partition', 'license')
                 AND key NOT LIKE '[%,%,%]'";
    let parts: Vec<(String, String, Vec<u8>)> = rows(
        connection,
        &format!("SELECT kind, CAST(key AS TEXT), body FROM records WHERE {kinds} ORDER BY kind, key"),
    )?;
    // Format 1 had in its record what has never been changed, too.
    let plain = |qos: &[&str]| json!({ "shares": 1, "qos": qos, "default_qos": null, "limits": [] });
    let mut site = json!({ "accounts": {
        "accounts": { "root": {
            "description": "default root account", "organization": "root", "parent": null, "own": plain(&["normal"]),
            "members": { "root": plain(&[]) },
        } },
        "users": { "root": { "default_account": "root", "role": "Administrator" } },
        "qos": [{
            "name": "normal", "description": "Normal QOS default", "priority": 0, "limits": [], "deny_on_limit": false,
            "preempt": [], "preempt_mode": null, "grace_time": muster_model::Span::ZERO,
        }],
    } });
    for (kind, key, body) in parts {
        let body = parse(&body);
        let accounts = &mut site["accounts"];
        match kind.as_str() {
            "account" => accounts["accounts"][key] = body,
            "association" => {
                let (account, user): (String, String) = serde_json::from_str(&key).unwrap();
                accounts["accounts"][account]["members"][user] = body;
            }
            "user" => accounts["users"][key] = body,
            "qos" if key == "0" => accounts["qos"][0] = body,
            "qos" => accounts["qos"].as_array_mut().unwrap().push(body),
            "reservation" => site["reservations"][key] = body,
            "partition" => site["partitions"][key] = body,
            _ => site["license_totals"][key] = body,
        }
    }
    connection.execute(&format!("DELETE FROM records WHERE {kinds}"), [])?;
    connection.execute("INSERT INTO records VALUES ('site', 0, ?)", [site.to_string().as_bytes()]).map(drop)
}

fn join_status(connection: &Connection, key: i64, mut status: Value) -> rusqlite::Result<Value> {
    let steps: Vec<(u32, Vec<u8>)> =
        rows(connection, &format!("SELECT step, body FROM steps WHERE job = {key} AND running"))?;
    for (id, step) in steps {
        let state = status["life"].as_object_mut().unwrap().values_mut().next().unwrap();
        let run = if state.is_array() { &mut state[0] } else { state };
        run["steps"][id.to_string()] = parse(&step);
    }
    let sql = format!("SELECT condition, failed FROM conditions WHERE job = {key} >> 30 ORDER BY rank");
    let conditions: Vec<(Vec<u8>, bool)> = rows(connection, &sql)?;
    if let Some(dependency) = status.pointer_mut("/gates/dependency") {
        let whole = |(condition, failed): (Vec<u8>, bool)| {
            let condition = parse(&condition);
            json!({ "when": condition[0], "target": condition[1], "failed": failed })
        };
        dependency["conditions"] = conditions.into_iter().map(whole).collect();
    }
    Ok(status)
}
