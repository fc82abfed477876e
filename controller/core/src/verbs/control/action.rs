//! What each action needs, and whom it reaches.

use muster_model::Uid;

use crate::State;
use crate::domain::{Action, Dependency, Job, Life, SignalTarget};
use crate::verbs::Right;
use crate::verbs::dependencies::admit::cost_of_check;

const SIGKILL: i32 = 9;

impl Action {
    /// The least that it needs. A line in a job's output is its owner's to write.
    pub(super) fn right(&self) -> fn(Uid) -> Right {
        if matches!(self, Self::Notify(_)) { Right::Enter } else { Right::Manage }
    }

    pub(super) fn is_requeue(&self) -> bool {
        matches!(self, Self::Requeue { .. } | Self::SpecialExit)
    }

    pub(super) fn cancels(&self) -> bool {
        matches!(self, Self::Cancel | Self::Signal(SIGKILL, SignalTarget::Steps | SignalTarget::Full))
    }

    /// Doing it twice is as good as doing it once.
    pub(super) fn is_repeatable(&self) -> bool {
        matches!(self, Self::Cancel | Self::Hold { .. } | Self::Release | Self::Top)
    }

    /// Done to one part of a heterogeneous job, it is done to all.
    pub(super) fn reaches_all_parts(&self) -> bool {
        !matches!(self, Self::Signal(..) | Self::Update(_))
    }

    /// The one that it gives each job.
    pub fn dependency(&self) -> Option<&str> {
        if let Self::Update(update) = self { update.request.dependency.as_deref() } else { None }
    }

    /// Beyond the change of the job's record, in looks at a job. Conditions are copied, and a new dependency is read and
    /// followed.
    pub(super) fn extra_cost(&self, state: &State, job: &Job) -> usize {
        let of_new = |text: &str| text.len() + cost_of_check(state, job, text);
        job.dependency().map_or(0, Dependency::len) + self.dependency().map_or(0, of_new)
    }

    /// Whether a job at this point of its life is not yet beyond it.
    pub(super) fn reaches(&self, life: &Life) -> bool {
        match self {
            Self::Requeue { .. } | Self::SpecialExit => true,
            _ if self.cancels() => life.ended().is_none(),
            Self::Hold { .. } | Self::Release | Self::Update(_) => life.outcome().is_none() || life.is_requeueing(),
            _ => life.outcome().is_none(),
        }
    }
}
