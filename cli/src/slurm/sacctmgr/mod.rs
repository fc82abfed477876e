//! `sacctmgr`: accounts, users and QOS.

mod dump;
mod events;
mod fields;
mod json;
mod load;
mod show;
#[cfg(test)]
mod tests;

use std::ffi::OsString;

use muster_frontend::accounts::book::Book;
use muster_frontend::accounts::part::{self, Verb};
use muster_frontend::accounts::query::{Entity, Query};
use muster_frontend::accounts::{change, limits};
use muster_proto::pb;
use muster_slurm::keys::abbreviates;
use muster_slurm::option::{Opt, help, no_effect, set, usage, version};
use muster_slurm::{Failure, Result};

use crate::rpc::Controller;
use crate::syntax::Syntax;
use crate::syntax::help::VERSION;
use crate::table::FieldList;
use crate::table::columns::{Parsable, Style};
use crate::table::json::Notation;
use crate::{output, prompt};

const COMMANDS: &str = "Commands:
  show account|association|user|qos|cluster|tres [NAMES] [where KEY=VALUE...] [format=FIELDS]
       [WithAssoc] [WithCoord] [WithSubAccounts] [Tree] [OnlyDefaults] [WOPLimits]
  show event [where Nodes=|States=|Reason=|User=|Start=|End=|CondFlags=Open] [All_Time] [format=FIELDS]
  add account|user|qos NAMES [KEY=VALUE...]
  add user NAMES Account=NAMES [Partition=NAMES] [KEY=VALUE...]
  add|delete coordinator Account=NAMES Names=USERS
  modify account|user|qos|cluster [NAMES] [where KEY=VALUE...] set KEY=VALUE...
  delete account|user|qos NAMES [where KEY=VALUE...]
  dump [CLUSTER] [File=FILE]
  load [File=]FILE

";

#[derive(Default)]
pub struct Options {
    immediate: bool,
    read_only: bool,
    quiet: bool,
    with_associations: bool,
    style: Style,
    notation: Option<Notation>,
}

type Row = Opt<Options>;

const OPTIONS: &[Row] = &[
    Row::works("-i, --immediate", "do not ask before a change", |o, _| set(&mut o.immediate, true)),
    Row::works("-r, --readonly", "refuse every change", |o, _| set(&mut o.read_only, true)),
    Row::works("-Q, --quiet", "do not list the changes", |o, _| set(&mut o.quiet, true)),
    Row::works("-s, --associations", "as WithAssoc", |o, _| set(&mut o.with_associations, true)),
    Row::works("-n, --noheader", "no header", |o, _| set(&mut o.style.no_header, true)),
    Row::works("-p, --parsable", "a | after each field", |o, _| set(&mut o.style.parsable, Parsable::Terminated)),
    Row::works("-P, --parsable2", "a | between fields", |o, _| set(&mut o.style.parsable, Parsable::Separated)),
    Row::works("--json[=PARSER]", "print JSON", |o, v| set(&mut o.notation, Notation::JSON.with_parser(v)?)),
    Row::works("--yaml[=PARSER]", "print YAML", |o, v| set(&mut o.notation, Notation::YAML.with_parser(v)?)),
    no_effect("-v, --verbose", "there is nothing more to say"),
    help("-h, --help"),
    usage(),
    version(),
];

pub static SYNTAX: Syntax<Options> = Syntax {
    notes: || COMMANDS.to_owned() + &field_lists().iter().map(FieldList::summary).collect::<String>(),
    ..Syntax::new("sacctmgr", "[COMMAND]", "Show and change accounts, users and QOS.", &[OPTIONS])
};

pub fn field_lists() -> Vec<FieldList> {
    vec![
        FieldList::of("Fields", fields::FIELDS),
        FieldList::of("Fields of an event", events::FIELDS),
        FieldList::of_keys("Keys of an account", change::ACCOUNT_KEYS),
        FieldList::of_keys("Keys of a user", change::USER_KEYS),
        FieldList::of_keys("Keys of either's association", change::ASSOCIATION_KEYS),
        FieldList::of_keys("Keys of a QOS", change::QOS_KEYS),
        FieldList { title: "To set usage to 0, with modify", fields: vec![("RawUsage", None)] },
        FieldList { title: "Limits", fields: limits::KINDS.iter().map(|(names, ..)| (*names, None)).collect() },
    ]
}

