//! The one way in which the store is written.

use muster_model::{Span, Timestamp};
use rusqlite::types::{ToSqlOutput, ValueRef};
use rusqlite::{Connection, OptionalExtension, Params, ToSql, params};

use crate::write_set::{JobRow, Key, PeriodRow, RowKey, Write, WriteSet};
use crate::{Error, NOT_ENDED};

pub(crate) const MARK_CONTENTS: &str =
    "UPDATE contents SET day = ?1 FROM jobs WHERE key = ?2 AND digest IN (shape, labels, script) AND day < ?1";

/// All of them or none.
pub(crate) fn apply<'a>(
    connection: &mut Connection,
    sets: impl IntoIterator<Item = &'a WriteSet>,
) -> Result<(), Error> {
    let transaction = connection.transaction()?;
    for set in sets {
        let writer = Writer { connection: &transaction, at: set.at, today: day(set.at) };
        for write in &set.writes {
            writer.write(write)?;
        }
    }
    Ok(transaction.commit()?)
}

pub(crate) fn day(time: Timestamp) -> i64 {
    time.0 / Span::from_days(1).0 as i64
}

impl ToSql for Key {
    fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
        Ok(ToSqlOutput::Borrowed(match self {
            Self::Only => ValueRef::Integer(0),
            Self::Number(number) => ValueRef::Integer((*number).into()),
            Self::Text(text) => ValueRef::Text(text.as_bytes()),
        }))
    }
}

struct Writer<'a> {
    connection: &'a Connection,
    at: Timestamp,
    today: i64,
}

