//! The streams to agents.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use muster_core::State;
use muster_core::addresses::AgentHost;
use muster_core::domain::{Certificate, NodeId, Role};
use muster_core::verbs::{Hello, Receipts};
use muster_model::RunKey;
use muster_model::text::shortened;
use muster_proto::pb::order::Order;
use muster_proto::pb::report::Report;
use muster_proto::pb::{self, NodeInfo};
use muster_proto::tls::ClusterKey;
use muster_wire::hosts::agent_host;
use muster_wire::{certificates, fencing, reports, status};
use tokio::sync::mpsc;
use tonic::Status;

use crate::{Engine, Setup, receipts};
use muster_store::Store;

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
    /// The agent is on the host of the only controller, and so is lost with it.
    pub is_on_head: bool,
}

impl Connection {
    /// Where other nodes reach this one. Only those that share it call a node on the controller's host.
    fn peer_address(&self, port: u32) -> Option<SocketAddr> {
        let port = u16::try_from(port).ok().filter(|&port| port > 0)?;
        let remote = self.remote?;
        Some(SocketAddr::new(if self.is_on_head { Ipv4Addr::LOCALHOST.into() } else { remote }, port))
    }
}

struct Link {
    serial: u64,
    connection: Connection,
    /// What only the agent knows. Empty until its hello.
    info: NodeInfo,
    host: AgentHost,
}

pub type UsageSender = mpsc::UnboundedSender<(NodeId, pb::UsageReply)>;

#[derive(Default)]
pub struct Links {
    links: BTreeMap<NodeId, Link>,
    last_serial: u64,
    /// What the engine has to say itself in this turn. Like the core's orders, it waits for the commit.
    deferred: Vec<(LinkId, Order)>,
    /// Each with the nodes that have yet to answer it.
    usage_queries: BTreeMap<u64, (UsageSender, BTreeSet<NodeId>)>,
}

impl Links {
    /// An agent that has stopped reading is dropped, and catches up when it comes back.
    pub fn send(&mut self, node: NodeId, order: Order) {
        if self
            .links
            .get(&node)
            .is_some_and(|link| link.connection.orders.try_send(Ok(pb::Order { order: Some(order) })).is_err())
        {
            self.close(node);
        }
    }

    pub fn send_deferred(&mut self) {
        for (id, order) in std::mem::take(&mut self.deferred) {
            if self.links.get(&id.node).is_some_and(|link| link.serial == id.serial) {
                self.send(id.node, order);
            }
        }
    }

    pub fn queued_orders(&self) -> u64 {
        let queues = self.links.values().map(|link| &link.connection.orders);
        queues.map(|orders| (orders.max_capacity() - orders.capacity()) as u64).sum()
    }

    pub fn close(&mut self, node: NodeId) {
        self.links.remove(&node);
    }

    pub fn drop_all(&mut self) {
        self.links.clear();
    }

    pub fn own_address(&self, node: NodeId) -> IpAddr {
        self.links.get(&node).and_then(|link| link.connection.local).unwrap_or(Ipv4Addr::LOCALHOST.into())
    }

    /// One that other hosts can call, if any agent has. These nodes are asked first.
    pub fn own_outer_address(&self, nodes: impl Iterator<Item = NodeId>) -> IpAddr {
        let mut addresses = nodes.chain(self.links.keys().copied()).map(|node| self.own_address(node));
        addresses.find(|address| !address.is_loopback()).unwrap_or(Ipv4Addr::LOCALHOST.into())
    }

    pub fn host(&self, node: NodeId) -> Option<&AgentHost> {
        self.links.get(&node).map(|link| &link.host)
    }

    pub fn info(&self, node: NodeId) -> NodeInfo {
        self.links.get(&node).map(|link| link.info.clone()).unwrap_or_default()
    }

    pub fn reconfigure(&mut self, state: &State, setup: &Setup) {
        let administrators = administrators_for_ssh(state, setup);
        for (&node, link) in &self.links {
            let order = configuration(state, node, setup, administrators.clone());
            self.deferred.push((LinkId { node, serial: link.serial }, order));
        }
    }

    /// The answers come on `answers`, which closes when the query is dropped.
    pub fn ask_usage(&mut self, run: RunKey, nodes: &[NodeId], lists_processes: bool, answers: UsageSender) -> usize {
        self.usage_queries.retain(|_, (answers, _)| !answers.is_closed());
        self.last_serial += 1;
        let query = self.last_serial;
        self.usage_queries.insert(query, (answers, nodes.iter().copied().collect()));
        for &node in nodes {
            self.send(
                node,
                Order::Usage(pb::UsageQuery { query, run: muster_proto::step::wire_key(run), lists_processes }),
            );
        }
        nodes.iter().filter(|node| self.links.contains_key(node)).count()
    }
}

/// Those by `AdminLevel`. Nodes read `admins` in the configuration.
pub(crate) fn administrators_for_ssh(state: &State, setup: &Setup) -> Vec<String> {
    if !setup.config.ssh.require_job {
        return Vec::new();
    }
    let users = state.site.accounts.all_users();
    users.filter(|(_, user)| user.role == Role::Administrator).map(|(name, _)| name.to_string()).collect()
}

