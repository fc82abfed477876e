//! A node: what is on record, what it offers, what runs on it, and whether it can be reached.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::ops::{Add, Sub};

use muster_conf::Group as GroupConfig;
use muster_model::limits::{MAX_GRES_KINDS, MAX_SHARED_GPUS};
use muster_model::{Arch, JobId, Memory, RunKey, Span, Timestamp, Uid};

use super::{Exclusive, Gres, GroupId, Name, NodeId, Power, Reboot, Rental, Totals, yield_to_file};

#[derive(Debug, Clone)]
pub struct Node {
    pub id: NodeId,
    pub record: NodeRecord,
    /// From the record and the configuration.
    pub offer: Offer,
    /// From the jobs.
    pub occupants: Vec<Occupant>,
    pub used: Resources,
    /// Its place among the listed nodes, in order of name.
    pub rank: u32,
    /// Not stored: a controller that starts knows nothing of its links.
    pub link: Link,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct NodeRecord {
    pub name: Name,
    pub group: GroupId,
    /// The node came by `muster join`, and the configuration does not name it.
    pub joined: bool,
    pub hardware: Option<Hardware>,
    pub incarnation: String,
    pub address: Option<IpAddr>,
    /// Where it answers other nodes: on loopback, if it is on the controller's host.
    pub peer_address: Option<SocketAddr>,
    /// The last terms that the node declared. Without any, it may never kill its jobs.
    pub lease: Option<LeaseTerms>,
    /// An administrator set it down while it was silent, and it has not spoken since.
    pub declared_dead: bool,
    /// The store was restored, and the node has yet to say what it runs.
    pub is_awaited: bool,
    pub down: Option<Downtime>,
    pub drain: Option<Downtime>,
    /// When what an administrator has set of those two ends by itself.
    pub resume_at: Option<Timestamp>,
    pub reboot: Option<Box<Reboot>>,
    /// Set by an administrator, over the configuration.
    pub weight: Option<u32>,
    pub features: Option<Vec<Name>>,
    pub comment: Option<Name>,
    /// When it has lately failed under a job.
    pub failures: Vec<Timestamp>,
    /// While a provider has, or may have, an instance for it.
    pub rental: Option<Rental>,
}

impl NodeRecord {
    /// Drops each override whose setting the file has changed for this node, or which says what the file says.
    pub fn yield_to_file(&mut self, before: &GroupConfig, now: &GroupConfig) {
        let features = |group: &GroupConfig| group.features.iter().map(|name| Name::from(name.as_str())).collect();
        yield_to_file(&mut self.weight, &before.weight, &now.weight);
        yield_to_file(&mut self.features, &features(before), &features(now));
    }
}

/// No job of the node outlives a time-out in which neither the controller nor a quorum of the witnesses answered it.
#[derive(Debug, Clone, PartialEq)]
pub struct LeaseTerms {
    pub timeout: Span,
    pub witnesses: Vec<NodeId>,
    /// The node needs these too, until it has heard that the new witnesses are on record.
    pub former_witnesses: Vec<NodeId>,
}

/// Why a node is out of service.
#[derive(Debug, Clone, PartialEq)]
pub struct Downtime {
    pub cause: Cause,
    pub reason: Name,
    pub by: Uid,
    pub at: Timestamp,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    /// `Admin` and `Fault` last until an administrator resumes the node.
    Admin,
    Fault,
    /// `Silence` and the rest end by themselves when their cause does.
    Silence,
    Health,
    Hardware,
    Configuration,
}

impl Cause {
    /// It follows from what the node reports of itself.
    pub fn is_measured(self) -> bool {
        matches!(self, Self::Health | Self::Hardware)
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Hardware {
    pub arch: Arch,
    pub cores: Vec<Place>,
    pub gpus: Vec<Gpu>,
    pub memory: Memory,
    pub tmp_disk: Memory,
}

/// Where a core is.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Place {
    pub socket: u32,
    pub numa: u32,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Gpu {
    pub kind: Option<Name>,
    pub numa: Option<u32>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Offer {
    /// The configuration still has the node.
    pub listed: bool,
    /// The node exists only while it is rented.
    pub elastic: bool,
    pub always_on: bool,
    /// Its hardware is declared or has been reported.
    pub known: bool,
    pub capacity: Resources,
    /// What each count of `Resources::gres` counts.
    pub gres: Vec<Gres>,
    /// The positions in `gres` of what jobs do not take from each other.
    pub unconsumed: Vec<usize>,
    /// How many shards each GPU has. Empty on a node that has none.
    pub shards: Vec<u16>,
    pub sockets: u32,
    pub tmp_disk: Memory,
    pub arch: Option<Arch>,
    pub features: Vec<Name>,
    pub weight: u32,
    /// The path of its leaf switch.
    pub switch: Option<Name>,
    /// The same by the configuration alone, which holds before the node is launched too.
    pub declared_switch: Option<Name>,
    /// The partitions that keep it for replacing failed nodes.
    pub spare_of: Vec<Name>,
}

/// Amounts on one node.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Resources {
    pub cpus: u32,
    pub memory: Memory,
    pub gres: [u64; MAX_GRES_KINDS],
    /// For each GPU of a node that has shards: its shards, or 1 if it is not divided. A whole GPU takes all of them.
    pub gpu_units: [u16; MAX_SHARED_GPUS],
}

impl Resources {
    fn combine(
        self,
        other: Self,
        cpus: impl Fn(u32, u32) -> u32,
        amount: impl Fn(u64, u64) -> u64,
        units: impl Fn(u16, u16) -> u16,
    ) -> Self {
        Self {
            cpus: cpus(self.cpus, other.cpus),
            memory: Memory(amount(self.memory.0, other.memory.0)),
            gres: std::array::from_fn(|slot| amount(self.gres[slot], other.gres[slot])),
            gpu_units: std::array::from_fn(|gpu| units(self.gpu_units[gpu], other.gpu_units[gpu])),
        }
    }

    /// The smaller of each amount.
    pub fn least(self, other: Self) -> Self {
        self.combine(other, u32::min, u64::min, u16::min)
    }
}

impl Totals {
    /// With so much of one more node.
    pub fn add_node(&mut self, offer: &Offer, resources: &Resources) {
        self.nodes += 1;
        self.cpus += u64::from(resources.cpus);
        self.memory = self.memory + resources.memory;
        for (offered, &count) in offer.gres.iter().zip(&resources.gres) {
            self.add_gres(&offered.name, offered.kind.as_ref(), count);
        }
    }
}

impl Add for Resources {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.combine(other, u32::saturating_add, u64::saturating_add, u16::saturating_add)
    }
}

impl Sub for Resources {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.combine(other, u32::saturating_sub, u64::saturating_sub, u16::saturating_sub)
    }
}

/// A job on a node, as the timeline sees it.
#[derive(Debug, Clone, PartialEq)]
pub struct Occupant {
    pub job: JobId,
    pub uid: Uid,
    pub exclusive: Exclusive,
    pub resources: Resources,
    /// When the job will be gone at the latest.
    pub until: Timestamp,
}

#[derive(Debug, Clone, Default)]
pub struct Link {
    pub connected: bool,
    /// Since when its heartbeats have come without a gap.
    pub answering_since: Timestamp,
    /// The agent has been connected and is not, or has been silent for too long.
    pub has_dropped: bool,
    /// When the node was last heard from. `None` once it has been given up.
    pub heard: Option<Timestamp>,
    /// Under way while the node has been silent for too long and still holds jobs.
    pub inquiry: Option<Inquiry>,
    /// It has said how long its jobs have run, since the controller started or its clock leapt.
    pub has_told_time: bool,
    /// The candidates for witness that it was last sent.
    pub offered: Option<Vec<(NodeId, SocketAddr)>>,
    /// What it last said is wrong with it, whether or not that is why it is drained.
    pub problem: Option<Name>,
    /// Attempts that were given up and are still on it. It gets no job until they are gone.
    pub strays: BTreeSet<RunKey>,
    /// The last run that it has said is gone, and so needs no order to end.
    pub last_gone: Option<RunKey>,
    pub last_busy: Timestamp,
}

/// Asking a silent node's witnesses about it.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Inquiry {
    pub rounds: u32,
    /// When the last round began, and who has said in it that the node has been silent for them too.
    pub asked: Timestamp,
    pub agreeing: BTreeSet<NodeId>,
    /// When a witness last heard from the node.
    pub seen_alive: Option<Timestamp>,
    pub is_announced: bool,
}

