//! The agent's loop: waits for what happens, and hands it to whatever deals with that.

mod actions;
mod checkups;
mod concerns;
mod gpu_usage;
mod logins;
mod orders;
mod reboot;
mod records;
mod start;
mod step_news;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use muster_agent_logic::{Input, Node};
use muster_model::{RunKey, Span, Timestamp};
use muster_proto::pb::report::Report;
use muster_proto::pb::{self};
use muster_spool::clock::monotonic;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::stat::{Mode, umask};
use tokio::sync::{Notify, mpsc};
use tokio::task::JoinHandle;
use tokio::time::Instant;

use self::checkups::Checkups;
use self::logins::Logins;
use crate::Options;
use crate::controllers::Controllers;
use crate::events::Event;
use crate::gpus::{Inventory, Meter, Sampler};
use crate::hardware::Detected;
use crate::health::{Checks, Concern, Problems};
use crate::jobs::Jobs;
use crate::link::{self, Link};
use crate::memory::Budgets;
use crate::spool::Spool;
use crate::startup::{self, Startup};
use crate::supervisor_memory::SupervisorMemory;
use crate::supervisors::Supervisors;
use crate::usage::Queries;

const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);

pub async fn serve(options: Options) -> Result<()> {
    umask(Mode::from_bits_truncate(0o022));
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most, most)?;
    let mut stop = std::pin::pin!(startup::stop_request(options.trial)?);
    let mut agent = tokio::select! {
        agent = async { Agent::start(Startup::load(options).await?).await } => agent?,
        () = &mut stop => return Ok(()),
    };
    agent.run_until(stop, |_| false).await?;
    if agent.jobs.startup.trial {
        agent.feed(Input::Shutdown);
        agent.run_until(tokio::time::sleep(SHUTDOWN_TIMEOUT), Node::is_idle).await?;
        agent.supervisors.dismiss().await;
    }
    Ok(())
}

struct Agent {
    node: Node,
    events: mpsc::UnboundedReceiver<Event>,
    controllers: Controllers,
    link: Link,
    spool: Spool,
    jobs: Jobs,
    supervisors: Supervisors,
    detected: Detected,
    /// Why the node has no cgroups, if it has none.
    without_cgroups: Option<String>,
    problems: Problems,
    inventory: Inventory,
    /// Offered or not. It then goes on looking at them.
    has_seen_cards: bool,
    /// For each run that has cards, until it is forgotten.
    meters: BTreeMap<RunKey, Meter>,
    sampler: Option<Sampler>,
    queries: Queries,
    budgets: Budgets,
    supervisor_memory: SupervisorMemory,
    /// Runs whose record is incomplete, and which therefore start nothing more.
    unrecorded: HashSet<RunKey>,
    spool_retry: Option<Timestamp>,
    spare_files_expire: Option<Timestamp>,
    checker: Option<(Checks, JoinHandle<()>)>,
    /// Keeps room on the disk of the users' images.
    cache_watcher: Option<JoinHandle<()>>,
    /// Under way while the node has cards or lacks some, and while the user directory is away.
    detector: Option<JoinHandle<()>>,
    directory_wait: Option<JoinHandle<()>>,
    /// Makes the checker and the detector look now.
    check_now: Arc<Notify>,
    checkups: Checkups,
    logins: Logins,
    /// Hello waits for the first health check, so that a sick node gets no job.
    hello_waits: bool,
    greeted: bool,
    /// The controller has sent the configuration at least once.
    is_configured: bool,
    peer_port: Option<u16>,
    last_reboot_order: Option<i64>,
    started: i64,
}

