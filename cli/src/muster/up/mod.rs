//! `muster up`: controllers and their agents as children of this process.

mod config;
mod controllers;
mod descendants;
mod place;

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use controllers::{ControllerIndex, SharedAccess};
use descendants::{Descendants, Event};
use muster_conf::Config;
use muster_model::hostlist;
use muster_proto::client::Client;
use muster_proto::pb;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use place::Place;
use tokio::task::JoinHandle;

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
    /// How many controllers: 1, 3 or 5 [default: 1, or as many as --dir has]
    #[arg(long, value_name = "N", value_parser = controllers::parse_count)]
    controllers: Option<usize>,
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
    controllers: Vec<(ControllerIndex, Pid)>,
    /// Where there are several controllers.
    shared_access: Option<JoinHandle<()>>,
    agents: Vec<(String, Pid)>,
}

enum Daemon {
    Controller(ControllerIndex),
    Agent(String),
}

impl Daemon {
    fn name(&self) -> String {
        match self {
            Self::Controller(index) => index.name(),
            Self::Agent(node) => node.clone(),
        }
    }
}

pub async fn run(options: Options) -> anyhow::Result<ExitCode> {
    let config = config::wanted(&options)?;
    let descendants = Descendants::new()?;
    let place = Place::new(options.dir.as_deref())?;
    let count = controllers::count(options.controllers, &place)?;
    let mut cluster =
        Cluster { place, config, descendants, controllers: Vec::new(), shared_access: None, agents: Vec::new() };
    let outcome = match cluster.start(count).await {
        Ok(None) => cluster.serve(&options.command).await,
        Ok(Some(signal)) => Ok(ExitCode::from(128 + signal as u8)),
        Err(error) => Err(error),
    };
    cluster.stop().await;
    outcome
}

/// Those of the nodes that `wanted` picks which have not come up. `None` while no controller answers.
async fn silent(client: &Client, wanted: impl Fn(&pb::Cluster) -> Vec<String>) -> Option<Vec<String>> {
    let cluster = client.control().get_cluster(pb::ClusterFilter::without_reservations()).await.ok()?.into_inner();
    let up: HashSet<&str> =
        cluster.nodes.iter().filter(|node| node.responding).map(|node| node.name.as_str()).collect();
    Some(wanted(&cluster).into_iter().filter(|node| !up.contains(node.as_str())).collect())
}

impl Cluster {
    /// Returns the signal that cut it short, if one did.
    async fn start(&mut self, count: usize) -> anyhow::Result<Option<Signal>> {
        let client = Client::at(&self.place.socket());
        let mut tries = 0;
        loop {
            match self.start_controllers(&client, count).await {
                Ok(None) => break,
                // Another program took the port after we had found it free.
                Err(error) if tries < 3 && error.to_string().contains("in use") => tries += 1,
                other => return other,
            }
            self.stop_controllers().await;
        }
        if count > 1 {
            controllers::reload(&client).await?;
            let joining = async || Some(controllers::without_vote(&client, count).await);
            if let Some(signal) = self.await_state(joining).await? {
                return Ok(Some(signal));
            }
        }
        for wave in config::agents(&self.config).chunks(WAVE) {
            for node in wave {
                let mut agent = self.daemon("musterd", node, &self.place.conf())?;
                agent.arg("--name").arg(node).arg("--run-dir").arg(self.place.sockets().join(node));
                self.agents.push((node.clone(), self.launch(agent, node)?));
            }
            if let Some(signal) = self.await_state(async || silent(&client, |_| wave.to_vec()).await).await? {
                return Ok(Some(signal));
            }
        }
        let config = self.config.clone();
        self.await_state(async || silent(&client, |cluster| config::launched_at_start(&config, cluster)).await).await
    }

    async fn start_controllers(&mut self, client: &Client, count: usize) -> anyhow::Result<Option<Signal>> {
        config::localise(&mut self.config, &self.place, count)?;
        for index in ControllerIndex::all(count) {
            fs::write(index.conf(&self.place), muster_conf::to_toml(&index.config(&self.config, &self.place)))
                .context("cannot write the configuration")?;
            self.start_controller(index)?;
        }
        self.shared_access = (count > 1).then(|| tokio::spawn(SharedAccess::new(&self.config, &self.place).run()));
        self.await_state(async || silent(client, |_| Vec::new()).await).await
    }

    fn start_controller(&mut self, index: ControllerIndex) -> anyhow::Result<()> {
        let command = self.daemon("musterctld", &index.name(), &index.conf(&self.place))?;
        self.controllers.push((index, self.launch(command, &index.name())?));
        Ok(())
    }

