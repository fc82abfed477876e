//! Choosing a whole node set, and how much of the job goes on each node.

use muster_conf::Choose;
use muster_model::{JobId, Memory};

use super::gres::Taking;
use super::pools::has;
use crate::State;
use crate::domain::{Exclusive, MemoryNeed, Name, Needs, Node, NodeId, Partition, Resources, Totals};

/// How many more nodes are looked at for a set that is smaller than the first one found.
const LOOK_AHEAD: usize = 256;

/// Where a job, or one part of a heterogeneous job, would run.
#[derive(Debug, Clone, PartialEq)]
pub struct Placement {
    pub job: JobId,
    pub partition: Name,
    /// In order of node id.
    pub portions: Vec<Portion>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Portion {
    pub node: NodeId,
    pub tasks: u32,
    pub resources: Resources,
}

pub fn nodes_of(gang: &[Placement]) -> Vec<NodeId> {
    let mut nodes: Vec<NodeId> =
        gang.iter().flat_map(|placement| &placement.portions).map(|portion| portion.node).collect();
    nodes.sort_unstable();
    nodes.dedup();
    nodes
}

pub fn totals_of(state: &State, portions: &[Portion]) -> Totals {
    let mut totals = Totals::default();
    for Portion { node, resources, .. } in portions {
        totals.add_node(&state.node(*node).offer, resources);
    }
    totals
}

/// What a node has too little of.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lack {
    Cpus,
    Memory,
    Gres(Name),
}

/// The most that one node could take.
#[derive(Debug, Clone)]
pub struct Candidate {
    pub node: NodeId,
    pub room: Resources,
    pub tasks: u32,
    pub gpus: u32,
}

/// What a partition lays down for a job's part of each node.
#[derive(Debug, Clone, Copy)]
pub struct PartitionRules {
    pub choose: Choose,
    pub exclusive: bool,
    pub max_memory_per_node: Option<Memory>,
    pub max_memory_per_cpu: Option<Memory>,
}

impl PartitionRules {
    pub fn of(partition: &Partition) -> Self {
        let muster_conf::Partition { choose, exclusive, max_memory_per_node, max_memory_per_cpu, .. } =
            partition.config;
        Self { choose, exclusive, max_memory_per_node, max_memory_per_cpu }
    }

    /// The fewest CPUs with which a job may have so much memory.
    pub fn cpus_for(self, memory: Memory) -> u32 {
        let cpus = self.max_memory_per_cpu.map_or(0, |each| memory.0.div_ceil(each.0.max(1)));
        cpus.try_into().unwrap_or(u32::MAX)
    }

    /// As much of this memory as a job with so many CPUs may have.
    fn allowed(self, mut memory: Memory, cpus: u32) -> Memory {
        if let Some(most) = self.max_memory_per_node {
            memory = memory.min(most);
        }
        if let Some(each) = self.max_memory_per_cpu {
            memory = memory.min(each.times(cpus));
        }
        memory
    }
}

#[derive(Clone, Copy)]
pub struct Fit<'a> {
    pub state: &'a State,
    pub needs: &'a Needs,
    pub rules: PartitionRules,
}

