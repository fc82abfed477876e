//! Shares a step's cores, memory nodes and GPUs out among its tasks on this node.

use std::collections::{BTreeMap, BTreeSet};

use muster_proto::pb::{self, BindingKind as Kind, SocketOrder, StepCore};
use muster_slurm::variables::gpus::granted;

/// In one task's part of a list for memory or GPUs. The kernel has no more NUMA nodes.
const MAX_BOUND_IDS: usize = 1024;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Affinity {
    pub cpus: Vec<u32>,
    /// Empty leaves memory unbound.
    pub memory_nodes: Vec<u32>,
    pub prefer_memory: bool,
    /// Positions among the node's GPUs.
    pub gpus: Vec<usize>,
    /// The lines that `verbose` asks for.
    pub description: String,
}

impl Affinity {
    pub fn whole(cores: &[StepCore], gpus: &[pb::StepGpu]) -> Self {
        Self { cpus: distinct(cores, |core| core.cpu), gpus: granted(gpus), ..Self::default() }
    }
}

pub fn affinities(order: &pb::Supervise, placement: &pb::Placement, ranks: &[u32]) -> Result<Vec<Affinity>, String> {
    let [cpus, memory, gpus] =
        [&placement.cpus, &placement.memory, &placement.gpus].map(|binding| binding.clone().unwrap_or_default());
    if memory.sets.iter().chain(&gpus.sets).any(|set| set.ids.len() > MAX_BOUND_IDS) {
        return Err(format!("--mem-bind and --gpu-bind can name at most {MAX_BOUND_IDS} ids for one task"));
    }
    let whole = Affinity::whole(&order.cores, &order.gpus);
    let each = match placement.cpus_per_task as usize {
        0 if cpus.kind() == Kind::Cores || cpus.kind() == Kind::Rank => 1,
        0 => order.cores.len() / ranks.len().max(1),
        asked => asked,
    };
    let socket_order = if cpus.kind() == Kind::Rank { SocketOrder::Block } else { placement.socket_order() };
    let mut pool = Pool::new(&order.cores, socket_order, placement.tasks_per_socket);
    let mut affinities = Vec::new();
    for (task, rank) in ranks.iter().enumerate() {
        let cores = bound_cores(&order.cores, pool.take(each), &cpus, task)?;
        let domains = distinct(&cores, |core| core.numa);
        let mut affinity = Affinity {
            cpus: distinct(&cores, |core| core.cpu),
            memory_nodes: match memory.kind() {
                Kind::Local => domains.clone(),
                Kind::Rank => cycled(&distinct(&order.cores, |core| core.numa), task).into_iter().copied().collect(),
                Kind::Listed => listed(&memory, task).into(),
                _ => Vec::new(),
            },
            prefer_memory: memory.prefer,
            gpus: bound_gpus(&whole.gpus, &order.gpus, &domains, &gpus, task)?,
            description: String::new(),
        };
        let gpu_ids: Vec<u32> = affinity.gpus.iter().map(|&index| index as u32).collect();
        for (name, binding, ids) in
            [("cpu", &cpus, &affinity.cpus), ("mem", &memory, &affinity.memory_nodes), ("gpu", &gpus, &gpu_ids)]
        {
            if binding.verbose {
                let (how, done) =
                    if binding.kind() == Kind::None || ids.is_empty() { ("NONE", "") } else { ("MASK", " set") };
                affinity.description +=
                    &format!("{name}-bind={how} - {}, task {rank:2} {task:2}: mask {}{done}\n", order.node, mask(ids));
            }
        }
        affinities.push(affinity);
    }
    Ok(affinities)
}

/// Widens or replaces the cores that are the task's own, as `--cpu-bind` says.
fn bound_cores(
    all: &[StepCore],
    own: Vec<StepCore>,
    binding: &pb::Binding,
    task: usize,
) -> Result<Vec<StepCore>, String> {
    let among = |key: fn(&StepCore) -> u32, ids: &[u32], what: &str| {
        let ours = distinct(all, key);
        if ids.is_empty() || ids.iter().any(|id| !ours.contains(id)) {
            let asked = mask(ids);
            let ours = mask(&ours);
            return Err(format!(
                "CPU binding outside of job step allocation: it names the {what} {asked}, and the step has {ours}"
            ));
        }
        Ok(all.iter().filter(|core| ids.contains(&key(core))).copied().collect())
    };
    match binding.kind() {
        Kind::None => Ok(all.into()),
        Kind::Sockets => among(|core| core.socket, &distinct(&own, |core| core.socket), "sockets"),
        Kind::Local => among(|core| core.numa, &distinct(&own, |core| core.numa), "NUMA nodes"),
        Kind::Listed => among(|core| core.cpu, listed(binding, task), "CPUs"),
        Kind::ListedDomains => among(|core| core.numa, listed(binding, task), "NUMA nodes"),
        Kind::RankDomains => {
            among(|core| core.numa, cycled(&distinct(all, |core| core.numa), task).copied().as_slice(), "NUMA nodes")
        }
        _ => Ok(own),
    }
}

