//! `muster controllers`: who leads and who lags, and going on from a single survivor.

use std::io::IsTerminal;

use muster_proto::pb::{self, ControllerRole};
use muster_slurm::{Failure, Result};
use serde_json::{Value, json};
use tonic::Code;

use crate::moment;
use crate::output::{self, Out, clean};
use crate::rpc::Controller;
use crate::table::json::pretty;
use crate::table::print_table;
use crate::view::controllers;

const TITLES: [&str; 7] = ["CONTROLLER", "ROLE", "MAY_LEAD", "BEHIND", "VERSION", "FILE", "PROBLEM"];

#[derive(clap::Args)]
pub struct Options {
    /// Print JSON
    #[arg(long, conflicts_with = "go_on_alone")]
    json: bool,
    /// Make this host's controller the whole cluster, when no majority will come back. Recent changes may be lost
    #[arg(long)]
    go_on_alone: bool,
    /// Go on alone without asking
    #[arg(long, requires = "go_on_alone")]
    yes: bool,
}

pub fn run(options: &Options) -> Result {
    let controller = Controller::connect()?;
    let list = controller.runtime.block_on(controllers::list(&controller.client))?;
    if options.go_on_alone {
        return go_on_alone(&controller, &list, options.yes);
    }
    if options.json {
        output::say(pretty(&to_json(&list)));
    } else {
        print(&list);
    }
    list.leader().map(drop).ok_or_else(|| Failure::new(&list.why_no_leader))
}

/// `None` where that is not known. A controller that runs alone does not follow its file.
fn file_differs(list: &pb::ControllerList, info: &pb::ControllerInfo) -> Option<bool> {
    (list.are_several() && info.role() != ControllerRole::Down).then_some(info.file_differs)
}

fn print(list: &pb::ControllerList) {
    let row = |info: &pb::ControllerInfo| {
        vec![
            info.name.clone(),
            info.role().name().into(),
            if info.never_leads { "no" } else { "yes" }.into(),
            list.commits_behind(info).map_or("-".into(), |count| count.to_string()),
            if info.version.is_empty() { "-".into() } else { info.version.clone() },
            file_differs(list, info).map_or("-", |differs| if differs { "differs" } else { "same" }).into(),
            info.problem.clone(),
        ]
    };
    let rows = list.controllers.iter().map(row).collect();
    print_table(&mut Out::default(), TITLES.map(String::from).into(), rows, TITLES.len());
}

fn to_json(list: &pb::ControllerList) -> Value {
    let text = |text: &str| (!text.is_empty()).then(|| text.to_owned());
    let one = |info: &pb::ControllerInfo| {
        json!({
            "name": info.name,
            "role": info.role().name(),
            "may_lead": !info.never_leads,
            "commits_behind": list.commits_behind(info),
            "version": text(&info.version),
            "file_differs": file_differs(list, info),
            "problem": text(&info.problem),
        })
    };
    json!({
        "leader": list.leader().map(|leader| &leader.name),
        "why_no_leader": text(&list.why_no_leader),
        "seen_from": list.seen_from,
        "controllers": list.controllers.iter().map(one).collect::<Vec<_>>(),
    })
}

fn go_on_alone(controller: &Controller, list: &pb::ControllerList, is_confirmed: bool) -> Result {
    let call = |is_confirmed: bool| {
        let mut service = controller.client.controllers();
        match controller.runtime.block_on(service.go_on_alone(pb::GoOnAloneRequest { is_confirmed })) {
            Ok(reply) => Ok(moment::show(reply.get_ref().last_change_millis / 1000)),
            // An agent has answered.
            Err(status) if status.code() == Code::Unimplemented => Err(Failure::new(
                "no controller of several runs on this host; run this as root on the one that is left",
            )),
            Err(status) => Err(Failure::from(status)),
        }
    };
    let last_change = call(false)?;
    let name = clean(&list.seen_from);
    let is_lost = |info: &&pb::ControllerInfo| info.role() == ControllerRole::Down;
    let lost: Vec<&str> = list.controllers.iter().filter(is_lost).map(|info| info.name.as_str()).collect();
    let lost = if lost.is_empty() { "the others".into() } else { clean(&lost.join(", ")).into_owned() };
    output::say(format_args!(
        "Controller {name} would go on alone, from its own store, whose last change is of {last_change}.\n\
         - Every later change is lost, acknowledged or not: submissions, cancellations, accounts, revocations.\n\
         - The store counts as a restored backup. Job ids jump, running jobs are adopted, and the other jobs\n  \
           come back held until `muster restored` releases or cancels them.\n\
         - Make sure that {lost} are off, and not just cut off from here: they could be running the cluster.\n  \
           One that comes back and reaches {name} sets its store aside, and catches up from this one."
    ));
    if !is_confirmed {
        confirm(&name)?;
    }
    let last_change = call(true)?;
    output::say(format_args!("{name} leads, with the changes up to {last_change}. Next, run `muster restored`."));
    Ok(())
}

/// Only a person is asked, since a script's standard input may hold something else.
fn confirm(name: &str) -> Result {
    if !std::io::stdin().is_terminal() {
        return Err(Failure::new("nothing has changed; to go on, run this at a terminal, or add --yes"));
    }
    output::write_bytes(format!("To go on, type this controller's name, {name}: ").as_bytes());
    let mut answer = String::new();
    if std::io::stdin().read_line(&mut answer).is_err() || !answer.trim().eq_ignore_ascii_case(name) {
        return Err(Failure::new("that is not its name, so nothing has changed"));
    }
    Ok(())
}
