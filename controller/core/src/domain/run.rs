//! What one attempt of a job holds, and the steps that run in it.

use std::collections::BTreeMap;
use std::net::IpAddr;

use muster_model::{Indices, Memory, Span, StepId, TimeLimit, Timestamp};

use super::{Ask, EndState, ExitStatus, Name, NodeId, Totals, all_around};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Run {
    pub partition: Name,
    /// In order of node id. The script runs on the first.
    pub allocations: Vec<Allocation>,
    pub limit: TimeLimit,
    /// With `--time-min` in a capacity block: the limit that it would have if the block did not end.
    pub limit_without_block: Option<TimeLimit>,
    pub allocated: Timestamp,
    /// When all of its nodes were ready.
    pub started: Option<Timestamp>,
    pub suspended_for: Span,
    /// The steps that are running. A step that has ended goes to history.
    pub steps: BTreeMap<StepId, Step>,
    pub next_step: u32,
    /// The highest exit status of its steps.
    pub derived_exit: ExitStatus,
    pub ran_out_of_memory: bool,
    pub eviction: Option<Eviction>,
    /// The last percentage of its time limit that its owner was mailed about.
    pub reminded_at_percent: u32,
    /// The warning of its eviction cut a step short, so its script's exit status does not say how the job went.
    pub interrupted: bool,
    /// Somebody has cancelled the job, so nothing that happens while it ends runs it again.
    pub cancelled: bool,
    /// Its first node could not start its script.
    pub unlaunched: bool,
    /// The request was changed while this attempt ended, and the next gets this one.
    pub next_ask: Option<Box<Ask>>,
}

/// The job has been warned that it will lose its nodes.
#[derive(Debug, Clone, PartialEq)]
pub struct Eviction {
    pub at: Timestamp,
    pub requeue: bool,
    pub cause: Name,
    /// A capacity block is ending, and may yet be extended.
    pub by_block: bool,
}

/// What a run has on one node.
#[derive(Debug, Clone, PartialEq)]
pub struct Allocation {
    pub node: NodeId,
    pub tasks: u32,
    pub cores: Indices,
    pub memory: Memory,
    pub gpus: Indices,
    /// GPUs are counted here too.
    pub gres: Vec<Gres>,
    pub stage: Stage,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Gres {
    pub name: Name,
    pub kind: Option<Name>,
    pub count: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Ordered,
    Prepared,
    /// Nothing of the job is left on the node, and others may have its allocation.
    Cleared,
}

impl Allocation {
    /// Of an adopted job, on a node that has yet to report.
    pub fn unknown(node: NodeId) -> Self {
        Self {
            node,
            tasks: 0,
            cores: Indices::default(),
            memory: Memory::ZERO,
            gpus: Indices::default(),
            gres: Vec::new(),
            stage: Stage::Ordered,
        }
    }

    pub fn is_unknown(&self) -> bool {
        self.tasks == 0 && self.cores.is_empty()
    }
}

impl Run {
    pub fn position(&self, node: NodeId) -> Option<usize> {
        self.allocations.binary_search_by_key(&node, |allocation| allocation.node).ok()
    }

    pub fn allocation(&self, node: NodeId) -> Option<&Allocation> {
        self.position(node).map(|at| &self.allocations[at])
    }

    /// Where its script runs.
    pub fn first_node(&self) -> NodeId {
        self.allocations[0].node
    }

    /// The nodes that it was given.
    pub fn all_nodes(&self) -> impl Iterator<Item = NodeId> + '_ {
        self.allocations.iter().map(|allocation| allocation.node)
    }

    /// The nodes that it still occupies.
    pub fn nodes(&self) -> impl DoubleEndedIterator<Item = NodeId> + '_ {
        self.allocations
            .iter()
            .filter(|allocation| allocation.stage != Stage::Cleared)
            .map(|allocation| allocation.node)
    }

    /// Whether all of its nodes are at this stage. The search begins at the one that has just got there.
    pub fn is_all(&self, stage: Stage, latest: NodeId) -> bool {
        all_around(&self.allocations, self.position(latest).unwrap_or(0), |allocation| allocation.stage == stage)
    }

    pub fn totals(&self) -> Totals {
        self.allocations.iter().fold(Totals::default(), |sum, allocation| Totals {
            cpus: sum.cpus + u64::from(allocation.cores.len()),
            memory: sum.memory + allocation.memory,
            nodes: sum.nodes + 1,
            gpus: sum.gpus + u64::from(allocation.gpus.len()),
        })
    }

    /// When its time runs out, if it is not suspended again.
    pub fn due(&self) -> Option<Timestamp> {
        Some(self.started.unwrap_or(self.allocated) + self.suspended_for + self.limit.finite()?)
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Step {
    pub name: Name,
    /// In order of node id.
    pub allocations: Vec<StepAllocation>,
    pub started: Timestamp,
    pub launcher: Option<Launcher>,
    /// The step holds its cores and GPUs against no other step.
    pub overlap: bool,
    /// The step asked for no GPUs, so it sees the job's and keeps no other step from them.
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
    pub tasks: u32,
    pub cores: Indices,
    pub gpus: Indices,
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
}

impl Usage {
    pub fn absorb(&mut self, other: &Self) {
        let larger = if other.max_rss_bytes > self.max_rss_bytes { *other } else { *self };
        *self = Self {
            user_micros: self.user_micros.saturating_add(other.user_micros),
            system_micros: self.system_micros.saturating_add(other.system_micros),
            total_rss_bytes: self.total_rss_bytes.saturating_add(other.total_rss_bytes),
            read_bytes: self.read_bytes.saturating_add(other.read_bytes),
            written_bytes: self.written_bytes.saturating_add(other.written_bytes),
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
