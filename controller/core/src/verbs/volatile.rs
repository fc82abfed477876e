//! What the core keeps track of without storing it. After a restart all of it counts afresh.

use std::collections::{BTreeMap, BTreeSet};

use muster_model::{JobId, RunKey, Span, Timestamp};

use super::run_report::GpuReport;
use crate::domain::{GroupId, NodeId};
use crate::state::Consumer;

/// How long a job outlives a start of the controller without its client.
const GRACE_AFTER_START: Span = Span::from_secs(60);

#[derive(Debug, Default)]
pub struct Volatile {
    pub(super) started: Timestamp,
    pub(super) next_sweep: Option<Timestamp>,
    pub(super) witnesses_due: Option<Timestamp>,
    pub(super) clients: Clients,
    /// Nodes about which a provider has yet to answer.
    pub(super) calls: BTreeSet<NodeId>,
    pub(super) listings: BTreeMap<GroupId, ListingTimer>,
    pub(super) usage_walk: UsageWalk,
    /// The last submissions before the start, while a retry of one may yet come.
    pub(super) maybe_unanswered: BTreeSet<JobId>,
    pub(super) quotas_due: Timestamp,
    /// Runs for which the controller's prolog has failed while one of their nodes had yet to report.
    pub(super) doubted_prologs: BTreeSet<RunKey>,
    /// The last of each node for each job that it holds, and when that came. A node says them again in its hello.
    pub(super) gpu_reports: BTreeMap<(JobId, NodeId), (GpuReport, Timestamp)>,
}

/// How far the pruning of the usage records has got.
#[derive(Debug, Default)]
pub(super) struct UsageWalk {
    pub(super) due: Timestamp,
    pub(super) last: Option<Consumer>,
}

impl Volatile {
    /// After a leap of the clock.
    pub(super) fn restart(&mut self, now: Timestamp) {
        self.started = now;
        self.next_sweep = Some(now);
        self.witnesses_due = None;
        self.usage_walk.due = now;
        self.quotas_due = now;
        for timer in self.listings.values_mut() {
            timer.count_from(now);
        }
    }

    /// If it is not yet, there will be a sweep when it is.
    pub(super) fn is_due(&mut self, now: Timestamp, time: Timestamp) -> bool {
        if time > now {
            self.sweep_by(time);
        }
        time <= now
    }

    pub(super) fn list_soon(&mut self, now: Timestamp, group: GroupId) {
        self.listings.entry(group).or_default().is_urgent = true;
        self.sweep_by(now);
    }

    pub(super) fn sweep_by(&mut self, time: Timestamp) {
        self.next_sweep = Some(self.next_sweep.map_or(time, |next| next.min(time)));
    }
}

#[derive(Debug, Default)]
pub(super) struct Clients {
    /// How many hold each job.
    pub(super) attached: BTreeMap<JobId, u32>,
    pub(super) unattended: BTreeMap<JobId, Unattended>,
    /// The first and the last of the latest unbroken series of calls from login hosts.
    pub(super) login_calls: Option<(Timestamp, Timestamp)>,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Unattended {
    pub(super) until: Timestamp,
    /// The client was on this host, so it is gone and not merely out of reach.
    pub(super) was_local: bool,
}

impl Clients {
    pub fn next_due(&self) -> Option<Timestamp> {
        self.unattended.values().map(|job| job.until).min()
    }

    pub fn count_from(&mut self, now: Timestamp) {
        for job in self.unattended.values_mut() {
            job.until = now + GRACE_AFTER_START;
        }
        self.login_calls = self.login_calls.map(|_| (now, now));
    }
}

/// When a group is next listed.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct ListingTimer {
    pub(super) asked: Option<Timestamp>,
    pub(super) is_in_flight: bool,
    pub(super) is_urgent: bool,
    pub(super) last_had_nodes: Option<Timestamp>,
}

impl ListingTimer {
    pub(super) fn count_from(&mut self, now: Timestamp) {
        self.asked = self.asked.map(|_| now);
        self.last_had_nodes = self.last_had_nodes.map(|_| now);
        self.is_urgent = true;
    }
}
