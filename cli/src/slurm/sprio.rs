//! `sprio`: what pending jobs' priorities are made of.

use std::ffi::OsString;

use muster_proto::pb::{self, PriorityFactors};
use muster_slurm::Result;
use muster_slurm::option::{Opt, set};

use crate::names;
use crate::output::Out;
use crate::rpc::{self, Controller};
use crate::syntax::Syntax;
use crate::table::listing::{self, Format, Listing, Order};
use crate::table::{Cell, Field, FieldList};
use crate::view::{or_null, owners, select};

const LONG: &str = "%.15i %9r %.8u %.8o %.10Y %.10S %.10A %.10B %.10F %.10J %.10P %.10n %.10Q %.11N %.20T";
const LONG_NORMAL: &str = "%.15i %9r %.8u %.8o %10y %10a %10b %10f %10j %10p %10n %10q %20t";

/// A job in one partition, or with no job the weights themselves.
struct Line {
    job: Option<pb::JobPriority>,
    weights: PriorityFactors,
}

type Factor = fn(&PriorityFactors) -> f64;

impl Line {
    fn normal(&self, factor: Factor) -> Cell<'_> {
        let Some(job) = &self.job else { return self.weighted(factor) };
        let value = factor(&job.factors.unwrap_or_default());
        Cell::ranked((value * 1e9) as i64, format!("{value:.7}"))
    }

    fn weighted(&self, factor: Factor) -> Cell<'_> {
        let value = self.job.as_ref().map_or(1.0, |job| factor(&job.factors.unwrap_or_default()));
        ((value * factor(&self.weights)).round() as i64).into()
    }
}

type F = Field<Line>;

const FIELDS: &[F] = &[
    F::new("%i", "JOBID", |l| l.job.as_ref().map_or("Weights".into(), |job| job.job.into())),
    F::new("%r", "PARTITION", |l| l.job.as_ref().map(|job| &job.partition).into()),
    F::new("%u", "USER", |l| l.job.as_ref().map(|job| names::user_or(job.uid, &job.user_name)).into()),
    F::new("%o", "ACCOUNT", |l| l.job.as_ref().map(|job| or_null(&job.account)).into()),
    F::new("%n", "QOSNAME", |l| l.job.as_ref().map(|job| &job.qos).into()),
    F::new("%c", "CLUSTER", |_| rpc::known_cluster_name().into()),
    F::new("%Y", "PRIORITY", |l| l.job.as_ref().map(|job| job.priority).into()),
    F::new("%y", "PRIORITY", |l| l.job.as_ref().map(|job| Cell::Fraction(job.priority)).into()),
    F::new("%N", "NICE", |l| l.job.as_ref().map(|job| job.nice).into()),
    F::new("%A", "AGE", |l| l.weighted(|f| f.age)),
    F::new("%a", "AGE", |l| l.normal(|f| f.age)),
    F::new("%F", "FAIRSHARE", |l| l.weighted(|f| f.fair_share)),
    F::new("%f", "FAIRSHARE", |l| l.normal(|f| f.fair_share)),
    F::new("%J", "JOBSIZE", |l| l.weighted(|f| f.size)),
    F::new("%j", "JOBSIZE", |l| l.normal(|f| f.size)),
    F::new("%P", "PARTITION", |l| l.weighted(|f| f.partition)),
    F::new("%p", "PARTITION", |l| l.normal(|f| f.partition)),
    F::new("%Q", "QOS", |l| l.weighted(|f| f.qos)),
    F::new("%q", "QOS", |l| l.normal(|f| f.qos)),
    F::fixed("%S", "SITE", "0"),
    F::fixed("%B", "ASSOC", "0"),
    F::fixed("%b", "ASSOC", "0.0000000"),
    F::fixed("%T", "TRES", ""),
    F::fixed("%t", "TRES", ""),
];

#[derive(Default)]
pub struct Options {
    filter: pb::JobFilter,
    format: Option<String>,
    sort: Option<String>,
    long: bool,
    normal: bool,
    weights: bool,
    no_header: bool,
}

type Row = Opt<Options>;

