//! `muster SUBCOMMAND`: setting up, trying and checking a cluster.

mod check;
mod doctor;
mod init;
mod join;
mod link;
mod logind;
mod manual;
mod missing_qos;
mod removals;
mod services;
mod up;

use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use clap::{Parser, Subcommand};
use muster_proto::tls::ClusterKey;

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
    Token(join::TokenOptions),
    /// Enrol this host in a cluster
    Join(join::Options),
    /// Check a configuration, and show what a reload would change and what scontrol has set over it
    Check {
        /// By default $MUSTER_CONF, or else /etc/muster/muster.toml
        file: Option<PathBuf>,
    },
    /// Look for what breaks small clusters, and name the fix for each
    Doctor(doctor::Options),
    /// Convert a slurm.conf, and the gres.conf beside it, to a muster.toml on standard output
    ImportSlurm {
        #[arg(value_name = "SLURM_CONF")]
        file: PathBuf,
    },
    #[command(flatten)]
    Inspect(crate::inspect::Command),
    /// Replay a workload under one or more policies, with no cluster
    Simulate(crate::simulate::Options),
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
        Command::Token(options) => join::token(&options)?,
        Command::Join(options) => block_on(join::run(options))?,
        Command::Check { file } => check::run(&file.unwrap_or_else(muster_conf::default_path))?,
        Command::ImportSlurm { file } => {
            let imported = muster_conf::import_slurm(&file)?;
            imported.notes.iter().for_each(tell);
            print(imported.text.trim_end())?;
        }
        Command::Simulate(options) => return Ok(crate::simulate::main(&options)),
        Command::Inspect(command) => return Ok(command.run()),
        Command::Keygen { file } => ClusterKey::generate(&file).map(drop)?,
        Command::OwnManuals { share } => manual::write(&share)?,
        Command::Link { dir } => link::slurm_names(&dir)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn block_on<T>(task: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    muster_proto::client::runtime()?.block_on(task)
}

/// A line of standard output. A reader that has gone away is no error.
fn print(line: impl std::fmt::Display) -> anyhow::Result<()> {
    match writeln!(std::io::stdout(), "{line}") {
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write the output"),
    }
}

/// A line of standard error.
fn tell(line: impl std::fmt::Display) {
    let _ = writeln!(std::io::stderr(), "muster: {line}");
}

fn short_host_name() -> anyhow::Result<String> {
    let name = nix::unistd::gethostname().context("cannot learn this host's name")?;
    Ok(name.to_string_lossy().split('.').next().unwrap_or_default().into())
}

/// Reads a configuration and the key that it names.
fn load_with_key(path: &std::path::Path) -> anyhow::Result<(muster_conf::Config, ClusterKey)> {
    let config = muster_conf::load(path)?.config;
    let key = ClusterKey::load(config.key_file.as_deref().context("the configuration names no key")?)?;
    Ok((config, key))
}
