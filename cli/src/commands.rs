//! The list of the commands that have Slurm's names.

use std::ffi::OsString;
use std::process::ExitCode;

use crate::exit::{conclude, conclude_launch};
use crate::job_options;
use crate::slurm::{
    sacct, sacctmgr, salloc, sattach, sbatch, sbcast, scancel, scontrol, scrontab, sdiag, seff, sinfo, sprio, squeue,
    sreport, srun, sshare, sstat,
};
use crate::syntax::help::Page;
use crate::table::FieldList;

pub struct Command {
    pub name: &'static str,
    /// Takes the arguments that follow the name.
    pub main: fn(Vec<OsString>) -> ExitCode,
    pub page: fn() -> Page,
    pub fields: fn() -> Vec<FieldList>,
    /// The verbs that the command refuses, each with what to use instead.
    pub refused_verbs: &'static [(&'static str, &'static str)],
}

/// A command whose module has `run` and `SYNTAX`.
macro_rules! command {
    ($module:ident, $fields:expr) => {
        Command {
            name: stringify!($module),
            main: |args| conclude($module::run(&args)),
            page: || $module::SYNTAX.page(),
            fields: $fields,
            refused_verbs: &[],
        }
    };
}

/// A command that runs a program of the user's.
macro_rules! launcher {
    ($module:ident, $syntax:ident) => {
        Command {
            name: stringify!($module),
            main: |args| conclude_launch($module::run(&args)),
            page: || job_options::$syntax.page(),
            fields: Vec::new,
            refused_verbs: &[],
        }
    };
}

pub const SLURM: &[Command] = &[
    launcher!(sbatch, SBATCH),
    launcher!(srun, SRUN),
    launcher!(salloc, SALLOC),
    command!(squeue, squeue::field_lists),
    command!(sinfo, sinfo::field_lists),
    command!(scancel, Vec::new),
    Command { refused_verbs: scontrol::REFUSED_VERBS, ..command!(scontrol, scontrol::field_lists) },
    command!(sacct, sacct::field_lists),
    command!(sstat, Vec::new),
    command!(seff, Vec::new),
    command!(sacctmgr, sacctmgr::field_lists),
    command!(sprio, sprio::field_lists),
    command!(sshare, sshare::field_lists),
    command!(scrontab, Vec::new),
    command!(sreport, sreport::field_lists),
    command!(sdiag, Vec::new),
    command!(sbcast, Vec::new),
    command!(sattach, Vec::new),
];

/// What `muster link` makes.
pub fn slurm_names() -> impl Iterator<Item = &'static str> {
    SLURM.iter().map(|command| command.name)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_container_gets_every_command() {
        assert!(super::slurm_names().eq(muster_slurm::COMMANDS));
    }
}