const OPTIONS: &[Row] = &[
    Row::works("-j, --jobs[=IDS]", "only these jobs", |o, v| select::add(&mut o.filter.jobs, select::jobs(v)?)),
    Row::works("-u, --user, --users=USERS", "only these users' jobs", |o, v| select::set_owners(&mut o.filter, v)),
    Row::works("-p, --partition=NAMES", "only in these partitions", |o, v| {
        set(&mut o.filter.partitions, select::words(v))
    }),
    Row::works("-o, --format=FORMAT", "columns by letter; a capital is weighted", |o, v| {
        set(&mut o.format, v.to_owned())
    })
    .env("SPRIO_FORMAT"),
    Row::works("-S, --sort=KEYS", "sort by these letters; - reverses one", |o, v| set(&mut o.sort, v.to_owned())),
    Row::works("-l, --long", "more columns", |o, _| set(&mut o.long, true)),
    Row::works("-n, --norm", "factors from 0 to 1", |o, _| set(&mut o.normal, true)),
    Row::works("-w, --weights", "show the weights", |o, _| set(&mut o.weights, true)),
    Row::works("-h, --noheader", "no header", |o, _| set(&mut o.no_header, true)),
    Row::works("-M, --clusters=NAME", "must be this cluster", |_, v| rpc::require_own_cluster(v)).env("SLURM_CLUSTERS"),
];

pub static SYNTAX: Syntax<Options> = Syntax {
    notes: || field_lists().iter().map(FieldList::summary).collect(),
    ..Syntax::new(
        "sprio",
        "",
        "Show what pending jobs' priorities are made of.",
        &[
            OPTIONS,
            &listing::federation_options("SPRIO_LOCAL", "SPRIO_FEDERATION", "SPRIO_SIBLING"),
            &listing::last_options(),
        ],
    )
};

pub fn field_lists() -> Vec<FieldList> {
    vec![FieldList::of("Fields", FIELDS)]
}

pub fn run(args: &[OsString]) -> Result {
    let mut options = Options::default();
    for operand in SYNTAX.parse(&mut options, args)? {
        options.filter.jobs.extend(select::jobs(&operand)?);
    }
    let order = Order::parse(FIELDS, options.sort.as_deref().unwrap_or("i"))?;
    let controller = Controller::connect()?;
    controller.cluster_name()?;
    owners::check(&controller, &options.filter.user_names)?;
    let pages =
        controller.collect(&options.filter, async |mut control, request| control.get_priorities(request).await)?;
    let weights = pages.first().and_then(|page| page.weights);
    let priorities = pb::Priorities { weights, jobs: pages.into_iter().flat_map(|page| page.jobs).collect() };
    let listing = Listing::parse(FIELDS, "job", &Format::Letters(options.format(&priorities)))?;
    let weights = priorities.weights.unwrap_or_default();
    let jobs = if options.weights { vec![None] } else { priorities.jobs.into_iter().map(Some).collect() };
    let lines: Vec<_> = jobs.into_iter().map(|job| Line { job, weights }).collect();
    listing.print(&mut Out::default(), !options.no_header, &order.sorted(&lines));
    Ok(())
}

impl Options {
    /// Unless one is given, the factors that have a weight.
    fn format(&self, priorities: &pb::Priorities) -> String {
        if let Some(format) =
            self.format.as_deref().or(self.long.then_some(if self.normal { LONG_NORMAL } else { LONG }))
        {
            return format.into();
        }
        let PriorityFactors { age, fair_share, size, partition, qos } = priorities.weights.unwrap_or_default();
        let factors = [('A', age), ('F', fair_share), ('J', size), ('P', partition), ('Q', qos)];
        let column = |letter: char| {
            if self.normal { format!(" %10{}", letter.to_ascii_lowercase()) } else { format!(" %.10{letter}") }
        };
        let user = if self.filter.uids.is_empty() { "" } else { " %.8u" };
        let site = if self.normal { "" } else { " %.10S" };
        let weighted: String =
            factors.iter().filter(|(_, weight)| *weight > 0.0).map(|(letter, _)| column(*letter)).collect();
        let nice = if !self.normal && priorities.jobs.iter().any(|job| job.nice != 0) { " %.11N" } else { "" };
        format!("%.15i %9r{user}{}{site}{weighted}{nice}", column('Y'))
    }
}
