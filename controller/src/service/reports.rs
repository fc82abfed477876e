//! Calls that add history up, or read the nodes' part of it. The engine only says what time it is.

use std::collections::HashMap;
use std::sync::Arc;

use muster_core::domain::{Name, NodeId, NodeOutage};
use muster_engine::requests::site::GetReportContext;
use muster_model::{Span, Timestamp, hostlist};
use muster_proto::pb;
use muster_store::{Chart, NodePeriod, Resource, UsageReading, Utilisation};
use muster_wire::pages::Pages;
use muster_wire::tres::tres;
use tonic::Status;

use super::callers::Call;
use super::{Shared, Streamed, off_thread, stream};

const MAX_CHART_POINTS: usize = 400;

pub async fn get_usage_report(
    shared: &Arc<Shared>,
    mut call: Call,
    request: pb::UsageReportRequest,
) -> Result<Streamed<pb::UsageReport>, Status> {
    let resources = request.resources.iter().map(|name| resource(name)).collect::<Result<_, _>>()?;
    call.begin_listing().await;
    let context = shared.engine.query(GetReportContext).await?;
    // The nodes of a time whose jobs have been purged would look idle.
    let kept_from = context.kept_from.map(Timestamp::secs).filter(|&kept_from| kept_from > request.from);
    let window = kept_from.unwrap_or(request.from)..request.until;
    let now = context.now;
    let chart = off_thread(move || Ok(chart(&request, &context.node_names))).await??;
    let mut reading =
        shared.read_history(move |history| UsageReading::begin(history, resources, window, chart, now)).await?;
    Ok(stream(move |outlet| async move {
        let _held = call;
        let mut has_more = true;
        while has_more {
            (has_more, reading) =
                outlet.until_closed(off_thread(move || Ok((reading.read_page()?, reading)))).await??;
        }
        for page in off_thread(move || Ok(report(&reading, kept_from))).await? {
            outlet.send(page).await?;
        }
        Ok(())
    }))
}

/// Each user takes memory for each interval and resource, so there is a limit on the two together.
fn chart(request: &pb::UsageReportRequest, node_names: &[Name]) -> Result<Option<Chart>, Status> {
    if request.intervals == 0 {
        return Ok(None);
    } else if request.intervals as usize * request.resources.len().max(1) > MAX_CHART_POINTS {
        let cause = format!("Invalid request: the intervals times the resources are at most {MAX_CHART_POINTS}");
        return Err(Status::invalid_argument(cause));
    }
    let ids: HashMap<&str, NodeId> = node_names.iter().map(|name| &**name).zip((0..).map(NodeId)).collect();
    let set = |list: &String| {
        let names = hostlist::expand(list).map_err(|error| Status::invalid_argument(error.to_string()))?;
        Ok(names.iter().filter_map(|name| ids.get(name.as_str()).copied()).collect())
    };
    let node_sets = request.node_sets.iter().map(set).collect::<Result<_, Status>>()?;
    Ok(Some(Chart { intervals: request.intervals, node_sets }))
}

fn series(all: Vec<Vec<f32>>) -> Vec<pb::Series> {
    all.into_iter().map(|means| pb::Series { means }).collect()
}

fn resource(name: &str) -> Result<Resource, Status> {
    Resource::named(name).ok_or_else(|| {
        let known = "cpu, mem, node, billing, energy, gres/NAME[:TYPE] and license/NAME";
        Status::invalid_argument(format!(
            "Invalid TRES: {:?} is none of {known}",
            name.chars().take(100).collect::<String>()
        ))
    })
}

fn report(reading: &UsageReading, kept_from: Option<i64>) -> Vec<pb::UsageReport> {
    let mut pages = Pages::<pb::UsageReport>::default();
    pages.last.kept_from = kept_from.unwrap_or(0);
    pages.last.timeline = reading.timeline().map(|timeline| pb::Timeline {
        start: timeline.window.start,
        end: timeline.window.end,
        interval: timeline.interval,
        allocated: series(timeline.allocated()),
        in_service: series(timeline.in_service()),
        nodes_on: series(timeline.nodes_on()),
    });
    for Utilisation { allocated, down, planned_down, planned, idle, overcommitted, reported, count } in
        reading.utilisation()
    {
        pages.last.resources.push(pb::Utilisation {
            allocated,
            down,
            planned_down,
            planned,
            idle,
            overcommitted,
            reported,
            count,
        });
    }
    for (account, user, used) in reading.members() {
        let held = series(reading.timeline().map(|timeline| timeline.held_by(account, user)).unwrap_or_default());
        pages.push(
            |page| &mut page.members,
            pb::MemberUsage { account: account.to_string(), user: user.to_string(), used, held },
        );
    }
    pages.finish()
}

pub async fn list_node_events(
    shared: &Arc<Shared>,
    mut call: Call,
    request: pb::NodeEventsRequest,
) -> Result<Streamed<pb::NodeEvents>, Status> {
    call.begin_listing().await;
    let names = shared.engine.query(GetReportContext).await?.node_names;
    // To the end of that second.
    let until = if request.until > 0 { Timestamp::from_secs(request.until) + Span(999) } else { Timestamp::NEVER };
    let from = Timestamp::from_secs(request.from.max(0));
    let mut history = shared.read_history(Ok).await?;
    Ok(stream(move |outlet| async move {
        let _held = call;
        let mut cursor = 0;
        loop {
            let periods;
            (periods, cursor, history) =
                off_thread(move || Ok((history.node_periods(&(from..until), &mut cursor)?, cursor, history))).await?;
            if periods.is_empty() {
                return Ok(());
            }
            let mut pages = Pages::<pb::NodeEvents>::default();
            for event in periods.into_iter().filter_map(|period| event(period, &names)) {
                pages.push(|page| &mut page.events, event);
            }
            for page in pages.finish() {
                outlet.send(page).await?;
            }
        }
    }))
}

fn event(NodePeriod { node, start, end, condition }: NodePeriod, names: &[Name]) -> Option<pb::NodeEvent> {
    let NodeOutage { is_down, is_drained, is_silent, reason, by } = condition.outage?;
    Some(pb::NodeEvent {
        node: names.get(node.0 as usize)?.to_string(),
        start_time: start.secs(),
        end_time: end.map_or(0, Timestamp::secs),
        down: is_down,
        drain: is_drained,
        silent: is_silent,
        reason: reason.to_string(),
        reason_uid: by.0,
        capacity: Some(tres(&condition.capacity, &[])),
    })
}
