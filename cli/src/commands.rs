//! The commands that have Slurm's names.

use std::ffi::OsString;
use std::process::ExitCode;

use crate::shared::failure::conclude;
use crate::{salloc, sbatch, srun};

pub struct Command {
    pub name: &'static str,
    /// Takes the arguments that follow the name.
    pub main: fn(Vec<OsString>) -> ExitCode,
}

pub const SLURM: &[Command] = &[
    Command { name: "sbatch", main: |args| conclude(sbatch::run(&args)) },
    Command { name: "srun", main: srun::main },
    Command { name: "salloc", main: salloc::main },
];

/// What `muster link` makes.
pub fn slurm_names() -> impl Iterator<Item = &'static str> {
    SLURM.iter().map(|command| command.name)
}
