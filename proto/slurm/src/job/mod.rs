//! What a job asks for, from an option's spelling to the request that the controller keeps. `table` has a row for each.

mod distribution;
mod field;
mod mail;
mod table;
mod types;
mod updates;
pub mod values;

use std::sync::LazyLock;

use jiff::Zoned;
use muster_model::{Span, hostlist};

pub use self::distribution::{Distribution, NodeOrder, SocketOrder};
pub use self::mail::{MailType, MailTypes};
pub use self::table::{Ask, JobOptions, JobRequest, Labels, Template, id};
pub use self::types::*;
use self::values::Value;
use crate::keys::Key;
use crate::option::{Effect, Opt, OptionId};
use crate::{Failure, Result};

/// The bits of `sbatch`, `srun` and `salloc` in [`Opt::scope`].
pub const BATCH: u8 = 1;
pub const RUN: u8 = 2;
pub const ALLOC: u8 = 4;

/// Of the variables of a row, `*_X` stands for SBATCH_X, SLURM_X and SALLOC_X, and `+X` is read by all three commands.
pub const OPTIONS: &[&[Opt<JobOptions>]] = table::OPTIONS;

/// The keys of `scontrol update JobId=...`. An abbreviation stands for the first that it fits.
pub static KEYS: LazyLock<Vec<Key<JobChange>>> = LazyLock::new(|| {
    let mut rows: Vec<&[Key<JobChange>]> = table::KEYS.to_vec();
    rows.sort_by_key(|keys| keys.first().map(|key| (!key.selects, key.names.to_lowercase())));
    rows.concat()
});

/// What reading a value may need from the place where it was typed.
pub trait Submitter: Sync {
    fn read_text(&self, path: &str) -> Result<String>;
    /// `None` if it is unset or empty.
    fn variable(&self, name: &str) -> Result<Option<String>>;
    fn now(&self) -> Zoned;
    fn warn(&self, text: &str);
}

/// Where an option was given. A later source beats an earlier one.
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

/// An option that is in force.
#[derive(Clone)]
pub struct Given {
    pub opt: &'static Opt<JobOptions>,
    pub source: Source,
    pub text: String,
}

impl JobOptions {
    /// Returns false, and changes nothing, if a stronger source has given the option.
    pub fn apply(&mut self, given: &Given) -> Result<bool> {
        let Given { opt, source, text } = given;
        let id = OptionId(opt.spec);
        if self.source(id) > Some(*source) {
            return Ok(false);
        }
        self.applying = *source;
        match opt.effect {
            Effect::Works(set) => set(self, text)?,
            Effect::None => self.submitter.warn(&opt.objection()),
            Effect::Refused => return Err(Failure::new(opt.objection()).with_status(255)),
            Effect::Help | Effect::Usage | Effect::Version => {}
        }
        self.forget_source(id);
        self.given.push(given.clone());
        Ok(true)
    }

    pub fn find(&self, id: OptionId) -> Option<&Given> {
        self.given.iter().find(|given| given.opt.is(id))
    }

    pub fn source(&self, id: OptionId) -> Option<Source> {
        self.find(id).map(|given| given.source)
    }

    pub fn is_on_command_line(&self, id: OptionId) -> bool {
        self.source(id) == Some(Source::CommandLine)
    }

    /// The option's value stays, but any source may now replace it.
    pub fn forget_source(&mut self, id: OptionId) {
        self.given.retain(|given| !given.opt.is(id));
    }

    /// Settles what depends on several options, once all have been applied.
    pub fn reconcile(&mut self) -> Result {
        if self.request.ask.nodelist.is_none()
            && let Some(path) = self.submitter.variable("SLURM_HOSTFILE")?
        {
            self.request.ask.nodelist = Some(values::host_file(&path, self.submitter)?.into());
        }
        if self.request.ask.has_arbitrary_distribution() {
            self.match_hosts_to_tasks()?;
        }
        self.fit_nodes_to_tasks();
        Ok(())
    }

    fn match_hosts_to_tasks(&mut self) -> Result {
        let tasks_were_typed = self.source(id::NTASKS).is_some_and(|source| source != Source::Environment);
        let ask = &mut self.request.ask;
        let missing =
            || Failure::new("--distribution=arbitrary needs a host for each task, in --nodelist or SLURM_HOSTFILE");
        let mut hosts = hostlist::expand(ask.nodelist.as_deref().ok_or_else(missing)?)?;
        match ask.tasks.filter(|_| tasks_were_typed) {
            Some(tasks) if tasks as usize > hosts.len() => return Err(missing()),
            Some(tasks) => hosts.truncate(tasks as usize),
            None => ask.tasks = Some(hosts.len() as u32),
        }
        ask.nodelist = Some(hostlist::compress(hosts).into());
        Ok(())
    }

    /// Every node runs at least one task.
    fn fit_nodes_to_tasks(&mut self) {
        let inherits_tasks = self.source(id::NTASKS) == Some(Source::Environment);
        let inherits_nodes = self.source(id::NODES) == Some(Source::Environment);
        let ask = &mut self.request.ask;
        let (Some(tasks), Some(nodes)) = (ask.tasks, ask.min_nodes) else { return };
        if tasks < nodes && !inherits_nodes {
            if inherits_tasks {
                ask.tasks = None;
                return;
            }
            self.submitter.warn(&format!("can't run {tasks} processes on {nodes} nodes, setting nnodes to {tasks}"));
        }
        ask.min_nodes = Some(nodes.min(tasks));
        ask.max_nodes = ask.max_nodes.map(|most| most.min(tasks));
    }

