//! Muster's own commands, as `muster SUBCOMMAND`: one module for each.

mod backup;
mod check;
mod controllers;
mod doctor;
mod events;
mod groups;
mod hosts;
mod import_history;
mod init;
mod join;
mod manuals;
mod migrate;
mod own_manuals;
mod report;
mod restored;
mod simulate;
mod token;
mod up;
mod why;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use muster_proto::tls::ClusterKey;

use crate::allocation::finish;
use crate::console::{print, tell};
use crate::exit::conclude;
use crate::setup::links;

const SLURM_HINT: &str =
    "Slurm's commands work under their own names, and as `muster sbatch`, `muster squeue` and so on.";

/// A workload manager for a lab's cluster, with Slurm's commands
#[derive(Parser)]
#[command(name = "muster", version, arg_required_else_help = true, after_help = SLURM_HINT)]
pub struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a whole cluster on this machine, as any user
    Up(up::Options),
    /// Make this host the head of a new cluster
    Init(init::Options),
    /// Print the command with which another host joins
    Token(token::Options),
    /// Enrol this host in a cluster, as a node or as a controller
    Join(join::Options),
    /// Check a configuration, and show what a reload would change and what scontrol has set over it
    Check {
        /// By default $MUSTER_CONF, or else /etc/muster/muster.toml
        file: Option<PathBuf>,
    },
    /// Look for what breaks small clusters, and name the fix for each
    Doctor(doctor::Options),
    /// Move a site over from the Slurm that runs on this host: configuration, accounts, reservations and history
    Migrate(migrate::Options),
    /// Convert a slurm.conf, and the gres.conf beside it, to a muster.toml on standard output
    ImportSlurm {
        #[arg(value_name = "SLURM_CONF")]
        file: PathBuf,
    },
    /// Load Slurm's ended jobs, for sacct, sreport and fair share; none is loaded twice
    ImportHistory {
        /// The output of `sacct -a -D -S 1970-01-02 -E now -s BF,CA,CD,DL,F,NF,OOM,PR,RQ,RS,RV,TO --json`, plain or gzipped,
        /// or - for standard input
        file: PathBuf,
    },
    /// Say why a job is waiting, or why it ended
    Why {
        /// A job id, like 12 or 12_3
        job: String,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Show each node group's size, troubles and node-hours
    Groups {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Show which controller leads and which lag, or go on from a single survivor
    Controllers(controllers::Options),
    /// List the hosts whose certificates count: nodes and login hosts, but not launched nodes
    Hosts,
    /// Shut hosts out, and let others join under their names; a launched node is released
    Revoke {
        /// A host list, like n1 or 'n[1-4]'
        hosts: String,
    },
    /// Show what has lately happened to jobs, nodes and capacity blocks
    Events {
        /// Go on as more happens
        #[arg(short, long)]
        follow: bool,
        /// Print one JSON object on each line
        #[arg(long)]
        json: bool,
    },
    /// Add up usage over a period, by user, account and partition
    Report(report::Options),
    /// Copy the controller's store to a new file, while it runs
    Backup {
        file: PathBuf,
        /// Replace the file if it exists, without asking
        #[arg(short, long)]
        force: bool,
    },
    /// List, release or cancel the jobs that a restore has held, because they may have run since the backup
    Restored(restored::Options),
    /// Tell the controller of the end of a job, once it is back
    #[command(hide = true)]
    FinishJob(finish::End),
    /// Write the manual pages and bash completions of the Slurm commands
    #[command(hide = true)]
    Manuals { dir: PathBuf },
    /// Replay a workload under one or more policies, with no cluster
    Simulate(simulate::Options),
    /// Write a new cluster key
    Keygen { file: PathBuf },
    /// Fill a folder with sbatch, squeue and the other Slurm names, as links to this program
    Link { dir: PathBuf },
    #[command(hide = true)]
    OwnManuals { share: PathBuf },
}

pub fn main(arguments: Vec<OsString>) -> ExitCode {
    let Arguments { command } = Arguments::parse_from(arguments);
    run(command).unwrap_or_else(|error| {
        tell(format_args!("error: {error:#}"));
        ExitCode::FAILURE
    })
}

fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Up(options) => return block_on(up::run(options)),
        Command::Doctor(options) => return block_on(doctor::run(options)),
        Command::Init(options) => block_on(init::run(options))?,
        Command::Token(options) => token::run(&options)?,
        Command::Join(options) => block_on(join::run(options))?,
        Command::Check { file } => check::run(&file.unwrap_or_else(muster_conf::default_path))?,
        Command::ImportSlurm { file } => {
            let imported = muster_conf::import_slurm(&file)?;
            for note in &imported.notes {
                tell(note);
            }
            print(imported.text.trim_end())?;
        }
        Command::Migrate(options) => return Ok(conclude(migrate::run(&options))),
        Command::ImportHistory { file } => return Ok(conclude(import_history::run(&file))),
        Command::Simulate(options) => return Ok(simulate::main(&options)),
        Command::Why { job, json } => return Ok(conclude(why::run(&job, json))),
        Command::Groups { json } => return Ok(conclude(groups::run(json))),
        Command::Controllers(options) => return Ok(conclude(controllers::run(&options))),
        Command::Hosts => return Ok(conclude(hosts::list())),
        Command::Revoke { hosts } => return Ok(conclude(hosts::revoke(hosts))),
        Command::Events { follow, json } => return Ok(conclude(events::run(follow, json))),
        Command::Report(options) => return Ok(conclude(report::run(&options))),
        Command::Backup { file, force } => return Ok(conclude(backup::run(&file, force))),
        Command::Restored(options) => return Ok(conclude(restored::run(&options))),
        Command::FinishJob(end) => return Ok(conclude(end.keep_trying())),
        Command::Manuals { dir } => return Ok(conclude(manuals::write(&dir))),
        Command::Keygen { file } => ClusterKey::generate(&file).map(drop)?,
        Command::OwnManuals { share } => own_manuals::write(&share)?,
        Command::Link { dir } => links::slurm_names(&dir)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn block_on<T>(task: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    muster_proto::client::runtime()?.block_on(task)
}

/// For JSON: `null` for a time that is not known.
fn known(time: i64) -> Option<i64> {
    (time != 0).then_some(time)
}
