//! Giving a step its nodes, cores and GPUs out of its job's.

use std::collections::{BTreeMap, BTreeSet};

use muster_model::limits::MAX_TASKS;
use muster_model::{Indices, JobId, Memory, Span};

use super::cores::{CoreWish, numa_of_gpu, pick_cores};
use super::fit::deal;
use crate::domain::*;
use crate::{Refusal, RefusalKind, State};

const TOO_MANY: &str = "More processors requested than permitted";
const NO_NODES: &str = "Requested node configuration is not available";

/// What is absent follows from the job.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct StepRequest {
    pub job: JobId,
    pub name: Name,
    pub min_nodes: Option<u32>,
    pub max_nodes: Option<u32>,
    pub tasks: Option<u32>,
    pub tasks_per_node: Option<u32>,
    pub cpus_per_task: Option<u32>,
    pub nodelist: String,
    pub exclude: String,
    pub relative: Option<u32>,
    pub distribution: Distribution,
    pub exact: bool,
    pub overlap: bool,
    pub overcommit: bool,
    pub external_launcher: bool,
    pub gpus: Option<Gpus>,
    /// On each node.
    pub shards: Option<u64>,
    pub shard_type: Option<Name>,
    pub tasks_per_gpu: Option<u32>,
    pub memory: Option<MemoryNeed>,
    pub limit: Option<Span>,
}

impl StepRequest {
    pub fn overlaps(&self) -> bool {
        self.overlap || self.external_launcher
    }

    /// It asks for no GPUs or shards, and so sees the job's.
    pub fn inherits_gpus(&self, job: &Job) -> bool {
        self.gpus.is_none() && self.shards.is_none() && job.shape.needs.gpus.per_task == 0
    }

    pub(super) fn listed(state: &State, list: &str) -> Result<Vec<NodeId>, Refusal> {
        if list.is_empty() { Ok(Vec::new()) } else { state.nodes_named(list) }
    }

    /// For each rank, the position of its node among the step's `allocations`, which are in the order of ranks.
    pub fn ranks(&self, state: &State, allocations: &[&StepAllocation]) -> Vec<u32> {
        let mut left: Vec<u32> = allocations.iter().map(|allocation| allocation.tasks).collect();
        let tasks = left.iter().sum::<u32>() as usize;
        if self.distribution.is_arbitrary() {
            let positions: BTreeMap<NodeId, u32> =
                allocations.iter().map(|allocation| allocation.node).zip(0..).collect();
            let listed = Self::listed(state, &self.nodelist).unwrap_or_default();
            return listed.iter().filter_map(|node| positions.get(node).copied()).take(tasks).collect();
        }
        let block = match self.distribution.nodes {
            NodeOrder::Plane(size) => size,
            NodeOrder::Cyclic => 1,
            NodeOrder::Block | NodeOrder::Arbitrary => u32::MAX,
        };
        let mut ranks = Vec::with_capacity(tasks);
        while ranks.len() < tasks {
            for (at, left) in left.iter_mut().enumerate() {
                let count = block.min(*left);
                *left -= count;
                ranks.extend(std::iter::repeat_n(at as u32, count as usize));
            }
        }
        ranks
    }
}

/// What a step could have on one of the job's nodes.
struct Slot<'a> {
    allocation: &'a Allocation,
    cores: Vec<u32>,
    gpus: Vec<u32>,
    shards: u16,
    tasks: u32,
}

/// One attempt at laying out a step, on all that the job has or on what is free.
struct Layout<'a> {
    state: &'a State,
    job: &'a Job,
    run: &'a Run,
    request: &'a StepRequest,
    gpus: Option<Gpus>,
    cpus_per_task: u32,
}

/// A refusal of kind `Busy` means that other steps hold what it needs.
pub fn place_step(state: &State, job: &Job, run: &Run, request: &StepRequest) -> Result<Vec<StepAllocation>, Refusal> {
    Layout::new(state, job, run, request).allocations()
}

pub fn busy() -> Refusal {
    Refusal::new(RefusalKind::Busy, "Requested nodes are busy")
}

impl<'a> Layout<'a> {
    fn new(state: &'a State, job: &'a Job, run: &'a Run, request: &'a StepRequest) -> Self {
        let needs = &job.shape.needs;
        let per_task = (needs.gpus.per_task > 0).then(|| Gpus { per_task: needs.gpus.per_task, ..Gpus::default() });
        let gpus = request.gpus.clone().or(per_task).filter(|_| !request.external_launcher);
        Self {
            state,
            job,
            run,
            request,
            gpus,
            cpus_per_task: request.cpus_per_task.unwrap_or(needs.cpus_per_task).max(1),
        }
    }

