//! Reading history, on a connection of its own so that the engine never waits for it.

use std::collections::HashSet;
use std::path::Path;

use bytes::Bytes;
use muster_core::domain::{Array, Digest, Job, Life, Member, Past, Status, Step, StoredAttempt, Target};
use muster_core::verbs::{JobFilter, JobState, Selection, Selector};
use muster_model::{JobId, StepId, Timestamp, Uid};
use rusqlite::{Connection, OptionalExtension, params};

use crate::jobs::{JOB_COLUMNS, JobReader, decode_at, ended_steps, job_id};
use crate::write_set::ContentKey;
use crate::{Error, IMPORTED, NOT_ENDED, Store, WAITING_TASKS, content, content_key, open_read_only};

pub struct History(pub(crate) Connection);

#[derive(Debug, Clone, Default)]
pub struct Query {
    pub filter: JobFilter,
    /// Of the filter's ids.
    pub selection: Selection,
    pub from: Option<Timestamp>,
    pub until: Option<Timestamp>,
    /// Every attempt that matches, and not only the last of each id.
    pub earlier_attempts: bool,
    pub steps: bool,
}

pub struct StoredJob {
    pub job: Job,
    /// The keys of its shape and labels, which are equal where those are.
    pub request: [ContentKey; 2],
    pub ended_steps: Vec<(StepId, Step)>,
    pub throttle: Option<u32>,
    /// The steps that this reading has, if any were asked for: from the first, and below the next.
    first_step: Option<StepId>,
    next_step: Option<StepId>,
}

impl StoredJob {
    /// Those that belong to this reading.
    pub fn running_steps(&self) -> impl Iterator<Item = (&StepId, &Step)> {
        let wanted = self.job.life().run().zip(self.first_step);
        let steps = wanted.into_iter().flat_map(|(run, first)| run.steps.range(first..));
        steps.take_while(|&(&id, _)| self.next_step.is_none_or(|next| id < next))
    }
}

/// How far a reading has come.
#[derive(Debug, Clone, Copy, Default)]
pub struct Progress {
    pub keys_done: usize,
    /// The next key's job has been read, with its steps below this one.
    pub next_step: Option<StepId>,
}

/// The rows that are left of a reading. Unlike a list of keys, it takes no memory for each job.
#[derive(Debug, Clone, Copy)]
pub enum Scan {
    /// In order of id and attempt, between these keys.
    ById { next: i64, last: i64 },
    /// The attempts that have ended, from this time back.
    LatestFirst { next: i64 },
}

impl Scan {
    pub fn latest_first(query: &Query) -> Self {
        Self::LatestFirst { next: query.end().min(NOT_ENDED - 1) }
    }
}

/// A row's family, its position there, and its key: the order in which jobs are listed.
type Place = (u32, u32, i64);

fn is_imported(key: i64) -> bool {
    key & IMPORTED != 0
}

/// Where a job of the cluster's own has this id, imported ones with the same id are left out.
fn family(connection: &Connection, id: JobId) -> Result<Vec<Place>, Error> {
    let mut places = with_namesakes(connection, id)?;
    if places.iter().any(|place| !is_imported(place.2)) {
        places.retain(|place| !is_imported(place.2));
    }
    Ok(places)
}

fn with_namesakes(connection: &Connection, id: JobId) -> Result<Vec<Place>, Error> {
    let sql = "SELECT family, position, key FROM jobs WHERE key BETWEEN ?1 << 30 AND ((?1 + 1) << 30) - 1
               UNION ALL SELECT family, position, key FROM jobs WHERE family = ?1 AND family != key >> 30";
    let mut statement = connection.prepare_cached(sql)?;
    Ok(statement.query_map([id.0], |row| Place::try_from(row))?.collect::<Result<_, _>>()?)
}

/// The keys by id, and then from the first attempt to the last. The cluster's own come after imported ones.
fn in_order_of_attempts(places: &[Place]) -> Vec<i64> {
    let mut keys: Vec<i64> = places.iter().map(|place| place.2).collect();
    keys.sort_unstable_by_key(|key| key ^ IMPORTED);
    keys
}

