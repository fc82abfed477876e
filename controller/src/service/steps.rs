//! Calls from `srun` and `sstat`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use muster_core::domain::Usage;
use muster_engine::requests::steps::{AskUsage, CreateStep, DescribeSteps, GetAllocation, StepAnswer, Try};
use muster_model::StepId;
use muster_proto::pb;
use muster_wire::{request, status, steps};
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};
use tonic::Status;

use super::Shared;
use super::callers::Call;

/// A node that has not answered by then is left out of the figures.
const USAGE_TIMEOUT: Duration = Duration::from_secs(5);

pub async fn get_allocation(
    shared: &Arc<Shared>,
    mut call: Call,
    request: pb::JobSelector,
) -> Result<pb::Allocation, Status> {
    let get = GetAllocation(request::selector(&request).map_err(status)?);
    loop {
        match shared.engine.query(call.asks(get.clone())).await? {
            Try::Done(allocation) => return Ok(allocation),
            Try::Later(change) => {
                call.yield_turn();
                let _ = change.await;
            }
        }
    }
}

pub async fn create_step(
    shared: &Arc<Shared>,
    mut call: Call,
    request: pb::CreateStepRequest,
) -> Result<pb::CreateStepReply, Status> {
    let create = CreateStep {
        parts: request.parts.iter().map(steps::request).collect::<Result<_, _>>().map_err(status)?,
        launcher: steps::launcher(&request, call.origin.address(shared.head)).map_err(status)?,
        is_immediate: request.immediate,
    };
    loop {
        match shared.engine.command(call.asks(create.clone())).await? {
            StepAnswer::Made(reply) => return Ok(reply),
            StepAnswer::Waiting(later) => {
                call.yield_turn();
                if let Ok(reply) = later.await {
                    return reply;
                }
            }
        }
    }
}

pub async fn stat_steps(
    shared: &Arc<Shared>,
    mut call: Call,
    request: pb::JobSelector,
) -> Result<pb::StepStats, Status> {
    let job = request::selector(&request).map_err(status)?;
    let only = job.step;
    let (sender, mut answers) = mpsc::unbounded_channel();
    let (run, asked) = shared.engine.query(call.asks(AskUsage { job, answers: sender })).await?;
    call.yield_turn();

    let mut usage = BTreeMap::<StepId, Usage>::new();
    let deadline = Instant::now() + USAGE_TIMEOUT;
    for _ in 0..asked {
        let Ok(Some(steps)) = timeout_at(deadline, answers.recv()).await else { break };
        for (step, used) in steps {
            usage.entry(step).or_default().absorb(&used);
        }
    }
    shared.engine.query(call.asks(DescribeSteps { run, only, usage })).await
}