impl Node {
    /// Before it has been laid out.
    pub(crate) fn new(id: NodeId, record: NodeRecord) -> Self {
        Self {
            id,
            record,
            offer: Offer::default(),
            occupants: Vec::new(),
            used: Resources::default(),
            rank: 0,
            link: Link::default(),
        }
    }

    /// It is known to be on another host than the controller's.
    pub fn is_remote(&self) -> bool {
        self.record.peer_address.is_some_and(|address| !address.ip().is_loopback())
    }

    pub fn name(&self) -> &Name {
        &self.record.name
    }

    /// Nothing on record speaks against giving it jobs.
    pub fn in_service(&self) -> bool {
        // Launched now, it could be launched twice.
        let may_be_on = self.is_off() && self.record.is_awaited;
        let is_to_reboot = self.record.reboot.as_deref().is_some_and(Reboot::keeps_jobs_away);
        self.offer.listed && self.record.down.is_none() && self.record.drain.is_none() && !may_be_on && !is_to_reboot
    }

    pub fn is_rebooting(&self) -> bool {
        self.record.reboot.as_ref().is_some_and(|reboot| reboot.issued.is_some())
    }

    /// A job could start on it at once.
    pub fn is_ready(&self) -> bool {
        let powered = self.record.rental.as_ref().map_or(!self.offer.elastic, Rental::is_usable);
        self.link.connected && powered && self.in_service() && self.link.strays.is_empty()
    }

    pub fn power(&self) -> Option<Power> {
        self.record.rental.as_ref().map(|rental| rental.power)
    }

    /// It is configured, or has yet to finish its jobs or be released.
    pub fn is_present(&self) -> bool {
        self.offer.listed || !self.occupants.is_empty() || self.record.rental.is_some()
    }

    /// It has not reported since a restore, and may be running anything.
    pub fn is_awaited(&self) -> bool {
        let is_given_up =
            self.record.declared_dead && (self.link.heard.is_none() || self.is_off() && self.occupants.is_empty());
        self.record.is_awaited && self.is_present() && !is_given_up
    }

    pub fn is_off(&self) -> bool {
        self.offer.elastic && self.record.rental.is_none()
    }

    pub fn is_spare(&self) -> bool {
        !self.offer.spare_of.is_empty()
    }

    pub fn has_feature(&self, name: &str) -> bool {
        self.offer.features.iter().any(|feature| &**feature == name)
    }

    pub fn place_of(&self, core: u32) -> Place {
        let cores = self.record.hardware.as_ref().map(|hardware| &hardware.cores);
        cores.and_then(|cores| cores.get(core as usize)).copied().unwrap_or_default()
    }
}
