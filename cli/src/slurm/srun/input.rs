//! Reads `srun`'s input no faster than the slowest node takes it.

use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::os::fd::AsFd;
use std::sync::mpsc;
use std::time::Duration;

use muster_proto::step::{INPUT_WINDOW, PIECE_BYTES};
use muster_slurm::{Failure, Result};
use nix::errno::Errno;
use nix::sys::signal::{SigSet, Signal};
use tokio::sync::oneshot;

use super::event::{Event, Events};
use super::plan::Plan;
use super::routes::Route;
use crate::enclosing;

const RETRY: Duration = Duration::from_millis(100);

pub struct Input {
    /// For each supervisor that takes input, the pieces that it has yet to pass on.
    behind: BTreeMap<usize, usize>,
    /// How many of them can take no further piece.
    full: usize,
    /// Each message lets the reader read once.
    reader: mpsc::Sender<()>,
    reading: bool,
    has_ended: bool,
    /// What `sattach` has sent, each with the token that holds its sender back.
    typed: VecDeque<(Vec<u8>, oneshot::Sender<()>)>,
}

impl Input {
    pub fn open(plan: &Plan, events: Events) -> Result<Self> {
        let fed = || plan.tasks.iter().filter(|task| !matches!(task.routes[0], Route::There(_)));
        let (reader, requests) = mpsc::channel();
        if let Some(task) = fed().next() {
            let file = match &task.routes[0] {
                Route::Here(path) => File::open(enclosing::file_in_reach(path).as_ref().unwrap_or(path))
                    .map_err(|cause| format!("Could not open stdin file {}: {cause}", path.display())),
                _ => io::stdin()
                    .as_fd()
                    .try_clone_to_owned()
                    .map(File::from)
                    .map_err(|cause| format!("cannot read input: {cause}")),
            };
            let file = file.map_err(Failure::new)?;
            let is_named = matches!(task.routes[0], Route::Here(_));
            let started = std::thread::Builder::new().spawn(move || read(&file, is_named, requests, events));
            started.map_err(|cause| Failure::new(format!("cannot start a thread: {cause}")))?;
        }
        let behind = fed().map(|task| (task.supervisor, 0)).collect();
        let mut input = Self { behind, full: 0, reader, reading: false, has_ended: false, typed: VecDeque::new() };
        input.read_on();
        Ok(input)
    }

    /// A piece has been read. Returns the supervisors that get it.
    pub fn distribute(&mut self, piece: &[u8]) -> Vec<usize> {
        self.reading = false;
        self.has_ended |= piece.is_empty();
        self.count_piece()
    }

    pub fn queue_typed(&mut self, piece: Vec<u8>, token: oneshot::Sender<()>) {
        self.typed.push_back((piece, token));
    }

    /// A piece of `sattach`'s, with the supervisors that get it. It leaves room for the one that may be being read.
    pub fn next_typed(&mut self) -> Option<(Vec<u8>, Vec<usize>)> {
        if self.has_ended || self.behind.is_empty() {
            self.typed.clear();
        }
        if self.typed.is_empty() || self.behind.values().any(|pieces| pieces + 1 >= INPUT_WINDOW) {
            return None;
        }
        let (piece, token) = self.typed.pop_front()?;
        let _ = token.send(());
        Some((piece, self.count_piece()))
    }

    fn count_piece(&mut self) -> Vec<usize> {
        for pieces in self.behind.values_mut() {
            *pieces += 1;
            self.full += usize::from(*pieces == INPUT_WINDOW);
        }
        self.read_on();
        self.behind.keys().copied().collect()
    }

    pub fn taken(&mut self, supervisor: usize) {
        if let Some(pieces) = self.behind.get_mut(&supervisor) {
            self.full -= usize::from(*pieces == INPUT_WINDOW);
            *pieces = pieces.saturating_sub(1);
        }
        self.read_on();
    }

    pub fn leave_out(&mut self, supervisor: usize) {
        self.full -= usize::from(self.behind.remove(&supervisor) == Some(INPUT_WINDOW));
        self.read_on();
    }

    fn read_on(&mut self) {
        if !self.reading && self.full == 0 && !self.behind.is_empty() {
            self.reading = true;
            let _ = self.reader.send(());
        }
    }
}

fn read(mut file: &File, is_named: bool, requests: mpsc::Receiver<()>, events: Events) {
    // In the background, reading the terminal then fails instead of stopping srun.
    let _ = SigSet::from(Signal::SIGTTIN).thread_block();
    let mut piece = vec![0; PIECE_BYTES];
    for () in requests {
        let count = loop {
            match file.read(&mut piece).map_err(|error| Errno::from_raw(error.raw_os_error().unwrap_or(0))) {
                Err(Errno::EINTR) => {}
                Err(Errno::EAGAIN) => std::thread::sleep(RETRY),
                Err(Errno::EIO) if file.is_terminal() => std::thread::sleep(RETRY),
                Ok(count) => break count,
                // The tasks must not take a part of a file for all of it.
                Err(errno) if is_named || errno == Errno::ESTALE || errno == Errno::EIO && is_file(file) => {
                    return events.send(Event::InputFailed(errno.into()));
                }
                // As under `nohup`, or after the terminal has gone.
                Err(_) => break 0,
            }
        };
        events.send(Event::Input(piece[..count].into()));
        if count == 0 {
            return;
        }
    }
}

fn is_file(file: &File) -> bool {
    file.metadata().is_ok_and(|file| file.is_file())
}
