//! Keeps the stores of three or five controllers the same, and says which of them leads. Only this crate knows openraft.
//!
//! The log's entries are write sets. The leader's engine commits through a [`Term`], and every controller applies the
//! entries to its own store. A controller that runs alone has no log, and this crate then only answers for it.

mod beginning;
mod duties;
mod handover;
mod lineage;
mod listing;
mod membership;
mod own_file;
mod peers;
mod raft;
mod replica;
mod roster;
mod term;
mod view;

use std::fs::File;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Context;
use muster_conf::Config;
use muster_model::Timestamp;
use muster_proto::pb;
use muster_proto::pb::replication_server::ReplicationServer;
use muster_proto::tls::{self, Credentials, Identity};
use muster_store::{StateDir, Store};
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tonic::service::interceptor::InterceptedService;
use tonic::{Request, Status};

use self::lineage::Stored;
use self::peers::Dialler;
use self::raft::Instance;
pub use self::replica::Departure;
use self::replica::Replica;
use self::roster::Roster;
pub use self::term::{Ending, Term};
use self::view::View;

/// A turn's write set has all the scripts and environments that came in during that turn.
const MAX_PEER_MESSAGE_BYTES: usize = 2 << 30;
/// A problem that has not come up again for this long is over.
const PROBLEM_LASTS: Duration = Duration::from_secs(3);

pub type PeerService =
    InterceptedService<ReplicationServer<raft::Service>, fn(Request<()>) -> Result<Request<()>, Status>>;

#[derive(Clone)]
pub struct Replication(Arc<Shared>);

struct Shared {
    state_dir: StateDir,
    config_path: PathBuf,
    listen: Option<IpAddr>,
    dialler: Dialler,
    /// On a thread of its own, so that neither commands nor agents can delay a heartbeat.
    runtime: OnceLock<tokio::runtime::Handle>,
    instance: watch::Sender<Option<Arc<Instance>>>,
    view: watch::Sender<View>,
    /// It follows from the view, and changes far less often.
    leadership: watch::Sender<pb::Leadership>,
    /// Held by the [`Term`].
    serving: Arc<tokio::sync::Mutex<()>>,
    handovers: tokio::sync::Mutex<()>,
    /// When an administrator asked for it.
    go_on_alone: watch::Sender<Option<Instant>>,
    /// The last that DNS gave.
    own_address: watch::Sender<Option<IpAddr>>,
    problem: Mutex<Option<(String, Instant)>>,
}

impl Shared {
    fn instance(&self) -> Option<Arc<Instance>> {
        self.instance.borrow().clone()
    }

    fn publish(&self, mut view: View) {
        let leadership = view.leadership();
        self.view.send_if_modified(|last| {
            view.is_handing_over = last.is_handing_over;
            std::mem::replace(last, view) != *last
        });
        self.leadership.send_if_modified(|last| {
            if last.leader != leadership.leader && !leadership.leader.is_empty() && leadership.controllers.len() > 1 {
                tracing::info!("controller {} leads", leadership.leader);
            }
            std::mem::replace(last, leadership) != *last
        });
    }

    fn report_problem(&self, problem: &str) {
        if self.problem() != problem {
            tracing::error!("{problem}; this controller takes no part until that passes");
        }
        *self.problem.lock().unwrap_or_else(PoisonError::into_inner) = Some((problem.into(), Instant::now()));
    }

    fn problem(&self) -> String {
        let last = self.problem.lock().unwrap_or_else(PoisonError::into_inner).clone();
        last.filter(|(_, at)| at.elapsed() < PROBLEM_LASTS).map(|(problem, _)| problem).unwrap_or_default()
    }

