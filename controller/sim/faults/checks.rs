//! The promises.

use std::collections::{BTreeMap, BTreeSet};

use muster_agent_logic::Launch;
use muster_core::domain::{Dependency, EndState, Job, Power, Rental, When};
use muster_core::{Changes, Record};
use muster_model::{Attempt, JobId, RunKey, Span, StepId};
use muster_proto::pb::{self, StepEnd};
use muster_proto::step::run_key;
use prost::Message;

use crate::host::{HostId, shards_of};
use crate::scenario::Trouble;
use crate::term::TermId;
use crate::truth::{Script, Work};
use crate::users::{context_of, script_text};
use crate::world::World;

/// What the controller lets pass between its own clock and a node's, and a little more.
const TIME_LIMIT_TOLERANCE: Span = Span(2500);
/// Rebuilding the indexes takes longer than a turn, and one that has gone wrong mostly stays wrong.
const COMMITS_PER_FULL_CHECK: u64 = 2;

impl World {
    /// After each commit that wrote something.
    pub fn check_commit(&mut self, id: TermId, changes: &Changes) {
        let Some(term) = &self.controllers[id.controller.0].term else { return };
        let state = term.engine.core().state();
        self.truth.committed(
            changes
                .past_attempts
                .iter()
                .filter(|job| job.status.imported.is_none())
                .chain(changes.jobs.iter().filter_map(|&id| state.job(id))),
        );
        self.commits += 1;
        let is_due = self.commits.is_multiple_of(COMMITS_PER_FULL_CHECK);
        let checked = if is_due { state.check() } else { state.check_nodes() };
        let overbooked =
            state.overbooked_node().map(|node| format!("node {} is overbooked: {:?}", node.name(), node.occupants));
        // The controllers' architectures differ, and the simulated agents name none.
        let foreign = state.nodes().iter().find(|node| node.offer.arch.is_some_and(|arch| arch != state.arch()));
        let foreign = foreign.map(|node| format!("node {} has not got the cluster's architecture", node.name()));
        let problem = checked.err().or(overbooked).or(foreign);
        self.require(problem.is_none(), || problem.unwrap_or_default());
        self.check_bulk_turn(changes);
        // Reading all of the store takes many times as long as a turn.
        if self.dice.one_in(16) {
            self.check_store();
        }
    }

    /// Before the engine takes them for its log, or dies. A release build does not panic on them.
    pub fn check_assertions(&mut self, id: TermId) {
        let bug = self.core_of(id).and_then(|core| core.state().bugs().first().cloned());
        self.require(bug.is_none(), || bug.unwrap_or_default());
    }

    fn check_store(&mut self) {
        if let Some(in_memory) = self.core().map(|core| core.state().records()) {
            self.check_store_has(&in_memory);
        }
    }

    pub fn check_store_has(&mut self, expected: &[Record]) {
        let stored = match self.disk.records() {
            Ok(stored) => stored,
            Err(error) => return self.require(false, || format!("the store cannot be read: {error}")),
        };
        self.require(stored == expected, || {
            let missing: Vec<_> = expected.iter().filter(|record| !stored.contains(record)).collect();
            let wrong: Vec<_> = stored.iter().filter(|record| !expected.contains(record)).collect();
            format!("the store should have {missing:?}, and has {wrong:?}")
        });
    }

    /// `sbatch --wait` has just been told that the job has ended.
    pub fn check_told_of_end(&mut self, job: JobId) {
        self.summary.ends_watched += 1;
        let unended = self
            .speaker
            .and_then(|speaker| self.core_of(speaker.term))
            .and_then(|core| core.state().jobs().find(|own| own.family() == job && own.life().outcome().is_none()));
        let unended = unended.map(Job::to_string);
        self.require(unended.is_none(), || format!("job {job} was said to have ended, and {unended:?} has not"));
    }

    /// As the order leaves the controller.
    pub fn check_prepare(&mut self, prepare: &pb::Prepare) {
        let run = run_key(prepare.run);
        let Some(batch) = &prepare.batch else { return };
        // An adopted job's script is on its node alone.
        let Some(job) = self.truth.job(run.job).filter(|job| !job.status.rerun.is_impossible) else { return };
        let key = self.truth.job(job.family()).map_or(0, |first| first.status.submit_key);
        let is_its_own = batch.script == script_text(key) && batch.context == context_of(key).encode_to_vec();
        self.require(is_its_own, || format!("{run} has another's script or environment, or none: {batch:?}"));
    }

