//! Keeping the runs' records in the spool.

use anyhow::Result;
use muster_agent_logic::Entry;
use muster_model::{RunKey, Span};
use muster_proto::pb::{self, FaultKind};
use muster_proto::step::fault;
use muster_spool::clock::monotonic;
use tracing::warn;

use super::Agent;

/// How long the files of runs that are over wait for another run, at most.
const SPARE_FILES_LIFE: Span = Span(500);

impl Agent {
    pub(super) fn record(&mut self, run: RunKey, entry: Entry) {
        if let Entry::Ending(pb::RunEnd { fault: Some(fault), .. })
        | Entry::Gone(pb::RunEnd { epilog_fault: Some(fault), .. }) = &entry
            && !fault.message.is_empty()
        {
            warn!("job {}: {}", run.job, fault.message);
        }
        self.spool.records.add(run, entry);
    }

    pub(super) fn write_records(&mut self) {
        for failure in self.spool.records.write() {
            self.spool_failed(&failure.error);
            if failure.permits_a_start {
                self.unrecorded.insert(failure.run);
            }
        }
    }

    pub(super) fn require_record(&mut self, run: RunKey) -> Result<(), pb::Fault> {
        self.write_records();
        if self.unrecorded.contains(&run) { Err(fault(FaultKind::Unwell, self.problems.reason())) } else { Ok(()) }
    }

    pub(super) fn note_spare_file(&mut self) {
        self.spare_files_expire.get_or_insert_with(|| monotonic() + SPARE_FILES_LIFE);
    }

    pub(super) fn remove_spare_files(&mut self) {
        self.spool.records.remove_spare();
        self.jobs.files.scripts.remove_spare();
    }
}
