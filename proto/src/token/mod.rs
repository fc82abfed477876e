//! Join tokens: how a host comes to have credentials without ever seeing the cluster's key.
//!
//! A token says where the controllers are, pins their identity, and holds a claim that only a holder of the key can
//! have made. The host makes a key pair, and the controller certifies it for one name. This file is the controller's
//! side.
//!
//! A controller's token is the exception: it is good once, and for the key itself.

mod enrol;
mod error;
mod saved;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
pub use enrol::Token;
pub use error::Error;
use muster_model::Timestamp;
use prost::Message;
pub use saved::{Enrolled, replace as write_privately};
use tonic::Status;

use crate::pb;
use crate::tls::ClusterKey;

/// The environment variable that may hold a token.
pub const VARIABLE: &str = "MUSTER_JOIN_TOKEN";
const PREFIX: &str = "muster1-";
const PROOF_LABEL: &str = "join token";
/// So that no release, however it reads a claim, takes the one kind of token for the other.
const CONTROLLER_PROOF_LABEL: &str = "controller token";

/// What a token entitles its bearer to.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Grant {
    /// To be this node of this launch.
    Launch { node: String, launch: String },
    /// To enrol under a name that is free. `id` tells the token from others, and does not give it away.
    Join { id: String, expires: Timestamp },
    /// To have the cluster's key once, and be this controller.
    Controller { name: String, id: String, expires: Timestamp },
}

/// A token for one node of one launch. It is the same each time, as a launch that is repeated must be.
pub fn for_launch(key: &ClusterKey, hosts: &[String], port: u16, node: &str, launch: &str) -> String {
    mint(key, hosts, port, &pb::JoinClaim { node: node.into(), launch: launch.into(), ..Default::default() })
}

/// A token with which hosts can enrol until it expires or is spent.
pub fn for_join(key: &ClusterKey, hosts: &[String], port: u16, expires: Timestamp) -> String {
    let nonce = crate::client::idempotency_key();
    mint(key, hosts, port, &pb::JoinClaim { expires: expires.secs(), nonce, ..Default::default() })
}

/// A token with which one host can become the controller `name`, which is among `hosts`.
pub fn for_controller(key: &ClusterKey, hosts: &[String], port: u16, name: &str, expires: Timestamp) -> String {
    let nonce = crate::client::idempotency_key();
    let others: Vec<String> = hosts.iter().filter(|host| *host != name).cloned().collect();
    let claim = pb::JoinClaim { controller: name.into(), expires: expires.secs(), nonce, ..Default::default() };
    mint(key, &others, port, &claim)
}

fn mint(key: &ClusterKey, hosts: &[String], port: u16, claim: &pb::JoinClaim) -> String {
    let label = if claim.controller.is_empty() { PROOF_LABEL } else { CONTROLLER_PROOF_LABEL };
    let claim = claim.encode_to_vec();
    let token = pb::JoinToken {
        host: hosts.first().cloned().unwrap_or_default(),
        other_hosts: hosts.iter().skip(1).cloned().collect(),
        port: port.into(),
        // Any 32 bytes are an Ed25519 seed, so there is always a key.
        authority: key.authority_key().map(|key| key.public_key_raw().to_vec()).unwrap_or_default(),
        proof: key.derive(label, &claim).to_vec(),
        claim,
    };
    format!("{PREFIX}{}", URL_SAFE_NO_PAD.encode(token.encode_to_vec()))
}

/// Checks all of a token that can be checked without the cluster's state.
pub fn verify(key: &ClusterKey, request: &pb::EnrolRequest, now: Timestamp) -> Result<Grant, Status> {
    let foreign = || Status::unauthenticated("it is not one of this cluster's; get a new one with `muster token`");
    let is_for_controller = key.has_derived(CONTROLLER_PROOF_LABEL, &request.claim, &request.proof);
    if !is_for_controller && !key.has_derived(PROOF_LABEL, &request.claim, &request.proof) {
        return Err(foreign());
    }
    let claim = pb::JoinClaim::decode(request.claim.as_slice()).map_err(|_| foreign())?;
    if !is_for_controller && !claim.node.is_empty() {
        return Ok(Grant::Launch { node: claim.node, launch: claim.launch });
    }
    let expires = Timestamp::from_secs(claim.expires);
    if now >= expires {
        return Err(Status::unauthenticated("it has expired; get a new one with `muster token` on the controller"));
    }
    let id = URL_SAFE_NO_PAD.encode(&key.derive("token id", &request.claim)[..12]);
    Ok(if is_for_controller {
        Grant::Controller { name: claim.controller, id, expires }
    } else {
        Grant::Join { id, expires }
    })
}

pub fn check_name(name: &str) -> Result<(), Status> {
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    if !is_plain || name.len() > 255 || !name.starts_with(|c: char| c.is_ascii_alphanumeric()) {
        return Err(Status::invalid_argument(
            "a node's name has only letters, digits, - _ and .; give one with --name",
        ));
    }
    Ok(())
}
