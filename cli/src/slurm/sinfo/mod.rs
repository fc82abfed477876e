//! `sinfo`: partitions and their nodes, with nodes that read the same on one line.

mod fields;

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::rc::Rc;

use muster_frontend::json::documents::{Reservations, Summaries};
use muster_frontend::json::{Number, Version, nodes as json, partitions, reservations};
use muster_model::{clock, hostlist};
use muster_proto::pb;
use muster_slurm::option::{Opt, no_effect, satisfied, set};
use muster_slurm::{Failure, Result};

use self::fields::{FIELDS, Line};
use crate::moment;
use crate::output::{self, Out};
use crate::rpc::Controller;
use crate::syntax::Syntax;
use crate::table::listing::{self, Format, Listing, Order, Style};
use crate::table::{Field, FieldList};
use crate::view::{node, select};

/// What sets apart the entries of `--json`.
const JSON_FORMAT: &str = "%R%T%f%G%E%c%m";

/// A test, and the answer that it must give.
type StateTest = (fn(&pb::NodeInfo) -> bool, bool);

#[derive(Default)]
pub struct Options {
    partitions: Vec<String>,
    nodes: Option<HashSet<String>>,
    /// A node must pass all the tests of any one list.
    states: Vec<Vec<StateTest>>,
    responding: Option<bool>,
    all: bool,
    exact: bool,
    by_node: bool,
    reasons: bool,
    reservations: bool,
    summary: bool,
    long: bool,
    no_header: bool,
    format: Option<Format>,
    sort: Option<String>,
    style: Style,
}

impl AsMut<Style> for Options {
    fn as_mut(&mut self) -> &mut Style {
        &mut self.style
    }
}

type Row = Opt<Options>;

const OPTIONS: &[Row] = &[
    Row::works("-p, --partition, --partitions=NAMES", "only these partitions", |o, v| {
        set(&mut o.partitions, select::words(v))
    })
    .env("SINFO_PARTITION"),
    Row::works("-n, --nodes=HOSTS", "only these nodes", |o, v| {
        set(&mut o.nodes, HashSet::from_iter(hostlist::expand(v)?))
    }),
    Row::works("-t, --states=STATES", "only nodes in any (with &, all) of these states; ~ negates", |o, v| {
        set(&mut o.states, parse_states(v)?)
    }),
    Row::works("-r, --responding", "only nodes that respond", |o, _| set(&mut o.responding, true)),
    Row::works("-d, --dead", "only nodes that do not", |o, _| set(&mut o.responding, false)),
    Row::works("-a, --all", "hidden partitions too", |o, _| set(&mut o.all, true)).env("SINFO_ALL"),
    Row::works("--hide", "no hidden partitions", |o, _| set(&mut o.all, false)),
    Row::works("-N, --Node", "a line for each node in each partition", |o, _| set(&mut o.by_node, true)),
    Row::works("-e, --exact", "join only nodes whose figures are all equal", |o, _| set(&mut o.exact, true)),
    Row::works("-s, --summarize", "a line for each partition", |o, _| set(&mut o.summary, true)),
    Row::works("-R, --list-reasons", "why nodes are down or drained", |o, _| set(&mut o.reasons, true)),
    Row::works("-T, --reservation", "list reservations", |o, _| set(&mut o.reservations, true)),
    Row::works("-l, --long", "more columns", |o, _| set(&mut o.long, true)),
    Row::works("-o, --format=FORMAT", "columns by letter: \"%10P %N\"", |o, v| {
        set(&mut o.format, Format::Letters(v.into()))
    })
    .env("SINFO_FORMAT"),
    Row::works("-O, --Format=FIELDS", "columns by name: Partition:10,NodeList", |o, v| {
        set(&mut o.format, Format::Names(v.into()))
    }),
    Row::works("-S, --sort=KEYS", "sort by these fields; - reverses one", |o, v| set(&mut o.sort, v.to_owned()))
        .env("SINFO_SORT"),
    Row::works("-h, --noheader", "no header", |o, _| set(&mut o.no_header, true)),
];

const LATER_OPTIONS: &[Row] = &[
    satisfied("--noconvert", "memory is always in MiB"),
    satisfied("--local", "only this cluster is ever listed").env("SINFO_LOCAL"),
    satisfied("-F, --future", "nodes that exist only as names are always listed").env("SINFO_FUTURE"),
    no_effect("--federation", "there is one cluster").env("SINFO_FEDERATION"),
];

pub static SYNTAX: Syntax<Options> = Syntax {
    notes: || field_lists().iter().map(FieldList::summary).collect(),
    ..Syntax::new(
        "sinfo",
        "",
        "List partitions and nodes.",
        &[OPTIONS, &Style::options(), LATER_OPTIONS, &listing::last_options()],
    )
};

