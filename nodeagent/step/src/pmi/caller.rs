//! Whose process is at the other end of a TCP connection on this host. The kernel says, through `sock_diag(7)`.

use std::io;
use std::net::{SocketAddr, SocketAddrV4, TcpStream};
use std::os::fd::AsRawFd;

use nix::sys::socket::{AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, recv, send, socket};

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const REQUEST_BYTES: u32 = 72;
const ESTABLISHED: u8 = 1;
/// Places in the answer: a `nlmsghdr`, and then an `inet_diag_msg`.
const KIND_AT: usize = 4;
const STATE_AT: usize = 17;
const UID_AT: usize = 80;

/// `None` if the caller has hung up. An error if this kernel does not say.
pub fn uid(stream: &TcpStream) -> io::Result<Option<u32>> {
    let (Ok(SocketAddr::V4(ours)), Ok(SocketAddr::V4(theirs))) = (stream.local_addr(), stream.peer_addr()) else {
        return Ok(None);
    };
    match find(theirs, ours)? {
        // A socket that is closing may be listed as root's.
        Some((state, uid)) => Ok((state == ESTABLISHED).then_some(uid)),
        // A kernel without the interface gives the same answer as for a socket that has gone, and misses ours too.
        None if find(ours, theirs)?.is_none() && stream.peer_addr().is_ok() => Err(io::ErrorKind::Unsupported.into()),
        None => Ok(None),
    }
}

/// The state and the owner of the socket with these two addresses.
fn find(local: SocketAddrV4, remote: SocketAddrV4) -> io::Result<Option<(u8, u32)>> {
    let mut request = Vec::new();
    request.extend(REQUEST_BYTES.to_ne_bytes());
    request.extend(SOCK_DIAG_BY_FAMILY.to_ne_bytes());
    request.extend((libc::NLM_F_REQUEST as u16).to_ne_bytes());
    // No sequence number or sender.
    request.extend([0; 8]);
    request.extend([libc::AF_INET as u8, libc::IPPROTO_TCP as u8, 0, 0]);
    // In any state.
    request.extend([0xff; 4]);
    request.extend(local.port().to_be_bytes());
    request.extend(remote.port().to_be_bytes());
    for address in [local, remote] {
        request.extend(address.ip().octets());
        request.extend([0; 12]);
    }
    // On any interface, and with any cookie.
    request.extend([0; 4]);
    request.extend([0xff; 8]);

    let kernel =
        socket(AddressFamily::Netlink, SockType::Datagram, SockFlag::SOCK_CLOEXEC, SockProtocol::NetlinkSockDiag)?;
    send(kernel.as_raw_fd(), &request, MsgFlags::empty())?;
    let mut answer = [0; 1024];
    let length = recv(kernel.as_raw_fd(), &mut answer, MsgFlags::MSG_DONTWAIT)?;
    if length < UID_AT + 4 || answer[KIND_AT..KIND_AT + 2] != SOCK_DIAG_BY_FAMILY.to_ne_bytes() {
        return Ok(None);
    }
    let uid = u32::from_ne_bytes(std::array::from_fn(|byte| answer[UID_AT + byte]));
    Ok(Some((answer[STATE_AT], uid)))
}
