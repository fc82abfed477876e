//! What `sinfo` and `scontrol` show of the cluster.

use super::{Flags, Number};

objects! {
    Node {
        active_features: Vec<String>, address: String, alloc_cpus: u32, alloc_idle_cpus: u32, alloc_memory: u64,
        architecture: String, boards: u32, boot_time: Number, comment: String, cores: u32, cpu_load: u64, cpus: u32,
        effective_cpus: u32, features: Vec<String>, free_mem: Number, gres: String, gres_drained: String,
        gres_used: String, hostname: String, instance_id: String, last_busy: Number, name: String,
        operating_system: String, partitions: Vec<String>, real_memory: u64, reason: String, reason_changed_at: Number,
        reason_set_by_user: String, reservation: String, slurmd_start_time: Number, sockets: u32, state: Flags,
        temporary_disk: u64, threads: u32, tres: String, tres_used: String, version: String, weight: u32,
    }

    Partition {
        name: String, cluster: String, flags: Flags, nodes: PartitionNodes, accounts: Accounts, groups: Groups,
        qos: Qos, tres: PartitionTres, cpus: PartitionCpus, defaults: Defaults, grace_time: u64,
        preempt_mode: Vec<String>, maximums: Maximums, minimums: Minimums, partition: State, priority: Priority,
    }
    PartitionNodes { allowed_allocation: String, configured: String, total: u64 }
    Accounts { allowed: String, deny: String }
    Groups { allowed: String }
    Qos { allowed: String, deny: String, assigned: String }
    PartitionTres { billing_weights: String, configured: String }
    PartitionCpus { task_binding: Flags, total: u64 }
    Defaults { partition_memory_per_cpu: Number, partition_memory_per_node: Number, time: Number }
    Maximums { partition_memory_per_cpu: Number, partition_memory_per_node: Number, nodes: Number, time: Number }
    Minimums { nodes: u32 }
    State { state: Flags }
    Priority { job_factor: u32, tier: u32 }

    /// A line of `sinfo`: nodes of one partition that read the same.
    Summary {
        cluster: String, comment: String, cores: Range, cpus: SummaryCpus, disk: Range, features: Features, gres: Gres,
        memory: SummaryMemory, node: State, nodes: SummaryNodes, partition: Partition, reason: Reason,
        reservation: String, sockets: Range, threads: Range, weight: Range,
    }
    Range { minimum: Option<u64>, maximum: Option<u64> }
    Counts { allocated: u64, idle: u64, other: u64, total: u64 }
    SummaryCpus { #[serde(flatten)] each: Range, #[serde(flatten)] counts: Counts, load: Range }
    SummaryMemory { #[serde(flatten)] each: Range, allocated: u64 }
    SummaryNodes { #[serde(flatten)] counts: Counts, nodes: Vec<String>, hostnames: Vec<String>, addresses: Vec<String> }
    Features { total: String, active: String }
    Gres { total: String, used: String }
    Reason { description: String, time: i64, user: String }

    Reservation {
        name: String, accounts: String, core_count: u32, end_time: Number, flags: Vec<String>, node_count: u32,
        node_list: String, partition: String, start_time: Number, tres: String, users: String,
    }

    #[serde(rename_all = "PascalCase")]
    License { license_name: String, total: u64, used: u64, free: u64, remote: bool, reserved: u64 }

    Setting { name: String, value: String }

    Ping {
        hostname: String, pinged: &'static str, responding: bool, status: String, latency: u64, mode: String,
        primary: bool,
        /// This and the next are Muster's own, where there are several controllers.
        #[serde(skip_serializing_if = "Option::is_none")]
        role: Option<&'static str>,
        #[serde(skip_serializing_if = "Option::is_none")]
        commits_behind: Option<u64>,
    }
}
