//! Past use of the cluster, which fades with time.

use std::f64::consts::LN_2;

use muster_model::{Span, Timestamp};

use crate::domain::{Name, Shape};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Consumer {
    Share(Name),
    /// An account, which may be empty, and a user.
    Member(Name, Name),
}

impl Consumer {
    pub fn member(shape: &Shape) -> Self {
        Self::Member(shape.ask.account.clone().unwrap_or_default(), shape.owner.name.clone())
    }

    pub fn of(shape: &Shape) -> [Self; 2] {
        [Self::Share(shape.share().clone()), Self::member(shape)]
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Consumption {
    /// Whole core-milliseconds, so that they come back from the store exactly, as of `at`.
    pub used: u64,
    pub at: Timestamp,
    /// The CPUs in use since `at`.
    pub cpus: u64,
    /// How long its last jobs ran, newest first.
    pub recent_runs: Vec<Span>,
    /// When the record was found to count for nothing, if it has not been used since.
    pub obsolete_since: Option<Timestamp>,
}

impl Consumption {
    const RUNS_REMEMBERED: usize = 3;

    /// Running jobs included. A half-life of zero means that nothing fades.
    pub fn core_seconds(&self, now: Timestamp, half_life: Span) -> f64 {
        let before = self.used as f64 / 1000.0;
        let seconds = (now - self.at).secs_f64();
        if half_life == Span::ZERO {
            return before + self.cpus as f64 * seconds;
        }
        let mean_life = half_life.secs_f64() / LN_2;
        let faded = -(-seconds / mean_life).exp_m1();
        before * (1.0 - faded) + self.cpus as f64 * mean_life * faded
    }

    pub(super) fn set_cpus(&mut self, cpus: u64, now: Timestamp, half_life: Span) {
        self.used = (self.core_seconds(now, half_life) * 1000.0).round() as u64;
        self.at = self.at.max(now);
        self.cpus = cpus;
        self.obsolete_since = None;
    }

    pub(super) fn follow_leap(&mut self, from: Timestamp, to: Timestamp, half_life: Span) {
        self.set_cpus(self.cpus, from, half_life);
        self.at = to;
    }

    pub(super) fn remember_run(&mut self, length: Span) {
        self.recent_runs.insert(0, length);
        self.recent_runs.truncate(Self::RUNS_REMEMBERED);
    }
}
