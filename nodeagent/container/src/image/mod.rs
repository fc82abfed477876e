//! Images: from a registry, a squashfs file or a folder, to the folders that an overlay is made of.

mod allowance;
pub mod authorities;
mod clients;
mod credentials;
mod documents;
pub mod enroot_files;
mod layer;
mod pin;
mod progress;
mod pull;
mod registry;
pub mod squashfs;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use muster_proto::pb;
use muster_slurm::container::Image as Source;
use serde::{Deserialize, Serialize};

use crate::cache::{Cache, Layer};

/// What an image is made of.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Recipe {
    /// Keys in the cache, the topmost first.
    pub layers: Vec<String>,
    /// In place of layers.
    pub folder: Option<PathBuf>,
    /// `None` if it is in the image's own files.
    pub config: Option<Config>,
}

/// How an image wants its programs run.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Config {
    /// `NAME=value`.
    pub variables: Vec<String>,
    pub work_dir: Option<String>,
    pub entrypoint: Vec<String>,
}

/// While it lives, its layers are not evicted.
pub struct Image {
    pub recipe: Recipe,
    layers: Vec<Layer>,
    /// It has added to the cache.
    pub is_pulled: bool,
}

impl Image {
    fn of_layers(layers: Vec<Layer>, config: Option<Config>, is_pulled: bool) -> Self {
        let keys = layers.iter().map(|layer| layer.key.clone()).collect();
        Self { recipe: Recipe { layers: keys, folder: None, config }, layers, is_pulled }
    }

    pub fn from_recipe(recipe: Recipe, cache: &Cache) -> Result<Self> {
        let missing = "a layer of the container's image has been deleted; use --container-name=NAME:remove";
        let layers = recipe.layers.iter().map(|key| cache.layer(key)?.context(missing)).collect::<Result<_>>()?;
        Ok(Self { recipe, layers, is_pulled: false })
    }

    /// The topmost first.
    pub fn lower_folders(&self) -> Vec<PathBuf> {
        self.layers.iter().map(Layer::root).chain(self.recipe.folder.clone()).collect()
    }
}

pub fn obtain(
    setup: &pb::ContainerSetup,
    settings: &pb::ContainerSettings,
    cache: &Cache,
    name: &str,
) -> Result<Image> {
    match name.parse().map_err(anyhow::Error::msg)? {
        Source::Registry(image) => {
            pull::pull(setup, settings, cache, &image).with_context(|| format!("cannot pull {image}"))
        }
        Source::Path(path) => from_path(settings, cache, &path).with_context(|| format!("cannot use the image {name}")),
        Source::Sif(_) => bail!("{name} is for Apptainer"),
    }
}

fn from_path(settings: &pb::ContainerSettings, cache: &Cache, path: &Path) -> Result<Image> {
    let path = path.canonicalize()?;
    if path.is_dir() {
        return Ok(Image {
            recipe: Recipe { folder: Some(path), ..Recipe::default() },
            layers: Vec::new(),
            is_pulled: false,
        });
    }
    let (layer, is_new) = squashfs::unpack(settings, cache, &path)?;
    Ok(Image::of_layers(vec![layer], None, is_new))
}

fn sha256_hex(digest: ring::digest::Digest) -> String {
    digest.as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}
