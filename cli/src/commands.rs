//! The commands that have Slurm's names.

use std::ffi::OsString;
use std::process::ExitCode;

use crate::shared::failure::conclude;
use crate::{sacct, salloc, sbatch, scancel, scontrol, seff, sinfo, sprio, squeue, srun, sshare, sstat};

pub struct Command {
    pub name: &'static str,
    /// Takes the arguments that follow the name.
    pub main: fn(Vec<OsString>) -> ExitCode,
}

pub const SLURM: &[Command] = &[
    Command { name: "sbatch", main: |args| conclude(sbatch::run(&args)) },
    Command { name: "srun", main: srun::main },
    Command { name: "salloc", main: salloc::main },
    Command { name: "squeue", main: |args| conclude(squeue::run(&args)) },
    Command { name: "sinfo", main: |args| conclude(sinfo::run(&args)) },
    Command { name: "scancel", main: |args| conclude(scancel::run(&args)) },
    Command { name: "scontrol", main: |args| conclude(scontrol::run(&args)) },
    Command { name: "sacct", main: |args| conclude(sacct::run(&args)) },
    Command { name: "sstat", main: |args| conclude(sstat::run(&args)) },
    Command { name: "sprio", main: |args| conclude(sprio::run(&args)) },
    Command { name: "sshare", main: |args| conclude(sshare::run(&args)) },
    Command { name: "seff", main: |args| conclude(seff::run(&args)) },
];

/// What `muster link` makes.
pub fn slurm_names() -> impl Iterator<Item = &'static str> {
    SLURM.iter().map(|command| command.name)
}
