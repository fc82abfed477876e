//! `scontrol`: shows and changes jobs, nodes, partitions and reservations.

mod controllers;
mod jobs;
mod processes;
mod reboot;
mod record;
mod show;
mod show_associations;
mod show_job;
mod show_topology;
mod token;
mod update;
mod update_job;

use std::cell::OnceCell;
use std::ffi::OsString;

use muster_proto::pb;
use muster_proto::pb::control_jobs_request::Action;
use muster_slurm::option::{Opt, help, no_effect, refused, satisfied, set, usage, version};
use muster_slurm::{Failure, Result, errors, keys};

use crate::rpc::{self, Controller};
use crate::syntax::Syntax;
use crate::syntax::help::VERSION;
use crate::table::FieldList;
use crate::table::json::Notation;
use crate::{output, prompt};

#[derive(Default)]
pub struct Session {
    all: bool,
    details: bool,
    one_line: bool,
    quiet: bool,
    notation: Option<Notation>,
    controller: OnceCell<Controller>,
}

impl Session {
    /// Connects only when it must, so that host lists can be worked on anywhere.
    fn controller(&self) -> Result<&Controller> {
        if let Some(controller) = self.controller.get() {
            return Ok(controller);
        }
        let controller = Controller::connect()?;
        Ok(self.controller.get_or_init(|| controller))
    }
}

type Row = Opt<Session>;

const OPTIONS: &[Row] = &[
    Row::works("-a, --all", "hidden partitions too", |s, _| set(&mut s.all, true)).env("SCONTROL_ALL"),
    Row::works("--hide", "no hidden partitions", |s, _| set(&mut s.all, false)),
    Row::works("-d, --details", "show more: a job's cores on each node, a node's GPUs in use", |s, _| {
        set(&mut s.details, true)
    }),
    Row::works("-o, --oneliner", "one line for each record", |s, _| set(&mut s.one_line, true)),
    Row::works("-Q, --quiet", "print no confirmations", |s, _| set(&mut s.quiet, true)),
    Row::works("--json[=PARSER]", "print JSON", |s, v| set(&mut s.notation, Notation::JSON.with_parser(v)?)),
    Row::works("--yaml[=PARSER]", "print YAML", |s, v| set(&mut s.notation, Notation::YAML.with_parser(v)?)),
    Row::works("-M, --clusters=NAME", "must be this cluster", |_, v| rpc::require_own_cluster(v)).env("SLURM_CLUSTERS"),
    satisfied("--local", "only this cluster is ever shown").env("SCONTROL_LOCAL"),
    satisfied("-F, --future", "nodes that exist only as names are always shown").env("SCONTROL_FUTURE"),
    no_effect("--federation", "there is one cluster").env("SCONTROL_FEDERATION"),
    no_effect("--sibling", "there is one cluster").env("SCONTROL_SIBLING"),
    no_effect("-v, --verbose", "there is nothing more to say"),
    refused("-u, --uid=USER", "a request is made as whoever runs the command; use sudo -u"),
    help("-h, --help"),
    usage(),
    version(),
];

pub static SYNTAX: Syntax<Session> = Syntax {
    notes: || {
        let verbs = VERBS
            .iter()
            .map(|Verb { name, operands, help, .. }| format!("  {:32}{help}\n", format!("{name} {operands}")));
        let keys: String = field_lists().iter().map(FieldList::summary).collect();
        format!("Commands:\n{}\n{keys}", verbs.collect::<String>())
    },
    ..Syntax::new("scontrol", "[COMMAND]", "Show and change jobs, nodes, partitions and reservations.", &[OPTIONS])
};

pub fn field_lists() -> Vec<FieldList> {
    [show::subjects(), update_job::keys()].into_iter().chain(update::keys()).collect()
}

struct Verb {
    name: &'static str,
    /// The fewest letters by which it may be called.
    least: usize,
    operands: &'static str,
    help: &'static str,
    run: fn(&Session, &[String]) -> Result,
}

const fn verb(
    name: &'static str,
    least: usize,
    operands: &'static str,
    help: &'static str,
    run: fn(&Session, &[String]) -> Result,
) -> Verb {
    Verb { name, least, operands, help, run }
}

