//! What came of a workload.

use std::collections::BTreeMap;

use muster_core::domain::Name;
use muster_model::{Span, Timestamp};

/// A job's last run.
#[derive(Debug, Clone, PartialEq)]
pub struct Execution {
    pub share: Name,
    pub submitted: Timestamp,
    pub started: Timestamp,
    pub ended: Timestamp,
    /// How long its earlier runs were.
    pub earlier: Span,
    /// The part of that which its checkpoints saved.
    pub saved: Span,
    pub cpus: u64,
    /// With parts of nodes as fractions.
    pub nodes: f64,
    /// With shards as fractions.
    pub gpus: f64,
    /// The cores that fair share counted it as.
    pub charge: f64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Load {
    /// Of the nodes that are on or booting.
    pub cpus: u64,
    pub busy_cpus: u64,
    pub waiting_jobs: u64,
}

/// The leaf switches of one run on several nodes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Spread {
    pub leaves: usize,
    /// What so many nodes would take of an empty cluster.
    pub least: usize,
}

#[derive(Debug, Default)]
pub struct Replay {
    /// In order of ending.
    pub executions: Vec<Execution>,
    /// For each reason, how many jobs were refused at submission.
    pub refusals: BTreeMap<String, u64>,
    pub never_started: u64,
    /// Jobs that started, and that failures kept from finishing.
    pub unfinished: u64,
    pub node_failures: u64,
    /// The node-hours of runs that were cut short, beyond what checkpoints saved.
    pub lost_node_hours: f64,
    /// For each time that a job of several nodes lost one, how long it then took to start again.
    pub waits_after_failure: Vec<Span>,
    /// Empty if no node has a known place in the network.
    pub spreads: Vec<Spread>,
    /// Each change of the load, in order.
    pub loads: Vec<(Timestamp, Load)>,
    /// For each group, the time for which its nodes were on, and whether it has a provider.
    pub node_time: Vec<(Name, Span, bool)>,
}
