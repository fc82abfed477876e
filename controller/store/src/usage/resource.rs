//! What a report can count.

use muster_core::domain::{Allocation, Dropped, Limited, Name, Run, Shape, Totals};

#[derive(Debug, Clone, PartialEq)]
pub enum Resource {
    OfNodes(Limited),
    License(Name),
    /// Of GPUs. Its rate is in watts.
    Energy,
    /// Those that a run held and left idle. It is on record only once the run has left their node.
    IdleGpus,
}

impl Resource {
    pub fn named(text: &str) -> Option<Self> {
        if let Some(name) = text.strip_prefix("license/") {
            return Some(Self::License(name.into()));
        }
        match Limited::named(text) {
            Some(Limited::Jobs | Limited::Submitted | Limited::Wall) => None,
            Some(limited) => Some(Self::OfNodes(limited)),
            None if text == "idle_gpus" => Some(Self::IdleGpus),
            None => (text == "energy").then_some(Self::Energy),
        }
    }

    pub(super) fn amount(&self, totals: &Totals) -> f64 {
        if let Self::OfNodes(limited) = self { totals.amount(limited) as f64 } else { 0.0 }
    }

    /// Shards count as their part of a GPU, which is not idle meanwhile.
    pub(super) fn held_by(&self, shape: &Shape, run: &Run, totals: &Totals, seconds: i64) -> f64 {
        match self {
            Self::OfNodes(Limited::Gpus) => {
                let shared: f64 = run.allocations.iter().map(part_of_gpu).sum();
                totals.gpus() as f64 + shared
            }
            Self::OfNodes(_) => self.amount(totals),
            Self::License(name) => {
                let own = shape.needs.licenses.iter().filter(|(own, _)| own.eq_ignore_ascii_case(name));
                own.map(|&(_, count)| f64::from(count)).sum()
            }
            Self::IdleGpus => {
                let usage = run.gpu_usage.as_ref().filter(|usage| usage.sampled.0 > 0);
                let held: f64 = run.allocations.iter().map(Allocation::gpus_held).sum();
                usage.map_or(0.0, |usage| held * usage.idle.0 as f64 / usage.sampled.0 as f64)
            }
            Self::Energy => {
                let millijoules = run.gpu_usage.as_ref().and_then(|usage| usage.millijoules).unwrap_or(0);
                millijoules as f64 / 1000.0 / seconds.max(1) as f64
            }
        }
    }

    /// Billing is spread over a run's nodes as its CPUs are.
    pub(super) fn held_on(&self, allocation: &Allocation, whole: &Totals) -> f64 {
        let cpus = u64::from(allocation.cores.len());
        let own = Totals { cpus, memory: allocation.memory, nodes: 1, billing: 0, gres: allocation.gres.clone() };
        match self {
            Self::OfNodes(Limited::Billing) => whole.billing as f64 * cpus as f64 / whole.cpus.max(1) as f64,
            Self::OfNodes(Limited::Gpus) => own.gpus() as f64 + part_of_gpu(allocation),
            _ => self.amount(&own),
        }
    }

    /// On a node that a run has gone on without.
    pub(super) fn lost_with(&self, dropped: &Dropped) -> f64 {
        match self {
            Self::OfNodes(Limited::Gpus) => dropped.milligpus as f64 / 1000.0,
            _ => {
                let Dropped { cpus, memory, .. } = *dropped;
                self.amount(&Totals { cpus, memory, nodes: 1, billing: cpus, gres: Vec::new() })
            }
        }
    }
}

fn part_of_gpu(allocation: &Allocation) -> f64 {
    allocation.gpus_held() - f64::from(allocation.gpus.len())
}
