//! How a command ends early.

use std::fmt::Display;
use std::process::ExitCode;

use muster_model::ParseError;

use super::output;

pub type Result<T = ()> = std::result::Result<T, Failure>;

/// An exit status, and one line for standard error unless the message is empty.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub status: u8,
    pub message: String,
    /// The message starts its line, without the command's name.
    pub is_bare: bool,
}

impl Failure {
    /// With status 1.
    pub fn new(message: impl Display) -> Self {
        Self { status: 1, message: message.to_string(), is_bare: false }
    }

    /// All has been said already.
    pub fn silent(status: u8) -> Self {
        Self { status, message: String::new(), is_bare: false }
    }

    pub fn with_status(self, status: u8) -> Self {
        Self { status, ..self }
    }

    /// With the status that this variable holds, if it holds one.
    pub fn with_status_from(self, variable: &str) -> Self {
        let chosen = std::env::var(variable).ok().and_then(|text| text.parse().ok()).filter(|&status| status > 0);
        Self { status: chosen.unwrap_or(self.status), ..self }
    }

    /// Puts `context: ` in front of the message.
    pub fn within(self, context: impl Display) -> Self {
        Self { message: format!("{context}: {}", self.message), ..self }
    }

    /// As Slurm reports a failed call of its library: `slurm_load_jobs error: ...`. Tools match on the line's start.
    pub fn of_call(self, call: &str) -> Self {
        Self { is_bare: true, ..self.within(call) }
    }

    pub fn report(&self) {
        if self.is_bare {
            output::tell(&self.message);
        } else if !self.message.is_empty() {
            output::error(&self.message);
        }
    }
}

impl From<ParseError> for Failure {
    fn from(error: ParseError) -> Self {
        Self::new(error)
    }
}

impl From<tonic::Status> for Failure {
    fn from(status: tonic::Status) -> Self {
        Self::new(if status.message().is_empty() { status.code().description() } else { status.message() })
    }
}

/// For `sbatch`, `srun` and `salloc`: `SLURM_EXIT_ERROR` sets their own failures apart from those of what they run.
pub fn conclude_launch(result: Result) -> ExitCode {
    conclude(result.map_err(|failure| {
        let own = failure.status == 1 && !failure.message.is_empty();
        if own { failure.with_status_from("SLURM_EXIT_ERROR") } else { failure }
    }))
}

/// Reports a command's result, and gives its exit status.
pub fn conclude(result: Result) -> ExitCode {
    let Err(failure) = result else { return ExitCode::SUCCESS };
    failure.report();
    ExitCode::from(failure.status)
}
