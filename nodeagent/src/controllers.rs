//! Where the controller is. Where there are several, each of them keeps the agent told which one leads.
//!
//! So the agent need not find out by silence that a leader has gone: it hears of the next as soon as that is elected.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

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
/// A controller with another history, as after a restore, is followed when the node's own has not been heard for this long.
const BEFORE_FOREIGN: Duration = Duration::from_secs(5);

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

struct State {
    known: pb::KnownControllers,
    leaders: Leaders,
    watchers: BTreeMap<String, AbortHandle>,
    own_history_heard: Instant,
}

impl State {
    fn may_follow(&self, host: &str, term: Option<pb::Term>) -> bool {
        let is_only_choice = self.watchers.is_empty();
        let has_waited = self.leaders.is_trusted(host) && self.own_history_heard.elapsed() > BEFORE_FOREIGN;
        !self.leaders.is_foreign(term) || is_only_choice || has_waited
    }

    /// It has a store of its own, and is either no controller any more, or was started with another host's file.
    fn is_stray(&self, host: &str, claim: &pb::Leadership) -> bool {
        let is_controller = |host: &str| self.known.learnt.iter().any(|name| name == host);
        let poses_as_another = claim.is_sender && claim.leader != host && is_controller(&claim.leader);
        self.leaders.is_foreign(claim.term) && (!is_controller(host) || poses_as_another)
    }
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
        let mut leaders = Leaders::default();
        leaders.origin = known.origin;
        let state = Mutex::new(State { known, leaders, watchers: BTreeMap::new(), own_history_heard: Instant::now() });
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

    /// Whether a stream of orders of this term, from the controller that is called at present, may be followed.
    pub fn admit(&self, term: Option<pb::Term>) -> Result<(), &'static str> {
        let mut state = self.state();
        if !state.may_follow(&self.0.route.borrow().host, term) {
            return Err("its store has another history than the one that this node's jobs belong to");
        }
        if !state.leaders.admit(term) {
            return Err(
                "it has been superseded by a leader that this node has followed; if the controllers were put back to \
                        an earlier state on purpose, restart musterd",
            );
        }
        let learnt = state.known.learnt.clone();
        self.learn(&mut state, learnt);
        Ok(())
    }

    /// From the answer to an `Attach`. A standby's counts too, or a node that missed the news would call only that one.
    pub fn learn_from(&self, answer: &MetadataMap) {
        let Some(names) = answer.get(CONTROLLERS_HEADER).and_then(|names| names.to_str().ok()) else { return };
        let mut state = self.state();
        // Whoever is being watched says the same, and only the leader's word is then taken.
        if state.watchers.is_empty() {
            self.learn(&mut state, names.split(',').map(Into::into).collect());
        }
    }

    fn learn(&self, state: &mut State, controllers: Vec<String>) {
        if state.known.learnt != controllers || state.known.origin != state.leaders.origin {
            state.known.learnt = controllers;
            state.known.origin = state.leaders.origin;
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
        if state.leaders.is_own_history_heard() {
            state.own_history_heard = Instant::now();
        }
        let claim = claim.filter(|claim| !state.is_stray(host, claim));
        state.leaders.hear(host, claim.clone());
        let present = self.0.route.borrow().host.clone();
        let chosen = state.leaders.choose(&present).to_owned();
        self.call(&chosen);
        if let Some(claim) =
            claim.filter(|claim| claim.is_sender && chosen == host && state.may_follow(host, claim.term))
            && let Some(lineage) = claim.term.and_then(|term| term.lineage)
        {
            state.leaders.origin = Some(lineage.origin);
            self.learn(&mut state, hosts_in(&claim, host));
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
