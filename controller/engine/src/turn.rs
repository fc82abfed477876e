//! The stages of a turn, in their order.

use muster_core::Changes;
use muster_model::{Span, Timestamp};
use muster_store::{self as store, WriteSet};
use tonic::Status;

use crate::shared_log::WriteError;
use crate::{Engine, Outage, Output};

const PROBE_INTERVAL: Span = Span::from_secs(1);

/// What became of a turn's changes.
#[must_use = "nothing leaves until it is released"]
pub enum Commit {
    /// They are durable. There may have been none.
    Done(Box<Changes>),
    /// The store was out of order already, so requests have changed nothing.
    Skipped,
    Failed(store::Error),
    /// Nothing may leave, and the engine must be dropped.
    Deposed,
}

impl Engine {
    /// When the next turn is needed, if nothing arrives.
    pub fn next_due(&self) -> Timestamp {
        match &self.outage {
            Some(outage) => outage.next_probe,
            None if self.waiting_steps.has_any_to_try() => self.core.now(),
            None => {
                // A freeze shows only as a late turn, so one that fell within a long pause would go unseen.
                let latest = self.purging.due.min(self.core.now() + self.tolerated_lateness());
                self.core.next_due().map_or(latest, |due| due.min(latest))
            }
        }
    }

    fn tolerated_lateness(&self) -> Span {
        Span(self.setup.config.node_timeout.0.div_ceil(4))
    }

    pub fn set_time(&mut self, now: Timestamp) {
        self.core.set_time(now);
    }

    /// In place of [`Self::set_time`]: the clock shows `now`, and would have shown `expected`.
    pub fn follow_leap(&mut self, expected: Timestamp, now: Timestamp) {
        tracing::warn!("the clock has leapt by {} s", (now.0 - expected.0) / 1000);
        self.core.on_clock_leap(expected, now);
        self.purging.begin_again(now);
        if let Some(outage) = &mut self.outage {
            outage.next_probe = now;
        }
    }

    /// This turn comes so much later than it was meant to. Nodes' silence may be the controller's own.
    pub fn note_lateness(&mut self, late_by: Span) {
        if late_by > self.tolerated_lateness() {
            self.core.forgive_silence();
        }
    }

    pub fn run_timers(&mut self) {
        if self.is_writable() {
            self.core.run_timers();
            self.try_waiting_steps();
        }
    }

    pub fn needs_pass(&self) -> bool {
        self.is_writable() && self.core.needs_pass()
    }

    /// The owner may put a pass off, to leave time for requests.
    pub fn run_pass(&mut self) {
        if self.needs_pass() {
            self.core.schedule();
        }
    }

    pub fn run_sweep(&mut self) {
        if self.is_writable() {
            self.core.run_sweep();
        }
    }

    pub fn commit(&mut self) -> Commit {
        for bug in self.core.take_bugs() {
            tracing::error!("this is a bug in Muster; please report it: {bug}");
        }
        if !self.is_writable() {
            return Commit::Skipped;
        }
        let changes = self.core.take_changes();
        let contents = self.contents.take_unsaved();
        let now = self.core.now();
        let mut write_set = if changes.is_empty() {
            WriteSet::new(now)
        } else {
            WriteSet::of(self.core.state(), &changes, contents, now)
        };
        for (document, body) in self.unsaved_documents.drain(..) {
            write_set.put(&document, body);
        }
        match self.write(&write_set) {
            Ok(()) => Commit::Done(Box::new(changes)),
            Err(WriteError::Store(error)) => Commit::Failed(error),
            Err(WriteError::Deposed) => Commit::Deposed,
        }
    }

    /// Lets orders, news and replies out, and returns what the owner must carry out. An error is fatal.
    pub fn release(&mut self, commit: Commit) -> Result<Vec<Output>, store::Error> {
        let mut outputs = Vec::new();
        let mut verdict = Ok(());
        if !matches!(commit, Commit::Deposed) {
            self.links.send_deferred();
        }
        match commit {
            Commit::Deposed => verdict = Err(Status::unavailable("this controller no longer leads")),
            Commit::Done(changes) => {
                self.revocations.update(self.core.state(), changes.hosts.iter());
                outputs = self.carry_out_effects();
                self.watchers.update(&self.core, &changes);
                self.waiting_steps.update(self.core.state(), &changes);
                self.history_reads.update(&changes);
            }
            Commit::Skipped => {}
            Commit::Failed(error) => {
                tracing::error!(
                    "cannot write {}: {error}; new work is refused until that passes, and running jobs go on",
                    store::path_in(&self.setup.config.state_dir).display()
                );
                self.read_core_again()?;
                self.outage = Some(Outage { cause: error.to_string(), next_probe: self.core.now() + PROBE_INTERVAL });
                // The caller tries again, and then either learns the cause or finds that it went through after all.
                verdict = Err(Status::unavailable("the controller could not write its store"));
            }
        }
        for reply in std::mem::take(&mut self.replies) {
            reply(verdict.clone().map(|()| &mut *self));
        }
        Ok(outputs)
    }

    /// Purges history, or probes a store that cannot be written. An error is fatal.
    pub fn tidy(&mut self) -> Result<Option<Output>, store::Error> {
        let now = self.core.now();
        match &mut self.outage {
            None => return Ok(self.purge_if_due().map(|(id, order)| Output::PlanPurge(id, order))),
            Some(outage) if outage.next_probe > now => {}
            Some(outage) if self.store.apply(&WriteSet::probe(now)).is_err() => {
                outage.next_probe = now + PROBE_INTERVAL
            }
            Some(_) => {
                tracing::info!("the store can be written again");
                self.outage = None;
                self.read_core_again()?;
                // They come back at once and say everything again.
                self.links.drop_all();
                self.watchers.drop_all();
            }
        }
        Ok(None)
    }
}
