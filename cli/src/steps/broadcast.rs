//! Sends a file to a job's nodes. Each calls, as for a step, and takes the file at its own pace.

use std::collections::{BTreeMap, HashSet};
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use muster_model::hostlist;
use muster_proto::client::Client;
use muster_proto::pb::to_node::Message as Down;
use muster_proto::pb::to_srun::Message as Up;
use muster_proto::pb::{self, StepEnd};
use muster_proto::step::seal::Secret;
use muster_proto::step::{INPUT_WINDOW, PIECE_BYTES, frame};
use muster_slurm::{Failure, Result};
use tokio::sync::{Semaphore, mpsc};
use tokio::task::JoinSet;
use tonic::Code;

use super::link::{self, NO_CALL, Receiver, Sender};

pub const USUAL_PATIENCE: Duration = Duration::from_secs(60);
const RETRY: Duration = Duration::from_millis(200);
/// A node that has all of the file says nothing while its disk syncs, and gets so many times as long.
const SYNC_FACTOR: u32 = 10;

pub struct Source {
    path: PathBuf,
    file: File,
    found: Metadata,
}

impl Source {
    pub fn open(path: &Path) -> Result<Self> {
        let failed = |cause: io::Error| Failure::new(format!("Can't open `{}`: {cause}", path.display()));
        // Opening a pipe would wait for its writer.
        if !path.metadata().map_err(failed)?.is_file() {
            return Err(Failure::new(format!(
                "{} is not a regular file; pack a folder with tar first",
                path.display()
            )));
        }
        let file = File::open(path).map_err(failed)?;
        let found = file.metadata().map_err(failed)?;
        if found.len() == 0 && file.read_at(&mut [0], 0).map_err(failed)? > 0 {
            return Err(Failure::new(format!("{} does not say how long it is; copy it with cp first", path.display())));
        }
        Ok(Self { path: path.into(), found, file })
    }

    /// `path` is as the nodes have it.
    pub fn header(&self, path: &Path, keeps_times: bool) -> pb::FileHeader {
        let found = &self.found;
        let nanos = |seconds: i64, rest: i64| seconds.saturating_mul(1_000_000_000).saturating_add(rest);
        pb::FileHeader {
            path: path.as_os_str().as_bytes().into(),
            name: self.path.file_name().unwrap_or_default().as_bytes().into(),
            size: found.len(),
            mode: found.mode() & 0o777,
            replaces: false,
            times: keeps_times.then(|| pb::FileTimes {
                accessed: nanos(found.atime(), found.atime_nsec()),
                modified: nanos(found.mtime(), found.mtime_nsec()),
            }),
        }
    }

    /// The last piece is kept back from a file that has changed, so that no node takes a mixture for the whole.
    fn piece(&self, offset: u64) -> io::Result<Vec<u8>> {
        let mut piece = vec![0; (self.found.len() - offset).min(PIECE_BYTES as u64) as usize];
        let read = self.file.read_exact_at(&mut piece, offset);
        if read.is_err() || offset + piece.len() as u64 == self.found.len() {
            let now = self.file.metadata()?;
            if (now.len(), now.modified()?) != (self.found.len(), self.found.modified()?) {
                return Err(io::Error::other("it has changed meanwhile"));
            }
        }
        read.map(|()| piece)
    }
}

pub struct Broadcast<'a> {
    pub client: &'a Client,
    pub allocation: &'a pb::Allocation,
    pub source: Arc<Source>,
    pub header: pb::FileHeader,
    /// How long a node may be silent.
    pub patience: Duration,
    /// The nodes that have had the file for another part of the job, which may have folders of its own there.
    pub served: HashSet<String>,
}

