//! Trackable resources: `cpu=2,mem=1G,node=1`.

use muster_proto::pb;

use super::size;

/// Each resource that has an amount, in the controller's order.
pub fn amounts(tres: &pb::Tres) -> Vec<(&str, u64)> {
    let fixed = [
        ("cpu", tres.cpus),
        ("mem", tres.memory),
        ("node", tres.nodes),
        ("billing", tres.billing.unwrap_or(tres.cpus)),
    ];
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