fn configuration(state: &State, node: NodeId, setup: &Setup, administrators: Vec<String>) -> Order {
    Order::Configure(pb::Configure {
        administrators,
        text: setup.text.clone(),
        term: setup.term,
        group: state.group_of(state.node(node)).record.name.to_string(),
    })
}

fn receipts_of(hello: &pb::Hello, key: &ClusterKey, store: &Store) -> BTreeMap<RunKey, Receipts> {
    let mut all = BTreeMap::new();
    for report in &hello.runs {
        let run = muster_proto::step::run_key(report.run);
        let Some(receipts) = receipts::open(key, report) else { continue };
        match store.last_end(run.job) {
            Ok(ended_in_history) => _ = all.insert(run, Receipts { ended_in_history, ..receipts }),
            Err(error) => tracing::error!("cannot look job {} up in history: {error}", run.job),
        }
    }
    all
}

impl Engine {
    /// `name` is the one in the certificate.
    pub(crate) fn attach(
        &mut self,
        name: &str,
        certificate: &Certificate,
        connection: Connection,
    ) -> Result<LinkId, Status> {
        let node = self.core.state().node_named(name).map(|node| node.id);
        let authority = certificates::authority(&self.setup.key);
        // After a restore, a launch's certificate is the first that the store hears of that launch.
        if let (Some(node), Some(launch)) = (node, certificate.launch()) {
            self.core.recognise_launch(node, Some(launch));
        }
        self.core.admit_agent(name, certificate, authority).map_err(status)?;
        let Some(node) = node else {
            if !connection.is_on_head {
                self.core.on_login_host_call();
            }
            return Err(Status::not_found(format!("no group of the cluster has the node {name}")));
        };
        if certificate.launch().is_none() {
            self.core.recognise_launch(node, None);
        }
        if !self.core.expects_agent(self.core.state().node(node), certificate.launch()) {
            return Err(Status::not_found(format!("node {name} has not been launched, or has been released")));
        }
        self.links.last_serial += 1;
        let id = LinkId { node, serial: self.links.last_serial };
        self.links.links.insert(
            id.node,
            Link { serial: id.serial, connection, info: NodeInfo::default(), host: AgentHost::default() },
        );
        self.core.on_disconnect(id.node);
        Ok(id)
    }

    pub(crate) fn detach(&mut self, id: LinkId) {
        if self.links.links.get(&id.node).is_none_or(|link| link.serial == id.serial) {
            self.links.links.remove(&id.node);
            self.core.on_disconnect(id.node);
            tracing::debug!("node {} has disconnected", self.core.state().node(id.node).name());
        }
    }

    pub(crate) fn on_report(&mut self, id: LinkId, report: Report) {
        let LinkId { node, serial } = id;
        let Some(link) = self.links.links.get_mut(&node).filter(|link| link.serial == serial) else { return };
        let now = self.core.now();
        let has_greeted = self.core.state().node(node).link.connected;
        match report {
            Report::Greeting(_) => {
                let administrators = administrators_for_ssh(self.core.state(), &self.setup);
                self.links.deferred.push((id, configuration(self.core.state(), node, &self.setup, administrators)));
            }
            // Answered here and nowhere else: the agent takes the answer to mean that its silence counts from now.
            Report::Heartbeat(heartbeat) => {
                (link.info.load, link.info.free_memory) = (heartbeat.load, heartbeat.free_memory);
                self.core.on_heartbeat(node);
                self.links.deferred.push((id, Order::Heard(pb::Empty {})));
            }
            Report::Usage(reply) => {
                if let Some((answers, asked)) = self.links.usage_queries.get_mut(&reply.query)
                    && asked.remove(&node)
                {
                    let _ = answers.send((node, reply));
                }
            }
            // The agent keeps it, and says it again when the store is well.
            _ if self.outage.is_some() => {}
            Report::Hello(hello) => {
                let peer_address = link.connection.peer_address(hello.peer_port);
                let said = reports::hello(&hello, node, peer_address, self.core.state().arch(), now);
                let mut report = Hello { address: link.connection.remote, ..said };
                if self.core.may_adopt_from(node) {
                    report.receipts = receipts_of(&hello, &self.setup.key, &self.store);
                }
                link.host = agent_host(&hello);
                let pb::Hello { hardware, version, os, peer_port, boot_time, agent_start_time, host_name, .. } = *hello;
                let pb::Hardware { smt, not_enforced, .. } = hardware.unwrap_or_default();
                link.info = NodeInfo {
                    host_name: shortened(&host_name).into(),
                    version,
                    os,
                    peer_port,
                    boot_time,
                    agent_start_time,
                    smt,
                    not_enforced,
                    ..link.info.clone()
                };
                self.core.on_hello(node, report);
            }
            _ if !has_greeted => {}
            Report::Lease(lease) => fencing::on_lease(&mut self.core, node, &lease),
            Report::Testimony(testimony) => fencing::on_testimony(&mut self.core, node, &testimony),
            Report::Run(run) => self.core.on_report(node, &reports::report(&run, node, now)),
            Report::Gpus(report) => self.core.on_gpu_report(
                node,
                muster_proto::step::run_key(report.run),
                muster_wire::gpus::report(&report),
            ),
            Report::RebootTrouble(trouble) => self.core.on_reboot_trouble(node, shortened(&trouble)),
            Report::Health(health) => self.core.on_health(node, reports::problem(&health).as_deref()),
        }
    }
}
