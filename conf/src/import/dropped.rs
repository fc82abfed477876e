//! Why a setting that no stage took has no place in `muster.toml`.

use std::path::Path;

use super::{Draft, Settings};
use crate::error::nearest;

/// Keys, or the starts of keys with `*`, and the reason for all of them.
const REASONS: &[(&str, &str)] = &[
    (
        "Auth* CryptoType CredType JobCredential* Hash* TLS*",
        "daemons trust each other through the key from `muster keygen`",
    ),
    (
        "AccountingStor* JobAcctGather* DefaultStorage* MaxDBDMsgs",
        "accounting is built in and always on, with no database server",
    ),
    ("JobComp*", "ended jobs are in sacct, and `hooks.events` can pass them on"),
    ("AcctGather* ExtSensors* PowerP* CpuFreq*", "Muster manages no energy, and measures only that of GPUs"),
    (
        "ProctrackType TaskPlugin* CgroupPlugin LaunchType CpuBind",
        "tasks are always tracked and bound to their cores, in cgroups where there are any",
    ),
    (
        "SlurmctldLogFile SlurmdLogFile SlurmctldDebug SlurmdDebug SlurmctldSyslogDebug SlurmdSyslogDebug SlurmSchedLog* DebugFlags LogTimeFormat",
        "the daemons log to standard error, which systemd keeps in the journal",
    ),
    ("StateSaveLocation", "Muster keeps its store in `state_dir`, a folder of its own on a local disk"),
    ("SlurmdSpoolDir", "each node keeps its records in `spool_dir`, a folder of Muster's own"),
    ("SlurmctldPidFile SlurmdPidFile", "the daemons stay in the foreground"),
    ("SlurmctldPort", "Muster has its own `port`, so that it can be tried beside Slurm"),
    (
        "SlurmdPort Port NodeAddr BcastAddr TreeWidth RoutePlugin CommunicationParameters",
        "nodes call the controller, and tell it their address",
    ),
    ("SlurmUser SlurmdUser", "the daemons run as root; list other administrators in `admins`"),
    ("SlurmctldTimeout SlurmctldPrimary*", "Muster has one controller; running jobs go on while it is down"),
    (
        "MessageTimeout TCPTimeout EioTimeout BatchStartTimeout CompleteWait EpilogMsgTime GetEnvTimeout KeepAliveTime UnkillableStep* GroupUpdate* InactiveLimit",
        "Muster's own time-outs need no tuning",
    ),
    ("ReturnToService", "a node that comes back is used again, unless it was drained"),
    ("GresTypes", "every resource in a group's `gres` counts, without being listed here"),
    (
        "CacheGroups SchedulerPort SchedulerRootFilter SchedulerAuth SallocDefaultCommand JobCheckpointDir CheckpointType MemLimitEnforce MsgAggregationParams Layouts",
        "Slurm has retired it too",
    ),
    (
        "PluginDir PlugStackConfig SlurmctldPlugstack PrEp* MCS* NodeFeaturesPlugins BurstBuffer* CoreSpecPlugin Switch* MpiParams",
        "Muster has no plugins",
    ),
    ("JobSubmitPlugins CliFilter*", "write their rules under [rules], or as a program in `hooks.submit`"),
    ("UsePAM", "tasks have no PAM session; to keep users without a job off the nodes, set ssh.require_job"),
    ("Topology", "Muster has one topology; list the nodes under [topology.nodes]"),
    ("TopologyParam", "there is no topology"),
    ("LinkSpeed", "placement does not look at it, in Slurm or in Muster"),
    (
        "PriorityWeightTRES PriorityWeightAssoc PriorityParameters PrioritySite* PriorityCalcPeriod FairShareDampeningFactor",
        "priority is made of age, fair share, size, partition and QOS alone",
    ),
    (
        "PriorityUsageResetPeriod",
        "usage and budgets are reset only by `sacctmgr modify account root set RawUsage=0`, which cron can run",
    ),
    ("Priority*", "PriorityType is not multifactor, so Slurm did not use it either"),
    ("SchedulerTimeSlice PreemptExemptTime PreemptParameters", "Muster preempts at once, and has no time-slicing"),
    (
        "ResumeRate SuspendRate SuspendTimeout ResumeFailProgram SuspendExcStates",
        "Muster launches a job's nodes together, and suspends those that fail to boot",
    ),
    ("ResvProlog ResvEpilog", "use `hooks.events`, which runs on the controller"),
    ("SrunProlog SrunEpilog", "give --prolog and --epilog to srun"),
    ("PrivateData", "all users can see all jobs and nodes, but no one else's script or environment"),
    (
        "MemSpecLimit CoreSpecCount CpuSpecList AllowSpecResourcesUsage",
        "to keep some for the system, declare less `memory` or fewer `cpus`",
    ),
    ("DefMemPerNode DenyAccounts DenyQos", "Slurm ignores it beside DefMemPerCPU or an Allow list"),
    ("Reason", "the node is not down"),
    ("ExclusiveUser", "jobs can ask for it with --exclusive=user"),
    ("PropagateResourceLimits*", "jobs choose with --propagate, and the locked-memory limit is always the node's"),
    (
        "AllocNodes Alternate Bcast* DisableRootJobs Federation* Frontend* HealthCheckNodeState InteractiveStepOptions JobFileAppend KillOnBadExit LLN MailDomain MaxCPUsPer* MaxJobId MaxBatchRequeue MaxStepCount MaxTasksPerNode OverTimeLimit PowerDownOnIdle PropagatePrioProcess ReconfigFlags ReqResv ResvOverRun SelectTypeParameters SlurmctldParameters TmpFS TrackWCKey VSizeFactor WaitTime X11Parameters EpilogTimeout",
        "Muster has no such setting",
    ),
];

