//! Prepares the node for a job, describes its steps to their supervisors, and clears it away.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use muster_agent_logic::{Input, Launch};
use muster_model::{Memory, RunKey, Span, StepId, Timestamp, counts, hostlist, limits};
use muster_proto::client::SOCKET_VARIABLE;
use muster_proto::pb::{self, FaultKind};
use muster_proto::step::variables::{self, Variables};
use muster_proto::step::{fault, wire_key};

use crate::agent::{Event, Events};
use crate::cgroups::Cgroups;
use crate::hardware::Offer;
use crate::records::parse_key;
use crate::scripts::{SHARED_EXTENSION, Scripts};
use crate::settings::Settings;
use crate::spool::JOBS;
use crate::startup::Startup;
use crate::users::{self, Users};
use crate::{health, hooks};

/// Enough to start a shell.
const LEAST_MEMORY: Memory = Memory(32);
const NODE_VARIABLE_BYTES: usize = 256;
const USUAL_SOCKET: &str = "/run/muster/agent.sock";

pub struct Jobs {
    pub startup: Arc<Startup>,
    pub settings: Settings,
    pub offer: Offer,
    pub cgroups: Option<Cgroups>,
    pub scripts: Scripts,
    pub users: Users,
    pub events: Events,
}

pub enum Unprepared {
    Spool(io::Error),
    Fault(pb::Fault),
}

impl Jobs {
    /// Returns the user if the job is ready now. Otherwise the outcome comes as an event.
    pub fn prepare(&mut self, run: RunKey, job: &pb::Prepare) -> Result<Option<pb::Identity>, Unprepared> {
        let cores = self.cores(&job.cores).map_err(Unprepared::Fault)?;
        self.scripts.provide(run, job).and_then(|()| self.write_host_file(run, job)).map_err(Unprepared::Spool)?;
        if let Some(cgroups) = &self.cgroups {
            let failed =
                |error| Unprepared::Fault(fault(FaultKind::Node, format!("cannot make the job's cgroup: {error}")));
            cgroups.create(run, cores.iter().map(|core| core.cpu), enforced(job.memory)).map_err(failed)?;
        }
        let (known, prolog, mounts) = (
            self.users.recall(job.uid, job.gid),
            self.settings.hooks.prolog.clone(),
            self.settings.checks.mounts.clone(),
        );
        if known.is_some() && prolog.is_none() && mounts.is_empty() {
            return Ok(known);
        }
        let (mut variables, events, limit) =
            (self.hook_variables(run, job, "prolog_slurmd"), self.events.clone(), self.settings.hook_timeout);
        let (uid, gid, node) = (job.uid, job.gid, self.startup.node.clone());
        let slow_part = async move {
            if let Err(problem) = health::check_mounts(&mounts).await {
                events.send(Event::Checked(Some(problem.clone())));
                return Err(fault(FaultKind::Unwell, problem));
            }
            let user = match known {
                Some(user) => user,
                None => look_up(uid, gid, node, limit).await?,
            };
            variables.set("SLURM_JOB_USER", &user.name);
            if let Some(prolog) = prolog {
                hooks::run(&prolog, &variables, limit)
                    .await
                    .map_err(|how| fault(FaultKind::Node, format!("Prolog error: {how}")))?;
            }
            Ok(user)
        };
        self.events.when_done(async move { Input::Prepared(run, slow_part.await) });
        Ok(None)
    }

    /// Returns whether it is gone now. Otherwise that comes as an event.
    pub fn clear(&mut self, run: RunKey, job: &pb::Prepare) -> bool {
        self.scripts.release(run, job);
        if job.nodes != self.startup.node {
            let _ = fs::remove_file(self.host_file(run, job));
        }
        let occupied = self.cgroups.clone().filter(|cgroups| !cgroups.remove(run));
        let epilog = self.settings.hooks.epilog.clone();
        if occupied.is_none() && epilog.is_none() {
            return true;
        }
        let (mut variables, limit) = (self.hook_variables(run, job, "epilog_slurmd"), self.settings.hook_timeout);
        let (uid, gid, node, events) = (job.uid, job.gid, self.startup.node.clone(), self.events.clone());
        self.events.when_done(async move {
            if let Some(cgroups) = occupied {
                empty(&cgroups, run, &events).await;
            }
            let Some(epilog) = epilog else { return Input::Cleared(run, None) };
            variables.if_given("SLURM_JOB_USER", look_up(uid, gid, node, limit).await.ok().map(|user| user.name));
            let failure = hooks::run(&epilog, &variables, limit).await.err();
            Input::Cleared(run, failure.map(|how| fault(FaultKind::Epilog, format!("Epilog error: {how}"))))
        });
        false
    }

