//! `--label`: each line of output starts with its task's rank.

use muster_proto::pb;

pub fn width(tasks: usize) -> usize {
    tasks.saturating_sub(1).to_string().len()
}

/// A line that another rank left unfinished is ended first, so that no text stands under the wrong label.
pub fn label(piece: &pb::TaskOutput, width: usize, mid_line: &mut Option<u32>, text: &mut Vec<u8>) {
    let label = format!("{:width$}: ", piece.rank);
    if mid_line.take_if(|rank| *rank != piece.rank).is_some() {
        text.push(b'\n');
    }
    let mut start = 0;
    for end in memchr::memchr_iter(b'\n', &piece.data) {
        if mid_line.take().is_none() {
            text.extend_from_slice(label.as_bytes());
        }
        text.extend_from_slice(&piece.data[start..=end]);
        start = end + 1;
    }
    if start < piece.data.len() {
        if mid_line.replace(piece.rank).is_none() {
            text.extend_from_slice(label.as_bytes());
        }
        text.extend_from_slice(&piece.data[start..]);
    }
}
