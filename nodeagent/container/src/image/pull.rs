//! Gets a registry's image into the cache: several layers at once, each unpacked as it arrives.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::io::{self, BufRead, Read};
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, sync_channel};
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, anyhow, ensure};
use muster_proto::pb;
use muster_slurm::container::RegistryImage;
use ring::digest::SHA256;

use super::allowance::{Allowance, with_room};
use super::documents::{self, Descriptor, key_of};
use super::progress::Progress;
use super::registry::{Registry, RegistryError};
use super::{Image, layer, pin, sha256_hex};
use crate::cache::{Cache, Layer, Size};
use crate::namespaces;

const LAYERS_AT_ONCE: usize = 4;
/// Of one layer, between its download and its unpacking.
const PIECES_IN_HAND: usize = 4;

pub fn pull(
    setup: &pb::ContainerSetup,
    settings: &pb::ContainerSettings,
    cache: &Cache,
    name: &RegistryImage,
) -> Result<Image> {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let connect = |address: &str| Registry::new(runtime.handle(), settings, Path::new(&setup.home), address, name);
    let mirrors = settings.mirrors.iter().filter(|entry| entry.registry == name.registry).map(|entry| &entry.mirror);
    let sources = Sources {
        connect: &connect,
        all: mirrors.chain([&name.registry]).map(|address| (address.as_str(), OnceCell::new())).collect(),
    };

    let resolve = || sources.first_that_can(|registry| registry.resolve(&name.tag));
    let digest = pin::digest_for_job(runtime.handle(), setup, Path::new(&settings.socket), name, resolve)?;
    let (descriptors, config) = documents::read(cache, &digest, &|digest, size| {
        sources.first_that_can(|registry| fetch(registry, digest, size))
    })?;

    let mut found = BTreeMap::new();
    let mut missing_bytes: u64 = 0;
    for (position, descriptor) in descriptors.iter().enumerate() {
        match cache.layer(key_of(&descriptor.digest)?)? {
            Some(layer) => _ = found.insert(position, layer),
            None => missing_bytes = missing_bytes.saturating_add(descriptor.size),
        }
    }
    let is_pulled = found.len() < descriptors.len();
    let layers = Mutex::new(found);
    if is_pulled {
        Allowance::new(settings).take(Size { bytes: missing_bytes, files: 0 })?;
        with_room(settings, cache, missing_bytes, || {
            sources.first_that_can(|registry| {
                let progress = Progress::new(name, missing_bytes, setup.shows_progress && setup.is_first_node);
                let allowance = Allowance::new(settings);
                Pull { cache, registry, allowance, progress, has_failed: AtomicBool::new(false) }
                    .add_missing(&descriptors, &layers)
            })
        })?;
    }
    // A look-up of a name may hang, and the image is here.
    runtime.shutdown_background();
    let layers = layers.into_inner().unwrap_or_else(PoisonError::into_inner);
    Ok(Image::of_layers(layers.into_values().collect(), Some(config), is_pulled))
}

fn fetch(registry: &Registry, digest: &str, blob_size: Option<u64>) -> Result<Vec<u8>> {
    let Some(size) = blob_size else { return registry.manifest(digest) };
    let mut bytes = Vec::new();
    registry.blob(digest, size, |piece| {
        bytes.extend(piece);
        Ok(())
    })?;
    Ok(bytes)
}

/// The site's mirror, and then the registry itself. None is called before it is needed.
struct Sources<'a> {
    connect: &'a dyn Fn(&str) -> Result<Registry>,
    all: Vec<(&'a str, OnceCell<Registry>)>,
}

impl Sources<'_> {
    fn first_that_can<T>(&self, work: impl Fn(&Registry) -> Result<T>) -> Result<T> {
        let mut causes = Vec::new();
        for (address, registry) in &self.all {
            let registry = match registry.get() {
                Some(registry) => registry,
                None => {
                    let new = (self.connect)(address)?;
                    registry.get_or_init(|| new)
                }
            };
            match work(registry) {
                Err(error) if error.is::<RegistryError>() => causes.push(format!("{error:#}")),
                outcome => return outcome,
            }
        }
        Err(anyhow!(causes.join("; after that mirror: ")))
    }
}

