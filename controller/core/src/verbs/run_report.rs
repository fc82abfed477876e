//! What an agent says of one run.

use muster_model::{RunKey, Span, StepId};

use crate::domain::{GpuUsage, StepResult};

#[derive(Debug, Clone, PartialEq)]
pub struct RunReport {
    pub run: RunKey,
    pub phase: RunPhase,
    pub fault: Option<Fault>,
    /// It drains the node, and the job's outcome stands.
    pub epilog_error: Option<String>,
    pub running_steps: Vec<StepId>,
    pub ended_steps: Vec<(StepId, StepResult)>,
    /// In a hello, while the run is started.
    pub clock: Option<RunClock>,
    pub gpus: Option<GpuReport>,
}

/// Of the GPUs that a run has on one node.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct GpuReport {
    pub usage: GpuUsage,
    /// For so long, every sample has shown that the run used none of them.
    pub idle_for: Span,
}

impl RunReport {
    /// With no fault, steps or clock.
    pub fn new(run: RunKey, phase: RunPhase) -> Self {
        Self {
            run,
            phase,
            fault: None,
            epilog_error: None,
            running_steps: Vec::new(),
            ended_steps: Vec::new(),
            clock: None,
            gpus: None,
        }
    }
}

/// A run's time, by its node's clock.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RunClock {
    /// Since its start, suspensions included.
    pub age: Span,
    pub time_left: Option<Span>,
    pub is_suspended: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RunPhase {
    Preparing,
    Prepared,
    Started,
    Ending,
    Gone,
}

impl RunPhase {
    pub(super) fn is_before_start(self) -> bool {
        matches!(self, Self::Preparing | Self::Prepared)
    }

    pub(super) fn is_stopped(self) -> bool {
        matches!(self, Self::Ending | Self::Gone)
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Fault {
    pub kind: FaultKind,
    pub message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FaultKind {
    /// Before any of the job's code ran on this node.
    Node,
    User,
    Lost,
    TimeLimit,
    /// As `Lost`, and the node drains.
    Broken,
    /// As `Node`, but the node's own health report drains it.
    Unwell,
    /// As `Node`, but the node is well and stays in service: the job's user has no account on it.
    Account,
}

impl Fault {
    pub(super) fn prevented_start(&self) -> bool {
        self.happened_while_preparing() || self.kind == FaultKind::User
    }

    pub(super) fn happened_while_preparing(&self) -> bool {
        matches!(self.kind, FaultKind::Node | FaultKind::Unwell | FaultKind::Account)
    }
}
