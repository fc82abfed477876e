//! Agents on the controller's own host, with made-up shortages and boot times. Several controllers must share that host.

use std::fs;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use muster_conf::{Config, folders};
use muster_model::Span;
use nix::sys::signal::{Signal, kill, killpg};
use nix::sys::socket::getsockopt;
use nix::sys::socket::sockopt::PeerCredentials;
use nix::unistd::Pid;

use crate::ledger::{Entries, Ledger, Ledgers};
use crate::{Error, Instance, Launch, NodeTicket, Provider};

/// This shell stands for the machine: it outlives the controller, and the agent ends with it. It waits for a line
/// that comes only when the launch is on record, so a crash in between leaves nothing running.
const MACHINE: &str = r#"trap exit TERM; read -r _ || exit; sleep "$0" || exit; "$@" </dev/null; exit"#;
const STOP_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Local {
    agent: PathBuf,
    capacity: Option<u32>,
    max_per_request: Option<u32>,
    boot_time: Span,
    spool_dir: PathBuf,
    run_dir: PathBuf,
    /// For logs and interruptions.
    folder: PathBuf,
    ledger: Ledger,
}

impl Local {
    /// `agent` is the path of `musterd`.
    pub fn new(group: &str, config: &Config, agent: PathBuf, ledgers: Arc<dyn Ledgers>) -> Self {
        let (capacity, max_per_request, boot_time) =
            match config.groups.get(group).and_then(|group| group.provider.as_ref()) {
                Some(&muster_conf::Provider::Local { capacity, max_per_request, boot_time }) => {
                    (capacity, max_per_request, boot_time)
                }
                _ => (None, None, None),
            };
        let spool_dir = config.spool_dir.clone();
        let run_dir = config.run_dir.clone();
        let folder = config.state_dir.join("providers/local");
        let ledger = Ledger::new(ledgers, "local", group);
        let boot_time = boot_time.unwrap_or_default();
        Self { agent, capacity, max_per_request, boot_time, spool_dir, run_dir, folder, ledger }
    }

    fn start(&self, request: &Launch, entries: &mut Entries) -> Result<(Vec<Instance>, Vec<Child>), Error> {
        entries.instances.retain(|instance| self.is_there(instance));
        if let Some(answer) = entries.repeated(request) {
            return Ok((answer?, Vec::new()));
        }
        let free = self.capacity.unwrap_or(u32::MAX).saturating_sub(entries.instances.len() as u32);
        let count = free.min(self.max_per_request.unwrap_or(u32::MAX)).min(request.nodes.len() as u32);
        if count < request.min.max(1) {
            return Err(Error::Shortfall(format!("no capacity: {} needed, {count} to be had", request.min.max(1))));
        }
        let mut instances = Vec::new();
        let mut machines = Vec::new();
        for ticket in &request.nodes[..count as usize] {
            if entries.instances.iter().any(|instance| instance.node == ticket.name) {
                return Err(Error::Failed(format!("an earlier {} is still running", ticket.name)));
            }
            let machine = self
                .machine(ticket)
                .map_err(|error| Error::Failed(format!("cannot start {}: {error}", ticket.name)))?;
            let id = format!("{}-{}", machine.id(), start_time(machine.id()).unwrap_or_default());
            instances.push(Instance {
                node: ticket.name.clone(),
                id,
                token: Some(request.token.clone()),
                ..Default::default()
            });
            machines.push(machine);
        }
        entries.add(request, &instances);
        Ok((instances, machines))
    }