pub fn field_lists() -> Vec<FieldList> {
    vec![FieldList::of("Fields", FIELDS)]
}

fn parse_states(list: &str) -> Result<Vec<Vec<StateTest>>> {
    let test = |word: &str| Ok((node::state_test(word.trim_start_matches(['~', '!']))?, !word.starts_with(['~', '!'])));
    select::words(list).iter().map(|group| group.split(['&', '+']).map(test).collect()).collect()
}

pub fn run(args: &[OsString]) -> Result {
    let mut options = Options::default();
    if let Some(operand) = SYNTAX.parse(&mut options, args)?.first() {
        return Err(Failure::new(format!("Unrecognized option: {operand}; see sinfo --help")));
    }
    let listing = Listing::parse(FIELDS, "node", &options.format())?;
    // `#P` is the order of the configuration, in which lines are made.
    let keys = options.sort.as_deref().unwrap_or(options.usual_order()).replace("#P", "PartitionOrder");
    let order = Order::parse(FIELDS, &keys)?;
    let unanswered = |failure: Failure| failure.of_call("slurm_load_partitions");
    let controller = Controller::connect().map_err(unanswered)?;
    let filter = if options.reservations {
        pb::ClusterFilter { reservations: None, ..pb::ClusterFilter::nothing() }
    } else {
        pb::ClusterFilter::without_reservations()
    };
    listing::repeat(options.style.interval, || {
        let cluster = Rc::new(controller.part_of_cluster(&filter).map_err(unanswered)?);
        if options.reservations {
            show_reservations(&cluster, &options);
            return Ok(());
        }
        let lines = options.lines(&cluster, &listing.fields().collect::<Vec<_>>());
        let sorted = order.sorted(&lines);
        if let Some(notation) = options.style.notation {
            let with_nodes = sorted.into_iter().filter(|line| !line.nodes.is_empty());
            notation.print(&cluster.name, Summaries::of(with_nodes.map(|line| line_json(line, notation.version))));
            return Ok(());
        }
        let mut out = Out::default();
        if !options.no_header {
            let named = options.style.names_cluster.then_some(cluster.name.as_str());
            listing::heading(&mut out, options.long || options.style.interval.is_some(), named);
        }
        listing.print(&mut out, !options.no_header, &sorted);
        Ok(())
    })
}

impl Options {
    fn format(&self) -> Format {
        let letters = match (&self.format, self.long) {
            _ if self.style.notation.is_some() => JSON_FORMAT,
            (Some(format), _) => return format.clone(),
            _ if self.summary => "%#P %.5a %.10l %.16F %N",
            (None, false) if self.by_node => "%#N %.6D %.#P %6t",
            (None, true) if self.by_node => "%#N %.6D %.#P %.11T %4c %.8z %.6m %.8d %.6w %.8f %20E",
            (None, false) if self.reasons => "%20E %9u %19H %N",
            (None, true) if self.reasons => "%20E %12U %19H %6t %N",
            (None, false) => "%#P %.5a %.10l %.6D %.6t %N",
            (None, true) => "%#P %.5a %.10l %.10s %.4r %.8h %.10g %.6D %.11T %.11i %N",
        };
        Format::Letters(letters.into())
    }

    fn usual_order(&self) -> &'static str {
        match (self.by_node, self.reasons) {
            (true, _) => "N",
            (false, true) => "E",
            (false, false) => "#P,-t",
        }
    }

    fn wants(&self, node: &pb::NodeInfo) -> bool {
        let in_state = match &self.states[..] {
            [] => !self.reasons || node::is_out_of_service(node) || !node.reason.is_empty(),
            lists => lists.iter().any(|tests| tests.iter().all(|(test, wanted)| test(node) == *wanted)),
        };
        let silent = node::states(node).contains(&"NOT_RESPONDING");
        in_state
            && self.responding != Some(silent)
            && self.nodes.as_ref().is_none_or(|names| names.contains(&node.name))
    }

    /// Puts nodes on one line where the shown fields do not tell them apart.
    fn lines(&self, cluster: &Rc<pb::Cluster>, shown: &[&Field<Line>]) -> Vec<Line> {
        let telling: Vec<_> = shown.iter().filter(|field| fields::tells_apart(field, self.exact)).collect();
        let lists_empty_partitions =
            !self.by_node && !self.reasons && shown.iter().any(|field| fields::is_of_partition(field));
        let mut lines: Vec<Line> = Vec::new();
        let mut positions = HashMap::new();
        let mut placed = HashSet::new();
        for (at, partition) in cluster.partitions.iter().enumerate() {
            let unasked = !partition.hidden || self.all;
            if !(if self.partitions.is_empty() { unasked } else { self.partitions.contains(&partition.name) }) {
                continue;
            }
            let start = |nodes| Line { cluster: cluster.clone(), partition: at, nodes, ranges: self.long };
            let mut members = partition.nodes.iter().map(|&index| index as usize).collect::<Vec<_>>();
            members.retain(|&index| cluster.nodes.get(index).is_some_and(|node| self.wants(node)));
            if members.is_empty() && lists_empty_partitions {
                lines.push(start(Vec::new()));
            }
            for index in members {
                let alone = start(vec![index]);
                let texts: Vec<String> = telling.iter().map(|field| field.get(&alone).text()).collect();
                let position = *positions.entry((texts, self.by_node.then_some((at, index)))).or_insert(lines.len());
                match (placed.insert((position, index)), lines.get_mut(position)) {
                    (_, None) => lines.push(alone),
                    (true, Some(line)) => line.nodes.push(index),
                    (false, Some(_)) => {}
                }
            }
        }
        lines
    }
}

