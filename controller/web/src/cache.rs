//! Answers that may take long. Each is worked out in the background, no more often for many viewers than for one.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::{Semaphore, watch};
use tonic::Status;

const MAX_ENTRIES: usize = 128;
const AT_ONCE: usize = 3;
/// After this, a viewer gets the last answer, or none.
const PATIENCE: Duration = Duration::from_millis(1500);

/// How long an answer serves all who ask for it: `factor` times as long as it took, within these bounds.
pub struct Rest {
    pub least: Duration,
    pub factor: u32,
    pub most: Duration,
}

pub struct Answer<T> {
    pub value: Result<T, Status>,
    /// When its reading began.
    pub read_at: Instant,
    stale_at: Instant,
}

type Latest<T> = Option<Arc<Answer<T>>>;

struct Entry<T> {
    latest: watch::Sender<Latest<T>>,
    is_being_read: bool,
    asked_at: Instant,
}

pub struct Cache<T> {
    entries: Mutex<HashMap<String, Entry<T>>>,
    turns: Semaphore,
    rest: Rest,
}

impl<T: Send + Sync + 'static> Cache<T> {
    pub fn new(rest: Rest) -> Arc<Self> {
        Arc::new(Self { entries: Mutex::default(), turns: Semaphore::new(AT_ONCE), rest })
    }

    fn entries(&self) -> MutexGuard<'_, HashMap<String, Entry<T>>> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `None` while the first answer is still being read.
    pub async fn get(
        self: &Arc<Self>,
        key: String,
        read: impl Future<Output = Result<T, Status>> + Send + 'static,
    ) -> Latest<T> {
        let mut latest = {
            let mut entries = self.entries();
            if entries.len() >= MAX_ENTRIES && !entries.contains_key(&key) {
                let resting = entries.iter().filter(|(_, entry)| !entry.is_being_read);
                let oldest = resting.min_by_key(|(_, entry)| entry.asked_at)?.0.clone();
                entries.remove(&oldest);
            }
            let now = Instant::now();
            let new = || Entry { latest: watch::Sender::new(None), is_being_read: false, asked_at: now };
            let entry = entries.entry(key.clone()).or_insert_with(new);
            entry.asked_at = now;
            if let Some(answer) = entry.latest.borrow().as_ref().filter(|answer| now < answer.stale_at) {
                return Some(answer.clone());
            }
            if !std::mem::replace(&mut entry.is_being_read, true) {
                tokio::spawn(self.clone().refresh(key, read));
            }
            entry.latest.subscribe()
        };
        let _ = tokio::time::timeout(PATIENCE, latest.changed()).await;
        latest.borrow().clone()
    }

    async fn refresh(self: Arc<Self>, key: String, read: impl Future<Output = Result<T, Status>>) {
        let _turn = self.turns.acquire().await;
        let read_at = Instant::now();
        let value = read.await;
        // A failure may have taken long because the controller was away, which is no reason to rest.
        let Rest { least, factor, most } = self.rest;
        let rest = if value.is_ok() { (read_at.elapsed() * factor).clamp(least, most) } else { Duration::ZERO };
        if let Some(entry) = self.entries().get_mut(&key) {
            entry.is_being_read = false;
            entry.latest.send_replace(Some(Arc::new(Answer { value, read_at, stale_at: Instant::now() + rest })));
        }
    }
}
