//! Streams between agents and controllers. Like TCP they keep order; they lag, stall while their way is cut, and
//! lose whatever is in flight when they break. Unlike TCP they also repeat messages.

use std::collections::VecDeque;
use std::net::{Ipv4Addr, SocketAddr};

use muster_agent_logic::Input;
use muster_core::domain::{Certificate, HostKey};
use muster_engine::requests::hosts::Attach;
use muster_engine::{Connection, LinkId};
use muster_model::Span;
use muster_proto::pb;
use muster_proto::pb::order::Order;
use muster_proto::pb::report::Report;
use tokio::sync::mpsc;
use tokio::sync::mpsc::error::TryRecvError;
use tonic::Status;

use crate::host::HostId;
use crate::term::TermId;
use crate::world::World;

/// One stream of one host.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Link {
    pub host: HostId,
    pub term: TermId,
    serial: u64,
}

/// The controller's end, where the engine's orders come out.
pub type Orders = mpsc::Receiver<Result<pb::Order, Status>>;

/// The agent's end, with all that is in flight.
pub struct Stream {
    link: Link,
    /// Once the engine has taken it on.
    attached: Option<LinkId>,
    reports: VecDeque<Report>,
    /// `None` is the news that the stream has been closed.
    orders: VecDeque<Option<Order>>,
}

impl World {
    fn stream(&mut self, link: Link) -> Option<&mut Stream> {
        self.hosts.get_mut(&link.host)?.agent.as_mut()?.stream.as_mut().filter(|stream| stream.link == link)
    }

    /// With several controllers, a node that shares one's machine is a node like any other.
    fn is_on_only_head(&self, id: HostId) -> bool {
        self.log.is_none() && self.hosts[&id].head.is_some()
    }

    /// Each host has a port of its own, so that an address never comes to mean another host.
    pub fn address_of(&self, id: HostId) -> SocketAddr {
        let [a, b, c, d] = (id.0 as u32).to_be_bytes();
        let ip = if self.is_on_only_head(id) { Ipv4Addr::LOCALHOST } else { Ipv4Addr::new(198, 18, a, b) };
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
        let is_idle = |host: &&crate::host::Host| host.agent.as_ref().is_some_and(|agent| agent.stream.is_none());
        let Some(host) = self.hosts.get(&id).filter(is_idle) else { return };
        let name = host.name.to_string();
        let certificate = match host.launch {
            Some(launch) => Certificate::Launched { launch, key: HostKey(id.0.to_string().into()) },
            None => Certificate::SelfMade,
        };
        let remote = Some(self.address_of(id).ip());
        let Some(controller) = self.route_of(id).map(|route| route.controller) else { return };
        let can_talk = self.can_talk(id, controller.machine());
        let Some(term) = self.controllers[controller.0].term.as_mut().filter(|_| can_talk) else {
            return self.dial_soon(id);
        };
        self.serial += 1;
        let link = Link { host: id, term: term.id, serial: self.serial };
        let (orders, outgoing) = mpsc::channel(1 << 16);
        term.links.insert(link, outgoing);
        if let Some(agent) = self.hosts.get_mut(&id).and_then(|host| host.agent.as_mut()) {
            agent.stream = Some(Stream { link, attached: None, reports: VecDeque::new(), orders: VecDeque::new() });
        }
        let local = Some(Ipv4Addr::new(198, 19, 0, 1 + controller.0 as u8).into());
        let connection = Connection { orders, remote, local, is_on_head: self.is_on_only_head(id) };
        self.command_to(Some(link.term), Attach { name, certificate, connection }, move |world, answer| {
            match (answer, world.stream(link)) {
                (Ok(attached), Some(stream)) => {
                    stream.attached = Some(attached);
                    world.send_report(id, Report::Greeting(pb::Empty {}));
                }
                (Ok(attached), None) => world.tell(link.term, muster_engine::Input::Detached(attached)),
                (Err(_), Some(_)) => {
                    world.hang_up(id);
                    world.dial_soon(id);
                }
                (Err(_), None) => {}
            }
        });
    }

    /// The agent's end closes. The controller hears of it unless the host is cut off or gone.
    pub fn hang_up(&mut self, id: HostId) {
        let Some(stream) = self.hosts.get_mut(&id).and_then(|host| host.agent.as_mut()?.stream.take()) else { return };
        if self.reaches(id, stream.link.term.controller.machine()) {
            self.close(stream.link, stream.attached);
        }
    }

    /// The agent has found that its stream is of no more use.
    pub fn lose_stream(&mut self, id: HostId) {
        self.hang_up(id);
        self.feed(id, Input::Disconnected);
        self.dial_soon(id);
    }

