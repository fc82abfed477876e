//! `muster migrate`: brings a site over from the Slurm that runs on this host, and changes nothing there.
//!
//! Each part is first read into a plan, which is shown, and is then carried out. All of them can be run again.

mod accounts;
mod configuration;
mod history;
mod queue;
mod reservations;
mod slurm;

use std::io::IsTerminal;
use std::path::PathBuf;

use muster_slurm::{Failure, Result};

use self::accounts::Accounts;
use self::configuration::Configuration;
use self::history::History;
use self::queue::Queue;
use self::reservations::Reservations;
use self::slurm::Slurm;
use crate::rpc::Controller;
use crate::slurm_history::loader;
use crate::{exit, output};

#[derive(clap::Args)]
pub struct Options {
    /// Show the plan, and do nothing
    #[arg(short = 'n', long, conflicts_with = "yes")]
    dry_run: bool,
    /// Do not ask before carrying out the plan
    #[arg(short, long)]
    yes: bool,
    /// The folder of Slurm's commands, if they are not on PATH
    #[arg(long, value_name = "DIR")]
    slurm_bin: Option<PathBuf>,
}

/// What is said of one part before anything is done.
struct Section {
    title: &'static str,
    summary: String,
    /// A line for each thing that is not carried over, or changes its meaning.
    notes: Vec<String>,
}

pub fn run(options: &Options) -> Result {
    let slurm = Slurm::find(options.slurm_bin.as_deref())?;
    let configuration = Configuration::read(&slurm)?;
    let controller = configuration.is_in_place().then(running_controller).flatten();
    if let Some(controller) = &controller {
        loader::require_rights(controller)?;
    }
    let queue = Queue::read(&slurm)?;
    let accounts = Accounts::read(&slurm)?;
    let reservations = Reservations::read(&slurm)?;
    let history = History::survey(&slurm)?;
    let last_id = history.last_id(slurm.next_job_id()?, queue.tasks());

    output::say(format_args!("From {}, cluster {}:", slurm.version(), output::clean(slurm.cluster())));
    let sections = [
        configuration.section(),
        accounts.section(controller.as_ref())?,
        reservations.section(controller.as_ref())?,
        history.section(configuration.keep_history()),
        ids_section(slurm.next_job_id()?, last_id),
        queue.section(),
    ];
    sections.iter().for_each(show);
    output::say("");
    if options.dry_run {
        return Ok(());
    } else if !options.yes && !std::io::stdin().is_terminal() {
        return Err(Failure::new("nothing was done; to carry out this plan without a terminal, add --yes"));
    } else if !options.yes && !output::confirm("Carry out this plan? Slurm is not changed. (y/N) ") {
        return Err(Failure::new("nothing was done"));
    }

    let controller = match controller {
        Some(controller) => controller,
        None => configuration.install()?,
    };
    // The jobs are charged by their QOS and accounts, so those come first.
    accounts.carry_over(&controller)?;
    let refused = reservations.carry_over(&controller);
    history.carry_over(&slurm, &controller, last_id).inspect_err(|_| refused.iter().for_each(exit::report))?;
    output::say("Run this again whenever you like, and a last time once Slurm's queue is empty.");
    refused.iter().for_each(exit::report);
    if refused.is_empty() { Ok(()) } else { Err(Failure::silent(1)) }
}

fn running_controller() -> Option<Controller> {
    let answers = Controller::connect().ok()?.with_patience(std::time::Duration::ZERO).ping().is_ok();
    answers.then(|| Controller::connect().ok()).flatten()
}

fn ids_section(slurm_next: u32, last_id: u32) -> Section {
    let summary = format!(
        "go on from {} at the least. Slurm's next is {slurm_next}, and the gap is for the jobs that it has yet to run.",
        last_id + 1
    );
    Section { title: "Job ids", summary, notes: Vec::new() }
}

fn show(Section { title, summary, notes }: &Section) {
    output::say(format_args!("\n{title}: {}", output::clean(summary)));
    for note in notes {
        output::say(format_args!("  - {}", output::clean(note)));
    }
}
