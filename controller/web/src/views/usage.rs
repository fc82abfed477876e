//! Who has used the cluster, from the store.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use muster_proto::client::Control;
use muster_proto::pb;
use serde_json::{Value, json};
use tonic::Status;

use crate::source::{Snapshot, Source};

/// A member's figures are in this order.
const RESOURCES: [&str; 3] = ["cpu", "gres/gpu", "idle_gpus"];
const INTERVALS: u32 = 96;
const MAX_GROUPS: usize = 16;
const CHARTED: usize = 6;
const ROWS_SHOWN: usize = 200;

/// In seconds.
pub fn length_of(period: &str) -> Option<i64> {
    [("day", 1), ("week", 7), ("month", 30)]
        .into_iter()
        .find(|(name, _)| *name == period)
        .map(|(_, days)| days * 86_400)
}

pub async fn read(source: Arc<Source>, length: i64) -> Result<Value, Status> {
    let snapshot = source.snapshot().await?;
    let groups: Vec<_> =
        snapshot.cluster.groups.iter().filter(|group| !group.provider.is_empty()).take(MAX_GROUPS).collect();
    let request = pb::UsageReportRequest {
        from: snapshot.time - length,
        until: i64::MAX,
        resources: RESOURCES.map(String::from).into(),
        intervals: INTERVALS,
        node_sets: groups.iter().map(|group| snapshot.nodes_of(group)).collect(),
    };
    let mut pages = source.control().get_usage_report(request).await?.into_inner();
    let mut report = pages.message().await?.unwrap_or_default();
    while let Some(page) = pages.message().await? {
        report.members.extend(page.members);
    }
    let timeline = report.timeline.unwrap_or_default();
    let resource = |at: usize| {
        let total = report.resources.get(at).copied().unwrap_or_default();
        json!({
            "held": hours(total.allocated),
            "free": hours(total.idle + total.planned),
            "allocated": means(timeline.allocated.get(at)),
            "in_service": means(timeline.in_service.get(at)),
        })
    };
    let nodes_on = groups.iter().zip(&timeline.nodes_on).map(|(group, on)| (group.name.as_str(), means(Some(on))));
    let shares = fair_shares(source.control()).await?;
    Ok(json!({
        "start": timeline.start,
        "end": timeline.end,
        "interval": timeline.interval,
        "cpus": resource(0),
        "gpus": resource(1),
        "groups": nodes_on.collect::<BTreeMap<_, _>>(),
        "users": table(&report.members, |member| &member.user),
        "accounts": table(&report.members, |member| &member.account),
        "shares": { "found": shares.len(), "rows": shares.iter().take(ROWS_SHOWN).map(share).collect::<Value>() },
        "idle_gpu_jobs": idle_gpu_jobs(&snapshot),
    }))
}

async fn fair_shares(mut control: Control) -> Result<Vec<pb::FairShare>, Status> {
    let mut pages = control.get_fair_shares(pb::Empty {}).await?.into_inner();
    let mut rows = Vec::new();
    while let Some(page) = pages.message().await? {
        rows.extend(page.rows.into_iter().filter(|row| row.depth > 0));
    }
    Ok(rows)
}

/// Those who have an association, or have used the cluster lately.
pub async fn users(control: Control) -> Result<HashSet<String>, Status> {
    Ok(fair_shares(control).await?.into_iter().map(|row| row.user).collect())
}

fn share(row: &pb::FairShare) -> Value {
    json!({
        "account": row.account, "user": row.user, "partition": row.partition, "depth": row.depth, "share": row.normal_shares,
        "usage": row.effective_usage, "factor": (!row.user.is_empty()).then_some(row.factor),
    })
}

fn hours(seconds: u64) -> f64 {
    seconds as f64 / 3600.0
}

fn rounded(mean: f32) -> f64 {
    (f64::from(mean) * 100.0).round() / 100.0
}

fn means(series: Option<&pb::Series>) -> Vec<f64> {
    series.into_iter().flat_map(|series| &series.means).copied().map(rounded).collect()
}

/// Largest first. Those who have most of the CPUs or of the GPUs have their use over time too.
fn table(members: &[pb::MemberUsage], name: fn(&pb::MemberUsage) -> &String) -> Value {
    let mut by_name: BTreeMap<&String, Vec<&pb::MemberUsage>> = BTreeMap::new();
    for member in members {
        by_name.entry(name(member)).or_default().push(member);
    }
    let used =
        |own: &[&pb::MemberUsage], at: usize| -> u64 { own.iter().filter_map(|member| member.used.get(at)).sum() };
    let mut rows: Vec<_> = by_name.into_iter().collect();
    let mut largest = |at: usize| -> Value {
        rows.sort_by_cached_key(|(_, own)| std::cmp::Reverse(used(own, at)));
        let charted = rows.iter().take(CHARTED).filter(|(_, own)| used(own, at) > 0);
        charted.map(|(name, own)| json!({ "name": name, "means": added(own.iter().filter_map(|member| member.held.get(at))) })).collect()
    };
    let (gpu_chart, cpu_chart) = (largest(1), largest(0));
    let row = |(name, own): &(&String, Vec<&pb::MemberUsage>)| json!({ "name": name, "cpus": hours(used(own, 0)), "gpus": hours(used(own, 1)), "idle_gpus": hours(used(own, 2)) });
    json!({ "found": rows.len(), "rows": rows.iter().take(ROWS_SHOWN).map(row).collect::<Value>(), "cpus": cpu_chart, "gpus": gpu_chart })
}

fn added<'a>(all: impl Iterator<Item = &'a pb::Series>) -> Vec<f64> {
    let mut sums: Vec<f32> = Vec::new();
    for series in all {
        sums.resize(series.means.len(), 0.0);
        sums.iter_mut().zip(&series.means).for_each(|(sum, mean)| *sum += mean);
    }
    sums.into_iter().map(rounded).collect()
}

/// The store has a running job's figures only when it ends.
fn idle_gpu_jobs(snapshot: &Snapshot) -> Value {
    let mut jobs: Vec<_> = snapshot.queue.gpu_jobs.iter().filter(|job| job.idle_seconds > 0).collect();
    jobs.sort_by_key(|job| std::cmp::Reverse(job.idle_seconds));
    let rows = jobs.iter().take(ROWS_SHOWN).map(|job| {
        json!({ "address": job.address, "user": job.user, "gpus": job.gpus, "idle_for": job.idle_seconds, "utilisation": job.usage.utilisation() })
    });
    rows.collect()
}
