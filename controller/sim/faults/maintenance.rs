//! The controller's prolog, and reboots that an administrator orders.

use muster_core::domain::NextState;
use muster_core::verbs::{NodeAction, NodeUpdate};
use muster_engine::Input;
use muster_model::{RunKey, Span};
use muster_proto::pb::report::Report;

use crate::host::HostId;
use crate::term::TermId;
use crate::users::by_root;
use crate::world::World;

impl World {
    /// Only the controller that ran it hears what came of it.
    pub fn run_controller_prolog(&mut self, asker: TermId, run: RunKey) {
        let Some(generation) = self.term(asker).map(|term| term.engine.generation()) else { return };
        self.within(300, move |world| {
            let result = if world.goes_wrong(10) { Err("failed".into()) } else { Ok(()) };
            if result.is_ok() {
                world.truth.passed_controller_prolog.insert(run);
            }
            world.tell(asker, Input::Prolog(generation, run, result));
        });
    }

    /// As a job's script starts.
    pub fn check_controller_prolog(&mut self, run: RunKey) {
        let has_passed =
            self.config.hooks.controller_prolog.is_none() || self.truth.passed_controller_prolog.contains(&run);
        self.require(has_passed, || format!("{run} starts, and the controller's prolog has not succeeded for it"));
    }

    pub fn order_reboot(&mut self) {
        let update = NodeUpdate {
            nodes: self.dice.pick(&["n1", "n2", "ALL"]).unwrap_or_default().into(),
            action: self.dice.pick(&[NodeAction::Reboot, NodeAction::RebootAsap, NodeAction::CancelReboot]),
            ..NodeUpdate::default()
        };
        let next_state = self.dice.pick(&[None, Some(NextState::Resume), Some(NextState::Down)]).flatten();
        let next_state = next_state.filter(|_| update.action != Some(NodeAction::CancelReboot));
        self.note(format!("an administrator orders {:?} of {}", update.action, update.nodes));
        self.command(by_root(NodeUpdate { next_state, ..update }), |_, _| {});
    }

    /// A host that is a controller's too has a program that fails, so that the controllers' own troubles stay apart.
    pub fn obey_reboot(&mut self, id: HostId) {
        let host = &self.hosts[&id];
        let name = host.name.clone();
        let is_busy = !host.steps.is_empty();
        if host.head.is_some() || self.goes_wrong(10) {
            return self.send_report(id, Report::RebootTrouble("reboot failed".into()));
        }
        self.require(!is_busy || self.summary.restores > 0, || format!("{name} is ordered to reboot under a job"));
        let downtime = Span(self.dice.below(8000));
        self.switch_off(id, downtime);
    }
}
