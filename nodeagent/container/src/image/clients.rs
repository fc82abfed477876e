//! The library's client for one registry, and the authorities that it trusts.
//!
//! Reading a node's folder of authorities takes longer than all the rest of a container's start, and the bundle beside it
//! mostly has the same. So the folder is read only when the bundle does not know a registry.

use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, Result};
use muster_proto::pb;
use oci_client::Client;
use oci_client::client::{Certificate, CertificateEncoding, ClientConfig, ClientProtocol};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const READ_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Clients {
    settings: pb::ContainerSettings,
    is_plain_http: bool,
    first: Client,
    with_folder: OnceLock<Client>,
}

impl Clients {
    pub fn new(settings: &pb::ContainerSettings, is_plain_http: bool) -> Result<Self> {
        if let Some(file) = std::env::var_os("SSL_CERT_FILE").filter(|_| !is_plain_http) {
            std::fs::File::open(&file).with_context(|| format!("SSL_CERT_FILE names {}", file.display()))?;
        }
        #[allow(deprecated, reason = "the cluster's own TLS uses ring too, and the other provider is slow to build")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        // A folder that is named alone takes the place of the node's bundle too.
        let is_set = |name: &str| std::env::var_os(name).is_some();
        let bundle = openssl_probe::probe().cert_file.filter(|_| is_set("SSL_CERT_FILE") || !is_set("SSL_CERT_DIR"));
        let bundle = bundle.and_then(|file| std::fs::read(file).ok());
        let first = client(settings, is_plain_http, bundle).or_else(|_| client(settings, is_plain_http, None))?;
        Ok(Self { settings: settings.clone(), is_plain_http, first, with_folder: OnceLock::new() })
    }

    pub fn current(&self) -> &Client {
        self.with_folder.get().unwrap_or(&self.first)
    }

    pub fn has_read_folder(&self) -> bool {
        self.with_folder.get().is_some()
    }

    pub fn read_folder(&self) -> Result<()> {
        let _ = self.with_folder.set(client(&self.settings, self.is_plain_http, None)?);
        Ok(())
    }
}

/// With no bundle, it has the authorities of the node's folder too.
fn client(settings: &pb::ContainerSettings, is_plain_http: bool, bundle: Option<Vec<u8>>) -> Result<Client> {
    let given = |text: &String| (!text.is_empty()).then(|| text.clone());
    let client = Client::try_from(ClientConfig {
        protocol: if is_plain_http { ClientProtocol::Http } else { ClientProtocol::Https },
        tls_certs_only: Vec::from_iter(bundle.map(|data| Certificate { encoding: CertificateEncoding::Pem, data })),
        connect_timeout: Some(CONNECT_TIMEOUT),
        read_timeout: Some(READ_TIMEOUT),
        https_proxy: given(&settings.proxy),
        http_proxy: given(&settings.proxy),
        no_proxy: given(&settings.no_proxy),
        user_agent: concat!("muster/", env!("CARGO_PKG_VERSION")),
        ..ClientConfig::default()
    });
    client.context("the node's certificates, those of SSL_CERT_FILE, or the proxy's address cannot be used")
}
