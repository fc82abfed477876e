//! The options of `sbatch`, `srun` and `salloc`: one table, and the typed result of reading it.
//!
//! A later source beats an earlier one: a script's directives, then the environment, then the command line.

mod context;
mod resources;
mod table;
mod tasks;
mod unsupported;
pub mod values;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use muster_model::limits::{MAX_HET_PARTS, MAX_TEXT_BYTES};
use muster_model::{Arch, hostlist};
use muster_proto::pb;

use crate::shared::failure::{Failure, Result};
use crate::shared::getopt::{Found, Opt, Syntax};
use crate::shared::{names, output, rpc};

const BATCH: u8 = 1;
const RUN: u8 = 2;
const ALLOC: u8 = 4;

const TABLES: &[&[Opt<JobOptions>]] = &[table::JOB, resources::RESOURCES, tasks::TASKS, unsupported::UNSUPPORTED];

// In the tables, `*_X` stands for SBATCH_X, SLURM_X and SALLOC_X, and `+X` is read by all three commands.
pub static SBATCH: Syntax<JobOptions> = Syntax {
    scope: BATCH,
    runs_program: true,
    variable: |name| variable(name, "SBATCH", &["SBATCH_"]),
    ..Syntax::new("sbatch", "[: OPTION...]... [SCRIPT [ARGUMENT...]]", "Submit a batch script.", TABLES)
};
pub static SRUN: Syntax<JobOptions> = Syntax {
    scope: RUN,
    runs_program: true,
    variable: |name| variable(name, "SLURM", &["SLURM_", "SRUN_"]),
    ..Syntax::new(
        "srun",
        "PROGRAM [ARGUMENT...] [: OPTION... PROGRAM [ARGUMENT...]]...",
        "Run parallel tasks, as a job or as a step of one.",
        TABLES,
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
        TABLES,
    )
};

fn variable(name: &str, stem: &str, own: &[&str]) -> Option<String> {
    match name.split_at(1) {
        ("*", rest) => Some(format!("{stem}{rest}")),
        ("+", rest) => Some(rest.into()),
        _ => own.iter().any(|prefix| name.starts_with(prefix)).then(|| name.into()),
    }
}

/// The options that one part of a heterogeneous job hands on to the next.
const CARRIED: &str = "account acquire begin chdir clusters comment deadline dependency disable-status distribution \
    epilog error exclude export export-file get-user-env hold ignore-pbs immediate input job-name kill-on-bad-exit \
    kill-on-invalid-dep label mem mpi nice no-requeue no-shell open-mode output parsable priority prolog propagate pty \
    qos quiet quit-on-interrupt requeue reservation share-id signal task-epilog task-prolog test-only time time-min \
    unbuffered verbose wait wckey wrap";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Default)]
pub enum Source {
    /// A `#PBS` or `#BSUB` line.
    ForeignDirective,
    Directive,
    /// An input variable. For `srun` inside a job, most of these describe the job rather than ask for anything.
    Environment,
    #[default]
    CommandLine,
}

/// What one part of a job, or a whole ordinary job, asks for.
#[derive(Debug, Clone, Default)]
pub struct JobOptions {
    /// With `work_dir` (absolute) and the `submit_*` fields filled in; `name` and `command` are the caller's to default.
    /// `stdin`, `stdout` and `stderr` are as typed.
    pub request: pb::JobRequest,
    /// The program or script, and its arguments.
    pub command: Vec<OsString>,
    pub quiet: bool,
    pub verbose: u8,
    pub test_only: bool,
    pub clusters: Option<String>,

    pub parsable: bool,
    /// `sbatch --wait`.
    pub wait_for_end: bool,
    pub wrap: Option<String>,
    pub ignore_foreign_directives: bool,

    /// How long to wait for resources; a second where `--immediate` has no value.
    pub immediate: Option<Duration>,
    pub no_shell: bool,
    /// `--bell` or `--no-bell`.
    pub bell: Option<bool>,
    /// `salloc --kill-command`: the signal for the command when the job is revoked.
    pub kill_command: Option<i32>,

