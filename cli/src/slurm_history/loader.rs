//! Sends records to the controller, in batches that each take one short turn. The next is read meanwhile.

use std::collections::BTreeSet;
use std::sync::mpsc::{SyncSender, sync_channel};

use muster_frontend::accounts::book::Book;
use muster_model::limits::{MAX_IMPORT_BATCH, MAX_TEXT_BYTES};
use muster_proto::{limits, pb};
use muster_slurm::{Failure, Result};
use prost::Message;

use super::Record;
use super::record::{MAX_USUAL_ID, Owners};
use crate::output;
use crate::rpc::Controller;

/// Of a batch: the nodes of its jobs and steps, each of which the store has a line for, and its size.
const BATCH_NODES: u64 = 4000;
const BATCH_BYTES: usize = 2 << 20;
/// Of the jobs that were left out or changed, so many are named.
const NAMED: usize = 20;

#[derive(Default)]
pub struct Summary {
    added: u64,
    known: u64,
    corrected: u64,
    own: u64,
    namesakes: u64,
    too_old: u64,
    refusals: Lines,
    warnings: Lines,
    read: Tally,
    next_id: u32,
    /// Whether the job that was begun last has been taken, so that the rest of its steps are to follow.
    wants_more_steps: bool,
}

/// What is seen in reading.
#[derive(Default)]
struct Tally {
    unfinished: u64,
    cut: u64,
    refusals: Lines,
    without_uid: BTreeSet<String>,
    accounts: BTreeSet<String>,
    qos: BTreeSet<String>,
    last_id: u32,
}

impl Tally {
    fn warn_of_unknown_names(&self, book: &Book) {
        if let Some(names) = first_names(self.accounts.iter().filter(|name| !book.accounts.contains_key(*name))) {
            output::warn(format_args!(
                "this cluster has no account {names}, so those jobs count for fair share only once you add it and its users, \
                 and never for its budgets or for those of the accounts above it"
            ));
        }
        if let Some(names) = first_names(self.qos.iter().filter(|name| book.qos.iter().all(|qos| qos.name != **name))) {
            output::warn(format_args!(
                "this cluster has no QOS {names}, so those jobs were charged with no usage factor, for good"
            ));
        }
    }
}

/// `None` if there are none.
fn first_names<'a>(mut names: impl Iterator<Item = &'a String>) -> Option<String> {
    let first: Vec<&str> = names.by_ref().take(NAMED).map(String::as_str).collect();
    let more = if names.next().is_some() { " and others" } else { "" };
    (!first.is_empty()).then(|| first.join(", ") + more)
}

#[derive(Default)]
struct Lines {
    first: Vec<String>,
    count: usize,
}

impl Lines {
    fn push(&mut self, line: String) {
        self.count += 1;
        self.first.extend((self.count <= NAMED).then_some(line));
    }

    fn warn(&self, what: &str) {
        self.first.iter().for_each(|line| output::warn(format_args!("{what}{line}")));
        if self.count > NAMED {
            output::warn(format_args!("{what}{} more", self.count - NAMED));
        }
    }
}

/// Takes the records that are read.
pub struct Batches {
    sender: SyncSender<Vec<pb::ImportedJob>>,
    owners: Owners,
    jobs: Vec<pb::ImportedJob>,
    nodes: u64,
    bytes: usize,
    tally: Tally,
}

