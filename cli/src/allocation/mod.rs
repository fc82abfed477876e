//! What `sbatch`, `srun` and `salloc` share in asking for a job and following it.

pub mod finish;
pub mod job;
pub mod signals;

use std::ffi::OsString;
use std::path::Path;

use muster_model::text::shortened;
use muster_proto::step::shell_status;
use muster_proto::{client, pb};
use muster_slurm::job::{JobOptions, Name};
use muster_slurm::{Failure, Result};

use crate::{moment, output};

/// A submission, still without its script and context.
pub fn submit_request(parts: &[JobOptions], kind: pb::JobKind) -> pb::SubmitRequest {
    pb::SubmitRequest {
        idempotency_key: client::idempotency_key(),
        kind: kind.into(),
        parts: parts.iter().map(|part| part.request.encode()).collect(),
        session: nix::unistd::getsid(None).map_or(0, |session| session.as_raw().unsigned_abs()),
        test_only: parts.iter().any(|part| part.test_only),
        ..Default::default()
    }
}

/// Prints the warnings, and the line of `--test-only`.
pub fn announce(request: &pb::SubmitRequest, reply: &pb::SubmitReply) {
    for warning in &reply.warnings {
        output::warn(warning);
    }
    if request.test_only {
        let pb::Forecast { start_time, cpus, nodes, partition } = reply.forecast.clone().unwrap_or_default();
        output::note(format_args!(
            "Job {} to start at {} using {cpus} processors on nodes {nodes} in partition {partition}",
            reply.job,
            moment::show(start_time)
        ));
    }
}

pub fn base_name(program: &OsString) -> Name {
    shortened(&Path::new(program).file_name().unwrap_or(program).to_string_lossy()).into()
}

pub fn exit_with(status: pb::ExitStatus) -> Result {
    match shell_status(status) {
        0 => Ok(()),
        status => Err(Failure::silent(u8::try_from(status).unwrap_or(u8::MAX))),
    }
}
