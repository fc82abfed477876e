//! The configuration under Slurm's names, for `scontrol show config` and the tools that read it.

use std::collections::BTreeSet;
use std::path::PathBuf;

use muster_conf::{Order, Policy, Preempt, PreemptMode, TopologyKind};
use muster_core::State;
use muster_model::{Span, Timestamp, clock};
use muster_proto::pb;
use muster_wire::cluster::preempt_mode_name;

pub fn settings(state: &State, started: Timestamp) -> Vec<pb::Setting> {
    let config = &state.config;
    let jobs = &config.jobs;
    let scheduling = &config.scheduling;
    let hooks = &config.hooks;
    let secs = |span: Span| format!("{} sec", span.secs());
    let or_null = |text: String| if text.is_empty() { "(null)".into() } else { text };
    let path =
        |path: &Option<PathBuf>| or_null(path.as_ref().map(|path| path.display().to_string()).unwrap_or_default());
    let choose = |condition: bool, yes: &str, no: &str| String::from(if condition { yes } else { no });
    let gres: BTreeSet<&str> = state.nodes().iter().flat_map(|node| &node.offer.gres).map(|gres| &*gres.name).collect();
    let mut tres: Vec<String> = ["cpu", "mem", "node", "billing"].map(String::from).into();
    tres.extend(gres.iter().map(|name| format!("gres/{name}")));
    tres.extend(config.licenses.keys().map(|name| format!("license/{name}")));
    let licenses: Vec<String> =
        config.licenses.keys().map(|name| format!("{name}:{}", state.license_total(name).unwrap_or(0))).collect();
    let preempt = match scheduling.preempt {
        Preempt::Off => "(null)",
        Preempt::Partition => "preempt/partition_prio",
        Preempt::Qos => "preempt/qos",
    };
    let topology = match state.leaf_size().map(|_| config.topology.kind) {
        None => "topology/flat",
        Some(TopologyKind::Tree) => "topology/tree",
        Some(TopologyKind::Block) => "topology/block",
    };
    let mut all = vec![
        ("AccountingStorageEnforce", choose(config.accounting.require_account, "associations,limits,qos", "limits")),
        ("AccountingStorageTRES", tres.join(",")),
        // Tools look for this to tell whether sacct will answer.
        ("AccountingStorageType", "accounting_storage/slurmdbd".into()),
        ("AuthAltTypes", choose(config.rest.is_some(), "auth/jwt", "(null)")),
        // In seconds since 1970. A command shows it in its own time zone.
        ("BOOT_TIME", started.secs().to_string()),
        ("ClusterName", config.cluster.clone()),
        ("DependencyParameters", choose(jobs.kill_invalid_dependents, "kill_invalid_depend", "(null)")),
        ("EnforcePartLimits", choose(jobs.enforce_partition_limits, "ANY", "NO")),
        ("Epilog", path(&hooks.epilog)),
        ("FirstJobId", jobs.first_id.to_string()),
        ("GresTypes", or_null(gres.into_iter().collect::<Vec<_>>().join(","))),
        ("JobAcctGatherFrequency", config.accounting.sample_interval.secs().to_string()),
        ("JobAcctGatherType", "jobacct_gather/cgroup".into()),
        ("JobRequeue", u8::from(jobs.requeue).to_string()),
        ("KillWait", secs(jobs.kill_wait)),
        ("LaunchParameters", choose(jobs.interactive_step, "use_interactive_step", "(null)")),
        ("Licenses", or_null(licenses.join(","))),
        ("MailProg", path(&hooks.mail)),
        ("MaxArraySize", jobs.max_array_size.to_string()),
        ("MaxJobCount", jobs.max_count.to_string()),
        ("MinJobAge", secs(jobs.keep_ended)),
        ("MpiDefault", format!("{:?}", jobs.default_mpi).to_lowercase()),
        ("NEXT_JOB_ID", (state.counters.last_job + 1).max(jobs.first_id).to_string()),
        (
            "PreemptMode",
            preempt_mode_name(if scheduling.preempt == Preempt::Off {
                PreemptMode::Off
            } else {
                scheduling.preempt_mode
            })
            .into(),
        ),
        ("PreemptType", preempt.into()),
        ("PriorityDecayHalfLife", clock::long(scheduling.half_life.secs())),
        ("PriorityFavorSmall", choose(scheduling.favor_small, "yes", "no")),
        ("PriorityMaxAge", clock::long(scheduling.max_age.secs())),
        (
            "PriorityType",
            choose(scheduling.order == Some(Order::Multifactor), "priority/multifactor", "priority/basic"),
        ),
        ("PriorityWeightAge", scheduling.weights.age.to_string()),
        ("PriorityWeightFairShare", scheduling.weights.fair_share.to_string()),
        ("PriorityWeightJobSize", scheduling.weights.size.to_string()),
        ("PriorityWeightPartition", scheduling.weights.partition.to_string()),
        ("PriorityWeightQOS", scheduling.weights.qos.to_string()),
        ("PrivateData", "none".into()),
        ("Prolog", path(&hooks.prolog)),
        ("SchedulerType", choose(scheduling.policy == Policy::Fcfs, "sched/builtin", "sched/backfill")),
        ("SelectType", "select/cons_tres".into()),
        ("SelectTypeParameters", choose(jobs.schedule_memory, "CR_CORE_MEMORY", "CR_CORE")),
        ("SLURM_VERSION", "26.05.0".into()),
        ("SlurmctldPort", config.port.to_string()),
        ("SlurmdSpoolDir", config.spool_dir.display().to_string()),
        ("SlurmdTimeout", secs(config.node_timeout)),
        ("SrunPortRange", config.srun_ports.map_or("0-0".into(), |(first, last)| format!("{first}-{last}"))),
        ("StateSaveLocation", config.state_dir.display().to_string()),
        ("SuspendTime", config.idle_timeout.finite().map_or("INFINITE".into(), secs)),
        ("TaskEpilog", path(&hooks.task_epilog)),
        ("TaskProlog", path(&hooks.task_prolog)),
        ("TopologyPlugin", topology.into()),
    ];
    let hosts: Vec<String> = (0..config.controller.len()).map(|index| format!("SlurmctldHost[{index}]")).collect();
    all.extend(hosts.iter().map(String::as_str).zip(config.controller.iter().cloned()));
    all.push(match (jobs.default_memory_per_cpu, jobs.default_memory_per_node) {
        (Some(memory), _) => ("DefMemPerCPU", memory.0.to_string()),
        (None, memory) => ("DefMemPerNode", memory.map_or("UNLIMITED".into(), |memory| memory.0.to_string())),
    });
    all.sort_by_key(|(name, _)| name.to_lowercase());
    all.into_iter().map(|(name, value)| pb::Setting { name: name.into(), value }).collect()
}
