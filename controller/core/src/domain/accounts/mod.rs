//! Accounts, their users, QOS, and the limits on each.

mod nested;
mod tree;

use muster_conf::PreemptMode;
use muster_model::Span;

pub use self::tree::{AccountKey, AccountRow, Accounts};
use super::Name;

pub const ROOT: &str = "root";
pub const NORMAL_QOS: &str = "normal";

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Account {
    pub description: String,
    pub organization: String,
    pub parent: Option<Name>,
    pub own: Association,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Association {
    pub shares: u32,
    /// Empty is inherited.
    pub qos: Vec<Name>,
    pub default_qos: Option<Name>,
    pub limits: Vec<Limit>,
}

impl Default for Association {
    fn default() -> Self {
        Self { shares: 1, qos: Vec::new(), default_qos: None, limits: Vec::new() }
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct User {
    pub default_account: Name,
    pub role: Role,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    #[default]
    User,
    Operator,
    Administrator,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Qos {
    pub name: Name,
    pub description: String,
    pub priority: u32,
    pub limits: Vec<Limit>,
    pub deny_on_limit: bool,
    pub preempt: Vec<Name>,
    pub preempt_mode: Option<PreemptMode>,
    pub grace_time: Span,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Limit {
    pub scope: LimitScope,
    pub resource: Limited,
    pub value: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LimitScope {
    Group,
    Job,
    User,
    Account,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Limited {
    Jobs,
    Submitted,
    /// Seconds.
    Wall,
    Cpus,
    Memory,
    Nodes,
    Gpus,
}

impl Limited {
    pub const ALL: [Self; 7] =
        [Self::Jobs, Self::Submitted, Self::Wall, Self::Cpus, Self::Memory, Self::Nodes, Self::Gpus];

    pub fn name(self) -> &'static str {
        match self {
            Self::Jobs => "jobs",
            Self::Submitted => "submitted",
            Self::Wall => "wall",
            Self::Cpus => "cpu",
            Self::Memory => "mem",
            Self::Nodes => "node",
            Self::Gpus => "gres/gpu",
        }
    }
}
