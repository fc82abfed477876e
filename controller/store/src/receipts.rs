//! Receipts as nodes keep them. They stay in spools across upgrades, so their form is part of the format.

use std::sync::Arc;

use muster_core::domain::{self, Name, Step};
use muster_model::{JobId, TimeLimit, Timestamp};
use serde::{Deserialize, Serialize};

use crate::Error;
use crate::stored::job::{Array, Status};
use crate::stored::request::{Labels, Shape};
use crate::stored::run::Allocation;
use crate::stored::{self, Storable};

#[derive(Serialize, Deserialize)]
struct Receipt {
    parts: Vec<PartReceipt>,
    array: Option<Array>,
    #[serde(rename = "share")]
    allocation: Allocation,
}

#[derive(Serialize, Deserialize)]
struct PartReceipt {
    id: JobId,
    shape: Shape,
    labels: Labels,
    status: Status,
    partition: Name,
    limit: TimeLimit,
    allocated: Timestamp,
    nodes: String,
}

impl PartReceipt {
    fn of(part: &domain::PartReceipt) -> Self {
        let domain::PartReceipt { id, shape, labels, status, partition, limit, allocated, nodes } = part;
        Self {
            id: *id,
            shape: Shape::of(shape),
            labels: labels.to_stored(),
            status: status.to_stored(),
            partition: partition.clone(),
            limit: *limit,
            allocated: *allocated,
            nodes: nodes.clone(),
        }
    }

    fn into_core(self) -> Result<domain::PartReceipt, Error> {
        let Self { id, shape, labels, status, partition, limit, allocated, nodes } = self;
        let shape = Arc::new(shape.into_core()?);
        let labels = Storable::from_stored(labels);
        let status = Storable::from_stored(status);
        Ok(domain::PartReceipt { id, shape, labels, status, partition, limit, allocated, nodes })
    }
}

pub fn encode_job(receipt: &domain::Receipt) -> Vec<u8> {
    let domain::Receipt { parts, array, allocation } = receipt;
    let parts = parts.iter().map(PartReceipt::of).collect();
    stored::to_json(&Receipt { parts, array: array.to_stored(), allocation: allocation.to_stored() }).into()
}

pub fn decode_job(body: &[u8]) -> Result<domain::Receipt, Error> {
    let Receipt { parts, array, allocation } = serde_json::from_slice(body)?;
    let parts = parts.into_iter().map(PartReceipt::into_core).collect::<Result<_, _>>()?;
    Ok(domain::Receipt { parts, array: Storable::from_stored(array), allocation: Storable::from_stored(allocation) })
}

pub fn encode_step(step: &Step) -> Vec<u8> {
    stored::encode(step).into()
}

pub fn decode_step(body: &[u8]) -> Result<Step, Error> {
    stored::decode(body)
}
