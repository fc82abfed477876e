//! Nodes and licences.

use muster_proto::pb;

use super::partitions::Partition;
use super::{Flags, InVersion, Number, Version};
use crate::names;
use crate::view::{node, tres};

objects! {
    Node {
        active_features: Vec<String>, address: String, alloc_cpus: u32, alloc_idle_cpus: u32, alloc_memory: u64,
        architecture: String, boards: u32, boot_time: Number, burstbuffer_network_address: String, cert_flags: Flags,
        cluster_name: String, comment: String, cores: u32, cpu_binding: u32, cpu_load: u64, cpus: u32,
        effective_cpus: u32, energy: Energy, extra: String, features: Vec<String>, free_mem: Number, gpu_spec: String,
        gres: String, gres_drained: String, gres_used: String, hostname: String, instance_id: String,
        instance_type: String, last_busy: Number, mcs_label: String, name: String, next_state_after_reboot: Flags,
        operating_system: String, owner: String, partitions: Vec<String>, port: u32, real_memory: u64, reason: String,
        reason_changed_at: Number, reason_set_by_user: String, res_cores_per_gpu: u32, reservation: String,
        resume_after: Number, slurmd_start_time: Number, sockets: u32, specialized_cores: u32,
        specialized_cpus: String, specialized_memory: u64, state: Flags, suspend_time: Number, temporary_disk: u64,
        threads: u32, tls_cert_last_renewal: Number, topology: String, tres: String, tres_used: String,
        version: String, weight: u32, power: Empty, external_sensors: Empty, tres_weighted: f64,
    }
    Empty {}
    Energy {
        average_watts: u32, base_consumed_energy: u64, consumed_energy: u64, current_watts: Number,
        last_collected: i64, previous_consumed_energy: u64,
    }

    /// A line of `sinfo`: nodes of one partition that read the same.
    Summary {
        cluster: String, comment: String, cores: Range, cpus: SummaryCpus, disk: Range, extra: String,
        features: Features, gres: Gres, memory: SummaryMemory, node: State, nodes: SummaryNodes,
        partition: InVersion<Partition>, port: u32, reason: Reason, reason_set_by_user: String, reservation: String,
        resource_spec: ResourceSpec, sockets: Range, threads: Range, weight: Range,
    }
    Range { minimum: u64, maximum: u64 }
    Counts { allocated: u64, idle: u64, other: u64, total: u64 }
    SummaryCpus { #[serde(flatten)] each: Range, #[serde(flatten)] counts: Counts, load: Range, per_node: PerNode }
    PerNode { max: Number }
    SummaryMemory { #[serde(flatten)] each: Range, allocated: u64, free: FreeMemory }
    FreeMemory { minimum: Number, maximum: Number }
    SummaryNodes { #[serde(flatten)] counts: Counts, nodes: Vec<String>, hostnames: Vec<String>, addresses: Vec<String> }
    State { state: Flags }
    Features { total: String, active: String }
    Gres { total: String, used: String }
    Reason { description: String, time: i64 }
    ResourceSpec { cpus: String, memory: u64 }

    #[serde(rename_all = "PascalCase")]
    License {
        license_name: String, total: u64, used: u64, free: u64, remote: bool, reserved: u64, last_consumed: u64,
        last_deficit: u64, last_update: i64, nodes: String,
    }
}

pub fn node(info: &pb::NodeInfo, partitions: Vec<String>, cluster: &str, version: Version) -> InVersion<Node> {
    version.of(Node {
        active_features: info.features.clone(),
        address: info.address.clone(),
        alloc_cpus: info.allocated_cpus,
        alloc_idle_cpus: info.cpus.saturating_sub(info.allocated_cpus),
        alloc_memory: info.allocated_memory,
        architecture: info.arch.clone(),
        boards: 1,
        boot_time: info.boot_time.into(),
        cluster_name: cluster.into(),
        comment: info.comment.clone(),
        cores: node::cores_per_socket(info),
        cpu_load: (info.load * 100.0).round() as u64,
        cpus: info.cpus,
        effective_cpus: info.cpus,
        features: info.features.clone(),
        free_mem: info.responding.then_some(info.free_memory).into(),
        gres: node::gres(info),
        gres_drained: "N/A".into(),
        gres_used: node::gres_used(info),
        hostname: info.name.clone(),
        instance_id: info.instance.clone(),
        last_busy: info.last_busy_time.into(),
        name: info.name.clone(),
        operating_system: info.os.clone(),
        next_state_after_reboot: info
            .reboot
            .iter()
            .filter(|reboot| reboot.next_state.is_some())
            .map(next_state)
            .collect(),
        resume_after: (info.resume_time > 0).then_some(info.resume_time).into(),
        partitions,
        real_memory: info.memory,
        reason: info.reason.clone(),
        reason_changed_at: info.reason_time.into(),
        reason_set_by_user: reason_user(info).into(),
        reservation: info.reservation.clone(),
        slurmd_start_time: info.agent_start_time.into(),
        sockets: info.sockets,
        state: node::states(info),
        temporary_disk: info.tmp_disk,
        threads: 1,
        topology: info.topology.clone(),
        tres: tres::text(&node::tres([info], false)),
        tres_used: node::tres_in_use(info),
        version: info.version.clone(),
        weight: info.weight,
        ..Node::default()
    })
}

fn next_state(reboot: &pb::RebootInfo) -> &'static str {
    if reboot.next_state() == pb::NextState::Down { "DOWN" } else { "RESUME" }
}

pub fn reason_user(info: &pb::NodeInfo) -> &'static str {
    if info.reason.is_empty() { "" } else { names::user(info.reason_uid) }
}

pub fn license(info: &pb::LicenseInfo, version: Version) -> InVersion<License> {
    let pb::LicenseInfo { name, total, used, .. } = info.clone();
    version.of(License { license_name: name, total, used, free: total.saturating_sub(used), ..License::default() })
}
