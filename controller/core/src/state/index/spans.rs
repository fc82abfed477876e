//! Which of an array's records of waiting tasks may hold an index. There may be as many as the array has ranges.

use std::collections::BTreeMap;

use muster_model::{Indices, JobId};

use crate::state::bugs::Sign;

/// The last index of each record, by the number of bits in its span and by its first index. Records of one width that
/// reach an index begin close before it.
#[derive(Debug, Default, PartialEq)]
pub struct Spans(BTreeMap<(u32, u32, JobId), u32>);

impl Spans {
    /// The records that span any index from the first of these to the last, in order of id.
    pub fn overlapping(&self, first: u32, last: u32) -> Vec<JobId> {
        let mut ids = Vec::new();
        let mut next_bits = 0;
        while let Some((&(bits, ..), _)) = self.0.range((next_bits, 0, JobId(0))..).next() {
            let widest = u32::MAX.checked_shr(u32::BITS - bits).unwrap_or(0);
            let near = self.0.range((bits, first.saturating_sub(widest), JobId(0))..=(bits, last, JobId(u32::MAX)));
            ids.extend(near.filter(|&(_, &own_last)| own_last >= first).map(|(&(.., id), _)| id));
            next_bits = bits + 1;
        }
        ids.sort_unstable();
        ids
    }

    pub(super) fn count(&mut self, id: JobId, indices: &Indices, sign: Sign) {
        let Some((first, last)) = indices.first().zip(indices.last()) else { return };
        let key = (u32::BITS - (last - first).leading_zeros(), first, id);
        match sign {
            Sign::Plus => self.0.insert(key, last),
            Sign::Minus => self.0.remove(&key),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_span_is_found_by_each_that_it_overlaps() {
        let all: Vec<(u32, u32)> = (0..20).flat_map(|first| (first..20).map(move |last| (first, last))).collect();
        let mut spans = Spans::default();
        for (id, &(first, last)) in (0..).map(JobId).zip(&all) {
            spans.count(id, &[first, last].into_iter().collect(), Sign::Plus);
        }
        for &(first, last) in &all {
            let overlapping = (0..).map(JobId).zip(&all).filter(|(_, own)| own.0 <= last && own.1 >= first);
            assert_eq!(spans.overlapping(first, last), overlapping.map(|(id, _)| id).collect::<Vec<_>>());
        }
    }
}
