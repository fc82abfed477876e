//! What a node decides: which runs it holds, what it reports, and when it must assume that it is cut off.
//!
//! [`Node`] has no clock, disk or network. `musterd` and the fault simulator each feed it [`Input`]s, carry out its
//! [`Action`]s in order, and then send [`Node::reports`]. Time is that of a clock that never jumps.
//! [`supervisor`] makes the decisions for one step.

mod contact;
mod leader;
mod lease;
mod node;
mod run;
pub mod supervisor;
#[cfg(test)]
mod tests;
mod witness;

use std::sync::Arc;

pub use leader::Leaders;
use muster_model::{RunKey, Span, StepId, Timestamp};
use muster_proto::pb;
pub use muster_proto::pb::run_entry::Entry;
pub use node::Node;

/// Whether a job can take an SSH session, from the least to the most fit.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reception {
    Suspended,
    Starting,
    /// With the time of its start.
    Open(Timestamp),
}

#[derive(Debug, Clone)]
pub enum Input {
    /// A Configure order has been put into force.
    Configured {
        node_timeout: Span,
    },
    /// Any other order.
    Order(pb::order::Order),
    Disconnected,
    /// The answer to [`Action::Prepare`].
    Prepared(RunKey, Result<pb::Identity, pb::Fault>),
    /// The answer to [`Action::Launch`]. Its supervisor has put it in the spool.
    StepEnded(RunKey, pb::StepOutcome),
    /// The answer to [`Action::Clear`].
    Cleared(RunKey, Option<pb::Fault>),
    /// The answer to [`Action::CheckHealth`], once any problem has been reported.
    HealthChecked(RunKey),
    /// The answer to [`Action::Probe`]: the peers that answered.
    Probed(Vec<pb::Peer>),
    /// Somebody logs in to this run. If it is open, the supervisor of its [`StepId::SESSIONS`] is told to admit them.
    Login(RunKey),
    /// [`Node::next_wake`] has come.
    Tick,
    /// Kill every run, because the node is going away.
    Shutdown,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Action {
    /// Send Hello, with these runs.
    Hello(Vec<pb::RunReport>),
    Heartbeat,
    /// Give up the silent stream and dial again.
    Redial,
    /// Call these peers, for at most this long.
    Probe {
        peers: Vec<pb::Peer>,
        within: Span,
    },
    /// Keep this in the spool, and only then send it.
    Declare(pb::Lease),
    Testify(pb::Testimony),
    /// Supervisors kill their steps at this time, unless they are told a later one.
    Lease(Timestamp),
    /// Append to the run's file in the spool. If that fails, the run's next Prepare or Launch must fail too.
    Record(RunKey, Entry),
    /// Look the user up, make the job's files and cgroup, and run the prolog.
    Prepare(RunKey, Arc<pb::Prepare>),
    Launch(Launch),
    /// To the supervisor of a running step.
    Tell(RunKey, StepId, pb::supervisor_order::Order),
    /// No step is left: run the epilog, and remove the job's files and cgroup.
    Clear(RunKey, Arc<pb::Prepare>),
    /// A job of several nodes has failed, and has been cleared away: find out whether this node is to blame.
    CheckHealth(RunKey),
    /// Remove the run's file.
    Forget(RunKey),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Launch {
    pub run: RunKey,
    pub job: Arc<pb::Prepare>,
    pub user: Arc<pb::Identity>,
    /// `None` is the batch script.
    pub step: Option<pb::LaunchStep>,
    pub clock: pb::RunClock,
}

impl Launch {
    pub fn step_id(&self) -> StepId {
        self.step.as_ref().map_or(StepId::BATCH, |step| StepId(step.step))
    }
}

/// A run as a starting agent finds it.
#[derive(Debug, Clone, Default)]
pub struct Found {
    pub run: RunKey,
    pub entries: Vec<Entry>,
    /// Its file could not be read to the end.
    pub damaged: bool,
    /// The node has restarted since the file was written.
    pub rebooted: bool,
    /// The steps whose supervisors are still there.
    pub live_steps: Vec<StepId>,
}

/// The outcome of a step that has none of its own.
pub fn outcome(step: StepId, end: pb::StepEnd, fault: Option<pb::Fault>, now: Timestamp) -> pb::StepOutcome {
    let exit = pb::ExitStatus { code: u32::from(end != pb::StepEnd::Lost), signal: 0 };
    let result = pb::StepResult { step: step.0, exit: Some(exit), end: end.into(), ..Default::default() };
    pb::StepOutcome { result: Some(result), ended_at: now.0, fault }
}
