//! `musterctld`: holds the cluster's state and decides.
//!
//! One thread, the `runner`, owns the engine. The `service`s hand it requests and reports, and the
//! `providers` and `hooks` carry out what it asks for. Commands and agents are served on separate threads, so that
//! thousands of agents connecting at once hold up no command.

mod hooks;
mod listeners;
mod providers;
mod runner;
mod service;

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Context;
use clap::Parser;
use muster_core::verbs::JOBS_PER_TURN;
use muster_engine::{Engine, Setup};
use muster_model::Uid;
use muster_proto::tls::ClusterKey;
use muster_store::{self as store, Store};
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::prelude::*;

use crate::providers::Providers;
use crate::runner::{Clock, Handle, Runner};

/// Muster's controller. It runs in the foreground and logs to standard error; SIGHUP reloads the configuration.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    /// The cluster's muster.toml [default: $MUSTER_CONF, or /etc/muster/muster.toml]
    #[arg(long, value_name = "FILE")]
    conf: Option<PathBuf>,
    /// Start from a file that `muster backup` wrote. The state folder must hold no store yet.
    #[arg(long, value_name = "FILE")]
    restore: Option<PathBuf>,
    /// End with the parent process, and leave none of a local provider's nodes behind
    #[arg(long)]
    trial: bool,
    /// Log each job's submission, start and end
    #[arg(long, short)]
    verbose: bool,
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let level = if arguments.verbose { tracing::Level::DEBUG } else { tracing::Level::INFO };
    let own =
        tracing_subscriber::filter::Targets::new().with_target("muster", level).with_default(tracing::Level::WARN);
    let log = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_target(false)
        .with_ansi(std::io::stderr().is_terminal());
    // The journal stamps each line itself.
    let log = if std::env::var_os("JOURNAL_STREAM").is_some() { log.without_time().boxed() } else { log.boxed() };
    tracing_subscriber::registry().with(log).with(own).init();

    match listeners::runtime().context("cannot start").and_then(|runtime| runtime.block_on(run(arguments))) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("musterctld: error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

async fn run(arguments: Arguments) -> anyhow::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut hangup = signal(SignalKind::hangup())?;
    if arguments.trial {
        nix::sys::prctl::set_pdeathsig(nix::sys::signal::Signal::SIGTERM)?;
    }
    nix::sys::stat::umask(nix::sys::stat::Mode::from_bits_truncate(0o022));
    // Keeps keys and users' environments out of core files. Another user's daemon holds only that user's.
    if nix::unistd::geteuid().is_root() {
        nix::sys::prctl::set_dumpable(false)?;
    }
    listeners::raise_file_limit();
    let path = arguments.conf.unwrap_or_else(muster_conf::default_path);
    let loaded = muster_conf::load(&path)?;
    for warning in &loaded.warnings {
        tracing::warn!("{warning}");
    }
    let config = Arc::new(loaded.config);
    let key = Arc::new(ClusterKey::load(config.key_file.as_deref().context("the configuration names no key")?)?);

    if let Some(backup) = &arguments.restore {
        store::restore(backup, &config.state_dir)?;
    }
    let store = Store::open(&config.state_dir)?;
    let network = listeners::bind_network(&config)?;
    let socket_path = listeners::socket_path(&config);
    let socket = listeners::bind_socket(&socket_path)?;

    let metrics = muster_web::Metrics::new();
    let (handle, inbox) = Handle::new();
    let providers = Providers::new(key.clone(), handle.clone(), metrics.clone());
    let own_uid = Uid(nix::unistd::geteuid().as_raw());
    let setup =
        Setup { config: config.clone(), text: loaded.text, key: key.clone(), own_uid, jobs_per_turn: JOBS_PER_TURN };
    let mut clock = Clock::new();
    let engine =
        Engine::new(store, setup, clock.read().now).map_err(|error| store::unusable(&config.state_dir, &error))?;
    let revocations = engine.revocations();
    let runner = Runner::new(engine, handle.clone(), clock, providers.clone(), metrics.clone());
    let state_dir = config.state_dir.clone();
    std::thread::Builder::new().name("engine".into()).spawn(move || {
        if let Err(error) = runner.run(&inbox) {
            tracing::error!("{}", store::unusable(&state_dir, &error));
            std::process::exit(1);
        }
    })?;

    let shared = Arc::new(service::Shared::new(handle.clone(), revocations, key, path, &config));
    listeners::serve_network(network, shared.clone())?;
    if let Some(web) = &config.web {
        let hosts = web.hosts.iter().chain([&config.controller]).cloned().collect();
        muster_web::spawn(web.listen, hosts, &socket_path, metrics)?;
    }
    tracing::info!(
        "controller of cluster {} is listening at port {} and {}",
        config.cluster,
        config.port,
        socket_path.display()
    );
    let commands = listeners::serve_socket(socket, shared.clone());
    tokio::pin!(commands);
    loop {
        tokio::select! {
            result = &mut commands => return result,
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
            _ = hangup.recv() => {
                if let Err(status) = shared.reload().await {
                    tracing::error!("the configuration stays as it was: {}", status.message());
                }
            }
        }
    }
    // All that was acknowledged is durable already, so there is nothing to save.
    handle.stop().await;
    if arguments.trial {
        providers.shut_down().await;
    }
    Ok(())
}
