//! Where the controller is. Where there are several, each of them keeps the agent told which one leads.
//!
//! So the agent need not find out by silence that a leader has gone: it hears of the next as soon as that is elected.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use muster_agent_logic::Leaders;
use muster_proto::pb::controllers_client::ControllersClient;
use muster_proto::relay::{self, CONTROLLERS_HEADER};
use muster_proto::{pb, tls};
use tokio::sync::watch;
use tokio::task::AbortHandle;
use tonic::metadata::MetadataMap;
use tonic::transport::{Channel, ClientTlsConfig, Endpoint};
use tracing::info;

use crate::events::{Event, Events};
use crate::pause::Pause;
use crate::startup::Startup;

/// A connection that was begun while the network was away would wait out the kernel's ever longer retries.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

/// The way to the controller that is called at present.
#[derive(Clone)]
pub struct Route {
    pub host: String,
    pub endpoint: Endpoint,
    /// For commands' calls.
    pub channel: Channel,
}

#[derive(Clone)]
pub struct Controllers(Arc<Inner>);

struct Inner {
    port: u16,
    tls: ClientTlsConfig,
    events: Events,
    route: watch::Sender<Route>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    known: pb::KnownControllers,
    leaders: Leaders,
    watchers: BTreeMap<String, AbortHandle>,
}

fn route(host: &str, port: u16, tls: &ClientTlsConfig) -> Result<Route, tls::Error> {
    let endpoint = tls::endpoint(host, port, tls.clone())?;
    Ok(Route { host: host.into(), channel: relay::channel(endpoint.clone()), endpoint })
}

/// The controllers that a leader names, which was called at `host`.
fn hosts_in(claim: &pb::Leadership, host: &str) -> Vec<String> {
    match &claim.controllers[..] {
        // One that runs alone may call itself by a name that means nothing here.
        [only] if *only == claim.leader => vec![host.into()],
        all if all.contains(&claim.leader) => all.into(),
        // It is on its way out.
        all => [all, &[host.into()]].concat(),
    }
}

impl Controllers {
    /// `kept` is from the spool, since the hosts that the agent was given may all have been replaced.
    pub fn start(startup: &Startup, kept: Option<pb::KnownControllers>, events: Events) -> Result<Self, tls::Error> {
        let given = startup.controllers.clone();
        let known =
            kept.filter(|kept| kept.given == given).unwrap_or(pb::KnownControllers { given, ..Default::default() });
        let first = known.learnt.first().or(known.given.first()).map_or("", String::as_str);
        let tls = startup.credentials.to_controller();
        let route = watch::Sender::new(route(first, startup.port, &tls)?);
        let state = Mutex::new(State { known, ..State::default() });
        let controllers = Self(Arc::new(Inner { port: startup.port, tls, events, route, state }));
        controllers.watch_all(&mut controllers.state());
        Ok(controllers)
    }

    pub fn routes(&self) -> watch::Receiver<Route> {
        self.0.route.subscribe()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// See [`Leaders::admit`].
    pub fn admit(&self, term: Option<pb::Term>) -> bool {
        self.state().leaders.admit(term)
    }

    /// From the answer to an `Attach`. A standby's counts too, or a node that missed the news would call only that one.
    pub fn learn_from(&self, answer: &MetadataMap) {
        let Some(names) = answer.get(CONTROLLERS_HEADER).and_then(|names| names.to_str().ok()) else { return };
        let mut state = self.state();
        // Whoever is being watched says the same, and only the leader's word is then taken.
        if state.watchers.is_empty() {
            self.learn(&mut state, names.split(',').map(Into::into).collect(), 0);
        }
    }

    fn learn(&self, state: &mut State, controllers: Vec<String>, origin: u64) {
        if state.known.learnt != controllers || state.known.origin != origin {
            state.known.learnt = controllers;
            state.known.origin = origin;
            self.0.events.send(Event::Controllers(state.known.clone()));
            self.watch_all(state);
        }
    }

    fn watch_all(&self, state: &mut State) {
        let mut hosts = [&state.known.given[..], &state.known.learnt].concat();
        hosts.sort();
        hosts.dedup();
        if let [only] = &hosts[..] {
            self.call(only);
            hosts.clear();
        }
        state.watchers.retain(|host, watcher| {
            if !hosts.contains(host) {
                watcher.abort();
                state.leaders.hear(host, None);
            }
            hosts.contains(host)
        });
        for host in hosts {
            let start = |host: &String| tokio::spawn(self.clone().watch(host.clone())).abort_handle();
            state.watchers.entry(host).or_insert_with_key(start);
        }
    }

    async fn watch(self, host: String) {
        let Ok(endpoint) = tls::endpoint(&host, self.0.port, self.0.tls.clone()) else { return };
        let mut pause = Pause::default();
        loop {
            let mut client = ControllersClient::new(relay::channel(endpoint.clone().connect_timeout(CONNECT_TIMEOUT)));
            if let Ok(claims) = client.watch_leader(pb::Empty {}).await {
                let mut claims = claims.into_inner();
                while let Ok(Some(claim)) = claims.message().await {
                    pause = Pause::default();
                    self.hear(&host, Some(claim));
                }
                self.hear(&host, None);
            }
            pause.wait().await;
        }
    }

    fn hear(&self, host: &str, claim: Option<pb::Leadership>) {
        let mut state = self.state();
        let origin = claim.as_ref().and_then(|claim| claim.term?.lineage).map_or(0, |lineage| lineage.origin);
        // A former controller that is started with an empty store would have this node kill all its jobs.
        let known = &state.known;
        let is_former = known.origin != 0 && origin != known.origin && !known.learnt.iter().any(|name| name == host);
        let claim = claim.filter(|_| !is_former);
        let named = claim.as_ref().filter(|claim| claim.is_sender).map(|claim| hosts_in(claim, host));
        state.leaders.hear(host, claim);
        let present = self.0.route.borrow().host.clone();
        let chosen = state.leaders.choose(&present).to_owned();
        self.call(&chosen);
        if let Some(named) = named.filter(|_| chosen == host) {
            self.learn(&mut state, named, origin);
        }
    }

    fn call(&self, host: &str) {
        let is_change = self.0.route.borrow().host != host;
        if is_change && let Ok(route) = route(host, self.0.port, &self.0.tls) {
            info!("calling the controller at {host}");
            self.0.route.send_replace(route);
        }
    }
}
