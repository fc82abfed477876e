//! `muster up`: a controller and its agents as children of this process.

mod config;
mod descendants;
mod place;

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use descendants::{Descendants, Event};
use muster_conf::Config;
use muster_model::hostlist;
use muster_proto::client::{Client, Control};
use muster_proto::pb;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use place::Place;

use crate::console::tell;

const START_TIMEOUT: Duration = Duration::from_secs(60);
/// Thousands of agents that start at once on a few cores only make each other time out.
const WAVE: usize = 64;
const POLL: Duration = Duration::from_millis(5);

#[derive(clap::Args)]
pub struct Options {
    /// How many nodes [default: 4]
    #[arg(long, short = 'N', value_name = "N", conflicts_with = "config", value_parser = clap::value_parser!(u32).range(1..=config::MAX_AGENTS as i64))]
    nodes: Option<u32>,
    /// The cores of each node [default: 4]; with --config, of those that declare none
    #[arg(long, short = 'c', value_name = "C", value_parser = clap::value_parser!(u32).range(1..=4096))]
    cpus: Option<u32>,
    /// Keep jobs, history and logs in this folder between runs
    #[arg(long)]
    dir: Option<PathBuf>,
    /// Take groups, partitions and policy from this muster.toml; none of its hosts, paths or programs is used
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Run this with the Slurm names on PATH, stop the cluster, and return its status
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,
}

struct Cluster {
    place: Place,
    config: Config,
    descendants: Descendants,
    controller: Option<Pid>,
    agents: Vec<(String, Pid)>,
}

pub async fn run(options: Options) -> anyhow::Result<ExitCode> {
    let config = config::wanted(&options)?;
    let descendants = Descendants::new()?;
    let place = Place::new(options.dir.as_deref())?;
    let mut cluster = Cluster { place, config, descendants, controller: None, agents: Vec::new() };
    let outcome = match cluster.start().await {
        Ok(None) => cluster.serve(&options.command).await,
        Ok(Some(signal)) => Ok(ExitCode::from(128 + signal as u8)),
        Err(error) => Err(error),
    };
    cluster.stop().await;
    outcome
}

fn silent(nodes: &[String], cluster: &pb::Cluster) -> Vec<String> {
    let up: HashSet<&str> =
        cluster.nodes.iter().filter(|node| node.responding).map(|node| node.name.as_str()).collect();
    nodes.iter().filter(|node| !up.contains(node.as_str())).cloned().collect()
}

impl Cluster {
    /// Returns the signal that cut it short, if one did.
    async fn start(&mut self) -> anyhow::Result<Option<Signal>> {
        let mut control = Client::at(&self.place.socket()).control();
        let mut tries = 0;
        loop {
            config::localise(&mut self.config, &self.place)?;
            fs::write(self.place.conf(), muster_conf::to_toml(&self.config))
                .context("cannot write the configuration")?;
            self.start_controller()?;
            match self.await_state(&mut control, |_| Vec::new()).await {
                Ok(None) => break,
                // Another program took the port after we had found it free.
                Err(error) if tries < 3 && error.to_string().contains("in use") => tries += 1,
                other => return other,
            }
        }
        for wave in config::agents(&self.config).chunks(WAVE) {
            for node in wave {
                let mut agent = self.daemon("musterd", node)?;
                agent.arg("--name").arg(node).arg("--run-dir").arg(self.config.run_dir.join(node));
                self.agents.push((node.clone(), self.launch(agent, node)?));
            }
            if let Some(signal) = self.await_state(&mut control, |cluster| silent(wave, cluster)).await? {
                return Ok(Some(signal));
            }
        }
        let config = self.config.clone();
        self.await_state(&mut control, |cluster| silent(&config::launched_at_start(&config, cluster), cluster)).await
    }

    fn start_controller(&mut self) -> anyhow::Result<()> {
        self.controller = Some(self.launch(self.daemon("musterctld", "musterctld")?, "musterctld")?);
        Ok(())
    }

