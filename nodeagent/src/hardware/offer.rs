//! Puts what was detected together with what the node's group declares.

use muster_conf::Smt;
use muster_model::Arch;
use muster_proto::pb;

use super::{Declared, Detected, Gpus};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Offer {
    pub hardware: pb::Hardware,
    /// In step with the list in `hardware`.
    pub cores: Vec<pb::StepCore>,
    pub gpus: Gpus,
    /// Why the GPUs keep the node out of service.
    pub problem: Option<String>,
    /// For the agent's log.
    pub warning: Option<String>,
}

impl Offer {
    pub fn new(node: &str, detected: &Detected, declared: &Declared, without_cgroups: Option<&str>) -> Self {
        let group = &declared.group;
        let cores = cores(node, detected, declared);
        let gpus = Gpus::new(&detected.gpus, declared);
        // The folder is made for the first job.
        let mut folders = group.scratch_dir.as_deref().unwrap_or("/tmp".as_ref()).ancestors();
        let disk = folders.find_map(|folder| nix::sys::statvfs::statvfs(folder).ok());
        let tmp_disk = disk.map_or(0, |disk| (disk.blocks() * disk.fragment_size()) >> 20);
        let believed = |size: Option<muster_model::Memory>| size.filter(|_| declared.believed).map(|size| size.0);
        let hardware = pb::Hardware {
            arch: group.arch.filter(|_| declared.trial).unwrap_or(Arch::NATIVE).to_string(),
            cores: cores.iter().map(|core| pb::Core { socket: core.socket, numa: core.numa }).collect(),
            gpus: reported(&gpus, declared),
            memory: believed(group.memory).unwrap_or_else(|| super::memory().0),
            tmp_disk: believed(group.tmp_disk).unwrap_or(tmp_disk),
            smt: if group.smt == Smt::Off && !detected.has_siblings() { "off" } else { "idle" }.into(),
            not_enforced: without_cgroups
                .map_or_else(Vec::new, |_| ["cpuset", "memory(polled)", "devices"].map(String::from).into()),
        };
        let offered = cores.len();
        let real = detected.cores.len();
        let warning = (offered > real)
            .then(|| format!("{offered} cores are declared and there are {real}, so tasks will share cores"));
        let problem = gpu_problem(&gpus, detected, declared);
        Self { hardware, cores, gpus, problem, warning }
    }
}

/// The GPUs that are there, each with its declared type if there is a declaration.
fn reported(gpus: &Gpus, declared: &Declared) -> Vec<pb::Gpu> {
    let mut declarations = declared.gpus().flat_map(|gres| std::iter::repeat_n(gres, gres.count as usize));
    let mut reported = Vec::new();
    for card in &gpus.offered {
        let declaration = declarations.next();
        let Some(card) = card.map(|card| &gpus.cards[card]) else { continue };
        let kind = match declaration {
            Some(gres) => gres.kind.clone().unwrap_or_default(),
            None => card.kind.clone(),
        };
        reported.push(pb::Gpu { r#type: kind, numa: card.numa });
    }
    reported
}

fn gpu_problem(gpus: &Gpus, detected: &Detected, declared: &Declared) -> Option<String> {
    if declared.trial {
        return None;
    }
    match (&detected.driver_error, gpus.shortfall(declared)) {
        (Some(error), _) if !error.absent => Some(error.message.clone()),
        (Some(error), Some(shortfall)) if detected.gpus.iter().all(|card| card.integrated) => {
            Some(format!("{shortfall}; {}", error.message))
        }
        (_, shortfall) => shortfall.or_else(|| gpus.faults()),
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

#[cfg(test)]
mod tests {
    use muster_conf::Group;

    use super::super::topology::Core;
    use super::*;

    fn offer(node: &str, group: Group, believed: bool) -> Offer {
        let cores = (0..2).map(|core| Core { threads: vec![core, core + 2], socket: 0, numa: 0 }).collect();
        let detected = Detected { cores, ..Detected::default() };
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
}