impl Batches {
    pub fn add(&mut self, record: Record) -> Result {
        let id = record.info.id;
        self.tally.last_id = self.tally.last_id.max(if id <= MAX_USUAL_ID { id } else { 0 });
        if !record.has_ended() {
            self.tally.unfinished += 1;
            return Ok(());
        }
        let checked =
            |(mut job, was_cut)| check_sizes(&mut job).map(|()| (job, was_cut)).map_err(|excess| excess.to_string());
        let (mut job, was_cut) = match record.into_ended(&mut self.owners).and_then(checked) {
            Ok(ended) => ended,
            Err(cause) => {
                self.tally.refusals.push(format!("job {id}: {cause}"));
                return Ok(());
            }
        };
        self.tally.cut += u64::from(was_cut);
        if let Some(request) = job.spec.as_ref().and_then(|spec| spec.request.as_ref()) {
            self.tally.accounts.extend(request.account.as_deref().map(str::to_lowercase));
            self.tally.qos.extend(request.qos.as_deref().map(str::to_lowercase));
        }
        let steps = run_of(&mut job).map(|run| std::mem::take(&mut run.steps)).unwrap_or_default();
        self.begin(job)?;
        for step in steps {
            if self.is_full() {
                let mut rest = self.jobs.last().cloned().unwrap_or_default();
                run_of(&mut rest).into_iter().for_each(|run| run.steps.clear());
                self.send()?;
                self.jobs.push(pb::ImportedJob { continues: true, ..rest });
            }
            self.count(step.allocated.as_ref(), step.encoded_len());
            self.jobs.last_mut().and_then(run_of).into_iter().zip([step]).for_each(|(run, step)| run.steps.push(step));
        }
        Ok(())
    }

    fn begin(&mut self, mut job: pb::ImportedJob) -> Result {
        if self.is_full() || self.jobs.len() == MAX_IMPORT_BATCH {
            self.send()?;
        }
        let bytes = job.encoded_len();
        self.count(run_of(&mut job).and_then(|run| run.allocated.as_ref()), bytes);
        self.jobs.push(job);
        Ok(())
    }

    fn count(&mut self, held: Option<&pb::Tres>, bytes: usize) {
        self.nodes = self.nodes.saturating_add(held.map_or(0, |held| held.nodes).max(1));
        self.bytes += bytes;
    }

    fn is_full(&self) -> bool {
        self.nodes >= BATCH_NODES || self.bytes >= BATCH_BYTES
    }

    fn send(&mut self) -> Result {
        (self.nodes, self.bytes) = (0, 0);
        // The receiver has gone if the controller has refused a batch, and that is then the failure to report.
        self.sender.send(std::mem::take(&mut self.jobs)).map_err(|_| Failure::silent(1))
    }
}

fn run_of(job: &mut pb::ImportedJob) -> Option<&mut pb::RunInfo> {
    job.info.as_mut()?.run.as_deref_mut()
}

/// One job that is past a limit must not get its whole batch refused. Its steps are sent in parts, so each is checked alone.
fn check_sizes(job: &mut pb::ImportedJob) -> std::result::Result<(), limits::Excess> {
    if job.encoded_len() <= MAX_TEXT_BYTES {
        return Ok(());
    }
    let steps = run_of(job).map(|run| std::mem::take(&mut run.steps)).unwrap_or_default();
    let checked = limits::check(job).and_then(|()| steps.iter().try_for_each(limits::check));
    if let Some(run) = run_of(job) {
        run.steps = steps;
    }
    checked
}

/// Before any work that would be in vain.
pub fn require_rights(controller: &Controller) -> Result {
    Summary::default().send(controller, Vec::new(), 0)
}

