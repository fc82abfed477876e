//! Recurring jobs. Each entry of a user's table is one job, which is pending again as soon as its end has been told.

use std::sync::Arc;

use jiff::tz::TimeZone;
use muster_conf::Scrontab;
use muster_model::{JobId, Timestamp, Uid};
use muster_slurm::cron::Times;

use super::dependencies::{edit_gates, tell_dependents};
use super::submit::{Checked, check_submission};
use super::{Accepted, Right, Submission};
use crate::domain::*;
use crate::state::{JobChange, StateWriter};
use crate::{Core, Refusal, State};

const BAD_ENTRY: &str = "Invalid scrontab entry";

/// Why a table is refused.
#[derive(Debug, Clone, PartialEq)]
pub struct TableRefusal {
    /// The position of the entry that is to blame, if one is.
    pub entry: Option<usize>,
    pub refusal: Refusal,
}

impl Core {
    /// That of the entries' times. It is UTC until this is called.
    pub fn set_time_zone(&mut self, zone: TimeZone) {
        self.time_zone = zone;
    }

    /// Whether this job of the user's table is still to run at its times.
    pub fn is_cron_job_of(&self, owner: Uid, id: JobId) -> bool {
        self.state.job(id).is_some_and(|job| job.shape.owner.uid == owner && job.recurs())
    }

    /// The `old` jobs that wait are cancelled, and those that run are left to finish.
    pub fn replace_crontab(
        &mut self,
        caller: &Caller,
        owner: Uid,
        old: &[JobId],
        new: &[Submission],
    ) -> Result<Vec<Accepted>, TableRefusal> {
        self.authorize_table(caller, owner, new).map_err(|refusal| TableRefusal { entry: None, refusal })?;
        let old: Vec<JobId> = old.iter().copied().filter(|&id| self.is_cron_job_of(owner, id)).collect();
        let added = new.len().saturating_sub(old.len()) as u32;
        let mut all_checked = Vec::new();
        for (at, submission) in new.iter().enumerate() {
            let checked = self.check_entry(caller, submission, added);
            all_checked.push(checked.map_err(|refusal| TableRefusal { entry: Some(at), refusal })?);
        }
        for id in old {
            stop_recurring(&mut self.state, id);
            if self.state.job(id).is_some_and(|job| job.is_pending() || job.life().is_requeueing()) {
                let _ = self.cancel(caller, id);
            }
        }
        Ok(new.iter().zip(all_checked).map(|(submission, checked)| self.enqueue(submission, checked)).collect())
    }

    fn authorize_table(&self, caller: &Caller, owner: Uid, new: &[Submission]) -> Result<(), Refusal> {
        // A table would outlive the job for which such a node is believed.
        if caller.launched_node.is_some() {
            return Err(Refusal::denied("a scrontab cannot be changed from a launched node"));
        }
        self.authorize(caller, Right::Enter(owner))?;
        if !new.is_empty() && owner != caller.user.uid {
            return Err(Refusal::denied("only its owner may install a scrontab; use sudo -u"));
        }
        if !new.is_empty() && self.state.config.jobs.scrontab == Scrontab::Off {
            let cause = "an administrator can set `scrontab = \"on\"` under [jobs]";
            return Err(Refusal::invalid("scrontab is disabled on this cluster", cause));
        }
        Ok(())
    }

    /// `added` is how many more jobs the new table has than the old.
    fn check_entry(&mut self, caller: &Caller, submission: &Submission, added: u32) -> Result<Checked, Refusal> {
        let ([part], JobKind::Batch) = (&submission.parts[..], submission.kind) else {
            return Err(Refusal::invalid(BAD_ENTRY, "it is one batch job, and not a heterogeneous one"));
        };
        if part.array.is_some() || part.begin.is_some() || part.ask.deadline.is_some() {
            return Err(Refusal::invalid(
                BAD_ENTRY,
                "it cannot have --array, --begin or --deadline; let it call sbatch",
            ));
        }
        let first = next_time(&part.labels, self.now, &self.time_zone)?;
        let mut checked = check_submission(&self.state, &mut self.schedule.pools, self.now, caller, submission, added)?;
        checked.gates[0].begin = checked.gates[0].begin.max(Some(first));
        // A job never runs beside itself, which is what `singleton` is given for.
        if part.dependency.as_ref().is_some_and(|text| text != "singleton") {
            checked.warnings.push("--dependency holds only for the first run".into());
        }
        Ok(checked)
    }

    /// For a recurring job that has ended. Times that have passed since it began are left out.
    pub(super) fn await_next_time(&mut self, id: JobId) {
        let Some(job) = self.state.job(id) else { return };
        // The clock may be behind the one by which it ran.
        let ran = job.life().run().map(|run| run.allocated).max(job.status.gates.begin);
        let Ok(next) = next_time(&job.labels, self.now.max(ran.unwrap_or_default()), &self.time_zone) else {
            return stop_recurring(&mut self.state, id);
        };
        self.state.change(id, JobChange::Life(Transition::Requeue));
        self.state.change(id, JobChange::Renewed);
        // Behind the jobs that there are, or it would head the queue for ever.
        self.state.change(id, JobChange::Place { place: self.state.counters.last_job.into(), within_place: 0 });
        edit_gates(&mut self.state, self.now, id, |gates| gates.begin = Some(next));
        tell_dependents(&self.state, &mut self.reviews, id);
    }
}

fn next_time(labels: &Labels, after: Timestamp, zone: &TimeZone) -> Result<Timestamp, Refusal> {
    let times = labels.cron_times.as_deref().unwrap_or_default().parse::<Times>();
    let times = times.map_err(|failure| Refusal::invalid(BAD_ENTRY, failure.message))?;
    times.next(after, zone).ok_or_else(|| Refusal::invalid(BAD_ENTRY, "its times have all passed"))
}

pub(super) fn stop_recurring(state: &mut StateWriter, id: JobId) {
    if let Some(job) = state.job(id).filter(|job| job.labels.cron_times.is_some()) {
        let labels = Labels { cron_times: None, ..(*job.labels).clone() };
        state.change(id, JobChange::Request(job.shape.clone(), Arc::new(labels)));
    }
}

/// So that `scancel --me` does not end a user's table along with the day's work.
pub(super) fn check_cancel(state: &State, job: &Job, filter: &JobFilter) -> Result<(), Refusal> {
    if job.recurs() && state.config.jobs.scrontab == Scrontab::Protected && !filter.includes_cron {
        return Err(Refusal::wrong_state("Cannot cancel scrontab jobs without --cron flag"));
    }
    Ok(())
}
