//! `sshare`: each account's and user's share, and what they have used of it.

use std::ffi::OsString;

use muster_frontend::json::accounts as json;
use muster_frontend::json::documents::Shares;
use muster_frontend::view::shares::{self, Line};
use muster_model::PARENT_SHARES;
use muster_proto::pb::{self, FairShare};
use muster_slurm::option::{Opt, help, no_effect, set, usage, version};
use muster_slurm::{Failure, Result};

use crate::names;
use crate::rpc::{self, Controller};
use crate::syntax::Syntax;
use crate::table::columns::{Columns, Parsable, Style};
use crate::table::json::Notation;
use crate::table::{Cell, Field, FieldList};
use crate::view::{self, select};

const USUAL: &str = "Account,User,RawShares,NormShares,RawUsage,EffectvUsage,FairShare";
const LONG: &str =
    "Account,User,RawShares,NormShares,RawUsage,NormUsage,EffectvUsage,FairShare,LevelFS,GrpTRESMins,TRESRunMins";

/// A figure that the root account does not have.
fn below_root<'a>(line: &Line, figure: impl Into<Cell<'a>>) -> Cell<'a> {
    if line.parent.is_empty() { Cell::EMPTY } else { figure.into() }
}

fn decimal(value: f64) -> Cell<'static> {
    format!("{value:.6}").into()
}

/// As in Slurm, those that are 0 are listed too, and memory has no unit.
fn minutes(tres: Option<&pb::Tres>) -> Cell<'static> {
    let pb::Tres { cpus, memory, nodes, billing, others } = tres.cloned().unwrap_or_default();
    let others: String = others.iter().map(|other| format!(",{}={}", other.name, other.count)).collect();
    format!("cpu={cpus},mem={memory},node={nodes},billing={}{others}", billing.unwrap_or(cpus)).into()
}

type F = Field<Line>;

const FIELDS: &[F] = &[
    F::column("Account", -20, |l| format!("{}{}", " ".repeat(l.indent), l.share.account).into()),
    F::column("User", 10, |l| (&l.share.user).into()),
    F::column("RawShares", 10, |l| below_root(l, view::shares(l.share.raw_shares))),
    F::column("NormShares", 11, |l| decimal(l.share.normal_shares)),
    F::column("RawUsage", 11, |l| l.share.raw_usage.into()),
    F::column("NormUsage", 11, |l| below_root(l, decimal(l.share.normal_usage))),
    F::column("EffectvUsage", 13, |l| decimal(l.share.effective_usage)),
    F::column("FairShare", 10, |l| (!l.share.user.is_empty()).then(|| decimal(l.share.factor)).into()),
    F::column("LevelFS", 10, |l| {
        if l.share.raw_shares == PARENT_SHARES { Cell::EMPTY } else { below_root(l, decimal(l.share.level)) }
    }),
    F::column("Cluster", 10, |_| rpc::known_cluster_name().into()),
    F::column("GrpTRESMins", 30, |l| {
        l.share
            .quotas
            .iter()
            .map(|limit| format!("{}={}", limit.resource, limit.value))
            .collect::<Vec<_>>()
            .join(",")
            .into()
    }),
    F::column("GrpTRESRaw", 30, |l| minutes(l.share.used_minutes.as_ref())),
    F::column("TRESRunMins", 30, |l| minutes(l.share.running_minutes.as_ref())),
    F::blank("ID", 6),
    F::column("Partition", 12, |l| (&l.share.partition).into()),
];

#[derive(Default)]
pub struct Options {
    accounts: Vec<String>,
    users: Vec<String>,
    all_users: bool,
    only_users: bool,
    long: bool,
    partitions: bool,
    format: Option<String>,
    style: Style,
    notation: Option<Notation>,
}

type Row = Opt<Options>;

const OPTIONS: &[Row] = &[
    Row::works("-A, --accounts=NAMES", "only these accounts", |o, v| {
        select::add(&mut o.accounts, select::lower_words(v))
    }),
    Row::works("-u, --users=NAMES", "these users (yourself)", |o, v| select::add(&mut o.users, select::words(v))),
    Row::works("-a, --all", "every user", |o, _| set(&mut o.all_users, true)),
    Row::works("-U, --Users", "no lines for accounts", |o, _| set(&mut o.only_users, true)),
    Row::works("-l, --long", "more columns", |o, _| set(&mut o.long, true)),
    Row::works("-o, --format=FIELDS", "columns: Account%30,User", |o, v| set(&mut o.format, v.to_owned())),
    Row::works("-e, --helpformat", "list the fields", |_, _| {
        for list in field_lists() {
            list.print_names();
        }
        Err(Failure::silent(0))
    }),
    Row::works("-n, --noheader", "no header", |o, _| set(&mut o.style.no_header, true)),
    Row::works("-p, --parsable", "a | after each field", |o, _| set(&mut o.style.parsable, Parsable::Terminated)),
    Row::works("-P, --parsable2", "a | between fields", |o, _| set(&mut o.style.parsable, Parsable::Separated)),
    Row::works("--json[=PARSER]", "print JSON", |o, v| set(&mut o.notation, Notation::JSON.with_parser(v)?)),
    Row::works("--yaml[=PARSER]", "print YAML", |o, v| set(&mut o.notation, Notation::YAML.with_parser(v)?)),
    Row::works("-M, --clusters=NAME", "must be this cluster", |_, v| rpc::require_own_cluster(v)).env("SLURM_CLUSTERS"),
    Row::works("-m, --partition", "a column for each association's partition", |o, _| set(&mut o.partitions, true)),
    no_effect("-v, --verbose", "there is nothing more to say"),
    help("-h, --help"),
    usage(),
    version(),
];

pub static SYNTAX: Syntax<Options> = Syntax {
    notes: || field_lists().iter().map(FieldList::summary).collect(),
    ..Syntax::new("sshare", "", "Show shares and their use.", &[OPTIONS])
};

pub fn field_lists() -> Vec<FieldList> {
    vec![FieldList::of("Fields", FIELDS)]
}

pub fn run(args: &[OsString]) -> Result {
    let mut options = Options::default();
    if let Some(operand) = SYNTAX.parse(&mut options, args)?.first() {
        return Err(Failure::new(format!("Unrecognized option: {operand}; see sshare --help")));
    }
    let usual = if options.long { LONG } else { USUAL };
    let usual = if options.partitions { usual.replace("User,", "User,Partition,") } else { usual.into() };
    let columns = Columns::parse(FIELDS, options.format.as_deref().unwrap_or(&usual), &options.style)?;
    if options.users.is_empty() {
        options.users.push(names::user(names::own_uid()).into());
    }
    let controller = Controller::connect()?;
    let cluster = controller.cluster_name()?;
    let lines = shares::lines(controller.fair_shares()?.into_iter(), |share| options.is_listed(share));
    match options.notation {
        Some(notation) => {
            notation.print(cluster, Shares::of(lines.iter().map(|line| json::share(line, cluster)).collect()))
        }
        None => columns.print(lines),
    }
    Ok(())
}

impl Options {
    fn is_listed(&self, share: &FairShare) -> bool {
        let is_wanted =
            if share.user.is_empty() { !self.only_users } else { self.all_users || self.users.contains(&share.user) };
        is_wanted && (self.accounts.is_empty() || self.accounts.contains(&share.account))
    }
}
