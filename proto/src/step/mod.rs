//! What the agent, a step's supervisor and `srun` have in common. Nothing here needs a runtime.

pub mod frame;
pub mod layout;
pub mod pairs;
pub mod seal;

use muster_model::{Attempt, JobId, RunKey};

use crate::pb;

/// The version of `step.proto`. Each side serves every version up to its own.
pub const VERSION: u32 = 1;
/// The most input that one frame carries.
pub const PIECE_BYTES: usize = 64 << 10;
/// The pieces of input that `srun` may send before a node has passed them on.
pub const INPUT_WINDOW: usize = 16;
/// The advice that ends each message about a step whose MPI programs cannot be served.
pub const FOR_INDEPENDENT_TASKS: &str = "if the tasks are not meant to be ranks of one program, use --mpi=none";
/// With this argument, `muster-step` prints why its user could not start a container.
pub const CHECK_CONTAINERS_MODE: &str = "--check-containers";
/// With this argument, it fails unless the system has a PMIx library that is new enough.
pub const CHECK_PMIX_MODE: &str = "--check-pmix";

/// With this, a cache of images and a number of seconds, it evicts the layers that have been unused for that long.
pub const EVICT_IMAGES_MODE: &str = "--evict-images";

/// In a container, its `Enclosure`.
pub const ENCLOSURE_FILE: &str = "/.muster/enclosure";

/// For a node that is still to be upgraded.
pub const NO_CONTAINERS_YET: &str = "its musterd is too old to run containers; upgrade it, or use --exclude";

/// This variable names a folder that the node puts before the `PATH` of a script's login environment.
pub const PATH_PREFIX_VARIABLE: &str = "MUSTER_PATH_PREFIX";

pub fn run_key(key: Option<pb::RunKey>) -> RunKey {
    let key = key.unwrap_or_default();
    RunKey { job: JobId(key.job), attempt: Attempt(key.attempt) }
}

pub fn wire_key(key: RunKey) -> Option<pb::RunKey> {
    Some(pb::RunKey { job: key.job.0, attempt: key.attempt.0 })
}

pub fn fault(kind: pb::FaultKind, message: impl Into<String>) -> pb::Fault {
    pb::Fault { kind: kind.into(), message: message.into() }
}

/// The exit status as a shell gives it, which is also the order of "the highest exit status".
pub fn shell_status(status: pb::ExitStatus) -> u32 {
    if status.signal == 0 { status.code } else { 128 + status.signal.min(127) }
}