    /// Removes what an earlier agent left of runs that are no longer on record.
    pub fn sweep(&self, known: &HashSet<RunKey>) {
        for file in fs::read_dir(self.folder()).into_iter().flatten().flatten().map(|entry| entry.path()) {
            let is_stale = match file.file_stem().and_then(|stem| parse_key(stem.to_str()?)) {
                Some(run) => !known.contains(&run),
                None => file.extension().is_some_and(|kind| kind == SHARED_EXTENSION) && !self.scripts.is_shared(&file),
            };
            if is_stale {
                let _ = fs::remove_file(file);
            }
        }
        if let Some(cgroups) = &self.cgroups {
            for run in cgroups.jobs().into_iter().filter(|run| !known.contains(run)) {
                cgroups.remove(run);
            }
        }
    }

    pub fn supervise(&self, launch: Launch, lease: Timestamp) -> Result<pb::Supervise, pb::Fault> {
        let (step, job) = (launch.step_id(), &launch.job);
        let (cores, granted) = launch.step.as_ref().map_or((&job.cores, &job.gpus), |step| (&step.cores, &step.gpus));
        let gpus = (0..)
            .zip(&self.offer.gpus)
            .map(|(index, gpu)| pb::StepGpu { granted: granted.contains(&index), ..gpu.clone() });
        // srun lays the job's variables over the user's, and the step's over those.
        let of_job = if launch.step.is_none() { &*job.environment } else { "" };
        let mut environment = self.with_node_variables(of_job, launch.run, job);
        environment.set("SLURM_JOB_USER", &launch.user.name);
        let text = |path: Option<&Path>| path.map(|path| path.to_string_lossy().into()).unwrap_or_default();
        Ok(pb::Supervise {
            run: wire_key(launch.run),
            step: step.0,
            node: self.startup.node.clone(),
            user: Some(pb::Identity::clone(&launch.user)),
            cores: self.cores(cores)?,
            gpus: gpus.collect(),
            memory: enforced(
                launch.step.as_ref().map(|step| step.memory).filter(|&memory| memory > 0).unwrap_or(job.memory),
            )
            .0,
            cgroup: text(self.cgroups.as_ref().map(|cgroups| cgroups.of_job(launch.run)).as_deref()),
            environment: environment.0,
            clock: Some(launch.clock),
            warning_signal: job
                .warning
                .filter(|warning| warning.batch == (step == StepId::BATCH))
                .map_or(0, |warning| warning.signal),
            lease: lease.0,
            kill_wait_millis: self.settings.kill_wait.0,
            sample_millis: self.settings.sample_interval.0,
            task_prolog: text(self.settings.hooks.task_prolog.as_deref()),
            task_epilog: text(self.settings.hooks.task_epilog.as_deref()),
            batch: job.batch.clone().filter(|_| launch.step.is_none()),
            script_path: text(Some(&self.scripts.path(launch.run, job))),
            launch: launch.step,
        })
    }

    fn cores(&self, positions: &[u32]) -> Result<Vec<pb::StepCore>, pb::Fault> {
        let cores: Option<Vec<_>> =
            positions.iter().map(|&position| self.offer.cores.get(position as usize).copied()).collect();
        let missing = || {
            fault(
                FaultKind::Node,
                format!("the job was given cores {positions:?}, and the node has {}", self.offer.cores.len()),
            )
        };
        cores.filter(|cores| !cores.is_empty()).ok_or_else(missing)
    }

