//! The site's program that runs on the controller while a job's nodes prepare. The job starts only if it succeeds.

use muster_model::{JobId, RunKey};

use super::launch_failures::note_failed_launch;
use crate::domain::*;
use crate::state::JobChange;
use crate::{Core, Effect};

/// A failure that passes within a few tries needs no administrator, and one that lasts must not spin the queue.
const QUICK_REQUEUES_BEFORE_HOLD: u32 = 5;

impl Core {
    pub(super) fn run_prolog(&mut self, id: JobId) {
        let Some(run) = self.state.job(id).map(Job::run_key) else { return };
        self.state.change(id, JobChange::AwaitsProlog(true));
        self.outbox.push(Effect::ControllerProlog(run));
    }

    /// At a start: nobody will say what came of those that were under way.
    pub(crate) fn repeat_prologs(&mut self) {
        let active = self.state.index.active.iter().filter_map(|&id| self.state.job(id));
        for job in active.filter(|job| matches!(job.life(), Life::Preparing(run) if run.awaits_prolog)) {
            self.outbox.push(Effect::ControllerProlog(job.run_key()));
        }
    }

    /// An error says how it failed.
    pub fn on_prolog(&mut self, key: RunKey, result: Result<(), String>) {
        let Some(Life::Preparing(run)) = self.state.attempt(key).map(Job::life) else { return };
        // After a restore the job may be running by now. If it is not, the prolog runs again when a node says so.
        let is_in_doubt = run.nodes().any(|node| self.state.node(node).is_awaited());
        let first_node = run.first_node();
        match result {
            Ok(()) => {
                self.state.change(key.job, JobChange::AwaitsProlog(false));
                self.begin_if_prepared(key.job, first_node);
            }
            Err(_) if is_in_doubt => _ = self.volatile.doubted_prologs.insert(key),
            Err(how) => self.fail_prolog(key.job, &how),
        }
    }

    /// No node is to blame, and none of the job's code has run.
    fn fail_prolog(&mut self, id: JobId, how: &str) {
        let Some(job) = self.state.job(id).and_then(|job| self.state.job(job.leader())) else { return };
        let cause = format!("the controller's prolog {how}");
        let outcome = if job.shape.kind == JobKind::Batch {
            let is_lasting = job.status.rerun.quick_requeues >= QUICK_REQUEUES_BEFORE_HOLD;
            let then = Afterwards::Requeue(is_lasting.then_some(Hold::LaunchFailed));
            Outcome { then, ..Outcome::new(EndState::Requeued, self.now) }
        } else {
            Outcome { exit: ExitStatus { code: 1, signal: 0 }, ..Outcome::new(EndState::Failed, self.now) }
        };
        self.stop_job(id, outcome.because(cause.as_str()));
        note_failed_launch(&mut self.state, self.now, id, None, &cause);
    }
}
