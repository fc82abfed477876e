//! Putting a job together again from its rows.

use std::collections::HashMap;
use std::sync::Arc;

use muster_core::domain::{Condition, Dependency, Job, Labels, RunningSteps, Shape, Status, Step};
use muster_model::{JobId, StepId};
use rusqlite::{Connection, Row, params};

use crate::stored::{self, Storable};
use crate::write_set::{ContentKey, RowKey};
use crate::{Error, content};

/// The columns that [`JobReader::read`] expects.
pub(crate) const JOB_COLUMNS: &str = "key, shape, labels, status, live";

/// One reading takes about this much of a job's steps. A job may have had millions.
const MAX_STEP_BYTES: usize = 2 << 20;

pub(crate) fn job_id(key: RowKey) -> JobId {
    JobId((key >> 30) as u32)
}

pub(crate) fn bytes_at<'a>(row: &'a Row, column: usize) -> Result<&'a [u8], Error> {
    row.get_ref(column)?.as_bytes().map_err(|error| Error::Unreadable(error.to_string()))
}

pub(crate) fn decode_at<T: Storable>(row: &Row, column: usize) -> Result<T, Error> {
    stored::decode(bytes_at(row, column)?)
}

/// Reads each shape and each set of labels once.
#[derive(Default)]
pub(crate) struct JobReader {
    shapes: HashMap<ContentKey, Arc<Shape>>,
    labels: HashMap<ContentKey, Arc<Labels>>,
}

impl JobReader {
    pub fn read(&mut self, connection: &Connection, row: &Row) -> Result<Job, Error> {
        let key: RowKey = row.get(0)?;
        let id = job_id(key);
        let decode_shape = |body: &[u8]| serde_json::from_slice::<stored::request::Shape>(body)?.into_core();
        let shape = shared(connection, &mut self.shapes, row.get(1)?, decode_shape)?;
        let labels = shared(connection, &mut self.labels, row.get(2)?, stored::decode)?;
        let mut status: Status = decode_at(row, 3)?;
        let is_live: bool = row.get(4)?;
        if is_live && let Some(dependency) = &mut status.gates.dependency {
            **dependency = Dependency::new(dependency.any, conditions(connection, id)?);
        }
        if is_live && let Some(run) = status.life.run_mut() {
            run.steps = running_steps(connection, key)?;
            run.next_step = run.next_step.max(next_step(connection, key)?);
        }
        Ok(Job { id, shape, labels, status })
    }
}

fn shared<T>(
    connection: &Connection,
    known: &mut HashMap<ContentKey, Arc<T>>,
    key: ContentKey,
    decode: impl Fn(&[u8]) -> Result<T, Error>,
) -> Result<Arc<T>, Error> {
    if let Some(value) = known.get(&key) {
        return Ok(value.clone());
    }
    let body = content(connection, key)?.ok_or_else(|| Error::Unreadable("its request is missing".into()))?;
    let value = Arc::new(decode(&body)?);
    known.insert(key, value.clone());
    Ok(value)
}

fn conditions(connection: &Connection, job: JobId) -> Result<Vec<Condition>, Error> {
    let mut statement =
        connection.prepare_cached("SELECT condition, failed FROM conditions WHERE job = ? ORDER BY rank")?;
    let conditions = statement.query_and_then([job.0], |row| {
        let (when, target) = serde_json::from_slice(bytes_at(row, 0)?)?;
        Ok(Condition { when: Storable::from_stored(when), target: Storable::from_stored(target), failed: row.get(1)? })
    })?;
    conditions.collect()
}

fn running_steps(connection: &Connection, job: RowKey) -> Result<RunningSteps, Error> {
    let mut statement = connection.prepare_cached("SELECT step, body FROM steps WHERE job = ? AND running")?;
    statement.query_and_then([job], |row| Ok((StepId(row.get(0)?), decode_at(row, 1)?)))?.collect()
}

/// A job's status is not written again for each step.
fn next_step(connection: &Connection, job: RowKey) -> Result<u32, Error> {
    let sql = "SELECT coalesce(max(step) + 1, 0) FROM steps WHERE job = ? AND step < ?";
    Ok(connection.prepare_cached(sql)?.query_row(params![job, StepId::BATCH.0], |row| row.get(0))?)
}

/// Adds them to `steps`, from `first` on. Returns the first step, ended or running, that is left for another reading.
pub(crate) fn ended_steps(
    connection: &Connection,
    job: RowKey,
    first: StepId,
    steps: &mut Vec<(StepId, Step)>,
) -> Result<Option<StepId>, Error> {
    let sql = "SELECT step, body, running FROM steps WHERE job = ? AND step >= ? ORDER BY step";
    let mut statement = connection.prepare_cached(sql)?;
    let mut rows = statement.query(params![job, first.0])?;
    let mut bytes = 0;
    while let Some(row) = rows.next()? {
        let id = StepId(row.get(0)?);
        if bytes >= MAX_STEP_BYTES {
            return Ok(Some(id));
        }
        bytes += bytes_at(row, 1)?.len();
        if !row.get::<_, bool>(2)? {
            steps.push((id, decode_at(row, 1)?));
        }
    }
    Ok(None)
}
