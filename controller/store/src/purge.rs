//! Dropping old history, after writing it to an archive if there is one. All but the deleting is done on a connection that
//! only reads, so the engine waits neither for the search nor for the archive's disk.

use std::collections::VecDeque;
use std::fs::{DirBuilder, File, OpenOptions};
use std::io::{BufWriter, Write as _};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use muster_core::domain::{Job, Name, NodeCondition, NodeId};
use muster_model::{StepId, Timestamp, hostlist};
use rusqlite::params;
use serde_json::json;

use crate::apply::day;
use crate::jobs::{JOB_COLUMNS, JobReader, decode_at, ended_steps, job_id};
use crate::stored::{self, Storable};
use crate::write_set::{Write, WriteSet};
use crate::{Error, History, job_key};

/// Of jobs for one plan, and of rows for one transaction. Few enough that requests are not held up.
const BATCH: usize = 500;

pub struct PurgeOrder {
    /// Jobs and periods that ended before this go.
    pub before: Timestamp,
    pub archive_dir: Option<PathBuf>,
    /// By node id.
    pub node_names: Vec<Name>,
}

/// What is to be deleted. Its jobs are in the archive already.
#[derive(Default)]
pub struct Purge {
    /// Each with the number of rows that it deletes.
    writes: VecDeque<(Write, usize)>,
    /// It has jobs or periods, so another must follow: the last has none.
    pub has_more: bool,
}

impl Purge {
    /// `None` when all is done.
    pub fn next_write_set(&mut self, at: Timestamp) -> Option<WriteSet> {
        let mut writes = Vec::new();
        let mut rows = 0;
        while rows < BATCH
            && let Some((write, count)) = self.writes.pop_front()
        {
            writes.push(write);
            rows += count;
        }
        (!writes.is_empty()).then_some(WriteSet { at, writes })
    }
}

impl History {
    /// Archives the next batch of jobs, and returns it. When all have gone it does the same with nodes' periods, and
    /// then returns the contents that no job uses.
    pub fn plan_purge(&self, order: &PurgeOrder) -> Result<Purge, Error> {
        let jobs = self.jobs_ended_before(order.before)?;
        if jobs.is_empty() {
            let periods = self.old_periods(order)?;
            let has_more = !periods.is_empty();
            return Ok(Purge {
                writes: if has_more { periods } else { self.unused_contents(order.before)? },
                has_more,
            });
        }
        if let Some(folder) = &order.archive_dir {
            archive(folder, "jobs.jsonl", |file| self.write_lines(file, &order.node_names, &jobs))?;
        }
        let mut writes = VecDeque::new();
        for job in jobs.iter().map(job_key) {
            let mut statement = self.0.prepare_cached("SELECT step FROM steps WHERE job = ? ORDER BY step")?;
            let steps: Vec<u32> = statement.query_map([job], |row| row.get(0))?.collect::<Result<_, _>>()?;
            let purge = |steps: &[u32]| Write::PurgeSteps { job, last: StepId(steps[steps.len() - 1]) };
            let (whole_batches, rest) = steps.split_at(steps.len() - steps.len() % BATCH);
            writes.extend(whole_batches.chunks(BATCH).map(|steps| (purge(steps), BATCH)));
            // Counted with the job, so that they go in its transaction.
            writes.extend((!rest.is_empty()).then(|| (purge(rest), 0)));
            writes.push_back((Write::PurgeJob(job), rest.len() + 1));
        }
        Ok(Purge { writes, has_more: true })
    }

    /// A job that cannot be read is kept, since it cannot be archived.
    fn jobs_ended_before(&self, before: Timestamp) -> Result<Vec<Job>, Error> {
        let sql = format!("SELECT {JOB_COLUMNS} FROM jobs INDEXED BY jobs_by_time WHERE ended < ? AND NOT live");
        let mut statement = self.0.prepare_cached(&sql)?;
        let mut rows = statement.query([before.0])?;
        let mut reader = JobReader::default();
        let mut jobs = Vec::new();
        while jobs.len() < BATCH
            && let Some(row) = rows.next()?
        {
            match reader.read(&self.0, row) {
                Err(Error::Unreadable(cause)) => {
                    tracing::error!("job {} is not purged, because it cannot be read: {cause}", job_id(row.get(0)?))
                }
                job => jobs.push(job?),
            }
        }
        Ok(jobs)
    }

