//! Telling the controller how an `srun`'s or `salloc`'s job has ended, however long it is away.
//!
//! The user's command does not wait for that. It leaves a process behind, `muster finish-job`, which goes on trying.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use muster_proto::client::{self, Client};
use muster_proto::pb;
use muster_slurm::Result;
use nix::time::ClockId;
use tonic::Status;

use crate::output;
use crate::rpc::Controller;

/// Between looks at whether the daemon's socket, and so the cluster, is still there.
const ROUND: Duration = Duration::from_secs(5);

#[derive(clap::Args, Clone, Copy)]
pub struct End {
    job: u32,
    code: u32,
    signal: u32,
    #[arg(action = clap::ArgAction::Set)]
    cancelled: bool,
    /// In milliseconds of the host's monotonic clock
    at: u64,
}

impl End {
    pub fn now(job: u32, exit: pb::ExitStatus, cancelled: bool) -> Self {
        Self { job, code: exit.code, signal: exit.signal, cancelled, at: monotonic_millis() }
    }

    pub async fn report(self, client: &Client) {
        if !self.send(client).await.is_err_and(|status| client::is_transient(&status)) {
            return;
        }
        match self.leave_behind() {
            Ok(()) => {
                output::warn(format_args!("the end of job {} will go on record when the controller is back", self.job))
            }
            Err(cause) => output::warn(format_args!("the end of job {} is not on record: {cause}", self.job)),
        }
    }

    async fn send(self, client: &Client) -> std::result::Result<(), Status> {
        let attempt = || async move {
            let request = pb::FinishJobRequest {
                job: self.job,
                exit: Some(pb::ExitStatus { code: self.code, signal: self.signal }),
                cancelled: self.cancelled,
                ended_ago_millis: monotonic_millis().saturating_sub(self.at),
            };
            client.control().finish_job(request).await
        };
        client.retry(attempt).await.map(drop)
    }

    fn leave_behind(self) -> std::io::Result<()> {
        // The controller may be away for an upgrade, which has replaced this program's file.
        let mut command = Command::new("/proc/self/exe");
        command.arg0("muster").arg("finish-job");
        command.args([self.job, self.code, self.signal].map(|number| number.to_string()));
        command.args([self.cancelled.to_string(), self.at.to_string()]);
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        command.process_group(0).spawn().map(drop)
    }

    /// `muster finish-job`.
    pub fn keep_trying(self) -> Result {
        loop {
            let Controller { client, runtime } = Controller::connect()?.with_patience(ROUND);
            match runtime.block_on(self.send(&client)) {
                Err(status) if client::is_transient(&status) => std::thread::sleep(ROUND / 10),
                result => return Ok(result?),
            }
        }
    }
}

/// Unlike an `Instant`, this can be handed to another process.
fn monotonic_millis() -> u64 {
    ClockId::CLOCK_MONOTONIC.now().map_or(0, |time| Duration::from(time).as_millis() as u64)
}
