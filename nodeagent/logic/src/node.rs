//! The node's runs and its contact with the controller, as one state machine.

use std::collections::BTreeMap;

use muster_model::{RunKey, Span, Timestamp};
use muster_proto::pb::order::Order;
use muster_proto::pb::{self, FaultKind, RunPhase};
use muster_proto::step::{fault, run_key};

use crate::contact::Contact;
use crate::lease::Lease;
use crate::run::Run;
use crate::witness::Witness;
use crate::{Action, Found, Input, Reception};

#[derive(Debug, Clone)]
pub struct Node {
    runs: BTreeMap<RunKey, Run>,
    contact: Contact,
    witness: Witness,
}

impl Node {
    /// With the time-out last heard of, the terms in the spool, and the lease that surviving supervisors hold.
    pub fn new(now: Timestamp, node_timeout: Span, kept: pb::Lease, lease: Option<Timestamp>) -> Self {
        let contact = Contact::new(now, Lease::new(now, node_timeout, kept, lease));
        Self { runs: BTreeMap::new(), contact, witness: Witness::new(now) }
    }

    /// Takes on a run from the spool, before any input.
    pub fn recover(&mut self, now: Timestamp, found: Found, out: &mut Vec<Action>) {
        let key = found.run;
        let run = Run::recover(found, now, out);
        if run.phase == RunPhase::Preparing {
            // Nothing of it has started, so the controller can simply order it again.
            out.push(Action::Forget(key));
        } else {
            self.runs.insert(key, run);
        }
    }

    pub fn handle(&mut self, now: Timestamp, input: Input, out: &mut Vec<Action>) {
        // Before anything can renew it: the controller may have counted on this.
        if now >= self.lease() {
            self.abandon_all("the node was cut off from the controller", now, out);
            self.contact.drop_stale_stream(now, out);
        }
        match input {
            Input::Configured { node_timeout } => {
                if !self.contact.is_connected() {
                    self.contact.connect(now);
                    out.push(Action::Hello(self.runs.values_mut().map(|run| run.introduce(now)).collect()));
                    self.contact.lease.declare(out);
                }
                self.contact.set_timeout(now, node_timeout, out);
                self.contact.tick(now, out);
            }
            Input::Order(order) if self.contact.is_connected() => {
                self.contact.ordered(out);
                self.obey(now, order, out);
            }
            // From a stream that has been given up: the next Hello brings it again.
            Input::Order(_) => {}
            Input::Disconnected => self.contact.disconnect(),
            Input::Prepared(key, result) => self.with(key, |run| run.prepared(result, now, out)),
            Input::StepEnded(key, outcome) => self.with(key, |run| run.step_ended(outcome, now, out)),
            Input::Cleared(key, fault) => self.with(key, |run| run.cleared(fault, out)),
            Input::HealthChecked(key) => self.with(key, |run| run.health_checked(out)),
            Input::Probed(answered) => self.contact.probed(now, &answered, out),
            Input::Login(key) => self.with(key, |run| run.admit_session(out)),
            Input::Tick => self.tick(now, out),
            Input::Shutdown => self.abandon_all("the node was stopped", now, out),
        }
    }