impl Fit<'_> {
    /// What so many tasks and GPUs take of a node's room.
    pub fn demand(&self, node: &Node, room: Resources, tasks: u32, gpus: u32) -> Result<Resources, Lack> {
        let needs = self.needs;
        let whole = node.offer.capacity;
        let gpus = gpus.max(needs.gpus.least_on_node(tasks));
        let for_tasks = if needs.overcommit { needs.cpus_per_task } else { needs.cpus_per_task.saturating_mul(tasks) };
        let wanted = for_tasks.max(needs.min_cpus_per_node).max(needs.cpus_per_gpu.saturating_mul(gpus));
        let exclusive = self.is_exclusive();
        let cpus = if exclusive { wanted.max(whole.cpus) } else { wanted };
        let memory = match needs.memory {
            Some(MemoryNeed::PerNode(memory)) => memory,
            Some(MemoryNeed::PerCpu(each)) => {
                self.rules.allowed(each.times(cpus).min(whole.memory), cpus).max(each.times(wanted))
            }
            Some(MemoryNeed::PerGpu(each)) => each.times(gpus),
            Some(MemoryNeed::WholeNode) => self.rules.allowed(whole.memory, whole.cpus),
            None => self.rules.allowed(Memory(whole.memory.times(cpus).0 / u64::from(whole.cpus.max(1))), cpus),
        };
        let cpus = cpus.max(self.rules.cpus_for(memory));
        if cpus > room.cpus {
            return Err(Lack::Cpus);
        }
        let mut taken = Resources { cpus, ..Resources::default() };
        let mut taking = Taking { offer: &node.offer, room: &room, taken: &mut taken };
        taking.take(needs, gpus, exclusive).map_err(|name| Lack::Gres(name.into()))?;
        if self.state.config.jobs.schedule_memory {
            taken.memory = memory;
        }
        if taken.memory > room.memory || self.rules.max_memory_per_node.is_some_and(|most| memory > most) {
            return Err(Lack::Memory);
        }
        Ok(taken)
    }

    fn is_exclusive(&self) -> bool {
        self.rules.exclusive || self.needs.exclusive == Exclusive::Node
    }

    pub fn least_tasks_on_node(&self) -> u32 {
        self.needs.tasks_per_node.filter(|_| self.needs.tasks.is_none()).unwrap_or(1)
    }

    pub fn candidate(&self, node: &Node, room: Resources) -> Result<Candidate, Lack> {
        let needs = self.needs;
        let least = self.least_tasks_on_node();
        let per_socket = needs.tasks_per_socket.map(|tasks| tasks.saturating_mul(node.offer.sockets));
        let bound =
            [needs.tasks_per_node, per_socket].into_iter().flatten().fold(needs.tasks.unwrap_or(least), u32::min);
        self.demand(node, room, least, 0)?;
        if bound < least {
            return Err(Lack::Cpus);
        }
        let bound = if needs.overcommit { bound } else { bound.min(room.cpus / needs.cpus_per_task) };
        let tasks = largest(least, bound, |tasks| self.demand(node, room, tasks, 0).is_ok());
        let least_gpus = needs.gpus.least_on_node(tasks);
        let gpus = match needs.gpus.per_node + needs.gpus.per_task {
            0 => largest(least_gpus, needs.gpus.total, |gpus| self.demand(node, room, tasks, gpus).is_ok()),
            _ => least_gpus,
        };
        Ok(Candidate { node: node.id, room, tasks, gpus })
    }

    /// `required` must all be in the set, and `others` are taken in order. With `eager` the set is as large as
    /// a range allows, or else as compact as can be.
    pub fn choose(
        &self,
        required: Vec<Candidate>,
        mut others: impl Iterator<Item = Candidate>,
        eager: bool,
    ) -> Option<Vec<Portion>> {
        let needs = self.needs;
        let mut set = Set::of(required);
        let set = if needs.contiguous {
            self.choose_contiguous(set, others.collect())?
        } else if needs.filter.constraint.counts.is_empty() {
            self.complete(set, &mut others, eager)?
        } else {
            let mut others: Vec<Candidate> = others.collect();
            self.meet_counts(&mut set, &mut others)?;
            self.complete(set, &mut others.into_iter(), eager)?
        };
        self.distribute(set.members)
    }

    /// Adds nodes in order. If that gives too little, or more nodes than it must, the largest nodes are tried first.
    fn complete(&self, mut set: Set, others: &mut dyn Iterator<Item = Candidate>, eager: bool) -> Option<Set> {
        let needs = self.needs;
        let fixed = set.members.len();
        let takes_most = eager && needs.most_nodes;
        set.grow(needs, others, takes_most);
        let could_be_smaller = eager && !takes_most && set.members.len() > fixed.max(needs.min_nodes as usize);
        let enough = set.is_enough(needs);
        if enough && !could_be_smaller {
            return Some(set);
        }
        let mut largest_first: Vec<Candidate> = set.members[fixed..].to_vec();
        largest_first.extend(others.take(if enough { LOOK_AHEAD } else { usize::MAX }));
        largest_first.sort_by_key(|candidate| std::cmp::Reverse((candidate.gpus, candidate.tasks)));
        let mut compact = Set::of(set.members[..fixed].to_vec());
        compact.grow(needs, &mut largest_first.into_iter(), takes_most);
        let is_better = compact.is_enough(needs) && (!enough || compact.members.len() < set.members.len());
        if is_better { Some(compact) } else { enough.then_some(set) }
    }

    /// Adds the nodes that a constraint such as `[a*2&b*1]` asks for.
    fn meet_counts(&self, set: &mut Set, others: &mut Vec<Candidate>) -> Option<()> {
        let mut counted = vec![false; set.members.len()];
        for (features, count) in &self.needs.filter.constraint.counts {
            let suits = |candidate: &Candidate| has(self.state.node(candidate.node), features);
            for _ in 0..*count {
                match (0..counted.len()).find(|&at| !counted[at] && suits(&set.members[at])) {
                    Some(at) => counted[at] = true,
                    None => set.push(others.remove(others.iter().position(suits)?)),
                }
            }
        }
        Some(())
    }

    /// `--contiguous`: neighbours in order of name.
    fn choose_contiguous(&self, required: Set, mut all: Vec<Candidate>) -> Option<Set> {
        let rank = |candidate: &Candidate| self.state.node(candidate.node).rank;
        all.extend(required.members.iter().cloned());
        all.sort_by_key(rank);
        let first = required.members.iter().map(rank).min();
        let last = required.members.iter().map(rank).max();
        all.chunk_by(|a, b| rank(a) + 1 == rank(b)).find_map(|row| {
            let from = row.iter().position(|candidate| first.is_none_or(|first| rank(candidate) == first))?;
            let until = match last {
                Some(last) => row.iter().position(|candidate| rank(candidate) == last)? + 1,
                None => from,
            };
            let mut set = Set::of(row[from..until].to_vec());
            set.grow(self.needs, &mut row[until..].iter().chain(row[..from].iter().rev()).cloned(), false);
            set.is_enough(self.needs).then_some(set)
        })
    }

    /// Divides the tasks and GPUs among the chosen nodes.
    fn distribute(&self, mut set: Vec<Candidate>) -> Option<Vec<Portion>> {
        let needs = self.needs;
        set.sort_by_key(|candidate| candidate.node);
        let evenly = needs.spread || needs.overcommit || self.is_exclusive();
        let tasks = match (needs.tasks, needs.required.first()) {
            (_, Some((_, Some(_)))) => {
                let given = |name: &Name| {
                    needs
                        .required
                        .binary_search_by(|(other, _)| other.cmp(name))
                        .ok()
                        .and_then(|at| needs.required[at].1)
                };
                set.iter().map(|candidate| given(self.state.node(candidate.node).name())).collect::<Option<_>>()?
            }
            (Some(tasks), _) => deal(tasks, &set.iter().map(|candidate| candidate.tasks).collect::<Vec<_>>(), evenly)?,
            (None, _) => vec![self.least_tasks_on_node(); set.len()],
        };
        let gpus = match needs.gpus.total {
            0 => vec![0; set.len()],
            total => deal(total, &set.iter().map(|candidate| candidate.gpus).collect::<Vec<_>>(), true)?,
        };
        let portion = |((candidate, tasks), gpus): ((&Candidate, u32), u32)| {
            let resources = self.demand(self.state.node(candidate.node), candidate.room, tasks, gpus).ok()?;
            Some(Portion { node: candidate.node, tasks, resources })
        };
        set.iter().zip(tasks).zip(gpus).map(portion).collect()
    }
}

