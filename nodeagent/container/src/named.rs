//! Containers that outlive their steps: `named/NAME/` in the cache.
//!
//! An overlay must be mounted only once, so a keeper joins the namespaces of any that is using the container. Each has a
//! locked file in `keepers/`. They come and go one at a time, under the lock on the container's folder.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use muster_proto::pb;
use prost::Message;

use crate::cache::{Cache, Held, try_lock};
use crate::image::Recipe;

/// Until this is there, the container does not exist.
const RECIPE: &str = "recipe";
const KEEPERS: &str = "keepers";

pub struct Named {
    pub folder: PathBuf,
    turn: Option<Held>,
    membership: Option<File>,
}

/// A keeper that is using the container.
pub struct Running {
    pub pid: u32,
    pub options: pb::ContainerOptions,
}

impl Named {
    pub fn new(cache: &Cache, name: &str) -> Self {
        Self { folder: cache.path().join("named").join(name), turn: None, membership: None }
    }

    /// `pause` is called between tries, and may give up.
    pub fn take_turn(&mut self, pause: impl Fn() -> Result<()>) -> Result<()> {
        while self.turn.is_none() {
            fs::create_dir_all(self.folder.join(KEEPERS))
                .with_context(|| format!("cannot make {}", self.folder.display()))?;
            self.turn = Held::claim(self.folder.clone())?;
            if self.turn.is_none() {
                pause()?;
            }
        }
        Ok(())
    }

    pub fn end_turn(&mut self) {
        self.turn = None;
    }

    pub fn recipe(&self) -> Result<Option<Recipe>> {
        read_recipe(&self.folder)
    }

    pub fn create(&self, recipe: &Recipe) -> Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
        file.write_all(&serde_json::to_vec(recipe)?)?;
        file.as_file().sync_all()?;
        file.persist(self.folder.join(RECIPE))?;
        Ok(())
    }

    /// Another keeper than this one.
    pub fn running(&self) -> Result<Option<Running>> {
        for entry in fs::read_dir(self.folder.join(KEEPERS))? {
            let path = entry?.path();
            let pid = path.file_name().and_then(|name| name.to_str()?.parse::<u32>().ok());
            if try_lock(&File::open(&path)?)? {
                fs::remove_file(path)?;
            } else if let Some(pid) = pid.filter(|&pid| pid != std::process::id()) {
                return Ok(Some(Running { pid, options: Message::decode(&fs::read(path)?[..])? }));
            }
        }
        Ok(None)
    }

    pub fn join(&mut self, options: &pb::ContainerOptions) -> Result<()> {
        let mut file = File::create(self.folder.join(KEEPERS).join(std::process::id().to_string()))?;
        file.lock()?;
        file.write_all(&options.encode_to_vec())?;
        self.membership = Some(file);
        Ok(())
    }

    /// Before the turn ends, or the next keeper would take this one for running.
    pub fn leave(&mut self) {
        self.membership = None;
        self.end_turn();
    }

    /// On this keeper's turn, with the overlay unmounted.
    pub fn remove(&mut self, cache: &Cache) -> Result<()> {
        self.turn.take().map_or(Ok(()), |held| cache.discard(held))
    }
}

fn read_recipe(folder: &Path) -> Result<Option<Recipe>> {
    let path = folder.join(RECIPE);
    let damaged = || format!("{} is damaged; use --container-name=NAME:remove", path.display());
    let text = crate::read_text(&path).with_context(damaged)?;
    text.map(|text| serde_json::from_str(&text).with_context(damaged)).transpose()
}

/// Whether a named container may be made of this layer.
pub fn needs_layer(cache: &Cache, key: &str) -> bool {
    let needs = |folder: &PathBuf| match read_recipe(folder) {
        Ok(recipe) => recipe.is_some_and(|recipe| recipe.layers.iter().any(|layer| layer == key)),
        Err(_) => true,
    };
    cache.list("named").iter().any(needs)
}

/// Removes those whose making was cut short.
pub fn sweep(cache: &Cache) {
    for folder in cache.list("named") {
        if let Ok(Some(held)) = Held::claim(folder)
            && held.path.join(RECIPE).try_exists().is_ok_and(|exists| !exists)
        {
            let _ = cache.discard(held);
        }
    }
}
