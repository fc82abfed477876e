//! What jobs held of all that the nodes had, and the nodes that were out of service.

use std::collections::HashMap;

use muster_model::hostlist;
use muster_proto::pb;
use muster_slurm::Result;
use serde_json::{Value, json};

use crate::output::Out;
use crate::rpc::Controller;
use crate::{moment, table, view};

/// Each with its name here, and how much of it makes one.
const RESOURCES: [(&str, &str, f64); 3] =
    [("cpu", "cpu", 1.0), ("gres/gpu", "gpu", 1.0), ("mem", "memory_gib", 1024.0)];
/// JSON and CSV have them all.
const MAX_NODES_SHOWN: usize = 50;

pub const CAPACITY_COLUMNS: [&str; 8] =
    ["resource", "count", "capacity_hours", "allocated_hours", "use", "down_hours", "planned_down_hours", "idle_hours"];
pub const DOWN_COLUMNS: [&str; 4] = ["node", "times", "hours", "last_reason"];

pub struct Capacity(Vec<pb::Utilisation>);

impl Capacity {
    pub fn fetch(controller: &Controller, from: i64, until: i64) -> Result<Self> {
        let resources = RESOURCES.map(|(name, ..)| name.into()).into();
        let report =
            controller.usage_report(&pb::UsageReportRequest { from, until, resources, ..Default::default() })?;
        view::warn_if_purged(&report);
        Ok(Self(report.resources))
    }

    /// Of what the nodes had any of.
    pub fn rows(&self) -> impl Iterator<Item = Value> {
        self.0.iter().zip(RESOURCES).filter(|(all, _)| all.reported > 0).map(|(all, (_, name, unit))| {
            let hours = |seconds: u64| seconds as f64 / 3600.0 / unit;
            json!({
                "resource": name, "count": (all.count as f64 / unit).round() as u64, "capacity_hours": hours(all.reported),
                "allocated_hours": hours(all.allocated), "use": all.allocated as f64 / all.reported as f64,
                "down_hours": hours(all.down), "planned_down_hours": hours(all.planned_down),
                "idle_hours": hours(all.idle + all.planned),
            })
        })
    }

    pub fn print(&self, out: &mut Out) {
        let cell = |row: &Value, column: &str| match (&row[column], column) {
            (Value::String(name), _) => name.clone(),
            (number, "count") => number.to_string(),
            (number, "use") => format!("{:.1}%", 100.0 * number.as_f64().unwrap_or(0.0)),
            (number, _) => format!("{:.2}", number.as_f64().unwrap_or(0.0)),
        };
        let rows: Vec<_> = self.rows().map(|row| CAPACITY_COLUMNS.map(|column| cell(&row, column)).into()).collect();
        if !rows.is_empty() {
            out.line("\nUse against capacity");
            table::print_table(out, CAPACITY_COLUMNS.map(str::to_uppercase).into(), rows, 1);
        }
    }
}

#[derive(Default)]
struct Outages {
    times: u64,
    seconds: u64,
    last_end: i64,
    last_reason: String,
}

/// The longest out first.
pub struct DownNodes(Vec<(String, Outages)>);

impl DownNodes {
    pub fn fetch(controller: &Controller, from: i64, until: i64) -> Result<Self> {
        let until = until.min(moment::now());
        let mut nodes: HashMap<String, Outages> = HashMap::new();
        for event in controller.node_events(from, until.max(1))? {
            let node = nodes.entry(event.node).or_default();
            let end = if event.end_time == 0 { until } else { event.end_time.min(until) };
            // A new reason, or a drained node that goes down, is the same outage.
            node.times += u64::from(event.start_time != node.last_end);
            node.seconds += u64::try_from(end - event.start_time.max(from)).unwrap_or(0);
            node.last_end = event.end_time;
            node.last_reason = event.reason;
        }
        let mut nodes = Vec::from_iter(nodes);
        nodes.sort_by(|(a, of_a), (b, of_b)| of_b.seconds.cmp(&of_a.seconds).then_with(|| hostlist::natural_cmp(a, b)));
        Ok(Self(nodes))
    }

    pub fn rows(&self) -> impl Iterator<Item = Value> {
        self.0.iter().map(|(node, Outages { times, seconds, last_reason, .. })| {
            json!({"node": node, "times": times, "hours": *seconds as f64 / 3600.0, "last_reason": last_reason})
        })
    }

    pub fn print(&self, out: &mut Out) {
        match self.0.len() {
            0 => return,
            all if all > MAX_NODES_SHOWN => {
                out.line(format_args!("\nNodes that were down or drained, {MAX_NODES_SHOWN} of {all}"))
            }
            _ => out.line("\nNodes that were down or drained"),
        }
        let row = |(node, Outages { times, seconds, last_reason, .. }): &(String, Outages)| {
            vec![node.clone(), last_reason.clone(), times.to_string(), format!("{:.2}", *seconds as f64 / 3600.0)]
        };
        let titles = ["NODE", "LAST_REASON", "TIMES", "HOURS"].map(String::from).into();
        table::print_table(out, titles, self.0.iter().take(MAX_NODES_SHOWN).map(row).collect(), 2);
    }
}
