//! `--bcast`: the program is copied to the job's nodes before the step, which then runs the copy.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use muster_proto::client::{self, Client};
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

pub async fn copy_program(part: &mut Part, allocation: &pb::Allocation, client: &Client) -> Result {
    let (Some(typed), Some(program)) = (&part.options.bcast, part.options.command.first()) else { return Ok(()) };
    let source = open(program)?;
    let mut path = PathBuf::from(part.options.request.labels.work_dir.as_deref().unwrap_or_default()).join(typed);
    if typed.is_empty() || typed.ends_with('/') {
        path.push(format!("slurm_bcast_{}_{:08x}", part.job(), client::idempotency_key() as u32));
    }
    let header = pb::FileHeader { replaces: true, name: Vec::new(), ..source.header(&path, false)? };
    let copy = OsString::from_vec(header.path.clone());
    // With a count as well, the step may have nodes that are not listed.
    let is_whole_list = part.request.min_nodes.is_none();
    let nodes = if is_whole_list { part.request.nodelist.clone() } else { String::new() };
    let source = Arc::new(source);
    let mut broadcast =
        Broadcast { client, allocation, source, header, patience: USUAL_PATIENCE, served: HashSet::new() };
    let sent = broadcast.send(pb::StartCopyRequest { job: part.job(), nodes, ..Default::default() }).await;
    sent.map_err(|failure: Failure| failure.within("Failed to broadcast the program"))?;
    part.options.command[0] = copy;
    Ok(())
}
