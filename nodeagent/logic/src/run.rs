//! One attempt of one job on this node, from its Prepare until it is gone.
//!
//! Whatever must survive the agent changes through [`Run::apply`] of an entry, which recovery uses too.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use muster_model::{RunKey, Span, StepId, Timestamp};
use muster_proto::pb::supervisor_order::Order as SupervisorOrder;
use muster_proto::pb::{self, Ending, FaultKind, RunPhase, StepEnd};
use muster_proto::step::{fault, wire_key};

use crate::{Action, Entry, Found, Launch, Reception, outcome};

/// A warning that is due from the start waits this long, so that the job can set up its handler.
const EARLIEST_WARNING: Span = Span::from_secs(30);
/// The files that one job may be receiving at once.
const MAX_COPIES: usize = 1024;
const SIGKILL: i32 = 9;

#[derive(Debug, Clone, Default)]
pub(crate) struct Run {
    key: RunKey,
    pub job: Arc<pb::Prepare>,
    user: Arc<pb::Identity>,
    pub phase: RunPhase,
    clock: pb::RunClock,
    end: pb::RunEnd,
    /// The script's if it ran here, and else the job's as the controller has it.
    pub exit: Option<pb::ExitStatus>,
    /// Every step that was ever launched, so that a repeated order launches none again.
    launched: BTreeSet<StepId>,
    running: BTreeSet<StepId>,
    unacknowledged: BTreeMap<StepId, pb::StepOutcome>,
    /// Of the steps that are running or unacknowledged.
    receipts: BTreeMap<StepId, pb::StepReceipt>,
    /// Orders that came before the run could follow them.
    early_start: Option<pb::Clock>,
    early_steps: Vec<pb::LaunchStep>,
    /// It was found in the spool and may have been given up since, so it starts nothing until the controller speaks of it.
    is_unconfirmed: bool,
    /// A Prepare, Clear or CheckHealth action is under way.
    busy: bool,
    /// The controller has yet to hear of a change.
    pub changed: bool,
}

impl Run {
    pub fn new(key: RunKey, job: Box<pb::Prepare>, out: &mut Vec<Action>) -> Self {
        let mut stored = job.clone();
        if let Some(batch) = &mut stored.batch {
            batch.script.clear();
        }
        let mut run = Self { key, busy: true, ..Self::default() };
        run.record(Entry::Ordered(stored), out);
        out.push(Action::Prepare(key, job.into()));
        run
    }

    pub fn is_suspended(&self) -> bool {
        self.clock.suspended
    }

    /// A run that this node has never had.
    pub fn unknown(key: RunKey) -> Self {
        Self { key, phase: RunPhase::Gone, changed: true, ..Self::default() }
    }

    pub fn recover(found: Found, now: Timestamp, out: &mut Vec<Action>) -> Self {
        let mut run = Self { key: found.run, is_unconfirmed: true, ..Self::default() };
        let ordered = matches!(found.entries.first(), Some(Entry::Ordered(_)));
        for entry in found.entries {
            run.apply(entry);
        }
        run.launched.extend(found.live_steps.iter().filter(|&&step| step != StepId::SESSIONS));
        run.running.extend(found.live_steps.iter().filter(|step| !run.unacknowledged.contains_key(step)));
        if run.phase == RunPhase::Gone {
            return run;
        }
        if let Some(batch) = run.unacknowledged.get(&StepId::BATCH).cloned() {
            run.follow(&batch, now, out);
        }
        if found.rebooted {
            run.abandon(fault(FaultKind::Lost, "the node restarted"), now, out);
        } else if found.damaged || !ordered && !run.running.is_empty() {
            run.abandon(
                fault(FaultKind::Broken, format!("the spool's record of job {} is damaged", run.key.job)),
                now,
                out,
            );
        }
        for step in run.running.clone().into_iter().filter(|step| !found.live_steps.contains(step)) {
            let lost = outcome(step, StepEnd::Lost, Some(fault(FaultKind::Lost, "its supervisor died")), now);
            out.push(Action::Record(run.key, Entry::StepEnded(lost.clone().into())));
            run.step_ended(lost, now, out);
        }
        // The last agent may have stopped between any record and what was to follow it.
        match run.phase {
            RunPhase::Ending => run.tell_all(SupervisorOrder::End(run.end.clone()), out),
            RunPhase::Started => run.tell_all(SupervisorOrder::Clock(run.clock), out),
            _ => {}
        }
        run.advance(now, out);
        run
    }

