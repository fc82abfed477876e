//! The tasks of a step on this node, with all that they have started.

mod helpers;

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::io;
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::rc::Rc;

use muster_agent_logic::supervisor::{EndedTask, Reaped};
use muster_proto::pb::{self, FaultKind};
use muster_proto::step::fault;
use nix::unistd::Pid;

use super::cgroup::Cgroup;
use super::keeper::{self, Keeper};
use super::peak::Peak;
use super::program::Program;
use super::spawn::spawn;
use super::spec::{LaunchSpec, Script, StepSetup, Stream};
use super::start_faults::StartFaults;
use super::unforked::Unforked;
use super::{family, sys};

struct Task {
    rank: u32,
    /// Its own process, and after that each of its epilogs in turn.
    pid: Option<Pid>,
    exited: bool,
    /// Kept for epilogs.
    program: Option<Program>,
    epilogs_run: usize,
    peak: Peak,
}

pub struct Tasks<'a> {
    pub setup: Rc<StepSetup>,
    cgroup: Option<Cgroup>,
    helper_cgroup: Option<Cgroup>,
    pub start_faults: &'a StartFaults,
    tasks: Vec<Task>,
    /// The position of the task that has each process.
    by_pid: HashMap<Pid, usize>,
    /// The PMIx server, which gets none of the step's signals.
    pub spared: Option<Pid>,
    keeper: Option<Keeper>,
    /// The cache of a keeper that was killed, or ended while the tasks ran.
    unswept: Option<String>,
    /// Of the processes that have been reaped.
    used: pb::Usage,
    suspended: bool,
    /// A script whose process has not been reaped, and may have to be forked after all.
    unforked: Option<(Unforked, Script)>,
    /// Those that came after its process had given up.
    missed_signals: RefCell<Vec<i32>>,
}

impl<'a> Tasks<'a> {
    pub fn new(start_faults: &'a StartFaults) -> Self {
        // The supervisor's last step may have left some, which are not this one's.
        start_faults.take();
        Self {
            setup: Rc::default(),
            cgroup: None,
            helper_cgroup: None,
            start_faults,
            tasks: Vec::new(),
            by_pid: HashMap::new(),
            spared: None,
            keeper: None,
            unswept: None,
            used: pb::Usage::default(),
            suspended: false,
            unforked: None,
            missed_signals: RefCell::default(),
        }
    }

    /// `cpus` has an entry for each task that is to start.
    pub fn confine(&mut self, order: &pb::Supervise, cpus: &[&[u32]]) -> io::Result<()> {
        if !order.cgroup.is_empty() {
            self.cgroup = Some(Cgroup::create(order, cpus)?);
        }
        Ok(())
    }

