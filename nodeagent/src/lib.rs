//! `musterd`: offers this node to the controller, starts a supervisor for each step, and vouches for local users.

mod agent;
mod cgroups;
mod containers;
mod controllers;
mod events;
mod examination;
mod gpus;
mod hardware;
mod health;
mod hooks;
mod image_caches;
mod job_files;
mod jobs;
mod leftovers;
mod link;
mod memory;
mod names;
mod pause;
mod peers;
mod private_folders;
mod proxy;
mod scripts;
mod settings;
mod spool;
mod ssh;
mod startup;
mod supervisor_memory;
mod supervisors;
mod usage;
mod users;

use std::io::{IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;

/// Muster's node agent. It runs in the foreground and logs to standard error.
#[derive(Debug, Parser)]
#[command(version)]
pub struct Options {
    /// The node's name [default: the short host name]
    #[arg(long)]
    name: Option<String>,
    /// The configuration file [default: /etc/muster/muster.toml]
    #[arg(long, env = "MUSTER_CONF")]
    conf: Option<PathBuf>,
    /// Enrol with this token, in place of a configuration file and a key. Other users can read it here, so it is good
    /// only once; in MUSTER_JOIN_TOKEN they cannot
    #[arg(long, value_name = "TOKEN")]
    join: Option<String>,
    /// Where the node keeps its record of jobs, in place of spool_dir
    #[arg(long, value_name = "DIR")]
    spool_dir: Option<PathBuf>,
    /// Where the node's socket goes, in place of run_dir
    #[arg(long, value_name = "DIR")]
    run_dir: Option<PathBuf>,
    /// Believe declared hardware, change nothing on this host, run none of the site's programs, and end all jobs on exit
    #[arg(long)]
    trial: bool,
    /// Print the cores and GPUs that this host has, as JSON, and exit
    #[arg(long)]
    print_hardware: bool,
    /// With --print-hardware: count only these hardware threads, such as 0-3,8
    #[arg(long, value_name = "LIST", requires = "print_hardware")]
    within: Option<muster_model::Indices>,
    /// With --print-hardware: leave the other part empty
    #[arg(long, value_name = "PART", requires = "print_hardware", hide = true)]
    only: Option<hardware::Part>,
    /// Read cards for the agent that started this process
    #[arg(long, hide = true)]
    read_gpus: bool,
}

pub fn main() -> ExitCode {
    let options = Options::parse();
    let result = if options.print_hardware {
        hardware::print(options.only, options.within.as_ref())
    } else if options.read_gpus {
        hardware::serve_readings()
    } else {
        serve(options)
    };
    if let Err(error) = &result {
        let _ = writeln!(std::io::stderr(), "musterd: error: {error:#}");
    }
    ExitCode::from(u8::from(result.is_err()))
}

fn serve(options: Options) -> anyhow::Result<()> {
    let log = tracing_subscriber::fmt().with_writer(std::io::stderr).with_ansi(std::io::stderr().is_terminal());
    let log = log.with_target(false).log_internal_errors(false);
    // The journal stamps each line itself.
    if std::env::var_os("JOURNAL_STREAM").is_some() {
        log.without_time().init()
    } else {
        log.init()
    }
    // Keeps keys and users' environments out of core files. Another user's daemon holds only that user's.
    if nix::unistd::geteuid().is_root() {
        nix::sys::prctl::set_dumpable(false)?;
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(agent::serve(options));
    // A thread may be waiting on a hung mount.
    runtime.shutdown_background();
    result
}