/// The attempts of each id, from keys that are in order.
fn by_id(keys: &[i64]) -> impl Iterator<Item = &[i64]> {
    keys.chunk_by(|&a, &b| job_id(a) == job_id(b))
}

/// Only what has ended is imported, so nothing says that an array or a heterogeneous job is whole.
fn may_go_on_in_slurm(target: JobId, status: &Status) -> bool {
    let is_of_family = match status.member {
        Member::Alone => false,
        Member::Task { array: family, .. }
        | Member::Waiting { array: family, .. }
        | Member::Part { leader: family, .. } => family == target,
    };
    status.imported.is_some() && is_of_family || status.may_be_requeued_in_slurm()
}

fn status_at(connection: &Connection, key: i64) -> Result<Status, Error> {
    let mut statement = connection.prepare_cached("SELECT status FROM jobs WHERE key = ?")?;
    statement.query_row([key], |row| Ok(decode_at(row, 0)))?
}

/// The last attempt of one task. Its earlier ones may be in rows that it shared with other tasks.
fn task(connection: &Connection, array: JobId, index: u32) -> Result<Option<Status>, Error> {
    let sql = "SELECT key FROM jobs WHERE key BETWEEN ?1 << 30 AND ((?1 + 1) << 30) - 1 AND family = ?1
               UNION ALL SELECT key FROM jobs WHERE family = ?1 AND family != key >> 30 AND position IN (?2, ?3)";
    let mut statement = connection.prepare_cached(sql)?;
    let mut rows = Vec::new();
    for key in statement.query_map([array.0, index, WAITING_TASKS], |row| row.get(0))? {
        rows.push(status_at(connection, key?)?);
    }
    Ok(rows
        .into_iter()
        .filter(|row| row.member.indices().contains(index))
        .max_by_key(|row| (row.imported.is_none(), row.imported, row.attempt)))
}

impl Store {
    /// When the last attempt in history of the cluster's own job ended.
    pub fn last_end(&self, id: JobId) -> Result<Option<Timestamp>, Error> {
        let sql = "SELECT max(ended) FROM jobs WHERE key BETWEEN ?1 << 30 AND (?1 << 30) + ?2 - 1 AND NOT live";
        let ended: Option<i64> =
            self.connection.prepare_cached(sql)?.query_row(params![id.0, IMPORTED], |row| row.get(0))?;
        Ok(ended.map(Timestamp))
    }

    /// Those of the cluster's own job with this id, and those of imported ones.
    pub fn attempts_of(&self, id: JobId) -> Result<Vec<StoredAttempt>, Error> {
        let sql = "SELECT status, uid, CASE WHEN key & ?2 THEN (SELECT count(*) FROM steps WHERE job = key) ELSE 0 END
                   FROM jobs WHERE key BETWEEN ?1 << 30 AND ((?1 + 1) << 30) - 1";
        let mut statement = self.connection.prepare_cached(sql)?;
        let mut rows = statement.query(params![id.0, IMPORTED])?;
        let mut attempts = Vec::new();
        while let Some(row) = rows.next()? {
            attempts.push(StoredAttempt::of(&decode_at(row, 0)?, Uid(row.get(1)?), row.get(2)?));
        }
        Ok(attempts)
    }
}

impl History {
    pub fn open(path: &Path) -> Result<Self, Error> {
        open_read_only(path).map(Self)
    }

    /// On a database that a [`Store`] has open.
    pub fn on(connection: Connection) -> Self {
        Self(connection)
    }

    pub fn content(&self, digest: Digest) -> Result<Option<Bytes>, Error> {
        content(&self.0, content_key(digest))
    }

