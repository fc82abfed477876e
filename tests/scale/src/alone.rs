//! The core by itself: at its largest, and at sizes ten times apart.

use std::sync::Arc;
use std::time::{Duration, Instant};

use muster_core::domain::*;
use muster_core::verbs::{
    Action, Caller, Hello, JobFilter, NodeAction, NodeUpdate, RunPhase, RunReport, Selector, Submission,
};
use muster_core::{Core, Effect, Order};
use muster_model::{Arch, Gid, JobId, Memory, Span, StepId, TimeLimit, Timestamp, Uid};
use muster_sim::dice::Dice;

use crate::{memory, millis, report, spread};

const CPUS: u32 = 32;
const USERS: u32 = 200;
const GROWTH_ROUNDS: usize = 5;

struct Bench {
    core: Core,
    dice: Dice,
    passes: Vec<Duration>,
}

fn user(uid: u32) -> Caller {
    let user = Owner { uid: Uid(uid), gid: Gid(uid), name: format!("user{uid}").into() };
    Caller { user, groups: Vec::new(), launched_node: None }
}

impl Bench {
    fn new(nodes: u32) -> anyhow::Result<Self> {
        Self::with(nodes, "")
    }

    /// With more lines of configuration.
    fn with(nodes: u32, more: &str) -> anyhow::Result<Self> {
        let text = format!(
            "node_timeout = \"1000d\"\nscheduling.order = \"shares\"\n[groups.all]\nnodes = \"n[1-{nodes}]\"\ncpus = {CPUS}\nmemory = \"128G\"\n\
             [partitions.all]\ngroups = [\"all\"]\ndefault = true\n{more}"
        );
        let mut core = Core::recover(
            Arc::new(muster_conf::parse(&text, "the benchmark")?.config),
            [],
            Uid::ROOT,
            Timestamp::from_secs(1_800_000_000),
        );
        for node in (0..nodes).map(NodeId) {
            let hardware = Hardware {
                arch: Arch::NATIVE,
                cores: vec![Place::default(); CPUS as usize],
                gpus: Vec::new(),
                memory: Memory(131_072),
                tmp_disk: Memory(0),
            };
            core.on_hello(
                node,
                Hello {
                    incarnation: String::new(),
                    hardware,
                    address: None,
                    peer_address: None,
                    problem: None,
                    runs: Vec::new(),
                    receipts: Default::default(),
                },
            );
        }
        Ok(Self { core, dice: Dice::new(1), passes: Vec::new() })
    }

    fn submit(&mut self, uid: u32, request: JobRequest) -> anyhow::Result<JobId> {
        let submission = Submission {
            key: 1 + self.dice.below(u64::MAX),
            kind: JobKind::Batch,
            parts: vec![request],
            session: 0,
            history: Default::default(),
        };
        let job = self.core.submit(&user(uid), &submission)?.job;
        drop((self.core.take_changes(), self.core.take_effects()));
        Ok(job)
    }

    /// 200 users with 120 shapes each, and no two jobs with the same name or command line.
    fn submit_mixed(&mut self, jobs: u32) -> anyhow::Result<()> {
        for number in 0..jobs {
            let uid = 1000 + self.dice.between(1, USERS);
            let dice = &mut self.dice;
            let ask = Ask {
                min_nodes: dice.pick(&[1, 1, 1, 1, 1, 1, 2, 4, 16, 64]),
                cpus_per_task: dice.pick(&[4, 8, 16, 32]),
                time_limit: dice
                    .pick(&[10, 30, 60, 240, 720, 1440])
                    .map(|minutes| TimeLimit::Finite(Span::from_mins(minutes))),
                ..Ask::default()
            };
            let text = |text: String| Some(Name::from(text));
            let folder = format!("/home/user{uid}/project");
            let labels = Labels {
                name: text(format!("sweep-{number}")),
                command: text(format!("{folder}/run.sh")),
                submit_line: text(format!("sbatch run.sh --seed {number}")),
                submit_host: text("login".into()),
                submit_dir: text(folder.clone()),
                work_dir: text(folder),
                ..Labels::default()
            };
            self.submit(uid, JobRequest { ask, labels, ..JobRequest::default() })?;
        }
        Ok(())
    }

    /// Agents answer at once.
    fn settle(&mut self) {
        while self.core.next_due().is_some_and(|due| due <= self.core.now()) {
            let began = Instant::now();
            self.core.advance();
            self.passes.push(began.elapsed());
            self.obey();
        }
    }

