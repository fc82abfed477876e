//! What the core asks the world to do.

use std::net::SocketAddr;

use muster_model::{JobId, RunKey, Span, StepId, Timestamp};

use crate::Refusal;
use crate::domain::{
    ControlId, Doubt, GroupId, IdleWarning, Instance, Job, LaunchToken, Name, NodeId, SignalTarget, Stop,
};

#[derive(Debug, Clone, PartialEq)]
pub enum Effect {
    Order(NodeId, Order),
    /// The node's instance is gone; so must its stream be.
    Disconnect(NodeId),
    Launch(LaunchCall),
    Release(GroupId, Vec<Instance>),
    List(Listing),
    Notice(Notice),
    /// To be answered with [`Core::on_prolog`](crate::Core::on_prolog).
    ControllerProlog(RunKey),
    /// With the job as its attempt ended, since it may be pending again by now.
    ControllerEpilog(Box<Job>),
    /// A command that went on over several turns is done.
    Controlled(ControlId, Controlled),
}

/// What came of one action on many jobs.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Controlled {
    pub changed: u32,
    /// Each with its job, as people write it.
    pub refusals: Vec<(String, Refusal)>,
    /// Each once, for however many jobs it holds.
    pub warnings: Vec<String>,
}

/// To an agent. Whatever else it needs is read from the state when the order is sent.
#[derive(Debug, Clone, PartialEq)]
pub enum Order {
    /// With the start, if the job is already running by then.
    Prepare(RunKey),
    Start(RunKey),
    /// The time limit has changed, or the job was suspended or resumed.
    Adjust(RunKey),
    LaunchStep(RunKey, StepId),
    Signal {
        run: RunKey,
        signal: i32,
        target: SignalTarget,
        step: Option<StepId>,
    },
    /// SIGTERM to the steps, which then count as preempted however they exit.
    Interrupt(RunKey),
    Terminate {
        run: RunKey,
        step: Option<StepId>,
        stop: Stop,
    },
    Notify(RunKey, String),
    Acknowledge(RunKey, Vec<StepId>),
    Forget(RunKey),
    /// The node has a problem, and is to look now whether it still does.
    CheckHealth,
    /// With the time of the order, by which the node knows one that is repeated.
    Reboot(Timestamp),
    /// The nodes from which it may take its witnesses.
    Candidates(Vec<(NodeId, SocketAddr)>),
    /// The lease's terms with this number are on record.
    ConfirmTerms(u64),
    /// To a witness of a silent node.
    Inquire {
        about: NodeId,
        asked: Timestamp,
    },
}

#[derive(Debug, Clone, PartialEq)]
pub struct LaunchCall {
    pub group: GroupId,
    pub token: LaunchToken,
    pub nodes: Vec<NodeId>,
    /// Fewer than this are of no use.
    pub min: u32,
    /// An earlier call with this token went unanswered, and may still take effect.
    pub is_repeat: bool,
}

/// A question to a provider. It comes back with the answer, which says nothing of launches that came after it.
#[derive(Debug, Clone, PartialEq)]
pub struct Listing {
    pub group: GroupId,
    /// The group's nodes that had no call under way, each with its latest launch.
    pub(crate) settled: Vec<(NodeId, Option<LaunchToken>)>,
}

/// Something for the log, `muster events` and mail.
#[derive(Debug, Clone, PartialEq)]
pub enum Notice {
    JobSubmitted(JobId),
    JobStarted { job: JobId, waited: Span },
    JobEnded(JobId),
    JobRequeued { job: JobId, cause: String, ran_for: Span },
    DependencyFailed(JobId),
    TimeUsed { job: JobId, percent: u32 },
    GpusIdle { job: JobId, warning: IdleWarning },
    NodeUp(NodeId),
    NodeDown(NodeId, String),
    NodeInDoubt(NodeId, Doubt),
    NodeDrained(NodeId, String),
    NodeRebooting(NodeId),
    NodeLaunched(NodeId),
    NodeReleased(NodeId),
    BlockOpened(GroupId),
    BlockClosing(GroupId),
    BlockClosed(GroupId),
    MissingQos { partition: Name, qos: Name },
    QueueBlocked { partition: Name, job: JobId, cause: String },
}
