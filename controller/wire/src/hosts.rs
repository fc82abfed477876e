//! Host names and addresses, as agents tell them and are told them.

use muster_core::addresses::{AgentHost, HostList};
use muster_model::hostlist;
use muster_proto::{addresses, pb};

const MAX_HOST_NAME_BYTES: usize = 64;

pub fn agent_host(hello: &pb::Hello) -> AgentHost {
    let name = &hello.host_name;
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    let is_name = (1..=MAX_HOST_NAME_BYTES).contains(&name.len()) && name.chars().all(is_plain);
    AgentHost {
        name: is_name.then(|| name.clone()),
        address: hello.own_address.parse().ok(),
        runs_containers: hello.runs_containers,
    }
}

pub(crate) fn host_list(list: &HostList<'_>) -> pb::HostList {
    pb::HostList {
        names: hostlist::compress(list.entries.iter().map(|(name, _)| name)),
        addresses: addresses::pack(list.entries.iter().map(|(_, address)| *address)),
        launched: list.is_launched,
    }
}
