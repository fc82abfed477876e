//! The core and the store, taking turns. It has no thread, clock or socket, so the simulator runs it as the daemon does.
//!
//! In a turn, its owner tells it the time, hands it [requests](Engine::command) and [inputs](Engine::take), lets it
//! [decide](Engine::run_timers), and has it [commit](Engine::commit). Only then does it [release](Engine::release) orders
//! and replies. If the commit fails, the core and all that it decided are thrown away, and read again from the store.
//! Where there are several controllers, an engine lasts for one term, and its owner drops it if it is [`Deposed`].

mod contents;
mod effects;
mod inputs;
mod job_variables;
mod links;
mod mail;
mod overrides;
mod purging;
mod receipts;
mod recent_events;
pub mod requests;
mod revocations;
mod settings;
mod shared_log;
mod statistics;
mod turn;
mod waiting_steps;
mod watchers;

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
pub use effects::{JobHook, Output};
pub use inputs::{Input, ListedInstance, ProviderAnswer};
pub use jiff::tz::TimeZone;
pub use links::{Connection, LinkId};
pub use mail::Mail;
use muster_conf::Config;
use muster_core::Core;
use muster_core::domain::ControlId;
use muster_model::{Arch, JobId, Timestamp, Uid};
use muster_proto::pb;
use muster_proto::tls::ClusterKey;
use muster_store::{self as store, Document, Store};
pub use purging::PurgeId;
pub use revocations::Revocations;
pub use shared_log::{Deposed, MAX_CONFIRMATION_AGE, SharedLog};
use tokio::sync::oneshot;
use tonic::Status;
pub use turn::Commit;
pub use watchers::WatcherId;

use self::contents::Contents;
use self::links::Links;
use self::purging::Purging;
use self::recent_events::RecentEvents;
use self::requests::lookups::HistoryReads;
use self::requests::steps::CreateStep;
use self::waiting_steps::WaitingSteps;
use self::watchers::Watchers;

pub struct Setup {
    pub config: Arc<Config>,
    /// The configuration as it was written, which agents are sent.
    pub text: String,
    pub key: Arc<ClusterKey>,
    /// The user that the controller runs as.
    pub own_uid: Uid,
    /// See [`Core::settle_arch`].
    pub own_arch: Arch,
    /// See [`Core::set_time_zone`].
    pub time_zone: TimeZone,
    /// See [`Core::set_jobs_per_turn`].
    pub jobs_per_turn: usize,
    /// This controller, as the configuration names it.
    pub host: String,
    /// Agents refuse an earlier one than they have seen.
    pub term: Option<pb::Term>,
    /// `None` for a controller that runs alone, and writes its store itself.
    pub log: Option<Box<dyn SharedLog>>,
}

pub struct Engine {
    core: Core,
    store: Store,
    setup: Setup,
    started: Timestamp,
    contents: Contents,
    /// They go into the next commit.
    unsaved_documents: Vec<(Document, Bytes)>,
    links: Links,
    watchers: Watchers,
    waiting_steps: WaitingSteps<requests::By<CreateStep>>,
    /// Numbers the files that nodes are sent.
    last_copy: u64,
    history_reads: HistoryReads,
    recent_events: RecentEvents,
    statistics: pb::Statistics,
    revocations: Revocations,
    /// Those of this turn's requests.
    replies: Vec<requests::Reply>,
    /// Those of commands that go on over several turns. A retry takes the place of the call that it repeats.
    controls: BTreeMap<ControlId, oneshot::Sender<pb::ControlJobsReply>>,
    outage: Option<Outage>,
    purging: Purging,
    generation: Generation,
}

/// The store cannot be written.
struct Outage {
    cause: String,
    next_probe: Timestamp,
}

/// Changes each time the core is read again, so that answers that were meant for an earlier one are dropped.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Generation(u64);

/// With the documents that its first commit must have.
fn recover(store: &Store, setup: &Setup, now: Timestamp) -> Result<(Core, Vec<(Document, Bytes)>), store::Error> {
    let loaded = store.load()?;
    let mut documents = Vec::new();
    if store.configuration()?.as_ref() != Some(&setup.text) {
        documents.push((Document::Configuration, setup.text.clone().into()));
    }
    for line in &loaded.set_aside {
        tracing::error!("set aside, because it cannot be read: {line}");
    }
    let mut core = Core::recover(setup.config.clone(), loaded.records, setup.own_uid, now);
    core.set_jobs_per_turn(setup.jobs_per_turn);
    core.settle_arch(setup.own_arch);
    core.set_time_zone(setup.time_zone.clone());
    if let Some(taken) = loaded.backup_taken {
        core.catch_up_from_backup(taken);
        documents.extend(requests::ledgers::outdated_by_restore(core.state()));
        tracing::info!(
            "started from a backup; job ids go on from {}, and `muster restored` lists the jobs that are held",
            core.state().counters.last_job + 1
        );
    }
    Ok((core, documents))
}

impl Engine {
    pub fn new(store: Store, setup: Setup, now: Timestamp) -> Result<Self, store::Error> {
        let (core, unsaved_documents) = recover(&store, &setup, now)?;
        let revocations = Revocations::default();
        revocations.update(core.state(), core.state().hosts().keys());
        Ok(Self {
            core,
            store,
            setup,
            started: now,
            contents: Contents::default(),
            unsaved_documents,
            links: Links::default(),
            watchers: Watchers::default(),
            waiting_steps: WaitingSteps::default(),
            last_copy: 0,
            history_reads: HistoryReads::default(),
            recent_events: RecentEvents::new(),
            statistics: pb::Statistics::default(),
            revocations,
            replies: Vec::new(),
            controls: BTreeMap::new(),
            outage: None,
            purging: Purging::new(now),
            generation: Generation(0),
        })
    }

    pub fn core(&self) -> &Core {
        &self.core
    }

    pub fn revocations(&self) -> Revocations {
        self.revocations.clone()
    }

    pub fn generation(&self) -> Generation {
        self.generation
    }

    pub fn is_writable(&self) -> bool {
        self.outage.is_none()
    }

    /// After an error here there is no state to go on with.
    fn read_core_again(&mut self) -> Result<(), store::Error> {
        self.generation.0 += 1;
        self.controls.clear();
        self.waiting_steps = WaitingSteps::default();
        (self.core, self.unsaved_documents) = recover(&self.store, &self.setup, self.core.now())?;
        self.revocations.update(self.core.state(), self.core.state().hosts().keys());
        Ok(())
    }

    /// For a request that would change something.
    fn check_writable(&self) -> Result<(), Status> {
        let Some(Outage { cause, .. }) = &self.outage else { return Ok(()) };
        Err(Status::resource_exhausted(format!(
            "the controller cannot write its store ({cause}); an administrator must make room in {}",
            self.setup.config.state_dir.display()
        )))
    }

    /// For a request from a job's own commands. It is no new work, and they try again until they get an answer.
    fn check_ready_for(&self, job: JobId) -> Result<(), Status> {
        self.check_writable().map_err(|refusal| Status::unavailable(refusal.message()))?;
        self.check_caught_up(job)
    }

    fn check_caught_up(&self, job: JobId) -> Result<(), Status> {
        if self.core.is_catching_up(job) {
            return Err(Status::unavailable(
                "the controller was restored, and is waiting for nodes to say what they run",
            ));
        }
        Ok(())
    }
}
