//! All that `muster why` says of a waiting job.

use muster_proto::client::Control;
use muster_proto::pb;
use serde_json::{Value, json};
use tonic::Status;

use crate::jobs::words;

pub async fn read(mut control: Control, job: pb::JobSelector) -> Result<Value, Status> {
    let answer = control.explain(job).await?.into_inner();
    Ok(json!({
        "state": words::state(answer.state()),
        "reason": words::reason(&answer.reason),
        "causes": answer.causes.iter().map(|cause| words::sentence(&cause.text)).collect::<Value>(),
        "start": answer.expected_start,
        "alternatives": answer.alternatives,
    }))
}
