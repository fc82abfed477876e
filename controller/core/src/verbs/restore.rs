//! Going on from a backup, which knows nothing of what happened after it was taken.

use muster_model::{JobId, Timestamp};

use crate::Core;
use crate::state::{Counters, Event};

/// Ids are skipped as if this many jobs had come each second since, within these bounds.
const IDS_PER_SECOND: u64 = 2000;
const SKIPPED_IDS: (u64, u64) = (100_000, 10_000_000);

impl Core {
    pub fn catch_up_from_backup(&mut self, taken: Timestamp) {
        let skipped = ((self.now - taken).secs() * IDS_PER_SECOND).clamp(SKIPPED_IDS.0, SKIPPED_IDS.1) as u32;
        self.skip_ids_to(JobId(
            self.state.counters.last_job.max(self.state.config.jobs.first_id).saturating_add(skipped),
        ));
        // A run that a node does not report may have come and gone, so it must not be taken for one that never arrived.
        for id in self.state.nodes().iter().map(|node| node.id).collect::<Vec<_>>() {
            self.edit_node(id, |record| record.incarnation.clear());
        }
    }

    pub(super) fn skip_ids_to(&mut self, last: JobId) {
        self.emit(Event::Counted(Counters {
            last_job: last.0.max(self.state.counters.last_job),
            ..self.state.counters
        }));
    }
}