    /// In a process group of its own, so that Ctrl-C reaches only us and the user's command.
    fn daemon(&self, program: &str, name: &str, conf: &Path) -> anyhow::Result<Command> {
        let path = std::env::current_exe()?.with_file_name(program);
        ensure!(path.exists(), "{} is missing; Muster's four programs must be in one folder", path.display());
        let log = fs::OpenOptions::new().create(true).append(true).open(self.place.log(name))?;
        let mut command = Command::new(path);
        command.arg("--trial").arg("--conf").arg(conf).current_dir("/").process_group(0);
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

    /// Waits until `missing` gets an answer, and names no daemon.
    async fn await_state(&mut self, missing: impl AsyncFn() -> Option<Vec<String>>) -> anyhow::Result<Option<Signal>> {
        let deadline = Instant::now() + START_TIMEOUT;
        let pause = POLL.max(Duration::from_micros(200) * self.agents.len() as u32);
        loop {
            let missing = tokio::time::timeout(Duration::from_secs(5), missing()).await.ok().flatten();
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
                    if let Some(name) = self.bury(pid).as_ref().map(Daemon::name) {
                        bail!("{name} could not start: {}", self.place.last_words(&name));
                    }
                }
                Err(_) => {}
            }
        }
    }

    /// Forgets a daemon that has ended.
    fn bury(&mut self, pid: Pid) -> Option<Daemon> {
        if let Some(index) = self.controllers.iter().position(|(_, controller)| *controller == pid) {
            return Some(Daemon::Controller(self.controllers.remove(index).0));
        }
        Some(Daemon::Agent(self.agents.swap_remove(self.agents.iter().position(|(_, agent)| *agent == pid)?).0))
    }

    async fn serve(&mut self, command: &[OsString]) -> anyhow::Result<ExitCode> {
        self.place.write_environment(&self.rest_url())?;
        let page = self.config.web.as_ref().map(|web| match &self.config.controller[..] {
            [_] => format!("; status page at http://{}/", web.listen),
            _ => format!(
                "; controllers at {}, each with a status page like http://{}/",
                self.config.controller, web.listen
            ),
        });
        let nodes: String = hostlist::compress(config::agents(&self.config)).chars().take(200).collect();
        tell(format_args!(
            "up with {}{}",
            if nodes.is_empty() { "on-demand nodes" } else { &nodes },
            page.unwrap_or_default()
        ));
        if let Some(rest) = &self.config.rest {
            let others = if self.config.controller.are_several() { ", and likewise at the others" } else { "" };
            tell(format_args!("REST API at {}{others}; `scontrol token` gives a token", rest.url()));
        }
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
                    Some(Daemon::Controller(index)) if status == 128 + Signal::SIGKILL as u8 => {
                        tell(format_args!("{} was killed; starting it again", index.name()));
                        self.start_controller(index)?;
                    }
                    Some(Daemon::Controller(index)) if status == 0 && !self.controllers.is_empty() => {
                        tell(format_args!("{} has stopped, and stays away", index.name()));
                    }
                    Some(Daemon::Controller(index)) => {
                        let news = format!("{} has stopped: {}", index.name(), self.place.last_words(&index.name()));
                        ensure!(!self.controllers.is_empty(), news);
                        tell(news);
                    }
                    Some(Daemon::Agent(node)) => tell(format_args!("the agent of {node} has stopped")),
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
        command.envs(self.place.environment()).env(place::REST_VARIABLE, self.rest_url());
        command
    }

    /// Without the last `/`, so that a route can follow.
    fn rest_url(&self) -> String {
        self.config.rest.as_ref().map(|rest| rest.url().trim_end_matches('/').into()).unwrap_or_default()
    }

    /// The agents go first, so that the controller hears how their jobs ended.
    async fn stop(&mut self) {
        let agents: Vec<Pid> = self.agents.iter().map(|(_, pid)| *pid).collect();
        self.descendants.end(&agents, Signal::SIGTERM, Duration::from_secs(5)).await;
        self.stop_controllers().await;
        self.descendants.kill_the_rest().await;
    }

    /// The leader goes last, so that it releases the nodes that it has launched.
    async fn stop_controllers(&mut self) {
        for (_, controller) in &self.controllers {
            let _ = kill(*controller, Signal::SIGCONT);
        }
        if let Some(shared_access) = self.shared_access.take() {
            shared_access.abort();
            let roles = controllers::roles(&Client::at(&self.place.socket())).await;
            if let Some((leader, _)) = roles.iter().find(|(_, role)| *role == pb::ControllerRole::Leader) {
                self.end_controllers(|index| index != *leader).await;
                controllers::await_no_standby(&leader.client(&self.place)).await;
            }
        }
        self.end_controllers(|_| true).await;
    }

    async fn end_controllers(&mut self, is_meant: impl Fn(ControllerIndex) -> bool) {
        let meant = self.controllers.extract_if(.., |(index, _)| is_meant(*index));
        let pids: Vec<Pid> = meant.map(|(_, pid)| pid).collect();
        self.descendants.end(&pids, Signal::SIGTERM, Duration::from_secs(10)).await;
    }
}
