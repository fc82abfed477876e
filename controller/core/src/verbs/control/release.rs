//! `scontrol release`.

use muster_model::JobId;

use crate::domain::{Afterwards, Hold, Job, Outcome};
use crate::verbs::authorize::{authorize, coordinates};
use crate::verbs::dependencies::edit_gates;
use crate::verbs::restore::check_restored;
use crate::verbs::{Caller, Right};
use crate::{Core, Refusal, State};

impl Core {
    pub(in crate::verbs) fn release(&mut self, caller: &Caller, id: JobId) -> Result<(), Refusal> {
        let job = self.state.unfinished(id)?;
        check_release(&self.state, caller, job)?;
        if let Some(outcome) = job.life().outcome()
            && matches!(outcome.then, Afterwards::Requeue(Some(_)))
        {
            self.overrule(id, Outcome { then: Afterwards::Requeue(None), ..outcome.clone() });
        }
        for id in self.state.part_ids(id) {
            edit_gates(&mut self.state, self.now, id, |gates| gates.hold = None);
        }
        Ok(())
    }
}

pub fn check_release(state: &State, caller: &Caller, job: &Job) -> Result<(), Refusal> {
    check_restored(state, job)?;
    let is_coming = job.life().outcome().is_some_and(|end| end.then == Afterwards::Requeue(Some(Hold::Admin)));
    if (is_coming || job.status.gates.hold == Some(Hold::Admin)) && !coordinates(state, caller, job) {
        authorize(state, caller, Right::Operate)?;
    }
    Ok(())
}
