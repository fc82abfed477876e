//! The network's shape. A node hangs on a leaf switch, which is named by its path from the top: `spine1.leaf3`.

use std::collections::HashMap;
use std::ops::Range;

use crate::ParseError;

pub const MAX_DEPTH: usize = 8;
const MAX_NAME_CHARS: usize = 64;

/// A leaf switch, a switch above some, or several topology blocks together.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Switch {
    /// Empty for aggregated blocks.
    pub path: String,
    /// 0 for a leaf.
    pub level: usize,
    /// The positions of the leaves below it.
    pub leaves: Range<usize>,
}

impl Switch {
    pub fn name(&self) -> &str {
        self.path.rsplit('.').next().unwrap_or_default()
    }
}

pub fn is_name_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || "-_".contains(character)
}

pub fn check_path(path: &str) -> Result<(), ParseError> {
    let is_name = |name: &str| (1..=MAX_NAME_CHARS).contains(&name.len()) && name.chars().all(is_name_character);
    if path.split('.').all(is_name) && path.split('.').count() <= MAX_DEPTH {
        return Ok(());
    }
    let start: String = path.chars().take(2 * MAX_NAME_CHARS).collect();
    Err(ParseError(format!(
        "{start:?} is not a path like \"spine1.leaf3\": write up to {MAX_DEPTH} names with dots between them, each of at \
         most {MAX_NAME_CHARS} letters, digits, - and _"
    )))
}

/// The paths of the switches on the way down to this one, itself included.
fn way_down(path: &str) -> impl Iterator<Item = &str> {
    path.match_indices('.').map(|(at, _)| &path[..at]).chain([path])
}

/// The positions of the paths, ordered so that those below one switch are together. The first stays first, and
/// switches keep the order in which they first appear.
pub fn tree_order(paths: &[&str]) -> Vec<usize> {
    let mut first_seen: HashMap<&str, usize> = HashMap::new();
    let mut first_node: HashMap<&str, usize> = HashMap::new();
    let mut keyed = Vec::with_capacity(paths.len());
    for (at, path) in paths.iter().enumerate() {
        let mut key = [usize::MAX; MAX_DEPTH];
        for (depth, above) in way_down(path).take(MAX_DEPTH).enumerate() {
            key[depth] = *first_seen.entry(above).or_insert(at);
        }
        // Nodes that hang on an upper switch itself are like one more leaf below it.
        if let Some(last) = key.iter_mut().find(|seen| **seen == usize::MAX) {
            *last = *first_node.entry(path).or_insert(at);
        }
        keyed.push((key, at));
    }
    keyed.sort_unstable();
    keyed.into_iter().map(|(_, at)| at).collect()
}

/// The leaves, whose paths must all differ, and then the switches above them, level by level.
pub fn tree(leaves: &[&str]) -> Vec<Switch> {
    let ordered: Vec<&str> = tree_order(leaves).into_iter().map(|at| leaves[at]).collect();
    let mut upper: HashMap<&str, Switch> = HashMap::new();
    for (at, leaf) in ordered.iter().enumerate() {
        let way: Vec<&str> = way_down(leaf).collect();
        for (level, &path) in way.iter().rev().enumerate() {
            let switch = upper.entry(path).or_insert_with(|| Switch { path: path.into(), level, leaves: at..at });
            switch.level = switch.level.max(level);
            switch.leaves.end = at + 1;
        }
    }
    let mut upper: Vec<Switch> = upper.into_values().filter(|switch| switch.level > 0).collect();
    upper.sort_unstable_by_key(|switch| (switch.level, switch.leaves.start));
    as_leaves(&ordered).chain(upper).collect()
}

/// The blocks, and then for each size after the first the aggregates of consecutive blocks that make it up.
pub fn blocks(names: &[&str], sizes: &[u32]) -> Vec<Switch> {
    let mut switches: Vec<Switch> = as_leaves(names).collect();
    for (level, size) in sizes.iter().enumerate().skip(1) {
        let width = (size / sizes[0].max(1)).max(1) as usize;
        for first in (0..names.len()).step_by(width) {
            switches.push(Switch { path: String::new(), level, leaves: first..names.len().min(first + width) });
        }
    }
    switches
}

fn as_leaves(paths: &[&str]) -> impl Iterator<Item = Switch> {
    paths.iter().enumerate().map(|(at, &path)| Switch { path: path.into(), level: 0, leaves: at..at + 1 })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(switches: Vec<Switch>) -> Vec<String> {
        switches.iter().map(|switch| format!("{}/{}/{:?}", switch.path, switch.level, switch.leaves)).collect()
    }

    #[test]
    fn nodes_of_one_switch_come_together_and_the_first_stays_first() {
        assert_eq!(tree_order(&["b.y", "a.x", "b.z", "b.y", "", "a.x"]), [0, 3, 2, 1, 5, 4]);
        assert_eq!(tree_order(&["a.x", "a", "b", "a.x"]), [0, 3, 1, 2]);
    }

    #[test]
    fn a_switch_is_one_level_above_its_deepest_branch() {
        let switches = tree(&["t.a.x", "u", "t.y", "t.a.z"]);
        let upper = ["t.a/1/0..2", "t/2/0..3"];
        assert_eq!(shown(switches), ["t.a.x/0/0..1", "t.a.z/0/1..2", "t.y/0/2..3", "u/0/3..4", upper[0], upper[1]]);
    }

    #[test]
    fn blocks_are_aggregated_in_their_order() {
        assert_eq!(shown(blocks(&["c", "a", "b"], &[4, 8]))[3..], ["/1/0..2", "/1/2..3"]);
    }

    #[test]
    fn a_path_is_plain_names() {
        for wrong in ["", "a.", ".a", "a b", "a..b", "a.b.c.d.e.f.g.h.i", "é"] {
            assert!(check_path(wrong).is_err(), "{wrong}");
        }
        assert_eq!(check_path("spine-1.leaf_3"), Ok(()));
    }
}
