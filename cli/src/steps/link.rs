//! The port at which supervisors knock, and the sealed frames that follow.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use muster_proto::pb;
use muster_proto::step::frame;
use muster_proto::step::seal::{self, Cipher, MAX_KNOCK_BYTES, Secret};
use muster_slurm::{Failure, Result};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::socket::{setsockopt, sockopt};
use prost::Message;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpSocket, TcpStream};

pub const KNOCK_TIMEOUT: Duration = Duration::from_secs(30);
pub const NO_CALL: &str = "no call came; can the node reach this host, at the ports in srun_ports?";
/// For the command's own streams, its runtime and its call to the controller.
const OWN_FILES: u64 = 32;

pub fn listen(allocation: &pb::Allocation) -> Result<(TcpListener, u16)> {
    if let Ok((_, most)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, most, most);
    }
    let first = allocation.first_port;
    let count = allocation.last_port.saturating_sub(allocation.first_port) + 1;
    let start = RandomState::new().hash_one(first) as u32 % count;
    let mut cause = io::ErrorKind::AddrInUse.into();
    for port in (0..count).filter_map(|offset| u16::try_from(first + (start + offset) % count).ok()) {
        match bind((Ipv6Addr::UNSPECIFIED, port).into()).or_else(|_| bind((Ipv4Addr::UNSPECIFIED, port).into())) {
            Ok(bound) => return Ok(bound),
            Err(error) => cause = error,
        }
    }
    Err(Failure::new(format!(
        "cannot listen for the job's nodes: {cause}; srun_ports in muster.toml says which ports may be used"
    )))
}

/// Nodes that there is no descriptor for would go unanswered.
pub fn check_open_files(supervisors: usize) -> Result {
    let needed = supervisors as u64 + OWN_FILES;
    match getrlimit(Resource::RLIMIT_NOFILE) {
        Ok((most, _)) if most < needed => Err(Failure::new(format!(
            "it needs {needed} open files for these nodes, and may have {most}; raise the hard limit, which ulimit -Hn shows"
        ))),
        _ => Ok(()),
    }
}

fn bind(address: SocketAddr) -> io::Result<(TcpListener, u16)> {
    let socket = if address.is_ipv6() { TcpSocket::new_v6()? } else { TcpSocket::new_v4()? };
    if address.is_ipv6() {
        setsockopt(&socket, sockopt::Ipv6V6Only, &false)?;
    }
    socket.set_reuseaddr(address.port() != 0)?;
    // Connections inherit these two.
    socket.set_nodelay(true)?;
    socket.set_keepalive(true)?;
    socket.bind(address)?;
    let port = socket.local_addr()?.port();
    Ok((socket.listen(u16::MAX.into())?, port))
}

/// Passes on each caller that knocks. Whether it may come in is for `knocked` to say.
pub async fn accept(listener: TcpListener, knocked: impl Fn(pb::Knock, TcpStream) + Clone + Send + 'static) {
    loop {
        let Ok((mut stream, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(50)).await;
            continue;
        };
        let knocked = knocked.clone();
        tokio::spawn(tokio::time::timeout(KNOCK_TIMEOUT, async move {
            let knock = frame::decode(&read_frame(&mut stream, MAX_KNOCK_BYTES).await?)?;
            knocked(knock, stream);
            Ok::<_, io::Error>(())
        }));
    }
}

/// The answer to a knock, and the ciphers for what goes to the caller and what comes from it.
pub fn greet(secret: &Secret, knock: &pb::Knock) -> io::Result<(Vec<u8>, Cipher, Cipher)> {
    let nonce = seal::nonce()?;
    let (to_caller, from_caller) = secret.ciphers(knock, &nonce)?;
    Ok((frame::encoded(&pb::Chunk { data: nonce.into() }), to_caller, from_caller))
}

pub struct Sender(OwnedWriteHalf, Cipher);
pub struct Receiver(OwnedReadHalf, Cipher);

impl Sender {
    pub async fn send(&mut self, message: &impl Message) -> io::Result<()> {
        let mut bytes = Vec::new();
        self.1.seal(message, &mut bytes)?;
        self.0.write_all(&bytes).await
    }
}

impl Receiver {
    pub async fn next<M: Message + Default>(&mut self, most_bytes: usize) -> io::Result<M> {
        self.1.open_shared(read_frame(&mut self.0, most_bytes).await?)
    }
}

/// Lets in a caller whose knock is good.
pub async fn answer(mut stream: TcpStream, greeting: (Vec<u8>, Cipher, Cipher)) -> io::Result<(Sender, Receiver)> {
    let (bytes, to_caller, from_caller) = greeting;
    stream.write_all(&bytes).await?;
    let (reader, writer) = stream.into_split();
    Ok((Sender(writer, to_caller), Receiver(reader, from_caller)))
}

/// Knocks with no node's name.
pub async fn dial(address: &str, secret: &Secret) -> io::Result<(Sender, Receiver)> {
    let mut stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    setsockopt(&stream, sockopt::KeepAlive, &true)?;
    setsockopt(&stream, sockopt::TcpKeepIdle, &60)?;
    setsockopt(&stream, sockopt::TcpKeepInterval, &15)?;
    let knock = secret.knock(0, "")?;
    stream.write_all(&frame::encoded(&knock)).await?;
    let nonce: pb::Chunk = frame::decode(&read_frame(&mut stream, MAX_KNOCK_BYTES).await?)?;
    let (to_caller, from_caller) = secret.ciphers(&knock, &nonce.data)?;
    let (reader, writer) = stream.into_split();
    Ok((Sender(writer, from_caller), Receiver(reader, to_caller)))
}

pub async fn read_frame(from: &mut (impl AsyncRead + Unpin), limit: usize) -> io::Result<Vec<u8>> {
    let mut header = [0; frame::HEADER_BYTES];
    from.read_exact(&mut header).await?;
    let length = frame::length(header, limit)?;
    let mut content = Vec::with_capacity(length);
    let mut rest = from.take(length as u64);
    while content.len() < length {
        if rest.read_buf(&mut content).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(content)
}