    fn machine(&self, ticket: &NodeTicket) -> io::Result<Child> {
        self.wipe(&ticket.name);
        fs::create_dir_all(&self.folder)?;
        let log = fs::File::create(self.folder.join(format!("{}.log", ticket.name)))?;
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", MACHINE, &self.boot_time.secs_f64().to_string()]).arg(&self.agent).args([
            "--trial",
            "--name",
            &ticket.name,
        ]);
        shell.arg("--spool-dir").arg(own_folder(&self.spool_dir, &ticket.name));
        shell.arg("--run-dir").arg(own_folder(&self.run_dir, &ticket.name));
        shell.env("MUSTER_JOIN_TOKEN", &ticket.join_token).env_remove("MUSTER_CONF").env_remove("NOTIFY_SOCKET");
        shell.stdin(Stdio::piped()).stdout(log.try_clone()?).stderr(log).process_group(0).spawn()
    }

    /// A killed agent leaves its jobs running, and the machine is not gone before they are. This has their supervisors end
    /// them, and returns whether there were any.
    fn stop_leftovers(&self, node: &str) -> bool {
        let Ok(folder) = fs::File::open(own_folder(&self.spool_dir, node).join("supervisors")) else { return false };
        // The spool's own path may be too long for a socket's address.
        let sockets = fs::read_dir(format!("/proc/self/fd/{}", folder.as_raw_fd())).into_iter().flatten().flatten();
        let mut has_any = false;
        for stream in sockets.filter_map(|socket| UnixStream::connect(socket.path()).ok()) {
            if let Ok(peer) = getsockopt(&stream, PeerCredentials) {
                has_any |= kill(Pid::from_raw(peer.pid()), Signal::SIGTERM).is_ok();
            }
        }
        has_any
    }

    fn is_there(&self, instance: &Instance) -> bool {
        process(instance).is_some() || self.stop_leftovers(&instance.node)
    }

    /// Each launch is a new machine.
    fn wipe(&self, node: &str) {
        let _ = folders::remove(&own_folder(&self.spool_dir, node));
        let _ = fs::remove_dir_all(own_folder(&self.run_dir, node));
        let _ = fs::remove_file(self.interruption(node));
    }

    /// Making this file acts out the warning of a spot market.
    fn interruption(&self, node: &str) -> PathBuf {
        self.folder.join(format!("{node}.interrupt"))
    }

    async fn stop(&self, own: &[Instance]) -> Result<(), Error> {
        for signal in [Signal::SIGTERM, Signal::SIGKILL] {
            for group in own.iter().filter_map(process) {
                let _ = killpg(group, signal);
            }
            let deadline = Instant::now() + STOP_TIMEOUT;
            while own.iter().any(|instance| self.is_there(instance)) && Instant::now() < deadline {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        }
        match own.iter().find(|instance| self.is_there(instance)) {
            Some(stuck) => Err(Error::Unknown(format!("the agent of {} does not stop", stuck.node))),
            None => Ok(()),
        }
    }
}

#[async_trait::async_trait]
impl Provider for Local {
    async fn launch(&self, request: &Launch) -> Result<Vec<Instance>, Error> {
        let own = self.clone();
        let request = request.clone();
        let (instances, machines) = self.ledger.edit(move |entries| own.start(&request, entries)).await??;
        for mut machine in machines {
            // One that has died already is missing from the next list.
            let _ = machine.stdin.take().map(|mut gate| gate.write_all(b"\n"));
            std::thread::spawn(move || machine.wait());
        }
        Ok(instances)
    }

    async fn release(&self, instances: &[Instance]) -> Result<(), Error> {
        let mut own = self.list().await?;
        own.retain(|own| instances.iter().any(|instance| instance.id == own.id));
        self.stop(&own).await
    }

    async fn list(&self) -> Result<Vec<Instance>, Error> {
        // A leader that has launched nothing needs the folder too, for an interruption to be put there.
        let _ = fs::create_dir_all(&self.folder);
        let mut instances = self.ledger.edit(|entries| entries.instances.clone()).await?;
        instances.retain(|instance| self.is_there(instance));
        for instance in &mut instances {
            instance.interrupted = self.interruption(&instance.node).exists();
        }
        Ok(instances)
    }

    async fn shut_down(&self) {
        if let Err(error) = async { self.stop(&self.ledger.copy().await?.instances).await }.await {
            tracing::warn!("cannot stop the local agents: {error}");
        }
    }
}

fn own_folder(pattern: &Path, node: &str) -> PathBuf {
    Path::new(&pattern.to_string_lossy().replace("%n", "")).join(format!("local-{node}"))
}

/// An id is the process's id and start time, so that it never comes to mean another process.
fn process(instance: &Instance) -> Option<Pid> {
    let (pid, started) = instance.id.split_once('-')?;
    let pid: u32 = pid.parse().ok()?;
    (start_time(pid)? == started).then(|| Pid::from_raw(pid.cast_signed()))
}

/// None if the process has ended.
fn start_time(pid: u32) -> Option<String> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let mut fields = stat.rsplit_once(") ")?.1.split(' ');
    fields.next().filter(|state| *state != "Z")?;
    fields.nth(18).map(Into::into)
}
