//! What keeps the node out of service: raising each concern, and watching for its end.

use muster_model::Span;
use muster_proto::pb::report::Report;
use muster_proto::pb::{self, FaultKind};
use muster_proto::step::fault;
use muster_spool::clock::monotonic;
use tracing::{info, warn};

use super::Agent;
use crate::events::{Event, StepKey};
use crate::hardware::{Detected, Offer};
use crate::health::Concern;
use crate::jobs::Jobs;
use crate::users::Lookup;

const SPOOL_RETRY: Span = Span::from_secs(2);

impl Agent {
    /// Returns whether the controller needs a new hello.
    pub(super) fn renew_offer(&mut self) -> bool {
        let Jobs { startup, settings, .. } = &self.jobs;
        let offer = Offer::new(&startup.node, &self.detected, &settings.declared, self.without_cgroups.as_deref());
        let changed = offer.hardware != self.jobs.offer.hardware;
        self.jobs.offer = offer;
        self.concern(Concern::Gpus, self.jobs.offer.problem.clone());
        self.check_gpu_numbers();
        let is_missing_one = self.check_inventory();
        self.has_seen_cards |= self.detected.cards().iter().any(|card| card.vendor.is_some() && !card.integrated);
        let needs_watching =
            self.jobs.offer.problem.is_some() || is_missing_one || self.has_seen_cards && !self.jobs.startup.trial;
        if needs_watching && self.detector.is_none() {
            let interval = self.jobs.settings.checks.interval;
            let events = self.jobs.events.clone();
            let check_now = self.check_now.clone();
            self.detector = Some(tokio::spawn(async move {
                let _ = tokio::time::timeout(interval.into(), check_now.notified()).await;
                events.send(Event::Detected(Detected::look_at_gpus().await));
            }));
        }
        changed
    }

    pub(super) fn on_gpus_detected(&mut self, detected: anyhow::Result<Detected>) {
        self.detected.take_gpus(detected);
        if self.renew_offer() && self.greeted {
            self.redial();
        }
    }

    /// Returns whether a card is missing. Where the group declares its GPUs, the declaration says what must be there.
    fn check_inventory(&mut self) -> bool {
        let declared = &self.jobs.settings.declared;
        if declared.trial || declared.gpus().next().is_some() {
            self.forget_cards();
        } else if self.inventory.note(self.jobs.offer.gpus.offered_cards()) {
            self.keep_inventory();
        }
        // A driver's error is the better reason, and it hides the cards.
        let problem = self.inventory.problem(self.detected.cards()).filter(|_| !self.detected.has_driver_failed());
        let is_missing_one = problem.is_some();
        self.concern(Concern::MissingGpus, problem);
        is_missing_one
    }

    pub(super) fn forget_cards(&mut self) {
        if !std::mem::take(&mut self.inventory.0.cards).is_empty() {
            self.keep_inventory();
        }
    }

    fn keep_inventory(&mut self) {
        let _ = self.spool.keep("cards", &self.inventory.0).map_err(|error| self.spool_failed(&error));
    }

    pub(super) fn check_gpu_numbers(&mut self) {
        let renumbered = self.node.jobs().find(|&(run, job)| self.jobs.is_renumbered(run, job));
        let problem =
            renumbered.map(|(run, _)| format!("the GPUs have changed under job {}, which must end first", run.job));
        self.concern(Concern::Renumbered, problem);
    }

    pub(super) fn await_directory(&mut self, lookup: Lookup, problem: String) {
        if self.directory_wait.is_some() {
            return;
        }
        self.concern(Concern::Directory, Some(problem));
        let events = self.jobs.events.clone();
        self.directory_wait = Some(tokio::spawn(async move {
            let is_back = lookup.await_directory().await;
            events.send(Event::DirectoryAwaited((!is_back).then_some(lookup.uid)));
        }));
    }

    pub(super) fn stop_awaiting_directory(&mut self) {
        if let Some(task) = self.directory_wait.take() {
            task.abort();
        }
        self.concern(Concern::Directory, None);
    }

    /// Drains the node until the spool works again. Returns what that means for a job that needed it.
    pub(super) fn spool_failed(&mut self, error: &dyn std::fmt::Display) -> pb::Fault {
        let problem = format!("cannot write to the spool {}: {error}", self.spool.path.display());
        self.spool_retry.get_or_insert(monotonic() + SPOOL_RETRY);
        self.concern(Concern::Spool, Some(problem.clone()));
        fault(FaultKind::Unwell, problem)
    }

    pub(super) fn unkillable(&mut self, step: StepKey, stuck: bool) {
        self.concern(
            Concern::Unkillable(step),
            stuck.then(|| format!("Kill task failed: a process of job {} does not die", step.0.job)),
        );
    }

    pub(super) fn concern(&mut self, concern: Concern, problem: Option<String>) {
        if self.problems.set(concern, problem) {
            let problem = self.problems.reason();
            if problem.is_empty() {
                info!("the node is well again");
            } else {
                warn!("draining: {problem}");
            }
            if self.greeted {
                self.link.send(Report::Health(pb::Health { problem }));
            }
        }
    }
}
