//! The site's certificate. A renewed one is taken up without a restart.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, ensure};
use muster_conf::Rest;
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;

use crate::{input, watched};

pub fn acceptor(config: &Rest) -> anyhow::Result<Option<watch::Receiver<Option<TlsAcceptor>>>> {
    let Some((certificate, key)) = config.tls_certificate.clone().zip(config.tls_key.clone()) else { return Ok(None) };
    watched::read(vec![certificate.clone(), key.clone()], move || load(&certificate, &key)).map(Some)
}

fn load(certificate: &Path, key: &Path) -> anyhow::Result<TlsAcceptor> {
    let chain = read_chain(certificate)
        .with_context(|| format!("cannot use rest.tls_certificate, {}", certificate.display()))?;
    let private = read_key(key).with_context(|| format!("cannot use rest.tls_key, {}", key.display()))?;
    #[allow(deprecated, reason = "the cluster's own TLS uses ring too, and the other provider is slow to build")]
    let provider = rustls::crypto::ring::default_provider();
    let config = ServerConfig::builder_with_provider(Arc::new(provider))
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, private)
        .with_context(|| {
            format!("{} is not a key for the first certificate of {}", key.display(), certificate.display())
        })?;
    Ok(Arc::new(config).into())
}

fn read_chain(file: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let chain: Vec<_> =
        CertificateDer::pem_slice_iter(input::without_bom(&std::fs::read(file)?)).collect::<Result<_, _>>()?;
    ensure!(!chain.is_empty(), "it has no certificate in PEM form");
    Ok(chain)
}

/// The library's error could quote a line of the key.
fn read_key(file: &Path) -> anyhow::Result<PrivateKeyDer<'static>> {
    let key = PrivateKeyDer::from_pem_slice(input::without_bom(&std::fs::read(file)?));
    key.ok().context("it has no private key in PEM form, without a passphrase")
}
