//! An image's index, manifest and configuration: only what Muster needs of them, and each checked against its digest.

use anyhow::{Context, Result, bail, ensure};
use muster_model::Arch;
use muster_slurm::container::is_digest;
use ring::digest::{SHA256, digest};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::registry::RegistryError;
use super::{Config, sha256_hex};
use crate::cache::Cache;

const MAX_CONFIGURATION_BYTES: u64 = 16 << 20;
/// Docker allows 127. The overlay's options must fit in a page.
const MAX_LAYERS: usize = 150;

/// A manifest has `config` and `layers`, and an index has `manifests`.
#[derive(Deserialize)]
struct Manifest {
    config: Option<Descriptor>,
    layers: Option<Vec<Descriptor>>,
    manifests: Option<Vec<Descriptor>>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Descriptor {
    #[serde(default)]
    pub media_type: String,
    pub digest: String,
    pub size: u64,
    platform: Option<Platform>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
struct Platform {
    os: String,
    architecture: String,
    variant: String,
}

#[derive(Deserialize)]
struct Configuration {
    #[serde(flatten)]
    platform: Platform,
    config: Option<Settings>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Settings {
    env: Option<Vec<String>>,
    working_dir: Option<String>,
    entrypoint: Option<Vec<String>>,
}

/// Fetches a manifest by its digest, or with its size a blob.
pub type Fetch<'a> = &'a dyn Fn(&str, Option<u64>) -> Result<Vec<u8>>;

/// The layers for this node, the topmost first and each once, and how the image wants its programs run.
pub fn read(cache: &Cache, digest: &str, fetch: Fetch<'_>) -> Result<(Vec<Descriptor>, Config)> {
    let mut manifest: Manifest = document(cache, digest, None, fetch)?;
    if let Some(choices) = &manifest.manifests {
        manifest = document(cache, &for_this_node(choices)?.digest, None, fetch)?;
    }
    let (Some(config), Some(listed)) = (manifest.config, manifest.layers) else {
        bail!("it is not an image in OCI's format or Docker's second; push it again with a newer tool");
    };
    ensure!(
        (1..=MAX_LAYERS).contains(&listed.len()),
        "it has {} layers, and may have from 1 to {MAX_LAYERS}",
        listed.len()
    );
    ensure!(config.size <= MAX_CONFIGURATION_BYTES, "its configuration has more than {MAX_CONFIGURATION_BYTES} bytes");
    let Configuration { platform, config } = document(cache, &config.digest, Some(config.size), fetch)?;
    if !platform.architecture.is_empty() && !platform.is_this_nodes() {
        return Err(not_for_this_node(&[platform]));
    }

    // A repeated layer hides all of its earlier self.
    let mut layers: Vec<Descriptor> = Vec::new();
    for layer in listed.into_iter().rev() {
        key_of(&layer.digest)?;
        if layers.iter().all(|upper| upper.digest != layer.digest) {
            layers.push(layer);
        }
    }
    let Settings { env, working_dir, entrypoint } = config.unwrap_or_default();
    let work_dir = working_dir.filter(|folder| !folder.is_empty());
    Ok((layers, Config { variables: env.unwrap_or_default(), work_dir, entrypoint: entrypoint.unwrap_or_default() }))
}

/// Its name in the cache.
pub fn key_of(digest: &str) -> Result<&str> {
    digest
        .strip_prefix("sha256:")
        .filter(|_| is_digest(digest))
        .with_context(|| format!("{digest:?} is not a digest of SHA-256"))
}

fn document<T: DeserializeOwned>(cache: &Cache, name: &str, size: Option<u64>, fetch: Fetch<'_>) -> Result<T> {
    let key = key_of(name)?;
    let is_intact = |bytes: &Vec<u8>| sha256_hex(digest(&SHA256, bytes)) == key;
    let bytes = match cache.document(key).filter(is_intact) {
        Some(bytes) => bytes,
        None => {
            let bytes = fetch(name, size)?;
            ensure!(is_intact(&bytes), RegistryError(format!("what the registry sent for {name} has another digest")));
            cache.keep_document(key, &bytes);
            bytes
        }
    };
    serde_json::from_slice(&bytes).with_context(|| format!("its description {name} cannot be read"))
}

/// Of several for one architecture, the plain one, which runs on any processor.
fn for_this_node(choices: &[Descriptor]) -> Result<&Descriptor> {
    let fitting = choices.iter().filter(|choice| choice.platform.as_ref().is_some_and(Platform::is_this_nodes));
    let best = fitting.min_by_key(|choice| choice.platform.as_ref().map(|platform| &platform.variant));
    best.or_else(|| choices.iter().find(|choice| choice.platform.is_none())).ok_or_else(|| {
        not_for_this_node(&choices.iter().filter_map(|choice| choice.platform.clone()).collect::<Vec<_>>())
    })
}

fn not_for_this_node(platforms: &[Platform]) -> anyhow::Error {
    let known = platforms.iter().filter(|platform| platform.os != "unknown");
    let names: Vec<String> = known.map(|platform| format!("{}/{}", platform.os, platform.architecture)).collect();
    anyhow::anyhow!("it is for {}, and this node is {}; use --arch, or another image", names.join(", "), Arch::NATIVE)
}

impl Platform {
    fn is_this_nodes(&self) -> bool {
        ["linux", ""].contains(&self.os.as_str())
            && self.architecture.parse().is_ok_and(|arch: Arch| arch == Arch::NATIVE)
    }
}
