//! A real controller in a folder of its own, and real commands against it.

use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::Context;
use muster_proto::tls::ClusterKey;
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;

const REST: Duration = Duration::from_millis(500);

pub struct Daemon {
    pub folder: tempfile::TempDir,
    pub port: u16,
    process: Option<Child>,
}

/// Runs commands, from any thread.
#[derive(Clone)]
pub struct Shell(PathBuf);

fn program(name: &str) -> anyhow::Result<PathBuf> {
    Ok(std::env::var_os("MUSTER_BIN")
        .map_or(std::env::current_exe()?.with_file_name(name), |folder| PathBuf::from(folder).join(name)))
}

impl Daemon {
    pub fn new(nodes: u32, cpus: u32) -> anyhow::Result<Self> {
        let folder = tempfile::tempdir()?;
        let port = std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
        let path = folder.path().display();
        let config = format!(
            "cluster = \"scale\"\ncontroller = \"127.0.0.1\"\nlisten = \"127.0.0.1\"\nport = {port}\nstate_dir = \"{path}/state\"\nrun_dir = \"{path}\"\n\
             [jobs]\nkeep_ended = \"0s\"\n[groups.all]\nnodes = \"n[1-{nodes}]\"\ncpus = {cpus}\nmemory = \"16G\"\n[partitions.all]\ngroups = [\"all\"]\ndefault = true\n"
        );
        std::fs::write(folder.path().join("muster.toml"), config)?;
        ClusterKey::generate(&folder.path().join("muster.key"))?;
        Ok(Self { folder, port, process: None })
    }

    pub fn key(&self) -> anyhow::Result<ClusterKey> {
        Ok(ClusterKey::load(&self.folder.path().join("muster.key"))?)
    }

    pub fn shell(&self) -> Shell {
        Shell(self.folder.path().join("controller.sock"))
    }

    pub fn pid(&self) -> u32 {
        self.process.as_ref().map_or(0, Child::id)
    }

    /// How long it took to answer.
    pub fn start(&mut self) -> anyhow::Result<Duration> {
        let began = Instant::now();
        let mut command = Command::new(program("musterctld")?);
        let log = std::fs::File::create(self.folder.path().join("log"))?;
        self.process =
            Some(command.arg("--trial").arg("--conf").arg(self.folder.path().join("muster.toml")).stderr(log).spawn()?);
        until("the controller to answer", || self.shell().run(&["scontrol", "ping"]).is_ok())?;
        Ok(began.elapsed())
    }

    pub fn processor_time(&self) -> anyhow::Result<Duration> {
        Ok(clock_getcpuclockid(Pid::from_raw(self.pid().cast_signed()))?.now()?.into())
    }

    /// Until it has had next to nothing to do for a while.
    pub fn await_rest(&self) -> anyhow::Result<()> {
        until("the controller to rest", || {
            let before = self.processor_time();
            std::thread::sleep(REST);
            before.and_then(|before| Ok(self.processor_time()? - before)).is_ok_and(|used| used < REST / 10)
        })
    }

    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            let _ = (process.kill(), process.wait());
        }
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.kill();
    }
}

impl Shell {
    pub fn command(&self, words: &[&str]) -> anyhow::Result<Command> {
        let mut command = Command::new(program("muster")?);
        command.args(words).env("MUSTER_SOCKET", &self.0).stdin(Stdio::null());
        Ok(command)
    }

    pub fn run(&self, words: &[&str]) -> anyhow::Result<String> {
        let output = self.command(words)?.output()?;
        anyhow::ensure!(
            output.status.success(),
            "{} failed: {}",
            words.join(" "),
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8(output.stdout).context("its output is not text")
    }

    pub fn time(&self, words: &[&str]) -> anyhow::Result<Duration> {
        let began = Instant::now();
        self.run(words).map(|_| began.elapsed())
    }
}

pub fn until(what: &str, mut holds: impl FnMut() -> bool) -> anyhow::Result<()> {
    let began = Instant::now();
    while !holds() {
        anyhow::ensure!(began.elapsed() < Duration::from_secs(300), "waited five minutes for {what}");
        std::thread::sleep(Duration::from_millis(1).max(began.elapsed() / 50));
    }
    Ok(())
}