    /// In a process group of its own, so that Ctrl-C reaches only us and the user's command.
    fn daemon(&self, program: &str, name: &str) -> anyhow::Result<Command> {
        let path = std::env::current_exe()?.with_file_name(program);
        ensure!(path.exists(), "{} is missing; Muster's four programs must be in one folder", path.display());
        let log = fs::OpenOptions::new().create(true).append(true).open(self.place.log(name))?;
        let mut command = Command::new(path);
        command.arg("--trial").arg("--conf").arg(self.place.conf()).current_dir("/").process_group(0);
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).env_remove("MUSTER_JOIN_TOKEN");
        command.env_remove("NOTIFY_SOCKET").envs(self.place.environment());
        Ok(command)
    }

    fn launch(&self, mut command: Command, name: &str) -> anyhow::Result<Pid> {
        let pid =
            Descendants::spawn(&mut command).with_context(|| format!("cannot start {:?}", command.get_program()))?;
        fs::write(self.place.log(name).with_extension("pid"), format!("{pid}\n"))?;
        Ok(pid)
    }

    /// Waits until the controller answers and `missing` names no node.
    async fn await_state(
        &mut self,
        control: &mut Control,
        missing: impl Fn(&pb::Cluster) -> Vec<String>,
    ) -> anyhow::Result<Option<Signal>> {
        let deadline = Instant::now() + START_TIMEOUT;
        let pause = POLL.max(Duration::from_micros(200) * self.agents.len() as u32);
        loop {
            let answer = tokio::time::timeout(
                Duration::from_secs(5),
                control.get_cluster(pb::ClusterFilter::without_reservations()),
            )
            .await;
            let missing = answer.ok().and_then(Result::ok).map(|cluster| missing(cluster.get_ref()));
            match missing.as_deref() {
                Some([]) => return Ok(None),
                _ if Instant::now() < deadline => {}
                Some(nodes) => {
                    bail!("{} did not come up: {}", hostlist::compress(nodes), self.place.last_words(&nodes[0]))
                }
                None => bail!("musterctld does not answer: {}", self.place.last_words("musterctld")),
            }
            match tokio::time::timeout(pause, self.descendants.next()).await {
                Ok(Event::Asked(signal)) => return Ok(Some(signal)),
                Ok(Event::Ended { pid, .. }) => {
                    if let Some(name) = self.bury(pid) {
                        bail!("{name} could not start: {}", self.place.last_words(&name));
                    }
                }
                Err(_) => {}
            }
        }
    }

    /// Forgets a daemon that has ended, and returns its name.
    fn bury(&mut self, pid: Pid) -> Option<String> {
        if self.controller.take_if(|controller| *controller == pid).is_some() {
            return Some("musterctld".into());
        }
        Some(self.agents.swap_remove(self.agents.iter().position(|(_, agent)| *agent == pid)?).0)
    }

    async fn serve(&mut self, command: &[OsString]) -> anyhow::Result<ExitCode> {
        self.place.write_environment()?;
        let page = self.config.web.as_ref().map(|web| format!("; status page at http://{}/", web.listen));
        let nodes: String = hostlist::compress(config::agents(&self.config)).chars().take(200).collect();
        tell(format_args!(
            "up with {}{}",
            if nodes.is_empty() { "on-demand nodes" } else { &nodes },
            page.unwrap_or_default()
        ));
        let child = match command.split_first() {
            Some((program, arguments)) => match Descendants::spawn(self.user_command(program).args(arguments)) {
                Ok(pid) => Some(pid),
                Err(error) => {
                    tell(format_args!("error: cannot run {program:?}: {error}"));
                    return Ok(ExitCode::from(if error.kind() == std::io::ErrorKind::NotFound { 127 } else { 126 }));
                }
            },
            None => {
                tell(format_args!(
                    "in another shell, run `. {}`; Ctrl-C stops the cluster",
                    self.place.environment_file().display()
                ));
                None
            }
        };
        loop {
            match (self.descendants.next().await, child) {
                (Event::Asked(_), None) => return Ok(ExitCode::SUCCESS),
                // A shell or an srun has its own use for Ctrl-C.
                (Event::Asked(Signal::SIGINT | Signal::SIGQUIT), Some(_)) if descendants::is_in_foreground() => {}
                (Event::Asked(signal), Some(child)) => {
                    let status = self.descendants.end(&[child], signal, Duration::from_secs(5)).await;
                    return Ok(ExitCode::from(status.unwrap_or(128 + signal as u8)));
                }
                (Event::Ended { pid, status }, _) if Some(pid) == child => return Ok(ExitCode::from(status)),
                (Event::Ended { pid, status }, _) => match self.bury(pid) {
                    Some(name) if name == "musterctld" && status == 128 + Signal::SIGKILL as u8 => {
                        tell("musterctld was killed; starting it again");
                        self.start_controller()?;
                    }
                    Some(name) if name == "musterctld" => {
                        bail!("musterctld has stopped: {}", self.place.last_words(&name))
                    }
                    Some(name) => tell(format_args!("the agent of {name} has stopped")),
                    None => {}
                },
            }
        }
    }

    fn user_command(&self, program: &OsString) -> Command {
        let mut command = Command::new(program);
        // Inside a job of another cluster, srun would take that job for one of ours.
        if std::env::var_os("SLURM_JOB_ID").is_some() {
            for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"SLURM_")) {
                command.env_remove(name);
            }
        }
        command.envs(self.place.environment());
        command
    }

    /// The agents go first, so that the controller hears how their jobs ended.
    async fn stop(&mut self) {
        let agents: Vec<Pid> = self.agents.iter().map(|(_, pid)| *pid).collect();
        self.descendants.end(&agents, Signal::SIGTERM, Duration::from_secs(5)).await;
        if let Some(controller) = self.controller {
            let _ = kill(controller, Signal::SIGCONT);
            self.descendants.end(&[controller], Signal::SIGTERM, Duration::from_secs(10)).await;
        }
        self.descendants.kill_the_rest().await;
    }
}
