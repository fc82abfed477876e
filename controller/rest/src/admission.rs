//! Each user's share of the API: so many requests open, so many worked on at once, and so many a second.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use hyper::StatusCode;
use muster_slurm::errors;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

use crate::problem::{Problem, Result};

const MAX_OPEN: usize = 256;
/// Each takes a thread, and may hold a body or a page of jobs.
const TURNS: usize = 8;
/// After a pause, this long's worth of requests may come at once.
const BURST: Duration = Duration::from_secs(1);
/// A request over the rate is held back for up to this long, and otherwise refused.
const LONGEST_DELAY: Duration = Duration::from_secs(1);

pub struct Admission {
    users: Mutex<HashMap<String, Share>>,
    per_second: u32,
}

struct Share {
    open: Arc<Semaphore>,
    turns: Arc<Semaphore>,
    /// When the requests so far will have been paid for, at the allowed rate.
    paid_at: Instant,
}

/// A request that is being worked on.
pub struct Turn {
    _open: OwnedSemaphorePermit,
    _turn: Option<OwnedSemaphorePermit>,
}

impl Admission {
    pub fn new(per_second: u32) -> Self {
        Self { users: Mutex::default(), per_second }
    }

    /// A request that is not counted still takes a turn.
    pub async fn turn(&self, user: &str, is_counted: bool) -> Result<Turn> {
        let (open, turns, start) = self.enter(user, is_counted)?;
        if let Some(start) = start {
            tokio::time::sleep_until(start).await;
        }
        Ok(Turn { _open: open, _turn: turns.acquire_owned().await.ok() })
    }

    fn enter(&self, user: &str, is_counted: bool) -> Result<(OwnedSemaphorePermit, Arc<Semaphore>, Option<Instant>)> {
        let now = Instant::now();
        let mut users = self.users.lock().unwrap_or_else(PoisonError::into_inner);
        // Before the table grows, those who have nothing open or unpaid make room.
        if users.len() == users.capacity() {
            users.retain(|_, share| Arc::strong_count(&share.open) > 1 || share.paid_at > now);
        }
        let share = users.entry(user.into()).or_insert_with(|| Share {
            open: Arc::new(Semaphore::new(MAX_OPEN)),
            turns: Arc::new(Semaphore::new(TURNS)),
            paid_at: now,
        });
        let open = share.open.clone().try_acquire_owned();
        let open = open.map_err(|_| too_many(format!("{user} has {MAX_OPEN} requests open, the most for one user")))?;
        let mut start = None;
        if is_counted {
            let paid_at = share.paid_at.max(now) + Duration::from_secs(1) / self.per_second;
            let delay = (paid_at - now).saturating_sub(BURST);
            if delay > LONGEST_DELAY {
                let most = self.per_second;
                return Err(too_many(format!(
                    "{user} makes more than {most} requests a second, rest.requests_per_second"
                )));
            }
            share.paid_at = paid_at;
            start = (!delay.is_zero()).then(|| now + delay);
        }
        Ok((open, share.turns.clone(), start))
    }
}

fn too_many(cause: String) -> Problem {
    Problem::new(StatusCode::TOO_MANY_REQUESTS, errors::TRY_AGAIN, cause)
}
