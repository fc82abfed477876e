//! The connections from the step's supervisors.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use muster_proto::pb;
use muster_proto::pb::to_node::Message as Down;
use muster_proto::pb::to_srun::Message as Up;
use muster_proto::step::frame;
use muster_proto::step::seal::{self, Cipher, MAX_KNOCK_BYTES, Secret};
use muster_slurm::{Failure, Result};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::socket::{setsockopt, sockopt};
use prost::Message;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{Semaphore, SemaphorePermit, mpsc};

use super::event::{Event, Events};
use super::output::Output;

const KNOCK_TIMEOUT: Duration = Duration::from_secs(30);
/// For `srun`'s own streams, its runtime and its call to the controller.
const OWN_FILES: u64 = 32;
/// Messages for one node are written together, up to this size.
const BATCH_BYTES: usize = 64 << 10;
/// A launch or a fence goes to every node, and each needs its own encrypted copy. The large ones share this many bytes.
static LARGE_WRITES: Semaphore = Semaphore::const_new(256 << 20);
const LARGE_BYTES: usize = 128 << 10;
/// No copy counts for more, so that a few nodes that do not read cannot hold up the others.
const MOST_COUNTED_BYTES: usize = 16 << 20;

pub type Outbox = mpsc::UnboundedReceiver<Arc<pb::ToNode>>;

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
        "cannot listen for the step's nodes: {cause}; srun_ports in muster.toml says which ports may be used"
    )))
}

/// Nodes that `srun` has no descriptor for would go unanswered.
pub fn check_open_files(supervisors: usize) -> Result {
    let needed = supervisors as u64 + OWN_FILES;
    match getrlimit(Resource::RLIMIT_NOFILE) {
        Ok((most, _)) if most < needed => Err(Failure::new(format!(
            "srun needs {needed} open files for this step, and may have {most}; raise the hard limit, which ulimit -Hn shows"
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

/// Passes on each caller that knocks. Whether it may come in is for the step to say.
pub async fn accept(listener: TcpListener, events: Events) {
    loop {
        let Ok((mut stream, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(50)).await;
            continue;
        };
        let events = events.clone();
        tokio::spawn(tokio::time::timeout(KNOCK_TIMEOUT, async move {
            let knock = frame::decode(&read_frame(&mut stream, MAX_KNOCK_BYTES).await?)?;
            events.send(Event::Knocked(knock, stream));
            Ok::<_, io::Error>(())
        }));
    }
}

pub struct Connection {
    pub supervisor: usize,
    pub stream: TcpStream,
    pub launch: Option<pb::TaskLaunch>,
    pub outbox: Outbox,
    pub output: Output,
    pub events: Events,
}

impl Connection {
    pub fn serve(self, secret: &Secret, knock: &pb::Knock) -> io::Result<()> {
        let Self { supervisor, stream, launch, outbox, output, events } = self;
        let nonce = seal::nonce()?;
        let (to_node, from_node) = secret.ciphers(knock, &nonce)?;
        let greeting = frame::encoded(&pb::Chunk { data: nonce.into() });
        let launch = launch.map(|launch| Arc::new(pb::ToNode { message: Some(Down::Launch(launch.into())) }));
        let (reader, mut writer) = stream.into_split();
        tokio::spawn(async move {
            // A failure to write is the reader's to find, after what the node had still to say.
            let speaking = async {
                speak(&mut writer, greeting, launch, to_node, outbox).await;
                std::future::pending().await
            };
            let result = tokio::select! {
                result = hear(supervisor, reader, from_node, &output, &events) => result,
                never = speaking => never,
            };
            events.send(Event::Closed(supervisor, result));
        });
        Ok(())
    }
}

async fn hear(
    supervisor: usize,
    reader: OwnedReadHalf,
    mut cipher: Cipher,
    output: &Output,
    events: &Events,
) -> io::Result<pb::StepEnd> {
    let mut reader = BufReader::with_capacity(4096, reader);
    loop {
        match cipher.open_shared::<pb::ToSrun>(read_frame(&mut reader, frame::MAX_FRAME_BYTES).await?)?.message {
            // While this waits, so does the node, and in the end the task.
            Some(Up::Output(piece)) => output.write(piece).await,
            Some(Up::Done(end)) => return Ok(end.try_into().unwrap_or_default()),
            Some(message) => events.send(Event::Heard(supervisor, message)),
            None => {}
        }
    }
}

/// `bytes` and `next` go first. Returns when a write fails, or there is no more to say.
async fn speak(
    writer: &mut OwnedWriteHalf,
    mut bytes: Vec<u8>,
    mut next: Option<Arc<pb::ToNode>>,
    mut cipher: Cipher,
    mut outbox: Outbox,
) -> Option<()> {
    loop {
        let mut room = None;
        while bytes.len() < BATCH_BYTES
            && let Some(message) = next.take().or_else(|| outbox.try_recv().ok())
        {
            room = room_for(message.encoded_len()).await;
            cipher.seal(&*message, &mut bytes).ok()?;
        }
        writer.write_all(&std::mem::take(&mut bytes)).await.ok()?;
        drop(room);
        next = Some(outbox.recv().await?);
    }
}

async fn room_for(bytes: usize) -> Option<SemaphorePermit<'static>> {
    if bytes < LARGE_BYTES {
        return None;
    }
    LARGE_WRITES.acquire_many(bytes.min(MOST_COUNTED_BYTES) as u32).await.ok()
}

async fn read_frame(from: &mut (impl AsyncRead + Unpin), limit: usize) -> io::Result<Vec<u8>> {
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