    pub job_id: Option<pb::JobSelector>,
    pub het_groups: Vec<u32>,
    pub relative: Option<u32>,
    pub exact: bool,
    /// `--exclusive=allocation`, which says nothing of the step.
    pub exclusive_job_only: bool,
    /// Those that `srun` neither acts on nor passes on.
    pub ignored_signals: Vec<i32>,
    pub overlap: bool,
    pub external_launcher: bool,
    pub multi_prog: bool,
    pub label: bool,
    pub unbuffered: bool,
    pub pty: bool,
    pub preserve_env: bool,
    pub disable_status: bool,
    pub quit_on_interrupt: bool,
    pub kill_on_bad_exit: bool,
    /// `srun --wait`: how long the other tasks may outlive the first.
    pub wait_after_first: Option<Duration>,
    /// These four are as typed.
    pub mpi: Option<String>,
    pub cpu_bind: Option<String>,
    pub mem_bind: Option<String>,
    pub gpu_bind: Option<String>,
    pub task_prolog: Option<String>,
    pub task_epilog: Option<String>,
    /// Programs that `srun` itself runs before and after the step.
    pub prolog: Option<String>,
    pub epilog: Option<String>,

    export: Option<String>,
    export_file: Option<String>,
    login_environment: bool,
    propagate: Option<Vec<&'static str>>,
    given: Vec<(&'static str, Source, String)>,
    /// Where the option that is being applied came from.
    applying: Source,
}

/// The options of one part, from one source.
pub type Given = Vec<Found<JobOptions>>;

/// Reads the command line and the environment of `srun` or `salloc` into one or more parts. Each part of `srun` has
/// its own command, or else the next part's; `salloc`'s is in every part. Call it before starting a runtime.
pub fn parse(syntax: &Syntax<JobOptions>, args: &[OsString]) -> Result<Vec<JobOptions>> {
    let mut reader = PartReader::new(syntax);
    let mut parts = Vec::new();
    for (given, command) in scan_parts(syntax, args)? {
        let part = reader.start()?;
        parts.push(JobOptions { command, ..reader.finish(part, &given)? });
    }
    for at in (1..parts.len()).rev() {
        if parts[at - 1].command.is_empty() {
            parts[at - 1].command = parts[at].command.clone();
        }
    }
    Ok(parts)
}

/// Splits a command line at each `:` into options and operands.
pub fn scan_parts(syntax: &Syntax<JobOptions>, args: &[OsString]) -> Result<Vec<(Given, Vec<OsString>)>> {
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
    environment: Given,
    carried: Vec<(Found<JobOptions>, Source)>,
}

impl<'a> PartReader<'a> {
    pub fn new(syntax: &'a Syntax<JobOptions>) -> Self {
        let mut environment = syntax.scan_environment();
        // Inside a job this variable is the job's name, which its steps do not take.
        if syntax.scope == RUN && environment.iter().any(|found| found.opt.name() == "jobid") {
            environment.retain(|found| found.opt.name() != "job-name");
        }
        Self { syntax, environment, carried: Vec::new() }
    }

    /// A part that has only what the earlier ones hand on.
    pub fn start(&mut self) -> Result<JobOptions> {
        let mut part = JobOptions::default();
        for (found, source) in std::mem::take(&mut self.carried) {
            self.apply(&mut part, &found, source)?;
        }
        // What is handed on gives way to this part's own choice of memory option.
        part.given.retain(|(name, ..)| *name != "mem");
        Ok(part)
    }

    pub fn apply(&mut self, part: &mut JobOptions, found: &Found<JobOptions>, source: Source) -> Result {
        let name = found.opt.name();
        if part.source(name) > Some(source) {
            return Ok(());
        }
        part.applying = source;
        self.syntax.apply(part, found).map_err(|failure| match source {
            Source::Environment => {
                let set = self.syntax.variables_of(found.opt).filter(|name| std::env::var_os(name).is_some()).last();
                Failure { message: format!("{} (from {})", failure.message, set.unwrap_or_default()), ..failure }
            }
            _ => failure,
        })?;
        part.given.retain(|(given, ..)| *given != name);
        part.given.push((name, source, found.value.clone()));
        if source != Source::Environment && CARRIED.split(' ').any(|carried| carried == name) {
            self.carried.retain(|(earlier, _)| earlier.opt.name() != name);
            self.carried.push((found.clone(), source));
        }
        Ok(())
    }

