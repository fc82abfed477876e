//! How the versions differ. Typed clients refuse a body of another version than theirs.

use serde_json::json;

use super::versions::Change::{self, Dropped, New, Was};
use super::versions::Differs;
use super::{accounts, controllers, history, nodes, partitions, queue, reservations};

macro_rules! differences {
    ($($type:ty: $($change:expr => $($path:literal)+),+;)*) => {$(
        impl Differs for $type {
            const DIFFERENCES: &[(Change, &[&str])] = &[$(($change, &[$($path),+])),+];
        }
    )*};
}

differences! {
    queue::Job:
        New(43) => "stdin_expanded" "stdout_expanded" "stderr_expanded" "licenses_allocated" "segment_size",
        New(44) => "step_id" "submit_line",
        New(45) => "container_type" "memory_update_delay" "memory_update_margin",
        Dropped(45) => "power",
        Was(45, || json!(["CORE"])) => "job_resources/select_type";
    history::Job:
        New(43) => "segment_size" "reservation/requested",
        New(45) => "exclusive" "oversubscribe" "sluid" "original_sluid";
    history::Step:
        New(43) => "time/limit" "step/stdin" "step/stdout" "step/stderr"
            "step/stdin_expanded" "step/stdout_expanded" "step/stderr_expanded",
        New(45) => "submit_line",
        Dropped(45) => "pid";
    nodes::Node:
        New(43) => "topology" "cert_flags" "tls_cert_last_renewal",
        New(45) => "suspend_time",
        Dropped(45) => "power" "external_sensors" "tres_weighted";
    partitions::Partition:
        New(43) => "topology",
        New(45) => "flags" "preempt_mode" "partition/exclusive" "partition/oversubscribe",
        Was(45, || json!(0)) => "cpus/task_binding";
    nodes::License: New(44) => "Nodes";
    reservations::Reservation: Dropped(45) => "watts";
    accounts::Cluster: Dropped(45) => "select_plugin";
    accounts::User: New(44) => "default/qos";
    controllers::Ping: New(45) => "status", Dropped(45) => "pinged" "mode";
    controllers::AccountingPing: New(45) => "status";
}

#[cfg(test)]
mod tests {
    use serde::Serialize;

    use super::*;

    fn paths_that_are_missing<T: Differs + Serialize>(object: T) -> Vec<&'static str> {
        let value = serde_json::to_value(object).unwrap();
        let paths = T::DIFFERENCES.iter().flat_map(|(_, paths)| paths.iter().copied());
        paths.filter(|path| value.pointer(&format!("/{path}")).is_none()).collect()
    }

    #[test]
    fn every_path_of_the_table_is_a_key() {
        let missing = [
            paths_that_are_missing(queue::Job { job_resources: Some(Default::default()), ..Default::default() }),
            paths_that_are_missing(history::Job::default()),
            paths_that_are_missing(history::Step::default()),
            paths_that_are_missing(nodes::Node::default()),
            paths_that_are_missing(partitions::Partition::default()),
            paths_that_are_missing(nodes::License::default()),
            paths_that_are_missing(reservations::Reservation::default()),
            paths_that_are_missing(accounts::Cluster::default()),
            paths_that_are_missing(accounts::User::default()),
            paths_that_are_missing(controllers::Ping::default()),
            paths_that_are_missing(controllers::AccountingPing::default()),
        ];
        assert_eq!(missing.concat(), [] as [&str; 0]);
    }
}
