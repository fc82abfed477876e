//! The faults that come from outside, and the calm after them.

use muster_core::domain::Name;
use muster_core::verbs::{NodeAction, NodeUpdate};
use muster_model::Span;

use crate::configuration::{MAX_LAUNCHED, NODE_TIMEOUT};
use crate::controller::ControllerId;
use crate::host::HostId;
use crate::scenario::Trouble;
use crate::turn::Ambush;
use crate::users::by_root;
use crate::world::{TROUBLE, World};

/// In milliseconds: well within the time-out, about as long, and far beyond it.
const LENGTHS: [u64; 4] = [500, 8000, 20_000, 60_000];

impl World {
    pub fn plan_mischief(&mut self) {
        let (mischief, count): (fn(&mut Self), _) = match self.scenario.trouble {
            Trouble::Anything => (Self::make_any_mischief, self.dice.below(12)),
            Trouble::HeadOnly => (Self::trouble_the_head, self.dice.below(12)),
            Trouble::OneDeadNode => (Self::kill_a_node, 1),
            Trouble::StrandedLeader => (Self::strand_the_leader, 4),
        };
        for _ in 0..count {
            self.summary.faults += 1;
            self.within(TROUBLE.0, mischief);
        }
        self.after(TROUBLE, Self::calm_down);
    }

    fn some_length(&mut self) -> Span {
        let longest = self.dice.pick(&LENGTHS).unwrap_or(0);
        Span(self.dice.below(longest))
    }

    /// Mostly the leader.
    fn some_controller(&mut self) -> ControllerId {
        let any = self.any_controller();
        self.leader().filter(|_| !self.dice.one_in(3)).map_or(any, |leader| leader.controller)
    }

    fn trouble_the_head(&mut self) {
        let id = self.some_controller();
        let length = self.some_length();
        match self.dice.below(if self.log.is_some() { 14 } else { 12 }) {
            0 | 1 => self.ambush = self.dice.pick(&[Ambush::DeathBefore, Ambush::DeathAfter]),
            2 => self.cut_power_of_head(id, length),
            3 | 4 => {
                let on_head = self.hosts_on(id).into_iter().filter(|_| self.log.is_some());
                self.truth.lost_hosts.extend(on_head);
                self.cut([id.machine()].into(), None, length);
            }
            5 => {
                let timeout = Span::from_secs(self.dice.between(1, 15).into());
                self.note(format!("a reload sets node_timeout to {timeout}"));
                self.reload(|config| config.node_timeout = timeout);
            }
            6 => self.fill_disk(id, length),
            7 => {
                let by = if self.dice.one_in(2) { length.0 as i64 } else { -(length.0 as i64) };
                self.move_clock(id, by);
            }
            8 => self.freeze(id, length),
            9 => self.ambush = Some(Ambush::FreezeAfter(length)),
            10 | 11 if self.log.is_none() => self.fill_disk(id, length),
            10 => self.kill_controller(id, "is killed"),
            11 | 12 => self.hand_over(),
            // As when a leader's heartbeats are late.
            _ => {
                let candidate = self.any_controller();
                self.elect(candidate);
            }
        }
    }

    fn make_any_mischief(&mut self) {
        let hosts: Vec<HostId> = self.hosts.keys().copied().collect();
        let busy: Vec<HostId> = hosts.iter().copied().filter(|id| !self.hosts[id].steps.is_empty()).collect();
        let choice = if busy.is_empty() || self.dice.one_in(3) { hosts } else { busy };
        let Some(host) = self.dice.pick(&choice) else { return };
        let name = self.hosts[&host].name.clone();
        let length = self.some_length();
        match self.dice.below(if self.log.is_some() { 27 } else { 19 }) {
            0..=4 => self.trouble_the_head(),
            5 | 6 => self.cut([host].into(), None, length),
            7 | 8 => {
                let side = self.some_machines();
                self.cut(side, None, length);
            }
            9 | 10 => {
                let side = if self.dice.one_in(2) { [host].into() } else { self.some_machines() };
                let other_side = self.some_machines();
                self.cut(side, Some(other_side), length);
            }
            11 => {
                self.note(format!("the agent of {name} is killed"));
                self.kill_agent(host, length.0);
            }
            12 if self.dice.one_in(2) => self.order_reboot(),
            12 | 13 => self.switch_off(host, length),
            14 => {
                self.note(format!("the stream of {name} breaks"));
                self.break_stream(host);
            }
            15 if self.dice.one_in(3) => self.stop_instance(host),
            15 => self.reclaim_instance(host, Span(length.0 / 4)),
            16 => self.cloud.capacity = self.dice.between(0, MAX_LAUNCHED),
            17 => {
                let max = self.dice.between(1, MAX_LAUNCHED);
                self.note(format!("a reload sets the group's max to {max}"));
                // Jobs that are submitted while the group is small might be refused, so it is small only for an instant.
                self.reload(|config| config.groups["burst"].max = Some(max));
                self.reload(|config| config.groups["burst"].max = Some(MAX_LAUNCHED));
            }
            19..=21 => self.trouble_the_head(),
            22..=25 => self.cut_off_with_leader(host, length),
            26 => {
                let (one, other) = (self.some_controller(), self.any_controller());
                self.cut([one.machine()].into(), Some([other.machine()].into()), length);
            }
            _ => {
                let action = if self.dice.one_in(3) { NodeAction::Drain } else { NodeAction::Down };
                self.take_out_of_service(host, name, action, length);
            }
        }
    }

