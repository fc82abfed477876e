//! What a command may do to jobs.

use muster_model::Uid;

use crate::domain::{Life, SignalTarget};
use crate::verbs::{JobUpdate, Right};

const SIGKILL: i32 = 9;

#[derive(Debug, Clone, PartialEq)]
pub enum Action {
    Cancel,
    Signal(i32, SignalTarget),
    /// With `for_owner`, the owner may release it even if an operator held it.
    Hold {
        for_owner: bool,
    },
    Release,
    Requeue {
        hold: bool,
    },
    /// A requeue, with a hold that is shown as a state of its own.
    SpecialExit,
    Suspend,
    Resume,
    Update(Box<JobUpdate>),
    Notify(String),
    Top,
}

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

    /// For each job, beyond the change of its record, in looks at a job.
    pub(super) fn extra_cost(&self) -> usize {
        match self {
            // It moves all of the owner's jobs that are ahead.
            Self::Top => usize::MAX,
            // Each byte of the text has to be read again.
            _ => self.dependency().map_or(0, str::len),
        }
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
