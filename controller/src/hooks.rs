//! The site's mail and event programs. They run one at a time, and one that is slow only makes its own queue overflow.

mod job_hooks;

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use muster_engine::Mail;
use muster_proto::pb::ClusterEvent;
use tokio::process::Command;
use tokio::sync::mpsc;

use self::job_hooks::JobHooks;
use crate::program;
use crate::runner::Handle;

const QUEUE: usize = 10_000;
const TIMEOUT: Duration = Duration::from_secs(60);
const DEFAULT_MAIL: &str = "/usr/bin/mail";

#[derive(Clone)]
pub struct Hooks {
    pub of_jobs: JobHooks,
    gate: Gate,
    mails: mpsc::Sender<(PathBuf, Mail)>,
    events: mpsc::Sender<(PathBuf, String)>,
}

/// A controller that has been deposed starts no program.
#[derive(Clone)]
struct Gate {
    engine: Handle,
    /// It has given up the lead of its own accord, and no other controller knows of what it has queued.
    may_finish: Arc<AtomicBool>,
}

impl Gate {
    async fn is_open(&self) -> bool {
        self.engine.still_leads().await || self.may_finish.load(Ordering::Relaxed)
    }
}

impl Hooks {
    /// On the runtime of the calling thread.
    pub fn start(engine: Handle) -> Self {
        let gate = Gate { engine, may_finish: Arc::default() };
        let mail_gate = gate.clone();
        let event_gate = gate.clone();
        let (mails, mut mail_queue) = mpsc::channel::<(PathBuf, Mail)>(QUEUE);
        tokio::spawn(async move {
            while let Some((program, mail)) = mail_queue.recv().await
                && mail_gate.is_open().await
            {
                run(Command::new(program).arg("-s").arg(&mail.subject).args(&mail.to).envs(mail.variables), "").await;
            }
        });
        let (events, mut event_queue) = mpsc::channel::<(PathBuf, String)>(QUEUE);
        tokio::spawn(async move {
            let mut batch = Vec::new();
            while event_queue.recv_many(&mut batch, QUEUE).await > 0 && event_gate.is_open().await {
                let mut command = Command::new(&batch[0].0);
                run(&mut command, &batch.drain(..).map(|(_, line)| line).collect::<String>()).await;
            }
        });
        Self { of_jobs: JobHooks::new(gate.clone()), gate, mails, events }
    }

    pub fn let_finish(&self) {
        self.gate.may_finish.store(true, Ordering::Relaxed);
    }

    pub fn mail(&self, program: Option<&Path>, mail: Mail) {
        if self.mails.try_send((program.unwrap_or(Path::new(DEFAULT_MAIL)).into(), mail)).is_err() {
            tracing::warn!("the mail program is {QUEUE} mails behind, so one was dropped");
        }
    }

    /// As `muster events --json` prints it.
    pub fn event(&self, program: &Path, event: &ClusterEvent) {
        let line = serde_json::json!({
            "sequence": event.sequence, "time_millis": event.time_millis, "kind": event.kind, "subject": event.subject, "detail": event.detail,
        });
        if self.events.try_send((program.into(), format!("{line}\n"))).is_err() {
            tracing::warn!("the events hook is {QUEUE} events behind, so one was dropped");
        }
    }
}

async fn run(command: &mut Command, input: &str) {
    if let Err(how) = program::run(command.stdout(Stdio::null()), input.as_bytes(), TIMEOUT).await {
        tracing::warn!("{} {how}; see [hooks] in the configuration", command.as_std().get_program().display());
    }
}
