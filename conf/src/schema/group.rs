//! `[groups.NAME]`: nodes of one kind, and where they come from.

use std::path::PathBuf;

use muster_model::{Arch, Memory, Span, TimeLimit, Timestamp};
use serde::{Deserialize, Serialize};

use crate::Config;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Group {
    /// A host list. With a provider, by default NAME-1 to NAME-max.
    pub nodes: Option<String>,
    /// Hosts that `muster join` enrols, and that no group names, become members of this one.
    pub open: bool,
    /// With a provider: how many nodes are always on, and how many there may be.
    pub min: u32,
    pub max: Option<u32>,
    /// Physical cores. This and the other hardware is detected unless declared.
    pub cpus: Option<u32>,
    pub sockets: Option<u32>,
    pub memory: Option<Memory>,
    /// The part of detected memory that is offered to jobs.
    pub memory_percent: u32,
    pub tmp_disk: Option<Memory>,
    /// In place of `jobs.private_tmp`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub private_tmp: Option<bool>,
    /// Where the files of jobs' private folders are kept. `%n` is the node's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scratch_dir: Option<PathBuf>,
    pub arch: Option<Arch>,
    pub gres: Vec<Gres>,
    pub features: Vec<String>,
    /// Lighter nodes are used first.
    pub weight: u32,
    /// The path of the leaf switch that its nodes hang on, unless `[topology.nodes]` or its provider gives another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topology: Option<String>,
    pub smt: Smt,
    /// The group's nodes start out drained, with this reason.
    pub drain: Option<String>,
    /// A node drains while one of these is missing or hung, or while its health check fails.
    pub mounts: Vec<PathBuf>,
    pub health_check: Option<PathBuf>,
    pub health_interval: Span,
    pub provider: Option<Provider>,
    pub idle_timeout: Option<TimeLimit>,
    /// The time from the launch until the node's agent must have joined.
    pub boot_timeout: Span,
    /// How long the group is passed over after a shortfall. It doubles each time, up to 32 times as long.
    pub backoff: Span,
    /// The price of one node for an hour, for partitions that choose by price.
    pub price: Option<f64>,
    /// The provider may take nodes back, so only jobs that opt in run here.
    pub interruptible: bool,
    pub block: Option<Block>,
}

impl Default for Group {
    fn default() -> Self {
        Self {
            nodes: None,
            open: false,
            min: 0,
            max: None,
            cpus: None,
            sockets: None,
            memory: None,
            memory_percent: 95,
            tmp_disk: None,
            private_tmp: None,
            scratch_dir: None,
            arch: None,
            gres: Vec::new(),
            features: Vec::new(),
            weight: 1,
            topology: None,
            smt: Smt::Idle,
            drain: None,
            mounts: Vec::new(),
            health_check: None,
            health_interval: Span::from_secs(60),
            provider: None,
            idle_timeout: None,
            boot_timeout: Span::from_secs(600),
            backoff: Span::from_secs(10),
            price: None,
            interruptible: false,
            block: None,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Smt {
    Off,
    Idle,
}

/// A counted resource on each node. Those named "gpu" are devices, and are numbered in this order. Those named "shard"
/// are parts of them.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Gres {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: Option<String>,
    #[serde(with = "count")]
    pub count: u64,
    /// Jobs need it to be there, and do not take it from each other.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub no_consume: bool,
    /// One device file for each; without them, GPUs are matched to those detected.
    #[serde(default)]
    pub files: Vec<PathBuf>,
    /// For shards: the numbers of the GPUs that they are spread over. By default, all of their type.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gpus: Vec<u32>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case", deny_unknown_fields)]
pub enum Provider {
    /// Agents on the controller's host.
    Local { capacity: Option<u32>, max_per_request: Option<u32>, boot_time: Option<Span> },
    /// A program of the site's that speaks JSON.
    Command {
        program: PathBuf,
        #[serde(default)]
        args: Vec<String>,
        max_per_request: Option<u32>,
        timeout: Option<Span>,
        /// Each machine can read the join tokens of all nodes of its launch.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        shared_tokens: bool,
    },
    /// Slurm's `ResumeProgram` and `SuspendProgram`.
    SlurmPower { resume: PathBuf, suspend: PathBuf },
    /// Amazon EC2.
    Ec2(Box<super::Ec2>),
}

impl Provider {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Local { .. } => "local",
            Self::Command { .. } => "command",
            Self::SlurmPower { .. } => "slurm-power",
            Self::Ec2(_) => "ec2",
        }
    }

    /// Whether a job could read the join tokens of the other nodes of a launch, as it can in EC2's user data.
    pub fn shares_tokens(&self) -> bool {
        matches!(self, Self::Ec2(_) | Self::Command { shared_tokens: true, .. })
    }

    /// The most nodes that one launch can give.
    pub fn max_per_request(&self) -> Option<u32> {
        match self {
            Self::Local { max_per_request, .. } | Self::Command { max_per_request, .. } => *max_per_request,
            Self::SlurmPower { .. } => None,
            Self::Ec2(ec2) => Some(ec2.max_per_request),
        }
    }
}

/// Capacity that exists only from `start` to `end`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Block {
    #[serde(with = "instant")]
    pub start: Timestamp,
    #[serde(with = "instant")]
    pub end: Timestamp,
    pub warn_before: Option<Span>,
    pub reclaim_before: Option<Span>,
}

