//! Taking generic resources out of a node's room.
//!
//! On a node that has shards, the timeline knows which GPU each job has, since free shards on two GPUs do not add up.
//! Elsewhere GPUs are only counted, and get their numbers when the job starts.

use crate::domain::{GPU, Needs, Offer, Resources, SHARD};

/// One job's part of a node, as it grows.
pub(super) struct Taking<'a> {
    pub offer: &'a Offer,
    pub room: &'a Resources,
    pub taken: &'a mut Resources,
}

impl Taking<'_> {
    /// Fails with the name of what there is too little of.
    pub fn take<'n>(&mut self, needs: &'n Needs, gpus: u32, is_exclusive: bool) -> Result<(), &'n str> {
        let shards = needs.shards();
        for need in &needs.gres {
            let kind = need.kind.as_deref();
            let has_enough = if Some(need) == shards {
                self.take_shards(kind, need.count)
            } else {
                self.take_counted(&need.name, kind, need.count)
            };
            if !has_enough {
                return Err(&need.name);
            }
        }
        if gpus > 0 && !self.take_gpus(needs.gpus.kind.as_deref(), gpus.into()) {
            return Err(GPU);
        }
        if is_exclusive {
            for gres in self.offer.gres.iter().filter(|gres| ![GPU, SHARD].contains(&&*gres.name)) {
                self.take_counted(&gres.name, None, u64::MAX);
            }
            if shards.is_none() {
                self.take_gpus(None, u64::MAX);
            }
        }
        for &slot in &self.offer.unconsumed {
            self.taken.gres[slot] = 0;
        }
        Ok(())
    }

    fn left_in(&self, slot: usize) -> u64 {
        self.room.gres[slot] - self.taken.gres[slot]
    }

    /// Takes what there is, and returns whether that is enough.
    fn take_counted(&mut self, name: &str, kind: Option<&str>, mut count: u64) -> bool {
        for slot in self.offer.slots(name, kind) {
            let part = count.min(self.left_in(slot));
            self.taken.gres[slot] += part;
            count -= part;
        }
        count == 0
    }

    fn is_untouched(&self, gpu: usize) -> bool {
        self.room.gpu_units[gpu] == self.offer.capacity.gpu_units[gpu] && self.taken.gpu_units[gpu] == 0
    }

    fn take_gpus(&mut self, kind: Option<&str>, mut count: u64) -> bool {
        let offer = self.offer;
        if offer.shards.is_empty() {
            return self.take_counted(GPU, kind, count);
        }
        for slot in offer.slots(GPU, kind) {
            for gpu in offer.gpu_numbers(slot).map(|gpu| gpu as usize) {
                if count > 0 && self.is_untouched(gpu) && self.left_in(slot) > 0 {
                    self.taken.gpu_units[gpu] = offer.capacity.gpu_units[gpu];
                    self.taken.gres[slot] += 1;
                    count -= 1;
                }
            }
        }
        count == 0
    }

    /// From a GPU that is shared already if one will do, so that the others stay whole; and there from the fullest.
    fn take_shards(&mut self, kind: Option<&str>, count: u64) -> bool {
        let offer = self.offer;
        let Ok(units) = u16::try_from(count) else { return false };
        let with_slot = |gpu: usize| Some((gpu, offer.shard_slot(gpu as u32)?));
        let best = (0..offer.shards.len())
            .filter(|&gpu| offer.shards[gpu].min(self.room.gpu_units[gpu]) >= units)
            .filter_map(with_slot)
            .filter(|&(_, slot)| offer.slots(SHARD, kind).any(|own| own == slot) && self.left_in(slot) >= count)
            .min_by_key(|&(gpu, _)| (self.is_untouched(gpu), self.room.gpu_units[gpu]));
        let Some((gpu, slot)) = best else { return false };
        self.taken.gpu_units[gpu] = units;
        self.taken.gres[slot] += count;
        true
    }
}
