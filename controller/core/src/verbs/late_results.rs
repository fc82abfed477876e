//! A script that had completed on a node which was then given up, and whose result comes when that node is back.

use muster_model::{JobId, StepId};

use super::RunReport;
use super::dependencies::tell_dependents;
use crate::domain::*;
use crate::state::JobChange;
use crate::{Core, Notice};

impl Core {
    /// Only a success counts, because whatever cut the node off may have made the script fail. It is too late once the
    /// next attempt has its nodes.
    pub(super) fn take_late_result(&mut self, node: NodeId, report: &RunReport) {
        let Some((_, result)) = report.ended_steps.iter().find(|(step, _)| *step == StepId::BATCH) else { return };
        let Some(job) = self.state.job(report.run.job) else { return };
        let was_interrupted = report.ended_steps.iter().any(|(_, step)| step.end == StepEnd::Preempted);
        if result.end != StepEnd::Exited || !result.exit.is_success() || was_interrupted {
            return;
        }
        let completed = Outcome::new(EndState::Completed, result.at);
        let is_this_attempt = job.status.attempt == report.run.attempt
            && job.life().outcome().is_some_and(Outcome::is_imposed)
            && job.life().run().is_some_and(|run| run.first_node() == node);
        let is_last_attempt = job.status.attempt.0.checked_sub(1) == Some(report.run.attempt.0)
            && job.status.rerun.script_node == Some(node);
        match job.life() {
            Life::Pending if is_last_attempt => {
                let detail =
                    format!("node {} came back with the result of the attempt before", self.state.node(node).name());
                self.stop_job(job.id, Outcome::new(EndState::Completed, self.now).because(detail));
            }
            Life::Completing(..) | Life::Ended(..) if is_this_attempt => self.correct_outcome(job.id, completed),
            _ => {}
        }
    }

    /// For a job that has been stopped, and may have ended.
    pub(super) fn correct_outcome(&mut self, id: JobId, outcome: Outcome) {
        self.overrule(id, outcome.clone());
        for part in self.state.part_ids(id) {
            if self.state.job(part).is_some_and(|job| job.life().ended().is_some()) {
                self.state.change(part, JobChange::Corrected(Box::new(outcome.clone())));
                self.outbox.announce(Notice::JobEnded(part));
                tell_dependents(&self.state, &mut self.reviews, part);
            }
        }
    }
}
