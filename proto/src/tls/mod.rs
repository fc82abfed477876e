//! Mutual TLS from one key file.
//!
//! The key yields the cluster's certificate authority, so whoever can read it can be any daemon. Hosts that
//! enrol with a [token](crate::token) get a certificate for one name and never see the key.

mod certificate;
mod key;

use std::time::Duration;

pub(crate) use certificate::authority_from_public_key;
pub use certificate::{NodeCertificate, Origin, PublicKey, peer_identity, peer_node};
pub use key::ClusterKey;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, ServerTlsConfig};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// Whom a certificate speaks for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Identity {
    Controller,
    Node(String),
}

/// One line, with the cause and the fix.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub(crate) String);

impl From<rcgen::Error> for Error {
    fn from(error: rcgen::Error) -> Self {
        Self(format!("cannot make a certificate: {error}"))
    }
}

/// What one daemon needs to prove itself and to check others, as PEM.
#[derive(Clone)]
pub struct Credentials {
    pub(crate) authority: String,
    pub(crate) certificate: String,
    pub(crate) private_key: String,
}

impl Credentials {
    /// Clients without a certificate get through, so that they can enrol: every other service must ask
    /// [`peer_identity`].
    pub fn server(&self) -> ServerTlsConfig {
        ServerTlsConfig::new()
            .identity(self.identity())
            .client_ca_root(Certificate::from_pem(&self.authority))
            .client_auth_optional(true)
            .timeout(HANDSHAKE_TIMEOUT)
    }

    pub fn to_controller(&self) -> ClientTlsConfig {
        self.to_controller_anonymously().identity(self.identity())
    }

    /// For calling without a certificate, as a host that has not enrolled does.
    pub fn to_controller_anonymously(&self) -> ClientTlsConfig {
        anonymous(&self.authority)
    }

    /// For calling any agent of the cluster.
    pub fn to_peer(&self) -> ClientTlsConfig {
        self.to_controller().domain_name(certificate::NODE_DOMAIN)
    }

    pub fn identity(&self) -> tonic::transport::Identity {
        tonic::transport::Identity::from_pem(&self.certificate, &self.private_key)
    }
}

impl std::fmt::Debug for Credentials {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Credentials").finish_non_exhaustive()
    }
}

/// A client's side that checks the controller and shows no certificate.
pub(crate) fn anonymous(authority: &str) -> ClientTlsConfig {
    ClientTlsConfig::new()
        .ca_certificate(Certificate::from_pem(authority))
        .domain_name(certificate::CONTROLLER_DOMAIN)
        .timeout(HANDSHAKE_TIMEOUT)
}

pub fn endpoint(host: &str, port: u16, tls: ClientTlsConfig) -> Result<Endpoint, Error> {
    let bracketed = host.contains(':') && !host.starts_with('[');
    let uri = if bracketed { format!("https://[{host}]:{port}") } else { format!("https://{host}:{port}") };
    let endpoint = Endpoint::from_shared(uri)
        .and_then(|endpoint| endpoint.tls_config(tls))
        .map_err(|error| Error(format!("cannot call {host:?}: {}", explain(&error))))?;
    Ok(endpoint.connect_timeout(Duration::from_secs(5)).tcp_nodelay(true).tcp_keepalive(Some(Duration::from_secs(30))))
}

/// Whether a failed connection or call failed because the two sides have different keys.
pub fn is_wrong_key(error: &(dyn std::error::Error + 'static)) -> bool {
    let signs = ["invalid peer certificate", "DecryptError", "UnknownCA", "BadCertificate"];
    causes(error).map(ToString::to_string).any(|text| signs.iter().any(|sign| text.contains(sign)))
}

/// The cause that "transport error" hides.
pub fn explain(error: &(dyn std::error::Error + 'static)) -> String {
    if is_wrong_key(error) {
        return "wrong key: this host and the other side do not have the same cluster key; \
                copy muster.key from the controller, or enrol again with `muster join`"
            .into();
    }
    let root = causes(error).last().unwrap_or(error);
    root.downcast_ref::<tonic::Status>().map_or_else(|| root.to_string(), |status| status.message().into())
}

fn causes<'a>(
    error: &'a (dyn std::error::Error + 'static),
) -> impl Iterator<Item = &'a (dyn std::error::Error + 'static)> {
    std::iter::successors(Some(error), |error| error.source())
}
