//! Reads the options of `sbatch`, `srun` and `salloc`, whose table is in `muster_slurm::job`.
//!
//! A later source beats an earlier one: a script's directives, then the environment, then the command line.

pub mod context;

use std::ffi::OsString;
use std::path::PathBuf;

use muster_model::Arch;
use muster_model::limits::MAX_HET_PARTS;
use muster_model::text::shortened;
use muster_slurm::job::{ALLOC, BATCH, Given, JobOptions, Labels, Name, OPTIONS, RUN, Source, Submitter, id};
use muster_slurm::{Failure, Result};

use crate::syntax::{Found, Syntax};
use crate::{enclosing, files, moment, names, output, rpc};

pub static SBATCH: Syntax<JobOptions> = Syntax {
    scope: BATCH,
    runs_program: true,
    variable: |name| variable(name, "SBATCH", &["SBATCH_"]),
    ..Syntax::new("sbatch", "[: OPTION...]... [SCRIPT [ARGUMENT...]]", "Submit a batch script.", OPTIONS)
};
pub static SRUN: Syntax<JobOptions> = Syntax {
    scope: RUN,
    runs_program: true,
    variable: |name| variable(name, "SLURM", &["SLURM_", "SRUN_"]),
    ..Syntax::new(
        "srun",
        "PROGRAM [ARGUMENT...] [: OPTION... PROGRAM [ARGUMENT...]]...",
        "Run parallel tasks, as a job or as a step of one.",
        OPTIONS,
    )
};
pub static SALLOC: Syntax<JobOptions> = Syntax {
    scope: ALLOC,
    runs_program: true,
    variable: |name| variable(name, "SALLOC", &["SALLOC_"]),
    ..Syntax::new(
        "salloc",
        "[: OPTION...]... [COMMAND [ARGUMENT...]]",
        "Get nodes, run a command or a shell on this host, and give them back.",
        OPTIONS,
    )
};

fn variable(name: &str, stem: &str, own: &[&str]) -> Option<String> {
    match name.split_at(1) {
        ("*", rest) => Some(format!("{stem}{rest}")),
        ("+", rest) => Some(rest.into()),
        _ => own.iter().any(|prefix| name.starts_with(prefix)).then(|| name.into()),
    }
}

/// Whoever runs this command.
pub struct ThisProcess;

impl Submitter for ThisProcess {
    fn read_text(&self, path: &str) -> Result<String> {
        files::read_text(path)
    }

    fn variable(&self, name: &str) -> Result<Option<String>> {
        let value = std::env::var_os(name).filter(|value| !value.is_empty()).map(OsString::into_string);
        value.transpose().map_err(|_| Failure::new(format!("the variable {name} is not UTF-8 text")))
    }

    fn now(&self) -> jiff::Zoned {
        moment::local(moment::now())
    }

    fn warn(&self, text: &str) {
        output::warn(text);
    }
}

/// The options of one part, from one source.
pub type Scanned = Vec<Found<JobOptions>>;

/// Reads the command line and the environment of `srun` or `salloc` into one or more parts. Each part of `srun` has
/// its own command, or else the next part's; `salloc`'s is in every part. Call it before starting a runtime.
pub fn parse(syntax: &Syntax<JobOptions>, args: &[OsString]) -> Result<Vec<JobOptions>> {
    let mut reader = PartReader::new(syntax);
    let mut parts = Vec::new();
    for (given, command) in scan_parts(syntax, args)? {
        let part = reader.start()?;
        let mut part = reader.finish(part, &given)?;
        part.command = command;
        parts.push(part);
    }
    for at in (1..parts.len()).rev() {
        if parts[at - 1].command.is_empty() {
            parts[at - 1].command = parts[at].command.clone();
        }
    }
    Ok(parts)
}

/// Splits a command line at each `:` into options and operands.
pub fn scan_parts(syntax: &Syntax<JobOptions>, args: &[OsString]) -> Result<Vec<(Scanned, Vec<OsString>)>> {
    let mut parts = Vec::new();
    let mut rest = args.to_vec();
    while parts.len() < MAX_HET_PARTS {
        let (given, mut operands) = syntax.scan(&rest)?;
        let colon = operands.iter().position(|word| word == ":").filter(|&at| at == 0 || syntax.scope == RUN);
        rest = operands.split_off(colon.unwrap_or(operands.len())).into_iter().skip(1).collect();
        parts.push((given, operands));
        if colon.is_none() {
            return Ok(parts);
        }
    }
    Err(too_many_parts())
}