    /// One of the three memory options replaces another from a weaker source, and conflicts with one from its own.
    fn set_memory(&mut self, own: OptionId, memory: MemoryNeed) -> Result {
        let others = [id::MEM, id::MEM_PER_CPU, id::MEM_PER_GPU].into_iter().filter(|&other| other != own);
        match others.filter_map(|other| self.source(other)).max() {
            Some(source) if source == self.applying && source != Source::Environment => {
                return Err(Failure::new("--mem, --mem-per-cpu, and --mem-per-gpu are mutually exclusive."));
            }
            Some(source) if source > self.applying => {}
            _ => self.request.ask.memory = Some(memory),
        }
        Ok(())
    }
}

impl Ask {
    /// `nodelist` then names a host for each task.
    pub fn has_arbitrary_distribution(&self) -> bool {
        self.distribution.as_ref().is_some_and(Distribution::is_arbitrary)
    }

    /// `2` or `2-4`.
    fn set_nodes(&mut self, text: &str) -> Result {
        let (least, most) = values::node_range(text)?;
        self.min_nodes = Some(least);
        self.max_nodes = Some(most);
        Ok(())
    }

    /// Where no time is given, a variable may have it.
    fn set_switches(&mut self, value: Value) -> Result {
        for name in ["SLURM_WAIT4SWITCH", "SALLOC_WAIT4SWITCH", "SBATCH_WAIT4SWITCH"] {
            if let Some(wait) = value.submitter.variable(name)? {
                self.switch_wait = Some(values::switch_wait(&wait).map_err(|failure| failure.within(name))?);
            }
        }
        self.set_switch_count_and_wait(value.text)
    }

    /// `2` or `2@10:00`.
    fn set_switch_count_and_wait(&mut self, text: &str) -> Result {
        let (count, wait) = text.split_once('@').map_or((text, None), |(count, wait)| (count, Some(wait)));
        self.switches = Some(values::parse_number("switches", count)?);
        if let Some(wait) = wait.map(values::switch_wait).transpose()?.or(self.switch_wait) {
            self.set_switch_wait(wait);
        }
        Ok(())
    }

    /// Not to wait at all is to have no wish.
    fn set_switch_wait(&mut self, wait: Span) {
        self.switch_wait = Some(wait);
        if wait == Span::ZERO {
            self.switches = Some(0);
        }
    }

    /// `SOCKETS[:CORES[:THREADS]]`, where `*` is any.
    fn set_node_shape(&mut self, value: Value) -> Result {
        let mut parts = value.text.splitn(3, ':').map(|part| value.part(part));
        self.sockets_per_node = parts.next().filter(|part| part.text != "*").map(values::positive).transpose()?;
        self.cores_per_socket = parts.next().filter(|part| part.text != "*").map(values::positive).transpose()?;
        parts.next().map_or(Ok(()), values::threads_per_core)
    }

    /// `cpu=4,gres/gpu:a100=1`.
    fn set_tres_per_task(&mut self, text: &str) -> Result {
        const OPTION: &str = "tres-per-task";
        for item in text.split(',').map(|item| item.replace('=', ":")) {
            if let Some(count) = item.strip_prefix("cpu:") {
                self.cpus_per_task = Some(values::parse_positive(OPTION, count)?);
            } else if let Some(gpus) = item.strip_prefix("gres/gpu:").or_else(|| item.strip_prefix("gres:gpu:")) {
                self.gpus_per_task = Some(gpus.into());
            } else {
                let cause = format_args!("{item:?} is not supported; give cpu=N or gres/gpu=N");
                return Err(values::invalid(OPTION, cause));
            }
        }
        Ok(())
    }
}

/// One key of a [`Template`].
pub struct Setting {
    /// As in `partition=gpu`.
    pub text: String,
    pub ask: Ask,
}

impl Setting {
    /// A count of nodes takes the place of both ends of a range, and GPUs that of the other ways to ask for them.
    fn new(text: String, mut ask: Ask) -> Self {
        ask.max_nodes = ask.min_nodes;
        let is_gpu = |item: &str| item.trim_start_matches("gres/").split([':', '=']).next() == Some("gpu");
        if ask.gres.as_deref().is_some_and(|gres| gres.split(',').any(is_gpu)) {
            [ask.gpus, ask.gpus_per_node, ask.gpus_per_task] = std::array::from_fn(|_| Some("".into()));
        }
        Self { text, ask }
    }
}

/// What the keys of `scontrol update JobId=...` ask for.
pub struct JobChange {
    pub submitter: &'static dyn Submitter,
    /// The lists of `JobId` and `UserId`, as typed.
    pub jobs: Option<String>,
    pub users: Option<String>,
    pub request: JobRequest,
    /// The seconds to add to the time limit.
    pub time_limit_change: Option<i64>,
    pub array_throttle: Option<u32>,
    pub cpus: Option<u32>,
    pub end_time: Option<i64>,
}

impl JobChange {
    pub fn new(submitter: &'static dyn Submitter) -> Self {
        Self {
            submitter,
            jobs: None,
            users: None,
            request: JobRequest::default(),
            time_limit_change: None,
            array_throttle: None,
            cpus: None,
            end_time: None,
        }
    }
}

#[cfg(test)]
mod tests;
