//! Prepares the node for a job, describes its steps to their supervisors, and clears it away.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use muster_agent_logic::{Input, Launch};
use muster_model::{Memory, RunKey, Span, StepId, Timestamp};
use muster_proto::pb::{self, FaultKind};
use muster_proto::step::{fault, wire_key};
use muster_slurm::variables::{self, OnNode};

use crate::cgroups::Cgroups;
use crate::events::{Event, Events};
use crate::hardware::Offer;
use crate::job_files::JobFiles;
use crate::names::Names;
use crate::private_folders::{OfRun, PrivateFolders};
use crate::settings::Settings;
use crate::startup::Startup;
use crate::users::Users;
use crate::{containers, health, hooks};

/// Enough to start a shell.
const LEAST_MEMORY: Memory = Memory(32);
/// Tells the prolog and the epilog where the job's own `/tmp` is.
const TMP_VARIABLE: &str = "MUSTER_JOB_TMP";

pub struct Jobs {
    pub startup: Arc<Startup>,
    pub settings: Settings,
    pub offer: Offer,
    pub cgroups: Option<Cgroups>,
    pub files: JobFiles,
    pub private_folders: PrivateFolders,
    pub users: Users,
    pub names: Names,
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
        if job.gpus.iter().any(|&number| self.offer.gpus.card(number).is_none()) {
            // The order crossed the report that drains the node.
            let cause = format!("the job was given GPUs {:?}, which the node no longer has", job.gpus);
            let kind = if self.offer.problem.is_some() { FaultKind::Unwell } else { FaultKind::Node };
            return Err(Unprepared::Fault(fault(kind, cause)));
        }
        self.files.provide(run, job, &self.offer.gpus).map_err(Unprepared::Spool)?;
        if let Some(cgroups) = &self.cgroups {
            let failed =
                |error| Unprepared::Fault(fault(FaultKind::Node, format!("cannot make the job's cgroup: {error}")));
            cgroups.create(run, cores.iter().map(|core| core.cpu), enforced(job.memory)).map_err(failed)?;
        }
        let known = self.users.recall(job.uid, job.gid);
        let prolog = self.settings.hooks.prolog.clone();
        let mounts = self.settings.checks.mounts.clone();
        let private =
            self.private_folders.plan(run, &self.settings.private_folders, || self.files.private_folders(run));
        if known.is_some() && prolog.is_none() && mounts.is_empty() && job.hosts.is_empty() && private.is_none() {
            return Ok(known);
        }
        let mut variables = self.variables(run, job).for_prolog(&self.cards(run, job, &job.gpus));
        let events = self.events.clone();
        let limit = self.settings.hook_timeout;
        let lookup = self.users.lookup(job.uid, job.gid, &self.startup.node);
        let names = self.names.clone();
        let hosts = job.hosts.clone();
        let names_file = self.files.names_file(run);
        let mut needed = if private.is_some() { self.needed_paths(job) } else { Vec::new() };
        variables.if_given(TMP_VARIABLE, private.as_ref().and_then(OfRun::tmp));
        let slow_part = async move {
            if let Err(problem) = health::check_mounts(&mounts).await {
                events.send(Event::Checked(Some(problem.clone())));
                return Err(fault(FaultKind::Unwell, problem));
            }
            let user = match known {
                Some(user) => user,
                // The controller waits for `limit`, and must hear of a directory that hangs before then.
                None => lookup.run(Span(limit.0 / 2)).await.inspect_err(|fault| {
                    if fault.kind() == FaultKind::Unwell {
                        events.send(Event::DirectoryAway(lookup.clone(), fault.message.clone()));
                    }
                })?,
            };
            variables.set("SLURM_JOB_USER", &user.name);
            if let Some(private) = private.clone() {
                on_disk("making the job's own folders", Span(limit.0 / 2), move || private.create())
                    .await
                    .map_err(|cause| fault(FaultKind::Node, cause))?;
            }
            if let Some(prolog) = prolog {
                hooks::run_all(&prolog, &variables, limit)
                    .await
                    .map_err(|how| fault(FaultKind::Node, format!("Prolog error: {how}")))?;
            }
            // After the prolog, which may make the job's working folder.
            if let Some(private) = private {
                needed.push(user.home.clone().into());
                let record = move || private.record(&needed).map_err(|error| error.to_string());
                on_disk("recording the job's own folders", Span(limit.0 / 2), record).await.map_err(|cause| {
                    events.send(Event::SpoolFailed(io::Error::other(cause.clone())));
                    fault(FaultKind::Unwell, format!("cannot write to the spool: {cause}"))
                })?;
            }
            // After the prolog, which may add to the host's own file.
            if let Err(error) = names.provide(&hosts, &names_file).await {
                let cause = format!("cannot write {}: {error}", names_file.display());
                events.send(Event::SpoolFailed(error));
                return Err(fault(FaultKind::Unwell, cause));
            }
            Ok(user)
        };
        self.events.when_done(async move { Input::Prepared(run, slow_part.await) });
        Ok(None)
    }

    /// What a job must find even if it is under the node's `/tmp`.
    fn needed_paths(&self, job: &pb::Prepare) -> Vec<PathBuf> {
        let Settings { hooks, containers, .. } = &self.settings;
        let work_dir = variables::get(&job.hook_environment, "SLURM_JOB_WORK_DIR").map(PathBuf::from);
        let own = [self.startup.spool_dir.clone(), self.startup.run_dir.clone(), containers::beside_agent("muster")];
        let cache_dir =
            containers::cache_dir(containers.cache_dir.as_deref(), &self.startup.node, &self.startup.spool_dir);
        let optional = [work_dir, Some(cache_dir), hooks.task_prolog.clone(), hooks.task_epilog.clone()];
        optional.into_iter().flatten().chain(own).collect()
    }

    /// Returns whether it is gone now. Otherwise that comes as an event.
    pub fn clear(&mut self, run: RunKey, job: &pb::Prepare, exit: Option<pb::ExitStatus>) -> bool {
        let occupied = self.cgroups.clone().filter(|cgroups| !cgroups.remove(run));
        let epilog = self.settings.hooks.epilog.clone().map(|epilog| {
            let cards = self.cards(run, job, &job.gpus);
            (epilog, self.variables(run, job).for_epilog(&cards, exit))
        });
        self.files.remove(run, job);
        let private = self.private_folders.take(run);
        if occupied.is_none() && epilog.is_none() && private.is_none() {
            return true;
        }
        let events = self.events.clone();
        let limit = self.settings.hook_timeout;
        let lookup = self.users.lookup(job.uid, job.gid, &self.startup.node);
        self.events.when_done(async move {
            if let Some(cgroups) = occupied {
                empty(&cgroups, run, &events).await;
            }
            let mut failure = None;
            if let Some((epilog, mut variables)) = epilog {
                variables.if_given("SLURM_JOB_USER", lookup.run(limit).await.ok().map(|user| user.name));
                variables.if_given(TMP_VARIABLE, private.as_ref().and_then(OfRun::tmp));
                failure =
                    hooks::run_all(&epilog, &variables, limit).await.err().map(|how| format!("Epilog error: {how}"));
            }
            if let Some(private) = private {
                failure = failure.or(on_disk("removing the job's own folders", limit, || private.remove()).await.err());
            }
            Input::Cleared(run, failure.map(|cause| fault(FaultKind::Epilog, cause)))
        });
        false
    }

    /// Removes what an earlier agent left of runs that are gone, or no longer on record.
    pub fn sweep(&self, known: &HashSet<RunKey>) {
        self.files.sweep(|run| known.contains(&run));
        if let Some(cgroups) = &self.cgroups {
            for run in cgroups.jobs().into_iter().filter(|run| !known.contains(run)) {
                cgroups.remove(run);
            }
        }
    }

    pub fn supervise(&self, launch: Launch, lease: Timestamp) -> Result<pb::Supervise, pb::Fault> {
        let step = launch.step_id();
        let job = &launch.job;
        let (cores, granted) = launch.step.as_ref().map_or((&job.cores, &job.gpus), |step| (&step.cores, &step.gpus));
        let variables = self.variables(launch.run, job);
        let is_sruns = ![StepId::BATCH, StepId::SESSIONS].contains(&step);
        let mut environment = if is_sruns { variables.for_step() } else { variables.for_script() };
        environment.set("SLURM_JOB_USER", &launch.user.name);
        if let Some(step) = launch.step.as_ref().filter(|step| !step.lost_nodes.is_empty()) {
            let index = self.files.drop_nodes(launch.run, job, &step.lost_nodes);
            let failed = |error| fault(FaultKind::Unwell, format!("the job's host file cannot be written: {error}"));
            environment.set("MUSTER_NODE_INDEX", index.map_err(failed)?);
        }
        let shards = launch.step.as_ref().map(|step| step.shards).or(job.shards.map(|shards| shards.count));
        environment.if_given("SLURM_SHARDS_ON_NODE", shards.filter(|&count| count > 0));
        let is_plain_script = launch.step.is_none()
            && job
                .batch
                .as_ref()
                .is_some_and(|batch| batch.container_image.is_empty() && batch.container_name.is_empty());
        let text = |path: Option<&Path>| path.map(|path| path.to_string_lossy().into()).unwrap_or_default();
        Ok(pb::Supervise {
            run: wire_key(launch.run),
            step: step.0,
            node: self.startup.node.clone(),
            user: Some(pb::Identity::clone(&launch.user)),
            cores: self.cores(cores)?,
            gpus: self.cards(launch.run, job, granted),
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
            script_path: text(Some(&self.files.script(launch.run))),
            hosts_path: text(self.files.provided_names_file(launch.run, job).as_deref()),
            containers: (!is_plain_script)
                .then(|| containers::settings(&self.settings.containers, &self.startup).into()),
            private_folders: self.private_folders.of(launch.run).map_err(|error| {
                fault(FaultKind::Broken, format!("the spool's record of the job's own folders cannot be read: {error}"))
            })?,
            launch: launch.step,
        })
    }

    /// A job whose GPU numbers now mean other cards than it has. The controller could give its cards to another.
    pub fn is_renumbered(&self, run: RunKey, job: &pb::Prepare) -> bool {
        let Some(then) = self.files.gpus(run, job) else { return false };
        let now = &self.offer.gpus;
        job.gpus.iter().any(|&number| {
            match (then.card(number).and_then(|card| then.cards.get(card)), now.card(number)) {
                (Some(earlier), Some(card)) => !now.cards[card].is_same_as(earlier),
                (earlier, card) => earlier.is_some() || card.is_some(),
            }
        })
    }

    /// All of the node's cards. `granted` are the controller's numbers, which mean what they did when the job began.
    fn cards(&self, run: RunKey, job: &pb::Prepare, granted: &[u32]) -> Vec<pb::StepGpu> {
        let kept = self.files.gpus(run, job);
        let gpus = kept.as_ref().unwrap_or(&self.offer.gpus);
        let granted: Vec<usize> = granted.iter().filter_map(|&number| gpus.card(number)).collect();
        // CUDA has no numbers for MIG instances, and they upset those of the other cards.
        let by_uuid = gpus.cards.iter().any(|card| card.instance.is_some() || card.awaits_instances);
        gpus.cards
            .iter()
            .enumerate()
            .map(|(position, card)| card.for_step(granted.contains(&position), by_uuid))
            .collect()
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

    fn variables<'a>(&'a self, run: RunKey, job: &'a pb::Prepare) -> OnNode<'a> {
        OnNode {
            job,
            node: &self.startup.node,
            host_file: self.files.host_file(run, job),
            socket: self.startup.socket(),
            is_trial: self.startup.trial,
        }
    }
}

pub fn enforced(memory: u64) -> Memory {
    if memory == 0 { Memory::ZERO } else { Memory(memory).max(LEAST_MEMORY) }
}

/// Off the agent's thread, since the disk may hang.
async fn on_disk(
    what: &str,
    limit: Span,
    work: impl FnOnce() -> Result<(), String> + Send + 'static,
) -> Result<(), String> {
    match tokio::time::timeout(limit.into(), tokio::task::spawn_blocking(work)).await {
        Ok(Ok(result)) => result,
        _ => Err(format!("{what} took more than {limit}")),
    }
}

/// For a job whose supervisor died. The node is drained for as long as a process holds out.
async fn empty(cgroups: &Cgroups, run: RunKey, events: &Events) {
    let step = (run, StepId::BATCH);
    let mut pause = Span(5);
    while !cgroups.remove(run) {
        tokio::time::sleep(pause.into()).await;
        pause = (pause + pause).min(Span::from_secs(20));
        if pause == Span::from_secs(20) {
            events.send(Event::Unkillable(step, true));
        }
    }
    events.send(Event::Unkillable(step, false));
}
