//! Choosing jobs by what they are like, and the states under which users know them.

use std::collections::BTreeSet;

use muster_model::Uid;

use super::{EndState, Hold, Job, Life, Name, NodeId, Selector};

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
    /// Owners who count beside `uids`, by the names that they had when they submitted.
    pub user_names: BTreeSet<String>,
    pub states: Vec<JobState>,
    pub names: BTreeSet<String>,
    pub partitions: BTreeSet<String>,
    pub accounts: BTreeSet<String>,
    pub qos: BTreeSet<String>,
    pub reservations: BTreeSet<String>,
    pub wckeys: BTreeSet<String>,
    pub nodes: Option<BTreeSet<NodeId>>,
    pub held_by_restore: bool,
    /// A cancellation is meant for jobs of `scrontab` too.
    pub includes_cron: bool,
}

impl JobFilter {
    /// All but the job ids and states.
    pub fn describes(&self, job: &Job) -> bool {
        let lists = |list: &BTreeSet<String>, value: &Option<Name>| {
            list.is_empty() || value.as_deref().is_some_and(|value| list.contains(value))
        };
        let owner = &job.shape.owner;
        let ask = &job.shape.ask;
        let run = job.life().run();
        let is_wanted = |name: &str| self.partitions.contains(name);
        (self.uids.is_empty() && self.user_names.is_empty()
            || self.uids.contains(&owner.uid)
            || self.user_names.contains(&*owner.name))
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
