//! Going on from a backup, which knows nothing of what happened after it was taken.
//!
//! Any job in it may have run since, so each is held, and the hold is lifted only from those that a node shows to be
//! running. The restore lasts until every node has said what it runs. Nothing starts in its first `node_timeout`.

use muster_model::{JobId, Span, Timestamp};

use super::boot::void_shared_token;
use super::dependencies::edit_gates;
use super::fencing::has_been_reachable_for;
use super::provider::{new_launch_number, uses_power_scripts};
use super::volatile::Volatile;
use crate::domain::*;
use crate::state::{Counters, Event, JobChange, Restore, SiteChange, StateWriter};
use crate::{Core, Refusal, State};

/// Ids are skipped as if this many jobs had come each second since, within these bounds.
const IDS_PER_SECOND: u64 = 2000;
const MIN_SKIPPED_IDS: u64 = 100_000;
const MAX_SKIPPED_IDS: u64 = 10_000_000;
const TIME_TO_CALL_IN: Span = Span::from_secs(10);
/// A job's other nodes may have had steps that the first to report has not.
pub(super) const SKIPPED_STEPS: u32 = 1_000_000;

impl Core {
    pub fn catch_up_from_backup(&mut self, taken: Timestamp) {
        let skipped = ((self.now - taken).secs() * IDS_PER_SECOND).clamp(MIN_SKIPPED_IDS, MAX_SKIPPED_IDS) as u32;
        let last_known = JobId(self.state.counters.last_job);
        let last_skipped = JobId(last_known.0.max(self.state.config.jobs.first_id).saturating_add(skipped));
        skip_ids_to(&mut self.state, last_skipped);
        // They may have been done since, and a job that one of them requeued or released must not run again.
        self.drop_controls();
        let restore = Restore { at: self.now, last_known, last_skipped };
        self.state.change_site(SiteChange::Restore(Some(restore)));

        for id in self.state.node_ids() {
            let provider_list_is_stale = uses_power_scripts(&self.state, id);
            self.state.edit_node(id, |record| {
                // A run that the node does not report may have come and gone, rather than never have arrived.
                record.incarnation.clear();
                record.lease = None;
                record.declared_dead = false;
                record.is_awaited = true;
                // Switching it on once more puts it back on the list.
                if let Some(rental) = record.rental.as_mut().filter(|rental| provider_list_is_stale && rental.is_on()) {
                    *rental = Rental { power: Power::Launching, since: restore.at, ..rental.clone() };
                }
            });
            // Since the backup, the node may have used its token and a job may have read it.
            void_shared_token(&mut self.state, id);
        }
        let unended = self.state.jobs().filter(|job| job.life().ended().is_none());
        for id in unended.map(|job| job.id).collect::<Vec<_>>() {
            hold_as_restored(&mut self.state, self.now, id);
            if let Some(job) = self.state.job(id).filter(|job| job.is_pending() && job.shape.kind == JobKind::Batch) {
                // If it has run, releasing it must not empty what it wrote.
                self.state.change(id, JobChange::Rerun(Rerun { keeps_output: true, ..job.status.rerun }));
            }
            if let Some(run) = self.state.job(id).and_then(|job| job.life().active()) {
                self.state.change(id, JobChange::StepsSkipped(run.next_step.saturating_add(SKIPPED_STEPS)));
            }
        }
    }

    /// A provider has listed these instances under the node's name. True if one may have been launched after the backup
    /// and have jobs: until its agent has had time to call, and for as long as an adopted job needs it.
    pub(super) fn awaits_instance(&mut self, id: NodeId, instances: &[Instance]) -> bool {
        let node = self.state.node(id);
        if !node.record.is_awaited {
            return false;
        }
        if instances.is_empty() && !uses_power_scripts(&self.state, id) {
            stop_awaiting(&mut self.state, &mut self.volatile, self.now, id);
            if self.state.node(id).is_off() {
                self.give_up_node(id);
            }
            return false;
        }
        let known = node.record.rental.as_ref().and_then(|rental| rental.instance.as_ref());
        let is_unknown = instances.iter().any(|instance| Some(&instance.id) != known);
        is_unknown && may_have_unknown_jobs(&self.state, self.now, node)
    }

    /// A node that is on must not be switched on again, which could reset it. Its agent calls within seconds.
    pub(super) fn may_yet_call_in(&self, id: NodeId, restored: Timestamp) -> bool {
        let node = self.state.node(id);
        let wait = TIME_TO_CALL_IN.min(Span(self.state.group_of(node).config().boot_timeout.0 / 2));
        uses_power_scripts(&self.state, id)
            && node.record.is_awaited
            && !node.link.connected
            && self.now < restored + wait
    }

    /// An agent calls for a node that may have been launched after the backup. The next listing names its instance.
    pub fn recognise_launch(&mut self, id: NodeId, launch: Option<LaunchToken>) {
        let node = self.state.node(id);
        let is_later = node.record.rental.as_ref().is_none_or(|rental| launch > Some(rental.token));
        if !(node.record.is_awaited && node.offer.elastic && is_later) {
            return;
        }
        let group = node.record.group;
        let token = launch.unwrap_or_else(|| LaunchToken(new_launch_number(&mut self.state, self.now)));
        let rental = Rental { enrolled: launch.is_some(), ..Rental::new(Power::Launching, token, self.now) };
        self.state.edit_node(id, |record| record.rental = Some(rental));
        self.volatile.calls.remove(&id);
        self.volatile.list_soon(self.now, group);
    }

