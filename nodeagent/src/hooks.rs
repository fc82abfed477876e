//! Runs the site's programs: prolog, epilog and health check.

use std::io::{Read, Seek};
use std::path::Path;
use std::process::Stdio;

use muster_model::Span;
use muster_proto::step::variables::{Variables, pairs};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::process::Command;

const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const REASON_BYTES: u64 = 200;

/// The error says how it failed, with the last line that it printed.
pub async fn run(program: &Path, variables: &Variables, limit: Span) -> Result<(), String> {
    let describe = |error: std::io::Error| format!("{} cannot be run: {error}", program.display());
    // Not a pipe, which a daemon that the program starts would hold open.
    let mut output =
        std::fs::File::from(memfd_create(c"output", MFdFlags::MFD_CLOEXEC).map_err(|errno| describe(errno.into()))?);
    let mut command = Command::new(program);
    command.env_clear().env("PATH", PATH).envs(pairs(&variables.0));
    command
        .stdin(Stdio::null())
        .stdout(output.try_clone().map_err(describe)?)
        .stderr(output.try_clone().map_err(describe)?);
    let mut child = command.current_dir("/").process_group(0).kill_on_drop(true).spawn().map_err(describe)?;
    let how = match tokio::time::timeout(limit.into(), child.wait()).await {
        Ok(Ok(status)) if status.success() => return Ok(()),
        Ok(Ok(status)) => format!("failed ({status})"),
        Ok(Err(error)) => return Err(describe(error)),
        Err(_) => {
            child.id().map(|group| killpg(Pid::from_raw(group.cast_signed()), Signal::SIGKILL));
            format!("took more than {limit}")
        }
    };
    let mut tail = Vec::new();
    let length = output.metadata().map_or(0, |file| file.len());
    let _ = output
        .seek(std::io::SeekFrom::Start(length.saturating_sub(REASON_BYTES)))
        .and_then(|_| output.take(REASON_BYTES).read_to_end(&mut tail));
    Err(match String::from_utf8_lossy(&tail).trim().lines().last() {
        Some(line) => format!("{} {how}: {}", program.display(), line.replace(char::is_control, " ")),
        None => format!("{} {how}", program.display()),
    })
}
