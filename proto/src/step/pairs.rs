//! The keys and values in the data of a PMI fence, which is every node's encoded `PmiPairs`, one after the other.

use prost::encoding::decode_varint;

pub const MAX_VALUE_BYTES: usize = 4096;
/// What each pair counts for its bookkeeping.
const ENTRY_BYTES: usize = 128;
/// Fields 1 and 2, each with a length.
const FIRST_FIELD: u8 = 0x0a;
const SECOND_FIELD: u8 = 0x12;

/// Each key and value in turn, without a copy. `None` ends data that is malformed.
pub fn read(mut data: &[u8]) -> impl Iterator<Item = Option<(&[u8], &[u8])>> {
    std::iter::from_fn(move || {
        if data.is_empty() {
            return None;
        }
        let pair = take_field(&mut data, FIRST_FIELD).and_then(split);
        if pair.is_none() {
            data = &[];
        }
        Some(pair)
    })
}

/// What a pair counts towards the limits on PMI data.
pub fn counted_bytes(key: &[u8], value: &[u8]) -> usize {
    key.len() + value.len() + ENTRY_BYTES
}

pub fn too_much(most_bytes: usize) -> String {
    format!("the step's ranks have put more than {} MiB by PMI", most_bytes >> 20)
}

/// An empty key or value is left out of its pair.
fn split(mut pair: &[u8]) -> Option<(&[u8], &[u8])> {
    let key = take_field(&mut pair, FIRST_FIELD).unwrap_or_default();
    let value = take_field(&mut pair, SECOND_FIELD).unwrap_or_default();
    pair.is_empty().then_some((key, value))
}

fn take_field<'a>(bytes: &mut &'a [u8], tag: u8) -> Option<&'a [u8]> {
    let mut rest = bytes.strip_prefix(&[tag])?;
    let length = usize::try_from(decode_varint(&mut rest).ok()?).ok()?;
    let content = rest.split_off(..length)?;
    *bytes = rest;
    Some(content)
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;
    use crate::pb;

    #[test]
    fn pairs_read_back_and_a_cut_is_noticed() {
        let long = [b'v'; 300];
        let put: [(&[u8], &[u8]); 4] = [(b"k", &long), (b"", b"v"), (b"k", b""), (b"", b"")];
        let pairs = put.map(|(key, value)| pb::PmiPair { key: key.into(), value: value.into() }).into();
        let data = pb::PmiPairs { pairs }.encode_to_vec();
        assert_eq!(read(&data).collect::<Option<Vec<_>>>(), Some(put.into()));
        for cut in 0..data.len() {
            let is_whole = pb::PmiPairs::decode(&data[..cut]).is_ok();
            assert_eq!(read(&data[..cut]).all(|pair| pair.is_some()), is_whole, "{cut}");
        }
    }
}
