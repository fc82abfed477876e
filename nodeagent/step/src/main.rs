//! The program's modes. The library beside this file has all else.

use std::io::Write;
use std::process::ExitCode;

fn main() -> ExitCode {
    let result = match std::env::args_os().nth(1).as_ref().and_then(|mode| mode.to_str()) {
        Some("--serve") => muster_step::serve(),
        Some(muster_step::HOST_MODE) => muster_step::host(),
        Some("--version" | "-V") => writeln!(std::io::stdout(), "muster-step {}", env!("CARGO_PKG_VERSION")),
        _ => Err(std::io::Error::other("musterd starts this program; to run a step, use srun")),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            muster_step::log(error);
            ExitCode::FAILURE
        }
    }
}
