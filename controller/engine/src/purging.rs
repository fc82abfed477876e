//! When old history goes. The engine's owner plans each batch and archives it, and the engine only deletes it.

use muster_model::{Span, Timestamp};
use muster_store::{Purge, PurgeOrder};

use crate::{Engine, Output};

const INTERVAL: Span = Span::from_mins(60);
/// Between the transactions of one purge.
const PAUSE: Span = Span(20);

pub struct Purging {
    pub due: Timestamp,
    stage: Stage,
}

enum Stage {
    Idle,
    Planning,
    Deleting(Purge),
}

impl Purging {
    pub fn new(now: Timestamp) -> Self {
        Self { due: now, stage: Stage::Idle }
    }

    /// After a reload.
    pub fn look_again(&mut self, now: Timestamp) {
        if matches!(self.stage, Stage::Idle) {
            self.due = now;
        }
    }

    /// After a leap of the clock.
    pub fn count_from(&mut self, now: Timestamp) {
        self.due = self.due.min(now + INTERVAL);
    }
}

impl Engine {
    pub(crate) fn purge_if_due(&mut self) -> Option<Output> {
        let now = self.core.now();
        if self.purging.due > now {
            return None;
        }
        let accounting = &self.setup.config.accounting;
        self.purging.due = now + self.purge_interval();
        match &mut self.purging.stage {
            Stage::Idle => {
                let before = now - accounting.keep_history.finite()?;
                let node_names = self.core.state().nodes().iter().map(|node| node.name().clone()).collect();
                self.purging = Purging { due: now + INTERVAL, stage: Stage::Planning };
                return Some(Output::PlanPurge(PurgeOrder {
                    before,
                    archive_dir: accounting.archive_dir.clone(),
                    node_names,
                }));
            }
            Stage::Planning => {
                tracing::warn!("old history is not being purged, because the archive has not answered");
                self.purging.due = now + INTERVAL;
            }
            Stage::Deleting(purge) => match purge.next_write_set(now).map(|write_set| self.store.apply(&write_set)) {
                Some(Ok(())) => self.purging.due = now + PAUSE,
                None if purge.has_more => self.purging = Purging::new(now),
                None => self.purging.stage = Stage::Idle,
                Some(Err(error)) => {
                    tracing::error!("cannot purge old history: {error}");
                    self.purging.stage = Stage::Idle;
                }
            },
        }
        None
    }

    pub(crate) fn on_purge_planned(&mut self, planned: Result<Purge, String>) {
        let now = self.core.now();
        self.purging = match planned {
            Ok(purge) => Purging { due: now, stage: Stage::Deleting(purge) },
            Err(error) => {
                tracing::error!("cannot purge old history: {error}");
                Purging::new(now + self.purge_interval())
            }
        };
    }

    fn purge_interval(&self) -> Span {
        self.setup.config.accounting.keep_history.finite().unwrap_or(INTERVAL).clamp(Span::from_secs(1), INTERVAL)
    }
}
