//! Streams between agents and the controller. Like TCP they keep order; they lag, stall while their way is cut, and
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
use crate::links::HEAD;
use crate::world::World;

const HEAD_ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 19, 0, 1);

/// One stream of one host.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Link {
    pub host: HostId,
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

    /// Each host has a port of its own, so that an address never comes to mean another host.
    pub fn address_of(&self, id: HostId) -> SocketAddr {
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
        let is_idle = |host: &&crate::host::Host| host.agent.as_ref().is_some_and(|agent| agent.stream.is_none());
        let Some(host) = self.hosts.get(&id).filter(is_idle) else { return };
        let name = host.name.to_string();
        let certificate = match host.launch {
            Some(launch) => Certificate::Launched { launch, key: HostKey(id.0.to_string().into()) },
            None => Certificate::SelfMade,
        };
        let remote = Some(self.address_of(id).ip());
        let can_talk = self.can_talk(id, HEAD);
        let Some(process) = self.controller.process.as_mut().filter(|_| can_talk) else { return self.dial_soon(id) };
        self.serial += 1;
        let link = Link { host: id, serial: self.serial };
        let (orders, outgoing) = mpsc::channel(1 << 16);
        process.links.insert(link, outgoing);
        if let Some(agent) = self.hosts.get_mut(&id).and_then(|host| host.agent.as_mut()) {
            agent.stream = Some(Stream { link, attached: None, reports: VecDeque::new(), orders: VecDeque::new() });
        }
        let connection =
            Connection { orders, remote, local: Some(HEAD_ADDRESS.into()), is_on_head: self.hosts[&id].is_on_head };
        self.command(Attach { name, certificate, connection }, move |world, answer| {
            match (answer, world.stream(link)) {
                (Ok(attached), Some(stream)) => {
                    stream.attached = Some(attached);
                    world.send_report(id, Report::Greeting(pb::Empty {}));
                }
                (Ok(attached), None) => world.tell(muster_engine::Input::Detached(attached)),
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
        if self.reaches(id, HEAD) {
            self.close(stream.link, stream.attached);
        }
    }

    /// Both ends hear of it.
    pub fn break_stream(&mut self, id: HostId) {
        let Some(stream) = self.hosts.get(&id).and_then(|host| host.agent.as_ref()?.stream.as_ref()) else { return };
        let link = stream.link;
        self.close(link, stream.attached);
        self.reset(link);
    }

    fn close(&mut self, link: Link, attached: Option<LinkId>) {
        let was_open = self.controller.process.as_mut().is_some_and(|process| process.links.remove(&link).is_some());
        if let Some(attached) = attached.filter(|_| was_open) {
            self.tell(muster_engine::Input::Detached(attached));
        }
    }

    /// Puts on their way the orders that the engine has given, and the news of the streams that it has closed.
    pub fn send_orders(&mut self) {
        let links: Vec<Link> =
            self.controller.process.iter().flat_map(|process| process.links.keys().copied()).collect();
        for link in links {
            self.send_orders_of(link);
        }
    }

    fn send_orders_of(&mut self, link: Link) {
        while let Some(orders) = self.controller.process.as_mut().and_then(|process| process.links.get_mut(&link)) {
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
            let stream = self.hosts.get_mut(&id).and_then(|host| host.agent.as_mut()?.stream.as_mut());
            let Some(stream) = stream.filter(|stream| stream.attached.is_some()) else { return };
            stream.reports.push_back(report.clone());
            let link = stream.link;
            let lag = self.lag();
            self.within(lag, move |world| world.deliver_report(link));
        }
    }

    fn deliver_report(&mut self, link: Link) {
        if !self.reaches(link.host, HEAD) && self.stream(link).is_some() {
            return self.after(Span(500), move |world| world.deliver_report(link));
        }
        let Some(stream) = self.stream(link) else { return };
        let (Some(attached), Some(report)) = (stream.attached, stream.reports.pop_front()) else { return };
        if self.controller.process.as_ref().is_none_or(|process| !process.links.contains_key(&link)) {
            return;
        }
        match &report {
            Report::Hello(hello) => self.note_results(&hello.runs),
            Report::Run(run) if self.has_greeted(link.host) => self.note_results(std::slice::from_ref(run)),
            _ => {}
        }
        self.tell(muster_engine::Input::Report(attached, report));
        self.send_orders_of(link);
    }

    fn has_greeted(&self, id: HostId) -> bool {
        self.core()
            .and_then(|core| core.state().node_named(&self.hosts[&id].name))
            .is_some_and(|node| node.link.connected)
    }
}
