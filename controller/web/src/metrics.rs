//! OpenMetrics. Labels are partitions, groups, controllers, states and resources: never a job, a user or a node.

use std::sync::atomic::AtomicU64;
use std::time::Duration;

use muster_proto::pb::{self, ControllerRole};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::jobs::queue::GpuJob;
use crate::node_state::NodeState;
use crate::source::Snapshot;

type Labels = Vec<(&'static str, String)>;
type Gauges = Family<Labels, Gauge<f64, AtomicU64>>;
type Histograms = Family<Labels, Histogram, fn() -> Histogram>;

#[derive(Debug, Clone, Copy)]
pub enum Call {
    Launch,
    Release,
    List,
}

#[derive(Debug, Clone, Copy)]
pub enum Outcome {
    Ok,
    Shortfall,
    Failed,
    Unknown,
}

/// What the controller measures as it works. Clones share the figures.
#[derive(Clone)]
pub struct Metrics {
    turns: Histogram,
    longest_turn: Gauge<f64, AtomicU64>,
    passes: Histogram,
    commits: Histogram,
    waits: Histograms,
    provider_calls: Histograms,
}

impl Default for Metrics {
    fn default() -> Self {
        Self::new()
    }
}

impl Metrics {
    pub fn new() -> Self {
        let brief = || Histogram::new([0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0]);
        Self {
            turns: brief(),
            longest_turn: Gauge::default(),
            passes: brief(),
            commits: brief(),
            waits: Family::new_with_constructor(|| Histogram::new(exponential_buckets(1.0, 4.0, 11))),
            provider_calls: Family::new_with_constructor(|| {
                Histogram::new([0.01, 0.1, 1.0, 3.0, 10.0, 30.0, 100.0, 300.0])
            }),
        }
    }

    /// From the engine's thread alone.
    pub fn turn(&self, took: Duration) {
        self.turns.observe(took.as_secs_f64());
        self.longest_turn.set(self.longest_turn.get().max(took.as_secs_f64()));
    }

    pub fn pass(&self, took: Duration) {
        self.passes.observe(took.as_secs_f64());
    }

    pub fn commit(&self, took: Duration) {
        self.commits.observe(took.as_secs_f64());
    }

    /// A job has started.
    pub fn wait(&self, partition: &str, waited: Duration) {
        self.waits.get_or_create(&labels([("partition", partition)])).observe(waited.as_secs_f64());
    }

    pub fn provider_call(&self, group: &str, call: Call, outcome: Outcome, took: Duration) {
        let [call, outcome] = [format!("{call:?}"), format!("{outcome:?}")].map(|word| word.to_lowercase());
        let labels = labels([("group", group), ("call", &call), ("outcome", &outcome)]);
        self.provider_calls.get_or_create(&labels).observe(took.as_secs_f64());
    }

    pub(crate) fn encode(&self, list: &pb::ControllerList, snapshot: Option<&Snapshot>) -> String {
        let mut registry = Registry::with_prefix("muster");
        registry.register("turn_seconds", "Time taken by a turn of the engine", self.turns.clone());
        registry.register("longest_turn_seconds", "The longest turn since the start", self.longest_turn.clone());
        registry.register("pass_seconds", "Time taken by a scheduling pass", self.passes.clone());
        registry.register("commit_seconds", "Time taken by a commit to the store", self.commits.clone());
        registry.register("job_wait_seconds", "Time that jobs waited before they started", self.waits.clone());
        registry.register("provider_call_seconds", "Time taken by calls to providers", self.provider_calls.clone());
        controller_gauges(&mut registry, list);
        if let Some(snapshot) = snapshot {
            job_gauges(&mut registry, snapshot);
            gpu_gauges(&mut registry, &snapshot.queue.gpu_jobs);
            node_gauges(&mut registry, &snapshot.cluster);
        }
        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = prometheus_client::encoding::text::encode(&mut text, &registry);
        text
    }
}

/// The library writes values as they are, so they are escaped here.
fn labels<const N: usize>(pairs: [(&'static str, &str); N]) -> Labels {
    pairs.map(|(name, value)| (name, value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"))).into()
}

fn gauges(registry: &mut Registry, name: &str, help: &str) -> Gauges {
    let family = Gauges::default();
    registry.register(name, help, family.clone());
    family
}

fn controller_gauges(registry: &mut Registry, list: &pb::ControllerList) {
    let leader = list.leader();
    for (name, help, is_so) in [
        ("is_leader", "1 if this controller leads", leader.is_some_and(|leader| leader.name == list.seen_from)),
        ("has_leader", "1 if this controller knows of a leader", leader.is_some()),
    ] {
        let gauge: Gauge = Gauge::default();
        gauge.set(is_so.into());
        registry.register(name, help, gauge);
    }
    let roles = gauges(registry, "controller_role", "1 for the role that each controller has");
    let behind = gauges(registry, "controller_commits_behind", "Commits that a controller has yet to store");
    let troubled = gauges(registry, "controller_problem", "1 if a controller is down, or cannot take part");
    let differs =
        gauges(registry, "controller_file_differs", "1 if a controller's file is not the configuration in force");
    for info in &list.controllers {
        for role in [ControllerRole::Leader, ControllerRole::Standby, ControllerRole::Joining, ControllerRole::Down] {
            let labels = labels([("controller", &info.name), ("role", role.name())]);
            roles.get_or_create(&labels).set(u8::from(info.role() == role).into());
        }
        let own = labels([("controller", &info.name)]);
        troubled.get_or_create(&own).set(u8::from(!info.problem.is_empty()).into());
        if let Some(commits) = list.commits_behind(info) {
            behind.get_or_create(&own).set(commits as f64);
        }
        if list.controllers.len() > 1 && info.role() != ControllerRole::Down {
            differs.get_or_create(&own).set(u8::from(info.file_differs).into());
        }
    }
}

fn job_gauges(registry: &mut Registry, Snapshot { queue, time, .. }: &Snapshot) {
    let jobs = gauges(registry, "jobs", "Jobs and array tasks that have not ended");
    for ((partition, state), count) in &queue.counts {
        jobs.get_or_create(&labels([("partition", partition), ("state", state)])).set(*count as f64);
    }
    let longest = gauges(registry, "longest_wait_seconds", "How long the oldest eligible job has been waiting");
    for (partition, _) in queue.counts.keys() {
        let waited = queue.oldest.get(partition).map_or(0, |since| (time - since).max(0));
        longest.get_or_create(&labels([("partition", partition)])).set(waited as f64);
    }
}

fn gpu_gauges(registry: &mut Registry, jobs: &[GpuJob]) {
    type Figure = fn(&GpuJob) -> Option<f64>;
    let figures: [(&str, &str, Figure); 5] = [
        ("job_gpu_utilisation_ratio", "Mean utilisation of a job's GPUs so far", |job| job.usage.utilisation()),
        ("job_gpu_busy_seconds", "Time that a job's GPUs have worked, added up", |job| {
            job.usage.utilisation().map(|_| job.usage.busy_millis as f64 / 1000.0)
        }),
        ("job_gpu_memory_bytes", "Peak GPU memory of a job, added up over its nodes", |job| {
            job.usage.peak_memory_bytes.map(|_| job.usage.total_memory_bytes as f64)
        }),
        ("job_gpu_energy_joules", "Energy that a job's GPUs have drawn", |job| {
            job.usage.joules().map(|joules| joules as f64)
        }),
        ("job_gpu_idle_seconds", "How long all of a job's GPUs have been idle", |job| Some(job.idle_seconds as f64)),
    ];
    for (name, help, figure) in figures {
        let family = gauges(registry, name, help);
        for (job, value) in jobs.iter().filter_map(|job| Some((job, figure(job)?))) {
            let own = labels([("job_id", &job.id.to_string()), ("user", job.user), ("partition", &job.partition)]);
            family.get_or_create(&own).set(value);
        }
    }
}

fn node_gauges(registry: &mut Registry, cluster: &pb::Cluster) {
    let nodes = gauges(registry, "nodes", "Nodes in each state");
    let paused = gauges(registry, "group_paused", "1 if a group launches no more nodes because they fail to boot");
    let node_time =
        gauges(registry, "launched_node_seconds", "Time that launched nodes have spent with a job and without");
    for group in &cluster.groups {
        for state in NodeState::ALL {
            nodes.get_or_create(&labels([("group", &group.name), ("state", state.name())])).set(0.0);
        }
        if !group.provider.is_empty() {
            paused.get_or_create(&labels([("group", &group.name)])).set(u8::from(group.paused).into());
            for (state, hours) in [("used", group.used_node_hours), ("wasted", group.wasted_node_hours)] {
                node_time.get_or_create(&labels([("group", &group.name), ("state", state)])).set(hours * 3600.0);
            }
        }
    }

    let resources = [("cpus", "Physical cores"), ("memory_bytes", "Memory"), ("gpus", "GPUs")];
    let resources = resources.map(|(name, what)| gauges(registry, name, &format!("{what} of nodes that are on")));
    for node in &cluster.nodes {
        nodes.get_or_create(&labels([("group", &node.group), ("state", NodeState::of(node).name())])).inc();
        let gpus = node.gpus();
        let amounts =
            [(node.allocated_cpus.into(), node.cpus.into()), (node.allocated_memory << 20, node.memory << 20), gpus];
        for (family, (used, all)) in resources.iter().zip(amounts) {
            let free = if NodeState::is_open(node) { all.saturating_sub(used) } else { 0 };
            for (state, amount) in [("allocated", used), ("free", free)] {
                family.get_or_create(&labels([("group", &node.group), ("state", state)])).inc_by(amount as f64);
            }
        }
    }
}
