//! Writes the tasks' output, on a thread of its own so that a reader who has paused cannot make `srun` deaf.

use std::collections::HashMap;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::{Arc, mpsc};

use muster_proto::pb;
use muster_slurm::{Failure, Result};
use nix::fcntl::OFlag;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::attached::Attached;
use super::event::{Event, Events};
use super::plan::Plan;
use super::routes::Route;
use crate::enclosing;
use crate::output::clean;
use crate::steps::labels;

/// What may wait for the writer. A piece counts as at least a 4,096th of it, and at most all.
const BYTES_IN_HAND: usize = 1 << 20;
/// Pieces that are waiting are written together, up to this size.
const BATCH_BYTES: usize = 64 << 10;

enum Item {
    Piece(pb::TaskOutput, OwnedSemaphorePermit),
    Line(String),
    End,
}

#[derive(Clone)]
pub struct Output {
    items: mpsc::Sender<Item>,
    room: Arc<Semaphore>,
    line_end: &'static str,
    pub attached: Attached,
}

impl Output {
    pub fn open(plan: &Plan, label: bool, events: Events) -> Result<Self> {
        let mut sinks = Vec::new();
        let mut known = HashMap::new();
        let mut sink_of = Vec::new();
        let mut sink = |route: &Route| -> Result<Option<usize>> {
            if !matches!(route, Route::There(_)) && !known.contains_key(route) {
                known.insert(route.clone(), sinks.len());
                sinks.push(Sink { file: Some(open(route, plan.appends())?), mid_line: None });
            }
            Ok(known.get(route).copied())
        };
        let own_errors = sink(&Route::Own(2))?.unwrap_or(0);
        for task in &plan.tasks {
            sink_of.push([sink(&task.routes[1])?, sink(&task.routes[2])?]);
        }
        let label_width = (label && !plan.terminal).then(|| labels::width(plan.tasks.len()));
        let (items, queue) = mpsc::channel();
        let writer = Writer { sinks, sink_of, own_errors, label_width, events, batch: Vec::new(), batch_sink: 0 };
        std::thread::Builder::new()
            .spawn(move || writer.run(queue))
            .map_err(|cause| Failure::new(format!("cannot start a thread: {cause}")))?;
        // A raw terminal does not go back to the margin by itself.
        Ok(Self {
            items,
            room: Arc::new(Semaphore::new(BYTES_IN_HAND)),
            line_end: if plan.terminal { "\r\n" } else { "\n" },
            attached: Attached::default(),
        })
    }

    pub async fn write(&self, piece: pb::TaskOutput) {
        self.attached.show(&piece);
        let bytes = piece.data.len().clamp(BYTES_IN_HAND / 4096, BYTES_IN_HAND);
        if let Ok(permit) = self.room.clone().acquire_many_owned(bytes as u32).await {
            let _ = self.items.send(Item::Piece(piece, permit));
        }
    }

    /// On `srun`'s own error output, after the output that came before it.
    pub fn line(&self, text: &str) {
        self.attached.tell(text);
        let _ = self.items.send(Item::Line(format!("{}{}", clean(text), self.line_end)));
    }

    /// [`Event::Flushed`] follows.
    pub fn close(&self) {
        let _ = self.items.send(Item::End);
    }
}

fn open(route: &Route, append: bool) -> Result<File> {
    let own = |stream: &dyn AsFd| {
        stream
            .as_fd()
            .try_clone_to_owned()
            .map(File::from)
            .map_err(|cause| Failure::new(format!("cannot write output: {cause}")))
    };
    match route {
        Route::Own(1) => own(&io::stdout()),
        Route::Own(_) => own(&io::stderr()),
        Route::Here(path) | Route::There(path) => enclosing::file_in_reach(path)
            .and_then(|path| create(&path, append))
            .map_err(|cause| Failure::new(format!("Could not open output file {}: {cause}", path.display()))),
    }
}

fn create(path: &Path, append: bool) -> io::Result<File> {
    path.parent().map(fs::create_dir_all);
    OpenOptions::new().write(true).create(true).truncate(!append).custom_flags(OFlag::O_APPEND.bits()).open(path)
}

struct Sink {
    /// Absent after a failure.
    file: Option<File>,
    /// The rank whose labelled line is unfinished.
    mid_line: Option<u32>,
}

struct Writer {
    sinks: Vec<Sink>,
    /// Where each rank's output and errors go.
    sink_of: Vec<[Option<usize>; 2]>,
    own_errors: usize,
    label_width: Option<usize>,
    events: Events,
    /// Text for one sink, not yet written. Sinks may be one terminal, so it goes before any other's.
    batch: Vec<u8>,
    batch_sink: usize,
}

impl Writer {
    fn run(mut self, queue: mpsc::Receiver<Item>) {
        while let Some(item) = self.next(&queue) {
            match item {
                Item::Piece(piece, _room) => self.add_piece(&piece),
                Item::Line(line) => {
                    self.finish_line(self.own_errors);
                    self.add(self.own_errors, line.as_bytes());
                }
                Item::End => break,
            }
        }
        for sink in 0..self.sinks.len() {
            self.finish_line(sink);
        }
        self.flush();
        self.events.send(Event::Flushed);
    }

    /// Nothing is held back while the writer waits.
    fn next(&mut self, queue: &mpsc::Receiver<Item>) -> Option<Item> {
        let waiting = queue.try_recv().ok();
        if waiting.is_none() || self.batch.len() >= BATCH_BYTES {
            self.flush();
        }
        waiting.or_else(|| queue.recv().ok())
    }

    fn add_piece(&mut self, piece: &pb::TaskOutput) {
        let sink = self.sink_of.get(piece.rank as usize).and_then(|sinks| sinks[usize::from(piece.error)]);
        match (sink, self.label_width) {
            (Some(sink), Some(width)) => {
                self.turn_to(sink);
                labels::label(piece, width, &mut self.sinks[sink].mid_line, &mut self.batch);
            }
            (Some(sink), None) => self.add(sink, &piece.data),
            (None, _) => {}
        }
    }

    fn finish_line(&mut self, sink: usize) {
        if self.sinks[sink].mid_line.take().is_some() {
            self.add(sink, b"\n");
        }
    }

    fn add(&mut self, sink: usize, bytes: &[u8]) {
        self.turn_to(sink);
        if bytes.len() < BATCH_BYTES / 4 {
            self.batch.extend(bytes);
        } else {
            self.flush();
            self.sinks[sink].write(bytes, &self.events);
        }
    }

    fn turn_to(&mut self, sink: usize) {
        if sink != self.batch_sink {
            self.flush();
            self.batch_sink = sink;
        }
    }

    fn flush(&mut self) {
        self.sinks[self.batch_sink].write(&self.batch, &self.events);
        self.batch.clear();
    }
}

impl Sink {
    fn write(&mut self, bytes: &[u8], events: &Events) {
        if let Some(Err(cause)) = self.file.as_ref().map(|file| write_patiently(file, bytes)) {
            self.file = None;
            events.send(Event::OutputFailed(cause));
        }
    }
}

/// Whoever shares the descriptor may have made it non-blocking.
fn write_patiently(mut file: &File, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match file.write(bytes) {
            Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
            Ok(count) => bytes = &bytes[count..],
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                let _ = poll(&mut [PollFd::new(file.as_fd(), PollFlags::POLLOUT)], PollTimeout::NONE);
            }
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
