//! Between the core's types and the gRPC messages. No I/O, so that the simulators speak exactly as the daemon does.

mod account_filter;
pub mod accounts;
pub mod admin;
pub mod certificates;
pub mod cluster;
pub mod environment;
pub mod explain;
pub mod fencing;
pub mod gpus;
pub mod hosts;
pub mod import;
pub mod jobs;
pub mod notices;
pub mod orders;
pub mod pages;
pub mod priorities;
pub mod reports;
pub mod request;
pub mod steps;
pub mod tallies;
pub mod tres;

use muster_core::{Refusal, RefusalKind};
use muster_model::Timestamp;
use tonic::{Code, Status};

pub fn code(refusal: &Refusal) -> Code {
    match refusal.kind {
        RefusalKind::Invalid => Code::InvalidArgument,
        RefusalKind::NotFound => Code::NotFound,
        RefusalKind::Denied => Code::PermissionDenied,
        RefusalKind::WrongState => Code::FailedPrecondition,
        RefusalKind::Ended => Code::Aborted,
        RefusalKind::Busy => Code::ResourceExhausted,
    }
}

/// The message travels in a header, so what it quotes of a request is cut short.
pub fn status(refusal: Refusal) -> Status {
    Status::new(code(&refusal), refusal.message.chars().take(1000).collect::<String>())
}

fn seconds(time: Option<Timestamp>) -> i64 {
    time.map_or(0, Timestamp::secs)
}

fn text(name: &Option<muster_core::domain::Name>) -> Option<String> {
    name.as_deref().map(String::from)
}
