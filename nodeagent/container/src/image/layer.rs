//! Unpacks one layer into the root of the calling thread, in the form that an overlay reads.
//!
//! All files become the user's. Devices and extended attributes are left out: the first cannot be made, and with the
//! second an image could steer the overlay.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail};
use nix::sys::stat::{Mode, SFlag, mknod};
use rustix::fs::{XattrFlags, lsetxattr};
use tar::{Archive, Entry, EntryType};

use super::allowance::{Allowance, check_disk};
use crate::cache::Size;

/// `.wh.NAME` deletes what the layers below have under that name, and the second all that they have in its folder.
const WHITEOUT: &[u8] = b".wh.";
const OPAQUE: &[u8] = b".wh..wh..opq";
const BUFFER_BYTES: usize = 128 << 10;
/// About what a file takes beyond its contents.
const ENTRY_BYTES: u64 = 2 << 10;
/// Between two looks at the disk.
const UNCHECKED_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy)]
pub enum Compression {
    None,
    Gzip,
    Zstd,
}

impl Compression {
    pub fn of(media_type: &str) -> Result<Self> {
        match media_type.rsplit(['.', '+']).next() {
            Some("tar") => Ok(Self::None),
            Some("gzip") => Ok(Self::Gzip),
            Some("zstd") => Ok(Self::Zstd),
            _ => bail!(
                "it has a layer of the type {media_type:?}, which is not a tar archive, plain or under gzip or zstd"
            ),
        }
    }
}

pub fn unpack(compression: Compression, input: impl BufRead, allowance: &Allowance) -> Result<Size> {
    let archive: Box<dyn Read> = match compression {
        Compression::None => Box::new(input),
        Compression::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(input)),
        Compression::Zstd => Box::new(zstd::Decoder::with_buffer(input)?),
    };
    let mut archive = Archive::new(BufReader::with_capacity(BUFFER_BYTES, archive));
    let mut buffer = vec![0; BUFFER_BYTES];
    let mut total = Size::default();
    let mut checked_up_to = 0;
    for entry in archive.entries()? {
        let mut entry = entry?;
        let size = Size { bytes: entry.size().saturating_add(ENTRY_BYTES), files: 1 };
        allowance.take(size)?;
        total = Size { bytes: total.bytes + size.bytes, files: total.files + 1 };
        if total.bytes > checked_up_to {
            check_disk(Path::new("/"), size.bytes + UNCHECKED_BYTES)?;
            checked_up_to = total.bytes + UNCHECKED_BYTES;
        }
        let path = in_root(&entry.path()?);
        add(&mut entry, &path, &mut buffer).with_context(|| path.display().to_string())?;
    }
    Ok(total)
}

fn in_root(name: &Path) -> PathBuf {
    let mut path = PathBuf::from("/");
    for component in name.components() {
        match component {
            Component::Normal(part) => path.push(part),
            Component::ParentDir => _ = path.pop(),
            _ => {}
        }
    }
    path
}

fn add(entry: &mut Entry<'_, impl Read>, path: &Path, buffer: &mut [u8]) -> Result<()> {
    let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else { return Ok(()) };
    if name.as_bytes() == OPAQUE {
        make_folder(folder)?;
        return Ok(hide_lower(folder)?);
    }
    if let Some(hidden) = name.as_bytes().strip_prefix(WHITEOUT) {
        // Other names with the mark twice are AUFS's own.
        let is_plain = ![&b""[..], b".", b".."].contains(&hidden) && !hidden.starts_with(WHITEOUT);
        if is_plain {
            white_out(&folder.join(OsStr::from_bytes(hidden)))?;
        }
        return Ok(());
    }
    let permissions = Permissions::from_mode(entry.header().mode().unwrap_or(0o755) & 0o7777);
    let target = || entry.link_name()?.map(|target| target.into_owned()).context("the link leads nowhere");
    match entry.header().entry_type() {
        EntryType::Directory => {
            make_folder_here(path)?;
            fs::set_permissions(path, permissions)?;
        }
        EntryType::Symlink => {
            let target = target()?;
            in_place(path, || symlink(&target, path))?;
        }
        EntryType::Link => {
            let target = in_root(&target()?);
            in_place(path, || fs::hard_link(&target, path))
                .with_context(|| format!("a link to {}", target.display()))?;
        }
        EntryType::Fifo => {
            in_place(path, || Ok(mknod(path, SFlag::S_IFIFO, Mode::from_bits_truncate(permissions.mode()), 0)?))?;
        }
        EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
            let mut file = in_place(path, || File::create_new(path))?;
            copy(entry, &mut file, buffer)?;
            file.set_permissions(permissions)?;
            // Python compiles a module again if its time is not the one that its cache has.
            let seconds = Duration::from_secs(entry.header().mtime().unwrap_or(0));
            file.set_modified(SystemTime::UNIX_EPOCH.checked_add(seconds).unwrap_or(SystemTime::UNIX_EPOCH))?;
        }
        _ => {}
    }
    Ok(())
}

/// `io::copy` would write 8 KiB at a time.
fn copy(from: &mut impl Read, to: &mut File, buffer: &mut [u8]) -> io::Result<()> {
    loop {
        match from.read(buffer)? {
            0 => return Ok(()),
            count => to.write_all(&buffer[..count])?,
        }
    }
}

/// Makes something at `path`, whose folder may be missing, and which an earlier entry may have taken.
fn in_place<T>(path: &Path, make: impl Fn() -> io::Result<T>) -> io::Result<T> {
    match make().map_err(|error| (error.kind(), error)) {
        Err((io::ErrorKind::NotFound | io::ErrorKind::NotADirectory, _)) => make_folder(path.parent().unwrap_or(path))?,
        Err((io::ErrorKind::AlreadyExists, _)) if fs::symlink_metadata(path)?.is_dir() => fs::remove_dir_all(path)?,
        Err((io::ErrorKind::AlreadyExists, _)) => fs::remove_file(path)?,
        outcome => return outcome.map_err(|(_, error)| error),
    }
    make()
}

/// A link to a folder will do.
fn make_folder(path: &Path) -> io::Result<()> {
    for folder in path.ancestors().collect::<Vec<_>>().into_iter().rev() {
        if !folder.is_dir() {
            make_folder_here(folder)?;
        }
    }
    Ok(())
}

fn make_folder_here(path: &Path) -> io::Result<()> {
    let earlier = fs::symlink_metadata(path).ok();
    if earlier.as_ref().is_some_and(|earlier| earlier.is_dir()) {
        return Ok(());
    }
    in_place(path, || fs::create_dir(path))?;
    // It replaces a whiteout, and so must not bring back what that has deleted.
    if earlier.is_some_and(|earlier| earlier.file_type().is_char_device()) { hide_lower(path) } else { Ok(()) }
}

/// A whiteout is meant for the layers below, whatever its own layer has under that name.
fn white_out(path: &Path) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Ok(own) if own.is_dir() => hide_lower(path),
        Ok(_) => Ok(()),
        Err(_) => in_place(path, || Ok(mknod(path, SFlag::S_IFCHR, Mode::empty(), 0)?)),
    }
}

fn hide_lower(folder: &Path) -> io::Result<()> {
    lsetxattr(folder.join("."), "user.overlay.opaque", b"y", XattrFlags::empty()).map_err(|errno| match errno {
        rustix::io::Errno::NOTSUP => {
            io::Error::other("the cache's file system has no extended attributes; set containers.cache_dir")
        }
        errno => errno.into(),
    })
}