    fn apply(&mut self, entry: Entry) {
        match entry {
            Entry::Ordered(job) => {
                self.early_start = job.start;
                self.job = job.into();
            }
            Entry::Prepared(user) => {
                self.user = user.into();
                self.phase = RunPhase::Prepared;
            }
            Entry::Clock(clock) => {
                self.clock = clock;
                self.phase = RunPhase::Started;
            }
            Entry::StepStarted(step) if StepId(step) == StepId::SESSIONS => _ = self.running.insert(StepId::SESSIONS),
            Entry::StepEnded(outcome) if step_of(&outcome) == StepId::SESSIONS => {
                _ = self.running.remove(&StepId::SESSIONS)
            }
            Entry::StepStarted(step) => {
                self.launched.insert(StepId(step));
                self.running.insert(StepId(step));
            }
            Entry::StepEnded(outcome) => {
                let step = step_of(&outcome);
                self.launched.insert(step);
                self.running.remove(&step);
                if step == StepId::BATCH {
                    self.exit = outcome.result.as_ref().and_then(|result| result.exit);
                }
                self.unacknowledged.insert(step, *outcome);
            }
            Entry::Acknowledged(acknowledged) => {
                for step in acknowledged.steps {
                    self.unacknowledged.remove(&StepId(step));
                    self.receipts.remove(&StepId(step));
                }
            }
            Entry::StepReceipt(receipt) => _ = self.receipts.insert(StepId(receipt.step), receipt),
            Entry::Exit(exit) => self.exit = Some(exit),
            Entry::Ending(end) => (self.end, self.phase) = (end, RunPhase::Ending),
            Entry::Gone(end) => (self.end, self.phase) = (end, RunPhase::Gone),
        }
    }

    fn record(&mut self, entry: Entry, out: &mut Vec<Action>) {
        out.push(Action::Record(self.key, entry.clone()));
        self.apply(entry);
    }

    /// Does whatever the run's state now allows.
    fn advance(&mut self, now: Timestamp, out: &mut Vec<Action>) {
        if self.phase == RunPhase::Prepared
            && !self.is_unconfirmed
            && let Some(clock) = self.early_start.take()
        {
            self.record(Entry::Clock(self.clock_from(&clock, now)), out);
        }
        let has_script_to_launch = self.job.batch.is_some() && !self.launched.contains(&StepId::BATCH);
        if self.phase == RunPhase::Started && !self.is_unconfirmed && has_script_to_launch {
            self.launch(None, out);
        }
        if self.phase >= RunPhase::Started {
            for step in std::mem::take(&mut self.early_steps) {
                self.launch_step(step, now, out);
            }
        }
        if self.phase == RunPhase::Ending && self.running.is_empty() && !self.busy {
            self.busy = true;
            out.push(Action::Clear(self.key, self.job.clone()));
        }
    }

    pub fn prepared(&mut self, result: Result<pb::Identity, pb::Fault>, now: Timestamp, out: &mut Vec<Action>) {
        self.busy = false;
        match result {
            Ok(user) if self.phase == RunPhase::Preparing => {
                self.record(Entry::Prepared(user), out);
                self.changed |= self.early_start.is_none();
            }
            Ok(_) => {}
            Err(fault) => self.abandon(fault, now, out),
        }
        self.advance(now, out);
    }

    pub fn start(&mut self, clock: pb::Clock, now: Timestamp, out: &mut Vec<Action>) {
        if self.phase < RunPhase::Started {
            self.early_start = Some(clock);
            self.is_unconfirmed = false;
            self.advance(now, out);
        }
    }

    pub fn adjust(&mut self, clock: pb::Clock, now: Timestamp, out: &mut Vec<Action>) {
        if self.phase == RunPhase::Started {
            self.record(Entry::Clock(self.clock_from(&clock, now)), out);
            self.tell_all(SupervisorOrder::Clock(self.clock), out);
            self.is_unconfirmed = false;
            self.advance(now, out);
        } else if self.early_start.is_some() {
            self.early_start = Some(clock);
        }
    }

