//! `[rules.NAME]`: what a site makes of the jobs that it is asked for.

use muster_model::{Count, Memory, TimeLimit};
use muster_slurm::job::Template;
use serde::{Deserialize, Serialize};

use super::bounds::Bounds;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rule {
    pub when: Option<Conditions>,
    pub unless: Option<Conditions>,
    /// For what the job leaves open.
    pub default: Option<Template>,
    pub set: Option<Template>,
    pub cap: Option<Caps>,
    /// The site's own words.
    pub refuse: Option<String>,
    pub message: Option<String>,
}

/// All that are given must hold.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Conditions {
    pub partition: Option<Names>,
    pub user: Option<Names>,
    pub account: Option<Names>,
    pub qos: Option<Names>,
    /// It comes from `srun` or `salloc`.
    pub interactive: Option<bool>,
    pub gpus: Option<Bounds<Count>>,
    pub cpus: Option<Bounds<Count>>,
    pub nodes: Option<Bounds<Count>>,
    pub time: Option<Bounds<TimeLimit>>,
    /// On one node.
    pub mem: Option<Bounds<Memory>>,
    pub missing: Option<Omission>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged, expecting = "write a name in \"quotes\", or a list like [\"a\", \"b\"]")]
pub enum Names {
    One(String),
    Several(Vec<String>),
}

impl Names {
    /// A job's own lists have commas, so a text may too.
    pub fn iter(&self) -> impl Iterator<Item = &str> {
        let texts = match self {
            Self::One(text) => std::slice::from_ref(text),
            Self::Several(texts) => texts,
        };
        texts.iter().flat_map(|text| text.split(',')).map(str::trim)
    }
}

/// What a job has not said.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Omission {
    Time,
    Mem,
    Partition,
    Account,
}

/// A request for more is lowered to these.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Caps {
    pub time: Option<TimeLimit>,
    /// On one node.
    pub mem: Option<Memory>,
    pub nodes: Option<u32>,
    pub cpus_per_task: Option<u32>,
}
