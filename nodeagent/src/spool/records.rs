//! Each run's file in the spool, from which a restarted agent carries on.
//!
//! Making and removing a file is much of what a short job costs its node. So a forgotten run's file is kept for a moment,
//! and the next run appends to it and gives it its own name. Found under the old name, it only makes an agent report once
//! more that the old run is gone.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufReader, Write};
use std::path::PathBuf;

use muster_agent_logic::{Entry, Found};
use muster_model::{Attempt, JobId, RunKey};
use muster_proto::step::run_key;
use muster_spool::clock::monotonic;
use muster_spool::journal;

use super::private;

/// A longer file is not handed on, since a restarted agent reads all of it.
const MAX_SPARE_BYTES: usize = 128 << 10;

pub struct Records {
    folder: PathBuf,
    files: HashMap<RunKey, Record>,
    /// Under the names of the runs that they last served.
    spare: Vec<(RunKey, Record)>,
    unwritten: Vec<Batch>,
}

struct Record {
    file: File,
    /// What this agent has written. `None` if the file is an earlier agent's, or may be damaged.
    bytes: Option<usize>,
}

/// Entries of one run, to be written together.
struct Batch {
    run: RunKey,
    bytes: Vec<u8>,
    begins_run: bool,
    permits_a_start: bool,
}

pub struct Unwritten {
    pub run: RunKey,
    pub error: io::Error,
    pub permits_a_start: bool,
}

impl Records {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, files: HashMap::new(), spare: Vec::new(), unwritten: Vec::new() }
    }

    pub fn find(&self, rebooted: bool) -> Vec<Found> {
        let files = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let found = files.filter_map(|file| {
            let run = parse_key(file.file_name().to_str()?)?;
            let (entries, whole) =
                File::open(file.path()).map(BufReader::new).map_or((Vec::new(), false), journal::read);
            let mut entries = own_entries(run, entries);
            for entry in entries.iter_mut().filter(|_| rebooted) {
                // Its instant is on the last boot's clock.
                if let Entry::StepEnded(outcome) = entry {
                    outcome.ended_at = monotonic().0;
                }
            }
            Some(Found { run, entries, damaged: !whole, rebooted, live_steps: Vec::new() })
        });
        found.collect()
    }

    /// It counts once [`Self::write`] has been called.
    pub fn add(&mut self, run: RunKey, entry: Entry) {
        let permits_a_start = matches!(entry, Entry::Ordered(_) | Entry::Prepared(_) | Entry::StepStarted(_));
        if self.unwritten.last().is_none_or(|last| last.run != run) {
            let begins_run = matches!(entry, Entry::Ordered(_));
            self.unwritten.push(Batch { run, bytes: Vec::new(), begins_run, permits_a_start });
        }
        if let Some(batch) = self.unwritten.last_mut() {
            batch.permits_a_start |= permits_a_start;
            journal::encode(entry, &mut batch.bytes);
        }
    }

    pub fn write(&mut self) -> Vec<Unwritten> {
        let failures = std::mem::take(&mut self.unwritten).into_iter().filter_map(|batch| {
            let error = self.write_batch(&batch).err()?;
            Some(Unwritten { run: batch.run, error, permits_a_start: batch.permits_a_start })
        });
        failures.collect()
    }

    fn write_batch(&mut self, batch: &Batch) -> io::Result<()> {
        if let Some(record) = self.files.get_mut(&batch.run) {
            return record.append(&batch.bytes);
        }
        // A controller that was restored from a backup may order a run again.
        self.remove_spare_if(|run| run == batch.run);
        if batch.begins_run
            && let Some((last, mut record)) = self.spare.pop()
        {
            if record.append(&batch.bytes).and_then(|()| fs::rename(self.path(last), self.path(batch.run))).is_ok() {
                self.files.insert(batch.run, record);
                return Ok(());
            }
            let _ = fs::remove_file(self.path(last));
        }
        let file = private().create(true).append(true).open(self.path(batch.run))?;
        let record = Record { file, bytes: batch.begins_run.then_some(0) };
        self.files.entry(batch.run).or_insert(record).append(&batch.bytes)
    }

    pub fn forget(&mut self, run: RunKey) {
        match self.files.remove(&run) {
            Some(record) if record.bytes.is_some_and(|bytes| bytes < MAX_SPARE_BYTES) => self.spare.push((run, record)),
            _ => {
                self.spare.retain(|(spare, _)| *spare != run);
                let _ = fs::remove_file(self.path(run));
            }
        }
    }

    /// A supervisor may have left half an entry in the run's file.
    pub fn distrust(&mut self, run: RunKey) {
        self.files.entry(run).and_modify(|record| record.bytes = None);
    }

    pub fn remove_spare(&mut self) {
        self.remove_spare_if(|_| true);
    }

    fn remove_spare_if(&mut self, is_meant: impl Fn(RunKey) -> bool) {
        for (run, _) in self.spare.extract_if(.., |(run, _)| is_meant(*run)).collect::<Vec<_>>() {
            let _ = fs::remove_file(self.path(run));
        }
    }

    fn path(&self, run: RunKey) -> PathBuf {
        self.folder.join(run.to_string())
    }
}

