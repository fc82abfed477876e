//! Which machine's packets reach which.

use std::collections::{BTreeMap, BTreeSet};

use muster_model::Span;

use crate::controller::ControllerId;
use crate::host::HostId;
use crate::world::World;

#[derive(Debug, Clone)]
pub struct Cut {
    pub side: BTreeSet<HostId>,
    /// `None` is all the rest, with machines that are launched later.
    pub other_side: Option<BTreeSet<HostId>>,
    pub blocks_outward: bool,
    pub blocks_inward: bool,
}

impl Cut {
    fn blocks(&self, from: HostId, to: HostId) -> bool {
        let crosses = |inner: HostId, outer: HostId| {
            self.side.contains(&inner)
                && !self.side.contains(&outer)
                && self.other_side.as_ref().is_none_or(|other| other.contains(&outer))
        };
        self.blocks_outward && crosses(from, to) || self.blocks_inward && crosses(to, from)
    }
}

#[derive(Default)]
pub struct Cuts(BTreeMap<u64, Cut>);

impl Cuts {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl World {
    /// `None` once it is gone or off.
    pub fn machine(&self, id: HostId) -> Option<HostId> {
        if let Some(controller) = self.controllers.get(id.0 as usize) {
            return (!controller.is_dark).then_some(id);
        }
        let host = self.hosts.get(&id).filter(|host| !host.is_off)?;
        Some(host.head.map_or(id, ControllerId::machine))
    }

    pub fn reaches(&self, from: HostId, to: HostId) -> bool {
        let (Some(from), Some(to)) = (self.machine(from), self.machine(to)) else { return false };
        !self.cuts.0.values().any(|cut| cut.blocks(from, to))
    }

    pub fn can_talk(&self, a: HostId, b: HostId) -> bool {
        self.reaches(a, b) && self.reaches(b, a)
    }

    /// One time in three, the cut is in one direction only.
    pub fn cut(&mut self, side: BTreeSet<HostId>, other_side: Option<BTreeSet<HostId>>, length: Span) {
        let (blocks_outward, blocks_inward) = match self.dice.below(6) {
            0 => (true, false),
            1 => (false, true),
            _ => (true, true),
        };
        let cut = Cut { side, other_side, blocks_outward, blocks_inward };
        self.note(format!("{cut:?} for {length}"));
        self.serial += 1;
        let serial = self.serial;
        self.cuts.0.insert(serial, cut);
        self.after(length, move |world| {
            let healed = world.cuts.0.remove(&serial);
            world.note(format!("{healed:?} heals"));
        });
    }

    /// Each of the machines, the controllers' included, with even chances.
    pub fn some_machines(&mut self) -> BTreeSet<HostId> {
        let nodes = self.hosts.iter().filter(|(_, host)| host.head.is_none()).map(|(&id, _)| id);
        let machines = nodes.chain(self.controller_ids().map(ControllerId::machine));
        machines.filter(|_| self.dice.one_in(2)).collect()
    }
}
