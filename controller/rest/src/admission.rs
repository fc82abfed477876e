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
    shares: Mutex<HashMap<Payer, Share>>,
    /// Of one request, at the allowed rate.
    price: Duration,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Payer {
    User(u32),
    /// While it is checked, and for being refused. So a revoked token takes nothing from its user's later ones.
    Token {
        user: String,
        issued_at: i64,
    },
}

struct Entered {
    open: OwnedSemaphorePermit,
    turns: Arc<Semaphore>,
    delay: Duration,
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
        Self { shares: Mutex::default(), price: Duration::from_secs(1) / per_second }
    }

    /// Counts the request, and waits until it may be worked on.
    pub async fn turn(&self, payer: Payer) -> Result<Turn> {
        self.wait(self.enter(payer, 1)?).await
    }

    /// The same, but the request counts only if it is [charged](Self::charge) afterwards.
    pub async fn turn_on_credit(&self, payer: Payer) -> Result<Turn> {
        self.wait(self.enter(payer, 0)?).await
    }

    pub fn charge(&self, payer: Payer) {
        self.with_share(payer, |share, now| share.paid_at = share.paid_at.max(now) + self.price);
    }

    async fn wait(&self, Entered { open, turns, delay }: Entered) -> Result<Turn> {
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
        Ok(Turn { _open: open, _turn: turns.acquire_owned().await.ok() })
    }

    fn enter(&self, payer: Payer, requests: u32) -> Result<Entered> {
        self.with_share(payer, |share, now| {
            let open = share.open.clone().try_acquire_owned();
            let open =
                open.map_err(|_| too_many(format!("this user has {MAX_OPEN} requests open, the most for one")))?;
            let paid_at = share.paid_at.max(now) + self.price * requests;
            let delay = (paid_at - now).saturating_sub(BURST);
            if delay > LONGEST_DELAY {
                return Err(too_many("this user makes more requests than rest.requests_per_second allows".into()));
            }
            share.paid_at = paid_at;
            Ok(Entered { open, turns: share.turns.clone(), delay })
        })
    }

    fn with_share<T>(&self, payer: Payer, work: impl FnOnce(&mut Share, Instant) -> T) -> T {
        let now = Instant::now();
        let mut shares = self.shares.lock().unwrap_or_else(PoisonError::into_inner);
        // Before the table grows, those who have nothing open or unpaid make room.
        if shares.len() == shares.capacity() {
            shares.retain(|_, share| Arc::strong_count(&share.open) > 1 || share.paid_at > now);
        }
        let fresh =
            || Share { open: Arc::new(Semaphore::new(MAX_OPEN)), turns: Arc::new(Semaphore::new(TURNS)), paid_at: now };
        work(shares.entry(payer).or_insert_with(fresh), now)
    }
}

fn too_many(cause: String) -> Problem {
    Problem::new(StatusCode::TOO_MANY_REQUESTS, errors::TRY_AGAIN, cause)
}
