//! The variables that depend on the node or the task.

use std::fmt::Display;
use std::net::SocketAddr;

use muster_proto::pb::{self, GpuVendor};
use muster_proto::step::environment::Environment;
use muster_proto::step::variables::entries;

use super::placement::Seat;

const VISIBILITY: [(&str, GpuVendor); 2] =
    [("CUDA_VISIBLE_DEVICES", GpuVendor::Nvidia), ("ROCR_VISIBLE_DEVICES", GpuVendor::Amd)];

pub fn of_node(environment: &mut Environment, order: &pb::Supervise, node_index: u32, ranks: &[u32]) {
    environment.unset("AWS_BATCH_JOB_MAIN_NODE_PRIVATE_IPV4_ADDRESS");
    environment.overlay(entries(&order.environment));
    environment.set("SLURM_NODEID", node_index);
    environment.set("SLURM_GTIDS", joined(ranks));
    environment.set("SLURM_CPUS_ON_NODE", order.cores.len());
    environment.set("SLURM_TOPOLOGY_ADDR", &order.node);
    environment.set("SLURM_TOPOLOGY_ADDR_PATTERN", "node");
    environment.set("SLURM_PRIO_PROCESS", 0);
    if order.launch.is_none() || environment.get("HOSTNAME").is_some() {
        environment.set("HOSTNAME", nix::unistd::gethostname().unwrap_or_default().display());
    }
    if let Some(srun) = order.launch.as_ref().and_then(|launch| launch.srun.parse::<SocketAddr>().ok()) {
        let address = srun.ip().to_canonical();
        environment.set("SLURM_LAUNCH_NODE_IPADDR", address);
        environment.set("SLURM_SRUN_COMM_HOST", address);
        environment.set("SLURM_SRUN_COMM_PORT", srun.port());
        environment.set("SLURM_STEP_LAUNCHER_PORT", srun.port());
    }
    let granted: Vec<usize> = (0..order.gpus.len()).filter(|&index| order.gpus[index].granted).collect();
    if !granted.is_empty() {
        environment.set("SLURM_GPUS_ON_NODE", granted.len());
        environment.set(if order.launch.is_some() { "SLURM_STEP_GPUS" } else { "SLURM_JOB_GPUS" }, joined(granted));
    }
}

pub fn of_task(environment: &mut Environment, order: &pb::Supervise, rank: u32, local: usize, seat: &Seat) {
    environment.set("SLURM_PROCID", rank);
    environment.set("SLURM_LOCALID", local);
    // On a node that knows of no GPUs, the user's own setting is all there is to go by.
    for (name, vendor) in VISIBILITY.into_iter().filter(|_| !order.gpus.is_empty()) {
        match visible(order, seat, vendor) {
            numbers if numbers.is_empty() => environment.unset(name),
            numbers => environment.set(name, joined(numbers)),
        }
    }
    // CUDA's own order is by speed, and the node's is by bus.
    if seat.gpus.iter().any(|&index| order.gpus[index].vendor() == GpuVendor::Nvidia) {
        environment.suggest("CUDA_DEVICE_ORDER", "PCI_BUS_ID");
    }
}

/// A vendor's runtime numbers the devices that it can open, which behind a device filter are only the step's.
fn visible(order: &pb::Supervise, seat: &Seat, vendor: GpuVendor) -> Vec<usize> {
    let openable = |gpu: &pb::StepGpu| gpu.granted || order.cgroup.is_empty() || gpu.files.is_empty();
    let counted = order
        .gpus
        .iter()
        .enumerate()
        .filter(|(_, gpu)| [vendor, GpuVendor::Unknown].contains(&gpu.vendor()) && openable(gpu));
    counted.enumerate().filter(|(_, (index, _))| seat.gpus.contains(index)).map(|(number, _)| number).collect()
}

fn joined(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gpus_are_numbered_as_their_runtime_will_number_them() {
        let gpu =
            |granted| pb::StepGpu { granted, vendor: GpuVendor::Amd.into(), files: vec!["/dev/x".into()], numa: None };
        let mut order =
            pb::Supervise { gpus: vec![gpu(false), gpu(true), gpu(false), gpu(true)], ..Default::default() };
        let seat = Seat { gpus: vec![3], ..Seat::default() };
        assert_eq!(visible(&order, &seat, GpuVendor::Amd), [3]);
        assert_eq!(visible(&order, &seat, GpuVendor::Nvidia), [0usize; 0]);
        order.cgroup = "/sys/fs/cgroup/job".into();
        assert_eq!(visible(&order, &seat, GpuVendor::Amd), [1]);
    }
}
