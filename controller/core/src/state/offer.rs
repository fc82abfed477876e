//! What a node offers, as it follows from its record and the configuration.

use muster_conf::{Config, Group as GroupConfig};
use muster_model::limits::MAX_GRES_KINDS;
use muster_model::{Memory, hostlist};
use rustc_hash::FxHashMap;

use crate::domain::*;

/// What the configuration says of single nodes, by their names.
#[derive(Debug, Default)]
pub(super) struct NamedNodes {
    switches: FxHashMap<String, Name>,
    spare_of: FxHashMap<String, Vec<Name>>,
}

impl NamedNodes {
    pub fn of(config: &Config) -> Self {
        let mut named = Self::default();
        for (path, list) in &config.topology.nodes {
            let path = Name::from(path.as_str());
            named.switches.extend(hostlist::expand(list).into_iter().flatten().map(|node| (node, path.clone())));
        }
        for (name, partition) in &config.partitions {
            for node in partition.spares.iter().filter_map(|list| hostlist::expand(list).ok()).flatten() {
                named.spare_of.entry(node).or_default().push(name.as_str().into());
            }
        }
        named
    }

    fn switch_of(&self, node: &Node, group: &GroupConfig) -> Option<Name> {
        self.switches.get(&**node.name()).cloned().or_else(|| group.topology.as_deref().map(Name::from))
    }
}

impl Offer {
    /// What is declared, cut down to what the node has reported.
    pub(super) fn of(node: &Node, group: &GroupConfig, config: &Config, named: &NamedNodes) -> Self {
        let hardware = node.record.hardware.as_ref();
        let real = hardware.filter(|_| !config.trust_declared);
        let at_most = |declared: u64, found: Option<u64>| found.map_or(declared, |found| found.min(declared));
        let found_cpus = |hardware: &Hardware| hardware.cores.len() as u64;
        let cpus = group.cpus.map(|cpus| at_most(cpus.into(), real.map(found_cpus))).or(hardware.map(found_cpus));
        let declared_memory = group.memory.map(|memory| at_most(memory.0, real.map(|hardware| hardware.memory.0)));
        let memory = declared_memory
            .or(hardware.map(|hardware| hardware.memory.0.saturating_mul(group.memory_percent.into()) / 100));

        let counted: Vec<_> = group.gres.iter().filter(|gres| gres.name != SHARD).collect();
        let declared = counted.iter().map(|gres| Gres {
            name: gres.name.as_str().into(),
            kind: gres.kind.as_deref().map(Name::from),
            count: gres.count,
        });
        let mut gres: Vec<Gres> = declared.collect();
        if !gres.iter().any(|gres| &*gres.name == GPU) {
            let alike = hardware
                .iter()
                .flat_map(|hardware| hardware.gpus.chunk_by(|a, b| a.kind == b.kind))
                .collect::<Vec<_>>();
            gres.extend(alike.iter().map(|gpus| Gres {
                name: GPU.into(),
                kind: gpus[0].kind.clone(),
                count: gpus.len() as u64,
            }));
        }
        gres.truncate(MAX_GRES_KINDS);
        let counts = std::array::from_fn(|slot| gres.get(slot).map_or(0, |gres| gres.count));

        let sockets = hardware.map(|hardware| hardware.cores.chunk_by(|a, b| a.socket == b.socket).count() as u32);
        let declared_switch = named.switch_of(node, group);
        let rental = node.record.rental.as_ref().filter(|_| !config.topology.is_binding());
        let mut offer = Self {
            listed: node.offer.listed,
            elastic: group.provider.is_some(),
            always_on: node.offer.always_on,
            known: cpus.is_some() && memory.is_some(),
            capacity: Resources {
                cpus: cpus.unwrap_or(0) as u32,
                memory: Memory(memory.unwrap_or(0)),
                gres: counts,
                ..Resources::default()
            },
            unconsumed: (0..gres.len().min(counted.len())).filter(|&slot| counted[slot].no_consume).collect(),
            gres,
            shards: Vec::new(),
            sockets: group.sockets.or(sockets).unwrap_or(1).max(1),
            tmp_disk: group.tmp_disk.or(hardware.map(|hardware| hardware.tmp_disk)).unwrap_or_default(),
            arch: group.arch.or(hardware.map(|hardware| hardware.arch)),
            features: node
                .record
                .features
                .clone()
                .unwrap_or_else(|| group.features.iter().map(|name| name.as_str().into()).collect()),
            weight: node.record.weight.unwrap_or(group.weight),
            switch: rental.and_then(|rental| rental.switch.clone()).or_else(|| declared_switch.clone()),
            declared_switch,
            spare_of: named.spare_of.get(&**node.name()).cloned().unwrap_or_default(),
        };
        offer.divide_gpus(&group.gres);
        offer
    }

    /// The positions in `gres` of a resource, of one type or of any.
    pub fn slots<'a>(&'a self, name: &'a str, kind: Option<&'a str>) -> impl Iterator<Item = usize> + 'a {
        let is_kind = move |gres: &Gres| {
            kind.is_none_or(|kind| gres.kind.as_deref().is_some_and(|own| own.eq_ignore_ascii_case(kind)))
        };
        self.gres.iter().enumerate().filter(move |(_, gres)| &*gres.name == name && is_kind(gres)).map(|(slot, _)| slot)
    }

    pub fn count_of(&self, name: &str, kind: Option<&str>) -> u64 {
        self.slots(name, kind).map(|slot| self.gres[slot].count).fold(0, u64::saturating_add)
    }

    /// The numbers of the GPUs that a slot counts.
    pub fn gpu_numbers(&self, slot: usize) -> std::ops::Range<u32> {
        if &*self.gres[slot].name != GPU {
            return 0..0;
        }
        // The configuration and the agent both keep a node's GPUs to a small number.
        let count = |slot: usize| self.gres[slot].count as u32;
        let first: u32 = self.slots(GPU, None).take_while(|&earlier| earlier < slot).map(count).sum();
        first..first + count(slot)
    }

    pub fn resources_of(&self, allocation: &Allocation) -> Resources {
        let mut resources =
            Resources { cpus: allocation.cores.len(), memory: allocation.memory, ..Resources::default() };
        // Where a reload has done away with the shards, their GPU counts as taken.
        let undivided = allocation.shards.filter(|_| self.shards.is_empty()).map(|shards| shards.gpu);
        for gpu in 0..self.shards.len() {
            let all = self.capacity.gpu_units[gpu];
            resources.gpu_units[gpu] = match allocation.shards {
                // After a reload that has changed their size, they are as large a part of the GPU as before.
                Some(Shards { gpu: own, count, of }) if own as usize == gpu => {
                    (u32::from(count) * u32::from(all)).div_ceil(of.max(count).max(1).into()) as u16
                }
                _ if allocation.gpus.contains(gpu as u32) => all,
                _ => 0,
            };
        }
        for (slot, offered) in self.gres.iter().enumerate() {
            resources.gres[slot] = if &*offered.name == GPU {
                self.gpu_numbers(slot).filter(|&gpu| allocation.gpus.contains(gpu) || undivided == Some(gpu)).count()
                    as u64
            } else if &*offered.name == SHARD {
                let gpu = allocation.shards.map(|shards| shards.gpu).filter(|&gpu| self.shard_slot(gpu) == Some(slot));
                gpu.map_or(0, |gpu| resources.gpu_units[gpu as usize].min(self.shards[gpu as usize]).into())
            } else {
                let held = allocation.gres.iter().filter(|held| held.name == offered.name && held.kind == offered.kind);
                held.map(|held| held.count).sum()
            };
        }
        resources
    }
}
