//! An agent's stream opens or closes.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use muster_model::{RunKey, StepId};

use super::boot::note_joined;
use super::clock::{correct_start, start_afresh};
use super::fencing::on_heartbeat;
use super::no_kill::stop_on_lost;
use super::restore::stop_awaiting;
use super::witnesses::choose_witnesses_soon;
use super::{Receipts, RunPhase, RunReport};
use crate::domain::*;
use crate::state::{JobChange, LinkChange};
use crate::{Core, Effect, Notice, Order};

#[derive(Debug, Clone, PartialEq)]
pub struct Hello {
    /// While it stays the same, the node has forgotten nothing. It begins with the id of the host's boot, up to a `/`.
    pub incarnation: String,
    pub hardware: Hardware,
    pub address: Option<IpAddr>,
    pub peer_address: Option<SocketAddr>,
    pub problem: Option<String>,
    pub runs: Vec<RunReport>,
    /// Needed only where [`Core::may_adopt_from`] the node.
    pub receipts: BTreeMap<RunKey, Receipts>,
}

impl Core {
    pub fn on_hello(&mut self, id: NodeId, hello: Hello) {
        let node = self.state.node(id);
        let was_connected = node.link.connected;
        let has_forgotten = node.record.incarnation != hello.incarnation;
        let has_rebooted = node.record.incarnation.split('/').next() != hello.incarnation.split('/').next();
        // Before the node counts as connected, so that no order reaches it until all of its runs are on record.
        self.state.change_link(id, LinkChange::Connecting);
        if self.may_adopt_from(id) {
            for report in &hello.runs {
                self.adopt_run(id, report, hello.receipts.get(&report.run));
            }
        }
        if !self.state.node(id).link.has_told_time {
            self.state.change_link(id, LinkChange::ToldTime(true));
            for report in &hello.runs {
                correct_start(&mut self.state, self.now, id, report);
            }
        }
        self.state.change_link(id, LinkChange::Connected(self.now));
        choose_witnesses_soon(&self.state, &mut self.volatile, self.now);
        on_heartbeat(&mut self.state, &mut self.volatile, self.now, id);
        self.schedule.mark_stale();
        self.state.edit_node(id, |record| {
            record.incarnation = hello.incarnation;
            record.hardware = Some(hello.hardware);
            record.address = hello.address;
            record.peer_address = hello.peer_address;
            // Terms are kept in the spool, and go with it.
            record.lease.take_if(|_| has_forgotten);
            record.down.take_if(|downtime| downtime.cause == Cause::Silence);
        });
        self.on_health(id, hello.problem.as_deref());
        note_joined(&mut self.state, &mut self.volatile, self.now, id);
        if !was_connected {
            self.outbox.announce(Notice::NodeUp(id));
        }

        // Only jobs that were here before the reports: those that the reports set off have their orders already.
        let held = self.state.node(id).occupants.iter().filter_map(|occupant| self.state.job(occupant.job));
        let held: Vec<RunKey> = held.map(Job::run_key).collect();
        let reports: BTreeMap<RunKey, RunReport> = hello.runs.into_iter().map(|report| (report.run, report)).collect();
        for report in reports.values() {
            self.on_report(id, report);
        }
        for run in held {
            self.repeat_orders(id, run, reports.get(&run), has_forgotten);
        }
        if self.state.node(id).link.strays.is_empty() {
            stop_awaiting(&mut self.state, &mut self.volatile, self.now, id);
        }
        self.settle_reboot(id, has_rebooted);
    }

    /// Orders are never queued for a node. They follow from the difference between its state and ours.
    fn repeat_orders(&mut self, node: NodeId, key: RunKey, report: Option<&RunReport>, has_forgotten: bool) {
        let Some((job, run)) = self.state.attempt(key).and_then(|job| Some((job, job.life().active()?))) else {
            return;
        };
        let Some(allocation) = run.allocation(node).filter(|allocation| allocation.stage != Stage::Cleared) else {
            return;
        };
        if report.is_none() && (has_forgotten || allocation.stage == Stage::Prepared) {
            self.fail_on(key.job, node, "it restarted, or lost its record of the job");
            return self.clear_node(key.job, node, StepEnd::Lost);
        }
        let on_lost_node = || job.has_lost(node).then(|| stop_on_lost(&self.state, node));
        if let Some(stop) = job.life().outcome().map(Outcome::stop).or_else(on_lost_node) {
            return self.outbox.order(&self.state, node, Order::Terminate { run: key, step: None, stop });
        }
        if self.volatile.doubted_prologs.remove(&key) && run.awaits_prolog && run.started.is_none() {
            self.outbox.push(Effect::ControllerProlog(key));
        }
        let is_yet_to_start = report.is_none_or(|report| report.phase.is_before_start());
        let starts_late = run.started.filter(|_| is_yet_to_start && job.leader() == job.id && run.first_node() == node);
        let mut orders = match report.map(|report| report.phase) {
            None => vec![Order::Prepare(key)],
            Some(_) if run.started.is_none() => Vec::new(),
            Some(RunPhase::Preparing | RunPhase::Prepared) => vec![Order::Start(key)],
            Some(_) => vec![Order::Adjust(key)],
        };
        let is_running = |step: &StepId| report.is_some_and(|report| report.running_steps.contains(step));
        let is_missing = |id: &StepId| run.steps[id].launcher.is_some() && !is_running(id);
        let missing: Vec<StepId> = run.steps.on(node).filter(is_missing).collect();
        if let Some(started) = starts_late {
            start_afresh(&mut self.state, &mut self.outbox, self.now, key.job, started);
        }
        for step in missing {
            if has_forgotten {
                // It came and went since the backup.
                let lost = StepResult { end: StepEnd::Lost, at: self.now, ..StepResult::default() };
                self.state.change(key.job, JobChange::StepEnded(step, node, Box::new(lost)));
            } else {
                orders.push(Order::LaunchStep(key, step));
            }
        }
        for order in orders {
            self.outbox.order(&self.state, node, order);
        }
    }

    /// Its jobs are left alone until it has been silent for too long.
    pub fn on_disconnect(&mut self, id: NodeId) {
        if self.state.node(id).link.connected {
            self.state.change_link(id, LinkChange::Dropped);
            choose_witnesses_soon(&self.state, &mut self.volatile, self.now);
        }
        self.schedule.mark_stale();
        let node = self.state.node(id);
        if node.power() == Some(Power::On) {
            self.volatile.list_soon(self.now, node.record.group);
        }
    }
}