    fn with_node_variables(&self, of_job: &str, run: RunKey, job: &pb::Prepare) -> Variables {
        let mut all = Variables(String::with_capacity(of_job.len() + NODE_VARIABLE_BYTES) + of_job);
        all.set("SLURMD_NODENAME", &self.startup.node);
        all.set("SLURM_JOB_UID", job.uid);
        all.set("SLURM_JOB_GID", job.gid);
        all.set("MUSTER_NODE_INDEX", job.node_index);
        all.set("MUSTER_HOSTFILE", self.host_file(run, job).display());
        let socket = self.startup.socket();
        all.if_given(SOCKET_VARIABLE, (socket != Path::new(USUAL_SOCKET)).then(|| socket.display()));
        if self.startup.trial && job.nodes != self.startup.node {
            // Open MPI names its shared memory after the host, so ranks of two nodes on one host would take the same.
            all.set("OMPI_MCA_btl", "^vader,sm");
        }
        if job.environment.contains("\0AWS_BATCH_JOB_ID=") {
            all.set("AWS_BATCH_JOB_NODE_INDEX", job.node_index);
            let main = variables::get(&job.environment, "MUSTER_MAIN_NODE_ADDR").filter(|_| job.node_index > 0);
            all.if_given("AWS_BATCH_JOB_MAIN_NODE_PRIVATE_IPV4_ADDRESS", main);
        }
        all
    }

    fn hook_variables(&self, run: RunKey, job: &pb::Prepare, context: &str) -> Variables {
        let mut variables = self.with_node_variables(&job.environment, run, job);
        variables.set("SLURM_SCRIPT_CONTEXT", context);
        if !job.gpus.is_empty() {
            let list = job.gpus.iter().map(u32::to_string).collect::<Vec<_>>().join(",");
            variables.both(["SLURM_JOB_GPUS", "CUDA_VISIBLE_DEVICES"], list);
        }
        variables
    }

    fn write_host_file(&self, run: RunKey, job: &pb::Prepare) -> io::Result<()> {
        let host_file = self.host_file(run, job);
        if !host_file.exists() {
            let tasks = counts::expand(&job.tasks_per_node).unwrap_or_default().into_iter().chain(std::iter::repeat(1));
            let nodes = hostlist::expand(&job.nodes).unwrap_or_default();
            let lines = nodes
                .iter()
                .zip(tasks)
                .flat_map(|(node, tasks)| std::iter::repeat_n([node, "\n"], tasks.max(1) as usize));
            let text: String = lines.take(limits::MAX_TASKS as usize).flatten().collect();
            fs::write(&host_file, text).inspect_err(|_| drop(fs::remove_file(&host_file)))?;
        }
        Ok(())
    }

    fn folder(&self) -> PathBuf {
        self.startup.spool_dir.join(JOBS)
    }

    /// One line for each task, the form that every MPI launcher reads. Jobs of one node share theirs.
    fn host_file(&self, run: RunKey, job: &pb::Prepare) -> PathBuf {
        self.folder().join(match job.nodes == self.startup.node {
            true => format!("{}x{}.hosts", self.startup.node, job.tasks_per_node.parse::<u32>().unwrap_or(1)),
            false => format!("{run}.hosts"),
        })
    }
}

fn enforced(memory: u64) -> Memory {
    if memory == 0 { Memory::ZERO } else { Memory(memory).max(LEAST_MEMORY) }
}

async fn look_up(uid: u32, gid: u32, node: String, limit: Span) -> Result<pb::Identity, pb::Fault> {
    match tokio::time::timeout(limit.into(), tokio::task::spawn_blocking(move || users::look_up(uid, gid, &node))).await
    {
        Ok(Ok(result)) => result,
        _ => Err(fault(FaultKind::Node, format!("looking up uid {uid} took more than {limit}"))),
    }
}

/// For a job whose supervisor died. The node is drained for as long as a process holds out.
async fn empty(cgroups: &Cgroups, run: RunKey, events: &Events) {
    let (step, mut pause) = ((run, StepId::BATCH), Span(5));
    while !cgroups.remove(run) {
        tokio::time::sleep(pause.into()).await;
        pause = (pause + pause).min(Span::from_secs(20));
        if pause == Span::from_secs(20) {
            events.send(Event::Unkillable(step, true));
        }
    }
    events.send(Event::Unkillable(step, false));
}
