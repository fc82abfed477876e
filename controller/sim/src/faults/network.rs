//! Streams between agents and the controller. Like TCP they keep order; they lag, stall while their way is cut, and
//! lose whatever is in flight when they break. Unlike TCP they also repeat messages.

use std::collections::VecDeque;
use std::net::{Ipv4Addr, SocketAddr};

use muster_agent_logic::Input;
use muster_core::domain::NodeId;
use muster_core::verbs::{Hello, Receipts};
use muster_model::Span;
use muster_proto::pb;
use muster_proto::pb::order::Order;
use muster_proto::pb::report::Report;
use muster_proto::step::run_key;
use muster_wire::{fencing, receipts, reports};

use super::World;
use super::host::HostId;
use super::links::HEAD;

/// The controller's end of a stream.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Link {
    pub host: HostId,
    serial: u64,
}

/// The agent's end, with all that is in flight.
pub struct Stream {
    link: Link,
    node: NodeId,
    reports: VecDeque<Report>,
    /// `None` is the news that the stream has been closed.
    orders: VecDeque<Option<Order>>,
}

impl World {
    fn stream(&mut self, link: Link) -> Option<&mut Stream> {
        self.hosts.get_mut(&link.host)?.agent.as_mut()?.stream.as_mut().filter(|stream| stream.link == link)
    }

    /// Each host has a port of its own, so that an address never comes to mean another host.
    fn address_of(&self, id: HostId) -> SocketAddr {
        let [a, b, c, d] = (id.0 as u32).to_be_bytes();
        let ip = if self.hosts[&id].is_on_head { Ipv4Addr::LOCALHOST } else { Ipv4Addr::new(198, 18, a, b) };
        SocketAddr::new(ip.into(), u16::from_be_bytes([c, d]))
    }

    pub fn host_at(&self, address: &str) -> Option<HostId> {
        let address: SocketAddr = address.parse().ok()?;
        self.hosts.keys().copied().find(|&id| self.address_of(id) == address)
    }

    fn lag(&mut self) -> u64 {
        if self.goes_wrong(50) { 1500 } else { 4 }
    }

    pub fn dial_soon(&mut self, id: HostId) {
        self.within(700, move |world| world.dial(id));
    }

    fn dial(&mut self, id: HostId) {
        let can_talk = self.can_talk(id, HEAD);
        let Some(host) =
            self.hosts.get_mut(&id).filter(|host| host.agent.as_ref().is_some_and(|agent| agent.stream.is_none()))
        else {
            return;
        };
        let mut process = self.controller.process.as_mut().filter(|_| can_talk);
        if let Some(process) = &mut process
            && let Some(node) = process.core.state().node_named(&host.name)
        {
            process.core.recognise_launch(node.id, host.launch);
        }
        let node = process.as_ref().and_then(|process| {
            process
                .core
                .state()
                .node_named(&host.name)
                .filter(|node| process.core.expects_agent(node, host.launch))
                .map(|node| node.id)
        });
        let (Some(node), Some(process), Some(agent)) = (node, process, &mut host.agent) else {
            return self.dial_soon(id);
        };
        self.serial += 1;
        let link = Link { host: id, serial: self.serial };
        process.links.insert(node, link);
        agent.stream = Some(Stream { link, node, reports: VecDeque::new(), orders: VecDeque::new() });
        self.with_core(|core| core.on_disconnect(node));
        self.feed(id, Input::Configured { node_timeout: self.controller.config.node_timeout });
    }

    pub fn send_configuration(&mut self) {
        let text = self.controller.config.node_timeout.to_string();
        let nodes: Vec<NodeId> =
            self.controller.process.iter().flat_map(|process| process.links.keys().copied()).collect();
        for node in nodes {
            self.send_order(node, Order::Configure(pb::Configure { text: text.clone(), group: String::new() }));
        }
    }

    /// The agent's end closes. The controller hears of it unless the host is cut off or gone.
    pub fn hang_up(&mut self, id: HostId) {
        let Some(Stream { link, node, .. }) =
            self.hosts.get_mut(&id).and_then(|host| host.agent.as_mut()?.stream.take())
        else {
            return;
        };
        let is_heard = self.reaches(id, HEAD);
        let links = self.controller.process.as_mut().map(|process| &mut process.links);
        if let Some(links) = links.filter(|links| is_heard && links.get(&node) == Some(&link)) {
            links.remove(&node);
            self.with_core(|core| core.on_disconnect(node));
        }
    }

