//! The tree of fair shares.

use muster_proto::pb::FairShare;

pub struct Line {
    pub share: FairShare,
    pub parent: String,
    /// The number of listed accounts directly above it.
    pub indent: usize,
}

/// `rows` are in the controller's order, depth first.
pub fn lines(rows: impl Iterator<Item = FairShare>, is_listed: impl Fn(&FairShare) -> bool) -> Vec<Line> {
    // The accounts above the current row: each one's depth, its name, and the indent of what it holds.
    let mut above: Vec<(u32, String, usize)> = Vec::new();
    let mut lines = Vec::new();
    for share in rows {
        above.retain(|(depth, ..)| *depth < share.depth);
        let (parent, indent) = above.last().map(|(_, name, indent)| (name.clone(), *indent)).unwrap_or_default();
        let listed = is_listed(&share);
        if share.user.is_empty() {
            above.push((share.depth, share.account.clone(), if listed { indent + 1 } else { 0 }));
        }
        lines.extend(listed.then_some(Line { share, parent, indent }));
    }
    lines
}