/// When a block's nodes can first be used, when their jobs are warned, and when those are stopped.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct BlockTimes {
    pub start: Timestamp,
    pub warn: Timestamp,
    pub reclaim: Timestamp,
}

impl Block {
    /// This long before the end, EC2 begins to terminate a block's instances.
    pub const TERMINATION: Span = Span::from_mins(30);
    /// The time for an order to stop to reach the nodes, and for their reports to come back.
    const SLACK: Span = Span::from_mins(1);
    const NOTICE: Span = Span::from_mins(10);

    /// The least `reclaim_before` with which a job is gone, epilog and all, when the termination begins.
    pub fn least_reclaim(config: &Config) -> Span {
        let epilog = if config.hooks.epilog.is_some() { config.jobs.prepare_timeout } else { Span::ZERO };
        Self::TERMINATION + config.jobs.kill_wait + epilog
    }

    pub fn times(&self, config: &Config) -> BlockTimes {
        let reclaim_before = self.reclaim_before.unwrap_or(Self::least_reclaim(config) + Self::SLACK);
        let warn_before = self.warn_before.unwrap_or(reclaim_before.max(Self::TERMINATION) + Self::NOTICE);
        BlockTimes {
            start: self.start,
            warn: self.end - warn_before.max(reclaim_before),
            reclaim: self.end - reclaim_before,
        }
    }
}

/// A number, or text with a suffix.
mod count {
    use muster_model::Count;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(count: &u64, serializer: S) -> Result<S::Ok, S::Error> {
        Count(*count).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
        Ok(Count::deserialize(deserializer)?.0)
    }
}

/// A TOML date and time with its offset, quoted or not.
mod instant {
    use muster_model::Timestamp;
    use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

    pub fn serialize<S: Serializer>(time: &Timestamp, serializer: S) -> Result<S::Ok, S::Error> {
        let text = jiff::Timestamp::from_millisecond(time.0).map_err(ser::Error::custom)?.to_string();
        text.parse::<toml::value::Datetime>().map_err(ser::Error::custom)?.serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Timestamp, D::Error> {
        let text = match toml::Value::deserialize(deserializer)? {
            toml::Value::String(text) => text,
            other => other.to_string(),
        };
        let time: jiff::Timestamp = text.parse().map_err(|_| {
            de::Error::custom(format!("{text} is not a time with its zone; write it like 2027-01-05T08:00:00Z"))
        })?;
        Ok(Timestamp(time.as_millisecond()))
    }
}
