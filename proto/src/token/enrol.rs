//! The host's side: presenting a token to the controller that it names.

use std::path::Path;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use prost::Message;
use rcgen::KeyPair;
use tokio::task::JoinSet;
use tonic::Code;
use tonic::transport::Channel;

use super::saved::PendingKey;
use super::{CONTROLLER_PROOF_LABEL, Enrolled, Error, PREFIX};
use crate::tls::{self, ClusterKey, Credentials, PublicKey};
use crate::{MAX_MESSAGE_BYTES, pb};

const MARK_BYTES: usize = 12;
const CALL_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Token {
    hosts: Vec<String>,
    port: u16,
    /// The cluster's root certificate, as PEM.
    authority: String,
    claim: Vec<u8>,
    proof: Vec<u8>,
    /// The token was on a command line, where other users could read it.
    is_exposed: bool,
    mark: String,
}

impl Token {
    /// What comes before the token is passed over, so the whole line that `muster token` prints will do. A token that
    /// `is_exposed` was on a command line, and is spent by its use.
    pub fn parse(text: &str, is_exposed: bool) -> Result<Self, Error> {
        // Terminals and mail programs wrap long lines.
        let text: String = text.split_whitespace().collect();
        let (_, encoded) = text.split_once(PREFIX).ok_or(Error::Malformed)?;
        let bytes = URL_SAFE_NO_PAD.decode(encoded).map_err(|_| Error::Malformed)?;
        let token = pb::JoinToken::decode(bytes.as_slice()).map_err(|_| Error::Malformed)?;
        if token.proof.is_empty() {
            return Err(Error::Malformed);
        }
        let authority = PublicKey(token.authority.try_into().map_err(|_| Error::Malformed)?);
        Ok(Self {
            hosts: [vec![token.host], token.other_hosts].concat(),
            port: u16::try_from(token.port).map_err(|_| Error::Malformed)?,
            authority: tls::authority_from_public_key(&authority)?,
            claim: token.claim,
            proof: token.proof,
            is_exposed,
            mark: encoded[encoded.len().saturating_sub(MARK_BYTES)..].into(),
        })
    }

    /// The token's last characters, by which a spool knows it again.
    pub fn mark(&self) -> &str {
        &self.mark
    }

    /// The controller that its bearer may become, if it is such a token.
    pub fn controller(&self) -> Option<String> {
        pb::JoinClaim::decode(self.claim.as_slice()).ok().map(|claim| claim.controller).filter(|name| !name.is_empty())
    }

    /// Whether this is a controller's token that the holder of `key` has made.
    pub fn is_made_with(&self, key: &ClusterKey) -> bool {
        key.has_derived(CONTROLLER_PROOF_LABEL, &self.claim, &self.proof)
    }

    /// Spends a controller's token.
    pub async fn fetch_controller_files(&self) -> Result<pb::ControllerFiles, Error> {
        let reply = self.call(pb::EnrolRequest { is_for_controller: true, ..self.request() }).await?;
        reply.controller_files.ok_or_else(|| Error::Refused("it is not a controller's token".into()))
    }

    /// Saves the enrolment in `folder`. `own_name` counts only if the token names no node. A host that has enrolled
    /// already, or whose answer was lost, may do so again.
    pub async fn enrol(&self, own_name: &str, folder: &Path) -> Result<Enrolled, Error> {
        // A damaged enrolment is what joining again is meant to replace.
        let held = Enrolled::load(folder).ok().flatten();
        let held = held.and_then(|held| KeyPair::from_pem(&held.credentials.private_key).ok());
        let pending = match PendingKey::load_or_make(folder) {
            Ok(pending) => pending,
            Err(error) => {
                self.spend().await;
                return Err(error);
            }
        };
        let request = pb::EnrolRequest {
            node: own_name.into(),
            public_key: pending.key.public_key_raw().into(),
            held_key: held.as_ref().map(|key| key.public_key_raw().into()).unwrap_or_default(),
            ..self.request()
        };
        let reply = match self.call(request).await {
            Ok(reply) => reply,
            Err(error) if pending.is_new && !error.is_transient() => return pending.discard().and(Err(error)),
            Err(error) => return Err(error),
        };
        let key = held.as_ref().filter(|_| reply.is_for_held_key).unwrap_or(&pending.key);
        let credentials = Credentials {
            authority: self.authority.clone(),
            certificate: reply.certificate,
            private_key: key.serialize_pem(),
        };
        let enrolled = Enrolled { node: reply.node, hosts: self.hosts.clone(), port: self.port, credentials };
        enrolled.save(folder)?;
        pending.discard()?;
        Ok(enrolled)
    }

    /// Makes an exposed token useless, where this host cannot use it after all. Returns whether the controller heard.
    pub async fn spend(&self) -> bool {
        // A request without a key is refused, but the token is spent first.
        self.is_exposed && matches!(self.call(self.request()).await, Err(Error::Refused(_)))
    }

    fn request(&self) -> pb::EnrolRequest {
        pb::EnrolRequest {
            claim: self.claim.clone(),
            proof: self.proof.clone(),
            is_token_private: !self.is_exposed,
            ..Default::default()
        }
    }

    /// Any controller will do, since a standby passes the request on. They are asked in the order in which they answer.
    async fn call(&self, request: pb::EnrolRequest) -> Result<pb::EnrolReply, Error> {
        let mut dialling = JoinSet::new();
        for host in &self.hosts {
            let address = format!("{}:{}", host.escape_debug(), self.port);
            let endpoint = tls::endpoint(host, self.port, tls::anonymous(&self.authority))?.timeout(CALL_TIMEOUT);
            dialling.spawn(async move { (endpoint.connect().await, address) });
        }
        let mut outcome = Err(Error::Malformed);
        while let Some(Ok((dialled, address))) = dialling.join_next().await {
            outcome = match dialled {
                Ok(channel) => ask(channel, address, request.clone()).await,
                Err(error) => Err(failed(address, &error)),
            };
            if matches!(outcome, Ok(_) | Err(Error::Refused(_))) {
                break;
            }
        }
        outcome
    }
}

async fn ask(channel: Channel, address: String, request: pb::EnrolRequest) -> Result<pb::EnrolReply, Error> {
    let mut client = pb::enrolment_client::EnrolmentClient::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES);
    match client.enrol(request).await {
        Ok(reply) => Ok(reply.into_inner()),
        Err(status) => match status.code() {
            Code::Unauthenticated | Code::PermissionDenied | Code::InvalidArgument => {
                Err(Error::Refused(status.message().into()))
            }
            _ => Err(failed(address, &status)),
        },
    }
}

fn failed(address: String, error: &(dyn std::error::Error + 'static)) -> Error {
    if tls::is_wrong_key(error) {
        return Error::OtherCluster(address);
    }
    Error::Unreachable { address, cause: tls::explain(error) }
}
