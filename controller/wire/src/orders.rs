//! The core's orders, filled out from the state for an agent.

use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use muster_core::addresses::{Connections, host_lists};
use muster_core::domain::*;
use muster_core::{Core, Order};
use muster_model::signal::SIGTERM;
use muster_model::{RunKey, StepId};
use muster_proto::pb;
use muster_proto::pb::order::Order as Wire;
use muster_proto::step::{NO_CONTAINERS_YET, wire_key};
use muster_slurm::variables;
use rustc_hash::FxHashMap;

use crate::{environment, hosts, text};

/// What an order needs that the core does not have.
pub trait Supplies: Connections {
    /// A script or a user's context.
    fn content(&mut self, digest: Digest) -> Option<Bytes>;
    fn credential(&self, job: RunKey, step: StepId, launcher: &Launcher) -> Vec<u8>;
    fn sealed_job(&self, receipt: &Receipt) -> Vec<u8>;
    fn sealed_step(&self, receipt: &StepReceipt) -> Vec<u8>;
}

/// Turns orders into messages. What all of a job's nodes are told is worked out once.
pub struct Orders<'a> {
    core: &'a Core,
    last: Option<(RunKey, Common)>,
}

struct Common {
    nodes: String,
    /// Of each node among `nodes`.
    positions: FxHashMap<NodeId, u32>,
    tasks_per_node: String,
    environment: String,
    hosts: Vec<pb::HostList>,
    parts: Arc<[PartReceipt]>,
}

impl<'a> Orders<'a> {
    pub fn new(core: &'a Core) -> Self {
        Self { core, last: None }
    }

    /// `None` for an order that has been overtaken since it was given.
    pub fn message(&mut self, node: NodeId, order: Order, supplies: &mut dyn Supplies) -> Option<pb::Order> {
        let name = |id: NodeId| self.core.state().node(id).name().to_string();
        let order = match order {
            Order::Prepare(run) => Wire::Prepare(Box::new(self.prepare(node, run, supplies)?)),
            Order::Start(run) => Wire::Start(self.clock(run)?),
            Order::Adjust(run) => Wire::Adjust(self.clock(run)?),
            Order::LaunchStep(run, step) => Wire::LaunchStep(self.launch(node, run, step, supplies)?.into()),
            Order::Signal { run, signal, target, step } => {
                let target = match target {
                    SignalTarget::Steps => pb::SignalTarget::Steps,
                    SignalTarget::Batch => pb::SignalTarget::Batch,
                    SignalTarget::Full => pb::SignalTarget::Full,
                };
                Wire::Signal(pb::Signal {
                    run: wire_key(run),
                    signal,
                    target: target.into(),
                    step: step.map(|step| step.0),
                    preempts: false,
                })
            }
            Order::Interrupt(run) => Wire::Signal(pb::Signal {
                run: wire_key(run),
                signal: SIGTERM,
                target: pb::SignalTarget::Steps.into(),
                step: None,
                preempts: true,
            }),
            Order::Terminate { run, step, stop } => {
                let detail = if let Stop::NodeFailure(node) = &stop { node.to_string() } else { String::new() };
                let outcome = self.core.state().attempt(run).and_then(|job| job.life().outcome());
                let exit =
                    outcome.map(|outcome| pb::ExitStatus { code: outcome.exit.code, signal: outcome.exit.signal });
                Wire::Terminate(pb::Terminate {
                    run: wire_key(run),
                    step: step.map(|step| step.0),
                    ending: ending(&stop).into(),
                    detail,
                    exit,
                })
            }
            Order::Notify(run, line) => Wire::Notify(pb::Notify { run: wire_key(run), line }),
            Order::Acknowledge(run, steps) => Wire::Acknowledge(pb::Acknowledge {
                run: wire_key(run),
                steps: steps.iter().map(|step| step.0).collect(),
            }),
            Order::CheckHealth => Wire::CheckHealth(pb::Empty {}),
            Order::Reboot(issued) => Wire::Reboot(issued.0),
            Order::Forget(run) => Wire::Forget(wire_key(run)?),
            Order::Candidates(candidates) => {
                let peer =
                    |(id, address): (NodeId, SocketAddr)| pb::Peer { node: name(id), address: address.to_string() };
                Wire::Peers(pb::PeerList { candidates: candidates.into_iter().map(peer).collect() })
            }
            Order::ConfirmTerms(serial) => Wire::ConfirmTerms(serial),
            Order::Inquire { about, asked } => Wire::Inquiry(pb::Inquiry { node: name(about), asked: asked.0 }),
        };
        Some(pb::Order { order: Some(order) })
    }

    fn alive(&self, key: RunKey) -> Option<(&'a Job, &'a Run)> {
        let job = self.core.state().attempt(key)?;
        Some((job, job.life().alive()?))
    }

    fn clock(&self, key: RunKey) -> Option<pb::Clock> {
        let life = self.alive(key).filter(|(_, run)| run.started.is_some())?.0.life();
        let time_left_millis = life.time_left(self.core.now()).map(|left| left.0);
        Some(pb::Clock { run: wire_key(key), time_left_millis, suspended: matches!(life, Life::Suspended(..)) })
    }