    /// As the manual says, an administrator who declares a silent node down makes sure that it is off.
    pub fn take_out_of_service(&mut self, host: HostId, name: Name, action: NodeAction, length: Span) {
        if self.core().is_none() {
            return;
        }
        self.note(format!("an administrator orders {action:?} of {name}"));
        let reason = Some("repairs".into());
        let update = NodeUpdate { nodes: name.to_string(), action: Some(action), reason, ..NodeUpdate::default() };
        self.command(by_root(update), |_, _| {});
        if self.core().and_then(|core| core.state().node_named(&name)).is_some_and(|node| node.record.declared_dead) {
            self.switch_off(host, length);
        }
    }

    /// The node can then call only a leader that has lost its majority, and does not hear of the successor.
    fn cut_off_with_leader(&mut self, host: HostId, length: Span) {
        let leader = self.leader().map(|leader| leader.controller.machine());
        self.cut(leader.into_iter().chain(self.machine(host)).collect(), None, length);
    }

    fn strand_the_leader(&mut self) {
        let busy: Vec<HostId> = self.hosts.keys().copied().filter(|id| !self.hosts[id].steps.is_empty()).collect();
        if let Some(host) = self.dice.pick(&busy).filter(|_| self.cuts.is_empty()) {
            self.cut_off_with_leader(host, Span(2 * NODE_TIMEOUT.0));
        }
    }

    fn kill_a_node(&mut self) {
        let is_busy = |id: &HostId| !self.hosts[id].steps.is_empty() && self.hosts[id].head.is_none();
        let busy: Vec<HostId> = self.hosts.keys().copied().filter(is_busy).collect();
        // A node needs a moment to get its witnesses.
        let has_settled = |id: &HostId| self.now - self.hosts[id].booted > Span::from_secs(3);
        let Some(host) = self.dice.pick(&busy).filter(has_settled) else { return };
        let name = self.hosts[&host].name.clone();
        let patience = NODE_TIMEOUT + Span::from_secs(4);
        self.switch_off(host, patience + Span(1));
        self.after(patience, move |world| {
            let node = world.core().and_then(|core| core.state().node_named(&name));
            let is_free = node.is_some_and(|node| node.occupants.is_empty());
            let is_back = world.hosts.values().any(|other| other.name == name && !other.is_off);
            world.require(is_free || is_back, || format!("{name} is dead, and its jobs were not given up"));
            world.summary.dead_nodes += 1;
        });
    }

    fn calm_down(&mut self) {
        self.note("the faults stop".into());
        self.is_calm = true;
        self.ambush = None;
        self.cloud.capacity = MAX_LAUNCHED;
        self.repair();
    }

    /// Nodes that were drained stay so until somebody comes, and a fault may be reported long after it happened.
    fn repair(&mut self) {
        if let Some(state) = self.core().map(|core| core.state()) {
            let drained =
                state.nodes().iter().filter(|node| node.offer.listed && !node.in_service()).map(|node| node.id);
            let nodes = state.hostlist(drained);
            self.command(
                by_root(NodeUpdate { nodes, action: Some(NodeAction::Resume), ..NodeUpdate::default() }),
                |_, _| {},
            );
        }
        self.settle_unreported_nodes();
        self.settle_held_jobs();
        self.release_unlaunched_jobs();
        self.after(Span::from_secs(15), Self::repair);
    }
}