    /// Lays the environment and the command line over a part, and completes it.
    pub fn finish(&mut self, mut part: JobOptions, command_line: &Given) -> Result<JobOptions> {
        for found in self.environment.clone() {
            self.apply(&mut part, &found, Source::Environment)?;
        }
        for found in command_line {
            self.apply(&mut part, found, Source::CommandLine)?;
        }
        for (name, source, value) in part.given.iter().filter(|_| part.verbose > 0) {
            output::note(format_args!("{name:20}: {} ({source:?})", if value.is_empty() { "set" } else { value }));
        }
        part.list_arbitrary_hosts()?;
        part.fit_nodes_to_tasks();
        part.locate()?;
        if let Some(clusters) = &part.clusters {
            rpc::require_own_cluster(clusters)?;
        }
        Ok(part)
    }
}

impl JobOptions {
    /// Where the option of this long name came from, if it was given: `source("ntasks")`.
    pub fn source(&self, name: &str) -> Option<Source> {
        self.given.iter().find(|(given, ..)| *given == name).map(|(_, source, _)| *source)
    }

    fn list_arbitrary_hosts(&mut self) -> Result {
        let tasks_were_typed = self.source("ntasks").is_some_and(|source| source != Source::Environment);
        let request = &mut self.request;
        if request.nodelist.is_none()
            && let Some(file) = std::env::var_os("SLURM_HOSTFILE").filter(|file| !file.is_empty())
        {
            let file = file.to_str().ok_or_else(|| Failure::new("the variable SLURM_HOSTFILE is not UTF-8 text"))?;
            request.nodelist = Some(values::host_file(file)?);
        }
        if !request.distribution.as_deref().is_some_and(|layout| layout.starts_with("arbitrary")) {
            return Ok(());
        }
        let missing =
            || Failure::new("--distribution=arbitrary needs a host for each task, in --nodelist or SLURM_HOSTFILE");
        let mut hosts = hostlist::expand(request.nodelist.as_deref().ok_or_else(missing)?)?;
        match request.tasks.filter(|_| tasks_were_typed) {
            Some(tasks) if tasks as usize > hosts.len() => return Err(missing()),
            Some(tasks) => hosts.truncate(tasks as usize),
            None => request.tasks = Some(hosts.len() as u32),
        }
        request.nodelist = Some(hostlist::compress(hosts));
        Ok(())
    }

    /// Every node runs at least one task.
    fn fit_nodes_to_tasks(&mut self) {
        let (Some(tasks), Some(nodes)) = (self.request.tasks, self.request.min_nodes) else { return };
        let inherited = |name| self.source(name) == Some(Source::Environment);
        if tasks < nodes && inherited("ntasks") && !inherited("nodes") {
            self.request.tasks = None;
            return;
        }
        if tasks < nodes && !inherited("nodes") {
            output::warn(format_args!("can't run {tasks} processes on {nodes} nodes, setting nnodes to {tasks}"));
        }
        self.request.min_nodes = Some(nodes.min(tasks));
        self.request.max_nodes = self.request.max_nodes.map(|most| most.min(tasks));
    }

    fn locate(&mut self) -> Result {
        let here = std::env::current_dir()
            .map_err(|cause| Failure::new(format!("cannot tell the current directory: {cause}; change to another")))?;
        let request = &mut self.request;
        request.work_dir = Some(absolute(&here, request.work_dir.as_deref().unwrap_or("."))?);
        request.submit_dir = Some(absolute(&here, ".")?);
        request.submit_host = Some(names::host());
        request.submit_arch = Some(Arch::NATIVE.to_string());
        let words: Vec<_> = std::env::args_os().map(|word| word.to_string_lossy().into_owned()).collect();
        request.submit_line = Some(shortened(words.join(" ")));
        Ok(())
    }
}

/// Cuts text that is only for people to read down to what the controller keeps.
pub fn shortened(mut text: String) -> String {
    let end = (0..=MAX_TEXT_BYTES.min(text.len())).rev().find(|&at| text.is_char_boundary(at));
    text.truncate(end.unwrap_or(0));
    text
}

fn absolute(base: &Path, path: &str) -> Result<String> {
    let path: PathBuf = base.join(path).components().collect();
    path.into_os_string()
        .into_string()
        .map_err(|path| Failure::new(format!("the directory {path:?} is not UTF-8 text")))
}
