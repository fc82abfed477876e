//! The streams to agents.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use muster_core::State;
use muster_core::domain::{LaunchToken, NodeId, Usage};
use muster_model::{RunKey, Span, StepId, Timestamp};
use muster_proto::pb::order::Order;
use muster_proto::pb::report::Report;
use muster_proto::pb::{self, NodeInfo};
use muster_wire::{peers, reports};
use tokio::sync::mpsc;
use tonic::Status;

use super::Engine;

/// Nodes come and go in bunches.
const PEER_DELAY: Span = Span(200);

/// One stream of one node. A newer stream of the same node ends it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct LinkId {
    node: NodeId,
    serial: u64,
}

pub struct Connection {
    pub orders: mpsc::Sender<Result<pb::Order, Status>>,
    pub remote: Option<IpAddr>,
    pub local: Option<IpAddr>,
}

struct Link {
    serial: u64,
    connection: Connection,
    /// What only the agent knows. Empty until its hello.
    info: NodeInfo,
    peers: Vec<String>,
}

pub type UsageSender = mpsc::UnboundedSender<Vec<(StepId, Usage)>>;

#[derive(Default)]
pub struct Links {
    links: BTreeMap<NodeId, Link>,
    last_serial: u64,
    peers_due: Option<Timestamp>,
    usage_queries: BTreeMap<u64, UsageSender>,
}

impl Links {
    /// An agent that has stopped reading is dropped, and catches up when it comes back.
    pub(super) fn send(&mut self, node: NodeId, order: Order) {
        if self
            .links
            .get(&node)
            .is_some_and(|link| link.connection.orders.try_send(Ok(pb::Order { order: Some(order) })).is_err())
        {
            self.close(node);
        }
    }

    pub(super) fn close(&mut self, node: NodeId) {
        if self.links.remove(&node).is_some() {
            self.peers_due = Some(Timestamp(0));
        }
    }

    pub(super) fn drop_all(&mut self) {
        self.links.clear();
    }

    pub(super) fn own_address(&self, node: NodeId) -> IpAddr {
        self.links.get(&node).and_then(|link| link.connection.local).unwrap_or(Ipv4Addr::LOCALHOST.into())
    }

    pub fn info(&self, node: NodeId) -> NodeInfo {
        self.links.get(&node).map(|link| link.info.clone()).unwrap_or_default()
    }

    pub(super) fn reconfigure(&mut self, state: &State, text: &str) {
        for node in self.links.keys().copied().collect::<Vec<_>>() {
            self.send(node, configuration(state, node, text));
        }
    }

    /// The answers come on `answers`, which closes when the query is dropped.
    pub fn ask_usage(&mut self, run: RunKey, nodes: &[NodeId], answers: UsageSender) -> usize {
        self.usage_queries.retain(|_, answers| !answers.is_closed());
        self.last_serial += 1;
        let query = self.last_serial;
        self.usage_queries.insert(query, answers);
        nodes.iter().for_each(|&node| {
            self.send(node, Order::Usage(pb::UsageQuery { query, run: muster_proto::step::wire_key(run) }))
        });
        nodes.iter().filter(|node| self.links.contains_key(node)).count()
    }

    pub(super) fn next_due(&self) -> Option<Timestamp> {
        self.peers_due
    }

    pub(super) fn send_peers_if_due(&mut self, state: &State, now: Timestamp) {
        if self.peers_due.take_if(|due| *due <= now).is_some() {
            self.links.keys().copied().collect::<Vec<_>>().into_iter().for_each(|node| self.send_peers(state, node));
        }
    }

    fn send_peers(&mut self, state: &State, node: NodeId) {
        let own = self.own_address(node);
        let address = |link: &Link| {
            let port = u16::try_from(link.info.peer_port).ok().filter(|&port| port > 0)?;
            // A peer on the controller's own host is reached where the controller is.
            let host = link.connection.remote.map(|host| if host.is_loopback() { own } else { host })?;
            Some(SocketAddr::new(host, port).to_string())
        };
        let addresses =
            peers::of(state, node, &self.links, address, SocketAddr::new(own, state.config.port).to_string());
        if let Some(link) = self.links.get_mut(&node).filter(|link| link.info.peer_port > 0 && link.peers != addresses)
        {
            link.peers.clone_from(&addresses);
            self.send(node, Order::Peers(pb::PeerList { addresses }));
        }
    }
}

