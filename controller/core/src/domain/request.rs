//! Whose a request is, and what jobs share of it. Its fields come from the table of job options in `muster-slurm`.

use std::hash::{Hash, Hasher};

use muster_model::{Gid, TimeLimit, Uid};
pub use muster_slurm::job::{
    ArchChoice, Ask, Digest, Distribution, Exclusive, JobRequest, Labels, MailType, MailTypes, MemoryNeed, NodeOrder,
    WarningSignal,
};

use super::{Name, Needs, items};
use crate::Refusal;

/// A function for each `Flag` of the table of job options. One that nothing calls is an option with no effect.
#[deny(dead_code)]
pub(crate) mod flag {
    macro_rules! reader {
        ($field:ident: Flag) => {
            pub(crate) fn $field(ask: &super::Ask) -> bool {
                ask.$field == Some(true)
            }
        };
        ($field:ident: $other:ident) => {};
    }
    muster_slurm::for_each_ask_field!(reader);
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum JobKind {
    Batch,
    /// Held by an `srun` or `salloc`, and lost with it.
    Attached,
    Detached,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Owner {
    pub uid: Uid,
    pub gid: Gid,
    pub name: Name,
}

/// Jobs of one shape are alike to the scheduler: where the first cannot start, none can.
#[derive(Debug, Clone)]
pub struct Shape {
    pub owner: Owner,
    pub kind: JobKind,
    /// With its defaults filled in.
    pub ask: Ask,
    pub needs: Needs,
}

impl Shape {
    pub fn new(owner: Owner, kind: JobKind, ask: Ask) -> Result<Self, Refusal> {
        Ok(Self { needs: Needs::of(&ask)?, owner, kind, ask })
    }

    pub fn partitions(&self) -> impl Iterator<Item = &str> {
        items(self.ask.partition.as_deref().unwrap_or_default())
    }

    pub fn account(&self) -> &str {
        self.ask.account.as_deref().unwrap_or_default()
    }

    pub fn qos(&self) -> &str {
        self.ask.qos.as_deref().unwrap_or_default()
    }

    pub fn share(&self) -> &Name {
        self.ask.share.as_ref().unwrap_or(&self.owner.name)
    }

    pub fn time_limit(&self) -> TimeLimit {
        self.ask.time_limit.unwrap_or_default()
    }

    /// The shortest limit with which the job would start.
    pub fn least_time(&self) -> TimeLimit {
        self.ask.time_min.map_or(TimeLimit::Unlimited, TimeLimit::Finite).min(self.time_limit())
    }

    pub fn may_requeue(&self) -> bool {
        self.kind == JobKind::Batch && self.ask.requeue == Some(true)
    }
}

// `needs` follows from `ask`.
impl PartialEq for Shape {
    fn eq(&self, other: &Self) -> bool {
        (&self.owner, self.kind, &self.ask) == (&other.owner, other.kind, &other.ask)
    }
}

impl Eq for Shape {}

impl Hash for Shape {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        (&self.owner, self.kind, &self.ask).hash(hasher);
    }
}
