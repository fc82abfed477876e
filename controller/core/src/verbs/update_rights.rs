//! Who may change each field of a job. The table of job options says so for each field of a request.

use muster_slurm::job::Who;

use super::authorize::{authorize_on_job, coordinates};
use super::partitions::{is_like_path_or_option, is_plain_name};
use super::{Caller, JobUpdate, Right};
use crate::domain::{Ask, Job};
use crate::{Core, Refusal};

/// The fields that the update sets, each with who may change it.
fn changed_fields(update: &JobUpdate) -> Vec<(&'static str, Who)> {
    let JobUpdate { request, time_change, throttle, cpus, history: _ } = update;
    let mut fields = Vec::new();
    fields.extend(time_change.map(|_| ("time_change", Who::OwnerOperatorOrItsNode)));
    fields.extend(throttle.map(|_| ("throttle", Who::OwnerOrOperator)));
    fields.extend(cpus.map(|_| ("cpus", Who::OwnerOrOperator)));
    fields.extend(request.changed_fields());
    fields.extend(free_text(&request.ask));
    fields
}

/// These reach the job's environment, and need not name anything that exists. An operator may give only plain names.
fn free_text(ask: &Ask) -> Option<(&'static str, Who)> {
    let is_plain = |word: &str| word.is_empty() || is_plain_name(word) && !is_like_path_or_option(word);
    let texts = [&ask.account, &ask.gpus, &ask.gpus_per_node, &ask.gpus_per_task];
    let are_plain = texts.into_iter().flatten().all(|text| text.split([':', ',']).all(is_plain));
    (!are_plain).then_some(("account or GPU type to more than a plain name", Who::OwnerOrAdministrator))
}

impl Core {
    /// Some values need more: a negative nice, more time for a running job, the release of an operator's hold.
    pub(super) fn authorize_update(&self, caller: &Caller, job: &Job, update: &JobUpdate) -> Result<(), Refusal> {
        if job.recurs() && update.request.ask.deadline.is_some() {
            return Err(Refusal::invalid("Requested operation not supported", "a job of scrontab has no deadline"));
        }
        if let Some(account) = &update.request.ask.account
            && coordinates(&self.state, caller, job)
            && self.state.site.accounts.highest_coordinated(&account.to_lowercase(), &caller.user.name).is_none()
        {
            self.authorize(caller, Right::Operate)?;
        }
        for (field, who) in changed_fields(update) {
            let field = field.replace('_', " ");
            let allowed = match who {
                Who::OwnerOperatorOrItsNode => self.authorize_job(caller, job, Right::Manage),
                Who::OwnerOrOperator => authorize_on_job(&self.state, caller, job, Right::Manage(job.shape.owner.uid)),
                Who::OwnerOrAdministrator => self.authorize(caller, Right::Enter(job.shape.owner.uid)),
                Who::Operator => self.authorize(caller, Right::Operate),
                Who::Nobody => {
                    let cause = format!("a job's {field} is fixed at submission");
                    return Err(Refusal::invalid("Requested operation not supported", cause));
                }
            };
            allowed.map_err(|refusal| Refusal::new(refusal.kind, format!("{refusal} (change a job's {field})")))?;
        }
        Ok(())
    }
}