    /// Just before a process starts.
    pub fn check_launch(&mut self, id: HostId, launch: &Launch) {
        let run = launch.run;
        let step = launch.step_id();
        let name = self.hosts[&id].name.clone();
        let is_new = self.truth.launched.insert((run, step, name.clone()));
        self.require(is_new, || format!("step {step} of {run} was started twice on {name}"));
        let Some((job, _)) = self.truth.jobs.get(&run.job).filter(|(_, highest)| *highest >= run.attempt).cloned()
        else {
            return self.require(false, || format!("{run} started before it was durable"));
        };
        let others = self.hosts.values().flat_map(|host| host.steps.keys().map(move |(other, _)| (host, other)));
        let is_twin = |other: &RunKey| job.parts().any(|part| part == other.job) && other.attempt != run.attempt;
        let twin = others.map(|(_, other)| *other).find(is_twin);
        self.require(twin.is_none(), || format!("{run} starts on {name} while {twin:?} is still running"));
        let sharer = self.hosts[&id].steps.iter().find(|((other, _), process)| {
            *other != run && process.cores.iter().any(|core| launch.job.cores.contains(core))
        });
        let sharer = sharer.map(|((other, _), _)| *other);
        self.require(sharer.is_none(), || format!("{run} and {sharer:?} share a core of {name}"));
        self.check_gpus(id, launch);
        self.check_shared_tokens(id);
        if step == StepId::BATCH {
            self.check_script_start(&job, launch);
        }
    }

    fn check_gpus(&mut self, id: HostId, launch: &Launch) {
        let mut held: BTreeMap<RunKey, Vec<(u32, u32)>> =
            self.hosts[&id].steps.iter().map(|((run, _), process)| (*run, process.gpus.clone())).collect();
        held.insert(launch.run, shards_of(&launch.job));
        let given = |gpu: u32| held.values().flatten().filter(|own| own.0 == gpu).map(|own| own.1).sum::<u32>();
        self.require(given(0) <= 2 && given(1) <= 2, || format!("a GPU is over-given: {held:?}"));
    }

    /// A job that starts on this host must find no join token there that the controller would still honour.
    fn check_shared_tokens(&mut self, id: HostId) {
        let (Some(launch), Some(core)) = (self.hosts[&id].launch, self.core()) else { return };
        let is_good = |rental: &Rental| rental.token == launch && !rental.enrolled && rental.power != Power::Releasing;
        let mut nodes = core.state().nodes().iter().filter(|node| core.state().group_of(node).shares_tokens());
        let open = nodes.find(|node| node.record.rental.as_ref().is_some_and(is_good)).map(|node| node.name().clone());
        self.require(open.is_none(), || format!("a job could read the token of {open:?}"));
    }

    fn check_script_start(&mut self, job: &Job, launch: &Launch) {
        let run = launch.run;
        self.note(format!("the script of {run} starts on {}", launch.job.nodes));
        let prepared = |part| self.truth.prepared.get(&RunKey { job: part, ..run }).map_or(0, BTreeSet::len);
        let wanted = |part| self.truth.job(part).map_or(usize::MAX, |part| part.shape.needs.min_nodes as usize);
        let is_whole = job.parts().all(|part| prepared(part) >= wanted(part));
        self.require(is_whole, || format!("{run} started on part of its nodes"));
        let work = Work { family: job.family(), index: launch.job.batch.as_ref().and_then(|batch| batch.array_index) };
        self.check_dependency(work);
        self.check_placement(job, run, &launch.job.nodes);
        let earlier: Vec<(RunKey, Script)> = self
            .truth
            .scripts
            .iter()
            .filter(|(_, script)| script.work == work)
            .map(|(&run, &script)| (run, script))
            .collect();
        let is_running = |run: &RunKey| self.hosts.values().any(|host| host.steps.contains_key(&(*run, StepId::BATCH)));
        let twin = earlier.iter().map(|(run, _)| *run).find(is_running);
        self.require(twin.is_none(), || format!("{run} starts while {twin:?} is still running"));
        self.summary.reruns += u64::from(!earlier.is_empty());
        self.require(earlier.is_empty() || self.truth.requeueable.contains(&work.family), || {
            format!("{run} may not be requeued, and ran again")
        });
        // A node can take a result to its grave, but no controller's trouble can.
        let has_completed = earlier.iter().any(|(_, script)| script.has_completed());
        let could_be_known = self.truth.known_complete.contains(&work) || !self.may_suffer(job);
        let is_asked_for = self.users.requeued.contains(&job.family());
        self.require(!has_completed || !could_be_known || is_asked_for, || {
            format!("{run} had completed, and ran again")
        });
        let appends = launch.job.batch.as_ref().is_some_and(|batch| batch.append);
        self.require(earlier.is_empty() || is_asked_for || appends, || format!("{run} empties its earlier output"));
        self.truth.scripts.insert(run, Script { work, started: self.now, end: None, is_interrupted: false });
    }