    fn allocations(&self) -> Result<Vec<StepAllocation>, Refusal> {
        let unhindered = self.lay_out(&RunningSteps::default())?;
        if let Some(MemoryNeed::PerNode(asked)) = self.request.memory
            && self.state.config.jobs.schedule_memory
            && let Some(short) = unhindered.iter().find(|allocation| allocation.memory < asked)
        {
            let cause = format!(
                "the step asks for {asked}, and the job has {} on {}",
                short.memory,
                self.state.node(short.node).name()
            );
            return Err(Refusal::invalid("Memory required by task is not available", cause));
        }
        if self.request.overlaps() || !self.run.steps.hold_anything() {
            return Ok(unhindered);
        }
        self.lay_out(&self.run.steps).map_err(|_| busy())
    }

    fn overcommits(&self) -> bool {
        self.request.overcommit || self.request.external_launcher || self.job.shape.needs.overcommit
    }

    fn is_exact(&self) -> bool {
        self.request.exact && !self.request.external_launcher
    }

    fn slot(&self, allocation: &'a Allocation, held: Option<&Held>) -> Option<Slot<'a>> {
        if held.is_some_and(|held| !self.is_exact() || held.cores == allocation.cores) {
            return None;
        }
        let cores: Vec<u32> =
            allocation.cores.iter().filter(|&core| held.is_none_or(|held| !held.cores.contains(core))).collect();
        let is_free = |&gpu: &u32| self.gpus.is_none() || held.is_none_or(|held| !held.gpus.contains(gpu));
        let gpus: Vec<u32> = allocation.gpus.iter().filter(is_free).collect();
        let for_gpus = self.gpus.as_ref().and_then(|need| (gpus.len() as u32).checked_div(need.per_task));
        let for_cores = if self.overcommits() { MAX_TASKS } else { cores.len() as u32 / self.cpus_per_task };
        let tasks = [for_gpus, self.request.tasks_per_node].into_iter().flatten().fold(for_cores, u32::min);
        let has_cores = !self.is_exact() || !cores.is_empty();
        let has_gpus = self.gpus.as_ref().is_none_or(|need| gpus.len() as u32 >= need.least_on_node(1));
        let shards = match self.request.shards.filter(|_| !self.request.external_launcher) {
            Some(_) if !self.has_shard_type(allocation) => return None,
            Some(asked) => {
                let free = allocation.shard_count().saturating_sub(held.map_or(0, |held| held.shards));
                u16::try_from(asked).ok().filter(|&asked| asked <= free)?
            }
            None => allocation.shard_count(),
        };
        (tasks > 0 && has_cores && has_gpus).then_some(Slot { allocation, cores, gpus, shards, tasks })
    }

    fn has_shard_type(&self, allocation: &Allocation) -> bool {
        let wanted = &self.request.shard_type;
        wanted.is_none() || allocation.gres.iter().any(|gres| &*gres.name == SHARD && gres.kind == *wanted)
    }

    /// How often the step's `--nodelist` names each node.
    fn mentions(&self, listed: &[NodeId]) -> Result<BTreeMap<NodeId, u32>, Refusal> {
        let most = self
            .request
            .tasks
            .filter(|_| self.request.distribution.is_arbitrary())
            .map_or(usize::MAX, |tasks| tasks as usize);
        let mut mentions = BTreeMap::new();
        for &node in listed.iter().take(most) {
            if self.run.allocation(node).is_none() || self.job.has_lost(node) {
                let cause = format!("the job does not have node {}", self.state.node(node).name());
                return Err(Refusal::invalid(NO_NODES, cause));
            }
            *mentions.entry(node).or_default() += 1;
        }
        Ok(mentions)
    }

    /// `None` if the number follows from the nodes that the step gets.
    fn total_tasks(&self, mentions: &BTreeMap<NodeId, u32>, usable_nodes: usize) -> Result<Option<u32>, Refusal> {
        let request = self.request;
        let gpus = self.gpus.as_ref().map_or(0, |gpus| gpus.total);
        let for_gpus = request.tasks_per_gpu.map(|each| each.saturating_mul(gpus)).filter(|&tasks| tasks > 0);
        let tasks = if request.distribution.is_arbitrary() {
            Some(mentions.values().sum())
        } else {
            request.tasks.or(for_gpus)
        };
        let implied = request.tasks_per_node.map(|each| each.saturating_mul(usable_nodes.max(1) as u32));
        if tasks.or(implied).is_some_and(|tasks| tasks == 0 || tasks > MAX_TASKS) {
            let cause = format!("a step has from 1 to {MAX_TASKS} tasks");
            return Err(Refusal::invalid("Task count specification invalid", cause));
        }
        Ok(tasks)
    }

    fn lay_out(&self, beside: &RunningSteps) -> Result<Vec<StepAllocation>, Refusal> {
        let request = self.request;
        let listed = StepRequest::listed(self.state, &request.nodelist)?;
        let excluded = StepRequest::listed(self.state, &request.exclude)?;
        let excluded: BTreeSet<NodeId> = excluded.into_iter().chain(self.job.lost_nodes()).collect();
        let mentions = self.mentions(&listed)?;
        let from_relative = self.run.allocations.iter().skip(request.relative.unwrap_or(0) as usize);
        let mut usable: Vec<&Allocation> =
            from_relative.filter(|allocation| !excluded.contains(&allocation.node)).collect();
        let tasks = self.total_tasks(&mentions, usable.len())?;

        let bound = tasks.map_or(usize::MAX, |tasks| tasks as usize);
        let most = request.max_nodes.or(request.min_nodes).map_or(usize::MAX, |nodes| nodes.max(1) as usize).min(bound);
        // Without a count it is all of the nodes listed, or all of the job's that the tasks can fill.
        let natural = match (mentions.len(), tasks.zip(request.tasks_per_node)) {
            (0, Some((tasks, each))) => (tasks.div_ceil(each.max(1)) as usize).min(usable.len()),
            (0, None) => usable.len(),
            (listed, _) => listed,
        };
        let wanted =
            if most == bound && request.min_nodes.is_none() { natural.min(bound) } else { most.min(usable.len()) };
        let least = request.min_nodes.map_or(mentions.len(), |nodes| nodes as usize).min(bound).max(1);
        if least > usable.len() {
            return Err(Refusal::invalid(
                BAD_NODE_COUNT,
                format!("the step needs {least} nodes, and {} of the job's are open to it", usable.len()),
            ));
        }
        usable.sort_by_key(|allocation| !mentions.contains_key(&allocation.node));
        if mentions.len() >= wanted {
            usable.truncate(mentions.len());
        }
        let mut open =
            usable.into_iter().filter_map(|allocation| self.slot(allocation, beside.held_on(allocation.node)));
        let mut slots: Vec<Slot> = open.by_ref().take(wanted).collect();
        if tasks.is_some() && slots.iter().map(|slot| slot.tasks as usize).sum::<usize>() < bound {
            slots.extend(open);
            slots.sort_by_key(|slot| (!mentions.contains_key(&slot.allocation.node), std::cmp::Reverse(slot.tasks)));
        }
        slots.truncate(wanted);
        slots.sort_by_key(|slot| slot.allocation.node);
        let has_listed = slots.iter().filter(|slot| mentions.contains_key(&slot.allocation.node)).count()
            >= mentions.len().min(wanted);
        let is_whole = slots.len() >= least
            && has_listed
            && (tasks.is_some() || request.min_nodes.is_some() || !beside.hold_anything() || slots.len() == wanted);
        if !is_whole {
            return Err(self.too_large(tasks));
        }
        let counts = self.task_counts(&slots, tasks, &mentions).ok_or_else(|| self.too_large(tasks))?;
        let gpu_counts = self.gpu_counts(&slots, &counts).ok_or_else(|| self.too_large(tasks))?;
        let amounts = counts.into_iter().zip(gpu_counts);
        Ok(slots.iter().zip(amounts).map(|(slot, (tasks, gpus))| self.allocation_of(slot, tasks, gpus)).collect())
    }

    /// The job's own layout where the step is the whole job, else as even as the cores allow.
    fn task_counts(&self, slots: &[Slot], tasks: Option<u32>, mentions: &BTreeMap<NodeId, u32>) -> Option<Vec<u32>> {
        let within =
            |counts: Vec<u32>| slots.iter().zip(&counts).all(|(slot, &count)| count <= slot.tasks).then_some(counts);
        if self.request.distribution.is_arbitrary() {
            return within(
                slots.iter().map(|slot| mentions.get(&slot.allocation.node).copied()).collect::<Option<_>>()?,
            );
        }
        let leaving = self.job.lost_nodes().filter(|&node| self.run.allocation(node).is_some()).count();
        let own = within(slots.iter().map(|slot| slot.allocation.tasks).collect())
            .filter(|_| slots.len() + leaving == self.run.allocations.len());
        let packs = self.request.distribution.pack;
        match (tasks, self.request.tasks_per_node) {
            (None, Some(each)) => within(vec![each; slots.len()]),
            (None, None) => own.filter(|_| !self.request.external_launcher).or(Some(vec![1; slots.len()])),
            (Some(tasks), _) => {
                let own = own.filter(|own| own.iter().sum::<u32>() == tasks && !packs);
                own.or_else(|| deal(tasks, &slots.iter().map(|slot| slot.tasks).collect::<Vec<_>>(), !packs))
            }
        }
    }

    fn gpu_counts(&self, slots: &[Slot], tasks: &[u32]) -> Option<Vec<u32>> {
        let free: Vec<u32> = slots.iter().map(|slot| slot.gpus.len() as u32).collect();
        let Some(need) = &self.gpus else { return Some(free) };
        let spread =
            if need.total > 0 { deal(need.total.max(slots.len() as u32), &free, true)? } else { vec![0; slots.len()] };
        let count = |((&free, &tasks), spread): ((&u32, &u32), u32)| {
            Some(need.least_on_node(tasks).max(spread)).filter(|&count| count <= free)
        };
        free.iter().zip(tasks).zip(spread).map(count).collect()
    }

    fn allocation_of(&self, slot: &Slot, tasks: u32, gpus: u32) -> StepAllocation {
        let node = self.state.node(slot.allocation.node);
        let gpus: Indices = slot.gpus.iter().copied().take(gpus as usize).collect();
        let count = if self.is_exact() { tasks.saturating_mul(self.cpus_per_task) } else { u32::MAX }
            .min(slot.cores.len() as u32);
        let wish = CoreWish {
            count,
            per_task: self.cpus_per_task,
            most_per_socket: None,
            near: gpus.first().and_then(|gpu| numa_of_gpu(node, gpu)),
        };
        let cores = pick_cores(node, slot.cores.iter().copied(), wish);
        let memory = match self.request.memory {
            Some(MemoryNeed::PerNode(memory)) if memory > Memory::ZERO => memory,
            Some(MemoryNeed::PerCpu(each)) if each > Memory::ZERO => each.times(cores.len()),
            _ => slot.allocation.memory,
        };
        StepAllocation {
            node: node.id,
            part: 0,
            tasks,
            cores,
            gpus,
            shards: slot.shards,
            memory: memory.min(slot.allocation.memory),
            done: false,
        }
    }

    fn too_large(&self, tasks: Option<u32>) -> Refusal {
        let has = self.run.totals();
        let lacks_gpus = self.gpus.as_ref().is_some_and(|need| {
            u64::from(need.total.max(need.per_task.saturating_mul(tasks.unwrap_or(1)))) > has.gpus()
                || self.run.allocations.iter().any(|allocation| allocation.gpus.len() < need.least_on_node(1))
        });
        if lacks_gpus {
            return Refusal::invalid(BAD_GRES, format!("the step needs more GPUs than the job's {} allow", has.gpus()));
        }
        if !self.run.allocations.iter().all(|allocation| self.has_shard_type(allocation)) {
            return Refusal::invalid(BAD_GRES, "the job's shards are of another type than the step asks for");
        }
        let fewest_shards = self.run.allocations.iter().map(Allocation::shard_count).min().unwrap_or(0);
        if self.request.shards.is_some_and(|asked| asked > fewest_shards.into()) {
            return Refusal::invalid(
                BAD_GRES,
                format!("the step needs more shards than the job's {fewest_shards} on a node"),
            );
        }
        let tasks = tasks.map_or("its".into(), |tasks| tasks.to_string());
        let each = self.cpus_per_task;
        Refusal::invalid(
            TOO_MANY,
            format!(
                "{tasks} tasks of {each} CPUs do not fit where they must go; the job has {} CPUs on {} nodes",
                has.cpus, has.nodes
            ),
        )
    }
}
