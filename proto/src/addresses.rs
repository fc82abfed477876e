//! A list of IP addresses in a few bytes each, since every node of a job is sent those of all the others.
//!
//! Each address is taken as 16 bytes. It is written as the count of those that follow the start it shares with the
//! address before it, and then these bytes.

use std::net::{IpAddr, Ipv6Addr};

const BYTES: usize = 16;

pub fn pack(addresses: impl IntoIterator<Item = IpAddr>) -> Vec<u8> {
    let mut packed = Vec::new();
    let mut last = [0; BYTES];
    for address in addresses {
        let octets = match address {
            IpAddr::V4(address) => address.to_ipv6_mapped().octets(),
            IpAddr::V6(address) => address.octets(),
        };
        let shared = octets.iter().zip(last).take_while(|(own, last)| **own == *last).count();
        packed.push((BYTES - shared) as u8);
        packed.extend(&octets[shared..]);
        last = octets;
    }
    packed
}

/// Ends early where the bytes are malformed.
pub fn unpack(mut packed: &[u8]) -> impl Iterator<Item = IpAddr> {
    let mut octets = [0; BYTES];
    std::iter::from_fn(move || {
        let count = usize::from(*packed.split_off_first()?);
        octets[BYTES.checked_sub(count)?..].copy_from_slice(packed.split_off(..count)?);
        Some(Ipv6Addr::from(octets).to_canonical())
    })
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    #[test]
    fn any_order_reads_back_and_so_does_each_start_of_it() {
        let addresses =
            ["10.0.0.1", "10.0.0.1", "10.0.7.1", "fd00::2", "::", "127.0.0.1"].map(|text| text.parse().unwrap());
        for digits in 0..6usize.pow(4) {
            let list: Vec<IpAddr> = (0..4).map(|place| addresses[digits / 6usize.pow(place) % 6]).collect();
            let packed = pack(list.clone());
            assert_eq!(unpack(&packed).collect::<Vec<_>>(), list);
            for cut in 0..packed.len() {
                assert!(list[..3].starts_with(&unpack(&packed[..cut]).collect::<Vec<_>>()));
            }
        }
        assert_eq!(unpack(&[17; 18]).next(), None);
    }

    #[test]
    fn the_addresses_of_one_network_take_three_bytes_or_less() {
        let scattered =
            (0..2048u16).map(|node| Ipv4Addr::from(0x0a00_0000 | u32::from(node.wrapping_mul(7919))).into());
        assert!(pack(scattered).len() < 3 * 2048 + BYTES);
    }
}
