//! Explanations in plain words.

use std::fmt::{self, Display, Formatter};

use muster_model::Timestamp;

use super::{Alternative, Closeness, Finding, Lack, Unfit};
use crate::domain::{EndState, Hold, Outcome, Segments, Target, When};
use crate::sched::Blocker;
use crate::verbs::JobState;

/// The core knows no time zone.
fn utc(time: Timestamp) -> String {
    jiff::Timestamp::from_second(time.secs())
        .map_or_else(|_| "a distant time".into(), |time| time.strftime("%Y-%m-%d %H:%M:%S UTC").to_string())
}

fn counted(count: u32, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

impl Display for Blocker {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Held(Hold::Admin) => f.write_str("an operator has held it, and only an operator can release it"),
            Self::Held(Hold::Restored) => f.write_str(
                "the controller was restored from a backup, and cannot know whether this has run since; \
                 `muster restored --release` runs all such jobs, and `muster restored --cancel` drops them",
            ),
            Self::Held(Hold::ExitCode(code)) => {
                write!(
                    f,
                    "it has exited with code {code}, for which the site holds a job; scontrol release runs it again"
                )
            }
            Self::Held(_) => f.write_str("it is held; scontrol release lets it go"),
            Self::Dependency { hopeless: false } => f.write_str("it waits for other jobs"),
            Self::Dependency { hopeless: true } => {
                f.write_str("its dependency can never be met; cancel it, or change that with scontrol update")
            }
            Self::Begin(time) => write!(f, "it may not begin before {}", utc(*time)),
            Self::ArrayThrottle(tasks) => write!(f, "its array may run only {} at once", counted(*tasks, "task")),
            Self::PartitionGone => f.write_str("its partition no longer exists; give it another with scontrol update"),
            Self::PartitionClosed(name, _) => write!(f, "partition {name} starts no jobs for now"),
            Self::PartitionTime(name, limit) => write!(f, "its time limit is above partition {name}'s {limit}"),
            Self::PartitionNodes { partition, min, max } => {
                write!(f, "partition {partition} runs jobs of {} to {}", min.max(&1), counted(*max, "node"))
            }
            Self::PartitionMemory { partition, asked, allowed } => {
                write!(f, "{asked} was asked for, and partition {partition} allows {allowed} on each node")
            }
            Self::ForeignAccount(name) => {
                write!(
                    f,
                    "its owner does not belong to account {name}, or not in its partition; give it another with scontrol update"
                )
            }
            Self::Limit(hit) => hit.fmt(f),
            Self::Reservation(name) => write!(f, "reservation {name} is not in force"),
            Self::Licenses { name, wanted, free } => {
                write!(f, "it needs {wanted} of licence {name}, and {free} are free")
            }
            Self::ShareReserve { allowed_cpus } => write!(
                f,
                "the active shares may use {allowed_cpus} of the partition's CPUs, and the rest is kept for others"
            ),
            Self::Acquiring => f.write_str("its nodes are being acquired"),
            Self::Replacing(until) => write!(
                f,
                "it has lost a node, and keeps its others and goes ahead of the queue until {} at most",
                utc(*until)
            ),
            Self::Resources => f.write_str("it is first in its partition, and waits for nodes"),
            Self::Priority => f.write_str("other jobs are ahead of it"),
            Self::Unavailable => f.write_str("the nodes that are in service could not hold it, however long it waited"),
            Self::Maintenance(name) => {
                write!(f, "with its time limit, it would run into the maintenance of reservation {name}")
            }
            Self::RollCall(until) => write!(
                f,
                "the controller was restored, and starts nothing until every node has said what it runs, or until {}",
                utc(*until)
            ),
            Self::Unseen => f.write_str("the scheduler has not come to it yet"),
        }
    }
}

fn listed(jobs: &[muster_model::JobId]) -> String {
    jobs.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
}

impl Display for Unfit {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::OutOfService => f.write_str("down or drained"),
            Self::NotUp => f.write_str("not responding"),
            Self::PassedOver => f.write_str("in a group that is backing off"),
            Self::OutsideBlock => f.write_str("in a block that would not last its time limit"),
            Self::Reserved => f.write_str("reserved"),
            Self::Spare => f.write_str("kept for replacing failed nodes"),
            Self::NotShared => f.write_str("not free of other jobs"),
            Self::Lacks(Lack::Cpus) => f.write_str("short of CPUs"),
            Self::Lacks(Lack::Memory) => f.write_str("short of memory"),
            Self::Lacks(Lack::Gres(name)) if &**name == crate::domain::SHARD => {
                f.write_str("short of shards on any one GPU")
            }
            Self::Lacks(Lack::Gres(name)) => write!(f, "short of {name}"),
        }
    }
}

impl Display for Closeness {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Switches { count: 1, until } => write!(f, "until {} it waits for one leaf switch", utc(until)),
            Self::Switches { count, until } => {
                write!(f, "until {} it waits for at most {count} leaf switches", utc(until))
            }
            Self::Segments(Segments { size, spread, consolidate }) => {
                write!(f, "each segment needs {} in one block or on one leaf switch", counted(size, "node"))?;
                f.write_str(if spread { ", apart from the other segments" } else { "" })?;
                f.write_str(if consolidate {
                    ", and all must be in as small a part of the network as could hold them"
                } else {
                    ""
                })
            }
            Self::FewestBlocks => f.write_str("a job takes no more blocks than it needs, unless it gives --segment"),
            Self::OneIsland => f.write_str("all of a job's nodes must be below one top switch"),
        }
    }
}

