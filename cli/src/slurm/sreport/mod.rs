//! `sreport`: how much of the cluster was used, and by whom.

mod conditions;
mod fields;
mod lines;

use std::ffi::OsString;

use muster_frontend::accounts::book::Book;
use muster_proto::pb;
use muster_slurm::keys::{self, abbreviates};
use muster_slurm::option::{Opt, help, no_effect, satisfied, set, usage, version};
use muster_slurm::{Failure, Result};

use self::conditions::{CONDITIONS, Conditions};
use self::fields::{AMOUNTS, Line, MEMBER_FIELDS, TimeFormat, UTILISATION_FIELDS};
use crate::output::{self, Out};
use crate::rpc::{self, Controller};
use crate::syntax::Syntax;
use crate::syntax::help::VERSION;
use crate::table::FieldList;
use crate::table::columns::{Columns, Parsable, Style};
use crate::view::{self, node, select};
use crate::{moment, prompt};

const COMMANDS: &str = "Reports:
  cluster Utilization               what was allocated, down and idle
  cluster AccountUtilizationByUser  the tree of accounts, with their users [Tree]
  cluster UserUtilizationByAccount  each user in each account, the heaviest first
  user TopUsage                     the heaviest users [Group] [TopCount=N]
Each takes Start=WHEN and End=WHEN, and is of yesterday without them.

";

#[derive(Default)]
pub struct Options {
    /// Empty is CPUs, with a column for energy.
    resources: Vec<String>,
    time_format: TimeFormat,
    quiet: bool,
    style: Style,
}

type Row = Opt<Options>;

const OPTIONS: &[Row] = &[
    Row::works("-t, --time=FORMAT", "Seconds, Minutes, Hours, Percent, SecPer, MinPer or HourPer (Minutes)", |o, v| {
        set(&mut o.time_format, TimeFormat::named(v)?)
    }),
    Row::works("-T, --tres=NAMES", "these resources: cpu,gres/gpu, or ALL (cpu)", |o, v| {
        set(&mut o.resources, select::lower_words(v))
    })
    .env("SREPORT_TRES"),
    Row::works("-n, --noheader", "no title and no header", |o, _| set(&mut o.style.no_header, true)),
    Row::works("-p, --parsable", "a | after each field", |o, _| set(&mut o.style.parsable, Parsable::Terminated)),
    Row::works("-P, --parsable2", "a | between fields", |o, _| set(&mut o.style.parsable, Parsable::Separated)),
    Row::works("-Q, --quiet", "no warning about purged history", |o, _| set(&mut o.quiet, true)),
    Row::works("-M, --cluster, --clusters=NAME", "must be this cluster", |_, v| rpc::require_own_cluster(v))
        .env("SREPORT_CLUSTER"),
    satisfied("-a, --all_clusters", "there is one cluster"),
    satisfied("--local", "only this cluster is ever reported").env("SREPORT_LOCAL"),
    no_effect("--federation", "there is one cluster").env("SREPORT_FEDERATION"),
    no_effect("-v, --verbose", "there is nothing more to say"),
    help("-h, --help"),
    usage(),
    version(),
];

pub static SYNTAX: Syntax<Options> = Syntax {
    notes: || COMMANDS.to_owned() + &field_lists().iter().map(FieldList::summary).collect::<String>(),
    ..Syntax::new("sreport", "[TYPE REPORT [KEY=VALUE...]]", "Report the use of the cluster.", &[OPTIONS])
};

