//! `[topology]`: where nodes are in the network.

use indexmap::IndexMap;
use muster_model::Span;
use serde::{Deserialize, Deserializer, Serialize, de};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Topology {
    pub kind: TopologyKind,
    /// The nodes that a block is planned to have, and then those of each larger aggregate of blocks.
    pub block_sizes: Vec<u32>,
    /// The top switches are not connected, so no job spans two.
    pub islands: bool,
    /// How long `--switches` may keep a job waiting.
    pub max_switch_wait: Span,
    /// A host list for each leaf switch's path.
    #[serde(deserialize_with = "by_path")]
    pub nodes: IndexMap<String, String>,
}

impl Default for Topology {
    fn default() -> Self {
        Self {
            kind: TopologyKind::Tree,
            block_sizes: Vec::new(),
            islands: false,
            max_switch_wait: Span::from_mins(5),
            nodes: IndexMap::new(),
        }
    }
}

impl Topology {
    /// Some sets of nodes are never given to a job, so where a node is must be known before it is launched.
    pub fn is_binding(&self) -> bool {
        self.kind == TopologyKind::Block || self.islands
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum TopologyKind {
    /// A job is placed as close together as it can be.
    Tree,
    /// A job also waits rather than take more blocks than it needs.
    Block,
}

/// A path may be written with quotes or without, and TOML makes nested tables of the latter.
fn by_path<'de, D: Deserializer<'de>>(deserializer: D) -> Result<IndexMap<String, String>, D::Error> {
    let mut lists = IndexMap::new();
    flatten("", toml::Table::deserialize(deserializer)?, &mut lists).map_err(de::Error::custom)?;
    Ok(lists)
}

fn flatten(above: &str, table: toml::Table, lists: &mut IndexMap<String, String>) -> Result<(), String> {
    for (name, value) in table {
        let path = format!("{above}{name}");
        match value {
            toml::Value::Table(below) if !below.is_empty() => flatten(&format!("{path}."), below, lists)?,
            toml::Value::String(_) if lists.contains_key(&path) => {
                return Err(format!("{path} is given twice; remove one"));
            }
            toml::Value::String(list) => _ = lists.insert(path, list),
            _ => return Err(format!("{path} is not a host list; write it like \"n[1-16]\"")),
        }
    }
    Ok(())
}