fn bound_gpus(
    granted: &[usize],
    all: &[pb::StepGpu],
    domains: &[u32],
    binding: &pb::Binding,
    task: usize,
) -> Result<Vec<usize>, String> {
    let count = (binding.count as usize).max(1);
    let near = granted.iter().copied().filter(|&index| all[index].numa.is_some_and(|numa| domains.contains(&numa)));
    Ok(match binding.kind() {
        _ if granted.is_empty() => Vec::new(),
        Kind::PerTask => {
            (0..count.min(granted.len())).filter_map(|nth| cycled(granted, task * count + nth).copied()).collect()
        }
        Kind::Shared => cycled(granted, task / count).into_iter().copied().collect(),
        Kind::Local if near.clone().next().is_some() => near.collect(),
        Kind::Listed => {
            let missing =
                |id| format!("--gpu-bind names GPU {id}, and the step has {} here, numbered from 0", granted.len());
            let chosen =
                listed(binding, task).iter().map(|&id| granted.get(id as usize).copied().ok_or_else(|| missing(id)));
            chosen.collect::<Result<_, _>>()?
        }
        _ => granted.into(),
    })
}

/// The cores that no task has yet, by socket and NUMA node. It fills up again for an overcommitted step.
struct Pool<'a> {
    all: &'a [StepCore],
    free: BTreeMap<(u32, u32), Vec<StepCore>>,
    order: SocketOrder,
    most_per_socket: u32,
    tasks_on_socket: BTreeMap<u32, u32>,
    last_socket: Option<u32>,
}

impl<'a> Pool<'a> {
    fn new(all: &'a [StepCore], order: SocketOrder, most_per_socket: u32) -> Self {
        let most_per_socket = if most_per_socket == 0 { u32::MAX } else { most_per_socket };
        Self { all, free: BTreeMap::new(), order, most_per_socket, tasks_on_socket: BTreeMap::new(), last_socket: None }
    }

    fn take(&mut self, count: usize) -> Vec<StepCore> {
        let count = count.max(1).min(self.all.len());
        if self.free.values().map(Vec::len).sum::<usize>() < count {
            self.free.clear();
            for core in self.all.iter().rev() {
                self.free.entry((core.socket, core.numa)).or_default().push(*core);
            }
        }
        let mut taken = Vec::new();
        while taken.len() < count {
            let wanted = if self.order == SocketOrder::FullCyclic { 1 } else { count - taken.len() };
            let Some(cores) = self.choose(wanted).and_then(|domain| self.free.get_mut(&domain)) else { break };
            taken.extend(cores.drain(cores.len().saturating_sub(wanted)..).rev());
            self.last_socket = taken.last().map(|core| core.socket);
        }
        if let Some(first) = taken.first() {
            *self.tasks_on_socket.entry(first.socket).or_default() += 1;
        }
        taken
    }

    /// One NUMA node that has them all if there is one, else the one with the most.
    fn choose(&self, wanted: usize) -> Option<(u32, u32)> {
        let candidates = self.free.iter().filter(|(_, cores)| !cores.is_empty());
        let best = candidates.min_by_key(|&(&(socket, _), cores)| {
            let full = self.tasks_on_socket.get(&socket).is_some_and(|&tasks| tasks >= self.most_per_socket);
            let had_its_turn = self.order != SocketOrder::Block && Some(socket) <= self.last_socket;
            (full, wanted.saturating_sub(cores.len()), had_its_turn)
        });
        best.map(|(&domain, _)| domain)
    }
}

fn distinct(cores: &[StepCore], key: impl Fn(&StepCore) -> u32) -> Vec<u32> {
    cores.iter().map(key).collect::<BTreeSet<_>>().into_iter().collect()
}

fn cycled<T>(items: &[T], position: usize) -> Option<&T> {
    items.get(position.checked_rem(items.len())?)
}

fn listed(binding: &pb::Binding, task: usize) -> &[u32] {
    cycled(&binding.sets, task).map_or(&[], |set| &set.ids)
}

