//! `muster join`.

use muster_model::{Span, Timestamp};

use super::fencing::on_heartbeat;
use super::volatile::Volatile;
use crate::domain::*;
use crate::state::{Event, SiteChange, StateWriter};
use crate::{Core, Refusal, State};

/// A spent token is remembered this long after it has expired, in case the clock is set back.
const CLOCK_MARGIN: Span = Span::from_days(1);

/// A genuine join token that has not expired.
#[derive(Debug, Clone, PartialEq)]
pub struct JoinToken {
    pub id: Name,
    pub expires: Timestamp,
    /// It was on a command line, where any user of that host could read it.
    pub is_exposed: bool,
}

/// The keys that a host would have certified.
#[derive(Debug, Clone, PartialEq)]
pub struct OfferedKeys {
    pub new: HostKey,
    /// That of the enrolment which it has already.
    pub held: Option<HostKey>,
}

impl OfferedKeys {
    pub(super) fn include(&self, key: &HostKey) -> bool {
        self.new == *key || self.held.as_ref() == Some(key)
    }
}

impl Core {
    /// An exposed token is spent even if the host is refused. A repeat with the same key gets the same certificate.
    pub fn enrol_host(
        &mut self,
        name: &str,
        token: &JoinToken,
        keys: &OfferedKeys,
        authority: Authority,
    ) -> Result<Certificate, Refusal> {
        let was_spent = self.state.site.spent_tokens.contains_key(&token.id);
        self.spend_if_exposed(token);
        let host = self.state.host(name).cloned().unwrap_or_default();
        let holder = host.holder.filter(|holder| holder.authority == authority);
        let certificate = match holder.and_then(|holder| holder.key).filter(|key| keys.include(key)) {
            Some(key) => Certificate::Joined { serial: host.serial, key },
            None if was_spent => {
                return Err(Refusal::denied(
                    "it has been on a command line, where others could read it, and so was good only once; \
                     get a new one with `muster token`, and run the line as it is printed",
                ));
            }
            None => {
                check_name_is_free(&self.state, name, authority)?;
                let serial = next_serial(&self.state, self.now, name);
                let holder = Holder { authority, key: Some(keys.new.clone()), since: self.now };
                self.state.emit(Event::HostPut(name.into(), HostRecord { serial, holder: Some(holder) }));
                Certificate::Joined { serial, key: keys.new.clone() }
            }
        };
        add_to_open_group(&mut self.state, &mut self.volatile, self.now, name);
        Ok(certificate)
    }

    pub fn spend_if_exposed(&mut self, token: &JoinToken) {
        if token.is_exposed {
            self.spend(token);
        }
    }

    /// For a token that is good only once.
    pub fn redeem(&mut self, token: &JoinToken) -> Result<(), Refusal> {
        if self.state.site.spent_tokens.contains_key(&token.id) {
            return Err(Refusal::denied(
                "it has been used, and was good only once; get a new one with `muster token --controller NAME`. If it \
                 was not you who used it, replace the cluster's key",
            ));
        }
        self.spend(token);
        Ok(())
    }

    fn spend(&mut self, token: &JoinToken) {
        let expired = self.state.site.spent_tokens.iter().filter(|(_, expires)| **expires + CLOCK_MARGIN <= self.now);
        for id in expired.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            self.state.change_site(SiteChange::SpentToken(id, None));
        }
        if self.state.site.spent_tokens.get(&token.id) != Some(&token.expires) {
            self.state.change_site(SiteChange::SpentToken(token.id.clone(), Some(token.expires)));
        }
    }
}

fn check_name_is_free(state: &State, name: &str, authority: Authority) -> Result<(), Refusal> {
    let node = state.node_named(name);
    let is_taken = match state.host(name) {
        Some(host) => host.holder.as_ref().is_some_and(|holder| holder.authority == authority),
        None if node.is_some_and(|node| node.offer.elastic) => {
            return Err(Refusal::denied(format!(
                "{name} is a name for launched nodes; if it is a real host that a provider switches on and off, \
                 run `muster revoke {name}` on the head node first"
            )));
        }
        // A store of format 1 knows its nodes, but not their certificates.
        None => node.is_some_and(|node| node.record.joined || node.record.hardware.is_some()),
    };
    if is_taken || node.is_some_and(|node| node.link.connected) {
        return Err(Refusal::denied(format!(
            "another host has the name {name}; give this one another with --name, or to replace that host run \
             `muster revoke {name}` on the head node first"
        )));
    }
    Ok(())
}

/// Serial numbers follow the clock, so that a restored store revokes what was certified after its backup too.
pub(super) fn next_serial(state: &State, now: Timestamp, name: &str) -> u64 {
    let last = state.host(name).map_or(0, |host| host.serial);
    last.saturating_add(1).max(now.0.unsigned_abs())
}

/// A host that no group names goes into the open one, and without that it can only be a login host.
fn add_to_open_group(state: &mut StateWriter, volatile: &mut Volatile, now: Timestamp, name: &str) {
    let (None, Some(group)) = (state.node_named(name), state.open_group()) else { return };
    let former = state.node_ever_named(name);
    let id = former.unwrap_or(NodeId(state.nodes().len() as u32));
    let record = NodeRecord { name: name.into(), group, joined: true, ..NodeRecord::default() };
    state.emit(Event::NodePut(id, Box::new(record)));
    if former.is_some() {
        state.emit(Event::Configured(state.config.clone()));
    }
    on_heartbeat(state, volatile, now, id);
}
