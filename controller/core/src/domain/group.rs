//! Node groups, and the instances that their providers give.

use muster_conf::{BlockTimes, Group as GroupConfig};
use muster_model::{JobId, Span, Timestamp};

use super::{GroupId, HostKey, LaunchToken, Name, NodeId};

#[derive(Debug, Clone)]
pub struct Group {
    pub id: GroupId,
    pub record: GroupRecord,
    /// Its nodes, with those that the configuration has dropped.
    pub nodes: Vec<NodeId>,
    /// From the configuration.
    pub block: Option<BlockTimes>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct GroupRecord {
    pub name: Name,
    /// As last configured, so that a group that is removed can still give its instances back.
    pub config: GroupConfig,
    /// The cluster's name for the provider, which finds instances by it. It is not changed while there are any.
    pub cluster: Name,
    pub backoff: Option<Backoff>,
    /// Shortfalls, and nodes that never joined, since the last that went well.
    pub shortfalls: u32,
    pub boot_failures: u32,
    pub last_error: Option<Name>,
    /// The time of instances that have been given back, with a job on them and without.
    pub used: Span,
    pub wasted: Span,
    pub block_phase: BlockPhase,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Backoff {
    pub until: Timestamp,
    /// The request that could not be met. A job of fewer nodes may still try.
    pub short_of: u32,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum BlockPhase {
    #[default]
    Ahead,
    Open,
    Closing,
    Closed,
}

impl Group {
    pub const BOOT_FAILURES_TO_PAUSE: u32 = 3;
    pub const PAUSE_IN_BACKOFFS: u64 = 60;

    pub fn config(&self) -> &GroupConfig {
        &self.record.config
    }

    /// Until when it is passed over for a job of this many nodes.
    pub fn passed_over(&self, nodes: u32, now: Timestamp) -> Option<Timestamp> {
        self.record.backoff.filter(|backoff| backoff.until > now && nodes >= backoff.short_of).map(|b| b.until)
    }

    pub fn is_paused(&self, now: Timestamp) -> bool {
        self.record.boot_failures >= Self::BOOT_FAILURES_TO_PAUSE && self.passed_over(1, now).is_some()
    }

    /// When its nodes can be used.
    pub fn window(&self) -> (Timestamp, Timestamp) {
        let always = (Timestamp(i64::MIN), Timestamp::NEVER);
        self.block.map_or(always, |block| (block.start, block.reclaim))
    }

    pub fn shares_tokens(&self) -> bool {
        self.config().provider.as_ref().is_some_and(|provider| provider.shares_tokens())
    }

    pub fn max_per_request(&self) -> u32 {
        self.config().provider.as_ref().and_then(|provider| provider.max_per_request()).unwrap_or(u32::MAX).max(1)
    }
}

/// A node's time with a provider, from the intent to launch it until it is known to be gone.
#[derive(Debug, Clone, PartialEq)]
pub struct Rental {
    pub power: Power,
    pub token: LaunchToken,
    /// The fewest nodes that its launch would accept.
    pub min: u32,
    pub for_job: Option<JobId>,
    pub since: Timestamp,
    pub instance: Option<Name>,
    /// The path of the instance's leaf switch, if the provider has said.
    pub switch: Option<Name>,
    /// Its join token has been used.
    pub enrolled: bool,
    /// The key that the token was used for. Format 1 did not keep that.
    pub key: Option<HostKey>,
    /// The node takes no more jobs, and goes back as soon as it can.
    pub leaving: bool,
    pub idle_since: Timestamp,
    /// Since when it has had jobs without a break, and its time with jobs before that.
    pub busy_since: Option<Timestamp>,
    pub busy_for: Span,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Power {
    /// Asked for, with no answer yet.
    Launching,
    Booting,
    On,
    Releasing,
}

impl Rental {
    pub fn new(power: Power, token: LaunchToken, since: Timestamp) -> Self {
        Self {
            power,
            token,
            min: 1,
            for_job: None,
            since,
            instance: None,
            switch: None,
            enrolled: false,
            key: None,
            leaving: false,
            idle_since: since,
            busy_since: None,
            busy_for: Span::ZERO,
        }
    }

    pub fn busy_time(&self, now: Timestamp) -> Span {
        self.busy_for + self.busy_since.map_or(Span::ZERO, |since| now - since)
    }

    pub fn is_on(&self) -> bool {
        matches!(self.power, Power::Booting | Power::On)
    }

    pub fn is_usable(&self) -> bool {
        self.power == Power::On && !self.leaving
    }

    pub fn is_coming(&self) -> bool {
        matches!(self.power, Power::Launching | Power::Booting) && !self.leaving
    }
}

/// What a provider says that it has.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Instance {
    pub node: Name,
    pub id: Name,
    /// The provider is about to take it back.
    pub interrupted: bool,
    /// The path of its leaf switch.
    pub switch: Option<Name>,
}