    /// What the work waited for has happened at some time. A restore may lose the ends that show it.
    fn check_dependency(&mut self, work: Work) {
        let key = self.truth.job(work.family).map(|first| first.status.submit_key);
        let text = key.and_then(|key| self.truth.dependencies.get(&key)).filter(|_| self.summary.restores == 0);
        let Some(dependency) = text.and_then(|text| text.parse::<Dependency>().ok()) else { return };
        for condition in dependency.conditions() {
            let Some(family) = condition.target.id() else { continue };
            let indices = match (self.truth.job(family).and_then(Job::array), work.index) {
                (None, _) => vec![None],
                (Some(_), Some(own)) if condition.when == When::Corresponding => vec![Some(own)],
                (Some(_), _) => (1..=3).map(Some).collect(),
            };
            let has = |index: Option<u32>, completed| self.truth.ends.contains(&(Work { family, index }, completed));
            let is_met = match condition.when {
                When::Started(_) => true,
                When::Ended => indices.iter().all(|&index| has(index, true) || has(index, false)),
                When::Succeeded | When::Corresponding => indices.iter().all(|&index| has(index, true)),
                When::Failed => {
                    indices.iter().any(|&index| has(index, false))
                        || self.truth.job(family).is_some_and(|job| job.parts().count() > 1)
                }
            };
            self.require(is_met, || format!("{work:?} started without {condition}"));
        }
    }

    /// Just after the controller has agreed to it.
    pub fn check_release(&mut self, job: &Job) {
        let ids = self.truth.ids_of(job);
        let running =
            self.hosts.values().flat_map(|host| host.steps.keys()).find(|(run, _)| ids.contains(&run.job)).copied();
        self.require(running.is_none(), || format!("{job} was released while {running:?} is still running"));
        self.truth.forget_attempts(&ids);
    }

    /// No leap of the controller's clock, and no outage, takes from a job's time.
    pub fn check_time_limit(&mut self, run: RunKey) {
        let (Some(job), Some(script)) = (self.truth.job(run.job), self.truth.scripts.get(&run)) else { return };
        let has_had = self.now - script.started;
        let is_early = job.shape.time_limit().finite().is_some_and(|limit| has_had + TIME_LIMIT_TOLERANCE < limit);
        let is_alone = job.parts().count() == 1 && job.life().run().is_some_and(|run| run.allocations.len() == 1);
        let is_wrong = is_early && is_alone && self.scenario.trouble != Trouble::Anything;
        self.require(!is_wrong, || format!("{run} was timed out after {has_had}"));
    }

    /// Where only heads are in trouble, a job may suffer only for having had a head's own node.
    fn may_suffer(&self, job: &Job) -> bool {
        let runs = self.truth.prepared.iter().filter(|(run, _)| job.parts().any(|part| part == run.job));
        self.scenario.trouble != Trouble::HeadOnly
            || runs.flat_map(|(_, hosts)| hosts).any(|host| self.truth.lost_hosts.contains(host))
    }

    /// A step is being killed for a failure of nodes, or of the way to them.
    pub fn check_kill(&mut self, host: HostId, run: RunKey) {
        let may_suffer = self.truth.job(run.job).is_none_or(|job| self.may_suffer(job))
            || self.truth.stopped_before_restore.contains(&run);
        let name = self.hosts[&host].name.clone();
        self.require(may_suffer, || format!("{run} was killed on {name}, though only the head was in trouble"));
    }

