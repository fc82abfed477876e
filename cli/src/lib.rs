//! Every command, in one program: called as `sbatch`, or as `muster sbatch`, it is `sbatch`.

mod allocation;
mod beside_slurm;
mod commands;
mod console;
mod enclosing;
mod exit;
mod files;
mod job_options;
mod moment;
mod muster;
mod output;
mod progress;
mod prompt;
mod rpc;
mod setup;
mod slurm;
mod slurm_history;
mod steps;
mod syntax;
mod table;
mod view;

use muster_frontend::names;
use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

pub fn main() -> ExitCode {
    let args: Vec<OsString> = std::env::args_os().collect();
    let named = args.iter().take(2).enumerate().find_map(|(at, word)| {
        let name = if at == 0 { Path::new(word).file_name()? } else { word };
        Some((commands::SLURM.iter().find(|command| name == command.name)?, at))
    });
    match named {
        Some((command, at)) => {
            output::set_program(command.name);
            if at > 0 {
                beside_slurm::lead_job_to_muster(command.name, &args[at + 1..]);
            }
            (command.main)(args[at + 1..].to_vec())
        }
        None => muster::main(args),
    }
}

/// Property tests try the same cases in every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
