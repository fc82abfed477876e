//! The overlay that puts a container's changes over its image.

use std::fs::{self, File};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use nix::mount::MsFlags;
use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};

const UPPER: &str = "changes";
const WORK: &str = "work";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lifetime {
    /// The changes are thrown away, so they are never synced. Unmounting would otherwise sync the whole disk.
    Step,
    Lasting,
}

pub fn mount_tmpfs(target: &Path) -> Result<()> {
    let mounted = nix::mount::mount(Some("tmpfs"), target, Some("tmpfs"), MsFlags::empty(), Some("mode=700"));
    mounted.map_err(|errno| {
        anyhow!("the kernel refuses a mount in a user namespace ({errno}); look for a denial in its log")
    })
}

/// `lower` has the topmost first. The changes go into a folder under `place`.
pub fn mount(lower: &[PathBuf], place: &Path, target: &Path, lifetime: Lifetime) -> Result<()> {
    let open = |folder: &Path| File::open(folder).with_context(|| format!("cannot open {}", folder.display()));
    let make = |name: &str| {
        fs::create_dir_all(place.join(name)).with_context(|| format!("cannot write in {}", place.display()))?;
        open(&place.join(name))
    };
    let (upper, work) = (make(UPPER)?, make(WORK)?);
    let lower: Vec<File> = lower.iter().map(|folder| open(folder)).collect::<Result<_>>()?;
    // These names are short, and have no comma or colon.
    let name = |folder: &File| format!("/proc/self/fd/{}", folder.as_raw_fd());
    let options = format!(
        "lowerdir={},upperdir={},workdir={},userxattr{}",
        lower.iter().map(name).collect::<Vec<_>>().join(":"),
        name(&upper),
        name(&work),
        if lifetime == Lifetime::Step { ",volatile" } else { "" }
    );
    nix::mount::mount(Some("overlay"), target, Some("overlay"), MsFlags::empty(), Some(options.as_str())).map_err(|errno| {
        anyhow!(
            "the kernel refuses an overlay ({errno}); that takes Linux 5.11, its module overlay, and a containers.cache_dir on \
             a local disk"
        )
    })
}

/// A folder that belongs to somebody else cannot be changed, even through an overlay. So the folders in which mount points
/// will be made are put among the changes beforehand, where they are the user's.
pub fn take_over_folders<'a>(image: &Path, place: &Path, targets: impl Iterator<Item = &'a Path>) {
    let Ok(root) = File::open(image) else { return };
    let real_path = |path: &Path| {
        let found: OwnedFd =
            openat2(&root, path, OFlags::PATH | OFlags::DIRECTORY, Mode::empty(), ResolveFlags::IN_ROOT).ok()?;
        Some(fs::read_link(format!("/proc/self/fd/{}", found.as_raw_fd())).ok()?.strip_prefix(image).ok()?.to_owned())
    };
    // A failure shows when the mount point is made.
    for folder in targets.filter_map(|target| target.ancestors().skip(1).find_map(real_path)) {
        let _ = fs::create_dir_all(place.join(UPPER).join(folder));
    }
}