    fn obey(&mut self) {
        while let effects = self.core.take_effects()
            && !effects.is_empty()
        {
            for effect in effects {
                let (node, run, phase) = match effect {
                    Effect::Order(node, Order::Prepare(run)) => (node, run, RunPhase::Prepared),
                    Effect::Order(node, Order::Terminate { run, .. }) => (node, run, RunPhase::Gone),
                    _ => continue,
                };
                self.core.on_report(node, &RunReport::new(run, phase));
            }
        }
        self.core.take_changes();
    }

    /// A second passes, in which so many of the running jobs complete. False if none is running.
    fn complete(&mut self, count: usize) -> bool {
        self.core.set_time(self.core.now() + Span::from_secs(1));
        let state = self.core.state();
        let running = state
            .index
            .active
            .iter()
            .step_by(1 + state.index.active.len() / (2 * count))
            .take(count)
            .filter_map(|&id| state.job(id));
        let running: Vec<_> =
            running.filter_map(|job| Some((job.run_key(), job.life().alive()?.first_node()))).collect();
        for &(run, node) in &running {
            let ended_steps = vec![(StepId::BATCH, StepResult { at: self.core.now(), ..StepResult::default() })];
            self.core.on_report(node, &RunReport { ended_steps, ..RunReport::new(run, RunPhase::Gone) });
        }
        self.obey();
        self.settle();
        !running.is_empty()
    }
}

pub fn million() -> anyhow::Result<()> {
    const JOBS: u32 = 1_000_000;
    let mut bench = Bench::new(10_000)?;
    let before = memory(std::process::id(), "VmRSS")?;
    let began = Instant::now();
    bench.submit_mixed(JOBS)?;
    report("10,000 nodes: 1,000,000 jobs were taken in", millis(began.elapsed()));
    report(
        "a pending job takes",
        format!("{} bytes", (memory(std::process::id(), "VmRSS")? - before) * 1024 / u64::from(JOBS)),
    );
    bench.settle();
    report(
        &format!("passes that filled the empty cluster with {} jobs", bench.core.state().index.active.len()),
        spread(&std::mem::take(&mut bench.passes)),
    );
    for _ in 0..300 {
        bench.complete(20);
    }
    report("passes while 20 jobs end each second", spread(&bench.passes));
    let used: u64 = bench.core.state().nodes().iter().map(|node| u64::from(node.used.cpus)).sum();
    report("CPUs in use at the end", format!("{:.1}%", used as f64 / f64::from(100 * CPUS)));
    Ok(())
}

/// The same busy cluster without a topology, under 500 leaf switches, and as 500 blocks. A node fails each second.
pub fn topology() -> anyhow::Result<()> {
    let leaves = |path: fn(u32) -> String| -> String {
        (0..500).map(|leaf| format!("\"{}\" = \"n[{}-{}]\"\n", path(leaf), 20 * leaf + 1, 20 * leaf + 20)).collect()
    };
    let tree = format!("[topology.nodes]\n{}", leaves(|leaf| format!("top.spine{}.leaf{leaf}", leaf / 25)));
    let blocks = format!("[topology]\nkind = \"block\"\n[topology.nodes]\n{}", leaves(|leaf| format!("block{leaf}")));
    for (name, lines) in [("no topology", ""), ("a tree", &tree), ("blocks", &blocks)] {
        let mut bench = Bench::with(10_000, lines)?;
        bench.submit_mixed(50_000)?;
        let began = Instant::now();
        bench.settle();
        let filled = format!("{name}: passes that filled 10,000 nodes in {}", millis(began.elapsed()));
        report(&filled, spread(&std::mem::take(&mut bench.passes)));
        for _ in 0..100 {
            let nodes = format!("n{}", bench.dice.between(1, 10_000));
            let update = NodeUpdate {
                nodes,
                action: Some(NodeAction::Down),
                reason: Some("broken".into()),
                ..Default::default()
            };
            bench.core.update_nodes(&user(0), &update)?;
            bench.complete(20);
        }
        report(&format!("{name}: passes while 20 jobs end and a node fails each second"), spread(&bench.passes));
    }
    Ok(())
}

