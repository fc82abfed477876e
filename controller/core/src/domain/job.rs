//! A job, and the array that it may belong to.

use std::fmt;
use std::sync::Arc;

use muster_model::{Attempt, Indices, JobId, RunKey, Span, Timestamp, Uid};

use super::{
    Allocation, Condition, Dependency, ExitStatus, Hold, ImportRank, JobKind, Labels, Life, MailType, Name,
    NodeFailure, NodeId, Shape,
};

#[derive(Debug, Clone, PartialEq)]
pub struct Job {
    pub id: JobId,
    pub shape: Arc<Shape>,
    pub labels: Arc<Labels>,
    pub status: Status,
}

/// What is a job's own, and shared with no other.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Status {
    pub submitted: Timestamp,
    /// Its position in order of arrival. An array's tasks share one.
    pub place: i64,
    /// Among the jobs of one place, the lesser goes first. `scontrol top` lowers it when it has too few places.
    pub within_place: i32,
    pub attempt: Attempt,
    pub retries_used: u32,
    pub rerun: Rerun,
    /// The idempotency keys of its submission, and of the last request that must not take effect twice.
    pub submit_key: u64,
    pub last_key: u64,
    pub session: u32,
    /// The job ran under Slurm, and one of the cluster's own may have the same id.
    pub imported: Option<ImportRank>,
    pub member: Member,
    pub gates: Gates,
    pub ticket: Option<Box<Ticket>>,
    /// In order of time: all under this attempt, and the last under earlier ones.
    pub failures: Vec<NodeFailure>,
    /// They hold for its later attempts too.
    pub images: Vec<ImagePin>,
    pub life: Life,
}

/// The digest that the name of a registry's image stands for.
#[derive(Debug, Clone, PartialEq)]
pub struct ImagePin {
    pub image: Name,
    pub digest: Name,
}

/// The longest wait between attempts, which is Slurm's wait after every requeue. A requeue that comes sooner than
/// this after the attempt began is a quick one.
pub const MAX_REQUEUE_DELAY: Span = Span::from_secs(120);

/// What earlier attempts mean for this one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Rerun {
    /// How many requeues have followed each other closely.
    pub quick_requeues: u32,
    /// Muster itself has run the job again, and its files hold what an earlier attempt wrote.
    pub keeps_output: bool,
    /// The last attempt was ended from outside, and its script was on this node, which may yet report that it had completed.
    pub script_node: Option<NodeId>,
    /// The job was adopted after a restore, and the store does not have its script.
    pub is_impossible: bool,
}

/// What keeps a pending job out of the queue.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Gates {
    pub hold: Option<Hold>,
    pub begin: Option<Timestamp>,
    pub dependency: Option<Box<Dependency>>,
    /// When the last hold, begin time or dependency was lifted.
    pub eligible: Option<Timestamp>,
    pub failed_launch: Option<Box<FailedLaunch>>,
}

/// The last attempt that a node could not start.
#[derive(Debug, Clone, PartialEq)]
pub struct FailedLaunch {
    pub attempt: Attempt,
    /// The one node that was blamed for the job's failures, if any was.
    pub drained: Option<NodeId>,
    pub cause: Name,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub enum Member {
    #[default]
    Alone,
    /// The tasks of an array that have not needed a record of their own.
    Waiting {
        array: JobId,
        indices: Indices,
    },
    Task {
        array: JobId,
        index: u32,
    },
    /// The parts of a heterogeneous job have consecutive ids.
    Part {
        leader: JobId,
        size: u32,
    },
}

impl Member {
    pub fn array(&self) -> Option<JobId> {
        match *self {
            Self::Waiting { array, .. } | Self::Task { array, .. } => Some(array),
            Self::Alone | Self::Part { .. } => None,
        }
    }

    /// The array indices that it stands for.
    pub fn indices(&self) -> Indices {
        match self {
            Self::Waiting { indices, .. } => indices.clone(),
            Self::Task { index, .. } => [*index].into_iter().collect(),
            Self::Alone | Self::Part { .. } => Indices::default(),
        }
    }
}

/// A pending job's right to gather nodes. The lower number may take from the higher.
#[derive(Debug, Clone, PartialEq)]
pub struct Ticket {
    pub number: u64,
    pub partition: Name,
    pub incremental: bool,
    /// The nodes that the job is gathering, and since when. Empty while it rests.
    pub nodes: Vec<NodeId>,
    pub since: Timestamp,
    /// After a time-out the job holds nothing until then.
    pub resting_until: Option<Timestamp>,
    /// If the job is replacing failed nodes.
    pub kept: Option<Kept>,
}

/// What is left of an attempt that has lost nodes.
#[derive(Debug, Clone, PartialEq)]
pub struct Kept {
    /// On the nodes that have not failed, in order of node id.
    pub allocations: Vec<Allocation>,
    /// The attempt's size, with what it has lost. Only so much goes ahead of the queue.
    pub nodes: u32,
    pub cpus: u64,
}

/// What a ticket is for, in the order in which they are served.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum TicketKind {
    Replace,
    Gather,
}

impl Ticket {
    pub fn kind(&self) -> TicketKind {
        if self.kept.is_some() { TicketKind::Replace } else { TicketKind::Gather }
    }
}

