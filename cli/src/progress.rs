//! A progress bar on a terminal, for runs that take more than a moment.

use std::io::{IsTerminal, Read, Write};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

const WIDTH: usize = 40;
const SHOWN_AFTER: Duration = Duration::from_millis(700);

pub struct Progress {
    total: usize,
    done: AtomicUsize,
    began: Instant,
    shown: AtomicBool,
}

impl Progress {
    pub fn new(total: usize) -> Self {
        Self { total: total.max(1), done: AtomicUsize::new(0), began: Instant::now(), shown: AtomicBool::new(false) }
    }

    pub fn step(&self) {
        self.advance(1);
    }

    /// For a total in bytes: `source`, with each byte that is read of it counted.
    pub fn of_reading(&self, source: impl Read) -> impl Read {
        Counted { source, progress: self }
    }

    fn advance(&self, steps: usize) {
        let done = self.done.fetch_add(steps, Ordering::Relaxed) + steps;
        let percent = (100 * done / self.total).min(100);
        if percent > 100 * (done - steps) / self.total
            && self.began.elapsed() > SHOWN_AFTER
            && std::io::stderr().is_terminal()
        {
            self.shown.store(true, Ordering::Relaxed);
            let _ = std::io::stderr()
                .write_all(format!("\r[{:WIDTH$}] {percent:3}%", "#".repeat(WIDTH * percent / 100)).as_bytes());
        }
    }
}

struct Counted<'a, R> {
    source: R,
    progress: &'a Progress,
}

impl<R: Read> Read for Counted<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        self.source.read(buffer).inspect(|&count| self.progress.advance(count))
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if *self.shown.get_mut() {
            let _ = std::io::stderr().write_all(b"\r\x1b[K");
        }
    }
}
