//! The user's name and group in a container, without which many programs refuse to start.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use nix::unistd::{getegid, geteuid};

use super::mounts::{Mount, on_node};
use crate::read_text;

pub const APT_SETTING: &str = "/etc/apt/apt.conf.d/99muster";

/// Copies of the image's files with the user's lines first. They are mounted, so that a saved image has nobody's name.
pub fn mounts(user: &str, group: Option<&str>, home: &str, own: &Path) -> Result<Vec<Mount>> {
    let (uid, gid) = (geteuid().as_raw(), getegid().as_raw());
    let (user, group) = if uid == 0 { ("root", "root") } else { (user, group.unwrap_or(user)) };
    let shell = if Path::new("/bin/bash").exists() { "/bin/bash" } else { "/bin/sh" };
    let files = [("passwd", format!("{user}:x:{uid}:{gid}::{home}:{shell}")), ("group", format!("{group}:x:{gid}:"))];

    let mut mounts = Vec::new();
    for (name, line) in files {
        let path = Path::new("/etc").join(name);
        let known = read_text(&path)
            .with_context(|| format!("cannot read the image's {}", path.display()))?
            .unwrap_or_default();
        // A package manager replaces these files, which it could not do to a mount.
        if uid == 0 && known.lines().any(|line| line.starts_with("root:")) {
            continue;
        }
        fs::write(on_node(&own.join(name)), format!("{line}\n{known}"))
            .with_context(|| format!("cannot add you to {}", path.display()))?;
        mounts.push(Mount::bind(own.join(name), path).if_possible());
    }
    Ok(mounts)
}

/// Root's apt downloads as a user of its own, and checks that it has become that one, which it cannot here.
pub fn for_apt(own: &Path) -> Result<Option<Mount>> {
    if !geteuid().is_root() || !Path::new(APT_SETTING).parent().is_some_and(Path::is_dir) {
        return Ok(None);
    }
    fs::write(on_node(&own.join("apt.conf")), "APT::Sandbox::User \"root\";\n")?;
    Ok(Some(Mount::bind(own.join("apt.conf"), APT_SETTING).if_possible()))
}
