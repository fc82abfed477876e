//! The one word in which the page and the metrics give a node's state.

use muster_frontend::view::node::is_busy;
use muster_proto::pb::{self, Power};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum NodeState {
    Idle,
    Mixed,
    Allocated,
    Held,
    Reserved,
    Booting,
    Off,
    Draining,
    Drained,
    Down,
}

impl NodeState {
    pub const ALL: [Self; 10] = [
        Self::Idle,
        Self::Mixed,
        Self::Allocated,
        Self::Held,
        Self::Reserved,
        Self::Booting,
        Self::Off,
        Self::Draining,
        Self::Drained,
        Self::Down,
    ];

    pub fn of(node: &pb::NodeInfo) -> Self {
        match node.power() {
            _ if node.down => Self::Down,
            _ if node.drain && is_busy(node) => Self::Draining,
            _ if node.drain => Self::Drained,
            Power::Off | Power::Releasing => Self::Off,
            Power::Booting => Self::Booting,
            Power::On if !node.responding => Self::Down,
            Power::On if node.allocated_cpus == 0 && !node.reservation.is_empty() => Self::Reserved,
            Power::On if node.allocated_cpus == 0 && node.held_for != 0 => Self::Held,
            Power::On if node.allocated_cpus == 0 => Self::Idle,
            Power::On if node.allocated_cpus < node.cpus => Self::Mixed,
            Power::On => Self::Allocated,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Idle => "idle",
            Self::Mixed => "mixed",
            Self::Allocated => "allocated",
            Self::Held => "held",
            Self::Reserved => "reserved",
            Self::Booting => "booting",
            Self::Off => "off",
            Self::Draining => "draining",
            Self::Drained => "drained",
            Self::Down => "down",
        }
    }

    /// Whether anybody's job could get what is free of the node now.
    pub fn is_open(node: &pb::NodeInfo) -> bool {
        node.reservation.is_empty() && matches!(Self::of(node), Self::Idle | Self::Mixed | Self::Allocated | Self::Held)
    }
}
