//! Hosts' keys and certificates.

use muster_core::State;
use muster_core::domain::{Authority, Certificate, HostKey, LaunchToken};
use muster_core::verbs::OfferedKeys;
use muster_proto::pb;
use muster_proto::tls::{ClusterKey, NodeCertificate, Origin, PublicKey};
use tonic::Status;

pub fn authority(key: &ClusterKey) -> Authority {
    let bytes = key.derive("authority mark", &[]);
    Authority(bytes.first_chunk().copied().map_or(0, u64::from_be_bytes))
}

pub fn launch_token(text: &str) -> Result<LaunchToken, Status> {
    text.parse()
        .map(LaunchToken)
        .map_err(|_| Status::permission_denied("the launch token is not one of this controller's"))
}

fn host_key(key: &PublicKey) -> HostKey {
    HostKey(key.to_string().into())
}

pub fn offered_keys(request: &pb::EnrolRequest) -> Result<OfferedKeys, Status> {
    let parse = |bytes: &[u8]| bytes.try_into().ok().map(|bytes| host_key(&PublicKey(bytes)));
    let new = parse(&request.public_key).ok_or_else(|| Status::invalid_argument("the public key is not Ed25519"))?;
    Ok(OfferedKeys { new, held: parse(&request.held_key) })
}

pub fn certificate(shown: &NodeCertificate) -> Result<Certificate, Status> {
    Ok(match &shown.origin {
        Origin::ClusterKey => Certificate::SelfMade,
        Origin::Join { serial } => Certificate::Joined { serial: *serial, key: host_key(&shown.key) },
        Origin::Launch(launch) => Certificate::Launched { launch: launch_token(launch)?, key: host_key(&shown.key) },
    })
}

/// Signs what the core has granted.
pub fn issue(
    cluster_key: &ClusterKey,
    node: String,
    certificate: &Certificate,
    offered: &OfferedKeys,
) -> Result<pb::EnrolReply, Status> {
    let (origin, key) = match certificate {
        Certificate::Joined { serial, key } => (Origin::Join { serial: *serial }, key),
        Certificate::Launched { launch, key } => (Origin::Launch(launch.to_string()), key),
        Certificate::SelfMade => return Err(Status::internal("a token gives no host the cluster's key")),
    };
    let failed = |error: muster_proto::tls::Error| Status::internal(error.to_string());
    let signed =
        cluster_key.certify(&NodeCertificate { name: node.clone(), origin, key: key.0.parse().map_err(failed)? });
    Ok(pb::EnrolReply {
        node,
        certificate: signed.map_err(failed)?,
        is_for_held_key: *key != offered.new,
        controller_files: None,
    })
}

/// The hosts whose certificates count, in order of name. Launched nodes are not among them.
pub fn hosts(state: &State, authority: Authority) -> pb::Hosts {
    let mut hosts = Vec::new();
    for (name, host) in state.hosts() {
        if let Some(holder) = host.holder.as_ref().filter(|holder| holder.authority == authority) {
            hosts.push(pb::HostInfo {
                name: name.to_string(),
                is_node: state.node_named(name).is_some(),
                has_cluster_key: holder.key.is_none(),
                since: holder.since.secs(),
            });
        }
    }
    hosts.sort_by(|a, b| muster_model::hostlist::natural_cmp(&a.name, &b.name));
    pb::Hosts { hosts }
}
