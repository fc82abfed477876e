//! `musterctld`: holds the cluster's state and decides.
//!
//! While this controller leads, one thread, the `runner`, owns the engine. The `service`s hand it requests and reports,
//! and the `providers` and `hooks` carry out what it asks for. All of those last for one term, and the `front` sends each
//! call to the present ones, or to the controller that leads. Commands and agents are served on separate threads, so
//! that thousands of agents connecting at once hold up no command.

mod configuration;
mod daemon;
mod front;
mod hooks;
mod life;
mod listeners;
mod program;
mod providers;
mod runner;
mod service;
mod serving;
mod token_key;

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use clap::Parser;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

/// Muster's controller. It runs in the foreground and logs to standard error; SIGHUP reloads the configuration.
#[derive(Parser)]
#[command(version)]
pub struct Arguments {
    /// The cluster's muster.toml [default: $MUSTER_CONF, or /etc/muster/muster.toml]
    #[arg(long, value_name = "FILE")]
    conf: Option<PathBuf>,
    /// Start from a file that `muster backup` wrote. The state folder must hold no store yet.
    #[arg(long, value_name = "FILE")]
    restore: Option<PathBuf>,
    /// End with the parent process, and leave none of a local provider's nodes behind
    #[arg(long)]
    trial: bool,
    /// Log each job's submission, start and end
    #[arg(long, short)]
    verbose: bool,
}

pub fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let level = if arguments.verbose { tracing::Level::DEBUG } else { tracing::Level::INFO };
    // openraft warns of each failed call, several times a second while a controller is down.
    let library = if arguments.verbose { LevelFilter::WARN } else { LevelFilter::OFF };
    let own =
        Targets::new().with_target("muster", level).with_target("openraft", library).with_default(LevelFilter::WARN);
    let log = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_target(false)
        .with_ansi(std::io::stderr().is_terminal());
    // The journal stamps each line itself.
    let log = if std::env::var_os("JOURNAL_STREAM").is_some() { log.without_time().boxed() } else { log.boxed() };
    tracing_subscriber::registry().with(log).with(own).init();

    match listeners::runtime().context("cannot start").and_then(|runtime| runtime.block_on(life::run(arguments))) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("musterctld: error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
