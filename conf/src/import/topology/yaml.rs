//! `topology.yaml`, which may describe several topologies.

use std::collections::BTreeMap;
use std::path::Path;
use std::rc::Rc;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_saphyr::Spanned;

use super::{Described, Unit};
use crate::import::{Draft, Setting};
use crate::{Error, TopologyKind, source};

#[derive(Deserialize)]
struct Named {
    topology: String,
    #[serde(default)]
    cluster_default: bool,
    tree: Option<Tree>,
    block: Option<Blocks>,
    #[serde(default)]
    flat: bool,
    #[serde(flatten)]
    other_keys: BTreeMap<String, IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Tree {
    switches: Vec<Entry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Blocks {
    #[serde(default)]
    block_sizes: Vec<u32>,
    blocks: Vec<Entry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    #[serde(alias = "block")]
    switch: Spanned<String>,
    nodes: Option<String>,
    children: Option<String>,
}

/// The cluster's default topology, or else the first. `None` if that is neither a tree nor blocks.
pub(super) fn read(path: &Path, draft: &mut Draft) -> Result<Option<Described>, Error> {
    let origin: Rc<str> = path.display().to_string().into();
    let text = source::read(path).map_err(|why| Error::in_file(&origin, why))?;
    let (text, oddity) = source::clean(&text, &origin)?;
    draft.notes.extend(oddity.map(|note| (origin.clone(), 0, note)));
    let mut all: Vec<Named> =
        serde_saphyr::from_str(&text).map_err(|error| Error::in_file(&origin, error.without_snippet().to_string()))?;
    if all.is_empty() {
        draft.leave_out_file(path, "it describes no topology");
        return Ok(None);
    }
    let chosen = all.remove(all.iter().position(|named| named.cluster_default).unwrap_or(0));
    for other in &all {
        let why = format!("topology {}: Muster has one topology, and takes {}", other.topology, chosen.topology);
        draft.leave_out_file(path, &why);
    }
    for key in chosen.other_keys.keys() {
        draft.leave_out_file(path, &format!("{key} in topology {}: Muster knows only tree and block", chosen.topology));
    }
    let (kind, entries, block_sizes) = match (chosen.tree, chosen.block, chosen.flat) {
        (None, None, true) => return Ok(None),
        (None, None, false) => {
            draft.leave_out_file(path, &format!("topology {} has neither tree nor block", chosen.topology));
            return Ok(None);
        }
        (Some(tree), None, false) => (TopologyKind::Tree, tree.switches, Vec::new()),
        (None, Some(block), false) => (TopologyKind::Block, block.blocks, block.block_sizes),
        _ => {
            let message = format!("topology {} is of several kinds; keep one of tree, block and flat", chosen.topology);
            return Err(Error::in_file(&origin, message));
        }
    };
    let units = entries.into_iter().map(|entry| entry.into_unit(kind, &origin)).collect();
    Ok(Some(Described { kind, units, block_sizes }))
}

impl Entry {
    fn into_unit(self, kind: TopologyKind, origin: &Rc<str>) -> Unit {
        let line = self.switch.referenced.line() as usize;
        let setting = |key: &str, value: String| Setting { key: key.into(), value, origin: origin.clone(), line };
        Unit {
            name: setting(if kind == TopologyKind::Tree { "switch" } else { "block" }, self.switch.value),
            nodes: self.nodes.map(|list| setting("nodes", list)),
            children: self.children.map(|list| setting("children", list)),
        }
    }
}
