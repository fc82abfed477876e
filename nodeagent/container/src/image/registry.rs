//! One repository of one registry or mirror: authentication, retries, and the words for its failures.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;
use muster_proto::pb;
use muster_slurm::container::RegistryImage;
use oci_client::client::{BlobResponse, SizedStream};
use oci_client::errors::{OciDistributionError as Failure, OciErrorCode};
use oci_client::manifest::{
    IMAGE_MANIFEST_LIST_MEDIA_TYPE, IMAGE_MANIFEST_MEDIA_TYPE, OCI_IMAGE_INDEX_MEDIA_TYPE, OCI_IMAGE_MEDIA_TYPE,
};
use oci_client::{Reference, RegistryOperation};
use tokio::runtime::Handle;
use tokio_stream::StreamExt;

use super::clients::Clients;
use super::credentials::{self, Credentials};

const MANIFEST_TYPES: [&str; 4] =
    [IMAGE_MANIFEST_MEDIA_TYPE, IMAGE_MANIFEST_LIST_MEDIA_TYPE, OCI_IMAGE_MEDIA_TYPE, OCI_IMAGE_INDEX_MEDIA_TYPE];
const PROXY_VARIABLES: [&str; 4] = ["HTTPS_PROXY", "https_proxy", "ALL_PROXY", "all_proxy"];
/// Each later pause is twice the last.
const FIRST_PAUSE: Duration = Duration::from_millis(500);
/// Half a minute in all for a registry that is busy, and less for one that cannot be reached.
const RETRIES: u32 = 6;
const RETRIES_TO_CONNECT: u32 = 2;
/// Passing each TLS record from thread to thread would cost more than unpacking it.
const PIECE_BYTES: usize = 256 << 10;

/// A failure that another registry might not have.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct RegistryError(pub String);

pub struct Registry {
    runtime: Handle,
    clients: Clients,
    pub host: String,
    repository: String,
    credentials: Credentials,
    has_proxy: bool,
    has_token: AtomicBool,
}

impl Registry {
    /// `address` is `[http://]HOST[/PREFIX]`: the image's own registry, or a mirror of it.
    pub fn new(
        runtime: &Handle,
        settings: &pb::ContainerSettings,
        home: &Path,
        address: &str,
        image: &RegistryImage,
    ) -> Result<Self> {
        let allows_http = std::env::var("ENROOT_ALLOW_HTTP")
            .is_ok_and(|value| ["y", "yes", "1", "true"].contains(&value.to_ascii_lowercase().as_str()));
        let is_own = address == image.registry;
        let (scheme, place) =
            address.split_once("://").unwrap_or((if allows_http && is_own { "http" } else { "https" }, address));
        let place = place.trim_end_matches('/');
        let (host, repository) = match place.split_once('/') {
            Some((host, prefix)) => (host, format!("{prefix}/{}", image.repository)),
            None => (place, image.repository.clone()),
        };
        Ok(Self {
            runtime: runtime.clone(),
            clients: Clients::new(settings, scheme == "http")?,
            host: host.into(),
            repository,
            credentials: credentials::find(home, host, image.login.as_deref().filter(|_| is_own)),
            has_proxy: !settings.proxy.is_empty()
                || PROXY_VARIABLES.iter().any(|name| std::env::var_os(name).is_some()),
            has_token: AtomicBool::new(false),
        })
    }

    pub fn resolve(&self, tag: &str) -> Result<String> {
        let reference = Reference::with_tag(self.host.clone(), self.repository.clone(), tag.into());
        self.ask(&reference, async || {
            self.clients.current().fetch_manifest_digest(&reference, &self.credentials.auth).await
        })
    }

    pub fn manifest(&self, digest: &str) -> Result<Vec<u8>> {
        let reference = self.reference(digest);
        let fetch = async || {
            self.clients.current().pull_manifest_raw(&reference, &self.credentials.auth, &MANIFEST_TYPES).await
        };
        Ok(self.ask(&reference, fetch)?.0.into())
    }

    /// Hands `take` the blob's `size` bytes in pieces. After a break it goes on where it was. The caller checks the digest.
    pub fn blob(&self, digest: &str, size: u64, mut take: impl FnMut(Vec<u8>) -> Result<()>) -> Result<()> {
        let reference = self.reference(digest);
        let mut done = 0;
        let mut fruitless = 0;
        while done < size {
            let open = async || self.clients.current().pull_blob_stream_partial(&reference, digest, done, None).await;
            let (mut stream, mut position) = match self.ask(&reference, open)? {
                BlobResponse::Partial(stream) => (stream, done),
                BlobResponse::Full(stream) => (stream, 0),
            };
            let mut breakage = None;
            while done < size && breakage.is_none() {
                let mut piece = Vec::new();
                breakage = self.runtime.block_on(read_piece(&mut stream, size - position, &mut piece)).err();
                let repeated = (done - position).min(piece.len() as u64) as usize;
                position += piece.len() as u64;
                piece.drain(..repeated);
                if !piece.is_empty() {
                    (done, fruitless) = (position, 0);
                    take(piece)?;
                }
            }
            if let Some(cause) = breakage {
                fruitless += 1;
                if fruitless > RETRIES_TO_CONNECT + 1 {
                    let host = &self.host;
                    return Err(RegistryError(format!(
                        "{host} broke off {digest} after {done} of {size} bytes: {cause}"
                    ))
                    .into());
                }
                std::thread::sleep(FIRST_PAUSE * (fruitless - 1));
            }
        }
        Ok(())
    }

