//! Calls to providers. Each runs by itself, and its answer goes back to the engine like any other input.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use muster_core::domain::{GroupId, Instance, LaunchToken};
use muster_core::verbs::LaunchError;
use muster_core::{LaunchCall, Listing, State};
use muster_engine::requests::ledgers::{ReadLedger, WriteLedger};
use muster_engine::{Engine, Input, ListedInstance, ProviderAnswer};
use muster_proto::tls::ClusterKey;
use muster_proto::token;
use muster_providers::{Error, Launch, Ledgers, NodeTicket, Provider};
use muster_store::{Document, Store};
use muster_web::{Call, Metrics, Outcome};
use tokio::task::JoinSet;

use crate::runner::Handle;

const MARK_BYTES: usize = 6;

/// What a provider was built from: the cluster's name and the group's configuration.
type Settings = (String, muster_conf::Group);
type BuiltProvider = Result<Arc<dyn Provider>, Error>;

#[derive(Clone)]
pub struct Providers {
    key: Arc<ClusterKey>,
    engine: Handle,
    ledgers: Arc<dyn Ledgers>,
    metrics: Metrics,
    /// The store is replicated or once was, so another host may have launched its instances.
    may_have_predecessor: bool,
    runtime: tokio::runtime::Handle,
    releases: Arc<Mutex<JoinSet<()>>>,
    built: Arc<Mutex<HashMap<GroupId, (Settings, BuiltProvider)>>>,
}

struct StoredLedgers {
    engine: Handle,
    store: PathBuf,
}

#[async_trait::async_trait]
impl Ledgers for StoredLedgers {
    async fn read(&self, name: &str) -> Result<Option<Vec<u8>>, String> {
        let body = self.engine.query(ReadLedger(name.into())).await;
        Ok(body.map_err(|status| status.message().to_owned())?.map(Vec::from))
    }

    async fn write(&self, name: &str, body: Vec<u8>) -> Result<(), String> {
        let written = self.engine.command(WriteLedger { name: name.into(), body: body.into() }).await;
        written.map_err(|status| status.message().into())
    }

    async fn read_copy(&self, name: &str) -> Result<Option<Vec<u8>>, String> {
        let body = Store::open_reader(&self.store).and_then(|store| store.document(&Document::Ledger(name.into())));
        Ok(body.map_err(|error| error.to_string())?.filter(|body| !body.is_empty()).map(Vec::from))
    }
}

fn own(instance: &muster_providers::Instance) -> Instance {
    Instance {
        node: instance.node.as_str().into(),
        id: instance.id.as_str().into(),
        interrupted: instance.interrupted,
        switch: instance.topology.as_deref().map(Into::into),
    }
}

/// A group that an earlier release removed has no name on record.
fn cluster_name(state: &State, group: GroupId) -> &str {
    let recorded = &state.group(group).record.cluster;
    if recorded.is_empty() { &state.config.cluster } else { recorded }
}

/// A launch's token as its provider is told it.
fn marked_token(cluster_mark: &str, token: LaunchToken) -> String {
    format!("{cluster_mark}-{token}")
}

fn is_marked_foreign(own_mark: &str, instance: &muster_providers::Instance) -> bool {
    let Some((mark, _)) = instance.token.as_deref().and_then(|token| token.split_once('-')) else { return false };
    let is_mark = mark.len() == 2 * MARK_BYTES && mark.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_mark && mark != own_mark
}

impl Providers {
    /// Calls will run on the runtime of the calling thread.
    pub fn new(
        key: Arc<ClusterKey>,
        engine: Handle,
        state_dir: &Path,
        metrics: Metrics,
        may_have_predecessor: bool,
    ) -> Self {
        let ledgers = Arc::new(StoredLedgers { engine: engine.clone(), store: muster_store::path_in(state_dir) });
        Self {
            key,
            engine,
            ledgers,
            metrics,
            may_have_predecessor,
            runtime: tokio::runtime::Handle::current(),
            built: Arc::default(),
            releases: Arc::default(),
        }
    }

    fn provider(&self, state: &State, id: GroupId) -> BuiltProvider {
        let group = state.group(id);
        let mut built = self.built.lock().unwrap_or_else(PoisonError::into_inner);
        let settings = (cluster_name(state, id).to_owned(), group.config().clone());
        if built.get(&id).is_none_or(|(earlier, _)| *earlier != settings) {
            // A group that has been removed still has instances to give back.
            let mut config = (*state.config).clone();
            config.cluster.clone_from(&settings.0);
            config.groups.insert(group.record.name.to_string(), group.config().clone());
            let provider = muster_providers::build(&group.record.name, &config, self.ledgers.clone());
            if let (Ok(provider), true) = (&provider, self.may_have_predecessor) {
                provider.inherit(self.on_record(state, id));
            }
            built.insert(id, (settings, provider));
        }
        built[&id].1.clone()
    }

    fn on_record(&self, state: &State, group: GroupId) -> Vec<muster_providers::Instance> {
        let mark = self.cluster_mark(state, group);
        let instance = |&node: &_| {
            let rental = state.node(node).record.rental.as_ref()?;
            Some(muster_providers::Instance {
                node: state.node(node).name().to_string(),
                id: rental.instance.as_ref()?.to_string(),
                token: Some(marked_token(&mark, rental.token)),
                ..Default::default()
            })
        };
        state.group(group).nodes.iter().filter_map(instance).collect()
    }

