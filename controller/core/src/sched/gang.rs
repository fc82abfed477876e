//! What the scheduler places: a job with all its parts, each in one partition.

use std::sync::Arc;

use muster_model::{JobId, Span, Timestamp};

use super::fit::PartitionRules;
use super::pools::{Pool, Pools};
use super::timeline::Interval;
use crate::State;
use crate::domain::{GPU, Job, Kept, Name, Needs, NodeId, Partition, Shape};
use crate::state::UNLIMITED;

/// What must start at once: a job, or all parts of a heterogeneous one.
pub struct Gang {
    pub leader: JobId,
    pub parts: Vec<Part>,
    /// The least time that it must have.
    pub length: Span,
    /// Its wait for `--switches` counts from this time.
    pub eligible: Timestamp,
    /// If it is replacing failed nodes: its others, in order of id.
    pub kept: Option<Vec<NodeId>>,
}

#[derive(Clone)]
pub struct Part {
    pub job: JobId,
    pub shape: Arc<Shape>,
    pub partition: Name,
    pub rules: PartitionRules,
    pub pools: Arc<[Pool]>,
}

impl Part {
    pub fn new(state: &State, pools: &mut Pools, job: JobId, shape: &Arc<Shape>, partition: &Partition) -> Self {
        Self { pools: pools.get(state, &shape.needs.filter, partition), ..Self::without_pools(job, shape, partition) }
    }

    fn without_pools(job: JobId, shape: &Arc<Shape>, partition: &Partition) -> Self {
        Self {
            job,
            shape: shape.clone(),
            partition: partition.name.clone(),
            rules: PartitionRules::of(partition),
            pools: Arc::default(),
        }
    }
}

impl Gang {
    pub fn new(parts: Vec<Part>, eligible: Timestamp) -> Self {
        let length = parts.iter().map(|part| part.shape.least_time().finite().unwrap_or(UNLIMITED)).max();
        Self { leader: parts[0].job, length: length.unwrap_or(UNLIMITED), parts, eligible, kept: None }
    }

    /// The leader in this partition, and any other parts each in its first.
    pub fn of(state: &State, pools: &mut Pools, leader: &Job, partition: &Partition) -> Option<Self> {
        Self::without_pools(state, leader, partition)?.with_pools(state, pools)
    }

    /// That is enough to hold it to its limits, and costs nothing for each node.
    pub(super) fn without_pools(state: &State, leader: &Job, partition: &Partition) -> Option<Self> {
        let part = |job: &Job| {
            let own = if job.id == leader.id { partition } else { state.partition(job.shape.partitions().next()?)? };
            job.is_pending().then(|| Part::without_pools(job.id, &job.shape, own))
        };
        let eligible = state.parts_of(leader).filter_map(|part| part.status.gates.eligible).max();
        let parts = state.parts_of(leader).map(part).collect::<Option<_>>()?;
        let kept = leader.status.ticket.as_ref().and_then(|ticket| ticket.kept.as_ref());
        let kept = kept.map(|kept| kept.allocations.iter().map(|allocation| allocation.node).collect());
        Some(Self { kept, ..Self::new(parts, eligible.unwrap_or(leader.status.submitted)) })
    }

    pub(super) fn with_pools(mut self, state: &State, pools: &mut Pools) -> Option<Self> {
        for part in &mut self.parts {
            part.pools = pools.get(state, &part.shape.needs.filter, state.partition(&part.partition)?);
        }
        Some(self)
    }

    /// With each part on at most so many nodes, or on its least if that is more.
    pub fn narrowed(&self, nodes: u32) -> Self {
        self.with_needs(|needs| needs.max_nodes = nodes.min(needs.max_nodes).max(needs.min_nodes))
    }

    /// No larger than the attempt that lost nodes, or it could take every spare. `None` if an update has made it so.
    pub fn within(self, kept: &Kept) -> Option<Self> {
        let least = || self.parts.iter().map(|part| part.shape.needs.least());
        let fits = least().all(|part| part.nodes <= kept.nodes.into())
            && least().map(|part| part.cpus).sum::<u64>() <= kept.cpus;
        let has_range = self.parts.iter().any(|part| part.shape.needs.most_nodes);
        let beyond_least = kept.nodes.saturating_sub(self.parts.iter().map(|part| part.shape.needs.min_nodes).sum());
        let narrow = |needs: &mut Needs| {
            if needs.most_nodes {
                needs.max_nodes = needs.max_nodes.min(needs.min_nodes + beyond_least);
            }
        };
        fits.then(|| if has_range { self.with_needs(narrow) } else { self })
    }

    /// With this type of a generic resource wherever it would take any.
    pub fn of_type(&self, name: &str, kind: &Name) -> Self {
        self.with_needs(|needs| {
            let others = needs.gres.iter_mut().map(|need| (&*need.name, &mut need.kind));
            for (own_name, own_kind) in others.chain([(GPU, &mut needs.gpus.kind)]) {
                if own_name.eq_ignore_ascii_case(name) {
                    own_kind.get_or_insert_with(|| kind.clone());
                }
            }
        })
    }

    fn with_needs(&self, edit: impl Fn(&mut Needs)) -> Self {
        let edited = |part: &Part| {
            let mut shape = Shape::clone(&part.shape);
            edit(&mut shape.needs);
            Part { shape: Arc::new(shape), ..part.clone() }
        };
        Self { parts: self.parts.iter().map(edited).collect(), kept: self.kept.clone(), ..*self }
    }

    pub fn shape(&self) -> &Arc<Shape> {
        &self.parts[0].shape
    }

    pub fn is_elastic(&self) -> bool {
        self.parts.iter().flat_map(|part| part.pools.iter()).any(|pool| pool.elastic)
    }

    pub fn keeps(&self, node: NodeId) -> bool {
        self.kept.as_ref().is_some_and(|kept| kept.binary_search(&node).is_ok())
    }

    /// The most leaf switches that a part would take at this time, and when it gives that up.
    pub fn switches_wanted(&self, part: &Part, at: Timestamp) -> Option<(u32, Timestamp)> {
        let (count, wait) = part.shape.ask.switches.zip(part.shape.ask.switch_wait)?;
        Some((count, self.eligible + wait)).filter(|&(_, until)| at < until)
    }

    /// When each of its parts that still waits for `--switches` gives that up.
    pub fn ends_of_switch_waits(&self, now: Timestamp) -> impl Iterator<Item = Timestamp> + '_ {
        self.parts.iter().filter_map(move |part| Some(self.switches_wanted(part, now)?.1))
    }

    pub fn from(&self, start: Timestamp) -> Interval {
        Interval { start, end: start + self.length }
    }
}
