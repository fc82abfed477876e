//! Checks of the keys that give each job its own `/tmp`.

use std::path::{Component, Path};

use super::{Finding, Outcome, Scope};
use crate::{Config, Jobs};

const MAX_DIRS: usize = 16;
/// A job could not start with an empty folder in place of one of these.
const NEEDED: [&str; 12] =
    ["/", "/bin", "/dev", "/etc", "/lib", "/lib64", "/proc", "/run", "/sbin", "/sys", "/usr", "/var"];

pub(super) fn check(config: &Config, warnings: &mut Vec<Finding>) -> Outcome {
    let dirs = &config.jobs.private_dirs;
    let scope = Scope("jobs.".into());
    scope.absolute(dirs, "private_dirs")?;
    let message = format!("list 1 to {MAX_DIRS} folders, like [\"/tmp\", \"/dev/shm\"]");
    scope.require((1..=MAX_DIRS).contains(&dirs.len()), "private_dirs", message)?;
    for (index, dir) in dirs.iter().enumerate() {
        let is_plain = !dir.components().any(|part| part == Component::ParentDir);
        scope.require(is_plain, "private_dirs", format!("write {dir:?} without .."))?;
        let is_needed = NEEDED.iter().any(|needed| dir == Path::new(needed));
        scope.require(!is_needed, "private_dirs", format!("jobs need the node's own {dir:?}; remove it"))?;
        if let Some(other) = dirs[..index].iter().find(|other| other.starts_with(dir) || dir.starts_with(other)) {
            return Err(scope.finding("private_dirs", format!("{dir:?} and {other:?} overlap; remove one")));
        }
    }
    let is_used = config.jobs.private_tmp || config.groups.values().any(|group| group.private_tmp == Some(true));
    if !is_used && *dirs != Jobs::default().private_dirs {
        warnings.push(scope.finding("private_dirs", "has no effect; add private_tmp = true"));
    }
    for (name, group) in &config.groups {
        let scope = Scope(format!("groups.{name}."));
        scope.absolute(&group.scratch_dir, "scratch_dir")?;
        if group.scratch_dir.is_some() && !group.has_private_tmp(config) {
            warnings.push(scope.finding("scratch_dir", "has no effect; add private_tmp = true"));
        }
    }
    Ok(())
}