impl Agent {
    async fn run_until(&mut self, stop: impl Future<Output = ()>, done: fn(&Node) -> bool) -> Result<()> {
        let mut stop = std::pin::pin!(stop);
        let mut alarm = std::pin::pin!(tokio::time::sleep(Duration::ZERO));
        let mut alarm_at = Timestamp(0);
        while !done(&self.node) {
            // An alarm that is early costs little, and one that is moved for every job costs more.
            let wake = [self.node.next_wake(), self.supervisors.next_wake(), self.spool_retry, self.spare_files_expire]
                .into_iter()
                .flatten()
                .min();
            if let Some(wake) = wake.filter(|&wake| wake < alarm_at) {
                alarm_at = wake;
                alarm.as_mut().reset(Instant::now() + (wake - monotonic()).min(Span::from_days(1)).into());
            }
            tokio::select! {
                () = &mut stop => break,
                Some(event) = self.events.recv() => self.on_event(event),
                Some(news) = self.link.next() => match news {
                    link::News::Order(order) => self.receive(order).await?,
                    link::News::Broken => self.disconnect(),
                    link::News::NoNode => self.open_ssh_to_all(),
                },
                () = &mut alarm, if alarm_at < Timestamp::NEVER => {
                    alarm_at = Timestamp::NEVER;
                    self.tick();
                }
            }
            for report in self.node.reports(monotonic()) {
                let report = self.with_gpu_usage(report);
                self.link.send(Report::Run(report));
            }
            for reply in self.queries.complete() {
                self.link.send(Report::Usage(reply));
            }
        }
        self.remove_spare_files();
        Ok(())
    }

    fn tick(&mut self) {
        let now = monotonic();
        self.supervisors.tick(now, self.jobs.cgroups.as_ref());
        if self.spare_files_expire.take_if(|expiry| *expiry <= now).is_some() {
            self.remove_spare_files();
        }
        if self.spool_retry.take_if(|retry| *retry <= now).is_some() {
            match self.spool.check_room() {
                Ok(()) => self.concern(Concern::Spool, None),
                Err(error) => drop(self.spool_failed(&error)),
            }
        }
        self.feed(Input::Tick);
    }

    fn disconnect(&mut self) {
        self.hello_waits = false;
        self.greeted = false;
        self.feed(Input::Disconnected);
    }

    fn redial(&mut self) {
        self.link = Link::dial(self.controllers.clone());
        self.disconnect();
    }

    fn on_event(&mut self, event: Event) {
        match event {
            Event::Input(input) => {
                if let Input::Prepared(_, Ok(user)) = &input
                    && self.jobs.users.remember(user)
                {
                    let known = pb::IdSet { ids: self.jobs.users.known.clone() };
                    let _ = self.spool.keep("users", &known).map_err(|error| self.spool_failed(&error));
                }
                self.feed(input);
            }
            Event::Supervisor(id, notice) => {
                if let Some(news) = self.supervisors.hear(id, notice, monotonic()) {
                    self.on_supervisor_news(news);
                }
            }
            Event::Checked(problem) => {
                self.concern(Concern::Checks, problem);
                if std::mem::take(&mut self.hello_waits) {
                    self.feed(Input::Configured { node_timeout: self.jobs.settings.node_timeout });
                }
            }
            Event::CheckedUp(checkup) => self.finish_checkup(*checkup),
            Event::Detected(detected) => {
                self.detector = None;
                self.on_gpus_detected(detected);
            }
            Event::GpusRead(readings) => self.on_readings(&readings),
            Event::DirectoryAway(lookup, problem) => self.await_directory(lookup, problem),
            Event::DirectoryAwaited(missed) => {
                if let Some(uid) = missed {
                    self.jobs.users.give_up_on(uid);
                }
                self.stop_awaiting_directory();
            }
            Event::Controllers(known) => {
                let _ = self.spool.keep("controllers", &known).map_err(|error| self.spool_failed(&error));
            }
            Event::RebootFailed(how) => self.on_reboot_failed(&how),
            Event::SpoolFailed(error) => _ = self.spool_failed(&error),
            Event::Unkillable(step, stuck) => self.unkillable(step, stuck),
            Event::Login(request, reply) => self.on_login(&request, reply),
            Event::PeerProbes(peer, noted) => {
                self.node.answer_probe(monotonic(), peer);
                let _ = noted.send(());
            }
        }
    }
}
