//! The columns of `squeue`.

use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering};

use muster_model::clock;
use muster_proto::pb::{self, JobState};
use muster_slurm::state;

use crate::table::{Cell, Field};
use crate::view::job::{Job, Stream, tidy_hosts};
use crate::view::{NULL, or_null, size, tres};
use crate::{moment, rpc};

static EXPAND_PATTERNS: AtomicBool = AtomicBool::new(false);

pub fn set_expand_patterns(expand: bool) {
    EXPAND_PATTERNS.store(expand, Ordering::Relaxed);
}

pub struct Step {
    pub job: Rc<Job>,
    pub info: pb::StepInfo,
}

type J = Field<Job>;
type S = Field<Step>;

pub const JOB_FIELDS: &[J] = &[
    J::new("%a Account", "ACCOUNT", |j| Cell::or(&j.request().account, NULL)),
    J::new("AccrueTime", "ACCRUE_TIME", |j| Cell::Time(j.info.eligible_time)),
    J::new("AllocNodes", "ALLOC_NODES", |j| j.request().submit_host().into()),
    J::new("AllocSID", "ALLOC_SID", |j| j.info.submit_session.into()),
    J::new("%F ArrayJobID", "ARRAY_JOB_ID", array_id),
    J::new("%K ArrayTaskID", "ARRAY_TASK_ID", array_index),
    J::new("BatchFlag", "BATCH_FLAG", |j| j.is_batch().into()),
    J::new("%B BatchHost", "EXEC_HOST", |j| j.run().map_or("n/a", |run| &run.batch_host).into()),
    J::new("Cluster", "CLUSTER", |_| rpc::known_cluster_name().into()),
    J::new("%o Command", "COMMAND", |j| Cell::or(&j.request().command, NULL)),
    J::new("%k Comment", "COMMENT", |j| Cell::or(&j.request().comment, NULL)),
    J::new("ReqSwitch", "REQ_SWITCH", |j| j.request().switches().into()),
    J::new("Wait4Switch", "WAIT4SWITCH", |j| clock::short(j.request().switch_wait()).into()),
    J::new("SegmentSize", "SEGMENT_SIZE", |j| j.request().segment().into()),
    J::new("%O Contiguous", "CONTIGUOUS", |j| j.request().contiguous().into()),
    J::new("%I Cores", "CORES_PER_SOCKET", |j| or(j.request().cores_per_socket, "*")),
    J::new("CPUsPerTask cpus-per-task", "CPUS_PER_TASK", |j| j.cpus_per_task().into()),
    J::new("cpus-per-tres", "CPUS_PER_TRES", |j| or(j.cpus_per_tres(), "N/A")),
    J::new("Deadline", "DEADLINE", |j| Cell::Time(j.request().deadline())),
    J::new("%E Dependency", "DEPENDENCY", |j| or_null(&j.info.dependency).into()),
    J::new("DerivedEC", "DERIVED_EC", |j| crate::view::job::exit_text(j.run().and_then(|run| run.derived_exit)).into()),
    J::new("EligibleTime", "ELIGIBLE_TIME", |j| Cell::Time(j.info.eligible_time)),
    J::new("%e EndTime", "END_TIME", |j| Cell::Time(j.info.end_time)),
    J::new("%x ExcNodes", "EXC_NODES", |j| tidy_hosts(j.request().exclude()).into()),
    J::new("Exclusive", "EXCLUSIVE", |j| j.exclusivity().into()),
    J::new("exit_code", "EXIT_CODE", |j| crate::view::job::exit_text(j.info.exit).into()),
    J::new("%f Feature", "FEATURES", |j| Cell::or(&j.request().constraint, NULL)),
    J::new("%G GroupID", "GROUP", |j| j.spec.gid.into()),
    J::new("%g GroupName", "GROUP", |j| j.group().into()),
    J::new("HetJobID PackJobID", "HET_JOB_ID", |j| or(j.info.het.map(|het| het.leader), "N/A")),
    J::new("HetJobIDSet PackJobIDSet", "HET_JOB_ID_SET", |j| or(j.het_ids(), "N/A")),
    J::new("HetJobOffset PackJobOffset", "HET_JOB_OFFSET", |j| or(j.info.het.map(|het| het.offset), "N/A")),
    J::new("%i JobArrayID", "JOBID", |j| Cell::ranked(j.rank(), j.label())),
    J::new("%A JobID", "JOBID", |j| j.info.id.into()),
    J::new("%W Licenses", "LICENSES", |j| Cell::or(&j.request().licenses, NULL)),
    J::new("LicensesAlloc", "LICENSES_ALLOC", |j| or(j.run().and(j.request().licenses.as_ref()), NULL)),
    J::new("MaxCPUs", "MAX_CPUS", |j| j.tres().cpus.into()),
    J::new("MaxNodes", "MAX_NODES", |j| j.request().max_nodes.map_or(j.tres().nodes, u64::from).into()),
    J::new("mem-per-tres", "MEM_PER_TRES", |j| or(j.memory_per_tres(), "N/A")),
    J::new("%c MinCpus", "MIN_CPUS", |j| j.min_cpus_per_node().into()),
    J::new("%m MinMemory", "MIN_MEMORY", |j| Cell::ranked(j.min_memory(), size::mib(j.min_memory()))),
    J::new("MinTime", "TIME_MIN", |j| Cell::Span(j.request().time_min())),
    J::new("%d MinTmpDisk", "MIN_TMP_DISK", |j| {
        Cell::ranked(j.request().tmp_disk(), size::mib(j.request().tmp_disk()))
    }),
    J::new("%j Name", "NAME", |j| j.name().into()),
    J::new("%y Nice", "NICE", |j| j.request().nice().into()),
    J::new("%N NodeList Nodes", "NODELIST", |j| j.nodes().into()),
    J::new("NTPerNode", "NTASKS_PER_NODE", |j| j.request().tasks_per_node().into()),
    J::new("NTPerSocket", "NTASKS_PER_SOCKET", |j| or(j.request().tasks_per_socket, "N/A")),
    J::new("%C NumCPUs", "CPUS", |j| j.tres().cpus.into()),
    J::new("%D NumNodes", "NODES", |j| j.tres().nodes.into()),
    J::new("NumTasks", "TASKS", |j| j.tasks().into()),
    J::new("%h OverSubscribe Shared", "OVER_SUBSCRIBE", |j| j.sharing().into()),
    J::new("%P Partition", "PARTITION", |j| j.partition().into()),
    J::new("PendingTime", "PENDING_TIME", |j| {
        let until = if j.is_pending() {
            moment::now()
        } else if j.run().is_some() {
            j.info.start_time
        } else {
            j.info.end_time
        };
        (until - j.info.submit_time).max(0).into()
    }),
    J::new("Prefer", "PREFER", |j| Cell::or(&j.request().prefer, NULL)),
    J::new("%p Priority", "PRIORITY", |j| Cell::Fraction(j.info.priority)),
    J::new("%Q PriorityLong", "PRIORITY", |j| j.info.priority.into()),
    J::new("%q QOS", "QOS", |j| Cell::or(&j.request().qos, NULL)),
    J::new("%r Reason", "REASON", |j| j.reason().into()),
    J::new("%R ReasonList", "NODELIST(REASON)", |j| match j.state() {
        JobState::Pending
        | JobState::SpecialExit
        | JobState::Failed
        | JobState::Timeout
        | JobState::OutOfMemory
        | JobState::Deadline => ["(", j.reason(), ")"].concat().into(),
        _ => j.nodes().into(),
    }),
    J::new("%n ReqNodes", "REQ_NODES", |j| tidy_hosts(j.request().nodelist()).into()),
    J::new("Requeue", "REQUEUE", |j| j.request().requeue().into()),
    J::new("%v Reservation", "RESERVATION", |j| Cell::or(&j.request().reservation, NULL)),
    J::new("RestartCnt", "RESTART_COUNT", |j| j.info.restarts.into()),
    J::new("%Y SchedNodes", "SCHEDNODES", |j| or_null(&j.info.planned_nodes).into()),
    J::new("%z SCT", "S:C:T", |j| {
        format!("{}:{}:*", or(j.request().sockets_per_node, "*").text(), or(j.request().cores_per_socket, "*").text())
            .into()
    }),
    J::new("%H Sockets", "SOCKETS_PER_NODE", |j| or(j.request().sockets_per_node, "*")),
    J::new("%S StartTime", "START_TIME", |j| Cell::Time(j.info.start_time)),
    J::new("%T State", "STATE", |j| state::name(j.state()).into()),
    J::new("%t StateCompact", "ST", |j| state::code(j.state()).into()),
    J::new("StdErr", "STDERR", |j| file(j, Stream::Error)),
    J::new("StdIn", "STDIN", |j| file(j, Stream::Input)),
    J::new("StdOut", "STDOUT", |j| file(j, Stream::Output)),
    J::new("%V SubmitTime", "SUBMIT_TIME", |j| Cell::Time(j.info.submit_time)),
    J::new("%L TimeLeft", "TIME_LEFT", |j| limit(j.info.time_limit, j.info.elapsed)),
    J::new("%l TimeLimit", "TIME_LIMIT", |j| limit(j.info.time_limit, 0)),
    J::new("%M TimeUsed", "TIME", |j| Cell::Span(j.info.elapsed)),
    J::new("tres-alloc tres", "TRES_ALLOC", |j| tres::text(j.tres()).into()),
    J::new("tres-per-job", "TRES_PER_JOB", |j| or(j.tres_per_job(), "N/A")),
    J::new("%b tres-per-node Gres", "TRES_PER_NODE", |j| or(j.tres_per_node(), "N/A")),
    J::new("tres-per-task", "TRES_PER_TASK", |j| or(j.tres_per_task(), "N/A")),
    J::new("%U UserID", "UID", |j| j.spec.uid.into()),
    J::new("%u UserName", "USER", |j| j.user().into()),
    J::new("%w WCKey", "WCKEY", |j| Cell::or(&j.request().wckey, NULL)),
    J::new("%Z WorkDir", "WORK_DIR", |j| j.request().work_dir().into()),
    J::new("admin_comment", "ADMIN_COMMENT", |j| Cell::or(&j.request().admin_comment, NULL)),
    J::fixed("AssocID", "ASSOC_ID", "0"),
    J::fixed("BoardsPerNode", "BOARDS_PER_NODE", "0"),
    J::fixed("BurstBuffer", "BURST_BUFFER", NULL),
    J::fixed("BurstBufferState", "BURST_BUFFER_STATE", NULL),
    J::fixed("ClusterFeature", "CLUSTER_FEATURES", NULL),
    J::new("Container", "CONTAINER", |j| or_null(&j.images()).to_owned().into()),
    J::fixed("ContainerID", "CONTAINER_ID", NULL),
    J::fixed("%X CoreSpec", "CORE_SPEC", "N/A"),
    J::new("CronJob", "CRON_JOB", |j| if j.request().cron_times.is_some() { "Yes" } else { "No" }.into()),
    J::fixed("DelayBoot", "DELAY_BOOT", "0:00"),
    J::fixed("LastSchedEval", "LAST_SCHED_EVAL", "N/A"),
    J::fixed("MCSLabel", "MCSLABEL", NULL),
    J::fixed("Network", "NETWORK", NULL),
    J::fixed("NTPerBoard", "NTASKS_PER_BOARD", "0"),
    J::fixed("NTPerCore", "NTASKS_PER_CORE", "N/A"),
    J::fixed("Origin", "ORIGIN", "NA"),
    J::fixed("OriginRaw", "ORIGIN_RAW", "NA"),
    J::fixed("PreemptTime", "PREEMPT_TIME", "N/A"),
    J::fixed("Profile", "PROFILE", "NotSet"),
    J::fixed("Reboot", "REBOOT", "0"),
    J::fixed("ResizeTime", "RESIZE_TIME", "N/A"),
    J::fixed("%s SelectJobInfo", "", ""),
    J::fixed("SiblingsActive", "ACTIVE_SIBLINGS", "NA"),
    J::fixed("SiblingsActiveRaw", "ACTIVE_SIBLINGS_RAW", "NA"),
    J::fixed("SiblingsViable", "VIABLE_SIBLINGS", "NA"),
    J::fixed("SiblingsViableRaw", "VIABLE_SIBLINGS_RAW", "NA"),
    J::fixed("Sluid", "SLUID", "N/A"),
    J::fixed("SPerBoard", "SOCKETS_PER_BOARD", "0"),
    J::fixed("system_comment", "SYSTEM_COMMENT", NULL),
    J::fixed("%J Threads", "THREADS_PER_CORE", "*"),
    J::fixed("tres-bind", "TRES_BIND", "N/A"),
    J::fixed("tres-freq", "TRES_FREQ", "N/A"),
    J::fixed("tres-per-socket", "TRES_PER_SOCKET", "N/A"),
];

