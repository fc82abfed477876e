//! What agents say. A report states how things stand, so hearing it twice changes nothing, and one about an
//! attempt that has been given up only gets that attempt killed.

use muster_model::{JobId, StepId};

use super::drains::set_drain;
use super::evict::died_of_warning;
use super::lifecycle::with_retry;
use super::requeue::requeue_for_exit_code;
use super::restore::{is_of_unknown_fate, skip_ids_to, stop_awaiting};
use super::{Fault, FaultKind, RunPhase, RunReport};
use crate::domain::*;
use crate::state::{JobChange, LinkChange};
use crate::{Core, Order};

impl Core {
    pub fn on_report(&mut self, node: NodeId, report: &RunReport) {
        let key = report.run;
        let id = report.run.job;
        // An epilog may well fail where the prolog has not run, and one job must not drain node after node that way.
        let was_unprepared = report.fault.as_ref().is_some_and(Fault::happened_while_preparing);
        if let Some(error) = report.epilog_error.as_deref().filter(|_| !was_unprepared) {
            set_drain(&mut self.state, &mut self.outbox, self.now, node, Cause::Fault, Some(error));
        }
        let run = self.state.attempt(key).and_then(|job| job.life().active());
        let Some(stage) = run
            .and_then(|run| run.allocation(node))
            .map(|allocation| allocation.stage)
            .filter(|&stage| stage != Stage::Cleared)
        else {
            return self.on_stray(node, report);
        };
        if let Some(gpus) = report.gpus {
            self.volatile.gpu_reports.insert((id, node), (gpus, self.now));
        }
        let is_gone = report.phase == RunPhase::Gone;
        if is_gone {
            self.state.change_link(node, LinkChange::RunGone(key));
        }

        let fault = report.fault.as_ref();
        let cause = cause_of(fault);
        // A script elsewhere may have failed because this node restarted, or was cut off and killed its part of the job.
        let has_script = self.state.job(id).is_some_and(|job| job.runs_script() && runs_first_on(job, node));
        if fault.is_some_and(|fault| fault.kind == FaultKind::Lost) && !has_script {
            self.fail_on(id, node, cause);
        }
        // What kept the script from starting comes before its exit status, and what ended it comes after.
        if let Some(fault) = fault.filter(|fault| fault.prevented_start()) {
            self.on_fault(id, node, fault);
        }
        for (step, result) in &report.ended_steps {
            self.on_step_end(id, node, *step, result, fault);
        }
        if let Some(fault) = fault.filter(|fault| !fault.prevented_start()) {
            self.on_fault(id, node, fault);
        }

        if is_gone {
            self.fail_on_if_alive(id, node, cause);
            self.blame_if_sick(id, node);
            self.clear_node(id, node, StepEnd::Cancelled);
            return self.outbox.order(&self.state, node, Order::Forget(key));
        }
        if !report.ended_steps.is_empty() {
            self.outbox.order(
                &self.state,
                node,
                Order::Acknowledge(key, report.ended_steps.iter().map(|(step, _)| *step).collect()),
            );
        }
        if stage == Stage::Ordered && matches!(report.phase, RunPhase::Prepared | RunPhase::Started) {
            self.state.change(id, JobChange::NodePrepared(node));
            self.begin_if_prepared(id, node);
        }
    }

    fn fail_on_if_alive(&mut self, id: JobId, node: NodeId, cause: &str) {
        if self.state.job(id).is_some_and(|job| job.life().alive().is_some()) {
            self.fail_on(id, node, cause);
        }
    }

    fn on_stray(&mut self, node: NodeId, report: &RunReport) {
        self.take_late_result(node, report);
        // The store may be older than it knows. A launched node is not believed, or it could use up the ids.
        let is_launched = self.state.rental(node).is_some_and(|rental| rental.enrolled);
        if report.run.job.0 > self.state.counters.last_job && !is_launched {
            skip_ids_to(&mut self.state, report.run.job);
        }
        let was_known = self.state.node(node).link.strays.contains(&report.run);
        if report.phase == RunPhase::Gone {
            self.state.change_link(node, LinkChange::StrayGone(report.run));
            if was_known && self.state.node(node).link.strays.is_empty() {
                self.schedule.mark_stale();
                self.follow_reboot(node);
                stop_awaiting(&mut self.state, &mut self.volatile, self.now, node);
            }
            self.outbox.order(&self.state, node, Order::Forget(report.run));
        } else if !was_known {
            self.state.change_link(node, LinkChange::StrayFound(report.run));
            self.outbox.order(&self.state, node, Order::Terminate { run: report.run, step: None, stop: Stop::Stale });
        }
    }