    async fn on_files<T: Send + 'static>(
        &self,
        work: impl FnOnce(&StateDir) -> anyhow::Result<T> + Send + 'static,
    ) -> anyhow::Result<T> {
        let state_dir = self.state_dir.clone();
        spawn_blocking(move || work(&state_dir)).await.context("the controller is stopping")?
    }

    async fn own_name(&self, roster: &Roster) -> Result<String, String> {
        let roster = roster.clone();
        let listen = self.listen;
        spawn_blocking(move || roster.own_name(listen)).await.map_err(|error| error.to_string())?
    }
}

impl Replication {
    /// `config` is that of this controller's own file, which is at `config_path`.
    pub fn new(state_dir: StateDir, config_path: PathBuf, config: &Config, credentials: &Credentials) -> Self {
        Self(Arc::new(Shared {
            state_dir,
            config_path,
            listen: config.listen,
            dialler: Dialler { port: config.port, tls: credentials.to_controller() },
            runtime: OnceLock::new(),
            instance: watch::Sender::default(),
            view: watch::Sender::default(),
            leadership: watch::Sender::default(),
            serving: Arc::default(),
            handovers: tokio::sync::Mutex::default(),
            go_on_alone: watch::Sender::default(),
            own_address: watch::Sender::default(),
            problem: Mutex::default(),
        }))
    }

    /// For the other controllers. Their certificate is checked before anything is decoded.
    pub fn service(&self) -> PeerService {
        let server =
            ReplicationServer::new(raft::Service(self.0.clone())).max_decoding_message_size(MAX_PEER_MESSAGE_BYTES);
        InterceptedService::new(server, |request| match tls::peer_identity(&request) {
            Some(Identity::Controller) => Ok(request),
            _ => Err(Status::unauthenticated("only a controller's certificate opens this")),
        })
    }

    /// The store, if this controller runs alone, and the term that it then has. One whose store is replicated does not,
    /// whatever its file says.
    pub fn open_alone(&self, config: &Config) -> anyhow::Result<Option<(Store, Option<pb::Term>)>> {
        let store = self.0.state_dir.open()?;
        let lineage = match lineage::examine_and_remove_stale_log(&self.0.state_dir, &store)? {
            Stored::Replicated => return Ok(None),
            _ if config.controller.are_several() => return Ok(None),
            Stored::Nothing | Stored::First => None,
            Stored::Alone(lineage) => lineage,
        };
        self.0.publish(View::alone(&config.controller[0], lineage));
        Ok(Some((store, lineage.map(|lineage| pb::Term { lineage: Some(lineage), number: 0 }))))
    }

    /// The configuration of a controller that runs alone has been reloaded.
    pub fn rename_alone(&self, name: &str) {
        let lineage = self.0.view.borrow().own.lineage;
        self.0.publish(View::alone(name, lineage));
    }

    /// Takes part as one of several controllers. `config` and its `text` count only if the store has no others.
    pub async fn run(&self, config: &Config, text: &str) -> anyhow::Result<Departure> {
        let shared = self.0.clone();
        let roster = Roster::of(config);
        let text = text.to_owned();
        shared.view.send_modify(|view| view.own.leads = false);
        self.runtime()?.spawn(async move { Ok(Replica::new(shared, roster, text).await?.run().await) }).await?
    }

    fn runtime(&self) -> std::io::Result<&tokio::runtime::Handle> {
        if let Some(handle) = self.0.runtime.get() {
            return Ok(handle);
        }
        let runtime = muster_proto::client::runtime()?;
        let handle = runtime.handle().clone();
        std::thread::Builder::new()
            .name("replication".into())
            .spawn(move || runtime.block_on(std::future::pending::<()>()))?;
        Ok(self.0.runtime.get_or_init(|| handle))
    }

    /// Waits until this controller leads.
    pub async fn next_term(&self) -> std::io::Result<Term> {
        // The set aborts its task if the caller stops waiting.
        let mut waiting = tokio::task::JoinSet::new();
        waiting.spawn_on(Term::next(self.0.clone()), self.runtime()?);
        Ok(waiting.join_next().await.ok_or(std::io::ErrorKind::Interrupted)??)
    }

