//! `sacctmgr show event`: when nodes were down or drained, and why.

use std::collections::HashSet;

use muster_model::{clock, hostlist};
use muster_proto::pb;
use muster_slurm::keys::{Assignment, Key, abbreviates};
use muster_slurm::moment::Leaning;
use muster_slurm::option::set;
use muster_slurm::{Failure, Result};

use super::Options;
use crate::rpc::{self, Controller};
use crate::table::Field;
use crate::table::columns::Columns;
use crate::view::{select, tres};
use crate::{moment, names};

const USUAL: &str = "Cluster,NodeName,TimeStart,TimeEnd,State,Reason,User";

type F = Field<pb::NodeEvent>;

pub const FIELDS: &[F] = &[
    F::column("Cluster", 10, |_| rpc::known_cluster_name().into()),
    F::column("NodeName", -15, |e| (&e.node).into()),
    F::column("State", 6, |e| state(e).into()),
    F::new("TimeStart Start", "TimeStart", |e| moment::show(e.start_time).into()).wide(19),
    F::new("TimeEnd End", "TimeEnd", |e| moment::show(e.end_time).into()).wide(19),
    F::column("Duration", 13, |e| {
        let end = if e.end_time == 0 { moment::now() } else { e.end_time };
        clock::long(end.max(e.start_time).abs_diff(e.start_time)).into()
    }),
    F::column("Reason", 30, |e| (&e.reason).into()),
    F::column("User", 10, |e| format!("{}({})", names::user(e.reason_uid), e.reason_uid).into()),
    F::column("TRES", 20, |e| {
        e.capacity.as_ref().map(|all| tres::sorted(&pb::Tres { nodes: 0, ..all.clone() }, true)).into()
    }),
    F::new("CPUCount CPUs", "CPU Cnt", |e| e.capacity.as_ref().map(|all| all.cpus).into()).wide(7),
    F::fixed("Event", "Event", "Node").wide(7),
    F::fixed("EventRaw", "EventRaw", "2").wide(8),
    F::fixed("ClusterNodes", "Cluster Nodes", "").wide(20),
];

fn state(event: &pb::NodeEvent) -> &'static str {
    match (event.down, event.silent) {
        (true, true) => "DOWN*",
        (true, false) => "DOWN",
        (false, _) => "DRAIN",
    }
}

#[derive(Default)]
struct Wanted {
    from: Option<i64>,
    until: Option<i64>,
    nodes: Option<HashSet<String>>,
    reasons: Vec<String>,
    uids: Vec<u32>,
    is_down: bool,
    is_drained: bool,
    is_open: bool,
    format: Vec<String>,
}

const CONDITIONS: &[Key<Wanted>] = &[
    Key::new("Nodes NodeName", |w, a| {
        w.nodes.get_or_insert_default().extend(hostlist::expand(&a.value)?);
        Ok(())
    }),
    Key::new("Start TimeStart", |w, a| set(&mut w.from, moment::parse(&a.value, Leaning::Past)?)),
    Key::new("End TimeEnd", |w, a| set(&mut w.until, moment::parse(&a.value, Leaning::Past)?.max(1))),
    Key::new("States", |w, a| {
        for state in select::lower_words(&a.value) {
            match state.as_str() {
                "down" => w.is_down = true,
                "drain" | "drained" | "draining" => w.is_drained = true,
                _ => return Err(a.wrong("DOWN or DRAIN, which are the states that are kept")),
            }
        }
        Ok(())
    }),
    Key::new("Reason", |w, a| select::add(&mut w.reasons, vec![a.value.clone()])),
    Key::new("Users", |w, a| select::add(&mut w.uids, select::uids(&a.value)?)),
    Key::new("Events", |_, a| match abbreviates(&a.value, "Node", 1) {
        true => Ok(()),
        false => Err(a.wrong("Node; for the cluster's size, use sreport cluster utilization format=TresCount")),
    }),
    Key::new("Clusters", |_, a| rpc::require_own_cluster(&a.value)),
    Key::new("CondFlags", |w, a| match a.value.eq_ignore_ascii_case("open") {
        true => set(&mut w.is_open, true),
        false => Err(a.wrong("Open")),
    }),
    Key::new("Format", |w, a| select::add(&mut w.format, vec![a.value.clone()])),
];

impl Wanted {
    fn parse(words: &[String]) -> Result<Self> {
        let mut wanted = Self::default();
        for word in words {
            match Assignment::parse(word) {
                Some(given) => Key::apply(CONDITIONS, &mut wanted, &given)?,
                None if abbreviates(word, "All_Time", 5) => _ = wanted.from.get_or_insert(0),
                None if word.eq_ignore_ascii_case("where") || abbreviates(word, "All_Clusters", 5) => {}
                None => Key::apply(CONDITIONS, &mut wanted, &Assignment::new("Nodes", word))?,
            }
        }
        Ok(wanted)
    }

    fn matches(&self, event: &pb::NodeEvent) -> bool {
        self.nodes.as_ref().is_none_or(|nodes| nodes.contains(&event.node))
            && (self.reasons.is_empty() || self.reasons.iter().any(|reason| event.reason.contains(reason)))
            && (self.uids.is_empty() || self.uids.contains(&event.reason_uid))
            && (!self.is_down && !self.is_drained || self.is_down && event.down || self.is_drained && event.drain)
            && (!self.is_open || event.end_time == 0)
    }
}

/// As in Slurm, it goes back to the start of yesterday unless it is told otherwise.
pub fn show(options: &Options, words: &[String]) -> Result {
    if options.notation.is_some() {
        return Err(Failure::new("events have no JSON or YAML form; use --parsable2, or muster report --json"));
    }
    let wanted = Wanted::parse(words)?;
    let format = if wanted.format.is_empty() { USUAL.into() } else { wanted.format.join(",") };
    let columns = Columns::parse(FIELDS, &format, &options.style)?;
    let from = wanted.from.unwrap_or_else(|| moment::day_before(wanted.until.unwrap_or_else(moment::now)).start);
    let controller = Controller::connect()?;
    controller.cluster_name()?;
    let mut events = controller.node_events(from, wanted.until.unwrap_or(0))?;
    events.retain(|event| wanted.matches(event));
    columns.print(events);
    Ok(())
}
