//! The keys and values of one MPI program that a node has: all of them, or after a large fence those that it has needed.

use std::collections::{HashMap, HashSet};

use muster_proto::pb;
use muster_proto::step::pairs::{self, MAX_VALUE_BYTES};
use prost::Message;

#[derive(Default)]
pub struct Store {
    values: HashMap<Vec<u8>, Vec<u8>>,
    /// Put here since the node last entered a fence.
    unsent: pb::PmiPairs,
    /// Put here since the last fence was complete.
    own_keys: HashSet<Vec<u8>>,
    /// srun has pairs that are not here.
    is_partial: bool,
    /// Of what has come from srun.
    received_bytes: usize,
}

pub enum Untaken {
    NoRoom,
    Malformed,
}

impl Store {
    pub fn get(&self, key: &[u8]) -> Option<&[u8]> {
        self.values.get(key).map(Vec::as_slice)
    }

    pub fn is_partial(&self) -> bool {
        self.is_partial
    }

    pub fn received_bytes(&self) -> usize {
        self.received_bytes
    }

    pub fn put(&mut self, pair: pb::PmiPair) {
        self.own_keys.insert(pair.key.clone());
        self.values.insert(pair.key.clone(), pair.value.clone());
        self.unsent.pairs.push(pair);
    }

    /// The node's data for a fence.
    pub fn take_unsent(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.unsent).encode_to_vec()
    }

    /// `most_bytes` is the limit on all that is here from srun.
    pub fn fence_done(&mut self, fence: &pb::Fence, most_bytes: usize) -> Result<(), Untaken> {
        self.own_keys.clear();
        if fence.withheld {
            // Any key may have been given a new value, even one that was put here.
            self.values.clear();
            self.received_bytes = 0;
            self.is_partial = true;
        }
        self.receive_all(&fence.data, most_bytes)
    }

    pub fn lookup_done(&mut self, lookup: &pb::Lookup, most_bytes: usize) -> Result<(), Untaken> {
        if let Some(everything) = &lookup.everything {
            self.values.retain(|key, _| self.own_keys.contains(key));
            self.received_bytes = 0;
            self.is_partial = false;
            return self.receive_all(everything, most_bytes);
        }
        lookup.value.as_ref().map_or(Ok(()), |value| self.receive(&lookup.key, value, most_bytes))
    }

    fn receive_all(&mut self, data: &[u8], most_bytes: usize) -> Result<(), Untaken> {
        for pair in pairs::read(data) {
            let (key, value) = pair.ok_or(Untaken::Malformed)?;
            self.receive(key, value, most_bytes)?;
        }
        Ok(())
    }

    fn receive(&mut self, key: &[u8], value: &[u8], most_bytes: usize) -> Result<(), Untaken> {
        if value.len() > MAX_VALUE_BYTES {
            return Err(Untaken::Malformed);
        }
        self.received_bytes += pairs::counted_bytes(key, value);
        if self.received_bytes > most_bytes {
            return Err(Untaken::NoRoom);
        }
        // What a rank has put here since is newer.
        if !self.own_keys.contains(key) {
            self.values.insert(key.into(), value.into());
        }
        Ok(())
    }
}
