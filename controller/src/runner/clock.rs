//! The time that the core is told: the wall clock's, except that it runs backwards only in a leap.

use std::time::{Duration, Instant, SystemTime};

use muster_model::{Span, Timestamp};
use nix::time::ClockId;

/// The wall clock may differ from the steady one by this much before that counts as a leap.
const LEAP: Span = Span::from_secs(1);

pub struct Clock {
    origin: (Timestamp, Instant),
    last: Instant,
}

pub struct ClockReading {
    pub now: Timestamp,
    /// What the clock would have shown, if it has leapt.
    pub leapt_from: Option<Timestamp>,
    pub since_last: Duration,
}

/// What this thread has used.
pub fn processor_time() -> Duration {
    ClockId::CLOCK_THREAD_CPUTIME_ID.now().map_or(Duration::ZERO, Duration::from)
}

impl Clock {
    pub fn new() -> Self {
        Self { origin: (SystemTime::now().into(), Instant::now()), last: Instant::now() }
    }

    pub fn read(&mut self) -> ClockReading {
        let wall = Timestamp::from(SystemTime::now());
        let instant = Instant::now();
        let steady = self.origin.0 + Span((instant - self.origin.1).as_millis() as u64);
        let has_leapt = (wall - steady).max(steady - wall) > LEAP;
        if has_leapt || wall > steady + Span(1) {
            self.origin = (wall, instant);
        }
        let since_last = instant - std::mem::replace(&mut self.last, instant);
        let now = if has_leapt { wall } else { steady.max(wall) };
        ClockReading { now, leapt_from: has_leapt.then_some(steady), since_last }
    }

    pub fn since_read(&self) -> Duration {
        self.last.elapsed()
    }
}
