//! Reservations. One that cannot be kept as it is meant is left out, rather than given more nodes or users.

use std::collections::HashMap;

use muster_frontend::updates;
use muster_model::hostlist;
use muster_proto::pb::{self, Change};
use muster_slurm::keys::Assignment;
use muster_slurm::{Failure, Result};

use super::Section;
use super::slurm::Slurm;
use crate::output;
use crate::rpc::Controller;

const KEPT_FLAGS: [&str; 6] = ["MAINT", "IGNORE_JOBS", "OVERLAP", "HOURLY", "DAILY", "WEEKLY"];
/// They say how its nodes were chosen, which Muster never does again.
const IDLE_FLAGS: [&str; 4] = ["SPEC_NODES", "ALL_NODES", "STATIC", "STATIC_ALLOC"];

#[derive(Default)]
pub struct Reservations {
    requests: Vec<pb::UpdateReservationRequest>,
    notes: Vec<String>,
    /// Of all that Slurm has.
    names: Vec<String>,
}

/// A line of `scontrol --oneliner show reservation`.
struct Line<'a>(&'a str);

impl<'a> Line<'a> {
    /// It may have spaces.
    fn name(&self) -> &'a str {
        self.0.trim_start_matches("ReservationName=").split(" StartTime=").next().unwrap_or_default()
    }

    fn get(&self, key: &str) -> &'a str {
        let value = self.0.split(' ').find_map(|word| word.strip_prefix(key)?.strip_prefix('='));
        value.filter(|value| !["(null)", "n/a"].contains(value)).unwrap_or_default()
    }
}

impl Reservations {
    pub fn read(slurm: &Slurm) -> Result<Self> {
        let cores = cores_of_nodes(slurm)?;
        let mut all = Self::default();
        let text = slurm.output("scontrol", ["--oneliner", "show", "reservation"])?;
        for line in text.lines().filter(|line| line.starts_with("ReservationName=")).map(Line) {
            let name = line.name();
            all.names.push(name.into());
            match convert(&line, &cores) {
                Ok((request, lost)) => {
                    all.requests.push(request);
                    all.notes.extend(lost.iter().map(|what| format!("{name} is carried over without {what}")));
                }
                Err(cause) => all.notes.push(format!("{name} is not carried over: {cause}")),
            }
        }
        Ok(all)
    }

    pub fn section(&self, controller: Option<&Controller>) -> Result<Section> {
        let names: Vec<&str> = self.requests.iter().map(|request| request.name.as_str()).collect();
        let summary = if names.is_empty() { "none.".into() } else { format!("{}.", names.join(", ")) };
        let mut notes = self.notes.clone();
        if let Some(controller) = controller {
            let own = controller
                .part_of_cluster(&pb::ClusterFilter { reservations: None, ..pb::ClusterFilter::nothing() })?;
            let own_only = own.reservations.iter().map(|own| &own.name).filter(|name| !self.names.contains(name));
            notes.extend(own_only.map(|name| {
                format!("{name} is not in Slurm, and stays; `muster scontrol delete ReservationName={name}` removes it")
            }));
        }
        Ok(Section { title: "Reservations", summary, notes })
    }

    /// Returns why each that the controller has refused was refused.
    pub fn carry_over(&self, controller: &Controller) -> Vec<Failure> {
        let refused = put_all(controller, &self.requests);
        output::say(format_args!(
            "{} of {} reservations are in place.",
            self.requests.len() - refused.len(),
            self.requests.len()
        ));
        refused
    }
}

fn cores_of_nodes(slurm: &Slurm) -> Result<HashMap<String, u64>> {
    let table = slurm.output("sinfo", ["--all", "--Node", "--noheader", "--format=%N %X %Y"])?;
    let row = |line: &str| {
        let [name, sockets, cores] = line.split(' ').collect::<Vec<_>>()[..] else { return None };
        Some((name.into(), u64::from(sockets.parse::<u32>().ok()?) * u64::from(cores.parse::<u32>().ok()?)))
    };
    Ok(table.lines().filter_map(row).collect())
}

/// With what it loses.
fn convert(line: &Line, cores: &HashMap<String, u64>) -> Result<(pb::UpdateReservationRequest, Vec<String>)> {
    let flags: Vec<&str> = line.get("Flags").split(',').filter(|flag| !flag.is_empty()).collect();
    let nodes = line.get("Nodes");
    if line.name().contains(char::is_whitespace) {
        return Err(Failure::new("a name cannot have spaces here; create it under another"));
    } else if nodes.is_empty() {
        return Err(Failure::new("it has no nodes, and only nodes can be reserved"));
    } else if flags.contains(&"TIME_FLOAT") {
        return Err(Failure::new("its start moves with the clock"));
    }
    let whole: u64 = hostlist::expand(nodes)?.iter().filter_map(|name| cores.get(name)).sum();
    if line.get("CoreCnt").parse().is_ok_and(|own: u64| own < whole) {
        return Err(Failure::new("it has single cores, and only whole nodes can be reserved"));
    }
    let (kept, others): (Vec<&str>, Vec<&str>) = flags.iter().partition(|flag| KEPT_FLAGS.contains(flag));
    let mut lost: Vec<String> = others
        .iter()
        .filter(|flag| !IDLE_FLAGS.contains(flag))
        .map(|&flag| match flag {
            "WEEKDAY" | "WEEKEND" => format!("the flag {flag}, so it happens once and does not repeat"),
            _ => format!("the flag {flag}"),
        })
        .collect();
    let unsupported =
        ["Licenses", "BurstBuffer", "MaxStartDelay", "QOS"].into_iter().filter(|key| !line.get(key).is_empty());
    lost.extend(unsupported.map(|key| format!("{key}={}", line.get(key))));

    let lists =
        ["ReservationName", "Nodes", "Users", "Groups", "Accounts"].map(|key| Assignment::new(key, line.get(key)));
    let request = pb::UpdateReservationRequest {
        start_time: line.get("StartTime").parse().ok(),
        end_time: line.get("EndTime").parse().ok(),
        flags: Some(kept.join(",")),
        ..updates::reservation(Change::Create, &lists, pb::Cluster::default())?
    };
    Ok((request, lost))
}

/// One may need the nodes or the time that another has yet to give up, so those that are refused are tried again.
fn put_all(controller: &Controller, requests: &[pb::UpdateReservationRequest]) -> Vec<Failure> {
    let mut left: Vec<&pb::UpdateReservationRequest> = requests.iter().collect();
    loop {
        let tried = left.len();
        let mut failures = Vec::new();
        left.retain(|request| {
            let Err(failure) = put(controller, request) else { return false };
            failures.push(failure.within(format_args!("reservation {}", request.name)));
            true
        });
        if left.len() == tried {
            return failures;
        }
    }
}

fn put(controller: &Controller, wanted: &pb::UpdateReservationRequest) -> Result {
    let filter = pb::ClusterFilter { reservations: pb::Selection::of([&wanted.name]), ..pb::ClusterFilter::nothing() };
    let mut request = wanted.clone();
    let now = jiff::Timestamp::now().as_second();
    if let Some(own) = controller.part_of_cluster(&filter)?.reservations.first() {
        request.set_change(Change::Update);
        // The start of one that has begun cannot change.
        request.start_time = wanted.start_time.filter(|&start| start > now || own.start_time > now);
    }
    controller.call(&request, async |mut control, request| control.update_reservation(request).await)?;
    Ok(())
}