    pub fn close_link(&mut self, node: NodeId) {
        if let Some(link) = self.controller.process.as_mut().and_then(|process| process.links.remove(&node)) {
            self.reset(link);
        }
    }

    /// Orders that were sent may still arrive, or only the first few.
    pub fn reset(&mut self, link: Link) {
        let arriving = self.dice.below(4) as usize;
        if let Some(stream) = self.stream(link) {
            stream.orders.truncate(arriving);
            stream.orders.push_back(None);
            self.within(4, move |world| world.deliver_order(link));
        }
    }

    pub fn send_order(&mut self, node: NodeId, order: Order) {
        let Some(&link) = self.controller.process.as_ref().and_then(|process| process.links.get(&node)) else { return };
        // The answers to heartbeats are counted, so they are never repeated.
        let copies = 1 + usize::from(!matches!(order, Order::Heard(_)) && self.goes_wrong(30));
        for _ in 0..copies {
            self.stream(link).into_iter().for_each(|stream| stream.orders.push_back(Some(order.clone())));
            let lag = self.lag();
            self.within(lag, move |world| world.deliver_order(link));
        }
    }

    fn deliver_order(&mut self, link: Link) {
        if !self.reaches(HEAD, link.host) && self.stream(link).is_some() {
            return self.after(Span(500), move |world| world.deliver_order(link));
        }
        match self.stream(link).and_then(|stream| stream.orders.pop_front()) {
            Some(Some(Order::Configure(order))) => {
                self.feed(link.host, Input::Configured { node_timeout: order.text.parse().unwrap_or_default() })
            }
            Some(Some(order)) => self.feed(link.host, Input::Order(order)),
            Some(None) => {
                self.hang_up(link.host);
                self.feed(link.host, Input::Disconnected);
                self.dial_soon(link.host);
            }
            None => {}
        }
    }

    pub fn send_report(&mut self, id: HostId, report: Report) {
        let copies = 1 + usize::from(matches!(report, Report::Run(_)) && self.goes_wrong(30));
        for _ in 0..copies {
            let Some(stream) = self.hosts.get_mut(&id).and_then(|host| host.agent.as_mut()?.stream.as_mut()) else {
                return;
            };
            stream.reports.push_back(report.clone());
            let (link, lag) = (stream.link, self.lag());
            self.within(lag, move |world| world.deliver_report(link));
        }
    }

    fn deliver_report(&mut self, link: Link) {
        if !self.reaches(link.host, HEAD) && self.stream(link).is_some() {
            return self.after(Span(500), move |world| world.deliver_report(link));
        }
        let Some((node, report)) =
            self.stream(link).and_then(|stream| Some((stream.node, stream.reports.pop_front()?)))
        else {
            return;
        };
        if self.controller.process.as_ref().is_none_or(|process| process.links.get(&node) != Some(&link)) {
            return;
        }
        match report {
            Report::Heartbeat(_) => {
                self.with_core(|core| core.on_heartbeat(node));
                self.send_order(node, Order::Heard(pb::Empty {}));
            }
            Report::Hello(hello) => {
                let address = self.address_of(link.host);
                self.note_results(&hello.runs);
                let receipts = hello.runs.iter().filter_map(|report| {
                    let run = run_key(report.run);
                    let ended = self.controller.disk.jobs.get(&run.job).and_then(|job| job.life().ended());
                    let ended_in_history = ended.map(|outcome| outcome.at);
                    Some((run, Receipts { ended_in_history, ..receipts::open(report, |_, _| true)? }))
                });
                let may_adopt = self.core().is_some_and(|core| core.may_adopt_from(node));
                let receipts = if may_adopt { receipts.collect() } else { Default::default() };
                self.with_core(|core| {
                    core.on_hello(node, Hello { receipts, ..reports::hello(&hello, node, Some(address), core.now()) })
                });
            }
            // As in the engine, a node that has been found silent in this turn must say hello again first.
            _ if self.core().is_none_or(|core| !core.state().node(node).link.connected) => {}
            Report::Run(run) => {
                self.note_results(std::slice::from_ref(&run));
                self.with_core(|core| core.on_report(node, &reports::report(&run, node, core.now())));
            }
            Report::Lease(lease) => _ = self.with_core(|core| fencing::on_lease(core, node, &lease)),
            Report::Testimony(testimony) => _ = self.with_core(|core| fencing::on_testimony(core, node, &testimony)),
            Report::Health(health) => {
                self.with_core(|core| core.on_health(node, reports::problem(&health).as_deref()));
            }
            Report::Greeting(_) | Report::Usage(_) => {}
        }
    }
}
