//! Claims on nodes over time: jobs, promises, reservations and capacity blocks.

use std::cmp::Reverse;
use std::collections::HashMap;

use muster_model::hostlist;
use muster_proto::pb::{self, JobState};
use serde::Serialize;

use crate::jobs::row::Row;
use crate::source::Snapshot;

const JOBS_DRAWN: usize = 1000;
const EVENTS_SHOWN: usize = 100;

#[derive(Serialize)]
pub struct Bar {
    kind: &'static str,
    label: String,
    /// Of a job.
    address: Option<String>,
    start: i64,
    /// 0 is none.
    end: i64,
    /// Runs of positions among the cluster's nodes: the first, and how many.
    nodes: Vec<(usize, usize)>,
    /// `None` is all that those nodes have.
    cpus: Option<u64>,
}

/// A reservation or a capacity block.
#[derive(Serialize, Clone)]
pub struct Event {
    kind: &'static str,
    name: String,
    start: i64,
    end: i64,
    pub nodes: String,
    users: Vec<String>,
    accounts: Vec<String>,
    groups: Vec<String>,
    repeats: Option<String>,
}

#[derive(Serialize)]
pub struct Plan<'a> {
    bars: Vec<Bar>,
    /// The smallest jobs, where there are too many.
    undrawn: usize,
    /// Promised nodes that a job with no time limit has.
    undated: Vec<&'a Row>,
    coming: Vec<Event>,
    more_coming: usize,
}

/// In order of start.
pub fn events(snapshot: &Snapshot) -> Vec<Event> {
    let Snapshot { cluster, time, .. } = snapshot;
    let reservation = |own: &pb::ReservationInfo| Event {
        kind: if own.flags.iter().any(|flag| flag == "MAINT") { "maintenance" } else { "reservation" },
        name: own.name.clone(),
        start: own.start_time,
        end: own.end_time,
        nodes: own.nodes.clone(),
        users: own.users.clone(),
        accounts: own.accounts.clone(),
        groups: own.groups.clone(),
        repeats: own
            .flags
            .iter()
            .find(|flag| ["HOURLY", "DAILY", "WEEKLY"].contains(&flag.as_str()))
            .map(|flag| flag.to_lowercase()),
    };
    let block = |group: &pb::GroupInfo| Event {
        kind: "capacity block",
        name: group.name.clone(),
        start: group.block_start,
        end: group.block_end,
        nodes: snapshot.nodes_of(group),
        users: Vec::new(),
        accounts: Vec::new(),
        groups: Vec::new(),
        repeats: None,
    };
    let blocks = cluster.groups.iter().filter(|group| group.block_end > *time).map(block);
    let mut all: Vec<Event> = cluster.reservations.iter().map(reservation).chain(blocks).collect();
    all.sort_by_key(|event| event.start);
    all
}

pub fn of(snapshot: &Snapshot) -> Plan<'_> {
    let Snapshot { cluster, queue, time, .. } = snapshot;
    let positions: HashMap<&str, usize> =
        cluster.nodes.iter().enumerate().map(|(at, node)| (node.name.as_str(), at)).collect();
    let named = |list: &str| {
        runs(hostlist::expand(list).unwrap_or_default().iter().filter_map(|name| positions.get(name.as_str()).copied()))
    };
    let mut coming = events(snapshot);
    let more_coming = coming.len().saturating_sub(EVENTS_SHOWN);
    coming.truncate(EVENTS_SHOWN);
    let event_bar = |event: &Event| Bar {
        kind: if event.kind == "capacity block" { "block" } else { "reserved" },
        label: event.name.clone(),
        address: None,
        start: event.start,
        end: event.end,
        nodes: named(&event.nodes),
        cpus: None,
    };

    let placed = queue.started.iter().chain(&queue.waiting).filter(|row| !row.nodes.is_empty());
    let (mut undated, mut jobs): (Vec<&Row>, Vec<&Row>) =
        placed.partition(|row| row.state == JobState::Pending && row.start == 0);
    undated.truncate(EVENTS_SHOWN);
    let undrawn = jobs.len().saturating_sub(JOBS_DRAWN);
    jobs.sort_by_key(|row| (row.state != JobState::Pending, Reverse(row.cpus)));
    jobs.truncate(JOBS_DRAWN);
    jobs.sort_by_key(|row| (row.state == JobState::Pending, row.id));
    let job_bar = |row: &Row| Bar {
        kind: match row.state {
            JobState::Pending => "promised",
            JobState::Suspended => "suspended",
            _ => "running",
        },
        label: format!("{} {}", row.label, row.name.chars().take(60).collect::<String>()),
        address: Some(row.address.clone()),
        start: if row.start == 0 { *time } else { row.start },
        // A suspended job's time does not run.
        end: if row.state == JobState::Suspended { 0 } else { row.end },
        nodes: named(&row.nodes),
        cpus: (!row.is_exclusive).then_some(row.cpus),
    };
    let bars = coming.iter().map(event_bar).chain(jobs.into_iter().map(job_bar)).collect();
    Plan { bars, undrawn, undated, coming, more_coming }
}

fn runs(positions: impl Iterator<Item = usize>) -> Vec<(usize, usize)> {
    let mut positions: Vec<_> = positions.collect();
    positions.sort_unstable();
    positions.chunk_by(|a, b| a + 1 == *b).map(|run| (run[0], run.len())).collect()
}
