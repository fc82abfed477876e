//! The figures by which replays are compared. Times are seconds.

use std::collections::BTreeMap;

use muster_model::Timestamp;
use serde::Serialize;

use super::outcome::{Execution, Load, Replay, Spread};

/// A job's slowdown counts it as running at least this long, or very short jobs would outweigh all others.
const SLOWDOWN_BOUND: f64 = 10.0;

#[derive(Debug, Clone, Serialize)]
pub struct Figures {
    /// Those that ran. The waits are theirs alone.
    pub jobs: usize,
    pub refused: u64,
    pub never_started: u64,
    /// They started, and failures kept them from finishing.
    pub unfinished: u64,
    pub mean_wait: f64,
    pub median_wait: f64,
    pub p95_wait: f64,
    pub max_wait: f64,
    pub mean_bounded_slowdown: f64,
    /// From 0 to 1: the part of the cores' time, while their nodes were on, that jobs held.
    pub utilisation: f64,
    /// From the first submission to the last end.
    pub makespan: f64,
    pub node_hours: f64,
    pub launched_node_hours: f64,
    /// From 0 to 1: the part of the node-hours that went into work which was kept.
    pub useful_share: f64,
    /// Work that had to be done again, or came to nothing.
    pub lost_node_hours: f64,
    pub node_failures: u64,
    /// How often a job of several nodes started again after it had lost one.
    pub restarts_of_gangs: usize,
    pub mean_wait_after_failure: f64,
    /// Of the runs on several nodes, if any node has a known place in the network.
    pub mean_switches: Option<f64>,
    /// Beyond the least that each would span on an empty cluster.
    pub mean_excess_switches: Option<f64>,
    pub groups: Vec<GroupFigures>,
    /// The one that was charged most first.
    pub shares: Vec<ShareFigures>,
}

#[derive(Debug, Clone, Serialize)]
pub struct GroupFigures {
    pub name: String,
    pub node_hours: f64,
}

#[derive(Debug, Clone, Serialize)]
pub struct ShareFigures {
    pub name: String,
    pub jobs: usize,
    pub mean_wait: f64,
    pub max_wait: f64,
    pub core_hours: f64,
    pub gpu_hours: f64,
    /// Core-hours as fair share counted them.
    pub charged_hours: f64,
}

impl Execution {
    pub fn wait(&self) -> f64 {
        (self.started - self.submitted - self.earlier).secs_f64()
    }

    /// With what its checkpoints had saved.
    pub fn length(&self) -> f64 {
        (self.ended - self.started + self.saved).secs_f64()
    }

    pub fn bounded_slowdown(&self) -> f64 {
        ((self.ended - self.submitted).secs_f64() / self.length().max(SLOWDOWN_BOUND)).max(1.0)
    }
}

fn mean(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = values.len().max(1) as f64;
    values.fold(0.0, |sum, value| sum + value) / count
}

impl Replay {
    pub fn figures(&self) -> Figures {
        let waits = self.sorted_waits();
        let quantile = |part: f64| {
            waits.get((waits.len().saturating_sub(1) as f64 * part).round() as usize).copied().unwrap_or(0.0)
        };
        let (start, end) = self.period();
        let last_change = self.loads.last().map_or(end, |(at, _)| end.max(*at));
        let over_all = |amount: fn(&Load) -> u64| self.mean_load(start, last_change, amount);
        let hours = |launched_only: bool| {
            let groups = self.node_time.iter().filter(|(.., launched)| *launched || !launched_only);
            groups.fold(0.0, |sum, (_, time, _)| sum + time.secs_f64() / 3600.0)
        };
        let group = |(name, time, _): &(muster_core::domain::Name, muster_model::Span, bool)| GroupFigures {
            name: name.to_string(),
            node_hours: time.secs_f64() / 3600.0,
        };
        let useful_hours = self.executions.iter().fold(0.0, |sum, job| sum + job.nodes * job.length() / 3600.0);
        let switches = |count: fn(&Spread) -> usize| {
            (!self.spreads.is_empty()).then(|| mean(self.spreads.iter().map(|spread| count(spread) as f64)))
        };
        Figures {
            jobs: waits.len(),
            refused: self.refusals.values().sum(),
            never_started: self.never_started,
            unfinished: self.unfinished,
            mean_wait: mean(waits.iter().copied()),
            median_wait: quantile(0.5),
            p95_wait: quantile(0.95),
            max_wait: quantile(1.0),
            mean_bounded_slowdown: mean(self.executions.iter().map(Execution::bounded_slowdown)),
            utilisation: over_all(|load| load.busy_cpus) / over_all(|load| load.cpus).max(f64::MIN_POSITIVE),
            makespan: (end - start).secs_f64(),
            node_hours: hours(false),
            launched_node_hours: hours(true),
            useful_share: useful_hours / hours(false).max(f64::MIN_POSITIVE),
            lost_node_hours: self.lost_node_hours,
            node_failures: self.node_failures,
            restarts_of_gangs: self.waits_after_failure.len(),
            mean_wait_after_failure: mean(self.waits_after_failure.iter().map(|wait| wait.secs_f64())),
            mean_switches: switches(|spread| spread.leaves),
            mean_excess_switches: switches(|spread| spread.leaves - spread.least),
            groups: self.node_time.iter().map(group).collect(),
            shares: self.shares(),
        }
    }

    pub fn sorted_waits(&self) -> Vec<f64> {
        let mut waits: Vec<f64> = self.executions.iter().map(Execution::wait).collect();
        waits.sort_by(f64::total_cmp);
        waits
    }

    /// The first submission and the last end.
    pub fn period(&self) -> (Timestamp, Timestamp) {
        let start = self.loads.first().map(|(at, _)| *at).unwrap_or_default();
        (start, self.executions.last().map_or(start, |last| last.ended))
    }

    /// Weighted by time.
    pub fn mean_load(&self, from: Timestamp, until: Timestamp, amount: fn(&Load) -> u64) -> f64 {
        let first = self.loads.partition_point(|(at, _)| *at <= from).saturating_sub(1);
        let changes = self.loads[first..].iter().take_while(|(at, _)| *at < until);
        let ends = self.loads.iter().skip(first + 1).map(|(at, _)| *at).chain([until]);
        let parts = changes
            .zip(ends)
            .map(|((at, load), end)| amount(load) as f64 * (end.min(until) - from.max(*at)).secs_f64());
        parts.fold(0.0, |sum, part| sum + part) / (until - from).secs_f64().max(f64::MIN_POSITIVE)
    }

    fn shares(&self) -> Vec<ShareFigures> {
        let mut by_share: BTreeMap<&str, Vec<&Execution>> = BTreeMap::new();
        for job in &self.executions {
            by_share.entry(&job.share).or_default().push(job);
        }
        let figures = by_share.into_iter().map(|(name, jobs)| ShareFigures {
            name: name.into(),
            jobs: jobs.len(),
            mean_wait: mean(jobs.iter().map(|job| job.wait())),
            max_wait: jobs.iter().map(|job| job.wait()).fold(0.0, f64::max),
            core_hours: jobs.iter().map(|job| job.cpus as f64 * job.length() / 3600.0).sum(),
            gpu_hours: jobs.iter().map(|job| job.gpus * job.length() / 3600.0).sum(),
            charged_hours: jobs.iter().map(|job| job.charge * job.length() / 3600.0).sum(),
        });
        let mut figures: Vec<_> = figures.collect();
        figures.sort_by(|a, b| b.charged_hours.total_cmp(&a.charged_hours));
        figures
    }
}
