//! The connections from the step's supervisors.

use std::io;
use std::sync::Arc;

use muster_proto::pb;
use muster_proto::pb::to_node::Message as Down;
use muster_proto::pb::to_srun::Message as Up;
use muster_proto::step::frame;
use muster_proto::step::seal::{Cipher, Secret};
use prost::Message;
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::{Semaphore, SemaphorePermit, mpsc};

use super::event::{Event, Events};
use super::output::Output;
use crate::steps::link::{self, read_frame};

/// Messages for one node are written together, up to this size.
const BATCH_BYTES: usize = 64 << 10;
/// A launch or a fence goes to every node, and each needs its own encrypted copy. The large ones share this many bytes.
static LARGE_WRITES: Semaphore = Semaphore::const_new(256 << 20);
const LARGE_BYTES: usize = 128 << 10;
/// No copy counts for more, so that a few nodes that do not read cannot hold up the others.
const MOST_COUNTED_BYTES: usize = 16 << 20;

pub type Outbox = mpsc::UnboundedReceiver<Arc<pb::ToNode>>;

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
        let (greeting, to_node, from_node) = link::greet(secret, knock)?;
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
