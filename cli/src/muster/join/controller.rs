//! `muster join` with a controller's token: the key and the configuration, and then the daemons.

use std::net::SocketAddr;
use std::path::Path;

use anyhow::{bail, ensure};
use muster_conf::{Config, Loaded};
use muster_proto::own_host;
use muster_proto::tls::ClusterKey;
use muster_proto::token::{self, Enrolled, Token};

use super::Options;
use crate::console::{print, tell};
use crate::output::clean;
use crate::setup::{controller_files, is_this_host, join_line, services, short_host_name};

pub async fn join(token: &Token, name: &str, folder: &Path, options: &Options) -> anyhow::Result<()> {
    let key_file = folder.join("muster.key");
    check_host(token, name, folder, &key_file, options)?;
    let files = token.fetch_controller_files().await?;
    let loaded = muster_conf::parse(&files.configuration, "the cluster's configuration")?;
    // With any other file, musterctld would start a cluster of its own.
    let controllers = &loaded.config.controller;
    ensure!(
        controllers.are_several() && controllers.iter().any(|host| host == name),
        "the cluster's configuration does not have {name} among several controllers, so nothing was written"
    );
    if let Some(file) = controller_files::own_history(&loaded.config.state_dir) {
        bail!(
            "{} is from an earlier controller, and this one must start empty. Move {} aside, and join with a new token; \
             nothing was written",
            file.display(),
            loaded.config.state_dir.display()
        );
    }
    let (config, text) = as_own(loaded, name);

    // The configuration goes last, so that a host which has it has both.
    let path = std::path::absolute(muster_conf::default_path())?;
    token::write_privately(&key_file, &files.key)?;
    let key = ClusterKey::load(&key_file)?;
    token::write_privately(&path, text.as_bytes())?;
    print(format_args!("Wrote {} and the cluster's key beside it: this host is controller {name}.", path.display()))?;

    if !options.no_jobs {
        enrol_as_node(&config, &key, folder).await?;
    }
    // Where it runs no jobs, the agent still passes commands on while this host's controller is away.
    services::start(&["musterctld", "musterd"], !options.no_start)?;
    print("musterctld catches up by itself; `muster controllers` shows it as a standby once it has a vote.")
}

/// All that can be checked before the token is spent.
fn check_host(token: &Token, name: &str, folder: &Path, key_file: &Path, options: &Options) -> anyhow::Result<()> {
    let host = short_host_name()?;
    ensure!(
        is_this_host(name),
        "this token is for the controller {}, which is neither the name of this host, {host}, nor one of its addresses",
        clean(name)
    );
    ensure!(
        !key_file.exists() || ClusterKey::load(key_file).is_ok_and(|key| token.is_made_with(&key)),
        "{} is not this cluster's key; move it aside, and run this again",
        key_file.display()
    );
    let Some(enrolled) = Enrolled::load(folder).ok().flatten() else {
        return Ok(());
    };
    ensure!(
        enrolled.node == host,
        "this host is the node {}, but with the key its agent would call itself {host}; make the host's name that of \
         the node first",
        enrolled.node
    );
    if options.no_jobs {
        tell("warning: --no-jobs has no effect on a host that has joined before; drain or delete its node instead");
    }
    Ok(())
}

/// The configuration in force has the key's path and the addresses of another controller's host.
fn as_own(Loaded { config, text, .. }: Loaded, name: &str) -> (Config, String) {
    // Debian gives a host's own name a loopback address.
    let address = own_host::own_addresses(name).find(|address| !address.is_loopback() || name.parse() == Ok(*address));
    let listen = config.listen.and_then(|listen| if listen.is_unspecified() { Some(listen) } else { address });
    let mut own = Config { key_file: None, listen, ..config.clone() };
    let listeners =
        own.web.iter_mut().map(|web| &mut web.listen).chain(own.rest.iter_mut().map(|rest| &mut rest.listen));
    for listen in listeners.filter(|listen| !listen.ip().is_loopback() && !listen.ip().is_unspecified()) {
        *listen = SocketAddr::new(address.unwrap_or([127, 0, 0, 1].into()), listen.port());
    }
    if own == config {
        return (own, text);
    }
    for change in muster_conf::changes(&config, &own) {
        tell(format_args!("changed for this host, in a file without the comments: {change}"));
    }
    let text = muster_conf::to_toml(&own);
    (own, text)
}

/// Only an enrolment puts a host in the open group. One that has enrolled before keeps its certificate.
async fn enrol_as_node(config: &Config, key: &ClusterKey, folder: &Path) -> anyhow::Result<()> {
    let host = short_host_name()?;
    if config.groups.iter().any(|(name, group)| group.node_names(name).contains(&host)) {
        return Ok(());
    }
    let token = Token::parse(&join_line::command(config, key, join_line::USUAL_VALIDITY), false)?;
    if let Err(error) = token.enrol(&host, folder).await {
        // A host that is being rebuilt is refused the name that it has, and its agent goes by the key.
        tell(format_args!(
            "if `sinfo -N` does not list {host} once its agent runs, name it in a group's `nodes`; it was not enrolled \
             afresh ({})",
            error.to_string().split(';').next().unwrap_or_default()
        ));
    }
    Ok(())
}
