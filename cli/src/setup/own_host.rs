//! Whether an entry of `controller` means this host.

use std::net::{IpAddr, ToSocketAddrs, UdpSocket};

/// By its name, or by one of its addresses.
pub fn is(name: &str) -> bool {
    let short = name.split('.').next().unwrap_or_default();
    let is_host_name = super::short_host_name().is_ok_and(|own| own.eq_ignore_ascii_case(short));
    is_host_name && name.parse::<IpAddr>().is_err() || addresses(name).next().is_some()
}

/// The address at which other hosts reach this one under that name.
pub fn address(name: &str) -> Option<IpAddr> {
    // Debian gives a host's own name a loopback address.
    addresses(name).find(|address| !address.is_loopback() || name.parse() == Ok(*address))
}

fn addresses(name: &str) -> impl Iterator<Item = IpAddr> {
    let all = (name, 0).to_socket_addrs().into_iter().flatten().map(|address| address.ip());
    all.filter(|address| UdpSocket::bind((*address, 0)).is_ok())
}
