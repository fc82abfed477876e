//! `topology.conf` and `topology.yaml`: a tree of switches, or blocks.

mod switches;
mod yaml;

use std::path::Path;

use super::lexer::{self, Line};
use super::{Draft, Setting, Settings, dropped};
use crate::{Error, TopologyKind};

/// A switch or a block, as either file describes it.
struct Unit {
    name: Setting,
    nodes: Option<Setting>,
    children: Option<Setting>,
}

struct Described {
    kind: TopologyKind,
    units: Vec<Unit>,
    block_sizes: Vec<u32>,
}

/// As in Slurm, `topology.yaml` goes before `TopologyPlugin` and `topology.conf`.
pub(super) fn carry(slurm_conf: &Path, settings: &mut Settings, draft: &mut Draft) -> Result<(), Error> {
    let [yaml, conf] = ["topology.yaml", "topology.conf"].map(|name| slurm_conf.with_file_name(name));
    let plugin = settings.take("topologyplugin");
    let described = if yaml.exists() {
        if conf.exists() {
            draft.leave_out_file(&conf, "Slurm ignores it beside topology.yaml");
        }
        yaml::read(&yaml, draft)?
    } else {
        read_for_plugin(plugin.as_ref(), &conf, draft)?
    };
    let Some(Described { kind, units, block_sizes }) = described else { return Ok(()) };

    let is_optional = super::cluster::options(settings, "topologyparam", "TopoOptional", draft);
    let reach = switches::Reach::of(&units)?;
    let nodes = switches::nodes_by_path(kind, &units, &reach, draft)?;
    if nodes.is_empty() {
        draft.leave_out_file(if yaml.exists() { &yaml } else { &conf }, "it has no switch or block with nodes");
        return Ok(());
    }
    let topology = &mut draft.config.topology;
    topology.islands = kind == TopologyKind::Tree && !reach.has_switch_above_all() && !is_optional;
    topology.kind = kind;
    topology.block_sizes = block_sizes;
    topology.nodes = nodes;
    if topology.islands {
        draft.comment("topology.islands", "No switch joins the top ones, so as in Slurm no job spans two of them.");
    }
    Ok(())
}

fn read_for_plugin(plugin: Option<&Setting>, path: &Path, draft: &mut Draft) -> Result<Option<Described>, Error> {
    let name = plugin.map(|plugin| plugin.value.to_ascii_lowercase()).unwrap_or_default();
    let kind = match (plugin, name.trim_start_matches("topology/")) {
        (Some(plugin), "tree" | "block") if !path.exists() => {
            draft.leave_out(plugin, "there is no topology.conf beside this file; copy it here");
            return Ok(None);
        }
        (_, "tree") => TopologyKind::Tree,
        (_, "block") => TopologyKind::Block,
        (None, _) | (_, "none" | "default" | "flat") => {
            if path.exists() {
                draft.leave_out_file(path, "no TopologyPlugin reads it, so Slurm did not use it either");
            }
            return Ok(None);
        }
        (Some(plugin), _) => {
            draft.leave_out(plugin, "Muster knows only trees and blocks");
            return Ok(None);
        }
    };
    let mut described = Described { kind, units: Vec::new(), block_sizes: Vec::new() };
    for line in lexer::read(path, draft)? {
        described.add(&line, draft)?;
    }
    Ok(Some(described))
}

impl Described {
    fn add(&mut self, line: &Line, draft: &mut Draft) -> Result<(), Error> {
        let is_tree = self.kind == TopologyKind::Tree;
        let first = &line.0[0];
        let mut rest = Settings::default().under(&line.0[1..]);
        if line.starts_with(if is_tree { "switchname" } else { "blockname" }) {
            let children = if is_tree { rest.take("switches") } else { None };
            self.units.push(Unit { name: first.clone(), nodes: rest.take("nodes"), children });
        } else if line.starts_with("blocksizes") && !is_tree {
            let size = |word: &str| Setting { value: word.into(), ..first.clone() }.number();
            self.block_sizes = first.words().map(size).collect::<Result<_, _>>()?;
        } else {
            let expected = if is_tree { "SwitchName" } else { "BlockName or BlockSizes" };
            return Err(first.error(format!("under this TopologyPlugin a line starts with {expected}")));
        }
        dropped::report(rest, draft);
        Ok(())
    }
}
