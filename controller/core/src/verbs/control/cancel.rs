//! `scancel` of a whole job.

use muster_model::JobId;

use crate::domain::{EndState, Outcome};
use crate::state::JobChange;
use crate::verbs::Caller;
use crate::verbs::crontab::stop_recurring;
use crate::{Core, Refusal};

impl Core {
    /// A job that is ending anyway keeps its outcome, but can no longer requeue itself.
    pub(in crate::verbs) fn cancel(&mut self, caller: &Caller, id: JobId) -> Result<(), Refusal> {
        let life = self.state.job(id).ok_or_else(Refusal::no_such_job)?.life();
        if life.ended().is_some() {
            return Err(Refusal::ended());
        }
        let has_run = life.run().is_some();
        let is_to_be_stopped = life.outcome().is_none() || life.is_requeueing();
        stop_recurring(&mut self.state, id);
        if is_to_be_stopped {
            self.overrule(id, Outcome { by: Some(caller.user.uid), ..Outcome::new(EndState::Cancelled, self.now) });
        }
        if has_run {
            for part in self.state.part_ids(id) {
                self.state.change(part, JobChange::Cancelled);
            }
        }
        Ok(())
    }
}
