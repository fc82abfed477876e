//! Nodes that come by `muster join`, and go by `scontrol delete`.

use muster_model::hostlist;

use super::{Caller, Right};
use crate::domain::{BAD_NODE, NodeId, NodeRecord};
use crate::state::Event;
use crate::{Core, Effect, Refusal, State};

impl Core {
    /// A host that no group names goes into the open one, and without that it can only be a login host.
    pub fn enrol_host(&mut self, name: &str) -> Result<(), Refusal> {
        if self.state.node_named(name).is_some_and(|node| node.offer.elastic) {
            return Err(Refusal::denied(format!("{name} is a name for launched nodes")));
        }
        let (None, Some(group)) = (self.state.node_named(name), self.state.open_group()) else { return Ok(()) };
        let former = self.state.node_ever_named(name);
        let id = former.unwrap_or(NodeId(self.state.nodes().len() as u32));
        let record = NodeRecord { name: name.into(), group, joined: true, ..NodeRecord::default() };
        self.emit(Event::NodePut(id, Box::new(record)));
        if former.is_some() {
            self.emit(Event::Configured(self.state.config.clone()));
        }
        self.on_heartbeat(id);
        Ok(())
    }

    /// Their records stay, because history names them. Each host can join again.
    pub fn delete_nodes(&mut self, caller: &Caller, list: &str) -> Result<(), Refusal> {
        self.authorize(caller, Right::Administer)?;
        let names = hostlist::expand(list).map_err(|error| Refusal::invalid(BAD_NODE, error))?;
        if names.is_empty() {
            return Err(Refusal::invalid(BAD_NODE, "name the nodes to delete"));
        }
        let nodes = names.iter().map(|name| self.deletable(name)).collect::<Result<Vec<NodeId>, Refusal>>()?;
        for id in nodes {
            self.edit_node(id, |record| record.joined = false);
            self.effects.push(Effect::Disconnect(id));
            self.on_disconnect(id);
        }
        self.emit(Event::Configured(self.state.config.clone()));
        self.plan.withdraw_promises();
        Ok(())
    }

    fn deletable(&self, name: &str) -> Result<NodeId, Refusal> {
        let node = self.state.node_ever_named(name).map(|id| self.state.node(id));
        let Some(node) = node.filter(|node| node.record.joined || State::is_present(node)) else {
            return Err(Refusal::invalid(BAD_NODE, format!("there is no node {name:?}; sinfo lists them")));
        };
        if node.offer.listed && !node.record.joined {
            let group = &self.state.group_of(node).record.name;
            let fix = format!("{name} is in groups.{group} of the configuration; remove it there, and reconfigure");
            return Err(Refusal::invalid(BAD_NODE, fix));
        }
        if !node.occupants.is_empty() || node.link.connected && !node.link.strays.is_empty() {
            let fix = format!("{name} has jobs; drain it and let them end, or set State=DOWN");
            return Err(Refusal::invalid("Requested nodes are busy", fix));
        }
        if let Some(reservation) = self.state.site.reservations.values().find(|reservation| reservation.covers(node.id))
        {
            let fix = format!("{name} is in reservation {}; take it out of that first", reservation.name);
            return Err(Refusal::invalid("Requested nodes are busy", fix));
        }
        Ok(node.id)
    }
}
