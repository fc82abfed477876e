//! Everything that can happen to the state.

use std::net::SocketAddr;
use std::sync::Arc;

use muster_conf::Config;
use muster_model::{Attempt, Indices, JobId, RunKey, StepId, TimeLimit, Timestamp};

use super::{Consumer, Consumption, Counters, Site, SiteChange};
use crate::domain::*;

#[derive(Debug, Clone, PartialEq)]
pub enum Event {
    /// From the store, at a start. `Configured` follows the last of them.
    Restored(Record),
    Configured(Arc<Config>),
    /// After the last `Restored`.
    Recounted,
    Counted(Counters),
    Submitted(Box<Job>),
    ArrayPut(Array),
    /// Some of an array's waiting tasks get a record of their own.
    Split {
        from: JobId,
        indices: Indices,
        id: JobId,
    },
    /// A pending record, made after a restore, turns out to have had an id already.
    Renumbered {
        from: JobId,
        to: JobId,
    },
    /// The clock shows `to`, and would have shown `from`.
    ClockLeapt {
        from: Timestamp,
        to: Timestamp,
    },
    Job(JobId, JobChange),
    /// An ended job leaves memory.
    Forgotten(JobId),
    /// At this time.
    Imported(Box<ImportedJob>, Timestamp),
    /// Imported history names these, and the cluster has never had them.
    FormerNodesAdded(Vec<Name>),
    /// A command is not done after its first turn.
    ControlBegun(ControlId, Arc<ControlRequest>),
    ControlAdvanced(ControlId, ControlProgress),
    ControlEnded(ControlId),
    /// A node that is new gets the next id.
    NodePut(NodeId, Box<NodeRecord>),
    Link(NodeId, LinkChange),
    GroupPut(GroupId, Box<GroupRecord>),
    HostPut(Name, HostRecord),
    Site(SiteChange),
    /// Of a consumer that has nothing running. With `None` its record is dropped.
    UsagePut(Consumer, Option<Consumption>),
}

#[derive(Debug, Clone, PartialEq)]
pub enum JobChange {
    Life(Transition),
    /// A job that has ended turns out to have ended otherwise.
    Corrected(Box<Outcome>),
    Gates(Gates),
    /// Its dependency has come further, and is not fulfilled by that.
    Revised(Revision),
    /// A condition that is met lets it start only then, and others are left.
    Begin(Option<Timestamp>),
    Request(Arc<Shape>, Arc<Labels>),
    Place {
        place: i64,
        within_place: i32,
    },
    Ticket(Option<Box<Ticket>>),
    Limit(TimeLimit),
    Eviction(Option<Eviction>),
    /// Its owner has been told that this percentage of its time limit is used.
    Reminded(u32),
    IdleWarning(Option<IdleWarning>),
    /// On a node that it is leaving.
    GpusUsed(Box<GpuUsage>),
    Rerun(Rerun),
    /// A recurring job forgets what its last run has used up and pinned.
    Renewed,
    ImagePinned(ImagePin),
    /// `Cancelled`, `Unlaunched`, `AwaitsProlog` and `NextAsk` each set the field of that name in the job's [`Run`].
    Cancelled,
    Unlaunched,
    AwaitsProlog(bool),
    NextAsk(Box<Ask>),
    /// A request with this idempotency key has been carried out.
    Keyed(u64),
    /// After a restore: this pending job is at a later attempt than the backup has.
    AttemptsSkipped(Attempt),
    /// After a restore: it may have had steps with numbers below this.
    StepsSkipped(u32),
    /// One of an adopted job's nodes has said what its allocation is.
    AllocationFound(Allocation, Timestamp),
    /// It started so many milliseconds later than is on record.
    Shifted(i64),
    NodeFailed(Box<NodeFailure>),
    /// It goes on without a node that has failed, and has been cleared.
    NodeDropped(NodeId, Timestamp),
    NodePrepared(NodeId),
    NodeCleared(NodeId, Timestamp),
    StepStarted(StepId, Box<Step>),
    StepEnded(StepId, NodeId, Box<StepResult>),
}