    fn on_fault(&mut self, id: JobId, node: NodeId, fault: &Fault) {
        match fault.kind {
            FaultKind::Node | FaultKind::Unwell | FaultKind::Account => {
                if self.state.job(id).is_some_and(|job| runs_first_on(job, node)) {
                    self.state.change(id, JobChange::Unlaunched);
                }
                let Some(job) = self.state.job(id) else { return };
                // Alone on its node, none of its code has run anywhere.
                if job.parts().count() == 1
                    && job.runs_script()
                    && job.life().run().is_some_and(|run| run.allocations.len() == 1)
                {
                    let failure =
                        Outcome::new(EndState::NodeFail, self.now).because(self.state.node(node).name().clone());
                    self.stop_job(id, Outcome { then: Afterwards::Requeue(None), ..failure });
                }
                self.fail_on_if_alive(id, node, &fault.message);
                match fault.kind {
                    FaultKind::Node => self.blame_failed_launch(id, node, &fault.message),
                    FaultKind::Account => self.hold_after_launch(id, None, &fault.message),
                    _ => {}
                }
            }
            FaultKind::User => {
                let failure = Outcome::new(EndState::Failed, self.now).because(fault.message.as_str());
                self.stop_job(id, Outcome { exit: ExitStatus { code: 1, signal: 0 }, ..failure });
            }
            FaultKind::Lost => self.fail_on_if_alive(id, node, &fault.message),
            FaultKind::Broken => {
                set_drain(&mut self.state, &mut self.outbox, self.now, node, Cause::Fault, Some(&fault.message));
                self.fail_on_if_alive(id, node, &fault.message);
            }
            FaultKind::TimeLimit => self.time_out(id),
        }
    }

    pub(super) fn time_out(&mut self, id: JobId) {
        let due = self.state.job(id).and_then(|job| job.life().run()?.due());
        let outcome = Outcome::new(EndState::Timeout, due.map_or(self.now, |due| due.min(self.now)));
        self.stop_job(id, with_retry(&self.state, id, outcome));
    }

    fn on_step_end(&mut self, id: JobId, node: NodeId, step: StepId, result: &StepResult, fault: Option<&Fault>) {
        let Some(job) = self.state.job(id) else { return };
        if !job.life().run().and_then(|run| run.steps.get(&step)).is_some_and(|step| step.runs_on(node)) {
            return;
        }
        let is_of_unknown_fate = is_of_unknown_fate(job);
        let decided = job.life().outcome().map(|outcome| outcome.state);
        let for_exit_code = (step == StepId::BATCH).then(|| requeue_for_exit_code(&self.state, job, result)).flatten();
        let end = if died_of_warning(job, result) { StepEnd::Preempted } else { result.end };
        self.state.change(id, JobChange::StepEnded(step, node, Box::new(StepResult { end, ..result.clone() })));
        if step != StepId::BATCH {
            return;
        }
        let own = |state| with_retry(&self.state, id, Outcome { exit: result.exit, ..Outcome::new(state, result.at) });
        let by_status = if result.exit.is_success() { EndState::Completed } else { EndState::Failed };
        let exited = for_exit_code.unwrap_or_else(|| own(by_status));
        let cause = cause_of(fault);
        match (result.end, decided) {
            // The script had ended by itself before the controller, not knowing that, gave up on it.
            (StepEnd::Exited, Some(EndState::Timeout)) => self.overrule(id, exited),
            (StepEnd::Exited, Some(EndState::NodeFail | EndState::Preempted)) if result.exit.is_success() => {
                self.overrule(id, exited)
            }
            (StepEnd::Exited | StepEnd::Failed | StepEnd::Preempted, _) => self.stop_job(id, exited),
            (StepEnd::OutOfMemory, _) => self.stop_job(id, own(EndState::OutOfMemory)),
            (StepEnd::TimeLimit, _) => self.time_out(id),
            (StepEnd::Lost, _) => self.fail_on_if_alive(id, node, cause),
            (StepEnd::Cancelled, _) if fault.is_some() => {}
            // The last controller may have meant to requeue it.
            (StepEnd::Cancelled, _) if is_of_unknown_fate => self.fail_on_if_alive(id, node, cause),
            (StepEnd::Cancelled, _) => self.stop_job(id, own(EndState::Cancelled)),
        }
    }
}

fn runs_first_on(job: &Job, node: NodeId) -> bool {
    job.life().run().is_some_and(|run| run.first_node() == node)
}

fn cause_of(fault: Option<&Fault>) -> &str {
    fault.map_or("the job was lost on it", |fault| &fault.message)
}