pub const STEP_FIELDS: &[S] = &[
    S::new("ArrayJobID", "ARRAY_JOB_ID", |s| array_id(&s.job)),
    S::new("ArrayTaskID", "ARRAY_TASK_ID", |s| array_index(&s.job)),
    S::new("Cluster", "CLUSTER", |_| rpc::known_cluster_name().into()),
    S::new("JobID", "JOB_ID", |s| s.job.info.id.into()),
    S::new("%N Nodes NodeList", "NODELIST", |s| (&s.info.nodes).into()),
    S::new("NumCPUs", "NUM_CPUS", |s| s.info.allocated.as_ref().map(|tres| tres.cpus).into()),
    S::new("%A NumTasks", "TASKS", |s| s.info.tasks.into()),
    S::new("%P Partition", "PARTITION", |s| s.job.partition().into()),
    S::new("%S StartTime", "START_TIME", |s| Cell::Time(s.info.start_time)),
    S::new("%i StepID", "STEPID", |s| s.job.step_label(&s.info).into()),
    S::new("%j StepName Name", "NAME", |s| (&s.info.name).into()),
    S::new("StepState", "STATE", |s| state::name(s.info.state()).into()),
    S::new("%l TimeLimit", "TIME_LIMIT", |s| limit(s.info.time_limit, 0)),
    S::new("%M TimeUsed", "TIME", |s| Cell::Span((moment::now() - s.info.start_time).max(0) as u64)),
    S::new("%b tres-per-node", "TRES_PER_NODE", |s| or(s.job.tres_per_node(), "N/A")),
    S::new("tres-per-step", "TRES_PER_STEP", |s| {
        or(s.info.allocated.as_ref().map(|tres| tres::sorted(tres, false)), "N/A")
    }),
    S::new("%U UserID", "UID", |s| s.job.spec.uid.into()),
    S::new("%u UserName", "USER", |s| s.job.user().into()),
    S::fixed("Container", "CONTAINER", NULL),
    S::fixed("CPUFreq", "CPU_FREQ", "N/A"),
    S::fixed("Network", "NETWORK", NULL),
    S::fixed("ResvPort", "RESERVED_PORTS", NULL),
];

