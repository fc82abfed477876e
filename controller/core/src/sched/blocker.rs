//! What keeps a job from starting.

use muster_conf::PartitionState;
use muster_model::{Memory, TimeLimit, Timestamp};

use super::limits::LimitHit;
use crate::domain::{Doubt, Hold, Name};

#[derive(Debug, Clone, PartialEq)]
pub enum Blocker {
    Held(Hold),
    Dependency {
        hopeless: bool,
    },
    Begin(Timestamp),
    ArrayThrottle(u32),
    PartitionGone,
    PartitionClosed(Name, PartitionState),
    PartitionTime(Name, TimeLimit),
    PartitionNodes {
        partition: Name,
        min: u32,
        max: u32,
    },
    PartitionMemory {
        partition: Name,
        asked: Memory,
        allowed: Memory,
    },
    /// The job's owner does not belong to it.
    ForeignAccount(Name),
    Limit(Box<LimitHit>),
    /// It has not begun, or is gone.
    Reservation(Name),
    Licenses {
        name: Name,
        wanted: u32,
        free: u32,
    },
    /// The rest of the partition is kept for shares that are not active.
    ShareReserve {
        allowed_cpus: u64,
    },
    /// Its whole set is being launched or gathered.
    Acquiring,
    /// It has lost a node, and keeps its others until this time at most.
    Replacing(Timestamp),
    /// It is first in its partition.
    Resources,
    Priority,
    /// No set of the nodes that are in service would do, however long it waited.
    Unavailable,
    /// It could not end before this reservation for maintenance begins.
    Maintenance(Name),
    /// After a restore nothing starts until every node has reported, or until this time.
    RollCall(Timestamp),
    /// No pass has seen it yet.
    Unseen,
}

impl Blocker {
    /// Slurm's word for it.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Held(Hold::User | Hold::ExitCode(_)) => "JobHeldUser",
            Self::Held(Hold::Restored) => "HeldAfterRestore",
            Self::Held(Hold::LaunchFailed) => "launch failed requeued held",
            Self::Held(Hold::Admin) => "JobHeldAdmin",
            Self::Held(Hold::Requeued | Hold::SpecialExit) => "job requeued in held state",
            Self::Dependency { hopeless: false } => "Dependency",
            Self::Dependency { hopeless: true } => "DependencyNeverSatisfied",
            Self::Begin(_) => "BeginTime",
            Self::ArrayThrottle(_) => "JobArrayTaskLimit",
            Self::PartitionGone => "PartitionConfig",
            Self::PartitionClosed(_, PartitionState::Inactive) => "PartitionInactive",
            Self::PartitionClosed(..) => "PartitionDown",
            Self::PartitionTime(..) => "PartitionTimeLimit",
            Self::PartitionNodes { .. } => "PartitionNodeLimit",
            Self::PartitionMemory { .. } => "MaxMemPerLimit",
            Self::ForeignAccount(_) => "InvalidAccount",
            Self::Limit(hit) => hit.reason(),
            Self::Reservation(_) => "Reservation",
            Self::Licenses { .. } => "Licenses",
            Self::ShareReserve { .. } => "ShareReserve",
            Self::Acquiring | Self::Resources => "Resources",
            Self::Replacing(_) => "ReplacingNode",
            Self::Priority => "Priority",
            Self::Unavailable => "ReqNodeNotAvail",
            Self::Maintenance(_) => "ReqNodeNotAvail, Reserved for maintenance",
            Self::RollCall(_) => Doubt::REASON,
            Self::Unseen => "",
        }
    }
}