    fn obey(&mut self, now: Timestamp, order: Order, out: &mut Vec<Action>) {
        match order {
            Order::Heard(_) => self.contact.heard(out),
            Order::Peers(list) => self.contact.offer(now, list.candidates),
            Order::ConfirmTerms(serial) => self.contact.lease.confirmed(serial, now, out),
            Order::Inquiry(inquiry) => out.push(Action::Testify(self.witness.testify(now, inquiry))),
            Order::Prepare(job) => {
                let key = run_key(job.run);
                self.runs.entry(key).and_modify(|run| run.changed = true).or_insert_with(|| Run::new(key, job, out));
            }
            Order::Start(clock) => self.with(run_key(clock.run), |run| run.start(clock, now, out)),
            Order::Adjust(clock) => self.with(run_key(clock.run), |run| run.adjust(clock, now, out)),
            Order::LaunchStep(step) => self.with(run_key(step.run), |run| run.launch_step(*step, now, out)),
            Order::Signal(signal) => self.with(run_key(signal.run), |run| run.signal(&signal, out)),
            Order::Notify(notify) => self.with(run_key(notify.run), |run| run.notify(notify.line, out)),
            Order::Acknowledge(steps) => self.with(run_key(steps.run), |run| run.acknowledge(steps, out)),
            Order::Terminate(order) => {
                let key = run_key(order.run);
                if order.step.is_none() {
                    self.runs.entry(key).or_insert_with(|| Run::unknown(key));
                }
                self.with(key, |run| run.terminate(order, now, out));
            }
            Order::Forget(key) => {
                let key = run_key(Some(key));
                if self.runs.get(&key).is_some_and(|run| run.phase == RunPhase::Gone) {
                    self.runs.remove(&key);
                    out.push(Action::Forget(key));
                }
            }
            // These change nothing that is decided here.
            Order::Configure(_) | Order::Usage(_) | Order::CheckHealth(_) | Order::Reboot(_) => {}
        }
    }

    fn with(&mut self, key: RunKey, change: impl FnOnce(&mut Run)) {
        if let Some(run) = self.runs.get_mut(&key) {
            change(run);
        }
    }

    fn tick(&mut self, now: Timestamp, out: &mut Vec<Action>) {
        for run in self.runs.values_mut().filter(|run| run.deadline().is_some_and(|deadline| now >= deadline)) {
            run.time_out(now, out);
        }
        self.contact.tick(now, out);
    }

    fn abandon_all(&mut self, why: &str, now: Timestamp, out: &mut Vec<Action>) {
        for run in self.runs.values_mut().filter(|run| run.needs_lease()) {
            run.abandon(fault(FaultKind::Lost, why), now, out);
        }
    }

    fn needs_lease(&self) -> bool {
        self.runs.values().any(Run::needs_lease)
    }

    /// What the controller has yet to hear. Changes since the last call share one report for each run.
    pub fn reports(&mut self, now: Timestamp) -> Vec<pb::RunReport> {
        let connected = self.contact.is_connected();
        self.runs.values_mut().filter(|run| connected && run.changed).map(|run| run.report(now)).collect()
    }

    /// When [`Input::Tick`] is due.
    pub fn next_wake(&self) -> Option<Timestamp> {
        let busy = self.needs_lease();
        let deadlines = self.runs.values().filter_map(Run::deadline);
        deadlines.chain(self.contact.next_wake()).chain(busy.then_some(self.lease())).min()
    }

    /// Before the answer to a peer's probe leaves.
    pub fn answer_probe(&mut self, now: Timestamp, peer: String) {
        self.witness.answer(now, peer);
    }

    pub fn lease(&self) -> Timestamp {
        self.contact.lease.until()
    }

    /// The runs that have not been cleared away.
    pub fn jobs(&self) -> impl Iterator<Item = (RunKey, &pb::Prepare)> {
        self.runs.iter().filter(|(_, run)| run.phase != RunPhase::Gone).map(|(&key, run)| (key, &*run.job))
    }

    pub fn job(&self, run: RunKey) -> Option<&pb::Prepare> {
        self.runs.get(&run).map(|run| &*run.job)
    }

    /// It has not been told to end.
    pub fn is_alive(&self, run: RunKey) -> bool {
        self.runs.get(&run).is_some_and(|run| !matches!(run.phase, RunPhase::Ending | RunPhase::Gone))
    }

    /// It has started, and is neither suspended nor ending.
    pub fn is_running(&self, run: RunKey) -> bool {
        self.runs.get(&run).is_some_and(|run| run.phase == RunPhase::Started && !run.is_suspended())
    }

    /// `None` for a run that is ending.
    pub fn reception(&self, run: RunKey) -> Option<Reception> {
        self.runs.get(&run)?.reception()
    }

    /// For the epilog.
    pub fn exit_of(&self, run: RunKey) -> Option<pb::ExitStatus> {
        self.runs.get(&run)?.exit
    }

    /// Every run is gone.
    pub fn is_idle(&self) -> bool {
        self.runs.values().all(|run| run.phase == RunPhase::Gone)
    }
}
