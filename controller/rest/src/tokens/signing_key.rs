//! The key of the cluster's own tokens. It is a file's bytes as they are, so that a portal with a copy can sign too.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header};
use muster_proto::tls::ClusterKey;
use ring::rand::{self, SystemRandom};
use serde_json::json;
use tokio::sync::watch;

use super::{Claims, validation};

/// With fewer, it could be guessed from any token.
const LEAST_BYTES: usize = 32;
const MOST_BYTES: usize = 64 << 10;

#[derive(Clone, PartialEq, Eq)]
pub struct SigningKey(Arc<[u8]>);

#[derive(Clone, PartialEq, Eq)]
pub enum KeyState {
    Awaited,
    Ready(SigningKey),
    Unusable(String),
}

impl KeyState {
    /// The error says why there is none.
    pub async fn wait(mut state: watch::Receiver<Self>, patience: Duration) -> Result<SigningKey, String> {
        let _ = tokio::time::timeout(patience, state.wait_for(|state| *state != Self::Awaited)).await;
        match &*state.borrow() {
            Self::Ready(key) => Ok(key.clone()),
            Self::Unusable(cause) => Err(cause.clone()),
            Self::Awaited => Err("no other controller has handed over the key for tokens yet".into()),
        }
    }
}

impl SigningKey {
    /// `None` if there is no such file.
    pub fn load(path: &Path, cluster_key: &ClusterKey) -> anyhow::Result<Option<Self>> {
        let file = match File::open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            opened => opened?,
        };
        // Its group may be a portal's.
        let mode = file.metadata()?.mode() & 0o777;
        ensure!(mode & 0o027 == 0, "it is open to other users (mode {mode:o}); give it mode 600 or 640");
        let mut bytes = Vec::new();
        file.take(MOST_BYTES as u64 + 1).read_to_end(&mut bytes)?;
        ensure!(
            (LEAST_BYTES..=MOST_BYTES).contains(&bytes.len()),
            "a key has {LEAST_BYTES} to {MOST_BYTES} bytes; remove it, and another is made"
        );
        ensure!(
            !cluster_key.is_in_file(&bytes),
            "it is the cluster's key; name a file that does not exist, and one is made"
        );
        Ok(Some(Self(bytes.into())))
    }

    /// As text with no line end, which any program reads as it is.
    pub fn generate() -> anyhow::Result<Self> {
        let random = rand::generate::<[u8; LEAST_BYTES]>(&SystemRandom::new());
        let secret = random.map_err(|_| anyhow!("the system gave no random numbers"))?.expose();
        Ok(Self(secret.iter().flat_map(|byte| format!("{byte:02x}").into_bytes()).collect()))
    }

    pub fn from_bytes(bytes: Vec<u8>) -> Self {
        Self(bytes.into())
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    /// The file appears whole, for its owner alone. One that is there by then stays.
    pub fn save(&self, path: &Path) -> anyhow::Result<()> {
        let folder = path.parent().context("it is not a file's name")?;
        fs::create_dir_all(folder)?;
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        draft.write_all(&self.0)?;
        draft.as_file().sync_all()?;
        match draft.persist_noclobber(path) {
            Err(failure) if failure.error.kind() != io::ErrorKind::AlreadyExists => Err(failure.error.into()),
            _ => Ok(File::open(folder)?.sync_all()?),
        }
    }

    /// The times are seconds since 1970.
    pub fn issue(&self, user: &str, issued_at: i64, expires_at: i64) -> Result<String, jsonwebtoken::errors::Error> {
        let claims = json!({ "exp": expires_at, "iat": issued_at, "sun": user });
        jsonwebtoken::encode(&Header::new(Algorithm::HS256), &claims, &EncodingKey::from_secret(&self.0)?)
    }

    pub(super) fn verify(&self, token: &str) -> Result<Claims, jsonwebtoken::errors::Error> {
        // Whatever is signed with this key is meant for this cluster.
        let mut validation = validation(Algorithm::HS256);
        validation.validate_aud = false;
        Ok(jsonwebtoken::decode(token, &DecodingKey::from_secret(&self.0)?, &validation)?.claims)
    }
}
