//! Which jobs a command means, and the state under which users know each.

use std::collections::BTreeSet;

use muster_model::{Indices, JobId, StepId, Uid};

use crate::domain::{EndState, Hold, Job, Life, Member, Name, NodeId};
use crate::sched::Schedule;
use crate::{Core, State};

/// Finding one of an array's tasks costs as much as stepping over so many.
const STEPS_PER_LOOKUP: usize = 16;

/// `12` (with all its tasks or parts), `12_[3-5]`, `12+1` or `12.0`.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Selector {
    pub id: JobId,
    pub indices: Option<Indices>,
    pub offset: Option<u32>,
    pub step: Option<StepId>,
}

impl Selector {
    pub fn matches(&self, job: &Job) -> bool {
        match (&self.indices, self.offset, &job.status.member) {
            (Some(wanted), _, Member::Task { array, index }) => *array == self.id && wanted.contains(*index),
            (Some(wanted), _, Member::Waiting { array, indices }) => {
                *array == self.id && !wanted.intersection(indices).is_empty()
            }
            (Some(_), ..) => false,
            (None, Some(offset), _) => job.leader() == self.id && job.id.0 - self.id.0 == offset,
            (None, None, _) => job.id == self.id || job.family() == self.id,
        }
    }
}

impl std::fmt::Display for Selector {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (&self.indices, self.offset) {
            (Some(indices), _) if indices.len() == 1 => write!(f, "{}_{indices}", self.id),
            (Some(indices), _) => write!(f, "{}_[{indices}]", self.id),
            (None, Some(offset)) => write!(f, "{}+{offset}", self.id),
            (None, None) => self.id.fmt(f),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum JobState {
    Pending,
    /// Pending, and held by `scontrol requeuehold State=SpecialExit`.
    SpecialExit,
    Configuring,
    Running,
    Suspended,
    Completing,
    Ended(EndState),
}

impl JobState {
    pub fn of(life: &Life) -> Self {
        match life {
            Life::Pending => Self::Pending,
            Life::Preparing(_) => Self::Configuring,
            Life::Running(_) => Self::Running,
            Life::Suspended(..) => Self::Suspended,
            Life::Completing(..) => Self::Completing,
            Life::Ended(_, outcome) => Self::Ended(outcome.state),
        }
    }
}

/// A job matches if it matches each list that is not empty.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct JobFilter {
    pub jobs: Vec<Selector>,
    pub uids: Vec<Uid>,
    pub states: Vec<JobState>,
    pub names: Vec<String>,
    pub partitions: Vec<String>,
    pub accounts: Vec<String>,
    pub qos: Vec<String>,
    pub reservations: Vec<String>,
    pub wckeys: Vec<String>,
    pub nodes: Option<BTreeSet<NodeId>>,
    pub held_by_restore: bool,
}

impl JobFilter {
    /// All but the job ids and states.
    pub fn describes(&self, job: &Job) -> bool {
        let lists = |list: &[String], value: &Option<Name>| {
            list.is_empty() || list.iter().any(|item| Some(item.as_str()) == value.as_deref())
        };
        let ask = &job.shape.ask;
        let run = job.life().run();
        let is_wanted = |name: &str| self.partitions.iter().any(|wanted| wanted == name);
        (self.uids.is_empty() || self.uids.contains(&job.shape.owner.uid))
            && (!self.held_by_restore || job.is_pending() && job.status.gates.hold == Some(Hold::Restored))
            && lists(&self.names, &job.labels.name)
            && lists(&self.wckeys, &job.labels.wckey)
            && lists(&self.accounts, &ask.account)
            && lists(&self.qos, &ask.qos)
            && lists(&self.reservations, &ask.reservation)
            && (self.partitions.is_empty()
                || run.map_or_else(|| job.shape.partitions().any(is_wanted), |run| is_wanted(&run.partition)))
            && self.nodes.as_ref().is_none_or(|nodes| {
                run.is_some_and(|run| run.allocations.iter().any(|allocation| nodes.contains(&allocation.node)))
            })
    }
}

impl Core {
    /// A job whose whole set is booting is configuring, though it has not been allocated.
    pub fn state_of(&self, job: &Job) -> JobState {
        state_of(&self.schedule, job)
    }

    /// As listings have it. As in Slurm, a job is running during its prolog: sites' epilogs ask for a user's running
    /// jobs before they clear away that user's processes and files.
    pub fn listed_state(&self, job: &Job) -> JobState {
        match job.life() {
            Life::Preparing(_) if self.state.config.hooks.prolog.is_some() => JobState::Running,
            Life::Pending if job.status.gates.hold == Some(Hold::SpecialExit) => JobState::SpecialExit,
            _ => self.state_of(job),
        }
    }

    /// Ended jobs drop out of sight after `keep_ended`, even if they stay in memory a little longer.
    pub fn is_visible(&self, job: &Job) -> bool {
        job.life().ended().is_none_or(|outcome| outcome.at + self.state.config.jobs.keep_ended > self.now)
    }

    /// All but the job ids.
    pub fn passes(&self, filter: &JobFilter, job: &Job) -> bool {
        let is_in = |wanted: &JobState| match self.listed_state(job) {
            JobState::SpecialExit => matches!(wanted, JobState::SpecialExit | JobState::Pending),
            state => state == *wanted,
        };
        self.is_visible(job) && (filter.states.is_empty() || filter.states.iter().any(is_in)) && filter.describes(job)
    }

    /// The records that hold any of the jobs meant.
    pub fn select(&self, selector: &Selector) -> Vec<&Job> {
        candidates(&self.state, selector)
            .into_iter()
            .filter_map(|id| self.state.job(id))
            .filter(|job| selector.matches(job) && self.is_visible(job))
            .collect()
    }

    /// The one job meant; for an array's id, the task that has that id.
    pub fn select_one(&self, selector: &Selector) -> Option<&Job> {
        let plain = self.state.job(selector.id).filter(|_| selector.indices.is_none() && selector.offset.is_none());
        plain.or_else(|| self.select(selector).into_iter().next())
    }
}

/// The records that may hold jobs that it means: an array's tasks by index, and then those that wait together.
pub(super) fn candidates(state: &State, selector: &Selector) -> Vec<JobId> {
    let Some(members) = state.index.arrays.get(&selector.id) else { return state.part_ids(selector.id) };
    let Some(indices) = &selector.indices else { return members.jobs().collect() };
    let mut ids: Vec<JobId> = if (indices.len() as usize) < members.tasks.len() / STEPS_PER_LOOKUP {
        indices.iter().filter_map(|index| members.tasks.get(&index)).copied().collect()
    } else {
        members.tasks.iter().filter(|&(&index, _)| indices.contains(index)).map(|(_, &id)| id).collect()
    };
    ids.extend(&members.waiting);
    ids
}

pub(crate) fn state_of(schedule: &Schedule, job: &Job) -> JobState {
    let is_booting = job.is_pending() && schedule.holdings.get(&job.leader()).is_some_and(|holding| holding.booting);
    if is_booting { JobState::Configuring } else { JobState::of(job.life()) }
}
