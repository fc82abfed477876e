//! The engine and all that works for it, from the start of a term to its end.

use std::sync::Arc;

use muster_core::verbs::JOBS_PER_TURN;
use muster_engine::{Engine, Setup, SharedLog};
use muster_model::{Arch, Uid};
use muster_proto::pb;
use muster_replication::{Ending, Term};
use muster_store::{self as store, Store};
use tokio::sync::{oneshot, watch};

use crate::configuration::Configuration;
use crate::daemon::Daemon;
use crate::hooks::Hooks;
use crate::providers::Providers;
use crate::runner::{Clock, Handle, Runner};
use crate::service::{Head, Shared};

/// Why this controller may schedule.
pub enum Mandate {
    /// With the term that it has if its store was once replicated.
    Alone(Option<pb::Term>),
    Elected(Term),
}

pub struct Serving {
    pub shared: Arc<Shared>,
    engine: Handle,
    providers: Providers,
    hooks: Hooks,
    /// It closes when the engine has been dropped.
    running: watch::Receiver<()>,
}

impl Serving {
    pub async fn start(
        daemon: &Arc<Daemon>,
        configuration: Configuration,
        store: Store,
        mandate: Mandate,
    ) -> anyhow::Result<Self> {
        let (head, term, log): (_, _, Option<Box<dyn SharedLog>>) = match mandate {
            Mandate::Alone(term) => (Head::Only, term, None),
            Mandate::Elected(term) => {
                (Head::OneOfSeveral(daemon.replication.own_address().await), Some(term.message()), Some(Box::new(term)))
            }
        };
        let setup = Setup {
            config: configuration.config.clone(),
            text: configuration.text.clone(),
            key: daemon.key.clone(),
            own_uid: Uid(nix::unistd::geteuid().as_raw()),
            own_arch: Arch::NATIVE,
            time_zone: muster_engine::TimeZone::system(),
            jobs_per_turn: JOBS_PER_TURN,
            host: daemon.replication.own_name(),
            term,
            log,
        };
        let (handle, inbox) = Handle::new();
        let providers = Providers::new(
            daemon.key.clone(),
            handle.clone(),
            &daemon.initial.state_dir,
            daemon.metrics.clone(),
            term.is_some(),
        );
        let hooks = Hooks::start(handle.clone());

        let (started, start) = oneshot::channel();
        let (is_running, running) = watch::channel(());
        let state_dir = daemon.initial.state_dir.clone();
        let owned = (handle.clone(), providers.clone(), hooks.clone(), daemon.metrics.clone());
        std::thread::Builder::new().name("engine".into()).spawn(move || {
            let _is_running = is_running;
            let (handle, providers, hooks, metrics) = owned;
            let mut clock = Clock::new();
            let engine = match Engine::new(store, setup, clock.read().now) {
                Ok(engine) => engine,
                Err(error) => return drop(started.send(Err(store::unusable(&state_dir, &error)))),
            };
            if started.send(Ok(engine.revocations())).is_err() {
                return;
            }
            if let Err(error) = Runner::new(engine, handle, clock, providers, hooks, metrics).run(inbox) {
                tracing::error!("{}", store::unusable(&state_dir, &error));
                std::process::exit(1);
            }
        })?;
        let shared = Arc::new(Shared::new(daemon.clone(), handle.clone(), start.await??, head, configuration));
        Ok(Self { shared, engine: handle, providers, hooks, running })
    }

    pub async fn engine_stopped(&self) {
        let _ = self.running.clone().changed().await;
    }

    pub async fn stop(self, ending: Ending, is_end_of_trial: bool) {
        if ending == Ending::Voluntary {
            self.hooks.let_finish();
        }
        self.engine.stop();
        self.engine_stopped().await;
        if is_end_of_trial {
            self.providers.shut_down().await;
        } else {
            self.providers.abandon_releases().await;
        }
    }
}
