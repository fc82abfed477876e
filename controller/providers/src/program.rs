//! Runs a program of the site's, within a time, and keeps what it said.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::time::Duration;

use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use crate::Error;

const MAX_OUTPUT_BYTES: u64 = 32 << 20;
const KEPT_ERROR_BYTES: u64 = 4096;
/// `EX_TEMPFAIL` of sysexits.h.
const SHORTFALL_STATUS: i32 = 75;

/// What becomes of a program whose caller stops waiting for it.
#[derive(Clone, Copy, PartialEq)]
pub enum IfAbandoned {
    GoesOn,
    /// For a release, which could otherwise hit a node that the next leader has launched again.
    IsKilled,
}

/// Kills a process group when it is dropped.
struct Killer(Option<u32>);

impl Killer {
    fn disarm(&mut self) {
        self.0 = None;
    }
}

impl Drop for Killer {
    fn drop(&mut self) {
        kill_group(self.0);
    }
}

fn kill_group(leader: Option<u32>) {
    if let Some(leader) = leader {
        let _ = killpg(Pid::from_raw(leader.cast_signed()), Signal::SIGKILL);
    }
}

/// Returns the standard output of a program that succeeded.
pub async fn run(
    program: &Path,
    args: &[&str],
    input: &serde_json::Value,
    timeout: Duration,
    if_abandoned: IfAbandoned,
) -> Result<Vec<u8>, Error> {
    let name = program.display();
    let cannot_run = |error: io::Error| Error::Failed(format!("cannot run {name}: {error}"));
    // Files, not pipes: a program may leave a process in the background that keeps them open.
    let mut stdout = memory_file("").map_err(cannot_run)?;
    let mut stderr = memory_file("").map_err(cannot_run)?;
    let spawn = || {
        let mut command = tokio::process::Command::new(program);
        command
            .args(args)
            .stdin(memory_file(&format!("{input}\n"))?)
            .stdout(stdout.try_clone()?)
            .stderr(stderr.try_clone()?);
        command.env_remove("NOTIFY_SOCKET").process_group(0).spawn()
    };
    let mut child = spawn().map_err(cannot_run)?;
    let mut killer = Killer(child.id().filter(|_| if_abandoned == IfAbandoned::IsKilled));
    let outcome = tokio::time::timeout(timeout, child.wait()).await;
    killer.disarm();
    if outcome.is_err() {
        kill_group(child.id());
    }

    let said = String::from_utf8_lossy(&tail(&mut stderr, KEPT_ERROR_BYTES).unwrap_or_default()).into_owned();
    let lines: Vec<String> =
        said.lines().map(|line| line.replace(char::is_control, " ")).filter(|line| !line.trim().is_empty()).collect();
    for line in &lines {
        tracing::info!("{name}: {line}");
    }
    let last = lines.last().map(|line| format!(": {}", line.chars().take(300).collect::<String>())).unwrap_or_default();
    match outcome {
        Err(_) => Err(Error::Unknown(format!("{name} did not finish within {} s{last}", timeout.as_secs_f64()))),
        Ok(Err(error)) => Err(Error::Unknown(format!("lost track of {name}: {error}"))),
        Ok(Ok(status)) if !status.success() => Err(failure(status, &name.to_string(), &last)),
        Ok(Ok(_)) => tail(&mut stdout, MAX_OUTPUT_BYTES)
            .map_err(|error| Error::Unknown(format!("cannot read the output of {name}: {error}"))),
    }
}

fn failure(status: ExitStatus, name: &str, last: &str) -> Error {
    match status.code() {
        Some(SHORTFALL_STATUS) => Error::Shortfall(format!("no capacity{last}")),
        Some(code) => Error::Failed(format!("{name} exited with status {code}{last}")),
        None => Error::Unknown(format!("{name} was killed by signal {}{last}", status.signal().unwrap_or_default())),
    }
}

fn memory_file(text: &str) -> io::Result<File> {
    let mut file = File::from(memfd_create("provider", MFdFlags::MFD_CLOEXEC)?);
    file.write_all(text.as_bytes())?;
    file.rewind()?;
    Ok(file)
}

fn tail(file: &mut File, most: u64) -> io::Result<Vec<u8>> {
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(most)))?;
    let mut bytes = Vec::new();
    file.take(most).read_to_end(&mut bytes)?;
    Ok(bytes)
}