pub fn run(args: &[OsString]) -> Result {
    let mut options = Options::default();
    let words = SYNTAX.parse(&mut options, args)?;
    if words.is_empty() {
        prompt::converse("sacctmgr", |words| execute(&options, words))
    } else {
        execute(&options, &words)
    }
}

fn execute(options: &Options, words: &[String]) -> Result {
    let Some((verb, rest)) = words.split_first() else { return Ok(()) };
    let is = |names: &str| names.split(' ').any(|name| abbreviates(verb, name, 3));
    let change = |verb: Verb, nothing: &str, apply: fn(&mut Book, &Query) -> Result<bool>| {
        check_writable(options)?;
        let query = Query::parse(rest)?;
        edit(options, &part::needed(verb, &query), nothing, |book| apply(book, &query))?;
        if verb == Verb::Add && query.entity == Entity::Cluster {
            output::warn("add cluster has no effect: the cluster always exists");
        }
        Ok(())
    };
    if is("show list") && rest.first().is_some_and(|entity| abbreviates(entity, "Events", 1)) {
        events::show(options, &rest[1..])
    } else if is("show list") {
        let query = Query::parse(rest)?;
        show::run(&Controller::connect()?.book(&part::needed(Verb::Show, &query))?, options, query)
    } else if is("add create") {
        change(Verb::Add, " Nothing new added.", change::add)
    } else if is("modify update") {
        change(Verb::Modify, " Nothing modified", change::modify)
    } else if is("delete remove") {
        change(Verb::Delete, " Nothing deleted", change::delete)
    } else if is("dump") {
        dump::write(&Controller::connect()?.book(&pb::AccountsFilter::default())?, rest)
    } else if is("load") {
        check_writable(options)?;
        edit(options, &pb::AccountsFilter::default(), "", |book| load::run(book, rest))
    } else if is("rollup") {
        output::warn("rollup has no effect: reports are added up when they are asked for");
        Ok(())
    } else if is("help version") {
        output::say(if is("help") { SYNTAX.page().help() } else { VERSION.into() });
        Ok(())
    } else if is("archive clear reconfigure shutdown ping") {
        Err(Failure::new(format!(
            "{verb} is not supported: there is no accounting daemon, and the controller keeps the accounts"
        )))
    } else {
        Err(Failure::new(format!("invalid keyword: {verb}; see sacctmgr --help")))
    }
}

fn check_writable(options: &Options) -> Result {
    if options.read_only { Err(Failure::new("Can't run this command in readonly mode")) } else { Ok(()) }
}

/// `apply` says whether the command found anything to act on; if not, `nothing` is said and the command fails.
fn edit(
    options: &Options,
    part: &pb::AccountsFilter,
    nothing: &str,
    apply: impl FnOnce(&mut Book) -> Result<bool>,
) -> Result {
    let controller = Controller::connect()?;
    let before = controller.book(part)?;
    let mut after = before.clone();
    if !apply(&mut after)? {
        output::say(nothing);
        return Err(Failure::silent(1));
    }
    let edits = after.edits_since(&before);
    if edits.is_empty() {
        return Ok(());
    }
    let report = || {
        for edit in &edits {
            output::say(output::clean(&before.describe(edit)));
        }
    };
    if !options.immediate {
        report();
        if !output::confirm("Would you like to commit changes? (N/y): ") {
            output::say(" Changes Discarded");
            return Err(Failure::silent(1));
        }
    }
    controller.edit_accounts(&edits)?;
    if options.immediate && !options.quiet {
        report();
    }
    if limits::names_resources(&edits) {
        limits::warnings(&edits, &controller.cluster()?).into_iter().for_each(output::warn);
    }
    Ok(())
}
