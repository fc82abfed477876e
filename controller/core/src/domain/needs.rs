//! A request's resources, parsed and with the counts that follow from each other worked out.

use std::collections::BTreeMap;
use std::sync::Arc;

use muster_model::limits::{MAX_HOSTS, MAX_TASKS};
use muster_model::{Count, Memory, hostlist};

use super::{ArchChoice, Ask, Constraint, Exclusive, GPU, MemoryNeed, Name, SHARD, Totals, flag, items};
use crate::Refusal;

pub const BAD_GRES: &str = "Invalid generic resource (gres) specification";
pub const BAD_LICENSE: &str = "Invalid license specification";
pub const BAD_NODE: &str = "Invalid node name specified";
pub const BAD_NODE_COUNT: &str = "Node count specification invalid";
pub const BAD_TOPOLOGY: &str = "Requested topology configuration is not available";
pub const BAD_PARTITION: &str = "Invalid partition name specified";

#[derive(Debug, Clone, Default)]
pub struct Needs {
    pub min_nodes: u32,
    pub max_nodes: u32,
    /// A range was given, and its top is wanted.
    pub most_nodes: bool,
    /// Without it, each node gets `tasks_per_node`, or one task.
    pub tasks: Option<u32>,
    pub tasks_per_node: Option<u32>,
    pub tasks_per_socket: Option<u32>,
    pub cpus_per_task: u32,
    pub cpus_per_gpu: u32,
    pub min_cpus_per_node: u32,
    /// Without it, the job gets its cores' share of each node.
    pub memory: Option<MemoryNeed>,
    pub gpus: Gpus,
    /// For each node; GPUs are not among them.
    pub gres: Vec<GresNeed>,
    pub licenses: Vec<(Name, u32)>,
    pub exclusive: Exclusive,
    pub overcommit: bool,
    pub contiguous: bool,
    pub spread: bool,
    pub segments: Option<Segments>,
    /// The nodes that it must have, with the tasks that each must take under an arbitrary distribution.
    pub required: Vec<(Name, Option<u32>)>,
    pub filter: Arc<NodeFilter>,
}

/// `--segment`: the nodes come in sets of this size, each on one leaf switch or in one block.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Segments {
    pub size: u32,
    /// No two share a leaf.
    pub spread: bool,
    /// All are below the lowest kind of switch that could hold them.
    pub consolidate: bool,
}