    /// Just before the controller reads these.
    pub fn note_results(&mut self, id: TermId, reports: &[pb::RunReport]) {
        for report in reports.iter().filter(|report| {
            report.ended_steps.iter().any(|step| step.step == StepId::BATCH.0 && step.end() == StepEnd::Exited)
        }) {
            let run = run_key(report.run);
            let job = self.core_of(id).and_then(|core| core.state().job(run.job));
            let is_in_time = job.is_some_and(|job| {
                job.status.attempt == run.attempt || job.is_pending() && job.status.attempt.0 == run.attempt.0 + 1
            });
            if let Some(Script { work, .. }) =
                self.truth.scripts.get(&run).copied().filter(|script| is_in_time && script.has_completed())
            {
                self.once_committed(id, move |world| _ = world.truth.known_complete.insert(work));
            }
        }
    }

    /// What has yet to come right.
    pub fn unsettled(&self) -> Option<String> {
        let leader = self.leader().filter(|&leader| self.has_majority(leader) && !self.is_held_up(leader));
        let Some(engine) = leader.and_then(|leader| self.term(leader)).map(|term| &term.engine) else {
            return Some("no controller leads".into());
        };
        let core = engine.core();
        let always_on = self.config.groups["burst"].min as usize;
        if !engine.is_writable() || self.disk.is_full() {
            Some("the store cannot be written".into())
        } else if let Some(node) = core.state().nodes().iter().find(|node| node.is_awaited()) {
            Some(format!("node {} is still awaited: {:?}, with {:?}", node.name(), node.record, self.cloud.instances))
        } else if let Some(job) = core.state().jobs().find(|job| job.life().ended().is_none()) {
            Some(format!(
                "job {job} is {} ({:?}, {:?}, {:?})",
                core.state_of(job),
                core.blocker(job),
                job.status.ticket,
                job.shape.ask
            ))
        } else if let Some(host) = self.hosts.values().find(|host| !host.steps.is_empty() || !host.spool.is_empty()) {
            Some(format!("{} still has {:?}", host.name, host.spool.keys()))
        } else if let Some(node) = core
            .state()
            .nodes()
            .iter()
            .filter(|node| !node.name().starts_with("gone"))
            .find(|node| !node.occupants.is_empty() || !(node.is_ready() || node.is_off() && !node.offer.always_on))
        {
            Some(format!("node {} is not free: {:?}", node.name(), node.record))
        } else if !self.waiters.untold.is_empty() || self.awaits_replies() {
            Some(format!("a step or a command still waits, or sbatch does for {:?}", self.waiters.untold))
        } else if !self.cloud.stopped.is_empty() {
            Some(format!("the provider still has the stopped {:?}", self.cloud.stopped))
        } else {
            (self.cloud.instances.len() != always_on || self.users.unanswered > 0)
                .then(|| format!("the provider has {:?}", self.cloud.instances))
        }
    }

    /// Once everything has ended.
    pub fn check_outcomes(&mut self) {
        if let Some(leader) = self.leader() {
            self.take_turn(leader);
        }
        let jobs = self.disk.jobs();
        self.summary.jobs = jobs.iter().map(|job| u64::from(job.multiplicity())).sum();
        for (key, (id, count)) in self.users.acknowledged.clone() {
            let on_record: u32 = jobs
                .iter()
                .filter(|job| job.family() == id && job.life().ended().is_some())
                .map(Job::multiplicity)
                .sum();
            let is_its_own = jobs.iter().filter(|job| job.status.submit_key == key).map(Job::family).eq([id]);
            self.require(on_record == count && is_its_own, || {
                format!("job {id} was acknowledged, and is lost or was taken twice")
            });
        }
        let has_shrunk = |job: &&Job| {
            job.life().run().is_some_and(|run| job.lost_nodes().any(|node| run.allocation(node).is_none()))
        };
        self.summary.nodes_dropped = jobs.iter().filter(has_shrunk).count() as u64;
        for job in jobs.iter().filter(|job| job.runs_script()) {
            let Some(outcome) =
                job.life().ended().filter(|outcome| matches!(outcome.state, EndState::Completed | EndState::Failed))
            else {
                continue;
            };
            // A result that came late is booked under the attempt that it spared.
            let is_late = job.life().run().is_none();
            let run = RunKey { job: job.id, attempt: Attempt(job.status.attempt.0.saturating_sub(is_late.into())) };
            let truth = self.truth.scripts.get(&run).and_then(|script| script.end);
            let is_true = truth == Some((StepEnd::Exited, outcome.exit.code))
                && (outcome.state == EndState::Completed) == (outcome.exit.code == 0);
            self.require(is_true, || {
                format!("of {} the record says that {outcome}, and its script did this: {truth:?}", job.run_key())
            });
        }
        self.check_store();
    }
}
