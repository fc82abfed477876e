//! All that the controller knows. It changes only through [`State::apply`].

mod apply;
mod bugs;
mod charges;
mod check;
mod clock;
mod conditions;
mod event;
mod imports;
mod index;
mod interner;
mod layout;
mod lookups;
mod network;
mod occupants;
mod offer;
mod overrides;
mod receipts;
mod recount;
mod reservations;
mod run_changes;
mod shards;
mod site;
mod tallies;
mod usage;
mod writer;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bugs::Bugs;
pub use charges::billing;
pub use event::{Event, JobChange, LinkChange, Record};
pub use index::{Awaited, Class, Index, QueueKey, RETRY_WINDOW, Wait};
pub use interner::InternId;
use interner::{InternedJob, Interner};
pub(crate) use layout::NodeCost;
use muster_conf::Config;
use muster_model::{JobId, RunKey, StepId, Timestamp, Uid, hostlist};
pub use occupants::UNLIMITED;
pub(crate) use overrides::restore_default_partition;
pub use reservations::Reservations;
use rustc_hash::FxHashMap;
pub(crate) use site::differing;
pub use site::{LastConfigured, Restore, Site, SiteChange, SiteKey};
pub use tallies::{Scope, Tally, qos_of};
pub use usage::{Consumer, Consumption};
pub(crate) use writer::StateWriter;

use crate::domain::{
    Array, ControlId, ControlProgress, ControlRequest, Group, GroupId, HostRecord, ImportRank, Job, Labels, Member,
    Name, Node, NodeId, Partition, Revision, Shape, Step,
};

#[derive(Debug, Default)]
pub struct State {
    pub config: Arc<Config>,
    /// The user that the controller runs as, who may do what root may.
    pub controller_uid: Uid,
    pub counters: Counters,
    pub site: Site,
    /// Boxed, because a tree's nodes are half empty.
    jobs: BTreeMap<JobId, Box<InternedJob>>,
    shapes: Interner<Shape>,
    labels: Interner<Labels>,
    arrays: BTreeMap<JobId, Array>,
    /// The commands that a start would take up again.
    pub controls: BTreeMap<ControlId, (Arc<ControlRequest>, ControlProgress)>,
    nodes: Vec<Node>,
    node_ids: FxHashMap<Name, NodeId>,
    named_nodes: offer::NamedNodes,
    groups: Vec<Group>,
    hosts: BTreeMap<Name, HostRecord>,
    /// Those of the configuration in its order, and then the others in order of name.
    pub partitions: Vec<Partition>,
    pub consumption: BTreeMap<Consumer, Consumption>,
    pub index: Index,
    /// Grows whenever the nodes that a filter selects may have changed.
    pub layout_version: u64,
    /// Grows with each change to the configuration or the site.
    pub site_version: u64,
    /// Grows with each event that may change the schedule.
    pub version: u64,
    changes: Changes,
    bugs: Bugs,
}

/// Numbers that are never given out twice.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Counters {
    pub last_job: u32,
    pub last_ticket: u64,
    pub last_launch: u64,
}

/// What has changed since the store last caught up.
#[derive(Debug, Default)]
pub struct Changes {
    pub jobs: BTreeSet<JobId>,
    /// Those of `jobs` that are new, at a new attempt, or have another request or place in their array.
    pub new_rows: BTreeSet<JobId>,
    /// Steps that have started or changed. Some may have ended since.
    pub running_steps: BTreeSet<(JobId, StepId)>,
    /// Jobs that have got a dependency, lost it or got another.
    pub dependencies: BTreeSet<JobId>,
    /// The progress of dependencies, in its order.
    pub revisions: Vec<(JobId, Revision)>,
    pub arrays: BTreeSet<JobId>,
    /// Commands that have begun or ended.
    pub controls: BTreeSet<ControlId>,
    /// Those, and the ones that have come further.
    pub control_progress: BTreeSet<ControlId>,
    pub nodes: BTreeSet<NodeId>,
    /// A configuration has been taken on, so what any node offers may have changed.
    pub offers: bool,
    pub groups: BTreeSet<GroupId>,
    pub hosts: BTreeSet<Name>,
    pub consumers: BTreeSet<Consumer>,
    pub counters: bool,
    pub site: BTreeSet<SiteKey>,
    /// Attempts that were followed by another, and forgotten jobs that the store does not have whole in their own row.
    pub past_attempts: Vec<Job>,
    pub past_steps: Vec<(RunKey, StepId, Step)>,
    /// The jobs of these are among `past_attempts`, or in the store already.
    pub imported_steps: Vec<((JobId, ImportRank), StepId, Step)>,
    /// Ended jobs that have left memory, and are history alone.
    pub forgotten: Vec<RunKey>,
    /// Those of them that are of arrays, each with whether it completed.
    pub forgotten_tasks: Vec<(Member, bool)>,
    /// Pending records that go on under another id or attempt.
    pub renumbered: Vec<RunKey>,
}

impl Changes {
    pub fn is_empty(&self) -> bool {
        self.jobs.is_empty()
            && self.running_steps.is_empty()
            && self.control_progress.is_empty()
            && self.arrays.is_empty()
            && self.nodes.is_empty()
            && !self.offers
            && self.groups.is_empty()
            && self.hosts.is_empty()
            && self.consumers.is_empty()
            && self.past_attempts.is_empty()
            && self.imported_steps.is_empty()
            && self.forgotten.is_empty()
            && self.site.is_empty()
            && !self.counters
    }
}

