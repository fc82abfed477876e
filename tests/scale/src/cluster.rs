//! The real controller with 2,048 agents and 16,384 jobs. The agents share the machine with it.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::{Duration, Instant};

use crate::agents::Fleet;
use crate::daemon::{Daemon, Shell, until};
use crate::{memory, millis, report, spread};

const NODES: u32 = 2048;
const CPUS: u32 = 4;
const JOBS: u32 = 16_384;
const SCRIPT_TIME: Duration = Duration::from_secs(1);
const SUBMITTERS: u32 = 4;
const PROBE_INTERVAL: Duration = Duration::from_millis(40);

/// Does the work, while timing `sbatch` and `sinfo` as another user would.
fn while_probing(
    shell: &Shell,
    times: &mut [Vec<Duration>; 2],
    what: &str,
    work: impl FnOnce() -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let (stop, stopped) = channel::<()>();
    std::thread::scope(|scope| {
        let probe = scope.spawn(move || {
            while stopped.recv_timeout(PROBE_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                times[0].push(shell.time(&["sbatch", "--hold", "--wrap", "true"])?);
                if times[0].len().is_multiple_of(5) {
                    times[1].push(shell.time(&["sinfo"])?);
                }
            }
            anyhow::Ok(())
        });
        let began = Instant::now();
        let result = work().map(|()| report(what, millis(began.elapsed())));
        drop(stop);
        result.and(probe.join().unwrap_or_else(|_| Err(anyhow::anyhow!("the probe panicked"))))
    })
}

/// The program finds the cluster by `MUSTER_SOCKET`, its page at `PAGE`, and its controller as `CONTROLLER_PID`. A script
/// runs for an hour.
pub fn lend(nodes: u32, program: &str, arguments: &[String]) -> anyhow::Result<()> {
    let mut daemon = Daemon::new(nodes, CPUS)?;
    let page = std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    let config = daemon.folder.path().join("muster.toml");
    std::fs::write(&config, format!("{}[web]\nlisten = \"{page}\"\n", std::fs::read_to_string(&config)?))?;
    daemon.start()?;
    let fleet = Fleet::start(&daemon, nodes, CPUS, Duration::from_secs(3600))?;
    until("the agents", || fleet.tally.registered.load(Relaxed) >= nodes.into())?;
    let mut command = std::process::Command::new(program);
    command.args(arguments).env("MUSTER_SOCKET", daemon.folder.path().join("controller.sock"));
    let status =
        command.env("PAGE", format!("http://{page}/")).env("CONTROLLER_PID", daemon.pid().to_string()).status()?;
    anyhow::ensure!(status.success(), "{program} has failed");
    Ok(())
}

pub fn run() -> anyhow::Result<()> {
    let mut daemon = Daemon::new(NODES, CPUS)?;
    daemon.start()?;
    let shell = daemon.shell();
    let mut times = Default::default();
    let fleet = Fleet::start(&daemon, NODES, CPUS, SCRIPT_TIME)?;
    let tally = &fleet.tally;
    let all = u64::from(NODES);
    while_probing(&shell, &mut times, "2,048 agents registered after", || {
        until("the agents", || tally.registered.load(Relaxed) >= all)
    })?;

    // Giving out witnesses goes on for a second or two, and is no part of a gang's start.
    daemon.await_rest()?;
    while_probing(&shell, &mut times, "a gang of 2,048 nodes started after", || {
        shell.run(&["sbatch", "--nodes", &NODES.to_string(), "--exclusive", "--wrap", "true"])?;
        until("the gang", || tally.started.load(Relaxed) >= all)
    })?;

    // Separate jobs of three widths, let go together.
    shell.run(&["scontrol", "update", "PartitionName=all", "State=DOWN"])?;
    let submit = || {
        (0..JOBS / SUBMITTERS).try_for_each(|job| {
            shell.run(&["sbatch", "-t5", ["-c1", "-c2", "-N2"][job as usize % 3], "--wrap", "true"]).map(drop)
        })
    };
    std::thread::scope(|scope| {
        let submitters: Vec<_> = (0..SUBMITTERS).map(|_| scope.spawn(submit)).collect();
        submitters
            .into_iter()
            .try_for_each(|submitter| submitter.join().unwrap_or_else(|_| Err(anyhow::anyhow!("a submitter panicked"))))
    })?;
    let peak = memory(daemon.pid(), "VmHWM")?;

    daemon.kill();
    let before = tally.registered.load(Relaxed);
    let began = Instant::now();
    daemon.start()?;
    let answered = began.elapsed();
    report("with 16,384 jobs, a killed controller answered after", millis(answered));
    while_probing(&shell, &mut times, "and its agents were all back after a further", || {
        until("the agents", || tally.registered.load(Relaxed) >= before + all)
    })?;

    while_probing(&shell, &mut times, "16,384 jobs of one second had all ended after", || {
        shell.run(&["scontrol", "update", "PartitionName=all", "State=UP"])?;
        until("the scripts", || tally.scripts_ended.load(Relaxed) > JOBS.into())?;
        until("the queue", || {
            shell.run(&["squeue", "-h", "-t", "running,completing"]).is_ok_and(|lines| lines.is_empty())
        })
    })?;
    report("sbatch meanwhile", spread(&times[0]));
    report("sinfo meanwhile", spread(&times[1]));
    report("the controller's peak memory", format!("{} MiB", peak.max(memory(daemon.pid(), "VmHWM")?) / 1024));
    Ok(())
}