    pub fn start(
        &mut self,
        rank: u32,
        program: Program,
        streams: [Stream<'_>; 3],
        controlling_terminal: bool,
        pmi: Option<BorrowedFd<'_>>,
    ) -> io::Result<()> {
        let cgroup = self.cgroup.as_ref().map(|cgroup| cgroup.of_task(self.tasks.len()));
        let kept = (!self.setup.epilogs.is_empty()).then(|| program.clone());
        let spec = LaunchSpec {
            setup: self.setup.clone(),
            program,
            cgroup,
            streams,
            controlling_terminal,
            is_script: false,
            pmi,
        };
        self.add(rank, spawn(spec, self.start_faults)?, kept);
        Ok(())
    }

    /// As the step's only task.
    pub fn start_script(&mut self, mut script: Script) -> io::Result<()> {
        let kept = (!self.setup.epilogs.is_empty()).then(|| script.program.clone());
        let cgroup = self.cgroup.as_ref().map(|cgroup| cgroup.of_task(0));
        let pid = match Unforked::start(&self.setup, &mut script, cgroup) {
            Some(unforked) => self.unforked.insert((unforked, script)).0.pid,
            None => self.fork_script(script)?,
        };
        self.add(0, pid, kept);
        Ok(())
    }

    fn add(&mut self, rank: u32, pid: Pid, program: Option<Program>) {
        self.tasks.push(Task { rank, pid: None, exited: false, program, epilogs_run: 0, peak: Peak::default() });
        self.set_process(self.tasks.len() - 1, Some(pid));
    }

    fn set_process(&mut self, index: usize, pid: Option<Pid>) {
        if let Some(last) = std::mem::replace(&mut self.tasks[index].pid, pid) {
            self.by_pid.remove(&last);
        }
        self.by_pid.extend(pid.map(|pid| (pid, index)));
    }

    fn fork_script(&self, Script { program, input, output, errors, truncate, .. }: Script) -> io::Result<Pid> {
        let write = |path| Stream::Write { path, truncate };
        let streams = [Stream::Read(&input), write(&output), errors.as_deref().map_or(Stream::WithOutput, write)];
        let cgroup = self.cgroup.as_ref().map(|cgroup| cgroup.of_task(0));
        let setup = self.setup.clone();
        spawn(
            LaunchSpec { setup, program, cgroup, streams, controlling_terminal: false, is_script: true, pmi: None },
            self.start_faults,
        )
    }

    /// The script's new process, if the one that has been reaped gave up before it ran the script.
    fn fork_script_after_all(&mut self, reaped: Pid) -> Option<Pid> {
        let (unforked, script) = self.unforked.take_if(|(unforked, _)| unforked.pid == reaped)?;
        let has_given_up = unforked.has_given_up();
        unforked.free();
        if !has_given_up {
            return None;
        }
        let report = |error: &io::Error| {
            self.start_faults.send(&fault(FaultKind::Node, format!("cannot fork: {}", sys::describe(error))))
        };
        let pid = self.fork_script(script).inspect_err(report).ok()?;
        let stop = (self.suspended && self.cgroup.is_none()).then_some(libc::SIGSTOP);
        for signal in self.missed_signals.take().into_iter().chain(stop) {
            sys::kill(pid, signal);
        }
        Some(pid)
    }

    fn note_if_missed(&self, signal: i32) {
        if self.unforked.as_ref().is_some_and(|(unforked, _)| unforked.has_given_up()) {
            self.missed_signals.borrow_mut().push(signal);
        }
    }

    pub fn reap(&mut self) -> Reaped {
        let mut tasks = Vec::new();
        let mut keeper = None;
        loop {
            let child = match sys::reap() {
                sys::Waited::Child(child) => child,
                sys::Waited::NoneYet => return Reaped { tasks, processes_left: self.has_processes_left(), keeper },
                sys::Waited::NoChildren => return Reaped { tasks, processes_left: false, keeper },
            };
            if let Some(pid) = self.fork_script_after_all(child.pid) {
                self.set_process(0, Some(pid));
                continue;
            }
            let ended_keeper = self.keeper.take_if(|keeper| keeper.pid == child.pid);
            let is_keeper = ended_keeper.is_some();
            if let Some(ended) = ended_keeper {
                keeper = Some(keeper::end_of(child.status));
                // Tasks can end of a keeper's death, and so have it closed, before it is reaped.
                let has_left_files = ended.spared().is_some() || child.status.signal != 0;
                self.unswept = has_left_files.then_some(ended.cache);
            }
            let is_helper = is_keeper || self.spared.take_if(|pid| *pid == child.pid).is_some();
            if !is_helper && let [only] = &mut self.tasks[..] {
                // Also a process that the task did not live to wait for.
                only.peak.note_exit(child.usage.max_rss_bytes);
            }
            self.used.user_micros += child.usage.user_micros;
            self.used.system_micros += child.usage.system_micros;
            self.used.read_bytes += child.usage.read_bytes;
            self.used.written_bytes += child.usage.written_bytes;
            let Some(&index) = self.by_pid.get(&child.pid) else { continue };
            let task = &mut self.tasks[index];
            if !std::mem::replace(&mut task.exited, true) {
                task.peak.note_exit(child.usage.max_rss_bytes);
                task.peak.note_sample(self.cgroup.as_ref().and_then(|cgroup| cgroup.held_bytes(index)).unwrap_or(0));
                let exit = pb::TaskExit {
                    rank: task.rank,
                    status: Some(child.status),
                    core_dumped: child.core_dumped,
                    ..Default::default()
                };
                tasks.push(EndedTask { index, exit });
            }
            let epilog = self.start_next_epilog(index);
            self.set_process(index, epilog);
        }
    }

    fn start_next_epilog(&mut self, index: usize) -> Option<Pid> {
        let task = &mut self.tasks[index];
        let (epilog, mut program) = self.setup.epilogs.get(task.epilogs_run).zip(task.program.clone())?;
        task.epilogs_run += 1;
        program.arguments = Rc::new(vec![epilog.clone().into_bytes()]);
        program.environment.own.set("SLURM_SCRIPT_CONTEXT", "epilog_task");
        let StepSetup { user, umask, work_dir, namespace, .. } = &*self.setup;
        let setup = StepSetup {
            user: user.clone(),
            umask: *umask,
            work_dir: work_dir.clone(),
            namespace: namespace.clone(),
            ..StepSetup::default()
        };
        let cgroup = self.cgroup.as_ref().map(|cgroup| cgroup.of_task(index));
        spawn(beside_tasks(setup, program, cgroup, no_streams()), self.start_faults).ok()
    }

    /// Every task has ended, and so have its epilogs.
    pub fn are_over(&self) -> bool {
        self.by_pid.is_empty()
    }

    pub fn any_running(&self) -> bool {
        self.tasks.iter().any(|task| !task.exited)
    }

    fn everyone(&self) -> Vec<Pid> {
        family::with_descendants(self.children())
    }

    pub fn processes(&self) -> Vec<pb::Process> {
        let describe = |pid: Pid| {
            let index = self.by_pid.get(&pid).copied().filter(|&index| !self.tasks[index].exited);
            pb::Process {
                pid: pid.as_raw().unsigned_abs(),
                local_rank: index.map(|index| index as u32),
                rank: index.map(|index| self.tasks[index].rank),
            }
        };
        self.everyone().into_iter().map(describe).collect()
    }

    pub fn signal(&self, signal: i32, tasks_only: bool) {
        let tasks = self.tasks.iter().filter(|task| !task.exited).filter_map(|task| task.pid);
        for pid in if tasks_only { tasks.collect() } else { self.everyone() } {
            sys::kill(pid, signal);
        }
        self.note_if_missed(signal);
    }

    pub fn kill(&self) {
        if let Some(cgroup) = &self.cgroup {
            cgroup.kill();
        }
        let helpers = self.helpers();
        family::kill_descendants(Pid::this(), &|pid| helpers.contains(&pid));
        self.note_if_missed(libc::SIGKILL);
    }

    pub fn suspend(&mut self, suspended: bool) {
        if std::mem::replace(&mut self.suspended, suspended) == suspended
            || self.cgroup.as_ref().is_some_and(|cgroup| cgroup.freeze(suspended).is_ok())
        {
            return;
        }
        if !suspended {
            return self.signal(libc::SIGCONT, false);
        }
        // Until a pass finds no process that was born during the last.
        let mut stopped = HashSet::new();
        for _ in 0..100 {
            let fresh: Vec<Pid> = self.everyone().into_iter().filter(|&pid| stopped.insert(pid)).collect();
            for &pid in &fresh {
                sys::kill(pid, libc::SIGSTOP);
            }
            if fresh.is_empty() {
                break;
            }
        }
    }

    pub fn ran_out_of_memory(&self) -> bool {
        self.cgroup.iter().chain(&self.helper_cgroup).any(Cgroup::ran_out_of_memory)
    }

    pub fn has_cgroup(&self) -> bool {
        self.cgroup.is_some()
    }

    pub fn sample_memory(&mut self) -> u64 {
        let mut total = 0;
        for child in self.children() {
            let branch: Vec<_> = family::with_descendants(vec![child]).into_iter().map(family::resident).collect();
            let bytes: u64 = branch.iter().map(|process| process.held_bytes).sum();
            total += bytes;
            let is_only = self.tasks.len() == 1;
            if let Some(&index) = self.by_pid.get(&child).or(is_only.then_some(&0)) {
                let task = &mut self.tasks[index];
                task.peak.note_mapped(branch.iter().map(|process| process.mapped_bytes).max().unwrap_or(0));
                if self.cgroup.is_none() {
                    task.peak.note_sample(if is_only { total } else { bytes });
                }
            }
        }
        if let Some(cgroup) = &self.cgroup {
            for (index, task) in self.tasks.iter_mut().enumerate() {
                task.peak.note_sample(cgroup.held_bytes(index).unwrap_or(0));
            }
        }
        let helpers = family::with_descendants(self.helpers());
        total + helpers.into_iter().map(|pid| family::resident(pid).held_bytes).sum::<u64>()
    }

    pub fn exact_memory(&self) -> u64 {
        family::with_descendants(family::children(Pid::this())).into_iter().map(family::own_bytes).sum()
    }

    pub fn usage(&self, node: &str) -> pb::Usage {
        let mut usage = pb::Usage { max_rss_node: node.into(), ..self.used.clone() };
        if let Some(micros) = self.cgroup.as_ref().and_then(Cgroup::micros) {
            (usage.user_micros, usage.system_micros) = micros;
        } else if !self.are_over() {
            for stat in self.everyone().into_iter().filter_map(family::stat) {
                usage.user_micros += stat.user_micros;
                usage.system_micros += stat.system_micros;
            }
        }
        let ran_out = self.ran_out_of_memory();
        for (index, task) in self.tasks.iter().enumerate() {
            let peak = match self.cgroup.as_ref().and_then(|cgroup| cgroup.peak_bytes(index)) {
                // The kernel kills only when it has no cache left to drop.
                Some(with_cache) if ran_out => with_cache,
                Some(with_cache) => task.peak.bytes().min(with_cache),
                None => task.peak.bytes(),
            };
            usage.total_rss_bytes += peak;
            if peak > usage.max_rss_bytes {
                usage.max_rss_bytes = peak;
                usage.max_rss_task = task.rank;
            }
        }
        usage
    }
}

fn beside_tasks<'a>(
    setup: StepSetup,
    program: Program,
    cgroup: Option<&'a Path>,
    streams: [Stream<'a>; 3],
) -> LaunchSpec<'a> {
    LaunchSpec {
        setup: setup.into(),
        program,
        cgroup,
        streams,
        controlling_terminal: false,
        is_script: false,
        pmi: None,
    }
}

fn no_streams() -> [Stream<'static>; 3] {
    let null = Path::new("/dev/null");
    [Stream::Read(null), Stream::Write { path: null, truncate: false }, Stream::WithOutput]
}