impl State {
    pub fn job(&self, id: JobId) -> Option<&Job> {
        self.jobs.get(&id).map(|interned| &interned.job)
    }

    /// Names the job's shape, and its class in the queue.
    pub fn shape_id(&self, id: JobId) -> Option<InternId> {
        self.jobs.get(&id).map(|job| job.shape_id)
    }

    pub fn labels_id(&self, id: JobId) -> Option<InternId> {
        self.jobs.get(&id).map(|job| job.labels_id)
    }

    /// The job, if this is its latest attempt.
    pub fn attempt(&self, run: RunKey) -> Option<&Job> {
        self.job(run.job).filter(|job| job.status.attempt == run.attempt)
    }

    pub fn jobs(&self) -> impl Iterator<Item = &Job> {
        self.jobs_from(JobId(0))
    }

    pub fn jobs_from(&self, first: JobId) -> impl Iterator<Item = &Job> {
        self.jobs.range(first..).map(|(_, interned)| &interned.job)
    }

    /// The parts of a heterogeneous job, or else the job alone.
    pub fn parts_of(&self, job: &Job) -> impl Iterator<Item = &Job> + use<'_> {
        job.parts().filter_map(|id| self.job(id))
    }

    /// With each waiting task of an array. Whatever holds nodes is running.
    pub fn pending_and_running(&self) -> (u64, u64) {
        let running = self.index.active.len() as u64;
        (self.index.tally(&Scope::Cluster).submitted.saturating_sub(running), running)
    }

    pub fn next_job_id(&self) -> JobId {
        JobId(self.counters.last_job.saturating_add(1).max(self.config.jobs.first_id))
    }

    /// The id that the first of a record's tasks gets if it is split off now. The last task keeps the record's.
    pub fn first_task_id(&self, id: JobId) -> JobId {
        if self.job(id).is_some_and(|job| job.multiplicity() > 1) { self.next_job_id() } else { id }
    }

    /// After a restore, until when nothing starts, so that the limits and licences of running jobs count.
    pub fn roll_call_until(&self, now: Timestamp) -> Option<Timestamp> {
        let until = self.site.restore?.at + self.config.node_timeout;
        (now < until).then_some(until)
    }

    pub fn array(&self, id: JobId) -> Option<&Array> {
        self.arrays.get(&id)
    }

    pub fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id.0 as usize]
    }

    /// All nodes, with those that the configuration has dropped.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// One that is present.
    pub fn node_named(&self, name: &str) -> Option<&Node> {
        self.node_ids.get(name).map(|&id| self.node(id)).filter(|node| node.is_present())
    }

    pub fn node_ever_named(&self, name: &str) -> Option<NodeId> {
        self.node_ids.get(name).copied()
    }

    pub fn hostlist(&self, nodes: impl IntoIterator<Item = NodeId>) -> String {
        hostlist::compress(nodes.into_iter().map(|id| self.node(id).name()))
    }

    pub fn host(&self, name: &str) -> Option<&HostRecord> {
        self.hosts.get(name)
    }

    pub fn hosts(&self) -> &BTreeMap<Name, HostRecord> {
        &self.hosts
    }

    pub fn group(&self, id: GroupId) -> &Group {
        &self.groups[id.0 as usize]
    }

    pub fn groups(&self) -> &[Group] {
        &self.groups
    }

    pub fn group_of(&self, node: &Node) -> &Group {
        self.group(node.record.group)
    }

    pub fn partition(&self, name: &str) -> Option<&Partition> {
        self.partitions.get(self.position_of_partition(name).ok()?)
    }

    /// The QOS that the partition names, if no such QOS has been added.
    pub fn missing_qos(&self, partition: &Partition) -> Option<Name> {
        qos_of(&partition.config).filter(|name| self.site.accounts.qos(name).is_none())
    }

    /// How many there are, those in use included.
    pub fn license_total(&self, name: &str) -> Option<u32> {
        self.site.license_totals.get(name).copied().or_else(|| Some(self.config.licenses.get(name)?.count))
    }

    pub fn license_is_used_up(&self, name: &str) -> bool {
        self.config.licenses.get(name).is_some_and(|license| license.used_up)
    }

    pub fn has_changes(&self) -> bool {
        !self.changes.is_empty()
    }

    /// The assertions that have failed, in a release build.
    pub fn bugs(&self) -> &[String] {
        &self.bugs.0
    }

    /// All that a store would hold.
    pub fn records(&self) -> Vec<Record> {
        let mut records = vec![Record::Counters(self.counters)];
        records.extend(self.layout_records());
        records.extend(self.hosts.iter().map(|(name, host)| Record::Host(name.clone(), host.clone())));
        records.extend(self.consumption.iter().map(|(who, used)| Record::Consumption(who.clone(), used.clone())));
        records.extend(self.arrays.values().cloned().map(Record::Array));
        records.extend(self.jobs().map(|job| Record::Job(Box::new(job.clone()))));
        records.extend(
            self.controls.clone().into_iter().map(|(id, (request, progress))| Record::Control(id, request, progress)),
        );
        records
    }

    fn layout_records(&self) -> impl Iterator<Item = Record> {
        let groups = self.groups.iter().map(|group| Record::Group(group.id, Box::new(group.record.clone())));
        let nodes = self.nodes.iter().map(|node| Record::Node(node.id, Box::new(node.record.clone())));
        [Record::Site(Box::new(self.site.clone()))].into_iter().chain(groups).chain(nodes)
    }
}