pub fn field_lists() -> Vec<FieldList> {
    vec![
        FieldList::of_keys("Keys", CONDITIONS),
        FieldList::of("Fields of Utilization", UTILISATION_FIELDS),
        FieldList::of("Fields of the other reports", MEMBER_FIELDS),
    ]
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Report {
    Utilisation,
    AccountsByUser,
    UsersByAccount,
    TopUsers,
}

impl Report {
    fn named(kind: &str, name: &str) -> Result<Self> {
        const OF_CLUSTER: [(&str, Report); 3] = [
            ("Utilization", Report::Utilisation),
            ("AccountUtilizationByUser AU", Report::AccountsByUser),
            ("UserUtilizationByAccount UA", Report::UsersByAccount),
        ];
        let found = if abbreviates(kind, "cluster", 2) {
            keys::find(&OF_CLUSTER, |(names, _)| names, name).map(|&(_, report)| report)
        } else {
            (abbreviates(kind, "user", 1) && abbreviates(name, "TopUsage", 1)).then_some(Self::TopUsers)
        };
        found.ok_or_else(|| {
            Failure::new(format!(
                "Not valid report: {kind} {name}; there are cluster Utilization, cluster AccountUtilizationByUser, \
                 cluster UserUtilizationByAccount and user TopUsage"
            ))
        })
    }

    fn title(self, conditions: &Conditions) -> String {
        match self {
            Self::Utilisation => "Cluster Utilization".into(),
            Self::AccountsByUser => "Cluster/Account/User Utilization".into(),
            Self::UsersByAccount => "Cluster/User/Account Utilization".into(),
            Self::TopUsers => format!("Top {} Users", conditions.top_count()),
        }
    }

    fn usual_format(self, names_resources: bool) -> String {
        let (resource, energy) = if names_resources { ("TresName,", "") } else { ("", ",Energy") };
        match self {
            Self::Utilisation => format!("Cluster,{resource}Allocated,Down,PlannedDown,Idle,Planned,Reported"),
            Self::AccountsByUser => format!("Cluster,Account,Login,Proper,{resource}Used{energy}"),
            Self::UsersByAccount | Self::TopUsers => format!("Cluster,Login,Proper,Account,{resource}Used{energy}"),
        }
    }

    /// A condition that this report does not have is refused.
    fn check(self, conditions: &Conditions) -> Result {
        let given = [
            ("Accounts", !conditions.accounts.is_empty(), self != Self::Utilisation),
            ("Users", !conditions.users.is_empty(), self != Self::Utilisation),
            ("Tree", conditions.is_tree, self == Self::AccountsByUser),
            ("Group", conditions.is_grouped, matches!(self, Self::TopUsers | Self::UsersByAccount)),
            ("TopCount", conditions.top_count.is_some(), self == Self::TopUsers),
        ];
        match given.iter().find(|(_, is_given, applies)| *is_given && !applies) {
            Some((name, ..)) => {
                Err(Failure::new(format!("Unknown condition: this report has no {name}; see sreport --help")))
            }
            None => Ok(()),
        }
    }
}

pub fn run(args: &[OsString]) -> Result {
    let mut options = Options::default();
    let words = SYNTAX.parse(&mut options, args)?;
    if words.is_empty() {
        prompt::converse("sreport", |words| execute(&mut options, words))
    } else {
        execute(&mut options, &words)
    }
}

fn execute(options: &mut Options, words: &[String]) -> Result {
    let Some((word, rest)) = words.split_first() else { return Ok(()) };
    match (word.to_lowercase().as_str(), rest) {
        ("time", [name]) => options.time_format = TimeFormat::named(name)?,
        ("parsable", []) => options.style.parsable = Parsable::Terminated,
        ("parsable2", []) => options.style.parsable = Parsable::Separated,
        ("nonparsable", []) => options.style.parsable = Parsable::No,
        ("quiet", []) => options.quiet = true,
        ("help", []) => output::say(SYNTAX.page().help()),
        ("version", []) => output::say(VERSION),
        (kind, _) => {
            let report = Report::named(kind, rest.first().map_or("", String::as_str))?;
            print(options, report, &Conditions::parse(&rest[1..])?)?
        }
    }
    Ok(())
}

/// Licences and energy are no part of a node, and jobs share nodes, so those have no utilisation.
fn has_utilisation(resource: &str) -> bool {
    !["node", "energy"].contains(&resource) && !resource.starts_with("license/")
}

fn resources(controller: &Controller, options: &Options, report: Report) -> Result<Vec<String>> {
    let is_reported = |name: &String| report != Report::Utilisation || has_utilisation(name);
    if options.resources.iter().any(|name| name == "all") {
        let cluster = controller.cluster()?;
        let licenses = cluster.licenses.iter().map(|license| format!("license/{}", license.name));
        return Ok(node::known_tres(&cluster)
            .into_iter()
            .chain(["energy".into()])
            .chain(licenses)
            .filter(is_reported)
            .collect());
    }
    if let Some(name) = options.resources.iter().find(|name| !is_reported(name)) {
        return Err(Failure::new(format!("TRES {name} has no utilization; use cpu, or another report")));
    }
    Ok(if options.resources.is_empty() { vec!["cpu".into()] } else { options.resources.clone() })
}

fn print(options: &Options, report: Report, conditions: &Conditions) -> Result {
    report.check(conditions)?;
    let period = conditions.period()?;
    let names_resources = !options.resources.is_empty();
    let format =
        if conditions.format.is_empty() { report.usual_format(names_resources) } else { conditions.format.join(",") };
    let table = if report == Report::Utilisation { UTILISATION_FIELDS } else { MEMBER_FIELDS };
    let mut columns = Columns::parse(table, &format, &options.style)?;

    let controller = Controller::connect()?;
    controller.cluster_name()?;
    let shown = resources(&controller, options, report)?;
    let resources = shown.iter().cloned().chain(["energy".into()]).collect();
    let usage = controller.usage_report(&pb::UsageReportRequest {
        from: period.start,
        until: period.end,
        resources,
        ..Default::default()
    })?;
    if !options.quiet {
        view::warn_if_purged(&usage);
    }
    let totals = lines::totals(&usage);
    for (name, _) in shown.iter().zip(&totals).filter(|(name, total)| name.contains('/') && **total == 0) {
        output::warn(format_args!("there was no {name} in this period; sacctmgr show tres lists what there is"));
    }
    let book = || -> Result<Book> { controller.book(&pb::AccountsFilter::default()) };
    let members = match report {
        Report::Utilisation => vec![lines::Member::default()],
        Report::AccountsByUser => lines::account_tree(&book()?, &usage, conditions),
        Report::UsersByAccount => lines::heaviest_first(&book()?, &usage, conditions),
        Report::TopUsers => {
            lines::heaviest_first(&book()?, &usage, conditions).into_iter().take(conditions.top_count()).collect()
        }
    };
    let lines: Vec<Line> = lines::for_each_resource(&members, &shown, &usage, options.time_format);
    columns.widen_to_fit(&lines, options.time_format.least_width(), |field| AMOUNTS.contains(&field.name()));
    if conditions.is_tree {
        columns.align_left("Account", 20);
    }
    if !options.style.no_header {
        let rule = "-".repeat(80);
        let length = if report == Report::Utilisation {
            String::new()
        } else {
            format!(" ({} secs)", period.end - period.start)
        };
        let [start, end] = [period.start, period.end - 1].map(|time| moment::show(time.max(1)));
        let unit = options.time_format.title(if names_resources { "TRES" } else { "CPU" });
        Out::default().line(format_args!(
            "{rule}\n{} {start} - {end}{length}\nUsage reported in {unit}\n{rule}",
            report.title(conditions)
        ));
    }
    columns.print(lines);
    Ok(())
}