    fn spawn<T: Send + 'static, F: Future<Output = Result<T, Error>> + Send>(
        &self,
        engine: &Engine,
        group: GroupId,
        kind: Call,
        call: impl FnOnce(Arc<dyn Provider>) -> F + Send + 'static,
        answer: impl FnOnce(Result<T, Error>) -> ProviderAnswer + Send + 'static,
    ) {
        let state = engine.core().state();
        let provider = self.provider(state, group);
        let name = state.group(group).record.name.clone();
        let generation = engine.generation();
        let handle = self.engine.clone();
        let metrics = self.metrics.clone();
        let work = async move {
            if !handle.still_leads().await {
                return;
            }
            let began = Instant::now();
            let result = async { call(provider?).await }.await;
            let outcome = match &result {
                Ok(_) => Outcome::Ok,
                Err(Error::Shortfall(_)) => Outcome::Shortfall,
                Err(Error::Failed(_)) => Outcome::Failed,
                Err(Error::Unknown(_)) => Outcome::Unknown,
            };
            if let Err(error) = &result {
                tracing::warn!("the provider of group {name}: {kind:?}: {}", error.to_string().escape_debug());
            }
            metrics.provider_call(&name, kind, outcome, began.elapsed());
            handle.tell(Input::Provider(generation, answer(result)), ());
        };
        if matches!(kind, Call::Release) {
            let mut releases = self.releases.lock().unwrap_or_else(PoisonError::into_inner);
            while releases.try_join_next().is_some() {}
            releases.spawn_on(work, &self.runtime);
        } else {
            self.runtime.spawn(work);
        }
    }

    /// At the end of a term. The next engine releases those nodes itself, and may then launch them again.
    pub async fn abandon_releases(&self) {
        let mut releases = std::mem::take(&mut *self.releases.lock().unwrap_or_else(PoisonError::into_inner));
        releases.shutdown().await;
    }

    /// Starts each launch's token. Two clusters may share one provider account, and may even have one name.
    fn cluster_mark(&self, state: &State, group: GroupId) -> String {
        let bytes = self.key.derive("launch", cluster_name(state, group).as_bytes());
        bytes[..MARK_BYTES].iter().map(|byte| format!("{byte:02x}")).collect()
    }

    pub fn launch(&self, engine: &Engine, call: LaunchCall) {
        let state = engine.core().state();
        let config = &state.config;
        let token = call.token.to_string();
        let ticket = |&node: &_| {
            let name = state.node(node).name().to_string();
            NodeTicket {
                join_token: token::for_launch(&self.key, &config.controller, config.port, &name, &token),
                name,
                is_up: state.node(node).link.connected,
            }
        };
        let request = Launch {
            token: marked_token(&self.cluster_mark(state, call.group), call.token),
            nodes: call.nodes.iter().map(ticket).collect(),
            min: call.min,
            is_repeat: call.is_repeat,
        };
        let error = |error| match error {
            Error::Shortfall(text) => LaunchError::Shortfall(text),
            Error::Failed(text) => LaunchError::Failed(text),
            Error::Unknown(text) => LaunchError::Unknown(text),
        };
        self.spawn(
            engine,
            call.group,
            Call::Launch,
            |provider| async move { provider.launch(&request).await },
            move |result| {
                ProviderAnswer::Launched(call, result.map(|given| given.iter().map(own).collect()).map_err(error))
            },
        );
    }

    pub fn release(&self, engine: &Engine, group: GroupId, instances: Vec<Instance>) {
        let theirs = |instance: &Instance| muster_providers::Instance {
            node: instance.node.to_string(),
            id: instance.id.to_string(),
            ..Default::default()
        };
        let request: Vec<_> = instances.iter().map(theirs).collect();
        self.spawn(
            engine,
            group,
            Call::Release,
            |provider| async move { provider.release(&request).await },
            move |result| ProviderAnswer::Released(group, instances, result.map_err(|error| error.to_string())),
        );
    }

    pub fn list(&self, engine: &Engine, listing: Listing) {
        let group = listing.group;
        let mark = self.cluster_mark(engine.core().state(), group);
        let listed = move |instance: muster_providers::Instance| ListedInstance {
            instance: own(&instance),
            is_marked_foreign: is_marked_foreign(&mark, &instance),
            failure: instance.failure,
        };
        let answer = move |result: Result<Vec<_>, Error>| {
            let result = result.map(|instances| instances.into_iter().map(listed).collect());
            ProviderAnswer::Listed(listing, result.map_err(|error| error.to_string()))
        };
        self.spawn(engine, group, Call::List, |provider| async move { provider.list().await }, answer);
    }

    /// At the end of a trial, when nobody is left to release what is still on.
    pub async fn shut_down(&self) {
        std::mem::take(&mut *self.releases.lock().unwrap_or_else(PoisonError::into_inner)).detach_all();
        let built = std::mem::take(&mut *self.built.lock().unwrap_or_else(PoisonError::into_inner));
        for provider in built.into_values().filter_map(|(_, provider)| provider.ok()) {
            provider.shut_down().await;
        }
    }
}
