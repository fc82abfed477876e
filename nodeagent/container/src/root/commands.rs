//! Muster's commands in a container. They run with the node's own C library, since the image may have another or none.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::OWN_FOLDER;
use super::mounts::Mount;

pub const FOLDER: &str = "/.muster/bin";

/// Fills `own` with a script for each. `program` is the node's `muster`.
pub fn mounts(program: &Path, own: &Path) -> Result<Vec<Mount>> {
    let mapped = fs::read_to_string("/proc/self/maps")?;
    let find = |start: &str| {
        let mut files = mapped.lines().filter_map(|line| line.find('/').map(|at| &line[at..]));
        let found = files.find(|file| file.rsplit('/').next().is_some_and(|name| name.starts_with(start)));
        found.map(|file| PathBuf::from(file.trim_end_matches(" (deleted)")))
    };
    let (Some(loader), Some(c_library)) = (find("ld-"), find("libc.so").or_else(|| find("libc-"))) else {
        return Ok(Vec::new());
    };

    for folder in ["bin", "libexec"] {
        fs::create_dir_all(own.join(folder))?;
    }
    // The loader gives a program the name by which it was told to find it.
    let script = format!(
        "#!/bin/sh\nexec {OWN_FOLDER}/loader --library-path {OWN_FOLDER}/lib \"{OWN_FOLDER}/libexec/${{0##*/}}\" \"$@\"\n"
    );
    let first = own.join("bin/muster");
    OpenOptions::new().write(true).create(true).truncate(true).mode(0o755).open(first)?.write_all(script.as_bytes())?;
    for name in muster_slurm::COMMANDS {
        for folder in ["bin", "libexec"] {
            let _ = symlink("muster", own.join(folder).join(name));
        }
    }
    let within = |name: &str| Path::new(OWN_FOLDER).join(name);
    let mounts = [
        Mount::bind(program, within("libexec/muster")),
        Mount::bind(loader, within("loader")),
        Mount::bind(c_library.parent().unwrap_or(&c_library), within("lib")),
    ];
    Ok(mounts.map(Mount::if_possible).into())
}
