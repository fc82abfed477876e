//! Trackable resources: `cpu=2,mem=1G,node=1`.

use muster_proto::pb;
use serde_json::{Value, json};

use super::size;

/// Each resource that has an amount, in the controller's order. Billing counts cores.
pub fn amounts(tres: &pb::Tres) -> Vec<(&str, u64)> {
    let fixed = [("cpu", tres.cpus), ("mem", tres.memory), ("node", tres.nodes), ("billing", tres.cpus)];
    let others = tres.others.iter().map(|other| (other.name.as_str(), other.count));
    fixed.into_iter().chain(others).filter(|&(_, count)| count > 0).collect()
}

pub fn write<'a>(amounts: impl IntoIterator<Item = (&'a str, u64)>) -> String {
    let item =
        |(name, count)| if name == "mem" { format!("mem={}", size::mib(count)) } else { format!("{name}={count}") };
    amounts.into_iter().map(item).collect::<Vec<_>>().join(",")
}

pub fn text(tres: &pb::Tres) -> String {
    write(amounts(tres))
}

/// In order of name, as in accounting. A step is not billed.
pub fn sorted(tres: &pb::Tres, billed: bool) -> String {
    let mut amounts = amounts(tres);
    amounts.retain(|(name, _)| billed || *name != "billing");
    amounts.sort_unstable();
    write(amounts)
}

pub fn json<'a>(amounts: impl IntoIterator<Item = (&'a str, u64)>) -> Value {
    let item = |(whole, count): (&str, u64)| {
        let (kind, name) = whole.split_once('/').unwrap_or((whole, ""));
        json!({"type": kind, "name": name, "id": id(whole), "count": count})
    };
    amounts.into_iter().map(item).collect()
}

/// Slurm's fixed numbers; every other resource has none.
pub fn id(name: &str) -> u32 {
    let known = [("cpu", 1), ("mem", 2), ("node", 4), ("billing", 5), ("fs/disk", 6), ("gres/gpu", 1001)];
    known.iter().find(|(known, _)| *known == name).map_or(0, |&(_, id)| id)
}
