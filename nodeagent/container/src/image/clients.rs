//! The library's client for one registry. The folders of [authorities] are read only if the bundle does not know it.

use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, Result};
use muster_proto::pb;
use oci_client::Client;
use oci_client::client::{Certificate, ClientConfig, ClientProtocol};

use super::authorities::{self, BUNDLE_VARIABLE};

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
        if let Some(file) = std::env::var_os(BUNDLE_VARIABLE).filter(|_| !is_plain_http) {
            std::fs::File::open(&file).with_context(|| format!("{BUNDLE_VARIABLE} names {}", file.display()))?;
        }
        #[allow(deprecated, reason = "the cluster's own TLS uses ring too, and the other provider is slow to build")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let first = client(settings, is_plain_http, Vec::new())?;
        Ok(Self { settings: settings.clone(), is_plain_http, first, with_folder: OnceLock::new() })
    }

    pub fn current(&self) -> &Client {
        self.with_folder.get().unwrap_or(&self.first)
    }

    pub fn has_read_folder(&self) -> bool {
        self.with_folder.get().is_some()
    }

    pub fn read_folder(&self) -> Result<()> {
        // With extra authorities, the library panics if the bundle has gone meanwhile. With none, it returns an error.
        client(&self.settings, self.is_plain_http, Vec::new())?;
        let _ = self.with_folder.set(client(&self.settings, self.is_plain_http, authorities::in_folders())?);
        Ok(())
    }
}

fn client(
    settings: &pb::ContainerSettings,
    is_plain_http: bool,
    extra_root_certificates: Vec<Certificate>,
) -> Result<Client> {
    let given = |text: &String| (!text.is_empty()).then(|| text.clone());
    let client = Client::try_from(ClientConfig {
        protocol: if is_plain_http { ClientProtocol::Http } else { ClientProtocol::Https },
        extra_root_certificates,
        connect_timeout: Some(CONNECT_TIMEOUT),
        read_timeout: Some(READ_TIMEOUT),
        https_proxy: given(&settings.proxy),
        http_proxy: given(&settings.proxy),
        no_proxy: given(&settings.no_proxy),
        user_agent: concat!("muster/", env!("CARGO_PKG_VERSION")),
        ..ClientConfig::default()
    });
    client.context(
        "the node's certificates, those of SSL_CERT_FILE and SSL_CERT_DIR, or the proxy's address cannot be used",
    )
}
