//! The limits on one image, and the room that must be left on the disk.

use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Result, ensure};
use muster_model::Memory;
use muster_proto::pb;
use nix::sys::statvfs::statvfs;

use crate::cache::{Cache, Size};
use crate::named;

/// The cache is usually beside the spool, without which the node would be drained. A small disk keeps a tenth.
const RESERVE_BYTES: u64 = 1 << 30;

/// Counts what an image's layers have, while several are being unpacked.
pub struct Allowance {
    most: Size,
    /// The key that sets the limit on bytes.
    key: &'static str,
    bytes: AtomicU64,
    files: AtomicU64,
}

impl Allowance {
    pub fn new(settings: &pb::ContainerSettings) -> Self {
        let (bytes, key) = (settings.max_image_bytes, "max_image_size").min((settings.cache_bytes, "cache_size"));
        let most = Size { bytes, files: settings.max_image_files };
        Self { most, key, bytes: AtomicU64::new(0), files: AtomicU64::new(0) }
    }

    pub fn take(&self, size: Size) -> Result<()> {
        let add = |sum: &AtomicU64, more: u64, most: u64| {
            more <= most && sum.fetch_add(more, Ordering::Relaxed).saturating_add(more) <= most
        };
        let Self { most, key, .. } = self;
        ensure!(
            add(&self.bytes, size.bytes, most.bytes),
            "it has more than {}, the limit of containers.{key}",
            Memory(most.bytes >> 20)
        );
        ensure!(
            add(&self.files, size.files, most.files),
            "it has more than {} files, the limit of containers.max_image_files",
            most.files
        );
        Ok(())
    }
}

/// Before so many bytes are written under `place`.
pub fn check_disk(place: &Path, bytes: u64) -> io::Result<()> {
    let disk = statvfs(place)?;
    let reserve = RESERVE_BYTES.min(disk.blocks() * disk.fragment_size() / 10);
    let lacks_inodes = disk.files_available() < disk.files() / 100;
    if disk.blocks_available() * disk.fragment_size() < bytes.saturating_add(reserve) || lacks_inodes {
        return Err(io::Error::new(
            io::ErrorKind::StorageFull,
            "No space left on the cache's disk, but for its reserve",
        ));
    }
    Ok(())
}

/// Evicts for an image that will add about so many bytes. If the disk fills up, evicts all that it can and tries again.
pub fn with_room<T>(
    settings: &pb::ContainerSettings,
    cache: &Cache,
    bytes: u64,
    add: impl Fn() -> Result<T>,
) -> Result<T> {
    let trim = |most_bytes| cache.trim(most_bytes, |key| named::needs_layer(cache, key));
    trim(settings.cache_bytes.saturating_sub(bytes));
    let added = add().or_else(|error| {
        let layers = cache.list("layers").len();
        if is_for_full_disk(&error) {
            trim(0);
        }
        if cache.list("layers").len() < layers { add() } else { Err(error) }
    });
    trim(settings.cache_bytes);
    added.map_err(|error| match is_for_full_disk(&error) {
        true => error.context(format!(
            "there is no room in {}; containers.cache_dir can name a larger disk",
            cache.path().display()
        )),
        false => error,
    })
}

fn is_for_full_disk(error: &anyhow::Error) -> bool {
    let mut kinds = error.chain().filter_map(|cause| cause.downcast_ref::<io::Error>()).map(io::Error::kind);
    kinds.any(|kind| matches!(kind, io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded))
}