fn mask(ids: &[u32]) -> String {
    const MOST_DIGITS: u32 = 2048;
    let digit = |place: u32| (0..4).filter(|bit| ids.contains(&(place * 4 + bit))).map(|bit| 1u32 << bit).sum::<u32>();
    let places = (0..=ids.iter().max().map_or(0, |highest| highest / 4).min(MOST_DIGITS)).rev();
    "0x".chars().chain(places.filter_map(|place| char::from_digit(digit(place), 16))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two sockets of four cores, each socket a NUMA node with one GPU.
    fn place(cpus: &[u32], tasks: u32, placement: pb::Placement) -> Result<Vec<Affinity>, String> {
        let cores = cpus.iter().map(|&cpu| StepCore { cpu, socket: cpu / 4, numa: cpu / 4 }).collect();
        let gpus = (0..2).map(|numa| pb::StepGpu { granted: true, numa: Some(numa), ..Default::default() }).collect();
        affinities(&pb::Supervise { cores, gpus, ..Default::default() }, &placement, &(0..tasks).collect::<Vec<_>>())
    }

    fn cpus(cpus: &[u32], tasks: u32, placement: pb::Placement) -> Vec<Vec<u32>> {
        place(cpus, tasks, placement).unwrap().into_iter().map(|affinity| affinity.cpus).collect()
    }

    fn binding(kind: Kind, sets: &[&[u32]]) -> Option<pb::Binding> {
        let sets = sets.iter().map(|ids| pb::IdSet { ids: ids.to_vec() }).collect();
        Some(pb::Binding { kind: kind.into(), sets, ..Default::default() })
    }

    const ALL: &[u32] = &[0, 1, 2, 3, 4, 5, 6, 7];

    #[test]
    fn the_second_level_of_distribution_orders_the_sockets() {
        let by =
            |order: SocketOrder| pb::Placement { cpus_per_task: 2, socket_order: order.into(), ..Default::default() };
        assert_eq!(cpus(ALL, 3, by(SocketOrder::Cyclic)), [[0, 1], [4, 5], [2, 3]]);
        assert_eq!(cpus(ALL, 3, by(SocketOrder::Block)), [[0, 1], [2, 3], [4, 5]]);
        assert_eq!(cpus(ALL, 2, by(SocketOrder::FullCyclic)), [[0, 4], [1, 5]]);
        assert_eq!(cpus(ALL, 2, pb::Placement { tasks_per_socket: 1, ..by(SocketOrder::Block) }), [[0, 1], [4, 5]]);
    }

    #[test]
    fn a_task_spans_numa_nodes_only_when_it_must() {
        let two = pb::Placement { cpus_per_task: 2, socket_order: SocketOrder::Block.into(), ..Default::default() };
        assert_eq!(cpus(&[3, 4, 5, 6], 2, two), [[4, 5], [3, 6]]);
    }

    #[test]
    fn tasks_share_cores_only_when_there_are_too_few() {
        assert_eq!(cpus(&[0, 1, 2, 3], 2, pb::Placement::default()), [[0, 1], [2, 3]]);
        assert_eq!(cpus(&[0, 1], 3, pb::Placement::default()), [[0], [1], [0]]);
    }

    #[test]
    fn cpu_bind_widens_or_replaces_a_tasks_cores() {
        let with = |kind, sets| pb::Placement { cpus: binding(kind, sets), ..Default::default() };
        assert_eq!(cpus(&[2, 3, 4, 5], 2, with(Kind::None, &[])), [[2, 3, 4, 5]; 2]);
        assert_eq!(cpus(&[2, 3, 4, 5], 2, with(Kind::Cores, &[])), [[2], [4]]);
        assert_eq!(cpus(&[2, 3, 4, 5], 3, with(Kind::Sockets, &[])), [[2, 3], [4, 5], [2, 3]]);
        assert_eq!(cpus(ALL, 3, with(Kind::Listed, &[&[7], &[1]])), [[7], [1], [7]]);
        assert!(
            place(&[0, 1], 1, with(Kind::Listed, &[&[2]])).unwrap_err().ends_with("CPUs 0x4, and the step has 0x3")
        );
    }

    #[test]
    fn memory_and_gpus_can_follow_the_cores() {
        let local =
            pb::Placement { memory: binding(Kind::Local, &[]), gpus: binding(Kind::Local, &[]), ..Default::default() };
        let near: Vec<_> =
            place(ALL, 2, local).unwrap().into_iter().map(|affinity| (affinity.memory_nodes, affinity.gpus)).collect();
        assert_eq!(near, [(vec![0], vec![0]), (vec![1], vec![1])]);
    }
}
