//! Setting the agent up, and taking on what its spool and supervisors have.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context, Result};
use muster_agent_logic::{Found, Node};
use muster_conf::Config;
use muster_model::Timestamp;
use muster_proto::pb::{self};
use muster_spool::clock::monotonic;
use tokio::sync::mpsc;
use tracing::info;

use super::Agent;
use super::checkups::Checkups;
use super::logins::Logins;
use crate::cgroups::Cgroups;
use crate::controllers::Controllers;
use crate::events::{Events, StepKey};
use crate::gpus::Inventory;
use crate::hardware::{Detected, Offer};
use crate::health::Problems;
use crate::job_files::JobFiles;
use crate::jobs::Jobs;
use crate::leftovers::Marker;
use crate::link::Link;
use crate::memory::Budgets;
use crate::names::Names;
use crate::private_folders::PrivateFolders;
use crate::proxy;
use crate::settings::Settings;
use crate::spool::{JOBS, Spool};
use crate::startup::Startup;
use crate::supervisor_memory::SupervisorMemory;
use crate::supervisors::Supervisors;
use crate::usage::Queries;
use crate::users::Users;

impl Agent {
    pub(super) async fn start(startup: Startup) -> Result<Self> {
        let (sender, events) = mpsc::unbounded_channel();
        let sender = Events(sender);
        let startup = Arc::new(startup);
        let spool = Spool::open(&startup.spool_dir)?;
        let controllers = Controllers::start(&startup, spool.kept("controllers"), sender.clone())?;
        proxy::serve(&startup.socket(), controllers.routes())?;
        let cgroups = if startup.trial { Err("this is a trial".into()) } else { Cgroups::take_over(&startup.node) };
        let without_cgroups = cgroups.clone().err();
        let cgroups = cgroups.ok();
        if let Some(why) = &without_cgroups {
            info!("using no cgroups ({why}): tasks are pinned, followed by a subreaper, and their memory is polled");
        }
        let marker = Marker::open(&startup.run_dir, &startup.node)
            .with_context(|| format!("cannot write to {}", startup.run_dir.display()))?;
        let mut supervisors = Supervisors::new(&spool.path, marker, sender.clone())?;
        supervisors.start_fork_server(cgroups.as_ref()).context("cannot start muster-step")?;
        let detected = Detected::look(cgroups.as_ref()).await?;

        // Supervisors first: one that is gone by now has written its outcome.
        let live = supervisors.adopt().await.context("cannot look for running steps")?;
        let settings = spool.kept("configure").and_then(|order| Settings::parse(&order, &startup).ok());
        let settings =
            settings.unwrap_or_else(|| Settings::new(Config::default(), &pb::Configure::default(), &startup));
        let terms = spool.kept("lease").unwrap_or_default();
        let lease = live.iter().map(|(_, lease)| *lease).max().filter(|&lease| lease > monotonic());
        let offer = Offer::new(&startup.node, &detected, &settings.declared, without_cgroups.as_deref());
        let files = JobFiles::new(spool.path.join(JOBS), startup.node.clone());
        let users = Users::new(spool.kept::<pb::IdSet>("users").unwrap_or_default().ids);
        let private_folders = PrivateFolders::new(&startup.node, &startup.spool_dir)?;
        let names = Names::default();
        let mut agent = Self {
            node: Node::new(monotonic(), settings.node_timeout, terms, lease),
            events,
            link: Link::dial(controllers.clone()),
            controllers,
            inventory: Inventory(spool.kept("cards").unwrap_or_default()),
            has_seen_cards: false,
            meters: BTreeMap::new(),
            sampler: None,
            spool,
            jobs: Jobs { startup, settings, offer, cgroups, files, private_folders, users, names, events: sender },
            supervisors,
            detected,
            without_cgroups,
            problems: Problems::default(),
            queries: Queries::default(),
            budgets: Budgets::default(),
            supervisor_memory: SupervisorMemory::default(),
            unrecorded: HashSet::new(),
            spool_retry: None,
            spare_files_expire: None,
            checker: None,
            cache_watcher: None,
            detector: None,
            directory_wait: None,
            check_now: Arc::default(),
            checkups: Checkups::default(),
            logins: Logins::default(),
            hello_waits: false,
            greeted: false,
            is_configured: false,
            peer_port: None,
            last_reboot_order: None,
            started: Timestamp::from(SystemTime::now()).secs(),
        };
        // A failure here is found again, and is final, when the controller sends the configuration.
        let _ = agent.listen_for_peers();
        agent.recover(live.into_iter().map(|(step, _)| step).collect());
        agent.listen_for_logins();
        Ok(agent)
    }

    fn recover(&mut self, live: Vec<StepKey>) {
        let mut runs = self.spool.runs();
        let mut actions = Vec::new();
        for (run, step) in live {
            match runs.iter_mut().find(|found| found.run == run) {
                Some(found) => found.live_steps.push(step),
                None => runs.push(Found { run, live_steps: vec![step], ..Found::default() }),
            }
        }
        if !runs.is_empty() {
            info!("found {} jobs in the spool", runs.len());
        }
        for found in runs {
            self.take_up_meter(found.run);
            self.node.recover(monotonic(), found, &mut actions);
        }
        for (run, job) in self.node.jobs() {
            self.jobs.files.inherit(run, job);
            self.jobs.private_folders.inherit(run, self.jobs.files.private_folders(run));
        }
        let with_gpus = self.node.jobs().filter(|(_, job)| !job.gpus.is_empty());
        for (run, job) in with_gpus.map(|(run, job)| (run, job.clone())).collect::<Vec<_>>() {
            self.start_meter(run, &job);
        }
        self.jobs.sweep(&self.node.jobs().map(|(run, _)| run).collect());
        self.jobs.files.sweep_meters(|run| self.meters.contains_key(&run));
        self.carry_out(actions);
    }
}
