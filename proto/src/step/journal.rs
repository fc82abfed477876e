//! A run's file in the spool: frames, each followed by its CRC-32.

use super::frame;
use crate::pb;
use crate::pb::run_entry::Entry;

/// Relative to the spool.
pub const RUNS: &str = "runs";
/// Each supervisor listens here, under its process id, for an agent that has restarted.
pub const SUPERVISORS: &str = "supervisors";

/// Adds the entry to `bytes`, which are to be appended in one write.
pub fn encode(entry: Entry, bytes: &mut Vec<u8>) {
    let start = bytes.len();
    frame::encode(&pb::RunEntry { entry: Some(entry) }, bytes);
    bytes.extend(crc32fast::hash(&bytes[start..]).to_le_bytes());
}

/// The entries up to any damage, and whether that was all of the file.
pub fn decode(mut bytes: &[u8]) -> (Vec<Entry>, bool) {
    let mut entries = Vec::new();
    while let Some((entry, rest)) = first_entry(bytes) {
        entries.extend(entry.entry);
        bytes = rest;
    }
    (entries, bytes.is_empty())
}

fn first_entry(bytes: &[u8]) -> Option<(pb::RunEntry, &[u8])> {
    let length = frame::length(*bytes.first_chunk()?, frame::MAX_FRAME_BYTES).ok()?;
    let (framed, rest) = bytes.split_at_checked(frame::HEADER_BYTES + length)?;
    let (sum, rest) = rest.split_first_chunk()?;
    if u32::from_le_bytes(*sum) != crc32fast::hash(framed) {
        return None;
    }
    Some((frame::decode(&framed[frame::HEADER_BYTES..]).ok()?, rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_changed_or_missing_byte_is_noticed() {
        let entries =
            vec![Entry::StepStarted(3), Entry::Gone(pb::RunEnd { detail: "n1".into(), ..Default::default() })];
        let mut bytes = Vec::new();
        encode(entries[0].clone(), &mut bytes);
        let first = bytes.len();
        encode(entries[1].clone(), &mut bytes);
        assert_eq!(decode(&bytes), (entries.clone(), true));
        for at in first + 1..bytes.len() {
            let mut changed = bytes.clone();
            changed[at] ^= 0x10;
            assert_eq!(decode(&changed), (entries[..1].to_vec(), false));
            assert_eq!(decode(&bytes[..at]), (entries[..1].to_vec(), false));
        }
    }
}
