//! The faults that come from outside, and the calm after them.

use std::sync::Arc;

use muster_core::Core;
use muster_core::verbs::{NodeAction, NodeUpdate};
use muster_model::Span;

use super::controller::{Doom, MAX_LAUNCHED};
use super::host::HostId;
use super::users::root;
use super::{TROUBLE, World};

impl World {
    pub fn plan_mischief(&mut self) {
        for _ in 0..self.dice.below(12) {
            self.within(TROUBLE.0, Self::make_mischief);
        }
        self.after(TROUBLE, Self::calm_down);
    }

    fn make_mischief(&mut self) {
        self.summary.faults += 1;
        let hosts: Vec<HostId> = self.hosts.keys().copied().collect();
        let (Some(host), Some(length)) = (self.dice.pick(&hosts), self.dice.pick(&[500, 8000, 30_000])) else { return };
        let name = self.hosts[&host].name.clone();
        match self.dice.below(13) {
            0 | 1 => self.controller.doom = self.dice.pick(&[Doom::BeforeCommit, Doom::AfterCommit]),
            2 => {
                self.controller.is_dark |= self.controller.process.is_some();
                self.kill_controller("loses power");
            }
            3 | 4 => {
                self.note(format!("{name} is cut off"));
                self.hosts.entry(host).and_modify(|host| host.is_cut = true);
                self.within(length, move |world| {
                    world.note(format!("{name} is connected again"));
                    world.hosts.entry(host).and_modify(|host| host.is_cut = false);
                });
            }
            5 => {
                self.note(format!("the agent of {name} is killed"));
                self.kill_agent(host, length);
            }
            6 => {
                self.note(format!("{name} reboots"));
                self.reboot(host, length);
            }
            7 => {
                self.note(format!("the stream of {name} breaks"));
                let node = self
                    .controller
                    .process
                    .as_ref()
                    .and_then(|process| process.core.state().node_named(&name))
                    .map(|node| node.id);
                node.into_iter().for_each(|node| self.close_link(node));
                self.with_core(|core| node.map(|node| core.on_disconnect(node)));
            }
            8 => {
                self.note(format!("the controller's clock leaps {length} ms"));
                self.controller.skew = self.controller.skew + Span(length);
                self.with_core(Core::forgive_silence);
            }
            9 => self.reclaim_instance(host, Span(length / 4)),
            10 => self.cloud.capacity = self.dice.between(0, MAX_LAUNCHED),
            11 => {
                let max = self.dice.between(1, MAX_LAUNCHED);
                // Jobs that are submitted while the group is small might be refused, so it is small only for an instant.
                self.reload(max);
                self.reload(MAX_LAUNCHED);
            }
            _ => {
                let action = self.dice.pick(&[NodeAction::Down, NodeAction::Drain]);
                self.note(format!("an administrator orders {action:?} of {name}"));
                let update = NodeUpdate {
                    nodes: name.to_string(),
                    action,
                    reason: Some("repairs".into()),
                    ..NodeUpdate::default()
                };
                self.with_core(|core| core.update_nodes(&root(), &update));
            }
        }
    }

    fn reload(&mut self, max: u32) {
        self.note(format!("a reload sets the group's max to {max}"));
        let mut config = (*self.controller.config).clone();
        config.groups["burst"].max = Some(max);
        self.controller.config = Arc::new(config);
        let config = self.controller.config.clone();
        self.with_core(|core| core.configure(config));
        self.controller_turn();
    }

    fn calm_down(&mut self) {
        self.note("the faults stop".into());
        (self.is_calm, self.controller.doom, self.cloud.capacity) = (true, None, MAX_LAUNCHED);
        self.repair();
    }

    /// Nodes that were drained stay so until somebody comes, and a fault may be reported long after it happened.
    fn repair(&mut self) {
        let resume = |core: &mut Core| {
            let drained =
                core.state().nodes().iter().filter(|node| node.offer.listed && !node.in_service()).map(|node| node.id);
            let update = NodeUpdate {
                nodes: core.state().hostlist(drained),
                action: Some(NodeAction::Resume),
                ..NodeUpdate::default()
            };
            core.update_nodes(&root(), &update)
        };
        self.with_core(resume);
        self.after(Span::from_secs(15), Self::repair);
    }
}
