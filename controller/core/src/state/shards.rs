//! How a node's GPUs are divided into shards.

use muster_model::limits::{MAX_GRES_KINDS, MAX_SHARED_GPUS};

use crate::domain::{GPU, Gres, Offer, SHARD};

impl Offer {
    /// Spreads each declared count of shards evenly over its GPUs, and adds a slot for each type of GPU that gets some.
    pub(super) fn divide_gpus(&mut self, declared: &[muster_conf::Gres]) {
        let mut entries: Vec<&muster_conf::Gres> = declared.iter().filter(|gres| gres.name == SHARD).collect();
        let count = self.count_of(GPU, None) as usize;
        if entries.is_empty() || count > MAX_SHARED_GPUS {
            return;
        }
        // The narrowest choose first, and the others take the GPUs that are left.
        entries.sort_by_key(|entry| (entry.gpus.is_empty(), entry.kind.is_none()));
        self.shards = vec![0; count];
        for entry in entries {
            let of_type = self.slots(GPU, entry.kind.as_deref()).flat_map(|slot| self.gpu_numbers(slot));
            let is_open =
                |gpu: &u32| self.shards[*gpu as usize] == 0 && (entry.gpus.is_empty() || entry.gpus.contains(gpu));
            let gpus: Vec<u32> = of_type.filter(is_open).collect();
            let among = gpus.len() as u64;
            for (nth, gpu) in (0..).zip(gpus) {
                let shards = entry.count / among + u64::from(nth < entry.count % among);
                self.divide(gpu, shards.try_into().unwrap_or(u16::MAX));
            }
        }
        for (units, &shards) in self.capacity.gpu_units.iter_mut().zip(&self.shards) {
            *units = shards.max(1);
        }
    }

    fn divide(&mut self, gpu: u32, shards: u16) {
        if self.shard_slot(gpu).is_none() && shards > 0 && self.gres.len() < MAX_GRES_KINDS {
            let kind = self.gpu_slot(gpu).and_then(|slot| self.gres[slot].kind.clone());
            self.gres.push(Gres { name: SHARD.into(), kind, count: 0 });
        }
        if let Some(slot) = self.shard_slot(gpu) {
            self.shards[gpu as usize] = shards;
            self.gres[slot].count += u64::from(shards);
            self.capacity.gres[slot] = self.gres[slot].count;
        }
    }

    pub fn gpu_slot(&self, gpu: u32) -> Option<usize> {
        self.slots(GPU, None).find(|&slot| self.gpu_numbers(slot).contains(&gpu))
    }

    /// Where the shards of this GPU are counted.
    pub fn shard_slot(&self, gpu: u32) -> Option<usize> {
        let kind = &self.gres[self.gpu_slot(gpu)?].kind;
        self.slots(SHARD, None).find(|&slot| self.gres[slot].kind == *kind)
    }
}
