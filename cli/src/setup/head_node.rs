//! The files with which this host becomes the head of a new cluster.

use std::fs;
use std::path::Path;

use anyhow::{Context, bail, ensure};
use muster_conf::Config;
use muster_proto::tls::ClusterKey;

use super::{controller_files, is_this_host, short_host_name};
use crate::console::print;

pub struct Written {
    pub key: ClusterKey,
    /// The controller waits for the others, and does not start alone.
    pub awaits_others: bool,
}

/// The configuration at `path`, and a key beside it unless there is one.
pub fn write_files(path: &Path, text: &str, config: &Config) -> anyhow::Result<Written> {
    let is_alone = other_controllers(config)?.is_empty();
    let folder = path.with_file_name("");
    let key_file = path.with_file_name("muster.key");
    fs::create_dir_all(&folder).with_context(|| format!("cannot make {}; run this as root", folder.display()))?;
    let has_key = key_file.exists();
    let key = if has_key { ClusterKey::load(&key_file)? } else { ClusterKey::generate(&key_file)? };
    // A host that has the key may be a controller that lost its disk, and must not start a cluster beside the others'.
    let mark = if is_alone || has_key { None } else { controller_files::mark_as_first(&config.state_dir)? };
    let has_own_history = controller_files::own_history(&config.state_dir).is_some();
    fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))?;
    print(format_args!("Wrote {} and the key beside it.", path.display()))?;
    if let Some(mark) = mark {
        print(format_args!(
            "Wrote {}, with which this controller starts alone; if you change state_dir first, move it along.",
            mark.display()
        ))?;
    }
    Ok(Written { key, awaits_others: has_key && !is_alone && !has_own_history })
}

/// Refuses a list with which this host could not start the cluster.
pub fn other_controllers(config: &Config) -> anyhow::Result<Vec<&String>> {
    if !config.controller.are_several() {
        return Ok(Vec::new());
    }
    let (own, others): (Vec<_>, Vec<_>) = config.controller.iter().partition(|name| is_this_host(name));
    let [own] = own[..] else {
        bail!(
            "exactly one of the controllers must be this host, by its name, {}, or by an address, and {} are; \
             `muster up --controllers 3` runs several on one machine",
            short_host_name()?,
            own.len()
        );
    };
    ensure!(
        !config.never_lead.contains(own),
        "{own} is this host, which must lead at first; run this on one that may lead"
    );
    Ok(others)
}
