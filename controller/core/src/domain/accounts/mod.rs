//! Accounts, their users, QOS, and the limits on each.

mod nested;
mod tree;

use std::collections::BTreeSet;
use std::fmt;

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
    /// The users who may manage it and the accounts below it.
    pub coordinators: BTreeSet<Name>,
}

/// Names one of a user's associations.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Membership {
    pub account: Name,
    pub user: Name,
    /// In lower case. Without one, it is for every partition in which the user has no other.
    pub partition: Option<Name>,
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
    pub usage_factor: UsageFactor,
    /// What its jobs have used of its quotas does not fade.
    pub no_decay: bool,
}

/// What a job's use is multiplied by, in millionths.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct UsageFactor(pub u64);

impl UsageFactor {
    const ONE: f64 = 1e6;
    pub const MAX: f64 = 1e6;

    pub fn new(factor: f64) -> Option<Self> {
        (factor == 0.0 || (1.0 / Self::ONE..=Self::MAX).contains(&factor))
            .then(|| Self((factor * Self::ONE).round() as u64))
    }

    pub fn get(self) -> f64 {
        self.0 as f64 / Self::ONE
    }
}

impl Default for UsageFactor {
    fn default() -> Self {
        Self(Self::ONE as u64)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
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
    /// As `Group`, but on the resource times the minutes for which it has been used.
    Quota,
    /// The least that each job of a QOS must ask for.
    Minimum,
}

impl LimitScope {
    /// It is on all jobs of an association or a QOS together, and so is not inherited.
    pub fn is_joint(self) -> bool {
        matches!(self, Self::Group | Self::Quota)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Limited {
    Jobs,
    Submitted,
    /// Seconds.
    Wall,
    Cpus,
    Memory,
    Nodes,
    Gpus,
    Billing,
    /// GPUs of one type, or any other generic resource.
    Gres(Name, Option<Name>),
}

impl Limited {
    const PLAIN: [Self; 8] =
        [Self::Jobs, Self::Submitted, Self::Wall, Self::Cpus, Self::Memory, Self::Nodes, Self::Gpus, Self::Billing];

    pub fn named(text: &str) -> Option<Self> {
        if let Some(plain) = Self::PLAIN.into_iter().find(|plain| plain.to_string() == text) {
            return Some(plain);
        }
        let is_word =
            |word: &str| !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        match text.strip_prefix("gres/")?.split(':').collect::<Vec<_>>()[..] {
            [name] if is_word(name) => Some(Self::Gres(name.into(), None)),
            [name, kind] if is_word(name) && is_word(kind) => Some(Self::Gres(name.into(), Some(kind.into()))),
            _ => None,
        }
    }
}

impl fmt::Display for Limited {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Jobs => f.write_str("jobs"),
            Self::Submitted => f.write_str("submitted"),
            Self::Wall => f.write_str("wall"),
            Self::Cpus => f.write_str("cpu"),
            Self::Memory => f.write_str("mem"),
            Self::Nodes => f.write_str("node"),
            Self::Gpus => f.write_str("gres/gpu"),
            Self::Billing => f.write_str("billing"),
            Self::Gres(name, None) => write!(f, "gres/{name}"),
            Self::Gres(name, Some(kind)) => write!(f, "gres/{name}:{kind}"),
        }
    }
}