fn or<'a>(value: Option<impl Into<Cell<'a>>>, absent: &'a str) -> Cell<'a> {
    value.map_or(absent.into(), Into::into)
}

fn array_id(job: &Job) -> Cell<'_> {
    job.info.array.as_ref().map_or(job.info.id, |array| array.id).into()
}

fn array_index(job: &Job) -> Cell<'_> {
    or(job.info.array.as_ref().map(|array| array.index.map_or_else(|| job.waiting_indices().into(), Cell::from)), "N/A")
}

fn limit(seconds: u64, used: u64) -> Cell<'static> {
    let left = seconds.saturating_sub(used);
    if seconds == 0 { Cell::ranked(i64::MAX, "UNLIMITED") } else { Cell::ranked(left, clock::short(left)) }
}

fn file(job: &Job, stream: Stream) -> Cell<'_> {
    let typed = match stream {
        Stream::Input => job.request().stdin.as_ref(),
        Stream::Output => job.request().stdout.as_ref(),
        Stream::Error => job.request().stderr.as_ref().or(job.request().stdout.as_ref()),
    };
    let typed = typed.filter(|_| !EXPAND_PATTERNS.load(Ordering::Relaxed));
    or(typed.map(|pattern| job.in_work_dir(pattern)).or_else(|| job.path(stream)), "N/A")
}
