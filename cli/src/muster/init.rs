//! `muster init`: a key, a first configuration and running daemons on the head node.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::fs;
use std::net::{IpAddr, ToSocketAddrs};
use std::time::{Duration, Instant};

use anyhow::{bail, ensure};
use muster_conf::{Comments, Config, Controllers, Group, Partition, Smt};
use muster_model::{Arch, Memory};
use muster_proto::client::Client;
use muster_proto::pb;

use crate::console::print;
use crate::setup::head_node::{self, Written};
use crate::setup::{join_line, services, short_host_name};

#[derive(clap::Args)]
pub struct Options {
    /// The cluster's name
    #[arg(long, value_name = "NAME", default_value = "muster")]
    cluster: String,
    /// The name or address at which the other hosts reach this one; by default it is worked out. For several
    /// controllers, three or five with commas between, this host among them
    #[arg(long, value_name = "HOST", value_delimiter = ',', value_parser = trimmed)]
    controller: Vec<String>,
    /// Those of the controllers that vote and keep a copy of the store, but never schedule
    #[arg(long, value_name = "HOST", value_delimiter = ',', value_parser = trimmed, requires = "controller")]
    never_lead: Vec<String>,
    /// Run no jobs on this host
    #[arg(long)]
    no_jobs: bool,
    /// Write the files, but start nothing
    #[arg(long)]
    no_start: bool,
}

fn trimmed(text: &str) -> Result<String, Infallible> {
    Ok(text.trim().into())
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    let path = std::path::absolute(muster_conf::default_path())?;
    if path.exists() {
        bail!("{} exists, so this host is set up; `muster token` lets another host join", path.display());
    }
    let host = short_host_name()?;
    let text = first_configuration(&options, &host);
    let config = muster_conf::parse(&text, "the new configuration")?.config;
    let others = head_node::other_controllers(&config)?;
    let Written { key, awaits_others } = head_node::write_files(&path, &text, &config)?;
    print("Hosts that join will switch SMT off; to leave it on, set smt = \"idle\" there.")?;

    // Where it runs no jobs, the agent still passes commands on while this host's controller is away.
    let daemons: &[&str] =
        if options.no_jobs && others.is_empty() { &["musterctld"] } else { &["musterctld", "musterd"] };
    let has_started = services::start(daemons, !options.no_start)?;
    if awaits_others {
        return print(
            "\nThe key was here already, so this controller does not start alone. It catches up with the others, or forms a \
             new cluster with them once all run with this file and the key.",
        );
    }
    if has_started {
        await_nodes(&config).await?;
    }
    if !others.is_empty() {
        print("\nTo add the other controllers, which get the cluster's key, run here:\n")?;
        for name in others {
            print(format_args!("    muster token --controller {name} | ssh {name} muster join"))?;
        }
        print(
            "\nOr run on each the line that `muster token` prints for it. With `muster join --no-jobs` it runs no jobs.",
        )?;
    }
    print(format_args!("\nTo add many hosts at once, run here:\n\n    {}", join_line::WITH_PDSH))?;
    print(format_args!(
        "\nOr on each other host, within the hour, run as root:\n\n    {}\n",
        join_line::command(&config, &key, join_line::USUAL_VALIDITY)
    ))
}

fn first_configuration(options: &Options, host: &str) -> String {
    let controller =
        if options.controller.is_empty() { vec![reachable_name(host)] } else { options.controller.clone() };
    let mut config = Config {
        cluster: options.cluster.clone(),
        controller: Controllers(controller),
        never_lead: options.never_lead.clone(),
        ..Config::default()
    };
    let mut comments = Comments::new();
    let mut comment = |key: &str, text: &str| comments.insert(key.into(), text.into());
    comment(
        "",
        "The whole cluster's configuration: the nodes get it from the controller.\nAfter a change, run `muster check` and `scontrol reconfigure`.",
    );
    comment("cluster", "");
    if config.controller.are_several() {
        comment("controller", "One of them leads, and a majority must be up. `muster controllers` shows them.");
        comment("never_lead", "Those that vote and keep a copy of the store, but never schedule.");
    } else {
        comment("controller", "Where the other hosts reach this one.");
    }

    config.groups.insert("compute".into(), Group { open: true, smt: Smt::Off, ..Group::default() });
    comment("groups.compute", "The hosts that run `muster join`. Their cores, memory and GPUs are detected.");
    comment(
        "groups.compute.smt",
        "Their agents switch SMT off. With \"idle\" it stays on, and sibling threads stay unused.",
    );
    if !options.no_jobs {
        config.groups.insert("head".into(), Group { nodes: Some(host.into()), weight: 10, ..Group::default() });
        comment("groups.head", &format!("This host: {}. To run no jobs here, remove the group.", hardware()));
        comment("groups.head.weight", "Heavier nodes are used last.");
    }
    let groups = config.groups.keys().cloned().collect();
    config.partitions.insert("batch".into(), Partition { groups, default: true, ..Partition::default() });
    comment("partitions.batch.max_time", "With a limit, like \"2d\", short jobs can fill the gaps before large ones.");
    muster_conf::to_commented_toml(&config, &comments)
}

/// The host's name if that leads to one of its outward addresses, or else such an address.
fn reachable_name(host: &str) -> String {
    let interfaces = nix::ifaddrs::getifaddrs().into_iter().flatten();
    let own: Vec<IpAddr> = interfaces
        .filter(|interface| interface.flags.contains(nix::net::if_::InterfaceFlags::IFF_RUNNING))
        .filter_map(|interface| Some(interface.address?.as_sockaddr_in()?.ip().into()))
        .filter(|address: &IpAddr| !address.is_loopback())
        .collect();
    if (host, 0).to_socket_addrs().into_iter().flatten().any(|address| own.contains(&address.ip())) {
        return host.into();
    }
    own.first().map_or("localhost".into(), ToString::to_string)
}

fn hardware() -> String {
    let cpus = fs::read_dir("/sys/devices/system/cpu").into_iter().flatten().flatten();
    let cores: BTreeSet<String> =
        cpus.filter_map(|cpu| fs::read_to_string(cpu.path().join("topology/thread_siblings_list")).ok()).collect();
    let memory = Memory(nix::sys::sysinfo::sysinfo().map_or(0, |system| system.ram_total() >> 20));
    format!("{} cores, {memory} of memory, {}", cores.len(), Arch::NATIVE)
}

/// Waits for the nodes, so that the user's next command finds a cluster.
async fn await_nodes(config: &Config) -> anyhow::Result<()> {
    let mut control = Client::at(&config.run_dir.join("controller.sock")).control();
    let deadline = Instant::now() + Duration::from_secs(60);
    while !control
        .get_cluster(pb::ClusterFilter::without_reservations())
        .await
        .is_ok_and(|cluster| cluster.get_ref().nodes.iter().all(|node| node.responding))
    {
        ensure!(Instant::now() < deadline, "the daemons did not come up within a minute; run `muster doctor`");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    Ok(())
}
