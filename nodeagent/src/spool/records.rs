//! Each run's file in the spool, from which a restarted agent carries on.

use std::collections::{HashMap, hash_map};
use std::fs::{self, File};
use std::io::{self, BufReader, Write};
use std::path::PathBuf;

use muster_agent_logic::{Entry, Found};
use muster_model::{Attempt, JobId, RunKey};
use muster_proto::step::run_key;
use muster_spool::clock::monotonic;
use muster_spool::journal;

use super::private;

pub struct Records {
    folder: PathBuf,
    files: HashMap<RunKey, File>,
    unwritten: Vec<Batch>,
}

/// Entries of one run, to be written together.
struct Batch {
    run: RunKey,
    bytes: Vec<u8>,
    permits_a_start: bool,
}

pub struct Unwritten {
    pub run: RunKey,
    pub error: io::Error,
    pub permits_a_start: bool,
}

impl Records {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, files: HashMap::new(), unwritten: Vec::new() }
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
            self.unwritten.push(Batch { run, bytes: Vec::new(), permits_a_start });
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
        let path = self.path(batch.run);
        let file = match self.files.entry(batch.run) {
            hash_map::Entry::Occupied(open) => open.into_mut(),
            hash_map::Entry::Vacant(place) => place.insert(private().create(true).append(true).open(path)?),
        };
        let written = file.write(&batch.bytes)?;
        if written < batch.bytes.len() {
            // Half an entry would hide all that came after it.
            file.set_len(file.metadata()?.len().saturating_sub(written as u64))?;
            return Err(nix::errno::Errno::ENOSPC.into());
        }
        Ok(())
    }

    pub fn forget(&mut self, run: RunKey) {
        self.files.remove(&run);
        let _ = fs::remove_file(self.path(run));
    }

    fn path(&self, run: RunKey) -> PathBuf {
        self.folder.join(run.to_string())
    }
}

/// Release 0.1 handed files on from run to run. So one may begin with the entries of earlier runs, or end with those
/// of a run that it is not named for.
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
        fs::rename(records.path(run(1)), records.path(run(2))).unwrap();
        let second = begin(&mut records, 2, 5);
        assert_eq!(found(&records), [(2, second)]);

        fs::rename(records.path(run(2)), records.path(run(1))).unwrap();
        assert_eq!(found(&records), [(1, Vec::new())]);
    }

    #[test]
    fn a_run_that_is_ordered_again_starts_afresh() {
        let folder = tempfile::tempdir().unwrap();
        let mut records = Records::new(folder.path().into());
        begin(&mut records, 1, 0);
        records.forget(run(1));
        assert_eq!(found(&records), []);
        let again = begin(&mut records, 1, 7);
        assert_eq!(found(&records), [(1, again)]);
    }
}