impl Job {
    pub fn run_key(&self) -> RunKey {
        RunKey { job: self.id, attempt: self.status.attempt }
    }

    pub fn life(&self) -> &Life {
        &self.status.life
    }

    pub fn is_pending(&self) -> bool {
        matches!(self.status.life, Life::Pending)
    }

    pub fn name(&self) -> &str {
        self.labels.name.as_deref().unwrap_or_default()
    }

    pub fn array(&self) -> Option<JobId> {
        self.status.member.array()
    }

    /// How many jobs this record stands for.
    pub fn multiplicity(&self) -> u32 {
        if let Member::Waiting { indices, .. } = &self.status.member { indices.len() } else { 1 }
    }

    pub fn leader(&self) -> JobId {
        if let Member::Part { leader, .. } = self.status.member { leader } else { self.id }
    }

    /// The jobs that start and end together with this one, itself included.
    pub fn parts(&self) -> impl Iterator<Item = JobId> + use<> {
        let size = if let Member::Part { size, .. } = self.status.member { size } else { 1 };
        let first = self.leader().0;
        (first..first + size).map(JobId)
    }

    /// The id that its owner was given.
    pub fn family(&self) -> JobId {
        self.array().unwrap_or(self.leader())
    }

    /// Whether its output files are added to, instead of being emptied first.
    pub fn appends(&self) -> bool {
        self.labels.append.unwrap_or(self.status.rerun.keeps_output)
    }

    pub fn wants_mail(&self, kind: MailType) -> bool {
        self.labels.mail_type.as_ref().is_some_and(|types| types.includes(kind))
    }

    /// The percentages of its time limit at which its owner has yet to be mailed, each with its time, earliest first.
    pub fn reminders(&self) -> impl Iterator<Item = (u32, Timestamp)> + '_ {
        let kinds = [(50, MailType::TimeLimit50), (80, MailType::TimeLimit80), (90, MailType::TimeLimit90)];
        kinds.into_iter().filter_map(|(percent, kind)| {
            let Life::Running(run) = self.life() else { return None };
            if percent <= run.reminded_at_percent || !self.wants_mail(kind) {
                return None;
            }
            let left = Span(run.limit.finite()?.0 / 100 * u64::from(100 - percent));
            Some((percent, run.due()? - left))
        })
    }

    pub fn is_gathering(&self) -> bool {
        self.status.ticket.as_ref().is_some_and(|ticket| !ticket.nodes.is_empty())
    }

    /// The last time at which it can start and still meet its deadline.
    pub fn start_deadline(&self) -> Option<Timestamp> {
        Some(self.shape.ask.deadline? - self.shape.least_time().finite().unwrap_or_default())
    }

    pub fn namesake_key(&self) -> (Uid, Name) {
        (self.shape.owner.uid, self.labels.name.clone().unwrap_or_default())
    }

    pub fn dependency(&self) -> Option<&Dependency> {
        self.status.gates.dependency.as_deref()
    }

    /// In order of target.
    pub fn conditions(&self) -> impl Iterator<Item = Condition> + '_ {
        self.dependency().into_iter().flat_map(Dependency::conditions)
    }

    /// It is an entry of its owner's `scrontab`, and waits for its next time when it has run.
    pub fn recurs(&self) -> bool {
        let was_dropped = matches!(self.status.life, Life::Ended(None, _));
        self.labels.cron_times.is_some() && !was_dropped && !self.status.rerun.is_impossible
    }

    pub fn runs_script(&self) -> bool {
        self.shape.kind == JobKind::Batch && self.leader() == self.id
    }
}

/// As people write it: `12`, `12_3`, `12_[4-9]` or `12+1`.
impl fmt::Display for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.status.member {
            Member::Alone => write!(f, "{}", self.id),
            Member::Waiting { array, indices } => write!(f, "{array}_[{indices}]"),
            Member::Task { array, index } => write!(f, "{array}_{index}"),
            Member::Part { leader, .. } => write!(f, "{leader}+{}", self.id.0 - leader.0),
        }
    }
}

/// What outlasts an array's tasks, which leave memory one by one.
#[derive(Debug, Clone, PartialEq)]
pub struct Array {
    pub id: JobId,
    pub count: u32,
    pub first: u32,
    pub last: u32,
    pub step: u32,
    pub throttle: Option<u32>,
    /// Tasks that have ended, and those of them that did not complete.
    pub ended: u32,
    pub failed: u32,
    pub highest_exit: ExitStatus,
    /// When the last of its tasks so far started, or ended without having run.
    pub latest_start: Option<Timestamp>,
    /// The first that its tasks have used, which hold for them all.
    pub images: Vec<ImagePin>,
    /// The rest is for the array's own mail.
    pub lowest_exit: Option<ExitStatus>,
    pub first_started: Option<RunKey>,
    pub last_ended: Option<JobId>,
    pub has_timed_out: bool,
}

impl Array {
    /// Few, since the record is written at each task's end.
    pub const MAX_IMAGES: usize = 16;

    /// True if the task has started later than any before it.
    pub fn note_start_of(&mut self, task: &Job) -> bool {
        let is_latest = task.life().start() > self.latest_start;
        if is_latest {
            self.latest_start = task.life().start();
        }
        is_latest
    }
}