    fn reference(&self, digest: &str) -> Reference {
        Reference::with_digest(self.host.clone(), self.repository.clone(), digest.into())
    }

    fn ask<T>(&self, reference: &Reference, request: impl AsyncFn() -> Result<T, Failure>) -> Result<T> {
        let mut failures = 0;
        loop {
            let had_folder = self.clients.has_read_folder();
            let had_token = self.has_token.load(Ordering::Relaxed);
            let attempt = async {
                if !had_token {
                    self.authenticate(reference).await?;
                }
                request().await
            };
            let failure = match self.runtime.block_on(attempt) {
                Ok(answer) => return Ok(answer),
                Err(failure) => failure,
            };
            if had_token && matches!(failure, Failure::UnauthorizedError { .. }) && failures == 0 {
                // A token may expire sooner than it says.
                self.has_token.store(false, Ordering::Relaxed);
            } else if is_of_certificate(&failure) && !had_folder {
                self.clients.read_folder()?;
                self.has_token.store(false, Ordering::Relaxed);
                continue;
            } else if failures >= retries_for(&failure) {
                return Err(RegistryError(self.explain(&failure)).into());
            } else {
                std::thread::sleep(FIRST_PAUSE * (1 << failures));
            }
            failures += 1;
        }
    }

    async fn authenticate(&self, reference: &Reference) -> Result<(), Failure> {
        let token = self.clients.current().auth(reference, &self.credentials.auth, RegistryOperation::Pull).await?;
        // The library would panic over it.
        if token.is_some_and(|token| !token.bytes().all(|byte| byte.is_ascii_graphic())) {
            return Err(Failure::RegistryTokenDecodeError("it cannot be part of a header".into()));
        }
        self.has_token.store(true, Ordering::Relaxed);
        Ok(())
    }

    /// Without addresses: one that a registry redirects to is signed, and as good as a password.
    fn explain(&self, failure: &Failure) -> String {
        let Self { host, credentials: Credentials { advice, .. }, .. } = self;
        match (status_of(failure), failure) {
            (Some(401 | 403), _) => format!("{host} refuses access (unauthorized); {advice}"),
            (Some(404), _) => format!("not found at {host}; check the image's name and tag"),
            (Some(429), _) => {
                format!("{host} limits how much is pulled (429 Too Many Requests); log in to it, or try later")
            }
            (Some(status), _) => format!("{host} answers with HTTP status {status}"),
            (None, Failure::RegistryError { envelope, .. }) => format!("{host} refuses: {envelope}"),
            (None, Failure::RequestError(error)) => {
                let cause = root_cause(error);
                let fix =
                    if is_of_certificate(failure) { "; SSL_CERT_FILE can name the registry's authority" } else { "" };
                let proxy = if self.has_proxy { ", or to the proxy for it" } else { "" };
                format!("cannot connect to {host}{proxy}: {cause}{fix}")
            }
            (None, other) => format!("{host}: {other}"),
        }
    }
}

/// Adds to `piece` until it is large, or has `most` bytes. What came before a break is kept.
async fn read_piece(stream: &mut SizedStream, most: u64, piece: &mut Vec<u8>) -> Result<(), String> {
    piece.reserve(PIECE_BYTES);
    while piece.len() < PIECE_BYTES && (piece.len() as u64) < most {
        let bytes =
            stream.next().await.ok_or("it is shorter than its manifest says")?.map_err(|error| root_cause(&error))?;
        let wanted = (most - piece.len() as u64).min(bytes.len() as u64) as usize;
        piece.extend(&bytes[..wanted]);
    }
    Ok(())
}

fn is_of_certificate(failure: &Failure) -> bool {
    matches!(failure, Failure::RequestError(error) if root_cause(error).contains("certificate"))
}

fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}

/// The library keeps only the body of some answers, so their status is told from that.
fn status_of(failure: &Failure) -> Option<u16> {
    match failure {
        Failure::ServerError { code, .. } => Some(*code),
        Failure::AuthenticationFailure(body) => {
            let body = body.to_lowercase().replace([' ', '-'], "");
            let phrases = [("toomanyrequests", 429), ("internalserver", 500), ("gateway", 502), ("unavailable", 503)];
            Some(phrases.into_iter().find(|(phrase, _)| body.contains(phrase)).map_or(401, |(_, status)| status))
        }
        Failure::UnauthorizedError { .. } => Some(401),
        Failure::RegistryError { envelope, .. } => envelope.errors.iter().find_map(|error| match error.code {
            OciErrorCode::Unauthorized | OciErrorCode::Denied => Some(403),
            OciErrorCode::NotFound
            | OciErrorCode::NameUnknown
            | OciErrorCode::ManifestUnknown
            | OciErrorCode::BlobUnknown => Some(404),
            OciErrorCode::Toomanyrequests => Some(429),
            _ => None,
        }),
        _ => None,
    }
}

fn retries_for(failure: &Failure) -> u32 {
    match (status_of(failure), failure) {
        (Some(408 | 429 | 500..), _) => RETRIES,
        (None, Failure::RequestError(_)) => RETRIES_TO_CONNECT,
        _ => 0,
    }
}
