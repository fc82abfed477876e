//! What the commands that set up and check a cluster share.

pub mod controller_faults;
pub mod controller_files;
pub mod head_node;
pub mod join_line;
pub mod links;
mod logind;
pub mod missing_qos;
pub mod services;

use anyhow::Context;
use muster_proto::own_host;
use muster_proto::tls::ClusterKey;

pub fn short_host_name() -> anyhow::Result<String> {
    let name = nix::unistd::gethostname().context("cannot learn this host's name")?;
    Ok(name.to_string_lossy().split('.').next().unwrap_or_default().into())
}

/// Whether an entry of `controller` means this host, by its name or by one of its addresses.
pub fn is_this_host(name: &str) -> bool {
    short_host_name().is_ok_and(|own| own_host::has_short_name_of(name, &own))
        || own_host::own_addresses(name).next().is_some()
}

/// Reads a configuration and the key that it names.
pub fn load_with_key(path: &std::path::Path) -> anyhow::Result<(muster_conf::Config, ClusterKey)> {
    let config = muster_conf::load(path)?.config;
    let key = ClusterKey::load(config.key_file.as_deref().context("the configuration names no key")?)?;
    Ok((config, key))
}
