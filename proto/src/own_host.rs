//! Whether a name means this host, and at which address others reach it. Looking up a name may wait for DNS.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs, UdpSocket};

pub fn resolve(name: &str) -> impl Iterator<Item = IpAddr> + use<> {
    (name, 0).to_socket_addrs().into_iter().flatten().map(|address| address.ip())
}

/// Those of the name's addresses that this host has.
pub fn own_addresses(name: &str) -> impl Iterator<Item = IpAddr> + use<> {
    resolve(name).filter(|address| UdpSocket::bind((*address, 0)).is_ok())
}

/// Whether the two agree up to their first dots.
pub fn has_short_name_of(name: &str, host_name: &str) -> bool {
    let short = |name: &str| name.split('.').next().unwrap_or_default().to_ascii_lowercase();
    name.parse::<IpAddr>().is_err() && short(name) == short(host_name)
}

/// The address that this host would call `target` from. Connecting a UDP socket picks it, and sends nothing.
pub fn source_towards(target: SocketAddr) -> Option<IpAddr> {
    let any: IpAddr = if target.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).ok()?;
    socket.connect(target).ok()?;
    Some(socket.local_addr().ok()?.ip())
}
