//! `--bcast`: the program is copied to the step's nodes, whose supervisors wait for that and then run the copy.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use muster_model::hostlist;
use muster_proto::client::Client;
use muster_proto::pb;
use muster_slurm::{Failure, Result};

use super::plan::find_on_path;
use super::request::Part;
use crate::steps::broadcast::{Broadcast, Source, USUAL_PATIENCE};

/// Looked for as the tasks would look for it.
pub fn open(program: &OsStr) -> Result<Source> {
    let found = find_on_path(program.as_bytes()).map(OsString::from_vec);
    Source::open(Path::new(found.as_deref().unwrap_or(program)))
}

pub async fn copy_program(
    part: &mut Part,
    layout: &pb::StepLayout,
    allocation: &pb::Allocation,
    client: &Client,
) -> Result {
    let (Some(typed), Some(program)) = (&part.options.bcast, part.options.command.first()) else { return Ok(()) };
    if part.container().is_some() {
        return Err(Failure::new(
            "--bcast copies to the nodes, and not into a container; use sbcast and --container-mounts",
        ));
    }
    let source = open(program)?;
    let mut path = PathBuf::from(part.options.request.labels.work_dir.as_deref().unwrap_or_default()).join(typed);
    if typed.is_empty() || typed.ends_with('/') {
        let first_node = layout.nodes.first().map_or("", |node| &node.name);
        path.push(format!("slurm_bcast_{}.{}_{first_node}", layout.job, layout.step));
    }
    let header = pb::FileHeader { replaces: true, name: Vec::new(), ..source.header(&path, false) };
    let copy = OsString::from_vec(header.path.clone());
    let nodes = hostlist::compress(layout.nodes.iter().map(|node| &node.name));
    let source = Arc::new(source);
    let mut broadcast =
        Broadcast { client, allocation, source, header, patience: USUAL_PATIENCE, served: HashSet::new() };
    let sent = broadcast.send(pb::StartCopyRequest { job: part.job(), nodes, ..Default::default() }).await;
    sent.map_err(|failure: Failure| failure.within("Failed to broadcast the program"))?;
    part.options.command[0] = copy;
    Ok(())
}
