//! The columns of `sacct` and `sstat`.

use std::rc::Rc;

pub use muster_frontend::view::accounting::{cpu_micros, end_time, node_list, state_name, step_elapsed, total, waited};
use muster_model::{Span, StepId, clock};
use muster_proto::pb::{self, JobState};
use muster_slurm::{Failure, Result};

use crate::table::{Cell, Field, FieldList};
use crate::view::job::{Job, Stream, exit_text};
use crate::view::{gpu_usage, size, tres};
use crate::{moment, rpc};

/// A job, or one of its steps.
pub struct Record {
    pub job: Rc<Job>,
    pub step: Option<pb::StepInfo>,
    pub expand_patterns: bool,
}

type F = Field<Record>;

pub const FIELDS: &[F] = &[
    F::column("Account", 10, |r| r.job.request().account().into()),
    F::column("AdminComment", 15, |r| r.own(r.job.request().admin_comment())),
    F::column("AllocCPUS", 10, |r| r.allocated().map_or(0, |tres| tres.cpus).into()),
    F::column("AllocNodes", 10, |r| r.allocated().map_or(0, |tres| tres.nodes).into()),
    F::column("AllocTRES", 10, |r| r.allocated().map(|held| tres::sorted(held, r.step.is_none())).into()),
    F::column("AveCPU", 10, |r| r.used(|usage, tasks| clock::long(cpu_micros(usage) / tasks / 1_000_000))),
    F::column("AveDiskRead", 14, |r| r.used(|usage, tasks| size::traffic(usage.read_bytes / tasks))),
    F::column("AveDiskWrite", 14, |r| r.used(|usage, tasks| size::traffic(usage.written_bytes / tasks))),
    F::column("AveRSS", 10, |r| r.used(|usage, tasks| size::resident(usage.total_rss_bytes / tasks))),
    F::column("Cluster", 10, |_| rpc::known_cluster_name().into()),
    F::column("Comment", 14, |r| r.own(r.job.request().comment())),
    F::column("Constraints", 19, |r| r.own(r.job.request().constraint())),
    F::column("Container", 19, |r| r.own(r.job.images())),
    F::column("ConsumedEnergy", 14, |r| r.joules().map(gpu_usage::energy).into()),
    F::column("ConsumedEnergyRaw", 17, |r| r.joules().into()),
    F::column("CPUTime", 10, |r| clock::long(r.cpu_time()).into()),
    F::column("CPUTimeRAW", 10, |r| r.cpu_time().into()),
    F::column("DerivedExitCode", 15, |r| r.own(exit_text(r.job.run().and_then(|run| run.derived_exit)))),
    F::column("Elapsed", 10, |r| clock::long(r.elapsed()).into()),
    F::column("ElapsedRaw", 10, |r| r.elapsed().into()),
    F::column("Eligible", 19, |r| r.time(r.job.info.eligible_time)),
    F::column("End", 19, |r| {
        moment::show(r.step.as_ref().map_or_else(|| end_time(&r.job), |step| step.end_time)).into()
    }),
    F::column("Exclusive", 9, |r| r.own(r.job.exclusivity())),
    F::column("ExitCode", 8, |r| exit_text(r.step.as_ref().map_or(r.job.info.exit, |step| step.exit)).into()),
    F::column("GID", 6, |r| r.own(r.job.spec.gid)),
    F::column("Group", 9, |r| r.own(r.job.group())),
    F::column("JobID", -12, |r| r.id(r.job.label())),
    F::column("JobIDRaw", -12, |r| r.id(r.job.info.id.to_string())),
    F::column("JobName", 10, |r| r.step.as_ref().map_or(r.job.name(), |step| &step.name).into()),
    F::column("Licenses", 10, |r| r.own(r.job.request().licenses())),
    F::column("MaxRSS", 10, |r| r.used(|usage, _| size::resident(usage.max_rss_bytes))),
    F::column("MaxRSSNode", 10, |r| r.used(|usage, _| usage.max_rss_node.clone())),
    F::column("MaxRSSTask", 10, |r| r.used(|usage, _| usage.max_rss_task.to_string())),
    // Only sums are measured, and for one task the sum is the most and the least.
    F::column("MaxDiskRead", 12, |r| {
        r.used(|usage, tasks| if tasks == 1 { size::traffic(usage.read_bytes) } else { String::new() })
    }),
    F::column("MaxDiskWrite", 12, |r| {
        r.used(|usage, tasks| if tasks == 1 { size::traffic(usage.written_bytes) } else { String::new() })
    }),
    F::column("MinCPU", 10, |r| {
        r.used(|usage, tasks| if tasks == 1 { clock::long(cpu_micros(usage) / 1_000_000) } else { String::new() })
    }),
    F::column("NCPUS", 10, |r| r.allocated().map_or(0, |tres| tres.cpus).into()),
    F::column("NNodes", 8, |r| r.tres().nodes.into()),
    F::column("NodeList", 15, |r| r.step.as_ref().map_or_else(|| node_list(&r.job), |step| &step.nodes).into()),
    F::column("NTasks", 8, |r| r.step.as_ref().map(|step| step.tasks).into()),
    F::column("OverSubscribe", 13, |r| r.own(r.job.sharing())),
    F::column("Partition", 10, |r| r.own(r.job.partition())),
    F::new("Planned Reserved", "Planned", |r| r.own(clock::long(waited(&r.job)))),
    F::new("PlannedCPU ResvCPU", "PlannedCPU", |r| r.own(clock::long(waited(&r.job) * r.job.spec.requested.cpus))),
    F::new("PlannedCPURAW ResvCPURAW", "PlannedCPURAW", |r| r.own(waited(&r.job) * r.job.spec.requested.cpus)).wide(13),
    F::column("Priority", 10, |r| r.own(r.job.info.priority)),
    F::column("QOS", 10, |r| r.own(r.job.request().qos())),
    F::column("Reason", 22, |r| r.own(r.job.reason())),
    F::column("ReqCPUS", 8, |r| r.requested().cpus.into()),
    F::column("ReqMem", 10, |r| r.own(size::mib(r.job.spec.requested.memory))),
    F::column("ReqNodes", 8, |r| r.requested().nodes.into()),
    F::column("ReqTRES", 10, |r| r.own(tres::sorted(&r.job.spec.requested, true))),
    F::column("Reservation", 20, |r| r.own(r.job.request().reservation())),
    F::column("Restarts", 8, |r| r.own(r.job.info.restarts)),
    F::column("Start", 19, |r| match (&r.step, r.job.run()) {
        (None, None) => if r.job.has_ended() { "None" } else { "Unknown" }.into(),
        _ => r.time(r.job.info.start_time),
    }),
    F::column("State", 10, |r| match (&r.step, r.job.info.cancelled_by) {
        (Some(step), _) => state_name(step.state()).into(),
        (None, Some(uid)) if r.job.state() == JobState::Cancelled => format!("CANCELLED by {uid}").into(),
        (None, _) => state_name(r.job.state()).into(),
    }),
    F::column("StdErr", 20, |r| r.file(Stream::Error)),
    F::column("StdIn", 20, |r| r.file(Stream::Input)),
    F::column("StdOut", 20, |r| r.file(Stream::Output)),
    F::column("Submit", 19, |r| r.time(r.job.info.submit_time)),
    F::column("SubmitLine", 20, |r| {
        r.step.as_ref().map_or(r.job.request().submit_line(), |step| &step.submit_line).into()
    }),
    F::column("Suspended", 10, |r| clock::long(r.job.run().map_or(0, |run| run.suspended_for)).into()),
    F::column("SystemComment", 15, |r| r.own(&r.job.info.detail)),
    F::column("SystemCPU", 10, |r| r.cpu(|usage| usage.system_micros)),
    F::column("Timelimit", 10, |r| r.own(clock::long_limit(r.job.time_limit()))),
    F::column("TimelimitRaw", 10, |r| {
        r.own(r.job.time_limit().finite().map_or("UNLIMITED".into(), |span| Cell::from(span.secs() / 60)))
    }),
    F::column("TotalCPU", 10, |r| r.cpu(cpu_micros)),
    F::column("TRESUsageInAve", 14, |r| r.used(usage_in)),
    F::column("TRESUsageInMax", 14, |r| {
        r.used(|usage, _| with_gpus(gpu_usage::peaks(usage), format!("mem={}", size::resident(usage.max_rss_bytes))))
    }),
    F::column("TRESUsageInMaxNode", 18, |r| r.used(|usage, _| format!("mem={}", usage.max_rss_node))),
    F::column("TRESUsageInMaxTask", 18, |r| r.used(|usage, _| format!("mem={}", usage.max_rss_task))),
    F::column("TRESUsageInTot", 14, |r| r.used(|usage, _| usage_in(usage, 1))),
    F::column("TRESUsageOutAve", 15, |r| r.used(|usage, tasks| format!("fs/disk={}", usage.written_bytes / tasks))),
    F::column("TRESUsageOutTot", 15, |r| r.used(|usage, _| format!("fs/disk={}", usage.written_bytes))),
    F::column("FailedNode", 10, |r| r.own(r.job.failed_nodes())),
    F::column("SegmentSize", 11, |r| r.own(r.job.request().segment.map(|size| size.to_string()).unwrap_or_default())),
    F::column("UID", 6, |r| r.own(r.job.spec.uid)),
    F::column("User", 9, |r| r.own(r.job.user())),
    F::column("UserCPU", 10, |r| r.cpu(|usage| usage.user_micros)),
    F::column("WCKey", 10, |r| r.own(r.job.request().wckey())),
    F::column("WorkDir", 20, |r| r.own(r.job.request().work_dir())),
    F::blank("AssocID", 7),
    F::blank("AveCPUFreq", 10),
    F::blank("AvePages", 10),
    F::blank("AveVMSize", 10),
    F::blank("BlockID", 16),
    F::blank("DBIndex", 7),
    F::blank("Extra", 14),
    F::blank("Flags", 19),
    F::blank("Layout", 9),
    F::blank("MaxDiskReadNode", 15),
    F::blank("MaxDiskReadTask", 15),
    F::blank("MaxDiskWriteNode", 16),
    F::blank("MaxDiskWriteTask", 16),
    F::blank("MaxPages", 8),
    F::blank("MaxPagesNode", 12),
    F::blank("MaxPagesTask", 14),
    F::blank("MaxVMSize", 10),
    F::blank("MaxVMSizeNode", 14),
    F::blank("MaxVMSizeTask", 14),
    F::blank("McsLabel", 12),
    F::blank("MinCPUNode", 10),
    F::blank("MinCPUTask", 10),
    F::blank("Pids", 20),
    F::blank("QOSRAW", 6),
    F::blank("QOSREQ", 10),
    F::blank("ReqCPUFreq", 10),
    F::blank("ReqCPUFreqGov", 13),
    F::blank("ReqCPUFreqMax", 13),
    F::blank("ReqCPUFreqMin", 13),
    F::blank("ReqReservation", 20),
    F::blank("ReservationId", 8),
    F::blank("SLUID", 14),
    F::blank("TRESUsageInMin", 14),
    F::blank("TRESUsageInMinNode", 18),
    F::blank("TRESUsageInMinTask", 18),
    F::blank("TRESUsageOutMax", 15),
    F::blank("TRESUsageOutMaxNode", 19),
    F::blank("TRESUsageOutMaxTask", 19),
    F::blank("TRESUsageOutMin", 15),
    F::blank("TRESUsageOutMinNode", 19),
    F::blank("TRESUsageOutMinTask", 19),
    F::blank("WCKeyID", 10),
];

