//! The controller's orders, of which the configuration is the first.

use anyhow::{Context, Result};
use muster_agent_logic::Input;
use muster_conf::Smt;
use muster_model::StepId;
use muster_proto::pb::order::Order;
use muster_proto::pb::supervisor_order::Order as SupervisorOrder;
use muster_proto::pb::{self};
use muster_proto::step::run_key;
use tracing::warn;

use super::Agent;
use crate::events::StepKey;
use crate::hardware::{self, Detected};
use crate::health::Concern;
use crate::settings::Settings;
use crate::{containers, image_caches, peers};

impl Agent {
    pub(super) async fn receive(&mut self, order: Order) -> Result<()> {
        match order {
            Order::Configure(order) => return self.configure(order).await,
            Order::Usage(query) => {
                let is_asked = |&(run, step): &StepKey| {
                    run == run_key(query.run) && !step.is_copy() && (step != StepId::SESSIONS || query.lists_processes)
                };
                let steps: Vec<StepKey> = self.supervisors.steps().filter(is_asked).collect();
                for &step in &steps {
                    self.supervisors.tell(step, SupervisorOrder::Measure(pb::Empty {}));
                }
                self.queries.open(&query, steps);
            }
            Order::CheckHealth(_) => {
                // Whoever resumes the node accepts the cards that it has.
                self.forget_cards();
                self.check_now.notify_waiters();
                self.stop_awaiting_directory();
            }
            Order::Reboot(issued) => self.reboot(issued),
            Order::Acknowledge(steps) => {
                self.forget_step_meters(&steps);
                self.feed(Input::Order(Order::Acknowledge(steps)));
            }
            order => self.feed(Input::Order(order)),
        }
        Ok(())
    }

    async fn configure(&mut self, order: pb::Configure) -> Result<()> {
        let startup = self.jobs.startup.clone();
        match Settings::parse(&order, &startup) {
            Ok(settings) => {
                self.jobs.settings = settings;
                self.concern(Concern::Configuration, None);
                self.configure_ssh();
                self.jobs.private_folders.sweep(&self.jobs.settings.private_folders);
                let _ = self.spool.keep("configure", &order).map_err(|error| self.spool_failed(&error));
            }
            Err(error) => self
                .concern(Concern::Configuration, Some(format!("{error}; is this musterd older than the controller?"))),
        }
        let settings = self.jobs.settings.clone();
        if settings.declared.group.smt == Smt::Off && self.detected.has_siblings() {
            if self.node.is_idle() {
                hardware::switch_smt_off();
                self.detected = Detected::look(self.jobs.cgroups.as_ref()).await?;
            } else {
                warn!("SMT stays on, with its siblings idle, until the agent is restarted on a node with no jobs");
            }
        }
        let changed = self.renew_offer();
        self.review_sampler();
        if let Some(warning) = self.jobs.offer.warning.as_ref().filter(|_| changed || !self.is_configured) {
            warn!("{warning}");
        }
        self.is_configured = true;
        let caches = containers::cache_dir(settings.containers.cache_dir.as_deref(), &startup.node, &startup.spool_dir);
        let watcher = tokio::spawn(image_caches::keep_room(caches));
        if let Some(earlier) = self.cache_watcher.replace(watcher) {
            earlier.abort();
        }
        let moved = self.listen_for_peers()?;
        if self.checker.as_ref().map(|(checks, _)| checks) != Some(&settings.checks) {
            if let Some((_, task)) = self.checker.take() {
                task.abort();
            }
            if settings.checks.is_empty() {
                self.concern(Concern::Checks, None);
            } else {
                let events = self.jobs.events.clone();
                let task =
                    tokio::spawn(settings.checks.clone().repeat(startup.node.clone(), events, self.check_now.clone()));
                self.checker = Some((settings.checks, task));
                self.hello_waits = self.node.is_idle() && !self.greeted;
            }
        }
        if self.greeted && (changed || moved) {
            self.redial();
        } else if !self.hello_waits {
            self.feed(Input::Configured { node_timeout: settings.node_timeout });
        }
        Ok(())
    }

    /// Returns whether the port has changed. Any free one will do, but the last is tried first: while the controller is
    /// away, nobody can tell the peers of another.
    pub(super) fn listen_for_peers(&mut self) -> Result<bool> {
        let fixed = self.jobs.settings.peer_port;
        if self.peer_port.is_some_and(|port| fixed == 0 || port == fixed) {
            return Ok(false);
        }
        let serve = |port| peers::serve(&self.jobs.startup, port, self.jobs.events.clone());
        let last = self.spool.kept::<u32>("port").and_then(|port| u16::try_from(port).ok());
        let port = match last.filter(|_| fixed == 0).map(serve) {
            Some(Ok(port)) => port,
            _ => serve(fixed).with_context(|| format!("cannot listen at peer_port {fixed}"))?,
        };
        self.peer_port = Some(port);
        let _ = self.spool.keep("port", &u32::from(port)).map_err(|error| self.spool_failed(&error));
        Ok(true)
    }
}
