//! The program's modes.

use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use muster_proto::step::{CHECK_CONTAINERS_MODE, CHECK_PMIX_MODE, EVICT_IMAGES_MODE};

use crate::{forkserver, log, pmix, receive};

pub fn main() -> ExitCode {
    let operand = |position: usize| std::env::args_os().nth(1 + position).unwrap_or_default();
    let result = match std::env::args_os().nth(1).as_ref().and_then(|mode| mode.to_str()) {
        Some("--serve") => forkserver::serve(),
        Some(pmix::HOST_MODE) => pmix::host(),
        Some(pmix::VERSION_MODE) => pmix::print_version(),
        Some(CHECK_PMIX_MODE) => pmix::check_version(),
        Some(receive::RECEIVE_MODE) => return receive::receive(),
        // SAFETY: no thread has been started.
        #[allow(unsafe_code)]
        Some(muster_container::KEEP_MODE) => match unsafe { muster_container::keep() } {
            Ok(status) => return status,
            Err(error) => Err(error),
        },
        Some(muster_container::SWEEP_MODE) => muster_container::sweep(operand(1).as_ref()),
        Some(EVICT_IMAGES_MODE) => match operand(2).to_string_lossy().parse() {
            Ok(seconds) => muster_container::evict_unused(operand(1).as_ref(), Duration::from_secs(seconds)),
            Err(error) => Err(std::io::Error::other(error)),
        },
        Some(CHECK_CONTAINERS_MODE) => {
            muster_container::check().or_else(|problem| writeln!(std::io::stdout(), "{problem:#}"))
        }
        Some("--version" | "-V") => writeln!(std::io::stdout(), "muster-step {}", env!("CARGO_PKG_VERSION")),
        _ => Err(std::io::Error::other("musterd starts this program; to run a step, use srun")),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            log(error);
            ExitCode::FAILURE
        }
    }
}
