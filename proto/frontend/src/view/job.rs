//! A job, joined with the request that it shares with others.

use std::rc::Rc;

use muster_model::pattern::{self, Array};
use muster_model::{Indices, JobId, StepId, TimeLimit, hostlist};
use muster_proto::pb;
use muster_proto::pb::job_request::Memory;
use muster_slurm::container::Image;

use crate::names;

pub struct Spec {
    pub request: pb::JobRequest,
    pub uid: u32,
    pub gid: u32,
    /// When the job was submitted.
    pub user_name: String,
    pub kind: pb::JobKind,
    pub requested: pb::Tres,
    pub tasks: u32,
}

#[derive(Clone)]
pub struct Job {
    pub info: pb::JobInfo,
    pub spec: Rc<Spec>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stream {
    Input,
    Output,
    Error,
}

/// `code:signal`.
pub fn exit_text(exit: Option<pb::ExitStatus>) -> String {
    let pb::ExitStatus { code, signal } = exit.unwrap_or_default();
    format!("{}:{signal}", if signal > 0 { 0 } else { code })
}

impl Job {
    pub fn request(&self) -> &pb::JobRequest {
        &self.spec.request
    }

    /// Its own image as it was typed, until that has a digest; and with theirs, those from registries that it has used.
    pub fn images(&self) -> String {
        let own =
            self.request().container_image.as_ref().filter(|own| self.info.images.is_empty() || Image::is_path(own));
        own.into_iter().chain(&self.info.images).map(String::as_str).collect::<Vec<_>>().join(",")
    }

    pub fn state(&self) -> pb::JobState {
        self.info.state()
    }

    pub fn is_pending(&self) -> bool {
        matches!(self.state(), pb::JobState::Pending | pb::JobState::SpecialExit)
    }

    pub fn is_held(&self) -> bool {
        self.is_pending() && self.reason().to_ascii_lowercase().contains("held")
    }

    pub fn has_ended(&self) -> bool {
        muster_slurm::state::has_ended(self.state())
    }

    pub fn run(&self) -> Option<&pb::RunInfo> {
        self.info.run.as_deref().filter(|_| !self.is_pending())
    }

    pub fn gpu_usage(&self) -> Option<&pb::GpuUsage> {
        self.run()?.gpu_usage.as_deref()
    }

    pub fn steps(&self) -> &[pb::StepInfo] {
        self.run().map_or(&[], |run| &run.steps)
    }

    /// The job's id as people write it: `12`, `12_3`, `12_[4-9%2]` or `12+1`.
    pub fn label(&self) -> String {
        match (&self.info.array, &self.info.het) {
            (Some(pb::ArrayInfo { id, index: Some(index), .. }), _) => format!("{id}_{index}"),
            (Some(array), _) => format!("{}_[{}]", array.id, self.waiting_indices()),
            (None, Some(het)) => format!("{}+{}", het.leader, het.offset),
            (None, None) => self.info.id.to_string(),
        }
    }

    /// Orders labels: by the id in them, and then by the index.
    pub fn rank(&self) -> i64 {
        let (id, index) = match (&self.info.array, &self.info.het) {
            (Some(array), _) => (array.id, array.index.unwrap_or(u32::MAX)),
            (None, Some(het)) => (het.leader, het.offset),
            (None, None) => (self.info.id, 0),
        };
        i64::from(id) << 24 | i64::from(index.min(0xff_ffff))
    }

    /// `4-9%2`, for the record that stands for an array's waiting tasks.
    pub fn waiting_indices(&self) -> String {
        match &self.info.array {
            Some(pb::ArrayInfo { index: None, waiting, throttle: 0, .. }) => spelled_out(waiting),
            Some(pb::ArrayInfo { index: None, waiting, throttle, .. }) => {
                format!("{}%{throttle}", spelled_out(waiting))
            }
            _ => String::new(),
        }
    }

    /// One job for each waiting task of an array.
    pub fn into_tasks(mut self) -> impl Iterator<Item = Self> {
        let waiting = self
            .info
            .array
            .as_mut()
            .filter(|array| array.index.is_none())
            .map(|array| std::mem::take(&mut array.waiting));
        let indices: Vec<Option<u32>> = match waiting.and_then(|waiting| waiting.parse::<Indices>().ok()) {
            Some(indices) => indices.iter().map(Some).collect(),
            None => vec![self.info.array.as_ref().and_then(|array| array.index)],
        };
        std::iter::repeat_n(self, indices.len()).zip(indices).map(|(mut task, index)| {
            if let Some(array) = &mut task.info.array {
                array.index = index;
            }
            task
        })
    }

    pub fn step_label(&self, step: &pb::StepInfo) -> String {
        format!("{}.{}", self.label(), StepId(step.id))
    }

    pub fn name(&self) -> &str {
        self.request().name()
    }

    pub fn user(&self) -> &'static str {
        names::user_or(self.spec.uid, &self.spec.user_name)
    }