pub fn too_many_parts() -> Failure {
    Failure::new(format!("a heterogeneous job can have at most {MAX_HET_PARTS} parts"))
}

/// Builds the parts of a job in order.
pub struct PartReader<'a> {
    syntax: &'a Syntax<JobOptions>,
    environment: Scanned,
    carried: Vec<Given>,
}

impl<'a> PartReader<'a> {
    pub fn new(syntax: &'a Syntax<JobOptions>) -> Self {
        let mut environment = syntax.scan_environment();
        // Inside a job this variable is the job's name, which its steps do not take.
        if environment.iter().any(|found| found.opt.is(id::JOBID)) {
            environment.retain(|found| !found.opt.is(id::JOB_NAME));
        }
        Self { syntax, environment, carried: Vec::new() }
    }

    /// For a job that does not depend on where it was submitted.
    pub fn without_environment(syntax: &'a Syntax<JobOptions>) -> Self {
        Self { syntax, environment: Vec::new(), carried: Vec::new() }
    }

    /// A part that has only what the earlier ones hand on.
    pub fn start(&self) -> Result<JobOptions> {
        let mut part = JobOptions::new(&ThisProcess);
        for given in &self.carried {
            part.apply(given)?;
        }
        // What is handed on gives way to this part's own choice of memory option.
        part.forget_source(id::MEM);
        Ok(part)
    }

    pub fn apply(&mut self, part: &mut JobOptions, found: &Found<JobOptions>, source: Source) -> Result {
        let given = Given { opt: found.opt, source, text: found.value.clone() };
        if part.apply(&given)? && found.opt.carried && source != Source::Environment {
            self.carried.retain(|earlier| earlier.opt.spec != found.opt.spec);
            self.carried.push(given);
        }
        Ok(())
    }

    /// Lays the environment and the command line over a part, and completes it.
    pub fn finish(&mut self, mut part: JobOptions, command_line: &Scanned) -> Result<JobOptions> {
        for found in self.environment.clone() {
            self.apply(&mut part, &found, Source::Environment).map_err(|failure| {
                let set = self.syntax.variables_of(found.opt).filter(|name| std::env::var_os(name).is_some()).last();
                Failure { message: format!("{} (from {})", failure.message, set.unwrap_or_default()), ..failure }
            })?;
        }
        for found in command_line {
            self.apply(&mut part, found, Source::CommandLine)?;
        }
        if part.verbose {
            for Given { opt, source, text } in &part.given {
                let shown = if text.is_empty() { "set" } else { text };
                output::note(format_args!("{:20}: {shown} ({source:?})", opt.name()));
            }
        }
        part.reconcile()?;
        describe_origin(&mut part.request.labels)?;
        part.settle_container()?;
        if self.syntax.scope == RUN {
            enclosing::carry_into_step(&mut part);
        }
        if let Some(clusters) = &part.clusters {
            rpc::require_own_cluster(clusters)?;
        }
        Ok(part)
    }
}

/// Fills in the `submit_*` fields, and makes `work_dir` absolute.
fn describe_origin(labels: &mut Labels) -> Result {
    labels.work_dir = Some(absolute(labels.work_dir.as_deref().unwrap_or("."))?);
    labels.submit_dir = Some(absolute(".")?);
    labels.submit_host = Some(names::host().into());
    labels.submit_arch = Some(Arch::NATIVE);
    let words: Vec<_> = std::env::args_os().map(|word| word.to_string_lossy().into_owned()).collect();
    labels.submit_line = Some(shortened(&words.join(" ")).into());
    Ok(())
}

/// From the current directory, by the path that that has outside a container.
pub fn absolute(path: &str) -> Result<Name> {
    let here = std::env::current_dir()
        .map_err(|cause| Failure::new(format!("cannot tell the current directory: {cause}; change to another")))?;
    let path: PathBuf = enclosing::folder_on_node(&here).join(path).components().collect();
    path.to_str().map(Name::from).ok_or_else(|| Failure::new(format!("the directory {path:?} is not UTF-8 text")))
}

/// For `sbatch` and `salloc`, whose steps get all but the image and the name from the first part.
pub fn warn_of_later_container_options(parts: &[JobOptions]) {
    let is_own = |part: &JobOptions| part.container != Default::default() && part.container != parts[0].container;
    if parts.iter().skip(1).any(is_own) {
        output::warn(
            "in a later part, --container-* options other than the image and the name have no effect; give them to srun",
        );
    }
}
