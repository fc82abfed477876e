//! `scontrol delete node`.

use super::revoke::named_hosts;
use super::{Caller, Right};
use crate::domain::BAD_NODE;
use crate::state::Event;
use crate::{Core, Refusal, State};

impl Core {
    /// The nodes' certificates are revoked. Their records stay, because history names them, and each host can join again.
    pub fn delete_nodes(&mut self, caller: &Caller, list: &str) -> Result<(), Refusal> {
        self.authorize(caller, Right::Administer)?;
        let names = named_hosts(list)?;
        for name in &names {
            check_deletable(&self.state, name)?;
        }
        for name in &names {
            if let Some(id) = self.state.node_ever_named(name) {
                self.state.edit_node(id, |record| record.joined = false);
            }
            self.revoke(name);
        }
        self.state.emit(Event::Configured(self.state.config.clone()));
        self.schedule.withdraw_promises();
        Ok(())
    }
}

fn check_deletable(state: &State, name: &str) -> Result<(), Refusal> {
    let node = state.node_ever_named(name).map(|id| state.node(id));
    let Some(node) = node.filter(|node| node.record.joined || node.is_present()) else {
        // A login host, or a node that has been taken out of the configuration.
        if state.host(name).is_some_and(|host| host.holder.is_some()) {
            return Ok(());
        }
        return Err(Refusal::invalid(BAD_NODE, format!("there is no node {name:?}; sinfo lists them")));
    };
    if node.offer.listed && !node.record.joined {
        let group = &state.group_of(node).record.name;
        let fix = format!(
            "{name} is in groups.{group} of the configuration; remove it there and reconfigure, or to keep it and \
             let another host have its name, run `muster revoke {name}`"
        );
        return Err(Refusal::invalid(BAD_NODE, fix));
    }
    if node.record.rental.is_some() {
        return Err(Refusal::invalid(BAD_NODE, format!("{name} has yet to go back to its provider")));
    }
    if !node.occupants.is_empty() || node.link.connected && !node.link.strays.is_empty() {
        let fix = format!("{name} has jobs; drain it and let them end, or set State=DOWN");
        return Err(Refusal::invalid("Requested nodes are busy", fix));
    }
    if let Some(reservation) = state.site.reservations.on(node.id).next() {
        let fix = format!("{name} is in reservation {}; take it out of that first", reservation.name);
        return Err(Refusal::invalid("Requested nodes are busy", fix));
    }
    Ok(())
}