    /// What became of a dependency's target. Of an array, only the tasks that have left memory count. `None` if there
    /// are none, if there was no such job, or if it has been purged.
    pub fn past(&self, target: Target) -> Result<Option<Past>, Error> {
        let connection = self.0.unchecked_transaction()?;
        match target {
            Target::Job(id) | Target::Array(id) => {
                let mut statement = connection.prepare_cached("SELECT status FROM jobs WHERE key = ? AND NOT live")?;
                let mut read =
                    |key: i64| statement.query_row([key], |row| Ok(decode_at(row, 0))).optional()?.transpose();
                // One at a time, since an array may have millions.
                let mut failure = Ok(());
                let keys = in_order_of_attempts(&family(&connection, id)?);
                let latest = by_id(&keys).filter_map(|attempts| attempts.last().copied());
                let jobs = latest.map_while(|key| read(key).map_err(|error| failure = Err(error)).ok()).flatten();
                let mut may_go_on = false;
                let past = Past::of(jobs.inspect(|status| may_go_on |= may_go_on_in_slurm(id, status)));
                failure.map(|()| past.map(|past| Past { may_go_on, ..past }))
            }
            Target::Task(array, index) => {
                let task = task(&connection, array, index)?;
                let may_go_on = task.as_ref().is_some_and(Status::may_be_requeued_in_slurm);
                Ok(Past::of(task).map(|past| Past { may_go_on, ..past }))
            }
            Target::Namesakes => Ok(None),
        }
    }

    /// The job that has left memory and was submitted with this idempotency key, no earlier than `since`.
    pub fn submission(&self, uid: Uid, key: u64, since: Timestamp) -> Result<Option<JobId>, Error> {
        let sql = "SELECT family, status FROM jobs INDEXED BY jobs_by_time
                   WHERE ended >= ?1 AND ended < ?2 AND uid = ?3 AND submitted >= ?1";
        let mut statement = self.0.prepare(sql)?;
        let mut rows = statement.query(params![since.0, NOT_ENDED, uid.0])?;
        while let Some(row) = rows.next()? {
            if decode_at::<Status>(row, 1)?.submit_key == key {
                return Ok(Some(JobId(row.get(0)?)));
            }
        }
        Ok(None)
    }

    /// The rows that may match, in order.
    pub fn keys(&self, query: &Query) -> Result<Vec<i64>, Error> {
        let mut places = Vec::new();
        for (id, _) in query.selection.ids() {
            let is_meant =
                |&(_, position, _): &Place| position == WAITING_TASKS || query.selection.has_position(id, position);
            let all = if query.earlier_attempts { with_namesakes(&self.0, id)? } else { family(&self.0, id)? };
            // A row of several tasks may have been requeued and become one task's, and that attempt must hide it.
            let ids: HashSet<JobId> = all.iter().copied().filter(is_meant).map(|(.., key)| job_id(key)).collect();
            places.extend(all.into_iter().filter(|&(.., key)| ids.contains(&job_id(key))));
        }
        if query.selection.is_everything() {
            let sql = "SELECT family, position, key FROM jobs INDEXED BY jobs_by_time WHERE ended >= ?1 AND submitted <= ?2 AND (?3 IS NULL OR uid = ?3)";
            let window = params![query.start(), query.end(), query.only_uid()];
            places = self.0.prepare(sql)?.query_map(window, |row| Place::try_from(row))?.collect::<Result<_, _>>()?;
        }
        places.sort_unstable();
        places.dedup();
        let hidden = if query.earlier_attempts { HashSet::new() } else { self.hidden_attempts(query, &places)? };
        Ok(places.into_iter().map(|(.., key)| key).filter(|key| !hidden.contains(key)).collect())
    }

    /// Of each id, all but the last attempt that matches.
    fn hidden_attempts(&self, query: &Query, places: &[Place]) -> Result<HashSet<i64>, Error> {
        // Nodes do not choose the attempt, as in Slurm. Nor do indices: a task that has left an array's row has its own.
        let filter = JobFilter { nodes: None, jobs: Vec::new(), ..query.filter.clone() };
        let query = Query { from: query.from, until: query.until, ..Query::of(filter) };
        let mut hidden = HashSet::new();
        for attempts in by_id(&in_order_of_attempts(places)).filter(|attempts| attempts.len() > 1) {
            let shown = self.last_match(&query, attempts)?;
            hidden.extend(attempts.iter().filter(|&&key| Some(key) != shown));
        }
        Ok(hidden)
    }

