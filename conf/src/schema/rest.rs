//! `[rest]`.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use muster_model::TimeLimit;
use serde::{Deserialize, Serialize};

/// Slurm's REST API, and its tokens.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rest {
    pub listen: SocketAddr,
    pub tls_certificate: Option<PathBuf>,
    pub tls_key: Option<PathBuf>,
    /// A proxy speaks TLS with the clients, and the way from there to `listen` can be trusted.
    pub behind_tls_proxy: bool,
    /// For each user.
    pub requests_per_second: u32,
    /// The key that signs tokens.
    pub key_file: Option<PathBuf>,
    /// Users who are not administrators may ask for tokens.
    pub user_tokens: bool,
    /// The longest that they may ask for.
    pub max_token_lifespan: TimeLimit,
    /// The public keys of an identity provider.
    pub jwks_file: Option<PathBuf>,
    pub user_claim: Option<String>,
    pub issuer: Option<String>,
    pub audience: Option<String>,
}

impl Default for Rest {
    fn default() -> Self {
        Self {
            listen: ([127, 0, 0, 1], 6820).into(),
            tls_certificate: None,
            tls_key: None,
            behind_tls_proxy: false,
            requests_per_second: 5000,
            key_file: None,
            user_tokens: true,
            max_token_lifespan: TimeLimit::Unlimited,
            jwks_file: None,
            user_claim: None,
            issuer: None,
            audience: None,
        }
    }
}

impl Rest {
    pub fn key_path(&self, state_dir: &Path) -> PathBuf {
        self.key_file.clone().unwrap_or_else(|| state_dir.join("rest.key"))
    }

    pub fn url(&self) -> String {
        format!("{}://{}/", if self.tls_certificate.is_some() { "https" } else { "http" }, self.listen)
    }
}