impl JobChange {
    /// Whether a job can have this event at this point of its life.
    pub(super) fn applies_to(&self, life: &Life) -> bool {
        let holds = |node: NodeId| {
            life.active()
                .and_then(|run| run.allocation(node))
                .is_some_and(|allocation| allocation.stage != Stage::Cleared)
        };
        match self {
            Self::Life(transition) => life.allows(transition),
            Self::Corrected(_) => life.ended().is_some(),
            Self::Ticket(Some(_)) | Self::AttemptsSkipped(_) => *life == Life::Pending,
            Self::Gates(_)
            | Self::Revised(_)
            | Self::Begin(_)
            | Self::Request(..)
            | Self::Place { .. }
            | Self::Ticket(None)
            | Self::Rerun(_)
            | Self::Renewed
            | Self::Keyed(_) => true,
            Self::Limit(_)
            | Self::Eviction(_)
            | Self::Reminded(_)
            | Self::ImagePinned(_)
            | Self::IdleWarning(_)
            | Self::GpusUsed(_)
            | Self::Cancelled
            | Self::Unlaunched
            | Self::AwaitsProlog(_)
            | Self::NextAsk(_)
            | Self::StepsSkipped(_)
            | Self::Shifted(_)
            | Self::NodeFailed(_)
            | Self::StepStarted(..) => life.active().is_some(),
            Self::AllocationFound(allocation, _) => holds(allocation.node),
            Self::NodeDropped(node, _) => !holds(*node) && life.alive().is_some_and(|run| run.allocations.len() > 1),
            Self::NodePrepared(node) | Self::NodeCleared(node, _) => holds(*node),
            Self::StepEnded(step, node, _) => {
                life.active().and_then(|run| run.steps.get(step)).is_some_and(|step| step.runs_on(*node))
            }
        }
    }
}

/// What happens to a node's [`Link`]. None of it is stored.
#[derive(Debug, Clone, PartialEq)]
pub enum LinkChange {
    /// Its hello is being read, and it gets no orders meanwhile.
    Connecting,
    Connected(Timestamp),
    Dropped,
    /// A heartbeat has come after a gap.
    AnsweringAgain(Timestamp),
    /// Its silence counts from this time.
    Heard(Timestamp),
    GivenUp,
    Inquiry(Inquiry),
    ToldTime(bool),
    /// It has been sent these candidates for witness.
    Offered(Vec<(NodeId, SocketAddr)>),
    Problem(Option<Name>),
    RunGone(RunKey),
    StrayFound(RunKey),
    StrayGone(RunKey),
}

impl Event {
    pub(super) fn affects_schedule(&self) -> bool {
        use JobChange::*;
        !matches!(
            self,
            Self::Forgotten(_)
                | Self::Imported(..)
                | Self::FormerNodesAdded(_)
                | Self::ControlBegun(..)
                | Self::ControlAdvanced(..)
                | Self::ControlEnded(_)
                | Self::HostPut(..)
                | Self::UsagePut(..)
                | Self::Link(..)
                | Self::Job(
                    _,
                    Keyed(_)
                        | ImagePinned(_)
                        | Reminded(_)
                        | IdleWarning(_)
                        | GpusUsed(_)
                        | NodePrepared(_)
                        | StepStarted(..)
                        | StepEnded(..)
                )
        )
    }
}

/// One thing as the store keeps it. Groups come before nodes, and each in order of id.
#[derive(Debug, Clone, PartialEq)]
pub enum Record {
    Counters(Counters),
    Site(Box<Site>),
    Group(GroupId, Box<GroupRecord>),
    Node(NodeId, Box<NodeRecord>),
    Host(Name, HostRecord),
    Consumption(Consumer, Consumption),
    Array(Array),
    Job(Box<Job>),
    Control(ControlId, Arc<ControlRequest>, ControlProgress),
}
