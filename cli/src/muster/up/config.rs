//! The configuration of a trial cluster: the user's groups and policy, and nothing that reaches beyond this machine.

use std::hash::{BuildHasher, RandomState};
use std::net::{Ipv4Addr, TcpListener};

use anyhow::{Context, ensure};
use muster_conf::{Config, Controllers, Group, Hooks, Jobs, Partition, Provider, Rest, Smt, Ssh, Web};
use muster_model::Span;
use muster_proto::pb;
use nix::unistd::{User, geteuid};

use super::controllers::ControllerIndex;
use super::{Options, Place};
use crate::console::tell;

pub const MAX_AGENTS: usize = 4096;
const DEFAULT_NODES: u32 = 4;
const DEFAULT_CPUS: u32 = 4;

pub fn wanted(options: &Options) -> anyhow::Result<Config> {
    let Some(file) = &options.config else {
        let nodes = Some(format!("n[1-{}]", options.nodes.unwrap_or(DEFAULT_NODES)));
        let group = Group { nodes, cpus: options.cpus.or(Some(DEFAULT_CPUS)), ..Group::default() };
        let partition = Partition { groups: vec!["local".into()], default: true, ..Partition::default() };
        let groups = [("local".into(), group)].into();
        let partitions = [("batch".into(), partition)].into();
        return Ok(Config { groups, partitions, ..Config::default() });
    };
    let loaded = muster_conf::load(file)?;
    for warning in &loaded.warnings {
        tell(format_args!("warning: {warning}"));
    }
    let mut config = loaded.config;
    if config.rest.iter().flat_map(|rest| [&rest.tls_certificate, &rest.key_file, &rest.jwks_file]).any(Option::is_some)
    {
        tell(
            "warning: the files of [rest] are not used; a trial has no TLS or identity provider, and a key of its own",
        );
    }
    for group in config.groups.values_mut().filter(|group| group.cpus.is_none() && options.cpus.is_some()) {
        (group.cpus, group.sockets) = (options.cpus, None);
    }
    let count = agents(&config).len();
    ensure!(count <= MAX_AGENTS, "{count} nodes are always on, and `muster up` starts at most {MAX_AGENTS} agents");
    Ok(config)
}

/// What all `count` controllers share. [`ControllerIndex::config`] adds the keys that are each one's own.
pub fn localise(config: &mut Config, place: &Place, count: usize) -> anyhow::Result<()> {
    // Until the first reload, several controllers tell the nodes that they launch the port that is in their store.
    let last = muster_conf::load(&place.conf()).ok().map(|loaded| loaded.config);
    let (port, _held) = free_port(last.as_ref().filter(|_| count > 1).map(|last| last.port), count)?;
    // An open page, and a client that has been given the address, find it again after a restart.
    let wanted = config.web.as_ref().or(last.as_ref().and_then(|last| last.web.as_ref())).map(|web| web.listen.port());
    let (web_port, _also_held) = free_port(wanted, count)?;
    if let Some(wanted) = wanted.filter(|&wanted| wanted != web_port) {
        tell(format_args!("warning: port {wanted} is in use, so the status page has another"));
    }
    let known = config.rest.clone().or(last.and_then(|last| last.rest));
    let (rest_port, _) = free_port(known.map(|rest| rest.listen.port()), count)?;
    config.controller = Controllers(ControllerIndex::all(count).map(|index| index.address().to_string()).collect());
    config.never_lead.clear();
    config.port = port;
    config.web = Some(Web { listen: (Ipv4Addr::LOCALHOST, web_port).into(), ..config.web.take().unwrap_or_default() });
    let Rest { requests_per_second, user_tokens, max_token_lifespan, .. } = config.rest.take().unwrap_or_default();
    let listen = (Ipv4Addr::LOCALHOST, rest_port).into();
    config.rest = Some(Rest { listen, requests_per_second, user_tokens, max_token_lifespan, ..Rest::default() });
    (config.srun_ports, config.peer_port) = (None, None);
    config.key_file = Some(place.key());
    config.spool_dir = place.files().join("spool/%n");
    config.admins = User::from_uid(geteuid()).ok().flatten().map(|user| user.name).into_iter().collect();
    config.trust_declared = true;
    config.hooks = Hooks::default();
    config.ssh = Ssh::default();
    let usual = Jobs::default();
    (config.jobs.private_tmp, config.jobs.private_dirs) = (usual.private_tmp, usual.private_dirs);
    config.accounting.archive_dir = None;
    for group in config.groups.values_mut() {
        (group.smt, group.health_check, group.mounts) = (Smt::Idle, None, Vec::new());
        (group.private_tmp, group.scratch_dir) = (None, None);
        for gres in &mut group.gres {
            gres.files.clear();
        }
        if let Some(provider) = group.provider.as_mut().filter(|provider| !matches!(provider, Provider::Local { .. })) {
            *provider =
                Provider::Local { capacity: None, max_per_request: provider.max_per_request(), boot_time: None };
        }
    }
    Ok(())
}

/// A port that is free at every controller's address: `preferred`, or one from below the range that the kernel hands to
/// outgoing connections. The listeners hold it.
fn free_port(preferred: Option<u16>, count: usize) -> anyhow::Result<(u16, Vec<TcpListener>)> {
    let random = RandomState::new();
    let others = (0..100).map(|attempt| 20_000 + (random.hash_one(attempt) % 12_000) as u16);
    let hold = |port: u16| {
        let listeners = ControllerIndex::all(count).map(|index| TcpListener::bind((index.address(), port)).ok());
        Some((port, listeners.collect::<Option<_>>()?))
    };
    preferred
        .filter(|&port| port != 0)
        .into_iter()
        .chain(others)
        .find_map(hold)
        .context("cannot listen on the loopback address")
}

/// The nodes whose agents we start. The controller starts the others.
pub fn agents(config: &Config) -> Vec<String> {
    let fixed = config.groups.iter().filter(|(_, group)| group.provider.is_none());
    fixed.flat_map(|(name, group)| group.node_names(name)).collect()
}

/// The always-on nodes that a provider can give promptly.
pub fn launched_at_start(config: &Config, cluster: &pb::Cluster) -> Vec<String> {
    let mut wanted = Vec::new();
    for (name, group) in config.groups.iter().filter(|(_, group)| group.block.is_none()) {
        let Some(Provider::Local { boot_time, .. }) = group.provider else { continue };
        let short = cluster.groups.iter().any(|info| info.name == *name && !info.last_error.is_empty());
        if !short && boot_time <= Some(Span::from_secs(5)) && group.drain.is_none() {
            let is_off =
                |node: &String| cluster.nodes.iter().any(|info| info.name == *node && (info.down || info.drain));
            wanted.extend(group.node_names(name).into_iter().take(group.min as usize).filter(|node| !is_off(node)));
        }
    }
    wanted
}
