//! Puts what was detected together with what the node's group declares.

use std::path::Path;

use muster_conf::{Group, Smt};
use muster_model::Arch;
use muster_proto::pb::{self, GpuVendor};

use super::Detected;
use super::gpus::{Gpu, Vendor};

#[derive(Debug, Clone, PartialEq)]
pub struct Declared {
    pub group: Group,
    /// Whatever the node really has.
    pub believed: bool,
    /// Other nodes share this host.
    pub trial: bool,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Offer {
    pub hardware: pb::Hardware,
    /// In step with the lists in `hardware`.
    pub cores: Vec<pb::StepCore>,
    pub gpus: Vec<pb::StepGpu>,
    /// For the agent's log.
    pub warning: Option<String>,
}

impl Offer {
    pub fn new(node: &str, detected: &Detected, declared: &Declared, without_cgroups: Option<&str>) -> Self {
        let group = &declared.group;
        let (cores, gpus) = (cores(node, detected, declared), gpus(detected, declared));
        let tmp_disk =
            nix::sys::statvfs::statvfs("/tmp").map_or(0, |disk| (disk.blocks() * disk.fragment_size()) >> 20);
        let believed = |size: Option<muster_model::Memory>| size.filter(|_| declared.believed).map(|size| size.0);
        let hardware = pb::Hardware {
            arch: group.arch.filter(|_| declared.trial).unwrap_or(Arch::NATIVE).to_string(),
            cores: cores.iter().map(|core| pb::Core { socket: core.socket, numa: core.numa }).collect(),
            gpus: gpus.iter().map(|gpu| pb::Gpu { r#type: gpu.kind.clone(), numa: gpu.numa }).collect(),
            memory: believed(group.memory).unwrap_or_else(|| super::memory().0),
            tmp_disk: believed(group.tmp_disk).unwrap_or(tmp_disk),
            smt: if group.smt == Smt::Off && !detected.has_siblings() { "off" } else { "idle" }.into(),
            not_enforced: without_cgroups
                .map_or_else(Vec::new, |_| ["cpuset", "memory(polled)", "devices"].map(String::from).into()),
        };
        let (offered, real) = (cores.len(), detected.cores.len());
        let warning = (offered > real)
            .then(|| format!("{offered} cores are declared and there are {real}, so tasks will share cores"));
        let step_gpu = |gpu: Gpu| {
            let vendor = gpu.vendor.map_or(GpuVendor::Unknown, |vendor| {
                if vendor == Vendor::Amd { GpuVendor::Amd } else { GpuVendor::Nvidia }
            });
            pb::StepGpu { granted: false, vendor: vendor.into(), files: gpu.file.into_iter().collect(), numa: gpu.numa }
        };
        Self { hardware, cores, gpus: gpus.into_iter().map(step_gpu).collect(), warning }
    }
}

/// Each with the one thread that tasks get. Its siblings are given to nobody.
fn cores(node: &str, detected: &Detected, declared: &Declared) -> Vec<pb::StepCore> {
    let real = detected
        .cores
        .iter()
        .filter_map(|core| Some(pb::StepCore { cpu: *core.threads.first()?, socket: core.socket, numa: core.numa }));
    let Some(count) = declared.group.cpus.filter(|_| declared.believed) else { return real.collect() };
    // Nodes that share a host begin at different cores.
    let number = node[node.trim_end_matches(|c: char| c.is_ascii_digit()).len()..]
        .parse::<u16>()
        .map_or(0, |number| usize::from(number.saturating_sub(1)));
    let first = match count as usize {
        count if count > detected.cores.len() => number,
        count if declared.trial => number * count,
        _ => 0,
    };
    let per_socket = declared.group.sockets.map(|sockets| count.div_ceil(sockets.max(1)));
    let folded = (0..count).zip(real.cycle().skip(first % detected.cores.len().max(1)));
    folded
        .map(|(index, core)| pb::StepCore { socket: per_socket.map_or(core.socket, |each| index / each), ..core })
        .collect()
}

fn gpus(detected: &Detected, declared: &Declared) -> Vec<Gpu> {
    let wanted: Vec<_> = declared.group.gres.iter().filter(|gres| gres.name == "gpu").collect();
    if wanted.is_empty() {
        // A trial's nodes would each offer the host's GPUs as their own.
        return if declared.trial { Vec::new() } else { detected.gpus.clone() };
    }
    let has_file = |gpu: &Gpu, file: &Path| gpu.file.as_deref().map(Path::new) == Some(file);
    let mut spare = detected.gpus.clone();
    spare.retain(|gpu| !wanted.iter().flat_map(|gres| &gres.files).any(|file| has_file(gpu, file)));
    let mut gpus = Vec::new();
    for (gres, index) in wanted.iter().flat_map(|gres| (0..gres.count as usize).map(move |index| (gres, index))) {
        let kind = gres.kind.clone().unwrap_or_default();
        let assumed = |file: Option<&Path>| {
            let file = file.map(|file| file.to_string_lossy().into_owned());
            let vendor = file.as_ref().filter(|file| file.starts_with("/dev/nvidia")).map(|_| Vendor::Nvidia);
            Gpu { vendor, kind: kind.clone(), file, numa: None }
        };
        let found = match gres.files.get(index) {
            Some(file) => (detected.gpus.iter().find(|gpu| has_file(gpu, file)).cloned())
                .or_else(|| (declared.believed || file.exists()).then(|| assumed(Some(file)))),
            None if spare.is_empty() => declared.believed.then(|| assumed(None)),
            None => Some(
                spare.remove(spare.iter().position(|gpu| gpu.kind.contains(&kind.to_ascii_lowercase())).unwrap_or(0)),
            ),
        };
        gpus.extend(found.map(|gpu| Gpu { kind: kind.clone(), ..gpu }));
    }
    gpus
}

#[cfg(test)]
mod tests {
    use muster_conf::Gres;

    use super::super::topology::Core;
    use super::*;

    fn offer(node: &str, group: Group, believed: bool) -> Offer {
        let cores = (0..2).map(|core| Core { threads: vec![core, core + 2], socket: 0, numa: 0 }).collect();
        let gpu = |kind: &str, minor| Gpu {
            vendor: Some(Vendor::Nvidia),
            kind: kind.into(),
            file: Some(format!("/dev/nvidia{minor}")),
            numa: None,
        };
        let detected = Detected { cores, gpus: vec![gpu("tesla_t4", 0), gpu("nvidia_a100", 1)] };
        Offer::new(node, &detected, &Declared { group, believed, trial: false }, None)
    }

    #[test]
    fn declared_cores_fold_onto_first_threads_only_when_believed() {
        let cpus = |node, believed| -> Vec<u32> {
            offer(node, Group { cpus: Some(3), ..Group::default() }, believed)
                .cores
                .iter()
                .map(|core| core.cpu)
                .collect()
        };
        assert_eq!(cpus("n1", false), [0, 1]);
        assert_eq!(cpus("n1", true), [0, 1, 0]);
        assert_eq!(cpus("n2", true), [1, 0, 1]);
    }

    #[test]
    fn declared_gpus_are_matched_by_type_and_missing_ones_are_not_offered() {
        let gres = |kind: &str, count| Gres { name: "gpu".into(), kind: Some(kind.into()), count, ..Gres::default() };
        let offer = offer("n1", Group { gres: vec![gres("a100", 1), gres("t4", 2)], ..Group::default() }, false);
        let found: Vec<_> = offer
            .hardware
            .gpus
            .iter()
            .zip(&offer.gpus)
            .map(|(gpu, device)| (&*gpu.r#type, &*device.files[0]))
            .collect();
        assert_eq!(found, [("a100", "/dev/nvidia1"), ("t4", "/dev/nvidia0")]);
    }
}
