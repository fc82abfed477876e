//! A run's file in the spool: frames, each followed by its CRC-32.

use std::collections::HashMap;
use std::io::{BufRead, Read};

use muster_proto::pb;
use muster_proto::pb::run_entry::Entry;
use muster_proto::step::frame;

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

/// The entries up to any damage, and whether that was all of the file. The receipts of acknowledged steps are emptied:
/// they have the user's texts, and a job may have had millions of steps.
pub fn read(mut file: impl BufRead) -> (Vec<Entry>, bool) {
    let mut entries = Vec::new();
    let mut receipt_positions = HashMap::new();
    while !file.fill_buf().is_ok_and(<[u8]>::is_empty) {
        let Some(pb::RunEntry { entry }) = next_entry(&mut file) else { return (entries, false) };
        match &entry {
            Some(Entry::Ordered(_)) => receipt_positions.clear(),
            Some(Entry::StepReceipt(receipt)) => _ = receipt_positions.insert(receipt.step, entries.len()),
            Some(Entry::Acknowledged(acknowledged)) => {
                for position in acknowledged.steps.iter().filter_map(|step| receipt_positions.remove(step)) {
                    if let Entry::StepReceipt(receipt) = &mut entries[position] {
                        receipt.receipt = Vec::new();
                    }
                }
            }
            _ => {}
        }
        entries.extend(entry);
    }
    (entries, true)
}

fn next_entry(file: &mut impl Read) -> Option<pb::RunEntry> {
    let mut header = [0; frame::HEADER_BYTES];
    file.read_exact(&mut header).ok()?;
    let length = frame::length(header, frame::MAX_FRAME_BYTES).ok()?;
    let mut framed = header.to_vec();
    file.take(length as u64).read_to_end(&mut framed).ok()?;
    let mut sum = [0; 4];
    file.read_exact(&mut sum).ok()?;
    if u32::from_le_bytes(sum) != crc32fast::hash(&framed) {
        return None;
    }
    frame::decode(&framed[frame::HEADER_BYTES..]).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_receipts_of_steps_that_are_not_acknowledged_are_kept() {
        let receipt = |step, text: &str| Entry::StepReceipt(pb::StepReceipt { step, receipt: text.into() });
        let acknowledged = Entry::Acknowledged(pb::Acknowledge { steps: vec![0], ..Default::default() });
        let mut bytes = Vec::new();
        for entry in [receipt(0, "first"), receipt(1, "second"), acknowledged.clone()] {
            encode(entry, &mut bytes);
        }
        assert_eq!(read(&bytes[..]), (vec![receipt(0, ""), receipt(1, "second"), acknowledged], true));
    }

    #[test]
    fn any_changed_or_missing_byte_is_noticed() {
        let entries =
            vec![Entry::StepStarted(3), Entry::Gone(pb::RunEnd { detail: "n1".into(), ..Default::default() })];
        let mut bytes = Vec::new();
        encode(entries[0].clone(), &mut bytes);
        let first = bytes.len();
        encode(entries[1].clone(), &mut bytes);
        assert_eq!(read(&bytes[..]), (entries.clone(), true));
        for at in first + 1..bytes.len() {
            let mut changed = bytes.clone();
            changed[at] ^= 0x10;
            assert_eq!(read(&changed[..]), (entries[..1].to_vec(), false));
            assert_eq!(read(&bytes[..at]), (entries[..1].to_vec(), false));
        }
    }
}