/// Two arrays joined by `aftercorr` run, and are cancelled half-way: the second first, or the first, which the second follows.
pub fn joined_arrays() -> anyhow::Result<()> {
    const TASKS: u32 = 1_000_000;
    for (order, cancelled) in [("the second array first", [1, 0]), ("the first array first", [0, 1])] {
        let mut bench = Bench::new(64)?;
        let array =
            |dependency| JobRequest { array: Some(format!("0-{}", TASKS - 1)), dependency, ..JobRequest::default() };
        let first = bench.submit(1, array(None))?;
        let arrays = [first, bench.submit(1, array(Some(format!("aftercorr:{first}"))))?];
        let ended = |bench: &Bench| {
            arrays.iter().map(|&id| bench.core.state().array(id).map_or(TASKS, |own| own.ended)).sum::<u32>()
        };
        bench.settle();
        while ended(&bench) < TASKS / 2 {
            anyhow::ensure!(bench.complete(256), "nothing is running");
        }
        report("turns until 500,000 of 2 x 1,000,000 tasks have run", spread(&std::mem::take(&mut bench.passes)));
        for id in cancelled.map(|at| arrays[at]) {
            let filter = JobFilter { jobs: vec![Selector { id, ..Selector::default() }], ..JobFilter::default() };
            let began = Instant::now();
            bench.core.control(&user(1), filter, Action::Cancel, 0);
            bench.passes.push(began.elapsed());
            bench.obey();
            bench.settle();
        }
        anyhow::ensure!(ended(&bench) == 2 * TASKS, "some tasks have not ended");
        bench.core.set_time(bench.core.now() + Span::from_mins(60));
        bench.settle();
        anyhow::ensure!(bench.core.state().jobs().next().is_none(), "some tasks are still in memory");
        report(&format!("turns to cancel and forget, {order}"), spread(&bench.passes));
    }
    Ok(())
}

/// Prints its processor time in microseconds and its peak memory in KiB.
pub fn one_size(kind: &str, size: u32) -> anyhow::Result<()> {
    let mut bench = Bench::new(if kind == "nodes" { size } else { 16 })?;
    match kind {
        "nodes" => {
            let ask = Ask { min_nodes: Some(size), ..Ask::default() };
            bench.submit(1, JobRequest { ask, ..JobRequest::default() })?;
        }
        "pending" => bench.submit_narrow(size)?,
        "array" => _ = bench.submit(1, JobRequest { array: Some(format!("1-{size}")), ..JobRequest::default() })?,
        "chain" => {
            let after = |job: Option<JobId>| JobRequest {
                dependency: job.map(|job| format!("afterok:{job}")),
                ..JobRequest::default()
            };
            (0..size).try_fold(None, |job, _| bench.submit(1, after(job)).map(Some))?;
        }
        other => anyhow::bail!("{other} is not one of nodes, pending, array and chain"),
    }
    bench.settle();
    while bench.complete(256) {}
    anyhow::ensure!(bench.core.state().jobs().all(|job| job.life().ended().is_some()), "some jobs have not ended");
    let time = nix::time::clock_gettime(nix::time::ClockId::CLOCK_PROCESS_CPUTIME_ID)?;
    println!("{} {}", Duration::from(time).as_micros(), memory(std::process::id(), "VmHWM")?);
    Ok(())
}

impl Bench {
    fn submit_narrow(&mut self, jobs: u32) -> anyhow::Result<()> {
        (0..jobs).try_for_each(|job| {
            let ask = Ask {
                cpus_per_task: Some(1 + job % 4),
                time_limit: Some(TimeLimit::from_secs(3600)),
                ..Ask::default()
            };
            self.submit(job % 10, JobRequest { ask, ..JobRequest::default() }).map(drop)
        })
    }
}

/// Each size runs to the end of its last job, in a process of its own. The sizes take turns, and the medians count.
pub fn growth() -> anyhow::Result<()> {
    let measure = |kind: &str, size: u32| {
        let output = std::process::Command::new(std::env::current_exe()?)
            .args(["one-size", kind, &size.to_string()])
            .output()?;
        let figures: Vec<f64> =
            String::from_utf8_lossy(&output.stdout).split_whitespace().flat_map(str::parse).collect();
        <[f64; 2]>::try_from(figures)
            .map_err(|_| anyhow::anyhow!("{kind} at {size}: {}", String::from_utf8_lossy(&output.stderr)))
    };
    for (kind, size) in [("nodes", 3000), ("pending", 20_000), ("array", 20_000), ("chain", 10_000)] {
        let rounds = (0..GROWTH_ROUNDS).map(|_| Ok([measure(kind, size)?, measure(kind, 10 * size)?]));
        let mut rounds = rounds.collect::<anyhow::Result<Vec<_>>>()?;
        let [small, large] = [0, 1].map(|which| {
            rounds.sort_by(|one, other| one[which][0].total_cmp(&other[which][0]));
            rounds[GROWTH_ROUNDS / 2][which]
        });
        let figures = format!(
            "{:.1}x the time ({:.0} ms to {:.0} ms), {:.1}x the memory",
            large[0] / small[0],
            small[0] / 1000.0,
            large[0] / 1000.0,
            large[1] / small[1]
        );
        report(&format!("{kind}, from {size} to {}", 10 * size), figures);
    }
    Ok(())
}
