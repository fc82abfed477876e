//! What has happened since the engine was made.

use std::time::Duration;

use muster_core::domain::EndState;
use muster_core::{Notice, State};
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

impl Engine {
    /// The owner has the clock.
    pub fn note_pass(&mut self, took: Duration) {
        let passes = self.statistics.passes.get_or_insert_default();
        passes.count += 1;
        passes.last_micros = took.as_micros() as u64;
        passes.longest_micros = passes.longest_micros.max(passes.last_micros);
        passes.total_micros += passes.last_micros;
    }

    pub(crate) fn statistics(&self) -> pb::Statistics {
        let (pending, running) = self.core.state().pending_and_running();
        pb::Statistics { time: self.core.now().secs(), since: self.started.secs(), pending, running, ..self.statistics }
    }
}
