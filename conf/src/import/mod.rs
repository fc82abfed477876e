//! From `slurm.conf` and the files beside it to `muster.toml`.
//!
//! Each stage takes the settings that it understands out of a [`Settings`]. Whatever is left is reported with
//! its reason, so nothing is dropped in silence.

mod cluster;
mod controllers;
mod dropped;
mod dynamic;
mod gres;
mod groups;
mod lexer;
mod nodes;
mod partitions;
mod per_cpu;
mod power;
mod private_tmp;
mod rest;
mod settings;
mod topology;

use std::collections::BTreeSet;
use std::path::Path;
use std::rc::Rc;

use lexer::Line;
use settings::{Setting, Settings};

use crate::{Comments, Config, Error};

#[derive(Debug)]
pub struct Imported {
    pub config: Config,
    /// The new file.
    pub text: String,
    /// One line for each setting that was left out or that changed its meaning.
    pub notes: Vec<String>,
}

/// The new file as it grows.
#[derive(Default)]
struct Draft {
    config: Config,
    comments: Comments,
    /// By file and line.
    notes: BTreeSet<(Rc<str>, usize, String)>,
}

impl Draft {
    fn note(&mut self, setting: &Setting, text: impl AsRef<str>) {
        self.notes.insert((setting.origin.clone(), setting.line, setting.error(text.as_ref()).to_string()));
    }

    fn leave_out(&mut self, setting: &Setting, why: &str) {
        self.note(setting, format!("not carried over: {why}"));
    }

    fn leave_out_file(&mut self, path: &Path, why: &str) {
        let origin = path.display().to_string();
        self.notes.insert((origin.as_str().into(), 0, format!("{origin}: not carried over: {why}")));
    }

    fn comment(&mut self, key: impl Into<String>, text: impl Into<String>) {
        self.comments.insert(key.into(), text.into());
    }
}

/// Converts a `slurm.conf`, with the files that it includes and the `gres.conf` and topology beside it.
pub fn import_slurm(path: &Path) -> Result<Imported, Error> {
    let mut draft = Draft::default();
    let origin = path.display().to_string();
    let lines = lexer::read(path, &mut draft)?;
    let (records, general): (Vec<Line>, Vec<Line>) = lines.into_iter().partition(|line| {
        ["nodename", "nodeset", "downnodes", "partitionname"].iter().any(|key| line.starts_with(key))
    });
    let mut general = cluster::gather(general, &mut draft);

    let mut nodes = nodes::read(&records, &mut draft)?;
    let has_dynamic_nodes = dynamic::are_allowed(&mut general, &nodes, &mut draft)?;
    if nodes.is_empty() && !has_dynamic_nodes {
        return Err(Error::in_file(
            &origin,
            "has no NodeName line, and no MaxNodeCount; is it the cluster's slurm.conf?",
        ));
    }
    gres::add_files(&mut nodes, &path.with_file_name("gres.conf"), &mut draft)?;
    let sets = nodes::sets(&records, &nodes)?;
    let inherited = cluster::carry(&mut general, &mut draft)?;
    let mut partitions = partitions::read(&records, &nodes, &sets, &inherited, &mut draft)?;
    per_cpu::convert(&mut partitions, &nodes, &mut draft);
    power::apply(&mut general, &mut nodes, &sets, &partitions, &mut draft)?;
    cluster::health_check(&mut general, &mut nodes, &mut draft)?;
    private_tmp::carry(path, &mut general, &mut nodes, &mut draft)?;
    rest::carry(&mut general, &mut draft)?;
    topology::carry(path, &mut general, &mut draft)?;
    groups::form(nodes, partitions, &mut draft);
    if has_dynamic_nodes {
        dynamic::add_open_group(&records, &mut draft);
    }
    dropped::report(general, &mut draft);
    dropped::report_files(path, &mut draft);

    draft.comment("", "Imported from Slurm. Check it with `muster check`, and try it with `muster up --config`.");
    let text = crate::to_commented_toml(&draft.config, &draft.comments);
    let checked = crate::parse(&text, "muster.toml").map_err(|error| {
        let key = error.key.unwrap_or_default();
        Error::in_file(&origin, format!("cannot be converted, because in the result {key}: {}", error.message))
    })?;
    let notes = draft.notes.into_iter().map(|(.., note)| note).chain(checked.warnings).collect();
    Ok(Imported { config: checked.config, text, notes })
}
