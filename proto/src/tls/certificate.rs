//! Certificates that carry a role and a node's name.
//!
//! The role is a DNS name, which TLS itself checks when a client calls. The node's name and its origin are URIs,
//! because host names in a cluster need not be valid in the DNS.

use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, PublicKeyData, SanType,
};

use super::{ClusterKey, Credentials, Error, Identity};

pub(super) const CONTROLLER_DOMAIN: &str = "controller.muster.invalid";
pub(super) const NODE_DOMAIN: &str = "node.muster.invalid";
const CONTROLLER_URI: &str = "muster:controller";
const NODE_URI: &str = "muster:node:";
const LAUNCH_URI: &str = "muster:launch:";
const SERIAL_URI: &str = "muster:serial:";
const CLUSTER_KEY_URI: &str = "muster:cluster-key";

/// PKCS#8 for an Ed25519 key, up to the seed (RFC 8410).
const PKCS8_PREFIX: [u8; 16] = [0x30, 0x2e, 2, 1, 0, 0x30, 5, 6, 3, 0x2b, 0x65, 0x70, 4, 0x22, 4, 0x20];

/// A raw Ed25519 public key.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PublicKey(pub [u8; 32]);

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&STANDARD.encode(self.0))
    }
}

impl FromStr for PublicKey {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let bytes = STANDARD.decode(text).ok().and_then(|bytes| bytes.try_into().ok());
        bytes.map(Self).ok_or_else(|| Error(format!("{text:?} is not an Ed25519 key")))
    }
}

impl PublicKeyData for PublicKey {
    fn der_bytes(&self) -> &[u8] {
        &self.0
    }

    fn algorithm(&self) -> &'static rcgen::SignatureAlgorithm {
        &rcgen::PKCS_ED25519
    }
}

/// What a node's certificate says.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NodeCertificate {
    pub name: String,
    pub origin: Origin,
    pub key: PublicKey,
}

/// How a host came by its certificate, which decides how that is revoked.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Origin {
    ClusterKey,
    /// An enrolment of format 1 names no origin, and has the serial number 0.
    Join {
        serial: u64,
    },
    Launch(String),
}

impl ClusterKey {
    pub fn credentials(&self, identity: &Identity) -> Result<Credentials, Error> {
        let key = KeyPair::generate_for(&rcgen::PKCS_ED25519)?;
        Ok(Credentials {
            authority: authority_params().self_signed(&self.authority_key()?)?.pem(),
            certificate: self.sign(identity, &Origin::ClusterKey, &key)?,
            private_key: key.serialize_pem(),
        })
    }

    /// Signs a node's certificate, and returns it as PEM.
    pub fn certify(&self, node: &NodeCertificate) -> Result<String, Error> {
        self.sign(&Identity::Node(node.name.clone()), &node.origin, &node.key)
    }

    pub(crate) fn authority_key(&self) -> Result<KeyPair, Error> {
        Ok(KeyPair::try_from([&PKCS8_PREFIX[..], &self.derive("certificate authority", &[])].concat())?)
    }

    fn sign(&self, identity: &Identity, origin: &Origin, key: &impl PublicKeyData) -> Result<String, Error> {
        let (domain, uri) = match identity {
            Identity::Controller => (CONTROLLER_DOMAIN, CONTROLLER_URI.into()),
            Identity::Node(name) => (NODE_DOMAIN, format!("{NODE_URI}{name}")),
        };
        let origin = match origin {
            Origin::ClusterKey => CLUSTER_KEY_URI.into(),
            Origin::Join { serial } => format!("{SERIAL_URI}{serial}"),
            Origin::Launch(launch) => format!("{LAUNCH_URI}{launch}"),
        };
        let mut params = without_expiry(&uri);
        params.subject_alt_names =
            vec![SanType::DnsName(domain.try_into()?), SanType::URI(uri.try_into()?), SanType::URI(origin.try_into()?)];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        Ok(params.signed_by(key, &Issuer::new(authority_params(), self.authority_key()?))?.pem())
    }
}

/// A root certificate for the authority with this key. Nobody checks a root's own signature, so any will do.
pub(crate) fn authority_from_public_key(key: &PublicKey) -> Result<String, Error> {
    let signer = Issuer::new(authority_params(), KeyPair::generate_for(&rcgen::PKCS_ED25519)?);
    Ok(authority_params().signed_by(key, &signer)?.pem())
}

fn authority_params() -> CertificateParams {
    let mut params = without_expiry("Muster cluster");
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params
}

/// The certificate is valid whatever a host's clock says: a board with no battery boots in 1970.
fn without_expiry(name: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.not_before = rcgen::date_time_ymd(1970, 1, 1);
    params.not_after = rcgen::date_time_ymd(9999, 1, 1);
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

/// Who is calling, if they showed a certificate. TLS has checked that it is this cluster's, but not whether it is revoked.
pub fn peer_identity<T>(request: &tonic::Request<T>) -> Option<Identity> {
    let chain = request.peer_certs()?;
    let certificate = webpki::EndEntityCert::try_from(chain.first()?).ok()?;
    match uri_after(&certificate, NODE_URI) {
        Some(name) => Some(Identity::Node(name)),
        None => uri_after(&certificate, CONTROLLER_URI).map(|_| Identity::Controller),
    }
}

/// As [`peer_identity`], with all that a node's certificate says.
pub fn peer_node<T>(request: &tonic::Request<T>) -> Option<NodeCertificate> {
    let chain = request.peer_certs()?;
    let certificate = webpki::EndEntityCert::try_from(chain.first()?).ok()?;
    let origin = if let Some(launch) = uri_after(&certificate, LAUNCH_URI) {
        Origin::Launch(launch)
    } else if uri_after(&certificate, CLUSTER_KEY_URI).is_some() {
        Origin::ClusterKey
    } else {
        Origin::Join { serial: uri_after(&certificate, SERIAL_URI).and_then(|text| text.parse().ok()).unwrap_or(0) }
    };
    let key = PublicKey(*certificate.subject_public_key_info().last_chunk()?);
    Some(NodeCertificate { name: uri_after(&certificate, NODE_URI)?, origin, key })
}

fn uri_after(certificate: &webpki::EndEntityCert, prefix: &str) -> Option<String> {
    certificate.valid_uri_names().find_map(|uri| uri.strip_prefix(prefix)).map(Into::into)
}
