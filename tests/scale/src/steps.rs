//! The real `srun` and the real controller, with a step on 2,048 simulated nodes and on a tenth of them.

use std::process::Stdio;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use nix::time::ClockId;

use crate::agents::Fleet;
use crate::daemon::{Daemon, until};
use crate::supervisor::{Program, Trial};
use crate::{memory, report};

const SIZES: [u32; 2] = [205, 2048];
const RANKS_ON_A_NODE: u32 = 32;
/// With the rounds of each. The last is quadratic by its nature, and slow for one thread to simulate.
const PROGRAMS: [(Program, usize, &str); 4] = [
    (Program::NoMpi, 5, "no MPI"),
    (Program::Neighbours, 3, "PMI, 1 KiB a rank, and each rank reads 7 cards"),
    (Program::PmixNeighbours, 3, "PMIx, 1 KiB a rank, and each rank reads 7 cards"),
    (Program::Leaders, 1, "PMI, 256 bytes a node, and each node reads all"),
];

/// A name, a figure and its unit.
type Measure = (&'static str, f64, &'static str);

pub fn run() -> Result<()> {
    let [small, large] = [at_size(SIZES[0])?, at_size(SIZES[1])?];
    for ((small, large), (.., name)) in small.iter().zip(&large).zip(PROGRAMS) {
        report(name, format_args!("{:>7} nodes {:>7} nodes", SIZES[0], SIZES[1]));
        for (&(what, small, unit), &(_, large, _)) in small.iter().zip(large) {
            report(
                &format!("  {what}"),
                format_args!("{small:9.1} {unit:3} {large:9.1} {unit:3} {:5.1}x", large / small),
            );
        }
    }
    Ok(())
}

/// For each program, the medians of its measures.
fn at_size(nodes: u32) -> Result<Vec<Vec<Measure>>> {
    let mut daemon = Daemon::new(nodes, RANKS_ON_A_NODE)?;
    daemon.start()?;
    let fleet = Fleet::start(&daemon, nodes, RANKS_ON_A_NODE, Duration::ZERO)?;
    fleet.settle(&daemon)?;
    let medians = |(program, count, _)| {
        let rounds: Vec<_> = (0..count).map(|_| one_step(&daemon, &fleet, nodes, program)).collect::<Result<_>>()?;
        let median = |position: usize| {
            let mut measures: Vec<Measure> = rounds.iter().map(|round| round[position]).collect();
            measures.sort_by(|a, b| a.1.total_cmp(&b.1));
            measures[count / 2]
        };
        Ok((0..rounds[0].len()).map(median).collect())
    };
    PROGRAMS.into_iter().map(medians).collect()
}

/// `srun` asks for a job of its own, so the times include the job's start.
fn one_step(daemon: &Daemon, fleet: &Fleet, nodes: u32, program: Program) -> Result<Vec<Measure>> {
    let trial = Arc::new(Trial::new(program, nodes));
    fleet.expect(trial.clone());
    let shell = daemon.shell();
    let processor_times = || {
        let children = getrusage(UsageWho::RUSAGE_CHILDREN)?;
        let children = Duration::from_micros((children.user_time() + children.system_time()).num_microseconds() as u64);
        anyhow::Ok([children, daemon.processor_time()?, ClockId::CLOCK_PROCESS_CPUTIME_ID.now()?.into()])
    };
    let before = processor_times()?;
    let began = Instant::now();
    let words = ["srun", &format!("--nodes={nodes}"), &format!("--ntasks-per-node={RANKS_ON_A_NODE}"), "true"];
    // Without a PATH, it does not warn of a Slurm that is installed too.
    let mut srun = shell
        .command(&words)?
        .env_remove("PATH")
        .env("MUSTER_PMIX_BROADCAST_LIMIT", "100M")
        .stdout(Stdio::null())
        .spawn()?;
    let mut srun_peak = 0;
    let mut failure = None;
    until("srun", || {
        srun_peak = memory(srun.id(), "VmHWM").unwrap_or(srun_peak);
        failure = trial.failure.lock().unwrap_or_else(PoisonError::into_inner).take();
        failure.is_some() || !matches!(srun.try_wait(), Ok(None))
    })?;
    let took = began.elapsed();
    if let Some(failure) = failure {
        let _ = (srun.kill(), srun.wait());
        return Err(failure.context("a node failed"));
    }
    ensure!(srun.wait()?.success(), "srun failed");
    let srun_time = processor_times()?[0] - before[0];
    until("the job's end", || shell.run(&["squeue", "-h"]).is_ok_and(|lines| lines.is_empty()))?;
    let after = processor_times()?;

    let [launched, fenced, read] = *trial.stages.lock().unwrap_or_else(PoisonError::into_inner);
    let launched = launched.context("no node was launched")?;
    let started = fleet.tally.last_start.lock().unwrap_or_else(PoisonError::into_inner).context("no job started")?;
    let time = |what, time: Duration| (what, time.as_secs_f64() * 1000.0, "ms");
    let size = |what, bytes: u64| (what, bytes as f64 / f64::from(1 << 20), "MiB");
    let mut measures = vec![
        time("until the job has started on all nodes", started - began),
        time("until all have their tasks", launched - began),
    ];
    if let Some((fenced, read)) = fenced.zip(read) {
        measures.push(time("the puts and the fence", fenced - launched));
        measures.push(time("the gets", read - fenced));
    }
    measures.extend([
        time("until srun has exited", took),
        time("processor time: srun", srun_time),
        time("processor time: the controller", after[1] - before[1]),
        time("processor time: all the simulated nodes", after[2] - before[2]),
        size("peak memory: srun", srun_peak << 10),
        size("peak memory: the controller", memory(daemon.pid(), "VmHWM")? << 10),
        size("sent by srun", trial.bytes_to_nodes.load(Relaxed)),
        size("sent to srun", trial.bytes_to_srun.load(Relaxed)),
    ]);
    Ok(measures)
}
