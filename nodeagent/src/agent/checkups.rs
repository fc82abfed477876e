//! The health check that follows a gang's failure. The controller hears its result before it hears that the run is gone.

use muster_agent_logic::Input;
use muster_model::RunKey;

use super::Agent;
use crate::events::{Checkup, Event};
use crate::hardware::Detected;
use crate::health::Concern;

/// One at a time, however many jobs fail.
#[derive(Default)]
pub(super) struct Checkups {
    under_way: Vec<RunKey>,
    /// One that began before a run had ended says nothing about it.
    next: Vec<RunKey>,
}

impl Agent {
    /// Returns whether it is done already.
    pub(super) fn check_after(&mut self, run: RunKey) -> bool {
        if let Err(error) = self.spool.check_room() {
            self.spool_failed(&error);
        }
        if self.jobs.settings.checks.is_empty() && self.detector.is_none() {
            return true;
        }
        self.checkups.next.push(run);
        self.begin_checkup();
        false
    }

    fn begin_checkup(&mut self) {
        if !self.checkups.under_way.is_empty() || self.checkups.next.is_empty() {
            return;
        }
        self.checkups.under_way = std::mem::take(&mut self.checkups.next);
        let checks = self.jobs.settings.checks.clone();
        let node = self.jobs.startup.node.clone();
        let watches_gpus = self.detector.is_some();
        let events = self.jobs.events.clone();
        tokio::spawn(async move {
            let gpus = async { if watches_gpus { Some(Detected::look_at_gpus().await) } else { None } };
            let (problem, gpus) = tokio::join!(checks.find_problem(&node), gpus);
            events.send(Event::CheckedUp(Box::new(Checkup { problem, gpus })));
        });
    }

    pub(super) fn finish_checkup(&mut self, Checkup { problem, gpus }: Checkup) {
        // A reload may have done away with the checks, and then nothing would lift the problem.
        self.concern(Concern::Checks, problem.filter(|_| self.checker.is_some()));
        if let Some(detected) = gpus {
            self.on_gpus_detected(detected);
        }
        for run in std::mem::take(&mut self.checkups.under_way) {
            self.feed(Input::HealthChecked(run));
        }
        self.begin_checkup();
    }
}
