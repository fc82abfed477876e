//! Streams between agents and the controller. Like TCP they keep order; they lag, stall while a host is cut off, and
//! lose whatever is in flight when they break. Unlike TCP they also repeat messages.

use std::collections::VecDeque;

use muster_agent_logic::Input;
use muster_core::domain::NodeId;
use muster_model::Span;
use muster_proto::pb;
use muster_proto::pb::order::Order;
use muster_proto::pb::report::Report;
use muster_wire::{peers, reports};

use super::host::HostId;
use super::{NODE_TIMEOUT, World};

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

    fn is_cut(&self, host: HostId) -> bool {
        self.hosts.get(&host).is_none_or(|host| host.is_cut)
    }

    fn lag(&mut self) -> u64 {
        if self.goes_wrong(50) { 1500 } else { 4 }
    }

    pub fn dial_soon(&mut self, id: HostId) {
        self.within(700, move |world| world.dial(id));
    }

    fn dial(&mut self, id: HostId) {
        let Some(host) =
            self.hosts.get_mut(&id).filter(|host| host.agent.as_ref().is_some_and(|agent| agent.stream.is_none()))
        else {
            return;
        };
        let process = self.controller.process.as_mut().filter(|_| !host.is_cut);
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
        self.feed(id, Input::Configured { node_timeout: NODE_TIMEOUT });
    }

    /// The agent's end closes. The controller hears of it unless the host is cut off or gone.
    pub fn hang_up(&mut self, id: HostId) {
        let Some(Stream { link, node, .. }) =
            self.hosts.get_mut(&id).and_then(|host| host.agent.as_mut()?.stream.take())
        else {
            return;
        };
        let links = self.controller.process.as_mut().map(|process| &mut process.links);
        if let Some(links) = links
            .filter(|links| links.get(&node) == Some(&link) && self.hosts.get(&id).is_some_and(|host| !host.is_cut))
        {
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
        if self.is_cut(link.host) && self.stream(link).is_some() {
            return self.after(Span(500), move |world| world.deliver_order(link));
        }
        match self.stream(link).and_then(|stream| stream.orders.pop_front()) {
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
        if self.is_cut(link.host) && self.stream(link).is_some() {
            return self.after(Span(500), move |world| world.deliver_report(link));
        }
        let Some((node, report)) =
            self.stream(link).and_then(|stream| Some((stream.node, stream.reports.pop_front()?)))
        else {
            return;
        };
        let Some(process) = self.controller.process.as_ref().filter(|process| process.links.get(&node) == Some(&link))
        else {
            return;
        };
        match report {
            Report::Heartbeat(_) => {
                self.with_core(|core| core.on_heartbeat(node));
                self.send_order(node, Order::Heard(pb::Empty {}));
            }
            Report::Hello(hello) => {
                let addresses = peers::of(
                    process.core.state(),
                    node,
                    &process.links,
                    |link| Some(link.host.0.to_string()),
                    "controller".into(),
                );
                self.send_order(node, Order::Peers(pb::PeerList { addresses }));
                self.with_core(|core| core.on_hello(node, reports::hello(&hello, node, None, core.now())));
            }
            Report::Run(run) => {
                _ = self.with_core(|core| core.on_report(node, &reports::report(&run, node, core.now())))
            }
            Report::Greeting(_) | Report::Health(_) | Report::Usage(_) => {}
        }
    }
}