    /// A node that has yet to report may know better how the job stands, so its commands had better ask again.
    pub fn is_catching_up(&self, id: JobId) -> bool {
        is_catching_up(&self.state, self.now, id)
    }
}

/// An `srun` or `salloc` runs its job once at most, and needs no hold.
pub(super) fn hold_as_restored(state: &mut StateWriter, now: Timestamp, id: JobId) {
    if state.job(id).is_some_and(|job| job.shape.kind != JobKind::Attached) {
        edit_gates(state, now, id, |gates| {
            // A person's hold stands.
            if matches!(gates.hold, None | Some(Hold::LaunchFailed)) {
                gates.hold = Some(Hold::Restored);
            }
        });
    }
}

pub(super) fn lift_hold_of_restore(state: &mut StateWriter, now: Timestamp, id: JobId) {
    edit_gates(state, now, id, |gates| _ = gates.hold.take_if(|hold| *hold == Hold::Restored));
}

/// Its attempt may have been over, and followed by others, before the restore.
pub(super) fn is_of_unknown_fate(job: &Job) -> bool {
    job.shape.kind == JobKind::Batch && job.status.gates.hold == Some(Hold::Restored)
}

pub(super) fn skip_ids_to(state: &mut StateWriter, last: JobId) {
    let last_job = last.0.max(state.counters.last_job);
    state.emit(Event::Counted(Counters { last_job, ..state.counters }));
}

pub(super) fn stop_awaiting(state: &mut StateWriter, volatile: &mut Volatile, now: Timestamp, id: NodeId) {
    if state.node(id).record.is_awaited {
        state.edit_node(id, |record| record.is_awaited = false);
        volatile.sweep_by(now);
    }
}

/// Such a node is not released, however idle the backup has it.
pub(super) fn may_have_unknown_jobs(state: &State, now: Timestamp, node: &Node) -> bool {
    let has_had_time = || node.occupants.is_empty() && has_been_reachable_for(state, now, state.config.node_timeout);
    node.is_awaited() && !has_had_time()
}

pub(super) fn follow_restore(state: &mut StateWriter, volatile: &mut Volatile, now: Timestamp) {
    if state.site.restore.is_none() {
        return;
    }
    match state.roll_call_until(now) {
        Some(until) => volatile.sweep_by(until),
        None => {
            let is_off =
                |node: &&Node| node.is_off() && node.occupants.is_empty() && uses_power_scripts(state, node.id);
            for id in state.nodes().iter().filter(is_off).map(|node| node.id).collect::<Vec<_>>() {
                stop_awaiting(state, volatile, now, id);
            }
        }
    }
    if !state.nodes().iter().any(Node::is_awaited) {
        state.change_site(SiteChange::Restore(None));
    }
}

pub(super) fn is_catching_up(state: &State, now: Timestamp, id: JobId) -> bool {
    let Some(restore) = state.site.restore.filter(|restore| id <= restore.last_skipped) else { return false };
    let is_early = state.roll_call_until(now).is_some();
    let Some(job) = state.job(id) else { return is_early || id > restore.last_known };
    let has_unknown_allocation =
        |part: &Job| part.life().alive().is_some_and(|run| run.allocations.iter().any(Allocation::is_unknown));
    match job.life() {
        Life::Running(_) | Life::Suspended(..) => state.parts_of(job).any(has_unknown_allocation),
        Life::Pending | Life::Preparing(_) => is_early || job.shape.kind == JobKind::Batch,
        Life::Completing(..) | Life::Ended(..) => is_early,
    }
}

/// Whether a job may be released or requeued, as far as a restore has a say in that.
pub(super) fn check_restored(state: &State, job: &Job) -> Result<(), Refusal> {
    let has_started_before = job.status.attempt.0 > 0 && job.status.gates.hold == Some(Hold::Restored);
    if job.is_pending() && has_started_before && !job.shape.may_requeue() {
        return Err(Refusal::wrong_state(
            "it had started before the restore and may not be requeued; cancel it, or update it with Requeue=1",
        ));
    }
    let is_from_before = state.site.restore.is_some_and(|restore| job.family() <= restore.last_skipped);
    let is_certain = job.life().active().is_some() && job.status.gates.hold != Some(Hold::Restored);
    match unfinished_restore(state) {
        Some(refusal) if is_from_before && !is_certain => Err(refusal),
        _ => Ok(()),
    }
}

pub(super) fn unfinished_restore(state: &State) -> Option<Refusal> {
    state.site.restore?;
    let awaited = state.nodes().iter().filter(|node| node.is_awaited());
    let (set_down, others): (Vec<&Node>, Vec<&Node>) = awaited.partition(|node| node.record.declared_dead);
    let hostlist = |nodes: &[&Node]| state.hostlist(nodes.iter().map(|node| node.id));
    if !others.is_empty() {
        return Some(Refusal::wrong_state(Doubt::Unreported.advice(&hostlist(&others))));
    }
    (!set_down.is_empty()).then(|| {
        Refusal::wrong_state(format!(
            "{} has been set down, and is given up once it has been silent for node_timeout ({}); try again then",
            hostlist(&set_down),
            state.config.node_timeout
        ))
    })
}
