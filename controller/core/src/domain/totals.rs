//! Amounts of what limits count and accounting records.

use std::collections::BTreeMap;

use muster_model::Memory;

use super::{Limited, Name};

pub const GPU: &str = "gpu";
/// A part of one GPU.
pub const SHARD: &str = "shard";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Gres {
    pub name: Name,
    pub kind: Option<Name>,
    pub count: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Totals {
    pub cpus: u64,
    pub memory: Memory,
    pub nodes: u64,
    pub billing: u64,
    /// In order of name and type, without counts of 0.
    pub gres: Vec<Gres>,
}

impl Totals {
    pub fn add_gres(&mut self, name: &Name, kind: Option<&Name>, count: u64) {
        match self.gres.binary_search_by(|gres| (&gres.name, gres.kind.as_ref()).cmp(&(name, kind))) {
            Ok(at) => self.gres[at].count = self.gres[at].count.saturating_add(count),
            Err(at) if count > 0 => self.gres.insert(at, Gres { name: name.clone(), kind: kind.cloned(), count }),
            Err(_) => {}
        }
    }

    /// Of one type or of any. Limits and weights are kept in lower case, so case does not count.
    pub fn count_of(&self, name: &str, kind: Option<&str>) -> u64 {
        let is_meant = |gres: &&Gres| {
            gres.name.eq_ignore_ascii_case(name)
                && kind.is_none_or(|kind| gres.kind.as_deref().is_some_and(|own| own.eq_ignore_ascii_case(kind)))
        };
        self.gres.iter().filter(is_meant).map(|gres| gres.count).fold(0, u64::saturating_add)
    }

    pub fn gpus(&self) -> u64 {
        self.count_of(GPU, None)
    }

    /// 0 for what is not a resource.
    pub fn amount(&self, resource: &Limited) -> u64 {
        match resource {
            Limited::Jobs | Limited::Submitted | Limited::Wall => 0,
            Limited::Cpus => self.cpus,
            Limited::Memory => self.memory.0,
            Limited::Nodes => self.nodes,
            Limited::Gpus => self.gpus(),
            Limited::Billing => self.billing,
            Limited::Gres(name, kind) => self.count_of(name, kind.as_deref()),
        }
    }

    /// Amount by amount.
    pub fn combined(&self, other: &Self, combine: impl Fn(u64, u64) -> u64) -> Self {
        let mut pairs: BTreeMap<(&Name, &Option<Name>), [u64; 2]> = BTreeMap::new();
        for (side, totals) in [self, other].into_iter().enumerate() {
            for gres in &totals.gres {
                pairs.entry((&gres.name, &gres.kind)).or_default()[side] = gres.count;
            }
        }
        let gres = pairs.into_iter().map(|((name, kind), [own, others])| Gres {
            name: name.clone(),
            kind: kind.clone(),
            count: combine(own, others),
        });
        Self {
            cpus: combine(self.cpus, other.cpus),
            memory: Memory(combine(self.memory.0, other.memory.0)),
            nodes: combine(self.nodes, other.nodes),
            billing: combine(self.billing, other.billing),
            gres: gres.filter(|gres| gres.count > 0).collect(),
        }
    }

    pub fn plus(&self, other: &Self) -> Self {
        self.combined(other, u64::saturating_add)
    }

    pub fn times(&self, factor: f64) -> Self {
        self.combined(&Self::default(), |amount, _| (amount as f64 * factor).round() as u64)
    }
}
