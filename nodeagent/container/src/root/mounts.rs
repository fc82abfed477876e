//! One mount into a container.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use muster_proto::pb;
use muster_slurm::container::mounts::{TMPFS, UMOUNT};
use nix::mount::{MntFlags, MsFlags, umount2};
use nix::sys::statvfs::{FsFlags, statvfs};

use crate::namespaces::{self, change_mount};

/// Each with how `statvfs` reports it.
const RESTRICTIONS: [(&str, MsFlags, FsFlags); 4] = [
    ("ro", MsFlags::MS_RDONLY, FsFlags::ST_RDONLY),
    ("nosuid", MsFlags::MS_NOSUID, FsFlags::ST_NOSUID),
    ("nodev", MsFlags::MS_NODEV, FsFlags::ST_NODEV),
    ("noexec", MsFlags::MS_NOEXEC, FsFlags::ST_NOEXEC),
];
/// With an `r` before it, each is for the mounts beneath too.
const PROPAGATIONS: [(&str, MsFlags); 3] =
    [("private", MsFlags::MS_PRIVATE), ("slave", MsFlags::MS_SLAVE), ("shared", MsFlags::MS_SHARED)];

#[derive(Debug, Clone)]
pub struct Mount {
    source: Source,
    pub target: PathBuf,
    flags: Vec<String>,
    need: Need,
}

#[derive(Debug, Clone)]
enum Source {
    Path(PathBuf),
    Tmpfs,
    /// An earlier mount at the target is taken away.
    Nothing,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Need {
    Always,
    IfSourceExists,
    IfPossible,
}

impl Mount {
    pub fn bind(source: impl Into<PathBuf>, target: impl AsRef<Path>) -> Self {
        Self {
            source: Source::Path(source.into()),
            target: Path::new("/").join(target),
            flags: Vec::new(),
            need: Need::Always,
        }
    }

    pub fn same(path: impl AsRef<Path>) -> Self {
        Self::bind(path.as_ref(), &path)
    }

    pub fn of(mount: &pb::ContainerMount) -> Self {
        let own = Self::bind(&mount.source, &mount.target).with_flags(mount.flags.clone());
        let source = match mount.source.as_str() {
            TMPFS => Source::Tmpfs,
            UMOUNT => Source::Nothing,
            _ => own.source.clone(),
        };
        Self { source, need: if own.has("nofail") { Need::IfSourceExists } else { Need::Always }, ..own }
    }

    pub fn with_flags(self, flags: Vec<String>) -> Self {
        Self { flags, ..self }
    }

    pub fn if_source_exists(self) -> Self {
        Self { need: Need::IfSourceExists, ..self }
    }

    pub fn if_possible(self) -> Self {
        Self { need: Need::IfPossible, ..self }
    }

    pub fn is_above(&self, other: &Self) -> bool {
        other.target.parent().is_some_and(|parent| parent.starts_with(&self.target))
    }

    /// With no links left in its source, since they would be read in the container. `None` if it can be done without.
    pub fn resolved(self) -> Result<Option<Self>> {
        let Source::Path(path) = &self.source else { return Ok(Some(self)) };
        // Looking inside a folder has an automounter mount it.
        let _ = fs::metadata(path.join("."));
        match path.canonicalize() {
            Ok(real) => Ok(Some(Self { source: Source::Path(real), ..self })),
            Err(_) if self.need != Need::Always => Ok(None),
            Err(error) => Err(error).with_context(|| format!("cannot mount {}", path.display())),
        }
    }

    /// The thread's root must be the container's, and its working directory the node's root.
    pub fn attach(&self, added: &mut Vec<PathBuf>) -> Result<()> {
        match (self.try_to_attach(added), &self.source) {
            (Ok(()), _) => Ok(()),
            (Err(_), _) if self.need == Need::IfPossible => Ok(()),
            (Err(error), Source::Path(path)) => {
                Err(error).with_context(|| format!("cannot mount {} at {}", path.display(), self.target.display()))
            }
            (Err(error), _) => {
                Err(error).with_context(|| format!("cannot change what is mounted at {}", self.target.display()))
            }
        }
    }

