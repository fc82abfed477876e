//! Whether a certificate still counts, and for whom its host may vouch.

use muster_model::{Gid, Uid};

use super::{Caller, OfferedKeys};
use crate::domain::*;
use crate::state::{Event, StateWriter};
use crate::{Core, Refusal, RefusalKind, State};

/// `least_serial` is that of the name's [`HostRecord`]. A name that has none has never been revoked.
pub fn check_serial(name: &str, serial: u64, least_serial: Option<u64>) -> Result<(), Refusal> {
    if least_serial.is_some_and(|least| serial < least) {
        return Err(Refusal::denied(format!(
            "the certificate of {name} has been revoked; to bring the host back, run `muster token` on the head node, \
             run its line on the host, and restart musterd there"
        )));
    }
    Ok(())
}

fn launch_is_over(name: &str) -> Refusal {
    Refusal::denied(format!("node {name} has been released, and its certificate went with it"))
}

/// A user for whom a launched node may speak.
#[derive(Debug, Clone, PartialEq)]
pub struct Vouched {
    pub node: NodeId,
    job_groups: Vec<Gid>,
}

impl Vouched {
    /// The node may give them the group of one of their jobs, or one that `is_own_group` by the head node's directory.
    pub fn caller(&self, claimed: &Caller, is_own_group: bool) -> Result<Caller, Refusal> {
        let Owner { gid, name, .. } = &claimed.user;
        if !is_own_group && !self.job_groups.contains(gid) {
            return Err(Refusal::denied(format!("the head node does not have {name} in group {gid}")));
        }
        Ok(Caller { launched_node: Some(self.node), ..claimed.clone() })
    }
}

impl Core {
    /// A launched node's token is good for one key.
    pub fn enrol_launched(
        &mut self,
        name: &str,
        launch: LaunchToken,
        keys: &OfferedKeys,
    ) -> Result<Certificate, Refusal> {
        let refusal = || Refusal::denied("the token has been used, or its launch is over");
        let (id, rental) = live_launch(&self.state, name, launch).ok_or_else(refusal)?;
        let key = match &rental.key {
            Some(key) if keys.include(key) => key.clone(),
            None if !rental.enrolled => keys.new.clone(),
            _ => return Err(refusal()),
        };
        note_launch_key(&mut self.state, id, &key);
        Ok(Certificate::Launched { launch, key })
    }

    /// An agent opens its stream. Its host goes on record, so that no token can take its name.
    pub fn admit_agent(&mut self, name: &str, certificate: &Certificate, authority: Authority) -> Result<(), Refusal> {
        let host = self.state.host(name).cloned();
        let known_serial = host.as_ref().map(|host| host.serial);
        let (serial, key) = match certificate {
            Certificate::Launched { launch, key } => {
                let id = launched_node(&self.state, name, *launch, key)?;
                note_launch_key(&mut self.state, id, key);
                return Ok(());
            }
            Certificate::Joined { serial, key } => {
                check_serial(name, *serial, known_serial)?;
                (*serial, Some(key.clone()))
            }
            Certificate::SelfMade => (known_serial.unwrap_or(0), None),
        };
        let holder = host.and_then(|host| host.holder);
        let is_on_record = holder.is_some_and(|holder| holder.authority == authority && holder.key == key);
        if !is_on_record || known_serial != Some(serial) {
            let holder = Holder { authority, key, since: self.now };
            self.state.emit(Event::HostPut(name.into(), HostRecord { serial, holder: Some(holder) }));
        }
        Ok(())
    }

    /// A launched node vouches for its root, and for users who have a job on it. `Busy` means that a restore has left
    /// that open.
    pub fn vouch(&self, name: &str, launch: LaunchToken, key: &HostKey, uid: Uid) -> Result<Vouched, Refusal> {
        let vouched = launched_node(&self.state, name, launch, key).and_then(|node| {
            let own = self.state.node(node).occupants.iter().filter(|occupant| occupant.uid == uid);
            let job_groups: Vec<Gid> =
                own.filter_map(|occupant| self.state.job(occupant.job)).map(|job| job.shape.owner.gid).collect();
            if job_groups.is_empty() && uid != Uid::ROOT {
                return Err(Refusal::denied(format!(
                    "{name} is a launched node, and vouches only for users who have a job on it; use a login host"
                )));
            }
            Ok(Vouched { node, job_groups })
        });
        if vouched.is_err() && self.state.node_named(name).is_some_and(Node::is_awaited) {
            let cause = format!("the controller was restored, and is waiting for {name} to say what it runs");
            return Err(Refusal::new(RefusalKind::Busy, cause));
        }
        vouched
    }
}

fn live_launch<'a>(state: &'a State, name: &str, launch: LaunchToken) -> Option<(NodeId, &'a Rental)> {
    let node = state.node_named(name)?;
    let rental = node.record.rental.as_ref()?;
    (rental.token == launch && rental.power != Power::Releasing).then_some((node.id, rental))
}

fn note_launch_key(state: &mut StateWriter, id: NodeId, key: &HostKey) {
    state.edit_rental(id, |rental| {
        rental.enrolled = true;
        rental.key = Some(key.clone());
    });
}

/// The node that a launch's certificate speaks for.
fn launched_node(state: &State, name: &str, launch: LaunchToken, key: &HostKey) -> Result<NodeId, Refusal> {
    match live_launch(state, name, launch) {
        Some((id, rental)) if rental.key.as_ref().is_none_or(|known| known == key) => Ok(id),
        _ => Err(launch_is_over(name)),
    }
}
