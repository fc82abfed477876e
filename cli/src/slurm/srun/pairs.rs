//! What the ranks of the running MPI program have put by PMI, for nodes that look keys up after a withheld fence.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use muster_proto::pb;
use muster_proto::pb::to_node::Message as Down;
use muster_proto::step::frame::MAX_FRAME_BYTES;
use muster_proto::step::pairs;

/// Answering a lookup costs about as much as sending this many bytes.
pub const LOOKUP_BYTES: usize = 16 << 10;

#[derive(Default)]
pub struct Pairs {
    program: u64,
    /// Each node's data of each fence, oldest first.
    data: Vec<Bytes>,
    data_bytes: usize,
    counted_bytes: usize,
    /// Of the first `indexed` items of `data`. Most steps never need it.
    index: HashMap<Bytes, Bytes>,
    indexed: usize,
    /// Each supervisor's, since the last withheld fence.
    lookups: HashMap<usize, usize>,
    /// One message for all the nodes that get it.
    everything: Option<Arc<pb::ToNode>>,
}

impl Pairs {
    /// Takes the data of a complete fence. Every rank is in its program, so none is in an earlier one.
    pub fn add(&mut self, program: u64, data: Vec<Vec<u8>>, is_withheld: bool) -> Result<(), String> {
        if program != self.program {
            *self = Self { program, ..Self::default() };
        }
        if is_withheld {
            self.lookups.clear();
        }
        for data in data.into_iter().filter(|data| !data.is_empty()) {
            let counted = pairs::read(&data).flatten().map(|(key, value)| pairs::counted_bytes(key, value));
            self.counted_bytes += counted.sum::<usize>();
            self.data_bytes += data.len();
            if self.counted_bytes.max(self.data_bytes) > MAX_FRAME_BYTES {
                return Err(pairs::too_much(MAX_FRAME_BYTES));
            }
            self.data.push(data.into());
            self.everything = None;
        }
        Ok(())
    }

    /// A node whose lookups have cost as much as all the data gets all of it, so that no pattern of gets costs more than
    /// twice what it must. That answers its lookups that were on their way, for which this returns `None`.
    pub fn answer(&mut self, supervisor: usize, lookup: pb::Lookup) -> Option<Arc<pb::ToNode>> {
        let message = |lookup| Arc::new(pb::ToNode { message: Some(Down::Lookup(lookup)) });
        if lookup.program != self.program {
            return Some(message(lookup));
        }
        let count = self.lookups.entry(supervisor).or_default();
        if *count == usize::MAX {
            return None;
        }
        *count += 1;
        if *count * LOOKUP_BYTES <= self.data_bytes {
            let value = self.value(&lookup.key);
            return Some(message(pb::Lookup { value, ..lookup }));
        }
        *count = usize::MAX;
        let everything =
            || pb::Lookup { program: self.program, everything: Some(self.data.concat()), ..Default::default() };
        Some(self.everything.get_or_insert_with(|| message(everything())).clone())
    }

    fn value(&mut self, key: &[u8]) -> Option<Vec<u8>> {
        for data in &self.data[self.indexed..] {
            let shared = |(key, value)| (data.slice_ref(key), data.slice_ref(value));
            self.index.extend(pairs::read(data).flatten().map(shared));
        }
        self.indexed = self.data.len();
        self.index.get(key).map(|value| value.to_vec())
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;

    fn data(keys: std::ops::Range<u32>, byte: u8) -> Vec<Vec<u8>> {
        let pairs = keys.map(|key| pb::PmiPair { key: key.to_string().into(), value: vec![byte; 4000] }).collect();
        vec![pb::PmiPairs { pairs }.encode_to_vec()]
    }

    fn ask(pairs: &mut Pairs, supervisor: usize, program: u64, key: &str) -> Option<pb::Lookup> {
        let answer = pairs.answer(supervisor, pb::Lookup { program, key: key.into(), ..Default::default() })?;
        let Some(Down::Lookup(lookup)) = &answer.message else { panic!("{answer:?}") };
        Some(lookup.clone())
    }

    #[test]
    fn a_key_has_its_latest_value_and_none_from_an_earlier_program() {
        let mut pairs = Pairs::default();
        pairs.add(0, data(0..100, b'a'), true).unwrap();
        assert_eq!(ask(&mut pairs, 0, 0, "7").unwrap().value, Some(vec![b'a'; 4000]));
        pairs.add(0, data(7..8, b'b'), false).unwrap();
        assert_eq!(ask(&mut pairs, 0, 0, "7").unwrap().value, Some(vec![b'b'; 4000]));
        pairs.add(1, data(100..200, b'c'), true).unwrap();
        assert_eq!(ask(&mut pairs, 0, 1, "7").unwrap().value, None);
    }

    #[test]
    fn a_node_that_asks_often_gets_everything_once_for_each_withheld_fence() {
        let mut pairs = Pairs::default();
        let mut all = Vec::new();
        for fence in [data(0..10, b'a'), data(10..20, b'b')] {
            all.extend(&fence[0]);
            pairs.add(0, fence, true).unwrap();
            for _ in 0..all.len() / LOOKUP_BYTES {
                assert!(ask(&mut pairs, 0, 0, "1").unwrap().value.is_some());
            }
            assert_eq!(ask(&mut pairs, 0, 0, "1").unwrap().everything.as_ref(), Some(&all));
            assert_eq!(ask(&mut pairs, 0, 0, "2"), None);
            assert!(ask(&mut pairs, 1, 0, "2").unwrap().value.is_some());
        }
    }

    #[test]
    fn even_empty_pairs_count_against_the_limit() {
        let empty_pairs = [0x0a, 0].repeat(MAX_FRAME_BYTES / 128 + 1);
        assert!(Pairs::default().add(0, vec![empty_pairs], true).unwrap_err().contains("more than 256 MiB"));
    }
}
