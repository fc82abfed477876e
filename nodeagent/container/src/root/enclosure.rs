//! Tells Muster's commands in a container how it differs from the node.

use std::os::unix::ffi::{OsStrExt, OsStringExt};

use anyhow::{Context, Result};
use muster_proto::pb;
use muster_proto::step::ENCLOSURE_FILE;
use muster_slurm::variables::Environment;
use prost::Message;

use crate::{job_variables, task};

/// The thread must be in the container.
pub fn write(work_dir: &str, mounts: Vec<pb::ContainerMount>, entry: &pb::ContainerEntry) -> Result<()> {
    let mut inside = Environment::from_pairs(job_variables::all().clone().into_iter());
    task::lay_variables(entry, &mut inside);
    let laid = Environment::from_iter(&entry.variables);
    let names =
        laid.pairs().map(|(name, _)| String::from_utf8_lossy(name.as_bytes()).into_owned()).chain(entry.unset.clone());
    let describe = |name: String| pb::LaidVariable {
        inside: inside.get(&name).map(Vec::from),
        outside: job_variables::get(&name).cloned().map(OsStringExt::into_vec),
        name,
    };
    let variables = names.filter(|name| name != "PWD").map(describe).collect();
    let enclosure = pb::Enclosure { work_dir: work_dir.into(), mounts, variables };
    std::fs::write(ENCLOSURE_FILE, enclosure.encode_to_vec()).context(ENCLOSURE_FILE)
}