impl Record {
    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        let before = self.bytes.take();
        let written = self.file.write(bytes)?;
        if written < bytes.len() {
            // Half an entry would hide all that came after it.
            self.file.set_len(self.file.metadata()?.len().saturating_sub(written as u64))?;
            return Err(nix::errno::Errno::ENOSPC.into());
        }
        self.bytes = before.map(|before| before + written);
        Ok(())
    }
}

/// A file may begin with the entries of earlier runs, or end with those of a run that it was about to be named for.
fn own_entries(run: RunKey, mut entries: Vec<Entry>) -> Vec<Entry> {
    let last = entries.iter().enumerate().rev().find_map(|(at, entry)| match entry {
        Entry::Ordered(job) => Some((at, run_key(job.run))),
        _ => None,
    });
    match last {
        Some((at, ordered)) if ordered == run => entries.split_off(at),
        Some(_) => Vec::new(),
        None => entries,
    }
}

/// `12-0`.
pub fn parse_key(name: &str) -> Option<RunKey> {
    let (job, attempt) = name.split_once('-')?;
    Some(RunKey { job: JobId(job.parse().ok()?), attempt: Attempt(attempt.parse().ok()?) })
}

#[cfg(test)]
mod tests {
    use muster_proto::pb;
    use muster_proto::step::wire_key;

    use super::*;

    fn run(job: u32) -> RunKey {
        RunKey { job: JobId(job), attempt: Attempt(0) }
    }

    fn begin(records: &mut Records, job: u32, step: u32) -> Vec<Entry> {
        let ordered = Entry::Ordered(Box::new(pb::Prepare { run: wire_key(run(job)), ..Default::default() }));
        let entries = vec![ordered, Entry::StepStarted(step)];
        for entry in &entries {
            records.add(run(job), entry.clone());
        }
        assert!(records.write().is_empty());
        entries
    }

    fn found(records: &Records) -> Vec<(u32, Vec<Entry>)> {
        let mut found: Vec<_> = records.find(false).into_iter().map(|found| (found.run.job.0, found.entries)).collect();
        found.sort_by_key(|(job, _)| *job);
        found
    }

    #[test]
    fn a_file_that_was_handed_on_gives_only_its_last_run() {
        let folder = tempfile::tempdir().unwrap();
        let mut records = Records::new(folder.path().into());
        begin(&mut records, 1, 0);
        records.forget(run(1));
        let second = begin(&mut records, 2, 5);
        assert_eq!(found(&records), [(2, second)]);

        // As if the agent had been killed before the rename. A new file would not have had the first run's entries.
        assert_eq!(journal::read(&fs::read(records.path(run(2))).unwrap()[..]).0.len(), 4);
        fs::rename(records.path(run(2)), records.path(run(1))).unwrap();
        assert_eq!(found(&records), [(1, Vec::new())]);
    }

    #[test]
    fn a_run_that_is_ordered_again_starts_afresh() {
        let folder = tempfile::tempdir().unwrap();
        let mut records = Records::new(folder.path().into());
        begin(&mut records, 1, 0);
        records.forget(run(1));
        let again = begin(&mut records, 1, 7);
        records.remove_spare();
        assert_eq!(found(&records), [(1, again)]);
    }

    #[test]
    fn a_file_that_may_be_damaged_goes_with_its_run_and_any_other_with_the_spares() {
        let folder = tempfile::tempdir().unwrap();
        let mut records = Records::new(folder.path().into());
        begin(&mut records, 1, 0);
        let second = begin(&mut records, 2, 0);
        records.distrust(run(1));
        records.forget(run(1));
        records.forget(run(2));
        assert_eq!(found(&records), [(2, second)]);
        records.remove_spare();
        assert_eq!(found(&records), []);
    }
}
