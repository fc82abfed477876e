//! What has happened since the engine was made, or since its figures were reset.

use std::time::Duration;

use muster_core::domain::EndState;
use muster_core::{Notice, State};
use muster_model::Timestamp;
use muster_proto::pb;

use crate::Engine;

pub fn count(statistics: &mut pb::Statistics, state: &State, notice: &Notice) {
    let counter = match *notice {
        Notice::JobSubmitted(_) => &mut statistics.submitted,
        Notice::JobStarted { .. } => &mut statistics.started,
        Notice::JobEnded(id) => match state.job(id).and_then(|job| job.life().ended()).map(|outcome| outcome.state) {
            Some(EndState::Completed) => &mut statistics.completed,
            Some(EndState::Cancelled) => &mut statistics.cancelled,
            Some(_) => &mut statistics.failed,
            None => return,
        },
        _ => return,
    };
    *counter += 1;
}

fn record(gauge: &mut Option<pb::Gauge>, value: u64) {
    let gauge = gauge.get_or_insert_default();
    gauge.last = value;
    gauge.total = gauge.total.saturating_add(value);
}

fn count_pass(passes: &mut pb::PassTimes, took: Duration, now: Timestamp, depth: u64, pending: u64) {
    passes.count += 1;
    passes.last_micros = took.as_micros() as u64;
    passes.longest_micros = passes.longest_micros.max(passes.last_micros);
    passes.total_micros += passes.last_micros;
    passes.last_time = now.secs();
    record(&mut passes.depth, depth);
    record(&mut passes.queue_length, pending);
}

impl Engine {
    /// The owner has the clock.
    pub fn note_pass(&mut self, took: Duration) {
        let (now, counts) = (self.core.now(), self.core.last_pass());
        let (pending, _) = self.core.state().pending_and_running();
        let statistics = &mut self.statistics;
        count_pass(statistics.passes.get_or_insert_default(), took, now, counts.considered, pending);
        if counts.backfill_considered > 0 {
            let passes = statistics.backfill_passes.get_or_insert_default();
            count_pass(passes, took, now, counts.backfill_considered, pending);
            record(&mut passes.searched, counts.backfill_searched);
            record(&mut passes.promises, counts.promises);
            statistics.backfilled += counts.backfilled;
            statistics.backfilled_in_all += counts.backfilled;
            statistics.backfilled_parts += counts.backfilled_parts;
        }
    }

    /// Without the figures of calls, which the engine does not see.
    pub(crate) fn statistics(&self) -> pb::Statistics {
        let (pending, running) = self.core.state().pending_and_running();
        pb::Statistics {
            time: self.core.now().secs(),
            since: self.statistics.since.max(self.started.secs()),
            pending,
            running,
            queued_orders: self.links.queued_orders(),
            ..self.statistics.clone()
        }
    }

    pub(crate) fn reset_statistics(&mut self) {
        let backfilled_in_all = self.statistics.backfilled_in_all;
        self.statistics = pb::Statistics { since: self.core.now().secs(), backfilled_in_all, ..Default::default() };
    }
}