impl Display for JobState {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Pending | Self::SpecialExit => "pending",
            Self::Configuring => "being prepared",
            Self::Running => "running",
            Self::Suspended => "suspended",
            Self::Completing => "completing",
            Self::Ended(EndState::Completed) => "completed",
            Self::Ended(EndState::Cancelled) => "cancelled",
            Self::Ended(_) => "failed",
        })
    }
}

impl Display for Outcome {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match (self.state, &self.detail) {
            (EndState::Completed, Some(detail)) => write!(f, "it completed: {detail}"),
            (EndState::Completed, None) => f.write_str("it completed"),
            (EndState::Failed, Some(detail)) => write!(f, "it could not start: {detail}"),
            (EndState::Failed, None) if self.exit.signal > 0 => {
                write!(f, "it was killed by signal {}", self.exit.signal)
            }
            (EndState::Failed, None) => write!(f, "it exited with code {}", self.exit.code),
            (EndState::Cancelled, Some(detail)) => write!(f, "it was cancelled: {detail}"),
            (EndState::Cancelled, None) => {
                write!(f, "it was cancelled{}", self.by.map(|uid| format!(" by uid {uid}")).unwrap_or_default())
            }
            (EndState::Timeout, Some(budget)) => write!(f, "it was stopped: {budget}"),
            (EndState::Timeout, None) => f.write_str("it reached its time limit"),
            (EndState::NodeFail, Some(node)) => write!(f, "node {node} failed under it"),
            (EndState::NodeFail, None) => f.write_str("a node failed under it"),
            (EndState::Preempted, cause) => write!(f, "it lost its nodes: {}", cause.as_deref().unwrap_or("preempted")),
            (EndState::OutOfMemory, _) => f.write_str("it used more memory than it had asked for"),
            (EndState::Deadline, _) => f.write_str("it could no longer end before its deadline"),
            (EndState::Requeued, Some(cause)) => write!(f, "it was requeued: {cause}"),
            (EndState::Requeued, None) => f.write_str("it was requeued on request"),
        }
    }
}

impl Display for Finding {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Blocked(blocker) => blocker.fmt(f),
            Self::Condition(condition, state) => {
                match condition.target {
                    Target::Job(id) => write!(f, "job {id}")?,
                    Target::Array(id) => write!(f, "array {id}")?,
                    Target::Task(id, index) => write!(f, "job {id}_{index}")?,
                    Target::Namesakes => f.write_str("each earlier job of the same name")?,
                }
                f.write_str(match condition.when {
                    When::Started(_) => " must start",
                    When::Ended => " must end",
                    When::Succeeded => " must complete",
                    When::Failed => " must fail",
                    When::Corresponding => " must complete the task of the same index",
                })?;
                match state {
                    Some(state) => write!(f, ", and is {state}"),
                    None => f.write_str(if condition.failed { ", and did not" } else { "" }),
                }
            }
            Self::FailedLaunch(cause) => write!(f, "its last attempt could not be started: {cause}"),
            Self::QuickRequeues(count) => write!(
                f,
                "it has been requeued {count} times in quick succession, and waits longer each time, up to two minutes"
            ),
            Self::JobsAhead(jobs) => write!(f, "nodes that it could use are promised to: {}", listed(jobs)),
            Self::Preempting(jobs) => {
                write!(f, "it is preempting other jobs, and starts when they have gone: {}", listed(jobs))
            }
            Self::Nodes { partition, needed, fit, ruled_out, unfit } => {
                write!(
                    f,
                    "it needs at least {} of partition {partition}: {fit} could take a part of it now",
                    counted(*needed, "node")
                )?;
                unfit.iter().try_for_each(|(why, nodes)| {
                    write!(f, ", {nodes} {} {why}", if *nodes == 1 { "is" } else { "are" })
                })?;
                if *ruled_out > 0 { write!(f, ", and its request rules out {ruled_out}") } else { Ok(()) }
            }
            Self::Scattered(closeness) => {
                write!(f, "enough nodes are free, but not close enough together: {closeness}")
            }
            Self::CheckingNodes => f.write_str("its nodes are checking their health, and it runs again if one is sick"),
            Self::NodeFailed(node, failure) => write!(
                f,
                "in attempt {}, at {}, node {node} {}: {}",
                failure.attempt.0.saturating_add(1),
                utc(failure.at),
                if failure.was_sick { "was found sick when the job had failed" } else { "failed" },
                failure.cause
            ),
            Self::Gathering(holding) => {
                write!(f, "it holds {} of {}", holding.held.len(), counted(holding.needed, "node"))
            }
            Self::Provider { group, error, next_try } => {
                write!(
                    f,
                    "the provider of group {group} last said: {error}{}",
                    next_try.map(|at| format!("; the next try is at {}", utc(at))).unwrap_or_default()
                )
            }
            Self::Block { group, start, reclaim } => {
                write!(f, "group {group} can be used from {} to {}", utc(*start), utc(*reclaim))
            }
            Self::InDoubt(nodes, doubt) => f.write_str(&doubt.advice(nodes)),
            Self::Underway(state, nodes) => write!(f, "it is {state} on {nodes}"),
            Self::Ended(outcome) => outcome.fmt(f),
        }
    }
}

/// As an option of `sbatch`.
impl Display for Alternative {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Time(limit) => write!(f, "--time={}", muster_model::clock::long(limit.secs())),
            Self::Nodes(nodes) => write!(f, "--nodes={nodes}"),
            Self::Tasks(tasks) => write!(f, "--ntasks={tasks}"),
            Self::CpusPerTask(cpus) => write!(f, "--cpus-per-task={cpus}"),
            Self::Memory(memory) => write!(f, "--mem={memory}"),
        }
    }
}
