//! What the site's hook is shown of a request, before that is made.

use muster_model::{JobId, Timestamp};

use super::admit::Applicant;
use super::admit::defaults::with_template;
use super::admit::facts::Facts;
use super::admit::rules::apply_changes;
use super::requeue::next_shape;
use super::update::{new_limit, updated, with_cpus};
use super::{Right, Submission};
use crate::domain::*;
use crate::{Core, Refusal, State};

/// One part of a new job, or a job as an update would leave it.
#[derive(Debug, Clone)]
pub struct Proposal {
    /// `None` for a new one.
    pub job: Option<JobId>,
    pub is_running: bool,
    pub owner: Owner,
    pub kind: JobKind,
    pub labels: Labels,
    pub facts: Facts,
}

impl Core {
    /// Empty for a retry of a submission that has been accepted.
    pub fn propose_submission(&self, caller: &Caller, submission: &Submission) -> Result<Vec<Proposal>, Refusal> {
        self.authorize(caller, Right::Submit)?;
        if self.state.index.submissions.contains_key(&(caller.user.uid, submission.key)) {
            return Ok(Vec::new());
        }
        let kind = submission.kind;
        let who = Applicant { caller, owner: &caller.user, kind, earlier: None };
        let mut proposals: Vec<Proposal> = Vec::new();
        for part in &submission.parts {
            let (mut ask, labels) = with_template(&self.state, part)?;
            ask.time_limit = ask.time_limit.or(proposals.first().and_then(|first| first.facts.given.time_limit));
            let facts = under_rules(&self.state, self.now, &who, ask)?;
            proposals.push(Proposal { job: None, is_running: false, owner: caller.user.clone(), kind, labels, facts });
        }
        Ok(proposals)
    }

    /// `None` if the hook has no say, or if the update will be refused for this job whatever that says.
    pub fn propose_update(&self, caller: &Caller, job: &Job, update: &JobUpdate) -> Option<Proposal> {
        let old = next_shape(job);
        let who = Applicant { caller, owner: &old.owner, kind: old.kind, earlier: Some(&old.ask) };
        if who.makes_exception(&self.state) || self.authorize_job(caller, job, Right::Manage).is_err() {
            return None;
        }
        let mut patch = update.request.ask.clone();
        patch.time_limit = new_limit(&self.state, caller, job, update).unwrap_or(patch.time_limit);
        let patch = with_cpus(job, update, patch).ok()?;
        Some(Proposal {
            job: Some(job.id),
            is_running: job.life().alive().is_some(),
            owner: old.owner.clone(),
            kind: old.kind,
            labels: job.labels.patched(&update.request.labels),
            facts: under_rules(&self.state, self.now, &who, updated(&old.ask, &patch)).ok()?,
        })
    }
}

/// As the rules will change it, or one could lead a job past the hook's refusal.
fn under_rules(state: &State, now: Timestamp, who: &Applicant, given: Ask) -> Result<Facts, Refusal> {
    Ok(Facts { given: given.clone(), ..apply_changes(state, now, who, given)? })
}
