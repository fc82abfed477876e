//! Calls about the steps of a running job.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use muster_core::domain::{Name, NodeId, Usage};
use muster_engine::requests::running::{AskProcesses, LocateStep, StartCopy};
use muster_engine::requests::steps::{AskUsage, CreateStep, DescribeSteps, GetAllocation, StepAnswer, Try};
use muster_model::StepId;
use muster_proto::pb;
use muster_wire::{reports, request, status, steps};
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};
use tonic::Status;

use super::callers::Call;
use super::{Shared, Streamed};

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
    let (sender, answers) = mpsc::unbounded_channel();
    let (run, asked) = shared.engine.query(call.asks(AskUsage { job, answers: sender })).await?;
    call.yield_turn();

    let mut usage = BTreeMap::<StepId, Usage>::new();
    gather(answers, asked, |node, reply| {
        for step in &reply.steps {
            usage.entry(StepId(step.step)).or_default().absorb(&reports::usage(step, node));
        }
    })
    .await;
    shared.engine.query(call.asks(DescribeSteps { run, only, usage })).await
}

pub async fn list_processes(
    shared: &Arc<Shared>,
    mut call: Call,
    request: pb::ListProcessesRequest,
) -> Result<Streamed<pb::NodeProcesses>, Status> {
    let job = request::selector(&pb::JobSelector { id: request.job, ..Default::default() }).map_err(status)?;
    let (sender, answers) = mpsc::unbounded_channel();
    let (nodes, asked) =
        shared.engine.query(call.asks(AskProcesses { job, nodes: request.nodes, answers: sender })).await?;
    call.yield_turn();

    let mut found = BTreeMap::new();
    gather(answers, asked, |node, reply| _ = found.insert(node, reply.processes)).await;
    let page = move |(node, name): (NodeId, Name)| {
        // It keeps its place among the user's calls until the pages have been read.
        let _call = &call;
        let steps = found.remove(&node);
        Ok(pb::NodeProcesses { node: name.to_string(), is_silent: steps.is_none(), steps: steps.unwrap_or_default() })
    };
    Ok(Box::pin(tokio_stream::iter(nodes.into_iter().map(page))))
}

async fn gather(
    mut answers: mpsc::UnboundedReceiver<(NodeId, pb::UsageReply)>,
    asked: usize,
    mut take: impl FnMut(NodeId, pb::UsageReply),
) {
    let deadline = Instant::now() + USAGE_TIMEOUT;
    for _ in 0..asked {
        let Ok(Some((node, reply))) = timeout_at(deadline, answers.recv()).await else { break };
        take(node, reply);
    }
}

pub async fn locate_step(
    shared: &Arc<Shared>,
    call: Call,
    request: pb::JobSelector,
) -> Result<pb::StepLocation, Status> {
    shared.engine.query(call.asks(LocateStep(request::selector(&request).map_err(status)?))).await
}

pub async fn start_copy(
    shared: &Arc<Shared>,
    call: Call,
    request: pb::StartCopyRequest,
) -> Result<pb::StartCopyReply, Status> {
    let selector = pb::JobSelector { id: request.job, step: request.step, ..Default::default() };
    let copy = StartCopy {
        job: request::selector(&selector).map_err(status)?,
        nodes: request.nodes,
        host: call.origin.address(shared.head),
        port: steps::port(request.port).map_err(status)?,
    };
    shared.engine.query(call.asks(copy)).await
}
