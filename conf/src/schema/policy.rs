//! Who goes first, and what jobs may ask for besides nodes.

use muster_model::Span;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Scheduling {
    pub policy: Policy,
    /// Under `deep`, how many blocked jobs of each partition are promised a start.
    pub promises: u32,
    /// By default `shares` if any are configured, else `arrival`.
    pub order: Option<Order>,
    pub weights: Weights,
    /// The wait at which the age factor is full.
    pub max_age: Span,
    pub favor_small: bool,
    /// The half-life of past usage, for fair share.
    pub half_life: Span,
    /// For partitions that have `billing_weights`.
    pub billing: super::Billing,
    pub preempt: Preempt,
    pub preempt_mode: PreemptMode,
    pub grace_time: Span,
}

impl Default for Scheduling {
    fn default() -> Self {
        Self {
            policy: Policy::Deep,
            promises: 16,
            order: None,
            weights: Weights::default(),
            max_age: Span::from_days(7),
            favor_small: false,
            half_life: Span::from_days(7),
            billing: super::Billing::Sum,
            preempt: Preempt::Off,
            preempt_mode: PreemptMode::Requeue,
            grace_time: Span::ZERO,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Policy {
    Fcfs,
    Easy,
    EasySjbf,
    Deep,
    Responsive,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Order {
    Arrival,
    Multifactor,
    Shares,
}

/// The weights of the factors of a multifactor priority.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Weights {
    pub age: u32,
    pub fair_share: u32,
    pub size: u32,
    pub partition: u32,
    pub qos: u32,
}

/// What lets one job preempt another.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Preempt {
    Off,
    Partition,
    Qos,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum PreemptMode {
    Off,
    Cancel,
    Requeue,
}

/// `[licenses.NAME]`
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct License {
    pub count: u32,
    /// Jobs use it up instead of giving it back.
    #[serde(default)]
    pub used_up: bool,
}

/// `[shares.NAME]`. A share named after a user is that user's own.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Share {
    pub weight: f64,
    /// Who may name it with `--share-id`.
    pub users: Vec<String>,
}

impl Default for Share {
    fn default() -> Self {
        Self { weight: 1.0, users: Vec::new() }
    }
}