    fn prepare(&mut self, node: NodeId, key: RunKey, supplies: &mut dyn Supplies) -> Option<pb::Prepare> {
        let ((job, run), state) = (self.alive(key)?, self.core.state());
        let position = run.position(node)?;
        let allocation = &run.allocations[position];
        let labels = &job.labels;
        let start = self.clock(key);
        if self.last.as_ref().is_none_or(|(last, _)| *last != key) {
            let ranked = state.in_rank_order(&run.allocations, |allocation| allocation.node);
            let part = environment::part(state, job, run, &ranked);
            self.last = Some((
                key,
                Common {
                    tasks_per_node: part.tasks_per_node(),
                    nodes: part.nodelist,
                    positions: ranked.iter().map(|allocation| allocation.node).zip(0..).collect(),
                    environment: environment::of(state, job).0,
                    hosts: host_lists(state, job, node, supplies).iter().map(hosts::host_list).collect(),
                    parts: state.part_receipts(job),
                },
            ));
        }
        let (_, common) = self.last.as_ref()?;
        let array = job.array().and_then(|array| state.array(array)).cloned();
        let receipt = Receipt { parts: common.parts.clone(), array, allocation: allocation.clone() };
        let receipt = supplies.sealed_job(&receipt);
        let is_too_old = labels.has_container() && supplies.host(node).is_some_and(|host| !host.runs_containers);
        let refusal = is_too_old.then(|| {
            format!("#!/bin/sh\necho \"muster: error: $SLURMD_NODENAME: {NO_CONTAINERS_YET}\" >&2\nexit 1\n").into()
        });
        // Content that the store cannot give is sent empty, and the job fails on its node with a message.
        let mut content =
            |digest: Option<Digest>| digest.and_then(|digest| supplies.content(digest)).unwrap_or_default();
        let batch = (position == 0 && job.runs_script()).then(|| pb::Batch {
            script: refusal.unwrap_or_else(|| content(labels.script)),
            context: content(labels.context),
            work_dir: text(&labels.work_dir).unwrap_or_else(|| "/".into()),
            stdin: text(&labels.stdin).unwrap_or_default(),
            stdout: text(&labels.stdout)
                .unwrap_or_else(|| if job.array().is_some() { "slurm-%A_%a.out" } else { "slurm-%j.out" }.into()),
            stderr: text(&labels.stderr).unwrap_or_default(),
            append: job.appends(),
            job_name: job.name().into(),
            container_image: text(&labels.container_image).unwrap_or_default(),
            container_name: text(&labels.container_name).unwrap_or_default(),
            array_job: job.array().map(|array| array.0),
            array_index: if let Member::Task { index, .. } = job.status.member { Some(index) } else { None },
        });
        let (topology_address, topology_pattern) = environment::topology_address(state, node).unwrap_or_default();
        Some(pb::Prepare {
            is_gang: job.is_gang(),
            topology_address,
            topology_pattern,
            run: wire_key(key),
            uid: job.shape.owner.uid.0,
            gid: job.shape.owner.gid.0,
            cores: allocation.cores.iter().collect(),
            gpus: allocation.gpus.iter().chain(allocation.shards.map(|shards| shards.gpu)).collect(),
            shards: allocation.shards.map(|shards| pb::Shards { count: shards.count.into(), of: shards.of.into() }),
            memory: allocation.memory.0,
            node_index: *common.positions.get(&node)?,
            nodes: common.nodes.clone(),
            environment: common.environment.clone(),
            hosts: common.hosts.clone(),
            hook_environment: variables::for_hooks(&job.labels, job.status.attempt).0,
            batch,
            warning: job.shape.ask.signal.map(Into::into),
            start,
            tasks_per_node: common.tasks_per_node.clone(),
            receipt,
        })
    }

    fn launch(&self, node: NodeId, key: RunKey, id: StepId, supplies: &dyn Supplies) -> Option<pb::LaunchStep> {
        let (job, run) = self.alive(key)?;
        let step = run.steps.get(&id)?;
        let allocation = step.allocation(node)?;
        let launcher = step.launcher.as_ref()?;
        let shared_gpu = run.allocation(node)?.shards.filter(|_| allocation.shards > 0).map(|shards| shards.gpu);
        let host = launcher.host.filter(|host| !host.is_loopback()).unwrap_or_else(|| supplies.own_address(node));
        let parts = self.core.state().parts_of(job).filter_map(|part| part.life().run()?.steps.get(&id));
        let receipt = StepReceipt {
            name: step.name.clone(),
            allocations: vec![allocation.clone()],
            launcher: step.launcher.clone(),
            result: StepResult::default(),
            ..*step
        };
        Some(pb::LaunchStep {
            receipt: supplies.sealed_step(&receipt),
            run: wire_key(key),
            step: id.0,
            tasks: Some(allocation.tasks),
            node_count: Some(parts.map(|part| part.allocations.len() as u32).sum()),
            cores: allocation.cores.iter().collect(),
            gpus: allocation.gpus.iter().chain(shared_gpu).collect(),
            shards: allocation.shards.into(),
            lost_nodes: self.core.state().hostlist(job.lost_nodes()),
            memory: if allocation.memory < run.allocation(node)?.memory { allocation.memory.0 } else { 0 },
            time_limit_millis: step.limit.map(|limit| limit.0),
            srun: SocketAddr::new(host, launcher.port).to_string(),
            credential: supplies.credential(RunKey { job: job.leader(), ..key }, id, launcher),
        })
    }
}

fn ending(stop: &Stop) -> pb::Ending {
    match stop {
        Stop::Finished => pb::Ending::Finished,
        Stop::Cancelled => pb::Ending::Cancelled,
        Stop::TimeLimit => pb::Ending::TimeLimit,
        Stop::NodeFailure(_) => pb::Ending::NodeFailure,
        Stop::Preempted => pb::Ending::Preempted,
        Stop::Requeued => pb::Ending::Requeued,
        Stop::Stale => pb::Ending::Stale,
    }
}
