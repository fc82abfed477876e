//! Calls that add history up, or read the nodes' part of it. The engine only says what time it is.

use std::sync::Arc;

use muster_core::domain::{Name, NodeOutage};
use muster_engine::requests::site::GetReportContext;
use muster_model::{Span, Timestamp};
use muster_proto::pb;
use muster_store::{NodePeriod, Resource, UsageReading, Utilisation};
use muster_wire::pages::Pages;
use muster_wire::tres::tres;
use tonic::Status;

use super::callers::Call;
use super::{Shared, Streamed, off_thread, stream};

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
    let mut reading =
        shared.read_history(move |history| UsageReading::begin(history, resources, window, context.now)).await?;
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
        pages.push(
            |page| &mut page.members,
            pb::MemberUsage { account: account.to_string(), user: user.to_string(), used },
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
