//! Join tokens: how a host comes to have credentials without ever seeing the cluster's key.
//!
//! A token says where the controller is, pins its identity, and holds a claim that only a holder of the key can
//! have made. The host makes a key pair, and the controller certifies it for one name.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use muster_model::Timestamp;
use prost::Message;
use rcgen::KeyPair;
use tonic::{Code, Status};

use crate::pb;
use crate::tls::{self, ClusterKey, Credentials, Identity, PublicKey};

const PREFIX: &str = "muster1-";
const PROOF_LABEL: &str = "join token";

/// What a token entitles its bearer to.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Grant {
    /// To be this node of this launch. The controller sees to it that it is used once.
    Launch { node: String, token: String },
    /// To enrol under the name that it asked for.
    Join { node: String },
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("this is not a whole join token; copy all of it, from `{PREFIX}` on")]
    Malformed,
    #[error("cannot reach the controller at {address}: {cause}")]
    Unreachable { address: String, cause: String },
    #[error("the controller at {0} is not the one that made this token; get a new one with `muster token`")]
    OtherCluster(String),
    #[error("the controller refused the token: {0}")]
    Refused(String),
    #[error("{}: {cause}", path.display())]
    File { path: PathBuf, cause: io::Error },
    #[error(transparent)]
    Tls(#[from] tls::Error),
}

impl Error {
    /// Whether trying again may help.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Unreachable { .. })
    }
}

/// A token for one node of one launch.
pub fn for_launch(key: &ClusterKey, host: &str, port: u16, node: &str, launch: &str) -> String {
    mint(key, host, port, &pb::JoinClaim { node: node.into(), launch: launch.into(), expires: 0 })
}

/// A token with which any host can enrol until it expires.
pub fn for_join(key: &ClusterKey, host: &str, port: u16, expires: Timestamp) -> String {
    mint(key, host, port, &pb::JoinClaim { expires: expires.secs(), ..Default::default() })
}

fn mint(key: &ClusterKey, host: &str, port: u16, claim: &pb::JoinClaim) -> String {
    let claim = claim.encode_to_vec();
    let token = pb::JoinToken {
        host: host.into(),
        port: port.into(),
        // Any 32 bytes are an Ed25519 seed, so there is always a key.
        authority: key.authority_key().map(|key| key.public_key_raw().to_vec()).unwrap_or_default(),
        proof: key.derive(PROOF_LABEL, &claim).to_vec(),
        claim,
    };
    format!("{PREFIX}{}", URL_SAFE_NO_PAD.encode(token.encode_to_vec()))
}

pub fn verify(key: &ClusterKey, request: &pb::EnrolRequest, now: Timestamp) -> Result<Grant, Status> {
    let genuine = key.has_derived(PROOF_LABEL, &request.claim, &request.proof);
    let Some(claim) = genuine.then(|| pb::JoinClaim::decode(request.claim.as_slice()).ok()).flatten() else {
        return Err(Status::unauthenticated("it is not one of this cluster's; get a new one with `muster token`"));
    };
    if !claim.node.is_empty() {
        return Ok(Grant::Launch { node: claim.node, token: claim.launch });
    }
    if now >= Timestamp::from_secs(claim.expires) {
        return Err(Status::unauthenticated("it has expired; get a new one with `muster token` on the controller"));
    }
    let node = &request.node;
    let plain = node.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    if !plain || node.len() > 255 || !node.starts_with(|c: char| c.is_ascii_alphanumeric()) {
        return Err(Status::invalid_argument(
            "a node's name has only letters, digits, - _ and .; give one with --name",
        ));
    }
    Ok(Grant::Join { node: node.clone() })
}

/// Certifies the host's key for the name that it was granted.
pub fn issue(key: &ClusterKey, request: &pb::EnrolRequest, grant: &Grant) -> Result<pb::EnrolReply, Status> {
    let public_key = request.public_key.as_slice().try_into();
    let public_key = PublicKey(public_key.map_err(|_| Status::invalid_argument("the public key is not Ed25519"))?);
    let (node, launch) = match grant {
        Grant::Launch { node, token } => (node, Some(token.as_str())),
        Grant::Join { node } => (node, None),
    };
    let certificate = key.certify(&Identity::Node(node.clone()), launch, &public_key);
    let certificate = certificate.map_err(|error| Status::internal(error.to_string()))?;
    Ok(pb::EnrolReply { node: node.clone(), certificate })
}

