//! Certificates that carry a role and a node's name.
//!
//! The role is a DNS name, which TLS itself checks when a client calls. The node's name and its launch are URIs,
//! because host names in a cluster need not be valid in the DNS.

use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, PublicKeyData, SanType,
};

use super::{ClusterKey, Credentials, Error, Identity};

pub(super) const CONTROLLER_DOMAIN: &str = "controller.muster.invalid";
pub(super) const NODE_DOMAIN: &str = "node.muster.invalid";
const CONTROLLER_URI: &str = "muster:controller";
const NODE_URI: &str = "muster:node:";
const LAUNCH_URI: &str = "muster:launch:";

/// PKCS#8 for an Ed25519 key, up to the seed (RFC 8410).
const PKCS8_PREFIX: [u8; 16] = [0x30, 0x2e, 2, 1, 0, 0x30, 5, 6, 3, 0x2b, 0x65, 0x70, 4, 0x22, 4, 0x20];

/// A raw Ed25519 public key.
pub(crate) struct PublicKey(pub [u8; 32]);

impl PublicKeyData for PublicKey {
    fn der_bytes(&self) -> &[u8] {
        &self.0
    }

    fn algorithm(&self) -> &'static rcgen::SignatureAlgorithm {
        &rcgen::PKCS_ED25519
    }
}

impl ClusterKey {
    pub fn credentials(&self, identity: &Identity) -> Result<Credentials, Error> {
        let key = KeyPair::generate_for(&rcgen::PKCS_ED25519)?;
        Ok(Credentials {
            authority: authority_params().self_signed(&self.authority_key()?)?.pem(),
            certificate: self.certify(identity, None, &key)?,
            private_key: key.serialize_pem(),
        })
    }

    pub(crate) fn authority_key(&self) -> Result<KeyPair, Error> {
        Ok(KeyPair::try_from([&PKCS8_PREFIX[..], &self.derive("certificate authority", &[])].concat())?)
    }

    pub(crate) fn certify(
        &self,
        identity: &Identity,
        launch: Option<&str>,
        key: &impl PublicKeyData,
    ) -> Result<String, Error> {
        let (domain, uri) = match identity {
            Identity::Controller => (CONTROLLER_DOMAIN, CONTROLLER_URI.into()),
            Identity::Node(name) => (NODE_DOMAIN, format!("{NODE_URI}{name}")),
        };
        let mut params = timeless(&uri);
        params.subject_alt_names = vec![SanType::DnsName(domain.try_into()?), SanType::URI(uri.try_into()?)];
        if let Some(launch) = launch {
            params.subject_alt_names.push(SanType::URI(format!("{LAUNCH_URI}{launch}").try_into()?));
        }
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
    let mut params = timeless("Muster cluster");
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params
}

/// Valid whatever a host's clock says: a board with no battery boots in 1970.
fn timeless(name: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.not_before = rcgen::date_time_ymd(1970, 1, 1);
    params.not_after = rcgen::date_time_ymd(9999, 1, 1);
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

/// Who is calling, if they showed a certificate. TLS has already checked that it is this cluster's.
pub fn peer_identity<T>(request: &tonic::Request<T>) -> Option<Identity> {
    let node = peer_uri(request, NODE_URI).map(Identity::Node);
    node.or_else(|| peer_uri(request, CONTROLLER_URI).map(|_| Identity::Controller))
}

/// The launch that the calling node came from, if a provider started it.
pub fn peer_launch<T>(request: &tonic::Request<T>) -> Option<String> {
    peer_uri(request, LAUNCH_URI)
}

fn peer_uri<T>(request: &tonic::Request<T>, prefix: &str) -> Option<String> {
    let chain = request.peer_certs()?;
    let certificate = webpki::EndEntityCert::try_from(chain.first()?).ok()?;
    certificate.valid_uri_names().find_map(|uri| uri.strip_prefix(prefix)).map(Into::into)
}
