//! A node's `Gres=`, and the device files that `gres.conf` adds to it.

use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use muster_model::{Count, hostlist};

use super::nodes::Node;
use super::{Draft, Setting, Settings, lexer};
use crate::{Error, Gres};

/// `name[:type][:no_consume][:count]`, with commas.
pub(super) fn declared(setting: &Setting) -> Result<Vec<Gres>, Error> {
    let mut all: Vec<Gres> = Vec::new();
    // What follows in parentheses is the sockets, as `sinfo` shows them.
    let entries = setting.words().filter_map(|entry| entry.split('(').next()).filter(|entry| !entry.ends_with(')'));
    for entry in entries.filter(|entry| !entry.is_empty()) {
        let is_flag = |part: &str| part.eq_ignore_ascii_case("no_consume");
        let mut parts: Vec<&str> = entry.split(':').filter(|part| !is_flag(part)).collect();
        let mut count = 1;
        if let [_, .., last] = parts[..]
            && Count::looks_like(last)
        {
            count = last.parse::<Count>().map_err(|error| setting.error(error.to_string()))?.0;
            parts.pop();
        }
        let (name, kind) = match parts.as_slice() {
            [name] => (name, None),
            [name, kind] => (name, Some(kind.to_string())),
            _ => return Err(setting.error(format!("{entry:?} is not a resource; write it like gpu:a100:2"))),
        };
        let no_consume = entry.split(':').any(is_flag);
        match all.iter_mut().find(|gres| gres.name == *name && gres.kind == kind) {
            Some(same) => same.count = same.count.saturating_add(count),
            None if count > 0 => all.push(Gres { name: name.to_string(), kind, count, no_consume, files: Vec::new() }),
            None => {}
        }
    }
    Ok(all)
}

pub(super) fn add_files(nodes: &mut IndexMap<String, Node>, path: &Path, draft: &mut Draft) -> Result<(), Error> {
    if !path.is_file() {
        return Ok(());
    }
    for line in lexer::read(path, draft)? {
        let mut settings = Settings::default().under(&line.0);
        let hosts = settings.read("nodename", Setting::hosts)?;
        let (name, kind) = (settings.take("name"), settings.take("type"));
        let files = settings.read("file", device_files)?.unwrap_or_default();
        // slurm.conf has the counts.
        settings.take("count");
        if let Some(name) = name.filter(|name| name.is("gpu")) {
            let indices = hosts.map_or_else(
                || (0..nodes.len()).collect(),
                |hosts| hosts.iter().filter_map(|host| nodes.get_index_of(host)).collect::<Vec<_>>(),
            );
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
            let (files, count) = (std::mem::take(&mut gres.files).len(), gres.count);
            draft
                .note(source, format!("gres.conf has {files} device files for {count} GPUs, so they will be detected"));
        }
    }
    Ok(())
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
