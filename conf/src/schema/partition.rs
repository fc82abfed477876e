//! `[partitions.NAME]`: a queue over an ordered list of groups.

use muster_model::{Memory, Span, TimeLimit};
use muster_slurm::job::Acquire;
use serde::{Deserialize, Serialize};

use super::{BillingWeights, PreemptMode};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Partition {
    pub groups: Vec<String>,
    pub default: bool,
    pub hidden: bool,
    pub state: PartitionState,
    pub max_time: TimeLimit,
    /// By default `max_time`.
    pub default_time: Option<TimeLimit>,
    pub min_nodes: u32,
    pub max_nodes: Option<u32>,
    pub default_memory_per_cpu: Option<Memory>,
    pub default_memory_per_node: Option<Memory>,
    pub default_memory_per_gpu: Option<Memory>,
    pub default_cpus_per_gpu: Option<u32>,
    /// A job that asks for more gets more CPUs.
    pub max_memory_per_cpu: Option<Memory>,
    pub max_memory_per_node: Option<Memory>,
    pub max_jobs_per_user: Option<u32>,
    pub max_cpus_per_user: Option<u32>,
    pub max_gpus_per_user: Option<u32>,
    /// A QOS whose limits apply to all of the partition's jobs.
    pub qos: Option<String>,
    /// Every job gets whole nodes.
    pub exclusive: bool,
    /// Unix groups. Here and in the other `allow_` lists, empty means all.
    pub allow_groups: Vec<String>,
    pub allow_accounts: Vec<String>,
    pub deny_accounts: Vec<String>,
    pub allow_qos: Vec<String>,
    pub deny_qos: Vec<String>,
    /// Jobs of a higher tier go first, whatever their priority, and may preempt.
    pub tier: u32,
    pub priority_factor: u32,
    /// What happens to this partition's jobs when they are preempted; by default, as in `[scheduling]`.
    pub preempt_mode: Option<PreemptMode>,
    pub grace_time: Option<Span>,
    pub acquire: Acquire,
    /// How long a gathering job may hold nodes.
    pub hold_timeout: Span,
    /// A job that loses one of several nodes keeps the others, and replaces that one ahead of the queue.
    pub keep_nodes: bool,
    /// A host list of nodes that are kept for replacing failed ones.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spares: Option<String>,
    pub choose: Choose,
    /// With n active shares, (percent/100)^n of the CPUs stay free for the others.
    pub reserve_percent: u32,
    /// A job that has headed the queue for this long is reported, and then cancelled.
    pub report_blocked_after: TimeLimit,
    pub cancel_blocked_after: TimeLimit,
    /// Without them, fair share charges a job for its largest share of its nodes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub billing_weights: Option<BillingWeights>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idle_gpus: Option<IdleGpus>,
    /// Also set AWS Batch's `AWS_BATCH_JOB_*` variables.
    pub aws_batch_variables: bool,
}

impl Default for Partition {
    fn default() -> Self {
        Self {
            groups: Vec::new(),
            default: false,
            hidden: false,
            state: PartitionState::Up,
            max_time: TimeLimit::Unlimited,
            default_time: None,
            min_nodes: 0,
            max_nodes: None,
            default_memory_per_cpu: None,
            default_memory_per_node: None,
            default_memory_per_gpu: None,
            default_cpus_per_gpu: None,
            max_memory_per_cpu: None,
            max_memory_per_node: None,
            max_jobs_per_user: None,
            max_cpus_per_user: None,
            max_gpus_per_user: None,
            qos: None,
            exclusive: false,
            allow_groups: Vec::new(),
            allow_accounts: Vec::new(),
            deny_accounts: Vec::new(),
            allow_qos: Vec::new(),
            deny_qos: Vec::new(),
            tier: 1,
            priority_factor: 1,
            preempt_mode: None,
            grace_time: None,
            acquire: Acquire::Auto,
            hold_timeout: Span::from_mins(30),
            keep_nodes: true,
            spares: None,
            choose: Choose::Order,
            reserve_percent: 0,
            report_blocked_after: TimeLimit::Finite(Span::from_days(1)),
            cancel_blocked_after: TimeLimit::Unlimited,
            billing_weights: None,
            idle_gpus: None,
            aws_batch_variables: false,
        }
    }
}

/// What becomes of a job when all its GPUs have been idle for so long.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct IdleGpus {
    pub warn_after: Span,
    pub cancel_after: TimeLimit,
}

impl Default for IdleGpus {
    fn default() -> Self {
        Self { warn_after: Span::from_mins(30), cancel_after: TimeLimit::Unlimited }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum PartitionState {
    Up,
    /// Takes jobs and starts none.
    Down,
    /// Starts jobs and takes none.
    Drain,
    Inactive,
}

/// The order in which a partition's groups are tried.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Choose {
    Order,
    BestFit,
    Price,
}