    fn clock_from(&self, clock: &pb::Clock, now: Timestamp) -> pb::RunClock {
        let left = clock.time_left_millis.filter(|_| !clock.suspended).map(Span);
        let warn_at = left.zip(self.job.warning).map(|(left, warning)| {
            let due = now + left - Span::from_secs(warning.before.into());
            match self.clock.warn_at.map(Timestamp) {
                _ if due > now => due,
                _ if self.phase < RunPhase::Started => now + EARLIEST_WARNING.min(Span(left.0 / 2)),
                // A warning is given once, unless the limit moves far enough for another.
                Some(given) if given <= now => given,
                _ => now,
            }
        });
        pb::RunClock {
            deadline: left.map(|left| (now + left).0),
            warn_at: warn_at.map(|at| at.0),
            suspended: clock.suspended,
            started: if self.phase < RunPhase::Started { Some(now.0) } else { self.clock.started },
        }
    }

    pub fn launch_step(&mut self, step: pb::LaunchStep, now: Timestamp, out: &mut Vec<Action>) {
        let id = StepId(step.step);
        if self.launched.contains(&id) {
            return;
        }
        // The controller counts a job's steps, but not these.
        let copies = || self.running.range(StepId(StepId::COPIES.start)..StepId(StepId::COPIES.end)).count();
        if id.is_copy() && copies() + self.early_steps.len() >= MAX_COPIES {
            return;
        }
        match self.phase {
            RunPhase::Preparing | RunPhase::Prepared => self.early_steps.push(step),
            RunPhase::Started => self.launch(Some(step), out),
            RunPhase::Ending | RunPhase::Gone => self.cancel_unlaunched(id, now, out),
        }
    }

    fn launch(&mut self, mut step: Option<pb::LaunchStep>, out: &mut Vec<Action>) {
        if let Some(step) = &mut step {
            let receipt = pb::StepReceipt { step: step.step, receipt: std::mem::take(&mut step.receipt) };
            self.record(Entry::StepReceipt(receipt), out);
        }
        self.start_supervisor(step, out);
    }

    fn start_supervisor(&mut self, step: Option<pb::LaunchStep>, out: &mut Vec<Action>) {
        let launch = Launch { run: self.key, job: self.job.clone(), user: self.user.clone(), step, clock: self.clock };
        self.record(Entry::StepStarted(launch.step_id().0), out);
        out.push(Action::Launch(launch));
    }

    pub fn reception(&self) -> Option<Reception> {
        match self.phase {
            RunPhase::Preparing | RunPhase::Prepared => Some(Reception::Starting),
            RunPhase::Started if self.may_be_stale() => Some(Reception::Starting),
            RunPhase::Started if self.is_suspended() => Some(Reception::Suspended),
            RunPhase::Started => Some(Reception::Open(Timestamp(self.clock.started.unwrap_or(0)))),
            RunPhase::Ending | RunPhase::Gone => None,
        }
    }

    pub fn admit_session(&mut self, out: &mut Vec<Action>) {
        if !matches!(self.reception(), Some(Reception::Open(_))) {
            return;
        }
        if !self.running.contains(&StepId::SESSIONS) {
            let pb::Prepare { cores, gpus, shards, .. } = &*self.job;
            let shards = shards.map_or(0, |shards| shards.count);
            let step = pb::LaunchStep {
                step: StepId::SESSIONS.0,
                cores: cores.clone(),
                gpus: gpus.clone(),
                shards,
                ..Default::default()
            };
            self.start_supervisor(Some(step), out);
        }
        out.push(Action::Tell(self.key, StepId::SESSIONS, SupervisorOrder::Admit(pb::Empty {})));
    }

    /// Those that the controller knows of.
    fn running_steps(&self) -> impl Iterator<Item = StepId> {
        self.running.iter().copied().filter(|&step| step != StepId::SESSIONS && !step.is_copy())
    }

    /// No supervisor's lease shows that it has not been given up.
    fn may_be_stale(&self) -> bool {
        self.is_unconfirmed && self.running.is_empty()
    }

    fn cancel_unlaunched(&mut self, step: StepId, now: Timestamp, out: &mut Vec<Action>) {
        self.record(Entry::StepEnded(outcome(step, StepEnd::Cancelled, None, now).into()), out);
        self.changed = true;
    }

