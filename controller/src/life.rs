//! The controller's life: alone or as one of several, and from the one to the other at a reload.

use std::sync::Arc;

use anyhow::Context;
use muster_conf::Config;
use muster_proto::pb;
use muster_proto::tls::{ClusterKey, Identity};
use muster_replication::{Departure, Ending, Replication};
use muster_rest::KeyState;
use muster_store::{self as store, StateDir, Store};
use muster_web::Metrics;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::watch;

use crate::configuration::{self, Configuration};
use crate::daemon::Daemon;
use crate::front::Front;
use crate::serving::{Mandate, Serving};
use crate::{Arguments, listeners};

enum Next {
    Stop,
    /// The number of controllers has changed.
    GoOnWith(Box<Configuration>),
}

struct Signals {
    terminate: Signal,
    interrupt: Signal,
    hangup: Signal,
}

impl Signals {
    /// Reloads at each SIGHUP meanwhile.
    async fn stop_request(&mut self, front: &Front) {
        loop {
            tokio::select! {
                _ = self.terminate.recv() => return,
                _ = self.interrupt.recv() => return,
                _ = self.hangup.recv() => drop(tokio::spawn(configuration::reload_at_signal(listeners::socket_path(&front.daemon().initial)))),
            }
        }
    }
}

pub async fn run(arguments: Arguments) -> anyhow::Result<()> {
    let mut signals = Signals {
        terminate: signal(SignalKind::terminate())?,
        interrupt: signal(SignalKind::interrupt())?,
        hangup: signal(SignalKind::hangup())?,
    };
    prepare_process(arguments.trial)?;
    let config_path = arguments.conf.unwrap_or_else(muster_conf::default_path);
    let mut configuration = Configuration::from_file(&config_path)?;
    let initial = Config::clone(&configuration.config);
    let key = Arc::new(ClusterKey::load(initial.key_file.as_deref().context("the configuration names no key")?)?);
    let credentials = key.credentials(&Identity::Controller)?;

    if let Some(backup) = &arguments.restore {
        store::restore(backup, &initial.state_dir)?;
    }
    let replication =
        Replication::new(StateDir::lock(&initial.state_dir)?, config_path.clone(), &initial, &credentials);
    let mut alone = replication.open_alone(&initial)?;
    if alone.as_ref().is_some_and(|(store, _)| store.is_empty().unwrap_or(false)) {
        replication.check_new_store(&initial).await.map_err(anyhow::Error::msg)?;
    }
    let daemon = Arc::new(Daemon {
        config_path,
        initial,
        key,
        token_key: watch::Sender::new(KeyState::Awaited),
        credentials,
        replication,
        metrics: Metrics::new(),
        is_trial: arguments.trial,
    });
    let front = Front::new(daemon.clone());
    let mut listening = Some(listeners::Bound::new(&daemon.initial)?);
    loop {
        let mut listen = || listening.take().map_or(Ok(()), |bound| bound.serve(&front));
        let next = match alone {
            Some((store, term)) => {
                let serving = Serving::start(&daemon, configuration, store, Mandate::Alone(term)).await?;
                front.open(&serving);
                listen()?;
                run_alone(&front, serving, &mut signals).await
            }
            None => {
                listen()?;
                run_replicated(&front, &configuration, &mut signals).await?
            }
        };
        let Next::GoOnWith(next) = next else { return Ok(()) };
        configuration = *next;
        alone = daemon.replication.open_alone(&configuration.config)?;
    }
}

fn prepare_process(is_trial: bool) -> nix::Result<()> {
    if is_trial {
        nix::sys::prctl::set_pdeathsig(nix::sys::signal::Signal::SIGTERM)?;
    }
    nix::sys::stat::umask(nix::sys::stat::Mode::from_bits_truncate(0o022));
    // Keeps keys and users' environments out of core files. Another user's daemon holds only that user's.
    if nix::unistd::geteuid().is_root() {
        nix::sys::prctl::set_dumpable(false)?;
    }
    listeners::raise_file_limit();
    Ok(())
}

/// All that was acknowledged is durable already, so at the end there is nothing to save.
async fn run_alone(front: &Front, serving: Serving, signals: &mut Signals) -> Next {
    let mut reloads = serving.shared.configuration.subscribe();
    let next = loop {
        tokio::select! {
            () = signals.stop_request(front) => break Next::Stop,
            Ok(()) = reloads.changed() => {
                let configuration = reloads.borrow_and_update().clone();
                if configuration.config.controller.are_several() {
                    break Next::GoOnWith(Box::new(configuration));
                }
                front.daemon().replication.rename_alone(&configuration.config.controller[0]);
            }
        }
    };
    front.close();
    serving.stop(Ending::Voluntary, matches!(next, Next::Stop) && front.daemon().is_trial).await;
    next
}

async fn run_replicated(front: &Front, own: &Configuration, signals: &mut Signals) -> anyhow::Result<Next> {
    let daemon = front.daemon();
    let stop = async {
        signals.stop_request(front).await;
        if daemon.replication.leadership().borrow().is_sender
            && let Err(problem) = daemon.replication.hand_over(None).await
        {
            tracing::warn!("stopping without a successor: {problem}");
        }
    };
    let mut serving = None;
    let next = tokio::select! {
        error = lead_when_elected(front, &mut serving) => Err(error),
        () = stop => Ok(Next::Stop),
        outcome = daemon.replication.run(&own.config, &own.text) => match outcome? {
            Departure::Alone(text) => {
                tracing::info!("this is the only controller now");
                Ok(Next::GoOnWith(Box::new(Configuration::of_cluster(&text, &daemon.initial)?)))
            }
            Departure::Removed => {
                let _ = std::fs::remove_file(listeners::socket_path(&daemon.initial));
                let folder = daemon.initial.state_dir.display();
                tracing::info!("this host is no longer a controller; disable musterctld here, and remove {folder}");
                Ok(Next::Stop)
            }
        },
    };
    front.close();
    if let Some(serving) = serving {
        serving.stop(Ending::Voluntary, daemon.is_trial && matches!(next, Ok(Next::Stop))).await;
    }
    next
}

/// One term after another. `serving` has the present one, so that the caller can stop it.
async fn lead_when_elected(front: &Front, serving: &mut Option<Serving>) -> anyhow::Error {
    loop {
        if let Err(error) = lead_once(front, serving).await {
            return error;
        }
    }
}

async fn lead_once(front: &Front, serving: &mut Option<Serving>) -> anyhow::Result<()> {
    let daemon = front.daemon();
    let term = daemon.replication.next_term().await?;
    let state_dir = &daemon.initial.state_dir;
    let open = || -> Result<_, store::Error> {
        let store = Store::open_reader(&store::path_in(state_dir))?;
        Ok((store.configuration()?.unwrap_or_default(), store))
    };
    let (text, store) = open().map_err(|error| store::unusable(state_dir, &error))?;
    let configuration = Configuration::of_cluster(&text, &daemon.initial)?;
    let present = serving.insert(Serving::start(daemon, configuration, store, Mandate::Elected(term.clone())).await?);
    front.open(present);
    let ending = tokio::select! {
        ending = term.ending() => ending,
        () = present.engine_stopped() => Ending::Deposed,
    };
    front.close();
    if ending == Ending::Deposed {
        let pb::Term { number, .. } = term.message();
        tracing::warn!("this controller has stopped scheduling, since no majority confirms its term {number}");
    }
    if let Some(present) = serving.take() {
        present.stop(ending, false).await;
    }
    Ok(())
}
