//! One user's images on one node. Keepers share it through locks on its folders, which end with their holders.
//!
//! - `layers/KEY/` has an unpacked layer or squashfs file as `root`, and its `size`. A shared lock means that it is in use.
//! - `documents/DIGEST` is a manifest or an image's configuration.
//! - `scratch/` has whatever is being made or thrown away. What nobody has locked there is rubbish.
//! - `pulls/KEY` is locked while that layer is being made.
//! - `named/` has the named containers, and `mount` is where each keeper mounts its own things.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

const FOLDERS: [&str; 6] = ["layers", "documents", "scratch", "pulls", "named", "mount"];

#[derive(Clone)]
pub struct Cache(PathBuf);

/// A folder, locked.
pub struct Held {
    pub path: PathBuf,
    lock: File,
}

pub struct Layer {
    pub key: String,
    pub size: Size,
    held: Held,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Size {
    pub bytes: u64,
    pub files: u64,
}

impl Held {
    /// Waits for whoever has it alone. `None` if it is not there.
    fn share(path: PathBuf) -> io::Result<Option<Self>> {
        Self::lock(path, |file| file.lock_shared().map(|()| true))
    }

    /// `None` if it is not there, or somebody holds it.
    pub fn claim(path: PathBuf) -> io::Result<Option<Self>> {
        Self::lock(path, try_lock)
    }

