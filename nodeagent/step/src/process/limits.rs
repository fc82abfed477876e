//! A task's resource limits: the submitter's, as far as the node's hard limits allow.

use std::sync::LazyLock;

use muster_proto::pb;
use muster_slurm::rlimits::LIMITS;
use nix::sys::resource::{Resource, getrlimit};

/// The supervisor's own, soft and hard.
static OWN: LazyLock<[Option<(u64, u64)>; 10]> = LazyLock::new(|| LIMITS.map(|(_, resource)| getrlimit(resource).ok()));

#[derive(Clone, Copy)]
pub struct Limit {
    pub resource: Resource,
    pub soft: u64,
    pub hard: u64,
}

/// Those that a task would not inherit. Unless it is named, locked memory is all that the node allows, which
/// InfiniBand needs.
pub fn changes(wanted: &[pb::SoftLimit]) -> Vec<Limit> {
    let change = |((name, resource), own): ((&str, Resource), Option<(u64, u64)>)| {
        let (inherited, hard) = own?;
        let named = wanted.iter().rfind(|limit| limit.name == name).map(|limit| limit.value);
        let soft = named.or((resource == Resource::RLIMIT_MEMLOCK).then_some(u64::MAX))?.min(hard);
        (soft != inherited).then_some(Limit { resource, soft, hard })
    };
    LIMITS.into_iter().zip(*OWN).filter_map(change).collect()
}
