//! `controller` and `never_lead`.

use std::net::IpAddr;

use super::{Outcome, Scope};
use crate::Config;

pub(super) fn check(config: &Config) -> Outcome {
    let top = Scope(String::new());
    let hosts = &config.controller;
    for (position, host) in hosts.iter().enumerate() {
        if host.parse::<IpAddr>().is_err() {
            let message = "this takes a host name or an address alone; the port goes in `port`";
            top.require(!host.contains(':'), "controller", message)?;
            top.require(!host.contains(','), "controller", "write several as a list, like [\"a\", \"b\", \"c\"]")?;
            top.name(host, "controller")?;
        }
        let is_repeated = hosts[..position].iter().any(|earlier| earlier.eq_ignore_ascii_case(host));
        top.require(!is_repeated, "controller", format!("{host} is there twice; each controller needs a host"))?;
    }
    top.require(
        hosts.len() != 2,
        "controller",
        "two controllers cannot work: neither could tell the other's death from a cut link, so losing either would stop \
         both. Name one, or add a third, which may be a compute node that is also in `never_lead`",
    )?;
    let count = hosts.len();
    top.require([1, 3, 5].contains(&count), "controller", format!("this names {count} hosts; name 1, 3 or 5"))?;

    for host in &config.never_lead {
        top.require(hosts.contains(host), "never_lead", format!("{host:?} is not in `controller`, which has {hosts}"))?;
    }
    let may_any_lead = hosts.iter().any(|host| !config.never_lead.contains(host));
    top.require(may_any_lead, "never_lead", "this leaves no controller to lead; take one out")
}