/// One try at one source.
struct Pull<'a> {
    cache: &'a Cache,
    registry: &'a Registry,
    allowance: Allowance,
    progress: Progress,
    has_failed: AtomicBool,
}

impl Pull<'_> {
    /// `layers` has those that are held already, by their positions among the descriptors.
    fn add_missing(&self, descriptors: &[Descriptor], layers: &Mutex<BTreeMap<usize, Layer>>) -> Result<()> {
        let held = || layers.lock().unwrap_or_else(PoisonError::into_inner);
        for layer in held().values() {
            self.allowance.take(layer.size)?;
        }
        let mut missing: Vec<usize> =
            (0..descriptors.len()).filter(|position| !held().contains_key(position)).collect();
        // The largest takes longest, and so begins first.
        missing.sort_by_key(|&position| std::cmp::Reverse(descriptors[position].size));

        let next = AtomicUsize::new(0);
        let first_failure = Mutex::new(None);
        let work = || {
            while let Some(&position) = missing.get(next.fetch_add(1, Ordering::Relaxed)) {
                match self.provide(&descriptors[position]) {
                    Ok(layer) => _ = held().insert(position, layer),
                    Err(error) => {
                        first_failure.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(error);
                        return self.has_failed.store(true, Ordering::Relaxed);
                    }
                }
            }
        };
        std::thread::scope(|scope| {
            // With fewer threads it only takes longer.
            for _ in 1..LAYERS_AT_ONCE.min(missing.len()) {
                let _ = std::thread::Builder::new().spawn_scoped(scope, work);
            }
            work();
        });
        first_failure.into_inner().unwrap_or_else(PoisonError::into_inner).map_or(Ok(()), Err)?;
        self.progress.finish();
        Ok(())
    }

    fn provide(&self, descriptor: &Descriptor) -> Result<Layer> {
        let (layer, is_new) =
            self.cache.provide_layer(key_of(&descriptor.digest)?, |root| self.fill(descriptor, root))?;
        if !is_new {
            self.allowance.take(layer.size)?;
            self.progress.add(descriptor.size);
        }
        Ok(layer)
    }

    fn fill(&self, Descriptor { media_type, digest, size, .. }: &Descriptor, root: &Path) -> Result<Size> {
        let compression = layer::Compression::of(media_type)?;
        let (sender, pieces) = sync_channel(PIECES_IN_HAND);
        let unpack = move || {
            let mut input = Pieces { pieces, current: io::Cursor::default() };
            let unpacked = namespaces::within(root, || layer::unpack(compression, &mut input, &self.allowance))?;
            // The digest covers whatever follows the archive's end.
            io::copy(&mut input, &mut io::sink())?;
            Ok::<_, anyhow::Error>(unpacked)
        };
        std::thread::scope(|scope| {
            let unpacking = std::thread::Builder::new().spawn_scoped(scope, unpack).context("cannot start a thread")?;
            let mut hash = ring::digest::Context::new(&SHA256);
            let mut is_refused = false;
            let downloaded = self.registry.blob(digest, *size, |piece| {
                ensure!(!self.has_failed.load(Ordering::Relaxed), "another layer has failed");
                hash.update(&piece);
                self.progress.add(piece.len() as u64);
                sender.send(piece).inspect_err(|_| is_refused = true).context("it is not being unpacked")
            });
            drop(sender);
            let unpacked = unpacking.join().map_err(|_| anyhow!("a thread has failed"))?;
            if !is_refused {
                downloaded?;
                let cause = format!("the layer {digest} from {} is damaged: it has another digest", self.registry.host);
                ensure!(sha256_hex(hash.finish()) == key_of(digest)?, RegistryError(cause));
            }
            unpacked.with_context(|| format!("the layer {digest} cannot be unpacked"))
        })
    }
}

/// Ends when the sender has gone.
struct Pieces {
    pieces: Receiver<Vec<u8>>,
    current: io::Cursor<Vec<u8>>,
}

impl BufRead for Pieces {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.current.fill_buf()?.is_empty() {
            self.current = io::Cursor::new(self.pieces.recv().unwrap_or_default());
        }
        self.current.fill_buf()
    }

    fn consume(&mut self, amount: usize) {
        self.current.consume(amount);
    }
}

impl Read for Pieces {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.fill_buf()?;
        self.current.read(buffer)
    }
}
