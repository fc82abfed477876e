//! Running the site's program for `scontrol reboot`.

use std::path::Path;

use muster_proto::pb::report::Report;
use muster_slurm::variables::Variables;
use tracing::{info, warn};

use super::Agent;
use crate::events::Event;
use crate::hooks;

impl Agent {
    /// The controller repeats an order after each hello, and a host may take a while to go down.
    pub(super) fn reboot(&mut self, issued: i64) {
        if self.last_reboot_order.replace(issued) == Some(issued) {
            return;
        }
        let Some(line) = self.jobs.settings.hooks.reboot.clone() else {
            return self.on_reboot_failed("this agent has no hooks.reboot, or runs with --trial");
        };
        info!("rebooting, with {line}");
        let events = self.jobs.events.clone();
        let limit = self.jobs.settings.hook_timeout;
        tokio::spawn(async move {
            let words: Vec<&str> = line.split_whitespace().collect();
            if let [program, arguments @ ..] = &words[..]
                && let Err(how) = hooks::run_with(Path::new(program), arguments, &Variables::default(), limit).await
            {
                events.send(Event::RebootFailed(how));
            }
        });
    }

    pub(super) fn on_reboot_failed(&mut self, how: &str) {
        warn!("cannot reboot: {how}");
        self.link.send(Report::RebootTrouble(format!("reboot failed: {how}")));
    }
}
