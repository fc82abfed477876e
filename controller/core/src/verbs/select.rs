//! Which jobs a command means, and the state under which users know each.

use std::collections::BTreeSet;

use muster_model::Uid;

use super::Selector;
use crate::Core;
use crate::domain::{EndState, Hold, Job, Life, Name, NodeId};
use crate::sched::Schedule;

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
    pub uids: BTreeSet<Uid>,
    pub states: Vec<JobState>,
    pub names: BTreeSet<String>,
    pub partitions: BTreeSet<String>,
    pub accounts: BTreeSet<String>,
    pub qos: BTreeSet<String>,
    pub reservations: BTreeSet<String>,
    pub wckeys: BTreeSet<String>,
    pub nodes: Option<BTreeSet<NodeId>>,
    pub held_by_restore: bool,
}

impl JobFilter {
    /// All but the job ids and states.
    pub fn describes(&self, job: &Job) -> bool {
        let lists = |list: &BTreeSet<String>, value: &Option<Name>| {
            list.is_empty() || value.as_deref().is_some_and(|value| list.contains(value))
        };
        let ask = &job.shape.ask;
        let run = job.life().run();
        let is_wanted = |name: &str| self.partitions.contains(name);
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
    pub fn select(&self, selector: &Selector) -> impl Iterator<Item = &Job> {
        let jobs = selector.candidates(&self.state).into_iter().filter_map(|id| self.state.job(id));
        jobs.filter(|job| selector.matches(job) && self.is_visible(job))
    }

    /// The one job meant; for an array's id, the task that has that id.
    pub fn select_one(&self, selector: &Selector) -> Option<&Job> {
        let is_plain = selector.indices.is_none() && selector.offset.is_none();
        let plain = self.state.job(selector.id).filter(|_| is_plain);
        plain.or_else(|| self.state.job(self.select(selector).next()?.id))
    }
}

pub(crate) fn state_of(schedule: &Schedule, job: &Job) -> JobState {
    let is_booting = job.is_pending() && schedule.holdings.get(&job.leader()).is_some_and(|holding| holding.booting);
    if is_booting { JobState::Configuring } else { JobState::of(job.life()) }
}