/// The keys whose misspelling would change what the cluster does.
const CARRIED: &str = "ClusterName SlurmctldHost NodeName PartitionName Nodes CPUs RealMemory Sockets CoresPerSocket \
    ThreadsPerCore Gres Features Weight State Default MaxTime DefaultTime DefMemPerCPU SelectType Licenses Prolog Epilog";

const FILES: [(&str, &str); 4] = [
    ("cgroup.conf", "jobs are confined wherever cgroup v2 allows"),
    ("job_submit.lua", "write its rules under [rules], and any that do not fit as a program in `hooks.submit`"),
    ("plugstack.conf", "Muster has no plugins"),
    ("slurmdbd.conf", "accounting is built in; `accounting.keep_history` says for how long"),
];

/// Slurm's other files beside `slurm.conf`.
pub(super) fn report_files(path: &Path, draft: &mut Draft) {
    for (file, why) in
        FILES.map(|(name, why)| (path.with_file_name(name), why)).into_iter().filter(|(file, _)| file.exists())
    {
        draft.leave_out_file(&file, why);
    }
}

pub(super) fn report(settings: Settings, draft: &mut Draft) {
    for (key, setting) in settings.rest() {
        let covers = |pattern: &str| match pattern.to_ascii_lowercase().split_once('*') {
            Some((start, _)) => key.starts_with(start),
            None => pattern.eq_ignore_ascii_case(&key),
        };
        match (REASONS.iter().find(|(keys, _)| keys.split(' ').any(covers)), nearest(&key, CARRIED.split_whitespace()))
        {
            (Some((_, why)), _) => draft.leave_out(&setting, why),
            (None, Some(near)) if near.eq_ignore_ascii_case(&key) => {
                draft.leave_out(&setting, "it does not belong on this line; is a \\ missing from the line before?");
            }
            (None, Some(near)) => draft.leave_out(&setting, &format!("unknown key; did you mean {near}?")),
            (None, None) => draft.leave_out(&setting, "unknown key"),
        }
    }
}
