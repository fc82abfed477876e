//! Carrying out what the core has decided, once that is durable.

use std::net::IpAddr;

use bytes::Bytes;
use muster_core::addresses::{AgentHost, Connections};
use muster_core::domain::{Digest, GroupId, Instance, Job, Launcher, Name, NodeId, Receipt, StepReceipt};
use muster_core::{Core, Effect, LaunchCall, Listing, Notice};
use muster_model::{RunKey, Span, StepId};
use muster_proto::pb::ClusterEvent;
use muster_proto::tls::ClusterKey;
use muster_store::receipts::{encode_job, encode_step};
use muster_store::{PurgeOrder, Store};
use muster_wire::orders::{Orders, Supplies};
use muster_wire::{jobs, notices};

use crate::contents::Contents;
use crate::links::Links;
use crate::mail::{self, Mail};
use crate::{Engine, PurgeId, job_variables, receipts, statistics};

/// What needs a program, a provider or a clock, and so is left to the engine's owner.
pub enum Output {
    Launch(LaunchCall),
    Release(GroupId, Vec<Instance>),
    List(Listing),
    /// To be answered with [`Input::PurgePlanned`](crate::Input::PurgePlanned).
    PlanPurge(PurgeId, PurgeOrder),
    Mail(Mail),
    /// To be answered with [`Input::Prolog`](crate::Input::Prolog).
    Prolog(JobHook),
    Epilog(JobHook),
    Event(ClusterEvent),
    /// A job has started, after so long a wait.
    Waited {
        partition: Name,
        span: Span,
    },
}

/// One run of the controller's prolog or epilog.
pub struct JobHook {
    pub run: RunKey,
    pub variables: job_variables::Variables,
}

impl JobHook {
    fn of(core: &Core, job: &Job) -> Self {
        Self { run: job.run_key(), variables: job_variables::of_attempt(core, job) }
    }
}

/// Nobody can work it out without the cluster's key.
pub fn step_credential(key: &ClusterKey, leader: RunKey, step: StepId, launcher: &Launcher) -> Vec<u8> {
    key.derive("step", format!("{leader} {step} {} {}", launcher.port, launcher.key).as_bytes()).to_vec()
}

struct OrderSupplies<'a> {
    contents: &'a mut Contents,
    store: &'a Store,
    links: &'a Links,
    key: &'a ClusterKey,
}

impl Supplies for OrderSupplies<'_> {
    fn content(&mut self, digest: Digest) -> Option<Bytes> {
        self.contents.get(self.store, digest)
    }

    fn credential(&self, leader: RunKey, step: StepId, launcher: &Launcher) -> Vec<u8> {
        step_credential(self.key, leader, step, launcher)
    }

    fn sealed_job(&self, receipt: &Receipt) -> Vec<u8> {
        receipts::seal(self.key, encode_job(receipt))
    }

    fn sealed_step(&self, receipt: &StepReceipt) -> Vec<u8> {
        receipts::seal(self.key, encode_step(receipt))
    }
}

impl Connections for OrderSupplies<'_> {
    fn own_address(&self, node: NodeId) -> IpAddr {
        self.links.own_address(node)
    }

    fn host(&self, node: NodeId) -> Option<&AgentHost> {
        self.links.host(node)
    }
}

impl Engine {
    pub(crate) fn carry_out_effects(&mut self) -> Vec<Output> {
        let effects = self.core.take_effects();
        let mut orders = Orders::new(&self.core);
        let mut notices = Vec::new();
        let mut outputs = Vec::new();
        for effect in effects {
            match effect {
                Effect::Order(node, order) => {
                    let mut supplies = OrderSupplies {
                        contents: &mut self.contents,
                        store: &self.store,
                        links: &self.links,
                        key: &self.setup.key,
                    };
                    if let Some(order) = orders.message(node, order, &mut supplies).and_then(|message| message.order) {
                        self.links.send(node, order);
                    }
                }
                Effect::Disconnect(node) => self.links.close(node),
                Effect::Launch(call) => outputs.push(Output::Launch(call)),
                Effect::Release(group, instances) => outputs.push(Output::Release(group, instances)),
                Effect::List(listing) => outputs.push(Output::List(listing)),
                Effect::Notice(notice) => notices.push(notice),
                Effect::ControllerProlog(run) => {
                    let job = self.core.state().attempt(run).filter(|job| job.life().alive().is_some());
                    outputs.extend(job.map(|job| Output::Prolog(JobHook::of(&self.core, job))));
                }
                Effect::ControllerEpilog(job) => outputs.push(Output::Epilog(JobHook::of(&self.core, &job))),
                Effect::Controlled(id, result) => {
                    if let Some(reply) = self.controls.remove(&id) {
                        let _ = reply.send(jobs::controlled(result));
                    }
                }
            }
        }
        for notice in &notices {
            self.publish(notice, &mut outputs);
        }
        outputs
    }

    fn publish(&mut self, notice: &Notice, outputs: &mut Vec<Output>) {
        if let Notice::JobStarted { job, waited } = *notice
            && let Some(run) = self.core.state().job(job).and_then(|job| job.life().run())
        {
            outputs.push(Output::Waited { partition: run.partition.clone(), span: waited });
        }
        statistics::count(&mut self.statistics, self.core.state(), notice);
        outputs.extend(mail::of(&self.core, notice).into_iter().map(Output::Mail));
        let Some(mut event) = notices::event(&self.core, notice) else { return };
        event.sequence = self.recent_events.next_sequence();
        let line = format_args!("{} {} {}", event.kind, event.subject, event.detail.escape_debug());
        match notice {
            Notice::JobSubmitted(_) | Notice::JobStarted { .. } | Notice::JobEnded(_) => tracing::debug!("{line}"),
            Notice::NodeDown(..)
            | Notice::NodeInDoubt(..)
            | Notice::NodeDrained(..)
            | Notice::MissingQos { .. }
            | Notice::QueueBlocked { .. } => {
                tracing::warn!("{line}")
            }
            _ => tracing::info!("{line}"),
        }
        outputs.push(Output::Event(event.clone()));
        self.recent_events.add(event);
    }
}
