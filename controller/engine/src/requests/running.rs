//! Requests that reach into a running job and leave no record: `sattach`, `sbcast` and lists of processes.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

use muster_core::State;
use muster_core::domain::{Allocation, Job, Life, Name, NodeId};
use muster_core::verbs::{Right, Selector};
use muster_model::{RunKey, StepId};
use muster_proto::pb;
use muster_proto::pb::order::Order;
use muster_proto::step::wire_key;
use muster_wire::status;
use tonic::Status;

use super::steps::permitted;
use super::{By, Query};
use crate::Engine;
use crate::effects::step_credential;
use crate::links::UsageSender;

fn no_such_step(job: &Job, step: StepId) -> Status {
    Status::not_found(format!("Invalid job id specified: job {} has no running step {step}", job.id))
}

/// `None` for an empty list, which stands for all.
fn named(state: &State, nodes: &str) -> Result<Option<BTreeSet<NodeId>>, Status> {
    let listed = (!nodes.is_empty()).then(|| state.nodes_named(nodes)).transpose().map_err(status)?;
    Ok(listed.map(BTreeSet::from_iter))
}

/// Asks a job's nodes, or those of them that are listed. They answer on `answers`.
pub struct AskProcesses {
    pub job: Selector,
    pub nodes: String,
    pub answers: UsageSender,
}

impl Query for By<AskProcesses> {
    /// The nodes, and how many of them could be asked.
    type Answer = (BTreeMap<NodeId, Name>, usize);

    fn answer(self, engine: &mut Engine) -> Result<Self::Answer, Status> {
        let By(caller, AskProcesses { job, nodes, answers }) = self;
        let job = permitted(&engine.core, &caller, &job, Right::Manage)?;
        let state = engine.core.state();
        let listed = named(state, &nodes)?;
        let all = job.life().active().into_iter().flat_map(|run| run.nodes());
        let is_wanted =
            |node: &NodeId| !job.has_lost(*node) && listed.as_ref().is_none_or(|nodes| nodes.contains(node));
        let nodes: Vec<NodeId> = all.filter(is_wanted).collect();
        let asked = engine.links.ask_usage(job.run_key(), &nodes, true, answers);
        Ok((nodes.iter().map(|&node| (node, state.node(node).name().clone())).collect(), asked))
    }
}

pub struct LocateStep(pub Selector);

impl Query for By<LocateStep> {
    type Answer = pb::StepLocation;

    fn answer(self, engine: &mut Engine) -> Result<pb::StepLocation, Status> {
        let By(caller, LocateStep(selector)) = self;
        let job = permitted(&engine.core, &caller, &selector, Right::Enter)?;
        let id = selector.step.unwrap_or_default();
        let step = job.life().active().and_then(|run| run.steps.get(&id)).ok_or_else(|| no_such_step(job, id))?;
        let launcher = step.launcher.as_ref().ok_or_else(|| {
            Status::failed_precondition(
                "a batch script writes straight to the job's output file; follow that with tail -f",
            )
        })?;
        let on_head = || engine.links.own_outer_address(step.allocations.iter().map(|allocation| allocation.node));
        let host = launcher.host.filter(|host| !host.is_loopback()).unwrap_or_else(on_head);
        Ok(pb::StepLocation {
            srun: SocketAddr::new(host, launcher.port).to_string(),
            credential: step_credential(&engine.setup.key, RunKey { job: job.leader(), ..job.run_key() }, id, launcher),
        })
    }
}

pub struct StartCopy {
    pub job: Selector,
    pub nodes: String,
    /// `None` is the controller's own host.
    pub host: Option<IpAddr>,
    pub port: u16,
}

impl Query for By<StartCopy> {
    type Answer = pb::StartCopyReply;

    fn answer(self, engine: &mut Engine) -> Result<pb::StartCopyReply, Status> {
        let By(caller, request) = self;
        let state = engine.core.state();
        let job = permitted(&engine.core, &caller, &request.job, Right::Enter)?;
        let targets = targets(state, job, &request)?;
        if let Some(away) = targets.iter().map(|target| state.node(target.node)).find(|node| !node.link.connected) {
            return Err(Status::resource_exhausted(format!("the agent of node {} is not connected", away.name())));
        }
        // A node never launches an id twice. The clock keeps them apart across restarts.
        engine.last_copy = (engine.last_copy + 1).max(engine.core.now().0.unsigned_abs());
        let step = StepId::COPIES.start + (engine.last_copy % StepId::COPIES.len() as u64) as u32;
        let run = job.run_key();
        let credential = engine.setup.key.derive("copy", format!("{run} {step} {}", request.port).as_bytes()).to_vec();
        for target in &targets {
            let host = request.host.filter(|host| !host.is_loopback());
            let host = host.unwrap_or_else(|| engine.links.own_address(target.node));
            let launch = pb::LaunchStep {
                run: wire_key(run),
                step,
                cores: target.cores.iter().collect(),
                srun: SocketAddr::new(host, request.port).to_string(),
                credential: credential.clone(),
                tasks: Some(1),
                node_count: Some(1),
                ..Default::default()
            };
            engine.links.send(target.node, Order::LaunchStep(launch.into()));
        }
        let nodes = targets.iter().map(|target| state.node(target.node).name().to_string()).collect();
        Ok(pb::StartCopyReply { credential, nodes })
    }
}

fn targets<'a>(state: &'a State, job: &'a Job, request: &StartCopy) -> Result<Vec<&'a Allocation>, Status> {
    let (_, run) = state.running(job.id).map_err(status)?;
    if matches!(job.life(), Life::Suspended(..)) {
        return Err(Status::failed_precondition(format!("Job is suspended: resume job {} first", job.id)));
    }
    let step = request.job.step.map(|id| run.steps.get(&id).ok_or_else(|| no_such_step(job, id))).transpose()?;
    let listed = named(state, &request.nodes)?;
    if let Some(&other) = listed.iter().flatten().find(|&&node| run.allocation(node).is_none() || job.has_lost(node)) {
        let cause = format!("job {} does not have node {}", job.id, state.node(other).name());
        return Err(Status::invalid_argument(format!("Requested node configuration is not available: {cause}")));
    }
    let is_wanted = |node: NodeId| {
        !job.has_lost(node)
            && step.is_none_or(|step| step.allocation(node).is_some())
            && listed.as_ref().is_none_or(|nodes| nodes.contains(&node))
    };
    Ok(run.allocations.iter().filter(|allocation| is_wanted(allocation.node)).collect())
}