fn configuration(state: &State, node: NodeId, text: &str) -> Order {
    Order::Configure(pb::Configure {
        text: text.into(),
        group: state.group_of(state.node(node)).record.name.to_string(),
    })
}

impl Engine {
    /// `name` and `launch` come from the agent's certificate.
    pub fn attach(
        &mut self,
        name: &str,
        launch: Option<LaunchToken>,
        connection: Connection,
    ) -> Result<LinkId, Status> {
        let node = self
            .core
            .state()
            .node_named(name)
            .ok_or_else(|| Status::not_found(format!("no group of the cluster has the node {name}")))?;
        if !self.core.expects_agent(node, launch) {
            return Err(Status::not_found(format!("node {name} has not been launched, or has been released")));
        }
        self.links.last_serial += 1;
        let id = LinkId { node: node.id, serial: self.links.last_serial };
        self.links
            .links
            .insert(id.node, Link { serial: id.serial, connection, info: NodeInfo::default(), peers: Vec::new() });
        self.core.on_disconnect(id.node);
        Ok(id)
    }

    pub fn detach(&mut self, id: LinkId) {
        if self.links.links.get(&id.node).is_none_or(|link| link.serial == id.serial) {
            self.links.links.remove(&id.node);
            self.links.peers_due.get_or_insert(self.core.now() + PEER_DELAY);
            self.core.on_disconnect(id.node);
            tracing::debug!("node {} has disconnected", self.core.state().node(id.node).name());
        }
    }

    pub fn on_report(&mut self, LinkId { node, serial }: LinkId, report: Report) {
        let Some(link) = self.links.links.get_mut(&node).filter(|link| link.serial == serial) else { return };
        let (now, has_greeted) = (self.core.now(), self.core.state().node(node).link.connected);
        match report {
            Report::Greeting(_) => self.links.send(node, configuration(self.core.state(), node, &self.setup.text)),
            // Answered here and nowhere else: the agent takes the answer to mean that its silence counts from now.
            Report::Heartbeat(heartbeat) => {
                (link.info.load, link.info.free_memory) = (heartbeat.load, heartbeat.free_memory);
                self.core.on_heartbeat(node);
                self.links.send(node, Order::Heard(pb::Empty {}));
            }
            Report::Usage(reply) => {
                let steps = reply.steps.iter().map(|step| (StepId(step.step), reports::usage(step, node))).collect();
                let _ = self.links.usage_queries.get(&reply.query).map(|answers| answers.send(steps));
            }
            // The agent keeps it, and says it again when the store is well.
            _ if self.outage.is_some() => {}
            Report::Hello(hello) => {
                let report = reports::hello(&hello, node, link.connection.remote, now);
                let found = hello.runs.iter().filter_map(|run| reports::foundling(run.ordered.as_deref()?));
                found.for_each(|foundling| self.core.offer_for_adoption(node, foundling));
                let pb::Hello { hardware, version, os, peer_port, boot_time, agent_start_time, .. } = *hello;
                let pb::Hardware { smt, not_enforced, .. } = hardware.unwrap_or_default();
                link.info = NodeInfo {
                    version,
                    os,
                    peer_port,
                    boot_time,
                    agent_start_time,
                    smt,
                    not_enforced,
                    ..link.info.clone()
                };
                self.links.peers_due.get_or_insert(now + PEER_DELAY);
                // Before any job, so that none runs on a node that could not tell that it is cut off.
                self.links.send_peers(self.core.state(), node);
                self.core.on_hello(node, report);
            }
            Report::Run(_) | Report::Health(_) if !has_greeted => {}
            Report::Run(run) => self.core.on_report(node, &reports::report(&run, node, now)),
            Report::Health(health) => self.core.on_health(node, reports::problem(&health).as_deref()),
        }
    }
}