/// `last_id` is the highest of Slurm's ids, as far as that is known beforehand: jobs that are submitted meanwhile must get
/// higher ones. What was read before a failure is loaded and reported too.
pub fn load(controller: &Controller, last_id: u32, read: impl FnOnce(&mut Batches) -> Result + Send) -> Result {
    let mut summary = Summary::default();
    let (sender, receiver) = sync_channel(1);
    let (sent, (read, tally)) = std::thread::scope(|scope| {
        let reader = scope.spawn(|| {
            let mut batches = Batches {
                sender,
                owners: Owners::default(),
                jobs: Vec::new(),
                nodes: 0,
                bytes: 0,
                tally: Tally::default(),
            };
            let outcome = read(&mut batches);
            (outcome.and(batches.send()), Tally { without_uid: batches.owners.without_uid, ..batches.tally })
        });
        let mut batches = receiver.into_iter().filter(|jobs| !jobs.is_empty());
        let sent = batches.try_for_each(|jobs| summary.send(controller, jobs, last_id));
        drop(batches);
        (sent, reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    });
    let last_id = if read.is_ok() { last_id.max(tally.last_id) } else { tally.last_id };
    summary.read = tally;
    let outcome = sent.and_then(|()| summary.send(controller, Vec::new(), last_id)).and(read);
    if outcome.is_ok() || summary.added + summary.known > 0 {
        summary.report();
    }
    if outcome.is_ok() && summary.added > 0 {
        match controller.book(&pb::AccountsFilter::default()) {
            Ok(book) => summary.read.warn_of_unknown_names(&book),
            Err(failure) => output::warn(format_args!("cannot check the jobs' accounts and QOS: {}", failure.message)),
        }
    }
    match summary.refusals.count + summary.read.refusals.count {
        0 => outcome,
        count => outcome.and(Err(Failure::new(format!("{} could not be loaded", jobs(count as u64))))),
    }
}

/// `1 job`, `2 jobs`.
pub fn jobs(count: u64) -> String {
    format!("{count} job{}", if count == 1 { "" } else { "s" })
}

impl Summary {
    fn send(&mut self, controller: &Controller, mut jobs: Vec<pb::ImportedJob>, last_id: u32) -> Result {
        jobs.retain(|job| !job.continues || self.wants_more_steps);
        let last_begun = jobs.last().filter(|job| !job.continues).and_then(|job| Some(job.info.as_ref()?.id));
        let request = pb::ImportHistoryRequest { jobs, last_id };
        let reply = controller.call(&request, async |mut control, request| control.import_history(request).await)?;
        self.added += u64::from(reply.added);
        self.known += u64::from(reply.known);
        self.corrected += u64::from(reply.corrected);
        self.own += u64::from(reply.own);
        self.too_old += u64::from(reply.too_old);
        self.namesakes += u64::from(reply.namesakes);
        reply.refusals.into_iter().for_each(|line| self.refusals.push(line));
        reply.warnings.into_iter().for_each(|line| self.warnings.push(line));
        self.next_id = reply.next_id;
        self.wants_more_steps = last_begun.map_or(self.wants_more_steps, |id| id == reply.last_taken);
        Ok(())
    }

    fn report(&self) {
        let Self { added, known, namesakes, next_id, read, .. } = self;
        let before = if *known > 0 { format!("; {known} had been loaded before") } else { String::new() };
        output::say(format_args!("Loaded {}{before}. The next job id is {next_id}.", jobs(*added)));
        if self.corrected > 0 {
            output::say(format_args!("Brought {} of those up to date.", self.corrected));
        }
        if read.unfinished > 0 {
            output::say(format_args!("{} had not ended. Load those once they have.", jobs(read.unfinished)));
        }
        let remarks = [
            (*namesakes, "with the id of one of this cluster's own; `sacct -j` shows those only with -D"),
            (self.own, "left out, for being this cluster's own; the file must come from Slurm's sacct"),
            (self.too_old, "left out, for being older than accounting.keep_history"),
            (read.cut, &format!("with a text that was cut to {MAX_TEXT_BYTES} bytes")),
        ];
        for (count, remark) in remarks.iter().filter(|(count, _)| *count > 0) {
            output::warn(format_args!("{} {remark}", jobs(*count)));
        }
        if let Some(names) = first_names(read.without_uid.iter()).filter(|_| *added > 0) {
            output::warn(format_args!(
                "this host has no uid for {names}, so their jobs are kept by name alone; if they get one, load the jobs again"
            ));
        }
        self.warnings.warn("");
        self.refusals.warn("left out: ");
        read.refusals.warn("left out: ");
    }
}