    pub fn step_ended(&mut self, outcome: pb::StepOutcome, now: Timestamp, out: &mut Vec<Action>) {
        if self.running.contains(&step_of(&outcome)) {
            self.apply(Entry::StepEnded(outcome.clone().into()));
            if step_of(&outcome) != StepId::SESSIONS {
                self.changed = true;
                self.follow(&outcome, now, out);
            }
            self.advance(now, out);
        }
    }

    /// Ends the run if this outcome means that it is over.
    fn follow(&mut self, outcome: &pb::StepOutcome, now: Timestamp, out: &mut Vec<Action>) {
        if let Some(mut fault) = outcome.fault.clone() {
            // These two promise that nothing of the job has run, which only its first step can know.
            match fault.kind() {
                FaultKind::Node if self.launched.len() > 1 => fault.set_kind(FaultKind::Broken),
                FaultKind::Unwell if self.launched.len() > 1 => fault.set_kind(FaultKind::Lost),
                _ => {}
            }
            self.abandon(fault, now, out);
        } else if step_of(outcome) == StepId::BATCH {
            match outcome.result.as_ref().map(pb::StepResult::end) {
                Some(StepEnd::TimeLimit) => self.time_out(now, out),
                _ => self.finish(pb::RunEnd::default(), now, out),
            }
        }
    }

    pub fn signal(&self, order: &pb::Signal, out: &mut Vec<Action>) {
        use pb::SignalTarget::{Batch, Full, Steps};
        let tasks_only = order.step.map_or(order.target() == Batch, |step| StepId(step) == StepId::BATCH);
        let chosen = |step: &StepId| match (order.step, order.target()) {
            (Some(only), _) => step.0 == only,
            (None, Steps) => *step != StepId::BATCH,
            (None, Batch) => *step == StepId::BATCH,
            (None, Full) => true,
        };
        let supervisor_order =
            SupervisorOrder::Signal(pb::StepSignal { signal: order.signal, tasks_only, preempts: order.preempts });
        out.extend(
            self.running_steps().filter(chosen).map(|step| Action::Tell(self.key, step, supervisor_order.clone())),
        );
    }

    pub fn notify(&self, line: String, out: &mut Vec<Action>) {
        if let Some(step) = self.running.get(&StepId::BATCH).copied().or(self.running_steps().next()) {
            out.push(Action::Tell(self.key, step, SupervisorOrder::Notify(line)));
        }
    }

    pub fn terminate(&mut self, order: pb::Terminate, now: Timestamp, out: &mut Vec<Action>) {
        let end = pb::RunEnd { ending: order.ending, detail: order.detail, ..Default::default() };
        match order.step.map(StepId) {
            Some(step) if self.running.contains(&step) => {
                // As in Slurm, a step that is cancelled by itself gets no SIGTERM first.
                let kill = SupervisorOrder::Signal(pb::StepSignal { signal: SIGKILL, ..Default::default() });
                out.push(Action::Tell(
                    self.key,
                    step,
                    if end.ending() == Ending::Cancelled { kill } else { SupervisorOrder::End(end) },
                ));
            }
            Some(step) if !self.launched.contains(&step) => self.cancel_unlaunched(step, now, out),
            Some(_) => {}
            None => {
                self.changed |= self.phase == RunPhase::Gone;
                if let Some(exit) = order.exit.filter(|_| self.phase < RunPhase::Ending) {
                    self.record(Entry::Exit(exit), out);
                }
                self.finish(end, now, out);
            }
        }
    }

    pub fn time_out(&mut self, now: Timestamp, out: &mut Vec<Action>) {
        let fault = Some(fault(FaultKind::TimeLimit, ""));
        self.finish(pb::RunEnd { ending: Ending::TimeLimit.into(), fault, ..Default::default() }, now, out);
    }

    /// Kills the run at once.
    pub fn abandon(&mut self, fault: pb::Fault, now: Timestamp, out: &mut Vec<Action>) {
        let detail = fault.message.clone();
        let end = pb::RunEnd { ending: Ending::Stale.into(), detail, fault: Some(fault), epilog_fault: None };
        self.finish(end, now, out);
    }

