//! What a node is given to keep of a job, so that a store that lacks the job can take it on.

use std::sync::Arc;

use super::State;
use crate::domain::*;

impl State {
    /// The same for all of a job's nodes.
    pub fn part_receipts(&self, job: &Job) -> Arc<[PartReceipt]> {
        self.parts_of(job).filter_map(|part| self.part_receipt(part)).collect()
    }

    fn part_receipt(&self, part: &Job) -> Option<PartReceipt> {
        let status = &part.status;
        let run = part.life().run()?;
        let gates = Gates { eligible: status.gates.eligible, ..Gates::default() };
        let rerun = Rerun { script_node: None, ..status.rerun };
        let member = status.member.clone();
        Some(PartReceipt {
            id: part.id,
            shape: part.shape.clone(),
            labels: part.labels.clone(),
            status: Status {
                member,
                gates,
                rerun,
                ticket: None,
                failures: Vec::new(),
                images: status.images.clone(),
                life: Life::Pending,
                ..*status
            },
            partition: run.partition.clone(),
            limit: run.limit,
            allocated: run.allocated,
            nodes: self.hostlist(run.all_nodes()),
        })
    }
}
