//! What `gres.conf` adds to a node's `Gres=`: the GPUs' device files, and how many shards each GPU has.

use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use muster_model::hostlist;
use muster_model::limits::MAX_SHARED_GPUS;

use super::nodes::Node;
use super::{Draft, Setting, Settings, lexer};
use crate::{Error, Gres};

pub(super) fn add_files(nodes: &mut IndexMap<String, Node>, path: &Path, draft: &mut Draft) -> Result<(), Error> {
    if !path.is_file() {
        return Ok(());
    }
    let mut shard_lines = Vec::new();
    for line in lexer::read(path, draft)? {
        let mut settings = Settings::default().under(&line.0);
        let hosts = settings.read("nodename", Setting::hosts)?;
        let name = settings.take("name");
        let kind = settings.take("type");
        let files = settings.read("file", device_files)?.unwrap_or_default();
        // slurm.conf has the totals.
        let count = settings.take("count");
        let mut indices: Vec<usize> = match hosts {
            Some(hosts) => hosts.iter().filter_map(|host| nodes.get_index_of(host)).collect(),
            None => (0..nodes.len()).collect(),
        };
        indices.sort_unstable();
        if let (Some(count), false) = (count, files.is_empty())
            && name.as_ref().is_some_and(|name| name.is("shard"))
        {
            shard_lines.push(ShardLine { nodes: indices, count: count.number()?.into(), files, source: count });
        } else if let Some(name) = name.filter(|name| name.is("gpu")) {
            let mut used = false;
            for index in indices {
                let fits = |gres: &&mut Gres| {
                    let same_type = gres.kind.as_ref().zip(kind.as_ref()).is_none_or(|(own, kind)| kind.is(own));
                    gres.name == "gpu" && same_type
                };
                if let Some(gres) = nodes[index].group.gres.iter_mut().find(fits) {
                    gres.files.extend(files.iter().cloned());
                    used = true;
                }
            }
            if !used {
                draft.leave_out(&name, "no node in slurm.conf has this in its Gres=");
            }
        }
        for (key, setting) in settings.rest() {
            let why = match key.as_str() {
                "autodetect" => "GPUs are always detected",
                "cores" | "cpus" | "links" => "each node finds which cores are near a GPU by itself",
                "flags" => "jobs get the variables for each kind of GPU",
                _ => "Muster has no such setting",
            };
            draft.leave_out(&setting, why);
        }
    }
    for Node { group, source, .. } in nodes.values_mut() {
        for gres in group.gres.iter_mut().filter(|gres| !gres.files.is_empty() && gres.files.len() as u64 != gres.count)
        {
            let files = std::mem::take(&mut gres.files).len();
            let count = gres.count;
            draft
                .note(source, format!("gres.conf has {files} device files for {count} GPUs, so they will be detected"));
        }
    }
    for (index, node) in nodes.values_mut().enumerate() {
        let own: Vec<&ShardLine> = shard_lines.iter().filter(|line| line.nodes.binary_search(&index).is_ok()).collect();
        divide_gpus(&mut node.group.gres, &own, draft);
    }
    Ok(())
}

/// A line that gives some GPUs their number of shards.
struct ShardLine {
    /// Positions among the nodes, in order.
    nodes: Vec<usize>,
    count: u64,
    files: Vec<PathBuf>,
    source: Setting,
}

/// Puts an entry for each line in place of the node's total.
fn divide_gpus(all: &mut Vec<Gres>, lines: &[&ShardLine], draft: &mut Draft) {
    let Some(first) = lines.first().filter(|_| all.iter().any(|gres| gres.name == "shard")) else { return };
    let gpus = all.iter().filter(|gres| gres.name == "gpu");
    let files: Vec<Option<&PathBuf>> = gpus
        .flat_map(|gres| (0..gres.count.min(MAX_SHARED_GPUS as u64 + 1) as usize).map(|at| gres.files.get(at)))
        .collect();
    let number = |file: &PathBuf| files.iter().position(|own| *own == Some(file)).map(|at| at as u32);
    let entry = |line: &&ShardLine| {
        let gpus = line.files.iter().map(number).collect::<Option<_>>()?;
        Some(Gres { name: "shard".into(), count: line.count, gpus, ..Gres::default() })
    };
    match lines.iter().filter(|line| line.count > 0).map(entry).collect::<Option<Vec<Gres>>>() {
        Some(entries) => {
            all.retain(|gres| gres.name != "shard");
            all.extend(entries);
        }
        None => {
            draft.leave_out(&first.source, "a File of these shards is not that of a GPU, so they are spread evenly")
        }
    }
}

/// `/dev/nvidia[0-1,3],/dev/nvidia7`.
fn device_files(setting: &Setting) -> Result<Vec<PathBuf>, Error> {
    let mut files = Vec::new();
    for entry in setting.value.split(",/") {
        let (folder, names) = entry.rsplit_once('/').unwrap_or(("", entry));
        let names = hostlist::expand(names).map_err(|error| setting.error(error.to_string()))?;
        files.extend(names.into_iter().map(|name| Path::new("/").join(folder).join(name)));
    }
    Ok(files)
}
