//! What one attempt of a job holds.

use muster_model::{Indices, Memory, Span, TimeLimit, Timestamp};

use super::{
    Ask, ExitStatus, GpuUsage, Gres, IdleWarning, Name, NodeId, RunningSteps, Totals, UsageFactor, all_around,
};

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
    /// The controller's prolog has yet to succeed for it.
    pub awaits_prolog: bool,
    /// The request was changed while this attempt ended, and the next gets this one.
    pub next_ask: Option<Box<Ask>>,
    /// `None` is [`Charge::for_cpus`].
    pub charge: Option<Box<Charge>>,
    /// On the nodes that it has left.
    pub gpu_usage: Option<Box<GpuUsage>>,
    /// That of a heterogeneous job is with its first part.
    pub idle_warning: Option<Box<IdleWarning>>,
}

/// What a run costs. It is settled at the run's start, so a change of weights or factors leaves it alone.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Charge {
    pub billing: u64,
    /// What fair share counts it as, in thousandths of a core, with the usage factor.
    pub millicores: u64,
    pub usage_factor: UsageFactor,
    /// It counts against this QOS as well as its own.
    pub partition_qos: Option<Name>,
    /// It counts against its owner's association for this partition.
    pub member_partition: Option<Name>,
}

impl Charge {
    /// So that those of all jobs can be added up, whatever the weights are.
    pub const MAX_MILLICORES: u64 = 1 << 42;

    pub fn for_cpus(cpus: u64) -> Self {
        Self {
            billing: cpus,
            millicores: cpus * 1000,
            usage_factor: UsageFactor::default(),
            partition_qos: None,
            member_partition: None,
        }
    }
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
    /// Those that it has whole.
    pub gpus: Indices,
    pub shards: Option<Shards>,
    /// GPUs and shards are counted here too.
    pub gres: Vec<Gres>,
    pub stage: Stage,
}

/// `count` out of the `of` that this GPU had.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Shards {
    pub gpu: u32,
    pub count: u16,
    pub of: u16,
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
            shards: None,
            gres: Vec::new(),
            stage: Stage::Ordered,
        }
    }

    pub fn has_gpu(&self) -> bool {
        !self.gpus.is_empty() || self.shards.is_some()
    }

    /// With its shards as a fraction of one.
    pub fn gpus_held(&self) -> f64 {
        let fraction = self.shards.map_or(0.0, |shards| f64::from(shards.count) / f64::from(shards.of.max(1)));
        f64::from(self.gpus.len()) + fraction
    }

    pub fn shard_count(&self) -> u16 {
        self.shards.map_or(0, |shards| shards.count)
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

    pub fn cpus(&self) -> u64 {
        self.allocations.iter().map(|allocation| u64::from(allocation.cores.len())).sum()
    }

    pub fn totals(&self) -> Totals {
        let mut totals = Totals { cpus: self.cpus(), nodes: self.allocations.len() as u64, ..Totals::default() };
        totals.billing = self.charge.as_ref().map_or(totals.cpus, |charge| charge.billing);
        for allocation in &self.allocations {
            totals.memory = totals.memory + allocation.memory;
            for gres in &allocation.gres {
                totals.add_gres(&gres.name, gres.kind.as_ref(), gres.count);
            }
        }
        totals
    }

    pub fn charge(&self) -> Charge {
        self.charge.as_deref().cloned().unwrap_or_else(|| Charge::for_cpus(self.cpus()))
    }

    /// What so much of its time counts for against quotas: its totals times the milliseconds and the usage factor.
    pub fn used_in(&self, time: Span) -> Totals {
        let factor = self.charge.as_ref().map(|charge| charge.usage_factor).unwrap_or_default();
        self.totals().times(time.0 as f64 * factor.get())
    }

    /// When its time runs out, if it is not suspended again.
    pub fn due(&self) -> Option<Timestamp> {
        Some(self.started.unwrap_or(self.allocated) + self.suspended_for + self.limit.finite()?)
    }
}
