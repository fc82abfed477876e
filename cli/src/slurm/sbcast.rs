//! `sbcast`: copies a file to each of a job's nodes.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use muster_model::hostlist;
use muster_proto::client::Client;
use muster_proto::pb;
use muster_slurm::option::{Opt, help, no_effect, refused, set, usage, version};
use muster_slurm::{Failure, Result};

use crate::allocation::job::Job;
use crate::enclosing;
use crate::rpc::Controller;
use crate::steps::broadcast::{Broadcast, Source, USUAL_PATIENCE};
use crate::syntax::Syntax;
use crate::view::select;

#[derive(Default)]
pub struct Options {
    job: Option<pb::JobSelector>,
    nodes: String,
    force: bool,
    preserve: bool,
    patience: Option<Duration>,
}

type Row = Opt<Options>;

const NO_LIBRARIES: &str = "only the file itself is copied, without its libraries";
const NO_TREE: &str = "each node gets the file straight from this host";

const OPTIONS: &[Row] = &[
    Row::works(
        "-j, --jobid=JOB[.STEP]",
        "this job's nodes, or this step's; by default, the job that it runs in",
        |o, v| set(&mut o.job, select::job(v)?),
    )
    .env("SLURM_JOB_ID"),
    Row::works("-w, --nodelist=NODES", "only these of its nodes", |o, v| set(&mut o.nodes, select::nodes(v)?)),
    Row::works("-f, --force", "replace a file that is there", |o, _| set(&mut o.force, true)).env("SBCAST_FORCE"),
    Row::works("-p, --preserve", "keep the file's times as well as its mode", |o, _| set(&mut o.preserve, true))
        .env("SBCAST_PRESERVE"),
    Row::works(
        "-t, --timeout=SECONDS",
        "give up on a node that is silent for so long (60), or for ten times that at the end",
        |o, v| {
            let seconds = v.parse().ok().filter(|&seconds| seconds > 0);
            let seconds =
                seconds.ok_or_else(|| Failure::new(format!("--timeout takes a number of seconds, not {v}")))?;
            set(&mut o.patience, Duration::from_secs(seconds))
        },
    )
    .env("SBCAST_TIMEOUT"),
    no_effect("-C, --compress[=LIBRARY]", "the file is sent as it is").env("SBCAST_COMPRESS"),
    no_effect("-s, --size=BYTES", "the file is streamed").env("SBCAST_SIZE"),
    no_effect("-F, --treewidth, --fanout=N", NO_TREE).env("SBCAST_FANOUT"),
    no_effect("--exclude=PATHS", NO_LIBRARIES).env("SBCAST_EXCLUDE"),
    no_effect("--send-libs[=yes|no]", NO_LIBRARIES).env("SBCAST_SEND_LIBS"),
    no_effect("-v, --verbose", "there is nothing more to say"),
    refused("-Z, --no-allocation", "a file goes only to the nodes of a job"),
    help("-h, --help"),
    usage(),
    version(),
];

pub static SYNTAX: Syntax<Options> =
    Syntax::new("sbcast", "SOURCE DESTINATION", "Copy a file to each of a job's nodes.", &[OPTIONS]);

pub fn run(args: &[OsString]) -> Result {
    let mut options = Options::default();
    let operands = SYNTAX.parse(&mut options, args)?;
    let [source, destination] = &operands[..] else {
        return Err(Failure::new(format!("Need two file names, have {} names", operands.len())));
    };
    let selector = options.job.clone().ok_or_else(|| {
        Failure::new("Need a job id to run this command. Run it inside a job, or name one with --jobid")
    })?;
    let source = Source::open(Path::new(source))?;
    let header = pb::FileHeader { replaces: options.force, ..source.header(&on_nodes(destination)?, options.preserve) };
    let Controller { client, runtime } = Controller::connect()?;
    runtime.block_on(send(&client, &selector, &options, source, header))
}

fn on_nodes(destination: &str) -> Result<PathBuf> {
    let here = std::path::absolute(destination).map_err(|cause| Failure::new(format!("{destination:?}: {cause}")))?;
    let mut path = enclosing::file_on_node(&here).ok_or_else(|| {
        Failure::new(format!("{destination} is only in this container; name a folder of --container-mounts"))
    })?;
    // The way through a mount can add or lose the slash that makes it a folder.
    path = path.components().collect();
    if destination.ends_with('/') {
        path.push("");
    }
    Ok(path)
}

async fn send(
    client: &Client,
    selector: &pb::JobSelector,
    options: &Options,
    source: Source,
    header: pb::FileHeader,
) -> Result {
    let whole = pb::JobSelector { step: None, ..selector.clone() };
    let allocation = client.call(&whole, async |mut control, job| control.get_allocation(job).await).await;
    let allocation = allocation.map_err(|status| Failure::from(status).within(format_args!("job {}", selector.id)))?;
    let requests = requests(&allocation, selector, &options.nodes)?;
    let mut job = Job::visit(client, requests.first().map_or(selector.id, |request| request.job));
    let patience = options.patience.unwrap_or(USUAL_PATIENCE);
    let source = Arc::new(source);
    let mut broadcast = Broadcast { client, allocation: &allocation, source, header, patience, served: HashSet::new() };
    for request in requests {
        tokio::select! {
            biased;
            outcome = broadcast.send(request) => outcome?,
            _ = job.over() => return Err(Failure::new(format!("job {} has ended", selector.id))),
        }
    }
    Ok(())
}

/// The id of a heterogeneous job stands for all its parts.
fn requests(allocation: &pb::Allocation, selector: &pb::JobSelector, nodes: &str) -> Result<Vec<pb::StartCopyRequest>> {
    let is_later_part =
        allocation.parts.iter().skip(1).filter_map(|part| part.job.as_ref()).any(|job| job.id == selector.id);
    let is_chosen = |job: &&pb::JobInfo| match selector.het_offset {
        Some(offset) => job.het.is_none_or(|het| het.offset == offset),
        None => !is_later_part || job.id == selector.id,
    };
    let listed: HashSet<String> =
        if nodes.is_empty() { HashSet::new() } else { hostlist::expand(nodes)?.into_iter().collect() };
    let mut unmatched: HashSet<&String> = listed.iter().collect();
    let mut requests = Vec::new();
    for part in &allocation.parts {
        let Some(job) = part.job.as_ref().filter(is_chosen) else { continue };
        let own: Vec<&String> =
            part.nodes.iter().map(|node| &node.name).filter(|name| listed.contains(*name)).collect();
        for name in &own {
            unmatched.remove(name);
        }
        if listed.is_empty() || !own.is_empty() {
            requests.push(pb::StartCopyRequest {
                job: job.id,
                port: 0,
                step: selector.step,
                nodes: hostlist::compress(own),
            });
        }
    }
    match unmatched.into_iter().min() {
        Some(other) => Err(Failure::new(format!("job {} does not have node {other}", selector.id))),
        None => Ok(requests),
    }
}