    fn lock(path: PathBuf, take: impl Fn(&File) -> io::Result<bool>) -> io::Result<Option<Self>> {
        let lock = match File::open(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            opened => opened?,
        };
        let inode = lock.metadata()?.ino();
        // Its last holder may have moved it away.
        let is_held = take(&lock)? && fs::metadata(&path).is_ok_and(|now| now.ino() == inode);
        Ok(is_held.then_some(Self { path, lock }))
    }
}

/// Returns whether the caller now has the file alone.
pub fn try_lock(file: &File) -> io::Result<bool> {
    match file.try_lock() {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

impl Layer {
    pub fn root(&self) -> PathBuf {
        self.held.path.join("root")
    }
}

impl Cache {
    pub fn open(folder: &Path) -> Result<Self> {
        for name in FOLDERS {
            fs::create_dir_all(folder.join(name))
                .with_context(|| format!("cannot use the cache of images, {}", folder.display()))?;
        }
        // A link on the way to it would be read in the container, once that is the root.
        Ok(Self(folder.canonicalize()?))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn scratch(&self) -> Result<Held> {
        let folder = self.0.join("scratch");
        loop {
            let made =
                tempfile::tempdir_in(&folder).with_context(|| format!("cannot write in {}", folder.display()))?;
            // A sweep may take it before it is locked.
            if let Some(held) = Held::share(made.keep())? {
                return Ok(held);
            }
        }
    }

    /// Moves it out of sight first, so that no half of it is ever taken for the whole.
    pub fn discard(&self, held: Held) -> Result<()> {
        let name = format!("discarded-{}", held.lock.metadata()?.ino());
        let rubbish = self.0.join("scratch").join(name);
        fs::rename(&held.path, &rubbish)?;
        fs::remove_dir_all(&rubbish).with_context(|| format!("cannot remove {}", rubbish.display()))
    }

    /// Removes what keepers have left that were killed.
    pub fn sweep(&self) {
        for path in self.list("scratch") {
            if let Ok(Some(held)) = Held::claim(path) {
                let _ = fs::remove_dir_all(&held.path);
            }
        }
    }

    pub fn list(&self, folder: &str) -> Vec<PathBuf> {
        fs::read_dir(self.0.join(folder)).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
    }

    pub fn layer(&self, key: &str) -> Result<Option<Layer>> {
        let Some(held) = Held::share(self.0.join("layers").join(key))? else { return Ok(None) };
        let _ = held.lock.set_modified(SystemTime::now());
        let size =
            size_of_layer(&held.path).with_context(|| format!("{} is damaged; remove it", held.path.display()))?;
        Ok(Some(Layer { key: key.into(), size, held }))
    }

    /// Unless another keeper does it first, has `fill` make the layer in an empty folder. Also returns whether it did.
    pub fn provide_layer(&self, key: &str, fill: impl FnOnce(&Path) -> Result<Size>) -> Result<(Layer, bool)> {
        let turn = self.0.join("pulls").join(key);
        let _turn = loop {
            if let Some(layer) = self.layer(key)? {
                return Ok((layer, false));
            }
            File::create(&turn)?;
            if let Some(held) = Held::lock(turn.clone(), |file| file.lock().map(|()| true))? {
                break held;
            }
        };
        let provided = match self.layer(key)? {
            Some(layer) => Ok((layer, false)),
            None => self.make_layer(key, fill).map(|layer| (layer, true)),
        };
        let _ = fs::remove_file(turn);
        provided
    }

    fn make_layer(&self, key: &str, fill: impl FnOnce(&Path) -> Result<Size>) -> Result<Layer> {
        let mut held = self.scratch()?;
        let path = self.0.join("layers").join(key);
        let make = || -> Result<Size> {
            let root = held.path.join("root");
            fs::create_dir(&root)?;
            let size = fill(&root)?;
            fs::write(held.path.join("size"), serde_json::to_vec(&size)?)?;
            // After a loss of power, a layer that has its name must have its contents too.
            rustix::fs::syncfs(&held.lock).map_err(io::Error::from)?;
            fs::rename(&held.path, &path)?;
            Ok(size)
        };
        let size = make().inspect_err(|_| drop(fs::remove_dir_all(&held.path)))?;
        held.path = path;
        Ok(Layer { key: key.into(), size, held })
    }

    /// Evicts layers, those that have been unused for longest first, until the rest have at most so many bytes. Those that
    /// are in use stay, whatever they have.
    pub fn trim(&self, most_bytes: u64, is_needed: impl Fn(&str) -> bool) {
        let describe = |path: PathBuf| Some((modified(&path)?, size_of_layer(&path).ok()?.bytes, path));
        let mut layers: Vec<(SystemTime, u64, PathBuf)> =
            self.list("layers").into_iter().filter_map(describe).collect();
        layers.sort();
        let mut total: u64 = layers.iter().map(|(_, bytes, _)| bytes).sum();
        let mut last_evicted = None;
        for (used, bytes, path) in layers {
            if total <= most_bytes {
                break;
            }
            let key = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
            // Asked once it is claimed, when no container can come to need it.
            if let Ok(Some(held)) = Held::claim(path)
                && !is_needed(&key)
                && self.discard(held).is_ok()
            {
                total -= bytes;
                last_evicted = Some(used);
            }
        }
        for document in self.list("documents").into_iter().filter(|document| modified(document) < last_evicted) {
            let _ = fs::remove_file(document);
        }
    }

    pub fn was_used_within(&self, key: &str, span: Duration) -> bool {
        modified(&self.0.join("layers").join(key)).is_some_and(|used| used.elapsed().is_ok_and(|ago| ago < span))
    }

    /// The caller checks it against its digest.
    pub fn document(&self, key: &str) -> Option<Vec<u8>> {
        let path = self.0.join("documents").join(key);
        let _ = File::open(&path).ok()?.set_modified(SystemTime::now());
        fs::read(path).ok()
    }

    /// If that fails, it is fetched again next time.
    pub fn keep_document(&self, key: &str, bytes: &[u8]) {
        let path = self.0.join("documents").join(key);
        let _ = File::create(path).and_then(|mut file| file.write_all(bytes));
    }
}

fn size_of_layer(folder: &Path) -> Result<Size> {
    Ok(serde_json::from_slice(&fs::read(folder.join("size"))?)?)
}

fn modified(path: &Path) -> Option<SystemTime> {
    fs::metadata(path).ok()?.modified().ok()
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use super::*;

    fn add(cache: &Cache, key: &str, used_at: u64) -> Layer {
        let (layer, _) = cache.provide_layer(key, |_| Ok(Size { bytes: 10, files: 1 })).unwrap();
        layer.held.lock.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(used_at)).unwrap();
        layer
    }

    fn keys(cache: &Cache) -> Vec<String> {
        let mut keys: Vec<String> =
            cache.list("layers").iter().map(|path| path.file_name().unwrap().display().to_string()).collect();
        keys.sort();
        keys
    }

    #[test]
    fn eviction_takes_the_oldest_layers_that_nobody_uses_or_needs() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache::open(folder.path()).unwrap();
        let _running = add(&cache, "running", 1);
        for (key, used_at) in [("named", 2), ("old", 3), ("new", 4)] {
            add(&cache, key, used_at);
        }
        cache.trim(30, |key| key == "named");
        assert_eq!(keys(&cache), ["named", "new", "running"]);
        cache.trim(0, |key| key == "named");
        assert_eq!(keys(&cache), ["named", "running"]);
        assert_eq!(cache.list("scratch"), [] as [PathBuf; 0]);
    }

    #[test]
    fn of_many_who_want_a_layer_one_makes_it_and_another_if_that_one_fails() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache::open(folder.path()).unwrap();
        let tries = AtomicU32::new(0);
        let fill = |root: &Path| {
            fs::write(root.join("file"), "half")?;
            anyhow::ensure!(tries.fetch_add(1, Ordering::SeqCst) > 0, "the first try fails");
            Ok(Size::default())
        };
        let outcomes: Vec<bool> = std::thread::scope(|scope| {
            let threads: Vec<_> = (0..8).map(|_| scope.spawn(|| cache.provide_layer("a", fill).is_ok())).collect();
            threads.into_iter().map(|thread| thread.join().unwrap()).collect()
        });
        assert_eq!((tries.into_inner(), outcomes.iter().filter(|&&is_ok| is_ok).count()), (2, 7));
        assert_eq!(cache.list("scratch"), [] as [PathBuf; 0]);
    }

    #[test]
    fn a_sweep_takes_only_what_nobody_holds() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache::open(folder.path()).unwrap();
        let living = cache.scratch().unwrap();
        drop(cache.scratch().unwrap());
        cache.sweep();
        assert_eq!(cache.list("scratch"), [living.path]);
    }
}