    fn try_to_attach(&self, added: &mut Vec<PathBuf>) -> io::Result<()> {
        let none: Option<&Path> = None;
        match &self.source {
            Source::Nothing => return Ok(umount2(&self.target, MntFlags::MNT_DETACH)?),
            Source::Tmpfs => {
                make_mount_point(&self.target, true, added)?;
                nix::mount::mount(Some(TMPFS), &self.target, Some(TMPFS), MsFlags::empty(), none)?;
            }
            Source::Path(path) => {
                let source = on_node(path);
                make_mount_point(&self.target, fs::metadata(&source)?.is_dir(), added)?;
                let depth = if self.has("bind") { MsFlags::empty() } else { MsFlags::MS_REC };
                nix::mount::mount(Some(&source), &self.target, none, MsFlags::MS_BIND | depth, none)?;
            }
        }
        let restrictions: MsFlags =
            RESTRICTIONS.iter().filter(|(name, ..)| self.has(name)).map(|(_, flag, _)| *flag).collect();
        if !restrictions.is_empty() {
            restrict(&self.target, restrictions)?;
            for beneath in mounts_beneath(&self.target)? {
                match restrict(&beneath, restrictions) {
                    // The tasks cannot reach it either: it is closed to the user, or hidden by another.
                    Err(error) if matches!(error.raw_os_error(), Some(libc::EACCES | libc::ENOENT | libc::EINVAL)) => {}
                    outcome => outcome?,
                }
            }
        }
        for (name, flag) in PROPAGATIONS {
            if self.has(name) {
                change_mount(&self.target, flag)?;
            } else if self.has(&format!("r{name}")) {
                change_mount(&self.target, flag | MsFlags::MS_REC)?;
            }
        }
        Ok(())
    }

    fn has(&self, flag: &str) -> bool {
        self.flags.iter().any(|own| own == flag)
    }
}

/// A path of the node's, for a thread whose root is the container's.
pub fn on_node(path: &Path) -> PathBuf {
    Path::new(".").join(path.strip_prefix("/").unwrap_or(path))
}

/// The kernel refuses a change that would drop a restriction which the node has set.
pub fn restrict(target: &Path, restrictions: MsFlags) -> io::Result<()> {
    let present = statvfs(target)?.flags();
    let kept: MsFlags =
        RESTRICTIONS.iter().filter(|(.., shown)| present.contains(*shown)).map(|(_, flag, _)| *flag).collect();
    change_mount(target, MsFlags::MS_REMOUNT | MsFlags::MS_BIND | kept | restrictions)
}

fn mounts_beneath(target: &Path) -> io::Result<Vec<PathBuf>> {
    if !target.is_dir() {
        return Ok(Vec::new());
    }
    let target = target.canonicalize()?;
    let table = fs::read(on_node(Path::new("/proc/thread-self/mountinfo")))?;
    let points = table.split(|&byte| byte == b'\n').filter_map(|line| line.split(|&byte| byte == b' ').nth(4));
    Ok(points.map(unescaped).filter(|point| *point != target && point.starts_with(&target)).collect())
}

/// The table has `\040` for a space.
fn unescaped(field: &[u8]) -> PathBuf {
    let mut pieces = field.split(|&byte| byte == b'\\');
    let mut bytes = pieces.next().unwrap_or_default().to_vec();
    for (digits, rest) in pieces.filter_map(|piece| piece.split_at_checked(3)) {
        bytes.extend(u8::from_str_radix(&String::from_utf8_lossy(digits), 8));
        bytes.extend(rest);
    }
    OsString::from_vec(bytes).into()
}

/// Makes what is missing of the path, and notes each part.
pub fn make_mount_point(path: &Path, is_folder: bool, added: &mut Vec<PathBuf>) -> io::Result<()> {
    let parent = match (fs::metadata(path), path.parent()) {
        (Err(error), Some(parent)) if error.kind() == io::ErrorKind::NotFound => parent,
        (found, _) => return found.map(drop),
    };
    // A link may lead nowhere only in the container, as one in the user's home does. It is not ours to replace.
    if let Ok(target) = fs::read_link(path) {
        return make_mount_point(&parent.join(target), is_folder, added);
    }
    make_mount_point(parent, true, added)?;
    let made = if is_folder { fs::create_dir(path) } else { File::create_new(path).map(drop) };
    match made {
        // Another step in the same named container has just made it.
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        made => made.map(|()| added.push(path.into())),
    }
}

/// Takes them out of a container that is kept, unless a task has put something there.
pub fn remove_mount_points(root: &Path, added: &[PathBuf]) {
    let _ = namespaces::within(root, || {
        for path in added.iter().rev() {
            let _ = match fs::symlink_metadata(path) {
                Ok(found) if found.is_dir() => fs::remove_dir(path),
                Ok(found) if found.len() == 0 || found.is_symlink() => fs::remove_file(path),
                _ => Ok(()),
            };
        }
        Ok(())
    });
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_mount_point_may_have_spaces_and_backslashes() {
        assert_eq!(super::unescaped(br"/a\040b\134c"), std::path::Path::new(r"/a b\c"));
    }
}
