//! The `sattach`es that follow this step. One that falls behind loses output, and never holds the step up.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use muster_proto::pb;
use muster_proto::pb::to_node::Message as Down;
use muster_proto::pb::to_srun::Message as Up;
use muster_proto::step::PIECE_BYTES;
use muster_proto::step::seal::MAX_KNOCK_BYTES;
use tokio::net::TcpStream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};

use super::event::{Event, Events};
use super::plan::Plan;
use crate::steps::link::{self, KNOCK_TIMEOUT, Receiver, Sender};

const MAX_FOLLOWERS: usize = 16;
/// What may wait for each. A piece counts as at least `LEAST_BYTES`.
const BACKLOG_BYTES: usize = 16 << 20;
const LEAST_BYTES: usize = 128;

type Item = (Up, Option<OwnedSemaphorePermit>);

struct Follower {
    items: mpsc::UnboundedSender<Item>,
    room: Arc<Semaphore>,
    missed_bytes: usize,
}

impl Follower {
    fn offer(&mut self, message: Up, bytes: usize) {
        match self.room.clone().try_acquire_many_owned(bytes.clamp(LEAST_BYTES, BACKLOG_BYTES) as u32) {
            Ok(permit) => self.push(message, Some(permit)),
            Err(_) => self.missed_bytes += bytes,
        }
    }

    fn push(&mut self, message: Up, permit: Option<OwnedSemaphorePermit>) {
        let missed = std::mem::take(&mut self.missed_bytes);
        if missed > 0 {
            let line =
                format!("sattach: {missed} bytes of output are left out here, because they were not read in time");
            let _ = self.items.send((Up::Line(line), None));
        }
        let _ = self.items.send((message, permit));
    }
}

#[derive(Clone, Default)]
pub struct Attached(Arc<Mutex<Vec<Follower>>>);

impl Attached {
    fn followers(&self) -> MutexGuard<'_, Vec<Follower>> {
        let mut followers = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        followers.retain(|follower| !follower.items.is_closed());
        followers
    }

    pub fn show(&self, piece: &pb::TaskOutput) {
        for follower in self.followers().iter_mut() {
            follower.offer(Up::Output(piece.clone()), piece.data.len());
        }
    }

    pub fn tell(&self, line: &str) {
        for follower in self.followers().iter_mut() {
            follower.offer(Up::Line(line.into()), line.len());
        }
    }

    /// Returns when all have been sent the rest.
    pub async fn close(&self, status: pb::ExitStatus) {
        let mut followers = std::mem::take(&mut *self.followers());
        for follower in &mut followers {
            follower.push(Up::Exit(pb::TaskExit { status: Some(status), ..Default::default() }), None);
        }
        for follower in followers {
            follower.items.closed().await;
        }
    }

    pub fn admit(&self, plan: &Plan, knock: &pb::Knock, stream: TcpStream, events: Events) {
        let Some(Ok(greeting)) = plan.secret.admits(knock).then(|| link::greet(&plan.secret, knock)) else { return };
        let attachment = pb::Attachment { nodes: plan.nodelist(), layout: plan.layout(), has_terminal: plan.terminal };
        let attached = self.clone();
        tokio::spawn(async move {
            let (mut sender, mut receiver) = link::answer(stream, greeting).await?;
            tokio::time::timeout(KNOCK_TIMEOUT, receiver.next::<pb::Empty>(MAX_KNOCK_BYTES)).await??;
            let (own, items) = attached.join();
            sender.send(&attachment).await?;
            tokio::select! {
                result = speak(sender, items) => result,
                result = hear(receiver, &events, own) => result,
            }
        });
    }

    fn join(&self) -> (mpsc::UnboundedSender<Item>, mpsc::UnboundedReceiver<Item>) {
        let (items, queue) = mpsc::unbounded_channel();
        let own = items.clone();
        let mut follower = Follower { items, room: Arc::new(Semaphore::new(BACKLOG_BYTES)), missed_bytes: 0 };
        let mut followers = self.followers();
        if followers.len() < MAX_FOLLOWERS {
            followers.push(follower);
        } else {
            follower
                .push(Up::Line(format!("sattach: error: {MAX_FOLLOWERS} follow this step, which is the limit")), None);
            let status = Some(pb::ExitStatus { code: 1, signal: 0 });
            follower.push(Up::Exit(pb::TaskExit { status, ..Default::default() }), None);
        }
        (own, queue)
    }
}

/// After the exit the other side closes, so that nothing unread resets the connection before it has the last output.
async fn speak(mut sender: Sender, mut items: mpsc::UnboundedReceiver<Item>) -> io::Result<()> {
    while let Some((message, _room)) = items.recv().await {
        sender.send(&pb::ToSrun { message: Some(message) }).await?;
    }
    std::future::pending().await
}

async fn hear(mut receiver: Receiver, events: &Events, own: mpsc::UnboundedSender<Item>) -> io::Result<()> {
    let mut warning = Some("sattach: warning: the tasks' input has ended, so they get none from here");
    loop {
        match receiver.next::<pb::ToNode>(PIECE_BYTES + MAX_KNOCK_BYTES).await?.message {
            // The end of the tasks' input is for srun alone to send.
            Some(Down::Input(piece)) if (1..=PIECE_BYTES).contains(&piece.len()) => {
                let (token, passed_on) = oneshot::channel();
                events.send(Event::Typed(piece, token));
                if passed_on.await.is_err()
                    && let Some(line) = warning.take()
                {
                    let _ = own.send((Up::Line(line.into()), None));
                }
            }
            Some(Down::Resize(size)) => events.send(Event::Resized(size)),
            _ => {}
        }
    }
}