fn line_json(line: &Line, version: Version) -> json::Summary {
    let range = |figure: fn(&pb::NodeInfo) -> u64| json::Range {
        minimum: line.members().map(figure).min().unwrap_or(0),
        maximum: line.members().map(figure).max().unwrap_or(0),
    };
    let counts = |[allocated, idle, other, total]: [u64; 4]| json::Counts { allocated, idle, other, total };
    let first = line.members().next().cloned().unwrap_or_default();
    let names: Vec<_> = line.members().map(|node| node.name.clone()).collect();
    let free = || line.members().filter(|node| node.responding).map(|node| node.free_memory);
    json::Summary {
        cluster: line.cluster.name.clone(),
        cores: range(|node| node::cores_per_socket(node).into()),
        cpus: json::SummaryCpus {
            each: range(|node| node.cpus.into()),
            counts: counts(line.cpu_counts()),
            load: range(|node| (node.load * 100.0) as u64),
            per_node: json::PerNode { max: Number::INFINITE },
        },
        disk: range(|node| node.tmp_disk),
        features: json::Features { total: first.features.join(","), active: first.features.join(",") },
        gres: json::Gres { total: node::gres(&first), used: node::gres_used(&first) },
        memory: json::SummaryMemory {
            each: range(|node| node.memory),
            allocated: line.members().map(|node| node.allocated_memory).sum(),
            free: json::FreeMemory { minimum: free().min().into(), maximum: free().max().into() },
        },
        node: json::State { state: node::states(&first) },
        nodes: json::SummaryNodes {
            counts: counts(line.node_counts()),
            nodes: names.clone(),
            hostnames: names,
            addresses: line.members().map(|node| node.address.clone()).collect(),
        },
        partition: partitions::partition(&line.cluster, line.partition(), version),
        reason_set_by_user: json::reason_user(&first).into(),
        comment: first.comment,
        reason: json::Reason { description: first.reason, time: first.reason_time },
        reservation: first.reservation,
        sockets: range(|node| node.sockets.into()),
        threads: range(|_| 1),
        weight: range(|node| node.weight.into()),
        ..Default::default()
    }
}

fn show_reservations(cluster: &pb::Cluster, options: &Options) {
    if let Some(notation) = options.style.notation {
        return notation.print(
            &cluster.name,
            Reservations::of(cluster.reservations.iter().map(|info| reservations::reservation(info, notation.version))),
        );
    }
    let mut out = Out::default();
    if cluster.reservations.is_empty() {
        return out.line("No reservations in the system");
    }
    let width = cluster.reservations.iter().map(|reservation| reservation.name.len()).fold(9, usize::max);
    let mut line = |[name, state, start, end, duration, nodes]: [&str; 6]| {
        out.line(format_args!(
            "{:width$}  {state:>8}  {start:>19}  {end:>19}  {duration:>11}  {nodes}",
            output::clean(name)
        ));
    };
    if !options.no_header {
        line(["RESV_NAME", "STATE", "START_TIME", "END_TIME", "DURATION", "NODELIST"]);
    }
    for pb::ReservationInfo { name, start_time, end_time, nodes, active, .. } in &cluster.reservations {
        let duration = clock::long(end_time.abs_diff(*start_time));
        line([
            name,
            if *active { "ACTIVE" } else { "INACTIVE" },
            &moment::show(*start_time),
            &moment::show(*end_time),
            &duration,
            nodes,
        ]);
    }
}
