//! Nodes, their groups, and the hosts that hold certificates.

use std::net::{IpAddr, SocketAddr};

use muster_conf::Group;
use muster_core::domain::{self, Name};
use muster_model::{Arch, JobId, Memory, Span, Timestamp, Uid};

use super::{Storable, stored_as_inner, stored_enum, stored_struct};

stored_as_inner! {
    domain::NodeId: u32,
    domain::GroupId: u32,
    domain::LaunchToken: u64,
    domain::Authority: u64,
    domain::HostKey: Name,
}

stored_struct! {
    NodeRecord = domain::NodeRecord {
        "name" => name: Name,
        "group" => group: u32,
        "joined" => joined: bool,
        "hardware" => hardware: Option<Hardware>,
        "incarnation" => incarnation: String,
        "address" => address: Option<IpAddr>,
        "down" => down: Option<Downtime>,
        "drain" => drain: Option<Downtime>,
        "weight" => weight: Option<u32>,
        "features" => features: Option<Vec<Name>>,
        "comment" => comment: Option<Name>,
        "rental" => rental: Option<Rental>,
    }
    optional {
        "peer_address" => peer_address: Option<SocketAddr>,
        "lease" => lease: Option<LeaseTerms>,
        "declared_dead" => declared_dead: bool,
        "is_awaited" => is_awaited: bool,
        "failures" => failures: Vec<Timestamp>,
        "resume_at" => resume_at: Option<Timestamp>,
        "reboot" => reboot: Option<Reboot>,
    }
}

stored_struct! {
    Reboot = domain::Reboot {
        "by" => by: Uid,
        "asked" => asked: Timestamp,
        "reason" => reason: Option<Name>,
        "drains" => drains: bool,
        "next_state" => next_state: Option<NextState>,
        "issued" => issued: Option<Timestamp>,
        "trouble" => trouble: Option<Name>,
    }
}

stored_enum! {
    NextState = domain::NextState {
        "Resume" => Resume,
        "Down" => Down,
    }
}

stored_struct! {
    LeaseTerms = domain::LeaseTerms {
        "timeout" => timeout: Span,
        "witnesses" => witnesses: Vec<u32>,
        "former_witnesses" => former_witnesses: Vec<u32>,
    }
}

stored_struct! {
    Downtime = domain::Downtime {
        "cause" => cause: Cause,
        "reason" => reason: Name,
        "by" => by: Uid,
        "at" => at: Timestamp,
    }
}

stored_enum! {
    Cause = domain::Cause {
        "Admin" => Admin,
        "Fault" => Fault,
        "Silence" => Silence,
        "Health" => Health,
        "Hardware" => Hardware,
        "Configuration" => Configuration,
    }
}

stored_struct! {
    Hardware = domain::Hardware {
        "arch" => arch: Arch,
        "cores" => cores: Vec<(u32, u32)>,
        "gpus" => gpus: Vec<Gpu>,
        "memory" => memory: Memory,
        "tmp_disk" => tmp_disk: Memory,
    }
}

/// A pair, because a node has hundreds.
impl Storable for domain::Place {
    type Stored = (u32, u32);

    fn to_stored(&self) -> (u32, u32) {
        let Self { socket, numa } = *self;
        (socket, numa)
    }

    fn from_stored((socket, numa): (u32, u32)) -> Self {
        Self { socket, numa }
    }
}

stored_struct! {
    Gpu = domain::Gpu {
        "kind" => kind: Option<Name>,
        "numa" => numa: Option<u32>,
    }
}

stored_struct! {
    Rental = domain::Rental {
        "power" => power: Power,
        "token" => token: u64,
        "min" => min: u32,
        "for_job" => for_job: Option<JobId>,
        "since" => since: Timestamp,
        "instance" => instance: Option<Name>,
        "enrolled" => enrolled: bool,
        "leaving" => leaving: bool,
        "idle_since" => idle_since: Timestamp,
        "busy_since" => busy_since: Option<Timestamp>,
        "busy_for" => busy_for: Span,
    }
    optional {
        "key" => key: Option<Name>,
        "switch" => switch: Option<Name>,
    }
}

stored_enum! {
    Power = domain::Power {
        "Launching" => Launching,
        "Booting" => Booting,
        "On" => On,
        "Releasing" => Releasing,
    }
}

stored_struct! {
    GroupRecord = domain::GroupRecord {
        "name" => name: Name,
        "config" => config: Group,
        "backoff" => backoff: Option<Backoff>,
        "shortfalls" => shortfalls: u32,
        "boot_failures" => boot_failures: u32,
        "last_error" => last_error: Option<Name>,
        "used" => used: Span,
        "wasted" => wasted: Span,
        "block_phase" => block_phase: BlockPhase,
    }
    optional {
        "cluster" => cluster: Name,
    }
}

stored_struct! {
    Backoff = domain::Backoff {
        "until" => until: Timestamp,
        "short_of" => short_of: u32,
    }
}

stored_enum! {
    BlockPhase = domain::BlockPhase {
        "Ahead" => Ahead,
        "Open" => Open,
        "Closing" => Closing,
        "Closed" => Closed,
    }
}

stored_struct! {
    HostRecord = domain::HostRecord {
        "serial" => serial: u64,
        "holder" => holder: Option<Holder>,
    }
}

stored_struct! {
    Holder = domain::Holder {
        "authority" => authority: u64,
        "key" => key: Option<Name>,
        "since" => since: Timestamp,
    }
}