impl Broadcast<'_> {
    /// The request's port is filled in here.
    pub async fn send(&mut self, request: pb::StartCopyRequest) -> Result {
        let (listener, port) = link::listen(self.allocation)?;
        let request = pb::StartCopyRequest { port: port.into(), ..request };
        let reply = self.start(&request).await?;
        link::check_open_files(reply.nodes.len())?;
        let secret = Secret::new(&reply.credential);
        let (knocked, mut knocks) = mpsc::unbounded_channel();
        let door = tokio::spawn(link::accept(listener, move |knock, stream| drop(knocked.send((knock, stream)))));

        let mut expected: HashSet<&String> = reply.nodes.iter().collect();
        let mut deliveries = JoinSet::new();
        while !expected.is_empty() {
            let (knock, stream) = tokio::select! {
                Some(caller) = knocks.recv() => caller,
                () = silence(self.patience) => break,
            };
            if secret.admits(&knock) && expected.remove(&knock.node) {
                let replaces = !self.served.insert(knock.node.clone()) || self.header.replaces;
                let header = pb::FileHeader { replaces, ..self.header.clone() };
                let (greeting, source, patience) = (link::greet(&secret, &knock), self.source.clone(), self.patience);
                let delivery =
                    async move { deliver(link::answer(stream, greeting?).await?, &source, &header, patience).await };
                deliveries.spawn(async move { (knock.node, delivery.await) });
            }
        }
        door.abort();

        let mut failures: BTreeMap<String, Vec<String>> = BTreeMap::new();
        for node in expected {
            failures.entry(NO_CALL.into()).or_default().push(node.clone());
        }
        for (node, outcome) in deliveries.join_all().await {
            if let Err(cause) = outcome {
                failures.entry(cause.to_string()).or_default().push(node);
            }
        }
        let in_order = |nodes: &[String]| {
            let failed: HashSet<&String> = nodes.iter().collect();
            hostlist::compress(reply.nodes.iter().filter(|node| failed.contains(node)))
        };
        let lines: Vec<String> =
            failures.iter().map(|(cause, nodes)| format!("{}: {cause}", in_order(nodes))).collect();
        if lines.is_empty() { Ok(()) } else { Err(Failure::new(lines.join("; "))) }
    }

    /// Waits for agents that are restarting.
    async fn start(&self, request: &pb::StartCopyRequest) -> Result<pb::StartCopyReply> {
        let mut patience = std::pin::pin!(silence(self.patience));
        loop {
            match self.client.call(request, async |mut control, request| control.start_copy(request).await).await {
                Err(status) if status.code() == Code::ResourceExhausted => tokio::select! {
                    () = &mut patience => return Err(status.into()),
                    () = tokio::time::sleep(RETRY) => {}
                },
                reply => return Ok(reply?),
            }
        }
    }
}

/// Counted in seconds, so that the time for which a job is suspended does not count.
async fn silence(patience: Duration) {
    for _ in 0..patience.as_secs() {
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

async fn deliver(
    (sender, receiver): (Sender, Receiver),
    source: &Source,
    header: &pb::FileHeader,
    patience: Duration,
) -> io::Result<()> {
    let window = Semaphore::new(INPUT_WINDOW);
    tokio::select! {
        unreadable = speak(sender, source, header, &window) => Err(unreadable),
        outcome = hear(receiver, header.size, &window, patience) => outcome,
    }
}

/// Returns only if the source cannot be read. A failure to write is for `hear` to find, after the node's reason.
async fn speak(mut sender: Sender, source: &Source, header: &pb::FileHeader, window: &Semaphore) -> io::Error {
    let launch = pb::TaskLaunch {
        receives_file: true,
        tasks: vec![pb::TaskPlan::default()],
        placement: Some(pb::Placement::default()),
        ..Default::default()
    };
    let pieces = (0..header.size).step_by(PIECE_BYTES).map(|offset| source.piece(offset));
    let mut pieces = std::iter::once(Ok(frame::encoded(header))).chain(pieces);
    let mut next = Some(Down::Launch(launch.into()));
    while let Some(message) = next
        && sender.send(&pb::ToNode { message: Some(message) }).await.is_ok()
        && let Ok(room) = window.acquire().await
    {
        room.forget();
        next = match pieces.next().transpose() {
            Ok(piece) => piece.map(Down::Input),
            Err(cause) => return io::Error::other(format!("cannot read {}: {cause}", source.path.display())),
        };
    }
    std::future::pending().await
}

async fn hear(mut receiver: Receiver, size: u64, window: &Semaphore, patience: Duration) -> io::Result<()> {
    let mut complaint = String::new();
    let mut is_written = false;
    let mut pieces_left = size.div_ceil(PIECE_BYTES as u64) + 1;
    loop {
        let patience = if pieces_left == 0 { patience.saturating_mul(SYNC_FACTOR) } else { patience };
        let message: pb::ToSrun = tokio::select! {
            message = receiver.next(frame::MAX_FRAME_BYTES) => message?,
            () = silence(patience) => {
                return Err(io::Error::other(format!("no progress for {} seconds", patience.as_secs())));
            }
        };
        match message.message {
            Some(Up::InputTaken(_)) => {
                pieces_left = pieces_left.saturating_sub(1);
                window.add_permits(1);
            }
            Some(Up::Output(piece)) => complaint.push_str(&String::from_utf8_lossy(&piece.data)),
            Some(Up::Line(line)) => complaint.push_str(&line),
            Some(Up::Exit(exit)) => is_written = exit.status == Some(pb::ExitStatus::default()),
            Some(Up::Ending(_)) => return Err(io::Error::other("the job is being ended")),
            Some(Up::Done(_)) if is_written => return Ok(()),
            Some(Up::Done(end)) if end == StepEnd::OutOfMemory as i32 => {
                return Err(io::Error::other("the job has too little memory for the file"));
            }
            Some(Up::Done(_)) if complaint.is_empty() => return Err(io::Error::other("the copy was killed")),
            Some(Up::Done(_)) => return Err(io::Error::other(complaint.trim().to_owned())),
            _ => {}
        }
    }
}