impl Writer<'_> {
    fn run(&self, sql: &str, values: impl Params) -> Result<(), Error> {
        self.connection.prepare_cached(sql)?.execute(values)?;
        Ok(())
    }

    fn write(&self, write: &Write) -> Result<(), Error> {
        match write {
            Write::PutRecord(kind, key, body) => {
                self.run("INSERT OR REPLACE INTO records VALUES (?, ?, ?)", params![kind.name(), key, &body[..]])
            }
            Write::DeleteRecord(kind, key) => {
                self.run("DELETE FROM records WHERE kind = ? AND key = ?", params![kind.name(), key])
            }
            Write::PutContent(key, body) => {
                let sql = "INSERT INTO contents VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET day = ?2 WHERE day < ?2";
                self.run(sql, params![key, self.today, &body[..]])
            }
            Write::PutJob(row) => self.put_job(row),
            // Most changes touch no index, and each index that is left alone is a page less to sync.
            Write::PutStatus { key, ended: None, status } => {
                self.run("UPDATE jobs SET status = ? WHERE key = ?", params![&status[..], key])
            }
            Write::PutStatus { key, ended: Some(ended), status } => {
                self.run("UPDATE jobs SET status = ?, ended = ? WHERE key = ?", params![&status[..], ended.0, key])
            }
            Write::Retire(key) => self.retire(*key),
            Write::DeleteJob(key) => {
                self.run("DELETE FROM jobs WHERE key = ?", [key])?;
                self.run("DELETE FROM steps WHERE job = ?", [key])
            }
            Write::PutStep { job, step, is_running, body } => self
                .run("INSERT OR REPLACE INTO steps VALUES (?, ?, ?, ?)", params![job, step.0, &body[..], is_running]),
            Write::PutCondition { job, condition, rank, failed } => self.run(
                "INSERT OR REPLACE INTO conditions VALUES (?, ?, ?, ?)",
                params![job.0, &condition[..], rank, failed],
            ),
            Write::SetConditionFailed { job, condition, failed } => {
                let sql = "UPDATE conditions SET failed = ? WHERE job = ? AND condition = ?";
                self.run(sql, params![failed, job.0, &condition[..]])
            }
            Write::DeleteCondition { job, condition } => {
                self.run("DELETE FROM conditions WHERE job = ? AND condition = ?", params![job.0, &condition[..]])
            }
            Write::DeleteConditions(job) => self.run("DELETE FROM conditions WHERE job = ?", [job.0]),
            Write::PurgeSteps { job, last } => {
                let sql =
                    "DELETE FROM steps WHERE job = ?1 AND step <= ?2 AND NOT (SELECT live FROM jobs WHERE key = ?1)";
                self.run(sql, params![job, last.0])
            }
            Write::PurgeJob(key) => self.run("DELETE FROM jobs WHERE key = ? AND NOT live", [key]),
            Write::PurgeContent { key, unused_since } => self.run(
                "DELETE FROM contents WHERE digest = ? AND day < ?",
                params![key, day(*unused_since).min(self.today)],
            ),
            Write::SetPeriod { subject, next } => self.set_period(subject, next.as_ref()),
            Write::PurgePeriod(id) => self.run("DELETE FROM periods WHERE id = ? AND ended < ?", [*id, NOT_ENDED]),
            Write::Probe => {
                self.run("INSERT OR REPLACE INTO records VALUES ('probe', 0, randomblob(262144))", [])?;
                self.run("DELETE FROM records WHERE kind = 'probe'", [])
            }
        }
    }

    fn put_job(&self, row: &JobRow) -> Result<(), Error> {
        let JobRow { key, family, position, uid, submitted, ended, is_live, shape, labels, script, context, status } =
            row;
        let ended = ended.map_or(NOT_ENDED, |ended| ended.0);
        self.run(
            "INSERT OR REPLACE INTO jobs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            params![
                key,
                family.0,
                position,
                uid.0,
                submitted.0,
                ended,
                is_live,
                shape,
                labels,
                script,
                context,
                &status[..]
            ],
        )?;
        if *is_live { Ok(()) } else { self.mark_contents(*key) }
    }

    fn set_period(&self, subject: &Key, next: Option<&PeriodRow>) -> Result<(), Error> {
        let sql = "SELECT id, started, ended, body FROM periods WHERE subject = ? ORDER BY id DESC LIMIT 1";
        let last: Option<(i64, i64, i64, Vec<u8>)> =
            self.connection.prepare_cached(sql)?.query_row([subject], |row| row.try_into()).optional()?;
        // A node's periods do not overlap, even if the clock is set back.
        let now = match last {
            Some((_, started, NOT_ENDED, _)) => self.at.0.max(started),
            _ => self.at.0,
        };
        let next = next.map(|PeriodRow { start, end, body }| {
            (start.map_or(now, |start| start.0.max(now)), end.map_or(NOT_ENDED, |end| end.0), &body[..])
        });
        if let Some((id, started, ended, body)) = last.filter(|&(_, _, ended, _)| ended > now) {
            if next == Some((started.max(now), ended, &body[..])) {
                return Ok(());
            } else if started > now {
                self.run("DELETE FROM periods WHERE id = ?", [id])?;
            } else {
                self.run("UPDATE periods SET ended = ? WHERE id = ?", [now, id])?;
            }
        }
        let Some((start, end, body)) = next.filter(|(start, end, _)| start < end) else { return Ok(()) };
        self.run("INSERT INTO periods VALUES (NULL, ?, ?, ?, ?)", params![subject, start, end, body])
    }

    /// History keeps no environment: they are large, and full of secrets.
    fn retire(&self, key: RowKey) -> Result<(), Error> {
        self.run("UPDATE jobs SET live = 0 WHERE key = ?", [key])?;
        self.mark_contents(key)?;
        let sql = "DELETE FROM contents WHERE digest = (SELECT context FROM jobs WHERE key = ?)
                   AND NOT EXISTS (SELECT 1 FROM jobs WHERE live AND context = contents.digest)";
        self.run(sql, [key])
    }

    /// What a job in memory uses is never purged. What one in history uses must outlast it.
    fn mark_contents(&self, key: RowKey) -> Result<(), Error> {
        self.run(MARK_CONTENTS, [self.today, key])
    }
}
