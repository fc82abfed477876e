//! `[containers]`: where images come from, and how much of a node they may take.

use std::path::PathBuf;

use indexmap::IndexMap;
use muster_model::Memory;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Containers {
    /// By default `containers` in the node's spool. `%n` is the node's name.
    pub cache_dir: Option<PathBuf>,
    /// Of one user's unpacked images on one node.
    pub cache_size: Memory,
    /// Unpacked.
    pub max_image_size: Memory,
    pub max_image_files: u32,
    /// For a registry, the one that is tried before it.
    pub mirrors: IndexMap<String, String>,
    /// In place of the job's `HTTPS_PROXY` and `NO_PROXY`.
    pub proxy: Option<String>,
    pub no_proxy: Option<String>,
}

impl Default for Containers {
    fn default() -> Self {
        Self {
            cache_dir: None,
            cache_size: Memory(100 << 10),
            max_image_size: Memory(64 << 10),
            max_image_files: 2_000_000,
            mirrors: IndexMap::new(),
            proxy: None,
            no_proxy: None,
        }
    }
}
