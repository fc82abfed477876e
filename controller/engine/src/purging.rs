//! When old history goes. The engine's owner plans each batch and archives it, and the engine only deletes it.

use muster_model::{Span, Timestamp};
use muster_store::{Purge, PurgeOrder};

use crate::Engine;
use crate::shared_log::WriteError;

const INTERVAL: Span = Span::from_mins(60);
/// Between the transactions of one purge.
const PAUSE: Span = Span(20);

pub struct Purging {
    pub due: Timestamp,
    stage: Stage,
    /// Jobs that ended before this go. It stays the same for all batches, or a busy cluster's purge would never end.
    before: Timestamp,
    last_order: PurgeId,
}

/// Names one order, so that a late answer to an earlier one is dropped.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PurgeId(u64);

enum Stage {
    Idle,
    Planning,
    Deleting(Purge),
}

impl Purging {
    pub fn new(now: Timestamp) -> Self {
        Self { due: now, stage: Stage::Idle, before: now, last_order: PurgeId(0) }
    }

    /// The settings have changed or the clock has leapt, so what has been planned no longer holds.
    pub fn begin_again(&mut self, now: Timestamp) {
        self.due = now;
        self.stage = Stage::Idle;
    }
}

impl Engine {
    pub(crate) fn purge_if_due(&mut self) -> Option<(PurgeId, PurgeOrder)> {
        let now = self.core.now();
        if self.purging.due > now {
            return None;
        }
        let accounting = &self.setup.config.accounting;
        self.purging.due = now + self.purge_interval();
        match &mut self.purging.stage {
            Stage::Idle => {
                self.purging.before = now - accounting.keep_history.finite()?;
                return Some(self.order_next_batch());
            }
            Stage::Planning => {
                tracing::warn!("old history is not being purged; check that accounting.archive_dir can be written");
                self.purging.due = now + INTERVAL;
            }
            Stage::Deleting(purge) => match purge.next_write_set(now) {
                Some(write_set) => match self.write(&write_set) {
                    Ok(()) => self.purging.due = now + PAUSE,
                    Err(WriteError::Store(error)) => self.on_purge_failed(&error.to_string()),
                    // The next turn finds that out too.
                    Err(WriteError::Deposed) => self.purging.begin_again(now),
                },
                None if purge.has_more => return Some(self.order_next_batch()),
                None => self.purging.stage = Stage::Idle,
            },
        }
        None
    }

    fn order_next_batch(&mut self) -> (PurgeId, PurgeOrder) {
        let purging = &mut self.purging;
        purging.due = self.core.now() + INTERVAL;
        purging.stage = Stage::Planning;
        purging.last_order.0 += 1;
        let archive_dir = self.setup.config.accounting.archive_dir.clone();
        let node_names = self.core.state().nodes().iter().map(|node| node.name().clone()).collect();
        (purging.last_order, PurgeOrder { before: purging.before, archive_dir, node_names })
    }

    pub(crate) fn on_purge_planned(&mut self, order: PurgeId, planned: Result<Purge, String>) {
        if order != self.purging.last_order || !matches!(self.purging.stage, Stage::Planning) {
            return;
        }
        match planned {
            Ok(purge) => {
                self.purging.due = self.core.now();
                self.purging.stage = Stage::Deleting(purge);
            }
            Err(error) => self.on_purge_failed(&error),
        }
    }

    fn on_purge_failed(&mut self, error: &str) {
        tracing::error!("cannot purge old history: {error}");
        self.purging.due = self.core.now() + self.purge_interval();
        self.purging.stage = Stage::Idle;
    }

    fn purge_interval(&self) -> Span {
        self.setup.config.accounting.keep_history.finite().unwrap_or(INTERVAL).clamp(Span::from_secs(1), INTERVAL)
    }
}
