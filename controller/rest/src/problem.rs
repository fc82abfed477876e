//! Why a request is refused: an HTTP status, Slurm's error number, and Muster's own words.

use std::fmt::Display;

use hyper::StatusCode;
use muster_frontend::json::documents::Error;
use muster_model::ParseError;
use muster_model::text::shortened;
use muster_slurm::{Failure, errors};
use tonic::{Code, Status};

pub type Result<T> = std::result::Result<T, Problem>;

#[derive(Debug, Clone)]
pub struct Problem {
    pub status: StatusCode,
    pub number: i32,
    pub description: String,
    /// The field or parameter at fault, if one is.
    source: String,
}

impl Problem {
    pub fn new(status: StatusCode, number: i32, description: impl Display) -> Self {
        Self { status, number, description: shortened(&description.to_string()).into(), source: String::new() }
    }

    /// The request was understood, and cannot be granted.
    pub fn refused(number: i32, description: impl Display) -> Self {
        let status =
            if number == errors::INVALID_JOB_ID { StatusCode::NOT_FOUND } else { StatusCode::UNPROCESSABLE_ENTITY };
        Self::new(status, number, description)
    }

    pub fn bad_token(description: impl Display) -> Self {
        Self::new(StatusCode::NETWORK_AUTHENTICATION_REQUIRED, errors::AUTHENTICATION, description)
    }

    pub fn unavailable(description: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, errors::NO_CONTROLLER, description)
    }

    pub fn at(self, source: &str) -> Self {
        Self { source: shortened(source).into(), ..self }
    }

    /// Slurm has another number for a user who may not change a job or a node.
    pub fn of_update(self) -> Self {
        if self.number == errors::ACCESS_DENIED { Self { number: errors::INVALID_USER, ..self } } else { self }
    }
}

impl From<Problem> for Error {
    fn from(Problem { number, description, source, .. }: Problem) -> Self {
        Self { description, error_number: number, error: errors::phrase(number).unwrap_or_default(), source }
    }
}

impl From<Failure> for Problem {
    fn from(failure: Failure) -> Self {
        Self::refused(errors::number_of(&failure.message), failure.message)
    }
}

impl From<ParseError> for Problem {
    fn from(error: ParseError) -> Self {
        Failure::from(error).into()
    }
}

impl From<Status> for Problem {
    fn from(status: Status) -> Self {
        match status.code() {
            _ if muster_proto::client::is_transient(&status) => Self::unavailable(status.message()),
            Code::Unimplemented => Self::unavailable("the controller that leads is older than this one; upgrade it"),
            Code::Internal | Code::Unknown => {
                Self::new(StatusCode::INTERNAL_SERVER_ERROR, errors::INTERNAL, status.message())
            }
            _ => Failure::from(status).into(),
        }
    }
}
