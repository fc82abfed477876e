//! Running one of the site's programs on the controller's host.

use std::process::Stdio;
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;

const MAX_OUTPUT_BYTES: u64 = 64 << 10;

/// Kills the program and what it has started, unless it has ended by itself.
struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(group) = self.0 {
            let _ = killpg(group, Signal::SIGKILL);
        }
    }
}

/// Its standard error is the controller's. Returns what it has printed if its output is a pipe, or else how it failed.
pub async fn run(command: &mut Command, input: &[u8], limit: Duration) -> Result<Vec<u8>, String> {
    let spawned = command.stdin(Stdio::piped()).process_group(0).kill_on_drop(true).spawn();
    let mut child = spawned.map_err(|error| format!("cannot be run: {error}"))?;
    let mut group = Group(child.id().map(|id| Pid::from_raw(id.cast_signed())));
    let stdin = child.stdin.take();
    let stdout = child.stdout.take();
    let feed = async {
        if let Some(mut stdin) = stdin {
            // A program need not read it.
            let _ = stdin.write_all(input).await;
        }
        Ok(())
    };
    let finish = async {
        let ((), output) = tokio::try_join!(feed, read_output(stdout))?;
        Ok::<_, String>((output, child.wait().await.map_err(|error| error.to_string())?))
    };
    let late = |_| format!("was killed after {} s", limit.as_secs_f32().ceil());
    let (output, status) = tokio::time::timeout(limit, finish).await.map_err(late)??;
    group.0 = None;
    if status.success() { Ok(output) } else { Err(format!("failed ({status})")) }
}

async fn read_output(pipe: Option<impl AsyncRead + Unpin>) -> Result<Vec<u8>, String> {
    let mut output = Vec::new();
    if let Some(pipe) = pipe {
        pipe.take(MAX_OUTPUT_BYTES + 1).read_to_end(&mut output).await.map_err(|error| error.to_string())?;
    }
    if output.len() as u64 > MAX_OUTPUT_BYTES {
        return Err(format!("printed more than {} KiB", MAX_OUTPUT_BYTES >> 10));
    }
    Ok(output)
}
