//! One node: its jobs, cores and GPUs, and what has lately happened to it.

use std::collections::VecDeque;
use std::sync::Arc;

use muster_frontend::names;
use muster_frontend::view::node::ranges;
use muster_model::{Indices, hostlist};
use muster_proto::client::Control;
use muster_proto::pb::{self, JobState};
use serde_json::{Value, json};
use tonic::Status;

use super::{overview, plan};
use crate::jobs::for_each;
use crate::jobs::row::Row;
use crate::source::Source;

const OUTAGES_SINCE: i64 = 30 * 86_400;
const OUTAGES_SHOWN: usize = 20;
const EVENTS_SHOWN: usize = 20;

/// A job, and what it has of the node.
struct Tenant {
    row: Row,
    share: pb::NodeShare,
    gpu_usage: Option<pb::GpuUsage>,
    gpus_idle_for: u64,
}

pub async fn read(source: Arc<Source>, name: String) -> Result<Value, Status> {
    let snapshot = source.snapshot().await?;
    let mut control = source.control();
    let filter = pb::ClusterFilter { nodes: pb::Selection::of([&name]), ..pb::ClusterFilter::without_reservations() };
    let cluster = control.get_cluster(filter).await?.into_inner();
    let node = cluster.nodes.first().ok_or_else(|| Status::not_found(format!("There is no node {name}.")))?;
    let tenants = tenants(&mut control, &name).await?;
    let tenant = |Tenant { row, share, .. }: &Tenant| json!({ "job": row, "cores": ranges(&share.cores), "cpus": share.cores.len(), "memory": share.memory });
    let is_on_it = |event: &plan::Event| hostlist::expand(&event.nodes).is_ok_and(|names| names.contains(&name));
    let partitions = cluster.partitions.iter().filter(|partition| !partition.nodes.is_empty());
    Ok(json!({
        "node": overview::node(node),
        "note": overview::note(node),
        "since": (!node.reason.is_empty()).then(|| json!({ "time": node.reason_time, "user": names::user(node.reason_uid) })),
        "advice": node.advice,
        "partitions": partitions.map(|partition| partition.name.as_str()).collect::<Value>(),
        "features": node.features,
        "arch": node.arch,
        "sockets": node.sockets,
        "free_memory": node.responding.then_some(node.free_memory),
        "boot_time": node.boot_time,
        "version": node.version,
        "not_enforced": node.not_enforced,
        "failures": node.failures,
        "jobs": tenants.iter().map(tenant).collect::<Value>(),
        "gpus": gpus(node, &tenants),
        "coming": plan::events(&snapshot).into_iter().filter(is_on_it).take(EVENTS_SHOWN).collect::<Vec<_>>(),
        "outages": outages(&mut control, &name, snapshot.time).await?,
    }))
}

async fn tenants(control: &mut Control, node: &str) -> Result<Vec<Tenant>, Status> {
    let states = [JobState::Configuring, JobState::Running, JobState::Suspended, JobState::Completing];
    let filter = pb::JobFilter { nodes: node.into(), states: states.map(Into::into).into(), ..Default::default() };
    let request = pb::ListJobsRequest { filter: Some(filter), details: true, ..Default::default() };
    let mut all = Vec::new();
    for_each(control.list_jobs(request).await?.into_inner(), |job, spec| {
        let row = Row::new(&job, spec);
        if let Some(run) = job.run
            && let Some(share) = run.shares.into_iter().find(|share| share.node == node)
        {
            all.push(Tenant {
                row,
                share,
                gpu_usage: run.gpu_usage.map(|usage| *usage),
                gpus_idle_for: run.gpus_idle_for,
            });
        }
        true
    })
    .await?;
    Ok(all)
}

/// From `gpu:a100:2(IDX:0,3),shard:1(IDX:2)`.
fn gpu_indices(gres: &str) -> impl Iterator<Item = Indices> {
    gres.split("(IDX:").skip(1).filter_map(|rest| rest.split(')').next()?.parse().ok())
}

/// Nodes report a job's GPUs together, so each card has the figures of the job that holds it.
fn gpus(node: &pb::NodeInfo, tenants: &[Tenant]) -> Value {
    let kinds =
        node.gres.iter().filter(|gres| gres.name == "gpu").flat_map(|gres| (0..gres.count).map(|_| &gres.r#type));
    let holder = |Tenant { row, gpu_usage, gpus_idle_for, .. }: &Tenant| {
        json!({
            "address": row.address, "user": row.user, "gpus": gpu_usage.map(|usage| usage.gpus),
            "utilisation": gpu_usage.and_then(|usage| usage.utilisation()), "idle_for": gpus_idle_for,
        })
    };
    let card = |(index, kind): (u32, &String)| {
        let holders = tenants.iter().filter(|tenant| gpu_indices(&tenant.share.gres).any(|own| own.contains(index)));
        json!({ "index": index, "type": kind, "jobs": holders.map(holder).collect::<Value>() })
    };
    (0..).zip(kinds).map(card).collect()
}

/// From the latest back.
async fn outages(control: &mut Control, node: &str, now: i64) -> Result<VecDeque<Value>, Status> {
    let mut pages =
        control.list_node_events(pb::NodeEventsRequest { from: now - OUTAGES_SINCE, until: 0 }).await?.into_inner();
    let mut all = VecDeque::new();
    while let Some(page) = pages.message().await? {
        for event in page.events.into_iter().filter(|event| event.node == node) {
            let state = if event.down { "down" } else { "drained" };
            all.push_front(
                json!({ "start": event.start_time, "end": event.end_time, "state": state, "reason": event.reason }),
            );
            all.truncate(OUTAGES_SHOWN);
        }
    }
    Ok(all)
}