/// Chosen nodes, and the most tasks and GPUs that they could take together.
struct Set {
    members: Vec<Candidate>,
    tasks: u64,
    gpus: u64,
}

impl Set {
    fn of(members: Vec<Candidate>) -> Self {
        let tasks = members.iter().map(|member| u64::from(member.tasks)).sum();
        let gpus = members.iter().map(|member| u64::from(member.gpus)).sum();
        Self { members, tasks, gpus }
    }

    fn push(&mut self, candidate: Candidate) {
        self.tasks += u64::from(candidate.tasks);
        self.gpus += u64::from(candidate.gpus);
        self.members.push(candidate);
    }

    fn is_enough(&self, needs: &Needs) -> bool {
        (needs.min_nodes as usize..=needs.max_nodes as usize).contains(&self.members.len())
            && self.tasks >= needs.tasks.unwrap_or(0).into()
            && self.gpus >= needs.gpus.total.into()
    }

    /// Until it is enough, or with `takes_most` until it has as many nodes as the job may have.
    fn grow(&mut self, needs: &Needs, others: &mut dyn Iterator<Item = Candidate>, takes_most: bool) {
        while self.members.len() < needs.max_nodes as usize && (takes_most || !self.is_enough(needs)) {
            let Some(candidate) = others.next() else { return };
            self.push(candidate);
        }
    }
}

/// The largest number from `low` to `high` that `holds`, given that `low` does and that it is monotone.
pub fn largest(mut low: u32, mut high: u32, holds: impl Fn(u32) -> bool) -> u32 {
    if high <= low || holds(high) {
        return high.max(low);
    }
    while high - low > 1 {
        let middle = low + (high - low) / 2;
        if holds(middle) { low = middle } else { high = middle }
    }
    low
}

/// Divides `total` into counts that are each from one to its cap: evenly, or filling the caps in order.
pub fn deal(total: u32, caps: &[u32], evenly: bool) -> Option<Vec<u32>> {
    let sum_at = |level: u32| caps.iter().map(|&cap| u64::from(cap.min(level))).sum::<u64>();
    let level = if evenly { largest(1, total, |level| sum_at(level) <= total.into()) } else { 1 };
    let mut rest = u64::from(total).checked_sub(sum_at(level))?;
    let mut dealt = |cap: u32| {
        let more = u64::from(cap - cap.min(level)).min(if evenly { 1 } else { u64::MAX }).min(rest);
        rest -= more;
        cap.min(level) + more as u32
    };
    let counts = caps.iter().map(|&cap| dealt(cap)).collect();
    (rest == 0).then_some(counts)
}