    pub fn group(&self) -> &'static str {
        names::group(self.spec.gid)
    }

    /// Under this attempt.
    pub fn failed_nodes(&self) -> String {
        hostlist::compress_sorted(self.info.failures.iter().map(|failure| &failure.node))
    }

    pub fn partition(&self) -> &str {
        self.run()
            .map(|run| run.partition.as_str())
            .filter(|name| !name.is_empty())
            .unwrap_or(self.request().partition())
    }

    pub fn nodes(&self) -> &str {
        self.run().map_or("", |run| &run.nodes)
    }

    pub fn allocated(&self) -> Option<&pb::Tres> {
        self.run()?.allocated.as_ref()
    }

    /// What the job has, or else what it asks for.
    pub fn tres(&self) -> &pb::Tres {
        self.allocated().unwrap_or(&self.spec.requested)
    }

    pub fn tasks(&self) -> u32 {
        self.run().map(|run| run.tasks).filter(|&tasks| tasks > 0).unwrap_or(self.spec.tasks)
    }

    pub fn reason(&self) -> &str {
        if self.info.reason.is_empty() { "None" } else { &self.info.reason }
    }

    pub fn time_limit(&self) -> TimeLimit {
        TimeLimit::from_secs(self.info.time_limit)
    }

    pub fn cpus_per_task(&self) -> u32 {
        self.request().cpus_per_task.unwrap_or(1)
    }

    pub fn min_cpus_per_node(&self) -> u32 {
        let for_tasks = self.cpus_per_task().saturating_mul(self.request().tasks_per_node.unwrap_or(1));
        for_tasks.max(self.request().min_cpus_per_node())
    }

    /// The memory for each node or for each CPU, whichever was asked.
    pub fn min_memory(&self) -> u64 {
        match self.request().memory {
            Some(Memory::MemoryPerNode(amount) | Memory::MemoryPerCpu(amount)) => amount,
            _ => 0,
        }
    }

    pub fn is_batch(&self) -> bool {
        self.spec.kind == pb::JobKind::Batch
    }

    pub fn exclusivity(&self) -> &'static str {
        self.request().exclusive().as_str_name().trim_start_matches("EXCLUSIVE_")
    }

    pub fn sharing(&self) -> &'static str {
        match self.request().exclusive() {
            pb::Exclusive::No => "OK",
            pb::Exclusive::Node => "NO",
            pb::Exclusive::User => "USER",
        }
    }

    /// `gres/gpu:a100:2`, from `--gres` and `--gpus-per-node`.
    pub fn tres_per_node(&self) -> Option<String> {
        let gres = self.request().gres().split(',').filter(|item| !["", "none"].contains(item));
        let gres = gres.map(|item| format!("gres/{}", item.trim_start_matches("gres/").trim_start_matches("gres:")));
        nonempty(gres.chain(gpus(&self.request().gpus_per_node, ':')))
    }

    pub fn tres_per_job(&self) -> Option<String> {
        gpus(&self.request().gpus, ':')
    }

    pub fn tres_per_task(&self) -> Option<String> {
        let cpus = self.request().cpus_per_task.map(|cpus| format!("cpu={cpus}"));
        nonempty(cpus.into_iter().chain(gpus(&self.request().gpus_per_task, '=')))
    }

    pub fn cpus_per_tres(&self) -> Option<String> {
        self.request().cpus_per_gpu.map(|cpus| format!("gres/gpu:{cpus}"))
    }

    pub fn memory_per_tres(&self) -> Option<String> {
        if let Some(Memory::MemoryPerGpu(amount)) = self.request().memory {
            Some(format!("gres/gpu:{amount}"))
        } else {
            None
        }
    }

    pub fn het_ids(&self) -> Option<String> {
        self.info.het.as_ref().map(|het| format!("{}-{}", het.leader, het.leader + het.size.saturating_sub(1)))
    }

    /// The absolute path of a batch job's file, with what is not known yet left as typed.
    pub fn path(&self, stream: Stream) -> Option<String> {
        let array = self.info.array.as_ref().map_or(Array::No, |array| Array::Task(JobId(array.id), array.index));
        let fields = pattern::Fields {
            job: Some(JobId(self.info.id)),
            array: Some(array),
            step: Some(StepId::BATCH),
            node_name: self.run().map(|run| run.batch_host.as_str()),
            node_index: Some(0),
            task: Some(0),
            user: Some(self.user()),
            job_name: Some(self.name()),
        };
        Some(self.in_work_dir(&pattern::expand(self.pattern(stream)?, &fields)))
    }

    pub fn pattern(&self, stream: Stream) -> Option<&str> {
        let request = self.request();
        let usual = if self.info.array.is_some() { "slurm-%A_%a.out" } else { "slurm-%j.out" };
        let pattern = match stream {
            Stream::Input => request.stdin.as_deref().unwrap_or("none"),
            Stream::Output => request.stdout.as_deref().unwrap_or(usual),
            Stream::Error => request.stderr.as_deref().or(request.stdout.as_deref()).unwrap_or(usual),
        };
        self.is_batch().then_some(if pattern == "none" { "/dev/null" } else { pattern })
    }

    pub fn in_work_dir(&self, path: &str) -> String {
        std::path::Path::new(self.request().work_dir()).join(path).to_string_lossy().into_owned()
    }
}

/// Slurm writes a step only for more than ten indices: `1,3,5`, but `1-99:2`.
fn spelled_out(indices: &str) -> String {
    let few =
        indices.contains(':').then(|| indices.parse::<Indices>().ok()).flatten().filter(|indices| indices.len() <= 10);
    few.map_or_else(|| indices.into(), |few| super::node::ranges(&few.iter().collect::<Vec<_>>()))
}

/// A host list as it was typed, in its shortest form.
pub fn tidy_hosts(list: &str) -> String {
    hostlist::expand(list).map_or_else(|_| list.into(), hostlist::compress_sorted)
}

fn gpus(count: &Option<String>, before_count: char) -> Option<String> {
    let item = |item: &str| match item.rsplit_once(':') {
        Some((kind, count)) => format!("gres/gpu:{kind}{before_count}{count}"),
        None => format!("gres/gpu{before_count}{item}"),
    };
    nonempty(count.as_deref()?.split(',').filter(|item| !item.is_empty()).map(item))
}

fn nonempty(items: impl Iterator<Item = String>) -> Option<String> {
    Some(items.collect::<Vec<_>>().join(",")).filter(|text| !text.is_empty())
}