/// Which nodes a job would take at all.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct NodeFilter {
    pub constraint: Constraint,
    pub prefer: Option<Constraint>,
    /// Host lists: the nodes to choose among, and those to leave out.
    pub among: Option<Name>,
    pub exclude: Option<Name>,
    pub arch: Option<ArchChoice>,
    pub reservation: Option<Name>,
    pub interruptible: bool,
    pub one_group: bool,
    pub sockets: u32,
    pub cores_per_socket: u32,
    pub tmp_disk: Memory,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Gpus {
    pub kind: Option<Name>,
    pub total: u32,
    pub per_node: u32,
    pub per_task: u32,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct GresNeed {
    pub name: Name,
    pub kind: Option<Name>,
    pub count: u64,
}

impl GresNeed {
    /// `gpu`, `gpu:2`, `gpu:a100` or `gres/gpu:a100:2`, with commas.
    pub fn parse_list(text: &str) -> Result<Vec<Self>, Refusal> {
        let parse = |item: &str| {
            let bare = item.strip_prefix("gres/").or_else(|| item.strip_prefix("gres:")).unwrap_or(item);
            let mut words: Vec<&str> = bare.split([':', '=']).collect();
            let mut count = 1;
            if let [_, .., last] = words[..]
                && Count::looks_like(last)
            {
                count = last.parse::<Count>().map_err(|error| Refusal::invalid(BAD_GRES, error))?.0;
                words.pop();
            }
            let (name, kind) = match words[..] {
                [name] if !name.is_empty() => (name, None),
                [name, kind] if !kind.is_empty() && !kind.starts_with('-') => (name, Some(kind.into())),
                _ => return Err(Refusal::invalid(BAD_GRES, format!("{item:?} is not like gpu:2 or gpu:a100:2"))),
            };
            Ok(Self { name: name.into(), kind, count })
        };
        items(text).filter(|item| !item.eq_ignore_ascii_case("none")).map(parse).collect()
    }
}

impl Gpus {
    /// From `--gres`, `--gpus`, `--gpus-per-node` and `--gpus-per-task`. What is not a GPU is handed back.
    pub fn parse([gres, total, per_node, per_task]: [Option<&str>; 4]) -> Result<(Self, Vec<GresNeed>), Refusal> {
        let mut gpus = Self::default();
        let mut add = |needs: Vec<GresNeed>, field: fn(&mut Self) -> &mut u32| {
            for need in needs {
                if need.kind.is_some() && gpus.kind.is_some() && need.kind != gpus.kind {
                    return Err(Refusal::invalid(BAD_GRES, "a job can ask for GPUs of one type only"));
                }
                gpus.kind = gpus.kind.take().or(need.kind);
                let count = u32::try_from(need.count)
                    .map_err(|_| Refusal::invalid(BAD_GRES, format!("no cluster has {} GPUs", Count(need.count))))?;
                let field = field(&mut gpus);
                *field = count.max(*field);
            }
            Ok(())
        };
        let counted = |text: Option<&str>| {
            let named = items(text.unwrap_or_default()).map(|item| format!("{GPU}:{item}"));
            GresNeed::parse_list(&named.collect::<Vec<_>>().join(","))
        };
        let listed = GresNeed::parse_list(gres.unwrap_or_default())?;
        let (listed_gpus, mut others): (Vec<_>, Vec<_>) = listed.into_iter().partition(|need| &*need.name == GPU);
        add(listed_gpus, |gpus| &mut gpus.per_node)?;
        add(counted(per_node)?, |gpus| &mut gpus.per_node)?;
        add(counted(total)?, |gpus| &mut gpus.total)?;
        add(counted(per_task)?, |gpus| &mut gpus.per_task)?;
        others.retain(|need| need.count > 0);
        Ok((gpus, others))
    }

    pub fn wanted(&self) -> bool {
        self.total > 0 || self.per_node > 0 || self.per_task > 0
    }

    /// The fewest for a node that runs this many tasks.
    pub fn least_on_node(&self, tasks: u32) -> u32 {
        self.per_node.max(self.per_task.saturating_mul(tasks)).max(u32::from(self.total > 0))
    }
}

impl Needs {
    pub fn of(ask: &Ask) -> Result<Self, Refusal> {
        check_counts(ask)?;
        let texts = [&ask.gres, &ask.gpus, &ask.gpus_per_node, &ask.gpus_per_task].map(Option::as_deref);
        let (gpus, gres) = Gpus::parse(texts)?;
        let mut needs = Self {
            min_nodes: ask.min_nodes.unwrap_or(1).max(1),
            max_nodes: ask.max_nodes.or(ask.min_nodes).map_or(u32::MAX, |nodes| nodes.max(1)),
            most_nodes: ask.max_nodes.is_some() && !flag::use_min_nodes(ask) || flag::spread(ask),
            tasks: ask.tasks,
            tasks_per_node: ask.tasks_per_node,
            tasks_per_socket: ask.tasks_per_socket,
            cpus_per_task: ask.cpus_per_task.unwrap_or(1),
            cpus_per_gpu: ask.cpus_per_gpu.unwrap_or(0),
            min_cpus_per_node: ask.min_cpus_per_node.unwrap_or(1),
            memory: ask.memory,
            gpus,
            gres,
            licenses: parse_licenses(ask.licenses.as_deref().unwrap_or_default())?,
            exclusive: ask.exclusive.unwrap_or_default(),
            overcommit: flag::overcommit(ask),
            contiguous: flag::contiguous(ask),
            spread: flag::spread(ask),
            ..Self::default()
        };
        let mut filter = NodeFilter {
            constraint: ask.constraint.as_deref().map(str::parse).transpose()?.unwrap_or_default(),
            prefer: ask.prefer.as_deref().map(str::parse).transpose()?,
            among: None,
            exclude: ask.exclude.clone(),
            arch: ask.arch,
            reservation: ask.reservation.clone(),
            interruptible: flag::interruptible(ask),
            one_group: flag::one_group(ask),
            sockets: ask.sockets_per_node.unwrap_or(0),
            cores_per_socket: ask.cores_per_socket.unwrap_or(0),
            tmp_disk: ask.tmp_disk.unwrap_or_default(),
        };
        needs.derive_tasks(ask.tasks_per_gpu)?;
        needs.take_nodelist(ask, &mut filter)?;
        needs.derive_nodes(filter.constraint.counted_nodes())?;
        needs.segments = segments(ask, needs.min_nodes)?;
        needs.filter = Arc::new(filter);
        Ok(needs)
    }

    fn derive_tasks(&mut self, tasks_per_gpu: Option<u32>) -> Result<(), Refusal> {
        let gpus = &mut self.gpus;
        match (tasks_per_gpu, self.tasks) {
            (Some(each), None) if gpus.total > 0 => self.tasks = Some(gpus.total.saturating_mul(each)),
            (Some(each), None) if gpus.per_node > 0 => self.tasks_per_node = Some(gpus.per_node.saturating_mul(each)),
            (Some(each), Some(tasks)) if !gpus.wanted() => gpus.total = tasks.div_ceil(each),
            (Some(_), None) => return Err(Refusal::invalid(BAD_GRES, "--ntasks-per-gpu needs --ntasks or --gpus")),
            (None, None) if gpus.total > 0 && gpus.per_task > 0 => {
                self.tasks = Some(gpus.total.div_ceil(gpus.per_task))
            }
            _ => {}
        }
        Ok(())
    }

    /// A list that is longer than the most nodes wanted offers a choice; otherwise all of it is required.
    fn take_nodelist(&mut self, ask: &Ask, filter: &mut NodeFilter) -> Result<(), Refusal> {
        let Some(list) = &ask.nodelist else { return Ok(()) };
        let names = hostlist::expand(list).map_err(|error| Refusal::invalid(BAD_NODE, error))?;
        if names.is_empty() {
            return Err(Refusal::invalid(BAD_NODE, format!("{list:?} names no node")));
        }
        let mut mentions: BTreeMap<Name, u32> = BTreeMap::new();
        let arbitrary = ask.has_arbitrary_distribution();
        let wanted = self.tasks.filter(|_| arbitrary).map_or(names.len(), |tasks| tasks as usize);
        for name in names.into_iter().take(wanted) {
            *mentions.entry(name.into()).or_default() += 1;
        }
        let count = mentions.len() as u32;
        if arbitrary {
            (self.min_nodes, self.max_nodes, self.tasks) = (count, count, Some(mentions.values().sum()));
        } else if count > self.max_nodes.min(self.tasks.unwrap_or(u32::MAX)) {
            filter.among = Some(list.clone());
            return Ok(());
        }
        self.min_nodes = self.min_nodes.max(count);
        self.required = mentions.into_iter().map(|(name, tasks)| (name, arbitrary.then_some(tasks))).collect();
        Ok(())
    }

    fn derive_nodes(&mut self, counted_nodes: u32) -> Result<(), Refusal> {
        if self.min_nodes > self.max_nodes {
            let min = self.min_nodes;
            let max = self.max_nodes;
            return Err(Refusal::invalid(BAD_NODE_COUNT, format!("at least {min} nodes, but at most {max}")));
        }
        if let Some(tasks) = self.tasks {
            self.min_nodes = self.min_nodes.min(tasks);
            self.max_nodes = self.max_nodes.min(tasks);
            self.min_nodes = self.min_nodes.max(tasks.div_ceil(self.tasks_per_node.unwrap_or(tasks)));
        }
        if self.gpus.total > 0 {
            self.max_nodes = self.max_nodes.min(self.gpus.total);
            if self.gpus.per_node > 0 {
                self.min_nodes = self.min_nodes.max(self.gpus.total.div_ceil(self.gpus.per_node));
            }
        }
        self.min_nodes = self.min_nodes.max(counted_nodes);
        if self.min_nodes > self.max_nodes {
            let min = self.min_nodes;
            let max = self.max_nodes;
            let cause =
                format!("the request takes {min} nodes, but its counts of nodes, tasks and GPUs allow only {max}");
            return Err(Refusal::invalid("Requested node configuration is not available", cause));
        }
        if self.least_tasks() > MAX_TASKS {
            return Err(Refusal::invalid("Task count specification invalid", format!("the most is {MAX_TASKS}")));
        }
        Ok(())
    }

    pub fn least_tasks(&self) -> u32 {
        self.tasks.unwrap_or(self.min_nodes.saturating_mul(self.tasks_per_node.unwrap_or(1)))
    }

    /// The least that would satisfy the job, whatever its nodes are.
    pub fn least(&self) -> Totals {
        let nodes = u64::from(self.min_nodes);
        let tasks = u64::from(self.least_tasks());
        let gpus = &self.gpus;
        let gpus = u64::from(gpus.total).max(u64::from(gpus.per_node) * nodes).max(u64::from(gpus.per_task) * tasks);
        let cpus = (if self.overcommit { nodes } else { tasks } * u64::from(self.cpus_per_task))
            .max(nodes * u64::from(self.min_cpus_per_node))
            .max(gpus.saturating_mul(self.cpus_per_gpu.into()));
        let memory = match self.memory {
            Some(MemoryNeed::PerNode(each)) => each.0.saturating_mul(nodes),
            Some(MemoryNeed::PerCpu(each)) => each.0.saturating_mul(cpus),
            Some(MemoryNeed::PerGpu(each)) => each.0.saturating_mul(gpus),
            Some(MemoryNeed::WholeNode) | None => 0,
        };
        let mut least = Totals { cpus, memory: Memory(memory), nodes, billing: cpus, gres: Vec::new() };
        if gpus > 0 {
            least.add_gres(&GPU.into(), self.gpus.kind.as_ref(), gpus);
        }
        for need in &self.gres {
            least.add_gres(&need.name, need.kind.as_ref(), need.count.saturating_mul(nodes));
        }
        least
    }

    /// Those that it needs of one GPU on each node. Admission refuses them beside whole GPUs.
    pub fn shards(&self) -> Option<&GresNeed> {
        self.gres.iter().find(|need| &*need.name == SHARD).filter(|_| !self.gpus.wanted())
    }
}

fn segments(ask: &Ask, nodes: u32) -> Result<Option<Segments>, Refusal> {
    let Some(size) = ask.segment.filter(|&size| size > 0) else { return Ok(None) };
    if !nodes.is_multiple_of(size) {
        let cause =
            format!("node count must be evenly divisible by segment size; give --nodes as a multiple of {size}");
        return Err(Refusal::invalid(BAD_TOPOLOGY, cause));
    }
    Ok(Some(Segments { size, spread: flag::spread_segments(ask), consolidate: flag::consolidate_segments(ask) }))
}

fn check_counts(ask: &Ask) -> Result<(), Refusal> {
    let counts = [
        ("--ntasks", ask.tasks),
        ("--ntasks-per-node", ask.tasks_per_node),
        ("--ntasks-per-socket", ask.tasks_per_socket),
        ("--ntasks-per-gpu", ask.tasks_per_gpu),
        ("--cpus-per-task", ask.cpus_per_task),
    ];
    if let Some((option, _)) =
        counts.iter().find(|(_, count)| count.is_some_and(|count| count == 0 || count > MAX_TASKS))
    {
        return Err(Refusal::invalid("Task count specification invalid", format!("{option} is from 1 to {MAX_TASKS}")));
    }
    if ask.min_nodes.is_some_and(|nodes| nodes as usize > MAX_HOSTS) {
        return Err(Refusal::invalid(BAD_NODE_COUNT, format!("the most is {MAX_HOSTS}")));
    }
    Ok(())
}

/// `matlab:2,abaqus`.
fn parse_licenses(text: &str) -> Result<Vec<(Name, u32)>, Refusal> {
    let mut licenses: BTreeMap<Name, u32> = BTreeMap::new();
    for item in items(text) {
        let (name, count) = item.split_once([':', '*', '=']).unwrap_or((item, "1"));
        let count: u32 =
            count.parse().map_err(|_| Refusal::invalid(BAD_LICENSE, format!("{item:?} is not like matlab:2")))?;
        let total = licenses.entry(name.into()).or_default();
        *total = total.saturating_add(count);
    }
    Ok(licenses.into_iter().collect())
}
