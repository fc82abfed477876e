//! The addresses at which a job's nodes reach each other, so that their names resolve inside the job.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use crate::State;
use crate::domain::{Job, Node, NodeId, Run};

/// What is known from the agents' connections.
pub trait Connections {
    /// The controller's address as this node knows it.
    fn own_address(&self, node: NodeId) -> IpAddr;
    /// `None` for a node that is not connected.
    fn host(&self, node: NodeId) -> Option<&AgentHost>;
}

/// What a connected agent has said of its host.
#[derive(Debug, Clone, Default)]
pub struct AgentHost {
    /// What `hostname` prints there.
    pub name: Option<String>,
    /// From which it dials. Behind NAT the controller sees another.
    pub address: Option<IpAddr>,
    pub runs_containers: bool,
}

impl AgentHost {
    const UNKNOWN: Self = Self { name: None, address: None, runs_containers: false };
}

/// Names, each with its address.
pub struct HostList<'a> {
    pub entries: Vec<(&'a str, IpAddr)>,
    /// These are names of launched nodes, for which DNS is not to be believed.
    pub is_launched: bool,
}

struct Member<'a> {
    node: &'a Node,
    host: &'a AgentHost,
    /// From which the controller got its call.
    seen: IpAddr,
}

impl Member<'_> {
    /// It took its name from a launch token, so whatever DNS has for that name is an earlier machine's.
    fn is_launched(&self) -> bool {
        self.node.record.rental.as_ref().is_some_and(|rental| rental.enrolled)
    }

    fn address_behind_nat(&self) -> Option<IpAddr> {
        self.host.address.filter(|own| *own != self.seen && own.is_ipv4() == self.seen.is_ipv4())
    }
}

/// For all parts of a heterogeneous job. `receiver` is connected, which the others need not be.
pub fn host_lists<'a>(
    state: &'a State,
    job: &Job,
    receiver: NodeId,
    connections: &'a dyn Connections,
) -> Vec<HostList<'a>> {
    let runs = state.parts_of(job).filter_map(|part| part.life().run());
    let nodes: BTreeSet<NodeId> = runs.flat_map(Run::all_nodes).collect();
    let mut members = Vec::new();
    for id in nodes {
        let node = state.node(id);
        if let Some(seen) = node.record.address {
            members.push(Member { node, host: connections.host(id).unwrap_or(&AgentHost::UNKNOWN), seen });
        }
    }
    // Most jobs are on one host that has its own name, and they should cost nothing.
    if let [only] = &members[..]
        && !only.is_launched()
        && only.host.name.as_deref().and_then(|name| name.split('.').next()) == Some(only.node.name())
    {
        return Vec::new();
    }

    let addresses = addresses(&members, receiver, connections);
    let mut launched = Vec::new();
    let mut fixed = Vec::new();
    for (member, &address) in members.iter().zip(&addresses) {
        let list = if member.is_launched() { &mut launched } else { &mut fixed };
        list.push((&**member.node.name(), address));
    }
    let lists = [(launched, true), (fixed, false), (host_names(&members, &addresses), false)];
    let lists = lists.into_iter().filter(|(entries, _)| !entries.is_empty());
    lists.map(|(entries, is_launched)| HostList { entries, is_launched }).collect()
}

fn addresses(members: &[Member<'_>], receiver: NodeId, connections: &dyn Connections) -> Vec<IpAddr> {
    let is_one_network = members.windows(2).all(|pair| pair[0].node.record.group == pair[1].node.record.group)
        || members.windows(2).all(|pair| pair[0].seen == pair[1].seen);
    let behind_nat: Option<Vec<IpAddr>> = members.iter().map(Member::address_behind_nat).collect();
    if let Some(addresses) = behind_nat.filter(|_| is_one_network) {
        return addresses;
    }
    // A node that calls over loopback is on the controller's host, and the others reach it where they reach that.
    let callers = [receiver].into_iter().chain(members.iter().map(|member| member.node.id));
    let controller = callers.map(|node| connections.own_address(node)).find(|address| !address.is_loopback());
    let address = |member: &Member<'_>| controller.filter(|_| member.seen.is_loopback()).unwrap_or(member.seen);
    members.iter().map(address).collect()
}

/// Programs tell each other what `hostname` prints. A name that several of the machines have says nothing.
fn host_names<'a>(members: &[Member<'a>], addresses: &[IpAddr]) -> Vec<(&'a str, IpAddr)> {
    if members.len() == 1 {
        return Vec::new();
    }
    let mut names: BTreeMap<&str, Option<IpAddr>> = BTreeMap::new();
    for (member, &address) in members.iter().zip(addresses) {
        if let Some(name) = &member.host.name {
            let known = names.entry(name).or_insert(Some(address));
            *known = known.filter(|&known| known == address);
        }
    }
    for member in members {
        names.remove(&**member.node.name());
    }
    names.into_iter().filter_map(|(name, address)| Some((name, address?))).collect()
}
