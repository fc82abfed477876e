//! A clock that leaps, or was wrong when the controller started.
//!
//! Begin times, deadlines and reservations name times of day, and follow the clock. How long a job has run is known to
//! its nodes, whose clocks never leap, so the controller asks them again.

use muster_model::{JobId, Span, Timestamp};

use super::RunReport;
use super::dependencies::edit_gates;
use crate::domain::{Job, Node, NodeId, Run, Stage};
use crate::outbox::Outbox;
use crate::state::{Event, JobChange, LinkChange, StateWriter};
use crate::{Core, Order, State};

/// An order to start takes some time to reach its node.
const TOLERANCE: Span = Span::from_secs(2);

impl Core {
    /// The clock shows `now`, and would have shown `expected`.
    pub fn on_clock_leap(&mut self, expected: Timestamp, now: Timestamp) {
        self.now = now;
        self.state.emit(Event::ClockLeapt { from: expected, to: now });
        self.schedule = Default::default();
        self.volatile.restart(now);
        for id in self.state.node_ids() {
            self.state.change_link(id, LinkChange::ToldTime(false));
            if self.state.node(id).link.connected {
                self.drop_link(id);
            }
        }
        self.forgive_silence();
        close_early_gates(&mut self.state, self.now);
    }
}

/// A job whose begin time had come by a clock that was ahead waits for it again.
pub(super) fn close_early_gates(state: &mut StateWriter, now: Timestamp) {
    let is_early = |job: &&Job| job.is_pending() && job.status.gates.begin.is_some_and(|begin| begin > now);
    for id in state.jobs().filter(is_early).map(|job| job.id).collect::<Vec<_>>() {
        edit_gates(state, now, id, |_| {});
    }
}

/// The order to start is only now reaching the job's first node. The time that it took is not the job's.
pub(super) fn start_afresh(
    state: &mut StateWriter,
    outbox: &mut Outbox,
    now: Timestamp,
    id: JobId,
    started: Timestamp,
) {
    if now - started <= TOLERANCE {
        return;
    }
    for part in state.part_ids(id) {
        state.change(part, JobChange::Shifted(now.0 - started.0));
        outbox.order_all(state, part, Order::Adjust);
    }
}

/// A job of one node starts without waiting for an answer. Whether the node has one whose order may have been on its way
/// for all the time since the node was last heard.
pub(super) fn has_unconfirmed_start(state: &State, now: Timestamp, node: &Node) -> bool {
    let mut runs = node.occupants.iter().filter_map(|occupant| state.job(occupant.job)?.life().alive());
    runs.any(|run| is_start_unconfirmed(run, node) && run.started.is_some_and(|started| now - started > TOLERANCE))
}

pub(super) fn is_start_unconfirmed(run: &Run, node: &Node) -> bool {
    let is_since_heard = |started: Timestamp| node.link.heard.is_some_and(|heard| heard - started <= TOLERANCE);
    run.allocations[0].stage == Stage::Ordered && run.started.is_some_and(is_since_heard)
}

/// From a node's first hello since the start, a leap or a stall: moves the job's start to where the node's clock has it.
pub(super) fn correct_start(state: &mut StateWriter, now: Timestamp, node: NodeId, report: &RunReport) {
    let Some(run) = state.attempt(report.run).and_then(|job| job.life().active()) else { return };
    let (Some(started), Some(clock)) = (run.started, report.clock) else { return };
    let truly = now - clock.age;
    let is_off = (truly - started).max(started - truly) > TOLERANCE;
    if is_off && run.allocation(node).is_some() {
        state.change(report.run.job, JobChange::Shifted(truly.0.saturating_sub(started.0)));
    }
}
