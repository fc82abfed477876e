//! A limit on the calls or connections that each caller may have open.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex, PoisonError};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

#[derive(Default)]
pub struct Places<Caller>(Mutex<HashMap<Caller, Arc<Semaphore>>>);

impl<Caller: Eq + Hash> Places<Caller> {
    /// `None` if the caller has `most` already.
    pub fn take(&self, caller: Caller, most: usize) -> Option<OwnedSemaphorePermit> {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        // Before the table grows, those who have no place make room.
        if all.len() == all.capacity() {
            all.retain(|_, places| Arc::strong_count(places) > 1);
        }
        all.entry(caller).or_insert_with(|| Arc::new(Semaphore::new(most))).clone().try_acquire_owned().ok()
    }
}
