//! A job's lifecycle: every state and every transition.
//!
//! ```text
//! Pending ─▶ Preparing ─▶ Running ◀─▶ Suspended
//!    ▲ │         └───────────┼───────────┘
//!    │ │                 Completing
//!    │ └────────────────────▶│
//!    └────────────────────  Ended
//! ```

use muster_model::{Span, Timestamp};

use super::{Afterwards, Outcome, Run};

#[derive(Debug, Clone, Default, PartialEq)]
pub enum Life {
    #[default]
    Pending,
    /// It has its nodes, and they are getting ready. None of its code has run.
    Preparing(Box<Run>),
    Running(Box<Run>),
    Suspended(Box<Run>, Timestamp),
    /// The outcome is known, and some node has yet to clear it away.
    Completing(Box<Run>, Box<Outcome>),
    Ended(Option<Box<Run>>, Box<Outcome>),
}

#[derive(Debug, Clone, PartialEq)]
pub enum Transition {
    Allocate(Box<Run>),
    Start(Timestamp),
    Suspend(Timestamp),
    Resume(Timestamp),
    /// Also overrules the outcome of a job that is completing.
    Stop(Box<Outcome>),
    /// Its last node is clear.
    Finish,
    Requeue,
}

impl Life {
    pub fn allows(&self, transition: &Transition) -> bool {
        match transition {
            Transition::Allocate(_) => matches!(self, Self::Pending),
            Transition::Start(_) => matches!(self, Self::Preparing(_)),
            Transition::Suspend(_) => matches!(self, Self::Running(_)),
            Transition::Resume(_) => matches!(self, Self::Suspended(..)),
            Transition::Stop(_) => !matches!(self, Self::Ended(..)),
            Transition::Finish => matches!(self, Self::Completing(..)),
            Transition::Requeue => matches!(self, Self::Ended(..)),
        }
    }

    /// For a transition that this state [allows](Self::allows). Any other changes nothing.
    pub fn after(self, transition: Transition) -> Self {
        use Transition::*;
        match (self, transition) {
            (Self::Pending, Allocate(run)) => Self::Preparing(run),
            (Self::Pending, Stop(outcome)) => Self::Ended(None, outcome),
            (Self::Preparing(mut run), Start(at)) => {
                run.started = Some(at);
                Self::Running(run)
            }
            (Self::Running(run), Suspend(at)) => Self::Suspended(run, at),
            (Self::Suspended(mut run, since), Resume(at)) => {
                run.suspended_for = run.suspended_for + (at - since);
                Self::Running(run)
            }
            (life @ Self::Suspended(..), Stop(outcome)) => life.after(Resume(outcome.at)).after(Stop(outcome)),
            (Self::Preparing(run) | Self::Running(run) | Self::Completing(run, _), Stop(outcome)) => {
                Self::Completing(run, outcome)
            }
            (Self::Completing(run, outcome), Finish) => Self::Ended(Some(run), outcome),
            (Self::Ended(..), Requeue) => Self::Pending,
            (life, _) => life,
        }
    }

    /// Its run, while it still holds nodes.
    pub fn active(&self) -> Option<&Run> {
        if matches!(self, Self::Ended(..)) { None } else { self.run() }
    }

    /// Its run, until it is told to stop.
    pub fn alive(&self) -> Option<&Run> {
        self.run().filter(|_| self.outcome().is_none())
    }

    pub fn run(&self) -> Option<&Run> {
        match self {
            Self::Preparing(run) | Self::Running(run) | Self::Suspended(run, _) | Self::Completing(run, _) => Some(run),
            Self::Ended(run, _) => run.as_deref(),
            Self::Pending => None,
        }
    }

    pub fn run_mut(&mut self) -> Option<&mut Run> {
        match self {
            Self::Preparing(run) | Self::Running(run) | Self::Suspended(run, _) | Self::Completing(run, _) => Some(run),
            Self::Ended(run, _) => run.as_deref_mut(),
            Self::Pending => None,
        }
    }

    pub fn outcome(&self) -> Option<&Outcome> {
        if let Self::Completing(_, outcome) | Self::Ended(_, outcome) = self { Some(outcome) } else { None }
    }

    /// Its attempt is ending, and it will then be pending again.
    pub fn is_requeueing(&self) -> bool {
        matches!(self, Self::Completing(_, outcome) if outcome.then != Afterwards::Stay)
    }

    /// When it started, for those who wait for that. A job that has ended without running counts as started at its end.
    pub fn start(&self) -> Option<Timestamp> {
        self.run().and_then(|run| run.started).or(self.ended().map(|outcome| outcome.at))
    }

    pub fn ended(&self) -> Option<&Outcome> {
        if let Self::Ended(_, outcome) = self { Some(outcome) } else { None }
    }

    /// The time that its code has had.
    pub fn elapsed(&self, now: Timestamp) -> Span {
        let Some((run, started)) = self.run().and_then(|run| Some((run, run.started?))) else { return Span::ZERO };
        let until =
            if let Self::Suspended(_, since) = self { *since } else { self.outcome().map_or(now, |end| end.at) };
        (until - started) - run.suspended_for
    }

    /// `None` if it has no limit.
    pub fn time_left(&self, now: Timestamp) -> Option<Span> {
        Some(self.run()?.limit.finite()? - self.elapsed(now))
    }
}
