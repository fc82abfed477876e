//! The commands that have Slurm's names.

use std::ffi::OsString;
use std::process::ExitCode;

use crate::shared::failure::{conclude, conclude_launch};
use crate::shared::help::Page;
use crate::table::FieldList;
use crate::{
    options, sacct, sacctmgr, salloc, sbatch, scancel, scontrol, seff, sinfo, sprio, squeue, srun, sshare, sstat,
};

pub struct Command {
    pub name: &'static str,
    /// Takes the arguments that follow the name.
    pub main: fn(Vec<OsString>) -> ExitCode,
    pub page: fn() -> Page,
    pub fields: fn() -> Vec<FieldList>,
}

/// A command whose module has `run` and `SYNTAX`.
macro_rules! command {
    ($module:ident, $fields:expr) => {
        Command {
            name: stringify!($module),
            main: |args| conclude($module::run(&args)),
            page: || $module::SYNTAX.page(),
            fields: $fields,
        }
    };
}

pub const SLURM: &[Command] = &[
    Command {
        name: "sbatch",
        main: |args| conclude_launch(sbatch::run(&args)),
        page: || options::SBATCH.page(),
        fields: Vec::new,
    },
    Command { name: "srun", main: srun::main, page: || options::SRUN.page(), fields: Vec::new },
    Command { name: "salloc", main: salloc::main, page: || options::SALLOC.page(), fields: Vec::new },
    command!(squeue, squeue::field_lists),
    command!(sinfo, sinfo::field_lists),
    command!(scancel, Vec::new),
    command!(scontrol, scontrol::field_lists),
    command!(sacct, sacct::field_lists),
    command!(sstat, Vec::new),
    command!(seff, Vec::new),
    command!(sacctmgr, sacctmgr::field_lists),
    command!(sprio, sprio::field_lists),
    command!(sshare, sshare::field_lists),
];

/// What `muster link` makes.
pub fn slurm_names() -> impl Iterator<Item = &'static str> {
    SLURM.iter().map(|command| command.name)
}
