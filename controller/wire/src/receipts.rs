//! Receipts as nodes keep them: JSON behind a seal, so that no node can make up a job.

use std::sync::Arc;

use muster_core::State;
use muster_core::domain::*;
use muster_core::verbs::Receipts;
use muster_model::StepId;
use muster_proto::pb;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub type Seal = [u8; 32];

/// What all of a job's nodes keep.
pub(crate) fn parts(state: &State, job: &Job) -> Arc<[PartReceipt]> {
    let receipt = |part: &Job| {
        let (status, run) = (&part.status, part.life().run()?);
        let gates = Gates { eligible: status.gates.eligible, ..Gates::default() };
        let rerun = Rerun { script_node: None, ..status.rerun };
        Some(PartReceipt {
            id: part.id,
            shape: part.shape.clone(),
            labels: part.labels.clone(),
            status: Status {
                member: status.member.clone(),
                gates,
                rerun,
                ticket: None,
                life: Life::Pending,
                ..*status
            },
            partition: run.partition.clone(),
            limit: run.limit,
            allocated: run.allocated,
            nodes: state.hostlist(run.shares.iter().map(|share| share.node)),
        })
    };
    state.parts_of(job).filter_map(receipt).collect()
}

pub(crate) fn sealed(receipt: &impl Serialize, seal: impl Fn(&[u8]) -> Seal) -> Vec<u8> {
    let mut bytes = serde_json::to_vec(receipt).unwrap_or_default();
    bytes.extend(seal(&bytes));
    bytes
}

fn opened<T: DeserializeOwned>(bytes: &[u8], is_sealed: &impl Fn(&[u8], &Seal) -> bool) -> Option<T> {
    let (body, seal) = bytes.split_last_chunk()?;
    if is_sealed(body, seal) { serde_json::from_slice(body).ok() } else { None }
}

/// Those of a report in a hello.
pub fn open(report: &pb::RunReport, is_sealed: impl Fn(&[u8], &Seal) -> bool) -> Option<Receipts> {
    let kept = report.receipts.as_deref()?;
    let step = |step: &pb::StepReceipt| Some((StepId(step.step), opened(&step.receipt, &is_sealed)?));
    Some(Receipts {
        job: opened(&kept.job, &is_sealed)?,
        steps: kept.steps.iter().filter_map(step).collect(),
        next_step: kept.next_step,
        may_be_stale: kept.may_be_stale,
        ended_in_history: None,
    })
}
