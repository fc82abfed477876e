//! Requests about hosts: enrolling, attaching, vouching and being shut out.

use muster_core::RefusalKind;
use muster_core::domain::{Certificate, HostKey, LaunchToken};
use muster_core::verbs::{JoinToken, OfferedKeys, Right, Vouched};
use muster_model::Uid;
use muster_proto::pb;
use muster_wire::{certificates, status};
use tonic::Status;

use super::{By, Command, Query};
use crate::{Connection, Engine, LinkId};

pub struct EnrolLaunched {
    pub node: String,
    pub launch: LaunchToken,
    pub keys: OfferedKeys,
}

impl Command for EnrolLaunched {
    type Answer = Certificate;

    fn act(self, engine: &mut Engine) -> Result<Certificate, Status> {
        engine.change(|core| core.enrol_launched(&self.node, self.launch, &self.keys))
    }
}

pub struct EnrolHost {
    pub name: String,
    pub token: JoinToken,
    /// Or why the request is no good. An exposed token is spent all the same.
    pub keys: Result<OfferedKeys, Status>,
}

impl Command for EnrolHost {
    type Answer = Certificate;

    fn act(self, engine: &mut Engine) -> Result<Certificate, Status> {
        engine.check_writable()?;
        let keys = self.keys.inspect_err(|_| engine.core.spend_if_exposed(&self.token))?;
        let authority = certificates::authority(&engine.setup.key);
        engine.core.enrol_host(&self.name, &self.token, &keys, authority).map_err(status)
    }
}

/// Spends a token that is good only once.
pub struct RedeemToken(pub JoinToken);

impl Command for RedeemToken {
    type Answer = ();

    fn act(self, engine: &mut Engine) -> Result<(), Status> {
        engine.change(|core| core.redeem(&self.0))
    }
}

/// An agent opens its stream.
pub struct Attach {
    /// The one in the certificate.
    pub name: String,
    pub certificate: Certificate,
    pub connection: Connection,
}

impl Command for Attach {
    type Answer = LinkId;

    fn act(self, engine: &mut Engine) -> Result<LinkId, Status> {
        engine.attach(&self.name, &self.certificate, self.connection)
    }
}

/// Whether a launched node may speak for a user.
pub struct Vouch {
    pub node: String,
    pub launch: LaunchToken,
    pub key: HostKey,
    pub uid: Uid,
}

impl Query for Vouch {
    type Answer = Vouched;

    fn answer(self, engine: &mut Engine) -> Result<Vouched, Status> {
        engine.core.vouch(&self.node, self.launch, &self.key, self.uid).map_err(|refusal| match refusal.kind {
            RefusalKind::Busy => Status::unavailable(refusal.message),
            _ => status(refusal),
        })
    }
}

pub struct ListHosts;

impl Query for By<ListHosts> {
    type Answer = pb::Hosts;

    fn answer(self, engine: &mut Engine) -> Result<pb::Hosts, Status> {
        engine.core.authorize(&self.0, Right::Administer).map_err(status)?;
        Ok(certificates::hosts(engine.core.state(), certificates::authority(&engine.setup.key)))
    }
}

/// Of a host list.
pub struct RevokeHosts(pub String);

impl Command for By<RevokeHosts> {
    /// Warnings.
    type Answer = Vec<String>;

    fn act(self, engine: &mut Engine) -> Result<Vec<String>, Status> {
        let By(caller, RevokeHosts(hosts)) = self;
        engine.change(|core| core.revoke_hosts(&caller, &hosts))
    }
}

/// Of a host list.
pub struct DeleteNodes(pub String);

impl Command for By<DeleteNodes> {
    type Answer = ();

    fn act(self, engine: &mut Engine) -> Result<(), Status> {
        let By(caller, DeleteNodes(nodes)) = self;
        engine.change(|core| core.delete_nodes(&caller, &nodes))
    }
}