const VERBS: &[Verb] = &[
    verb("show", 3, "SUBJECT [NAME]", "show what there is", show::run),
    verb("update", 1, "KEY=VALUE...", "change a job, node, partition, reservation or licence", |s, words| {
        update::run(s, pb::Change::Update, words)
    }),
    verb("create", 2, "KEY=VALUE...", "make a partition or a reservation", |s, words| {
        update::run(s, pb::Change::Create, words)
    }),
    verb("delete", 1, "KEY=NAME", "remove one, or a node that has joined", |s, words| {
        update::run(s, pb::Change::Delete, words)
    }),
    verb("hold", 4, "JOBS", "keep jobs from starting", |s, words| jobs::act(s, words, Action::Hold(false))),
    verb("uhold", 5, "JOBS", "the same, so that their owner may release them", |s, words| {
        jobs::act(s, words, Action::Hold(true))
    }),
    verb("release", 3, "JOBS", "let held jobs start", |s, words| jobs::act(s, words, Action::Release(pb::Empty {}))),
    verb("requeue", 3, "JOBS", "queue batch jobs again", |s, words| jobs::act(s, words, Action::Requeue(false))),
    verb("requeuehold", 8, "[State=SpecialExit] JOBS", "the same, and hold them", jobs::requeue_held),
    verb("suspend", 2, "JOBS", "stop running jobs where they are", |s, words| {
        jobs::act(s, words, Action::Suspend(pb::Empty {}))
    }),
    verb("resume", 3, "JOBS", "let them go on", |s, words| jobs::act(s, words, Action::Resume(pb::Empty {}))),
    verb("top", 3, "JOBS", "put jobs ahead of their owner's others", |s, words| {
        jobs::act(s, words, Action::Top(pb::Empty {}))
    }),
    verb("notify", 1, "JOB MESSAGE", "write a line to a job's output", jobs::notify),
    verb("wait_job", 2, "JOB", "wait until a job has its nodes", jobs::wait),
    verb("write", 5, "batch_script JOB [FILE|-]", "save a job's script", jobs::write_script),
    verb("completing", 2, "", "list jobs that are being cleared away", jobs::completing),
    verb("listpids", 5, "[JOB[.STEP]] [NODE]", "list the processes of jobs on this node", processes::list),
    verb("pidinfo", 3, "PID", "say which job one of them is in", processes::describe),
    verb("power", 5, "up|down NODES", "launch or release on-demand nodes", update::power),
    verb(
        "reboot",
        3,
        "[ASAP] NODES|ALL",
        "reboot nodes when they are empty; also nextstate=, reason=",
        reboot::request,
    ),
    verb("cancel_reboot", 8, "NODES|ALL", "take that back", reboot::cancel),
    verb("reconfigure", 3, "", "read the configuration again", |s, _| {
        Ok(s.controller()?
            .call(&pb::Empty {}, async |mut control, request| control.reconfigure(request).await)
            .map(drop)?)
    }),
    verb("ping", 3, "", "say which controllers answer, and which leads", controllers::ping),
    verb(
        "takeover",
        8,
        "[INDEX|NAME]",
        "make a controller lead; by default, the first backup that may",
        controllers::take_over,
    ),
    verb(
        "token",
        3,
        "[revoke] [KEY=VALUE...]",
        "make a token for the REST API (lifespan, username), or end a user's",
        token::run,
    ),
    verb("errnumstr", 2, "NUMBER", "say what one of the REST API's error numbers means", |_, words| {
        let known = words.first().filter(|_| words.len() == 1).and_then(|word| errors::phrase(word.parse().ok()?));
        say(known
            .ok_or_else(|| Failure::new("errnumstr takes one of the error numbers that Muster gives, like 2017"))?)
    }),
    verb("version", 4, "", "show the version", |_, _| say(VERSION)),
    verb("help", 2, "", "show this help", |_, _| say(&SYNTAX.page().help())),
];

/// Slurm's commands that Muster lacks, with what to do instead.
pub const REFUSED_VERBS: &[(&str, &str)] = &[
    ("abort shutdown", "stop and start the daemons with systemctl"),
    ("setdebug setdebugflags schedloglevel fsdampeningfactor", "these settings cannot be changed while running"),
    ("listjobs liststeps getaddrs", "use squeue -w NODE, scontrol listpids, or scontrol show node"),
];

fn say(text: &str) -> Result {
    output::say(text);
    Ok(())
}

pub fn run(args: &[OsString]) -> Result {
    let mut session = Session::default();
    let words = SYNTAX.parse(&mut session, args)?;
    if words.is_empty() {
        prompt::converse("scontrol", |words| execute(&mut session, words))
    } else {
        execute(&mut session, &words)
    }
}

fn execute(session: &mut Session, words: &[String]) -> Result {
    let Some((word, operands)) = words.split_first() else { return Ok(()) };
    if let Some(verb) = VERBS.iter().find(|verb| keys::abbreviates(word, verb.name, verb.least)) {
        return (verb.run)(session, operands);
    }
    // In a conversation, an option's name is a command.
    if ["all", "hide", "details", "oneliner", "quiet", "verbose"].contains(&word.as_str()) {
        let (given, _) = SYNTAX.scan(&[format!("--{word}").into()])?;
        return given.iter().try_for_each(|found| SYNTAX.apply(session, found));
    }
    Err(Failure::new(
        match REFUSED_VERBS.iter().find(|(names, _)| names.split(' ').any(|name| name.eq_ignore_ascii_case(word))) {
            Some((_, instead)) => format!("{word} is not supported: {instead}"),
            None => format!("invalid keyword: {word}; see scontrol --help"),
        },
    ))
}