fn usage_in(usage: &pb::Usage, tasks: u64) -> String {
    let cpu = clock::long(cpu_micros(usage) / tasks / 1_000_000);
    let memory = size::resident(usage.total_rss_bytes / tasks);
    let energy = usage.gpus.as_ref().and_then(|gpus| gpus.joules()).map(|joules| format!("energy={},", joules / tasks));
    let first = format!("cpu={cpu},{}fs/disk={}", energy.unwrap_or_default(), usage.read_bytes / tasks);
    format!("{first},{}", with_gpus(gpu_usage::means(usage, tasks), format!("mem={memory}")))
}

/// Resources are listed in order of name.
fn with_gpus(amounts: Vec<(&str, u64)>, rest: String) -> String {
    let item = |(name, amount): (&str, u64)| match name {
        gpu_usage::MEMORY => format!("{name}={},", size::mib(amount.div_ceil(1 << 20))),
        _ => format!("{name}={amount},"),
    };
    amounts.into_iter().map(item).chain([rest]).collect()
}

impl Record {
    /// A value that a job has and its steps do not.
    fn own<'a>(&self, value: impl Into<Cell<'a>>) -> Cell<'a> {
        if self.step.is_none() { value.into() } else { Cell::EMPTY }
    }

    /// A value made from a step's usage and its number of tasks.
    fn used(&self, show: fn(&pb::Usage, u64) -> String) -> Cell<'_> {
        // Slurm has no sample of a short step, and its history then has none here.
        let is_sampled = |usage: &&pb::Usage| usage.max_rss_bytes > 0 || !usage.max_rss_node.is_empty();
        self.step
            .as_ref()
            .and_then(|step| Some(show(step.usage.as_ref().filter(is_sampled)?, step.tasks.max(1).into())))
            .into()
    }

    fn cpu(&self, micros: fn(&pb::Usage) -> u64) -> Cell<'_> {
        match self.step.as_ref().map_or_else(|| total(&self.job, micros), |step| step.usage.as_ref().map_or(0, micros))
        {
            0 => clock::long(0).into(),
            micros => clock::precise(Span(micros / 1000)).into(),
        }
    }

    /// Only GPUs' energy is measured.
    fn joules(&self) -> Option<u64> {
        match &self.step {
            Some(step) => step.usage.as_ref()?.gpus.as_ref()?.joules(),
            None => self.job.gpu_usage()?.joules(),
        }
    }

    fn id(&self, job: String) -> Cell<'_> {
        self.step.as_ref().map(|step| format!("{job}.{}", StepId(step.id))).unwrap_or(job).into()
    }

    /// One of a job's times; for a step, each of them is its start.
    fn time(&self, of_job: i64) -> Cell<'_> {
        moment::show(self.step.as_ref().map_or(of_job, |step| step.start_time)).into()
    }

    fn elapsed(&self) -> u64 {
        self.step.as_ref().map_or(self.job.info.elapsed, step_elapsed)
    }

    /// With that of the nodes which the job has gone on without.
    fn cpu_time(&self) -> u64 {
        let failures = self.job.info.failures.iter().filter(|_| self.step.is_none());
        self.elapsed() * self.tres().cpus + failures.map(|failure| failure.held_for * failure.cpus).sum::<u64>()
    }

    fn allocated(&self) -> Option<&pb::Tres> {
        self.step.as_ref().map_or(self.job.allocated(), |step| step.allocated.as_ref())
    }

    fn tres(&self) -> &pb::Tres {
        self.allocated().unwrap_or(&self.job.spec.requested)
    }

    fn requested(&self) -> &pb::Tres {
        if self.step.is_some() { self.tres() } else { &self.job.spec.requested }
    }

    fn file(&self, stream: Stream) -> Cell<'_> {
        self.own(if self.expand_patterns {
            self.job.path(stream)
        } else {
            self.job.pattern(stream).map(|pattern| self.job.in_work_dir(pattern))
        })
    }
}

pub fn print_field_names() -> Result {
    FieldList::of("Fields", FIELDS).print_names();
    Err(Failure::silent(0))
}