/// A host's place in a cluster.
#[derive(Debug, Clone)]
pub struct Enrolled {
    pub node: String,
    /// The controller's.
    pub host: String,
    pub port: u16,
    pub credentials: Credentials,
}

/// Presents the token to the controller that it names. `own_name` counts only if the token names no node.
pub async fn enrol(token: &str, own_name: &str) -> Result<Enrolled, Error> {
    // Terminals and mail programs wrap long lines.
    let token: String = token.split_whitespace().collect();
    let bytes = token.strip_prefix(PREFIX).and_then(|text| URL_SAFE_NO_PAD.decode(text).ok());
    let token = bytes.and_then(|bytes| pb::JoinToken::decode(bytes.as_slice()).ok());
    let token = token.filter(|token| !token.proof.is_empty()).ok_or(Error::Malformed)?;
    let port = u16::try_from(token.port).map_err(|_| Error::Malformed)?;
    let authority = PublicKey(token.authority.try_into().map_err(|_| Error::Malformed)?);
    let authority = tls::authority_from_public_key(&authority)?;

    let address = format!("{}:{port}", token.host.escape_debug());
    let failed = |error: &(dyn std::error::Error + 'static)| {
        if tls::is_wrong_key(error) {
            return Error::OtherCluster(address.clone());
        }
        Error::Unreachable { address: address.clone(), cause: tls::explain(error) }
    };
    let endpoint = tls::endpoint(&token.host, port, tls::anonymous(&authority))?.timeout(Duration::from_secs(30));
    let channel = endpoint.connect().await.map_err(|error| failed(&error))?;
    let key = KeyPair::generate_for(&rcgen::PKCS_ED25519).map_err(tls::Error::from)?;
    let request = pb::EnrolRequest {
        claim: token.claim,
        proof: token.proof,
        node: own_name.into(),
        public_key: key.public_key_raw().into(),
    };
    let reply = match pb::enrolment_client::EnrolmentClient::new(channel).enrol(request).await {
        Ok(reply) => reply.into_inner(),
        Err(status) if matches!(status.code(), Code::Unavailable | Code::Unknown | Code::Cancelled) => {
            return Err(failed(&status));
        }
        Err(status) => return Err(Error::Refused(status.message().into())),
    };
    let credentials = Credentials { authority, certificate: reply.certificate, private_key: key.serialize_pem() };
    Ok(Enrolled { node: reply.node, host: token.host, port, credentials })
}

impl Enrolled {
    /// The file's name in its folder.
    pub const FILE: &str = "enrolment";

    /// Replaces the folder's enrolment in one step. Only the owner can read it.
    pub fn save(&self, folder: &Path) -> Result<(), Error> {
        let Credentials { authority, certificate, private_key } = self.credentials.clone();
        let (node, host, port) = (self.node.clone(), self.host.clone(), self.port.into());
        let saved = pb::SavedEnrolment { node, host, port, authority, certificate, private_key };
        let path = folder.join(Self::FILE);
        let draft = path.with_extension(std::process::id().to_string());
        let write = || {
            fs::create_dir_all(folder)?;
            let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&draft)?;
            file.write_all(&saved.encode_to_vec())?;
            file.sync_all()?;
            fs::rename(&draft, &path)
        };
        write().map_err(|cause| Error::File { path: path.clone(), cause })
    }

    pub fn load(folder: &Path) -> Result<Option<Self>, Error> {
        let path = folder.join(Self::FILE);
        let bytes = match fs::read(&path) {
            Ok(bytes) => bytes,
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            Err(cause) => return Err(Error::File { path, cause }),
        };
        let saved = pb::SavedEnrolment::decode(bytes.as_slice()).ok().filter(|saved| !saved.private_key.is_empty());
        let Some((port, saved)) = saved.and_then(|saved| Some((u16::try_from(saved.port).ok()?, saved))) else {
            return Err(Error::File { path, cause: io::Error::other("the file is damaged; run `muster join` again") });
        };
        let pb::SavedEnrolment { node, host, authority, certificate, private_key, .. } = saved;
        Ok(Some(Self { node, host, port, credentials: Credentials { authority, certificate, private_key } }))
    }
}
