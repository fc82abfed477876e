//! Squashfs files, through `squashfs-tools`. An ordinary user cannot mount one, so it is unpacked into the cache.

use std::fs::{File, Permissions};
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use muster_proto::pb;
use nix::sys::stat::Mode;
use nix::unistd::{AccessFlags, access};
use ring::digest::{SHA256, digest};

use super::allowance::{Allowance, check_disk, with_room};
use super::{Config, enroot_files, sha256_hex};
use crate::cache::{Cache, Layer, Size};
use crate::{namespaces, seccomp};

const MAGIC: &[u8; 4] = b"hsqs";
/// unsquashfs has gone on past something that it could not make, such as a device.
const INCOMPLETE: i32 = 2;

/// How the name of a file begins that is being saved.
const UNSAVED: &str = ".muster-unsaved-";
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);

/// Also returns whether it was not in the cache.
pub fn unpack(settings: &pb::ContainerSettings, cache: &Cache, path: &Path) -> Result<(Layer, bool)> {
    ensure!(path.is_file(), "it is neither a file nor a folder");
    let mut file = File::open(path)?;
    let mut magic = [0; 4];
    ensure!(file.read_exact(&mut magic).is_ok() && magic == *MAGIC, "it is not a squashfs file");
    let key = key_of(path, &file)?;
    if let Some(layer) = cache.layer(&key)? {
        return Ok((layer, false));
    }

    let size = measure(path, &Allowance::new(settings))?;
    let fill = |root: &Path| {
        check_disk(root, size.bytes)?;
        let mut command = Command::new("unsquashfs");
        // By default each queue takes 256 MiB of the job's memory.
        command.args(["-no-progress", "-no-xattrs", "-force", "-da", "16", "-fr", "16", "-dest"]).arg(root).arg(path);
        run(command, &[0, INCOMPLETE])?;
        ensure!(key_of(path, &File::open(path)?)? == key, "it was changed while it was being unpacked; try again");
        Ok(size)
    };
    with_room(settings, cache, size.bytes, || cache.provide_layer(&key, fill))
}

/// Changes whenever the file does.
fn key_of(path: &Path, file: &File) -> io::Result<String> {
    let facts = file.metadata()?;
    let version = format!(
        "\0{:?}",
        (facts.ino(), facts.size(), facts.mtime(), facts.mtime_nsec(), facts.ctime(), facts.ctime_nsec())
    );
    Ok(format!("squashfs-{}", sha256_hex(digest(&SHA256, &[path.as_os_str().as_bytes(), version.as_bytes()].concat()))))
}

/// From its listing, whose lines are like `-rw-r--r-- 0/0 1234 2027-01-05 08:00 squashfs-root/etc/passwd`.
fn measure(path: &Path, allowance: &Allowance) -> Result<Size> {
    let mut command = Command::new("unsquashfs");
    command.arg("-lls").arg(path).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut lister = command.spawn().map_err(|error| not_run(&command, &error))?;
    let mut total = Size::default();
    let listing = BufReader::new(lister.stdout.take().context("unsquashfs has no output")?);
    let counted = listing.split(b'\n').try_for_each(|line| {
        let line = String::from_utf8_lossy(&line?).into_owned();
        let bytes =
            line.split_whitespace().skip(2).find_map(|word| word.parse().ok()).filter(|_| line.starts_with('-'));
        let size = Size { bytes: bytes.unwrap_or(0), files: 1 };
        allowance.take(size)?;
        total = Size { bytes: total.bytes + size.bytes, files: total.files + 1 };
        Ok::<_, anyhow::Error>(())
    });
    // If the file is damaged, unpacking it says how.
    let _ = lister.kill();
    let _ = lister.wait();
    counted.map(|()| total)
}

/// So that a step does not find out after its work is done.
pub fn check_can_save(file: &Path) -> Result<()> {
    let check = || {
        ensure!(!file.is_dir(), "it is a folder");
        unsaved_beside(&behind_links(file))?;
        let mut command = Command::new("mksquashfs");
        command.arg("-version").output().map_err(|error| not_run(&command, &error))?;
        Ok(())
    };
    check().with_context(|| format!("the container could not be saved as {}", file.display()))
}

/// The file is replaced in one step, or not at all. `config` is written into the container, if it does not have it there.
pub fn save(root: &Path, config: Option<&Config>, file: &Path, umask: Mode) -> Result<()> {
    if let Some(config) = config {
        namespaces::within(root, || enroot_files::write(config))?;
    }
    let file = &behind_links(file);
    let unsaved = unsaved_beside(file)?;
    let mut command = Command::new("mksquashfs");
    // As enroot compresses. By default it takes a quarter of the node's memory.
    command.arg(root).arg(unsaved.path());
    command.args([
        "-noappend",
        "-no-progress",
        "-no-xattrs",
        "-all-root",
        "-exit-on-error",
        "-comp",
        "lzo",
        "-mem",
        "64M",
    ]);
    run(command, &[0])?;
    // An image may hold keys, so a file that was private stays so.
    let mode = std::fs::metadata(file).map_or(0o666 & !umask.bits(), |earlier| earlier.mode() & 0o777);
    unsaved.as_file().set_permissions(Permissions::from_mode(mode))?;
    unsaved.as_file().sync_all()?;
    unsaved.persist(file)?;
    Ok(())
}

fn behind_links(file: &Path) -> PathBuf {
    file.canonicalize().unwrap_or_else(|_| file.into())
}

fn unsaved_beside(file: &Path) -> Result<tempfile::NamedTempFile> {
    let folder = file.parent().unwrap_or(file);
    access(folder, AccessFlags::W_OK)
        .map_err(|errno| anyhow!("cannot write in {}: {}", folder.display(), errno.desc()))?;
    // What a keeper has left that was killed. One that is at work writes all the time.
    for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
        let is_stale = || Some(entry.metadata().ok()?.modified().ok()?.elapsed().ok()? > ABANDONED_AFTER);
        if entry.file_name().as_bytes().starts_with(UNSAVED.as_bytes()) && is_stale() == Some(true) {
            let _ = std::fs::remove_file(entry.path());
        }
    }
    Ok(tempfile::Builder::new().prefix(UNSAVED).tempfile_in(folder)?)
}

fn run(mut command: Command, good_statuses: &[i32]) -> Result<()> {
    let output = namespaces::on_own_thread(|| {
        namespaces::hand_down_file_access()?;
        seccomp::pretend_to_change_ids()?;
        command.stdin(Stdio::null()).stdout(Stdio::null()).output().map_err(|error| not_run(&command, &error))
    })?;
    let program = command.get_program().display();
    let words = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.code().is_some_and(|code| good_statuses.contains(&code)),
        "{program} failed ({}): {words}",
        output.status
    );
    Ok(())
}

fn not_run(command: &Command, error: &io::Error) -> anyhow::Error {
    anyhow!("cannot run {}: {error}; the node needs the package squashfs-tools", command.get_program().display())
}