    /// The first cause stands, but a later one can hasten the end.
    fn finish(&mut self, end: pb::RunEnd, now: Timestamp, out: &mut Vec<Action>) {
        if self.phase < RunPhase::Ending {
            self.changed |= end.fault.is_some();
            self.record(Entry::Ending(end.clone()), out);
            self.tell_all(SupervisorOrder::End(end), out);
            self.advance(now, out);
        } else if end.ending() == Ending::Stale && self.end.ending() != Ending::Stale {
            self.end.set_ending(Ending::Stale);
            self.tell_all(SupervisorOrder::End(end), out);
        }
    }

    /// The check comes after the epilog, which may mend what the job has left behind.
    pub fn cleared(&mut self, epilog_fault: Option<pb::Fault>, out: &mut Vec<Action>) {
        self.end.epilog_fault = epilog_fault;
        if self.job.is_gang && self.has_failed() {
            out.push(Action::CheckHealth(self.key));
        } else {
            self.health_checked(out);
        }
    }

    fn has_failed(&self) -> bool {
        let could_not_start = self.end.fault.as_ref().is_some_and(|fault| fault.kind() == FaultKind::User);
        let is_failure = self.exit.is_some_and(|exit| exit != pb::ExitStatus::default());
        could_not_start || self.end.ending() == Ending::Finished && is_failure
    }

    pub fn health_checked(&mut self, out: &mut Vec<Action>) {
        self.busy = false;
        self.changed = true;
        self.record(Entry::Gone(self.end.clone()), out);
    }

    pub fn acknowledge(&mut self, mut order: pb::Acknowledge, out: &mut Vec<Action>) {
        order.steps.retain(|&step| self.unacknowledged.contains_key(&StepId(step)));
        if !order.steps.is_empty() {
            self.record(Entry::Acknowledged(order), out);
        }
    }

    fn tell_all(&self, supervisor_order: SupervisorOrder, out: &mut Vec<Action>) {
        out.extend(self.running.iter().map(|&step| Action::Tell(self.key, step, supervisor_order.clone())));
    }

    pub fn deadline(&self) -> Option<Timestamp> {
        self.clock.deadline.filter(|_| self.phase == RunPhase::Started).map(Timestamp)
    }

    /// It has processes, or may get some, that nobody has been told to kill at once.
    pub fn needs_lease(&self) -> bool {
        self.phase < RunPhase::Ending || !self.running.is_empty() && self.end.ending() != Ending::Stale
    }

    pub fn report(&mut self, now: Timestamp) -> pb::RunReport {
        self.changed = false;
        let result = |outcome: &pb::StepOutcome| {
            let ended_ago_millis = (now - Timestamp(outcome.ended_at)).0;
            Some(pb::StepResult { ended_ago_millis, ..outcome.result.clone()? })
        };
        pb::RunReport {
            run: wire_key(self.key),
            phase: self.phase.into(),
            fault: self.end.fault.clone(),
            epilog_fault: self.end.epilog_fault.clone().filter(|_| self.phase == RunPhase::Gone),
            running_steps: Vec::new(),
            ended_steps: self.unacknowledged.values().filter_map(result).collect(),
            clock: None,
            receipts: None,
            gpus: None,
        }
    }

    /// For Hello.
    pub fn introduce(&mut self, now: Timestamp) -> pb::RunReport {
        let clock = self.clock.started.filter(|_| self.phase == RunPhase::Started).map(|started| pb::RunTime {
            age_millis: (now - Timestamp(started)).0,
            time_left_millis: self.clock.deadline.map(|deadline| (Timestamp(deadline) - now).0),
            suspended: self.clock.suspended,
        });
        let receipts = pb::Receipts {
            job: self.job.receipt.clone(),
            steps: self.receipts.values().cloned().collect(),
            may_be_stale: self.may_be_stale(),
            next_step: self.launched.range(..StepId(StepId::COPIES.start)).next_back().map_or(0, |last| last.0 + 1),
        };
        let running_steps = self.running_steps().map(|step| step.0).collect();
        pb::RunReport { running_steps, clock, receipts: Some(Box::new(receipts)), ..self.report(now) }
    }
}

fn step_of(outcome: &pb::StepOutcome) -> StepId {
    outcome.result.as_ref().map_or(StepId::BATCH, |result| StepId(result.step))
}
