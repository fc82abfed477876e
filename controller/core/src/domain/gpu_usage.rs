//! What a job or a step has done with its GPUs, as its nodes have sampled it.

use std::fmt::Display;

use muster_model::{Span, Timestamp};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct GpuUsage {
    pub gpus: u32,
    /// Added up over the GPUs: the time for which the utilisation could be read, that time weighted by the utilisation,
    /// and the part of it in which the utilisation was 0.
    pub sampled: Span,
    pub busy: Span,
    pub idle: Span,
    /// The highest sum over one node's GPUs.
    pub peak_percent: u32,
    pub peak_memory_bytes: Option<u64>,
    /// The nodes' peaks added up, and the memory of all that it holds.
    pub total_memory_bytes: u64,
    pub held_memory_bytes: u64,
    pub millijoules: Option<u64>,
}

impl GpuUsage {
    /// With that of other nodes.
    pub fn plus(self, other: Self) -> Self {
        Self {
            gpus: self.gpus.saturating_add(other.gpus),
            sampled: self.sampled + other.sampled,
            busy: self.busy + other.busy,
            idle: self.idle + other.idle,
            peak_percent: self.peak_percent.max(other.peak_percent),
            peak_memory_bytes: self.peak_memory_bytes.max(other.peak_memory_bytes),
            total_memory_bytes: self.total_memory_bytes.saturating_add(other.total_memory_bytes),
            held_memory_bytes: self.held_memory_bytes.saturating_add(other.held_memory_bytes),
            millijoules: self.millijoules.into_iter().chain(other.millijoules).reduce(u64::saturating_add),
        }
    }
}

/// It has been announced that a job's GPUs are idle, and none has worked since.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct IdleWarning {
    pub at: Timestamp,
    pub idle_for: Span,
    /// What its owner was told that the job has left, if it is to be cancelled.
    pub notice: Option<Span>,
    /// Its partition has `idle_gpus`. Otherwise there is only an event.
    pub is_for_owner: bool,
}

impl IdleWarning {
    pub fn line(&self, job: impl Display) -> Option<String> {
        let fate = self.notice.map(|notice| format!("; it will be cancelled in {notice} unless it uses them"));
        self.is_for_owner
            .then(|| format!("the GPUs of job {job} have been idle for {}{}", self.idle_for, fate.unwrap_or_default()))
    }
}