    fn last_match(&self, query: &Query, attempts: &[i64]) -> Result<Option<i64>, Error> {
        let mut reader = JobReader::default();
        for &key in attempts.iter().rev() {
            match self.stored_job(query, &mut reader, key, StepId(0)) {
                Ok(None) => {}
                // An earlier attempt must not pass for one that cannot be read.
                Ok(Some(_)) | Err(Error::Unreadable(_)) => return Ok(Some(key)),
                Err(error) => return Err(error),
            }
        }
        Ok(None)
    }

    /// Of every attempt that may be in the query's window.
    pub fn scan(&self, query: &Query) -> Result<Scan, Error> {
        let sql = "SELECT coalesce(min(key), 0), coalesce(max(key), -1) FROM jobs INDEXED BY jobs_by_time
                   WHERE ended >= ? AND submitted <= ?";
        Ok(self.0.query_row(sql, [query.start(), query.end()], |row| {
            Ok(Scan::ById { next: row.get(0)?, last: row.get(1)? })
        })?)
    }

    /// None when the scan is done.
    pub fn next_keys(&self, query: &Query, scan: &mut Scan, most: usize) -> Result<Vec<i64>, Error> {
        match scan {
            Scan::ById { next, last } => {
                let sql = "SELECT key FROM jobs NOT INDEXED WHERE key BETWEEN ? AND ? AND ended >= ? AND submitted <= ?
                           ORDER BY key LIMIT ?";
                let values = params![*next, *last, query.start(), query.end(), most];
                let keys: Vec<i64> =
                    self.0.prepare_cached(sql)?.query_map(values, |row| row.get(0))?.collect::<Result<_, _>>()?;
                *next = keys.last().unwrap_or(last) + 1;
                Ok(keys)
            }
            Scan::LatestFirst { next } => self.keys_ended_by(query, next, most),
        }
    }

    /// Rows that ended at the same time stay together, even beyond `most`, so that a time says where to go on.
    fn keys_ended_by(&self, query: &Query, next: &mut i64, most: usize) -> Result<Vec<i64>, Error> {
        let sql = "SELECT ended, key FROM jobs INDEXED BY jobs_by_time
                   WHERE ended BETWEEN ?1 AND ?2 AND (?3 IS NULL OR uid = ?3) ORDER BY ended DESC";
        let mut statement = self.0.prepare_cached(sql)?;
        let mut rows = statement.query(params![query.start(), *next, query.only_uid()])?;
        let mut keys = Vec::new();
        while let Some(row) = rows.next()? {
            let ended: i64 = row.get(0)?;
            if keys.len() >= most && ended <= *next {
                break;
            }
            keys.push(row.get(1)?);
            *next = ended - 1;
        }
        Ok(keys)
    }

    /// The last attempt of a job, or of each of its tasks or parts.
    pub fn jobs_of(&self, selector: Selector) -> Result<Vec<Job>, Error> {
        let query = Query::of(JobFilter { jobs: vec![selector], ..JobFilter::default() });
        Ok(self.read(&query, &self.keys(&query)?)?.into_iter().map(|stored| stored.job).collect())
    }

    /// For a query without steps, or with few.
    pub fn read(&self, query: &Query, keys: &[i64]) -> Result<Vec<StoredJob>, Error> {
        let mut all = Vec::new();
        self.read_while(query, keys, None, |found| {
            all.push(found);
            true
        })?;
        Ok(all)
    }

