//! A step, and what came of it.

use std::net::IpAddr;

use muster_model::{Indices, Memory, Span, Timestamp};

use super::{EndState, ExitStatus, GpuUsage, Name, NodeId};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Step {
    pub name: Name,
    /// In order of node id.
    pub allocations: Vec<StepAllocation>,
    pub started: Timestamp,
    pub launcher: Option<Launcher>,
    /// The step holds its cores and GPUs against no other step.
    pub overlap: bool,
    /// The step asked for no GPUs or shards, so it sees the job's and keeps no other step from them.
    pub inherits_gpus: bool,
    pub limit: Option<Span>,
    /// The result so far, of the nodes on which the step has ended.
    pub result: StepResult,
}

/// The `srun` of a step.
#[derive(Debug, Clone, PartialEq)]
pub struct Launcher {
    /// `None` is the controller's own host.
    pub host: Option<IpAddr>,
    pub port: u16,
    pub key: u64,
    pub submit_line: Name,
}

#[derive(Debug, Clone, PartialEq)]
pub struct StepAllocation {
    pub node: NodeId,
    /// Which of the step's parts in this job has the node.
    pub part: u16,
    pub tasks: u32,
    pub cores: Indices,
    pub gpus: Indices,
    /// Of the job's on this node.
    pub shards: u16,
    pub memory: Memory,
    pub done: bool,
}

impl Step {
    pub fn allocation(&self, node: NodeId) -> Option<&StepAllocation> {
        self.allocations.binary_search_by_key(&node, |allocation| allocation.node).ok().map(|at| &self.allocations[at])
    }

    pub fn runs_on(&self, node: NodeId) -> bool {
        self.allocation(node).is_some_and(|allocation| !allocation.done)
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct StepResult {
    pub exit: ExitStatus,
    pub end: StepEnd,
    pub usage: Usage,
    pub at: Timestamp,
}

/// Where a step's nodes differ, the later variant counts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum StepEnd {
    #[default]
    Exited,
    /// Only in history from Slurm, which may lack the exit status.
    Failed,
    /// It exited after the signal that warned of its job's eviction.
    Preempted,
    Cancelled,
    TimeLimit,
    OutOfMemory,
    Lost,
}

impl StepResult {
    pub fn absorb(&mut self, other: &Self) {
        self.exit = self.exit.max(other.exit);
        self.end = self.end.max(other.end);
        self.at = self.at.max(other.at);
        self.usage.absorb(&other.usage);
    }

    pub fn state(&self) -> EndState {
        match self.end {
            StepEnd::Exited if self.exit.is_success() => EndState::Completed,
            StepEnd::Exited if self.exit.signal == 0 => EndState::Failed,
            StepEnd::Exited | StepEnd::Preempted | StepEnd::Cancelled | StepEnd::TimeLimit => EndState::Cancelled,
            StepEnd::Failed => EndState::Failed,
            StepEnd::OutOfMemory => EndState::OutOfMemory,
            StepEnd::Lost => EndState::NodeFail,
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Usage {
    pub user_micros: u64,
    pub system_micros: u64,
    pub max_rss_bytes: u64,
    pub max_rss_task: u32,
    pub max_rss_node: Option<NodeId>,
    pub total_rss_bytes: u64,
    pub read_bytes: u64,
    pub written_bytes: u64,
    pub gpus: Option<GpuUsage>,
}

impl Usage {
    pub fn absorb(&mut self, other: &Self) {
        let peak = |usage: &Self| (usage.max_rss_bytes, usage.max_rss_node.is_some());
        let larger = if peak(other) > peak(self) { *other } else { *self };
        *self = Self {
            user_micros: self.user_micros.saturating_add(other.user_micros),
            system_micros: self.system_micros.saturating_add(other.system_micros),
            total_rss_bytes: self.total_rss_bytes.saturating_add(other.total_rss_bytes),
            read_bytes: self.read_bytes.saturating_add(other.read_bytes),
            written_bytes: self.written_bytes.saturating_add(other.written_bytes),
            gpus: self.gpus.into_iter().chain(other.gpus).reduce(GpuUsage::plus),
            ..larger
        };
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SignalTarget {
    Steps,
    Batch,
    Full,
}
