//! The lines that show a long pull on a terminal. Each is whole, since the tasks of other nodes may be printing too.

use std::fmt::Display;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::tell;

/// A pull that is over sooner shows nothing.
const FIRST_LINE: Duration = Duration::from_secs(1);
/// A further line comes with each tenth of the image, and no sooner or later than these.
const SHORTEST_GAP: Duration = Duration::from_secs(2);
const LONGEST_GAP: Duration = Duration::from_secs(15);

pub struct Progress {
    /// `None` shows nothing.
    image: Option<String>,
    total_bytes: u64,
    began: Instant,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    bytes: u64,
    /// When the last line was shown, and its percentage.
    last_line: Option<(Instant, u64)>,
}

impl Progress {
    pub fn new(image: impl Display, total_bytes: u64, is_shown: bool) -> Self {
        Self { image: is_shown.then(|| image.to_string()), total_bytes, began: Instant::now(), state: Mutex::default() }
    }

    pub fn add(&self, bytes: u64) {
        let Some(image) = &self.image else { return };
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        state.bytes += bytes;
        let percent = (100 * state.bytes / self.total_bytes.max(1)).min(99);
        let is_due = match state.last_line {
            None => self.began.elapsed() >= FIRST_LINE,
            Some((at, shown)) => at.elapsed() >= if percent >= shown + 10 { SHORTEST_GAP } else { LONGEST_GAP },
        };
        if is_due {
            state.last_line = Some((Instant::now(), percent));
            tell(format_args!("pulling {image}: {percent}% of {} MiB", self.total_bytes.div_ceil(1 << 20)));
        }
    }

    pub fn finish(&self) {
        let has_shown = self.state.lock().unwrap_or_else(PoisonError::into_inner).last_line.is_some();
        if let Some(image) = self.image.as_ref().filter(|_| has_shown) {
            tell(format_args!("pulled {image} in {} s", self.began.elapsed().as_secs()));
        }
    }
}
