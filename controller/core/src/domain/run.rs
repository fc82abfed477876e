//! What one attempt of a job holds.

use muster_model::{Indices, Memory, Span, TimeLimit, Timestamp};

use super::{Ask, ExitStatus, Name, NodeId, RunningSteps, Totals, all_around};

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
    /// A step that has ended goes to history.
    pub steps: RunningSteps,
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
