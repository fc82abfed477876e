//! Moving the times that stand for lengths of time, when the clock has leapt.

use muster_model::{JobId, Span, Timestamp};

use super::{Restore, SiteChange, State};
use crate::domain::{Life, MAX_REQUEUE_DELAY};

fn moved(time: Timestamp, by: i64) -> Timestamp {
    Timestamp(time.0.saturating_add(by))
}

impl State {
    /// What was stamped before the controller started may be from either side of the leap, so no wait is made longer
    /// than it was.
    pub(super) fn follow_leap(&mut self, from: Timestamp, to: Timestamp) {
        let by = to.0 - from.0;
        let past = |time: Timestamp| moved(time, by).min(to);
        for node in &mut self.nodes {
            if let Some(rental) = &mut node.record.rental {
                rental.since = past(rental.since);
                rental.idle_since = past(rental.idle_since);
                rental.busy_since = rental.busy_since.map(past);
                self.changes.nodes.insert(node.id);
            }
        }
        for group in &mut self.groups {
            if group.record.backoff.take().is_some() {
                self.changes.groups.insert(group.id);
            }
        }
        for (consumer, mut consumption) in std::mem::take(&mut self.consumption) {
            consumption.follow_leap(from, to, self.half_life_of(&consumer));
            self.changes.consumers.insert(consumer.clone());
            self.consumption.insert(consumer, consumption);
        }
        if let Some(restore) = self.site.restore {
            self.change_site(SiteChange::Restore(Some(Restore { at: past(restore.at), ..restore })));
        }
        for id in self.jobs.keys().copied().collect::<Vec<_>>() {
            self.move_waits(id, from, to);
        }
    }

    fn move_waits(&mut self, id: JobId, from: Timestamp, to: Timestamp) {
        let by = to.0 - from.0;
        let status = &self.jobs[&id].status;
        let is_delay = |begin: Timestamp| begin - from <= MAX_REQUEUE_DELAY;
        let is_backing_off = status.rerun.quick_requeues > 1 && status.gates.begin.is_some_and(is_delay);
        let eviction = status.life.alive().and_then(|run| run.eviction.as_ref()).filter(|eviction| !eviction.by_block);
        let notice: Option<Span> = eviction.map(|eviction| eviction.at - from);
        if !is_backing_off && notice.is_none() && status.ticket.is_none() && !matches!(status.life, Life::Preparing(_))
        {
            return;
        }
        self.edit(id, |status| {
            if is_backing_off {
                status.gates.begin = status.gates.begin.map(|begin| moved(begin, by));
            }
            if let Some(ticket) = &mut status.ticket {
                ticket.since = moved(ticket.since, by).min(to);
                ticket.resting_until = None;
            }
            if let Life::Preparing(run) = &mut status.life {
                run.allocated = moved(run.allocated, by).min(to);
            }
            if let Some(notice) = notice
                && let Some(eviction) = status.life.run_mut().and_then(|run| run.eviction.as_mut())
            {
                eviction.at = to + notice;
            }
        });
        self.occupy_nodes(id);
    }

    pub(super) fn shift_start(&mut self, id: JobId, by: i64) {
        self.edit(id, |status| {
            if let Life::Suspended(_, since) = &mut status.life {
                *since = moved(*since, by);
            }
            let Some(run) = status.life.run_mut() else { return };
            run.allocated = moved(run.allocated, by);
            run.started = run.started.map(|started| moved(started, by));
            if let Some(warning) = &mut run.idle_warning {
                warning.at = moved(warning.at, by);
            }
            run.steps.move_starts(|started| moved(started, by));
        });
        if let Some(run) = self.jobs[&id].life().run() {
            self.changes.running_steps.extend(run.steps.keys().map(|&step| (id, step)));
        }
        self.occupy_nodes(id);
    }
}
