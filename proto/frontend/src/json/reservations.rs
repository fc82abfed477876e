//! A reservation.

use muster_proto::pb;

use super::{InVersion, Number, Version};

objects! {
    Reservation {
        name: String, accounts: String, burst_buffer: String, core_count: u32, core_specializations: Vec<Cores>,
        end_time: Number, features: String, flags: Vec<String>, groups: String, licenses: String, max_start_delay: u32,
        node_count: u32, node_list: String, partition: String, purge_completed: PurgeCompleted, start_time: Number,
        tres: String, users: String, watts: Number,
    }
    Cores { node: String, core: String }
    PurgeCompleted { time: Number }
}

pub fn reservation(info: &pb::ReservationInfo, version: Version) -> InVersion<Reservation> {
    version.of(Reservation {
        name: info.name.clone(),
        accounts: info.accounts.join(","),
        core_count: info.cpus,
        end_time: info.end_time.into(),
        // Its nodes are never exchanged for others.
        flags: info.flags.iter().cloned().chain(["SPEC_NODES".into()]).collect(),
        groups: info.groups.join(","),
        node_count: info.node_count,
        node_list: info.nodes.clone(),
        partition: info.partition.clone(),
        start_time: info.start_time.into(),
        tres: format!("cpu={}", info.cpus),
        users: info.users.join(","),
        ..Reservation::default()
    })
}
