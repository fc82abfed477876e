//! How many calls of each kind and of each user have been served, and how long they took. It is kept off the engine.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use muster_model::Uid;
use muster_proto::limits::CONTROL_REQUESTS;
use muster_proto::pb;

#[derive(Default)]
pub struct CallTimes {
    open: AtomicU64,
    served: Mutex<Served>,
}

#[derive(Clone, Default)]
struct Served {
    /// By the name of the call's function.
    by_kind: HashMap<&'static str, Total>,
    by_user: HashMap<Uid, Total>,
}

#[derive(Clone, Copy, Default)]
struct Total {
    count: u64,
    micros: u64,
}

/// A call that is being served. It is counted when it is dropped, so also if its caller hangs up.
pub struct Timing<'a> {
    times: &'a CallTimes,
    kind: &'static str,
    user: Uid,
    began: Instant,
}

impl Drop for Timing<'_> {
    fn drop(&mut self) {
        let micros = self.began.elapsed().as_micros() as u64;
        self.times.open.fetch_sub(1, Ordering::Relaxed);
        let Served { by_kind, by_user } = &mut *self.times.served();
        for total in [by_kind.entry(self.kind).or_default(), by_user.entry(self.user).or_default()] {
            total.count += 1;
            total.micros += micros;
        }
    }
}

impl CallTimes {
    fn served(&self) -> MutexGuard<'_, Served> {
        self.served.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn begin(&self, kind: &'static str, user: Uid) -> Timing<'_> {
        self.open.fetch_add(1, Ordering::Relaxed);
        Timing { times: self, kind, user, began: Instant::now() }
    }

    pub fn reset(&self) {
        *self.served() = Served::default();
    }

    pub fn add_to(&self, statistics: &mut pb::Statistics) {
        let Served { by_kind, by_user } = self.served().clone();
        let row = |name: &str, id: u32, total: Total| pb::CallTimes {
            name: name.into(),
            id,
            count: total.count,
            total_micros: total.micros,
        };
        let of_kind = |(function, total): (&str, Total)| {
            let names = CONTROL_REQUESTS.iter().filter_map(|(path, _)| path.rsplit('/').next());
            let (id, name) =
                (1..).zip(names).find(|(_, name)| name.eq_ignore_ascii_case(&function.replace('_', "")))?;
            Some(row(name, id, total))
        };
        statistics.open_calls = self.open.load(Ordering::Relaxed);
        statistics.calls_by_kind = by_kind.into_iter().filter_map(of_kind).collect();
        statistics.calls_by_user = by_user.into_iter().map(|(uid, total)| row("", uid.0, total)).collect();
        for list in [&mut statistics.calls_by_kind, &mut statistics.calls_by_user] {
            list.sort_by_key(|row| (std::cmp::Reverse(row.count), row.id));
        }
    }
}
