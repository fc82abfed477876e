//! A step's use of its GPUs, as Slurm's `gres/gpumem` and `gres/gpuutil`. What could not be read is left out.

use muster_proto::pb;

pub const MEMORY: &str = "gres/gpumem";
const UTILISATION: &str = "gres/gpuutil";

fn listed(bytes: Option<u64>, percent: Option<u64>) -> Vec<(&'static str, u64)> {
    [(MEMORY, bytes), (UTILISATION, percent)].into_iter().filter_map(|(name, amount)| Some((name, amount?))).collect()
}

/// The highest on any node. As in Slurm, the percentages of several GPUs add up.
pub fn peaks(usage: &pb::Usage) -> Vec<(&'static str, u64)> {
    let Some(gpus) = &usage.gpus else { return Vec::new() };
    listed(gpus.peak_memory_bytes, gpus.utilisation().map(|_| gpus.peak_percent.into()))
}

/// The nodes' peaks of memory and the GPUs' mean utilisations, added up and divided among so many tasks.
pub fn means(usage: &pb::Usage, tasks: u64) -> Vec<(&'static str, u64)> {
    let Some(gpus) = &usage.gpus else { return Vec::new() };
    let percent = gpus.utilisation().map(|mean| (100.0 * mean * f64::from(gpus.gpus) / tasks as f64).round() as u64);
    listed(gpus.peak_memory_bytes.map(|_| gpus.total_memory_bytes / tasks), percent)
}

/// `950`, `12.35K`.
pub fn energy(joules: u64) -> String {
    match [(1e9, "G"), (1e6, "M"), (1e3, "K")].into_iter().find(|&(unit, _)| joules as f64 >= unit) {
        Some((unit, suffix)) => format!("{:.2}{suffix}", joules as f64 / unit),
        None => joules.to_string(),
    }
}

pub fn kilowatt_hours(joules: u64) -> f64 {
    joules as f64 / 3.6e6
}