    pub fn leadership(&self) -> watch::Receiver<pb::Leadership> {
        self.0.leadership.subscribe()
    }

    pub fn list(&self) -> pb::ControllerList {
        self.0.view.borrow().list()
    }

    pub fn own_name(&self) -> String {
        self.0.view.borrow().own.name.clone()
    }

    /// At which other hosts reach this one, unless all controllers are on it.
    pub async fn own_address(&self) -> Option<IpAddr> {
        let View { own, roster, .. } = self.0.view.borrow().clone();
        if let Ok(Some(address)) = spawn_blocking(move || roster.own_address(&own.name)).await {
            self.0.own_address.send_replace(Some(address));
        }
        *self.0.own_address.borrow()
    }

    /// Whether a controller that runs alone can become one of those in `config`.
    pub async fn check_growth(&self, config: &Config) -> Result<(), String> {
        let roster = Roster::of(config);
        let name = self.0.own_name(&roster).await?;
        if roster.never_leads(&name) {
            return Err(format!("{name} must lead until the others have caught up; put it in `never_lead` only then"));
        }
        let answers = self.0.dialler.ask_all(roster.controllers.iter().filter(|other| **other != name)).await;
        let lineage = self.0.view.borrow().own.lineage;
        beginning::check_no_rival(lineage, &answers)
    }

    /// Whether the leader of several controllers can go on to those in `config`.
    pub fn check_change(&self, config: &Config) -> Result<(), String> {
        self.0.view.borrow().check_change_to(&Roster::of(config))
    }

    /// Before a controller that runs alone starts a new store: a host that is meant to be a standby may have the old file.
    pub async fn check_new_store(&self, config: &Config) -> Result<(), String> {
        let roster = Roster::of(config);
        if self.0.own_name(&roster).await.is_ok() {
            return Ok(());
        }
        match self.0.dialler.ask_all(roster.controllers.iter()).await.into_iter().find(|(_, answer)| answer.is_ok()) {
            None => Ok(()),
            Some((name, _)) => Err(format!(
                "the file names {name} as the only controller, and that is running on another host. To be one of several, \
                 this host needs the file with the list of them"
            )),
        }
    }

    /// To `successor`, or else to the first controller that is ready. It returns when that one leads.
    pub async fn hand_over(&self, successor: Option<String>) -> Result<(), String> {
        let runtime = self.0.runtime.get().ok_or("there is only one controller")?;
        runtime.spawn(handover::hand_over(self.0.clone(), successor)).await.map_err(|error| error.to_string())?
    }

    /// Of this controller's own store and log, for when none leads. `None` if it has no replicated store.
    pub async fn back_up(&self) -> Option<Result<File, muster_store::Error>> {
        self.0.instance()?.machine.state().applied?;
        let state_dir = self.0.state_dir.clone();
        spawn_blocking(move || Ok(File::open(lineage::back_up(&state_dir)?.path())?)).await.ok()
    }

    /// Returns when the last change that this controller has was made.
    pub async fn go_on_alone(&self, is_confirmed: bool) -> Result<Timestamp, String> {
        self.0.view.borrow().check_going_on_alone()?;
        let state = self.0.instance().ok_or("this controller cannot use its disk; see its log")?.machine.state();
        let state_dir = self.0.state_dir.clone();
        let read = spawn_blocking(move || lineage::last_change(&state_dir, &state)).await;
        let last_change = read.map_err(|error| error.to_string())?.map_err(|error| error.to_string())?;
        if is_confirmed {
            self.0.go_on_alone.send_replace(Some(Instant::now()));
            let mut leadership = self.leadership();
            let leading = tokio::time::timeout(Duration::from_secs(60), leadership.wait_for(|now| now.is_sender)).await;
            leading
                .map_err(|_| "this controller has not begun to lead; see its log")?
                .map_err(|error| error.to_string())?;
        }
        Ok(last_change)
    }
}