    /// Both ends hear of it.
    pub fn break_stream(&mut self, id: HostId) {
        let Some(stream) = self.hosts.get(&id).and_then(|host| host.agent.as_ref()?.stream.as_ref()) else { return };
        let link = stream.link;
        self.close(link, stream.attached);
        self.reset(link);
    }

    fn close(&mut self, link: Link, attached: Option<LinkId>) {
        let was_open = self.term_mut(link.term).is_some_and(|term| term.links.remove(&link).is_some());
        if let Some(attached) = attached.filter(|_| was_open) {
            self.tell(link.term, muster_engine::Input::Detached(attached));
        }
    }

    /// Puts on their way the orders that the engine has given, and the news of the streams that it has closed.
    pub fn send_orders(&mut self, id: TermId) {
        let links: Vec<Link> = self.term(id).iter().flat_map(|term| term.links.keys().copied()).collect();
        for link in links {
            self.send_orders_of(link);
        }
    }

    fn send_orders_of(&mut self, link: Link) {
        while let Some(orders) = self.term_mut(link.term).and_then(|term| term.links.get_mut(&link)) {
            match orders.try_recv() {
                Ok(Ok(pb::Order { order: Some(order) })) => self.send_order(link, order),
                Err(TryRecvError::Empty) => return,
                _ => {
                    let attached = self.stream(link).and_then(|stream| stream.attached);
                    self.close(link, attached);
                    self.reset(link);
                }
            }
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

    fn send_order(&mut self, link: Link, order: Order) {
        self.check_may_leave("an order");
        if let Order::Prepare(prepare) = &order {
            self.check_prepare(prepare);
        }
        // The answers to heartbeats are counted, so they are never repeated.
        let copies = 1 + usize::from(!matches!(order, Order::Heard(_)) && self.goes_wrong(30));
        for _ in 0..copies {
            if let Some(stream) = self.stream(link) {
                stream.orders.push_back(Some(order.clone()));
            }
            let lag = self.lag();
            self.within(lag, move |world| world.deliver_order(link));
        }
    }

    fn deliver_order(&mut self, link: Link) {
        if !self.reaches(link.term.controller.machine(), link.host) && self.stream(link).is_some() {
            return self.after(Span(500), move |world| world.deliver_order(link));
        }
        match self.stream(link).and_then(|stream| stream.orders.pop_front()) {
            Some(Some(Order::Configure(order))) => {
                if self.route_of(link.host).is_some_and(|route| route.leaders.admit(order.term)) {
                    self.feed(link.host, Input::Configured { node_timeout: order.text.parse().unwrap_or_default() });
                } else {
                    self.lose_stream(link.host);
                }
            }
            Some(Some(Order::Reboot(_))) => self.obey_reboot(link.host),
            Some(Some(order)) => self.feed(link.host, Input::Order(order)),
            Some(None) => self.lose_stream(link.host),
            None => {}
        }
    }

    pub fn send_report(&mut self, id: HostId, report: Report) {
        let copies = 1 + usize::from(matches!(report, Report::Run(_)) && self.goes_wrong(30));
        for _ in 0..copies {
            let stream = self.hosts.get_mut(&id).and_then(|host| host.agent.as_mut()?.stream.as_mut());
            let Some(stream) = stream.filter(|stream| stream.attached.is_some()) else { return };
            stream.reports.push_back(report.clone());
            let link = stream.link;
            let lag = self.lag();
            self.within(lag, move |world| world.deliver_report(link));
        }
    }

    fn deliver_report(&mut self, link: Link) {
        if !self.reaches(link.host, link.term.controller.machine()) && self.stream(link).is_some() {
            return self.after(Span(500), move |world| world.deliver_report(link));
        }
        let Some(stream) = self.stream(link) else { return };
        let (Some(attached), Some(report)) = (stream.attached, stream.reports.pop_front()) else { return };
        let name = self.hosts[&link.host].name.clone();
        if self.term(link.term).is_some_and(|term| term.links.contains_key(&link)) {
            self.when_free(link.term, move |world| world.take_report(link, &name, attached, report));
        }
    }

    fn take_report(&mut self, link: Link, node: &str, attached: LinkId, report: Report) {
        let node = self.core_of(link.term).and_then(|core| core.state().node_named(node));
        let has_greeted = node.is_some_and(|node| node.link.connected);
        let is_open = self.term(link.term).is_some_and(|term| term.links.contains_key(&link));
        match &report {
            Report::Hello(hello) if is_open => self.note_results(link.term, &hello.runs),
            Report::Run(run) if is_open && has_greeted => self.note_results(link.term, std::slice::from_ref(run)),
            _ => {}
        }
        self.tell(link.term, muster_engine::Input::Report(attached, report));
        self.speaking_for(link.term, self.is_superseded(link.term), |world| world.send_orders_of(link));
    }
}