    /// Stops after the job for which `take` returns false, or within one that has very many steps. `next_step` is the
    /// last reading's.
    pub fn read_while(
        &self,
        query: &Query,
        keys: &[i64],
        mut next_step: Option<StepId>,
        mut take: impl FnMut(StoredJob) -> bool,
    ) -> Result<Progress, Error> {
        // One snapshot, so that a step that ends meanwhile is not seen both running and ended.
        let _snapshot = self.0.unchecked_transaction()?;
        let mut reader = JobReader::default();
        for (position, &key) in keys.iter().enumerate() {
            let first_step = next_step.take().unwrap_or(StepId(0));
            let found = match self.stored_job(query, &mut reader, key, first_step) {
                Err(Error::Unreadable(cause)) => {
                    tracing::error!("job {} is left out of history, because it cannot be read: {cause}", job_id(key));
                    None
                }
                other => other?,
            };
            let Some(job) = found else { continue };
            next_step = job.next_step;
            let wants_more = take(job);
            if next_step.is_some() {
                return Ok(Progress { keys_done: position, next_step });
            } else if !wants_more {
                return Ok(Progress { keys_done: position + 1, next_step: None });
            }
        }
        Ok(Progress { keys_done: keys.len(), next_step: None })
    }

    fn stored_job(
        &self,
        query: &Query,
        reader: &mut JobReader,
        key: i64,
        first_step: StepId,
    ) -> Result<Option<StoredJob>, Error> {
        let mut statement = self.0.prepare_cached(&format!("SELECT {JOB_COLUMNS} FROM jobs WHERE key = ?"))?;
        let mut rows = statement.query([key])?;
        let Some(row) = rows.next()? else { return Ok(None) };
        let job = reader.read(&self.0, row)?;
        if !query.matches(&job) {
            return Ok(None);
        }
        let request = [row.get("shape")?, row.get("labels")?];
        let mut steps = Vec::new();
        let next_step = if query.steps { ended_steps(&self.0, key, first_step, &mut steps)? } else { None };
        let throttle = match job.array() {
            Some(array) if job.is_pending() => self.throttle(array)?,
            _ => None,
        };
        let first_step = query.steps.then_some(first_step);
        Ok(Some(StoredJob { job, request, ended_steps: steps, throttle, first_step, next_step }))
    }

    fn throttle(&self, array: JobId) -> Result<Option<u32>, Error> {
        let mut statement = self.0.prepare_cached("SELECT body FROM records WHERE kind = 'array' AND key = ?")?;
        let stored = statement.query_row([array.0], |row| Ok(decode_at::<Array>(row, 0))).optional()?;
        Ok(stored.transpose()?.and_then(|array| array.throttle))
    }
}

impl Query {
    pub fn of(filter: JobFilter) -> Self {
        Self { selection: Selection::of(&filter.jobs), filter, ..Self::default() }
    }

    fn only_uid(&self) -> Option<u32> {
        match self.filter.uids.first() {
            Some(uid) if self.filter.uids.len() == 1 && self.filter.user_names.is_empty() => Some(uid.0),
            _ => None,
        }
    }

    fn start(&self) -> i64 {
        self.from.map_or(0, |from| from.0)
    }

    fn end(&self) -> i64 {
        self.until.map_or(NOT_ENDED, |until| until.0)
    }

    fn matches(&self, job: &Job) -> bool {
        let life = job.life();
        let filter = &self.filter;
        let from = self.from.unwrap_or(Timestamp(0));
        let until = self.until.unwrap_or(Timestamp::NEVER);
        let ended = life.ended().map_or(Timestamp::NEVER, |outcome| outcome.at);
        let started = life.run().map(|run| run.allocated);
        let overlaps = |start: Timestamp, end: Timestamp| start <= until && end >= from;
        let has_window = self.from.is_some() || self.until.is_some();
        let was = |state: &JobState| match state {
            JobState::Pending if has_window => overlaps(job.status.submitted, started.unwrap_or(ended)),
            JobState::Running if has_window => started.is_some_and(|started| overlaps(started, ended)),
            JobState::Running => matches!(life, Life::Preparing(_) | Life::Running(_) | Life::Completing(..)),
            JobState::Ended(_) => JobState::of(life) == *state && overlaps(ended, ended),
            _ => JobState::of(life) == *state,
        };
        overlaps(job.status.submitted, ended)
            && filter.describes(job)
            && self.selection.matches(job)
            && (filter.states.is_empty() || filter.states.iter().any(was))
    }
}