    /// Those that no job in memory uses, and none has used since the day of `before`.
    fn unused_contents(&self, before: Timestamp) -> Result<VecDeque<(Write, usize)>, Error> {
        // Of the jobs that had ended by then, those that cannot be read are left.
        let users = ["jobs_live WHERE live", "jobs_by_time WHERE ended < ?2"];
        let mut in_use = Vec::new();
        for column in ["shape", "labels", "script", "context"] {
            in_use.extend(
                users.map(|users| format!("SELECT {column} FROM jobs INDEXED BY {users} AND {column} IS NOT NULL")),
            );
        }
        let sql =
            format!("SELECT digest FROM contents WHERE day < ?1 AND digest NOT IN ({})", in_use.join(" UNION ALL "));
        let write = |row: &rusqlite::Row| Ok((Write::PurgeContent { key: row.get(0)?, unused_since: before }, 1));
        Ok(self.0.prepare(&sql)?.query_map([day(before), before.0], write)?.collect::<Result<_, _>>()?)
    }

    /// The next batch, which it archives.
    fn old_periods(&self, order: &PurgeOrder) -> Result<VecDeque<(Write, usize)>, Error> {
        let sql = "SELECT id, subject, started, ended, body FROM periods WHERE ended < ? ORDER BY id LIMIT ?";
        let mut statement = self.0.prepare_cached(sql)?;
        let mut rows = statement.query(params![order.before.0, BATCH])?;
        let mut writes = VecDeque::new();
        let mut lines = String::new();
        let name = |node: &NodeId| order.node_names.get(node.0 as usize);
        while let Some(row) = rows.next()? {
            writes.push_back((Write::PurgePeriod(row.get(0)?), 1));
            let (start, end): (i64, i64) = (row.get(2)?, row.get(3)?);
            let line = match row.get::<_, String>(1) {
                Ok(reservation) => decode_at::<Vec<NodeId>>(row, 4).map(|nodes| {
                    json!({"maintenance": reservation, "start": start, "end": end, "nodes": hostlist::compress(nodes.iter().filter_map(name))})
                }),
                Err(_) => {
                    let node = name(&NodeId(row.get(1)?));
                    let line = |condition: NodeCondition| json!({"node": node, "start": start, "end": end, "condition": condition.to_stored()});
                    decode_at(row, 4).map(line)
                }
            };
            match line {
                Ok(line) => lines += &format!("{line}\n"),
                Err(cause) => tracing::error!("a node's period is purged, and not archived: {cause}"),
            }
        }
        if let Some(folder) = order.archive_dir.as_ref().filter(|_| !lines.is_empty()) {
            archive(folder, "nodes.jsonl", |mut file| Ok(file.write_all(lines.as_bytes())?))?;
        }
        Ok(writes)
    }

    /// A line for each job. Its steps come last, and are read in pieces.
    fn write_lines(&self, file: &File, node_names: &[Name], jobs: &[Job]) -> Result<(), Error> {
        let mut out = BufWriter::new(file);
        for job in jobs {
            let fields = json!({
                "id": job.id,
                "nodes": job.life().run().map(|run| hostlist::compress(run.all_nodes().filter_map(|node| node_names.get(node.0 as usize)))),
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
                next_step = ended_steps(&self.0, job_key(job), first, &mut steps)?;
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

/// Comes before the purge is applied: a crash in between repeats lines, and loses none.
fn archive(folder: &Path, name: &str, write: impl FnOnce(&File) -> Result<(), Error>) -> Result<(), Error> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let path = folder.join(name);
    let file = OpenOptions::new().create(true).append(true).mode(0o600).open(&path)?;
    // An earlier purge that hung may wake. Where the folder has no locks, that is risked.
    let _ = file.lock();
    let length = length_of_whole_lines(&path)?;
    if length < file.metadata()?.len() {
        file.set_len(length)?;
    }
    write(&file)?;
    Ok(file.sync_all()?)
}

/// A stop or a full disk may have left half a line, which would spoil the next. Its job is still in the store.
fn length_of_whole_lines(path: &Path) -> Result<u64, Error> {
    let mut block = [0; 4096];
    let mut end = std::fs::metadata(path)?.len();
    while end > 0 {
        let start = end.saturating_sub(block.len() as u64);
        let bytes = &mut block[..(end - start) as usize];
        File::open(path)?.read_exact_at(bytes, start)?;
        if let Some(newline) = bytes.iter().rposition(|&byte| byte == b'\n') {
            return Ok(start + newline as u64 + 1);
        }
        end = start;
    }
    Ok(0)
}
