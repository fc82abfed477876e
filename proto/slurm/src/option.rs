//! A row of a command's table of options.

use crate::Result;

/// Stores a value, which is empty for a flag and for an optional value that was left out.
pub type Setter<T> = fn(&mut T, &str) -> Result;

pub enum Effect<T> {
    Works(Setter<T>),
    /// Accepted with a warning.
    None,
    Refused,
    Help,
    Usage,
    Version,
}

/// A row of a command's table, from which its parsing, help and documentation all come.
pub struct Opt<T> {
    /// The spellings, then the value: `-D, --chdir, --workdir=DIR` or `--nice[=N]`.
    pub spec: &'static str,
    /// What the option does, or why it does not.
    pub help: &'static str,
    pub effect: Effect<T>,
    /// The variables that set it, with spaces between; a later one wins.
    pub variables: &'static str,
    /// Where commands share a table, a bit for each that has this option.
    pub scope: u8,
    /// Not one of Slurm's, so it never makes a prefix of one of Slurm's ambiguous.
    pub own: bool,
    /// One part of a heterogeneous job hands it on to the next.
    pub carried: bool,
    /// The option chooses or describes a job, and can mean nothing for a step.
    pub job_only: bool,
    /// The value may name a file, which could be a pipe and so must be read only once.
    pub reads_file: bool,
}

/// Names a row, for code that asks whether or where that option was given.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct OptionId(pub(crate) &'static str);

impl<T> Opt<T> {
    const fn new(spec: &'static str, help: &'static str, effect: Effect<T>) -> Self {
        Self {
            spec,
            help,
            effect,
            variables: "",
            scope: u8::MAX,
            own: false,
            carried: false,
            job_only: false,
            reads_file: false,
        }
    }

    pub const fn works(spec: &'static str, help: &'static str, set: Setter<T>) -> Self {
        Self::new(spec, help, Effect::Works(set))
    }

    pub const fn env(mut self, variables: &'static str) -> Self {
        self.variables = variables;
        self
    }

    pub const fn only(mut self, scope: u8) -> Self {
        self.scope = scope;
        self
    }

    pub const fn own(mut self) -> Self {
        self.own = true;
        self
    }

    pub const fn carried(mut self) -> Self {
        self.carried = true;
        self
    }

    pub const fn job_only(mut self) -> Self {
        self.job_only = true;
        self
    }

    pub const fn reads_file(mut self) -> Self {
        self.reads_file = true;
        self
    }

    pub fn is(&self, id: OptionId) -> bool {
        self.spec == id.0
    }

    /// What to tell whoever gives an option that has no effect, or is refused.
    pub fn objection(&self) -> String {
        let verdict = if matches!(self.effect, Effect::Refused) { "is not supported" } else { "has no effect" };
        format!("--{} {verdict}: {}", self.name(), self.help)
    }

    pub fn spellings(&self) -> impl Iterator<Item = &'static str> + use<T> {
        spellings(self.spec)
    }

    pub fn long_names(&self) -> impl Iterator<Item = &'static str> + use<T> {
        self.spellings().filter_map(|spelling| spelling.strip_prefix("--"))
    }

    /// The first long name, without its dashes.
    pub fn name(&self) -> &'static str {
        long_name(self.spec)
    }

    pub fn allows_value(&self) -> bool {
        self.spec.contains('=')
    }

    pub fn needs_value(&self) -> bool {
        self.spec.split_once('=').is_some_and(|(names, _)| !names.ends_with('['))
    }
}

fn spellings(spec: &'static str) -> impl Iterator<Item = &'static str> {
    spec[..spec.find(['=', '[']).unwrap_or(spec.len())].split(", ")
}

pub(crate) fn long_name(spec: &'static str) -> &'static str {
    spellings(spec).find_map(|spelling| spelling.strip_prefix("--")).unwrap_or(spec)
}

/// An option that asks for what Muster does anyway.
pub const fn satisfied<T>(spec: &'static str, help: &'static str) -> Opt<T> {
    Opt::works(spec, help, |_, _| Ok(()))
}

pub const fn no_effect<T>(spec: &'static str, why: &'static str) -> Opt<T> {
    Opt::new(spec, why, Effect::None)
}

pub const fn refused<T>(spec: &'static str, why: &'static str) -> Opt<T> {
    Opt::new(spec, why, Effect::Refused)
}

pub const fn help<T>(spec: &'static str) -> Opt<T> {
    Opt::new(spec, "show this help", Effect::Help)
}

pub const fn usage<T>() -> Opt<T> {
    Opt::new("--usage", "show a short form of this help", Effect::Usage)
}

pub const fn version<T>() -> Opt<T> {
    Opt::new("-V, --version", "show the version", Effect::Version)
}

/// The body of most setters.
pub fn set<V>(field: &mut V, value: impl Into<V>) -> Result {
    *field = value.into();
    Ok(())
}
