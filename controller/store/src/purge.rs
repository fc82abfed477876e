//! Dropping old history, after writing it to an archive if there is one.

use std::fs::{DirBuilder, File, OpenOptions};
use std::io::{BufWriter, Write as _};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

use muster_core::State;
use muster_core::domain::Job;
use muster_model::{StepId, Timestamp};
use serde_json::json;

use crate::jobs::{JOB_COLUMNS, JobReader, ended_steps, job_id};
use crate::stored::{self, Storable};
use crate::write_set::{Write, WriteSet};
use crate::{Error, Store, row_key};

/// Few enough that requests are not held up.
const BATCH: usize = 500;

/// Some of the jobs that ended before a time.
pub struct Purge {
    jobs: Vec<Job>,
    before: Timestamp,
}

impl Purge {
    pub fn has_more(&self) -> bool {
        self.jobs.len() == BATCH
    }

    pub fn write_set(&self, at: Timestamp) -> WriteSet {
        let mut writes: Vec<Write> = self.jobs.iter().map(|job| Write::DeleteJob(row_key(job.run_key()))).collect();
        if !self.has_more() {
            writes.push(Write::DeleteContentsUnusedSince(self.before));
        }
        WriteSet { at, writes }
    }
}

impl Store {
    /// Only reads. A job that cannot be read is kept, since it cannot be archived.
    pub fn plan_purge(&self, before: Timestamp) -> Result<Purge, Error> {
        let sql = format!("SELECT {JOB_COLUMNS} FROM jobs INDEXED BY jobs_by_time WHERE ended < ? AND NOT live");
        let mut statement = self.connection.prepare_cached(&sql)?;
        let mut rows = statement.query([before.0])?;
        let mut reader = JobReader::default();
        let mut jobs = Vec::new();
        while jobs.len() < BATCH
            && let Some(row) = rows.next()?
        {
            match reader.read(&self.connection, row) {
                Err(Error::Unreadable(cause)) => {
                    tracing::error!("job {} is not purged, because it cannot be read: {cause}", job_id(row.get(0)?))
                }
                job => jobs.push(job?),
            }
        }
        Ok(Purge { jobs, before })
    }

    /// Comes before the purge is applied: a crash in between repeats lines, and loses none.
    pub fn archive(&self, purge: &Purge, state: &State, folder: &Path) -> Result<(), Error> {
        if purge.jobs.is_empty() {
            return Ok(());
        }
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        let file = OpenOptions::new().create(true).append(true).mode(0o600).open(folder.join("jobs.jsonl"))?;
        let length = file.metadata()?.len();
        if let Err(error) = self.write_lines(&file, state, &purge.jobs) {
            // Half a line would spoil the next.
            let _ = file.set_len(length);
            return Err(error);
        }
        Ok(file.sync_all()?)
    }

    /// A line for each job. Its steps come last, and are read in pieces.
    fn write_lines(&self, file: &File, state: &State, jobs: &[Job]) -> Result<(), Error> {
        let mut out = BufWriter::new(file);
        for job in jobs {
            let fields = json!({
                "id": job.id,
                "nodes": job.life().run().map(|run| state.hostlist(run.all_nodes())),
                "request": stored::request::Shape::of(&job.shape),
                "labels": job.labels.to_stored(),
                "status": job.status.to_stored(),
            });
            let mut unclosed = fields.to_string();
            unclosed.pop();
            write!(out, "{unclosed},\"steps\":[")?;
            let mut separator = "";
            let mut next_step = Some(StepId(0));
            while let Some(first) = next_step {
                let mut steps = Vec::new();
                next_step = ended_steps(&self.connection, row_key(job.run_key()), first, &mut steps)?;
                for (id, step) in steps {
                    write!(out, "{separator}{}", json!([id.0, step.to_stored()]))?;
                    separator = ",";
                }
            }
            writeln!(out, "]}}")?;
        }
        Ok(out.flush()?)
    }
}
