//! Checks of the shards in a group's `gres`.

use std::collections::HashSet;

use muster_model::limits::MAX_SHARED_GPUS;

use super::{Finding, Outcome, Scope};
use crate::{Gres, Group};

pub(super) fn check(scope: &Scope, group: &Group, warnings: &mut Vec<Finding>) -> Outcome {
    let declared: Vec<&Gres> = group.gres.iter().filter(|gres| gres.name == "gpu").collect();
    let gpus: u64 = declared.iter().map(|gres| gres.count).sum();
    let numbers = if declared.is_empty() { MAX_SHARED_GPUS as u64 } else { gpus };
    let mut divided = HashSet::new();
    let mut taken = HashSet::new();
    // In the order in which they choose their GPUs.
    let mut entries: Vec<&Gres> = group.gres.iter().collect();
    entries.sort_by_key(|entry| (entry.gpus.is_empty(), entry.kind.is_none()));
    for gres in entries {
        if gres.name != "shard" {
            scope.require(gres.gpus.is_empty(), "gres.gpus", "is only for shards; remove it")?;
            continue;
        }
        for &gpu in &gres.gpus {
            let message = format!("there is no GPU {gpu}; they are numbered from 0 to {}", numbers - 1);
            scope.require(u64::from(gpu) < numbers, "gres.gpus", message)?;
            scope.require(divided.insert(gpu), "gres.gpus", format!("GPU {gpu} is divided twice; name it once"))?;
        }
        let is_of_type = |own: &&&Gres| {
            gres.kind.as_ref().is_none_or(|kind| own.kind.as_ref().is_some_and(|own| own.eq_ignore_ascii_case(kind)))
        };
        let each_gpu = declared.iter().flat_map(|own| std::iter::repeat_n(own, own.count.min(numbers) as usize));
        let is_meant = |gpu: &u32| if gres.gpus.is_empty() { !taken.contains(gpu) } else { gres.gpus.contains(gpu) };
        let own: Vec<u32> = (0..)
            .zip(each_gpu.take(MAX_SHARED_GPUS))
            .filter(|(gpu, own)| is_meant(gpu) && is_of_type(own))
            .map(|(gpu, _)| gpu)
            .collect();
        let among = if declared.is_empty() { gres.gpus.len().max(1) } else { own.len() } as u64;
        taken.extend(own);
        let problem = if gpus > MAX_SHARED_GPUS as u64 {
            format!("a node with more than {MAX_SHARED_GPUS} GPUs has no shards")
        } else if among == 0 {
            "no GPU of their type is left for some shards, so they have no effect".into()
        } else if gres.count < among {
            format!("{} shards are spread over {among} GPUs, so some GPUs have none", gres.count)
        } else if gres.count.div_ceil(among) > u16::MAX.into() {
            format!("a GPU has at most {} shards, and the rest have no effect", u16::MAX)
        } else if gres.no_consume || !gres.files.is_empty() {
            "no_consume and files have no effect on shards; `gpus` chooses their GPUs".into()
        } else {
            continue;
        };
        warnings.push(scope.finding("gres", problem));
    }
    Ok(())
}
