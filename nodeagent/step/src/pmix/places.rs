//! Where on its node each rank is.

use std::collections::HashMap;

use muster_model::Indices;
use muster_proto::pb::{self, StepCore};

use crate::launch::placement::Affinity;

pub fn places(cores: &[StepCore], affinities: &[Affinity]) -> Vec<pb::RankPlace> {
    let by_cpu: HashMap<u32, &StepCore> = cores.iter().map(|core| (core.cpu, core)).collect();
    let mut in_package: HashMap<Option<u32>, u32> = HashMap::new();
    let place = |affinity: &Affinity| {
        let own = |part: fn(&StepCore) -> u32| -> Indices {
            affinity.cpus.iter().filter_map(|cpu| by_cpu.get(cpu)).map(|core| part(core)).collect()
        };
        let sockets = own(|core| core.socket);
        let earlier = in_package.entry(sockets.first()).or_default();
        *earlier += 1;
        let locality = format!("SK{sockets}:NM{}:CR{}", own(|core| core.numa), own(|core| core.cpu));
        pb::RankPlace { locality, package_rank: *earlier - 1 }
    };
    affinities.iter().map(place).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_socket_counts_its_own_ranks() {
        let cores: Vec<StepCore> = (0..8).map(|cpu| StepCore { cpu, socket: cpu / 4, numa: cpu / 2 }).collect();
        let tasks = [vec![0, 1], vec![4], vec![2, 3, 5], vec![7]].map(|cpus| Affinity { cpus, ..Affinity::default() });
        let found: Vec<String> =
            places(&cores, &tasks).iter().map(|own| format!("{} {}", own.locality, own.package_rank)).collect();
        assert_eq!(found, ["SK0:NM0:CR0-1 0", "SK1:NM2:CR4 0", "SK0-1:NM1-2:CR2-3,5 1", "SK1:NM3:CR7 1"]);
    }
}
